//! Names for a partition, and for places in it.

use std::fmt;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

use super::ConsumeError;
use crate::Printable;

/// Kafka's own limit.
const MAX_TOPIC_NAME: usize = 249;

/// One partition of one topic. Cloning it copies no text, and it displays as `orders-3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(super) topic: TopicName,
    pub(super) index: i32,
}

impl TopicPartition {
    /// Names partition `partition` of `topic`.
    pub fn new(topic: &str, partition: i32) -> Self {
        Self::of(&topic_name(topic), partition)
    }

    pub(crate) fn of(topic: &TopicName, index: i32) -> Self {
        let topic = topic.clone();
        Self { topic, index }
    }

    /// The name of the topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The number of the partition, from 0.
    pub fn partition(&self) -> i32 {
        self.index
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", Printable(self.topic()), self.index)
    }
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The offset committed for `group.id`. Without one, `auto.offset.reset` decides.
    #[default]
    Stored,
    /// The oldest record that the partition still has.
    Beginning,
    /// The next record to be written.
    End,
    /// This offset.
    Offset(i64),
    /// The first record stamped at or after this time, in milliseconds since the Unix epoch.
    /// If there is none, the end.
    Timestamp(i64),
    /// This many offsets before the end, or the beginning if that is nearer. Compaction and the
    /// markers of transactions leave fewer records than offsets.
    BeforeEnd(u64),
}

impl Start {
    /// Whether it asks for all that is written from now on.
    pub(super) fn follows_end(self) -> bool {
        matches!(self, Self::End | Self::BeforeEnd(_))
    }
}

/// The offset of the next record, and the leader epoch of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub offset: i64,
    /// Negative if unknown, and then truncation can't be detected.
    pub epoch: i32,
}

impl Position {
    pub fn at(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }
}

pub(super) fn topic_name(topic: &str) -> TopicName {
    TopicName(StrBytes::from_string(topic.to_owned()))
}

/// Gathers neighbours with the same topic, as Kafka's requests nest them, keeping their order.
pub(super) fn by_topic<K: PartialEq, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut items = items.into_iter().peekable();
    std::iter::from_fn(move || {
        let (topic, first) = items.next()?;
        let mut run = vec![first];
        while let Some((_, item)) = items.next_if(|(next, _)| *next == topic) {
            run.push(item);
        }
        Some((topic, run))
    })
}

/// The numbers of `partitions` under the name of each topic.
pub(super) fn indexes_by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> impl Iterator<Item = (&'a TopicName, Vec<i32>)> {
    by_topic(partitions.into_iter().map(|p| (&p.topic, p.index)))
}

pub(super) fn check_topic(name: &str) -> Result<(), ConsumeError> {
    match name.len() {
        1..=MAX_TOPIC_NAME => Ok(()),
        _ => Err(ConsumeError::Usage(
            "a topic's name has 1 to 249 characters",
        )),
    }
}

pub(super) fn check_partition(partition: &TopicPartition) -> Result<(), ConsumeError> {
    match partition.index {
        0.. => check_topic(partition.topic()),
        _ => Err(ConsumeError::Usage(
            "a partition's number can't be negative",
        )),
    }
}

pub(super) fn check_start(start: Start) -> Result<(), ConsumeError> {
    match start {
        Start::Offset(..0) => Err(ConsumeError::Usage("an offset can't be negative")),
        _ => Ok(()),
    }
}
