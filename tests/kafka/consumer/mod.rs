//! The consumer beside Java's and librdkafka's clients. `tests/consumer` asserts its timing.

mod cooperative;
mod faults;
mod formats;
mod groups;
#[cfg(target_os = "linux")]
mod memory;
mod replaced;
mod replies;
mod service;
mod static_members;

use redial::consumer::{Consumer, Event, Record};
use redial::{Client, Config};

use crate::support::{Kafka, PATIENCE, kcat};

fn direct(kafka: &Kafka) -> Config {
    Config::new(&kafka.direct()).unwrap()
}

fn consumer(config: Config, settings: &[(&str, &str)]) -> Consumer {
    let set = |config: Config, (name, value): &(&str, &str)| config.with(name, value).unwrap();
    Consumer::new(&Client::new(settings.iter().fold(config, set)).unwrap())
}

async fn write(kafka: &Kafka, topic: &str, partition: i32, lines: &str) {
    let args = ["-P", "-t", topic, "-p", &partition.to_string()];
    kcat(&kafka.direct()).args(args).stdin(lines).run().await;
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("it never happened")
}

/// The records up to the next end of a partition.
async fn read_to_end(consumer: &mut Consumer) -> Vec<Record> {
    let mut records = Vec::new();
    loop {
        match soon(consumer.recv_event()).await.unwrap() {
            Event::Records(batch) => records.extend(batch),
            Event::End { .. } => return records,
            _ => {}
        }
    }
}

fn text(bytes: Option<&[u8]>) -> &str {
    bytes.map_or("null", |bytes| str::from_utf8(bytes).unwrap())
}

/// Waits for the offsets of the next `count` records.
async fn offsets(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    for _ in 0..count {
        offsets.push(soon(consumer.recv()).await.unwrap().offset());
    }
    offsets
}
