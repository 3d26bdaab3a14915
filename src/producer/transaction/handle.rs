//! The caller's side of transactions.

use std::fmt;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::coordinator::Coordinator;
use super::state::{End, Phase, Protocol, State, Transactions};
use super::{Remedy, TransactionError, task};
use crate::Client;
use crate::config::ProducerConfig;
use crate::consumer::{self, GroupOffsets};
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::producer::shared::Shared;
use crate::producer::{Delivery, ProduceError, ProduceErrorKind, Producer, ProducerStats, Record};

/// Writes records in transactions, one at a time. A `read_committed` consumer gets all the records
/// of a transaction, or none.
///
/// ```no_run
/// use redial::producer::{Record, TransactionalProducer};
/// use redial::{Client, Config};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let config = Config::new("kafka.example.com:9092")?.with("transactional.id", "bank-1")?;
/// let mut producer = TransactionalProducer::new(&Client::new(config)?)?;
/// let transaction = producer.begin().await?;
/// transaction.send(Record::to("debits").value("17")).await?;
/// transaction.send(Record::to("credits").value("17")).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
pub struct TransactionalProducer {
    producer: Producer,
    coordinator: Coordinator,
    task: JoinHandle<()>,
    /// Whether a consumer's offsets have been checked since the older producers were fenced.
    has_checked_offsets: bool,
}

