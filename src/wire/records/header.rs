//! The fixed part at the start of a batch.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::BatchError;
use crate::config::Compression;

/// Where the fields that frame a batch lie. The length and the CRC each cover all that follows them.
pub(super) const LENGTH: Range<usize> = 8..12;
pub(super) const MAGIC: usize = 16;
pub(super) const CRC: Range<usize> = 17..21;
pub(super) const FORMAT: i8 = 2;

const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;

/// Indexed by the number that a header gives each.
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// What a batch says about itself and all its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset of the first record, before any compaction. The broker assigns it.
    pub base_offset: i64,
    /// The epoch of the leader that appended the batch, or -1.
    pub partition_leader_epoch: i32,
    /// Whether every record's timestamp is `max_timestamp`, as set by the broker.
    pub is_log_append_time: bool,
    /// Whether the batch is part of a transaction.
    pub is_transactional: bool,
    /// Whether the batch holds a [`Marker`](super::Marker) or the like, and no data.
    pub is_control: bool,
    /// The last offset less the first, before any compaction.
    pub last_offset_delta: i32,
    /// What each record's timestamp is relative to, in milliseconds since the Unix epoch.
    pub base_timestamp: i64,
    /// The latest timestamp in the batch.
    pub max_timestamp: i64,
    /// The id of an idempotent producer, or -1.
    pub producer_id: i64,
    /// That producer's epoch, or -1.
    pub producer_epoch: i16,
    /// That producer's sequence number for the first record, or -1.
    pub base_sequence: i32,
    /// The number of records, which compaction may bring down to none.
    pub record_count: i32,
    /// The codec, and any bits that have no field above.
    other_attributes: u16,
}

impl BatchHeader {
    /// The size of a header, and so of an empty batch.
    pub const SIZE: usize = 61;

    pub(super) const EMPTY: Self = Self {
        base_offset: 0,
        partition_leader_epoch: -1,
        is_log_append_time: false,
        is_transactional: false,
        is_control: false,
        last_offset_delta: 0,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
        other_attributes: 0,
    };

    /// The last offset that the batch spans, even if compaction has removed that record.
    pub fn last_offset(&self) -> i64 {
        self.base_offset
            .saturating_add(self.last_offset_delta.into())
    }

    /// The codec of the records.
    pub fn compression(&self) -> Result<Compression, BatchError> {
        let number = (self.other_attributes & CODEC_BITS) as u8;
        let codec = CODECS.get(usize::from(number));
        codec.copied().ok_or(BatchError::UnknownCodec(number))
    }

    pub(super) fn set_compression(&mut self, codec: Compression) {
        let number = CODECS.iter().position(|known| *known == codec);
        self.other_attributes &= !CODEC_BITS;
        self.other_attributes |= number.expect("every codec has a number") as u16;
    }

    /// Checks that the offset after the batch exists, so that no arithmetic on offsets overflows.
    pub(super) fn validate(&self) -> Result<(), BatchError> {
        if self.base_offset < 0 || self.last_offset_delta < 0 || self.last_offset() == i64::MAX {
            return Err(BatchError::Malformed("its offsets are out of range"));
        }
        if self.record_count < 0 {
            return Err(BatchError::Malformed("its record count is negative"));
        }
        Ok(())
    }

    pub(in crate::wire) fn read(bytes: &[u8; Self::SIZE]) -> Self {
        let mut rest = &bytes[CRC.end..];
        let attributes = rest.get_u16();
        Self {
            base_offset: (&bytes[..LENGTH.start]).get_i64(),
            partition_leader_epoch: (&bytes[LENGTH.end..]).get_i32(),
            is_log_append_time: attributes & LOG_APPEND_TIME != 0,
            is_transactional: attributes & TRANSACTIONAL != 0,
            is_control: attributes & CONTROL != 0,
            other_attributes: attributes & !(LOG_APPEND_TIME | TRANSACTIONAL | CONTROL),
            last_offset_delta: rest.get_i32(),
            base_timestamp: rest.get_i64(),
            max_timestamp: rest.get_i64(),
            producer_id: rest.get_i64(),
            producer_epoch: rest.get_i16(),
            base_sequence: rest.get_i32(),
            record_count: rest.get_i32(),
        }
    }

    /// Writes over the start of a whole batch, leaving the CRC as it is.
    pub(super) fn write(&self, batch: &mut [u8]) {
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        let length = (batch.len() - LENGTH.end) as i32;

        let mut start = &mut batch[..CRC.start];
        start.put_i64(self.base_offset);
        start.put_i32(length);
        start.put_i32(self.partition_leader_epoch);
        start.put_i8(FORMAT);

        let mut rest = &mut batch[CRC.end..];
        rest.put_u16(
            self.other_attributes
                | flag(self.is_log_append_time, LOG_APPEND_TIME)
                | flag(self.is_transactional, TRANSACTIONAL)
                | flag(self.is_control, CONTROL),
        );
        rest.put_i32(self.last_offset_delta);
        rest.put_i64(self.base_timestamp);
        rest.put_i64(self.max_timestamp);
        rest.put_i64(self.producer_id);
        rest.put_i16(self.producer_epoch);
        rest.put_i32(self.base_sequence);
        rest.put_i32(self.record_count);
    }
}
