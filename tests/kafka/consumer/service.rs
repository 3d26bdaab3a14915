//! What a ported service relies on: racks, sessions and the worker pool.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redial::consumer::Start;
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{BlackHoled, Live};
use redial::testkit::{Destination, Network};
use redial::{Client, Config};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::io::InspectReader;

use super::{consumer, direct, soon};
use crate::support::{Kafka, Program, eventually, java, kcat};

async fn stored(kafka: &Kafka, topic: &str) -> Vec<String> {
    let lines = kcat(&kafka.direct())
        .args(["-C", "-eq", "-t", topic])
        .run()
        .await;
    lines.lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn a_rack_is_read_from_its_replica_and_outlives_it() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let builder = Kafka::builder().brokers(3).racks();
    let mut kafka = builder
        .property("replica.selector.class", selector)
        .start()
        .await;
    kafka
        .create_topic_with("t", 1, &[("min.insync.replicas", "1")])
        .await;
    let (front, leader) = (kafka.front("NAMED", [Live]), kafka.leader("t", 0).await);
    let near = leader % 3 + 1;
    let mut reader = consumer(front.config(), &[("client.rack", &format!("rack-{near}"))]);
    reader.assign_topic("t", Start::Beginning).unwrap();
    let (producer, handle) = (
        Producer::new(&Client::new(direct(&kafka)).unwrap()),
        reader.handle().clone(),
    );
    let mut flow_until = async |broker: i32| {
        let (mut longest, mut steady) = (Duration::ZERO, 0);
        while steady < 20 {
            let receipt = producer.send(Record::to("t")).await.unwrap().await.unwrap();
            let written = Instant::now();
            assert_eq!(Some(reader.recv().await.unwrap().offset()), receipt.offset);
            longest = longest.max(written.elapsed());
            steady += usize::from(handle.stats().partitions[0].broker == Some(broker));
            sleep(Duration::from_millis(50)).await;
        }
        println!("reading from broker {broker}, after a wait of at most {longest:.0?}");
    };
    soon(flow_until(near)).await;
    front.addresses(near)[0].set(BlackHoled);
    soon(flow_until(leader)).await;
    front.addresses(near)[0].set(Live);
    soon(flow_until(near)).await;
    kafka.kill(near);
    soon(flow_until(leader)).await;
}

