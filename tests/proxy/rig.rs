//! A cluster behind a proxy, and an application that writes its own frames.

use std::time::Duration;

use bytes::Bytes;
use redial::config::{Compression, Limits};
use redial::protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use redial::protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use redial::protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest, TopicName};
use redial::protocol::protocol::Request;
use redial::proxy::{Proxy, ProxyConfig};
use redial::testkit::{Address, Behavior, Cluster, Network};
use redial::wire::records::BatchBuilder;
use redial::{Client, wire};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::pipes::{BOOTSTRAP, Pipes};

pub const TOPIC: &str = "orders";
pub const BOOTSTRAP_PORT: u16 = 19092;
pub const MIB: usize = 1 << 20;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

pub struct Rig {
    pub net: Network,
    pub cluster: Cluster,
    pub pipes: Pipes,
    /// Those of broker 1.
    pub paths: [Address; 2],
    pub stop: CancellationToken,
}

impl Rig {
    /// With no proxy yet.
    pub fn new(brokers: usize) -> Self {
        let net = Network::memory();
        let cluster = net.cluster(brokers);
        cluster.create_topic(TOPIC, 1);
        cluster.move_leader(TOPIC, 0, 1);
        let broker = cluster.broker(1);
        Self {
            paths: net.host(&broker.host(), &broker, [Behavior::Live; 2]),
            net,
            cluster,
            pipes: Pipes::default(),
            stop: CancellationToken::new(),
        }
    }

    pub async fn running(brokers: usize) -> Self {
        let rig = Self::new(brokers);
        rig.start(|_| {}).await;
        rig
    }

    pub async fn start(&self, change: impl FnOnce(&mut ProxyConfig)) -> JoinHandle<()> {
        let client = self.net.client(self.cluster.config()).build().unwrap();
        self.start_with(&client, change).await
    }

    pub async fn start_with(
        &self,
        client: &Client,
        change: impl FnOnce(&mut ProxyConfig),
    ) -> JoinHandle<()> {
        let mut config = ProxyConfig::new(BOOTSTRAP.parse().unwrap());
        change(&mut config);
        let proxy = Proxy::bind_with(client, config, self.pipes.clone()).unwrap();
        let task = tokio::spawn(proxy.run(self.stop.clone().cancelled_owned()));
        sleep(ms(100)).await;
        task
    }

    pub fn dial(&self, port: u16) -> Peer {
        Peer::new(self.pipes.dial(port).unwrap())
    }

    /// A connection to broker 1 that has seen how quickly it answers.
    pub async fn warm(&self) -> Peer {
        let mut peer = self.dial(BOOTSTRAP_PORT + 2);
        peer.call(&ping(), 12).await.unwrap();
        sleep(ms(2000)).await;
        peer
    }

    pub fn stored(&self) -> Vec<Bytes> {
        self.cluster.values(TOPIC, 0)
    }
}

pub struct Peer<S = DuplexStream> {
    pub socket: S,
    sent: i32,
    received: i32,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(socket: S) -> Self {
        // Far from the proxy's own ids.
        let (sent, received) = (7000, 7000);
        Self {
            socket,
            sent,
            received,
        }
    }

    pub async fn send<R: Request>(&mut self, request: &R, version: i16) {
        self.sent += 1;
        let frame = wire::encode_request(request, version, self.sent, &"app".into());
        self.socket.write_all(&frame.unwrap()).await.unwrap();
    }

    /// For a request that gets no reply.
    pub fn skip(&mut self) {
        self.received += 1;
    }

    /// `None` if the proxy hangs up. It never does so in the middle of a frame.
    pub async fn frame(&mut self) -> Option<Bytes> {
        let length = timeout(ms(300_000), self.socket.read_u32()).await;
        let mut frame = vec![0; length.expect("neither a reply nor an end").ok()? as usize];
        self.socket.read_exact(&mut frame).await.unwrap();
        Some(frame.into())
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let frame = self.frame().await?;
        self.received += 1;
        assert_eq!(frame[..4], self.received.to_be_bytes());
        Some(wire::decode_response::<R>(frame, version, &Limits::default()).unwrap())
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        self.send(request, version).await;
        self.receive::<R>(version).await
    }
}

pub fn ping() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}

/// Idempotent if it has a sequence number.
pub fn produce(value: &[u8], sequence: Option<i32>) -> ProduceRequest {
    let mut batch = BatchBuilder::new();
    batch.push(0, None, Some(value), []);
    let batch = batch.finish_with(Compression::None, |header| {
        if let Some(sequence) = sequence {
            (header.producer_id, header.producer_epoch) = (5, 0);
            header.base_sequence = sequence;
        }
    });
    let records = Some(batch.unwrap().bytes().clone());
    let topic = TopicProduceData::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partition_data(vec![PartitionProduceData::default().with_records(records)]);
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic])
}

pub fn fetch(wait_ms: i32) -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default()
        .with_topic(TopicName(TOPIC.into()))
        .with_partitions(vec![partition]);
    FetchRequest::default()
        .with_max_wait_ms(wait_ms)
        .with_min_bytes(1)
        .with_topics(vec![topic])
}
