//! A cluster in memory, and ways to read from it that can't hang.

use std::ops::Range;
use std::time::Duration;

use redial::config::Compression;
use redial::consumer::{ConsumeError, Consumer, Event, Record, Start, TopicPartition};
use redial::testkit::{Cluster, Network};
use redial::wire::records::{Batch, BatchBuilder, Batches};
use redial::{Client, Config};
use tokio::time::timeout;

pub const PATIENCE: Duration = Duration::from_secs(120);
pub const GROUP: (&str, &str) = ("group.id", "g");
pub const EARLIEST: (&str, &str) = ("auto.offset.reset", "earliest");
pub const MANUAL: (&str, &str) = ("enable.auto.commit", "false");
pub const PROTOCOLS: [(&str, &str); 2] = [
    ("group.protocol", "classic"),
    ("group.protocol", "consumer"),
];

pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// Three brokers, and the topic `t`.
pub struct World {
    pub net: Network,
    pub cluster: Cluster,
}

impl World {
    pub fn new(partitions: usize) -> Self {
        Self::on(Network::memory(), partitions)
    }

    pub fn on(net: Network, partitions: usize) -> Self {
        let cluster = net.cluster(3);
        cluster.create_topic("t", partitions);
        Self { net, cluster }
    }

    pub fn config(&self, settings: Settings<'_>) -> Config {
        let set = |config: Config, (name, value): &(&str, &str)| config.with(name, value).unwrap();
        settings.iter().fold(self.cluster.config(), set)
    }

    pub fn client(&self, settings: Settings<'_>) -> Client {
        self.net.client(self.config(settings)).build().unwrap()
    }

    pub fn consumer(&self, settings: Settings<'_>) -> Consumer {
        Consumer::new(&self.client(settings))
    }

    /// Reads all of `t` by hand.
    pub fn reader(&self, settings: Settings<'_>, start: Start) -> Consumer {
        let consumer = self.consumer(settings);
        consumer.assign_topic("t", start).unwrap();
        consumer
    }

    /// Reads `t` in the group `g`.
    pub fn member(&self, settings: Settings<'_>) -> Consumer {
        let consumer = self.consumer(&[&[GROUP, EARLIEST], settings].concat());
        consumer.subscribe(["t"], Start::Stored).unwrap();
        consumer
    }

    /// Appends a batch of numbers, which tests keep equal to their offsets.
    pub fn fill(&self, partition: i32, numbers: Range<i64>) {
        self.cluster
            .append("t", partition, numbers.map(|number| number.to_string()));
    }

    pub fn committed(&self, partition: i32) -> Option<i64> {
        self.cluster.committed("g", "t", partition)
    }
}

pub fn t(partition: i32) -> TopicPartition {
    TopicPartition::new("t", partition)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn batch(values: &[&[u8]], codec: Compression) -> Batch {
    let mut builder = BatchBuilder::new();
    for value in values {
        builder.push(0, None, Some(value), []);
    }
    builder.finish(codec).unwrap()
}

/// Two records, with a bit flipped after the checksum was made.
pub fn damaged_batch() -> Batch {
    let mut bytes = batch(&[b"lost", b"lost"], Compression::None)
        .bytes()
        .to_vec();
    let in_last_value = bytes.len() - 2;
    bytes[in_last_value] ^= 1;
    Batches::new(bytes.into()).next().unwrap().unwrap()
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn record(consumer: &mut Consumer) -> Record {
    soon(consumer.recv()).await.unwrap()
}

pub async fn offsets(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    for _ in 0..count {
        offsets.push(record(consumer).await.offset());
    }
    offsets
}

pub async fn error(consumer: &mut Consumer) -> ConsumeError {
    soon(consumer.recv()).await.unwrap_err()
}

/// Passes over events until `pick` takes one.
pub async fn event<T>(consumer: &mut Consumer, pick: impl Fn(Event) -> Option<T>) -> T {
    soon(async {
        loop {
            if let Some(picked) = pick(consumer.recv_event().await.unwrap()) {
                return picked;
            }
        }
    })
    .await
}

/// The next event of one kind, as what it holds.
macro_rules! next {
    ($consumer:expr, $kind:ident) => {
        $crate::support::event($consumer, |event| match event {
            redial::consumer::Event::$kind(inner) => Some(inner),
            _ => None,
        })
    };
}
pub(crate) use next;

/// The partition and offset of every record that comes in `time`.
pub async fn drain(consumer: &mut Consumer, time: Duration) -> Vec<(i32, i64)> {
    let mut seen = Vec::new();
    let reading = async {
        loop {
            let record = consumer.recv().await.unwrap();
            seen.push((record.partition(), record.offset()));
        }
    };
    timeout(time, reading).await.unwrap_err();
    seen
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Every pair of a partition and an offset, sorted.
pub fn grid(partitions: Range<i32>, offsets: Range<i64>) -> Vec<(i32, i64)> {
    partitions
        .flat_map(|partition| offsets.clone().map(move |offset| (partition, offset)))
        .collect()
}
