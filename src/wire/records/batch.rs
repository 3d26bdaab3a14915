//! Whole batches: finding them in a buffer, checking them and restamping them.

use std::iter::FusedIterator;
use std::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::header::{CRC, FORMAT, LENGTH, MAGIC};
use super::{BatchError, BatchHeader, Records, codec};
use crate::config::{Compression, Limits};

/// One batch as it travels, with its header read. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    header: BatchHeader,
    bytes: Bytes,
}

impl Batch {
    /// Completes `bytes`, which start with room for the header.
    pub(super) fn seal(header: BatchHeader, mut bytes: Vec<u8>) -> Self {
        header.write(&mut bytes);
        write_crc(&mut bytes);
        let bytes = bytes.into();
        Self { header, bytes }
    }

    /// What the batch says about itself.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The whole batch, header included.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The whole batch, header included.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// Changes the header, and the CRC if it covers what changed.
    ///
    /// The batch is copied only if its bytes are shared.
    pub fn edit(&mut self, change: impl FnOnce(&mut BatchHeader)) {
        let before = self.header;
        change(&mut self.header);
        if self.header == before {
            return;
        }
        let mut bytes = BytesMut::from(mem::take(&mut self.bytes));
        self.header.write(&mut bytes);

        let mut covered = self.header;
        covered.base_offset = before.base_offset;
        covered.partition_leader_epoch = before.partition_leader_epoch;
        if covered != before {
            write_crc(&mut bytes);
        }
        self.bytes = bytes.freeze();
    }

    /// Checks that the batch is as its producer wrote it.
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let stored = (&self.bytes[CRC]).get_u32();
        let computed = compute_crc(&self.bytes);
        if stored != computed {
            return Err(BatchError::Crc { stored, computed });
        }
        Ok(())
    }

    /// Decompresses the records and checks their structure, but not the CRC.
    ///
    /// Records that aren't compressed share the batch's bytes.
    pub fn records(&self, limits: &Limits) -> Result<Records, BatchError> {
        self.header.validate()?;
        let stored = self.bytes.slice(BatchHeader::SIZE..);
        let plain = match self.header.compression()? {
            Compression::None => stored,
            // Some writers leave the codec set on a batch that compaction has emptied.
            _ if stored.is_empty() => stored,
            codec => codec::decompress(codec, &stored, limits.decompressed_bytes)?.into(),
        };
        Records::new(&self.header, plain)
    }
}

fn compute_crc(batch: &[u8]) -> u32 {
    crc32c::crc32c(&batch[CRC.end..])
}

fn write_crc(batch: &mut [u8]) {
    let crc = compute_crc(batch);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
}

/// The batches in the `records` field of a message. Only their headers are read.
///
/// A broker cuts the last batch off wherever the fetch size runs out. That is no error: iteration
/// ends, and the piece is the [`remainder`](Self::remainder). Iteration also ends after an error.
#[derive(Clone, Debug, Default)]
pub struct Batches {
    rest: Bytes,
    failed: bool,
}

impl Batches {
    /// Starts at the first batch in `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self {
            rest: bytes,
            failed: false,
        }
    }

    /// The bytes that have not been returned as batches.
    pub fn remainder(&self) -> &Bytes {
        &self.rest
    }

    fn split_first(&mut self) -> Result<Option<Batch>, BatchError> {
        let Some(&magic) = self.rest.get(MAGIC) else {
            return Ok(None);
        };
        if magic as i8 != FORMAT {
            return Err(BatchError::UnsupportedFormat(magic as i8));
        }
        let size = usize::try_from((&self.rest[LENGTH]).get_i32())
            .map(|length| LENGTH.end + length)
            .ok()
            .filter(|size| *size >= BatchHeader::SIZE)
            .ok_or(BatchError::Malformed("it is shorter than a header"))?;
        let Some(start) = self.rest.get(..size).and_then(<[u8]>::first_chunk) else {
            return Ok(None);
        };
        let header = BatchHeader::read(start);
        header.validate()?;
        let bytes = self.rest.split_to(size);
        Ok(Some(Batch { header, bytes }))
    }
}

impl Iterator for Batches {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let next = self.split_first();
        self.failed = next.is_err();
        next.transpose()
    }
}

impl FusedIterator for Batches {}
