//! Why an attempt or a connection failed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Outcome, Pause, Shortage};
use crate::Printable;
use crate::config::Endpoint;
use crate::dns::LookupError;
use crate::net::{ProxyError, ProxyErrorKind};
use crate::security::{SecurityError, SecurityErrorKind};
use crate::wire::{DecodeError, EncodeError};

/// Why an attempt or a connection failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The name gave no address.
    #[error("{0}")]
    Lookup(LookupError),
    /// The socket failed.
    #[error("{}", Printable(.0))]
    Io(Arc<io::Error>),
    /// Nothing came back.
    #[error("no answer")]
    Silence,
    /// The peer closed the connection.
    #[error("the peer closed the connection")]
    Closed,
    /// The peer accepted the connection, and closed it without a word.
    #[error(
        "the peer closed without a word: a proxy with no backend, a broker at max.connections.per.ip, a TLS listener, or not Kafka (ZooKeeper does this)"
    )]
    ClosedAtOnce,
    /// The peer's first bytes, given here, are no Kafka reply.
    #[error("{}", describe_stranger(.0))]
    NotKafka(Bytes),
    /// A reply announced more bytes than are allowed.
    #[error("a reply announces {announced} bytes, and the limit is {limit} (limit.frame.bytes)")]
    #[non_exhaustive]
    FrameTooLarge {
        /// The size that the peer announced.
        announced: u32,
        /// The limit in force.
        limit: usize,
    },
    /// A reply could not be read.
    #[error("{0}")]
    Malformed(DecodeError),
    /// A request that sets up the connection could not be written.
    #[error("{0}")]
    Unwritable(EncodeError),
    /// A reply answers no request that was waiting.
    #[error("a reply arrived out of turn")]
    OutOfTurn,
    /// The broker and this client share no version of the named API.
    #[error("the broker offers no version of {0} that this client speaks")]
    Incompatible(&'static str),
    /// The broker answered a step of connecting with this error.
    #[error("the broker answered {0}")]
    Broker(ResponseError),
    /// The peer answered a plaintext request with TLS.
    #[error("the port expects TLS: set security.protocol to SSL or SASL_SSL")]
    TlsRequired,
    /// The peer answered ApiVersions and then closed, as a SASL listener does.
    #[error(
        "the broker answered ApiVersions and then closed, so it probably expects SASL: check security.protocol"
    )]
    SaslRequired,
    /// The listener takes no SASL.
    #[error("the listener does not use SASL: check security.protocol")]
    SaslUnexpected,
    /// TLS failed, or SASL did on this side.
    #[error("{0}")]
    Security(SecurityError),
    /// The broker refused the credentials or the mechanism.
    #[error("the broker rejected SASL {mechanism}: {}", Printable(.reason))]
    #[non_exhaustive]
    Rejected {
        /// The mechanism that was tried.
        mechanism: &'static str,
        /// The broker's reason.
        reason: String,
    },
    /// The address belongs to another cluster.
    #[error("it belongs to cluster {}, not {}", Printable(.found), Printable(.expected))]
    #[non_exhaustive]
    WrongCluster {
        /// The id of the cluster that the client belongs to.
        expected: String,
        /// The id of the cluster that answered.
        found: String,
    },
    /// The address belongs to another broker of the right cluster.
    #[error("it is not broker {expected}, but another one of this cluster")]
    #[non_exhaustive]
    WrongBroker {
        /// The id of the broker that was wanted.
        expected: i32,
    },
    /// `cluster.id` is set, and the peer does not say which cluster it belongs to.
    #[error("it reports no cluster id, so cluster.id cannot be checked")]
    NoClusterId,
    /// The broker limits the rate of logins, as Amazon MSK does. A later one may succeed.
    #[error(
        "the broker limits the rate of logins (\"Too many connects\"): if it lasts, raise reconnect.backoff.ms or use fewer clients"
    )]
    LoginThrottled,
    /// DNS has dropped the address, so it may be anyone's. It was not logged in to, or it refused.
    #[error("DNS no longer lists it, {}", describe_unlisted(.refusal.as_deref()))]
    #[non_exhaustive]
    Unlisted {
        /// How it refused the login, if one was tried.
        refusal: Option<Box<Cause>>,
    },
    /// No socket could be opened.
    #[error("{0}")]
    Shortage(Shortage),
    /// The attempt's time ran out while the client was not running, which was for at least this long.
    #[error("{}", Pause::from(*.0))]
    Paused(Duration),
    /// The proxy of `proxy.url` gave no tunnel.
    #[error("{0}")]
    Proxy(ProxyError),
    /// The name that is dialled in this one's place gave no address.
    #[error("{setting} leads to {name}: {error}")]
    #[non_exhaustive]
    RouteLookup {
        /// `broker.address.map` or `proxy.url`.
        setting: &'static str,
        /// The name that was looked up.
        name: Endpoint,
        /// Why it gave no address.
        error: LookupError,
    },
}

