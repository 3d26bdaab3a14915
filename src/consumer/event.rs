//! What a consumer tells its application.

use super::{Batch, ConsumeError, TopicPartition};

/// What [`Consumer::recv_event`](super::Consumer::recv_event) returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The next records of one partition.
    Records(Batch),
    /// These partitions are read from now on, besides those already held.
    Assigned(Vec<TopicPartition>),
    /// The group wants these partitions back. They stay with this consumer until its next
    /// receiving call, so this is the time to finish with their records and commit.
    Revoked(Vec<TopicPartition>),
    /// The group has taken these partitions away, or their topic was created again without them.
    /// It is too late to commit for them.
    Lost(Vec<TopicPartition>),
    /// Every record that the partition had when it was last fetched has been received.
    #[non_exhaustive]
    End {
        /// The partition that has no more for now.
        partition: TopicPartition,
        /// The offset that its next record will have.
        offset: i64,
    },
    /// A position was no longer valid, so the consumer chose another. The error says why.
    Reset(ConsumeError),
    /// Records are held up by something that may pass, such as an unreachable broker or a topic
    /// that doesn't exist yet. The consumer keeps trying.
    Delayed(ConsumeError),
}
