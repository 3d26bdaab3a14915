//! What happens to a client's connections, as data.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::sync::broadcast::{self, error::RecvError, error::TryRecvError};

use super::{Attempt, Error, Origin};
use crate::Printable;
use crate::config::Endpoint;
use crate::dns::{Family, LookupError};

/// The far end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Peer {
    /// The name and port that were reached.
    pub endpoint: Endpoint,
    /// Where that name came from.
    pub origin: Origin,
    /// The address in use.
    pub address: SocketAddr,
}

impl Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Origin::Broker(id) = self.origin {
            write!(f, "broker {id}, ")?;
        }
        if self.address.port() == self.endpoint.port {
            write!(f, "{} at {}", self.endpoint, self.address.ip())
        } else {
            write!(f, "{} at {}", self.endpoint, self.address)
        }
    }
}

/// Something that an operator may want to know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// DNS said something new about a name.
    #[non_exhaustive]
    Resolved {
        /// The name.
        host: String,
        /// The family that was asked about.
        family: Family,
        /// The addresses, or why there are none.
        answer: Result<Vec<IpAddr>, LookupError>,
    },
    /// An address failed, or a name gave none.
    AttemptFailed(Attempt),
    /// Every address has failed, and the client goes on trying if the error is retriable.
    Unreachable(Error),
    /// A connection is ready.
    #[non_exhaustive]
    Connected {
        /// Where it leads.
        peer: Peer,
        /// The latest attempt at each address of the dial, in starting order.
        attempts: Vec<Attempt>,
    },
    /// A connection owes an answer and has gone quiet. Nothing is dropped yet.
    Suspect(Peer),
    /// The client replaced a connection.
    #[non_exhaustive]
    FailedOver {
        /// The connection that was left.
        from: Peer,
        /// Its replacement.
        to: Peer,
        /// The evidence.
        reason: FailoverReason,
        /// How long the old connection had been silent.
        silence: Duration,
    },
    /// A connection ended with no replacement ready.
    Disconnected(Error),
    /// The client went back to `bootstrap.servers`.
    Rebootstrapped(RebootstrapReason),
    /// The client now talks to another cluster.
    #[non_exhaustive]
    ClusterChanged {
        /// The id of the old cluster.
        from: String,
        /// The id of the new one.
        to: String,
    },
    /// This many events were dropped, because the reader fell behind.
    Missed(u64),
    /// The client did not run for at least this long, so sessions and deadlines may have run out.
    Paused(Duration),
    /// A reply is late, so a copy of its request went over a new connection.
    #[non_exhaustive]
    Copied {
        /// Where the request waits.
        from: Peer,
        /// Where the copy went.
        to: Peer,
    },
}

/// Why the client replaced a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailoverReason {
    /// Resent bytes went unacknowledged: the address died, or a NAT lost the flow.
    PathDead,
    /// The address acknowledges bytes but answers nothing, while another one answers.
    AddressHung,
    /// DNS has left the address out for five minutes.
    AddressWithdrawn,
    /// The broker has a new host or port.
    BrokerMoved,
    /// The peer keeps denying roles that fresh metadata gives it, so it is another broker.
    WrongBroker,
    /// The connection acknowledges bytes but answers nothing, while a new one to its address answers.
    FlowHung,
    /// Replies have become several times slower, and another address is clearly quicker.
    PathSlow,
}

impl FailoverReason {
    /// The reason's name in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PathDead => "path-dead",
            Self::AddressHung => "address-hung",
            Self::AddressWithdrawn => "address-withdrawn",
            Self::BrokerMoved => "broker-moved",
            Self::WrongBroker => "wrong-broker",
            Self::FlowHung => "flow-hung",
            Self::PathSlow => "path-slow",
        }
    }
}

impl Display for FailoverReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PathDead => "resent bytes went unacknowledged",
            Self::AddressHung => "it takes bytes but answers nothing",
            Self::AddressWithdrawn => "DNS has withdrawn the address",
            Self::BrokerMoved => "the broker has a new host or port",
            Self::WrongBroker => "it seems to be another broker",
            Self::FlowHung => "the connection hangs, and a new one answers",
            Self::PathSlow => "it has become much slower than another address",
        })
    }
}

/// Why the client went back to `bootstrap.servers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RebootstrapReason {
    /// A bootstrap address answered when no known broker did.
    BrokersUnreachable,
    /// The cluster asked for it, with error 129.
    Requested,
    /// No metadata came for `metadata.recovery.rebootstrap.trigger.ms`.
    NoMetadata,
    /// Only another cluster answers, and `cluster.change` is `follow`.
    ClusterReplaced,
}

impl Display for RebootstrapReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BrokersUnreachable => "no known broker answered",
            Self::Requested => "the cluster asked for it",
            Self::NoMetadata => "no metadata came for too long",
            Self::ClusterReplaced => "only another cluster answers",
        })
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resolved {
                host,
                family,
                answer,
            } => match answer {
                Ok(addresses) => write!(f, "{} ({family:?}) is {addresses:?}", Printable(host)),
                Err(error) => write!(f, "{} ({family:?}): {error}", Printable(host)),
            },
            Self::AttemptFailed(attempt) => attempt.fmt(f),
            Self::Unreachable(error) if error.is_retriable() => write!(f, "still trying; {error}"),
            Self::Unreachable(error) => write!(f, "{error}"),
            Self::Connected { peer, .. } => write!(f, "connected to {peer}"),
            Self::Suspect(peer) => write!(f, "{peer} has gone quiet"),
            Self::FailedOver {
                from,
                to,
                reason,
                silence,
            } => {
                write!(f, "failed over from {from} to {}: {reason}", to.address)?;
                if silence.is_zero() {
                    return Ok(());
                }
                write!(f, " (silent for {} ms)", silence.as_millis())
            }
            Self::Disconnected(error) => error.fmt(f),
            Self::Rebootstrapped(reason) => write!(f, "back to bootstrap.servers: {reason}"),
            Self::ClusterChanged { from, to } => {
                write!(
                    f,
                    "moved from cluster {} to cluster {}",
                    Printable(from),
                    Printable(to)
                )
            }
            Self::Paused(length) => write!(f, "{}", super::Pause::from(*length)),
            Self::Copied { from, to } => {
                write!(f, "{from} is late, so a copy went to {}", to.address)
            }
            Self::Missed(count) => write!(f, "missed {count} events"),
        }
    }
}

/// A client's events, from the moment of subscribing.
///
/// A reader that falls 1,024 events behind gets [`Event::Missed`]; it never slows the client.
#[derive(Debug)]
pub struct Events(pub(super) broadcast::Receiver<Event>);

impl Events {
    /// Waits for the next event; `None` once the client is gone. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }

    /// The events that have already happened, without waiting for more.
    pub fn drain(&mut self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| match self.0.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        })
    }

    /// The same events as a `Stream`.
    pub fn into_stream(self) -> impl futures_util::Stream<Item = Event> + Send {
        futures_util::stream::unfold(self, |mut events| async {
            Some((events.next().await?, events))
        })
    }
}
