//! Groups under the classic protocol.

use std::time::Duration;

use futures_util::future::join_all;
use redial::consumer::{ConsumeError, Consumer, Start, TopicPartition};
use redial::protocol::ResponseError;
use redial::protocol::messages::{ApiKey, HeartbeatRequest, JoinGroupRequest};
use redial::testkit::Action;
use tokio::time::sleep;

use crate::support::*;

async fn drain_all(members: &mut [Consumer], time: Duration) -> Vec<(i32, i64)> {
    let reads = members.iter_mut().map(|member| drain(member, time));
    sorted(join_all(reads).await.concat())
}

#[tokio::test(start_paused = true)]
async fn round_robin_deals_out_all_topics_together() {
    let world = World::new(1);
    for (topic, partitions) in [("t0", 8), ("t1", 2), ("t2", 2)] {
        world.cluster.create_topic(topic, partitions);
    }
    let mut members =
        [(); 3].map(|()| world.consumer(&[GROUP, ("partition.assignment.strategy", "roundrobin")]));
    for member in &members {
        member.subscribe(["t0", "t1", "t2"], Start::Stored).unwrap();
    }
    drain_all(&mut members, seconds(20)).await;
    let share = |member: &Consumer| {
        member
            .assignment()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        sorted(members.iter().map(share).collect()),
        [
            "t0-0 t0-3 t0-6 t1-1",
            "t0-1 t0-4 t0-7 t2-0",
            "t0-2 t0-5 t1-0 t2-1"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn members_come_and_go_without_a_gap_or_a_repeat() {
    let world = World::new(6);
    let (mut members, mut seen) = (Vec::new(), Vec::new());
    for second in 0..60 {
        match second {
            0 | 7 | 8 | 30 => members.push(world.member(&[])),
            20 | 40 => members.remove(0).close().await.unwrap(),
            _ => {}
        }
        (0..6).for_each(|partition| world.fill(partition, second..second + 1));
        seen.extend(drain_all(&mut members, seconds(1)).await);
    }
    assert_eq!(sorted(seen), grid(0..6, 0..60));
    assert!(members.iter().all(|member| member.assignment().len() == 3));
}

#[tokio::test(start_paused = true)]
async fn a_revoked_partition_stays_until_the_application_has_committed() {
    let world = World::new(2);
    world.fill(0, 0..10);
    let mut first = world.member(&[MANUAL, ("max.poll.records", "1")]);
    offsets(&mut first, 4).await;
    let mut second = world.member(&[MANUAL]);
    sleep(seconds(5)).await;
    assert_eq!(next!(&mut first, Revoked).await, [t(0), t(1)]);
    // Longer than the session, which heartbeats keep alive.
    assert_eq!(drain(&mut second, seconds(100)).await, []);
    first.commit().await.unwrap();
    assert_eq!(
        drain_all(&mut [first, second], seconds(10)).await,
        grid(0..1, 4..10)
    );
}

#[tokio::test(start_paused = true)]
async fn the_start_holds_for_the_first_assignment_only() {
    let world = World::new(2);
    (0..2).for_each(|partition| world.fill(partition, 0..3));
    let mut first = world.consumer(&[GROUP]);
    first.subscribe(["t"], Start::Beginning).unwrap();
    assert_eq!(drain(&mut first, seconds(10)).await.len(), 6);
    assert_eq!(
        drain_all(&mut [first, world.member(&[])], seconds(10)).await,
        []
    );
    assert_eq!(world.cluster.generation("g"), 2);
}

#[tokio::test(start_paused = true)]
async fn an_application_that_stalls_loses_its_partitions_and_cannot_commit() {
    let world = World::new(1);
    world.fill(0, 0..5);
    let mut consumer = world.member(&[MANUAL, ("max.poll.interval.ms", "10000")]);
    offsets(&mut consumer, 2).await;
    sleep(seconds(9)).await;
    assert_eq!(world.cluster.members("g").len(), 1);
    sleep(seconds(3)).await;
    assert!(world.cluster.members("g").is_empty());
    assert!(matches!(
        consumer.commit().await,
        Err(ConsumeError::Rebalanced)
    ));
    assert_eq!(next!(&mut consumer, Lost).await, [t(0)]);
    assert_eq!(offsets(&mut consumer, 1).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_records_or_working_through_them_is_no_stall() {
    let world = World::new(1);
    let mut consumer = world.member(&[("max.poll.interval.ms", "10000")]);
    drain(&mut consumer, seconds(100)).await;
    world.fill(0, 0..10);
    for offset in 0..10 {
        assert_eq!(record(&mut consumer).await.offset(), offset);
        sleep(seconds(9)).await;
    }
    assert_eq!(
        (
            world.cluster.generation("g"),
            world.cluster.members("g").len()
        ),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance() {
    let world = World::new(2);
    let named = |name| world.member(&[("group.instance.id", name)]);
    let mut members = vec![named("a"), named("b")];
    drain_all(&mut members, seconds(10)).await;
    let generation = world.cluster.generation("g");
    for (name, partition) in [("a", 0), ("b", 1)] {
        members.remove(0).close().await.unwrap();
        members.push(named(name));
        drain_all(&mut members, seconds(10)).await;
        assert_eq!(members[1].assignment(), [t(partition)]);
    }
    assert_eq!(world.cluster.generation("g"), generation);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_says_so_and_does_not_fight_back() {
    let world = World::new(1);
    let twin = || world.member(&[MANUAL, ("group.instance.id", "same")]);
    let mut old = twin();
    next!(&mut old, Assigned).await;
    let mut new = twin();
    drain(&mut new, seconds(10)).await;
    let joins = world.cluster.requests(ApiKey::JoinGroup);
    for _ in 0..10 {
        assert!(
            error(&mut old)
                .await
                .to_string()
                .contains("the same group.instance.id")
        );
    }
    assert_eq!(world.cluster.requests(ApiKey::JoinGroup), joins);
    assert_eq!(new.assignment(), [t(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_the_group_has_dropped_joins_again() {
    for code in [
        ResponseError::UnknownMemberId,
        ResponseError::IllegalGeneration,
    ] {
        let world = World::new(1);
        let mut consumer = world.member(&[]);
        next!(&mut consumer, Assigned).await;
        world
            .cluster
            .intercept_next::<HeartbeatRequest>(Action::Error(code));
        assert_eq!(next!(&mut consumer, Lost).await, [t(0)]);
        assert_eq!(next!(&mut consumer, Assigned).await, [t(0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_join_is_an_error_with_advice_and_is_paced() {
    let world = World::new(1);
    let refuse = |_: &_| Action::Error(ResponseError::InvalidSessionTimeout);
    let refusing = world.cluster.intercept::<JoinGroupRequest>(refuse);
    let mut consumer = world.member(&[]);
    let start = tokio::time::Instant::now();
    for _ in 0..10 {
        assert!(
            error(&mut consumer)
                .await
                .to_string()
                .contains("session.timeout.ms")
        );
    }
    assert!(start.elapsed() > seconds(5));
    refusing.remove();
    assert_eq!(next!(&mut consumer, Assigned).await, [t(0)]);
}

#[tokio::test(start_paused = true)]
async fn new_topics_partitions_and_subscriptions_cause_a_rebalance() {
    let world = World::new(1);
    let mut consumer = world.member(&[("metadata.max.age.ms", "5000")]);
    assert_eq!(next!(&mut consumer, Assigned).await, [t(0)]);
    world.cluster.grow_topic("t", 2);
    assert_eq!(next!(&mut consumer, Assigned).await, [t(0), t(1)]);
    consumer.subscribe(["late"], Start::Stored).unwrap();
    drain(&mut consumer, seconds(10)).await;
    assert_eq!(consumer.assignment(), []);
    world.cluster.create_topic("late", 1);
    assert_eq!(
        next!(&mut consumer, Assigned).await,
        [TopicPartition::new("late", 0)]
    );
}
