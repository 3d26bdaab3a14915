//! Requests that are safe to repeat leave any failing path in about a tenth of a second.

use std::time::Duration;

use redial::diagnostics::FailoverReason::{self, AddressHung, FlowHung, PathDead, PathSlow};
use redial::protocol::messages::metadata_request::MetadataRequestTopic;
use redial::protocol::messages::{
    ApiKey, FetchRequest, JoinGroupRequest, MetadataRequest, OffsetCommitRequest, ProduceRequest,
};
use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Mute, Slow};
use redial::testkit::{Action, Address, DnsFault, Network, Release};
use redial::{Client, Target};
use tokio::time::sleep;

use crate::support::*;

type Fault = fn(&World, &Address);

/// With how many addresses it needs, the reason that it gets, and its target in milliseconds.
const FAULTS: [(&str, Fault, usize, FailoverReason, u64); 8] = [
    ("ip dies", |_, it| it.set(BlackHoled), 2, PathDead, 80),
    ("nat forgets", |_, it| it.forget_flows(), 1, PathDead, 80),
    ("dns moves", dns_moves, 1, PathDead, 80),
    ("ip dies with dns down", dns_is_down, 2, PathDead, 80),
    (
        "mtu hole",
        |_, it| it.set_largest_packet(1200),
        2,
        PathDead,
        80,
    ),
    ("proxy hangs", |_, it| it.set(Frozen), 2, AddressHung, 150),
    ("flow hangs", |_, it| it.freeze_flows(), 1, FlowHung, 150),
    (
        "path slows",
        |_, it| it.set(Slow(ms(150))),
        2,
        AddressHung,
        150,
    ),
];

fn dns_moves(world: &World, address: &Address) {
    address.set(BlackHoled);
    world.paths([Live]);
}

fn dns_is_down(world: &World, address: &Address) {
    address.set(BlackHoled);
    world.net.dns().fail_all(DnsFault::Silence);
}

async fn pause(
    world: &World,
    addresses: usize,
    fault: Fault,
    settings: &[(&str, &str)],
) -> (Duration, Vec<FailoverReason>) {
    let first = match addresses {
        1 => world.paths([Live])[0].clone(),
        _ => world.paths([Live; 2])[0].clone(),
    };
    let client = world.warm(settings).await;
    sleep(secs(5)).await;
    let mut events = client.events();
    fault(world, &first);
    let (reply, took) = timed(client.send(BROKER, large_ping())).await;
    reply.unwrap();
    (took, failovers(&mut events))
}

