//! Record batches that our own builder would refuse to write.

use bytes::{BufMut, Bytes};
use redial::config::Limits;
use redial::wire::records::{Batch, BatchError, Batches, Records};

pub const GZIP: u16 = 1;
pub const SNAPPY: u16 = 2;
pub const LZ4: u16 = 3;
pub const ZSTD: u16 = 4;

#[derive(Clone, Default)]
pub struct RawBatch {
    pub base_offset: i64,
    pub attributes: u16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub count: i32,
    pub body: Vec<u8>,
}

impl RawBatch {
    /// A batch that claims one record.
    pub fn new(attributes: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            attributes,
            count: 1,
            body: body.into(),
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> Bytes {
        let mut covered = Vec::new();
        covered.put_u16(self.attributes);
        covered.put_i32(self.last_offset_delta);
        covered.put_i64(self.base_timestamp);
        covered.put_i64(self.base_timestamp);
        covered.put_bytes(0xff, 14); // No producer id, epoch or sequence.
        covered.put_i32(self.count);
        covered.put_slice(&self.body);

        let mut batch = Vec::new();
        batch.put_i64(self.base_offset);
        batch.put_i32(covered.len() as i32 + 9);
        batch.put_i32(-1);
        batch.put_i8(2);
        batch.put_u32(crc32c::crc32c(&covered));
        batch.put_slice(&covered);
        batch.into()
    }

    pub fn batch(&self) -> Result<Batch, BatchError> {
        Batches::new(self.bytes()).next().unwrap()
    }

    pub fn read(&self) -> Result<Records, BatchError> {
        self.batch()?.records(&Limits::default())
    }
}

/// A record of these varints: the timestamp and offset deltas, the lengths of the key and value,
/// and the header count.
pub fn record(fields: &[i64]) -> Vec<u8> {
    let mut body = vec![0];
    body.extend(fields.iter().flat_map(|field| signed(*field)));
    [signed(body.len() as i64), body].concat()
}

pub fn unsigned(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn signed(value: i64) -> Vec<u8> {
    unsigned(((value << 1) ^ (value >> 63)) as u64)
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, plain).unwrap();
    encoder.finish().unwrap()
}

pub fn lz4(plain: &[u8]) -> Vec<u8> {
    lz4_with(Default::default(), plain)
}

pub fn lz4_with(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    std::io::Write::write_all(&mut encoder, plain).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(plain: &[u8]) -> Vec<u8> {
    ::zstd::encode_all(plain, 1).unwrap()
}

/// A bare block, as librdkafka writes.
pub fn snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

/// Blocks in the framing that Java writes.
pub fn xerial<'a>(blocks: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in blocks {
        framed.put_u32(block.len() as u32);
        framed.put_slice(block);
    }
    framed
}
