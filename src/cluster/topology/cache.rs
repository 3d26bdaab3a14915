//! The metadata cache, and who is waiting for it to be refreshed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::InvalidTopicException;
use kafka_protocol::messages::MetadataResponse;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::history::History;
use super::{Metadata, Topic};
use crate::diagnostics::{Error, Problem, Result};

const MAX_TOPICS: usize = 1_000_000;
/// Kafka's own limit is 249. A longer name is passed on, so that the broker can say so.
const MAX_TOPIC_BYTES: usize = i16::MAX as usize;

/// Tells a client and its clones from each dedicated client.
pub type ClientId = u64;

/// How much a refresh asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The brokers, and the topics that the cache lacks.
    NewTopics,
    Everything,
}

/// One refresh. Refreshes are numbered as they begin.
#[derive(Debug)]
pub struct Refresh {
    pub number: u64,
    pub scope: Scope,
    pub topics: Vec<String>,
}

#[derive(Debug, Default)]
struct Followed {
    /// Those who have asked for it. It is dropped when the last of them is done with it.
    users: Vec<User>,
    history: History,
}

#[derive(Debug)]
struct User {
    id: ClientId,
    /// Whether asking about the topic may create it.
    may_create: bool,
}

#[derive(Debug, Default)]
struct State {
    metadata: Arc<Metadata>,
    followed: BTreeMap<String, Followed>,
    wanted: Option<Scope>,
    /// Brokers whose partitions may have new leaders. The next refresh of any scope asks.
    silent: BTreeSet<i32>,
    begun: u64,
    /// The latest refresh to succeed, and the latest that covered everything.
    done: u64,
    done_fully: u64,
    /// The latest of those that the cache took as it came.
    undisputed: u64,
    refreshed: Option<Instant>,
    failure: Option<(u64, Error)>,
}

#[derive(Debug, Default)]
pub struct MetadataCache {
    state: Mutex<State>,
    demand: Notify,
    news: Notify,
}

impl MetadataCache {
    pub fn current(&self) -> Arc<Metadata> {
        Arc::clone(&self.state.lock().metadata)
    }

    pub fn follow(&self, id: ClientId, topics: &[String], may_create: bool) -> Result<()> {
        let mut state = self.state.lock();
        for topic in topics {
            if topic.len() > MAX_TOPIC_BYTES {
                let what = format!("a topic name of {} bytes", topic.len());
                return Err(Problem::Broker(what, InvalidTopicException).into());
            }
            if state.followed.len() >= MAX_TOPICS && !state.followed.contains_key(topic) {
                return Err(Problem::TooManyTopics(MAX_TOPICS).into());
            }
            let users = &mut state.followed.entry(topic.clone()).or_default().users;
            match users.iter_mut().find(|user| user.id == id) {
                Some(user) => user.may_create |= may_create,
                None => users.push(User { id, may_create }),
            }
        }
        Ok(())
    }

    pub fn may_create(&self, topic: &str) -> bool {
        (self.state.lock().followed.get(topic))
            .is_some_and(|it| it.users.iter().any(|user| user.may_create))
    }

    /// Ends the use of one topic or of all, by one user or by all.
    pub fn forget(&self, user: Option<ClientId>, topic: Option<&str>) {
        let state = &mut *self.state.lock();
        let names: Vec<String> = match topic {
            Some(name) => vec![name.to_owned()],
            None => state.followed.keys().cloned().collect(),
        };
        for name in &names {
            let Some(Followed { users, .. }) = state.followed.get_mut(name) else {
                continue;
            };
            users.retain(|other| user.is_some_and(|user| user != other.id));
            if users.is_empty() {
                state.followed.remove(name);
                self.revise(&mut state.metadata).forget_topic(name);
            }
        }
    }

    /// The refresh that it would take to answer for `topics`, if any.
    pub fn lack(&self, topics: &[String], max_age: Duration) -> Option<Scope> {
        let state = self.state.lock();
        if state.refreshed.is_none_or(|at| at.elapsed() >= max_age)
            || state.metadata.brokers().is_empty()
        {
            return Some(Scope::Everything);
        }
        let lack = |name: &String| match state.metadata.topic(name) {
            Some(topic) => topic.error.map(|_| Scope::Everything),
            None => Some(Scope::NewTopics),
        };
        topics.iter().filter_map(lack).max()
    }

    /// Asks for a refresh, and gives the number that the next one to begin will have.
    pub fn want(&self, scope: Scope) -> u64 {
        let mut state = self.state.lock();
        state.wanted = state.wanted.max(Some(scope));
        self.demand.notify_one();
        state.begun + 1
    }

