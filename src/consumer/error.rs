//! What can go wrong while consuming.

use kafka_protocol::ResponseError;

use super::TopicPartition;
use crate::wire::DecodeError;
use crate::wire::records::BatchError;
use crate::{ErrorKind, Printable};

/// Why a consumer's call failed. The consumer stays usable after any of these.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConsumeError {
    /// The cluster could not be reached or understood.
    #[error(transparent)]
    Client(#[from] crate::Error),
    /// The call doesn't fit the settings, or an earlier call.
    #[error("{0}")]
    Usage(&'static str),
    /// The consumer doesn't hold this partition.
    #[error("{0} is not assigned to this consumer")]
    NotAssigned(TopicPartition),
    /// A batch fails its checksum, is malformed or exceeds a limit. Nothing after it in its
    /// partition is delivered until the application seeks past it.
    #[error("can't read {partition} at offset {offset}: {cause}")]
    #[non_exhaustive]
    Corrupt {
        /// The partition that holds the batch.
        partition: TopicPartition,
        /// The first offset that can't be read.
        offset: i64,
        /// Where the next batch starts, if the header of this one can be read.
        next_offset: Option<i64>,
        /// What is wrong with the batch.
        cause: BatchError,
    },
    /// The broker sent bytes, but no whole batch that reaches the offset asked for.
    #[error("can't read {partition} at offset {offset}: the broker sends no whole batch there")]
    #[non_exhaustive]
    Incomplete {
        /// The partition that was fetched.
        partition: TopicPartition,
        /// The offset asked for.
        offset: i64,
    },
    /// A batch is larger than a reply may be. Its partition stops until the application seeks.
    #[error(
        "can't read {partition} at offset {offset}: the batch there needs a reply of {size} bytes, \
         and the limit is {limit} (limit.frame.bytes)"
    )]
    #[non_exhaustive]
    TooLarge {
        /// The partition that holds the batch.
        partition: TopicPartition,
        /// The offset asked for.
        offset: i64,
        /// The size that the reply announced.
        size: usize,
        /// `limit.frame.bytes`.
        limit: usize,
    },
    /// A broker's replies keep giving neither an answer nor an error for a partition.
    #[error("the broker's replies leave {partition} out")]
    #[non_exhaustive]
    Unanswered {
        /// The partition asked about.
        partition: TopicPartition,
    },
    /// The partition has no such offset, usually because retention has deleted it.
    #[error("{partition} has no offset {offset}")]
    #[non_exhaustive]
    OutOfRange {
        /// The partition that was fetched.
        partition: TopicPartition,
        /// The offset asked for.
        offset: i64,
    },
    /// A new leader lacks records that this consumer, or its group, has already read.
    #[error("{partition} was read up to offset {offset}, but a new leader cut it back to {end}")]
    #[non_exhaustive]
    Truncated {
        /// The partition that lost records.
        partition: TopicPartition,
        /// The position that had been reached.
        offset: i64,
        /// The first offset at which the two logs differ.
        end: i64,
    },
    /// The topic was deleted and created again, or the client followed another cluster.
    #[error("the topic of {partition} has been replaced, so offsets in it no longer hold")]
    #[non_exhaustive]
    Replaced {
        /// The partition that has lost its position.
        partition: TopicPartition,
    },
    /// There is no offset to start from, and `auto.offset.reset` is `none`.
    #[error("{0} has no stored offset, and auto.offset.reset is none")]
    NoOffset(TopicPartition),
    /// A broker refused a request about a topic.
    #[error("can't read topic {}: {code}", Printable(topic))]
    #[non_exhaustive]
    Topic {
        /// The name of the topic.
        topic: String,
        /// The broker's answer.
        code: ResponseError,
    },
    /// A broker refused a request about a partition.
    #[error("the broker refuses a request for {partition}: {code}")]
    #[non_exhaustive]
    Partition {
        /// The partition asked about.
        partition: TopicPartition,
        /// The broker's answer.
        code: ResponseError,
    },
    /// The coordinator refused a request about the group.
    #[error("the coordinator of group {} answers {code}{}", Printable(group), advice(*code))]
    #[non_exhaustive]
    Group {
        /// The `group.id`.
        group: String,
        /// The coordinator's answer.
        code: ResponseError,
    },
    /// The group sent an assignment that can't be read, or is too large.
    #[error("the group sent a bad assignment: {0}")]
    BadAssignment(DecodeError),
    /// A commit came too late: its partitions may belong to another member by now.
    #[error("offsets were not committed, because the group has moved on without this consumer")]
    Rebalanced,
    /// A pattern of topics is no regular expression, for this reason.
    #[error("the pattern of topics is wrong: {}", Printable(.0))]
    BadPattern(String),
    /// The call didn't finish in `default.api.timeout.ms`.
    #[error("no answer in default.api.timeout.ms{}", because(last_failure))]
    #[non_exhaustive]
    Timeout {
        /// What went wrong most recently, if anything did.
        last_failure: Option<Box<ConsumeError>>,
    },
}

impl ConsumeError {
    /// Whether going on is no use until someone acts. If not, the trouble may pass by itself.
    ///
    /// A fatal error with a [`partition`](Self::partition) has stopped only that one.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::Client(cause) => !cause.is_retriable(),
            Self::Timeout { .. } | Self::Rebalanced | Self::Unanswered { .. } => false,
            Self::NotAssigned(_) => false,
            _ => !self.code().is_some_and(|code| code.is_retriable()),
        }
    }

    /// The partition that this error is about, if it is about just one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        match self {
            Self::NotAssigned(partition)
            | Self::NoOffset(partition)
            | Self::Corrupt { partition, .. }
            | Self::Incomplete { partition, .. }
            | Self::TooLarge { partition, .. }
            | Self::Unanswered { partition }
            | Self::OutOfRange { partition, .. }
            | Self::Replaced { partition }
            | Self::Truncated { partition, .. }
            | Self::Partition { partition, .. } => Some(partition),
            _ => None,
        }
    }

    /// The error code that a broker sent, if that is the cause.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Client(error) => error.code(),
            Self::Timeout { last_failure } => last_failure.as_ref()?.code(),
            Self::Topic { code, .. } | Self::Partition { code, .. } | Self::Group { code, .. } => {
                Some(*code)
            }
            _ => None,
        }
    }

    /// Whether the broker is too old for a request.
    pub(super) fn is_unsupported(&self) -> bool {
        matches!(self, Self::Client(error) if error.kind() == ErrorKind::Unsupported)
    }
}

fn advice(code: ResponseError) -> &'static str {
    match code {
        ResponseError::FencedInstanceId | ResponseError::UnreleasedInstanceId => {
            ": another consumer has the same group.instance.id"
        }
        ResponseError::InconsistentGroupProtocol => {
            ": partition.assignment.strategy must name an assignor that all other members offer"
        }
        ResponseError::InvalidSessionTimeout => {
            ": session.timeout.ms is outside the range that the broker allows"
        }
        ResponseError::UnknownMemberId => ": only its members can commit while it has any",
        ResponseError::UnsupportedAssignor => ": the broker has no such group.remote.assignor",
        ResponseError::UnsupportedVersion => ": try group.protocol=classic",
        _ => "",
    }
}

fn because(error: &Option<Box<ConsumeError>>) -> String {
    error
        .as_ref()
        .map_or_else(String::new, |e| format!(": {e}"))
}
