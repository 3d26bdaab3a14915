//! The stories that the test kit is held to, and a copier that is given no peace.

#[allow(dead_code)]
#[path = "../transactions/stories.rs"]
mod stories;

use std::path::Path;
use std::time::Duration;

use redial::Client;
use redial::producer::{Producer, Record};
use redial::protocol::messages::FindCoordinatorRequest;
use redial::testkit::Address;
use redial::testkit::Behavior::{BlackHoled, Live};
use tokio::time::sleep;

use crate::support::{Kafka, Process, Program, eventually, java, kcat};

mod every_version {
    use super::*;

    macro_rules! on_kafka {
        ($($story:ident)*) => {$(
            #[tokio::test]
            #[ignore = "needs Kafka: tests/kafka/run"]
            async fn $story() {
                let kafka = Kafka::shared().await;
                let [input, output] = ["in", "out"].map(|it| format!("{it}-{}", stringify!($story)));
                kafka.create_topic(&input, 2).await;
                kafka.create_topic(&output, 2).await;
                let front = kafka.front("NAMED", [Live]);
                let (client, addresses) = (Client::new(front.config()).unwrap(), front.addresses(1).into());
                stories::$story(&stories::Stage { client, input, output, addresses }).await;
            }
        )*};
    }

    stories::each!(on_kafka);

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_command_commits_its_whole_input_or_none() {
        let (kafka, topic) = (Kafka::shared().await, "transactions-command");
        kafka.create_topic(topic, 1).await;
        let refused = format!("aborted\n{}\n", "x".repeat(1_500_000));
        for (input, is_committed) in [(&*refused, false), ("one\ntwo\n", true)] {
            let command = Program::new(env!("CARGO_BIN_EXE_redial"))
                .args(["produce", "-b", &kafka.direct(), "-t", topic])
                .args([
                    "-X",
                    "transactional.id=command",
                    "-X",
                    "max.request.size=2000000",
                ]);
            assert_eq!(
                command.stdin(input).spawn().wait().await.success(),
                is_committed
            );
        }
        let read = kcat(&kafka.direct()).args(["-C", "-c", "2", "-q", "-t", topic]);
        assert_eq!(read.run().await, "one\ntwo\n");
    }
}

const PARTITIONS: i32 = 4;

/// Feeds the copiers, and reads what they write with Java's consumer.
struct Pipeline {
    producer: Producer,
    reader: Process,
    fed: i32,
}

impl Pipeline {
    async fn feed(&mut self) {
        for number in self.fed..self.fed + 100 * PARTITIONS {
            let value = number.to_string();
            let record = Record::to("in")
                .partition(number % PARTITIONS)
                .value(&value);
            self.producer.send(record).await.unwrap();
        }
        self.fed += 100 * PARTITIONS;
    }

    fn read(&self) -> Vec<i32> {
        let text = self.reader.stdout();
        let whole_lines = text.rsplit_once('\n').unwrap_or_default().0.lines();
        whole_lines.filter_map(|it| it.parse().ok()).collect()
    }

    /// Returns while the copiers are at work on records that were fed after this call.
    async fn flow(&mut self) {
        let first = self.fed;
        self.feed().await;
        self.feed().await;
        let has_begun = async || self.read().iter().any(|it| *it >= first).then_some(());
        eventually("a copy", has_begun).await;
    }

    async fn drain(&self) {
        let is_whole = async || (self.read().len() >= self.fed as usize).then_some(());
        eventually("every copy", is_whole).await;
    }
}

async fn transaction_coordinator(client: &Client) -> i32 {
    let find = FindCoordinatorRequest::default()
        .with_key_type(1)
        .with_key("copier-0".into());
    let found = client.send(redial::Target::Any, find).await.unwrap();
    found.node_id.0
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn two_copiers_copy_once_through_kills_zombies_rebalances_and_hung_flows() {
    let example = Path::new(env!("CARGO_BIN_EXE_redial")).with_file_name("examples/exactly_once");
    let mut kafka = Kafka::builder().brokers(3).start().await;
    kafka.create_topic("in", PARTITIONS).await;
    kafka.create_topic("out", PARTITIONS).await;
    kafka.coordinator("copiers").await;
    let front = kafka.front("NAMED", [Live, Live]);
    let each_address = |change: fn(&Address)| {
        (1..=3).flat_map(|id| front.addresses(id)).for_each(change);
    };
    let config = front.config();
    let servers = Vec::from_iter(config.bootstrap_servers.iter().map(ToString::to_string));
    let start = |number: usize| {
        let settings = format!(
            "KAFKA_BOOTSTRAP_SERVERS={} KAFKA_DNS_SERVERS={} KAFKA_GROUP_ID=copiers \
                 KAFKA_TRANSACTIONAL_ID=copier-{number} KAFKA_MAX_POLL_RECORDS=10 \
                 KAFKA_SESSION_TIMEOUT_MS=3000 KAFKA_HEARTBEAT_INTERVAL_MS=300",
            servers.join(","),
            config.dns_servers[0]
        );
        let program = Program::new("env")
            .args(settings.split(' '))
            .args([&example]);
        program.args(["in", "out"]).spawn()
    };
    let reader = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
        .args(["--bootstrap-server", &kafka.direct(), "--topic", "out"])
        .args(["--from-beginning", "--isolation-level", "read_committed"]);
    let client = Client::new(redial::Config::new(&kafka.direct()).unwrap()).unwrap();
    let mut pipeline = Pipeline {
        producer: Producer::new(&client),
        reader: reader.spawn(),
        fed: 0,
    };
    let mut copiers = [start(0), start(1)];

    for number in [0, 1] {
        pipeline.flow().await;
        copiers[number].signal("KILL");
        copiers[number] = start(number);
    }

    // One sleeps through its session, and wakes to find its partitions gone.
    pipeline.drain().await;
    pipeline.flow().await;
    copiers[0].signal("STOP");
    sleep(Duration::from_secs(6)).await;
    copiers[0].signal("CONT");

    // One is taken for dead and replaced, and then wakes.
    pipeline.drain().await;
    pipeline.flow().await;
    copiers[1].signal("STOP");
    let mut zombie = std::mem::replace(&mut copiers[1], start(1));
    pipeline.drain().await;
    zombie.signal("CONT");
    let has_stopped = async || {
        pipeline.flow().await;
        zombie.exit_status()
    };
    assert!(
        !eventually("the zombie to stop", has_stopped)
            .await
            .success()
    );
    assert!(zombie.stderr().contains("is fenced"), "{}", zombie.stderr());

    for _ in 0..2 {
        pipeline.drain().await;
        pipeline.flow().await;
        each_address(Address::freeze_flows);
        pipeline.flow().await;
        each_address(Address::thaw);
    }
    (1..=3).for_each(|id| front.addresses(id)[0].set(BlackHoled));
    pipeline.flow().await;
    kafka.kill(transaction_coordinator(&client).await);
    pipeline.flow().await;
    pipeline.drain().await;

    let (read, fed) = (pipeline.read(), pipeline.fed);
    for partition in 0..PARTITIONS {
        let is_its = |number: &i32| number % PARTITIONS == partition;
        let copies = read.iter().copied().filter(is_its);
        assert!(
            copies.eq((0..fed).filter(is_its)),
            "partition {partition}: {read:?}"
        );
    }
    for copier in copiers.iter().chain([&zombie]) {
        print!("{}", copier.stderr());
    }
    println!("{fed} records were copied once and in order");
}
