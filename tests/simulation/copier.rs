//! An application that copies records in transactions, and notes what it is told of each.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redial::Client;
use redial::consumer::{Batch, Consumer, Start};
use redial::producer::{
    ProduceErrorKind, Record, Remedy, Transaction, TransactionError, TransactionalProducer,
};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::scenario::{Scenario, TOPIC};

pub const INPUT: &str = "input";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    Committed,
    Aborted,
    Nothing,
}

#[derive(Default)]
pub struct Ledger {
    /// How many records each transaction took, and its outcome.
    pub transactions: Vec<(usize, Told)>,
    pub fences: usize,
    /// From now on no copier aborts or dawdles of its own will.
    pub is_calm: bool,
    /// The latest instance of each transactional id.
    pub latest: [usize; 2],
}

#[derive(Clone)]
pub struct Copier {
    pub client: Client,
    pub scenario: Scenario,
    pub ledger: Arc<Mutex<Ledger>>,
    pub id: usize,
    pub rng: Rng,
}

impl Copier {
    /// It ends once it is told to give up and has a successor.
    pub async fn run(mut self) {
        self.ledger.lock().latest[self.id] += 1;
        let instance = self.ledger.lock().latest[self.id];
        let mut config = self.client.config().clone();
        config.producer.transactional_id = Some(format!("copier-{}", self.id));
        config.consumer.enable_auto_commit = false;
        config.consumer.enable_auto_offset_store = true;
        let mut consumer = Consumer::with_config(&self.client, config.consumer).unwrap();
        match self.scenario.members {
            0 => consumer.assign_topic(INPUT, Start::Stored).unwrap(),
            _ => consumer.subscribe([INPUT], Start::Stored).unwrap(),
        }
        while self.ledger.lock().latest[self.id] == instance {
            let producer =
                TransactionalProducer::with_config(&self.client, config.producer.clone());
            let error = self.work(&mut producer.unwrap(), &mut consumer).await;
            info!("copier {}.{instance} gives up: {error}", self.id);
            self.ledger.lock().fences += usize::from(error.kind() == ProduceErrorKind::Fenced);
            sleep(ms(100)).await;
        }
    }

    async fn work(
        &mut self,
        producer: &mut TransactionalProducer,
        consumer: &mut Consumer,
    ) -> TransactionError {
        loop {
            let Ok(batch) = consumer.recv_batch().await else {
                continue;
            };
            match self.copy(producer, consumer, batch).await {
                Err(error) if error.remedy() == Remedy::GiveUp => return error,
                Err(error) => info!("copier {} goes on after {error:?}", self.id),
                Ok(()) => {}
            }
        }
    }

    async fn copy(
        &mut self,
        producer: &mut TransactionalProducer,
        consumer: &mut Consumer,
        batch: Batch,
    ) -> Result<(), TransactionError> {
        let transaction = producer.begin_with(consumer.handle()).await?;
        let number = self.ledger.lock().transactions.len();
        self.ledger.lock().transactions.push((0, Told::Aborted));
        self.write(&transaction, number, &batch).await?;
        let is_calm = self.ledger.lock().is_calm;
        // A transaction that stays open gives late requests and rebalances something to hit.
        if !is_calm && !self.rng.one_in(3) {
            let wait = ms(self.rng.u64(..3000));
            match timeout(wait, consumer.recv_batch()).await {
                Ok(Ok(more)) => self.write(&transaction, number, &more).await?,
                _ => self.write_one(&transaction, number, None).await?,
            }
            sleep(self.rng.span(1000)).await;
        }
        match self.rng.u8(..8) {
            0 if !is_calm => info!("transaction {number} is dropped"),
            1 if !is_calm => {
                info!("transaction {number} is aborted");
                transaction.abort().await?
            }
            choice => {
                self.ledger.lock().transactions[number].1 = Told::Nothing;
                let mut result = if choice == 2 && !is_calm {
                    self.rng.patience().with(transaction.commit()).await
                } else {
                    Some(transaction.commit().await)
                };
                let is_unknown = |it: &Result<(), TransactionError>| {
                    it.as_ref().is_err_and(|it| it.remedy() == Remedy::Retry)
                };
                if result.as_ref().is_none_or(is_unknown) && self.rng.bool() {
                    result = Some(producer.retry_commit().await);
                }
                info!("the commit of transaction {number} gives {result:?}");
                self.ledger.lock().transactions[number].1 = match &result {
                    Some(Ok(())) => Told::Committed,
                    Some(Err(error)) if !error.maybe_committed() => Told::Aborted,
                    _ => Told::Nothing,
                };
                result.transpose()?;
            }
        }
        Ok(())
    }

    async fn write(
        &mut self,
        transaction: &Transaction<'_>,
        number: usize,
        batch: &Batch,
    ) -> Result<(), TransactionError> {
        let partition = batch.topic_partition().partition();
        for record in batch {
            (self.write_one(transaction, number, Some((partition, record.offset)))).await?;
        }
        self.write_one(transaction, number, None).await
    }

    /// The value names the transaction. The key names the input, if the record is a copy.
    async fn write_one(
        &mut self,
        transaction: &Transaction<'_>,
        number: usize,
        input: Option<(i32, i64)>,
    ) -> Result<(), TransactionError> {
        let count = self.scenario.partitions;
        let partition = input.map_or_else(|| self.rng.i32(0..count), |it| it.0 % count);
        let (key, value) = (
            input.map(|it| format!("{} {}", it.0, it.1)),
            number.to_string(),
        );
        let record = Record::to(TOPIC).partition(partition).timestamp(0);
        transaction
            .send(record.maybe_key(key.as_deref()).value(&value))
            .await?;
        self.ledger.lock().transactions[number].0 += 1;
        Ok(())
    }
}
