//! The producer and the consumer against brokers that are neither Apache's nor ours.
//!
//! `tests/kafka/others` builds them and runs these tests. Each test has a broker to itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use redial::consumer::{ConsumeError, Consumer, Event, Start, TopicPartition};
use redial::producer::{ProduceErrorKind, Producer, Record};
use redial::{Client, Config};

use crate::support::{Other, Program};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 4;
const KEYS: u32 = 20;

/// Nothing here has to wait for a JVM.
const PATIENCE: Duration = Duration::from_secs(60);

/// The number in each record, by its partition and offset.
type Log = BTreeMap<(i32, i64), u32>;

macro_rules! on {
    ($broker:ident: $($test:ident),* $(,)?) => {
        mod $broker {
            $(
                #[tokio::test]
                #[ignore = "needs other brokers: tests/kafka/others"]
                async fn $test() {
                    let broker = super::Other::$broker().await;
                    broker.create_topic(super::TOPIC, super::PARTITIONS).await;
                    let test = tokio::time::timeout(super::PATIENCE, super::$test(&broker));
                    test.await.expect("it never ended");
                }
            )*
        }
    };
}

on!(kfake:
    every_codec_arrives_with_and_without_idempotence,
    the_producer_goes_on_after_giving_up_a_batch,
    probes_leave_the_frames_whole,
    a_consumer_follows_new_records,
    a_consumer_starts_inside_a_batch,
    a_consumer_starts_at_the_end,
    a_topic_is_created_again,
    a_consumer_starts_at_a_time,
    offsets_are_stored_without_joining,
    classic_members_share_and_hand_over,
    the_command_resumes_in_a_classic_group,
    incremental_members_share_and_hand_over,
    the_command_resumes_in_an_incremental_group,
);

on!(tansu:
    every_codec_arrives_with_and_without_idempotence,
    the_producer_goes_on_after_giving_up_a_batch,
    probes_leave_the_frames_whole,
    a_consumer_follows_new_records,
    a_start_inside_a_batch_misses_the_rest_of_it,
    the_end_is_put_inside_the_last_batch,
    a_time_after_every_record_is_put_at_the_beginning,
    a_consumer_starts_at_a_time,
    offsets_are_stored_without_joining,
    classic_members_share_and_hand_over,
    the_command_resumes_in_a_classic_group,
    the_incremental_protocol_is_refused_clearly,
);

fn client(broker: &Other, settings: &[(&str, &str)]) -> Client {
    let config = Config::new(&broker.bootstrap()).unwrap();
    let set = |config: Config, (name, value): &(&str, &str)| config.with(name, value).unwrap();
    Client::new(settings.iter().fold(config, set)).unwrap()
}

fn producer(broker: &Other, settings: &[(&str, &str)]) -> Producer {
    Producer::new(&client(broker, settings))
}

fn member(broker: &Other, protocol: &str) -> Consumer {
    let settings = [
        ("group.id", "billing"),
        ("group.protocol", protocol),
        ("auto.offset.reset", "earliest"),
        ("heartbeat.interval.ms", "200"),
    ];
    let member = Consumer::new(&client(broker, &settings));
    member.subscribe([TOPIC], Start::Stored).unwrap();
    member
}

async fn probes_leave_the_frames_whole(broker: &Other) {
    let hold = |is_held| broker.signal(if is_held { "STOP" } else { "CONT" });
    crate::paths::outlast_probes(&client(broker, &[]), hold).await;
}

/// Writes a keyed record for each number, and gives the log that the receipts describe.
async fn write(producer: &Producer, numbers: Range<u32>) -> Log {
    let queue = |number: u32| {
        let (key, value) = ((number % KEYS).to_string(), format!("{number:0>50}"));
        let record = Record::to(TOPIC).key(&key).value(&value);
        (number, producer.try_send(record).unwrap())
    };
    let mut log = Log::new();
    for (number, delivery) in Vec::from_iter(numbers.map(queue)) {
        let receipt = delivery.await.unwrap();
        let place = (receipt.partition, receipt.offset.unwrap());
        assert_eq!(log.insert(place, number), None);
    }
    log
}

/// Adds the event's records to `log`, which must not have them yet.
fn note(log: &mut Log, event: Result<Event, ConsumeError>) {
    match event.unwrap() {
        Event::Records(batch) => {
            for record in batch {
                let value = str::from_utf8(record.value().unwrap()).unwrap();
                let place = (record.partition(), record.offset());
                assert_eq!(log.insert(place, value.parse().unwrap()), None, "{place:?}");
            }
        }
        event @ (Event::Reset(_) | Event::Lost(_)) => panic!("{event:?}"),
        _ => {}
    }
}

async fn read(consumer: &mut Consumer, count: usize) -> Log {
    let mut log = Log::new();
    while log.len() < count {
        note(&mut log, consumer.recv_event().await);
    }
    log
}

