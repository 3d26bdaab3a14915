//! The doctors: every code has a test that raises it, and a near miss that does not.

#![cfg(feature = "cli")]

mod cluster;
mod command;
mod connect;
