//! No false alarms: what is slow but alive keeps its connection.

use std::time::Duration;

use futures_util::future::join_all;
use redial::Client;
use redial::cluster::ApiRequest;
use redial::diagnostics::Event;
use redial::protocol::messages::{ApiKey, MetadataRequest, ProduceRequest};
use redial::testkit::Behavior::{Live, Slow};
use redial::testkit::{Action, Address, Call, Network};
use tokio::time::{Instant, advance, sleep};

use crate::support::*;

/// Sends `request` to a broker with three addresses after `upset`, and expects it to take at least
/// `seconds` on one unbroken connection. Gives the number of side dials.
async fn rides_out<R: ApiRequest>(
    request: R,
    seconds: u64,
    upset: impl AsyncFnOnce(&World, &[Address]),
) -> usize {
    let world = World::new(1);
    let paths = world.paths([Live; 3]);
    let client = world.lazy(&[]);
    let channel = client.channel::<R>(BROKER).await.unwrap();
    let mut events = client.events();
    let ((), (reply, took)) =
        tokio::join!(biased; upset(&world, &paths), timed(client.send(BROKER, request)));
    assert!(
        reply.is_ok() && took >= secs(seconds),
        "{:?} after {took:?}",
        reply.err()
    );
    assert!(channel.is_open());
    assert!(
        !events
            .drain()
            .any(|event| matches!(event, Event::FailedOver { .. } | Event::Disconnected(_)))
    );
    let side_dials = paths.iter().map(Address::dials).sum::<usize>() - 1;
    assert!(
        side_dials as u64 <= 2 * took.as_secs().max(1),
        "{side_dials} in {took:?}"
    );
    side_dials
}

