//! Kafka's messages and record batches, to and from bytes.
//!
//! The client does all this for you. Use this module to read a capture, to fuzz the decoder, or to
//! write a fake broker. Everything here is safe on hostile input: it returns an error, and takes no
//! more memory than the [`Limits`](crate::config::Limits) allow, apart from a codec's own buffers.

mod any;
pub(crate) mod api;
mod error;
mod frame;
pub mod group;
mod guard;
pub(crate) mod handshake;
mod outgoing;
pub mod records;
mod schema;
mod varint;

pub use any::AnyResponse;
pub use error::{DecodeError, EncodeError};
#[cfg(feature = "proxy")]
pub(crate) use frame::request_name;
pub use frame::{
    decode_request, decode_request_header, decode_response, encode_request, encode_response,
    supported_versions,
};
pub(crate) use outgoing::Outgoing;
