//! Positions, the ways to receive, and fetching ahead.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redial::config::Compression;
use redial::consumer::{ConsumeError, Consumer, Event, Start, TopicPartition};
use redial::protocol::ResponseError;
use redial::protocol::messages::{ApiKey, FetchRequest};
use redial::testkit::Release;
use redial::wire::records::BatchBuilder;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_partition_is_read_in_order_on_every_release() {
    for release in [Release::V1_0, Release::V2_8, Release::V3_9, Release::V4_4] {
        let world = World::new(5);
        world.cluster.imitate(release);
        (0..5).for_each(|partition| world.fill(partition, 0..3));
        let mut consumer = world.member(&[]);
        let mut seen = drain(&mut consumer, seconds(10)).await;
        (0..5).for_each(|partition| world.fill(partition, 3..6));
        seen.extend(drain(&mut consumer, seconds(1)).await);
        seen.sort_by_key(|(partition, _)| *partition);
        assert_eq!(seen, grid(0..5, 0..6), "{release:?}");
        consumer.close().await.unwrap();
        assert_eq!(world.committed(4), Some(6), "{release:?}");
        assert!(world.cluster.members("g").is_empty(), "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_keeps_every_field_in_every_codec() {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let world = World::new(1);
    let mut consumer = world.reader(&[], Start::Beginning);
    let headers: [(&[u8], Option<&[u8]>); 2] = [(b"h", Some(b"1")), (b"h", None)];
    for codec in [Compression::None, Gzip, Snappy, Lz4, Zstd] {
        let mut builder = BatchBuilder::new();
        builder.push(77, Some(b"key"), Some(b"value"), headers);
        builder.push(78, None, None, []);
        let offset = world
            .cluster
            .append_batch("t", 0, builder.finish(codec).unwrap());

        let full = record(&mut consumer).await;
        assert_eq!(
            (full.topic(), full.offset(), full.timestamp()),
            ("t", offset, 77)
        );
        assert_eq!(
            (full.key(), full.value()),
            (Some(&b"key"[..]), Some(&b"value"[..]))
        );
        assert_eq!(
            full.value_bytes().unwrap().as_ptr(),
            full.value().unwrap().as_ptr()
        );
        assert!(full.headers().eq(headers));
        let tombstone = record(&mut consumer).await;
        assert_eq!((tombstone.key(), tombstone.value()), (None, None));
    }
}

#[tokio::test(start_paused = true)]
async fn singles_batches_and_the_stream_share_one_position() {
    let world = World::new(1);
    world.fill(0, 0..10);
    let mut consumer = world.reader(&[("max.poll.records", "4")], Start::Beginning);
    assert_eq!(offsets(&mut consumer, 3).await, [0, 1, 2]);
    assert_eq!(consumer.position(&t(0)).await.unwrap(), 3);
    let batch = consumer.recv_batch().await.unwrap();
    assert!(batch.iter().map(|record| record.offset).eq(3..7));
    assert!(batch.into_iter().map(|record| record.offset()).eq(3..7));
    assert_eq!(consumer.next().await.unwrap().unwrap().offset(), 7);
    assert_eq!(consumer.position(&t(0)).await.unwrap(), 8);
    assert_eq!(consumer.lag(&t(0)), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_receive_loses_nothing() {
    let world = World::new(1);
    let mut consumer = world.reader(&[], Start::Beginning);
    let mut seen = Vec::new();
    for tick in 0..300 {
        if tick < 50 {
            world.fill(0, 2 * tick..2 * tick + 2);
        }
        let polled = consumer.recv().now_or_never();
        seen.extend(polled.map(|record| record.unwrap().offset()));
        sleep(Duration::from_millis(3)).await;
    }
    assert!(seen.into_iter().eq(0..100));
}

#[tokio::test(start_paused = true)]
async fn a_seek_discards_what_was_fetched() {
    let world = World::new(1);
    world.fill(0, 0..5);
    world.fill(0, 5..10);
    world.cluster.delete_records("t", 0, 2);
    world.cluster.commit("g", "t", 0, 4);
    let mut consumer = world.reader(&[GROUP, MANUAL], Start::Offset(6));
    assert_eq!(offsets(&mut consumer, 2).await, [6, 7]);
    for (to, offset) in [
        (Start::Beginning, 2),
        (Start::Offset(8), 8),
        (Start::Timestamp(3), 3),
        (Start::Stored, 4),
    ] {
        consumer.seek(&t(0), to).unwrap();
        assert_eq!(offsets(&mut consumer, 1).await, [offset], "{to:?}");
    }
    for to in [Start::End, Start::Timestamp(999)] {
        consumer.seek(&t(0), to).unwrap();
        assert_eq!(consumer.position(&t(0)).await.unwrap(), 10);
        assert_eq!(drain(&mut consumer, seconds(2)).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_partition_waits_where_it_was() {
    let world = World::new(2);
    world.fill(0, 0..4);
    let mut consumer = world.reader(&[], Start::Beginning);
    assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
    consumer.pause(&t(0)).unwrap();
    world.fill(1, 0..1);
    assert_eq!(drain(&mut consumer, seconds(5)).await, [(1, 0)]);
    consumer.resume(&t(0)).unwrap();
    assert_eq!(drain(&mut consumer, seconds(5)).await, [(0, 2), (0, 3)]);
    consumer.unassign([t(0)]).unwrap();
    world.fill(0, 4..5);
    assert_eq!(drain(&mut consumer, seconds(5)).await, []);
    assert_eq!(consumer.assignment(), [t(1)]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_an_empty_partition_is_told_without_a_long_poll() {
    let world = World::new(1);
    let (mut consumer, start) = (world.reader(&[], Start::Beginning), Instant::now());
    let end = |event| match event {
        Event::End { offset, .. } => Some(offset),
        _ => None,
    };
    assert_eq!(event(&mut consumer, end).await, 0);
    assert!(
        start.elapsed() < Duration::from_millis(50),
        "{:?}",
        start.elapsed()
    );
    world.fill(0, 0..3);
    assert_eq!(event(&mut consumer, end).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_idle_consumer_sends_only_long_polls() {
    let world = World::new(1);
    let mut consumer = world.reader(&[], Start::Beginning);
    drain(&mut consumer, seconds(1)).await;
    let count = |api| world.cluster.requests(api);
    let before = (count(ApiKey::Fetch), count(ApiKey::Metadata));
    drain(&mut consumer, seconds(10)).await;
    assert!((19..=20).contains(&(count(ApiKey::Fetch) - before.0)));
    assert_eq!(count(ApiKey::Metadata), before.1);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_comes_late_or_grows_is_read_whole() {
    let world = World::new(1);
    let mut consumer = world.consumer(&[("metadata.max.age.ms", "5000")]);
    consumer.assign_topic("late", Start::End).unwrap();
    let delay = next!(&mut consumer, Delayed).await;
    assert_eq!(delay.code(), Some(ResponseError::UnknownTopicOrPartition));
    assert!(delay.to_string().contains("late"), "{delay}");
    world.cluster.create_topic("late", 1);
    assert_eq!(
        next!(&mut consumer, Assigned).await,
        [TopicPartition::new("late", 0)]
    );
    world.cluster.grow_topic("late", 2);
    world.cluster.append("late", 1, ["early"]);
    assert_eq!(drain(&mut consumer, seconds(10)).await, [(1, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_denied_topic_is_an_error_and_the_others_flow() {
    let world = World::new(1);
    world.cluster.create_topic("secret", 1);
    world
        .cluster
        .fail_topic("secret", Some(ResponseError::TopicAuthorizationFailed));
    let mut consumer = world.reader(&[], Start::Beginning);
    consumer.assign_topic("secret", Start::Beginning).unwrap();
    let denial = error(&mut consumer).await;
    assert!(
        matches!(&denial, ConsumeError::Topic { topic, .. } if topic == "secret"),
        "{denial}"
    );
    world.fill(0, 0..1);
    assert_eq!(offsets(&mut consumer, 1).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn read_committed_waits_for_a_transaction_and_hides_an_aborted_one() {
    let world = World::new(1);
    let append = |producer, marker: Option<u8>| {
        let mut builder = BatchBuilder::new();
        builder.push(0, Some(&[0, 0, 0, marker.unwrap_or(9)]), Some(b"value"), []);
        let mut batch = builder.finish(Compression::None).unwrap();
        batch.edit(|header| {
            (header.is_transactional, header.is_control) = (true, marker.is_some());
            header.producer_id = producer;
        });
        world.cluster.append_batch("t", 0, batch);
    };
    let mut strict = world.reader(&[("isolation.level", "read_committed")], Start::Beginning);
    append(1, None);
    append(2, None);
    assert_eq!(drain(&mut strict, seconds(2)).await, []);
    append(1, Some(0));
    append(2, Some(1));
    assert_eq!(drain(&mut strict, seconds(2)).await, [(0, 1)]);
    assert_eq!(
        (strict.position(&t(0)).await.unwrap(), strict.lag(&t(0))),
        (4, Some(0))
    );
    let mut lax = world.reader(&[], Start::Beginning);
    assert_eq!(drain(&mut lax, seconds(2)).await, [(0, 0), (0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_application_holds_no_more_than_the_buffer() {
    const VALUE: usize = 4096;
    const BUFFER: usize = 256 << 10;
    let world = World::new(1000);
    for partition in 0..1000 {
        world.cluster.append("t", partition, [vec![b'x'; VALUE]]);
    }
    let fetches = world.cluster.spy::<FetchRequest>();
    let mut consumer = world.reader(
        &[("fetch.buffer.bytes", &BUFFER.to_string())],
        Start::Beginning,
    );
    sleep(seconds(60)).await;
    let asked: i32 = fetches
        .calls()
        .iter()
        .map(|call| call.request.max_bytes)
        .sum();
    assert!((1..=BUFFER as i32).contains(&asked), "{asked}");
    assert_eq!(
        sorted(drain(&mut consumer, seconds(5)).await),
        grid(0..1000, 0..1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_partition_does_not_starve_one_with_an_oversized_batch() {
    let world = World::new(4);
    (0..100).for_each(|offset| world.fill(0, offset..offset + 1));
    world.cluster.append("t", 3, [vec![b'x'; 10_000]]);
    let mut consumer = world.reader(&[("fetch.max.bytes", "200")], Start::Beginning);
    let seen = drain(&mut consumer, seconds(5)).await;
    assert_eq!(seen.len(), 101);
    assert!(seen[..5].contains(&(3, 0)), "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn misuse_is_refused_with_the_reason() {
    let world = World::new(1);
    let refusal = |outcome: Result<(), ConsumeError>| outcome.unwrap_err().to_string();
    let alone = world.reader(&[], Start::End);
    assert!(refusal(alone.subscribe(["t"], Start::End)).contains("group.id"));
    assert!(refusal(alone.commit().await).contains("group.id"));
    assert!(refusal(alone.pause(&t(9))).contains("t-9 is not assigned"));
    assert!(refusal(alone.assign([t(-1)], Start::End)).contains("negative"));
    assert!(refusal(alone.assign([t(0)], Start::Offset(-2))).contains("negative"));
    assert!(refusal(alone.assign_topic("", Start::End)).contains("1 to 249"));
    assert!(refusal(world.member(&[]).assign([t(0)], Start::End)).contains("not both"));
    assert!(
        refusal(
            world
                .reader(&[GROUP], Start::End)
                .subscribe(["t"], Start::End)
        )
        .contains("not both")
    );

    let client = world.client(&[]);
    let mut config = client.config().consumer.clone();
    config.heartbeat_interval = config.session_timeout;
    assert!(
        refusal(Consumer::with_config(&client, config).map(drop)).contains("heartbeat.interval.ms")
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_consumer_leaves_no_connection() {
    let world = World::new(1);
    world.fill(0, 0..1);
    let mut consumer = world.member(&[]);
    let reading = tokio::spawn(async move {
        record(&mut consumer).await;
        consumer.commit().await.unwrap();
    });
    reading.await.unwrap();
    sleep(seconds(2)).await;
    assert!(
        world
            .cluster
            .brokers()
            .iter()
            .all(|broker| broker.address().open_connections() == 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_consumer_with_its_own_settings_fetches_by_them() {
    let world = World::new(1);
    let fetches = world.cluster.spy::<FetchRequest>();
    let client = world.client(&[]);
    let mut config = client.config().consumer.clone();
    (config.fetch_min_bytes, config.fetch_max_wait) = (1000, seconds(10));
    let mut consumer = Consumer::with_config(&client, config).unwrap();
    consumer.assign_topic("t", Start::Beginning).unwrap();
    drain(&mut consumer, seconds(15)).await;
    let last = fetches.calls().pop().unwrap().request;
    assert_eq!((last.min_bytes, last.max_wait_ms), (1000, 10_000));
}
