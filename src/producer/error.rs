//! Why a record was not delivered.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use crate::consumer::ConsumeError;
use crate::protocol::ResponseError;
use crate::wire::records::BatchError;
use crate::{Error, Printable};

/// Why a record was not delivered, and whether it may be in the log all the same.
#[derive(Clone)]
pub struct ProduceError {
    cause: Arc<Cause>,
    maybe_written: bool,
}

/// The broad class of a [`ProduceError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProduceErrorKind {
    /// The record exceeds `max.request.size`, `buffer.memory` or the topic's `max.message.bytes`.
    TooLarge,
    /// The topic's name, the partition or the timestamp can't be valid.
    Invalid,
    /// `buffer.memory` had no room within `max.block.ms`.
    BufferFull,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic has no such partition.
    UnknownPartition,
    /// The cluster's access rules forbid the write.
    Denied,
    /// A broker refused the record for the reason in [`ProduceError::code`].
    Rejected,
    /// `delivery.timeout.ms` passed.
    TimedOut,
    /// The client failed with [`ProduceError::client_error`].
    Client,
    /// No answer came, and a resend could have duplicated or reordered the record.
    Unconfirmed,
    /// The producer is closed.
    Closed,
    /// The record's transaction ended without a commit, before the record had a result.
    Aborted,
    /// The coordinator of transactions no longer takes this producer's requests.
    Fenced,
    /// The group has taken away a partition whose records a transaction was to commit.
    Rebalanced,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the record takes {size} bytes, and {setting} is {limit}")]
    TooLarge {
        size: usize,
        setting: &'static str,
        limit: usize,
    },
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Codec(BatchError),
    /// With how long the caller waited, if it did.
    #[error("buffer.memory {}{}", no_room(*.0), Because(.1))]
    BufferFull(Option<Duration>, Option<Box<Cause>>),
    #[error("not delivered within {} ms (delivery.timeout.ms){}", .0.as_millis(), Because(.1))]
    TimedOut(Duration, Option<Box<Cause>>),
    #[error("topic {0} does not exist")]
    UnknownTopic(Arc<str>),
    #[error("topic {topic} has no partition {partition}: it has {count}, numbered from 0")]
    UnknownPartition {
        topic: Arc<str>,
        partition: i32,
        count: usize,
    },
    #[error("{subject}: {code}{}", Detail(*.code, .message))]
    Broker {
        subject: String,
        code: ResponseError,
        message: Option<String>,
    },
    #[error("{0}")]
    Client(Error),
    #[error("{0}; set enable.idempotence=false to do without a producer id")]
    NoIdempotence(Error),
    #[error("the broker's reply left out the partition")]
    Unanswered,
    #[error("no answer came, and a resend could overtake records that were sent earlier")]
    Stranded,
    #[error("no answer came, and the broker no longer takes the batch's numbers: {0}")]
    Outdated(ResponseError),
    #[error("no answer came before the client moved to another cluster")]
    ClusterChanged,
    #[error("no receipt came before topic {0} was deleted and created again")]
    TopicReplaced(Arc<str>),
    #[error("the producer is closed")]
    Closed,
    /// With the failure that led to it, if any did.
    #[error("the transaction was aborted{}", Because(.0))]
    Aborted(Option<Box<Cause>>),
    #[error("{0}, so the transaction has to begin again")]
    Overtaken(String),
    /// With what may have led to it.
    #[error("this producer is fenced ({0}): {1}")]
    Fenced(ResponseError, String),
    #[error("can't read the group's offsets: {0}")]
    Offsets(ConsumeError),
    #[error("the group has moved on, and other members may be reading the transaction's input")]
    Rebalanced,
    #[error("the coordinator was not done within {} ms (max.block.ms){}", .0.as_millis(), Because(.1))]
    Unfinished(Duration, Option<Box<Cause>>),
}

impl Cause {
    pub fn broker(subject: impl Display, code: ResponseError) -> Self {
        Self::Broker {
            subject: subject.to_string(),
            code,
            message: None,
        }
    }

    /// What lay behind a wait that ran out, or an abort.
    fn root(&self) -> &Self {
        match self {
            Self::BufferFull(_, Some(cause))
            | Self::TimedOut(_, Some(cause))
            | Self::Unfinished(_, Some(cause))
            | Self::Aborted(Some(cause)) => cause.root(),
            _ => self,
        }
    }

    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Broker { code, .. } => code.is_retriable(),
            Self::Client(error) => error.is_retriable(),
            Self::UnknownTopic(_) | Self::UnknownPartition { .. } | Self::Unanswered => true,
            _ => false,
        }
    }
}

impl ProduceError {
    /// Whether later records will fail too, until someone changes the settings or the access rules.
    ///
    /// If not, the fault is this record's or may pass, and the producer can go on.
    pub fn is_fatal(&self) -> bool {
        match &*self.cause {
            Cause::Client(error) => !error.is_retriable(),
            Cause::NoIdempotence(_) | Cause::Closed | Cause::Fenced(..) => true,
            _ => self.kind() == ProduceErrorKind::Denied,
        }
    }

