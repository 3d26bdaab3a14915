//! Settings: typed, by name, from files and from the environment.
//!
//! ```
//! use std::time::Duration;
//! use redial::Config;
//!
//! let mut config = Config::new("a.example:9092,b.example")?.with("compression.type", "lz4")?;
//! config.request_timeout = Duration::from_secs(10);
//! assert_eq!(config.get("request.timeout.ms").unwrap().value, "10000");
//! # Ok::<(), redial::config::ConfigError>(())
//! ```
//!
//! Names and meanings are those of Java's client, with librdkafka's names as aliases. A [`Loader`]
//! reads the files and variables that those clients read.

pub mod syntax;

mod address_map;
mod choices;
mod client;
mod consumer;
mod endpoint;
mod environment;
mod error;
mod foreign;
mod jaas;
mod loader;
mod login;
mod origin;
mod producer;
mod provenance;
mod proxy_url;
mod role;
mod secret;
mod security;
mod set;
mod table;
mod text;
mod token_endpoint;
mod validate;

pub use address_map::AddressMap;
pub use choices::{
    Acks, Assignor, ClusterChange, Compression, DnsLookup, DnsResolver, GroupProtocol,
    IsolationLevel, OffsetReset, Partitioner, RecoveryStrategy, SaslMechanism, SecurityProtocol,
    TlsVersion, TokenMethod,
};
pub use client::{Config, Limits};
pub use consumer::ConsumerConfig;
pub use endpoint::Endpoint;
pub use error::{ConfigError, Warning};
#[doc(hidden)]
pub use foreign::removed_property;
pub use loader::Loader;
pub use login::{AwsConfig, KerberosConfig, OAuthConfig};
pub use origin::Origin;
pub use producer::ProducerConfig;
pub use provenance::Setting;
pub(crate) use proxy_url::ProxyScheme;
pub use proxy_url::ProxyUrl;
pub use role::Role;
pub use secret::Secret;
pub use security::{Material, SecurityConfig};
pub use token_endpoint::TokenEndpoint;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
