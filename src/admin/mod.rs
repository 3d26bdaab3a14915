//! Looks after topics, configs, groups and ACLs.
//!
//! ```no_run
//! use redial::admin::{Admin, NewTopic};
//! use redial::{Client, Config};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let admin = Admin::new(&Client::connect(Config::new("kafka.example.com:9092")?).await?);
//! let topics = [NewTopic::new("orders").partitions(6), NewTopic::new("refunds")];
//! for (name, result) in admin.create_topics(topics).await {
//!     match result {
//!         Ok(()) => println!("created {name}"),
//!         Err(error) => println!("{name}: {error}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod acls;
mod anyone;
mod configs;
mod dispatch;
mod error;
mod groups;
mod offsets;
mod partitions;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

pub use acls::{Acl, AclFilter, Operation, Pattern, Permission, ResourceKind};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use error::{AdminError, AdminErrorKind};
pub use groups::{Group, GroupSummary, Member};
pub use topics::{NewTopic, Topic};

use crate::cluster::Broker;
use crate::{Client, NO_TOPICS};

/// One result for each item of a call, so that a failure hides no success.
pub type Results<K, T> = BTreeMap<K, Result<T, AdminError>>;

/// Makes admin calls, with the failover of its [`Client`]. Clones are cheap.
///
/// A call sends each broker one request for all its items, and follows leaders and coordinators
/// that move. A broker that can't be reached within `request.timeout.ms` fails only its own items.
///
/// A write that may have reached a broker is not sent again: its error
/// [says so](AdminError::maybe_applied). Dropping a write's future leaves the same doubt.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
    /// The broker that answered when the usual connection to any broker did not.
    stand_in: Arc<Mutex<Option<i32>>>,
}

/// A cluster, as one of its brokers sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cluster {
    /// Its id.
    pub id: Option<String>,
    /// The controller under ZooKeeper. KRaft names any broker here.
    pub controller: Option<i32>,
    /// The live brokers, by id.
    pub brokers: Vec<Broker>,
}

impl Admin {
    /// It has connections of its own, so that a slow call holds up no producer or consumer.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.dedicated(),
            stand_in: Arc::default(),
        }
    }

    /// The cluster's id and its brokers, as they are now.
    pub async fn describe_cluster(&self) -> Result<Cluster, AdminError> {
        let metadata = self.client.refresh_metadata(NO_TOPICS).await?;
        Ok(Cluster {
            id: metadata.cluster_id.clone(),
            controller: metadata.controller,
            brokers: metadata.brokers().to_vec(),
        })
    }

    /// How long a request lets its broker wait.
    fn timeout_ms(&self) -> i32 {
        let timeout = self.client.config().request_timeout;
        timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }
}

fn names(names: impl IntoIterator<Item: AsRef<str>>) -> BTreeSet<String> {
    names.into_iter().map(|it| it.as_ref().to_owned()).collect()
}

/// Text as any of the protocol's types of string.
fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
