//! Copies one topic to another exactly once, partition for partition. Run as many as you like, each
//! with a `transactional.id` of its own that it keeps when it is restarted.
//!
//! ```sh
//! KAFKA_BOOTSTRAP_SERVERS=localhost KAFKA_GROUP_ID=copiers KAFKA_TRANSACTIONAL_ID=copier-1 \
//!     cargo run --example exactly_once orders orders-copy
//! ```

use redial::Client;
use redial::config::{IsolationLevel, Loader, OffsetReset};
use redial::consumer::{Batch, Consumer, Start};
use redial::producer::{Record, Remedy, TransactionError, TransactionalProducer};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result {
    let [_, from, to] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: exactly_once FROM_TOPIC TO_TOPIC".into());
    };
    let client = Client::new(Loader::new().env("KAFKA_")?.load()?)?;
    copy(&client, from, to).await
}

async fn copy(client: &Client, from: &str, to: &str) -> Result {
    let mut config = client.config().consumer.clone();
    config.enable_auto_commit = false;
    config.isolation_level = IsolationLevel::ReadCommitted;
    config.auto_offset_reset = OffsetReset::Earliest;
    let mut consumer = Consumer::with_config(client, config)?;
    consumer.subscribe([from], Start::Stored)?;
    let mut producer = TransactionalProducer::new(client)?;
    loop {
        let batch = consumer.recv_batch().await?;
        match copy_batch(&mut producer, &consumer, &batch, to).await {
            Ok(()) => {}
            Err(error) if error.remedy() == Remedy::GiveUp => return Err(error.into()),
            // The consumer has gone back to the first record that is not committed.
            Err(error) => eprintln!("going on after: {error}"),
        }
    }
}

async fn copy_batch(
    producer: &mut TransactionalProducer,
    consumer: &Consumer,
    batch: &Batch,
    to: &str,
) -> std::result::Result<(), TransactionError> {
    let transaction = producer.begin_with(consumer.handle()).await?;
    let place = Record::to(to).partition(batch.topic_partition().partition());
    for record in batch {
        transaction.send(place.copy_of(record)).await?;
    }
    transaction.commit().await
}

#[cfg(test)]
mod tests;
