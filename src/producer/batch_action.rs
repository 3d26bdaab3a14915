//! What a broker's answer means for a batch.

use crate::protocol::ResponseError::{self, *};
use crate::protocol::messages::produce_response::PartitionProduceResponse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BatchAction {
    Written,
    /// The same bytes may succeed later.
    Retry {
        maybe_written: bool,
    },
    /// As `Retry`, but the metadata is probably out of date.
    Misrouted(Reason),
    /// The broker doesn't take the batch's numbers.
    OutOfSequence,
    /// Smaller batches may succeed.
    Split,
    /// The records that the reply doesn't name may succeed.
    DropInvalid,
    Fail {
        maybe_written: bool,
    },
}

/// Why a broker turned a batch away. It may have appended it first, and then lost the partition
/// while it waited for replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// It denies being the leader. Only this suggests that its address leads to another broker.
    NotLeader,
    /// It knows no such partition, so only a topic that was deleted can have the batch.
    NoPartition,
    Unavailable,
}

impl BatchAction {
    /// An error counts as "not written" only if brokers give it before they append.
    pub fn of(reply: &PartitionProduceResponse) -> Self {
        let Some(code) = ResponseError::try_from_code(reply.error_code) else {
            return Self::Written;
        };
        match code {
            DuplicateSequenceNumber => Self::Written,
            // The partition moved while the broker was answering, so it couldn't tell.
            UnknownProducerId if reply.log_start_offset < 0 => Self::Retry {
                maybe_written: false,
            },
            OutOfOrderSequenceNumber
            | UnknownProducerId
            | InvalidProducerEpoch
            | ProducerFenced => Self::OutOfSequence,
            NotLeaderOrFollower => Self::Misrouted(Reason::NotLeader),
            UnknownTopicOrPartition | UnknownTopicId => Self::Misrouted(Reason::NoPartition),
            LeaderNotAvailable | FencedLeaderEpoch | KafkaStorageError | ReplicaNotAvailable => {
                Self::Misrouted(Reason::Unavailable)
            }
            MessageTooLarge | RecordListTooLarge => Self::Split,
            InvalidRecord | InvalidTimestamp if !reply.record_errors.is_empty() => {
                Self::DropInvalid
            }
            NotEnoughReplicas | CorruptMessage | ConcurrentTransactions => Self::Retry {
                maybe_written: false,
            },
            InvalidRecord
            | InvalidTimestamp
            | InvalidTopicException
            | InvalidRequiredAcks
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | InvalidProducerIdMapping
            | InvalidTxnState
            | TransactionAbortable
            | UnsupportedCompressionType
            | UnsupportedForMessageFormat
            | UnsupportedVersion
            | PolicyViolation => Self::Fail {
                maybe_written: false,
            },
            _ if code.is_retriable() => Self::Retry {
                maybe_written: true,
            },
            _ => Self::Fail {
                maybe_written: true,
            },
        }
    }
}
