//! Why a record batch could not be written or read.

use crate::config::Compression;

/// A record batch that is damaged, exceeds a limit, or needs something that this build lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes don't follow the format, in the way described.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    /// The batch has this format version. Versions 0 and 1 date from before Kafka 0.11.
    #[error("the batch is in record format {0}, and only format 2 (Kafka 0.11 on) is supported")]
    UnsupportedFormat(i8),
    /// The batch changed after it was written.
    #[error("the batch is corrupt: its CRC is {computed:#010x}, but it claims {stored:#010x}")]
    #[non_exhaustive]
    Crc {
        /// The checksum in the batch's header.
        stored: u32,
        /// The checksum of its contents.
        computed: u32,
    },
    /// The header names a codec by a number that Kafka doesn't define.
    #[error("the batch is compressed with unknown codec {0}")]
    UnknownCodec(u8),
    /// The crate was built without its `compression` feature.
    #[error("{0} needs redial's `compression` feature, which this build leaves out")]
    CodecDisabled(Compression),
    /// The codec refused the data.
    #[error("{codec} failed on the batch: {reason}")]
    #[non_exhaustive]
    Codec {
        /// The batch's codec.
        codec: Compression,
        /// What it reported.
        reason: String,
    },
    /// The records are larger than `limit.decompressed.bytes`.
    #[error("the batch decompresses to more than limit.decompressed.bytes ({limit})")]
    #[non_exhaustive]
    TooLarge {
        /// The limit in force.
        limit: usize,
    },
}
