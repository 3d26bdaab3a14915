//! The one error type of the connection layer.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Attempt, Cause, FailoverReason, Outcome, Pause, Peer};
use crate::Printable;
use crate::config::ConfigError;
use crate::security::SecurityError;
use crate::wire::EncodeError;

/// How many attempts `Display` spells out. [`Error::attempts`] has them all.
const ATTEMPTS_SHOWN: usize = 32;

/// The result of a call on a client.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on a client failed.
///
/// It displays on one line, for a log. The alternate form, `{:#}`, gives each attempt a line.
#[derive(Clone)]
pub struct Error {
    problem: Arc<Problem>,
    maybe_sent: bool,
    pause: Option<Pause>,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is wrong, or a file that it names is unusable.
    Config,
    /// No address worked. [`Error::attempts`] says why.
    Unreachable,
    /// The broker rejected the credentials.
    Auth,
    /// Only brokers of another cluster answered.
    WrongCluster,
    /// The connection ended before the reply.
    ConnectionLost,
    /// No reply came within `request.timeout.ms`.
    Timeout,
    /// The cluster answered with the error in [`Error::code`].
    Broker,
    /// A reply broke the protocol or a limit.
    Protocol,
    /// The request cannot be written in any version that the broker takes.
    Unsupported,
    /// The client is closed.
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0}")]
    Config(ConfigError),
    #[error("{0}")]
    Security(SecurityError),
    /// With any advice on the resolver.
    #[error("no address works")]
    Unreachable(Vec<Attempt>, Option<&'static str>),
    #[error("authentication failed")]
    Rejected(Vec<Attempt>),
    #[error(
        "expected cluster {}, but only cluster {} answers ({})", Printable(.expected), Printable(.found),
        if *.configured { "check cluster.id" } else { "set cluster.change=follow to move with it" }
    )]
    WrongCluster {
        expected: String,
        found: String,
        configured: bool,
        attempts: Vec<Attempt>,
    },
    #[error("lost the connection to {0}: {1}")]
    Lost(Peer, Cause),
    #[error("left the connection to {0}: {1}")]
    FailedOver(Peer, FailoverReason),
    #[error("{0} has gone quiet, and the cluster no longer lists it")]
    Departed(Peer),
    #[error("the connection to {0} was retired")]
    Retired(Peer),
    #[error("{0} did not reply within {ms} ms", ms = .1.as_millis())]
    NoReply(Peer, Duration),
    #[error("{0} within {ms} ms (request.timeout.ms)", ms = .1.as_millis())]
    Timeout(&'static str, Duration),
    #[error("{0}")]
    Interrupted(&'static str),
    #[error("{}: {}", Printable(.0), .1)]
    Broker(String, ResponseError),
    #[error("{0} offers no version of {1} that this client can use")]
    NoVersion(Peer, String),
    #[error("{0}")]
    Encode(EncodeError),
    #[error("a client follows at most {0} topics")]
    TooManyTopics(usize),
    #[error("the client is closed")]
    Closed,
}

impl Error {
    /// The broad class of the error.
    pub fn kind(&self) -> ErrorKind {
        match &*self.problem {
            Problem::Config(_) | Problem::Security(_) => ErrorKind::Config,
            Problem::Unreachable(..) => ErrorKind::Unreachable,
            Problem::Rejected(_) => ErrorKind::Auth,
            Problem::WrongCluster { .. } => ErrorKind::WrongCluster,
            Problem::Lost(_, cause) if cause.outcome() == Outcome::NotKafka => ErrorKind::Protocol,
            Problem::Lost(..)
            | Problem::Departed(_)
            | Problem::FailedOver(..)
            | Problem::Retired(_)
            | Problem::Interrupted(_) => ErrorKind::ConnectionLost,
            Problem::NoReply(..) | Problem::Timeout(..) => ErrorKind::Timeout,
            Problem::Broker(..) => ErrorKind::Broker,
            Problem::NoVersion(..) | Problem::Encode(_) | Problem::TooManyTopics(_) => {
                ErrorKind::Unsupported
            }
            Problem::Closed => ErrorKind::Closed,
        }
    }

    /// Whether the same call may succeed later. See [`maybe_sent`](Self::maybe_sent) for whether
    /// repeating it is safe.
    pub fn is_retriable(&self) -> bool {
        use ErrorKind::{ConnectionLost, Protocol, Timeout, Unreachable};
        matches!(
            self.kind(),
            Unreachable | ConnectionLost | Timeout | Protocol
        ) || self
            .code()
            .is_some_and(|code| code.is_retriable() || code == ResponseError::BrokerNotAvailable)
    }

    /// Whether the request may have reached the broker, or may still reach it.
    pub fn maybe_sent(&self) -> bool {
        self.maybe_sent
    }

    /// Whether the client left the connection by choice, so that a resend need not wait.
    pub fn failed_over(&self) -> bool {
        matches!(*self.problem, Problem::FailedOver(..) | Problem::Retired(_))
    }

    /// The cluster's error code, if it gave one.
    pub fn code(&self) -> Option<ResponseError> {
        match *self.problem {
            Problem::Broker(_, code) => Some(code),
            _ => None,
        }
    }

    /// The far end of the connection that failed, if one did.
    pub fn peer(&self) -> Option<&Peer> {
        match &*self.problem {
            Problem::Lost(peer, _)
            | Problem::FailedOver(peer, _)
            | Problem::Departed(peer)
            | Problem::Retired(peer)
            | Problem::NoReply(peer, _)
            | Problem::NoVersion(peer, _) => Some(peer),
            _ => None,
        }
    }

    /// What ended the connection, if the call failed because one was lost.
    pub fn connection_failure(&self) -> Option<&Cause> {
        match &*self.problem {
            Problem::Lost(_, cause) => Some(cause),
            _ => None,
        }
    }

    /// The latest attempt at each address, in starting order. Empty unless connecting failed.
    pub fn attempts(&self) -> &[Attempt] {
        match &*self.problem {
            Problem::Unreachable(attempts, _)
            | Problem::Rejected(attempts)
            | Problem::WrongCluster { attempts, .. } => attempts,
            _ => &[],
        }
    }

    /// The same failure, as it concerns a request that never left.
    pub(crate) fn before_sending(mut self) -> Self {
        self.maybe_sent = false;
        self
    }

    pub(crate) fn after_sending(mut self) -> Self {
        self.maybe_sent = true;
        self
    }

    pub(crate) fn after_pause(mut self, pause: Option<Pause>) -> Self {
        self.pause = self.pause.or(pause);
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(pause) = self.pause {
            write!(f, "{pause}, and then: ")?;
        }
        write!(f, "{}", self.problem)?;
        let (mut separator, next) = if f.alternate() {
            (":\n  ", "\n  ")
        } else {
            (": ", "; ")
        };
        for attempt in self.attempts().iter().take(ATTEMPTS_SHOWN) {
            write!(f, "{separator}{attempt}")?;
            separator = next;
        }
        if self.attempts().len() > ATTEMPTS_SHOWN {
            write!(
                f,
                "{next}and {} more",
                self.attempts().len() - ATTEMPTS_SHOWN
            )?;
        }
        if self.attempts().iter().any(Attempt::blames_advertised_name) {
            write!(
                f,
                "{next}if the broker is up, set its advertised.listeners to a name that this machine can reach, or map it with broker.address.map"
            )?;
        }
        if let Problem::Unreachable(_, Some(advice)) = *self.problem {
            write!(f, "{next}{advice}")?;
        }
        if self.maybe_sent {
            f.write_str(" (the request may have been sent)")?;
        }
        Ok(())
    }
}

// `main` returning an error prints this form, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self {
            problem: Arc::new(problem),
            maybe_sent: false,
            pause: None,
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Problem::Config(error).into()
    }
}
