//! What a client can tell about itself and about an address.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::Client;
use crate::cluster::topology::{Broker, Metadata};
use crate::config::Endpoint;
use crate::connection::Connection;
use crate::diagnostics::{Attempt, Error, Events, Origin, Peer, Stage};
use crate::dial::{AddressState, Destination};
use crate::dns::LookupError;
use crate::net::Route;
use crate::wire::api::Purpose;

/// A client's connections and addresses at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The open connections.
    pub connections: Vec<ConnectionState>,
    /// The addresses that were tried in the last five minutes.
    pub addresses: Vec<AddressState>,
    /// How many probes have gone out since the client was made.
    pub probes: u64,
}

/// One open connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectionState {
    /// Where it leads.
    pub peer: Peer,
    /// What it carries.
    pub purpose: Purpose,
    /// How many requests are queued or unanswered.
    pub in_flight: usize,
    /// Whether it owes an answer and has gone quiet.
    pub suspect: bool,
    /// How long it has been open.
    pub age: Duration,
}

/// What [`Client::examine`] found at one address.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Examination {
    /// How far it got, and why no further.
    pub attempt: Attempt,
    /// How long each completed stage took.
    pub timings: Vec<(Stage, Duration)>,
    /// The cluster id and the brokers that the address reported.
    pub metadata: Option<Metadata>,
    /// When its TLS certificate expires.
    pub certificate_expiry: Option<SystemTime>,
    /// Whether it confirmed that it is the broker that was meant. Not every broker can.
    pub is_confirmed: bool,
}

/// Looking inside.
impl Client {
    /// The client's events from now on.
    pub fn events(&self) -> Events {
        self.registry().dialer.observer.subscribe()
    }

    /// The connections and addresses as they are now.
    pub fn snapshot(&self) -> Snapshot {
        let describe = |((_, purpose), connection): (_, Arc<Connection>)| ConnectionState {
            peer: connection.peer.clone(),
            purpose,
            in_flight: connection.in_flight(),
            suspect: connection.is_suspect(),
            age: connection.opened.elapsed(),
        };
        let registry = self.registry();
        Snapshot {
            connections: registry.connections().into_iter().map(describe).collect(),
            addresses: registry.dialer.health.lock().addresses(Instant::now()),
            probes: registry.dialer.observer.probes.load(Relaxed),
        }
    }

    /// Why the latest round of dialling failed, unless a connection has been made since.
    pub fn last_error(&self) -> Option<Error> {
        self.registry().last_error.lock().clone()
    }

    /// Every address of `host`, IPv4 first, whatever `client.dns.lookup` says.
    pub async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, LookupError> {
        self.registry().dialer.dns.lookup_all(host).await
    }

    /// How `endpoint` is reached, given the address map and `proxy.url`.
    ///
    /// It fails only if the program's [own map](super::ClientBuilder::address_map) panics.
    pub fn route(&self, endpoint: &Endpoint) -> Result<Route, LookupError> {
        self.registry().dialer.routes.route(endpoint)
    }

    /// Takes one address of [`Route::resolved`] through every stage of connecting, and hangs up.
    ///
    /// It ends within `socket.connection.setup.timeout.ms`, and changes nothing in the client.
    pub async fn examine(
        &self,
        endpoint: &Endpoint,
        origin: Origin,
        address: SocketAddr,
    ) -> Examination {
        let peer = Destination::new(endpoint, origin).at(address);
        self.examine_peer(peer, None, Stage::Metadata).await
    }

    /// As [`examine`](Self::examine), as if the endpoint of `broker` were mapped to `target`.
    ///
    /// A broker that can't confirm its id in ApiVersions is asked to describe that id's settings.
    pub async fn examine_mapping(
        &self,
        broker: &Broker,
        target: &Endpoint,
        address: SocketAddr,
    ) -> Examination {
        let peer = Destination::new(&broker.endpoint, Origin::Broker(broker.id)).at(address);
        self.examine_peer(peer, Some(target), Stage::Metadata).await
    }

    /// As [`examine`](Self::examine), but it hangs up before SASL, and so learns no metadata.
    pub async fn examine_without_login(
        &self,
        endpoint: &Endpoint,
        origin: Origin,
        address: SocketAddr,
    ) -> Examination {
        let peer = Destination::new(endpoint, origin).at(address);
        self.examine_peer(peer, None, Stage::Handshake).await
    }

    async fn examine_peer(
        &self,
        peer: Peer,
        target: Option<&Endpoint>,
        last: Stage,
    ) -> Examination {
        let (attempt, findings) = self.registry().dialer.examine(peer, target, last).await;
        let metadata = findings.metadata.map(|response| {
            let mut metadata = Metadata::default();
            metadata.merge(&response, &[], |_, _| None);
            metadata
        });
        Examination {
            attempt,
            timings: findings.timings,
            metadata,
            certificate_expiry: findings.certificate_expiry,
            is_confirmed: findings.node_confirmed,
        }
    }
}
