//! A consumer's part in a transaction.

use redial::consumer::{Event, Start, TopicPartition};
use redial::producer::{ProduceErrorKind, Remedy};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::*;
use redial::testkit::{Action, Release};
use tokio::time::{sleep, timeout};

use crate::rig::{IN, OUT, RELEASES, Rig, ms};
use crate::stories::{assert_says, next_value};

const GROUPS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "range"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("group.protocol", "consumer"),
];

#[tokio::test(start_paused = true)]
async fn a_consumer_that_would_commit_by_itself_is_refused() {
    let rig = Rig::new(Release::V4_4);
    let producer = &mut rig.producer(&[]);
    for setting in [("enable.auto.commit", "true"), ("group.id", "")] {
        let error = producer
            .begin_with(rig.consumer(&[setting]).handle())
            .await
            .unwrap_err();
        assert_eq!(error.remedy(), Remedy::GiveUp);
        assert_says(&error, setting.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_leaves_in_mid_transaction_aborts_it_unless_that_commits_first() {
    for (group, heeds) in GROUPS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let rig = Rig::new(Release::V4_4);
        rig.cluster.append(IN, 0, ["a"]);
        rig.cluster.append(IN, 1, ["a"]);
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[group]));
        let transaction = rig.copy(producer, member, "a").await;
        assert_eq!(next_value(member).await, "a");
        let _rival = rig.member(&[group]);
        while !matches!(member.recv_event().await.unwrap(), Event::Revoked(_)) {}
        if !heeds {
            // It may get a partition back, and read that again.
            let _ = timeout(ms(20_000), member.recv()).await;
        }
        let kind = transaction.commit().await.map_err(|it| it.kind());
        assert_eq!(
            kind,
            heeds.then_some(()).ok_or(ProduceErrorKind::Rebalanced),
            "{group:?}"
        );
        let stored = [0, 1].map(|index| rig.cluster.committed(OUT, IN, index));
        assert_eq!(stored, [heeds.then_some(1); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_between_transactions_aborts_none() {
    for group in GROUPS {
        let rig = Rig::new(Release::V4_4);
        rig.feed(&["a"]).await;
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[group]));
        rig.commit_copy(producer, member, "a").await.unwrap();
        let rival = rig.member(&[group]);
        timeout(ms(20_000), member.recv()).await.unwrap_err();
        rival.close().await.unwrap();
        rig.feed(&["b"]).await;
        rig.commit_copy(producer, member, "b").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_coordinator_is_told_who_the_member_is_and_only_what_has_moved() {
    let rig = Rig::new(Release::V4_4);
    rig.feed(&["a", "b"]).await;
    let spy = rig.cluster.spy::<TxnOffsetCommitRequest>();
    let member = &mut rig.member(&[("group.instance.id", "one")]);
    let producer = &mut rig.producer(&[]);
    rig.commit_copy(producer, member, "a").await.unwrap();
    (rig.cluster).intercept_next::<TxnOffsetCommitRequest>(Action::Error(IllegalGeneration));
    let error = rig.commit_copy(producer, member, "b").await.unwrap_err();
    assert_eq!(error.kind(), ProduceErrorKind::Rebalanced);

    let request = &spy.calls()[1].request;
    assert_eq!([request.member_id.to_string()], *rig.cluster.members(OUT));
    assert_eq!(request.generation_id, rig.cluster.generation(OUT));
    assert_eq!(request.group_instance_id.as_deref(), Some("one"));
    let [offset] = &request.topics[0].partitions[..] else {
        panic!("{request:?}");
    };
    assert_eq!((offset.partition_index, offset.committed_offset), (0, 2));
    assert!(
        offset
            .committed_metadata
            .as_ref()
            .unwrap()
            .starts_with("redial:1:")
    );
}

#[tokio::test(start_paused = true)]
async fn the_consumer_goes_back_to_its_own_records_whatever_the_group_has() {
    for (policy, stored) in [
        ("earliest", None),
        ("none", None),
        ("latest", Some(0)),
        ("latest", Some(3)),
    ] {
        for (start, first) in [
            (Start::Offset(1), "b"),
            (Start::End, "c"),
            (Start::Beginning, "a"),
        ] {
            let rig = Rig::new(Release::V4_4);
            rig.feed(&["a", "b"]).await;
            stored.inspect(|it| rig.cluster.commit(OUT, IN, 0, *it));
            let (consumer, partition) = (
                &mut rig.consumer(&[("auto.offset.reset", policy)]),
                TopicPartition::new(IN, 0),
            );
            consumer.assign([partition.clone()], start).unwrap();
            consumer.position(&partition).await.unwrap();
            rig.feed(&["c", "d"]).await;
            let producer = &mut rig.producer(&[]);
            for _ in 0..3 {
                drop(rig.copy(producer, consumer, first).await);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_were_received_before_a_failed_begin_come_again() {
    for release in RELEASES {
        let rig = Rig::new(release);
        rig.feed(&["a"]).await;
        let loading = |_: &_| Action::Error(CoordinatorLoadInProgress);
        let refusing = rig.cluster.intercept::<InitProducerIdRequest>(loading);
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        assert_eq!(next_value(member).await, "a");
        for remedy in [Remedy::Abort, Remedy::Retry] {
            let error = producer.begin_with(member.handle()).await.unwrap_err();
            assert_eq!(
                (error.remedy(), error.code()),
                (remedy, Some(CoordinatorLoadInProgress))
            );
        }
        refusing.remove();
        rig.commit_copy(producer, member, "a").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn acknowledgements_choose_the_offsets_and_a_stale_one_aborts() {
    let rig = Rig::new(Release::V4_4);
    rig.feed(&["a", "b"]).await;
    let producer = &mut rig.producer(&[]);
    let member = &mut rig.member(&[("enable.auto.offset.store", "false")]);
    let (first, second) = (member.recv().await.unwrap(), member.recv().await.unwrap());
    member.handle().acknowledge(&first).unwrap();
    producer
        .begin_with(member.handle())
        .await
        .unwrap()
        .commit()
        .await
        .unwrap();
    assert_eq!(rig.stored_offset().await, Some(1));

    drop(producer.begin_with(member.handle()).await.unwrap());
    let transaction = producer.begin_with(member.handle()).await.unwrap();
    member.handle().acknowledge(&second).unwrap();
    assert_eq!(
        transaction.commit().await.unwrap_err().remedy(),
        Remedy::Abort
    );
    assert_eq!(next_value(member).await, "b");
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_back_too() {
    let rig = Rig::new(Release::V4_4);
    rig.feed(&["a", "b"]).await;
    let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
    assert!(matches!(member.recv_event().await, Ok(Event::Assigned(_))));
    let mut stream = member.split(&TopicPartition::new(IN, 0)).unwrap();
    for (offset, commits) in [(0, false), (0, true), (1, false), (1, true)] {
        let transaction = producer.begin_with(member.handle()).await.unwrap();
        assert_eq!(stream.recv().await.unwrap().unwrap().offset(), offset);
        if commits {
            transaction.commit().await.unwrap();
        }
        sleep(ms(1000)).await;
    }
    assert_eq!(rig.stored_offset().await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn outside_a_group_what_the_older_producer_commits_last_is_not_copied_again() {
    for has_received in [true, false] {
        let rig = Rig::new(Release::V4_4);
        rig.feed(&["a", "b"]).await;
        let (old, new) = (&mut rig.consumer(&[]), &mut rig.consumer(&[]));
        old.assign_topic(IN, Start::Stored).unwrap();
        new.assign_topic(IN, Start::Stored).unwrap();
        sleep(ms(1000)).await;
        if has_received {
            assert_eq!(next_value(new).await, "a");
        }
        rig.commit_copy(&mut rig.producer(&[]), old, "a")
            .await
            .unwrap();

        let producer = &mut rig.producer(&[]);
        let remedy = producer
            .begin_with(new.handle())
            .await
            .err()
            .map(|it| it.remedy());
        assert_eq!(remedy, has_received.then_some(Remedy::Abort));
        rig.commit_copy(producer, new, "b").await.unwrap();
        rig.assert_committed(producer, &["a", "b"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_repeat_a_reset() {
    let rig = Rig::new(Release::V4_4);
    rig.feed(&["a", "b"]).await;
    rig.cluster.commit(OUT, IN, 0, 1);
    rig.cluster.delete_records(IN, 0, 2);
    let (producer, member) = (
        &mut rig.producer(&[]),
        &mut rig.member(&[("auto.offset.reset", "latest")]),
    );
    timeout(ms(5000), member.recv()).await.unwrap_err();
    rig.feed(&["c"]).await;
    drop(rig.copy(producer, member, "c").await);
    rig.commit_copy(producer, member, "c").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn after_a_commit_in_doubt_that_fails_the_records_come_again() {
    let rig = Rig::new(Release::V4_4);
    rig.feed(&["a", "b", "c"]).await;
    rig.cluster.commit(OUT, IN, 0, 3);
    let (producer, consumer) = (
        &mut rig.producer(&[("max.block.ms", "5000")]),
        &mut rig.consumer(&[]),
    );
    consumer.assign_topic(IN, Start::Beginning).unwrap();
    let refusing = (rig.cluster).intercept::<EndTxnRequest>(|_| Action::Error(NotCoordinator));
    let error = rig.commit_copy(producer, consumer, "a").await.unwrap_err();
    assert!(error.maybe_committed());
    sleep(ms(61_000)).await;
    refusing.remove();
    assert_eq!(
        producer.retry_commit().await.unwrap_err().remedy(),
        Remedy::Abort
    );
    rig.commit_copy(producer, consumer, "a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_idle_topic_that_is_deleted_holds_no_commit_up() {
    let rig = Rig::new(Release::V4_4);
    rig.cluster.create_topic("other", 1);
    rig.feed(&["a"]).await;
    let (producer, consumer) = (&mut rig.producer(&[]), &mut rig.consumer(&[]));
    let partitions = [IN, "other"].map(|topic| TopicPartition::new(topic, 0));
    consumer.assign(partitions, Start::Stored).unwrap();
    sleep(ms(2000)).await;
    rig.cluster.delete_topic("other");
    sleep(ms(2000)).await;
    rig.commit_copy(producer, consumer, "a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn many_offsets_go_in_requests_that_the_coordinator_can_store() {
    let rig = Rig::new(Release::V4_4);
    rig.cluster.grow_topic(IN, 10_000);
    rig.feed(&["a"]).await;
    let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
    let transaction = rig.copy(producer, member, "a").await;
    sleep(ms(1000)).await;
    transaction.commit().await.unwrap();
    assert_eq!(rig.cluster.requests(ApiKey::TxnOffsetCommit), 2);
    assert_eq!(rig.cluster.committed(OUT, IN, 9999), Some(0));
}
