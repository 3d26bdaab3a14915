//! Proves that a message is safe to hand to `kafka-protocol`.
//!
//! That crate sizes each array from the count on the wire, so four bytes can abort the process.
//! The guard reads a message just as the crate will, but allocates nothing. It checks that every
//! element is there, and adds up the memory that decoding will take.

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::DecodeError;
use super::schema::{Kind, Layout, Shape};
use crate::config::Limits;

/// Unknown tagged fields go into a `BTreeMap`, whose first node has room for eleven.
const FIRST_UNKNOWN_TAG_COST: usize = 416;
const NEXT_UNKNOWN_TAG_COST: usize = 104;
/// What an allocator typically adds to each block.
const ALLOCATION_COST: usize = 16;

/// Guards and decodes one message, and advances `bytes` past it.
pub(super) fn decode<M: Decodable>(
    bytes: &mut Bytes,
    layout: &Layout,
    version: i16,
    limits: &Limits,
) -> Result<M, DecodeError> {
    check(bytes, layout, version, limits)?;
    let length = bytes.len();
    M::decode(bytes, version).map_err(|error| DecodeError::Malformed {
        message: layout.name,
        version,
        offset: length - bytes.len(),
        reason: error.to_string(),
    })
}

/// Returns the length of the message at the start of `bytes`.
pub(super) fn check(
    bytes: &[u8],
    layout: &Layout,
    version: i16,
    limits: &Limits,
) -> Result<usize, DecodeError> {
    let message = layout.name;
    if !layout.versions.contains(&version) {
        return Err(DecodeError::UnsupportedVersion { message, version });
    }
    let mut walk = Walk {
        rest: bytes,
        version,
        flexible: layout.is_flexible(version),
        budget: limits.decoded_bytes,
        looked_at: 0,
    };
    let outcome = walk.shape(layout.shape);
    let offset = bytes.len() - walk.rest.len();
    let reason = match outcome {
        Ok(()) => return Ok(offset),
        Err(Fault::OverBudget) => {
            let limit = limits.decoded_bytes;
            return Err(DecodeError::DecodedTooLarge { message, limit });
        }
        Err(Fault::Truncated) => "it ends in the middle of a field",
        Err(Fault::MissingElements) => "an array claims more elements than there are bytes",
        Err(Fault::NegativeLength) => "a length is negative",
        Err(Fault::LongVarint) => "a varint exceeds 32 bits",
        Err(Fault::LongTag) => "a tag exceeds 31 bits",
        Err(Fault::TagSize) => "a tagged field is not the size that it claims",
    };
    Err(DecodeError::Malformed {
        message,
        version,
        offset,
        reason: reason.to_owned(),
    })
}

enum Fault {
    Truncated,
    MissingElements,
    NegativeLength,
    LongVarint,
    LongTag,
    TagSize,
    OverBudget,
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    /// The memory that the rest of the message may take once decoded.
    budget: usize,
    /// Which of the last 64 bytes were read and not skipped. Bit 0 is the latest.
    looked_at: u64,
}