async fn read_to_end(consumer: &mut Consumer) -> Log {
    let (mut log, mut ends) = (Log::new(), 0);
    while ends < PARTITIONS {
        let event = consumer.recv_event().await;
        ends += i32::from(matches!(event, Ok(Event::End { .. })));
        note(&mut log, event);
    }
    log
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn reader(broker: &Other, start: Start) -> Consumer {
    let consumer = Consumer::new(&client(broker, &[("auto.offset.reset", "earliest")]));
    consumer.assign_topic(TOPIC, start).unwrap();
    consumer
}

async fn every_codec_arrives_with_and_without_idempotence(broker: &Other) {
    let mut written = Log::new();
    for idempotent in ["true", "false"] {
        for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
            let settings = [
                ("enable.idempotence", idempotent),
                ("compression.type", codec),
                ("batch.size", "2000"),
            ];
            let first = written.len() as u32;
            written.extend(write(&producer(broker, &settings), first..first + 400).await);
        }
    }
    assert_eq!(written.len(), 4000);
    assert!(read_to_end(&mut reader(broker, Start::Beginning)).await == written);
    let mut latest = BTreeMap::new();
    for (&(partition, _), &number) in &written {
        if let Some(earlier) = latest.insert(number % KEYS, (partition, number)) {
            assert_eq!(
                earlier,
                (partition, number - KEYS),
                "a key keeps its place and order"
            );
        }
    }
}

async fn the_producer_goes_on_after_giving_up_a_batch(broker: &Other) {
    let producer = producer(broker, &[("delivery.timeout.ms", "5000")]);
    let mut written = write(&producer, 0..100).await;
    broker.signal("STOP");
    let doomed = Record::to(TOPIC).key("0").value("1000");
    let error = producer.try_send(doomed).unwrap().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_written()),
        (ProduceErrorKind::TimedOut, true)
    );
    broker.signal("CONT");
    written.extend(write(&producer, 100..200).await);

    let mut log = read_to_end(&mut reader(broker, Start::Beginning)).await;
    assert!(log.len() <= 201);
    log.retain(|_, number| *number != 1000);
    assert_eq!(log, written);
}

async fn a_consumer_follows_new_records(broker: &Other) {
    let mut consumer = reader(broker, Start::Beginning);
    assert_eq!(read_to_end(&mut consumer).await, Log::new());
    let producer = producer(broker, &[]);
    for numbers in [0..100, 100..200] {
        let written = write(&producer, numbers).await;
        assert_eq!(read(&mut consumer, 100).await, written);
    }
}

async fn a_consumer_starts_inside_a_batch(broker: &Other) {
    let mut written = write(&producer(broker, &[]), 0..100).await;
    written.retain(|(_, offset), _| *offset >= 3);
    let mut consumer = reader(broker, Start::Offset(3));
    assert_eq!(read_to_end(&mut consumer).await, written);
}

/// A fault of the broker's, which the manual reports. To a client it looks like compaction.
async fn a_start_inside_a_batch_misses_the_rest_of_it(broker: &Other) {
    let producer = producer(broker, &[]);
    write(&producer, 0..100).await;
    let written = write(&producer, 100..200).await;
    let mut consumer = reader(broker, Start::Offset(3));
    assert_eq!(read_to_end(&mut consumer).await, written);
}

/// Another fault of the broker's, which the manual reports.
async fn the_end_is_put_inside_the_last_batch(broker: &Other) {
    let producer = producer(broker, &[]);
    write(&producer, 0..100).await;
    let mut consumer = Consumer::new(&client(broker, &[]));
    let partitions = (0..PARTITIONS).map(|index| TopicPartition::new(TOPIC, index));
    consumer.assign(partitions.clone(), Start::End).unwrap();
    for partition in partitions {
        assert_eq!(consumer.position(&partition).await.unwrap(), 1);
    }
    let written = write(&producer, 100..200).await;
    assert_eq!(read(&mut consumer, 100).await, written);
}

/// And another.
async fn a_time_after_every_record_is_put_at_the_beginning(broker: &Other) {
    let written = write(&producer(broker, &[]), 0..100).await;
    let mut consumer = reader(broker, Start::Timestamp(now() + 3_600_000));
    assert_eq!(read_to_end(&mut consumer).await, written);
}

async fn a_topic_is_created_again(broker: &Other) {
    let (producer, mut consumer) = (producer(broker, &[]), reader(broker, Start::Beginning));
    let written = write(&producer, 0..100).await;
    assert_eq!(read(&mut consumer, 100).await, written);
    broker.delete_topic(TOPIC).await;
    broker.create_topic(TOPIC, 2).await;
    let written = write(&producer, 100..300).await;
    let (mut log, mut is_announced) = (Log::new(), false);
    while log.len() < written.len() {
        match consumer.recv_event().await {
            Ok(Event::Reset(_)) => is_announced = true,
            Ok(Event::Lost(gone)) => assert!(gone.iter().all(|it| it.partition() >= 2)),
            event => note(&mut log, event),
        }
    }
    assert_eq!(log, written);
    assert!(is_announced);
}

