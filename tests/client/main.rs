//! The connection layer, on the test kit. Most tests run in virtual time, so their times are exact.

#![cfg(feature = "testkit")]

mod calm;
mod dialling;
mod explaining;
mod failover;
mod hedging;
mod identity;
mod lifecycle;
#[cfg(target_os = "linux")]
mod name_servers;
mod names;
mod own_faults;
mod panics;
mod pipeline;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod probe;
mod probes;
mod recovery;
mod routing;
#[cfg(target_os = "linux")]
mod sockets;
mod support;
mod watching;
