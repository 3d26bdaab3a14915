//! Paths and coordinators that fail in the middle of a transaction.

use redial::producer::{ProduceErrorKind, Remedy};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::*;
use redial::testkit::Behavior::{BlackHoled, Frozen};
use redial::testkit::{Action, Address, Release};
use tokio::time::{Instant, sleep, timeout};

use crate::rig::{OUT, RELEASES, Rig, ms};
use crate::stories::assert_says;

#[tokio::test(start_paused = true)]
async fn a_dead_or_hung_path_costs_under_two_seconds_and_no_abort() {
    type Strike = fn(&Address);
    let faults: [(&str, Strike); 4] = [
        ("dies", |it| it.set(BlackHoled)),
        ("hangs", |it| it.set(Frozen)),
        ("loses its flows", Address::forget_flows),
        ("hangs its flows", Address::freeze_flows),
    ];
    let cases = RELEASES
        .into_iter()
        .flat_map(|it| faults.map(|fault| (it, fault)));
    for (release, (what, strike)) in cases {
        // A transaction takes about 20 ms, so the fault meets each of its requests in turn.
        for (broker, delay) in [1, 3]
            .into_iter()
            .flat_map(|it| (0..24).map(move |ms| (it, ms)))
        {
            let rig = Rig::new(release);
            rig.cluster.append(&rig.input, 0, ["a"; 5]);
            let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
            rig.commit_copy(producer, member, "a").await.unwrap();
            let began = Instant::now();
            let fault = async {
                sleep(ms(delay)).await;
                strike(&rig.addresses[2 * (broker - 1)]);
            };
            let work = async {
                for _ in 0..4 {
                    rig.commit_copy(producer, member, "a").await.unwrap();
                }
            };
            tokio::join!(biased; fault, work);
            let took = began.elapsed();
            assert!(
                took < ms(2000),
                "broker {broker} {what} at {delay} ms: {took:?}"
            );
            rig.assert_committed(producer, &["a"; 5]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_follows_its_coordinator_and_its_leaders() {
    for release in RELEASES {
        let rig = Rig::new(release);
        let producer = &mut rig.producer(&[]);
        let transaction = rig.open(producer, "first").await;
        rig.cluster.move_transaction_coordinator(OUT, 2);
        rig.cluster.move_leader(OUT, 0, 3);
        rig.write(&transaction, "second").await;
        transaction.commit().await.unwrap();

        let transaction = rig.open(producer, "third").await;
        let election = async {
            rig.cluster.broker(2).stall();
            sleep(ms(9000)).await;
            rig.cluster.broker(2).fence();
            Instant::now()
        };
        let (elected, committed) = tokio::join!(biased; election, transaction.commit());
        committed.unwrap();
        assert!(elected.elapsed() < ms(5500), "{:?}", elected.elapsed());
        rig.assert_committed(producer, &["first", "second", "third"])
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn passing_refusals_and_lost_replies_are_not_the_callers_matter() {
    for release in RELEASES {
        let rig = Rig::new(release);
        rig.feed(&["a"]).await;
        macro_rules! refuse {
            ($($api:ty),*) => {$(
                for code in [ConcurrentTransactions, CoordinatorLoadInProgress, NotCoordinator] {
                    rig.cluster.intercept_next::<$api>(Action::Error(code));
                }
                rig.cluster.intercept_next::<$api>(Action::ErrorAfter(CoordinatorNotAvailable));
                rig.cluster.intercept_next::<$api>(Action::DropReply);
            )*};
        }
        refuse!(
            InitProducerIdRequest,
            AddPartitionsToTxnRequest,
            AddOffsetsToTxnRequest
        );
        refuse!(TxnOffsetCommitRequest, EndTxnRequest);
        (rig.cluster).intercept_next::<ProduceRequest>(Action::Error(ConcurrentTransactions));
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        rig.commit_copy(producer, member, "a").await.unwrap();
        assert_eq!(rig.stored_offset().await, Some(1));
        rig.assert_committed(producer, &["a"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_gets_no_answer_says_so_and_goes_on() {
    for release in RELEASES {
        let rig = Rig::new(release);
        rig.feed(&["a", "b"]).await;
        let producer = &mut rig.producer(&[("max.block.ms", "5000")]);
        let member = &mut rig.member(&[]);
        let refusing = (rig.cluster).intercept::<EndTxnRequest>(|_| Action::Error(NotCoordinator));
        let error = rig.commit_copy(producer, member, "a").await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.maybe_committed()),
            (Remedy::Retry, true)
        );
        assert_eq!(
            (error.kind(), error.code()),
            (ProduceErrorKind::TimedOut, Some(NotCoordinator))
        );
        assert_says(&error, "may have been committed");
        assert_eq!(producer.begin().await.unwrap_err().remedy(), Remedy::Retry);
        // The consumer can't know where to go on.
        timeout(ms(5000), member.recv()).await.unwrap_err();

        refusing.remove();
        producer.retry_commit().await.unwrap();
        rig.commit_copy(producer, member, "b").await.unwrap();
        rig.assert_committed(producer, &["a", "b"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_fence_after_a_lost_reply_leaves_the_outcome_unknown() {
    for release in RELEASES {
        let rig = Rig::new(release);
        let (old, successor) = (&mut rig.producer(&[]), async {
            sleep(ms(100)).await;
            let mut new = rig.producer(&[]);
            rig.commit(&mut new, "new").await;
            new
        });
        let transaction = rig.open(old, "old").await;
        (rig.cluster).intercept_next::<EndTxnRequest>(Action::DelayReply(ms(10_000)));
        let (result, mut new) = tokio::join!(biased; transaction.commit(), successor);
        let error = result.unwrap_err();
        assert_eq!(
            (error.remedy(), error.maybe_committed()),
            (Remedy::GiveUp, true)
        );
        rig.assert_committed(&mut new, &["old", "new"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_cancelled_at_any_moment_is_whole_or_absent_and_tells_which() {
    for release in RELEASES {
        let mut outcomes = std::collections::BTreeSet::new();
        for patience in 0..20 {
            let rig = Rig::new(release);
            rig.feed(&["a", "b", "c"]).await;
            let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
            rig.commit_copy(producer, member, "a").await.unwrap();
            let _ = timeout(ms(patience), rig.copy(producer, member, "b").await.commit()).await;
            let is_committed = producer.retry_commit().await.is_ok();
            outcomes.insert(is_committed);
            for value in &["b", "c"][usize::from(is_committed)..] {
                rig.commit_copy(producer, member, value).await.unwrap();
            }
            rig.assert_committed(producer, &["a", "b", "c"]).await;
        }
        assert_eq!(outcomes.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_ends_the_transaction_and_waits_no_longer_than_max_block() {
    let rig = Rig::new(Release::V3_9);
    let mut producer = rig.producer(&[]);
    drop(rig.open(&mut producer, "dropped").await);
    producer.close().await;
    rig.cluster.append(OUT, 0, ["plain"]);
    assert_eq!(rig.cluster.committed_records(OUT, 0).len(), 1);

    let mut producer = rig.producer(&[("max.block.ms", "3000")]);
    let transaction = rig.open(&mut producer, "dropped").await;
    rig.cluster.brokers().iter().for_each(|it| it.stall());
    rig.write(&transaction, "unanswered").await;
    sleep(ms(100)).await;
    drop(transaction);
    timeout(ms(3100), producer.close()).await.unwrap();
}
