//! The record of one try at one address.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{Cause, Peer};
use crate::config::Endpoint;
use crate::dns::LookupError;

/// One try at one address, or at a name that gave none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The name and port that were being reached.
    pub endpoint: Endpoint,
    /// Where that name came from.
    pub origin: Origin,
    /// The address dialled, which may be a proxy's; `None` if the name did not resolve.
    pub address: Option<SocketAddr>,
    /// The last stage that the attempt entered.
    pub stage: Stage,
    /// How it ended, in a word.
    pub outcome: Outcome,
    /// Why it failed, if it did.
    pub cause: Option<Cause>,
    /// When it started, counted from the start of the dial.
    pub started: Duration,
    /// How long it ran.
    pub elapsed: Duration,
}

impl Attempt {
    /// An attempt at `peer` with no cause, which took no time.
    pub(crate) fn at(peer: &Peer, stage: Stage, outcome: Outcome) -> Self {
        Self {
            endpoint: peer.endpoint.clone(),
            origin: peer.origin,
            address: Some(peer.address),
            stage,
            outcome,
            cause: None,
            started: Duration::ZERO,
            elapsed: Duration::ZERO,
        }
    }

    /// Whether the failure suggests that a broker advertises a name this machine cannot use.
    pub(super) fn blames_advertised_name(&self) -> bool {
        let on_loopback = self.endpoint.host.eq_ignore_ascii_case("localhost")
            || self
                .endpoint
                .host
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.origin != Origin::Bootstrap
            && (self.outcome == Outcome::Unresolved || on_loopback)
            && !self.cause.as_ref().is_some_and(Cause::is_local)
            && !matches!(self.cause, Some(Cause::RouteLookup { .. }))
    }

    /// Whether the name gave no address, for a reason that another resolver might not have.
    pub(crate) fn blames_resolver(&self) -> bool {
        use LookupError::{Shortage, TooManyAddresses};
        matches!(&self.cause, Some(Cause::Lookup(error) | Cause::RouteLookup { error, .. }) if !matches!(error, Shortage(_) | TooManyAddresses { .. }))
    }
}

impl Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.endpoint, self.origin)?;
        match self.address {
            Some(at) if at.port() != self.endpoint.port => write!(f, " at {at}")?,
            Some(at) if at.ip().to_string() != self.endpoint.host => write!(f, " at {}", at.ip())?,
            _ => {}
        }
        write!(
            f,
            ": {} after {} ms in {}",
            self.outcome,
            self.elapsed.as_millis(),
            self.stage
        )?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, ", {cause}"))
    }
}

/// Where a name came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// `bootstrap.servers`.
    Bootstrap,
    /// The `advertised.listeners` of the broker with this id.
    Broker(i32),
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bootstrap => f.write_str("bootstrap"),
            Self::Broker(id) => write!(f, "advertised by broker {id}"),
        }
    }
}

/// A step of connecting. The steps compare in the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Resolving the name.
    Dns,
    /// Opening the socket, and any tunnel through a proxy.
    Tcp,
    /// The TLS handshake.
    Tls,
    /// Asking for the broker's API versions.
    Handshake,
    /// SASL.
    Auth,
    /// Checking that this is the right cluster and broker.
    Metadata,
}

impl Stage {
    /// The stage's name in logs and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Tcp => "tcp",
            Self::Tls => "tls",
            Self::Handshake => "handshake",
            Self::Auth => "auth",
            Self::Metadata => "metadata",
        }
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It became the connection.
    Connected,
    /// Nothing listens there.
    Refused,
    /// The network has no way there.
    Unreachable,
    /// It was still silent when its time ran out.
    Timeout,
    /// It was still silent when a later attempt connected.
    Outrun,
    /// It was no longer needed, through no fault of its own.
    Spare,
    /// The peer closed the connection.
    Closed,
    /// The peer does not speak Kafka's protocol.
    NotKafka,
    /// The name gave no address.
    Unresolved,
    /// TLS failed, or only one side expects it.
    Tls,
    /// SASL failed, or only one side expects it; or a proxy refused the login.
    Auth,
    /// The peer is a broker of another cluster, or another broker of this one.
    WrongCluster,
}

impl Outcome {
    /// The outcome's name in logs, metrics and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connected => "connected",
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
            Self::Timeout => "timeout",
            Self::Outrun => "outrun",
            Self::Spare => "spare",
            Self::Closed => "closed",
            Self::NotKafka => "not-kafka",
            Self::Unresolved => "unresolved",
            Self::Tls => "tls",
            Self::Auth => "auth",
            Self::WrongCluster => "wrong-cluster",
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
