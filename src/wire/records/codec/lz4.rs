//! Reads the lz4 frame format, and leaves the blocks in it to `lz4_flex`.
//!
//! That crate's own reader clears a buffer as large as the header allows a block to be. franz-go
//! allows 4 MiB, however small the batch. Checksums are skipped, since the batch has a CRC.

use std::io;

use bytes::Buf;
use lz4_flex::block::{decompress_into, decompress_into_with_dict};

const MAGIC: u32 = 0x184d_2204;

const VERSION_BITS: u8 = 0b1100_0000;
const VERSION_1: u8 = 0b0100_0000;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const DICTIONARY: u8 = 1;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
const CHECKSUM_SIZE: usize = 4;
const MATCH_OFFSET_SIZE: usize = 2;
const MIN_MATCH: usize = 4;

/// A frame that has been measured, but not decompressed.
pub struct Frame<'a> {
    flags: u8,
    blocks: &'a [u8],
    size: usize,
}

enum Block<'a> {
    Stored(&'a [u8]),
    Compressed(&'a [u8]),
}

impl<'a> Frame<'a> {
    /// Advances `input` past one frame.
    pub fn read(input: &mut &'a [u8]) -> io::Result<Self> {
        let flags = read_header(input)?;
        let (blocks, mut size) = (*input, 0_usize);
        while let Some(block) = Block::read(input, flags)? {
            size = size.saturating_add(block.size()?);
        }
        if flags & CONTENT_CHECKSUM != 0 {
            take(input, CHECKSUM_SIZE)?;
        }
        Ok(Self {
            flags,
            blocks,
            size,
        })
    }

    /// The size once decompressed.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fills `output`, which must have the frame's [`size`](Self::size).
    pub fn decompress(mut self, output: &mut [u8]) -> io::Result<()> {
        let is_independent = self.flags & INDEPENDENT_BLOCKS != 0;
        let mut filled = 0;
        while let Some(block) = Block::read(&mut self.blocks, self.flags)? {
            let (earlier, room) = output.split_at_mut(filled);
            let written = match block {
                Block::Stored(bytes) => {
                    room[..bytes.len()].copy_from_slice(bytes);
                    Ok(bytes.len())
                }
                Block::Compressed(bytes) if is_independent => decompress_into(bytes, room),
                Block::Compressed(bytes) => decompress_into_with_dict(bytes, room, earlier),
            };
            filled += written.map_err(io::Error::other)?;
        }
        Ok(())
    }
}

impl<'a> Block<'a> {
    /// Gives `None` at the mark that ends a frame.
    fn read(input: &mut &'a [u8], flags: u8) -> io::Result<Option<Self>> {
        let length = input.try_get_u32_le()?;
        if length == 0 {
            return Ok(None);
        }
        let bytes = take(input, (length & !STORED) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            take(input, CHECKSUM_SIZE)?;
        }
        Ok(Some(match length & STORED {
            0 => Self::Compressed(bytes),
            _ => Self::Stored(bytes),
        }))
    }

    /// A compressed block is runs of literals with a match between each two.
    fn size(&self) -> io::Result<usize> {
        let mut rest = match *self {
            Self::Stored(bytes) => return Ok(bytes.len()),
            Self::Compressed(bytes) => bytes,
        };
        let mut size = 0_usize;
        loop {
            let token = rest.try_get_u8()?;
            let literals = read_length(token >> 4, &mut rest)?;
            take(&mut rest, literals)?;
            size = size.saturating_add(literals);
            if rest.is_empty() {
                return Ok(size);
            }
            take(&mut rest, MATCH_OFFSET_SIZE)?;
            let matched = read_length(token & 0xf, &mut rest)?;
            size = size.saturating_add(matched).saturating_add(MIN_MATCH);
        }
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

/// A length goes on into another byte for as long as it has all its bits set.
#[inline(always)]
fn read_length(nibble: u8, input: &mut &[u8]) -> io::Result<usize> {
    let (mut length, mut goes_on) = (usize::from(nibble), nibble == 0xf);
    while goes_on {
        let byte = input.try_get_u8()?;
        (length, goes_on) = (length.saturating_add(byte.into()), byte == u8::MAX);
    }
    Ok(length)
}

#[inline(always)]
fn take<'a>(input: &mut &'a [u8], length: usize) -> io::Result<&'a [u8]> {
    (input.split_off(..length)).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
