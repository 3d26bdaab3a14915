//! One partition's share of a fetch. It waits as it arrived, and is checked and decompressed a
//! batch at a time, so the buffer's size doesn't depend on how well the records compress.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;

use super::partition::Position;
use super::{ConsumeError, TopicPartition};
use crate::config::Limits;
use crate::wire::records::{Batch, BatchError, BatchHeader, Batches, Marker, Records};

#[derive(Debug)]
pub(super) struct FetchedBatches {
    batches: Batches,
    /// Just past the batches that have been opened.
    position: Position,
    is_begun: bool,
    /// The end of the log, just before the broker read these batches.
    high_watermark: Option<i64>,
    /// Aborted transactions that have not been reached, the earliest last.
    aborted: Vec<AbortedTransaction>,
    /// The producers whose current transaction is aborted.
    aborting: BTreeSet<i64>,
}

/// Fetched batches, as the application works through them.
#[derive(Debug)]
pub(super) struct Unread {
    pub batches: FetchedBatches,
    /// What is left of the current batch.
    pub records: Records,
    pub damage: Option<Damage>,
    is_detached: bool,
}

impl Unread {
    pub fn new(batches: FetchedBatches) -> Box<Self> {
        Box::new(Self {
            batches,
            records: Records::default(),
            damage: None,
            is_detached: false,
        })
    }

    pub fn refill(&mut self, check_crcs: bool, limits: &Limits) {
        if self.records.is_empty() && self.damage.is_none() {
            match self.batches.next_records(check_crcs, limits) {
                Ok(records) => self.records = records,
                Err(damage) => self.damage = Some(damage),
            }
        }
    }

    /// Lets go of the reply that it came in, and gives its own size.
    pub fn detach(&mut self) -> usize {
        let batches = &mut self.batches.batches;
        if !std::mem::replace(&mut self.is_detached, true) {
            *batches = Batches::new(Bytes::copy_from_slice(batches.remainder()));
            self.records.detach();
        }
        batches.remainder().len() + self.records.bytes().len()
    }
}

/// How far the headers of the batches lead.
#[derive(Debug, PartialEq)]
pub(super) enum Extent {
    /// No whole batch gets past the offset asked for.
    Nothing,
    To(Position),
    /// One of them can't be read, so there is no telling where the next fetch would start.
    Damaged,
}

/// A batch that can't be read.
#[derive(Debug)]
pub(super) struct Damage {
    next_offset: Option<i64>,
    cause: BatchError,
}

impl Damage {
    pub fn into_error(self, partition: TopicPartition, offset: i64) -> ConsumeError {
        let Self { next_offset, cause } = self;
        ConsumeError::Corrupt {
            partition,
            offset,
            next_offset,
            cause,
        }
    }
}

impl FetchedBatches {
    pub fn new(bytes: Bytes, from: Position, mut aborted: Vec<AbortedTransaction>) -> Self {
        aborted.sort_by_key(|transaction| Reverse(transaction.first_offset));
        Self {
            batches: Batches::new(bytes),
            position: from,
            is_begun: false,
            high_watermark: None,
            aborted,
            aborting: BTreeSet::new(),
        }
    }

