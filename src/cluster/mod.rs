//! The [`Client`]: metadata, routing, the pool, failover and rebootstrap.

// Each part imports only from those above it.
mod topology;

mod failover;

mod pool;

mod request;

mod refresh;

mod client;

#[cfg(feature = "proxy")]
pub(crate) use client::proxied_connection;
pub use client::{Client, ClientBuilder, ConnectionState, Examination, NO_TOPICS, Snapshot};
pub use request::{Channel, Target};
pub use topology::{Broker, LeaderHint, Metadata, Partition, Topic};

pub use crate::connection::{ApiRequest, Reply};
pub use crate::dial::AddressState;
pub use crate::wire::api::Purpose;