    /// Asks for the brokers, and for the topics of which this one leads a partition.
    pub fn want_leaders(&self, silent: i32) {
        self.state.lock().silent.insert(silent);
        self.demand.notify_one();
    }

    pub fn wants_leaders(&self) -> bool {
        !self.state.lock().silent.is_empty()
    }

    /// Waits for refresh `number` or a later one to cover `scope`, or to fail.
    pub async fn outcome(&self, number: u64, scope: Scope) -> Result<Arc<Metadata>> {
        let outcome = |state: &State| match (scope, &state.failure) {
            _ if state.done_fully >= number => Some(Ok(Arc::clone(&state.metadata))),
            (Scope::NewTopics, _) if state.done >= number => Some(Ok(Arc::clone(&state.metadata))),
            (_, Some((failed, error))) if *failed >= number => Some(Err(error.clone())),
            _ => None,
        };
        self.wait_for(outcome).await
    }

    /// Waits for metadata of which `holds` is true.
    pub async fn until(&self, holds: impl Fn(&Metadata) -> bool) -> Arc<Metadata> {
        (self.wait_for(|state| holds(&state.metadata).then(|| Arc::clone(&state.metadata)))).await
    }

    pub async fn newer_than(&self, seen: &Metadata) -> Arc<Metadata> {
        self.until(|latest| latest.revision > seen.revision).await
    }

    /// Why the latest refresh failed, unless one has succeeded since.
    pub fn failure(&self) -> Option<Error> {
        Some(self.state.lock().failure.as_ref()?.1.clone())
    }

    /// The latest full refresh in which no broker's word was overruled.
    pub fn last_undisputed_refresh(&self) -> u64 {
        self.state.lock().undisputed
    }

    pub fn refreshed_at(&self) -> Option<Instant> {
        self.state.lock().refreshed
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Metadata) -> T) -> T {
        change(self.revise(&mut self.state.lock().metadata))
    }

    pub fn wanted(&self) -> Option<Scope> {
        self.state.lock().wanted
    }

    /// Waits for a call of [`Self::want`]. It may also return without one.
    pub async fn demand(&self) {
        self.demand.notified().await;
    }

    /// Begins a refresh of at most `widest`. A wider one stays wanted.
    pub fn begin(&self, widest: Scope) -> Refresh {
        let mut state = self.state.lock();
        let scope = state.wanted.unwrap_or(Scope::NewTopics).min(widest);
        state.wanted.take_if(|wanted| *wanted <= scope);
        state.begun += 1;
        let silent = std::mem::take(&mut state.silent);
        let is_in_doubt = |topic: &Topic| {
            let mut leaders = topic.partitions.iter().filter_map(|it| it.leader);
            !silent.is_empty() && leaders.any(|id| silent.contains(&id))
        };
        let needed = |name: &&String| {
            scope == Scope::Everything || state.metadata.topic(name).is_none_or(is_in_doubt)
        };
        Refresh {
            number: state.begun,
            scope,
            topics: state.followed.keys().filter(needed).cloned().collect(),
        }
    }

    /// Takes in one reply, and says whether anything changed.
    pub fn merge(&self, response: &MetadataResponse, asked: &[String]) -> bool {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let metadata = self.revise(&mut state.metadata);
        metadata.merge(response, asked, |cached, reply| {
            let followed = state.followed.get_mut(&reply.name)?;
            // A topic is out of the cache only at first, and after a move to another cluster.
            if cached.is_none() {
                followed.history = History::default();
            }
            Some(followed.history.reconcile(cached, reply, now))
        })
    }

    pub fn finish(&self, refresh: &Refresh, result: Result<()>) {
        let mut state = self.state.lock();
        state.failure = result.err().map(|error| (refresh.number, error));
        if state.failure.is_none() {
            state.done = refresh.number;
            if refresh.scope == Scope::Everything {
                (state.done_fully, state.refreshed) = (refresh.number, Some(Instant::now()));
                if !state.followed.values().any(|it| it.history.is_disputed()) {
                    state.undisputed = refresh.number;
                }
            }
        }
        self.news.notify_waiters();
    }

    fn revise<'a>(&self, metadata: &'a mut Arc<Metadata>) -> &'a mut Metadata {
        let metadata = Arc::make_mut(metadata);
        metadata.revision += 1;
        self.news.notify_waiters();
        metadata
    }

    async fn wait_for<T>(&self, ready: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let news = self.news.notified();
            if let Some(value) = ready(&self.state.lock()) {
                return value;
            }
            news.await;
        }
    }
}
