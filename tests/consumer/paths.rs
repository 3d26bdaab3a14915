//! A group member on paths that hang, and beside a broker that is only slow.

use std::time::Duration;

use redial::consumer::{Consumer, Start};
use redial::diagnostics::{Event, Events, Origin};
use redial::protocol::messages::ApiKey;
use redial::testkit::Address;
use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Slow};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A member whose leader and coordinator is broker 1, which has two addresses.
async fn member(protocol: (&str, &str)) -> (World, Address, Consumer, Events) {
    let world = World::new(1);
    let broker = world.cluster.broker(1);
    let [used, _] = world.net.host(&broker.host(), &broker, [Live, Live]);
    world.cluster.move_coordinator("g", 1);
    world.fill(0, 0..1);
    let client = world.client(&[GROUP, EARLIEST, protocol]);
    let mut consumer = Consumer::new(&client);
    consumer.subscribe(["t"], Start::Stored).unwrap();
    assert_eq!(drain(&mut consumer, seconds(10)).await, [(0, 0)]);
    (world, used, consumer, client.events())
}

/// Appends a record every 50 ms, and gives the longest that one took to arrive.
async fn stream(world: &World, consumer: &mut Consumer, numbers: std::ops::Range<i64>) -> Duration {
    let mut longest = Duration::ZERO;
    for number in numbers {
        sleep(ms(50)).await;
        let appended = Instant::now();
        world.fill(0, number..number + 1);
        assert_eq!(record(consumer).await.offset(), number);
        longest = longest.max(appended.elapsed());
    }
    longest
}

type Fault = fn(&Address);

/// With its target in milliseconds.
const FAULTS: [(Fault, u64); 4] = [
    (|it| it.set(BlackHoled), 80),
    (Address::forget_flows, 80),
    (|it| it.set(Frozen), 150),
    (Address::freeze_flows, 150),
];

#[tokio::test(start_paused = true)]
async fn a_stream_of_records_barely_pauses_and_there_is_no_rebalance() {
    for protocol in PROTOCOLS {
        for (fault, target) in FAULTS {
            let (world, used, mut consumer, _) = member(protocol).await;
            let generation = world.cluster.generation("g");
            stream(&world, &mut consumer, 1..10).await;
            fault(&used);
            let longest = stream(&world, &mut consumer, 10..20).await;
            assert!(longest <= ms(target), "{protocol:?}: {longest:?}");
            assert_eq!(drain(&mut consumer, seconds(60)).await, []);
            assert_eq!(
                (world.cluster.generation("g"), world.committed(0)),
                (generation, Some(20))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_topic_pauses_for_the_wait_of_its_fetch_and_little_more() {
    for (fault, _) in FAULTS {
        for moment in (0..500).step_by(110) {
            let (world, used, mut consumer, _) = member(PROTOCOLS[0]).await;
            sleep(ms(moment)).await;
            fault(&used);
            let began = Instant::now();
            world.fill(0, 1..2);
            assert_eq!(record(&mut consumer).await.offset(), 1);
            assert!(began.elapsed() <= ms(650), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_gets_past_a_hung_flow_within_two_seconds() {
    for protocol in PROTOCOLS {
        let (world, used, mut consumer, _) = member(protocol).await;
        let generation = world.cluster.generation("g");
        stream(&world, &mut consumer, 1..3).await;
        used.freeze_flows();
        let began = Instant::now();
        consumer.commit().await.unwrap();
        assert!(began.elapsed() < seconds(2), "{:?}", began.elapsed());
        assert_eq!(drain(&mut consumer, seconds(60)).await, []);
        assert_eq!(
            (world.cluster.generation("g"), world.committed(0)),
            (generation, Some(3))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_under_a_request_quota_costs_no_connection_and_no_membership() {
    for protocol in PROTOCOLS {
        let (world, used, mut consumer, mut events) = member(protocol).await;
        let (generation, broker) = (world.cluster.generation("g"), world.cluster.broker(1));
        world.cluster.set_request_quota(Some(1));
        assert_eq!(drain(&mut consumer, seconds(30)).await, []);
        broker.stall();
        assert_eq!(drain(&mut consumer, seconds(6)).await, []);
        broker.resume();
        assert_eq!(drain(&mut consumer, seconds(10)).await, []);
        let (dials, probes) = (used.dials(), broker.requests(ApiKey::ApiVersions));
        assert_eq!(drain(&mut consumer, seconds(270)).await, []);
        assert_eq!(
            (used.dials(), broker.requests(ApiKey::ApiVersions)),
            (dials, probes)
        );
        assert_eq!(world.cluster.generation("g"), generation);
        for event in events.drain() {
            match &event {
                // A connection to any broker is free to move to one that answers.
                Event::FailedOver { from, .. } => assert_eq!(from.origin, Origin::Bootstrap),
                event => assert!(!matches!(event, Event::Disconnected(_)), "{event}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_that_slows_is_left_though_the_wait_of_a_fetch_adapts_to_it() {
    for delay in (50..=150).step_by(10) {
        let (world, used, mut consumer, _) = member(PROTOCOLS[0]).await;
        stream(&world, &mut consumer, 1..20).await;
        used.set(Slow(ms(delay)));
        let steady = async {
            for number in 20..100 {
                sleep(ms(50)).await;
                world.fill(0, number..number + 1);
            }
        };
        tokio::join!(steady, drain(&mut consumer, seconds(5)));
        let longest = stream(&world, &mut consumer, 100..103).await;
        assert!(longest <= ms(10), "{delay}: {longest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_every_connection_fails_over_is_left_once_it_no_longer_leads() {
    let world = World::new(1);
    world.cluster.move_leader("t", 0, 2);
    let mut consumer = world.reader(&[], Start::Beginning);
    stream(&world, &mut consumer, 0..5).await;
    // Handshakes still pass, and fetches don't.
    world.cluster.broker(2).address().set_largest_packet(80);
    world.cluster.move_leader("t", 0, 1);
    assert!(stream(&world, &mut consumer, 5..6).await < seconds(2));
}