impl Cause {
    /// Why nothing had been heard by `deadline`, which has just rung.
    pub(crate) fn silence_at(deadline: Instant) -> Self {
        let pause = Pause::since(deadline, Instant::now());
        pause.map_or(Self::Silence, |pause| Self::Paused(pause.length()))
    }

    /// Whether the trouble is on this machine, and so says nothing about the peer.
    pub(crate) fn is_local(&self) -> bool {
        matches!(
            self,
            Self::Shortage(_) | Self::Lookup(LookupError::Shortage(_)) | Self::Paused(_)
        )
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Lookup(_) | Self::RouteLookup { .. } => Outcome::Unresolved,
            Self::Proxy(error) => match error.kind() {
                ProxyErrorKind::Unavailable | ProxyErrorKind::Unreachable => Outcome::Unreachable,
                ProxyErrorKind::Protocol => Outcome::Closed,
                ProxyErrorKind::Login => Outcome::Auth,
                ProxyErrorKind::Forbidden => Outcome::Refused,
            },
            Self::Io(error) => match error.kind() {
                io::ErrorKind::ConnectionRefused => Outcome::Refused,
                io::ErrorKind::TimedOut => Outcome::Timeout,
                _ => Outcome::Unreachable,
            },
            Self::Shortage(_) => Outcome::Unreachable,
            Self::Silence | Self::Paused(_) => Outcome::Timeout,
            Self::Closed | Self::ClosedAtOnce | Self::Broker(_) | Self::Unwritable(_) => {
                Outcome::Closed
            }
            Self::NotKafka(_)
            | Self::FrameTooLarge { .. }
            | Self::Malformed(_)
            | Self::OutOfTurn
            | Self::Incompatible(_) => Outcome::NotKafka,
            Self::SaslRequired
            | Self::SaslUnexpected
            | Self::Rejected { .. }
            | Self::LoginThrottled
            | Self::Unlisted { .. } => Outcome::Auth,
            Self::Security(error) => match error.kind() {
                SecurityErrorKind::Token | SecurityErrorKind::Rejected => Outcome::Auth,
                _ => Outcome::Tls,
            },
            Self::TlsRequired => Outcome::Tls,
            Self::WrongCluster { .. } | Self::WrongBroker { .. } | Self::NoClusterId => {
                Outcome::WrongCluster
            }
        }
    }

    /// Whether trying the same credentials at another address could only get an account locked.
    pub(crate) fn is_rejection(&self) -> bool {
        match self {
            Self::Rejected { .. } | Self::SaslUnexpected => true,
            Self::Security(error) => error.kind() == SecurityErrorKind::Rejected,
            Self::Proxy(error) => error.kind() == ProxyErrorKind::Login,
            _ => false,
        }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof, WriteZero,
        };
        if let Some(tls) = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<SecurityError>())
        {
            return Self::Security(tls.clone());
        }
        if let Some(proxy) = ProxyError::within(&error) {
            return Self::Proxy(proxy.clone());
        }
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof | WriteZero => {
                Self::Closed
            }
            _ => Shortage::of(&error).map_or_else(|| Self::Io(Arc::new(error)), Self::Shortage),
        }
    }
}

fn describe_unlisted(refusal: Option<&Cause>) -> String {
    match refusal {
        Some(refusal) => format!("and {refusal}"),
        None => "so it gets no password or token unless TLS checks its name".to_owned(),
    }
}

fn describe_stranger(first_bytes: &[u8]) -> String {
    let speaker = match first_bytes {
        [b'H', b'T', b'T', b'P', ..] => "a web server",
        [b'S', b'S', b'H', b'-', ..] => "an SSH server",
        [0, 0, _, 4, 0, 0, 0, 0, ..] => "an HTTP/2 server",
        [0, 0, 0, 36 | 37, 0, 0, 0, 0, ..] => "ZooKeeper",
        _ => "something other than Kafka",
    };
    format!("{speaker} answered \"{}\"", first_bytes.escape_ascii())
}