    pub fn with_high_watermark(mut self, offset: i64) -> Self {
        self.high_watermark = (offset >= 0).then_some(offset);
        self
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn extent(&self) -> Extent {
        let mut end = self.position;
        for batch in self.batches.clone() {
            match batch {
                Ok(batch) if batch.header().last_offset() < end.offset => {}
                Ok(batch) => end = after(batch.header()),
                Err(_) => return Extent::Damaged,
            }
        }
        if end == self.position {
            Extent::Nothing
        } else {
            Extent::To(end)
        }
    }

    /// The next records for the application, or none when they are used up.
    pub fn next_records(&mut self, check_crcs: bool, limits: &Limits) -> Result<Records, Damage> {
        while let Some(batch) = self.batches.next() {
            let batch = batch.map_err(|cause| Damage {
                next_offset: None,
                cause,
            })?;
            let records = self
                .open(&batch, check_crcs, limits)
                .map_err(|cause| Damage {
                    next_offset: self.offset_after(&batch),
                    cause,
                })?;
            if !records.is_empty() {
                return Ok(records);
            }
        }
        Ok(Records::default())
    }

    fn open(
        &mut self,
        batch: &Batch,
        check_crc: bool,
        limits: &Limits,
    ) -> Result<Records, BatchError> {
        // Even a batch to be passed over is checked, as damage may be why it looks like one.
        if check_crc {
            batch.verify_crc()?;
        }
        let header = batch.header();
        if self.is_begun && header.base_offset < self.position.offset {
            return Err(BatchError::Malformed(
                "its offsets overlap the batch before it",
            ));
        }
        if self.is_misplaced(header) {
            return Err(BatchError::Malformed("its base offset is too high"));
        }
        // A marker ends its transaction even if it lies before the position.
        let is_hidden = self.is_hidden(batch, limits)?;
        let mut records = Records::default();
        if header.last_offset() < self.position.offset {
            return Ok(records);
        }
        if !is_hidden {
            records = batch.records(limits)?;
            records.skip_to(self.position.offset);
        }
        (self.position, self.is_begun) = (after(header), true);
        Ok(records)
    }

    /// No checksum covers the base offset. Compaction leaves gaps, but none that reaches past the
    /// end of the log or into the next batch.
    fn is_misplaced(&self, header: &BatchHeader) -> bool {
        let expected = self.position.offset;
        let collides = |next: i64| (expected..=header.last_offset()).contains(&next);
        header.base_offset > expected
            && (self
                .high_watermark
                .is_some_and(|end| header.base_offset > end)
                || self.following_offset().is_some_and(collides))
    }

    fn following_offset(&self) -> Option<i64> {
        Some(self.batches.clone().next()?.ok()?.header().base_offset)
    }

    /// Whether the batch is a control batch, or part of an aborted transaction.
    fn is_hidden(&mut self, batch: &Batch, limits: &Limits) -> Result<bool, BatchError> {
        let header = batch.header();
        while let Some(begun) = self
            .aborted
            .pop_if(|next| next.first_offset <= header.last_offset())
        {
            self.aborting.insert(begun.producer_id.0);
        }
        let is_aborted = header.is_transactional && self.aborting.contains(&header.producer_id);
        if is_aborted && header.is_control {
            let records = batch.records(limits)?;
            if records
                .iter()
                .any(|record| record.marker() == Some(Marker::Abort))
            {
                self.aborting.remove(&header.producer_id);
            }
        }
        Ok(is_aborted || header.is_control)
    }

    /// Where reading can go on after a damaged batch. Its own header is the last resort.
    fn offset_after(&self, damaged: &Batch) -> Option<i64> {
        let header = damaged.header();
        let own = (!self.is_misplaced(header)).then(|| after(header).offset);
        let offset = self.following_offset().or(own)?;
        (offset > self.position.offset).then_some(offset)
    }
}

/// Compaction keeps a batch's last offset, even when it removes that record or all of them.
fn after(header: &BatchHeader) -> Position {
    Position {
        offset: header.last_offset() + 1,
        epoch: header.partition_leader_epoch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Compression;
    use crate::wire::records::BatchBuilder;

    fn batch(base_offset: i64, count: usize, edit: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
        keyed_batch(base_offset, count, b"key", edit)
    }

    fn keyed_batch(
        base: i64,
        count: usize,
        key: &[u8],
        edit: impl FnOnce(&mut BatchHeader),
    ) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        for _ in 0..count {
            builder.push(0, Some(key), Some(b"value"), []);
        }
        let mut batch = builder.finish(Compression::None).unwrap();
        batch.edit(|header| {
            (header.base_offset, header.partition_leader_epoch) = (base, 7);
            edit(header);
        });
        batch.bytes().to_vec()
    }

    fn plain(base_offset: i64, count: usize) -> Vec<u8> {
        batch(base_offset, count, |_| {})
    }

    fn transactional(offset: i64, producer: i64) -> Vec<u8> {
        batch(offset, 1, |header| {
            (header.is_transactional, header.producer_id) = (true, producer)
        })
    }

    fn marker(offset: i64, producer: i64, marker: Marker) -> Vec<u8> {
        let key = [0, 0, 0, u8::from(marker == Marker::Commit)];
        keyed_batch(offset, 1, &key, |header| {
            (header.is_transactional, header.is_control) = (true, true);
            header.producer_id = producer;
        })
    }

    fn batches(batches: &[Vec<u8>], from: i64, aborted: &[(i64, i64)]) -> FetchedBatches {
        let aborted = aborted.iter().map(|&(producer, first)| {
            (AbortedTransaction::default().with_producer_id(producer.into()))
                .with_first_offset(first)
        });
        FetchedBatches::new(
            batches.concat().into(),
            Position::at(from),
            aborted.collect(),
        )
    }

    fn read(batches: &mut FetchedBatches) -> (Vec<i64>, Option<Damage>) {
        let mut offsets = Vec::new();
        loop {
            match batches.next_records(true, &Limits::default()) {
                Ok(records) if records.is_empty() => return (offsets, None),
                Ok(records) => offsets.extend(records.iter().map(|record| record.offset)),
                Err(damage) => return (offsets, Some(damage)),
            }
        }
    }

    #[test]
    fn reading_starts_inside_a_batch_and_drops_a_cut_off_one() {
        let mut cut_off = plain(5, 3);
        cut_off.pop();
        let mut batches = batches(&[plain(0, 3), plain(3, 2), cut_off], 2, &[]);
        assert_eq!(
            batches.extent(),
            Extent::To(Position {
                offset: 5,
                epoch: 7
            })
        );
        assert_eq!(read(&mut batches).0, [2, 3, 4]);
    }

    #[test]
    fn the_position_passes_what_compaction_removed() {
        let thinned = batch(0, 1, |header| header.last_offset_delta = 4);
        let emptied = batch(10, 0, |header| header.last_offset_delta = 9);
        let mut batches = batches(&[thinned, emptied], 0, &[]);
        assert_eq!(read(&mut batches).0, [0]);
        assert_eq!(batches.position().offset, 20);
    }

    #[test]
    fn only_aborted_transactions_and_markers_are_hidden() {
        let log = [
            transactional(0, 1),
            marker(1, 1, Marker::Commit),
            transactional(2, 1),
            transactional(3, 2),
            plain(4, 1),
            transactional(5, 1),
            marker(6, 1, Marker::Abort),
            transactional(7, 1),
            marker(8, 1, Marker::Abort),
            transactional(9, 1),
        ];
        assert_eq!(
            read(&mut batches(&log, 0, &[(1, 7), (1, 2)])).0,
            [0, 3, 4, 9]
        );
        assert_eq!(read(&mut batches(&log[5..], 5, &[(1, 2), (1, 7)])).0, [9]);
        assert_eq!(read(&mut batches(&log, 0, &[])).0, [0, 2, 3, 4, 5, 7, 9]);
    }

    #[test]
    fn damage_under_the_checksum_stops_reading_and_tells_where_to_go_on() {
        let crc = 17;
        for place in crc..plain(2, 2).len() {
            let mut damaged = plain(2, 2);
            damaged[place] ^= 1;
            let mut batches = batches(&[plain(0, 2), damaged, plain(4, 2)], 0, &[]);
            let (offsets, damage) = read(&mut batches);
            assert_eq!(offsets, [0, 1], "byte {place}");
            assert_eq!(damage.unwrap().next_offset, Some(4), "byte {place}");
            assert_eq!(batches.position().offset, 2);
        }
    }

    #[test]
    fn a_damaged_base_offset_is_never_delivered() {
        for bit in 0..62 {
            let log = [plain(0, 2), plain(2 ^ (1 << bit), 2), plain(4, 2)];
            let (offsets, damage) = read(&mut batches(&log, 0, &[]).with_high_watermark(6));
            assert_eq!(offsets, [0, 1], "bit {bit}");
            assert_eq!(damage.unwrap().next_offset, Some(4), "bit {bit}");
        }
        let mut last = batches(&[plain(65_536, 2)], 0, &[]).with_high_watermark(2);
        assert_eq!(read(&mut last).1.unwrap().next_offset, None);
    }

    #[test]
    fn batches_written_while_the_broker_read_are_no_damage() {
        let mut batches = batches(&[plain(5, 1), plain(6, 1)], 0, &[]).with_high_watermark(5);
        assert_eq!(read(&mut batches).0, [5, 6]);
    }

    #[test]
    fn offsets_that_go_back_are_damage() {
        let (offsets, damage) = read(&mut batches(&[plain(4, 2), plain(0, 2)], 4, &[]));
        assert_eq!(offsets, [4, 5]);
        assert!(matches!(damage.unwrap().cause, BatchError::Malformed(_)));
    }

    #[test]
    fn a_batch_before_the_position_is_not_opened() {
        let miscounted = batch(0, 2, |header| header.record_count = 1);
        assert_eq!(
            read(&mut batches(&[miscounted, plain(2, 1)], 2, &[])).0,
            [2]
        );
    }

    #[test]
    fn an_unreadable_header_ends_the_extent() {
        let mut old_format = plain(2, 1);
        old_format[16] = 1;
        let mut batches = batches(&[plain(0, 2), old_format], 0, &[]);
        assert_eq!(batches.extent(), Extent::Damaged);
        let (offsets, damage) = read(&mut batches);
        assert_eq!(offsets, [0, 1]);
        assert_eq!(damage.unwrap().cause, BatchError::UnsupportedFormat(1));
    }
}
