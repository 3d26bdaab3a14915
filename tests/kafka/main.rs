//! Tests against Apache Kafka itself, which show that the fakes elsewhere tell the truth.
//!
//! `tests/kafka/run` fetches Kafka and runs them. Each is marked `#[ignore]`, and fails if it is
//! run without Kafka. Some module names have a meaning to that script:
//!
//! - `every_version` holds the short form, which CI also runs on older brokers.
//! - `since_3` and `since_4` hold tests that are skipped on brokers before that major version.
//! - `service` holds those that are too long for CI, which `tests/kafka/measure` runs.

mod admin;
mod cluster;
mod connect;
mod consumer;
mod doctor;
mod harness;
mod kcat;
mod others;
mod paths;
mod producer;
mod proxy;
mod security;
mod service;
mod soak;
mod support;
mod testkit;
mod transactions;
