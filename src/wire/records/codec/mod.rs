//! Kafka's four codecs, with a bound on what decompression may produce.

mod lz4;

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use zrip::DecompressError;
use zrip::push::{PushDecoder, Status};

use super::{BatchError, fitted};
use crate::config::Compression;

const MIB: usize = 1 << 20;

/// Output beyond this is counted before any is kept, so a bomb is refused without being stored.
const UNCOUNTED_OUTPUT: usize = 16 * MIB;
/// Producers write one frame to a batch, and each costs a decoder to set up.
const MAX_FRAMES: usize = 1024;
/// The window allowed to a frame whose output is counted: what zstd's ordinary levels need, and
/// what its level 20 does. Counting holds two windows.
const ZSTD_WINDOW: (usize, usize) = (8 * MIB, 32 * MIB);
const ZSTD_LEVEL: i32 = 1;

/// Java frames snappy blocks as the xerial library does: this header, then each with a length.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_SIZE: usize = 8;
const XERIAL_BLOCK_SIZE: usize = 64 << 10;
/// Snappy's densest element copies 64 bytes for 3.
const SNAPPY_MAX_RATIO: usize = 22;

/// Appends the compressed form of `input` to `output`.
pub fn compress(codec: Compression, input: &[u8], output: &mut Vec<u8>) -> Result<(), BatchError> {
    let outcome = match codec {
        Compression::None => output.write_all(input),
        Compression::Gzip => compress_gzip(input, output),
        Compression::Snappy => compress_snappy(input, output),
        Compression::Lz4 => lz4::compress(input, output),
        Compression::Zstd => compress_zstd(input, output),
    };
    outcome.map_err(|error| failure(codec, &error))
}

pub fn decompress(codec: Compression, input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let run = |capacity: usize, keep: usize, limit: usize| {
        let mut output = Output {
            bytes: Vec::with_capacity(capacity.min(keep)),
            keep,
            total: 0,
            limit,
        };
        let outcome = output.decompress(codec, input);
        if output.total > limit {
            return Err(BatchError::TooLarge { limit });
        }
        outcome.map_err(|error| failure(codec, &error))?;
        Ok(output)
    };
    let guess = input.len().saturating_mul(4);
    let mut output = run(guess, limit.min(UNCOUNTED_OUTPUT), limit)?;
    if output.total > output.bytes.len() {
        let total = output.total;
        drop(output);
        output = run(total, total, total)?;
    }
    // Whoever holds the records accounts for them by their length.
    Ok(fitted(output.bytes))
}

fn failure(codec: Compression, error: &io::Error) -> BatchError {
    let reason = error.to_string();
    BatchError::Codec { codec, reason }
}

fn compress_gzip(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = GzEncoder::new(output, flate2::Compression::default());
    encoder.write_all(input)?;
    encoder.try_finish()
}

fn compress_snappy(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = snap::raw::Encoder::new();
    let mut scratch = vec![0; snap::raw::max_compress_len(input.len().min(XERIAL_BLOCK_SIZE))];
    output.extend_from_slice(XERIAL_HEADER);
    for block in input.chunks(XERIAL_BLOCK_SIZE) {
        let size = encoder.compress(block, &mut scratch)?;
        output.extend_from_slice(&(size as u32).to_be_bytes());
        output.extend_from_slice(&scratch[..size]);
    }
    Ok(())
}

fn compress_zstd(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    // A frame's window is as large as its content.
    for part in input.chunks(ZSTD_WINDOW.1) {
        output.extend(zrip::compress(part, ZSTD_LEVEL).map_err(io::Error::other)?);
    }
    Ok(())
}

/// Keeps the first `keep` bytes of output, and counts the rest until there are more than `limit`.
struct Output {
    bytes: Vec<u8>,
    keep: usize,
    total: usize,
    limit: usize,
}

