//! A producer and a cluster in memory.

use std::ops::Range;
use std::time::Duration;

use redial::Client;
use redial::producer::{Delivery, ProduceError, Producer, Receipt, Record};
use redial::protocol::messages::ProduceRequest;
use redial::testkit::{Call, Cluster, Network};
use redial::wire::records::{BatchHeader, Batches};

pub const TOPIC: &str = "orders";

/// Gives every record a batch of its own.
pub const UNBATCHED: (&str, &str) = ("batch.size", "0");

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub struct Rig {
    pub network: Network,
    pub cluster: Cluster,
    pub client: Client,
    pub producer: Producer,
}

impl Rig {
    /// Three brokers. Broker 1 leads partition 0 of [`TOPIC`], and so on.
    pub fn new(partitions: usize, settings: &[(&str, &str)]) -> Self {
        Self::on(Network::memory(), partitions, settings)
    }

    pub fn on(network: Network, partitions: usize, settings: &[(&str, &str)]) -> Self {
        let cluster = network.cluster(3);
        cluster.create_topic(TOPIC, partitions);
        let mut config = cluster.config();
        for (name, value) in settings {
            config.set(name, value).unwrap();
        }
        let client = network.client(config).build().unwrap();
        Self {
            producer: Producer::new(&client),
            network,
            cluster,
            client,
        }
    }

    pub async fn deliver(&self, record: Record<'_>) -> Result<Receipt, ProduceError> {
        self.producer.send(record).await?.await
    }

    /// Queues a record for each number, for partition 0.
    pub async fn queue(&self, numbers: Range<u32>) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for value in numbers.map(|number| number.to_string()) {
            let record = Record::to(TOPIC).partition(0).value(&value);
            deliveries.push(self.producer.send(record).await.unwrap());
        }
        deliveries
    }

    /// Delivers a record for each number, and checks that the number is its offset.
    pub async fn deliver_all(&self, numbers: Range<u32>) {
        let offsets = offsets(self.queue(numbers.clone()).await).await;
        assert_eq!(offsets, Vec::from_iter(numbers.map(i64::from)));
    }

    pub fn stored(&self, partition: i32) -> Vec<u32> {
        let number = |value: &[u8]| str::from_utf8(value).unwrap().parse().unwrap();
        self.cluster
            .values(TOPIC, partition)
            .iter()
            .map(|value| number(value))
            .collect()
    }

    #[track_caller]
    pub fn assert_stored(&self, numbers: Range<u32>) {
        assert_eq!(self.stored(0), Vec::from_iter(numbers));
    }

    pub fn stop_cluster(&self) {
        self.cluster
            .brokers()
            .iter()
            .for_each(|broker| broker.kill());
    }
}

pub async fn results(deliveries: Vec<Delivery>) -> Vec<Result<Receipt, ProduceError>> {
    let mut results = Vec::new();
    for delivery in deliveries {
        results.push(delivery.await);
    }
    results
}

pub async fn offsets(deliveries: Vec<Delivery>) -> Vec<i64> {
    let results = results(deliveries).await.into_iter();
    results
        .map(|result| result.unwrap().offset.unwrap())
        .collect()
}

/// The header of the first batch in a request.
pub fn header(call: &Call<ProduceRequest>) -> BatchHeader {
    let records = call.request.topic_data[0].partition_data[0].records.clone();
    *Batches::new(records.unwrap())
        .next()
        .unwrap()
        .unwrap()
        .header()
}

#[track_caller]
pub fn assert_says(error: &impl ToString, words: &str) {
    let text = error.to_string();
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
