//! Addresses, brokers and clusters that fail under a consumer.

use std::time::Duration;

use redial::consumer::{ConsumeError, Consumer, Start};
use redial::protocol::messages::SyncGroupRequest;
use redial::testkit::Behavior::{self, BlackHoled, Frozen, Live, Refusing};
use redial::testkit::{Action, Address, Network};
use tokio::time::{Instant, sleep};

use crate::support::*;

const PROMISE: Duration = Duration::from_millis(1000);

/// Gives a broker's name two addresses, of which the first will be in use.
fn two_addresses(world: &World, id: i32) -> [Address; 2] {
    let broker = world.cluster.broker(id);
    world.net.host(&broker.host(), &broker, [Live, Live])
}

fn kill(address: &Address, how: Behavior) {
    address.set(how);
    if how == Refusing {
        address.reset_flows();
    }
}

/// Each way for an address to die, at moments all through a long poll.
fn deaths() -> impl Iterator<Item = (Behavior, Duration)> {
    let moments = || (0..500).step_by(55).map(Duration::from_millis);
    [BlackHoled, Frozen, Refusing]
        .into_iter()
        .flat_map(move |how| moments().map(move |at| (how, at)))
}

async fn settled_member(world: &World) -> Consumer {
    world.fill(0, 0..1);
    let mut consumer = world.member(&[]);
    assert_eq!(drain(&mut consumer, seconds(10)).await, [(0, 0)]);
    consumer
}

async fn assert_undisturbed(world: &World, consumer: &mut Consumer, end: i64) {
    assert_eq!(drain(consumer, seconds(60)).await, []);
    assert_eq!(
        (world.cluster.generation("g"), world.committed(0)),
        (1, Some(end))
    );
}

