//! Writing records straight into the buffer that becomes their batch.

use super::{Batch, BatchError, BatchHeader, Header, codec};
use crate::config::Compression;
use crate::wire::varint;

/// A batch's length is an `i32`.
const MAX_SIZE: usize = i32::MAX as usize;

/// A batch under construction. Adding a record allocates only if the buffer has to grow.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Room for the header, then the records.
    buffer: Vec<u8>,
    next_offset_delta: i32,
}

impl BatchBuilder {
    /// Starts an empty batch.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// Starts an empty batch that can grow to `size` bytes without reallocating.
    pub fn with_capacity(size: usize) -> Self {
        Self::in_buffer(Vec::with_capacity(size.max(BatchHeader::SIZE)))
    }

    /// Starts an empty batch in memory that has served before.
    pub(crate) fn in_buffer(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(BatchHeader::SIZE, 0);
        Self {
            header: BatchHeader::EMPTY,
            buffer,
            next_offset_delta: 0,
        }
    }

    /// The size of an uncompressed batch that holds just this record.
    #[inline]
    pub fn size_alone<'h>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) -> usize {
        let (_, content) = measure(key, value, headers.into_iter());
        BatchHeader::SIZE + with_length(body_size(0, 0, content))
    }

    /// What [`size`](Self::size) would be after adding this record.
    #[inline]
    pub fn size_with<'h>(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) -> usize {
        let timestamp_delta = match self.header.record_count {
            0 => 0,
            _ => timestamp.saturating_sub(self.header.base_timestamp),
        };
        let (_, content) = measure(key, value, headers.into_iter());
        self.size() + with_length(body_size(timestamp_delta, self.next_offset_delta, content))
    }

    /// Adds a record, with its timestamp in milliseconds since the Unix epoch.
    ///
    /// # Panics
    ///
    /// If the format can't hold the record: see [`try_push`](Self::try_push).
    pub fn push<'h>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
    ) {
        let added = self.try_push(MAX_SIZE, timestamp, key, value, headers);
        assert!(added, "the record does not fit the batch format");
    }

    /// Adds a record unless that would take the batch past `max_size`, and says whether it did.
    ///
    /// The format also refuses a batch over 2 GiB, and a timestamp whose distance from the first
    /// one overflows an `i64`. The buffer doubles as it grows, but never beyond `max_size`.
    #[inline]
    #[must_use]
    pub fn try_push<'h>(
        &mut self,
        max_size: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
    ) -> bool {
        let (base_timestamp, max_timestamp) = match self.header.record_count {
            0 => (timestamp, timestamp),
            _ => (self.header.base_timestamp, self.header.max_timestamp),
        };
        let offset_delta = self.next_offset_delta;
        let (Some(timestamp_delta), Some(next_offset_delta)) = (
            timestamp.checked_sub(base_timestamp),
            offset_delta.checked_add(1),
        ) else {
            return false;
        };
        let headers = headers.into_iter();
        let (header_count, content) = measure(key, value, headers.clone());
        let body = body_size(timestamp_delta, offset_delta, content);
        let size = self.buffer.len() + with_length(body);
        if size > max_size.min(MAX_SIZE) {
            return false;
        }
        if size > self.buffer.capacity() {
            self.grow_to((self.capacity() * 2).clamp(size, max_size));
        }

        let output = &mut self.buffer;
        varint::write(output, body as i64);
        output.push(0); // Attributes, of which none is defined.
        varint::write(output, timestamp_delta);
        varint::write(output, offset_delta.into());
        write_field(output, key);
        write_field(output, value);
        varint::write(output, header_count);
        if header_count > 0 {
            for (name, value) in headers {
                write_field(output, Some(name));
                write_field(output, value);
            }
        }

        self.header.base_timestamp = base_timestamp;
        self.header.max_timestamp = max_timestamp.max(timestamp);
        self.header.record_count += 1;
        self.next_offset_delta = next_offset_delta;
        true
    }

    /// Leaves a gap in the offsets, as compaction does. Brokers refuse this from a producer.
    pub fn skip_offsets(&mut self, count: u32) {
        self.next_offset_delta = self.next_offset_delta.saturating_add_unsigned(count);
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.header.record_count as usize
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the batch so far, header included. The finished batch is never larger.
    #[inline]
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// The memory that the builder holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Raises the [`capacity`](Self::capacity) to `size`, if it is less.
    pub fn grow_to(&mut self, size: usize) {
        self.buffer.reserve_exact(size.saturating_sub(self.size()));
    }

    /// The records so far, with no checksum made.
    pub(crate) fn into_records(mut self) -> super::Records {
        self.header.last_offset_delta = (self.next_offset_delta - 1).max(0);
        let bytes = bytes::Bytes::from(self.buffer).split_off(BatchHeader::SIZE);
        super::Records::new(&self.header, bytes).expect("a builder writes whole records")
    }

    /// Completes the batch, leaving it uncompressed if the codec doesn't make it smaller.
    pub fn finish(self, compression: Compression) -> Result<Batch, BatchError> {
        self.finish_with(compression, |_| {})
    }

    /// As [`finish`](Self::finish) and then [`Batch::edit`], but computes the CRC only once.
    pub fn finish_with(
        mut self,
        compression: Compression,
        change: impl FnOnce(&mut BatchHeader),
    ) -> Result<Batch, BatchError> {
        self.header.last_offset_delta = (self.next_offset_delta - 1).max(0);
        change(&mut self.header);
        if compression != Compression::None {
            self.compress(compression)?;
        }
        Ok(Batch::seal(self.header, self.buffer))
    }

    fn compress(&mut self, compression: Compression) -> Result<(), BatchError> {
        let (header, records) = self.buffer.split_at(BatchHeader::SIZE);
        let mut compressed = Vec::with_capacity(self.buffer.len());
        compressed.extend_from_slice(header);
        codec::compress(compression, records, &mut compressed)?;
        if compressed.len() < self.buffer.len() {
            self.buffer = super::fitted(compressed);
            self.header.set_compression(compression);
        }
        Ok(())
    }
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

/// Returns the number of headers, and the encoded size of the key, value and headers.
#[inline(always)]
fn measure<'h>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = Header<'h>>,
) -> (i64, usize) {
    let (mut count, mut size) = (0, field_size(key) + field_size(value));
    // Most records have no headers. Asking the producer's iterator for one costs 5% of a record,
    // so here and in `try_push` an empty one is skipped.
    if headers.size_hint().1 != Some(0) {
        for (name, value) in headers {
            count += 1;
            size += field_size(Some(name)) + field_size(value);
        }
    }
    (count, size + varint::size(count))
}

#[inline(always)]
fn body_size(timestamp_delta: i64, offset_delta: i32, content: usize) -> usize {
    1 + varint::size(timestamp_delta) + varint::size(offset_delta.into()) + content
}

#[inline(always)]
fn with_length(size: usize) -> usize {
    varint::size(size as i64) + size
}

#[inline(always)]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| with_length(bytes.len()))
}

#[inline(always)]
fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    match field {
        Some(bytes) => {
            varint::write(output, bytes.len() as i64);
            output.extend_from_slice(bytes);
        }
        None => varint::write(output, -1),
    }
}
