//! No false alarms: what is slow but alive keeps its connection.

use redial::cluster::ApiRequest;
use redial::diagnostics::Event;
use redial::protocol::messages::{ApiKey, MetadataRequest, ProduceRequest};
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Address, Network};
use tokio::time::{Instant, sleep};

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
    assert!(paths.iter().map(Address::dials).sum::<usize>() <= 27);
}

#[tokio::test(start_paused = true)]
async fn one_percent_packet_loss_fails_no_request() {
    let world = World::on(Network::seeded(7), 1);
    let paths = world.paths([Live; 2]);
    paths.iter().for_each(|path| path.set_loss(0.01));
    let client = world.warm(&[]).await;
    let (mut events, mut reconnects) = (client.events(), 0);
    for _ in 0..10_000 {
        client.send(BROKER, ping()).await.unwrap();
        reconnects += failovers(&mut events).len();
    }
    println!("{reconnects} reconnects in 10,000 requests");
    assert!(reconnects <= 10, "{reconnects}");
}
