//! A record that can't be written fails with its cause, and takes no other with it.

use redial::producer::{ProduceErrorKind as Kind, Record};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use redial::protocol::messages::{ApiKey, InitProducerIdRequest, ProduceRequest, ProduceResponse};
use redial::testkit::Action;
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn what_can_never_be_sent_is_refused_at_once() {
    let rig = Rig::new(
        1,
        &[("max.request.size", "2000"), ("buffer.memory", "2000")],
    );
    let long_name = "x".repeat(250);
    for (record, kind, words) in [
        (
            Record::to(TOPIC).value(&[0; 2000]),
            Kind::TooLarge,
            "max.request.size is 2000",
        ),
        (
            Record::to(TOPIC).value(&[0; 1800]),
            Kind::TooLarge,
            "buffer.memory is 2000",
        ),
        (
            Record::to(TOPIC).partition(-1),
            Kind::Invalid,
            "partition -1",
        ),
        (
            Record::to(TOPIC).timestamp(-5),
            Kind::Invalid,
            "timestamp -5",
        ),
        (Record::to(""), Kind::Invalid, "not a topic's name"),
        (Record::to(&long_name), Kind::Invalid, "1 to 249"),
        (Record::to("a\nb"), Kind::Invalid, r#""a\nb""#),
    ] {
        let error = rig.producer.send(record).await.unwrap_err();
        assert_eq!((error.kind(), error.maybe_written()), (kind, false));
        assert_says(&error, words);
    }
    rig.deliver_all(0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_too_large_for_the_topic_fails_alone() {
    for settings in [
        &[][..],
        &[("batch.size", "1500")],
        &[("enable.idempotence", "false")],
    ] {
        let rig = Rig::new(1, settings);
        rig.cluster.set_max_message_bytes(1000);
        let mut deliveries = rig.queue(0..500).await;
        let large = Record::to(TOPIC).partition(0).value(&[0; 1000]);
        let large = rig.producer.send(large).await.unwrap();
        deliveries.extend(rig.queue(500..1000).await);

        let error = large.await.unwrap_err();
        assert_eq!(
            (error.kind(), error.maybe_written()),
            (Kind::TooLarge, false)
        );
        assert_says(&error, "max.message.bytes");
        let (offsets, stored) = (offsets(deliveries).await, rig.stored(0));
        assert!(
            offsets
                .iter()
                .map(|offset| stored[*offset as usize])
                .eq(0..1000)
        );
        assert_eq!(stored.len(), 1000);
        assert!(stored.is_sorted() || !rig.client.config().producer.idempotent());
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_split_later_batches_fit() {
    let rig = Rig::new(1, &[]);
    rig.cluster.set_max_message_bytes(1000);
    rig.deliver_all(0..1000).await;
    let refused = || rig.cluster.requests(ApiKey::Produce) - rig.cluster.batches(TOPIC, 0).len();
    let at_first = refused();
    rig.deliver_all(1000..2000).await;
    assert!(at_first > 0);
    assert_eq!(refused(), at_first);
}

#[tokio::test(start_paused = true)]
async fn records_that_the_broker_names_as_invalid_fail_alone() {
    let rig = Rig::new(1, &[]);
    rig.deliver_all(0..1).await;
    let culprit = BatchIndexAndErrorMessage::default()
        .with_batch_index(1)
        .with_batch_index_error_message(Some("needs a key\n".into()));
    let partition = PartitionProduceResponse::default()
        .with_error_code(InvalidRecord.code())
        .with_record_errors(vec![culprit]);
    let topic = TopicProduceResponse::default()
        .with_topic_id(rig.client.cached_metadata().topic(TOPIC).unwrap().id)
        .with_partition_responses(vec![partition]);
    let reply = ProduceResponse::default().with_responses(vec![topic]);
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::Reply(reply));

    let mut deliveries = rig.queue(1..4).await;
    let error = deliveries.remove(1).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.code()),
        (Kind::Rejected, Some(InvalidRecord))
    );
    assert_says(&error, r"needs a key\n");
    assert_eq!(offsets(deliveries).await, [1, 2]);
    assert_eq!(rig.stored(0), [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_long_explanation_is_cut() {
    let rig = Rig::new(1, &[]);
    let refuse = Action::edit(|reply: &mut ProduceResponse| {
        let partition = &mut reply.responses[0].partition_responses[0];
        partition.error_code = PolicyViolation.code();
        partition.error_message = Some("é".repeat(10_000).into());
    });
    rig.cluster.intercept_next::<ProduceRequest>(refuse);
    let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
    assert_says(&error, &format!("({}...)", "é".repeat(1000)));
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_or_partition_fails_after_max_block_and_holds_up_nothing() {
    for (record, kind, words) in [
        (
            Record::to("odrers"),
            Kind::UnknownTopic,
            "topic odrers does not exist",
        ),
        (
            Record::to(TOPIC).partition(2),
            Kind::UnknownPartition,
            "no partition 2: it has 2",
        ),
    ] {
        let rig = Rig::new(2, &[("max.block.ms", "5000")]);
        let start = Instant::now();
        let lost = rig.producer.send(record).await.unwrap();
        rig.deliver_all(0..10).await;
        assert!(start.elapsed() < ms(200));

        let error = lost.await.unwrap_err();
        assert_eq!((error.kind(), error.maybe_written()), (kind, false));
        assert_says(&error, words);
        assert!((ms(5000)..ms(6300)).contains(&start.elapsed()));
        let requests = rig.cluster.requests(ApiKey::Metadata);
        sleep(ms(60_000)).await;
        assert!(requests < 20);
        assert_eq!(
            rig.cluster.requests(ApiKey::Metadata),
            requests,
            "nothing keeps asking"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_topic_fails_at_once_and_works_when_it_is_allowed() {
    let rig = Rig::new(1, &[]);
    rig.cluster.create_topic("secret", 1);
    // First metadata refuses it, and then Produce does.
    for round in 0..2 {
        rig.cluster
            .fail_topic("secret", Some(TopicAuthorizationFailed));
        let start = Instant::now();
        let denied = rig.producer.send(Record::to("secret")).await.unwrap();
        rig.deliver_all(round..round + 1).await;
        let error = denied.await.unwrap_err();
        assert_eq!((error.kind(), error.maybe_written()), (Kind::Denied, false));
        assert_says(&error, "topic secret");
        assert!(start.elapsed() < ms(200));

        rig.cluster.fail_topic("secret", None);
        assert_eq!(
            rig.deliver(Record::to("secret")).await.unwrap().offset,
            Some(round.into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_id_is_asked_for_until_it_comes_or_is_denied() {
    let rig = Rig::new(1, &[]);
    let denial = rig
        .cluster
        .intercept::<InitProducerIdRequest>(|_| Action::Error(ClusterAuthorizationFailed));
    assert_eq!(
        rig.deliver(Record::to(TOPIC)).await.unwrap_err().kind(),
        Kind::Denied
    );
    denial.remove();
    for action in [Action::Error(CoordinatorLoadInProgress), Action::Close] {
        rig.cluster.intercept_next::<InitProducerIdRequest>(action);
    }
    rig.deliver_all(0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_what_held_the_record_up() {
    type Fault = fn(&Rig);
    let refuse: Fault = |rig| {
        drop(
            rig.cluster
                .intercept::<ProduceRequest>(|_| Action::Error(NotEnoughReplicas)),
        )
    };
    let faults: [(Fault, &str, bool); 5] = [
        (Rig::stop_cluster, "refused", false),
        (
            |rig| rig.cluster.remove_leader(TOPIC, 0),
            "LeaderNotAvailable",
            false,
        ),
        (
            |rig| rig.cluster.delete_topic(TOPIC),
            "does not exist",
            false,
        ),
        (refuse, "NotEnoughReplicas", false),
        (
            |rig| _ = rig.cluster.intercept::<ProduceRequest>(|_| Action::Hang),
            "may have been written",
            true,
        ),
    ];
    for (fault, words, maybe_written) in faults {
        let rig = Rig::new(1, &[("delivery.timeout.ms", "10000")]);
        fault(&rig);
        let start = Instant::now();
        let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
        assert_eq!(start.elapsed(), ms(10_000));
        assert_eq!(
            (error.kind(), error.maybe_written()),
            (Kind::TimedOut, maybe_written)
        );
        assert_says(&error, words);
        assert!(
            rig.cluster.requests(ApiKey::Produce) < 20,
            "retries back off"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_record_does_not_inherit_an_early_ones_deadline() {
    let rig = Rig::new(1, &[("delivery.timeout.ms", "10000")]);
    rig.stop_cluster();
    let early = rig
        .producer
        .send(Record::to(TOPIC).partition(0))
        .await
        .unwrap();
    sleep(ms(9000)).await;
    let late = rig.queue(0..1).await;
    assert_eq!(early.await.unwrap_err().kind(), Kind::TimedOut);
    rig.cluster.broker(1).start();
    assert_eq!(offsets(late).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn retries_bounds_the_attempts() {
    let rig = Rig::new(1, &[("retries", "2")]);
    let fault = rig
        .cluster
        .intercept::<ProduceRequest>(|_| Action::Error(NotEnoughReplicas));
    let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
    assert_eq!(
        (error.code(), error.maybe_written()),
        (Some(NotEnoughReplicas), false)
    );
    assert_eq!(rig.cluster.requests(ApiKey::Produce), 3);
    fault.remove();
    rig.deliver_all(0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_idempotence_is_named_as_the_cause() {
    let rig = Rig::new(1, &[]);
    rig.cluster.remove_api(ApiKey::InitProducerId);
    let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
    assert_says(&error, "InitProducerId");
    assert_says(&error, "enable.idempotence=false");
}

#[tokio::test(start_paused = true)]
async fn a_producer_id_that_is_none_is_not_used() {
    let rig = Rig::new(1, &[]);
    let no_id = rig
        .cluster
        .intercept::<InitProducerIdRequest>(|_| Action::Reply(Default::default()));
    let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
    assert!(error.to_string().contains("granted none"), "{error}");
    no_id.remove();
    rig.deliver_all(0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_takes_only_epochs_it_granted_is_asked_for_a_new_id() {
    for refusal in [ProducerFenced, InvalidProducerEpoch] {
        let rig = Rig::new(1, &[]);
        rig.cluster
            .intercept::<ProduceRequest>(move |call| match header(call).producer_epoch {
                0 => Action::Pass,
                _ => Action::Error(refusal),
            });
        rig.deliver_all(0..1).await;
        for round in 1..3 {
            rig.cluster
                .intercept_next::<ProduceRequest>(Action::Error(PolicyViolation));
            rig.deliver(Record::to(TOPIC)).await.unwrap_err();
            rig.deliver_all(round..round + 1).await;
        }
        assert_eq!(rig.cluster.requests(ApiKey::InitProducerId), 3);
    }
}
