//! Programs that we did not write, behind `redial proxy`, while addresses die and a leader is killed.
//!
//! Their JVMs resolve no broker's name, so one that got past the proxy would fail and say so.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use redial::Config;
use redial::testkit::Behavior::{BlackHoled, Live};
use serde_json::Value;

use crate::support::{Front, Kafka, Process, Program, eventually, java_with, kcat, scratch_folder};

const TOOLS: &str = "org.apache.kafka.tools";

pub struct Sidecar {
    pub process: Process,
    pub servers: String,
}

impl Sidecar {
    pub async fn start(config: &Config, options: &[&str]) -> Self {
        Self::start_as(Program::new(env!("CARGO_BIN_EXE_redial")), config, options).await
    }

    pub async fn start_as(mut program: Program, config: &Config, options: &[&str]) -> Self {
        let dns = format!("dns.servers={}", config.dns_servers[0]);
        program = program.args(["proxy", "--listen", "127.0.0.1:0"]);
        for server in &config.bootstrap_servers {
            program = program.args(["-b", &server.to_string()]);
        }
        let process = program.args(["-X", &dns]).args(options).spawn();
        let line = async || {
            Some(
                process
                    .stdout()
                    .strip_suffix('\n')?
                    .rsplit(' ')
                    .next()?
                    .to_owned(),
            )
        };
        let servers = eventually("the proxy to listen", line).await;
        Self { process, servers }
    }

    /// `SERVERS` in `args` stands for the proxy.
    fn java(&self, class: &str, args: &str) -> Program {
        let args = args.replace("SERVERS", &self.servers);
        java_with(&[], class)
            .without_broker_names()
            .args(args.split_whitespace())
    }

    pub fn tool(&self, class: &str, args: &str) -> Program {
        self.java(&format!("{TOOLS}.{class}"), args)
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    pub fn failovers(&self) -> usize {
        self.log().matches("failed over").count()
    }
}

pub fn events(process: &Process, name: &str) -> Vec<Value> {
    let lines = process.stdout();
    let all = lines
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok());
    all.filter(|it| it["name"] == name).collect()
}

pub fn consumed(consumer: &Process) -> Vec<String> {
    let records = events(consumer, "record_data");
    records
        .iter()
        .map(|it| it["value"].as_str().unwrap().to_owned())
        .collect()
}

pub fn numbers(values: impl IntoIterator<Item: AsRef<str>>) -> Vec<usize> {
    let mut numbers = Vec::from_iter(values.into_iter().map(|it| it.as_ref().parse().unwrap()));
    numbers.sort();
    numbers
}

pub async fn stored(kafka: &Kafka, topic: &str) -> Vec<usize> {
    numbers(
        kcat(&kafka.direct())
            .args(["-C", "-eq", "-t", topic])
            .run()
            .await
            .lines(),
    )
}

fn assert_stayed_behind_the_proxy(programs: &[&Process]) {
    for log in programs.iter().map(|it| it.stderr()) {
        assert!(!log.contains("kafka.test"), "{log}");
    }
}

/// Kills each broker's addresses in turn, and then hangs every flow. `progress` waits for traffic.
async fn break_paths(kafka: &Kafka, front: &Front<2>, mut progress: impl AsyncFnMut()) {
    let paths = |index: usize| {
        kafka
            .ids()
            .into_iter()
            .map(move |id| &front.addresses(id)[index])
    };
    for index in 0..2 {
        progress().await;
        paths(1 - index).for_each(|it| it.set(Live));
        paths(index).for_each(|it| it.set(BlackHoled));
    }
    progress().await;
    paths(1).for_each(|it| it.set(Live));
    paths(0).for_each(|it| it.freeze_flows());
    progress().await;
    paths(0).for_each(|it| it.thaw());
}

/// Waits until each of the counts has grown by `step`.
async fn growth(step: usize, counts: impl Fn() -> Vec<usize>) {
    let before = counts();
    let has_grown = || {
        counts()
            .iter()
            .zip(&before)
            .all(|(now, then)| *now >= then + step)
    };
    eventually("progress", async || has_grown().then_some(())).await;
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn librdkafka_compresses_and_reads_back() {
        let (kafka, topic) = (Kafka::shared().await, "proxy-kcat");
        kafka.create_topic(topic, 1).await;
        let front = kafka.front("NAMED", [BlackHoled, Live]);
        let proxy = Sidecar::start(&front.config(), &[]).await;
        let lines = "a line that compresses well\n".repeat(200);
        let args = ["-P", "-t", topic, "-z", "gzip", "-X", "linger.ms=1000"];
        kcat(&proxy.servers).args(args).stdin(&lines).run().await;
        let args = ["-eq", "-o", "beginning", "-G", topic, topic];
        assert_eq!(kcat(&proxy.servers).args(args).run().await, lines);
        assert!(kafka.stored_codecs(topic).await.contains(&"gzip"));
    }
}

