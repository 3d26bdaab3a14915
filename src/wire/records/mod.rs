//! Record batches: what a Produce request carries and a Fetch response returns.
//!
//! ```
//! use redial::config::{Compression, Limits};
//! use redial::wire::records::{BatchBuilder, Batches};
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(1_700_000_000_000, Some(b"key"), Some(b"value"), []);
//! let bytes = builder.finish(Compression::None)?.into_bytes();
//!
//! for batch in Batches::new(bytes) {
//!     let batch = batch?;
//!     batch.verify_crc()?;
//!     for record in &batch.records(&Limits::default())? {
//!         assert_eq!(record.value, Some(&b"value"[..]));
//!     }
//! }
//! # Ok::<(), redial::wire::records::BatchError>(())
//! ```
//!
//! This is format version 2, which Kafka has written since 0.11. `kafka-protocol` has a codec too,
//! but it drops repeated header keys, ignores log-append time and trusts counts on the wire.

mod batch;
mod builder;
#[cfg(feature = "compression")]
mod codec;
mod error;
mod header;
mod record;

pub use batch::{Batch, Batches};
pub use builder::BatchBuilder;
pub use error::BatchError;
pub use header::BatchHeader;
pub use record::{Header, Headers, Iter, Marker, Record, Records};

/// Shrinking in place would have glibc map and clear fresh pages for every large batch.
fn fitted(mut bytes: Vec<u8>) -> Vec<u8> {
    // A copy doubles the memory for a moment.
    const LARGEST_COPY: usize = 16 << 20;
    if bytes.len() < bytes.capacity() && bytes.len() <= LARGEST_COPY {
        return bytes.as_slice().to_vec();
    }
    bytes.shrink_to_fit();
    bytes
}

#[cfg(not(feature = "compression"))]
mod codec {
    use super::BatchError;
    use crate::config::Compression;

    pub fn compress(codec: Compression, _: &[u8], _: &mut Vec<u8>) -> Result<(), BatchError> {
        Err(BatchError::CodecDisabled(codec))
    }

    pub fn decompress(codec: Compression, _: &[u8], _: usize) -> Result<Vec<u8>, BatchError> {
        Err(BatchError::CodecDisabled(codec))
    }
}
