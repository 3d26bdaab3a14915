//! Stored offsets: where reading starts, and what a commit covers.

use redial::consumer::{ConsumeError, Start};
use redial::protocol::ResponseError;
use redial::protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use redial::testkit::Action;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_start_decides_whether_the_stored_offset_counts() {
    for (stored, policy, start, expected) in [
        (Some(4), "latest", Start::Stored, 4),
        (Some(4), "latest", Start::Beginning, 0),
        (Some(4), "earliest", Start::End, 10),
        (None, "earliest", Start::Stored, 0),
        (None, "latest", Start::Stored, 10),
    ] {
        let world = World::new(1);
        world.fill(0, 0..10);
        if let Some(offset) = stored {
            world.cluster.commit("g", "t", 0, offset);
        }
        let mut consumer = world.consumer(&[GROUP, ("auto.offset.reset", policy)]);
        consumer.subscribe(["t"], start).unwrap();
        next!(&mut consumer, Assigned).await;
        assert_eq!(
            consumer.position(&t(0)).await.unwrap(),
            expected,
            "{policy} {start:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_offset_and_no_policy_is_an_error_until_a_seek() {
    let world = World::new(1);
    world.fill(0, 0..3);
    let mut consumer = world.member(&[("auto.offset.reset", "none")]);
    assert!(
        matches!(error(&mut consumer).await, ConsumeError::NoOffset(partition) if partition == t(0))
    );
    assert!(matches!(
        consumer.position(&t(0)).await,
        Err(ConsumeError::NoOffset(_))
    ));
    consumer.seek(&t(0), Start::Offset(2)).unwrap();
    assert_eq!(offsets(&mut consumer, 1).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn an_automatic_commit_stops_short_of_the_records_in_hand() {
    let world = World::new(1);
    world.fill(0, 0..20);
    let mut consumer = world.reader(&[GROUP, ("max.poll.records", "5")], Start::Beginning);
    let committed = async || {
        sleep(seconds(6)).await;
        world.committed(0)
    };
    assert_eq!(committed().await, Some(0));
    assert_eq!(offsets(&mut consumer, 4).await, [0, 1, 2, 3]);
    assert_eq!(committed().await, Some(3));
    assert_eq!(consumer.recv_batch().await.unwrap().len(), 5);
    assert_eq!(committed().await, Some(4));
    assert_eq!(offsets(&mut consumer, 2).await, [9, 10]);
    consumer.close().await.unwrap();
    assert_eq!(world.committed(0), Some(11));
}

#[tokio::test(start_paused = true)]
async fn without_automatic_commits_only_the_application_commits() {
    let world = World::new(1);
    world.fill(0, 0..10);
    let mut consumer = world.member(&[MANUAL]);
    offsets(&mut consumer, 3).await;
    sleep(seconds(20)).await;
    assert_eq!(consumer.committed(&t(0)).await.unwrap(), None);
    consumer.commit().await.unwrap();
    assert_eq!(consumer.committed(&t(0)).await.unwrap(), Some(3));
    consumer.commit_offsets([(t(0), 1)]).await.unwrap();
    let foreign = consumer.commit_offsets([(t(1), 1)]).await;
    assert!(matches!(foreign, Err(ConsumeError::NotAssigned(_))));
    consumer.close().await.unwrap();
    assert_eq!(world.committed(0), Some(1));
}

#[tokio::test(start_paused = true)]
async fn commits_follow_the_coordinator() {
    let world = World::new(1);
    world.fill(0, 0..10);
    let mut consumer = world.member(&[MANUAL]);
    for (count, coordinator) in (1..).zip([2, 3, 1]) {
        record(&mut consumer).await;
        world.cluster.move_coordinator("g", coordinator);
        consumer.commit().await.unwrap();
        assert_eq!(world.committed(0), Some(count));
    }
    assert_eq!(world.cluster.generation("g"), 1);
}

#[tokio::test(start_paused = true)]
async fn passing_refusals_are_retried() {
    let world = World::new(1);
    world.fill(0, 0..10);
    world.cluster.commit("g", "t", 0, 5);
    for code in [
        ResponseError::CoordinatorLoadInProgress,
        ResponseError::UnstableOffsetCommit,
    ] {
        world
            .cluster
            .intercept_next::<OffsetFetchRequest>(Action::Error(code));
    }
    for action in [
        Action::Error(ResponseError::CoordinatorNotAvailable),
        Action::DropReply,
    ] {
        world.cluster.intercept_next::<OffsetCommitRequest>(action);
    }
    let mut consumer = world.member(&[MANUAL]);
    assert_eq!(offsets(&mut consumer, 1).await, [5]);
    consumer.commit().await.unwrap();
    assert_eq!(world.committed(0), Some(6));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_cannot_succeed_says_why() {
    let world = World::new(1);
    let consumer = world.consumer(&[GROUP]);
    let commit = async |partition| {
        consumer
            .commit_offsets([(t(partition), 1)])
            .await
            .unwrap_err()
    };
    assert!(
        matches!(commit(7).await, ConsumeError::Partition { partition, .. } if partition == t(7))
    );

    let denial = ResponseError::GroupAuthorizationFailed;
    world
        .cluster
        .intercept_next::<OffsetCommitRequest>(Action::Error(denial));
    assert_eq!(commit(0).await.code(), Some(denial));

    world
        .cluster
        .brokers()
        .iter()
        .for_each(|broker| broker.kill());
    let start = Instant::now();
    let message = commit(0).await.to_string();
    assert_eq!(start.elapsed(), seconds(60));
    assert!(
        message.contains("default.api.timeout.ms") && message.contains("refused"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_automatic_commit_never_goes_back_on_a_manual_one() {
    let world = World::new(1);
    world.fill(0, 0..5);
    let mut consumer = world.member(&[]);
    assert_eq!(soon(consumer.recv_batch()).await.unwrap().len(), 5);
    consumer.commit().await.unwrap();
    tokio::time::sleep(seconds(12)).await;
    assert_eq!(world.committed(0), Some(5));
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_for_a_coordinator_that_does_not_know_the_topic_yet() {
    let world = World::new(1);
    world.fill(0, 0..3);
    let mut consumer = world.member(&[]);
    offsets(&mut consumer, 3).await;
    for _ in 0..3 {
        let unknown = Action::Error(ResponseError::UnknownTopicOrPartition);
        world.cluster.intercept_next::<OffsetCommitRequest>(unknown);
    }
    consumer.close().await.unwrap();
    assert_eq!(world.committed(0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn without_the_automatic_store_commits_cover_only_what_was_stored() {
    let world = World::new(2);
    world.fill(0, 0..5);
    let mut consumer = world.member(&[("enable.auto.offset.store", "false")]);
    assert_eq!(drain(&mut consumer, seconds(10)).await.len(), 5);
    assert_eq!(world.committed(0), None);
    consumer.store_offset(&t(0), 2).unwrap();
    drain(&mut consumer, seconds(10)).await;
    assert_eq!(world.committed(0), Some(2));
    for (partition, offset, mention) in [(0, 6, "past"), (0, -1, "negative"), (2, 0, "t-2")] {
        let refusal = consumer.store_offset(&t(partition), offset).unwrap_err();
        assert!(refusal.to_string().contains(mention), "{refusal}");
    }
    consumer.store_offset(&t(0), 4).unwrap();
    consumer.close().await.unwrap();
    assert_eq!((world.committed(0), world.committed(1)), (Some(4), None));

    let refusal = world.member(&[]).store_offset(&t(0), 0).unwrap_err();
    assert!(refusal.to_string().contains("enable.auto.offset.store"));
}

#[tokio::test(start_paused = true)]
async fn a_large_commit_takes_requests_that_kafka_can_store() {
    let world = World::new(10_000);
    let spy = world.cluster.spy::<OffsetCommitRequest>();
    let mut consumer = world.reader(&[GROUP, MANUAL], Start::Beginning);
    next!(&mut consumer, Assigned).await;
    sleep(seconds(1)).await;
    consumer.commit().await.unwrap();
    assert_eq!(spy.calls().len(), 2);
    assert!((0..10_000).all(|index| world.committed(index) == Some(0)));

    // Metadata counts, and a partition that is refused in one request holds up no other.
    let refusal = Action::Error(ResponseError::TopicAuthorizationFailed);
    world.cluster.intercept_next::<OffsetCommitRequest>(refusal);
    let offsets = (0..600).map(|index| (t(index), 1, "x".repeat(4000)));
    let error = consumer
        .handle()
        .commit_with_metadata(offsets)
        .await
        .unwrap_err();
    assert_eq!(error.partition(), Some(&t(0)));
    assert_eq!(spy.calls().len(), 2 + 3);
    assert_eq!([0, 599].map(|it| world.committed(it)), [Some(0), Some(1)]);
}
