//! Reads version 2 of ShareFetch and ShareAcknowledge (KIP-1206, KIP-1222), which kafka-protocol
//! lacks, as version 1. Some clients use share groups only with that version.

use std::ops::Range;

use bytes::Bytes;

pub(super) const NEWEST: i16 = 2;
pub(super) const DECODABLE: i16 = 1;

/// A reply's header with no tags, its throttle time and its error code.
const BEFORE_MESSAGE: usize = 5 + 4 + 2;

/// The body of a ShareFetch request, without ShareAcquireMode and IsRenewAck.
pub(super) fn older_fetch(body: &[u8]) -> Option<Bytes> {
    // They follow the group, the member and six numbers.
    let start = after_text(body, after_text(body, 0)?)? + 6 * 4;
    without(body, start..start + 2)
}

/// A reply to ShareAcknowledge, without AcquisitionLockTimeoutMs.
pub(super) fn older_acknowledgement(reply: &[u8]) -> Option<Bytes> {
    without(reply, lock_timeout(reply)?)
}

/// Puts that field of the `original` back into an older reply.
pub(super) fn newer_acknowledgement(older: &[u8], original: &[u8]) -> Option<Bytes> {
    let (before, after) = older.split_at_checked(lock_timeout(older)?.start)?;
    let field = original.get(lock_timeout(original)?)?;
    Some([before, field, after].concat().into())
}

fn lock_timeout(reply: &[u8]) -> Option<Range<usize>> {
    let start = after_text(reply, BEFORE_MESSAGE).filter(|_| reply[4] == 0)?;
    Some(start..start + 4)
}

fn without(bytes: &[u8], field: Range<usize>) -> Option<Bytes> {
    let (before, after) = (bytes.get(..field.start)?, bytes.get(field.end..)?);
    Some([before, after].concat().into())
}

/// Where the compact string that starts `at` ends.
fn after_text(bytes: &[u8], at: usize) -> Option<usize> {
    let rest = bytes.get(at..)?;
    // A string has at most 32,767 bytes, and so its length three.
    let width = 1 + rest.iter().take(3).position(|byte| *byte < 0x80)?;
    let digits = rest[..width].iter().rev();
    let length = digits.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
    Some(at + width + length.saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_loses_its_two_new_fields() {
        let group = [&[0x81, 1][..], &[b'g'; 128]].concat();
        let start = [&group[..], b"\x02m", &[7; 24]].concat();
        let newer = [&start[..], b"\x01\x01rest"].concat();
        assert_eq!(older_fetch(&newer).unwrap(), [&start[..], b"rest"].concat());
        assert!((0..start.len() + 2).all(|cut| older_fetch(&newer[..cut]).is_none()));
    }

    #[test]
    fn an_acknowledgement_keeps_its_lock_timeout() {
        for message in [&b"\0"[..], b"\x03no"] {
            let frame = |rest: &[u8]| [b"CORR\0TIMEEC", message, rest].concat();
            let newer = frame(b"LOCKb7:9092");
            assert_eq!(older_acknowledgement(&newer).unwrap(), frame(b"b7:9092"));
            let rewritten = newer_acknowledgement(&frame(b"proxy"), &newer);
            assert_eq!(rewritten.unwrap(), frame(b"LOCKproxy"));
            assert!(
                (0..frame(b"LOCK").len()).all(|cut| older_acknowledgement(&newer[..cut]).is_none())
            );
        }
    }
}
