//! The task that fetches metadata, for everyone who wants it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::failover::timing::ELECTION_POLL;
use super::pool::{Pool, Registry};
use super::request::{ask_anyone, until_anyone_can_be_asked};
use super::topology::{MetadataCache, Refresh, Scope, Topic};
use crate::config::RecoveryStrategy;
use crate::connection::Connection;
use crate::diagnostics::{Cause, Error, Problem, RebootstrapReason, Result};
use crate::dial::cluster_id;
use crate::retry::Backoff;
use crate::tasks::sleep_until_some;

/// Before this version a request can't forbid the creation of topics.
const FIRST_WITH_CREATION_FLAG: i16 = 4;

pub(super) struct Refresher {
    pool: Arc<Pool>,
    registry: Arc<Registry>,
    /// Grows while refreshes follow each other and bring nothing new.
    pace: Backoff,
    not_before: Instant,
    began: Instant,
    failing_since: Option<Instant>,
    age_check: Option<Instant>,
}

impl Refresher {
    pub fn new(pool: Arc<Pool>) -> Self {
        let registry = Arc::clone(&pool.registry);
        Self {
            pace: Backoff::retry(&registry.config, registry.dialer.random()),
            pool,
            registry,
            not_before: Instant::now(),
            began: Instant::now(),
            failing_since: None,
            age_check: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            self.wait_until_due().await;
            self.began = Instant::now();
            if self.began >= self.not_before + self.registry.config.retry_backoff_max {
                self.pace.reset();
                self.failing_since = None;
            }
            // Callers who come while this dials share the refresh, since it has not begun.
            let connected = until_anyone_can_be_asked(&self.pool).await;
            let pause_over = Instant::now() >= self.not_before;
            let widest = if pause_over {
                Scope::Everything
            } else {
                Scope::NewTopics
            };
            let refresh = self.cache().begin(widest);
            let result = match connected {
                Ok(()) => self.perform(&refresh).await,
                Err(error) => Err(error),
            };
            self.cache().finish(&refresh, result.clone().map(drop));
            self.account(&refresh, &result);
        }
    }

    fn cache(&self) -> &MetadataCache {
        &self.registry.topology.cache
    }

    async fn wait_until_due(&mut self) {
        let (cache, config) = (&self.registry.topology.cache, &self.registry.config);
        loop {
            let now = Instant::now();
            if self.age_check.is_some_and(|at| at <= now) {
                self.age_check = now.checked_add(config.metadata_max_age.max(config.retry_backoff));
                // A client with nothing open stays asleep. Its next call finds the cache too old.
                if !self.registry.connections().is_empty() {
                    cache.want(Scope::Everything);
                }
            }
            let unpaced = |at: Instant| self.failing_since.map_or(at, |_| self.not_before);
            let wanted = cache.wanted().map(|scope| match scope {
                Scope::NewTopics => unpaced(now),
                Scope::Everything => self.not_before,
            });
            let leaders = cache
                .wants_leaders()
                .then(|| unpaced(self.began + ELECTION_POLL));
            let due = wanted.into_iter().chain(leaders).min();
            if due.is_some_and(|at| at <= now) {
                return;
            }
            let wake = due.or(self.age_check);
            tokio::select! {
                biased;
                () = cache.demand() => {}
                () = sleep_until_some(wake) => {}
            }
        }
    }

    fn account(&mut self, refresh: &Refresh, result: &Result<bool>) {
        let (now, config) = (Instant::now(), &self.registry.config);
        if matches!(result, Ok(true)) {
            self.pace.reset();
        }
        if refresh.scope == Scope::Everything || result.is_err() {
            self.not_before = now + self.pace.pause();
        }
        if result.is_ok() {
            self.failing_since = None;
            let refreshed = self.cache().refreshed_at();
            self.age_check = refreshed.and_then(|at| at.checked_add(config.metadata_max_age));
            return (self.registry.topology.bootstrap_first).store(false, Relaxed);
        }
        let overdue = now - *self.failing_since.get_or_insert(self.began)
            >= config.metadata_recovery_rebootstrap_trigger;
        if overdue && config.metadata_recovery_strategy == RecoveryStrategy::Rebootstrap {
            self.failing_since = Some(now);
            self.registry.rebootstrap(RebootstrapReason::NoMetadata);
        }
    }

    /// Says whether anything changed.
    async fn perform(&self, refresh: &Refresh) -> Result<bool> {
        let cache = self.cache();
        let create_all =
            !refresh.topics.is_empty() && refresh.topics.iter().all(|name| cache.may_create(name));
        let changed = self.fetch(&refresh.topics, create_all).await?;

        // The flag covers a whole request, so topics that may be created need one of their own.
        let metadata = cache.current();
        let unknown = |topic: &Topic| topic.error == Some(ResponseError::UnknownTopicOrPartition);
        let to_create =
            |name: &&String| metadata.topic(name).is_some_and(unknown) && cache.may_create(name);
        let missing: Vec<String> = refresh.topics.iter().filter(to_create).cloned().collect();
        if create_all || missing.is_empty() {
            return Ok(changed);
        }
        Ok(self.fetch(&missing, true).await? || changed)
    }

    async fn fetch(&self, topics: &[String], create: bool) -> Result<bool> {
        let request = |version| {
            let name = |name: &String| Some(TopicName(StrBytes::from_string(name.clone())));
            let topic = |topic| MetadataRequestTopic::default().with_name(name(topic));
            MetadataRequest::default()
                .with_topics(Some(topics.iter().map(topic).collect()))
                .with_allow_auto_topic_creation(create || version < FIRST_WITH_CREATION_FLAG)
        };
        let (response, connection) = ask_anyone(&self.pool, request).await?;
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(self.refused(error));
        }
        let registry = &self.registry;
        let mut identity = registry.dialer.identity.lock();
        let admitted = identity.admit(cluster_id(&response), connection.peer.origin);
        // With no brokers it is starting up or shutting down, and another will know better.
        let is_blind = response.brokers.is_empty();
        let blind = is_blind.then_some(Cause::Broker(ResponseError::BrokerNotAvailable));
        if let Some(cause) = admitted.err().or(blind) {
            drop(identity);
            return Err(self.distrust(&connection, cause));
        }
        let changed = registry.with_cluster(identity, |_| self.cache().merge(&response, topics));
        self.registry.review_connections();
        Ok(changed)
    }

    fn refused(&self, error: ResponseError) -> Error {
        let recovers =
            self.registry.config.metadata_recovery_strategy == RecoveryStrategy::Rebootstrap;
        if error == ResponseError::RebootstrapRequired && recovers {
            return self.registry.rebootstrap(RebootstrapReason::Requested);
        }
        Problem::Broker("metadata".to_owned(), error).into()
    }

    fn distrust(&self, connection: &Connection, cause: Cause) -> Error {
        (self.registry.dialer).demote(&connection.peer, cause.outcome());
        let error = Error::from(Problem::Lost(connection.peer.clone(), cause));
        connection.abort(&error);
        error
    }
}
