//! One broker, and what can befall it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncWrite};

use super::state::Node;
use super::{Cluster, connection};
use crate::config::Endpoint;
use crate::testkit::{Address, Behavior, Destination};

/// A broker of a fake [`Cluster`].
#[derive(Clone)]
pub struct Broker {
    cluster: Cluster,
    id: i32,
}

impl Broker {
    pub(super) fn new(cluster: Cluster, id: i32) -> Self {
        Self { cluster, id }
    }

    pub(super) fn add_to(cluster: &Cluster) -> Self {
        let network = &cluster.network;
        let address = (network.spare_ip(), network.port()).into();
        let id = cluster.shared.change(|state| {
            let id = state.nodes.len() as i32 + 1;
            let node = Node {
                advertised: Endpoint::new(format!("b{id}.{}", cluster.name), network.port()),
                address,
                running: Arc::new(AtomicBool::new(true)),
                run: network.shutdown().child_token(),
                fenced: false,
                stalled: false,
                throttles: BTreeMap::new(),
                requests: BTreeMap::new(),
            };
            state.nodes.insert(id, node);
            state.elect();
            id
        });
        let broker = Self::new(cluster.clone(), id);
        network.address_at(address, &broker, Behavior::Live);
        network.dns().set(&broker.host(), [address.ip()]);
        broker
    }

    /// The node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The host and port that it advertises.
    pub fn endpoint(&self) -> Endpoint {
        self.with_node(|node| node.advertised.clone())
    }

    /// The host that it advertises.
    pub fn host(&self) -> String {
        self.endpoint().host
    }

    /// The address that it started with, or that [`relocate`](Self::relocate) last gave it.
    pub fn address(&self) -> Address {
        self.cluster
            .network
            .existing(self.with_node(|node| node.address))
    }

    /// Advertises another host and port. DNS and addresses stay as they are.
    pub fn advertise(&self, endpoint: Endpoint) {
        self.with_node(|node| node.advertised = endpoint);
    }

    /// Stops it, and the cluster knows at once: [`kill`](Self::kill) and [`fence`](Self::fence).
    pub fn stop(&self) {
        self.fence();
        self.kill();
    }

    /// Ends the process, so that its live addresses refuse. Metadata still names it as before.
    pub fn kill(&self) {
        self.with_node(|node| node.running.store(false, Relaxed));
        self.cluster.network.refresh();
        self.with_node(|node| node.run.cancel());
    }

    /// Takes it out of Metadata, and gives its partitions and groups to other brokers.
    pub fn fence(&self) {
        self.cluster.shared.change(|state| {
            state.node(self.id).fenced = true;
            state.elect();
        });
    }

    /// Undoes `stop`, `kill` and `fence`. It leads only the partitions that have no leader.
    pub fn start(&self) {
        self.cluster.shared.change(|state| {
            let node = state.node(self.id);
            if !node.running.swap(true, Relaxed) {
                node.run = self.cluster.network.shutdown().child_token();
            }
            node.fenced = false;
            state.elect();
        });
        self.cluster.network.refresh();
    }

    /// Pauses the process. TCP still accepts and acknowledges, but nothing is answered.
    pub fn stall(&self) {
        self.with_node(|node| node.stalled = true);
    }

    /// Ends a [`stall`](Self::stall).
    pub fn resume(&self) {
        self.cluster
            .shared
            .change(|state| state.node(self.id).stalled = false);
    }

    /// Moves it to a new address, which its name and the bootstrap name give in place of the old
    /// one. The old one refuses.
    pub fn relocate(&self) -> Address {
        let (old, new) = (
            self.address(),
            self.cluster.network.address(self, Behavior::Live),
        );
        self.with_node(|node| node.address = new.socket_addr());
        self.swap_record(&self.host(), old.ip(), new.ip());
        self.swap_record(&self.cluster.name, old.ip(), new.ip());
        old.set(Behavior::Refusing);
        new
    }

    /// Stops it, and adds a broker with a new id that takes its place under the bootstrap name.
    pub fn replace(&self) -> Broker {
        let successor = self.cluster.add_broker();
        self.swap_record(
            &self.cluster.name,
            self.address().ip(),
            successor.address().ip(),
        );
        self.stop();
        successor
    }

    /// Enforces a quota: each reply to `api` reports `pause`, and its connection is then ignored
    /// for that long. Zero lifts it.
    pub fn throttle(&self, api: ApiKey, pause: Duration) {
        self.with_node(|node| node.throttles.insert(api as i16, pause));
    }

    /// How many requests of `api` it has read, intercepted ones included.
    pub fn requests(&self, api: ApiKey) -> usize {
        self.with_node(|node| node.requests.get(&(api as i16)).copied().unwrap_or(0))
    }

    /// Answers requests on `stream` until either side closes it.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        connection::serve(self.cluster.shared.clone(), self.id, stream).await;
    }

    fn with_node<T>(&self, action: impl FnOnce(&mut Node) -> T) -> T {
        action(self.cluster.shared.lock().node(self.id))
    }

    fn swap_record(&self, name: &str, old: IpAddr, new: IpAddr) {
        let dns = self.cluster.network.dns();
        let records = dns.addresses(name);
        if records.contains(&old) {
            dns.set(
                name,
                records
                    .into_iter()
                    .map(|ip| if ip == old { new } else { ip }),
            );
        }
    }
}

impl From<&Broker> for Destination {
    fn from(broker: &Broker) -> Self {
        // Holding the broker itself would keep the network alive from within.
        let (shared, id) = (broker.cluster.shared.clone(), broker.id);
        Self::server(move |stream| connection::serve(shared.clone(), id, stream))
            .only_while(broker.with_node(|node| node.running.clone()))
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Broker({} of {})", self.id, self.cluster.name)
    }
}
