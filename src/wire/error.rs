//! Why a message could not be written or read.

/// A message that can't be written, usually because it sets a field that its version lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("can't encode {message} v{version}: {reason}")]
pub struct EncodeError {
    pub(super) message: &'static str,
    pub(super) version: i16,
    pub(super) reason: String,
}

/// Bytes that are not the message they should be, or that exceed a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// No API has this key.
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    /// The version is outside [`supported_versions`](super::supported_versions).
    #[error("{message} v{version} is not supported")]
    #[non_exhaustive]
    UnsupportedVersion {
        /// The name of the message, such as `FetchResponse`.
        message: &'static str,
        /// The version asked for.
        version: i16,
    },
    /// The bytes don't follow the message's layout.
    #[error("{message} v{version} is malformed at byte {offset}: {reason}")]
    #[non_exhaustive]
    Malformed {
        /// The name of the message, such as `FetchResponse`.
        message: &'static str,
        /// The version it was read as.
        version: i16,
        /// How far into the message reading got.
        offset: usize,
        /// What is wrong there.
        reason: String,
    },
    /// The frame is longer than `limit.frame.bytes`.
    #[error("a frame of {size} bytes exceeds limit.frame.bytes ({limit})")]
    #[non_exhaustive]
    FrameTooLarge {
        /// The length of the frame.
        size: usize,
        /// The limit in force.
        limit: usize,
    },
    /// Decoding would take more memory than `limit.decoded.bytes`.
    #[error("decoding this {message} would exceed limit.decoded.bytes ({limit})")]
    #[non_exhaustive]
    DecodedTooLarge {
        /// The name of the message, such as `FetchResponse`.
        message: &'static str,
        /// The limit in force.
        limit: usize,
    },
}