#[tokio::test(start_paused = true)]
async fn a_ten_second_pause() {
    let pause = async |world: &World, _: &[Address]| {
        world.cluster.broker(1).stall();
        sleep(secs(10)).await;
        world.cluster.broker(1).resume();
    };
    assert_eq!(rides_out(produce(-1, 100), 10, pause).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_slow_acks_all() {
    let slow = async |world: &World, _: &[Address]| {
        world
            .cluster
            .intercept_next::<ProduceRequest>(Action::DelayReply(secs(29)));
    };
    assert_eq!(rides_out(produce(-1, 100), 29, slow).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_thirty_second_long_poll() {
    assert_eq!(rides_out(fetch(secs(30)), 30, async |_, _| {}).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_huge_reply_on_a_slow_link() {
    let slow = async |world: &World, paths: &[Address]| {
        world.cluster.append(TOPIC, 0, [vec![0; 50_000_000]]);
        paths.iter().for_each(|path| path.set_bandwidth(1_000_000));
    };
    assert_eq!(rides_out(fetch(ms(500)), 49, slow).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_huge_request_on_a_slow_link() {
    let slow = async |_: &World, paths: &[Address]| {
        paths.iter().for_each(|path| path.set_bandwidth(1_000_000))
    };
    assert_eq!(rides_out(produce(-1, 50_000_000), 49, slow).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_round_trip() {
    let world = World::new(1);
    let paths = world.paths([Live; 2]);
    paths.iter().for_each(|path| path.set_round_trip(ms(300)));
    let client = world.warm(&[]).await;
    let mut events = client.events();
    for _ in 0..100 {
        client.send(BROKER, ping()).await.unwrap();
    }
    assert!(
        events
            .drain()
            .all(|event| matches!(event, Event::Resolved { .. }))
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_longer_than_the_request_timeout() {
    let world = World::new(1);
    let paths = world.paths([Live; 2]);
    world.cluster.broker(1).throttle(ApiKey::Produce, secs(45));
    let (client, spy) = (world.lazy(&[]), world.cluster.spy::<ProduceRequest>());
    for _ in 0..2 {
        client.send(BROKER, produce(-1, 10)).await.unwrap();
    }
    assert_eq!((spy.calls()[1].at - spy.calls()[0].at).as_secs(), 45);
    assert_eq!(paths.map(|path| path.dials()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_always_slow_is_dialled_less_and_less() {
    let world = World::new(1);
    let paths = world.paths([Live; 2]);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept::<MetadataRequest>(|_| Action::DelayReply(ms(400)));
    let end = Instant::now() + secs(100);
    while Instant::now() < end {
        client.send(BROKER, ping()).await.unwrap();
    }
    assert!(paths.iter().map(Address::dials).sum::<usize>() <= 31);
}

/// Sends `count` reads to a broker with two addresses, and calls `upset` before each. Every one must
/// succeed. Gives what the client did, and its dials.
async fn reads(
    seed: u64,
    count: usize,
    mut upset: impl FnMut(&World, &[Address], usize),
) -> (Doubts, usize) {
    let world = World::on(Network::seeded(seed), 1);
    let paths = world.paths([Live; 2]);
    let client = world.warm(&[]).await;
    let (mut events, mut doubts) = (client.events(), Doubts::default());
    for number in 0..count {
        upset(&world, &paths, number);
        client.send(BROKER, ping()).await.unwrap();
        doubts.add(&mut events);
    }
    (doubts, paths.iter().map(Address::dials).sum::<usize>() - 1)
}

fn stall(world: &World, length: Duration) {
    let broker = world.cluster.broker(1);
    broker.stall();
    tokio::spawn(async move {
        sleep(length).await;
        broker.resume();
    });
}

#[tokio::test(start_paused = true)]
async fn a_healthy_broker_gets_no_dial_and_no_copy() {
    assert_eq!(reads(0, 1000, |_, _, _| {}).await, (Doubts::default(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_stays_slow_gets_one_copy_at_most() {
    for delay in [50, 70, 100, 200, 1000, 6000] {
        let slow = |world: &World, _: &[Address], number| {
            if number == 0 {
                let delay = move |_: &Call<MetadataRequest>| Action::DelayReply(ms(delay));
                world.cluster.intercept(delay);
            }
        };
        let (doubts, _) = reads(0, 100, slow).await;
        assert!(
            doubts.copies <= 1 && doubts.drops() == 0,
            "{delay}: {doubts:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_of_any_length_drops_nothing() {
    for length in (50..400).step_by(7).chain([1000, 1300, 3000, 10_000]) {
        let (doubts, dials) = reads(0, 1, |world, _, _| stall(world, ms(length))).await;
        assert!(
            doubts == Doubts::default() && dials as u64 <= 2 + length / 600,
            "{length}: {doubts:?}, {dials} dials"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_tail_of_stalls_drops_nothing_and_draws_few_dials() {
    let mut random = fastrand::Rng::with_seed(1);
    let tail = |world: &World, _: &[Address], _| {
        if random.u8(..20) == 0 {
            stall(world, ms(random.u64(1..=15).pow(2)));
        }
    };
    let (doubts, dials) = reads(0, 5000, tail).await;
    assert!(
        doubts == Doubts::default() && dials < 150,
        "{doubts:?}, {dials} dials"
    );
}

/// Such a delay can't be told from a hung flow until the reply comes.
#[tokio::test(start_paused = true)]
async fn a_delay_that_spares_the_copy_is_taken_for_a_hang_only_once() {
    let tail = |world: &World, _: &[Address], number| {
        if number % 200 == 0 {
            (world.cluster).intercept_next::<MetadataRequest>(Action::Delay(ms(300)));
        }
    };
    let (doubts, _) = reads(0, 2000, tail).await;
    assert_eq!((doubts.copies, doubts.drops()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn however_long_such_delays_are_under_two_percent_of_requests_are_copied() {
    let tail = |world: &World, _: &[Address], number| {
        if number % 20 == 0 {
            (world.cluster).intercept_next::<MetadataRequest>(Action::Delay(secs(3)));
        }
    };
    let (doubts, _) = reads(0, 2000, tail).await;
    assert!(doubts.copies < 40, "{doubts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_round_trip_with_jitter() {
    for seed in 0..10 {
        let far = |_: &World, paths: &[Address], _| {
            for path in paths {
                path.set_round_trip(ms(300));
                path.set_jitter(ms(100));
            }
        };
        let (doubts, dials) = reads(seed, 300, far).await;
        assert!(
            doubts == Doubts::default() && dials <= 6,
            "{doubts:?}, {dials} dials"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_equally_slow_addresses() {
    for delay in [40, 150, 400] {
        let slow =
            |_: &World, paths: &[Address], _| paths.iter().for_each(|it| it.set(Slow(ms(delay))));
        let (doubts, dials) = reads(0, 200, slow).await;
        assert!(
            doubts == Doubts::default() && dials <= 30,
            "{delay}: {doubts:?}, {dials} dials"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn packet_loss_on_every_address_fails_no_request() {
    for (loss, count, most) in [(0.01, 10_000, 20), (0.2, 1000, 20)] {
        let lossy = |_: &World, paths: &[Address], _| paths.iter().for_each(|it| it.set_loss(loss));
        let (doubts, dials) = reads(7, count, lossy).await;
        let (copies, drops) = (doubts.copies, doubts.drops());
        println!(
            "loss {loss}: {drops} reconnects, {copies} copies and {dials} dials in {count} requests"
        );
        assert!(drops <= most, "{drops}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_quota() {
    let quota = |world: &World, _: &[Address], _| world.cluster.set_request_quota(Some(2));
    assert_eq!(reads(0, 300, quota).await, (Doubts::default(), 0));
}

#[tokio::test(start_paused = true)]
async fn our_own_pause_is_no_evidence() {
    for length in [30, 100, 400, 5000] {
        let pause = |world: &World, _: &[Address], _| {
            // The reply is still to come when the client wakes, as when its whole machine has stood still.
            let delay = Action::DelayReply(ms(length + 30));
            world.cluster.intercept_next::<MetadataRequest>(delay);
            tokio::spawn(async move {
                sleep(ms(5)).await;
                advance(ms(length)).await;
            });
        };
        let (doubts, _) = reads(0, 1, pause).await;
        assert_eq!(doubts, Doubts::default(), "{length}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_read_on_a_slow_link_is_not_left_even_without_tcp_counters() {
    let world = World::new(1);
    world.net.hide_tcp_counters();
    world.cluster.append(TOPIC, 0, [vec![0; 5_000_000]]);
    world
        .paths([Live; 2])
        .iter()
        .for_each(|path| path.set_bandwidth(100_000));
    let client = world.lazy(&[]);
    let mut events = client.events();
    client.send(BROKER, fetch(ms(500))).await.unwrap();
    assert_eq!(*Doubts::default().add(&mut events), Doubts::default());
}

#[tokio::test(start_paused = true)]
async fn a_thousand_clients_whose_broker_stalls() {
    for (length, most_dials) in [(100, 1000), (3000, 2000), (10_000, 4000)] {
        let world = World::new(1);
        let [path] = world.paths([Live]);
        let clients = join_all((0..1000).map(|_| world.warm(&[]))).await;
        let (mut events, before) = (
            Vec::from_iter(clients.iter().map(Client::events)),
            path.dials(),
        );
        stall(&world, ms(length));
        let replies = join_all(clients.iter().map(|client| client.send(BROKER, ping()))).await;
        let (mut doubts, dials) = (Doubts::default(), path.dials() - before);
        events.iter_mut().for_each(|events| _ = doubts.add(events));
        println!(
            "a stall of {length} ms: {dials} dials, {} copies",
            doubts.copies
        );
        assert!(
            replies.iter().all(Result::is_ok) && doubts == Doubts::default() && dials <= most_dials
        );
    }
}
