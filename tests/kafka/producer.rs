//! The producer against Apache Kafka. Other clients read back what it wrote.

use std::collections::BTreeMap;

use redial::producer::{Delivery, ProduceError, Producer, Receipt, Record};
use redial::testkit::Address;
use redial::testkit::Behavior::{BlackHoled, Frozen, Live};
use redial::{Client, Config};

use crate::support::{Kafka, eventually, java, kcat};

fn producer(mut config: Config, settings: &[(&str, &str)]) -> Producer {
    for (name, value) in settings {
        config.set(name, value).unwrap();
    }
    Producer::new(&Client::new(config).unwrap())
}

fn direct(kafka: &Kafka, settings: &[(&str, &str)]) -> Producer {
    producer(Config::new(&kafka.direct()).unwrap(), settings)
}

/// Queues all the records before it waits for any, so that they share batches.
async fn deliver<'a>(
    producer: &Producer,
    records: impl IntoIterator<Item = Record<'a>>,
) -> Vec<Result<Receipt, ProduceError>> {
    let queue = |record| producer.try_send(record).unwrap();
    results(records.into_iter().map(queue).collect()).await
}

async fn results(deliveries: Vec<Delivery>) -> Vec<Result<Receipt, ProduceError>> {
    let mut results = Vec::new();
    for delivery in deliveries {
        results.push(delivery.await);
    }
    results
}

/// Every record of a topic, as kcat prints it in `format`, with null as `NULL`.
async fn read_back(kafka: &Kafka, topic: &str, format: &str) -> String {
    let args = [
        "-C",
        "-eqZ",
        "-t",
        topic,
        "-X",
        "check.crcs=true",
        "-f",
        format,
    ];
    kcat(&kafka.direct()).args(args).run().await
}

/// A record for each of 100 keys, which is also its value.
fn queue_keys(producer: &Producer, topic: &str) -> Vec<Delivery> {
    let queue = |key: String| producer.try_send(Record::to(topic).key(&key).value(&key));
    (0..100).map(|it| queue(it.to_string()).unwrap()).collect()
}

/// Checks that the topic holds these records alone, each where a new producer puts its key.
async fn assert_placed_afresh(kafka: &Kafka, topic: &str, deliveries: Vec<Delivery>) {
    let partitions = async |deliveries| -> Vec<i32> {
        let results = results(deliveries).await.into_iter();
        results.map(|it| it.unwrap().partition).collect()
    };
    let placed = partitions(deliveries).await;
    assert_eq!(read_back(kafka, topic, "%k\n").await.lines().count(), 100);
    assert_eq!(
        placed,
        partitions(queue_keys(&direct(kafka, &[]), topic)).await
    );
}