#[tokio::test(start_paused = true)]
async fn each_fault_is_left_in_time_and_named() {
    for (name, fault, addresses, reason, target) in FAULTS {
        let (took, reasons) = pause(&World::new(1), addresses, fault, &[]).await;
        assert!(
            took <= ms(target) && reasons == [reason],
            "{name}: {took:?} {reasons:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_tcp_counters_hedging_alone_leaves_each_fault() {
    for (name, fault, addresses, ..) in FAULTS {
        let world = World::new(1);
        world.net.hide_tcp_counters();
        let (took, reasons) = pause(&world, addresses, fault, &[]).await;
        assert!(
            took <= ms(150) && reasons.len() == 1,
            "{name}: {took:?} {reasons:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_tcp_counters_side_dials_find_a_dead_or_hung_address_under_a_write() {
    for fault in [BlackHoled, Frozen] {
        let world = World::new(1);
        world.net.hide_tcp_counters();
        let ([first, _], client) = (world.paths([Live; 2]), world.lazy(&[]));
        client.send(BROKER, produce(-1, 10)).await.unwrap();
        first.set(fault);
        let (reply, took) = timed(client.send(BROKER, produce(-1, 10))).await;
        assert!(
            reply.unwrap_err().failed_over() && took < ms(400),
            "{took:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_tcp_counters_a_lost_syn_does_not_make_the_link_seem_distant() {
    let world = World::new(1);
    world.net.hide_tcp_counters();
    let ([path], client) = (world.seeds([BlackHoled]), world.lazy(&[]));
    let healing = async {
        sleep(ms(2500)).await;
        path.set(Live);
    };
    tokio::join!(client.bootstrap(), healing).0.unwrap();
    client.send(Target::Any, ping()).await.unwrap();
    path.freeze_flows();
    let (reply, took) = timed(client.send(Target::Any, ping())).await;
    assert!(reply.is_ok() && took <= ms(150), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_suspect_time_that_is_set_is_the_least_silence_before_any_switch() {
    for least in [250, 1000] {
        for (name, fault, addresses, ..) in &FAULTS[..7] {
            let settings = [("liveness.suspect.ms", &*least.to_string())];
            let (took, _) = pause(&World::new(1), *addresses, *fault, &settings).await;
            assert!(
                (ms(least)..ms(least + 100)).contains(&took),
                "{name}: {took:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hung_addresses_in_a_row_cost_the_same_each() {
    for is_at_once in [true, false] {
        let world = World::new(1);
        let paths = world.paths([Live; 5]);
        let client = world.warm(&[]).await;
        for hung in paths[..4].chunks(if is_at_once { 4 } else { 1 }) {
            hung.iter().for_each(|path| path.set(Mute));
            let (reply, took) = timed(client.send(BROKER, ping())).await;
            assert!(
                reply.is_ok() && took <= ms(150) * hung.len() as u32,
                "{took:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_hangs_too_is_followed_by_another() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.warm(&[]).await);
    let mut hangs = Some(Action::Hang);
    (world.cluster).intercept::<MetadataRequest>(move |call| match &call.request.topics {
        Some(topics) if topics.len() == 1 => hangs.take().unwrap_or(Action::Pass),
        _ => Action::Pass,
    });
    path.freeze_flows();
    let topics = Some(vec![MetadataRequestTopic::default()]);
    let request = MetadataRequest::default().with_topics(topics);
    let (reply, took) = timed(client.send(BROKER, request)).await;
    assert!(
        reply.is_ok() && (ms(6250)..ms(7500)).contains(&took),
        "{took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_dial_for_a_copy_that_hangs_after_its_handshake_is_followed_by_another() {
    let world = World::new(1);
    // This one tells its cluster only in Metadata.
    world.cluster.imitate(Release::V3_9);
    let ([path], client) = (world.paths([Live]), world.warm(&[]).await);
    path.freeze_flows();
    (world.cluster).intercept_next::<MetadataRequest>(Action::Hang);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    assert!(
        reply.is_ok() && (ms(5000)..ms(6500)).contains(&took),
        "{took:?}"
    );
}

/// The time that 200 requests wait in all.
async fn waiting(client: &Client) -> Duration {
    let mut total = Duration::ZERO;
    for _ in 0..200 {
        let (reply, took) = timed(client.send(BROKER, ping())).await;
        total += reply.map(|_| took).unwrap();
        sleep(ms(50)).await;
    }
    total
}

#[tokio::test(start_paused = true)]
async fn a_lossy_path_is_left() {
    for seed in 0..20 {
        let world = World::on(Network::seeded(seed), 1);
        let [first, _] = world.paths([Live; 2]);
        let client = world.warm(&[]).await;
        first.set_loss(0.2);
        let total = waiting(&client).await;
        assert!(total < ms(600), "seed {seed}: {total:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_too_quick_to_be_late_is_left_for_a_much_quicker_one() {
    let world = World::new(1);
    let [first, _] = world.paths([Live; 2]);
    let client = world.warm(&[]).await;
    let mut events = client.events();
    first.set(Slow(ms(40)));
    assert!(waiting(&client).await < secs(1));
    assert_eq!(failovers(&mut events), [PathSlow]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_not_copied_and_leaves_a_hung_flow_within_two_seconds() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.lazy(&[]));
    let commit =
        || client.send_repeatable(Target::coordinator("g"), OffsetCommitRequest::default());
    for round in 1..=3 {
        commit().await.unwrap();
        path.freeze_flows();
        let (reply, took) = timed(commit()).await;
        let error = reply.unwrap_err();
        assert!(error.failed_over() && error.maybe_sent());
        assert!((secs(1)..secs(2)).contains(&took), "{took:?}");
        assert_eq!(world.cluster.requests(ApiKey::OffsetCommit), round);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_that_nobody_would_repeat_is_waited_for() {
    let world = World::new(1);
    let (_paths, client) = (world.paths([Live]), world.lazy(&[]));
    (world.cluster).intercept_next::<OffsetCommitRequest>(Action::Delay(secs(5)));
    let commit = client.send(Target::coordinator("g"), OffsetCommitRequest::default());
    commit.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_with_few_requests_stays_quick_through_many_hangs() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.warm(&[]).await);
    for _ in 0..20 {
        sleep(secs(40)).await;
        path.freeze_flows();
        let (reply, took) = timed(client.send(BROKER, ping())).await;
        assert!(reply.is_ok() && took < ms(150), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_whose_connection_breaks_is_followed_by_another() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.warm(&[]).await);
    path.freeze_flows();
    (world.cluster).intercept_next::<MetadataRequest>(Action::Close);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    assert!(reply.is_ok() && took < secs(2), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slowdown_soon_after_another_is_not_forgotten() {
    let world = World::new(1);
    let paths = world.paths([Live; 2]);
    let client = world.warm(&[]).await;
    let mut events = client.events();
    for behaviors in [[Slow(ms(40)); 2], [Live; 2], [Slow(ms(40)), Live]] {
        (paths.iter().zip(behaviors)).for_each(|(path, behavior)| path.set(behavior));
        for _ in 0..50 {
            client.send(BROKER, ping()).await.unwrap();
        }
    }
    assert_eq!(failovers(&mut events), []);
    sleep(secs(60)).await;
    assert_eq!(failovers(&mut events), [PathSlow]);
}

#[tokio::test(start_paused = true)]
async fn a_doubtful_verdict_costs_no_write_on_another_connection() {
    for moment in (80..130).step_by(2) {
        let world = World::new(1);
        let paths = world.paths([Live; 2]);
        let client = world.warm(&[]).await;
        client.send(BROKER, produce(1, 10)).await.unwrap();
        paths[1].set_round_trip(ms(8));
        (world.cluster).intercept_next::<MetadataRequest>(Action::Delay(secs(2)));
        (world.cluster).intercept_next::<ProduceRequest>(Action::DelayReply(secs(1)));
        let write = async {
            sleep(ms(moment)).await;
            client.send(BROKER, produce(1, 10)).await
        };
        let (read, written) = tokio::join!(biased; client.send(BROKER, ping()), write);
        assert!(
            read.is_ok() && written.is_ok(),
            "{moment}: {:?}",
            written.err()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_copy_of_a_fetch_has_no_wait_and_no_session() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.lazy(&[]));
    client.send(BROKER, fetch(ms(0))).await.unwrap();
    let (channel, spy) = (
        client.channel(BROKER).await.unwrap(),
        world.cluster.spy::<FetchRequest>(),
    );
    path.freeze_flows();
    let request = fetch(ms(500)).with_session_id(7).with_session_epoch(3);
    let (reply, took) = timed(channel.submit_repeatable(&request, 12).await.unwrap()).await;
    assert!(
        reply.unwrap_err().failed_over() && took < ms(650),
        "{took:?}"
    );
    let copies = Vec::from_iter(spy.calls().into_iter().map(|call| call.request));
    assert_eq!(copies, [fetch(ms(0))]);
}

#[tokio::test(start_paused = true)]
async fn a_connection_with_a_join_out_follows_the_others_only_if_the_address_has_failed() {
    for (is_dead, moves) in [(false, 1), (true, 2)] {
        let world = World::new(1);
        let [first, _] = world.paths([Live; 2]);
        let client = world.warm(&[]).await;
        world
            .cluster
            .intercept::<JoinGroupRequest>(|_| Action::Hang);
        let request = JoinGroupRequest::default().with_rebalance_timeout_ms(300_000);
        let channel = client.channel(BROKER).await.unwrap();
        let _join = channel.submit(&request, 5).await.unwrap();
        sleep(secs(62)).await;
        let mut events = client.events();
        if is_dead {
            first.set(Frozen);
        } else {
            world
                .cluster
                .intercept_next::<MetadataRequest>(Action::Hang);
        }
        client.send(BROKER, ping()).await.unwrap();
        sleep(ms(250)).await;
        assert_eq!(
            (failovers(&mut events).len(), channel.is_open()),
            (moves, !is_dead)
        );
    }
}
