//! Addresses that work, or fail in a chosen way.

mod destination;
mod flow;
mod pump;
mod site;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use destination::Destination;
pub(super) use flow::Accepted;
pub(super) use site::Site;

use super::Network;
use flow::Flow;

/// What an [`Address`] does with connections, new and established.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Behavior {
    /// Leads to its [`Destination`]. Refuses while that is a stopped broker.
    Live,
    /// Refuses connections, and resets the established ones: the process has died.
    Refusing,
    /// Drops every packet. Established connections carry on if it becomes live again.
    BlackHoled,
    /// Accepts, acknowledges and discards. Its connections are reset if it becomes live again.
    Mute,
    /// Accepts and then closes, and closes the established connections.
    Closing,
    /// Is live, but each reply is late by this long.
    Slow(Duration),
    /// Answers `HTTP/1.1 400`, and resets the established connections.
    Http,
    /// A hung proxy. It accepts, acknowledges and holds up to 8 MiB a connection. Once live again
    /// it delivers them, even if the client has reset the connection meanwhile.
    Frozen,
}

/// An IP address and port on a [`Network`].
///
/// A change is in force by the time its method returns.
#[derive(Clone)]
pub struct Address {
    pub(super) site: Arc<Site>,
    pub(super) _network: Network,
}

impl Address {
    /// The IP address, for DNS records.
    pub fn ip(&self) -> IpAddr {
        self.site.address.ip()
    }

    /// The IP address and port.
    pub fn socket_addr(&self) -> SocketAddr {
        self.site.address
    }

    /// Changes what the address does.
    pub fn set(&self, behavior: Behavior) {
        self.site.change(|state| state.behavior = behavior);
    }

    /// Gives the address to another server, as when an IP is recycled. Resets its connections.
    pub fn lead_to(&self, destination: impl Into<Destination>) {
        self.reset_flows();
        self.site
            .change(|state| state.destination = destination.into());
    }

    /// Makes the established connections [`Frozen`](Behavior::Frozen). New ones work.
    pub fn freeze_flows(&self) {
        self.site.each_flow(|flow| flow.freeze(true));
    }

    /// Undoes [`freeze_flows`](Self::freeze_flows), and makes a frozen address live.
    pub fn thaw(&self) {
        self.site.each_flow(|flow| flow.freeze(false));
        if self.site.behavior() == Behavior::Frozen {
            self.set(Behavior::Live);
        }
    }

    /// Black-holes the established connections for good, as a NAT does. New ones work.
    pub fn forget_flows(&self) {
        self.site.each_flow(Flow::forget);
    }

    /// Resets the established connections. New ones work.
    pub fn reset_flows(&self) {
        self.site.each_flow(Flow::reset);
    }

    /// Closes the established connections in good order, as a broker does with idle ones.
    pub fn close_flows(&self) {
        self.site.each_flow(Flow::close);
    }

    /// How many connections the address has ever accepted.
    pub fn accepted(&self) -> usize {
        self.site.read(|state| state.opened)
    }

    /// How many connections are open, as far as the address knows.
    ///
    /// It hears of a close a moment after the client's drop, and never through a black hole.
    pub fn open_connections(&self) -> usize {
        let mut open = 0;
        self.site
            .each_flow(|flow| open += usize::from(flow.is_open()));
        open
    }
}

/// What only [`Network::memory`] can do. These methods panic on loopback.
impl Address {
    /// How many connections were attempted, the refused and unanswered ones included.
    #[track_caller]
    pub fn dials(&self) -> usize {
        self.in_memory().read(|state| state.dialled)
    }

    /// How many sockets clients hold to this address, connected or still connecting.
    #[track_caller]
    pub fn client_sockets(&self) -> usize {
        self.in_memory().client_sockets()
    }

    /// Sets the round-trip time, which starts at 2 ms.
    #[track_caller]
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.in_memory()
            .change(|state| state.link.round_trip = round_trip);
    }

    /// Makes each packet's trip longer by up to `jitter`, chosen by the seed. Packets stay in
    /// order, and the round trip that a socket reports includes the mean.
    #[track_caller]
    pub fn set_jitter(&self, jitter: Duration) {
        self.in_memory().change(|state| state.link.jitter = jitter);
    }

    /// Makes an MTU hole: a client's packet with more than `bytes` of data is dropped, so
    /// handshakes and small requests pass. A full packet has 1,448. Zero lifts the limit.
    #[track_caller]
    pub fn set_largest_packet(&self, bytes: usize) {
        let limit = (bytes > 0).then_some(bytes);
        self.in_memory()
            .change(|state| state.link.largest_packet = limit);
    }

    /// Limits each direction of each connection. Zero lifts the limit.
    #[track_caller]
    pub fn set_bandwidth(&self, bytes_per_second: u64) {
        let limit = (bytes_per_second > 0).then_some(bytes_per_second);
        self.in_memory()
            .change(|state| state.link.bytes_per_second = limit);
    }

    /// Loses this fraction of packets, chosen by the seed. TCP resends them, so they come late.
    #[track_caller]
    pub fn set_loss(&self, fraction: f64) {
        self.in_memory().change(|state| state.link.loss = fraction);
    }

    #[track_caller]
    fn in_memory(&self) -> &Arc<Site> {
        assert!(
            self.site.is_in_memory(),
            "this needs Network::memory, not Network::loopback"
        );
        &self.site
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.site.address, self.site.behavior())
    }
}
