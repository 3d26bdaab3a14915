//! The records of one batch: checked once, then read without copying and without errors.

use std::iter::FusedIterator;
use std::mem;

use bytes::{Buf, Bytes};

use super::{BatchError, BatchHeader};
use crate::wire::varint;

/// A header's name and value. Names may repeat, and should be UTF-8, though no broker checks.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Consecutive records of one batch, from [`Batch::records`](super::Batch::records).
///
/// Cloning and splitting share the bytes.
#[derive(Clone, Debug, Default)]
pub struct Records {
    bytes: Bytes,
    count: usize,
    base: Base,
}

/// What a record's offset and timestamp are relative to.
#[derive(Clone, Copy, Debug, Default)]
struct Base {
    offset: i64,
    last_offset: i64,
    timestamp: i64,
    is_log_append_time: bool,
}

impl Records {
    pub(super) fn new(header: &BatchHeader, bytes: Bytes) -> Result<Self, BatchError> {
        let base = Base {
            offset: header.base_offset,
            last_offset: header.last_offset(),
            timestamp: if header.is_log_append_time {
                header.max_timestamp
            } else {
                header.base_timestamp
            },
            is_log_append_time: header.is_log_append_time,
        };
        let count = header.record_count as usize;
        validate(&bytes, count, &base).map_err(BatchError::Malformed)?;
        Ok(Self { bytes, count, base })
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The buffer that the records borrow from. [`Bytes::slice_ref`] turns a key or value into
    /// `Bytes` without copying.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter {
            rest: &self.bytes,
            count: self.count,
            base: self.base,
        }
    }

    /// Removes and returns the first `count` records, or all if there are fewer.
    pub fn split_to(&mut self, count: usize) -> Self {
        let count = count.min(self.count);
        let mut after = self.iter();
        after.step_over(count);
        let size = self.bytes.len() - after.rest.len();
        self.count -= count;
        Self {
            bytes: self.bytes.split_to(size),
            count,
            base: self.base,
        }
    }

    /// Drops the leading records that come before `offset`. A fetch returns whole batches, so the
    /// first one may start earlier than was asked.
    pub fn skip_to(&mut self, offset: i64) {
        let before = self.iter().take_while(|record| record.offset < offset);
        self.split_to(before.count());
    }

    /// Takes a copy of the bytes, and lets go of the buffer that they were in.
    pub(crate) fn detach(&mut self) {
        self.bytes = Bytes::copy_from_slice(&self.bytes);
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// An iterator over [`Records`].
#[derive(Clone, Debug, Default)]
pub struct Iter<'a> {
    rest: &'a [u8],
    count: usize,
    base: Base,
}

impl Iter<'_> {
    fn step_over(&mut self, count: usize) {
        if count >= self.count {
            (self.rest, self.count) = (&[], 0);
            return;
        }
        for _ in 0..count {
            read_field(&mut self.rest);
        }
        self.count -= count;
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.count = self.count.checked_sub(1)?;
        read_record(&mut self.rest, &self.base).ok()
    }

    fn nth(&mut self, n: usize) -> Option<Record<'a>> {
        self.step_over(n);
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Iter<'_> {}
impl FusedIterator for Iter<'_> {}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch: the producer's, or the broker's for log-append time.
    pub timestamp: i64,
    /// The key, or `None` for null.
    pub key: Option<&'a [u8]>,
    /// The value, or `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    header_count: usize,
    header_bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// The headers, in the order that they were written.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers {
            rest: self.header_bytes,
            count: self.header_count,
        }
    }

    /// For a record of a control batch, how it ends its producer's transaction, if it does.
    pub fn marker(&self) -> Option<Marker> {
        let mut key = self.key?;
        let _version = key.try_get_i16().ok()?;
        match key.try_get_i16().ok()? {
            0 => Some(Marker::Abort),
            1 => Some(Marker::Commit),
            _ => None,
        }
    }
}

/// The end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// Its records are hidden from `read_committed` consumers.
    Abort,
    /// Its records stand.
    Commit,
}

/// An iterator over a record's headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a> {
    rest: &'a [u8],
    count: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.count = self.count.checked_sub(1)?;
        read_header(&mut self.rest)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}
impl FusedIterator for Headers<'_> {}

fn validate(mut rest: &[u8], count: usize, base: &Base) -> Result<(), &'static str> {
    let mut previous = -1;
    for _ in 0..count {
        let record = read_record(&mut rest, base)?;
        if mem::replace(&mut previous, record.offset) >= record.offset {
            return Err("its records' offsets don't rise");
        }
        let mut headers = record.header_bytes;
        for _ in 0..record.header_count {
            read_header(&mut headers).ok_or("a record has fewer headers than it claims")?;
        }
        if !headers.is_empty() {
            return Err("a record is longer than its fields");
        }
    }
    if !rest.is_empty() {
        return Err("there are bytes after its last record");
    }
    Ok(())
}

#[inline(always)]
fn read_record<'a>(input: &mut &'a [u8], base: &Base) -> Result<Record<'a>, &'static str> {
    const SHORT: &str = "a record is shorter than its fields";

    let body = read_field(input).flatten();
    let body = body.ok_or("it has fewer records than it claims")?;
    let (_attributes, mut body) = body.split_first().ok_or(SHORT)?;
    let timestamp_delta = varint::read(&mut body).ok_or(SHORT)?;
    let offset_delta = varint::read(&mut body).ok_or(SHORT)?;
    let key = read_field(&mut body).ok_or(SHORT)?;
    let value = read_field(&mut body).ok_or(SHORT)?;
    let header_count = varint::read(&mut body).ok_or(SHORT)?;

    if !(0..=base.last_offset - base.offset).contains(&offset_delta) {
        return Err("a record's offset is outside the batch");
    }
    let timestamp = if base.is_log_append_time {
        Some(base.timestamp)
    } else {
        base.timestamp.checked_add(timestamp_delta)
    };
    Ok(Record {
        offset: base.offset + offset_delta,
        timestamp: timestamp.ok_or("a record's timestamp overflows")?,
        key,
        value,
        header_count: usize::try_from(header_count).or(Err("a header count is negative"))?,
        header_bytes: body,
    })
}

#[inline(always)]
fn read_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((read_field(input)??, read_field(input)?))
}

/// Reads a length and that many bytes. The inner `None` is null, and the outer one is failure.
#[inline(always)]
fn read_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
