//! Requests that were given up, and arrive after all.

use redial::producer::{ProduceErrorKind, Record, Remedy, TransactionalProducer};
use redial::protocol::ResponseError::{ConcurrentTransactions, CoordinatorNotAvailable};
use redial::protocol::messages::*;
use redial::testkit::{Action, Release};
use tokio::time::sleep;

use crate::rig::{IN, OUT, RELEASES, Rig, ms};
use crate::stories::assert_says;

const HELD: u64 = 10_000;

#[tokio::test(start_paused = true)]
async fn an_end_does_not_end_the_next_transaction() {
    for (release, commits) in RELEASES
        .into_iter()
        .flat_map(|it| [(it, true), (it, false)])
    {
        let rig = Rig::new(release);
        let producer = &mut rig.producer(&[]);
        (rig.cluster).intercept_next::<EndTxnRequest>(Action::Delay(ms(HELD)));
        let first = rig.open(producer, "first").await;
        let ended = if commits {
            first.commit().await
        } else {
            first.abort().await
        };
        ended.unwrap();
        let second = rig.open(producer, "second").await;
        sleep(ms(HELD)).await;
        rig.write(&second, "third").await;
        if commits {
            second.abort().await.unwrap();
            rig.assert_committed(producer, &["first"]).await;
        } else {
            second.commit().await.unwrap();
            rig.assert_committed(producer, &["second", "third"]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn aborted_records_neither_hold_consumers_up_nor_get_committed() {
    for release in RELEASES {
        let rig = Rig::new(release);
        let producer = &mut rig.producer(&[]);
        rig.commit(producer, "first").await;
        let holding = (rig.cluster).intercept::<ProduceRequest>(|_| Action::Delay(ms(HELD)));
        let transaction = producer.begin().await.unwrap();
        rig.write(&transaction, "aborted").await;
        sleep(ms(1000)).await;
        transaction.abort().await.unwrap();
        holding.remove();
        sleep(ms(2 * HELD)).await;

        rig.cluster.append(OUT, 0, ["plain"]);
        rig.commit(producer, "second").await;
        let values = rig
            .cluster
            .committed_records(OUT, 0)
            .into_iter()
            .flat_map(|it| it.value);
        assert_eq!(Vec::from_iter(values), ["first", "plain", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_neither_hold_the_group_up_nor_get_committed() {
    for release in RELEASES {
        let rig = Rig::new(release);
        rig.feed(&["a", "b"]).await;
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        rig.commit_copy(producer, member, "a").await.unwrap();
        (rig.cluster).intercept_next::<TxnOffsetCommitRequest>(Action::Delay(ms(HELD)));
        let commit = rig.copy(producer, member, "b").await.commit();
        tokio::time::timeout(ms(500), commit).await.unwrap_err();
        sleep(ms(2 * HELD)).await;
        assert_eq!(rig.stored_offset().await, Some(1));
        rig.commit_copy(producer, member, "b").await.unwrap();
        rig.assert_committed(producer, &["a", "b"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_that_were_committed_do_not_come_back_to_hold_the_group_up() {
    for release in RELEASES {
        let rig = Rig::new(release);
        rig.feed(&["a"]).await;
        (rig.cluster).intercept_next::<TxnOffsetCommitRequest>(Action::Delay(ms(HELD)));
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        rig.commit_copy(producer, member, "a").await.unwrap();
        sleep(ms(2 * HELD)).await;
        assert_eq!(rig.stored_offset().await, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_addition_opens_no_transaction_that_would_time_out() {
    let rig = Rig::new(Release::V2_8);
    let producer = &mut rig.producer(&[]);
    (rig.cluster).intercept_next::<AddPartitionsToTxnRequest>(Action::Delay(ms(HELD)));
    rig.commit(producer, "first").await;
    sleep(ms(120_000)).await;
    rig.assert_committed(producer, &["first"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_for_an_epoch_fences_its_own_producer_which_says_so() {
    for release in RELEASES {
        let rig = Rig::new(release);
        (rig.cluster).intercept_next::<InitProducerIdRequest>(Action::Delay(ms(HELD)));
        let producer = &mut rig.producer(&[]);
        rig.commit(producer, "first").await;
        sleep(ms(HELD)).await;
        let transaction = producer.begin().await.unwrap();
        rig.write(&transaction, "second").await;
        let error = transaction.commit().await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.kind()),
            (Remedy::GiveUp, ProduceErrorKind::Fenced)
        );
        assert_says(&error, "its own request for an epoch was held up");
        rig.assert_committed(&mut rig.producer(&[]), &["first"])
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_nothing_given_up_a_transaction_takes_the_fewest_requests() {
    use ApiKey::*;
    for (level, expected) in [(1, [1, 10, 10, 10, 10]), (2, [1, 0, 0, 10, 10])] {
        let rig = Rig::new(Release::V4_4);
        rig.cluster.set_transaction_version(level);
        rig.cluster.append(&rig.input, 0, ["a"; 10]);
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        rig.client.metadata([OUT]).await.unwrap();
        for _ in 0..10 {
            rig.commit_copy(producer, member, "a").await.unwrap();
            sleep(ms(20)).await;
        }
        let apis = [
            InitProducerId,
            AddPartitionsToTxn,
            AddOffsetsToTxn,
            TxnOffsetCommit,
            EndTxn,
        ];
        assert_eq!(apis.map(|api| rig.cluster.requests(api)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_right_after_an_end_waits_for_its_markers_but_not_for_long() {
    let rig = Rig::new(Release::V4_4);
    let producer = &mut rig.producer(&[]);
    rig.commit(producer, "first").await;
    for (busy_replies, asked) in [(0, 1), (3, 4), (100, 6)] {
        sleep(ms(100)).await;
        rig.commit(producer, "again").await;
        let (before, mut left) = (rig.cluster.requests(ApiKey::EndTxn), 0..busy_replies);
        let busy = rig.cluster.intercept::<EndTxnRequest>(move |_| {
            left.next()
                .map_or(Action::Pass, |_| Action::Error(ConcurrentTransactions))
        });
        let transaction = rig.open(producer, "next").await;
        assert_eq!(rig.cluster.requests(ApiKey::EndTxn) - before, asked);
        busy.remove();
        transaction.commit().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_a_request_for_an_epoch_has_hidden_is_not_called_aborted() {
    let rig = Rig::new(Release::V3_9);
    let producer = &mut rig.producer(&[]);
    rig.commit(producer, "first").await;
    rig.cluster
        .intercept_next::<EndTxnRequest>(Action::DropReply);
    (rig.cluster).intercept_next::<InitProducerIdRequest>(Action::Delay(ms(HELD)));
    let just_before = sleep(ms(HELD - 300));
    rig.commit(producer, "second").await;
    let transaction = rig.open(producer, "third").await;
    just_before.await;
    (rig.cluster).intercept_next::<EndTxnRequest>(Action::DelayReply(ms(HELD)));
    let error = transaction.commit().await.unwrap_err();
    assert_eq!(
        (error.remedy(), error.maybe_committed()),
        (Remedy::GiveUp, true)
    );
    (rig.assert_committed(&mut rig.producer(&[]), &["first", "second", "third"])).await;
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_was_cut_off_while_it_needed_an_epoch_spares_its_successor() {
    let rig = Rig::new(Release::V3_9);
    let old = &mut rig.producer(&[]);
    rig.commit(old, "first").await;
    rig.cluster
        .intercept_next::<EndTxnRequest>(Action::DropReply);
    let cut_off =
        rig.cluster
            .intercept::<InitProducerIdRequest>(|call| match call.request.producer_epoch {
                0.. => Action::Error(CoordinatorNotAvailable),
                _ => Action::Pass,
            });
    rig.commit(old, "second").await;
    sleep(ms(25_000)).await;
    let new = &mut rig.producer(&[]);
    let transaction = rig.open(new, "third").await;
    sleep(ms(10_000)).await;
    cut_off.remove();
    assert_eq!(
        old.begin().await.unwrap_err().kind(),
        ProduceErrorKind::Fenced
    );
    transaction.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_does_not_hide_a_successor() {
    let rig = Rig::new(Release::V3_9);
    let (old, record) = (&mut rig.producer(&[]), Record::to(IN).partition(0));
    let doomed = rig.open(old, "old").await;
    doomed.send(record).await.unwrap().await.unwrap();
    let new = &mut rig.producer(&[]);
    let transaction = rig.open(new, "new").await;
    rig.cluster.delete_topic(IN);
    rig.write(&doomed, "late").await;
    assert_eq!(
        doomed.commit().await.unwrap_err().kind(),
        ProduceErrorKind::Fenced
    );
    transaction.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_producer_drops_the_late_offsets_of_one_that_died() {
    let rig = Rig::new(Release::V2_8);
    rig.feed(&["a"]).await;
    let (mut old, member) = (
        rig.producer(&[("max.block.ms", "3000")]),
        &mut rig.member(&[]),
    );
    old.begin().await.unwrap().abort().await.unwrap();
    (rig.cluster).intercept_next::<TxnOffsetCommitRequest>(Action::Delay(ms(HELD)));
    let refusing = (rig.cluster)
        .intercept::<InitProducerIdRequest>(|_| Action::Error(CoordinatorNotAvailable));
    rig.commit_copy(&mut old, member, "a").await.unwrap();
    old.close().await;
    refusing.remove();
    sleep(ms(HELD)).await;
    tokio::time::timeout(ms(HELD), rig.stored_offset())
        .await
        .unwrap_err();

    let config = rig.cluster.config().with("group.id", OUT).unwrap();
    let client = rig
        .network
        .client(config.with("transactional.id", OUT).unwrap());
    let _new = TransactionalProducer::new(&client.build().unwrap()).unwrap();
    assert_eq!(rig.stored_offset().await, Some(1));
}