#[tokio::test(start_paused = true)]
async fn records_flow_within_the_promise_when_the_address_in_use_dies() {
    for (how, moment) in deaths() {
        let world = World::new(1);
        let [used, _spare] = two_addresses(&world, 1);
        let mut consumer = settled_member(&world).await;
        sleep(moment).await;
        kill(&used, how);
        let start = Instant::now();
        world.fill(0, 1..3);
        assert_eq!(offsets(&mut consumer, 2).await, [1, 2]);
        assert!(
            start.elapsed() <= PROMISE,
            "{how:?} at {moment:?}: {:?}",
            start.elapsed()
        );
        assert_undisturbed(&world, &mut consumer, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_whose_records_flow_does_not_sit_out_the_whole_fetch_wait() {
    for (how, longest) in [(BlackHoled, 300), (Frozen, 420)] {
        let world = World::new(1);
        let [used, _spare] = two_addresses(&world, 1);
        let mut consumer = settled_member(&world).await;
        for offset in 1..4 {
            world.fill(0, offset..offset + 1);
            assert_eq!(offsets(&mut consumer, 1).await, [offset]);
            sleep(Duration::from_millis(20)).await;
        }
        kill(&used, how);
        let start = Instant::now();
        world.fill(0, 4..5);
        assert_eq!(offsets(&mut consumer, 1).await, [4]);
        let pause = start.elapsed();
        assert!(pause.as_millis() <= longest, "{how:?}: {pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_gets_through_within_the_promise_when_the_coordinators_address_dies() {
    for how in [BlackHoled, Frozen, Refusing] {
        let world = World::new(1);
        world.cluster.move_coordinator("g", 2);
        let [used, _spare] = two_addresses(&world, 2);
        let mut consumer = settled_member(&world).await;
        kill(&used, how);
        let start = Instant::now();
        world.fill(0, 1..2);
        assert_eq!(offsets(&mut consumer, 1).await, [1]);
        consumer.commit().await.unwrap();
        assert!(start.elapsed() <= PROMISE, "{how:?}: {:?}", start.elapsed());
        assert_undisturbed(&world, &mut consumer, 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_commit_from_a_proxy_that_thaws_is_put_right() {
    let world = World::new(1);
    let [proxy, _spare] = two_addresses(&world, 1);
    let mut consumer = settled_member(&world).await;
    proxy.set(Frozen);
    consumer.commit().await.unwrap();
    world.fill(0, 1..4);
    assert_eq!(drain(&mut consumer, seconds(10)).await, grid(0..1, 1..4));
    proxy.thaw();
    assert_undisturbed(&world, &mut consumer, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_moves_is_followed_at_once() {
    let world = World::new(1);
    let mut consumer = settled_member(&world).await;
    for (offset, leader) in (1..).zip([2, 3, 1]) {
        let start = Instant::now();
        world.cluster.move_leader("t", 0, leader);
        world.fill(0, offset..offset + 1);
        assert_eq!(offsets(&mut consumer, 1).await, [offset]);
        assert!(
            start.elapsed() < Duration::from_millis(200),
            "{:?}",
            start.elapsed()
        );
    }
    assert_undisturbed(&world, &mut consumer, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_and_coordinator_is_left_soon_after_the_cluster_notices() {
    for is_silent in [false, true] {
        let world = World::new(1);
        let mut consumer = settled_member(&world).await;
        let broker = world.cluster.broker(1);
        if is_silent {
            broker.address().set(BlackHoled)
        } else {
            broker.kill()
        }
        assert_eq!(drain(&mut consumer, seconds(9)).await, []);
        broker.fence();
        let start = Instant::now();
        world.fill(0, 1..2);
        assert_eq!(offsets(&mut consumer, 1).await, [1]);
        consumer.commit().await.unwrap();
        assert!(
            start.elapsed() < seconds(3),
            "silent: {is_silent}, {:?}",
            start.elapsed()
        );
        assert_undisturbed(&world, &mut consumer, 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_the_whole_cluster_is_reported_and_survived() {
    let world = World::new(1);
    let mut consumer = settled_member(&world).await;
    let brokers = world.cluster.brokers();
    brokers.iter().for_each(|broker| broker.stop());
    let delay = next!(&mut consumer, Delayed).await.to_string();
    assert!(delay.contains("refused"), "{delay}");
    drain(&mut consumer, seconds(100)).await;
    brokers.iter().for_each(|broker| broker.start());
    world.fill(0, 1..3);
    assert_eq!(drain(&mut consumer, seconds(5)).await, [(0, 1), (0, 2)]);
    assert_undisturbed(&world, &mut consumer, 3).await;
}

#[tokio::test(start_paused = true)]
async fn following_another_cluster_drops_the_positions() {
    let world = World::new(1);
    world.fill(0, 0..3);
    let mut consumer = world.reader(&[("cluster.change", "follow")], Start::Beginning);
    offsets(&mut consumer, 3).await;
    let other = world.net.cluster_named("other.test", 1);
    other.create_topic("t", 1);
    other.append("t", 0, ["a", "b", "c", "d"]);
    world
        .cluster
        .brokers()
        .iter()
        .for_each(|broker| broker.kill());
    world.net.host("kafka.test", &other.broker(1), [Live]);
    assert!(matches!(
        next!(&mut consumer, Reset).await,
        ConsumeError::Replaced { .. }
    ));
    assert_eq!(offsets(&mut consumer, 4).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn random_faults_cause_no_gap_repeat_or_rebalance() {
    for seed in 0..8 {
        let world = World::on(Network::seeded(seed), 4);
        let addresses = [1, 2, 3].map(|id| two_addresses(&world, id));
        let mut consumer = world.member(&[]);
        let mut seen = drain(&mut consumer, seconds(5)).await;
        let mut random = fastrand::Rng::with_seed(seed);
        for offset in 0..40 {
            let pair = &addresses[random.usize(..3)];
            let side = random.usize(..2);
            match random.u8(..5) {
                0 => world
                    .cluster
                    .move_leader("t", random.i32(0..4), random.i32(1..=3)),
                1 => world.cluster.move_coordinator("g", random.i32(1..=3)),
                2 => pair[side].reset_flows(),
                3 => pair[side].forget_flows(),
                _ => {
                    pair[side].set(BlackHoled);
                    pair[1 - side].set(Live);
                }
            }
            (0..4).for_each(|partition| world.fill(partition, offset..offset + 1));
            seen.extend(drain(&mut consumer, Duration::from_millis(random.u64(1..1500))).await);
        }
        seen.extend(drain(&mut consumer, seconds(10)).await);
        seen.sort_by_key(|(partition, _)| *partition);
        assert_eq!(seen, grid(0..4, 0..40), "seed {seed}");
        assert_undisturbed(&world, &mut consumer, 40).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_hangs_costs_one_request_timeout() {
    let world = World::new(1);
    world.fill(0, 0..1);
    world
        .cluster
        .intercept_next::<SyncGroupRequest>(Action::Hang);
    let (began, mut member) = (Instant::now(), world.member(&[]));
    assert_eq!(offsets(&mut member, 1).await, [0]);
    assert_eq!(began.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_whose_connection_is_lost_is_sent_again_without_a_pause() {
    let world = World::new(1);
    let mut consumer = world.reader(&[("retry.backoff.ms", "1000")], Start::Beginning);
    drain(&mut consumer, seconds(5)).await;
    world.cluster.broker(1).address().reset_flows();
    let start = Instant::now();
    world.fill(0, 0..1);
    assert_eq!(offsets(&mut consumer, 1).await, [0]);
    assert!(
        start.elapsed() < Duration::from_millis(100),
        "{:?}",
        start.elapsed()
    );
}
