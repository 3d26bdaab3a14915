//! The test kit itself, mostly over bare connections, so that the client can hide no fault of it.

#![cfg(feature = "testkit")]

mod addresses;
mod client;
mod cluster;
#[cfg(feature = "cli")]
mod demo;
mod dns;
mod fidelity;
mod groups;
mod incremental;
mod intercept;
mod logins;
mod logs;
mod quotas;
mod script;
mod support;
mod tcp;
