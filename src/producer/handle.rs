//! The caller's side of the producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::budget::FlushId;
use super::error::Cause;
use super::sender::Sender;
use super::shared::{Shared, Waiting};
use super::transaction::Transactions;
use super::{Delivery, ProduceError, ProducerStats, Record};
use crate::Client;
use crate::config::ProducerConfig;

/// Batches records, and sends each batch to its partition's leader until it has a result.
///
/// Clones are cheap, and share one buffer. When the last is dropped, queued records are still sent
/// for as long as the runtime lives; [`close`](Self::close) waits for them.
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

struct Handle {
    client: Client,
    shared: Arc<Shared>,
    /// Lines up the callers that wait for memory, so that a large record gets its turn.
    turnstile: tokio::sync::Mutex<()>,
    /// What every send gets, if a setting can't be honoured.
    refusal: Option<ProduceError>,
}

impl Producer {
    /// Starts a producer with the client's settings. It connects when it has a record to send.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(client: &Client) -> Self {
        Self::start(client, Shared::new(client, client.config().clone()), None)
    }

    /// Like [`new`](Self::new), with other settings: other `acks` or another codec on one client, say.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn with_config(client: &Client, config: ProducerConfig) -> crate::Result<Self> {
        let shared = Shared::with_config(client, config)?;
        Ok(Self::start(client, shared, None))
    }

    pub(super) fn start(
        client: &Client,
        shared: Arc<Shared>,
        transactions: Option<Arc<Transactions>>,
    ) -> Self {
        let refusal = shared.config.producer.check_send().err();
        let refusal = refusal.filter(|_| transactions.is_none());
        tokio::spawn(Sender::new(client, Arc::clone(&shared), transactions).run());
        Self(Arc::new(Handle {
            client: client.clone(),
            shared,
            turnstile: Default::default(),
            refusal: refusal.map(|it| ProduceError::new(Cause::Client(it.into()), false)),
        }))
    }

    /// Queues a record, and returns a future for its result.
    ///
    /// This waits only if `buffer.memory` is full, and then for `max.block.ms` at most. Records of
    /// one partition are written in the order that they were queued.
    ///
    /// If it fails, or is dropped before it completes, the record was not queued.
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery, ProduceError> {
        // Without this, a loop of sends would keep the sender off a single thread.
        tokio::task::coop::consume_budget().await;
        match self.append(&record, false)? {
            Some(delivery) => Ok(delivery),
            None => Box::pin(self.wait_and_append(&record)).await,
        }
    }

    /// As [`send`](Self::send), but fails at once if the buffer is full. Any thread may call it.
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery, ProduceError> {
        self.append(&record, false)?.ok_or_else(|| {
            // The caller won't wait, so the buffer shouldn't either.
            self.hurry();
            self.buffer_full(None)
        })
    }

    /// Sends the queued records without lingering, and waits until each has its result.
    ///
    /// That takes `delivery.timeout.ms` at most. Failures are reported by each [`Delivery`].
    /// Dropping the future ends only the wait.
    pub async fn flush(&self) {
        let flush_id = self.hurry();
        self.0.shared.budget.settled(flush_id).await;
    }

    /// Refuses further records, flushes, and closes the producer's connections. The client stays
    /// open. Dropping the future ends only the wait.
    pub async fn close(&self) {
        self.0.shared.close();
        self.0.shared.sender_ended.cancelled().await;
    }

    /// The producer's counts, and what it has queued.
    pub fn stats(&self) -> ProducerStats {
        self.0.shared.stats()
    }

    fn append(
        &self,
        record: &Record<'_>,
        has_turn: bool,
    ) -> Result<Option<Delivery>, ProduceError> {
        if let Some(refusal) = &self.0.refusal {
            return Err(refusal.clone());
        }
        let (shared, now) = (&self.0.shared, Instant::now());
        let mut buffer = shared.buffer.lock();
        let (appended, alert) = (buffer.append(record, now, has_turn), buffer.take_alert());
        drop(buffer);
        if alert {
            shared.wake_sender.notify_one();
        }
        appended.map_err(|cause| ProduceError::new(cause, false))
    }

    async fn wait_and_append(&self, record: &Record<'_>) -> Result<Delivery, ProduceError> {
        let _waiting = Waiting::start(&self.0.shared);
        let append = async {
            let _turn = self.0.turnstile.lock().await;
            loop {
                let released = self.0.shared.budget.released();
                if let Some(delivery) = self.append(record, true)? {
                    return Ok(delivery);
                }
                released.await;
            }
        };
        let max_block = self.0.shared.config.producer.max_block;
        timeout(max_block, append).await.unwrap_or_else(|_| {
            self.hurry();
            Err(self.buffer_full(Some(max_block)))
        })
    }

    fn hurry(&self) -> FlushId {
        let flush_id = self.0.shared.buffer.lock().flush();
        self.0.shared.wake_sender.notify_one();
        flush_id
    }

    fn buffer_full(&self, waited: Option<Duration>) -> ProduceError {
        let trouble = self.0.client.last_error().map(Cause::Client).map(Box::new);
        ProduceError::new(Cause::BufferFull(waited, trouble), false)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.close();
    }
}
