//! Record batches with each codec: an input is the `records` field of a Fetch response.

use bytes::Bytes;
use redial::config::{Compression, Limits};
use redial::wire::records::{Batch, BatchBuilder, BatchHeader, Batches, Header, Record, Records};

use super::memory::{KIB, MIB, within};

pub const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// Low, so that small inputs reach it.
const DECOMPRESSED_BYTES: usize = 64 * KIB;

/// Batches account for every byte, decompress within the limit, and survive a round trip.
pub fn check(input: &[u8]) {
    check_all(input.to_vec());
    // Few mutations keep the length true, and the rest would never reach a codec.
    if input.len() >= BatchHeader::SIZE {
        let mut whole = input.to_vec();
        whole[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
        if whole != input {
            check_all(whole);
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let batch = |codec, count: u8| {
        let mut builder = BatchBuilder::new();
        for index in 0..count {
            let headers = [(&b"trace"[..], Some(&b"on"[..])), (b"trace", None)];
            let value = "a value that repeats ".repeat(index.into());
            let key = (index % 2 == 0).then_some(&[0, 0, 0, 1][..]);
            builder.push(index.into(), key, Some(value.as_bytes()), headers);
        }
        builder.finish(codec).unwrap().bytes().to_vec()
    };
    let each_size = |codec| {
        [
            batch(codec, 12),
            [batch(codec, 4), batch(codec, 0)].concat(),
        ]
    };
    CODECS.into_iter().flat_map(each_size).collect()
}

fn check_all(input: Vec<u8>) {
    let input = Bytes::from(input);
    let mut batches = Batches::new(input.clone());
    let mut seen = Vec::new();
    while let Some(Ok(batch)) = within(KIB, || batches.next()) {
        seen.extend_from_slice(batch.bytes());
        check_batch(&batch);
    }
    assert!(batches.next().is_none());
    assert_eq!([&seen, &batches.remainder()[..]].concat(), input);
}

fn check_batch(batch: &Batch) {
    check_edit(batch.clone());
    let mut limits = Limits::default();
    limits.decompressed_bytes = DECOMPRESSED_BYTES;
    let codec = batch.header().compression().unwrap_or(Compression::None);
    let Ok(records) = within(memory_bound(codec), || batch.records(&limits)) else {
        return;
    };
    assert!(codec == Compression::None || records.bytes().len() <= DECOMPRESSED_BYTES);

    let header = batch.header();
    let offsets = header.base_offset..=header.last_offset();
    assert_eq!(records.iter().count(), header.record_count as usize);
    assert!(
        records
            .iter()
            .all(|record| offsets.contains(&record.offset))
    );
    check_split(&records);
    check_round_trip(&records, codec);
}

/// The output as its buffer doubles, and the codec's own working memory.
fn memory_bound(codec: Compression) -> usize {
    let working = match codec {
        Compression::None => return KIB,
        Compression::Zstd => 26 * MIB,
        _ => 64 * KIB,
    };
    3 * DECOMPRESSED_BYTES + working
}

fn check_edit(mut batch: Batch) {
    batch.edit(|header| header.producer_id ^= 1);
    assert_eq!(batch.verify_crc(), Ok(()));
    assert_eq!(Batches::new(batch.bytes().clone()).next(), Some(Ok(batch)));
}

fn check_split(records: &Records) {
    let mut back = records.clone();
    let front = back.split_to(records.len() / 2);
    let halves = front.iter().chain(&back);
    assert!(halves.map(content).eq(records.iter().map(content)));
    assert_eq!(
        (records.iter().nth(records.len().saturating_sub(1))).map(content),
        records.iter().last().map(content)
    );
}

fn check_round_trip(records: &Records, codec: Compression) {
    let mut builder = BatchBuilder::new();
    for record in records {
        let (timestamp, key, value, _) = content(record);
        let size = builder.size_with(timestamp, key, value, record.headers());
        // The format refuses timestamps that lie over half the range of an `i64` apart.
        if !builder.try_push(usize::MAX, timestamp, key, value, record.headers()) {
            return;
        }
        assert_eq!(builder.size(), size);
    }
    let written = builder.finish(codec).unwrap().into_bytes();
    let batch = Batches::new(written).next().unwrap().unwrap();
    assert_eq!(batch.verify_crc(), Ok(()));
    let read = batch.records(&Limits::default()).unwrap();
    assert!(read.iter().map(content).eq(records.iter().map(content)));
}

type Field<'a> = Option<&'a [u8]>;

fn content(record: Record<'_>) -> (i64, Field<'_>, Field<'_>, Vec<Header<'_>>) {
    let headers: Vec<_> = record.headers().collect();
    assert_eq!(headers.len(), record.headers().len());
    (record.timestamp, record.key, record.value, headers)
}
