//! Requests, clients and clocks that the tests share.

use std::time::Duration;

use redial::diagnostics::{Attempt, Event, Events, FailoverReason, Outcome};
use redial::protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use redial::protocol::messages::metadata_request::MetadataRequestTopic;
use redial::protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use redial::protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest, TopicName};
use redial::protocol::protocol::StrBytes;
use redial::testkit::{Address, Behavior, Cluster, Network};
use redial::{Client, Config, Result, Target};
use tokio::time::Instant;

pub const TOPIC: &str = "orders";
pub const BROKER: Target = Target::Broker(1);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

pub fn with(mut config: Config, settings: &[(&str, &str)]) -> Config {
    for (name, value) in settings {
        config.set(name, value).unwrap();
    }
    config
}

/// A network and a cluster in memory, with [`TOPIC`].
pub struct World {
    pub net: Network,
    pub cluster: Cluster,
}

impl World {
    pub fn new(brokers: usize) -> Self {
        Self::on(Network::memory(), brokers)
    }

    pub fn on(net: Network, brokers: usize) -> Self {
        let cluster = net.cluster(brokers);
        cluster.create_topic(TOPIC, brokers);
        Self { net, cluster }
    }

    /// Gives the bootstrap name new addresses, which lead to broker 1.
    pub fn seeds<const N: usize>(&self, behaviors: [Behavior; N]) -> [Address; N] {
        self.net
            .host("kafka.test", &self.cluster.broker(1), behaviors)
    }

    /// Gives broker 1's own name new addresses.
    pub fn paths<const N: usize>(&self, behaviors: [Behavior; N]) -> [Address; N] {
        let broker = self.cluster.broker(1);
        self.net.host(&broker.host(), &broker, behaviors)
    }

    pub fn lazy(&self, settings: &[(&str, &str)]) -> Client {
        self.net
            .client(with(self.cluster.config(), settings))
            .build()
            .unwrap()
    }

    /// One round of connecting, and its attempts.
    pub async fn probe(&self, settings: &[(&str, &str)]) -> (Result<Client>, Vec<Attempt>) {
        let client = self.lazy(settings);
        let mut events = client.events();
        if let Err(error) = client.bootstrap().await {
            let attempts = error.attempts().to_vec();
            return (Err(error), attempts);
        }
        (Ok(client), last_dial(&mut events))
    }

    /// A client that has an open connection to broker 1.
    pub async fn warm(&self, settings: &[(&str, &str)]) -> Client {
        let client = self.lazy(settings);
        client.send(BROKER, ping()).await.unwrap();
        client
    }
}

pub fn last_dial(events: &mut Events) -> Vec<Attempt> {
    let dials = events.drain().filter_map(|event| match event {
        Event::Connected { attempts, .. } => Some(attempts),
        _ => None,
    });
    dials.last().expect("no connection was made")
}

pub fn outcomes(attempts: &[Attempt]) -> Vec<Outcome> {
    attempts.iter().map(|attempt| attempt.outcome).collect()
}

pub fn failovers(events: &mut Events) -> Vec<FailoverReason> {
    let reasons = events.drain().filter_map(|event| match event {
        Event::FailedOver { reason, .. } => Some(reason),
        _ => None,
    });
    reasons.collect()
}

/// A small read-only request.
pub fn ping() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}

fn topic() -> TopicName {
    TopicName(StrBytes::from_static_str(TOPIC))
}

/// A request that is not safe to repeat. The broker refuses its records, which is still an answer.
pub fn produce(acks: i16, bytes: usize) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(vec![0; bytes].into()));
    let data = TopicProduceData::default()
        .with_name(topic())
        .with_partition_data(vec![partition]);
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![data])
}

pub fn fetch(wait: Duration) -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    FetchRequest::default()
        .with_max_wait_ms(wait.as_millis() as i32)
        .with_min_bytes(1)
        .with_topics(vec![
            FetchTopic::default()
                .with_topic(topic())
                .with_partitions(vec![partition]),
        ])
}

/// What a client has done about a broker that it doubts.
#[derive(Debug, Default, PartialEq)]
pub struct Doubts {
    pub copies: usize,
    pub failovers: Vec<FailoverReason>,
    pub disconnects: usize,
}

impl Doubts {
    pub fn add(&mut self, events: &mut Events) -> &mut Self {
        for event in events.drain() {
            match event {
                Event::Copied { .. } => self.copies += 1,
                Event::FailedOver { reason, .. } => self.failovers.push(reason),
                Event::Disconnected(_) => self.disconnects += 1,
                Event::Missed(_) => panic!("{event}"),
                _ => {}
            }
        }
        self
    }

    pub fn drops(&self) -> usize {
        self.failovers.len() + self.disconnects
    }
}

/// A read of 4 kB, which fills several packets.
pub fn large_ping() -> MetadataRequest {
    let name = |number| Some(TopicName(format!("{number:0>200}").into()));
    let topics = (0..20).map(|number| MetadataRequestTopic::default().with_name(name(number)));
    ping()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(false)
}
