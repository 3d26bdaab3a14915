//! Reading what other clients, and the broker's cleaner, have written.

use std::fs;
use std::path::Path;

use redial::consumer::{ConsumeError, Start, TopicPartition};
use redial::protocol::messages::DescribeLogDirsRequest;
use redial::{Client, Target};

use super::{consumer, direct, read_to_end, soon, text, write};
use crate::support::{Kafka, eventually, java, kcat};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

async fn assert_has_every_codec(kafka: &Kafka, topic: &str) {
    let stored = kafka.stored_codecs(topic).await;
    assert!(CODECS.iter().all(|it| stored.contains(it)), "{stored:?}");
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn reads_librdkafka_in_every_codec_and_seeks() {
        let (kafka, topic) = (Kafka::shared().await, "consumer-librdkafka");
        kafka.create_topic(topic, 1).await;
        // librdkafka compresses only what gets smaller by it.
        let line = |codec: &str, number| format!("{number} {}", codec.repeat(200));
        let lines = |codec| (0..200).map(move |number| line(codec, number));
        for codec in CODECS {
            let producer = kcat(&kafka.direct()).args(["-P", "-t", topic, "-z", codec]);
            producer
                .stdin(lines(codec).collect::<Vec<_>>().join("\n"))
                .run()
                .await;
        }
        assert_has_every_codec(kafka, topic).await;
        let mut consumer = consumer(direct(kafka), &[("max.partition.fetch.bytes", "3000")]);
        consumer.assign_topic(topic, Start::Beginning).unwrap();
        let records = read_to_end(&mut consumer).await;
        let values = records.iter().map(|record| text(record.value()));
        assert!(values.eq(CODECS.into_iter().flat_map(lines)));

        let partition = TopicPartition::new(topic, 0);
        let time = records[600].timestamp();
        let first_that_late = records
            .iter()
            .find(|record| record.timestamp() >= time)
            .unwrap();
        for (to, offset) in [
            (Start::Offset(777), 777),
            (Start::Timestamp(time), first_that_late.offset()),
        ] {
            consumer.seek(&partition, to).unwrap();
            assert_eq!(soon(consumer.recv()).await.unwrap().offset(), offset);
        }
        consumer
            .seek(&partition, Start::Timestamp(i64::MAX))
            .unwrap();
        assert_eq!(consumer.position(&partition).await.unwrap(), 1000);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn reads_javas_transactions_in_every_codec() {
    let (kafka, topic) = (Kafka::shared().await, "consumer-java");
    kafka.create_topic(topic, 1).await;
    java("Writer")
        .args([&kafka.direct(), topic])
        .args(CODECS)
        .run()
        .await;
    assert_has_every_codec(kafka, topic).await;
    for (level, fates) in [
        ("read_committed", &["committed"][..]),
        ("read_uncommitted", &["aborted", "committed"]),
    ] {
        let mut consumer = consumer(direct(kafka), &[("isolation.level", level)]);
        consumer.assign_topic(topic, Start::Beginning).unwrap();
        for codec in CODECS {
            for value in fates
                .iter()
                .flat_map(|fate| (0..3).map(move |number| format!("{fate} {number}")))
            {
                let record = soon(consumer.recv()).await.unwrap();
                assert_eq!((text(record.key()), text(record.value())), (codec, &*value));
                assert!(
                    record
                        .headers()
                        .eq([(&b"twice"[..], Some(&[1][..])), (b"twice", None)])
                );
            }
        }
        assert!(read_to_end(&mut consumer).await.is_empty());
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn reads_a_compacted_topic() {
    let (kafka, topic) = (Kafka::shared().await, "consumer-compacted");
    let eager = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    kafka.create_topic_with(topic, 1, &eager).await;
    // The first batch is thinned at both ends, and the second goes altogether.
    for lines in ["a:1\nkept:1\nb:1\n", "a:2\nb:2\n", "a:3\nb:\n", "last:1\n"] {
        let args = [
            "-P",
            "-t",
            topic,
            "-K:",
            "-Z",
            "-X",
            "enable.idempotence=true",
        ];
        kcat(&kafka.direct()).args(args).stdin(lines).run().await;
    }
    let read_from = async |start| {
        let mut consumer = consumer(direct(kafka), &[("max.partition.fetch.bytes", "1")]);
        consumer.assign_topic(topic, start).unwrap();
        let records = read_to_end(&mut consumer).await;
        let show = |it: &redial::consumer::Record| {
            format!("{} {}:{}", it.offset(), text(it.key()), text(it.value()))
        };
        records.iter().map(show).collect::<Vec<_>>()
    };
    let compacted = async || Some(read_from(Start::Beginning).await).filter(|read| read.len() <= 4);
    let expected = ["1 kept:1", "5 a:3", "6 b:null", "7 last:1"];
    assert_eq!(eventually("compaction", compacted).await, expected);
    assert_eq!(read_from(Start::Offset(2)).await, expected[1..]);
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_flipped_bit_on_the_brokers_disk_stops_one_partition() {
    let (kafka, topic) = (Kafka::shared().await, "consumer-corrupt");
    kafka.create_topic(topic, 2).await;
    for line in ["before", "victim", "after"] {
        write(kafka, topic, 0, line).await;
    }
    flip_a_bit(kafka, &format!("{topic}-0"), b"victim").await;

    let mut consumer = consumer(direct(kafka), &[]);
    consumer.assign_topic(topic, Start::Beginning).unwrap();
    assert_eq!(text(soon(consumer.recv()).await.unwrap().value()), "before");
    let error = soon(consumer.recv()).await.unwrap_err();
    assert!(
        error.to_string().contains("consumer-corrupt-0 at offset 1"),
        "{error}"
    );
    write(kafka, topic, 1, "elsewhere").await;
    assert_eq!(
        text(soon(consumer.recv()).await.unwrap().value()),
        "elsewhere"
    );

    let ConsumeError::Corrupt {
        partition,
        next_offset: Some(next),
        ..
    } = error
    else {
        panic!("{error}");
    };
    consumer.seek(&partition, Start::Offset(next)).unwrap();
    assert_eq!(text(soon(consumer.recv()).await.unwrap().value()), "after");
}

async fn flip_a_bit(kafka: &Kafka, partition: &str, within: &[u8]) {
    use std::os::unix::fs::FileExt;

    let client = Client::new(direct(kafka)).unwrap();
    let folders = client
        .send(Target::Broker(1), DescribeLogDirsRequest::default())
        .await
        .unwrap();
    let path = Path::new(folders.results[0].log_dir.as_str())
        .join(partition)
        .join(format!("{:020}.log", 0));
    let log = fs::read(&path).unwrap();
    let place = log
        .windows(within.len())
        .position(|window| window == within)
        .unwrap();
    let file = fs::OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(&[log[place] ^ 1], place as u64).unwrap();
}
