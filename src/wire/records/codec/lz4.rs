//! The lz4 frame format. The blocks in it are left to `lz4_flex`.
//!
//! That crate's own reader clears a buffer as large as the header allows a block to be. franz-go
//! allows 4 MiB, however small the batch. Its writer copies every block before compressing it.
//! Checksums are skipped, since the batch has a CRC.

use std::io;

use bytes::{Buf, BufMut};
use lz4_flex::block::{self, DecompressError};

use super::Output;

const MAGIC: u32 = 0x184d_2204;

const VERSION_BITS: u8 = 0b1100_0000;
const VERSION_1: u8 = 0b0100_0000;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const DICTIONARY: u8 = 1;

/// What Java writes: the flags, the code for blocks of [`BLOCK_SIZE`], and the checksum of both.
const DESCRIPTOR: [u8; 3] = [VERSION_1 | INDEPENDENT_BLOCKS, 0x40, 0x82];
const BLOCK_SIZE: usize = 64 << 10;
/// The format's limit.
const LARGEST_BLOCK: usize = 4 << 20;
/// A block doesn't state its decompressed size. We guess this ratio, and multiply by it until it fits.
const GROWTH: usize = 4;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: u32 = 0;
const CHECKSUM_SIZE: usize = 4;

pub fn compress(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let mut scratch = vec![0; block::get_maximum_output_size(input.len().min(BLOCK_SIZE))];
    output.put_u32_le(MAGIC);
    output.extend(DESCRIPTOR);
    for plain in input.chunks(BLOCK_SIZE) {
        let size = block::compress_into(plain, &mut scratch).map_err(io::Error::other)?;
        let (flag, bytes) = if size < plain.len() {
            (0, &scratch[..size])
        } else {
            (STORED, plain)
        };
        output.put_u32_le(flag | bytes.len() as u32);
        output.extend_from_slice(bytes);
    }
    output.put_u32_le(END_MARK);
    Ok(())
}

impl Output {
    /// Advances `input` past one frame.
    pub(super) fn lz4_frame(&mut self, input: &mut &[u8]) -> io::Result<()> {
        let flags = read_header(input)?;
        let checksum = |flag: u8| if flags & flag == 0 { 0 } else { CHECKSUM_SIZE };
        let mut last_size = 0;
        loop {
            let length = input.try_get_u32_le()?;
            if length == END_MARK {
                return take(input, checksum(CONTENT_CHECKSUM)).map(drop);
            }
            let block = take(input, (length & !STORED) as usize)?;
            take(input, checksum(BLOCK_CHECKSUMS))?;
            if length & STORED == 0 {
                let guess = block.len().saturating_mul(GROWTH).max(last_size);
                last_size = self.lz4_block(block, flags & INDEPENDENT_BLOCKS == 0, guess)?;
            } else if let Some(room) = self.room_for(block.len())? {
                room.copy_from_slice(block);
            }
        }
    }

    /// Gives the block's size. One that is only counted may refer to the wrong earlier bytes, which
    /// changes no size.
    fn lz4_block(&mut self, block: &[u8], is_linked: bool, mut guess: usize) -> io::Result<usize> {
        let (start, allowed) = (self.bytes.len(), self.limit - self.total);
        let size = loop {
            let room = guess.min(allowed).min(LARGEST_BLOCK);
            self.bytes.resize(start + room, 0);
            let (earlier, place) = self.bytes.split_at_mut(start);
            let written = if is_linked {
                block::decompress_into_with_dict(block, place, earlier)
            } else {
                block::decompress_into(block, place)
            };
            match written {
                // It is over the limit by a byte at least, which `count` reports.
                Err(DecompressError::OutputTooSmall { .. }) if room == allowed => break room + 1,
                Err(DecompressError::OutputTooSmall { .. }) if room < LARGEST_BLOCK => {
                    guess = room * GROWTH
                }
                written => break written.map_err(io::Error::other)?,
            }
        };
        self.count(size)?;
        let kept = if self.total > self.keep { 0 } else { size };
        self.bytes.truncate(start + kept);
        Ok(size)
    }
}

/// Returns the flags.
fn read_header(input: &mut &[u8]) -> io::Result<u8> {
    let (magic, flags) = (input.try_get_u32_le()?, input.try_get_u8()?);
    if magic != MAGIC || flags & VERSION_BITS != VERSION_1 {
        return Err(io::Error::other("it is not an lz4 frame"));
    }
    if flags & DICTIONARY != 0 {
        return Err(io::Error::other("it needs a dictionary"));
    }
    let _largest_block = input.try_get_u8()?;
    if flags & CONTENT_SIZE != 0 {
        input.try_get_u64_le()?;
    }
    let _header_checksum = input.try_get_u8()?;
    Ok(flags)
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> io::Result<&'a [u8]> {
    (input.split_off(..length)).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
