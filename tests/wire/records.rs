//! The record codec: round trips, agreement with `kafka-protocol`'s, and the odd batches that
//! real logs hold.

use bytes::Bytes;
use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};
use redial::config::{Compression, Limits};
use redial::protocol::records::RecordBatchDecoder;
use redial::wire::records::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Header, Marker, Record, Records,
};

use crate::bytes_by_hand::*;
use crate::fuzz::batches::CODECS;
use crate::fuzz::memory::{KIB, MIB, within};

type Field = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Owned {
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

impl Owned {
    fn random(random: &mut Rng) -> Self {
        // Lengths on both sides of where a varint grows.
        fn field(random: &mut Rng) -> Field {
            let length =
                random.choice([None, Some(0), Some(5), Some(63), Some(64), Some(300)])??;
            Some((0..length).map(|_| random.u8(b'a'..b'd')).collect())
        }
        let header = |random: &mut Rng| (vec![b'h'; random.usize(..3)], field(random));
        Self {
            timestamp: random.i64(..) >> random.u32(2..64),
            key: field(random),
            value: field(random),
            headers: (0..random.usize(..4)).map(|_| header(random)).collect(),
        }
    }

    fn from(record: Record<'_>) -> Self {
        let own = |(name, value): Header<'_>| (name.to_vec(), value.map(Vec::from));
        Self {
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers().map(own).collect(),
        }
    }

    fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let headers = self.headers.iter();
        headers.map(|(name, value)| (&name[..], value.as_deref()))
    }
}

fn random_records(seed: u64) -> Vec<Owned> {
    let random = &mut Rng::with_seed(seed);
    let count = random.usize(1..20);
    (0..count).map(|_| Owned::random(random)).collect()
}

fn build(records: &[Owned], codec: Compression) -> Batch {
    let mut builder = BatchBuilder::default();
    for record in records {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        builder.push(record.timestamp, key, value, record.headers());
    }
    assert_eq!(builder.len(), records.len());
    builder.finish(codec).unwrap()
}

fn of_value(value: &[u8], codec: Compression) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(value), []);
    builder.finish(codec).unwrap()
}

fn read(batch: &Batch) -> Records {
    let batch = Batches::new(batch.bytes().clone()).next().unwrap().unwrap();
    batch.verify_crc().unwrap();
    batch.records(&Limits::default()).unwrap()
}

fn offsets(records: &Records) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}

#[test]
fn any_records_survive_each_codec() {
    for (seed, codec) in (0..200).zip(CODECS.into_iter().cycle()) {
        let written = random_records(seed);
        let records = read(&build(&written, codec));
        assert_eq!(
            Vec::from_iter(records.iter().map(Owned::from)),
            written,
            "seed {seed}"
        );
        assert_eq!(offsets(&records), Vec::from_iter(0..written.len() as i64));
    }
}

