//! A long run through faults, which `tests/kafka/soak` starts.
//!
//! A record's value is the offset that it ought to get. So checking takes no memory of its own,
//! and any growth is the client's or the test kit's.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use redial::Client;
use redial::consumer::{Consumer, Start};
use redial::diagnostics::{Event, Events};
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{BlackHoled, Closing, Frozen, Live, Mute, Refusing};
use redial::testkit::DnsFault::{NoSuchName, ServerFailure, Silence};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::proxy::{Sidecar, consumed, events, numbers, stored};
use crate::support::{Front, Kafka, Process, eventually, kcat, scratch_folder};

const TOPIC: &str = "soak";
/// Java's clients write and read this one, through the proxy.
const PROXIED: &str = "proxied";
const PARTITIONS: usize = 6;
/// Each round sends this many records to every partition, and waits for them.
const ROUND: usize = 10;
const SAMPLING: Duration = Duration::from_secs(2);
/// How far the last quarter's median may exceed the second quarter's.
const SPARE_MEMORY_KIB: usize = 1024;
const SPARE_DESCRIPTORS: usize = 8;

/// How many records of each partition have been read.
type Progress = Arc<[AtomicUsize; PARTITIONS]>;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes 20 minutes: tests/kafka/soak"]
async fn nothing_is_lost_or_duplicated_and_nothing_grows() {
    let seconds = std::env::var("REDIAL_SOAK_SECONDS").expect("start it with tests/kafka/soak");
    let cluster = Kafka::builder().brokers(3);
    let mut kafka = cluster.property("min.insync.replicas", 2).start().await;
    kafka.create_topic(TOPIC, PARTITIONS as i32).await;
    kafka.create_topic(PROXIED, PARTITIONS as i32).await;
    let front = kafka.front("NAMED", [Live; 2]);
    let proxy = Sidecar::start(&front.config(), &[]).await;
    let java = JavaClients::start(&proxy);

    let mut config = front.config();
    config.consumer.group_id = Some("soak".into());
    let client = Client::connect(config).await.unwrap();
    let failovers = tokio::spawn(count_failovers(client.events()));
    let progress = [Progress::default(), Progress::default()];
    let readers = [
        tokio::spawn(read(alone(&client), Arc::clone(&progress[0]))),
        tokio::spawn(read(in_group(&client), Arc::clone(&progress[1]))),
    ];

    let end = Instant::now() + Duration::from_secs(seconds.parse().unwrap());
    let (written, network_faults, broker_faults, usage, proxy_usage) = tokio::join!(
        write(Producer::new(&client), end),
        trouble_network(&front, end),
        trouble_brokers(&mut kafka, end),
        sample_usage(std::process::id(), end),
        sample_usage(proxy.process.id(), end),
    );
    println!("faults: {network_faults} in the network, {broker_faults} in brokers");
    println!("records: {}", written * PARTITIONS);

    let has_all = |read: &AtomicUsize| read.load(Relaxed) == written;
    let have_all = async || {
        assert!(
            !readers.iter().any(|it| it.is_finished()),
            "a reader failed"
        );
        let mut partitions = progress.iter().flat_map(|it| it.iter());
        partitions.all(has_all).then_some(())
    };
    eventually("the consumers to read everything", have_all).await;
    check_logs(&kafka, written).await;

    readers.iter().for_each(|reader| reader.abort());
    drop(client);
    println!("failovers: {}", failovers.await.unwrap());
    java.check(&kafka).await;
    println!("the proxy's failovers: {}", proxy.failovers());
    usage.check_flat("the client and the front");
    proxy_usage.check_flat("the proxy");
}

/// Kafka's own producer and group consumer, which number their records from 0.
struct JavaClients {
    producer: Process,
    consumer: Process,
    _settings: TempDir,
}

impl JavaClients {
    fn start(proxy: &Sidecar) -> Self {
        let common = format!("--bootstrap-server SERVERS --topic {PROXIED}");
        let folder = scratch_folder();
        let settings = folder.path().join("producer.properties");
        fs::write(&settings, "enable.idempotence=true\nretries=1000000\n").unwrap();
        let settings = settings.display();
        let write = format!("{common} --throughput 50 --command-config {settings}");
        let read = format!("{common} --verbose --group-id {PROXIED}");
        Self {
            producer: proxy.tool("VerifiableProducer", &write).spawn(),
            consumer: proxy.tool("VerifiableConsumer", &read).spawn(),
            _settings: folder,
        }
    }

    async fn check(mut self, kafka: &Kafka) {
        self.producer.signal("TERM");
        self.producer.wait().await;
        let written = events(&self.producer, "producer_send_success").len();
        println!("records through the proxy: {written}");
        assert!(written > 0, "the producer sent nothing");
        let all = Vec::from_iter(0..written);
        assert!(stored(kafka, PROXIED).await == all, "the logs differ");
        let has_all = async || Some(consumed(&self.consumer)).filter(|it| it.len() >= written);
        let read = eventually("Java's consumer to read everything", has_all).await;
        assert!(numbers(read) == all, "the consumer skipped or repeated");
    }
}

fn value(offset: usize) -> String {
    format!("{offset:0100}")
}

/// Gives the number of records in each partition.
async fn write(producer: Producer, end: Instant) -> usize {
    let (mut written, mut slowest) = (0, Duration::ZERO);
    while Instant::now() < end {
        let (began, mut deliveries) = (Instant::now(), Vec::new());
        for offset in written..written + ROUND {
            for partition in 0..PARTITIONS as i32 {
                let value = value(offset);
                let record = Record::to(TOPIC).partition(partition).value(&value);
                let delivery = producer.send(record).await.unwrap();
                deliveries.push(async move { (offset, delivery.await.unwrap()) });
            }
            // Longer than `linger.ms`, so that several batches are in flight when a fault comes.
            sleep(Duration::from_millis(15)).await;
        }
        for (offset, receipt) in join_all(deliveries).await {
            assert_eq!(receipt.offset, Some(offset as i64));
        }
        written += ROUND;
        slowest = slowest.max(began.elapsed());
    }
    producer.close().await;
    println!("slowest round of records: {slowest:.1?}");
    written
}

