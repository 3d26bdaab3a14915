//! What a client sees of a failover, for each kind of request.

use redial::protocol::ResponseError;
use redial::protocol::messages::*;
use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Refusing};
use redial::testkit::{Action, Address};
use tokio::time::{sleep, timeout};

use crate::rig::*;

/// With its target in milliseconds.
type Fault = (fn(&Address), u64);

const FAULTS: [Fault; 5] = [
    (|it| it.set(BlackHoled), 80),
    (Address::forget_flows, 80),
    (|it| it.set(Frozen), 150),
    (Address::freeze_flows, 150),
    (Address::reset_flows, 80),
];

#[tokio::test(start_paused = true)]
async fn five_idempotent_batches_are_only_late_and_stored_once() {
    for (fault, target) in FAULTS {
        let rig = Rig::running(1).await;
        let mut peer = rig.warm().await;
        fault(&rig.paths[0]);
        for sequence in 0..5 {
            peer.send(&produce(&[sequence as u8], Some(sequence)), 9)
                .await;
        }
        let replies = async {
            for offset in 0..5 {
                let reply = peer.receive::<ProduceRequest>(9).await.unwrap();
                assert_eq!(
                    reply.responses[0].partition_responses[0].base_offset,
                    offset
                );
            }
        };
        timeout(ms(target), replies).await.unwrap();
        rig.paths[0].thaw();
        sleep(ms(5000)).await;
        assert_eq!(rig.stored().concat(), [0, 1, 2, 3, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_goes_again_as_the_same_bytes_and_a_reply_is_never_half() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    peer.call(&produce(&[1; 900_000], None), 9).await.unwrap();
    let (spy, request) = (
        rig.cluster.spy::<FetchRequest>(),
        fetch(500).with_session_epoch(0),
    );
    rig.paths[0].set_bandwidth(1_000_000);
    peer.send(&request, 12).await;
    sleep(ms(400)).await;
    rig.paths[0].set(BlackHoled);
    let reply = peer.receive::<FetchRequest>(12).await.unwrap();
    assert!(
        reply.responses[0].partitions[0]
            .records
            .as_ref()
            .unwrap()
            .len()
            > 900_000
    );
    assert_eq!(spy.calls().last().unwrap().request, request);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_batch_that_is_refused_closes_the_connection() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    let refusal = || Action::<ProduceRequest>::Error(ResponseError::NotEnoughReplicas);
    rig.cluster.intercept_next(refusal());
    assert!(peer.call(&produce(b"a", Some(0)), 9).await.is_some());

    let mut actions = vec![refusal(), Action::DropReply];
    rig.cluster.intercept(move |_| actions.pop().unwrap());
    assert_eq!(peer.call(&produce(b"a", Some(0)), 9).await, None);
}

#[tokio::test(start_paused = true)]
async fn records_without_idempotence_are_never_sent_twice() {
    let cases: [(fn(&Address), _); 3] = [
        (|it| it.set(BlackHoled), 250..400),
        (|it| it.set(Frozen), 250..500),
        (Address::freeze_flows, 30_000..36_000),
    ];
    for (fault, expected) in cases {
        let rig = Rig::running(1).await;
        let mut peer = rig.warm().await;
        fault(&rig.paths[0]);
        let (reply, took) = timed(peer.call(&produce(b"doubtful", None), 9)).await;
        assert!(
            reply.is_none() && expected.contains(&took.as_millis()),
            "{took:?}"
        );
        assert_eq!(rig.cluster.requests(ApiKey::Produce), 0);
        rig.warm()
            .await
            .call(&produce(b"next", None), 9)
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gives_up_on_a_silent_address_comes_back_to_another() {
    let rig = Rig::running(1).await;
    rig.net.hide_tcp_counters();
    let (mut peer, large) = (rig.warm().await, produce(&[0; 4000], None));
    rig.paths[0].set_largest_packet(1200);
    timeout(ms(5000), peer.call(&large, 9)).await.unwrap_err();
    drop(peer);
    sleep(ms(10)).await;
    let mut peer = rig.warm().await;
    let (reply, took) = timed(peer.call(&large, 9)).await;
    assert!(reply.is_some() && took < ms(100), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_client_has_left_gets_past_a_lost_packet() {
    for sequence in [None, Some(0)] {
        let rig = Rig::running(1).await;
        let mut peer = rig.warm().await;
        rig.paths[0].set(BlackHoled);
        peer.send(&produce(b"last", sequence), 9).await;
        sleep(ms(1)).await;
        rig.paths[0].set(Live);
        drop(peer);
        sleep(ms(5000)).await;
        assert_eq!(rig.stored(), ["last"], "{sequence:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_transaction_whose_client_has_left_does_not_arrive_once_a_dead_path_heals() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.paths[0].set(BlackHoled);
    peer.send(&EndTxnRequest::default(), 3).await;
    sleep(ms(1000)).await;
    drop(peer);
    sleep(ms(500)).await;
    assert_eq!(rig.paths[0].client_sockets(), 0);
    rig.paths[0].set(Live);
    sleep(ms(200_000)).await;
    assert_eq!(rig.cluster.requests(ApiKey::EndTxn), 0);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_hangs_up_is_passed_on_only_after_records_without_acks() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.paths[0].close_flows();
    sleep(ms(10)).await;
    peer.call(&produce(b"never sent before", None), 9)
        .await
        .unwrap();

    rig.cluster.intercept_next::<ProduceRequest>(Action::Close);
    peer.send(&produce(b"refused", None).with_acks(0), 9).await;
    let (end, took) = timed(peer.frame()).await;
    assert!(end.is_none() && took < ms(10));
}

#[tokio::test(start_paused = true)]
async fn a_commit_in_a_hung_flow_is_handed_back_within_two_seconds() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.paths[0].freeze_flows();
    let (reply, took) = timed(peer.call(&OffsetCommitRequest::default(), 8)).await;
    assert!(
        reply.is_none() && (ms(1000)..ms(2000)).contains(&took),
        "{took:?}"
    );
    assert_eq!(rig.cluster.requests(ApiKey::OffsetCommit), 0);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_waits_unless_each_has_an_epoch_of_its_own() {
    let id = Some(TransactionalId("t".into()));
    for (end, produce_version, is_fenced) in [(4, 11, false), (5, 12, true)] {
        let rig = Rig::running(1).await;
        let (mut ending, mut writing) = (rig.warm().await, rig.warm().await);
        rig.paths[0].set(Frozen);
        ending.send(&EndTxnRequest::default(), end).await;
        let batch = produce(b"a", Some(0)).with_transactional_id(id.clone());
        writing.send(&batch, produce_version).await;
        for peer in [&mut ending, &mut writing] {
            let heard = timeout(ms(if is_fenced { 2000 } else { 100_000 }), peer.frame()).await;
            assert_eq!(heard.ok(), is_fenced.then_some(None));
        }
        assert_eq!(rig.cluster.requests(ApiKey::Produce), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_of_a_broker_that_is_out_of_reach_soon_learn_it() {
    for behavior in [BlackHoled, Refusing] {
        let rig = Rig::running(3).await;
        let (open, new) = (rig.warm().await, rig.dial(BOOTSTRAP_PORT + 2));
        rig.paths.iter().for_each(|it| it.set(behavior));
        for mut peer in [open, new] {
            let (reply, took) = timed(peer.call(&ping(), 12)).await;
            assert!(reply.is_none() && took <= ms(3500), "{behavior:?} {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_of_a_paused_broker_stay_until_the_cluster_drops_it() {
    let rig = Rig::running(3).await;
    let (mut peer, broker) = (rig.warm().await, rig.cluster.broker(1));
    broker.stall();
    peer.send(&produce(b"a", Some(0)), 9).await;
    timeout(ms(9000), peer.frame()).await.unwrap_err();
    broker.fence();
    let (end, took) = timed(peer.frame()).await;
    assert!(end.is_none() && took <= ms(500), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_makes_the_broker_hang_up_is_not_tried_for_ever() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.cluster.intercept::<FetchRequest>(|_| Action::Close);
    assert_eq!(peer.call(&fetch(0), 12).await, None);
    assert_eq!(rig.cluster.requests(ApiKey::Fetch), 3);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_client_is_neither_copied_nor_moved() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.cluster.broker(1).throttle(ApiKey::Produce, ms(3000));
    for sequence in 0..5 {
        peer.call(&produce(b"a", Some(sequence)), 9).await.unwrap();
    }
    let accepted = rig.paths.each_ref().map(Address::accepted);
    assert_eq!(
        (rig.cluster.requests(ApiKey::Produce), accepted),
        (5, [1, 0])
    );
}

#[tokio::test(start_paused = true)]
async fn commits_that_are_only_slow_get_longer_with_each_try() {
    let rig = Rig::running(1).await;
    rig.cluster
        .intercept::<OffsetCommitRequest>(|_| Action::Delay(ms(3000)));
    let mut answered = Vec::new();
    for _ in 0..4 {
        let mut peer = rig.warm().await;
        answered.push(
            peer.call(&OffsetCommitRequest::default(), 8)
                .await
                .is_some(),
        );
    }
    assert_eq!(answered, [false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn records_without_acks_go_on_after_a_failover() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    rig.paths[0].set(BlackHoled);
    for value in ["lost on the dead path", "kept"] {
        peer.send(&produce(value.as_bytes(), None).with_acks(0), 9)
            .await;
        sleep(ms(1000)).await;
    }
    assert_eq!(rig.stored(), ["kept"]);
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_is_not_taken_for_an_election() {
    let rig = Rig::running(3).await;
    let mut peer = rig.dial(BOOTSTRAP_PORT + 3);
    rig.cluster
        .intercept_next::<JoinGroupRequest>(Action::Delay(ms(60_000)));
    peer.call(&JoinGroupRequest::default(), 5).await.unwrap();
    assert!(rig.cluster.requests(ApiKey::Metadata) < 20);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_has_passed_to_another_broker_or_cluster_is_left() {
    for is_stranger in [false, true] {
        let rig = Rig::new(2);
        rig.cluster.imitate(redial::testkit::Release::V3_9);
        let stranger = rig.net.cluster_named("stranger.test", 1);
        rig.net.dns().set("b1.kafka.test", [rig.paths[0].ip()]);
        rig.net.dns().set_ttl("b1.kafka.test", ms(3_600_000));
        rig.start(|_| {}).await;
        drop(rig.warm().await);
        rig.paths[0].lead_to(&if is_stranger {
            stranger.broker(1)
        } else {
            rig.cluster.broker(2)
        });
        rig.net.dns().set("b1.kafka.test", [rig.paths[1].ip()]);
        let mut peer = rig.dial(BOOTSTRAP_PORT + 2);
        for _ in 0..10 {
            if peer.call(&produce(b"a", Some(0)), 9).await.is_none() {
                peer = rig.dial(BOOTSTRAP_PORT + 2);
            }
            sleep(ms(1000)).await;
        }
        assert_eq!(rig.stored(), ["a"], "{is_stranger}");
    }
}
