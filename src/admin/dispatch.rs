//! Takes each item of a call to its broker, and again to the next if that one has moved.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use tokio::time::{Instant, sleep};

use super::anyone::target;
use super::error::check;
use super::{Admin, AdminError, AdminErrorKind, Results, text};
use crate::consumer::TopicPartition;
use crate::retry::Retries;
use crate::{ErrorKind, Target};

/// What a broker said of the items that it was asked about. An error is that of them all.
pub(super) type Answers<K, T> = Result<Results<K, T>, AdminError>;

/// A broker's id, or `None` for any broker.
type Place = Result<Option<i32>, AdminError>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Read,
    Write,
}

pub(super) enum Route {
    /// The request is sent with [`Admin::ask_anyone`], which chooses for itself.
    Anyone,
    /// One broker that answers.
    Any,
    /// Any broker passes a request on under KRaft, so the controller is sought only if one refuses.
    Controller,
    Broker(i32),
    Leader(TopicPartition),
    Coordinator(String),
}

/// The state of one call, which decides what is tried again.
struct Call<K, T> {
    effect: Effect,
    /// The latest result of each item.
    results: Results<K, T>,
    again: Vec<K>,
    /// The client has tried each of these for `request.timeout.ms`, which is enough.
    unreachable: BTreeMap<i32, AdminError>,
}

impl Admin {
    /// Gives each item a result. `ask` gets a broker, and all the items that are routed to it.
    pub(super) async fn dispatch<K: Ord + Clone, T, F: Future<Output = Answers<K, T>>>(
        &self,
        effect: Effect,
        items: BTreeSet<K>,
        route: fn(&K) -> Route,
        ask: impl Fn(Target, Vec<K>) -> F,
    ) -> Results<K, T> {
        let config = self.client.config();
        let (began, mut retries) = (Instant::now(), Retries::default());
        let mut call = Call::new(effect, items);
        loop {
            let items = std::mem::take(&mut call.again);
            let routes = Vec::from_iter(items.iter().map(|it| call.route(it, route(it))));
            let places = self.locate(&routes, retries.failures() > 0).await;
            let shares = call.share_out(items, places);
            let asking = shares
                .iter()
                .map(|(broker, items)| ask(target(*broker), items.clone()));
            let replies = join_all(Vec::from_iter(asking)).await;
            for ((broker, items), reply) in shares.into_iter().zip(replies) {
                if let (Some(id), Ok(answers)) = (broker, &reply)
                    && answers.values().any(is_misrouted)
                {
                    self.client.report_misrouted(id);
                }
                call.take_reply(broker, items, route, reply);
            }
            // One dead broker can use up the first round's time, and its items may have moved since.
            let is_late = retries.failures() > 0 && began.elapsed() >= config.request_timeout;
            if call.again.is_empty() || is_late {
                return call.results;
            }
            sleep(retries.pause(config, self.client.random())).await;
        }
    }

    /// Takes one request for all leaders, and one for all coordinators.
    async fn locate(&self, routes: &[Route], is_retry: bool) -> Vec<Place> {
        let (mut topics, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for route in routes {
            match route {
                Route::Leader(partition) => drop(topics.insert(partition.topic())),
                Route::Coordinator(group) => drop(groups.insert(group.as_str())),
                _ => {}
            }
        }
        let topics = self.fetch_topics(Vec::from_iter(topics)).await;
        let coordinators = self
            .find_coordinators(Vec::from_iter(groups), is_retry)
            .await;
        let (mut any, mut controller) = (Ok(None), Ok(None));
        if routes.iter().any(|it| matches!(it, Route::Any)) {
            any = self.responsive_broker().await.map_err(AdminError::from);
        }
        if routes.iter().any(|it| matches!(it, Route::Controller)) {
            controller = self.describe_cluster().await.map(|it| it.controller);
        }
        let place = |route: &Route| match route {
            Route::Anyone => Ok(None),
            Route::Any => any.clone(),
            Route::Controller => controller.clone(),
            Route::Broker(id) => Ok(Some(*id)),
            Route::Leader(it) => answer(&topics, it.topic())?
                .leader_of(it.partition())
                .map(Some),
            Route::Coordinator(group) => Ok(Some(*answer(&coordinators, group)?)),
        };
        routes.iter().map(place).collect()
    }

    async fn find_coordinators(&self, groups: Vec<&str>, is_retry: bool) -> Answers<String, i32> {
        if groups.is_empty() {
            return Ok(Results::new());
        }
        let keys = groups.iter().map(|it| text(it)).collect();
        let request = FindCoordinatorRequest::default().with_coordinator_keys(keys);
        let reply = match self.ask_anyone(request).await {
            // Before Kafka 3.0 a request has one group.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let mut found = Results::new();
                for group in groups {
                    if is_retry {
                        self.client.forget_coordinator(group);
                    }
                    match self.client.coordinator(group).await {
                        Err(error) if error.is_retriable() => return Err(error.into()),
                        id => found.insert(group.to_owned(), id.map_err(Into::into)),
                    };
                }
                return Ok(found);
            }
            reply => reply?,
        };
        let found = reply.coordinators.iter().map(|it| {
            let id = check(it.error_code, &it.error_message).map(|()| it.node_id.0);
            (it.key.to_string(), id)
        });
        Ok(found.collect())
    }
}

