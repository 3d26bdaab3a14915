//! Settings for the producer.

use std::time::Duration;

use super::role::Refusals;
use super::{Acks, Compression, KIB, MIB, Partitioner};

/// Settings for the producer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerConfig {
    /// Who must have a record before it counts as delivered.
    pub acks: Acks,
    /// Whether brokers discard resent batches. See [`idempotent`](Self::idempotent).
    pub enable_idempotence: Option<bool>,
    /// How many times a batch may be sent again.
    pub retries: u32,
    /// How long a batch waits for more records.
    pub linger: Duration,
    /// The size in bytes at which a batch is full.
    pub batch_size: usize,
    /// How many bytes of undelivered records are held.
    pub buffer_memory: usize,
    /// How long a send waits for room in the buffer, and a record for a missing topic.
    pub max_block: Duration,
    /// The size in bytes of the largest request, and so of the largest record.
    pub max_request_size: usize,
    /// How long a record may take to be delivered, with every retry.
    pub delivery_timeout: Duration,
    /// The codec for batches.
    pub compression_type: Compression,
    /// The hash that maps a key to a partition.
    pub partitioner: Partitioner,
    /// A lasting name for a producer that writes in transactions.
    pub transactional_id: Option<String>,
    /// How long after its first write the broker aborts a transaction.
    pub transaction_timeout: Duration,

    pub(crate) refusals: Refusals,
}

impl ProducerConfig {
    /// Whether idempotence is on. Left unset, it is unless `acks` or `retries` rules it out.
    pub fn idempotent(&self) -> bool {
        self.enable_idempotence
            .unwrap_or(self.acks == Acks::All && self.retries > 0)
    }
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            enable_idempotence: None,
            retries: i32::MAX as u32,
            linger: Duration::from_millis(5),
            batch_size: 256 * KIB,
            buffer_memory: 32 * MIB,
            max_block: Duration::from_secs(60),
            max_request_size: MIB,
            delivery_timeout: Duration::from_secs(120),
            compression_type: Compression::None,
            partitioner: Partitioner::Murmur2,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            refusals: Refusals::new(),
        }
    }
}