mod every_version {
    use redial::producer::{Header, ProduceErrorKind};
    use redial::protocol::ResponseError;

    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn kcat_and_java_read_every_codec() {
        let (kafka, topic) = (Kafka::shared().await, "producer-codecs");
        kafka.create_topic(topic, 1).await;
        let mut expected = String::new();
        let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
        for codec in codecs {
            // Enough for several blocks of each codec's framing.
            let values: Vec<_> = (0..3000).map(|n| format!("{codec} {n:0>80}")).collect();
            let producer = direct(kafka, &[("compression.type", codec)]);
            let records = values.iter().map(|value| Record::to(topic).value(value));
            assert!(
                deliver(&producer, records).await.iter().all(Result::is_ok),
                "{codec}"
            );
            expected.extend(values.iter().flat_map(|value| [value, "\n"]));
        }
        let stored = kafka.stored_codecs(topic).await;
        assert!(codecs.iter().all(|it| stored.contains(it)), "{stored:?}");
        assert!(read_back(kafka, topic, "%s\n").await == expected);
        let consumer = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
            .args([
                "--bootstrap-server",
                &kafka.direct(),
                "--topic",
                topic,
                "--partition",
                "0",
            ])
            .args(["--offset", "earliest", "--max-messages", "15000"]);
        assert!(consumer.run().await.ends_with(&expected));
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn kcat_reads_every_part_of_a_record_at_every_level_of_acks() {
        let (kafka, topic) = (Kafka::shared().await, "producer-parts");
        kafka
            .create_topic_with(topic, 2, &[("retention.ms", "-1")])
            .await;
        let headers = [
            Header::new("a", "1"),
            Header::null("b"),
            Header::new("a", "2"),
        ];
        let record = Record::to(topic).partition(1);
        let records = [
            record.key("k").headers(&headers).timestamp(2000),
            record.value("v").timestamp(1000),
        ];
        for (acks, offset) in [("all", Some(1)), ("1", Some(3)), ("0", None)] {
            let producer = direct(kafka, &[("acks", acks)]);
            assert_eq!(
                deliver(&producer, records).await.remove(1).unwrap().offset,
                offset
            );
            producer.close().await;
        }
        let complete = async || {
            Some(read_back(kafka, topic, "%p %T %k %s %h\n").await)
                .filter(|it| it.lines().count() >= 6)
        };
        let expected = "1 2000 k NULL a=1,b=NULL,a=2\n1 1000 NULL v \n".repeat(3);
        assert_eq!(
            eventually("the records without acks", complete).await,
            expected
        );
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn records_queued_while_a_topic_is_missing_go_to_its_successor() {
        let builder = Kafka::builder().property("auto.create.topics.enable", false);
        let (kafka, topic) = (builder.start().await, "recreated");
        kafka.create_topic(topic, 4).await;
        let client = Client::new(Config::new(&kafka.direct()).unwrap()).unwrap();
        let producer = Producer::new(&client);
        assert_placed_afresh(&kafka, topic, queue_keys(&producer, topic)).await;
        for partitions in [2, 7] {
            kafka.delete_topic(topic).await;
            client.refresh_metadata([topic]).await.unwrap();
            let deliveries = queue_keys(&producer, topic);
            kafka.create_topic(topic, partitions).await;
            assert_placed_afresh(&kafka, topic, deliveries).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_record_that_the_broker_refuses_fails_alone() {
        let (kafka, topic) = (Kafka::shared().await, "producer-refusals");
        let configs = [("max.message.bytes", "2000"), ("cleanup.policy", "compact")];
        kafka.create_topic_with(topic, 1, &configs).await;
        let producer = direct(kafka, &[]);
        let keys: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        let mut records: Vec<_> = keys.iter().map(|key| Record::to(topic).key(key)).collect();
        // A new leader may refuse its first request, which would leave that batch in doubt.
        deliver(&producer, [records.remove(0)])
            .await
            .remove(0)
            .unwrap();
        records.insert(300, Record::to(topic).key("large").value(&[0; 2000]));
        records.insert(700, Record::to(topic).value("no key"));

        let mut results = deliver(&producer, records).await;
        let [keyless, large] = [700, 300].map(|index| results.remove(index).unwrap_err());
        assert_eq!(
            (large.kind(), large.maybe_written()),
            (ProduceErrorKind::TooLarge, false)
        );
        assert_eq!(
            keyless.code(),
            Some(ResponseError::InvalidRecord),
            "{keyless}"
        );
        assert!(
            results
                .into_iter()
                .map(|it| it.unwrap().offset.unwrap())
                .eq(1..1000)
        );
        assert!(read_back(kafka, topic, "%k\n").await.lines().eq(&keys));
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn keys_go_where_java_and_librdkafka_put_them() {
    let (kafka, topic) = (Kafka::shared().await, "producer-keys");
    kafka.create_topic(topic, 13).await;
    let keys: Vec<_> = (0..1000)
        .map(|n| format!("{}{n}", "é✓x".repeat(n % 7)))
        .collect();
    let partitions = async |partitioner| -> Vec<String> {
        let records = keys.iter().map(|key| Record::to(topic).key(key));
        let results = deliver(&direct(kafka, &[("partitioner", partitioner)]), records).await;
        results
            .into_iter()
            .map(|it| it.unwrap().partition.to_string())
            .collect()
    };

    let lines: String = keys.iter().map(|key| format!("{key}:kcat\n")).collect();
    kcat(&kafka.direct())
        .args(["-P", "-K:", "-t", topic])
        .stdin(lines)
        .run()
        .await;
    let placed = read_back(kafka, topic, "%k %p\n").await;
    let placed: BTreeMap<_, _> = placed.lines().filter_map(|it| it.split_once(' ')).collect();
    assert_eq!(
        partitions("crc32").await,
        Vec::from_iter(keys.iter().map(|it| placed[&**it]))
    );

    let java = java("Partitions")
        .args([&kafka.direct(), topic])
        .stdin(keys.join("\n"));
    assert_eq!(
        partitions("murmur2").await,
        Vec::from_iter(java.run().await.lines())
    );
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_million_records_arrive_once_and_in_order_through_kills_and_dying_addresses() {
    let (mut kafka, topic) = (Kafka::builder().brokers(3).start().await, "million");
    kafka
        .create_topic_with(topic, 6, &[("min.insync.replicas", "2")])
        .await;
    let front = kafka.front("NAMED", [Live; 3]);
    // A small buffer keeps the sender close to the brokers, so each fault meets batches in flight.
    let settings = [("batch.size", "4096"), ("buffer.memory", "262144")];
    let patience = [
        ("max.block.ms", "180000"),
        ("delivery.timeout.ms", "180000"),
    ];
    let producer = producer(front.config(), &[settings, patience].concat());
    let set_all =
        |index: usize, behavior| (1..=3).for_each(|id| front.addresses(id)[index].set(behavior));

    let mut numbers = 0..1_000_000;
    let mut deliveries = Vec::new();
    let mut send_more = async || {
        for value in numbers.by_ref().take(100_000).map(|it| it.to_string()) {
            let record = Record::to(topic).key(&value).value(&value);
            deliveries.push(producer.send(record).await.unwrap());
        }
    };

    // Nothing is awaited between the sending and a fault, or the batches would have landed.
    let leader = kafka.leader(topic, 0).await;
    send_more().await;
    set_all(0, BlackHoled);
    send_more().await;
    kafka.kill(leader);
    send_more().await;
    set_all(1, Frozen);
    send_more().await;
    (1..=3).for_each(|id| revive(&front.addresses(id)[..2]));
    send_more().await;

    kafka.start(leader).await;
    kafka.wait_until_in_sync(topic).await;
    let leader = kafka.leader(topic, 0).await;
    send_more().await;
    set_all(2, BlackHoled);
    send_more().await;
    kafka.kill(leader);
    send_more().await;
    (1..=3)
        .flat_map(|id| front.addresses(id))
        .for_each(Address::reset_flows);
    send_more().await;
    send_more().await;
    let results = results(deliveries).await;

    let mut logs = vec![Vec::new(); 6];
    for line in read_back(&kafka, topic, "%p %s\n").await.lines() {
        let (partition, number) = line.split_once(' ').unwrap();
        logs[partition.parse::<usize>().unwrap()].push(number.parse::<usize>().unwrap());
    }
    assert_eq!(logs.iter().map(Vec::len).sum::<usize>(), 1_000_000);
    assert!(logs.iter().all(|log| log.is_sorted_by(|a, b| a < b)));
    for (number, result) in results.into_iter().enumerate() {
        let Receipt {
            partition, offset, ..
        } = result.unwrap();
        assert_eq!(logs[partition as usize][offset.unwrap() as usize], number);
    }
    let last_resorts = (1..=3).map(|id| front.addresses(id)[2].accepted());
    assert!(
        last_resorts.sum::<usize>() > 0,
        "the faults forced a move to the third addresses"
    );
}

/// What a frozen address holds arrives late, after its batches have been sent again.
fn revive(addresses: &[Address]) {
    for address in addresses {
        address.set(Live);
        address.thaw();
    }
}

mod since_3 {
    use redial::producer::ProduceErrorKind;

    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn an_unknown_or_denied_topic_fails_only_its_own_records() {
        let kafka = Kafka::builder()
            .property("auto.create.topics.enable", false)
            .property(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .property("allow.everyone.if.no.acl.found", true)
            .start()
            .await;
        for topic in ["open", "denied"] {
            kafka.create_topic(topic, 1).await;
        }
        let acl = java("org.apache.kafka.tools.AclCommand")
            .args([
                "--bootstrap-server",
                &kafka.direct(),
                "--add",
                "--topic",
                "denied",
            ])
            .args([
                "--allow-principal",
                "User:ANONYMOUS",
                "--operation",
                "Describe",
            ]);
        acl.run().await;
        let producer = direct(&kafka, &[("max.block.ms", "1000")]);
        let in_force = async || {
            deliver(&producer, [Record::to("denied")])
                .await
                .remove(0)
                .err()
        };
        eventually("the rule to apply", in_force).await;

        let records = ["open", "denied", "unknown", "open"].map(|it| Record::to(it).value("x"));
        let results = deliver(&producer, records).await.into_iter();
        let failures =
            results.map(|it| it.err().map(|error| (error.kind(), error.maybe_written())));
        let [denied, unknown] = [ProduceErrorKind::Denied, ProduceErrorKind::UnknownTopic];
        assert_eq!(
            Vec::from_iter(failures),
            [None, Some((denied, false)), Some((unknown, false)), None]
        );
        assert_eq!(read_back(&kafka, "open", "%s\n").await, "x\nx\n");
    }
}

mod since_4 {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn an_idle_producer_finds_that_its_topic_was_created_again() {
        let builder = Kafka::builder().property("auto.create.topics.enable", false);
        let (kafka, topic) = (builder.start().await, "recreated");
        let producer = direct(&kafka, &[]);
        for partitions in [4, 7, 2] {
            kafka.create_topic(topic, partitions).await;
            assert_placed_afresh(&kafka, topic, queue_keys(&producer, topic)).await;
            kafka.delete_topic(topic).await;
        }
    }
}
