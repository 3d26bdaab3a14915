//! Bounds on what a decoder allocates.

use bytes::Bytes;
use redial::config::Limits;
use redial::wire::DecodeError;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The most that a byte on the wire decodes into. An empty tagged field comes closest.
const DECODED_PER_BYTE: usize = 256;
/// A message's outermost struct, which the guard doesn't count.
const OUTERMOST: usize = 512;
/// An error's text, and the backtrace that `kafka-protocol` takes if `RUST_BACKTRACE` is set.
const ERROR: usize = 32 * KIB;

/// Runs `work`, and returns the most memory that it held at once on this thread.
pub fn peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let mut output = None;
    let usage = allocation_counter::measure(|| output = Some(work()));
    (output.unwrap(), usage.bytes_max as usize)
}

/// Runs `work`, which must never hold more than `bound` bytes.
#[track_caller]
pub fn within<T>(bound: usize, work: impl FnOnce() -> T) -> T {
    let (output, used) = peak(work);
    assert!(used <= bound, "took {used} bytes, of {bound} allowed");
    output
}

/// Decodes a message. Asserts that memory follows the bytes received, and that
/// `limit.decoded.bytes` would have stopped it just short of what it took.
pub fn decode_bounded<T>(
    input: &[u8],
    decode: impl Fn(Bytes, &Limits) -> Result<T, DecodeError>,
) -> Result<T, DecodeError> {
    let input = Bytes::copy_from_slice(input);
    let mut limits = Limits::default();
    let (outcome, used) = peak(|| decode(input.clone(), &limits));
    let bound = input.len() * DECODED_PER_BYTE + if outcome.is_ok() { OUTERMOST } else { ERROR };
    assert!(used <= bound, "{} bytes took {used}", input.len());

    if outcome.is_ok() && used > OUTERMOST {
        limits.decoded_bytes = used - OUTERMOST;
        let refusal = decode(input, &limits);
        assert!(
            matches!(refusal, Err(DecodeError::DecodedTooLarge { .. })),
            "the guard counts less than the {used} bytes that decoding took"
        );
    }
    outcome
}
