//! Replies that bring no records, each for its own reason.

use std::time::Duration;

use redial::config::Compression;
use redial::consumer::{ConsumeError, Consumer, Event, Start};
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    ApiKey, FetchRequest, FetchResponse, ListOffsetsRequest, OffsetFetchRequest,
};
use redial::testkit::Action;

use crate::support::*;

/// Reads `count` records, with no complaint on the way.
async fn read_calmly(consumer: &mut Consumer, count: usize) {
    let mut read = 0;
    while read < count {
        match soon(consumer.recv_event()).await.unwrap() {
            Event::Records(batch) => read += batch.len(),
            Event::Assigned(_) | Event::End { .. } => {}
            complaint => panic!("after {read} records: {complaint:?}"),
        }
    }
}

fn append_bytes(world: &World, partition: i32, size: usize) {
    let batch = batch(&[&vec![0; size]], Compression::None);
    world.cluster.append_batch("t", partition, batch);
}

fn strip_records(reply: &mut FetchResponse) {
    reply.responses[0].partitions[0].records = None;
}

#[tokio::test(start_paused = true)]
async fn throttled_fetches_are_no_failures() {
    let world = World::new(1);
    world.fill(0, 0..1);
    for _ in 0..20 {
        let throttled = FetchResponse::default().with_throttle_time_ms(100);
        (world.cluster).intercept_next::<FetchRequest>(Action::Reply(throttled));
    }
    read_calmly(&mut world.reader(&[], Start::Beginning), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_byte_quota_makes_a_slow_and_complete_read() {
    let world = World::new(1);
    (0..3000).for_each(|_| append_bytes(&world, 0, 1000));
    world.cluster.set_fetch_quota(Some(100_000));
    let settings = [("max.partition.fetch.bytes", "100000")];
    read_calmly(&mut world.reader(&settings, Start::Beginning), 3000).await;
}

#[tokio::test(start_paused = true)]
async fn a_brokers_unknown_error_is_told_and_retried() {
    for api in [ApiKey::Fetch, ApiKey::ListOffsets] {
        let (world, code) = (World::new(1), ResponseError::UnknownServerError);
        world.fill(0, 0..1);
        match api {
            ApiKey::Fetch => (world.cluster).intercept_next::<FetchRequest>(Action::Error(code)),
            _ => (world.cluster).intercept_next::<ListOffsetsRequest>(Action::Error(code)),
        };
        let mut consumer = world.reader(&[], Start::Beginning);
        assert_eq!(next!(&mut consumer, Delayed).await.code(), Some(code));
        assert_eq!(offsets(&mut consumer, 1).await, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_replies_leave_out_is_not_called_unknown() {
    for api in [ApiKey::Fetch, ApiKey::ListOffsets, ApiKey::OffsetFetch] {
        let world = World::new(1);
        let cluster = &world.cluster;
        match api {
            ApiKey::Fetch => cluster.intercept::<FetchRequest>(|_| Action::Reply(<_>::default())),
            ApiKey::ListOffsets => {
                cluster.intercept::<ListOffsetsRequest>(|_| Action::Reply(<_>::default()))
            }
            _ => cluster.intercept::<OffsetFetchRequest>(|_| Action::Reply(<_>::default())),
        };
        let mut consumer = world.reader(&[GROUP], Start::Stored);
        let delay = next!(&mut consumer, Delayed).await;
        assert_eq!((delay.partition(), delay.code()), (Some(&t(0)), None));
        assert_eq!(delay.to_string(), "the broker's replies leave t-0 out");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_lists_nothing_unless_it_may_wait_is_let_wait() {
    let world = World::new(1);
    world.fill(0, 0..3);
    world
        .cluster
        .intercept::<FetchRequest>(|call| match call.request.max_wait_ms {
            0 => Action::Reply(FetchResponse::default()),
            _ => Action::Pass,
        });
    read_calmly(&mut world.reader(&[], Start::Beginning), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_names_a_follower_is_asked_in_a_version_without_followers() {
    let world = World::new(1);
    world.fill(0, 0..3);
    world
        .cluster
        .intercept::<FetchRequest>(|call| match call.version {
            ..11 => Action::Pass,
            _ => Action::edit(|reply: &mut FetchResponse| {
                strip_records(reply);
                reply.responses[0].partitions[0].preferred_read_replica = 2.into();
            }),
        });
    let mut consumer = world.reader(&[], Start::Beginning);
    assert_eq!(drain(&mut consumer, seconds(1)).await, grid(0..1, 0..3));
    assert!(world.cluster.requests(ApiKey::Fetch) < 10);
}

#[tokio::test(start_paused = true)]
async fn reads_from_tiered_storage_get_the_whole_wait_until_the_end_of_the_log() {
    let world = World::new(1);
    (0..20).for_each(|offset| world.fill(0, offset..offset + 1));
    let fetches = world.cluster.spy::<FetchRequest>();
    // The first records are local, so the wait has shrunk when the remote ones are reached.
    world.cluster.intercept::<FetchRequest>(|call| {
        let is_remote = (5..20).contains(&call.request.topics[0].partitions[0].fetch_offset);
        if is_remote && call.request.max_wait_ms < 400 {
            Action::edit(strip_records)
        } else {
            Action::Pass
        }
    });
    let mut consumer = world.reader(&[("max.partition.fetch.bytes", "1")], Start::Beginning);
    read_calmly(&mut consumer, 20).await;
    assert!(fetches.calls().len() <= 22, "{}", fetches.calls().len());
    drain(&mut consumer, Duration::from_millis(10)).await;
    assert_eq!(fetches.calls().pop().unwrap().request.max_wait_ms, 50);
}

#[tokio::test(start_paused = true)]
async fn fetches_ask_for_no_more_than_a_reply_may_hold() {
    let world = World::new(12);
    for partition in 0..12 {
        (0..10).for_each(|_| append_bytes(&world, partition, 100_000));
    }
    let settings = [("receive.message.max.bytes", "2000000")];
    read_calmly(&mut world.reader(&settings, Start::Beginning), 120).await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_too_large_for_any_reply_stops_its_partition_only() {
    // Partitions 0, 3 and 6 have the same leader.
    let world = World::new(7);
    world.fill(3, 0..1);
    append_bytes(&world, 3, 300_000);
    let mut consumer = world.reader(&[("limit.frame.bytes", "200000")], Start::Beginning);
    assert_eq!(offsets(&mut consumer, 1).await, [0]);
    let error: ConsumeError = error(&mut consumer).await;
    let message = error.to_string();
    assert!(
        message.starts_with("can't read t-3 at offset 1") && message.contains("limit.frame.bytes"),
        "{message}"
    );
    world.fill(0, 0..1);
    world.fill(6, 0..1);
    let others = drain(&mut consumer, seconds(5)).await;
    assert_eq!(sorted(others), [(0, 0), (6, 0)]);
    consumer.seek(&t(3), Start::Offset(2)).unwrap();
    world.fill(3, 2..3);
    assert_eq!(offsets(&mut consumer, 1).await, [2]);
}
