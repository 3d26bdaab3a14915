//! Where reading starts, under the default `auto.offset.reset=latest`.

use redial::consumer::{Start, TopicPartition};
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    FetchRequest, ListOffsetsRequest, MetadataRequest, MetadataResponse, OffsetFetchRequest,
    OffsetFetchResponse,
};
use redial::testkit::Action;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_partition_lost_before_its_first_commit_starts_where_it_was_asked_to() {
    for (start, first) in [(Start::Beginning, 0), (Start::Offset(2), 2)] {
        let world = World::new(1);
        world.fill(0, 0..5);
        let mut consumer = world.consumer(&[GROUP, MANUAL, ("max.poll.interval.ms", "10000")]);
        consumer.subscribe(["t"], start).unwrap();
        assert_eq!(offsets(&mut consumer, 1).await, [first]);
        sleep(seconds(15)).await;
        assert_eq!(
            drain(&mut consumer, seconds(10)).await,
            grid(0..1, first..5)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_comes_late_loses_none_of_its_first_records() {
    for (start, in_group) in [
        (Start::Beginning, true),
        (Start::End, true),
        (Start::End, false),
    ] {
        let world = World::new(1);
        let mut consumer = world.consumer(&[GROUP]);
        if in_group {
            consumer.subscribe(["t", "late"], start).unwrap()
        } else {
            consumer.assign_topic("late", start).unwrap()
        }
        assert_eq!(drain(&mut consumer, seconds(10)).await, []);
        world.cluster.create_topic("late", 1);
        world.cluster.append("late", 0, ["a", "b"]);
        assert_eq!(offsets(&mut consumer, 2).await, [0, 1], "{start:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_subscription_has_its_own_start_and_leaves_kept_topics_where_they_are() {
    for topics in [&["other"][..], &["t", "other"]] {
        let world = World::new(1);
        world.fill(0, 0..3);
        world.cluster.create_topic("other", 1);
        world.cluster.append("other", 0, ["a", "b"]);
        world.cluster.commit("g", "other", 0, 1);
        let mut consumer = world.member(&[]);
        assert_eq!(drain(&mut consumer, seconds(10)).await.len(), 3);
        consumer.subscribe(topics, Start::Beginning).unwrap();
        assert_eq!(drain(&mut consumer, seconds(10)).await, grid(0..1, 0..2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_comes_late_loses_none_of_its_first_records() {
    let world = World::new(1);
    let mut consumer = world.consumer(&[]);
    let late = [TopicPartition::new("late", 0), t(1)];
    consumer.assign(late, Start::End).unwrap();
    assert_eq!(drain(&mut consumer, seconds(10)).await, []);
    world.cluster.create_topic("late", 1);
    world.cluster.append("late", 0, ["a"]);
    world.cluster.grow_topic("t", 2);
    world.fill(1, 0..1);
    let read = drain(&mut consumer, seconds(10)).await;
    assert_eq!(sorted(read), [(0, 0), (1, 0)]);
}

#[tokio::test(start_paused = true)]
async fn the_end_does_not_move_on_when_a_partition_comes_back_without_a_commit() {
    for start in [Start::End, Start::Stored, Start::Timestamp(i64::MAX)] {
        let world = World::new(1);
        world.fill(0, 0..2);
        let mut consumer = world.consumer(&[GROUP, MANUAL, ("max.poll.interval.ms", "10000")]);
        consumer.subscribe(["t"], start).unwrap();
        assert_eq!(drain(&mut consumer, seconds(5)).await, []);
        sleep(seconds(15)).await;
        world.fill(0, 2..4);
        let read = drain(&mut consumer, seconds(10)).await;
        assert_eq!(read, grid(0..1, 2..4), "{start:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_written_while_a_late_timestamp_is_looked_up_is_not_skipped() {
    for slow_reply in 0..2 {
        let world = World::new(1);
        world.fill(0, 0..3);
        for lookup in 0..=slow_reply {
            let delay = seconds((lookup == slow_reply).into()) * 2;
            (world.cluster).intercept_next::<ListOffsetsRequest>(Action::DelayReply(delay));
        }
        // The kit stamps each record with its offset.
        let mut consumer = world.reader(&[], Start::Timestamp(3));
        sleep(seconds(1)).await;
        world.fill(0, 3..4);
        assert_eq!(drain(&mut consumer, seconds(5)).await, [(0, 3)]);
    }
}

fn store_with_epoch(world: &World, offset: i64, epoch: i32) {
    world.cluster.commit("g", "t", 0, offset);
    let edit = move |reply: &mut OffsetFetchResponse| {
        reply.topics[0].partitions[0].committed_leader_epoch = epoch;
    };
    (world.cluster).intercept::<OffsetFetchRequest>(move |_| Action::edit(edit));
}

#[tokio::test(start_paused = true)]
async fn an_offset_stored_under_a_newer_leader_waits_for_metadata_that_knows_of_it() {
    let world = World::new(1);
    world.cluster.move_leader("t", 0, 2);
    world.fill(0, 0..5);
    store_with_epoch(&world, 3, 1);
    let lagging = world.cluster.intercept::<MetadataRequest>(|_| {
        Action::edit(|reply: &mut MetadataResponse| {
            for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
                (partition.leader_id, partition.leader_epoch) = (1.into(), 0);
            }
        })
    });
    (world.cluster).intercept::<FetchRequest>(|call| match call.broker {
        1 => Action::Error(ResponseError::OffsetOutOfRange),
        _ => Action::Pass,
    });
    let mut consumer = world.reader(&[GROUP], Start::Stored);
    assert_eq!(drain(&mut consumer, seconds(10)).await, []);
    lagging.remove();
    assert_eq!(drain(&mut consumer, seconds(3)).await, grid(0..1, 3..5));
}

#[tokio::test(start_paused = true)]
async fn a_stored_epoch_that_never_comes_is_told_and_waited_for_only_so_long() {
    let world = World::new(1);
    world.fill(0, 0..5);
    store_with_epoch(&world, 3, 7);
    let (began, mut consumer) = (Instant::now(), world.reader(&[GROUP], Start::Stored));
    let delay = next!(&mut consumer, Delayed).await;
    assert_eq!(delay.code(), Some(ResponseError::UnknownLeaderEpoch));
    assert_eq!(offsets(&mut consumer, 2).await, [3, 4]);
    assert_eq!(began.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_the_broker_does_not_know_has_no_offsets() {
    let world = World::new(1);
    world.fill(0, 0..2);
    let unknown = |_: &_| Action::Error(ResponseError::GroupIdNotFound);
    world.cluster.intercept::<OffsetFetchRequest>(unknown);
    let mut consumer = world.reader(&[GROUP, EARLIEST], Start::Stored);
    assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
    assert_eq!(consumer.committed(&t(0)).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_a_groups_topic_gains_loses_none_of_its_first_records() {
    for protocol in PROTOCOLS {
        for start in [Start::End, Start::Stored] {
            let world = World::new(1);
            world.fill(0, 0..2);
            let mut consumer = world.consumer(&[GROUP, protocol, ("metadata.max.age.ms", "5000")]);
            consumer.subscribe(["t"], start).unwrap();
            assert_eq!(drain(&mut consumer, seconds(10)).await, []);
            world.cluster.grow_topic("t", 2);
            world.fill(1, 0..2);
            let read = drain(&mut consumer, seconds(30)).await;
            assert_eq!(read, grid(1..2, 0..2), "{protocol:?} {start:?}");
        }
    }
}
