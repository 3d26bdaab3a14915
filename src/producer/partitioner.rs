//! Maps a key to a partition, exactly as other clients do.

use crate::config::Partitioner;

/// The hash whose remainder is the partition, or `None` if the record may go to any.
pub(super) fn hash(partitioner: Partitioner, key: Option<&[u8]>) -> Option<u32> {
    let key = key?;
    match partitioner {
        Partitioner::Murmur2 => Some(murmur2(key) & 0x7fff_ffff),
        // librdkafka takes an empty key for none.
        Partitioner::Crc32 => (!key.is_empty()).then(|| crc32fast::hash(key)),
    }
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;

    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, byte| (word << 8) | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_what_java_gives() {
        let hashes = ["21", "abc", "foobar"].map(|key| murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, 479_470_107, -790_332_482]);
    }

    #[test]
    fn only_crc32_takes_an_empty_key_for_none() {
        assert!(hash(Partitioner::Murmur2, Some(b"")).is_some());
        assert_eq!(hash(Partitioner::Murmur2, None), None);
        assert_eq!(hash(Partitioner::Crc32, Some(b"")), None);
        assert_eq!(
            hash(Partitioner::Crc32, Some(b"123456789")),
            Some(0xcbf4_3926)
        );
    }
}
