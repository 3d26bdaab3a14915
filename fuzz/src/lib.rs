//! What each fuzz target asserts, and the inputs that it starts from.
//!
//! `tests/wire` includes this file as a module, so paths here start from `super`, never `crate`.

pub mod batches;
pub mod compose;
pub mod connection;
pub mod frames;
pub mod group;
pub mod memory;
pub mod proxy;
pub mod samples;
#[allow(dead_code, unused_imports, reason = "headers are written by hand")]
#[path = "../../src/wire/schema/mod.rs"]
pub mod schema;
pub mod settings;
pub mod stores;

/// One fuzz target.
pub struct Target {
    /// The name of its binary and of its corpus.
    pub name: &'static str,
    /// Panics if the input shows a bug.
    pub check: fn(&[u8]),
    /// Valid inputs, from our own encoders.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($module:ident),*) => {
        &[$(Target { name: stringify!($module), check: $module::check, seeds: $module::seeds }),*]
    };
}

pub const TARGETS: &[Target] = targets![
    stores, connection, frames, batches, group, settings, compose, proxy
];
