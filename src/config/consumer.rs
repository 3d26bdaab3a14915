//! Settings for the consumer.

use std::time::Duration;

use super::role::Refusals;
use super::{Assignor, GroupProtocol, IsolationLevel, MIB, OffsetReset};

/// Settings for the consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerConfig {
    /// The group to join and to commit offsets for.
    pub group_id: Option<String>,
    /// A lasting name for this member, so that a restart causes no rebalance.
    pub group_instance_id: Option<String>,
    /// How the group shares its partitions out.
    pub group_protocol: GroupProtocol,
    /// The broker's assignor to ask for, under [`GroupProtocol::Consumer`].
    pub group_remote_assignor: Option<String>,
    /// The assignors to offer, best first, under [`GroupProtocol::Classic`].
    pub partition_assignment_strategy: Vec<Assignor>,
    /// How long the group keeps a silent member, under [`GroupProtocol::Classic`].
    pub session_timeout: Duration,
    /// The time between heartbeats, under [`GroupProtocol::Classic`].
    pub heartbeat_interval: Duration,
    /// How long the application may go without polling before it leaves the group.
    pub max_poll_interval: Duration,
    /// The most records that one poll returns.
    pub max_poll_records: usize,
    /// Whether offsets are committed without being asked.
    pub enable_auto_commit: bool,
    /// Whether receiving a record is enough for a commit to cover it.
    pub enable_auto_offset_store: bool,
    /// The time between automatic commits.
    pub auto_commit_interval: Duration,
    /// Where reading starts when there is no valid offset.
    pub auto_offset_reset: OffsetReset,
    /// Which records of transactions are read.
    pub isolation_level: IsolationLevel,
    /// Whether each batch's checksum is verified.
    pub check_crcs: bool,
    /// How many bytes a broker waits for before it answers a fetch.
    pub fetch_min_bytes: usize,
    /// The most bytes that one fetch asks for.
    pub fetch_max_bytes: usize,
    /// The most bytes that one fetch asks of one partition.
    pub max_partition_fetch_bytes: usize,
    /// The longest that a broker waits for `fetch_min_bytes`.
    pub fetch_max_wait: Duration,
    /// How many bytes are fetched ahead of the application.
    pub fetch_buffer_bytes: usize,
    /// This consumer's rack, so that brokers can have it read from a replica there.
    pub client_rack: Option<String>,
    /// How long a call such as a commit keeps trying.
    pub default_api_timeout: Duration,

    pub(crate) refusals: Refusals,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            group_id: None,
            group_instance_id: None,
            group_protocol: GroupProtocol::Classic,
            group_remote_assignor: None,
            partition_assignment_strategy: vec![Assignor::Range, Assignor::RoundRobin],
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            max_poll_records: 500,
            enable_auto_commit: true,
            enable_auto_offset_store: true,
            auto_commit_interval: Duration::from_secs(5),
            auto_offset_reset: OffsetReset::Latest,
            isolation_level: IsolationLevel::ReadUncommitted,
            check_crcs: true,
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 * MIB,
            max_partition_fetch_bytes: MIB,
            fetch_max_wait: Duration::from_millis(500),
            fetch_buffer_bytes: 32 * MIB,
            client_rack: None,
            default_api_timeout: Duration::from_secs(60),
            refusals: Refusals::new(),
        }
    }
}
