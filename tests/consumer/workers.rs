//! Records that are finished by other tasks: acknowledgements, commits and the handle.

use futures_util::FutureExt;
use redial::consumer::{ConsumeError, Start};
use redial::protocol::ResponseError;
use redial::protocol::messages::{ApiKey, OffsetCommitRequest};
use redial::testkit::Action;
use tokio::time::{Instant, sleep};

use crate::support::*;

const BY_HAND: (&str, &str) = ("enable.auto.offset.store", "false");

#[tokio::test(start_paused = true)]
async fn every_kind_of_commit_stops_at_the_first_record_that_is_not_done() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        world.fill(0, 0..10);
        let mut consumer = world.member(&[protocol, BY_HAND, ("max.poll.records", "4")]);
        let handle = consumer.handle().clone();
        let batch = consumer.recv_batch().await.unwrap();
        let rest = Vec::from_iter(consumer.recv_batch().await.unwrap());
        let done = |index: usize| handle.acknowledge(&rest[index]).unwrap();
        [3, 1].into_iter().for_each(done);
        drain(&mut consumer, seconds(6)).await;
        assert_eq!(world.committed(0), Some(0));
        handle.acknowledge(&batch).unwrap();
        handle.commit().await.unwrap();
        assert_eq!(world.committed(0), Some(4));
        done(0);
        consumer.close().await.unwrap();
        assert_eq!(world.committed(0), Some(6));
        done(2);
        handle.commit().await.unwrap();
        assert_eq!((world.committed(0), handle.assignment()), (Some(6), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_from_before_a_seek_or_a_rebalance_commits_nothing() {
    let world = World::new(1);
    world.fill(0, 0..2);
    let mut consumer = world.member(&[BY_HAND]);
    let before_seek = record(&mut consumer).await;
    consumer.seek(&t(0), Start::Offset(0)).unwrap();
    let (first, second) = (record(&mut consumer).await, record(&mut consumer).await);
    for done in [&before_seek, &second] {
        consumer.handle().acknowledge(done).unwrap();
    }
    consumer.subscribe(["t"], Start::Stored).unwrap();
    next!(&mut consumer, Revoked).await;
    let again = record(&mut consumer).await;
    assert_eq!((world.committed(0), again.offset()), (Some(0), 0));
    consumer.handle().acknowledge(&first).unwrap();
    consumer.close().await.unwrap();
    assert_eq!(world.committed(0), Some(0));

    let refusal = world.member(&[]).handle().acknowledge(&again).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("enable.auto.offset.store=false")
    );
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_retried_takes_in_no_later_record() {
    let world = World::new(1);
    world.fill(0, 0..9);
    let mut consumer = world.member(&[MANUAL]);
    offsets(&mut consumer, 2).await;
    let busy = Action::Error(ResponseError::CoordinatorLoadInProgress);
    world.cluster.intercept_next::<OffsetCommitRequest>(busy);
    consumer.commit_in_background().unwrap();
    offsets(&mut consumer, 3).await;
    sleep(seconds(1)).await;
    assert_eq!(world.committed(0), Some(2));

    (0..50).for_each(|_| consumer.commit_in_background().unwrap());
    offsets(&mut consumer, 1).await;
    consumer.close().await.unwrap();
    assert_eq!(world.committed(0), Some(5));
    assert!(world.cluster.requests(ApiKey::OffsetCommit) <= 4);
}

#[tokio::test(start_paused = true)]
async fn offsets_that_have_not_moved_are_committed_only_now_and_then() {
    let world = World::new(2);
    let (mut consumer, spy) = (
        world.member(&[]),
        world.cluster.spy::<OffsetCommitRequest>(),
    );
    drain(&mut consumer, seconds(60)).await;
    world.fill(1, 0..1);
    drain(&mut consumer, seconds(600)).await;
    let sizes = spy
        .calls()
        .into_iter()
        .map(|it| it.request.topics[0].partitions.len());
    assert_eq!(Vec::from_iter(sizes), [2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn metadata_of_the_applications_own_is_read_back_and_the_stamp_is_not() {
    let world = World::new(3);
    let mut consumer = world.member(&[MANUAL]);
    drain(&mut consumer, seconds(5)).await;
    let handle = consumer.handle();
    handle.commit_offsets([(t(0), 3)]).await.unwrap();
    handle
        .commit_with_metadata([(t(1), 4, "state 7".into())])
        .await
        .unwrap();
    let found = handle.committed_offsets([t(2), t(1), t(0)]).await.unwrap();
    let found = found
        .iter()
        .map(|(it, at)| (it.partition(), at.offset, &*at.metadata));
    assert_eq!(Vec::from_iter(found), [(0, 3, ""), (1, 4, "state 7")]);
}

#[tokio::test(start_paused = true)]
async fn closing_keeps_to_its_limit_though_the_brokers_are_frozen() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        world.fill(0, 0..1);
        let mut consumer = world.member(&[protocol]);
        record(&mut consumer).await;
        world.cluster.brokers().iter().for_each(|it| it.stall());
        let began = Instant::now();
        let error = consumer.close_within(seconds(3)).await.unwrap_err();
        assert!(matches!(error, ConsumeError::Timeout { .. }) && !error.is_fatal());
        assert_eq!(began.elapsed().as_secs(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn unsubscribing_commits_and_leaves_even_if_its_future_is_dropped() {
    for (protocol, is_dropped) in PROTOCOLS
        .into_iter()
        .flat_map(|it| [(it, true), (it, false)])
    {
        let world = World::new(1);
        world.fill(0, 0..5);
        let mut consumer = world.member(&[protocol]);
        offsets(&mut consumer, 3).await;
        if is_dropped {
            assert!(consumer.handle().unsubscribe().now_or_never().is_none());
            sleep(seconds(1)).await;
        } else {
            consumer.handle().unsubscribe().await;
        }
        assert_eq!(
            (world.committed(0), world.cluster.members("g").len()),
            (Some(2), 0)
        );
        assert_eq!(next!(&mut consumer, Lost).await, [t(0)]);
        consumer.subscribe(["t"], Start::Stored).unwrap();
        assert_eq!(offsets(&mut consumer, 3).await, [2, 3, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn watermarks_times_and_topics_are_found_past_a_leader_that_moved() {
    let world = World::new(3);
    world.fill(1, 0..7);
    world.cluster.delete_records("t", 1, 2);
    let client = world.client(&[]);
    let consumer = redial::consumer::Consumer::new(&client);
    let handle = consumer.handle();
    client.metadata(["t"]).await.unwrap();
    let leader = world.cluster.leader("t", 1).unwrap().id();
    world.cluster.move_leader("t", 1, leader % 3 + 1);
    let marks = handle.watermarks([t(0), t(1)]).await.unwrap();
    assert_eq!(
        Vec::from_iter(marks.values().map(|it| (it.start, it.end))),
        [(0, 0), (2, 7)]
    );
    let found = handle
        .offsets_for_times([(t(0), 0), (t(1), 0)])
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(found), [(t(1), 2)]);

    let began = Instant::now();
    let missing = handle.watermarks([t(3)]).await.unwrap_err();
    assert!(missing.partition() == Some(&t(3)) && began.elapsed() < seconds(2));
    world.cluster.create_topic("a", 2);
    let topics = client.list_topics().await.unwrap();
    let topics = Vec::from_iter(topics.iter().map(|it| (&*it.name, it.partitions.len())));
    assert_eq!(
        (topics, client.cached_metadata().topics().count()),
        (vec![("a", 2), ("t", 3)], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_at_any_moment_spoils_no_later_one() {
    let world = World::new(3);
    world.fill(0, 0..5);
    let mut consumer = world.member(&[MANUAL]);
    offsets(&mut consumer, 2).await;
    let handle = consumer.handle().clone();
    let calls = async || {
        handle.commit().await.unwrap();
        handle
            .commit_with_metadata([(t(1), 0, "note".into())])
            .await
            .unwrap();
        let end = handle.watermarks([t(0)]).await.unwrap()[&t(0)].end;
        let first = handle.offsets_for_times([(t(0), 0)]).await.unwrap()[&t(0)];
        (
            first,
            handle.committed_offsets([t(0)]).await.unwrap()[&t(0)].offset,
            end,
        )
    };
    for limit in 0..40 {
        let _ = tokio::time::timeout(seconds(limit) / 1000, calls()).await;
        assert_eq!(calls().await, (0, 1, 5));
    }
    assert_eq!(offsets(&mut consumer, 3).await, [2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn statistics_and_metrics_agree() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let world = World::new(2);
    world.fill(0, 0..10);
    let client = world.client(&[GROUP, EARLIEST]);
    let producer = redial::producer::Producer::new(&client);
    let mut consumer = redial::consumer::Consumer::new(&client);
    consumer.subscribe(["t"], Start::Stored).unwrap();
    let (original, _) = (record(&mut consumer).await, offsets(&mut consumer, 3).await);
    let copy = redial::producer::Record::to("t")
        .partition(0)
        .copy_of(&original);
    let delivery = producer.try_send(copy).unwrap();
    assert_eq!(producer.stats().queued_batches, 1);
    delivery.await.unwrap();
    sleep(seconds(6)).await;

    let (ours, theirs) = (consumer.handle().stats(), producer.stats());
    assert_eq!(
        (
            ours.records,
            ours.lag(),
            ours.commits,
            ours.assignment_changes
        ),
        (4, 7, 1, 1)
    );
    assert_eq!(
        (
            ours.partitions[0].position,
            theirs.requests,
            theirs.queued_bytes
        ),
        (Some(4), 1, 0)
    );
    assert!(
        ours.fetched_bytes > 100 && !ours.fetch_time.is_zero() && !theirs.request_time.is_zero()
    );
    let recorded = recorder.snapshotter().snapshot().into_vec();
    for (name, expected) in [
        ("redial_consumer_records_total", DebugValue::Counter(4)),
        ("redial_consumer_lag", DebugValue::Gauge(7.0.into())),
        (
            "redial_producer_sent_bytes_total",
            DebugValue::Counter(theirs.sent_bytes),
        ),
        (
            "redial_producer_queued_batches",
            DebugValue::Gauge(0.0.into()),
        ),
    ] {
        let found = recorded.iter().find(|it| it.0.key().name() == name);
        assert_eq!(found.map(|it| &it.3), Some(&expected), "{name}");
    }
}

#[test]
fn a_program_with_no_runtime_produces_and_consumes() {
    let runtime = redial::blocking::Runtime::new().unwrap();
    let world = runtime.wait(async { World::new(1) });
    let client = world.client(&[GROUP, EARLIEST]);
    let (producer, mut consumer) = (runtime.producer(&client), runtime.consumer(&client));
    consumer.subscribe(["t"], Start::Stored).unwrap();
    assert!(consumer.poll(seconds(1) / 100).unwrap().is_none());
    let receipt = producer.send(redial::producer::Record::to("t").value("a"));
    assert_eq!(receipt.unwrap().offset, Some(0));
    assert_eq!(
        consumer.poll(PATIENCE).unwrap().unwrap().value(),
        Some(&b"a"[..])
    );
    producer.close();
    consumer.close().unwrap();
    assert_eq!(world.committed(0), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_truncation_brings_back_the_earlier_records_that_are_not_done() {
    let world = World::new(1);
    (0..6).for_each(|it| world.fill(0, it..it + 1));
    let mut consumer = world.reader(&[GROUP, BY_HAND], Start::Beginning);
    let first = record(&mut consumer).await;
    consumer.handle().acknowledge(&first).unwrap();
    offsets(&mut consumer, 5).await;
    world.cluster.truncate("t", 0, 4);
    next!(&mut consumer, Reset).await;
    assert_eq!(offsets(&mut consumer, 3).await, [1, 2, 3]);
}