async fn a_consumer_starts_at_the_end(broker: &Other) {
    let producer = producer(broker, &[]);
    write(&producer, 0..100).await;
    let mut consumer = reader(broker, Start::End);
    assert_eq!(read_to_end(&mut consumer).await, Log::new());
    let written = write(&producer, 100..200).await;
    assert_eq!(read(&mut consumer, 100).await, written);
}

async fn a_consumer_starts_at_a_time(broker: &Other) {
    let producer = producer(broker, &[]);
    write(&producer, 0..100).await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    let between = now();
    tokio::time::sleep(Duration::from_millis(20)).await;
    let written = write(&producer, 100..200).await;
    let mut consumer = reader(broker, Start::Timestamp(between));
    assert_eq!(read_to_end(&mut consumer).await, written);
}

async fn offsets_are_stored_without_joining(broker: &Other) {
    let settings = [("group.id", "audit"), ("auto.offset.reset", "earliest")];
    let (producer, mut total) = (producer(broker, &[]), Log::new());
    for numbers in [0..100, 100..200] {
        let written = write(&producer, numbers).await;
        let mut consumer = Consumer::new(&client(broker, &settings));
        consumer.assign_topic(TOPIC, Start::Stored).unwrap();
        assert_eq!(read_to_end(&mut consumer).await, written);
        total.extend(written);

        consumer.commit().await.unwrap();
        let stored = consumer.committed(&TopicPartition::new(TOPIC, 0)).await;
        let end = total.range(..(1, 0)).count() as i64;
        assert_eq!(stored.unwrap(), Some(end));
        consumer.close().await.unwrap();
    }
}

async fn members_share_and_hand_over(broker: &Other, protocol: &str) {
    let producer = producer(broker, &[]);
    let mut first = member(broker, protocol);
    let written = write(&producer, 0..100).await;
    assert_eq!(read(&mut first, 100).await, written);

    let mut second = member(broker, protocol);
    let [mut left, mut right] = [Log::new(), Log::new()];
    while [&first, &second].map(|it| it.assignment().len()) != [2, 2] {
        tokio::select! {
            biased;
            event = first.recv_event() => note(&mut left, event),
            event = second.recv_event() => note(&mut right, event),
        }
    }
    let written = write(&producer, 100..200).await;
    while left.len() + right.len() < 100 {
        tokio::select! {
            biased;
            event = first.recv_event() => note(&mut left, event),
            event = second.recv_event() => note(&mut right, event),
        }
    }
    assert!(!left.is_empty() && !right.is_empty());
    left.extend(right);
    assert_eq!(left, written);

    first.close().await.unwrap();
    let written = write(&producer, 200..300).await;
    assert_eq!(read(&mut second, 100).await, written);
    second.close().await.unwrap();
}

async fn classic_members_share_and_hand_over(broker: &Other) {
    members_share_and_hand_over(broker, "classic").await;
}

async fn incremental_members_share_and_hand_over(broker: &Other) {
    members_share_and_hand_over(broker, "consumer").await;
}

async fn the_command_resumes(broker: &Other, protocol: &str) {
    let redial = |command| {
        let program = Program::new(env!("CARGO_BIN_EXE_redial"));
        program.args([command, "-b", &broker.bootstrap(), "-t", TOPIC])
    };
    for numbers in [0..100, 100..200, 200..200] {
        let lines: String = numbers.clone().map(|it| format!("{it}:{it}\n")).collect();
        redial("produce").args(["-K", ":"]).stdin(lines).run().await;
        let consume = redial("consume")
            .args(["-G", "audit", "-e", "-X", "auto.offset.reset=earliest"])
            .args(["-X", &format!("group.protocol={protocol}")]);
        let output = consume.run().await;
        let mut printed: Vec<u32> = output.lines().map(|it| it.parse().unwrap()).collect();
        printed.sort_unstable();
        assert_eq!(printed, Vec::from_iter(numbers));
    }
}

async fn the_command_resumes_in_a_classic_group(broker: &Other) {
    the_command_resumes(broker, "classic").await;
}

async fn the_command_resumes_in_an_incremental_group(broker: &Other) {
    the_command_resumes(broker, "consumer").await;
}

async fn the_incremental_protocol_is_refused_clearly(broker: &Other) {
    let error = member(broker, "consumer").recv().await.unwrap_err();
    assert!(error.to_string().contains("group.protocol"), "{error}");
}
