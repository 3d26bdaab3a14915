//! A fake Kafka cluster.

mod api;
mod broker;
mod connection;
mod group;
mod intercept;
mod log;
mod login;
mod quota;
mod sequences;
mod sessions;
mod state;
mod topic;
mod transaction;
mod verbs;
mod versions;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;

pub use broker::Broker;
pub use intercept::{Action, Call, Interceptor, Spy};
pub use login::Login;
pub use verbs::StoredRecord;
pub use versions::Release;

use super::Network;
use crate::config::Config;
use state::{Shared, State};
use versions::Versions;

const BOOTSTRAP_ADDRESSES: usize = 3;

/// Brokers that share topics, offsets and groups. [`Network::cluster`] starts one.
///
/// It speaks Kafka's protocol, so any client can use it. Replication is instant: a record outlives
/// its leader unless the test [`truncate`](Self::truncate)s it.
#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
    network: Network,
    name: Arc<str>,
}

impl Cluster {
    pub(super) fn start(network: Network, name: &str, number: usize, brokers: usize) -> Self {
        let shared = Arc::new(Shared::new(State::new(number)));
        let cluster = Self {
            shared,
            network,
            name: name.into(),
        };
        let ips: Vec<_> = (0..brokers)
            .map(|_| cluster.add_broker().address().ip())
            .collect();
        cluster
            .network
            .dns()
            .set(name, ips.into_iter().take(BOOTSTRAP_ADDRESSES));
        cluster
    }

    /// Default settings that bootstrap from this cluster's name.
    pub fn config(&self) -> Config {
        self.network.config(&self.name)
    }

    /// The cluster id.
    pub fn id(&self) -> String {
        self.shared.lock().id.to_string()
    }

    /// Changes the cluster id.
    pub fn set_id(&self, id: &str) {
        self.shared.lock().id = id.to_owned().into();
    }

    /// The broker with this id.
    #[track_caller]
    pub fn broker(&self, id: i32) -> Broker {
        let exists = self.shared.lock().nodes.contains_key(&id);
        assert!(exists, "the cluster has no broker {id}");
        Broker::new(self.clone(), id)
    }

    /// Every broker, running or not, in order of id.
    pub fn brokers(&self) -> Vec<Broker> {
        let state = self.shared.lock();
        state
            .nodes
            .keys()
            .map(|id| Broker::new(self.clone(), *id))
            .collect()
    }

    /// Starts a broker with the next id, and gives it a name and a live address.
    pub fn add_broker(&self) -> Broker {
        Broker::add_to(self)
    }

    /// Makes Metadata, from version 13, answer REBOOTSTRAP_REQUIRED (129), or stop doing so.
    pub fn require_rebootstrap(&self, required: bool) {
        self.shared.lock().rebootstrap_required = required;
    }

    /// Sets `consumer_byte_rate`, which each broker applies to each client id. `None` lifts it.
    ///
    /// As in Kafka, a client may take ten seconds' worth at once, and a fetch is cut to that. One
    /// that would exceed the quota gets a reply with no topics, which reports a pause, and its
    /// connection is ignored for that long. So a batch of over eleven seconds' worth is never sent.
    #[track_caller]
    pub fn set_fetch_quota(&self, bytes_a_second: Option<u64>) {
        self.shared.lock().fetch_quota.set(bytes_a_second);
    }

    /// Sets `producer_byte_rate`, which each broker applies to each client id. `None` lifts it.
    ///
    /// A request that exceeds it is carried out. The reply reports a pause, and its connection is
    /// ignored for that long.
    #[track_caller]
    pub fn set_produce_quota(&self, bytes_a_second: Option<u64>) {
        self.shared.lock().produce_quota.set(bytes_a_second);
    }

    /// Sets a quota like `request_percentage`, but in requests: each broker counts those of a
    /// client id, of every API but SASL's, on every connection. `None` lifts it.
    ///
    /// Ten seconds' worth can come at once. A request over the quota is carried out, but a fetch
    /// lists no topics. Its connection is then ignored for up to a second, which the reply reports
    /// if its version can.
    #[track_caller]
    pub fn set_request_quota(&self, requests_a_second: Option<u64>) {
        self.shared.lock().request_quota.set(requests_a_second);
    }

    /// Offers the API versions of `release`, in place of any set before.
    pub fn imitate(&self, release: Release) {
        self.shared.lock().versions = Versions::of(release);
    }

    /// Sets the feature `transaction.version`, for connections from now on. From level 2, which
    /// [`Release::V4_4`] has, producers use the protocol of KIP-890.
    pub fn set_transaction_version(&self, level: i16) {
        self.shared.lock().versions.transaction_version = level;
    }

    /// Offers these versions of `api`. A request in any other closes its connection.
    pub fn set_versions(&self, api: ApiKey, versions: RangeInclusive<i16>) {
        self.shared.lock().versions.set(api as i16, versions);
    }

    /// Stops offering `api`.
    pub fn remove_api(&self, api: ApiKey) {
        self.shared.lock().versions.remove(api as i16);
    }

    /// How many requests of `api` the brokers have read, intercepted ones included.
    pub fn requests(&self, api: ApiKey) -> usize {
        self.brokers()
            .iter()
            .map(|broker| broker.requests(api))
            .sum()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.name)
    }
}