    pub(super) fn new(cause: Cause, maybe_written: bool) -> Self {
        Self {
            cause: Arc::new(cause),
            maybe_written,
        }
    }

    pub(super) fn cause(&self) -> &Cause {
        &self.cause
    }

    /// The broad class of the error.
    pub fn kind(&self) -> ProduceErrorKind {
        use ResponseError::*;
        match &*self.cause {
            Cause::TooLarge { .. } => ProduceErrorKind::TooLarge,
            Cause::Invalid(_) | Cause::Codec(_) => ProduceErrorKind::Invalid,
            Cause::BufferFull(..) => ProduceErrorKind::BufferFull,
            Cause::TimedOut(..) | Cause::Unfinished(..) => ProduceErrorKind::TimedOut,
            Cause::UnknownTopic(_) => ProduceErrorKind::UnknownTopic,
            Cause::UnknownPartition { .. } => ProduceErrorKind::UnknownPartition,
            Cause::Broker { code, .. } => match code {
                MessageTooLarge | RecordListTooLarge => ProduceErrorKind::TooLarge,
                TopicAuthorizationFailed
                | ClusterAuthorizationFailed
                | GroupAuthorizationFailed
                | TransactionalIdAuthorizationFailed => ProduceErrorKind::Denied,
                _ => ProduceErrorKind::Rejected,
            },
            Cause::Client(_) | Cause::NoIdempotence(_) | Cause::Offsets(_) => {
                ProduceErrorKind::Client
            }
            Cause::Unanswered
            | Cause::Stranded
            | Cause::Outdated(_)
            | Cause::ClusterChanged
            | Cause::TopicReplaced(_) => ProduceErrorKind::Unconfirmed,
            Cause::Closed => ProduceErrorKind::Closed,
            Cause::Aborted(_) | Cause::Overtaken(_) => ProduceErrorKind::Aborted,
            Cause::Fenced(..) => ProduceErrorKind::Fenced,
            Cause::Rebalanced => ProduceErrorKind::Rebalanced,
        }
    }

    /// Whether the record may be in the log, or may still get there. If not, sending it again
    /// can't duplicate it.
    pub fn maybe_written(&self) -> bool {
        self.maybe_written
    }

    /// The cluster's error code. After a timeout, it is the last that the cluster gave.
    pub fn code(&self) -> Option<ResponseError> {
        match self.cause.root() {
            Cause::Broker { code, .. } | Cause::Outdated(code) | Cause::Fenced(code, _) => {
                Some(*code)
            }
            Cause::Client(error) => error.code(),
            Cause::Offsets(error) => error.code(),
            Cause::UnknownTopic(_) | Cause::UnknownPartition { .. } => {
                Some(ResponseError::UnknownTopicOrPartition)
            }
            _ => None,
        }
    }

    /// The client's error, with each address that it tried. After a timeout, it is the last one.
    pub fn client_error(&self) -> Option<&Error> {
        match self.cause.root() {
            Cause::Client(error) | Cause::NoIdempotence(error) => Some(error),
            _ => None,
        }
    }
}

impl Display for ProduceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        if self.maybe_written {
            f.write_str(" (the record may have been written)")?;
        }
        Ok(())
    }
}

// `main` returning an error prints this form, so it has to read well too.
impl fmt::Debug for ProduceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for ProduceError {}

struct Because<'a>(&'a Option<Box<Cause>>);

impl Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// What to do about an error code, or else the broker's own words.
struct Detail<'a>(ResponseError, &'a Option<String>);

impl Display for Detail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ResponseError::*;
        let detail = match self {
            Self(MessageTooLarge, _) => "the record exceeds the topic's max.message.bytes",
            Self(TopicAuthorizationFailed, _) => {
                "this user is not authorized to write to the topic"
            }
            Self(ClusterAuthorizationFailed, _) => {
                "this user is not authorized to write to any topic, or lacks IdempotentWrite"
            }
            Self(TransactionalIdAuthorizationFailed, _) => {
                "this user is not authorized to write with this transactional.id"
            }
            Self(InvalidTxnState, None) => {
                "the coordinator has ended the transaction, as it does after transaction.timeout.ms"
            }
            Self(InvalidTransactionTimeout, _) => {
                "transaction.timeout.ms exceeds the broker's transaction.max.timeout.ms"
            }
            Self(_, Some(message)) => message,
            Self(_, None) => return Ok(()),
        };
        write!(f, " ({})", Printable(detail))
    }
}

fn no_room(waited: Option<Duration>) -> String {
    match waited {
        Some(time) => format!("had no room within {} ms (max.block.ms)", time.as_millis()),
        None => "is full".to_owned(),
    }
}
