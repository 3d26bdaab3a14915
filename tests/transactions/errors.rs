//! Settings, refusals, and changes to the cluster.

use redial::config::{Loader, Origin};
use redial::producer::{ProduceErrorKind, Record, Remedy, TransactionalProducer};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::*;
use redial::testkit::{Action, Release};
use tokio::time::sleep;

use crate::rig::{OUT, RELEASES, Rig, ms};
use crate::stories::assert_says;

#[tokio::test(start_paused = true)]
async fn settings_that_rule_transactions_out_load_and_are_named_by_the_producer() {
    let rig = Rig::new(Release::V4_4);
    for (name, value, words) in [
        ("transactional.id", "", "transactional.id: is not set"),
        ("acks", "1", "needs acks=all"),
        ("enable.idempotence", "false", "enable.idempotence left on"),
        ("transaction.timeout.ms", "1m", "transaction.timeout.ms"),
        ("transaction.timeout.ms", "0", "from 1 to"),
        ("transactional.id", &"x".repeat(40_000), "32767"),
    ] {
        let loader = Loader::new().property("transactional.id", "t", Origin::Code);
        let config = loader.property(name, value, Origin::Code).load().unwrap();
        let error = TransactionalProducer::with_config(&rig.client, config.producer);
        assert_says(&error.unwrap_err(), words);
    }
    let unused = Loader::new().property("transaction.timeout.ms", "1m", Origin::Code);
    assert_eq!(unused.load().unwrap().producer.check_send(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_denial_says_to_give_up_and_names_what_is_denied() {
    for release in RELEASES {
        let rig = Rig::new(release);
        let denied = Action::Error(TransactionalIdAuthorizationFailed);
        rig.cluster.intercept_next::<FindCoordinatorRequest>(denied);
        let error = rig.producer(&[]).begin().await.unwrap_err();
        assert_eq!(error.remedy(), Remedy::GiveUp);
        assert_says(&error, "transactional.id out");

        rig.feed(&["a"]).await;
        let (producer, member) = (&mut rig.producer(&[]), &mut rig.member(&[]));
        let denied = Action::Error(GroupAuthorizationFailed);
        rig.cluster.intercept_next::<TxnOffsetCommitRequest>(denied);
        let error = rig.commit_copy(producer, member, "a").await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.kind()),
            (Remedy::GiveUp, ProduceErrorKind::Denied)
        );
        assert_says(&error, "group out");

        rig.cluster.fail_topic(OUT, Some(TopicAuthorizationFailed));
        let error = rig.commit_copy(producer, member, "a").await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.kind()),
            (Remedy::GiveUp, ProduceErrorKind::Denied)
        );
        assert_says(&error, "topic out");
        rig.cluster.fail_topic(OUT, None);
        rig.assert_committed(producer, &[]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_record_fails_those_behind_it_and_its_partition_gets_a_new_epoch() {
    let codes = [
        OutOfOrderSequenceNumber,
        InvalidProducerEpoch,
        InvalidTxnState,
        UnknownServerError,
    ];
    for (release, code) in RELEASES
        .into_iter()
        .flat_map(|it| codes.map(|code| (it, code)))
    {
        let rig = Rig::new(release);
        let producer = &mut rig.producer(&[("batch.size", "0")]);
        rig.commit(producer, "first").await;
        rig.cluster
            .intercept_next::<ProduceRequest>(Action::Error(code));
        let transaction = producer.begin().await.unwrap();
        let record = Record::to(OUT).partition(0).value("doomed");
        let last = [(); 10]
            .map(|()| transaction.try_send(record).unwrap())
            .into_iter()
            .last();
        let error = last.unwrap().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.code()),
            (ProduceErrorKind::Aborted, Some(code))
        );
        let error = transaction.send(record).await.unwrap_err();
        assert_eq!((error.remedy(), error.code()), (Remedy::Abort, Some(code)));
        assert_eq!(transaction.commit().await.unwrap_err().code(), Some(code));
        rig.assert_committed(producer, &["first"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_says_to_retry_and_spoils_nothing() {
    let rig = Rig::new(Release::V4_4);
    let producer = &mut rig.producer(&[("buffer.memory", "4096")]);
    let (transaction, value) = (producer.begin().await.unwrap(), [0; 3000]);
    let record = Record::to(OUT).partition(0).value(&value);
    transaction.try_send(record).unwrap();
    assert_eq!(
        transaction.try_send(record).unwrap_err().remedy(),
        Remedy::Retry
    );
    transaction.send(record).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(rig.cluster.committed_records(OUT, 0).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_sat_idle_goes_on_with_its_numbers() {
    for release in RELEASES {
        let rig = Rig::new(release);
        let producer = &mut rig.producer(&[("transaction.timeout.ms", "900000")]);
        let transaction = rig.open(producer, "first").await;
        sleep(ms(800_000)).await;
        rig.write(&transaction, "second").await;
        transaction.commit().await.unwrap();
        sleep(ms(800_000)).await;
        rig.assert_committed(producer, &["first", "second"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_created_again_takes_no_half_of_a_transaction() {
    let rig = Rig::new(Release::V4_4);
    let producer = &mut rig.producer(&[]);
    let transaction = rig.open(producer, "lost").await;
    rig.cluster.delete_topic(OUT);
    rig.cluster.create_topic(OUT, 2);
    rig.write(&transaction, "half").await;
    let error = transaction.commit().await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::Abort);
    assert_says(&error, "created again");
    rig.assert_committed(producer, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_producer_id_is_taken_when_the_epochs_run_out() {
    let rig = Rig::new(Release::V4_4);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId(OUT.into())))
        .with_transaction_timeout_ms(1000);
    for _ in 0..i16::MAX - 3 {
        (rig.client
            .send(redial::Target::Broker(3), init.clone())
            .await)
            .unwrap();
    }
    let producer = &mut rig.producer(&[]);
    for _ in 0..5 {
        rig.commit(producer, "a").await;
    }
    rig.assert_committed(producer, &["a"; 5]).await;
    let batches = rig.cluster.batches(OUT, 0);
    assert_ne!(
        batches[0].header().producer_id,
        batches[8].header().producer_id
    );
}