impl Output {
    fn decompress(&mut self, codec: Compression, input: &[u8]) -> io::Result<()> {
        match codec {
            Compression::None => self.drain(input),
            Compression::Gzip => self.drain(MultiGzDecoder::new(input)),
            Compression::Snappy => self.snappy(input),
            Compression::Lz4 => each_frame(input, |rest| self.lz4_frame(rest)),
            Compression::Zstd => each_frame(input, |rest| self.zstd_frame(rest)),
        }
    }

    fn zstd_frame(&mut self, input: &mut &[u8]) -> io::Result<()> {
        let room = self.keep.saturating_sub(self.total);
        match zrip::decompress_frame_into(input, &mut self.bytes, room) {
            Ok(frame) => {
                *input = &input[frame.consumed..];
                self.count(frame.produced)
            }
            Err(DecompressError::OutputTooSmall) => self.count_zstd_frame(input),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn count_zstd_frame(&mut self, input: &mut &[u8]) -> io::Result<()> {
        let window = self.limit.clamp(ZSTD_WINDOW.0, ZSTD_WINDOW.1);
        let mut decoder = PushDecoder::new().max_window(window as u64);
        let mut scratch = vec![0; 64 << 10];
        loop {
            let step = (decoder.decode(input, &mut scratch)).map_err(io::Error::other)?;
            *input = &input[step.consumed..];
            self.count(step.produced)?;
            match step.status {
                Status::NeedsOutput => {}
                Status::NeedsInput => return Err(io::ErrorKind::UnexpectedEof.into()),
                Status::Finished => return Ok(()),
            }
        }
    }

    /// Reads Java's framing, or the bare block that librdkafka writes.
    fn snappy(&mut self, input: &[u8]) -> io::Result<()> {
        if !input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_SIZE]) {
            return self.snappy_block(input);
        }
        let cut_off = || io::Error::from(io::ErrorKind::UnexpectedEof);
        let mut rest = input.get(XERIAL_HEADER.len()..).ok_or_else(cut_off)?;
        while !rest.is_empty() {
            let mut length = [0; 4];
            rest.read_exact(&mut length)?;
            let block = rest.split_off(..u32::from_be_bytes(length) as usize);
            self.snappy_block(block.ok_or_else(cut_off)?)?;
        }
        Ok(())
    }

    fn snappy_block(&mut self, block: &[u8]) -> io::Result<()> {
        let size = snap::raw::decompress_len(block)?;
        if size > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
            return Err(io::Error::other("a block claims more than it can hold"));
        }
        if let Some(room) = self.room_for(size)? {
            snap::raw::Decoder::new().decompress(block, room)?;
        }
        Ok(())
    }

    /// Counts `size` bytes, and gives the place for them if they are to be kept.
    fn room_for(&mut self, size: usize) -> io::Result<Option<&mut [u8]>> {
        self.count(size)?;
        if self.total > self.keep {
            return Ok(None);
        }
        let start = self.bytes.len();
        self.bytes.resize(start + size, 0);
        Ok(Some(&mut self.bytes[start..]))
    }

    fn drain(&mut self, mut decoder: impl Read) -> io::Result<()> {
        let room = self.keep - self.bytes.len();
        let kept = (&mut decoder)
            .take(room as u64)
            .read_to_end(&mut self.bytes)?;
        self.count(kept)?;
        if kept < room {
            return Ok(());
        }
        let allowed = (self.limit - self.total) as u64;
        let mut rest = decoder.take(allowed.saturating_add(1));
        let counted = io::copy(&mut rest, &mut io::sink())?;
        self.count(counted as usize)
    }

    fn count(&mut self, size: usize) -> io::Result<()> {
        self.total = self.total.saturating_add(size);
        if self.total > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(())
    }
}

/// A batch may hold several lz4 or zstd frames, and their decoders read one.
fn each_frame(
    mut input: &[u8],
    mut read_frame: impl FnMut(&mut &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for _ in 0..MAX_FRAMES {
        read_frame(&mut input)?;
        if input.is_empty() {
            return Ok(());
        }
    }
    Err(io::Error::other(format!(
        "it has more than {MAX_FRAMES} frames"
    )))
}
