//! How time and memory grow with the cluster, and how many brokers the client connects to.
//!
//! The fake cluster runs in memory on the same thread, so the times include its work.

use std::error::Error;
use std::time::{Duration, Instant};

use clap::Parser;
use peak_alloc::PeakAlloc;
use redial::consumer::{Consumer, Start};
use redial::producer::{Producer, Record};
use redial::testkit::{Behavior, Cluster, Network};
use serde::Serialize;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Each broker comes with one topic of this size.
const PARTITIONS: i32 = 100;
/// These partitions of a topic have as many different leaders.
const IN_USE: i32 = 5;

/// Grows a fake cluster by 100 partitions a broker, and measures a client of it
#[derive(Parser)]
struct Options {
    /// The numbers of brokers
    #[arg(default_values_t = [100, 200, 500, 1000], value_parser = clap::value_parser!(u16).range(1..))]
    brokers: Vec<u16>,
    /// Runs of each size; the one with the median total time is shown
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Print a line of JSON for each size, not a table
    #[arg(long)]
    json: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Serialize)]
struct Measurement {
    brokers: u16,
    partitions: usize,
    /// Connecting, and fetching every topic's metadata.
    metadata_ms: f64,
    refresh_ms: f64,
    /// Delivering one record to every partition.
    produce_ms: f64,
    /// Reading every partition from its beginning to its end.
    consume_ms: f64,
    /// The heap that is held once the metadata is in.
    held_mb: f64,
    /// The most heap until then, the fake's reply included.
    peak_mb: f64,
    /// The heap that closing the producer frees, the fake's ends of its connections included.
    producer_mb: f64,
    consumer_mb: f64,
    /// The brokers that were dialled by their own names once [`IN_USE`] of them had got a record.
    brokers_connected: usize,
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, f64) {
    let start = Instant::now();
    (work.await, start.elapsed().as_secs_f64() * 1000.0)
}

async fn produce(producer: &Producer, topics: &[String], partitions: i32) -> Result<()> {
    let mut deliveries = Vec::new();
    for topic in topics {
        for partition in 0..partitions {
            deliveries.push(
                producer
                    .send(Record::to(topic).partition(partition).value("x"))
                    .await?,
            );
        }
    }
    producer.flush().await;
    for delivery in deliveries {
        delivery.await?;
    }
    Ok(())
}

async fn consume(consumer: &mut Consumer, topics: &[String], mut records: usize) -> Result<()> {
    for topic in topics {
        consumer.assign_topic(topic, Start::Beginning)?;
    }
    while records > 0 {
        records -= consumer.recv_batch().await?.len();
    }
    Ok(())
}

async fn megabytes_freed_by(closing: impl Future) -> f64 {
    let before = HEAP.current_usage();
    closing.await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    before.saturating_sub(HEAP.current_usage()) as f64 / 1e6
}

/// Starts the cluster, with leaders spread evenly and a bootstrap address that is no broker's own.
fn start(network: &Network, topics: &[String]) -> Cluster {
    let cluster = network.cluster(topics.len());
    network.host("kafka.test", &cluster.broker(1), [Behavior::Live]);
    let mut leaders = (1..=topics.len() as i32).cycle();
    for topic in topics {
        cluster.create_topic(topic, PARTITIONS as usize);
        for (partition, leader) in (0..PARTITIONS).zip(&mut leaders) {
            cluster.move_leader(topic, partition, leader);
        }
    }
    cluster
}

async fn measure(brokers: u16) -> Result<Measurement> {
    let network = Network::memory();
    let topics: Vec<_> = (0..brokers)
        .map(|number| format!("topic-{number}"))
        .collect();
    let cluster = start(&network, &topics);

    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let megabytes = |bytes: usize| bytes.saturating_sub(before) as f64 / 1e6;
    let client = network.client(cluster.config()).build()?;
    let (metadata, metadata_ms) = timed(client.metadata(&topics)).await;
    let partitions: usize = metadata?.topics().map(|topic| topic.partitions.len()).sum();
    let (held_mb, peak_mb) = (
        megabytes(HEAP.current_usage()),
        megabytes(HEAP.peak_usage()),
    );
    let (refreshed, refresh_ms) = timed(client.refresh_metadata(&topics)).await;
    refreshed?;

    let producer = Producer::new(&client);
    produce(&producer, &topics[..1], IN_USE).await?;
    let brokers_connected = cluster
        .brokers()
        .iter()
        .filter(|broker| broker.address().dials() > 0)
        .count();
    let (produced, produce_ms) = timed(produce(&producer, &topics, PARTITIONS)).await;
    produced?;
    let producer_mb = megabytes_freed_by(async move { producer.close().await }).await;

    let mut consumer = Consumer::new(&client);
    let records = partitions + IN_USE as usize;
    let (consumed, consume_ms) = timed(consume(&mut consumer, &topics, records)).await;
    consumed?;
    let consumer_mb = megabytes_freed_by(consumer.close()).await;
    Ok(Measurement {
        brokers,
        partitions,
        metadata_ms,
        refresh_ms,
        produce_ms,
        consume_ms,
        held_mb,
        peak_mb,
        producer_mb,
        consumer_mb,
        brokers_connected,
    })
}

fn median(brokers: u16, runs: u16) -> Result<Measurement> {
    let mut all = Vec::new();
    for _ in 0..runs {
        // With the clock paused, waiting takes no time and only work is measured.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        all.push(runtime.block_on(measure(brokers))?);
    }
    let total =
        |run: &Measurement| run.metadata_ms + run.refresh_ms + run.produce_ms + run.consume_ms;
    all.sort_by(|a, b| total(a).total_cmp(&total(b)));
    Ok(all.swap_remove(all.len() / 2))
}

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.json {
        println!(
            "brokers  partitions  metadata ms  refresh ms  produce ms  consume ms  held MB  peak MB  producer MB  consumer MB  connected for {IN_USE}"
        );
    }
    for brokers in options.brokers {
        let run = median(brokers, options.runs)?;
        if options.json {
            println!("{}", serde_json::to_string(&run)?);
            continue;
        }
        println!(
            "{brokers:>7}{:>12}{:>13.1}{:>12.1}{:>12.1}{:>12.1}{:>9.1}{:>9.1}{:>13.1}{:>13.1}{:>17}",
            run.partitions,
            run.metadata_ms,
            run.refresh_ms,
            run.produce_ms,
            run.consume_ms,
            run.held_mb,
            run.peak_mb,
            run.producer_mb,
            run.consumer_mb,
            run.brokers_connected,
        );
    }
    Ok(())
}
