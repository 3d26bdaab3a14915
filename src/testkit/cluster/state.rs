//! All that the brokers of a cluster know, under one lock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::group::Group;
use super::intercept::Interceptors;
use super::login::Check;
use super::quota::Quota;
use super::sessions::Sessions;
use super::topic::Topics;
use super::transaction::TransactionalId;
use super::versions::{Release, Versions};
use crate::config::Endpoint;

/// The default of Kafka's `message.max.bytes`.
const MAX_MESSAGE_BYTES: usize = 1_048_588;

pub(super) struct Shared {
    state: Mutex<State>,
    changed: Notify,
    pub interceptors: Interceptors,
}

impl Shared {
    pub fn new(state: State) -> Self {
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            interceptors: Interceptors::default(),
        }
    }

    /// For reading, and for changes that no waiting request cares about.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Applies `change`, and lets every waiting request look again.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    /// Calls `check` until it breaks: after every change, and at the deadline it continues with.
    pub async fn wait<T>(
        &self,
        mut check: impl FnMut(&mut State) -> ControlFlow<T, Option<Instant>>,
    ) -> T {
        loop {
            let changed = self.changed.notified();
            let verdict = check(&mut self.lock());
            match verdict {
                ControlFlow::Break(result) => return result,
                ControlFlow::Continue(Some(deadline)) => _ = timeout_at(deadline, changed).await,
                ControlFlow::Continue(None) => changed.await,
            }
        }
    }
}

pub(super) struct State {
    pub id: StrBytes,
    pub nodes: BTreeMap<i32, Node>,
    pub versions: Versions,
    pub rebootstrap_required: bool,
    pub sessions: Sessions,
    /// The broker in each rack.
    pub racks: BTreeMap<String, i32>,
    pub login_check: Option<Check>,
    pub requests_outside_sessions: usize,
    pub topics: Topics,
    /// The partitions of a topic that Metadata creates. Zero creates none.
    pub auto_create: usize,
    pub max_message_bytes: usize,
    pub fetch_quota: Quota,
    pub produce_quota: Quota,
    pub request_quota: Quota,
    /// The heartbeat interval and the session timeout of `group.protocol=consumer`.
    pub consumer_group_timing: (Duration, Duration),
    pub last_producer_id: i64,
    pub connections: u64,
    pub transactional_ids: BTreeMap<String, TransactionalId>,
    groups: BTreeMap<String, Group>,
}

/// One broker.
pub(super) struct Node {
    pub advertised: Endpoint,
    pub address: SocketAddr,
    pub running: Arc<AtomicBool>,
    /// Ends the connections of this run of the broker.
    pub run: CancellationToken,
    /// The cluster counts it as gone, whether or not it runs.
    pub fenced: bool,
    pub stalled: bool,
    /// By API key, as is `requests`.
    pub throttles: BTreeMap<i16, Duration>,
    pub requests: BTreeMap<i16, usize>,
}

impl State {
    pub fn new(number: usize) -> Self {
        Self {
            id: format!("testkit-cluster-{number}").into(),
            nodes: BTreeMap::new(),
            versions: Versions::of(Release::V4_4),
            rebootstrap_required: false,
            sessions: Sessions::default(),
            racks: BTreeMap::new(),
            login_check: None,
            requests_outside_sessions: 0,
            topics: Topics::new(number as u64),
            auto_create: 0,
            max_message_bytes: MAX_MESSAGE_BYTES,
            fetch_quota: Quota::default(),
            produce_quota: Quota::default(),
            request_quota: Quota::default(),
            consumer_group_timing: (Duration::from_secs(5), Duration::from_secs(45)),
            last_producer_id: 0,
            connections: 0,
            transactional_ids: BTreeMap::new(),
            groups: BTreeMap::new(),
        }
    }

    pub fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.get_mut(&id).expect("brokers are never removed")
    }

    pub fn unfenced(&self) -> impl Iterator<Item = (i32, &Node)> {
        let unfenced = self.nodes.iter().filter(|(_, node)| !node.fenced);
        unfenced.map(|(id, node)| (*id, node))
    }

    pub fn unfenced_ids(&self) -> Vec<i32> {
        self.unfenced().map(|(id, _)| id).collect()
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let brokers = self.unfenced_ids();
        self.topics.create(name, partitions, &brokers);
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.topics.delete(name);
        for group in self.groups.values_mut() {
            group.offsets.remove(name);
        }
    }

    pub fn group_names(&self) -> Vec<String> {
        self.groups.keys().cloned().collect()
    }

    /// Finds a group, or starts an empty one on the first broker.
    pub fn group(&mut self, name: &str) -> &mut Group {
        self.group_and_topics(name).0
    }

    pub fn group_and_topics(&mut self, name: &str) -> (&mut Group, &Topics) {
        let first = self.unfenced().next().map(|(id, _)| id);
        let group = self
            .groups
            .entry(name.to_owned())
            .or_insert_with(|| Group::new(first));
        group.advance(Instant::now());
        (group, &self.topics)
    }

    /// Gives the work of fenced brokers, and work that nobody has, to the others.
    pub fn elect(&mut self) {
        let brokers = self.unfenced_ids();
        self.topics
            .partitions_mut()
            .for_each(|partition| partition.elect(&brokers));
        for id in self.transactional_ids.values_mut() {
            id.coordinator =
                (id.coordinator.filter(|it| brokers.contains(it))).or(brokers.first().copied());
        }
        for group in self.groups.values_mut() {
            if group.coordinator().is_none_or(|id| !brokers.contains(&id)) {
                group.move_to(brokers.first().copied(), Instant::now());
            }
        }
    }
}