impl<K: Ord + Clone, T> Call<K, T> {
    fn new(effect: Effect, items: BTreeSet<K>) -> Self {
        Self {
            effect,
            results: Results::new(),
            again: Vec::from_iter(items),
            unreachable: BTreeMap::new(),
        }
    }

    fn error_of(&self, item: &K) -> Option<&AdminError> {
        self.results.get(item)?.as_ref().err()
    }

    fn route(&self, item: &K, wanted: Route) -> Route {
        let refusal = self.error_of(item).and_then(AdminError::response_error);
        match wanted {
            Route::Controller if refusal != Some(ResponseError::NotController) => Route::Any,
            route => route,
        }
    }

    /// Gathers the items by broker, and fails those that have none.
    fn share_out(&mut self, items: Vec<K>, places: Vec<Place>) -> BTreeMap<Option<i32>, Vec<K>> {
        let mut shares = BTreeMap::<_, Vec<K>>::new();
        for (item, place) in items.into_iter().zip(places) {
            match place.map(|broker| (broker, broker.and_then(|id| self.unreachable.get(&id)))) {
                Ok((broker, None)) => shares.entry(broker).or_default().push(item),
                Ok((_, Some(error))) => self.fail(item, error.clone(), false, false),
                Err(error) => {
                    let may_pass = error.kind() == AdminErrorKind::Unavailable;
                    let retries = may_pass && error.client_error().is_none();
                    self.fail(item, error, false, retries);
                }
            }
        }
        shares
    }

    fn take_reply(
        &mut self,
        broker: Option<i32>,
        items: Vec<K>,
        route: fn(&K) -> Route,
        mut reply: Answers<K, T>,
    ) {
        for item in items {
            let answer = match &mut reply {
                Ok(answers) => answers
                    .remove(&item)
                    .unwrap_or_else(|| Err(AdminError::unanswered())),
                Err(error) => Err(error.clone()),
            };
            match answer {
                Ok(value) => drop(self.results.insert(item, Ok(value))),
                Err(error) => {
                    let error = error.at(broker);
                    let is_doubtful = self.effect == Effect::Write && error.leaves_doubt();
                    let retries = self.is_worth_retrying(&error, &route(&item), is_doubtful);
                    if let (true, Some(id), Some(_)) = (retries, broker, error.client_error()) {
                        self.unreachable.entry(id).or_insert_with(|| error.clone());
                    }
                    self.fail(item, error, is_doubtful, retries);
                }
            }
        }
    }

    fn is_worth_retrying(&self, error: &AdminError, route: &Route, is_doubtful: bool) -> bool {
        let may_move = matches!(route, Route::Leader(_) | Route::Coordinator(_));
        match (error.client_error(), error.response_error()) {
            // A lost connection may mean another cluster, where the item was not meant.
            (Some(cause), _) => {
                let is_down = cause.is_retriable() && cause.kind() != ErrorKind::ConnectionLost;
                may_move && is_down && !is_doubtful
            }
            // Another broker has just listed it, so this one is behind.
            (None, Some(ResponseError::UnknownTopicOrPartition)) => may_move,
            // The broker goes on with it, and a second would meet the first.
            (None, Some(ResponseError::RequestTimedOut)) => !is_doubtful,
            (None, code) => code.is_some_and(|it| it.is_retriable()),
        }
    }

    /// A doubt outlasts later tries, unless one of them succeeds.
    fn fail(&mut self, item: K, error: AdminError, is_doubtful: bool, retries: bool) {
        let was_doubtful = self.error_of(&item).is_some_and(AdminError::maybe_applied);
        self.again.extend(retries.then(|| item.clone()));
        (self.results).insert(item, Err(error.in_doubt(is_doubtful || was_doubtful)));
    }
}

fn answer<'a, T>(answers: &'a Answers<String, T>, name: &str) -> Result<&'a T, AdminError> {
    let found = answers.as_ref().map_err(Clone::clone)?.get(name);
    found
        .ok_or_else(AdminError::unanswered)?
        .as_ref()
        .map_err(Clone::clone)
}

fn is_misrouted<T>(answer: &Result<T, AdminError>) -> bool {
    use ResponseError::{NotCoordinator, NotLeaderOrFollower};
    let code = answer.as_ref().err().and_then(AdminError::response_error);
    matches!(code, Some(NotCoordinator | NotLeaderOrFollower))
}
