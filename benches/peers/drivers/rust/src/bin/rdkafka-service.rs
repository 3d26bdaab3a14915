//! rust-rdkafka's driver for the `service` benchmark.

use std::sync::Arc;

use lab_peers::service::{Args, Clock, Result, VALUE, Workers, args, time_sends};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, Message};

async fn produce(args: Args) -> Result {
    let producer = ClientConfig::new()
        .set("bootstrap.servers", &args.servers)
        .set("enable.idempotence", "true")
        .set("linger.ms", &args.setting)
        .create()?;
    let producer: &FutureProducer = Box::leak(Box::new(producer));
    let topic = args.topic;
    time_sends(&args, move || async move {
        let record = FutureRecord::<(), _>::to(topic).payload(VALUE);
        let sent = producer.send(record, Timeout::Never).await;
        sent.map_err(|(error, _)| error)?;
        Ok(())
    })
    .await
}

async fn consume(args: Args) -> Result {
    let consumer: StreamConsumer = ClientConfig::new()
        .set("bootstrap.servers", &args.servers)
        .set("group.id", &args.setting)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .set("fetch.wait.max.ms", "10")
        .set("check.crcs", "true")
        // At its default, librdkafka sleeps for 1 s whenever its queue is full.
        .set("fetch.queue.backoff.ms", "1")
        .create()?;
    consumer.subscribe(&[args.topic])?;
    let consumer = Arc::new(consumer);
    let shared = consumer.clone();
    let workers = Workers::spawn(args.tasks, move |record: OwnedMessage| {
        let stored = shared.store_offset(record.topic(), record.partition(), record.offset());
        stored.unwrap();
    });
    let mut clock = None;
    for _ in 0..args.records {
        let record = consumer.recv().await?.detach();
        clock.get_or_insert_with(Clock::start);
        workers.hand(record.partition(), record).await?;
    }
    workers.finish().await;
    match consumer.commit_consumer_state(CommitMode::Sync) {
        // An automatic commit has just stored everything.
        Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => {}
        committed => committed?,
    }
    clock.ok_or("no records")?.report();
    Ok(())
}

#[tokio::main]
async fn main() -> Result {
    match args()? {
        args if args.produces => produce(args).await,
        args => tokio::spawn(consume(args)).await?,
    }
}
