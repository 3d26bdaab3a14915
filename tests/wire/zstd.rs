//! Our zstd codec against the reference library, in both directions. `ZSTD_SEEDS=100000` runs more.

use fastrand::Rng;
use redial::config::Compression;
use redial::wire::records::{Batch, BatchBuilder, BatchHeader};

use crate::bytes_by_hand::{RawBatch, ZSTD};

/// Stretches of noise, runs, small alphabets and copies of what came before, which lead an encoder
/// to each kind of block and table. Some inputs span several blocks.
fn input(rng: &mut Rng) -> Vec<u8> {
    let size = rng.usize(..400_000) >> rng.u32(..14);
    let mut bytes = Vec::new();
    while bytes.len() < size {
        let length = 1 + (rng.usize(..=size) >> rng.u32(..12));
        match rng.u8(..5) {
            0 => bytes.extend((0..length).map(|_| rng.u8(..))),
            1 => bytes.extend(std::iter::repeat_n(rng.u8(..), length)),
            2 => {
                let skew = rng.u32(1..8);
                bytes.extend((0..length).map(|_| rng.u8(..) >> rng.u32(..=skew)));
            }
            _ if bytes.is_empty() => {}
            _ => {
                let start = rng.usize(..bytes.len());
                (start..start + length).for_each(|at| bytes.push(bytes[at]));
            }
        }
    }
    bytes
}

fn batch(value: &[u8], codec: Compression) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(value), []);
    builder.finish(codec).unwrap()
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ZSTD_SEEDS").map_or(200, |it| it.parse().unwrap())
}

#[test]
fn the_reference_reads_what_we_write() {
    let mut compressed = 0;
    for seed in seeds() {
        let value = input(&mut Rng::with_seed(seed));
        let (ours, plain) = (
            batch(&value, Compression::Zstd),
            batch(&value, Compression::None),
        );
        // A batch that would not shrink stays plain.
        if ours.bytes().len() < plain.bytes().len() {
            let read = ::zstd::decode_all(&ours.bytes()[BatchHeader::SIZE..]).unwrap();
            assert!(read == plain.bytes()[BatchHeader::SIZE..], "seed {seed}");
            compressed += 1;
        }
    }
    assert!(compressed > seeds().end / 2);
}

#[test]
fn we_read_what_the_reference_writes() {
    for seed in seeds() {
        let rng = &mut Rng::with_seed(seed);
        let value = input(rng);
        let plain = batch(&value, Compression::None);
        let records = &plain.bytes()[BatchHeader::SIZE..];
        let level = rng.choice([-5, 1, 3, 3, 6, 9, 13, 19]).unwrap();
        let mut encoder = ::zstd::Encoder::new(Vec::new(), level).unwrap();
        // Java streams, and so gives no size. The high levels would then set up huge tables.
        let size = (level >= 9 || rng.bool()).then_some(records.len() as u64);
        encoder.set_pledged_src_size(size).unwrap();
        encoder.include_checksum(rng.bool()).unwrap();
        for piece in records.chunks(rng.usize(records.len() / 4..records.len()) + 1) {
            std::io::Write::write_all(&mut encoder, piece).unwrap();
            std::io::Write::flush(&mut encoder).unwrap();
        }
        let theirs = RawBatch::new(ZSTD, encoder.finish().unwrap());
        let read = theirs
            .read()
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(
            read.iter().next().unwrap().value == Some(&value),
            "seed {seed}"
        );
    }
}
