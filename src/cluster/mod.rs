//! The [`Client`]: metadata, routing, the pool, failover and rebootstrap.

mod builder;
mod channel;
mod client;
mod coordinator;
mod hedge;
mod inquiry;
mod metadata;
mod pool;
mod refresh;
mod repeat;
mod routes;
mod routing;
mod serve;
mod shared;
mod slot;
mod snapshot;
mod supervisor;
mod target;
mod verdict;

pub use builder::ClientBuilder;
pub use channel::Channel;
pub use client::{Client, NO_TOPICS};
pub use metadata::{Broker, Metadata, Partition, Topic};
pub use snapshot::{ConnectionState, Examination, Snapshot};
pub use target::{Purpose, Target};

pub use crate::connection::{ApiRequest, Reply};
pub use crate::dial::AddressState;
