//! The proxy: in memory with the test kit, and as a command on loopback.

#![cfg(feature = "cli")]

mod addresses;
#[cfg(target_os = "linux")]
mod command;
mod failover;
mod limits;
mod passing;
mod pipes;
mod rig;
