//! Why the proxy closes a client's connection, and how the operator hears of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;
use crate::wire::{DecodeError, EncodeError};

/// Clients come straight back, so each reason is a warning only this often.
const REMINDER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum Ending {
    #[error("it hung up")]
    Left,
    #[error("it was idle")]
    Idle,
    #[error("the proxy is stopping")]
    Draining,

    #[error(
        "it speaks TLS, but the proxy takes plaintext and secures the way to the brokers itself; \
         remove security.protocol from the application's settings"
    )]
    Tls,
    #[error(
        "it tries to log in, but the proxy does that itself; \
         remove security.protocol and sasl.* from the application's settings"
    )]
    Sasl,
    #[error("it does not speak Kafka: a frame starts with \"{}\"", .0.escape_ascii())]
    NotKafka(Vec<u8>),
    #[error("its request is unreadable: {0}")]
    BadRequest(DecodeError),
    #[error("it holds memory that others wait for, and is too slow to send or to read")]
    Slow,
    #[error("it has sent nothing, and all connections are in use")]
    Silent,
    #[error("its requests have piled up, with no reply within request.timeout.ms")]
    Backlog,

    #[error("all {0} connections are in use (--max-connections)")]
    TooManyConnections(usize),
    #[error("it could not be accepted: {0}")]
    Accept(io::Error),
    #[error("broker {0} has no port: {1}")]
    NoPort(i32, String),

    #[error("{0}")]
    Unreachable(Error),
    #[error("its {0} request is not sent twice, so the client has to decide: {1}")]
    InDoubt(String, Error),
    #[error(
        "its records are not sent twice, which could duplicate them; \
         enable.idempotence=true in the application would hide this: {0}"
    )]
    NotIdempotent(Error),
    #[error("the broker refused records whose first try may yet be written")]
    Refused,
    #[error("the proxy has moved to another cluster")]
    ClusterChanged,
    #[error("the broker's reply is unreadable: {0}")]
    BadReply(DecodeError),
    #[error("the broker's reply can't be rewritten: {0}")]
    Unwritable(#[from] EncodeError),
}

impl Ending {
    fn reason(&self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Idle => "idle",
            Self::Draining => "draining",
            Self::Tls => "tls",
            Self::Sasl => "sasl",
            Self::NotKafka(_) | Self::BadRequest(_) => "bad-request",
            Self::Slow | Self::Silent | Self::Backlog => "slow",
            Self::TooManyConnections(_) | Self::Accept(_) => "no-room",
            Self::NoPort(..) => "no-port",
            Self::Unreachable(_) | Self::ClusterChanged => "unreachable",
            Self::InDoubt(..) | Self::Refused => "in-doubt",
            Self::NotIdempotent(_) => "not-idempotent",
            Self::BadReply(_) | Self::Unwritable(_) => "bad-reply",
        }
    }
}

#[derive(Default)]
pub(super) struct Log {
    warned: Mutex<BTreeMap<&'static str, Instant>>,
    has_advised: AtomicBool,
}

impl Log {
    pub fn ended(&self, client: &dyn Display, ending: &Ending) {
        let (reason, now) = (ending.reason(), Instant::now());
        counter!("redial_proxy_closed_total", "reason" => reason).increment(1);
        let is_routine = matches!(ending, Ending::Left | Ending::Idle | Ending::Draining);
        let mut warned = self.warned.lock();
        if is_routine || warned.get(reason).is_some_and(|at| now < *at + REMINDER) {
            return tracing::debug!("disconnected {client}: {ending}");
        }
        warned.insert(reason, now);
        tracing::warn!("disconnected {client}: {ending}");
    }

    pub fn advise_idempotence(&self, client: &dyn Display) {
        if !self.has_advised.swap(true, Relaxed) {
            tracing::warn!(
                "{client} produces without idempotence, so if one of its connections hangs, it \
                 waits for a timeout; set enable.idempotence=true in the application"
            );
        }
    }
}
