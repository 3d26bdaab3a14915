//! A Kafka client that tries every address of a host.

mod tasks;
mod text;

pub mod config;
pub mod dns;
pub mod net;
pub mod wire;

pub mod security;

pub mod diagnostics;

mod connection;
mod dial;

pub mod cluster;

pub mod consumer;
pub mod doctor;
pub mod producer;
#[cfg(feature = "testkit")]
pub mod testkit;

pub use cluster::{Client, ClientBuilder, NO_TOPICS, Target};
pub use config::Config;
pub use diagnostics::{Error, ErrorKind, Result};
pub use kafka_protocol as protocol;
pub use text::Printable;

/// The future that a [`dns::Resolver`] or a [`net::Connector`] returns.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
