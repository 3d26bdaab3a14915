//! What callers and the sender share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::ProducerStats;
use super::budget::MemoryBudget;
use super::buffer::Buffer;
use crate::config::ProducerConfig;
use crate::{Client, Config};

pub(super) struct Shared {
    /// The client's, with this producer's own.
    pub config: Config,
    pub stats: Mutex<ProducerStats>,
    pub buffer: Mutex<Buffer>,
    pub budget: Arc<MemoryBudget>,
    pub wake_sender: Notify,
    pub sender_ended: CancellationToken,
}

impl Shared {
    pub fn new(client: &Client, config: Config) -> Arc<Self> {
        let budget = MemoryBudget::new(config.producer.buffer_memory);
        let buffer = Buffer::new(
            config.producer.clone(),
            Arc::clone(&budget),
            client.random(),
        );
        Arc::new(Self {
            config,
            stats: Mutex::default(),
            buffer: Mutex::new(buffer),
            budget,
            wake_sender: Notify::new(),
            sender_ended: CancellationToken::new(),
        })
    }

    pub fn with_config(client: &Client, config: ProducerConfig) -> crate::Result<Arc<Self>> {
        let mut whole = client.config().clone();
        whole.producer = config;
        whole.validate()?;
        Ok(Self::new(client, whole))
    }

    pub fn stats(&self) -> ProducerStats {
        let mut stats = *self.stats.lock();
        (stats.queued_batches, stats.queued_bytes) = self.budget.used();
        stats
    }

    pub fn close(&self) {
        self.buffer.lock().is_closed = true;
        self.wake_sender.notify_one();
    }
}

/// While a caller waits for memory, no batch lingers and no later caller takes any.
pub(super) struct Waiting<'a>(&'a Shared);

impl<'a> Waiting<'a> {
    pub fn start(shared: &'a Shared) -> Self {
        shared.buffer.lock().waiting += 1;
        shared.wake_sender.notify_one();
        Self(shared)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.buffer.lock().waiting -= 1;
    }
}
