//! redial's driver for the `service` benchmark.

use lab_peers::service::{Args, Clock, Result, VALUE, Workers, args, time_sends};
use redial::consumer::{self, Consumer, Start};
use redial::producer::{Producer, Record};
use redial::{Client, Config};

async fn produce(args: Args) -> Result {
    let config = Config::new(&args.servers)?.with("linger.ms", &args.setting)?;
    let producer: &Producer = Box::leak(Box::new(Producer::new(&Client::new(config)?)));
    let topic = args.topic;
    time_sends(&args, move || async move {
        let delivery = producer.send(Record::to(topic).value(VALUE)).await?;
        delivery.await?;
        Ok(())
    })
    .await
}

async fn consume(args: Args) -> Result {
    let config = Config::new(&args.servers)?
        .with("group.id", &args.setting)?
        .with("auto.offset.reset", "earliest")?
        .with("enable.auto.offset.store", "false")?
        .with("fetch.max.wait.ms", "10")?;
    let mut consumer = Consumer::new(&Client::new(config)?);
    consumer.subscribe([args.topic], Start::Stored)?;
    let handle = consumer.handle().clone();
    let workers = Workers::spawn(args.tasks, move |record: consumer::Record| {
        handle.acknowledge(&record).unwrap();
    });
    let mut clock = None;
    for _ in 0..args.records {
        let record = consumer.recv().await?;
        clock.get_or_insert_with(Clock::start);
        workers.hand(record.partition(), record).await?;
    }
    workers.finish().await;
    consumer.commit().await?;
    clock.ok_or("no records")?.report();
    Ok(consumer.close().await?)
}

#[tokio::main]
async fn main() -> Result {
    match args()? {
        args if args.produces => produce(args).await,
        args => tokio::spawn(consume(args)).await?,
    }
}
