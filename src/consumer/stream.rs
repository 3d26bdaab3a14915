//! One partition's records, apart from the others'.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;

use super::reader::Reader;
use super::state::Shared;
use super::{Batch, ConsumeError, Handle, Record, TopicPartition};

/// The records of one partition, from [`Consumer::split`](super::Consumer::split). However slowly
/// it is read, it holds up no other.
///
/// It ends when the partition is revoked, lost or unassigned, or the consumer is gone. Receiving is
/// cancel-safe, and a commit covers a record only once the stream is asked for the next. Its
/// [resets](super::Event::Reset) are told to the consumer.
///
/// If it is dropped before its end, the partition waits until it is split off again.
pub struct PartitionStream {
    shared: Arc<Shared>,
    partition: TopicPartition,
    number: u64,
    reader: Reader,
}

impl PartitionStream {
    pub(super) fn new(
        shared: &Arc<Shared>,
        partition: &TopicPartition,
    ) -> Result<Self, ConsumeError> {
        let number = shared.update(|state| state.split(partition))?;
        Ok(Self {
            shared: Arc::clone(shared),
            partition: partition.clone(),
            number,
            reader: Reader::of_stream(partition.clone(), number),
        })
    }

    /// The partition that it reads.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Waits for the next record. An error stops the partition until it is sought or resumed.
    pub async fn recv(&mut self) -> Option<Result<Record, ConsumeError>> {
        poll_fn(|cx| self.reader.poll_record(&self.shared, cx)).await
    }

    /// Waits for the next records.
    pub async fn recv_batch(&mut self) -> Option<Result<Batch, ConsumeError>> {
        let most = self.shared.config.max_poll_records.max(1);
        poll_fn(|cx| self.reader.poll_batch(&self.shared, cx, most)).await
    }

    /// As [`Handle::commit`], but it also covers the records that this stream gave last.
    pub async fn commit(&self) -> Result<(), ConsumeError> {
        self.shared.update(|state| {
            let cursor = state.cursors.get_mut(&self.partition);
            if let Some(cursor) = cursor.filter(|it| it.stream == Some(self.number)) {
                cursor.stream_holds_from = None;
            }
        });
        let shared = Arc::clone(&self.shared);
        Handle { shared }.commit().await
    }
}

impl Stream for PartitionStream {
    type Item = Result<Record, ConsumeError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        this.reader.poll_record(&this.shared, cx)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        (self.shared).update(|state| state.abandon_stream(&self.partition, self.number));
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PartitionStream({})", self.partition)
    }
}
