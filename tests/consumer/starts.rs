//! Where reading starts when partitions come later, under the default `auto.offset.reset=latest`.

use redial::consumer::Start;
use tokio::time::sleep;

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
