//! Logs that are corrupt or cut back.

use bytes::Bytes;
use redial::config::Compression;
use redial::consumer::{ConsumeError, Start, TopicPartition};
use redial::protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use redial::testkit::Action;
use redial::wire::records::BatchError;

use crate::support::*;

const NO_RESET: (&str, &str) = ("auto.offset.reset", "none");

fn edit_records(world: &World, edit: fn(Bytes) -> Bytes) {
    world
        .cluster
        .intercept_next::<FetchRequest>(Action::edit(move |reply: &mut FetchResponse| {
            let records = &mut reply.responses[0].partitions[0].records;
            *records = records.take().map(edit);
        }));
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_batch_stops_its_partition_only_and_is_never_committed_past() {
    let world = World::new(4);
    world.fill(0, 0..3);
    world.cluster.append_batch("t", 0, damaged_batch());
    world.fill(0, 5..7);
    let mut consumer = world.member(&[]);
    assert_eq!(offsets(&mut consumer, 3).await, [0, 1, 2]);
    let corrupt = error(&mut consumer).await;
    assert!(
        corrupt
            .to_string()
            .starts_with("can't read t-0 at offset 3: the batch is corrupt"),
        "{corrupt}"
    );

    // Partition 3 has the same leader.
    world.fill(3, 0..2);
    assert_eq!(drain(&mut consumer, seconds(20)).await, [(3, 0), (3, 1)]);
    assert_eq!(world.committed(0), Some(3));

    consumer.resume(&t(0)).unwrap();
    let ConsumeError::Corrupt {
        offset: 3,
        next_offset: Some(next),
        ..
    } = error(&mut consumer).await
    else {
        panic!("the batch was passed over");
    };
    consumer.seek(&t(0), Start::Offset(next)).unwrap();
    assert_eq!(offsets(&mut consumer, 2).await, [5, 6]);
}

#[tokio::test(start_paused = true)]
async fn checksums_can_be_turned_off() {
    let world = World::new(1);
    world.cluster.append_batch("t", 0, damaged_batch());
    let mut consumer = world.reader(&[("check.crcs", "false")], Start::Beginning);
    assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_decompresses_past_the_limit_is_an_error() {
    let world = World::new(1);
    world
        .cluster
        .append_batch("t", 0, batch(&[&[0; 200_000]], Compression::Lz4));
    let mut consumer = world.reader(&[("limit.decompressed.bytes", "100000")], Start::Beginning);
    let error = error(&mut consumer).await;
    assert!(
        matches!(
            error,
            ConsumeError::Corrupt {
                cause: BatchError::TooLarge { .. },
                ..
            }
        ),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_without_a_readable_batch_is_an_error_and_no_loop() {
    let edits: [fn(Bytes) -> Bytes; 2] = [|bytes| bytes.slice(..30), |_| vec![0xff; 100].into()];
    for edit in edits {
        let world = World::new(1);
        world.fill(0, 0..2);
        edit_records(&world, edit);
        let mut consumer = world.reader(&[], Start::Beginning);
        let error = error(&mut consumer).await;
        assert!(
            error.to_string().starts_with("can't read t-0 at offset 0"),
            "{error}"
        );
        assert_eq!(drain(&mut consumer, seconds(5)).await, []);
        assert_eq!(world.cluster.requests(ApiKey::Fetch), 1);
        consumer.resume(&t(0)).unwrap();
        assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn replies_that_leave_a_partition_out_are_paced_and_reported() {
    let world = World::new(1);
    world
        .cluster
        .intercept::<FetchRequest>(|_| Action::Reply(FetchResponse::default()));
    let mut consumer = world.reader(&[], Start::Beginning);
    assert_eq!(next!(&mut consumer, Delayed).await.partition(), Some(&t(0)));
    drain(&mut consumer, seconds(10)).await;
    assert!(world.cluster.requests(ApiKey::Fetch) < 20);
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_retention_deleted_follows_the_policy() {
    let world = World::new(1);
    world.fill(0, 0..5);
    world.fill(0, 5..10);
    world.cluster.delete_records("t", 0, 5);
    for (policy, position) in [("earliest", 5), ("latest", 10)] {
        let mut consumer = world.reader(&[("auto.offset.reset", policy)], Start::Offset(1));
        assert_eq!(
            next!(&mut consumer, Reset).await.to_string(),
            "t-0 has no offset 1"
        );
        assert_eq!(consumer.position(&t(0)).await.unwrap(), position);
    }
    let mut strict = world.reader(&[NO_RESET], Start::Offset(1));
    assert!(matches!(
        error(&mut strict).await,
        ConsumeError::OutOfRange { offset: 1, .. }
    ));
}

/// The new leader loses offsets 3 to 5, and then writes others in their place.
fn elect_uncleanly(world: &World) {
    world.cluster.truncate("t", 0, 3);
    world.cluster.move_leader("t", 0, 2);
    world.fill(0, 3..8);
}

#[tokio::test(start_paused = true)]
async fn truncation_is_noticed_even_after_the_log_has_grown_back() {
    let world = World::new(1);
    world.fill(0, 0..3);
    world.fill(0, 3..6);
    let mut lenient = world.reader(&[GROUP, MANUAL], Start::Beginning);
    let mut strict = world.reader(&[NO_RESET], Start::Beginning);
    offsets(&mut lenient, 6).await;
    offsets(&mut strict, 6).await;
    lenient.commit().await.unwrap();
    elect_uncleanly(&world);
    let mut restarted = world.reader(&[GROUP, MANUAL], Start::Stored);

    let is_truncation = |error| {
        matches!(
            error,
            ConsumeError::Truncated {
                offset: 6,
                end: 3,
                ..
            }
        )
    };
    assert!(is_truncation(error(&mut strict).await));
    for consumer in [&mut lenient, &mut restarted] {
        assert!(is_truncation(next!(consumer, Reset).await));
        assert_eq!(offsets(consumer, 5).await, [3, 4, 5, 6, 7]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_topic_is_forgotten_once_its_partitions_are_unassigned() {
    let world = World::new(2);
    world.fill(0, 0..1);
    let mut consumer = world.consumer(&[GROUP]);
    consumer.assign_topic("t", Start::Beginning).unwrap();
    consumer.assign_topic("typo", Start::Beginning).unwrap();
    offsets(&mut consumer, 1).await;
    consumer.unassign(consumer.assignment()).unwrap();
    consumer.unassign([TopicPartition::new("typo", 0)]).unwrap();
    consumer.subscribe(["t"], Start::Beginning).unwrap();
    assert_eq!(offsets(&mut consumer, 1).await, [0]);
}
