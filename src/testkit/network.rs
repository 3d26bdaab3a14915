//! The world that a test runs in.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::address::Site;
use super::link::Link;
use super::loopback::Reservation;
use super::memory;
use super::{Address, Behavior, Cluster, Destination, Dns};
use crate::config::{Config, DnsResolver};
use crate::net::{Connector, Socket};
use crate::{BoxFuture, Client, ClientBuilder};

const KAFKA_PORT: u16 = 9092;

/// Names, addresses and the clusters behind them, in memory or on loopback.
///
/// Networks never clash, so tests run in parallel. Everything stops when the last handle drops, be
/// it a `Network`, an [`Address`], a [`Cluster`] or a [`Broker`](super::Broker).
#[derive(Clone)]
pub struct Network(Arc<Inner>);

struct Inner {
    dns: Dns,
    port: u16,
    seed: u64,
    /// Where listeners run. A network in memory has none.
    runtime: Option<Handle>,
    shutdown: CancellationToken,
    state: Mutex<State>,
}

struct State {
    sites: BTreeMap<SocketAddr, Arc<Site>>,
    reservations: Vec<Reservation>,
    rng: fastrand::Rng,
    ips: u32,
    fronts: u8,
    ports: u16,
    clusters: usize,
    hides_tcp_counters: bool,
}

impl Network {
    /// A network without sockets, that runs on tokio's clock. With that paused, a test takes no
    /// real time and does the same on every run.
    pub fn memory() -> Self {
        Self::seeded(0)
    }

    /// As [`memory`](Self::memory), with another seed for loss, jitter and the clients' randomness.
    pub fn seeded(seed: u64) -> Self {
        Self::new(Dns::default(), seed, CancellationToken::new(), None)
    }