mod since_4 {
    use super::*;

    async fn cluster() -> (Kafka, Front<2>, Sidecar) {
        let builder = Kafka::builder().brokers(3);
        let builder = builder.property("broker.session.timeout.ms", 9000);
        let builder = builder.property("share.coordinator.state.topic.num.partitions", 1);
        let kafka = builder.start().await;
        let front = kafka.front("NAMED", [Live, Live]);
        let proxy = Sidecar::start(&front.config(), &[]).await;
        (kafka, front, proxy)
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_verifiable_clients_lose_and_repeat_nothing() {
        let (mut kafka, front, proxy) = cluster().await;
        kafka.create_topic("verified", 3).await;
        let common = "--bootstrap-server SERVERS --topic verified";
        let consumers = ["classic", "consumer"].map(|protocol| {
            let own = format!("--verbose --group-id {protocol} --group-protocol {protocol}");
            proxy
                .tool("VerifiableConsumer", &format!("{common} {own}"))
                .spawn()
        });
        let folder = scratch_folder();
        let settings = folder.path().join("producer.properties");
        fs::write(&settings, "enable.idempotence=true\nretries=1000000\n").unwrap();
        let args = format!(
            "{common} --throughput 50 --command-config {}",
            settings.display()
        );
        let mut producer = proxy.tool("VerifiableProducer", &args).spawn();
        // This one has neither idempotence nor retries.
        kafka.create_topic("once", 3).await;
        let args = "--bootstrap-server SERVERS --topic once --throughput 50";
        let mut once = proxy.tool("VerifiableProducer", args).spawn();

        let counts = || Vec::from_iter(consumers.iter().map(|it| consumed(it).len()));
        growth(1, || vec![events(&once, "producer_send_success").len()]).await;
        break_paths(&kafka, &front, async || growth(100, counts).await).await;
        for consumer in &consumers {
            let lost = ["partitions_revoked", "partitions_lost"].map(|it| events(consumer, it));
            assert_eq!(lost.concat(), [(); 0].map(|()| Value::Null));
        }
        let leader = kafka.leader("verified", 0).await;
        kafka.kill(leader);
        kafka.leader("verified", 0).await;
        growth(100, counts).await;
        for process in [&mut producer, &mut once] {
            process.signal("TERM");
            process.wait().await;
        }

        let acknowledged = |process| {
            let successes = events(process, "producer_send_success");
            numbers(successes.iter().map(|it| it["value"].as_str().unwrap()))
        };
        let (sent, log) = (acknowledged(&producer), stored(&kafka, "verified").await);
        assert_eq!(
            (&log[..sent.len()], &log),
            (&sent[..], &Vec::from_iter(0..log.len()))
        );
        for consumer in &consumers {
            let has_all = || BTreeSet::from_iter(numbers(consumed(consumer))).len() == log.len();
            eventually("every record", async || has_all().then_some(())).await;
        }
        let log = stored(&kafka, "once").await;
        assert!(log.is_sorted_by(|a, b| a < b), "a record is stored twice");
        assert!(acknowledged(&once).iter().all(|it| log.contains(it)));
        assert!(proxy.failovers() >= 3);
        assert_stayed_behind_the_proxy(&[&producer, &once, &consumers[0], &consumers[1]]);
    }

    /// Too long for CI.
    mod service {
        use super::*;

        const STEP: usize = 500;

        #[tokio::test]
        #[ignore = "needs Kafka: tests/kafka/measure"]
        async fn transactions_share_groups_admin_tools_and_connect_all_work() {
            let (mut kafka, front, proxy) = cluster().await;
            let admin = async |class: &str, args: &str| {
                proxy
                    .tool(class, &format!("--bootstrap-server SERVERS {args}"))
                    .run()
                    .await
            };
            for (topic, count) in [("lines", 3), ("original", 1), ("copied", 1)] {
                admin(
                    "TopicCommand",
                    &format!("--create --partitions {count} --topic {topic}"),
                )
                .await;
            }
            let earliest = "--alter --entity-type groups --entity-name shared \
                --add-config share.auto.offset.reset=earliest";
            admin("ConfigCommand", earliest).await;
            let lines =
                |numbers: Range<usize>| String::from_iter(numbers.map(|it| format!("{it}\n")));
            // More than the copier gets through, so that every fault finds it at work.
            let fill = kcat(&proxy.servers).args([
                "-P",
                "-t",
                "original",
                "-X",
                "enable.idempotence=true",
            ]);
            fill.stdin(lines(0..1_000_000)).run().await;

            let folder = scratch_folder();
            let (worker, input, output) = connect(&proxy, folder.path()).await;
            let copier = "--broker-list SERVERS --input-topic original --output-topic copied \
                --input-partition 0 --transactional-id copier --consumer-group copier \
                --transaction-size 20 --group-mode --use-group-metadata --enable-random-aborts";
            let mut copier = proxy.tool("TransactionalMessageCopier", copier).spawn();
            let share = "--bootstrap-server SERVERS --topic lines --group shared";
            let share = proxy.tool("consumer.ConsoleShareConsumer", share).spawn();

            let mut written = 0;
            let mut progress = async || {
                let (began, mut file) = (
                    Instant::now(),
                    fs::File::options().append(true).open(&input).unwrap(),
                );
                file.write_all(lines(written..written + STEP).as_bytes())
                    .unwrap();
                written += STEP;
                let has_all = |text: String| {
                    BTreeSet::from_iter(text.split_terminator('\n')).len() == written
                };
                let sunk = || fs::read_to_string(&output).unwrap_or_default();
                eventually("Connect", async || has_all(sunk()).then_some(())).await;
                let connect = began.elapsed();
                eventually("the share group", async || {
                    has_all(share.stdout()).then_some(())
                })
                .await;
                let shared = began.elapsed();
                growth(10, || vec![copier.stdout().lines().count()]).await;
                println!(
                    "Connect by {connect:.1?}, sharing by {shared:.1?}, copying by {:.1?}",
                    began.elapsed()
                );
            };
            break_paths(&kafka, &front, &mut progress).await;
            let leader = kafka.leader("copied", 0).await;
            kafka.kill(leader);
            progress().await;
            progress().await;

            copier.signal("TERM");
            copier.wait().await;
            let copy = kcat(&kafka.direct())
                .args(["-C", "-eq", "-t", "copied"])
                .run()
                .await;
            let copied = copy.lines().count();
            assert!(copied > 0 && copy == lines(0..copied));
            // Connect's producer has no idempotence, so it may double records that it retries.
            let records = stored(&kafka, "lines").await.len();
            println!(
                "{copied} copied exactly once; Connect wrote {records} records for {written} lines"
            );
            for (class, args, expected) in [
                (
                    "TopicCommand",
                    "--describe --topic copied",
                    "PartitionCount: 1",
                ),
                (
                    "consumer.group.ConsumerGroupCommand",
                    "--describe --group copier",
                    "original",
                ),
                ("consumer.group.ShareGroupCommand", "--list", "shared"),
                ("TransactionsCommand", "list", "copier"),
                ("GetOffsetShell", "--topic lines", "lines:2:"),
                ("LogDirsCommand", "--describe", "copied-0"),
                ("MetadataQuorumCommand", "describe --status", "LeaderId"),
                ("BrokerApiVersionsCommand", "", "127.0.0.1"),
            ] {
                let printed = admin(class, args).await;
                assert!(printed.contains(expected), "{class}: {printed}");
            }
            assert_stayed_behind_the_proxy(&[&worker, &copier, &share]);
        }

        /// A distributed worker that copies one file into `lines`, and that topic into another.
        async fn connect(proxy: &Sidecar, folder: &std::path::Path) -> (Process, String, String) {
            let [input, output, properties] = ["input", "output", "worker.properties"]
                .map(|name| folder.join(name).display().to_string());
            let port = crate::support::Port::reserve();
            let converter = "org.apache.kafka.connect.storage.StringConverter";
            let text = format!(
                "bootstrap.servers={}\ngroup.id=workers\nlisteners=http://{}\n\
                 key.converter={converter}\nvalue.converter={converter}\n\
                 config.storage.topic=configs\noffset.storage.topic=offsets\n\
                 status.storage.topic=statuses\noffset.storage.partitions=1\n\
                 status.storage.partitions=1\noffset.flush.interval.ms=1000\n\
                 plugin.discovery=service_load\n",
                proxy.servers,
                port.address()
            );
            fs::write(&properties, text).unwrap();
            fs::write(&input, "").unwrap();
            let class = "org.apache.kafka.connect.cli.ConnectDistributed";
            let worker = proxy.java(class, &properties).spawn();
            for (kind, file, key) in [("Source", &input, "topic"), ("Sink", &output, "topics")] {
                let config = serde_json::json!({
                    "connector.class": format!("FileStream{kind}"), "file": file, key: "lines",
                });
                let url = format!("http://{}/connectors/{kind}/config", port.address());
                let put = async || {
                    let curl = Program::new("curl").args(["-sf", "--noproxy", "*", "-XPUT", &url]);
                    let mut curl = curl.args(["--json", &config.to_string()]).spawn();
                    curl.wait().await.success().then_some(())
                };
                eventually("the worker to take a connector", put).await;
            }
            (worker, input, output)
        }
    }
}
