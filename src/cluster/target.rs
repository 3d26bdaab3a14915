//! Where a request goes, and over which connection.

use kafka_protocol::messages::ApiKey;

/// The broker that a request is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Whichever broker answers.
    Any,
    /// The broker with this id.
    Broker(i32),
    /// The leader of this topic and partition.
    Leader(String, i32),
    /// The coordinator of this group.
    Coordinator(String),
}

impl Target {
    /// The leader of a partition.
    pub fn leader(topic: impl Into<String>, partition: i32) -> Self {
        Self::Leader(topic.into(), partition)
    }

    /// The coordinator of a group.
    pub fn coordinator(group: impl Into<String>) -> Self {
        Self::Coordinator(group.into())
    }
}

/// What a connection carries.
///
/// A broker serves one request at a time on each connection, so those that wait are kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// Produce.
    Produce,
    /// Fetch.
    Fetch,
    /// JoinGroup and SyncGroup, which last as long as a rebalance.
    Rebalance,
    /// Heartbeats and offsets.
    Group,
    /// Everything else.
    General,
    /// Metadata, while the usual connection for it is suspect.
    Standby,
}

impl Purpose {
    pub(super) fn of(api_key: i16) -> Self {
        use ApiKey::*;
        match ApiKey::try_from(api_key) {
            Ok(Produce) => Self::Produce,
            Ok(Fetch | ShareFetch) => Self::Fetch,
            Ok(JoinGroup | SyncGroup) => Self::Rebalance,
            Ok(Heartbeat | ConsumerGroupHeartbeat | LeaveGroup | OffsetCommit | OffsetFetch) => {
                Self::Group
            }
            _ => Self::General,
        }
    }
}
