//! TLS and SASL against the test kit. `tests/kafka/security.rs` has the real listeners.

mod certificates;
mod command;
mod dropped;
mod login;
mod mutual;
mod renewal;
mod rotation;
mod secrets;
mod stores;
mod support;
mod transport;