    /// A network of real sockets on 127.0.0.0/8, with a real DNS server. It needs no privileges.
    ///
    /// # Errors
    ///
    /// Off Linux, outside a tokio runtime, or if no port is free.
    pub fn loopback() -> io::Result<Self> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        let reservation = Reservation::new()?;
        let shutdown = CancellationToken::new();
        let dns = Dns::on_loopback(&shutdown)?;
        Ok(Self::new(dns, 0, shutdown, Some((runtime, reservation))))
    }

    fn new(
        dns: Dns,
        seed: u64,
        shutdown: CancellationToken,
        loopback: Option<(Handle, Reservation)>,
    ) -> Self {
        let (runtime, reservation) = loopback.unzip();
        let port = reservation
            .as_ref()
            .map_or(KAFKA_PORT, |reservation| reservation.port);
        let state = Mutex::new(State {
            sites: BTreeMap::new(),
            reservations: reservation.into_iter().collect(),
            rng: fastrand::Rng::with_seed(seed),
            ips: 0,
            fronts: 0,
            ports: 0,
            clusters: 0,
            hides_tcp_counters: false,
        });
        Self(Arc::new(Inner {
            dns,
            port,
            seed,
            runtime,
            shutdown,
            state,
        }))
    }

    /// The zone that this network's names are in.
    pub fn dns(&self) -> &Dns {
        &self.0.dns
    }

    /// The port that addresses listen on unless told otherwise: 9092 in memory.
    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// Default settings that bootstrap from `hosts`, such as `a.test,b.test`, on this network's
    /// port, and that ask its DNS server.
    #[track_caller]
    pub fn config(&self, hosts: &str) -> Config {
        let mut config = match Config::new(hosts) {
            Ok(config) => config,
            Err(error) => panic!("{error}"),
        };
        for server in &mut config.bootstrap_servers {
            if server.port == KAFKA_PORT {
                server.port = self.port();
            }
        }
        config.dns_resolver = DnsResolver::Builtin;
        config.dns_servers.extend(self.dns().server());
        config
    }

    /// A client of this network. In memory, its randomness comes from the network's seed.
    pub fn client(&self, mut config: Config) -> ClientBuilder {
        let Some(server) = self.dns().server() else {
            return Client::builder(config)
                .resolver(self.dns().clone())
                .connector(self.clone())
                .seed(self.0.state.lock().rng.u64(..));
        };
        config.dns_resolver = DnsResolver::Builtin;
        config.dns_servers = vec![server];
        Client::builder(config)
    }

    /// Makes the sockets of later dials give no [`tcp_state`](Socket::tcp_state), as on macOS
    /// and Windows.
    ///
    /// # Panics
    ///
    /// On loopback.
    #[track_caller]
    pub fn hide_tcp_counters(&self) {
        assert!(
            self.0.runtime.is_none(),
            "this needs Network::memory, not Network::loopback"
        );
        self.0.state.lock().hides_tcp_counters = true;
    }

    /// Starts a cluster under the bootstrap name `kafka.test`. Broker N, counting from 1, is
    /// `bN.kafka.test` and has one live address. The bootstrap name has those of the first three.
    pub fn cluster(&self, brokers: usize) -> Cluster {
        self.cluster_named("kafka.test", brokers)
    }

    /// As [`cluster`](Self::cluster), under another name. Every cluster has an id of its own.
    pub fn cluster_named(&self, name: &str, brokers: usize) -> Cluster {
        let number = {
            let mut state = self.0.state.lock();
            state.clusters += 1;
            state.clusters
        };
        Cluster::start(self.clone(), name, number, brokers)
    }

    /// Makes an address for each of `behaviors`, and makes them the records of `name`, in order.
    pub fn host<const N: usize>(
        &self,
        name: &str,
        destination: impl Into<Destination>,
        behaviors: [Behavior; N],
    ) -> [Address; N] {
        let destination = destination.into();
        self.publish(
            name,
            behaviors.map(|behavior| self.address(destination.clone(), behavior)),
        )
    }

    /// As [`host`](Self::host), for a real broker that listens on `server` and advertises `name`
    /// with the same port. A network can make 254 such addresses.
    pub fn front<const N: usize>(
        &self,
        name: &str,
        server: SocketAddr,
        behaviors: [Behavior; N],
    ) -> [Address; N] {
        let address =
            |behavior| self.address_at((self.front_ip(), server.port()).into(), server, behavior);
        self.publish(name, behaviors.map(address))
    }

    /// Makes an address that is in no DNS record.
    pub fn address(&self, destination: impl Into<Destination>, behavior: Behavior) -> Address {
        self.address_at((self.spare_ip(), self.port()).into(), destination, behavior)
    }

    /// As [`address`](Self::address), at a chosen place, which may be IPv6.
    ///
    /// # Panics
    ///
    /// If the place is taken, or if the network is on loopback and the place is not.
    #[track_caller]
    pub fn address_at(
        &self,
        at: SocketAddr,
        destination: impl Into<Destination>,
        behavior: Behavior,
    ) -> Address {
        let runtime = self.0.runtime.clone();
        assert!(
            runtime.is_none() || at.ip().is_loopback(),
            "{at} is not a loopback address"
        );
        let mut state = self.0.state.lock();
        assert!(
            !state.sites.contains_key(&at),
            "the network already has {at}"
        );
        let site = Site::new(at, destination.into(), behavior, runtime);
        state.sites.insert(at, site.clone());
        Address {
            site,
            _network: self.clone(),
        }
    }

    /// An IP address that this network has not handed out before.
    pub fn spare_ip(&self) -> IpAddr {
        let mut state = self.0.state.lock();
        state.ips += 1;
        Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + state.ips).into()
    }

    /// One more port that is this network's alone.
    ///
    /// # Panics
    ///
    /// If no port is free.
    pub fn spare_port(&self) -> u16 {
        let mut state = self.0.state.lock();
        if self.0.runtime.is_none() {
            state.ports += 1;
            return KAFKA_PORT + state.ports;
        }
        let reservation = Reservation::new().expect("a free port");
        let port = reservation.port;
        state.reservations.push(reservation);
        port
    }

    /// A real broker's port is not ours alone, so the IP has to be: it spells out our own port.
    fn front_ip(&self) -> IpAddr {
        let mut state = self.0.state.lock();
        assert!(
            state.fronts < 254,
            "a network can front with at most 254 addresses"
        );
        state.fronts += 1;
        let [high, low] = self.port().to_be_bytes();
        Ipv4Addr::new(127, high, low, state.fronts).into()
    }

    fn publish<const N: usize>(&self, name: &str, addresses: [Address; N]) -> [Address; N] {
        self.dns().set(name, addresses.iter().map(Address::ip));
        addresses
    }

    pub(super) fn existing(&self, at: SocketAddr) -> Address {
        let site = self.0.state.lock().sites[&at].clone();
        Address {
            site,
            _network: self.clone(),
        }
    }

    /// Makes every address notice that a broker has stopped or started.
    pub(super) fn refresh(&self) {
        for site in self.0.state.lock().sites.values() {
            site.change(|_| {});
        }
    }

    pub(super) fn shutdown(&self) -> &CancellationToken {
        &self.0.shutdown
    }
}

/// Dials in memory. A place that has no [`Address`] refuses.
impl Connector for Network {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        let mut state = self.0.state.lock();
        let (site, rng) = (state.sites.get(&address).cloned(), state.rng.fork());
        let hides_counters = state.hides_tcp_counters;
        Box::pin(async move {
            if self.0.runtime.is_some() {
                let reason = "a loopback network is reached through TCP, not as a Connector";
                return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
            }
            let Some(site) = site else {
                sleep(Link::default().round_trip).await;
                return Err(io::ErrorKind::ConnectionRefused.into());
            };
            memory::connect(site, rng, hides_counters).await
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shutdown.cancel();
        self.state
            .get_mut()
            .sites
            .values()
            .for_each(Site::shut_down);
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.runtime {
            Some(_) => write!(f, "Network(loopback, port {})", self.0.port),
            None => write!(f, "Network(memory, seed {})", self.0.seed),
        }
    }
}
