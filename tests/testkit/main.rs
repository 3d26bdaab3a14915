//! The test kit itself, over bare connections, so that no fault of the client can hide one here.

mod addresses;
mod cluster;
mod dns;
mod fidelity;
mod groups;
mod intercept;
mod logs;
mod script;
mod support;
mod tcp;