impl TransactionalProducer {
    /// Starts a producer with the client's settings, which must have a `transactional.id`.
    ///
    /// It connects at once, to fence any older producer with that id and abort its transaction.
    /// That is done when the first [`begin`](Self::begin) returns.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(client: &Client) -> crate::Result<Self> {
        Self::with_config(client, client.config().producer.clone())
    }

    /// Like [`new`](Self::new), with other settings: another `transactional.id` on one client, say.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn with_config(client: &Client, config: ProducerConfig) -> crate::Result<Self> {
        let shared = Shared::with_config(client, config)?;
        shared.config.producer.check_transactions()?;
        let transactions = Transactions::new(Arc::clone(&shared));
        let coordinator = Coordinator {
            client: client.dedicated(),
            transactions: Arc::clone(&transactions),
        };
        Ok(Self {
            producer: Producer::start(client, shared, Some(transactions)),
            task: tokio::spawn(task::run(coordinator.clone())),
            coordinator,
            has_checked_offsets: false,
        })
    }

    /// Begins a transaction. The brokers hear of it with its first record.
    ///
    /// It waits only while the producer starts or the last transaction is being ended, and then for
    /// `max.block.ms` at most. Cancel-safe.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, TransactionError> {
        let producer_id = self.open().await?;
        Ok(Transaction {
            producer: self,
            producer_id,
            input: Input::default(),
        })
    }

    /// Begins a transaction that turns a consumer's records into others exactly once.
    ///
    /// Its commit also stores the consumer's offsets, past every record received so far. If it ends
    /// in any other way, the consumer goes back to the first of those records, so drop the records that you
    /// still hold: they come again. So they do if this call is cancelled, or says to abort.
    ///
    /// The consumer needs a `group.id` and `enable.auto.commit=false`. Under
    /// `enable.auto.offset.store=false`, the offsets cover what has been acknowledged.
    pub async fn begin_with(
        &mut self,
        consumer: &consumer::Handle,
    ) -> Result<Transaction<'_>, TransactionError> {
        let unfit =
            |it| TransactionError::new(Cause::Client(crate::Error::from(it)), Remedy::GiveUp);
        consumer.check_transactions().map_err(unfit)?;
        let mut input = Input {
            consumer: Some(consumer.clone()),
            in_doubt: None,
        };
        let producer_id = self.open_with(consumer).await.map_err(|mut error| {
            if input.rewind() && error.remedy == Remedy::Retry {
                error.remedy = Remedy::Abort;
            }
            error
        })?;
        Ok(Transaction {
            producer: self,
            producer_id,
            input,
        })
    }

    /// Waits again, up to `max.block.ms`, to learn whether the last transaction was committed.
    ///
    /// Call it when [`commit`](Transaction::commit) said to retry, or was cancelled. The producer
    /// has gone on asking meanwhile. Cancel-safe.
    pub async fn retry_commit(&mut self) -> Result<(), TransactionError> {
        self.transactions().end(End::Abort);
        let outcome = self.wait(|state| state.outcome.clone()).await;
        outcome.map_err(|mut error| {
            error.maybe_committed |= error.remedy == Remedy::Retry;
            error
        })
    }

    /// Waits up to `max.block.ms` for the last transaction to end, and closes the producer's
    /// connections. The client stays open. Dropping the future ends only the wait.
    pub async fn close(mut self) {
        self.stop();
        // It fails only if the runtime is ending.
        let _ = (&mut self.task).await;
        self.producer.close().await;
    }

    /// The producer's counts, and what it has queued.
    pub fn stats(&self) -> ProducerStats {
        self.producer.stats()
    }

    fn transactions(&self) -> &Transactions {
        &self.coordinator.transactions
    }

    async fn open(&self) -> Result<ProducerId, TransactionError> {
        let producer_id = self.ready().await?;
        self.transactions().lock().phase = Phase::Open(producer_id);
        Ok(producer_id)
    }

    async fn open_with(
        &mut self,
        consumer: &consumer::Handle,
    ) -> Result<ProducerId, TransactionError> {
        if !self.has_checked_offsets {
            self.ready().await?;
            let is_overtaken = consumer.catch_up_with_group().await.map_err(|error| {
                let remedy = if error.is_fatal() {
                    Remedy::GiveUp
                } else {
                    Remedy::Retry
                };
                TransactionError::new(Cause::Offsets(error), remedy)
            })?;
            self.has_checked_offsets = true;
            if is_overtaken {
                let reason = "an older producer has committed the records that were received";
                return Err(TransactionError::new(
                    Cause::Overtaken(reason.into()),
                    Remedy::Abort,
                ));
            }
        }
        self.open().await
    }

    /// Aborts the open transaction, if there is one, and waits until another can begin.
    async fn ready(&self) -> Result<ProducerId, TransactionError> {
        self.transactions().end(End::Abort);
        let ready = self.wait(|state| match &state.phase {
            Phase::Ready(producer_id) => Some(Ok(*producer_id)),
            Phase::Stopped(error) => Some(Err(error.clone())),
            _ => None,
        });
        ready.await
    }

    async fn wait<T>(
        &self,
        look: impl FnMut(&mut State) -> Option<Result<T, TransactionError>>,
    ) -> Result<T, TransactionError> {
        let found = self.in_time(self.transactions().until(look)).await;
        found.map_err(|cause| TransactionError::new(cause, Remedy::Retry))?
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Cause> {
        let limit = self.transactions().config().max_block;
        timeout(limit, work).await.map_err(|_| {
            let unreachable = || self.coordinator.client.last_error().map(Cause::Client);
            let trouble = self.transactions().lock().trouble.clone();
            Cause::Unfinished(limit, trouble.or_else(unreachable).map(Box::new))
        })
    }

    fn stop(&self) {
        self.transactions().end(End::Abort);
        self.transactions().update(|state| state.is_closed = true);
    }
}

impl Drop for TransactionalProducer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("transactional_id", &self.transactions().id.as_str())
            .finish_non_exhaustive()
    }
}

/// An open transaction.
///
/// Dropping it aborts it in the background, so an early return or a panic commits nothing. If the
/// program ends first, the broker aborts it when its `transactional.id` is next used, or after
/// `transaction.timeout.ms`. Until then it holds up `read_committed` consumers.
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    producer: &'a mut TransactionalProducer,
    producer_id: ProducerId,
    input: Input,
}

/// The consumer of a transaction, which is rewound unless it has been taken out.
#[derive(Default)]
struct Input {
    consumer: Option<consumer::Handle>,
    /// Its offsets, while their commit has no outcome.
    in_doubt: Option<GroupOffsets>,
}

impl Input {
    fn rewind(&mut self) -> bool {
        (self.consumer.take()).is_some_and(|it| it.rewind(self.in_doubt.as_ref()))
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.rewind();
    }
}