#[test]
fn another_decoder_reads_what_we_write() {
    for seed in 0..100 {
        let written = random_records(seed);
        let mut bytes = build(&written, Compression::None).into_bytes();
        let theirs = RecordBatchDecoder::decode(&mut bytes).unwrap().records;
        assert_eq!(theirs.len(), written.len());
        for (theirs, ours) in theirs.iter().zip(&written) {
            assert_eq!(theirs.timestamp, ours.timestamp, "seed {seed}");
            assert_eq!(theirs.key.as_deref(), ours.key.as_deref(), "seed {seed}");
            assert_eq!(
                theirs.value.as_deref(),
                ours.value.as_deref(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn sizes_are_known_before_a_record_is_added() {
    for record in (0..30).flat_map(random_records) {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let size = BatchBuilder::size_alone(key, value, record.headers());
        let mut builder = BatchBuilder::new();
        assert!(!builder.try_push(size - 1, record.timestamp, key, value, record.headers()));
        assert!(builder.is_empty());
        assert!(builder.try_push(size, record.timestamp, key, value, record.headers()));
        assert_eq!((builder.size(), builder.capacity()), (size, size));
    }
}

#[test]
fn timestamps_too_far_apart_need_another_batch() {
    let mut builder = BatchBuilder::new();
    builder.push(i64::MIN, None, None, []);
    assert!(!builder.try_push(MIB, i64::MAX, None, None, []));
}

#[test]
fn a_batch_cut_off_anywhere_is_the_remainder() {
    let whole = of_value(b"value", Compression::None).into_bytes();
    for length in 0..whole.len() {
        let mut batches = Batches::new([&whole[..], &whole[..length]].concat().into());
        assert_eq!(batches.next().unwrap().unwrap().bytes(), &whole);
        assert_eq!(batches.next(), None);
        assert_eq!(batches.remainder(), &whole[..length]);
    }
}

#[test]
fn the_crc_catches_any_changed_byte_that_it_covers() {
    let whole = of_value(b"value", Compression::None).into_bytes();
    for index in 17..whole.len() {
        let mut changed = whole.to_vec();
        changed[index] ^= 1;
        let batch = Batches::new(changed.into()).next().unwrap().unwrap();
        assert!(matches!(batch.verify_crc(), Err(BatchError::Crc { .. })));
    }
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let mut batch = build(&random_records(1), Compression::Lz4);
    batch.edit(|header| (header.is_log_append_time, header.max_timestamp) = (true, 42));
    assert!(read(&batch).iter().all(|record| record.timestamp == 42));
}

#[test]
fn a_compacted_batch_keeps_its_offsets() {
    let mut builder = BatchBuilder::new();
    for gap in [2, 0, 3] {
        builder.push(0, None, None, []);
        builder.skip_offsets(gap);
    }
    let mut batch = builder.finish(Compression::None).unwrap();
    batch.edit(|header| header.base_offset = 100);
    assert_eq!(batch.header().last_offset(), 107);

    let mut records = read(&batch);
    assert_eq!(offsets(&records), [100, 103, 104]);
    records.skip_to(101);
    assert_eq!(offsets(&records), [103, 104]);
    records.skip_to(105);
    assert!(records.is_empty());
}

#[test]
fn an_emptied_batch_may_still_name_its_codec() {
    let mut batch = RawBatch::new(GZIP, []);
    batch.count = 0;
    assert!(batch.read().unwrap().is_empty());
}

#[test]
fn a_control_record_says_how_its_transaction_ends() {
    let mut builder = BatchBuilder::new();
    for key in [&[0, 0, 0, 0][..], &[0, 0, 0, 1], &[0, 0, 0, 2], &[0]] {
        builder.push(0, Some(key), None, []);
    }
    let batch = builder.finish_with(Compression::None, |header| header.is_control = true);
    let records = read(&batch.unwrap());
    let markers: Vec<_> = records.iter().map(|record| record.marker()).collect();
    assert_eq!(
        markers,
        [Some(Marker::Abort), Some(Marker::Commit), None, None]
    );
}

#[test]
fn every_frame_of_a_batch_is_read() {
    let plain = record(&[0, 0, -1, -1, 0]);
    let (front, back) = plain.split_at(3);
    for (codec, body) in [
        (GZIP, [gzip(front), gzip(back)].concat()),
        (LZ4, [lz4(front), lz4(back)].concat()),
        (ZSTD, [zstd(front), zstd(back)].concat()),
        (SNAPPY, xerial([&snappy(front), &snappy(back)])),
        (SNAPPY, snappy(&plain)),
    ] {
        assert_eq!(RawBatch::new(codec, body).read().unwrap().bytes(), &plain);
    }
}

#[test]
fn lz4_is_read_with_any_frame_options_and_refused_when_cut_off() {
    let mut random = Rng::with_seed(1);
    // Noise makes a block that is stored, and repeats make matches that reach across blocks.
    let noise: Vec<_> = (0..140_000).map(|_| random.u8(..)).collect();
    let value = [&noise, &noise[..300].repeat(500)[..], &[0; 1000]].concat();
    let plain = read(&of_value(&value, Compression::None));
    for options in 0..32 {
        let has = |bit: u8| options & (1 << bit) != 0;
        let frame = FrameInfo::new()
            .block_size([BlockSize::Max64KB, BlockSize::Max4MB][usize::from(has(0))])
            .block_mode([BlockMode::Independent, BlockMode::Linked][usize::from(has(1))])
            .block_checksums(has(2))
            .content_checksum(has(3))
            .content_size(has(4).then_some(plain.bytes().len() as u64));
        let body = lz4_with(frame, plain.bytes());
        assert!(RawBatch::new(LZ4, body.clone()).read().unwrap().bytes() == plain.bytes());
        for end in (1..20).chain(body.len() - 20..body.len()) {
            let error = RawBatch::new(LZ4, body[..end].to_vec()).read().unwrap_err();
            assert!(matches!(error, BatchError::Codec { .. }), "{error}");
        }
    }
}

#[test]
fn another_reader_takes_our_lz4_frames_with_blocks_that_shrink_and_that_dont() {
    let mut random = Rng::with_seed(2);
    let noise: Vec<_> = (0..140_000).map(|_| random.u8(..)).collect();
    let batch = of_value(&[&noise[..], &[0; 100_000]].concat(), Compression::Lz4);
    assert_eq!(batch.header().compression(), Ok(Compression::Lz4));
    let mut frame = lz4_flex::frame::FrameDecoder::new(&batch.bytes()[BatchHeader::SIZE..]);
    let mut plain = Vec::new();
    std::io::copy(&mut frame, &mut plain).unwrap();
    assert!(plain == read(&batch).bytes()[..]);
}

#[test]
fn a_small_lz4_batch_takes_little_memory_however_large_its_blocks_may_be() {
    let frame = FrameInfo::new().block_size(BlockSize::Max4MB);
    let batch = RawBatch::new(LZ4, lz4_with(frame, &record(&[0, 0, -1, -1, 0])));
    assert_eq!(within(KIB, || batch.read()).unwrap().len(), 1);
}

#[test]
fn the_decompressed_limit_is_exact() {
    for &codec in &CODECS[1..] {
        let batch = of_value(&[7; 200_000], codec);
        assert_eq!(batch.header().compression(), Ok(codec));
        let mut limits = Limits::default();
        limits.decompressed_bytes = read(&batch).bytes().len();
        batch.records(&limits).unwrap();
        limits.decompressed_bytes -= 1;
        let error = batch.records(&limits).unwrap_err().to_string();
        assert!(error.contains("limit.decompressed.bytes"), "{error}");
    }
}

/// Past 16 MiB, the output is measured first and then decompressed again.
#[test]
fn a_very_large_batch_is_read_whole() {
    let mut builder = BatchBuilder::new();
    (0..17).for_each(|_| builder.push(0, None, Some(&vec![7; MIB]), []));
    let plain = read(&builder.finish(Compression::None).unwrap());
    let parts = || plain.bytes().chunks(MIB);
    let blocks: Vec<_> = parts().map(snappy).collect();
    let linked = FrameInfo::new().block_mode(BlockMode::Linked);
    let largest = linked.clone().block_size(BlockSize::Max4MB);
    for (codec, body) in [
        (LZ4, parts().flat_map(lz4).collect()),
        (LZ4, lz4_with(linked, plain.bytes())),
        (LZ4, lz4_with(largest, plain.bytes())),
        (SNAPPY, xerial(&blocks)),
    ] {
        let mut batch = RawBatch::new(codec, body);
        (batch.count, batch.last_offset_delta) = (17, 16);
        assert!(batch.read().unwrap().bytes() == plain.bytes());
    }
}

#[test]
fn an_error_says_what_is_wrong_with_the_batch() {
    let good = record(&[0, 0, -1, -1, 0]);
    let cases = [
        (5, good.clone(), "unknown codec 5"),
        (GZIP, good.clone(), "gzip failed on the batch"),
        (LZ4, good.clone(), "not an lz4 frame"),
        (LZ4, b"\x04\x22\x4d\x18\x61".into(), "needs a dictionary"),
        (LZ4, lz4(b"x").repeat(1025), "more than 1024 frames"),
        (
            SNAPPY,
            xerial([&snappy(&good)])[..22].to_vec(),
            "snappy failed",
        ),
        (0, good.repeat(2), "bytes after its last record"),
        (0, record(&[0, 0, 9]), "shorter than its fields"),
        (0, record(&[0, 0, -1, -1, 0, 0]), "longer than its fields"),
        (0, record(&[0, 0, -1, -1, -1]), "a header count is negative"),
        (0, vec![0xff; 11], "fewer records than it claims"),
    ];
    for (codec, body, expected) in cases {
        let error = RawBatch::new(codec, body).read().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn iteration_ends_at_a_header_that_cannot_be_read() {
    let cases = [
        (16, 1, "record format 1"),
        (11, 0, "shorter than"),
        (57, 0x80, "negative"),
    ];
    for (index, byte, expected) in cases {
        let mut bytes = of_value(b"", Compression::None).bytes().to_vec();
        bytes[index] = byte;
        let mut batches = Batches::new(Bytes::from(bytes));
        let error = batches.next().unwrap().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(batches.next(), None);
    }
}

#[test]
fn a_zstd_batch_of_several_windows_is_counted_and_then_read() {
    let value = vec![7; 33 * MIB];
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(&value), []);
    let batch = builder.finish(Compression::Zstd).unwrap();
    assert!(batch.bytes().len() < MIB);
    let records = batch.records(&Limits::default()).unwrap();
    assert!(records.iter().next().unwrap().value == Some(&value));
}

#[test]
fn offsets_that_repeat_or_fall_within_a_batch_are_refused() {
    let record = |delta: u8| [12, 0, 0, 2 * delta, 1, 1, 0];
    for (deltas, is_valid) in [([0, 1], true), ([1, 1], false), ([1, 0], false)] {
        let mut raw = RawBatch::new(0, deltas.map(record).concat());
        (raw.count, raw.last_offset_delta) = (2, 1);
        assert_eq!(raw.read().is_ok(), is_valid);
    }
}
