//! Topics that are deleted and created again.

use redial::consumer::{ConsumeError, Consumer, Event, Start};
use redial::protocol::messages::{ApiKey, MetadataRequest, OffsetCommitRequest};
use redial::testkit::Action;
use redial::testkit::Behavior::{Live, Refusing};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn create_again(world: &World, partitions: usize) {
    world.cluster.delete_topic("t");
    world.cluster.create_topic("t", partitions);
}

/// What comes in a minute: `replaced` for such a reset, and the offset of each record.
async fn story(consumer: &mut Consumer) -> String {
    let mut story = Vec::new();
    let reading = async {
        loop {
            match consumer.recv_event().await.unwrap() {
                Event::Records(batch) => story.extend(batch.iter().map(|it| it.offset.to_string())),
                Event::Reset(ConsumeError::Replaced { partition, .. }) if partition == t(0) => {
                    story.push("replaced".to_owned())
                }
                _ => {}
            }
        }
    };
    timeout(seconds(60), reading).await.unwrap_err();
    story.join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_created_again_is_not_read_from_the_old_offset() {
    let world = World::new(1);
    world.fill(0, 0..3);
    let mut consumer = world.reader(&[], Start::Beginning);
    offsets(&mut consumer, 3).await;
    create_again(&world, 1);
    world.fill(0, 0..5);
    assert!(
        matches!(next!(&mut consumer, Reset).await, ConsumeError::Replaced { partition, .. } if partition.topic() == "t")
    );
    assert_eq!(offsets(&mut consumer, 5).await, [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_does_not_cancel_the_reset_for_a_topic_that_was_created_again() {
    let world = World::new(1);
    world.fill(0, 0..3);
    let mut consumer = world.reader(&[], Start::Beginning);
    offsets(&mut consumer, 3).await;
    create_again(&world, 1);
    world.fill(0, 0..5);
    sleep(seconds(10)).await;
    consumer.pause(&t(0)).unwrap();
    consumer.resume(&t(0)).unwrap();
    let reason = next!(&mut consumer, Reset).await;
    assert!(matches!(reason, ConsumeError::Replaced { .. }), "{reason}");
    assert_eq!(offsets(&mut consumer, 5).await, [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_member_commits_no_old_position_and_reads_the_new_topic_whole() {
    for protocol in PROTOCOLS {
        for partitions in 1..=3 {
            let world = World::new(2);
            world.fill(0, 0..5);
            let mut member = world.member(&[protocol]);
            assert_eq!(drain(&mut member, seconds(12)).await.len(), 5);
            (0..2).for_each(|partition| member.pause(&t(partition)).unwrap());
            create_again(&world, partitions);
            world.fill(0, 0..7);
            sleep(seconds(20)).await;
            assert_eq!(world.committed(0), None, "{protocol:?} {partitions}");
            (0..2).for_each(|partition| _ = member.resume(&t(partition)));
            let story = story(&mut member).await;
            assert_eq!(story, "replaced 0 1 2 3 4 5 6", "{protocol:?} {partitions}");
            assert_eq!(world.committed(0), Some(7));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_starts_at_the_end_hears_why_it_misses_the_new_topics_first_records() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        let mut member = world.member(&[protocol, MANUAL, ("auto.offset.reset", "latest")]);
        drain(&mut member, seconds(10)).await;
        member.pause(&t(0)).unwrap();
        create_again(&world, 2);
        world.fill(0, 0..3);
        member.subscribe(["t"], Start::Stored).unwrap();
        assert_eq!(story(&mut member).await, "replaced", "{protocol:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_commit_that_lands_on_the_new_topic_misleads_no_later_reader() {
    let world = World::new(1);
    world.fill(0, 0..5);
    let patient = ("liveness.suspect.ms", "10000");
    let mut first = world.reader(&[GROUP, MANUAL, patient], Start::Beginning);
    offsets(&mut first, 5).await;
    let late = Action::Delay(seconds(5));
    world.cluster.intercept_next::<OffsetCommitRequest>(late);
    let replacing = async {
        sleep(seconds(3)).await;
        create_again(&world, 1);
        world.fill(0, 0..7);
    };
    let _ = tokio::join!(first.commit(), replacing);
    drop(first);
    assert_eq!(world.committed(0), Some(5));
    let mut next = world.member(&[]);
    assert_eq!(story(&mut next).await, "replaced 0 1 2 3 4 5 6");
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_has_waited_for_its_coordinator_puts_no_old_position_on_the_new_topic() {
    let world = World::new(1);
    world.fill(0, 0..5);
    world.cluster.move_leader("t", 0, 1);
    world.cluster.move_coordinator("g", 2);
    let mut reader = world.reader(&[GROUP, MANUAL], Start::Beginning);
    offsets(&mut reader, 5).await;
    let coordinator = world.cluster.broker(2);
    let [path] = world
        .net
        .host(&coordinator.host(), &coordinator, [Refusing]);
    let replacing = async {
        sleep(seconds(1)).await;
        create_again(&world, 1);
        sleep(seconds(5)).await;
        path.set(Live);
    };
    tokio::join!(reader.commit(), replacing).0.unwrap();
    assert_eq!(world.committed(0), None);
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_for_slow_metadata_once_the_leader_has_refused_the_topics_id() {
    let world = World::new(1);
    world.fill(0, 0..5);
    let mut reader = world.reader(&[GROUP, MANUAL], Start::Beginning);
    offsets(&mut reader, 2).await;
    reader.commit().await.unwrap();
    offsets(&mut reader, 3).await;
    (world.cluster).intercept::<MetadataRequest>(|_| Action::Delay(seconds(8)));
    create_again(&world, 1);
    sleep(seconds(1)).await;
    reader.commit().await.unwrap();
    assert_eq!(world.committed(0), None);
}

#[tokio::test(start_paused = true)]
async fn an_offset_stored_for_the_new_topic_holds_though_the_cache_has_the_old_one() {
    let world = World::new(1);
    let client = world.client(&[GROUP, EARLIEST]);
    client.metadata(["t"]).await.unwrap();
    create_again(&world, 1);
    world.fill(0, 0..4);
    let mut first = world.member(&[]);
    offsets(&mut first, 2).await;
    first.close().await.unwrap();
    let mut next = Consumer::new(&client);
    next.assign([t(0)], Start::Stored).unwrap();
    assert_eq!(story(&mut next).await, "2 3");
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_is_mirrored_to_another_cluster_holds_there() {
    let source = World::new(1);
    source.fill(0, 0..4);
    let commits = source.cluster.spy::<OffsetCommitRequest>();
    let mut first = source.reader(&[GROUP], Start::Beginning);
    offsets(&mut first, 2).await;
    first.close().await.unwrap();

    let cluster = source.net.cluster_named("mirror.test", 1);
    cluster.create_topic("filler", 1);
    cluster.create_topic("t", 1);
    let mirror = World { cluster, ..source };
    mirror.fill(0, 0..4);
    let copy = commits.calls().pop().unwrap().request;
    let coordinator = redial::Target::coordinator("g");
    mirror.client(&[]).send(coordinator, copy).await.unwrap();
    assert_eq!(story(&mut mirror.member(&[])).await, "2 3");
}

#[tokio::test(start_paused = true)]
async fn offsets_named_for_the_old_topic_are_refused() {
    let world = World::new(1);
    world.fill(0, 0..5);
    let mut consumer = world.reader(&[GROUP, MANUAL], Start::Beginning);
    offsets(&mut consumer, 5).await;
    consumer.pause(&t(0)).unwrap();
    create_again(&world, 1);
    for _ in 0..2 {
        let refusal = consumer.commit_offsets([(t(0), 5)]).await.unwrap_err();
        assert!(
            matches!(refusal, ConsumeError::Replaced { .. }),
            "{refusal}"
        );
    }
    assert_eq!(world.committed(0), None);
}

#[tokio::test(start_paused = true)]
async fn a_whole_topic_loses_the_partitions_that_it_no_longer_has_and_may_gain_them_again() {
    let world = World::new(3);
    let mut consumer = world.reader(&[("metadata.max.age.ms", "5000")], Start::Beginning);
    drain(&mut consumer, seconds(2)).await;
    create_again(&world, 1);
    assert_eq!(next!(&mut consumer, Lost).await, [t(1), t(2)]);
    assert_eq!(consumer.assignment(), [t(0)]);
    world.cluster.grow_topic("t", 2);
    world.fill(1, 0..2);
    assert_eq!(drain(&mut consumer, seconds(20)).await, grid(1..2, 0..2));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_holds_up_neither_the_other_commits_nor_a_rebalance() {
    let world = World::new(1);
    world.cluster.create_topic("gone", 1);
    let mut member = world.consumer(&[GROUP, EARLIEST]);
    member.subscribe(["gone", "t"], Start::Stored).unwrap();
    drain(&mut member, seconds(10)).await;
    world.cluster.delete_topic("gone");
    world.fill(0, 0..3);
    drain(&mut member, seconds(10)).await;
    assert_eq!(world.committed(0), Some(3));
    member.subscribe(["t"], Start::Stored).unwrap();
    drain(&mut member, seconds(5)).await;
    assert_eq!(member.assignment(), [t(0)]);
}

#[tokio::test(start_paused = true)]
async fn commits_ask_for_no_metadata_while_fetches_show_that_the_topic_is_the_same() {
    let world = World::new(3);
    let mut member = world.member(&[]);
    drain(&mut member, seconds(10)).await;
    let before = world.cluster.requests(ApiKey::Metadata);
    drain(&mut member, seconds(60)).await;
    member.commit().await.unwrap();
    assert_eq!(world.cluster.requests(ApiKey::Metadata), before);
}

#[tokio::test(start_paused = true)]
async fn a_member_hears_of_the_new_topic_for_a_partition_that_it_never_held() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        let mut member = world.member(&[protocol, ("auto.offset.reset", "latest")]);
        drain(&mut member, seconds(10)).await;
        create_again(&world, 2);
        world.fill(1, 0..3);
        let mut replaced = Vec::new();
        for _ in 0..2 {
            match next!(&mut member, Reset).await {
                ConsumeError::Replaced { partition, .. } => replaced.push(partition),
                other => panic!("{other}"),
            }
        }
        assert_eq!(sorted(replaced), [t(0), t(1)], "{protocol:?}");
        assert_eq!(story(&mut member).await, "", "{protocol:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_had_lost_its_partitions_hears_that_the_cluster_is_another() {
    let world = World::new(1);
    let mut member = world.member(&[
        ("auto.offset.reset", "latest"),
        ("cluster.change", "follow"),
        ("max.poll.interval.ms", "10000"),
    ]);
    drain(&mut member, seconds(10)).await;
    sleep(seconds(15)).await;
    let other = world.net.cluster_named("other.test", 1);
    other.create_topic("t", 1);
    other.append("t", 0, ["a", "b"]);
    world.cluster.brokers().iter().for_each(|it| it.kill());
    world.net.host("kafka.test", &other.broker(1), [Live]);
    assert_eq!(story(&mut member).await, "replaced");
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_a_topic_that_has_been_deleted() {
    let world = World::new(1);
    world.cluster.create_topic("gone", 1);
    world.fill(0, 0..3);
    let mut member = world.consumer(&[GROUP, EARLIEST]);
    member.subscribe(["gone", "t"], Start::Stored).unwrap();
    offsets(&mut member, 3).await;
    sleep(seconds(1)).await;
    world.cluster.delete_topic("gone");
    let closed = timeout(seconds(20), member.close()).await.unwrap();
    assert_eq!(closed.unwrap_err().partition().unwrap().topic(), "gone");
    assert_eq!(world.committed(0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_paused_partition_does_not_make_every_commit_wait_for_metadata() {
    let world = World::new(2);
    let mut member = world.member(&[MANUAL]);
    drain(&mut member, seconds(10)).await;
    member.pause(&t(1)).unwrap();
    let before = world.cluster.requests(ApiKey::Metadata);
    for _ in 0..20 {
        member.commit().await.unwrap();
    }
    assert_eq!(world.cluster.requests(ApiKey::Metadata), before + 1);
}