impl Transaction<'_> {
    /// Queues a record, as [`Producer::send`] does.
    ///
    /// The delivery need not be awaited: if any record fails, so does the commit. Its receipt says
    /// only that the record is written, and not that it is committed.
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery, TransactionError> {
        self.producer.transactions().check()?;
        let queued = self.producer.producer.send(record).await;
        queued.map_err(|error| self.refuse(&error))
    }

    /// As [`send`](Self::send), but says at once to retry if the buffer is full.
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery, TransactionError> {
        self.producer.transactions().check()?;
        let queued = self.producer.producer.try_send(record);
        queued.map_err(|error| self.refuse(&error))
    }

    /// Sends the queued records without lingering, and waits until they are written. Cancel-safe.
    pub async fn flush(&self) -> Result<(), TransactionError> {
        self.producer.producer.flush().await;
        self.producer.transactions().check()
    }

    /// Flushes, sends the consumer's offsets if there is one, and commits.
    ///
    /// Records get `delivery.timeout.ms`, and each step after them `max.block.ms`. Unless an error
    /// says that it [may have been committed](TransactionError::maybe_committed), the transaction
    /// is aborted. If this is cancelled, either may happen, and
    /// [`retry_commit`](TransactionalProducer::retry_commit) tells which.
    pub async fn commit(mut self) -> Result<(), TransactionError> {
        self.input.in_doubt = match self.prepare().await {
            Ok(offsets) => offsets,
            Err(error) => {
                // A fence is the deeper cause, and only the coordinator can tell of one.
                let fence = self.abort().await.err();
                return Err((fence.filter(|it| it.remedy == Remedy::GiveUp)).unwrap_or(error));
            }
        };
        self.producer.transactions().end(End::Commit);
        let outcome = self.producer.retry_commit().await;
        let is_known = !outcome.as_ref().is_err_and(|it| it.maybe_committed);
        if let Some(offsets) = self.input.in_doubt.take_if(|_| is_known)
            && let Some(consumer) = self.input.consumer.take_if(|_| outcome.is_ok())
        {
            consumer.note_committed(&offsets);
        }
        outcome
    }

    /// Aborts as dropping does, and waits up to `max.block.ms` until that is done.
    ///
    /// Records that have no result yet fail. If the error says to retry, the abort goes on, and the
    /// next [`begin`](TransactionalProducer::begin) waits for it.
    pub async fn abort(self) -> Result<(), TransactionError> {
        self.producer.ready().await.map(drop)
    }

    fn refuse(&self, error: &ProduceError) -> TransactionError {
        if error.kind() == ProduceErrorKind::BufferFull {
            return TransactionError::new(error.cause().clone(), Remedy::Retry);
        }
        self.producer.transactions().fail(error.cause().clone());
        TransactionError::of(error.clone())
    }

    /// Has brokers hold all that the transaction is to commit.
    async fn prepare(&self) -> Result<Option<GroupOffsets>, TransactionError> {
        self.flush().await?;
        let Some(consumer) = &self.input.consumer else {
            return Ok(None);
        };
        let sent = self.producer.in_time(self.send_offsets(consumer)).await;
        let failed = |cause| TransactionError::of(ProduceError::new(cause, false));
        sent.flatten().map(Some).map_err(failed)
    }

    async fn send_offsets(&self, consumer: &consumer::Handle) -> Result<GroupOffsets, Cause> {
        let offsets = (consumer.offsets_for_transaction()).ok_or(Cause::Rebalanced)?;
        let Some(group) = offsets.requests.first().map(|it| &it.group_id) else {
            return Ok(offsets);
        };
        let coordinator = &self.producer.coordinator;
        let transactions = &coordinator.transactions;
        transactions.lock().began.get_or_insert_with(Instant::now);
        if transactions.lock().protocol == Protocol::Classic {
            let added = coordinator.add_group(self.producer_id, group);
            added.await.map_err(|it| it.cause)?;
        }
        transactions.lock().scope.group = Some(group.clone());
        for request in &offsets.requests {
            let held = coordinator.commit_offsets(self.producer_id, request);
            held.await.map_err(|it| it.cause)?;
        }
        Ok(offsets)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.producer.transactions().end(End::Abort);
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.producer).finish()
    }
}
