//! Records as the application gets them. They share the buffer that they were fetched into.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::TopicPartition;
use super::state::Era;
use crate::wire::records::{self, Headers, Iter, Records};

/// Consecutive records of one partition: at least one, and at most `max.poll.records`.
///
/// Iterating over `&batch` borrows each record, and is the fastest way to read. Iterating over
/// `batch` gives [`Record`]s, which can be kept.
#[derive(Clone)]
pub struct Batch {
    pub(super) partition: TopicPartition,
    pub(super) era: Era,
    pub(super) records: Records,
}

impl Batch {
    /// The partition that the records are from.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The number of records.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The offset of the first record.
    pub fn first_offset(&self) -> i64 {
        first(&self.records).offset
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.records.iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, offset) = (self.len(), self.first_offset());
        write!(f, "Batch({count} from {}@{offset})", self.partition)
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = records::Record<'a>;
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl IntoIterator for Batch {
    type Item = Record;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        IntoIter(self)
    }
}

/// Takes a [`Batch`] apart into [`Record`]s.
#[derive(Clone)]
pub struct IntoIter(Batch);

impl fmt::Debug for IntoIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IntoIter({} from {})", self.len(), self.0.partition)
    }
}

impl Iterator for IntoIter {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        Record::take(&self.0.partition, self.0.era, &mut self.0.records)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for IntoIter {}

/// One record.
///
/// It keeps alive the whole reply that it came in, so [`detach`](Self::detach) one that you mean to hold for long.
#[derive(Clone)]
pub struct Record {
    partition: TopicPartition,
    era: Era,
    offset: i64,
    alone: Records,
}

impl Record {
    #[inline]
    pub(super) fn take(
        partition: &TopicPartition,
        era: Era,
        records: &mut Records,
    ) -> Option<Self> {
        Some(Self {
            offset: records.iter().next()?.offset,
            partition: partition.clone(),
            era,
            alone: records.split_to(1),
        })
    }

    pub(super) fn alone_in(batch: Batch) -> Self {
        Self {
            offset: batch.first_offset(),
            partition: batch.partition,
            era: batch.era,
            alone: batch.records,
        }
    }

    /// The partition that the record is from.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The name of the topic.
    pub fn topic(&self) -> &str {
        self.partition.topic()
    }

    /// The number of the partition.
    pub fn partition(&self) -> i32 {
        self.partition.index
    }

    /// Its place in the partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since the Unix epoch: the producer's, or the broker's for log-append time.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        first(&self.alone).timestamp
    }

    /// The key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        first(&self.alone).key
    }

    /// The value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        first(&self.alone).value
    }

    /// The key, to pass on without copying.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key().map(|key| self.alone.bytes().slice_ref(key))
    }

    /// The value, to pass on without copying.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value()
            .map(|value| self.alone.bytes().slice_ref(value))
    }

    /// The headers, in the order that they were written.
    pub fn headers(&self) -> Headers<'_> {
        first(&self.alone).headers()
    }

    /// The same record with a copy of its bytes, so that it keeps nothing else alive.
    #[must_use]
    pub fn detach(mut self) -> Self {
        self.alone.detach();
        self
    }
}

impl<'a> From<&'a Record> for records::Record<'a> {
    fn from(record: &'a Record) -> Self {
        first(&record.alone)
    }
}

/// A [`Record`] or a [`Batch`], to be [acknowledged](super::Handle::acknowledge).
pub trait Received: sealed::Sealed {}

impl Received for Record {}
impl Received for Batch {}

mod sealed {
    use super::{Batch, Era, Range, Record, TopicPartition};

    #[derive(Debug)]
    pub struct Span<'a>(pub(in crate::consumer) (&'a TopicPartition, Era, Range<i64>));

    pub trait Sealed {
        fn span(&self) -> Span<'_>;
    }

    impl Sealed for Record {
        fn span(&self) -> Span<'_> {
            Span((&self.partition, self.era, self.offset..self.offset + 1))
        }
    }

    impl Sealed for Batch {
        fn span(&self) -> Span<'_> {
            let last = self.iter().nth(self.len() - 1).map_or(0, |it| it.offset);
            Span((&self.partition, self.era, self.first_offset()..last + 1))
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record({}@{})", self.partition, self.offset)
    }
}

#[inline]
fn first(records: &Records) -> records::Record<'_> {
    records.iter().next().expect("no delivery is empty")
}
