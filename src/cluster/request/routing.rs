//! From a target to a connection.

use std::future::pending;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Target, coordinator};
use crate::cluster::failover::timing::PROXIED_OUTAGE;
use crate::cluster::pool::Pool;
use crate::cluster::topology::{Coordinated, Metadata, MetadataCache, Scope};
use crate::connection::Connection;
use crate::diagnostics::{Error, ErrorKind, Pause, Problem, Result};
use crate::retry::{Retries, Retry};
use crate::wire::api::Purpose;

/// Finds the way for one call on a client, and repeats its steps until a deadline.
pub struct Router<'a> {
    pool: &'a Pool,
    cache: &'a MetadataCache,
    pub(super) deadline: Instant,
    /// The best explanation so far, should time run out.
    obstacle: Option<Error>,
}

impl<'a> Router<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self {
            pool,
            cache: &pool.registry.topology.cache,
            deadline: Instant::now() + pool.registry.config.request_timeout,
            obstacle: None,
        }
    }

    /// Metadata for `topics`, from a refresh of at least `scope` that begins after this call.
    pub async fn metadata(
        &mut self,
        topics: &[String],
        scope: Option<Scope>,
    ) -> Result<Arc<Metadata>> {
        let (cache, config) = (self.cache, &self.pool.registry.config);
        self.check_open()?;
        cache.follow(self.pool.id, topics, false)?;
        let Some(scope) = scope.max(cache.lack(topics, config.metadata_max_age)) else {
            return Ok(cache.current());
        };
        let mut retries = Retries::default();
        loop {
            let refresh = cache.outcome(cache.want(scope), scope);
            match self.in_time("no metadata", refresh).await? {
                // Refreshes have a pace of their own.
                Err(error) if retries.decide(&error, true) != Retry::Fail => {
                    self.obstacle = Some(error)
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn coordinator(&mut self, kind: Coordinated, key: &str) -> Result<i32> {
        let mut retries = Retries::default();
        self.check_open()?;
        loop {
            let found = coordinator::find(self.pool, kind, key);
            match self.in_time("no coordinator", found).await? {
                Ok(id) => return Ok(id),
                Err(error) => self.retry(error, true, &mut retries).await?,
            }
        }
    }

    /// Waits for the time to try again, or returns `error`. It stays the explanation until a better one comes.
    pub(super) async fn retry(
        &mut self,
        error: Error,
        is_repeatable: bool,
        retries: &mut Retries,
    ) -> Result<()> {
        let (registry, retry) = (&self.pool.registry, retries.decide(&error, is_repeatable));
        if retry == Retry::Fail {
            return Err(error);
        }
        self.obstacle = Some(error);
        if retry == Retry::AfterPause {
            let pause = retries.pause(&registry.config, registry.dialer.random());
            self.in_time("no answer", sleep(pause)).await?;
        }
        Ok(())
    }

    /// A ready connection to the broker that is `target` now.
    pub async fn connection(
        &mut self,
        target: &Target,
        purpose: Purpose,
    ) -> Result<Arc<Connection>> {
        // What was maybe sent on the way is the client's own request, not the caller's.
        let found = self.find(target, purpose).await;
        found.map_err(Error::before_sending)
    }

    async fn find(&mut self, target: &Target, purpose: Purpose) -> Result<Arc<Connection>> {
        let generation = self.cache.current().generation;
        loop {
            self.check_open()?;
            let broker = self.locate(target).await?;
            let waiter = self.pool.with_slot((broker, purpose), |slot| slot.join());
            let is_proxied = purpose == Purpose::Proxied;
            let outage = async {
                sleep(PROXIED_OUTAGE).await;
                waiter.until_failure().await
            };
            let has_left = |it: &Metadata| broker.is_some_and(|id| it.broker(id).is_none());
            let found = async {
                tokio::select! {
                    biased;
                    connection = waiter.connection() => Some(connection),
                    () = self.until_relocated(target, broker) => None,
                    error = outage, if is_proxied => Some(Err(error)),
                    _ = self.cache.until(has_left), if is_proxied => None,
                }
            };
            let found = self.in_time("no connection", found).await;
            if self.cache.current().generation != generation {
                // The request was made for the old cluster.
                return Err(Problem::Interrupted("the client moved to another cluster").into());
            }
            match found {
                Ok(Some(connection)) => return connection,
                Ok(None) => self.obstacle = waiter.failure().or(self.obstacle.take()),
                Err(error) => {
                    return Err(waiter.failure().unwrap_or(error).after_pause(self.pause()));
                }
            }
        }
    }

    async fn locate(&mut self, target: &Target) -> Result<Option<i32>> {
        Ok(Some(match target {
            Target::Any => return Ok(None),
            Target::Broker(id) => self.known_broker(*id).await?,
            Target::Leader(topic, partition) => self.leader(topic, *partition).await?,
            Target::Coordinator(group) => self.coordinator(Coordinated::Group, group).await?,
            Target::TransactionCoordinator(id) => {
                self.coordinator(Coordinated::Transaction, id).await?
            }
        }))
    }

    async fn known_broker(&mut self, id: i32) -> Result<i32> {
        let lacks = |metadata: Arc<Metadata>| metadata.broker(id).is_none();
        if lacks(self.cache.current()) && lacks(self.metadata(&[], Some(Scope::Everything)).await?)
        {
            let code = ResponseError::BrokerNotAvailable;
            return Err(Problem::Broker(format!("broker {id}"), code).into());
        }
        Ok(id)
    }

    async fn leader(&mut self, topic: &str, partition: i32) -> Result<i32> {
        let (topics, mut scope) = ([topic.to_owned()], None);
        // An old cache is no reason to wait: a wrong leader says so.
        let mut metadata = self.cache.current();
        loop {
            let code = match leader_in(&metadata, topic, partition) {
                Ok(leader) => return Ok(leader),
                Err(code) => code,
            };
            let what = format!("partition {partition} of topic {topic}");
            let error = Error::from(Problem::Broker(what, code));
            match scope {
                Some(_) if !error.is_retriable() => return Err(error),
                Some(_) => self.obstacle = Some(error),
                None => {}
            }
            let known = metadata.topic(topic).map(|_| Scope::Everything);
            scope = known.or(Some(Scope::NewTopics));
            metadata = self.metadata(&topics, scope).await?;
        }
    }

    /// Waits until `broker` is no longer the one to dial. Failed dials keep the metadata coming.
    async fn until_relocated(&self, target: &Target, broker: Option<i32>) {
        let Some(id) = broker else {
            return pending().await;
        };
        let mut seen = self.cache.current();
        let generation = seen.generation;
        loop {
            seen = self.cache.newer_than(&seen).await;
            let moved = match target {
                Target::Leader(topic, partition) => leader_in(&seen, topic, *partition) != Ok(id),
                Target::Coordinator(key) => self.has_moved(Coordinated::Group, key, id).await,
                Target::TransactionCoordinator(key) => {
                    self.has_moved(Coordinated::Transaction, key, id).await
                }
                Target::Any | Target::Broker(_) => false,
            };
            if moved || seen.generation != generation {
                return;
            }
        }
    }

    async fn has_moved(&self, kind: Coordinated, key: &str, from: i32) -> bool {
        let found = coordinator::refresh(self.pool, kind, key).await;
        found.is_ok_and(|found| found != from)
    }

    /// The pause that shows if the deadline is noticed late.
    fn pause(&self) -> Option<Pause> {
        Pause::since(self.deadline, Instant::now())
    }

    fn check_open(&self) -> Result<()> {
        let is_open = !self.pool.closing.is_cancelled();
        is_open.then_some(()).ok_or_else(|| Problem::Closed.into())
    }

    async fn in_time<T>(&self, what: &'static str, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = self.pool.closing.cancelled() => Err(Problem::Closed.into()),
            () = sleep_until(self.deadline) => {
                // A broker's own answer is more to the point than a dial that failed elsewhere.
                let answer = self.obstacle.clone().filter(|error| error.code().is_some());
                // A refused login reaches its own callers at once, so this one is another broker's.
                let dial = self.pool.registry.last_error.lock().clone().filter(|error| error.kind() != ErrorKind::Auth);
                let error = answer.or(dial).or(self.obstacle.clone()).unwrap_or_else(|| Problem::Timeout(what, self.pool.registry.config.request_timeout).into());
                Err(error.after_pause(self.pause()))
            }
        }
    }
}

fn leader_in(metadata: &Metadata, topic: &str, partition: i32) -> Result<i32, ResponseError> {
    if let Some(error) = metadata.topic(topic).and_then(|topic| topic.error) {
        return Err(error);
    }
    let found = metadata.partition(topic, partition);
    let leader = found.ok_or(ResponseError::UnknownTopicOrPartition)?.leader;
    (leader.filter(|&id| metadata.broker(id).is_some())).ok_or(ResponseError::LeaderNotAvailable)
}
