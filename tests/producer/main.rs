//! The producer against the test kit, in virtual time, and `redial produce` on loopback.

#![cfg(feature = "testkit")]

mod batching;
mod chaos;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod command;
mod compressing;
mod failover;
mod lifecycle;
#[cfg(target_os = "linux")]
mod memory;
mod records;
mod recreated;
mod refusals;
mod rig;
mod spreading;
