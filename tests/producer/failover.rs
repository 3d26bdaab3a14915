//! Faults that no record should fail of, be duplicated by, or wait long for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use redial::cluster::LeaderHint;
use redial::producer::{ProduceErrorKind, Record};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::{ApiKey, MetadataRequest, ProduceRequest, ProduceResponse};
use redial::testkit::Behavior::{BlackHoled, Frozen, Live};
use redial::testkit::{Action, Address, Broker, DnsFault, Release};
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// Broker 1 has two addresses, and has acknowledged record 0 through the first.
async fn warm(settings: &[(&str, &str)]) -> (Rig, Address) {
    let rig = Rig::new(1, settings);
    let broker = rig.cluster.broker(1);
    let [first, _] = rig.network.host(&broker.host(), &broker, [Live, Live]);
    rig.deliver_all(0..1).await;
    sleep(ms(1000)).await;
    (rig, first)
}

/// Delivers records 1 to 19, and checks the log and the time that it took.
async fn assert_recovers(rig: &Rig, within_ms: u64) {
    let start = Instant::now();
    rig.deliver_all(1..20).await;
    assert!(
        start.elapsed() <= ms(within_ms),
        "took {:?}",
        start.elapsed()
    );
    rig.assert_stored(0..20);
}

#[tokio::test(start_paused = true)]
async fn the_address_in_use_dies() {
    let (rig, address) = warm(&[UNBATCHED]).await;
    address.set(BlackHoled);
    assert_recovers(&rig, 80).await;
}

