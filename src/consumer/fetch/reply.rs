//! Moves a fetch's reply into the inbox.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use tokio::time::Instant;

use crate::config::IsolationLevel;
use crate::consumer::fetched::{Extent, FetchedBatches, Unread};
use crate::consumer::partition::Position;
use crate::consumer::state::{Entry, IdCheck, Item, Need, PartitionRequest, Shared, State};
use crate::consumer::{ConsumeError, TopicPartition};
use crate::retry::Retries;
use crate::wire::records::BatchError;

pub(super) struct FetchReply<'a> {
    shared: &'a Shared,
    now: Instant,
    /// The error for the reply as a whole.
    code: Option<ResponseError>,
    /// The first partition with data. Only this one is promised a whole batch, whatever its size.
    first: Option<TopicPartition>,
    size: usize,
    /// The reply had a reason to leave partitions out.
    pub may_omit: bool,
    /// The request named topics by their ids.
    pub confirms_ids: bool,
    /// In a session, the broker chooses whom to serve first.
    pub has_own_order: bool,
}

impl<'a> FetchReply<'a> {
    pub fn new(
        shared: &'a Shared,
        code: i16,
        answers: &[(TopicPartition, PartitionData)],
        frame_size: usize,
    ) -> Self {
        let first = answers.iter().find(|(_, data)| records_size(data) > 0);
        Self {
            shared,
            now: Instant::now(),
            code: ResponseError::try_from_code(code),
            first: first.map(|(partition, _)| partition.clone()),
            size: frame_size
                + answers
                    .iter()
                    .map(|(_, data)| aborted_size(data))
                    .sum::<usize>(),
            may_omit: false,
            confirms_ids: false,
            has_own_order: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn queue(
        self,
        state: &mut State,
        parts: &[PartitionRequest],
        answers: Vec<(TopicPartition, PartitionData)>,
    ) {
        let round = parts.last().map_or(0, |most_recent| most_recent.served) + 1;
        let (mut is_kept, mut was_full) = (false, self.has_own_order && !self.is_empty());
        state.settle(parts, answers, |mut entry, part, data| {
            entry.cursor.is_fetched_alone &= data.is_none();
            match (part.need, data) {
                (Need::Records(from), Some(data)) if data.error_code == 0 => {
                    if self.accept(&mut entry, from, data) {
                        entry.cursor.served = round;
                        // A stream gets a copy.
                        (is_kept, was_full) = (is_kept || entry.cursor.stream.is_none(), true);
                    }
                    // Until some partition has had records, there was room for this one's.
                    let cursor = entry.cursor;
                    cursor.needs_full_wait =
                        cursor.is_behind() && (cursor.needs_full_wait || !was_full);
                }
                (_, None) if self.may_omit && self.code.is_none() => {}
                (Need::Records(from), Some(data)) => {
                    self.refuse(entry, from.offset, data.error_code)
                }
                _ => entry.retry(self.code, self.now, self.shared.client.config()),
            }
        });
        // These batches share one buffer, which lives until the last of them has been read.
        if is_kept {
            state.inbox.charge(self.size);
        }
    }

    /// Whether any records were queued.
    fn accept(&self, entry: &mut Entry<'_>, from: Position, data: PartitionData) -> bool {
        let (end, aborted) = match self.shared.config.isolation_level {
            IsolationLevel::ReadCommitted => (data.last_stable_offset, data.aborted_transactions),
            IsolationLevel::ReadUncommitted => (data.high_watermark, None),
        };
        entry.cursor.retries = Retries::default();
        entry.cursor.end = Some(end);
        if self.confirms_ids {
            entry.cursor.id_check = IdCheck::Passed(self.now);
        }
        let bytes = data.records.unwrap_or_default();
        let batches = FetchedBatches::new(bytes, from, aborted.unwrap_or_default())
            .with_high_watermark(data.high_watermark);
        let extent = batches.extent();
        match extent {
            Extent::To(position) => entry.cursor.fetched_to(position),
            Extent::Damaged => entry.cursor.halt(),
            Extent::Nothing if self.first.as_ref() == Some(entry.partition) => {
                let (partition, offset) = (entry.partition.clone(), from.offset);
                entry.halt(ConsumeError::Incomplete { partition, offset });
            }
            Extent::Nothing => {}
        }
        if extent != Extent::Nothing {
            entry.push(Item::Records(Unread::new(batches)));
        }
        if let Some(offset) = entry.cursor.newly_caught_up() {
            entry.push(Item::End(offset));
        }
        extent != Extent::Nothing
    }

    fn refuse(&self, mut entry: Entry<'_>, offset: i64, code: i16) {
        let partition = entry.partition.clone();
        match ResponseError::try_from_code(code) {
            Some(ResponseError::OffsetOutOfRange) => {
                let fallback = entry.cursor.fallback(self.shared.config.auto_offset_reset);
                entry.reset(ConsumeError::OutOfRange { partition, offset }, fallback);
            }
            Some(ResponseError::CorruptMessage) => entry.halt(ConsumeError::Corrupt {
                partition,
                offset,
                next_offset: None,
                cause: BatchError::Malformed("the broker can't read it from its log"),
            }),
            code => entry.retry(code, self.now, self.shared.client.config()),
        }
    }
}

pub(super) fn records_size(data: &PartitionData) -> usize {
    data.records.as_ref().map_or(0, Bytes::len)
}

fn aborted_size(data: &PartitionData) -> usize {
    let aborted = data.aborted_transactions.as_ref().map_or(0, Vec::len);
    aborted * size_of::<AbortedTransaction>()
}