/// Leads `b1.kafka.test` to the broker, and counts the bytes that are sent there.
fn count_bytes(network: &Network, at: SocketAddr, broker: SocketAddr) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let sent = Arc::clone(&count);
    let relay = Destination::server(move |client| {
        let sent = Arc::clone(&sent);
        async move {
            let (mut from_broker, mut to_broker) = tokio::net::TcpStream::connect(broker)
                .await
                .unwrap()
                .into_split();
            let (from_client, mut to_client) = tokio::io::split(client);
            let mut counted = InspectReader::new(from_client, |bytes| {
                _ = sent.fetch_add(bytes.len(), Relaxed)
            });
            tokio::select! {
                _ = tokio::io::copy(&mut counted, &mut to_broker) => {}
                _ = tokio::io::copy(&mut from_broker, &mut to_client) => {}
            }
            let _ = to_client.shutdown().await;
        }
    });
    network.address_at(at, relay, Live);
    count
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn an_idle_consumer_of_1000_partitions_sends_no_more_than_javas() {
    let listener =
        crate::support::Listener::new("COUNTED", "PLAINTEXT").advertise("127.0.0.2:{port}");
    let kafka = Kafka::builder()
        .listener(listener)
        .property("group.consumer.heartbeat.interval.ms", 5000);
    let kafka = kafka
        .property("broker.session.timeout.ms", 60_000)
        .start()
        .await;
    kafka.create_topic("wide", 1000).await;
    let (network, broker) = (Network::loopback().unwrap(), kafka.address(1, "COUNTED"));
    let at = SocketAddr::from(([127, 0, 0, 2], broker.port()));
    let sent = count_bytes(&network, at, broker);
    let in_30_s = async || {
        sleep(Duration::from_secs(20)).await;
        let before = sent.load(Relaxed);
        sleep(Duration::from_secs(30)).await;
        sent.load(Relaxed) - before
    };
    for protocol in ["classic", "consumer"] {
        let settings = [
            ("group.id", &*format!("ours-{protocol}")),
            ("group.protocol", protocol),
        ];
        let mut member = consumer(Config::new(&at.to_string()).unwrap(), &settings);
        member.subscribe(["wide"], Start::Stored).unwrap();
        let ours = tokio::select! {
            bytes = in_30_s() => bytes,
            other = member.recv() => panic!("{other:?}"),
        };
        let partitions = member.handle().stats().partitions;
        assert_eq!(
            partitions.iter().filter(|it| it.lag == Some(0)).count(),
            1000
        );
        member.close().await.unwrap();

        let args = format!(
            "--bootstrap-server {at} --topic wide --group theirs-{protocol} --command-property group.protocol={protocol}"
        );
        let class = "org.apache.kafka.tools.consumer.ConsoleConsumer";
        let _java = java(class).args(args.split(' ')).spawn();
        let theirs = in_30_s().await;
        println!("{protocol}: redial sends {ours} bytes in 30 s, and Java {theirs}");
        assert!(ours <= theirs);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn the_worker_pool_loses_nothing_to_kills_rebalances_and_dead_addresses() {
    const ORDERS: usize = 20_000;
    let build = ["build", "--offline", "--example", "workers"];
    Program::new(env!("CARGO")).args(build).run().await;
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_redial")).with_file_name("examples/workers");
    let kafka = Kafka::shared().await;
    for topic in ["orders", "invoices", "dead-orders"] {
        kafka.create_topic(topic, 4).await;
    }
    let orders = String::from_iter((0..ORDERS).map(|it| format!("{it}:{it}\n"))) + "0:junk\n";
    kcat(&kafka.direct())
        .args(["-P", "-K:", "-t", "orders"])
        .stdin(orders)
        .run()
        .await;
    let front = kafka.front("NAMED", [Live, Live]);
    let config = front.config();
    let start = || {
        let settings = format!(
            "HEALTH=127.0.0.1:0 KAFKA_BOOTSTRAP_SERVERS={} KAFKA_DNS_SERVERS={} KAFKA_GROUP_ID=billing \
             KAFKA_AUTO_OFFSET_RESET=earliest KAFKA_AUTO_COMMIT_INTERVAL_MS=200 KAFKA_SESSION_TIMEOUT_MS=3000 \
             KAFKA_HEARTBEAT_INTERVAL_MS=300 KAFKA_PARTITION_ASSIGNMENT_STRATEGY=cooperative-sticky",
            config.bootstrap_servers[0], config.dns_servers[0]
        );
        Program::new("env")
            .args(settings.split(' '))
            .args([&example])
            .spawn()
    };
    let mut services = [start(), start()];
    for round in 0..6 {
        sleep(Duration::from_secs(2)).await;
        front.addresses(1)[(round + 1) % 2].set(Live);
        front.addresses(1)[round % 2].set(BlackHoled);
        sleep(Duration::from_secs(2)).await;
        assert!(services.iter_mut().all(|it| it.exit_status().is_none()));
        services[round % 2] = start();
    }
    let so_far = stored(kafka, "invoices").await.len();
    let invoices = eventually("every invoice", async || {
        let invoices = stored(kafka, "invoices").await;
        (BTreeSet::from_iter(&invoices).len() == ORDERS).then_some(invoices.len())
    });
    println!(
        "{} invoices for {ORDERS} orders, {so_far} of them by the last kill",
        invoices.await
    );
    assert!(
        stored(kafka, "dead-orders")
            .await
            .contains(&"junk".to_owned())
    );
}