fn alone(client: &Client) -> Consumer {
    let mut config = client.config().consumer.clone();
    config.group_id = None;
    let consumer = Consumer::with_config(client, config).unwrap();
    consumer.assign_topic(TOPIC, Start::Beginning).unwrap();
    consumer
}

fn in_group(client: &Client) -> Consumer {
    let consumer = Consumer::new(client);
    consumer.subscribe([TOPIC], Start::Beginning).unwrap();
    consumer
}

/// No fault lasts as long as a session, so even a group's member has no excuse for a repeat.
async fn read(mut consumer: Consumer, progress: Progress) {
    loop {
        let record = consumer.recv().await.unwrap();
        let due = progress[record.partition() as usize].fetch_add(1, Relaxed);
        assert_eq!(record.offset(), due as i64, "{record:?}");
        assert_eq!(record.value(), Some(value(due).as_bytes()), "{record:?}");
    }
}

/// Reads the logs with another client.
async fn check_logs(kafka: &Kafka, written: usize) {
    let reader = kcat(&kafka.direct()).args(["-C", "-t", TOPIC, "-e", "-q", "-f", "%p %s\n"]);
    let mut counts = [0; PARTITIONS];
    for line in reader.run().await.lines() {
        let (partition, found) = line.split_once(' ').unwrap();
        let count = &mut counts[partition.parse::<usize>().unwrap()];
        assert_eq!(found, value(*count), "in partition {partition}");
        *count += 1;
    }
    assert_eq!(counts, [written; PARTITIONS]);
}

async fn count_failovers(mut events: Events) -> usize {
    let mut count = 0;
    while let Some(event) = events.next().await {
        count += usize::from(matches!(event, Event::FailedOver { .. }));
    }
    count
}

/// Breaks the busier address of a broker, or DNS, for a few seconds at a time.
async fn trouble_network(front: &Front<2>, end: Instant) -> usize {
    let (mut rng, mut faults) = (Rng::with_seed(1), 0);
    let dns = front.network().dns();
    while Instant::now() < end {
        let addresses = front.addresses(rng.i32(1..=3));
        let address = addresses
            .iter()
            .max_by_key(|it| it.open_connections())
            .unwrap();
        let behaviors = [BlackHoled, BlackHoled, Frozen, Refusing, Mute, Closing];
        match rng.u8(..10) {
            0 => address.reset_flows(),
            1 => address.forget_flows(),
            2 => addresses.iter().for_each(|it| it.set(BlackHoled)),
            _ => address.set(rng.choice(behaviors).unwrap()),
        }
        if rng.u8(..4) == 0 {
            dns.fail_all(rng.choice([NoSuchName, ServerFailure, Silence]).unwrap());
        }
        faults += 1;
        sleep(Duration::from_millis(rng.u64(1000..4000))).await;

        dns.heal();
        addresses.iter().for_each(|it| it.set(Live));
        sleep(Duration::from_millis(500)).await;
        // The front never hears that a forgotten connection has closed, and would keep its socket.
        address.reset_flows();
    }
    faults
}

/// Takes one broker out at a time.
async fn trouble_brokers(kafka: &mut Kafka, end: Instant) -> usize {
    let (mut rng, mut faults) = (Rng::with_seed(2), 0);
    while Instant::now() < end {
        sleep(Duration::from_secs(15)).await;
        let id = kafka.leader(TOPIC, rng.i32(0..PARTITIONS as i32)).await;
        match rng.u8(..4) {
            0 => kafka.kill(id),
            1 => kafka.stop(id).await,
            _ => {
                kafka.signal(id, "STOP");
                sleep(Duration::from_millis(rng.u64(1000..8000))).await;
                kafka.signal(id, "CONT");
            }
        }
        faults += 1;
        kafka.start_all().await;
        kafka.wait_until_in_sync(TOPIC).await;
    }
    faults
}

#[derive(Default)]
struct Usage {
    memory: Vec<usize>,
    descriptors: Vec<usize>,
}

async fn sample_usage(process: u32, end: Instant) -> Usage {
    let mut usage = Usage::default();
    while Instant::now() < end {
        sleep(SAMPLING).await;
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let memory = status.split("RssAnon:").nth(1).unwrap();
        let memory = memory.split_whitespace().next().unwrap().parse().unwrap();
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
        usage.memory.push(memory);
        usage.descriptors.push(descriptors);
        if usage.memory.len() % 30 == 0 {
            println!("process {process}: {memory} KiB, {descriptors} descriptors");
        }
    }
    usage
}

impl Usage {
    /// The first quarter is for warming up.
    fn check_flat(&self, owner: &str) {
        for (what, samples, spare) in [
            ("memory, KiB", &self.memory, SPARE_MEMORY_KIB),
            ("descriptors", &self.descriptors, SPARE_DESCRIPTORS),
        ] {
            let median = |quarter: usize| {
                let mut part = samples[samples.len() * quarter / 4..][..samples.len() / 4].to_vec();
                part.sort();
                part[part.len() / 2]
            };
            let medians = [0, 1, 2, 3].map(median);
            println!("{owner}: {what}, median of each quarter: {medians:?}");
            assert!(medians[3] <= medians[1] + spare, "{owner} grew: {what}");
        }
    }
}
