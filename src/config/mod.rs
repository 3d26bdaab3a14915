//! Settings: typed, from properties and from the environment.

mod choices;
mod client;
mod consumer;
mod endpoint;
mod error;
mod producer;
mod secret;
mod security;

pub use choices::{
    Acks, Assignor, ClusterChange, Compression, DnsLookup, DnsResolver, GroupProtocol,
    IsolationLevel, OffsetReset, Partitioner, RecoveryStrategy, SaslMechanism, SecurityProtocol,
};
pub use client::{Config, Limits};
pub use consumer::ConsumerConfig;
pub use endpoint::Endpoint;
pub use error::ConfigError;
pub use producer::ProducerConfig;
pub use secret::Secret;
pub use security::{Material, SecurityConfig};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

impl Config {
    /// The default settings, with `bootstrap_servers` such as `a:9092,b:9092`.
    pub fn new(bootstrap_servers: &str) -> Result<Self, ConfigError> {
        let servers = endpoint::ServerList::parse(bootstrap_servers)
            .map_err(|problem| ConfigError::new("bootstrap.servers", problem))?;
        Ok(Self {
            bootstrap_servers: servers.endpoints,
            ..Self::default()
        })
    }
}