impl Walk<'_> {
    /// Recurses no deeper than the schema nests, whatever the input.
    fn shape(&mut self, shape: &Shape) -> Result<(), Fault> {
        for field in shape.fields {
            if field.is_in(self.version) {
                self.field(field.kind)?;
            }
        }
        if !self.flexible {
            return Ok(());
        }
        match self.varint()? {
            0 => Ok(()),
            count => self.tagged_fields(shape, count),
        }
    }

    #[inline(always)]
    fn field(&mut self, kind: Kind) -> Result<(), Fault> {
        match kind {
            Kind::Fixed(width) => self.skip(width.into()),
            Kind::Text => self.text(),
            Kind::ClassicText => self.classic_text(),
            Kind::Blob => self.length().and_then(|length| self.skip(length)),
            Kind::Numbers(width) => {
                let count = self.array(width.into())?;
                self.skip(count.saturating_mul(width.into()))
            }
            Kind::Texts => (0..self.array(size_of::<StrBytes>())?).try_for_each(|_| self.text()),
            Kind::Structs(shape) => {
                let count = self.array(shape.decoded_size)?;
                self.structs(shape, count)
            }
            Kind::Struct(shape) => self.shape(shape),
            Kind::Optional(shape) => match self.take()? {
                [1] => self.shape(shape),
                _ => Ok(()),
            },
        }
    }

    fn structs(&mut self, shape: &Shape, mut count: usize) -> Result<(), Fault> {
        while count > 0 {
            let (before, budget) = (self.rest, self.budget);
            self.shape(shape)?;
            let (model, cost) = (
                &before[..before.len() - self.rest.len()],
                budget - self.budget,
            );
            let repeats = self.skip_like(model, count - 1);
            self.spend(cost.saturating_mul(repeats))?;
            count -= 1 + repeats;
        }
        Ok(())
    }

    /// Skips up to `most` structs that match `model`, the one just walked, wherever the walk looked.
    /// They would be walked in the same way. The partitions of a topic are usually alike.
    fn skip_like(&mut self, model: &[u8], most: usize) -> usize {
        let size = model.len();
        if !(1..=u64::BITS as usize).contains(&size) {
            return 0;
        }
        let places = self.looked_at & (u64::MAX >> (u64::BITS as usize - size));
        let is_alike = |next: &&[u8]| {
            let mut bits = places;
            while bits != 0 {
                let place = size - 1 - bits.trailing_zeros() as usize;
                if next[place] != model[place] {
                    return false;
                }
                bits &= bits - 1;
            }
            true
        };
        let following = self.rest.chunks_exact(size).take(most);
        let repeats = following.take_while(is_alike).count();
        self.rest = &self.rest[repeats * size..];
        for _ in 0..repeats.min(u64::BITS as usize) {
            self.looked_at = self.looked_at.unbounded_shl(size as u32) | places;
        }
        repeats
    }

    #[cold]
    fn tagged_fields(&mut self, shape: &Shape, count: u32) -> Result<(), Fault> {
        let mut unknown_cost = FIRST_UNKNOWN_TAG_COST;
        for _ in 0..count {
            let tag = self.varint()?;
            // The decoder would make it negative, which the encoder then writes wrongly.
            i32::try_from(tag).map_err(|_| Fault::LongTag)?;
            let size = self.varint()? as usize;
            if let Some(field) = shape.tagged_field(tag, self.version) {
                // The decoder ignores the size of a tag that it knows, so skipping isn't enough.
                let before = self.rest.len();
                self.field(field.kind)?;
                if before - self.rest.len() != size {
                    return Err(Fault::TagSize);
                }
            } else {
                self.skip(size)?;
                self.spend(unknown_cost)?;
                unknown_cost = NEXT_UNKNOWN_TAG_COST;
            }
        }
        Ok(())
    }

    /// Reads an array's count and pays for its elements.
    #[inline(always)]
    fn array(&mut self, element_size: usize) -> Result<usize, Fault> {
        let count = self.length()?;
        if count > self.rest.len() {
            return Err(Fault::MissingElements);
        }
        if count > 0 {
            let elements = count.saturating_mul(element_size);
            self.spend(elements.saturating_add(ALLOCATION_COST))?;
        }
        Ok(count)
    }

    fn text(&mut self) -> Result<(), Fault> {
        if !self.flexible {
            return self.classic_text();
        }
        let length = self.length()?;
        self.skip(length)
    }

    fn classic_text(&mut self) -> Result<(), Fault> {
        let length = null_as_empty(i16::from_be_bytes(self.take()?).into())?;
        self.skip(length)
    }

    /// Null counts as empty: the decoder knows where it is allowed.
    #[inline(always)]
    fn length(&mut self) -> Result<usize, Fault> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            null_as_empty(i32::from_be_bytes(self.take()?))
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u32, Fault> {
        match self.take()? {
            [byte @ ..0x80] => Ok(byte.into()),
            [byte] => self.long_varint(byte),
        }
    }

    #[cold]
    fn long_varint(&mut self, first: u8) -> Result<u32, Fault> {
        let mut value = u64::from(first & 0x7f);
        for shift in [7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Fault::LongVarint);
            }
        }
        Err(Fault::LongVarint)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Fault::Truncated)?;
        self.rest = rest;
        self.looked_at = (self.looked_at << N) | ((1 << N) - 1);
        Ok(*taken)
    }

    fn skip(&mut self, length: usize) -> Result<(), Fault> {
        self.rest = self.rest.get(length..).ok_or(Fault::Truncated)?;
        self.looked_at = self
            .looked_at
            .unbounded_shl(length.min(u64::BITS as usize) as u32);
        Ok(())
    }

    fn spend(&mut self, cost: usize) -> Result<(), Fault> {
        self.budget = self.budget.checked_sub(cost).ok_or(Fault::OverBudget)?;
        Ok(())
    }
}

fn null_as_empty(length: i32) -> Result<usize, Fault> {
    match length {
        -1 => Ok(0),
        _ => usize::try_from(length).map_err(|_| Fault::NegativeLength),
    }
}
