//! What a record carries, and where it goes.

use std::time::SystemTime;

use bytes::Bytes;
use redial::producer::{Header, Record};
use redial::protocol::messages::{ApiKey, ProduceRequest};
use redial::testkit::Release;
use tokio::time::sleep;

use crate::rig::*;

fn bytes(text: &'static str) -> Option<Bytes> {
    Some(Bytes::from(text))
}

#[tokio::test(start_paused = true)]
async fn every_part_of_a_record_arrives_whether_or_not_it_waited_for_metadata() {
    let rig = Rig::new(2, &[]);
    let headers = [
        Header::new("a", "1"),
        Header::null("b"),
        Header::new("a", ""),
    ];
    let record = Record::to(TOPIC)
        .key("k")
        .value("v")
        .headers(&headers)
        .timestamp(1234);
    for offset in 0..2 {
        let receipt = rig.deliver(record).await.unwrap();
        assert_eq!(receipt.offset, Some(offset));
        let stored = rig.cluster.records(TOPIC, receipt.partition).pop().unwrap();
        assert_eq!(
            (stored.key, stored.value, stored.timestamp),
            (bytes("k"), bytes("v"), 1234)
        );
        let expected = [
            ("a".into(), bytes("1")),
            ("b".into(), None),
            ("a".into(), bytes("")),
        ];
        assert_eq!(stored.headers, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn null_and_empty_stay_apart() {
    let rig = Rig::new(1, &[]);
    rig.deliver(Record::to(TOPIC).key("")).await.unwrap();
    rig.deliver(Record::to(TOPIC).value("")).await.unwrap();
    let stored = rig
        .cluster
        .records(TOPIC, 0)
        .into_iter()
        .map(|it| (it.key, it.value));
    assert_eq!(
        Vec::from_iter(stored),
        [(bytes(""), None), (None, bytes(""))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_record_is_stamped_with_the_time_of_its_sending() {
    let rig = Rig::new(1, &[("linger.ms", "1000")]);
    let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let before = clock();
    rig.queue(0..1).await;
    let after = clock();
    sleep(ms(300)).await;
    offsets(rig.queue(1..2).await).await;
    let stored = rig.cluster.records(TOPIC, 0);
    assert!((before..=after).contains(&stored[0].timestamp));
    assert_eq!(stored[1].timestamp - stored[0].timestamp, 300);
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_partition_and_its_order_from_before_the_first_metadata() {
    let rig = Rig::new(7, &[("batch.size", "500")]);
    let mut deliveries = Vec::new();
    for number in 0..2000 {
        let (key, value) = (format!("key {}", number % 50), number.to_string());
        let record = Record::to(TOPIC).key(&key).value(&value);
        deliveries.push(rig.producer.send(record).await.unwrap());
        if number == 1000 {
            rig.producer.flush().await;
        }
    }
    let receipts: Vec<_> = results(deliveries)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    let stored: Vec<_> = (0..7).map(|partition| rig.stored(partition)).collect();
    assert!(
        stored
            .iter()
            .all(|numbers| !numbers.is_empty() && numbers.is_sorted())
    );
    for (number, receipt) in receipts.iter().enumerate() {
        assert_eq!(receipt.partition, receipts[number % 50].partition);
        let found = stored[receipt.partition as usize][receipt.offset.unwrap() as usize];
        assert_eq!(found as usize, number);
    }
}

#[tokio::test(start_paused = true)]
async fn the_partitioner_setting_chooses_the_hash() {
    // Java's hash of "abc" is 479470107, and its CRC-32 is 891568578.
    for (partitioner, partition) in [("murmur2", 7), ("crc32", 8)] {
        let rig = Rig::new(10, &[("partitioner", partitioner)]);
        let receipt = rig.deliver(Record::to(TOPIC).key("abc")).await.unwrap();
        assert_eq!(receipt.partition, partition);
    }
}

#[tokio::test(start_paused = true)]
async fn records_without_a_key_stick_to_a_batch_and_avoid_partitions_without_a_leader() {
    let rig = Rig::new(4, &[]);
    rig.cluster.remove_leader(TOPIC, 2);
    for _ in 0..40 {
        for _ in 0..10 {
            rig.producer.send(Record::to(TOPIC)).await.unwrap();
        }
        rig.producer.flush().await;
    }
    let batches = [0, 1, 2, 3].map(|partition| rig.cluster.batches(TOPIC, partition));
    assert_eq!(
        batches.each_ref().map(Vec::is_empty),
        [false, false, true, false]
    );
    assert!(
        batches
            .iter()
            .flatten()
            .all(|batch| batch.header().record_count == 10)
    );
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_added_later_gets_the_records_that_asked_for_it() {
    let rig = Rig::new(1, &[]);
    let early = rig
        .producer
        .send(Record::to(TOPIC).partition(1).value("7"))
        .await
        .unwrap();
    rig.deliver_all(0..3).await;
    sleep(ms(5000)).await;
    rig.cluster.grow_topic(TOPIC, 2);
    assert_eq!(early.await.unwrap().partition, 1);
    assert_eq!(rig.stored(1), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_created_if_the_cluster_allows_it() {
    let rig = Rig::new(1, &[]);
    rig.cluster.auto_create_topics(1);
    rig.deliver(Record::to("new").value("first")).await.unwrap();
    assert_eq!(rig.cluster.values("new", 0), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn weaker_acks_need_no_producer_id() {
    for (acks, offset) in [(1, Some(0)), (0, None)] {
        let rig = Rig::new(1, &[("acks", &acks.to_string())]);
        let spy = rig.cluster.spy::<ProduceRequest>();
        assert_eq!(
            rig.deliver(Record::to(TOPIC).value("0"))
                .await
                .unwrap()
                .offset,
            offset
        );
        rig.producer.close().await;
        sleep(ms(10)).await;
        rig.assert_stored(0..1);
        assert_eq!(
            (
                spy.calls()[0].request.acks,
                header(&spy.calls()[0]).producer_id
            ),
            (acks, -1)
        );
        assert_eq!(rig.cluster.requests(ApiKey::InitProducerId), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn old_brokers_take_records_too() {
    for release in [Release::V1_0, Release::V2_8, Release::V3_9] {
        let rig = Rig::new(1, &[]);
        rig.cluster.imitate(release);
        rig.deliver_all(0..5).await;
        rig.cluster.move_leader(TOPIC, 0, 2);
        rig.deliver_all(5..10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumed_record_is_forwarded_whole_by_a_producer_with_settings_of_its_own() {
    use redial::consumer::{Consumer, Start};
    use redial::producer::{Header, Producer, Record};

    let network = redial::testkit::Network::memory();
    let cluster = network.cluster(1);
    ["from", "to"]
        .iter()
        .for_each(|it| cluster.create_topic(it, 1));
    let client = network.client(cluster.config()).build().unwrap();
    let mut config = client.config().producer.clone();
    config.max_request_size = 1000;
    let producer = Producer::with_config(&client, config).unwrap();
    let refusal = producer
        .try_send(Record::to("to").value(&[0; 2000]))
        .unwrap_err();
    assert!(!refusal.is_fatal() && refusal.to_string().contains("max.request.size"));

    let (first, second) = (
        [Header::null("a"), Header::new("a", "1")],
        [Header::new("b", "2")],
    );
    let original = Record::to("from")
        .maybe_key(Some("key"))
        .maybe_value(None::<&str>);
    let original = original.timestamp(17).headers(&first).into_owned();
    producer
        .send(original.as_record())
        .await
        .unwrap()
        .await
        .unwrap();
    let mut consumer = Consumer::new(&client);
    ["from", "to"]
        .iter()
        .for_each(|it| consumer.assign_topic(it, Start::Beginning).unwrap());
    let consumed = consumer.recv().await.unwrap().detach();
    producer
        .send(Record::to("to").copy_of(&consumed).headers(&second))
        .await
        .unwrap()
        .await
        .unwrap();

    let copy = consumer.recv().await.unwrap();
    assert_eq!(
        (copy.topic(), copy.key(), copy.value(), copy.timestamp()),
        ("to", Some(&b"key"[..]), None, 17)
    );
    let expected: [(&[u8], Option<&[u8]>); 3] =
        [(b"a", None), (b"a", Some(b"1")), (b"b", Some(b"2"))];
    assert!(copy.headers().eq(expected));
    producer.close().await;
    assert!(producer.try_send(Record::to("to")).unwrap_err().is_fatal());
}
