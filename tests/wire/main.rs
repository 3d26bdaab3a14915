//! The decoder, against hostile input, `kafka-protocol`'s encoder and the fuzz targets' checks.

#[allow(
    dead_code,
    unused_imports,
    reason = "some of it serves only to seed the fuzzer"
)]
#[path = "../../fuzz/src/lib.rs"]
mod fuzz;

mod bytes_by_hand;
mod client;
#[cfg(target_os = "linux")]
mod hostile;
mod messages;
mod records;
mod replay;
mod table;
mod zstd;
