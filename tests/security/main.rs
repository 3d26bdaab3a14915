//! TLS and SASL against the test kit. `tests/kafka/security.rs` has the real listeners.

mod certificates;
mod command;
mod dropped;
mod iam;
mod login;
mod mutual;
mod oauth;
mod renewal;
mod rotation;
mod routes;
mod secrets;
mod stores;
mod support;
mod transport;
