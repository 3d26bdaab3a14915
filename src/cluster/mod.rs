//! The [`Client`]: metadata, routing, the pool, failover and rebootstrap.

mod budget;
mod builder;
mod cache;
mod channel;
mod client;
mod coordinator;
mod errands;
mod hedge;
mod history;
mod inquiry;
mod inspect;
mod metadata;
mod pool;
mod refresh;
mod repeat;
mod routing;
mod serve;
mod shared;
mod slot;
mod strikes;
mod supervisor;
mod target;
mod verdict;

pub use builder::ClientBuilder;
pub use channel::Channel;
pub use client::{Client, NO_TOPICS};
pub use inspect::{ConnectionState, Examination, Snapshot};
pub use metadata::{Broker, LeaderHint, Metadata, Partition, Topic};
pub use target::{Purpose, Target};

pub use crate::connection::{ApiRequest, Reply};
pub use crate::dial::AddressState;
