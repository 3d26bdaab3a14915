//! The batches of one partition.

use std::collections::BTreeMap;
use std::mem;

use bytes::{Bytes, BytesMut};

use super::sequences::Sequences;
use crate::config::{Compression, Limits};
use crate::wire::records::{Batch, BatchBuilder, BatchHeader, Marker};

#[derive(Default)]
pub(super) struct Log {
    batches: Vec<Batch>,
    start: i64,
    end: i64,
    /// Where each leader epoch ended. The current one is the next index.
    epoch_ends: Vec<i64>,
    pub sequences: Sequences,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, i64>,
    aborted: Vec<Aborted>,
}

pub(super) struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    marker_offset: i64,
}

impl Log {
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub fn start(&self) -> i64 {
        self.start
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    /// The offset before which every transaction has ended.
    pub fn stable_end(&self) -> i64 {
        self.open
            .values()
            .copied()
            .min()
            .unwrap_or(self.end)
            .max(self.start)
    }

    pub fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed {
            self.stable_end()
        } else {
            self.end
        }
    }

    pub fn epoch(&self) -> i32 {
        self.epoch_ends.len() as i32
    }

    pub fn start_epoch(&mut self) {
        self.epoch_ends.push(self.end);
    }

    pub fn epoch_at(&self, offset: i64) -> i32 {
        self.epoch_ends.partition_point(|end| *end <= offset) as i32
    }

    pub fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        let ended = self.epoch_ends.get(epoch as usize).copied();
        ended.or((epoch == self.epoch()).then_some(self.end))
    }

    /// Appends without any check, and gives the batch's offset.
    pub fn append(&mut self, mut batch: Batch) -> i64 {
        let offset = self.end;
        batch.edit(|header| {
            header.base_offset = offset;
            header.partition_leader_epoch = self.epoch();
        });
        self.push(batch);
        offset
    }

    /// Ends a producer's transaction here.
    pub fn mark(&mut self, (producer_id, epoch): (i64, i16), marker: Marker) {
        // A version and the kind; a version and the coordinator's epoch.
        let (key, value) = ([0, 0, 0, u8::from(marker == Marker::Commit)], [0; 6]);
        let latest = self
            .batches
            .last()
            .map_or(0, |it| it.header().max_timestamp);
        let mut builder = BatchBuilder::new();
        builder.push(latest, Some(&key), Some(&value), []);
        let mut batch = (builder.finish(Compression::None)).expect("only a codec can fail");
        batch.edit(|header| {
            (header.producer_id, header.producer_epoch) = (producer_id, epoch);
            (header.is_transactional, header.is_control) = (true, true);
        });
        self.append(batch);
    }

    /// Whether a `read_committed` consumer gets the batch.
    pub fn is_committed(&self, batch: &BatchHeader) -> bool {
        let covers = |it: &Aborted| {
            it.producer_id == batch.producer_id && it.first_offset <= batch.base_offset
        };
        batch.base_offset < self.stable_end()
            && !(batch.is_transactional && self.aborted_from(batch.base_offset).any(covers))
    }

    fn push(&mut self, batch: Batch) {
        let header = batch.header();
        let (producer_id, offset) = (header.producer_id, header.base_offset);
        self.end = header.last_offset() + 1;
        self.sequences.remember(header);
        if header.is_control {
            if let Some(marker) = marker_of(&batch)
                && let Some(first_offset) = self.open.remove(&producer_id)
                && marker == Marker::Abort
            {
                self.aborted.push(Aborted {
                    producer_id,
                    first_offset,
                    marker_offset: offset,
                });
            }
        } else if header.is_transactional {
            self.open.entry(producer_id).or_insert(offset);
        }
        self.batches.push(batch);
    }

    pub fn delete_before(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        self.batches.drain(..self.index_of(self.start));
    }

    /// Loses the batch that holds `offset` and all later ones, and all memory of them.
    pub fn truncate(&mut self, offset: i64) {
        let mut old = mem::take(self);
        old.batches.truncate(old.index_of(offset));
        (self.start, self.end) = (old.start, old.start);
        old.batches.into_iter().for_each(|batch| self.push(batch));
        self.epoch_ends = old
            .epoch_ends
            .iter()
            .map(|end| self.end.min(*end))
            .collect();
    }

    /// The batches from the one that holds `from` up to `to`, cut off at `limit` bytes as Kafka
    /// cuts them. With `whole_first`, the first batch may exceed that.
    pub fn read(&self, from: i64, to: i64, limit: usize, whole_first: bool) -> Bytes {
        let batches = &self.batches[self.index_of(from)..];
        let first = batches.first().map_or(0, |batch| batch.bytes().len());
        if first > limit && !whole_first {
            return Bytes::new();
        }
        let limit = limit.max(first);
        let mut bytes = BytesMut::new();
        for batch in batches
            .iter()
            .take_while(|batch| batch.header().base_offset < to)
        {
            let (batch, room) = (batch.bytes(), limit - bytes.len());
            bytes.extend_from_slice(&batch[..batch.len().min(room)]);
            if bytes.len() == limit {
                break;
            }
        }
        bytes.freeze()
    }

    pub fn aborted_from(&self, offset: i64) -> impl Iterator<Item = &Aborted> {
        self.aborted
            .iter()
            .filter(move |aborted| aborted.marker_offset >= offset)
    }

    /// The offset and timestamp of the first record that is not older than `timestamp`.
    pub fn find_time(&self, timestamp: i64) -> Option<(i64, i64)> {
        let mut batches = self
            .batches
            .iter()
            .filter(|batch| batch.header().max_timestamp >= timestamp);
        batches.find_map(|batch| {
            let records = batch.records(&Limits::default()).ok()?;
            let found = records
                .iter()
                .find(|record| record.offset >= self.start && record.timestamp >= timestamp)?;
            Some((found.offset, found.timestamp))
        })
    }

    fn index_of(&self, offset: i64) -> usize {
        self.batches
            .partition_point(|batch| batch.header().last_offset() < offset)
    }
}

fn marker_of(batch: &Batch) -> Option<Marker> {
    batch
        .records(&Limits::default())
        .ok()?
        .iter()
        .next()?
        .marker()
}