#[tokio::test(start_paused = true)]
async fn a_nat_forgets_the_flow() {
    let (rig, address) = warm(&[UNBATCHED]).await;
    address.forget_flows();
    assert_recovers(&rig, 80).await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_proxy_thaws_after_the_switch_holding_five_batches() {
    let (rig, address) = warm(&[UNBATCHED]).await;
    let spy = rig.cluster.spy::<ProduceRequest>();
    address.set(Frozen);
    assert_recovers(&rig, 150).await;
    address.set(Live);
    address.thaw();
    sleep(ms(1000)).await;
    assert!(spy.calls().len() > 19, "the held batches arrive");
    rig.deliver_all(20..30).await;
    rig.assert_stored(0..30);
}

#[tokio::test(start_paused = true)]
async fn a_socket_drops_while_dns_is_down() {
    let (rig, address) = warm(&[]).await;
    rig.network.dns().fail_all(DnsFault::Silence);
    sleep(ms(60_000)).await;
    address.reset_flows();
    assert_recovers(&rig, 200).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_socket_is_closed_and_retries_are_off() {
    let (rig, address) = warm(&[("retries", "0")]).await;
    address.close_flows();
    sleep(ms(10)).await;
    assert_recovers(&rig, 50).await;
}

#[tokio::test(start_paused = true)]
async fn a_flow_hangs_with_five_batches_and_thaws_after_its_copy_was_answered() {
    for thaw in (60..130).step_by(3) {
        let (rig, address) = warm(&[UNBATCHED]).await;
        address.freeze_flows();
        let thawing = async {
            sleep(ms(thaw)).await;
            address.thaw();
        };
        tokio::join!(assert_recovers(&rig, 150), thawing);
        sleep(ms(1000)).await;
        rig.assert_stored(0..20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_acks_all_gets_one_copy_and_no_resend() {
    for (settings, copies) in [(&[][..], 1), (&[("enable.idempotence", "false")], 0)] {
        let (rig, _) = warm(settings).await;
        (rig.cluster).intercept::<ProduceRequest>(|_| Action::DelayReply(ms(3000)));
        assert_recovers(&rig, 3010).await;
        assert_eq!(rig.cluster.requests(ApiKey::Produce), 2 + copies);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_copy_has_left_does_not_promise_that_nothing_was_written() {
    let (rig, address) = warm(&[]).await;
    let refusal = rig
        .cluster
        .intercept::<ProduceRequest>(|_| Action::Error(TopicAuthorizationFailed));
    let error = rig.deliver(Record::to(TOPIC)).await.unwrap_err();
    assert!(!error.maybe_written());

    // The original is held up until the copy is on its way.
    refusal.remove();
    let calls = AtomicUsize::new(0);
    rig.cluster
        .intercept::<ProduceRequest>(move |_| match calls.fetch_add(1, Relaxed) {
            0 => Action::Delay(ms(5000)),
            _ => Action::Error(TopicAuthorizationFailed),
        });
    address.freeze_flows();
    let thawing = async {
        sleep(ms(100)).await;
        address.thaw();
    };
    let (error, ()) = tokio::join!(rig.deliver(Record::to(TOPIC)), thawing);
    assert!(error.unwrap_err().maybe_written());
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_is_left_within_a_quarter_second_of_the_election() {
    let faults: [fn(&Broker); 3] = [Broker::stall, Broker::kill, |it| {
        it.address().set(BlackHoled)
    }];
    for (fault, election) in faults
        .into_iter()
        .flat_map(|it| (9000..9400).step_by(70).map(move |at| (it, at)))
    {
        let rig = Rig::new(1, &[]);
        rig.cluster.create_topic("other", 1);
        rig.cluster.move_leader("other", 0, 2);
        rig.deliver(Record::to("other")).await.unwrap();
        rig.deliver_all(0..1).await;
        fault(&rig.cluster.broker(1));
        let (delivery, spy) = (rig.queue(1..2).await, rig.cluster.spy::<MetadataRequest>());
        sleep(ms(election)).await;
        rig.cluster.broker(1).fence();
        let elected = Instant::now();
        offsets(delivery).await;
        assert!(elected.elapsed() <= ms(250), "{:?}", elected.elapsed());
        let calls = spy.calls();
        let about_both = calls
            .iter()
            .filter(|it| it.request.topics.iter().flatten().count() > 1);
        assert!(
            calls.len() < 80 && about_both.count() < 15,
            "{}",
            calls.len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_overdue_election_is_asked_about_less_and_less() {
    let rig = Rig::new(1, &[("request.timeout.ms", "100000")]);
    rig.deliver_all(0..1).await;
    rig.cluster.broker(1).stall();
    let _delivery = rig.queue(1..2).await;
    sleep(ms(21_000)).await;
    let before = rig.cluster.requests(ApiKey::Metadata);
    sleep(ms(60_000)).await;
    assert!(rig.cluster.requests(ApiKey::Metadata) - before <= 13);
}

#[tokio::test(start_paused = true)]
async fn a_batch_fails_in_any_passing_way_with_four_behind_it() {
    for action in [
        Action::DropReply,
        Action::Close,
        Action::Error(NotEnoughReplicas),
        Action::Error(NotLeaderOrFollower),
        Action::ErrorAfter(NotLeaderOrFollower),
        Action::ErrorAfter(NotEnoughReplicasAfterAppend),
        Action::ErrorAfter(RequestTimedOut),
        Action::Error(OutOfOrderSequenceNumber),
        Action::Error(UnknownProducerId),
        Action::Reply(ProduceResponse::default()),
    ] {
        let (rig, _) = warm(&[UNBATCHED]).await;
        rig.cluster.intercept_next::<ProduceRequest>(action);
        assert_recovers(&rig, 200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_batch_fails_at_a_broker_that_would_take_any_sequence() {
    let rig = Rig::new(1, &[UNBATCHED]);
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::Error(NotEnoughReplicas));
    rig.deliver_all(0..10).await;

    sleep(ms(100_000)).await;
    rig.cluster.forget_producers();
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::Error(NotEnoughReplicas));
    rig.deliver_all(10..20).await;
    rig.assert_stored(0..20);
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_a_success_without_an_offset() {
    let (rig, _) = warm(&[]).await;
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::ErrorAfter(DuplicateSequenceNumber));
    assert_eq!(
        rig.deliver(Record::to(TOPIC).value("1"))
            .await
            .unwrap()
            .offset,
        None
    );
    rig.deliver_all(2..4).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_hint_is_followed_without_a_pause_or_metadata() {
    let (rig, _) = warm(&[UNBATCHED]).await;
    rig.cluster
        .intercept::<MetadataRequest>(|_| Action::Delay(ms(5000)));
    rig.cluster.move_leader(TOPIC, 0, 2);
    assert_recovers(&rig, 50).await;
}

#[tokio::test(start_paused = true)]
async fn the_leader_dies_and_is_replaced_later() {
    for is_silent in [false, true] {
        let (rig, _) = warm(&[UNBATCHED]).await;
        let leader = rig.cluster.broker(1);
        if is_silent {
            leader.stall()
        } else {
            leader.kill()
        }
        let election = async {
            sleep(ms(3000)).await;
            leader.fence();
        };
        tokio::join!(assert_recovers(&rig, 6000), election);
    }
}

#[tokio::test(start_paused = true)]
async fn the_name_appears_after_the_start() {
    let rig = Rig::new(1, &[]);
    rig.network.dns().fail_all(DnsFault::NoSuchName);
    let deliveries = rig.queue(0..5).await;
    sleep(ms(4000)).await;
    rig.network.dns().heal();
    let start = Instant::now();
    assert_eq!(offsets(deliveries).await, [0, 1, 2, 3, 4]);
    assert!(start.elapsed() <= ms(1250), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_may_be_written_is_never_renumbered() {
    let (rig, _) = warm(&[]).await;
    for action in [Action::DropReply, Action::Error(OutOfOrderSequenceNumber)] {
        rig.cluster.intercept_next::<ProduceRequest>(action);
    }
    let error = rig.deliver(Record::to(TOPIC).value("1")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_written()),
        (ProduceErrorKind::Unconfirmed, true)
    );
    assert_eq!(error.code(), Some(OutOfOrderSequenceNumber));
    rig.deliver_all(2..4).await;
    rig.assert_stored(0..4);
}

#[tokio::test(start_paused = true)]
async fn without_idempotence_a_lost_reply_duplicates_or_is_reported() {
    for (retries, expected) in [("5", &[0, 1, 1][..]), ("0", &[0, 1])] {
        let (rig, _) = warm(&[("enable.idempotence", "false"), ("retries", retries)]).await;
        rig.cluster
            .intercept_next::<ProduceRequest>(Action::DropReply);
        let result = rig.deliver(Record::to(TOPIC).value("1")).await;
        assert_eq!(
            result.is_err_and(|error| error.maybe_written()),
            retries == "0"
        );
        assert_eq!(rig.stored(0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn without_acks_the_producer_still_finds_a_new_leader() {
    let rig = Rig::new(1, &[("acks", "0")]);
    for number in 0..50 {
        if number == 10 {
            rig.cluster.move_leader(TOPIC, 0, 2);
        }
        rig.queue(number..number + 1).await;
        sleep(ms(100)).await;
    }
    assert!(
        rig.stored(0).ends_with(&Vec::from_iter(13..50)),
        "{:?}",
        rig.stored(0)
    );
}

#[tokio::test(start_paused = true)]
async fn another_cluster_gets_only_what_the_old_one_cannot_have() {
    let rig = Rig::new(1, &[UNBATCHED, ("cluster.change", "follow")]);
    rig.deliver_all(0..1).await;
    rig.cluster.intercept_next::<ProduceRequest>(Action::Hang);
    let mut doubtful = rig.queue(1..9).await;
    let unsent = doubtful.split_off(5);
    sleep(ms(10)).await;

    let other = rig.network.cluster_named("other.test", 1);
    other.create_topic(TOPIC, 1);
    rig.network.host("kafka.test", &other.broker(1), [Live]);
    rig.stop_cluster();
    for result in results(doubtful).await {
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.maybe_written()),
            (ProduceErrorKind::Unconfirmed, true)
        );
    }
    assert_eq!(offsets(unsent).await, [0, 1, 2]);
    assert_eq!(other.values(TOPIC, 0), ["6", "7", "8"]);
    assert_eq!(other.requests(ApiKey::InitProducerId), 1);
}

#[tokio::test(start_paused = true)]
async fn a_leader_epoch_that_went_back_for_good_is_accepted() {
    let rig = Rig::new(1, &[]);
    rig.cluster.imitate(Release::V3_9);
    rig.deliver_all(0..1).await;
    let lost_election = LeaderHint {
        leader: 2,
        epoch: 9,
        endpoint: None,
    };
    rig.client.hint_leader(TOPIC, 0, lost_election);
    let start = Instant::now();
    assert_recovers(&rig, 13_000).await;
    assert!(
        start.elapsed() >= ms(10_000),
        "a broker may only be lagging"
    );
    let dials = rig.cluster.broker(2).address().accepted();
    assert_eq!(dials, 1, "its denials agreed with the brokers' metadata");
}

#[tokio::test(start_paused = true)]
async fn only_a_denied_role_counts_against_an_address() {
    for (error, is_left) in [
        (KafkaStorageError, false),
        (UnknownTopicOrPartition, false),
        (NotLeaderOrFollower, true),
    ] {
        let rig = Rig::new(1, &[]);
        // Its greeting doesn't say which broker it is.
        rig.cluster.imitate(Release::V3_9);
        rig.deliver_all(0..1).await;
        let spy = rig.cluster.spy::<ProduceRequest>();
        let refreshes = rig.cluster.requests(ApiKey::Metadata);
        for _ in 0..8 {
            rig.cluster
                .intercept_next::<ProduceRequest>(Action::Error(error));
        }
        rig.deliver_all(1..2).await;
        let calls = spy.calls();
        assert_eq!(
            calls[0].connection != calls[8].connection,
            is_left,
            "{error}"
        );
        assert!(rig.cluster.requests(ApiKey::Metadata) >= refreshes + 4);
    }
}
