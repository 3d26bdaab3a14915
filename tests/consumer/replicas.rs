//! Fetch sessions, and reading from a follower.

use std::time::Duration;

use redial::consumer::{Consumer, Event, Start};
use redial::protocol::ResponseError::{FetchSessionIdNotFound, OffsetOutOfRange};
use redial::protocol::messages::FetchRequest;
use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Refusing};
use redial::testkit::{Action, Release};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn at_broker_1(partitions: i32) -> World {
    let world = World::new(partitions as usize);
    (0..partitions).for_each(|it| world.cluster.move_leader("t", it, 1));
    world.cluster.allow_fetch_sessions(10);
    world
}

#[tokio::test(start_paused = true)]
async fn in_a_session_a_fetch_lists_only_what_has_changed() {
    for release in [Release::V2_8, Release::V4_4] {
        let world = at_broker_1(100);
        world.cluster.imitate(release);
        let mut consumer = world.reader(&[], Start::Beginning);
        drain(&mut consumer, seconds(5)).await;
        let spy = world.cluster.spy::<FetchRequest>();
        world.fill(7, 0..2);
        assert_eq!(drain(&mut consumer, seconds(5)).await, [(7, 0), (7, 1)]);
        consumer.pause(&t(3)).unwrap();
        drain(&mut consumer, seconds(1)).await;
        world.fill(3, 0..1);
        assert_eq!(drain(&mut consumer, seconds(5)).await, []);
        let calls = spy.calls();
        let listed = calls
            .iter()
            .flat_map(|it| &it.request.topics)
            .flat_map(|it| &it.partitions);
        assert_eq!(
            Vec::from_iter(listed.map(|it| (it.partition, it.fetch_offset))),
            [(7, 2)]
        );
        consumer.resume(&t(3)).unwrap();
        assert_eq!(drain(&mut consumer, seconds(5)).await, [(3, 0)]);

        // The broker has nothing new to say of this partition, and the application still hears of its end.
        consumer.seek(&t(7), Start::Offset(2)).unwrap();
        let end = |event| matches!(event, Event::End { offset: 2, .. }).then_some(());
        event(&mut consumer, end).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_session_or_reply_costs_no_record_and_no_error() {
    let world = at_broker_1(3);
    let mut consumer = world.reader(&[], Start::Beginning);
    drain(&mut consumer, seconds(2)).await;
    let faults = [
        Action::Error(FetchSessionIdNotFound),
        Action::DropReply,
        Action::Close,
    ];
    for (offset, fault) in (0..).zip(faults) {
        world.cluster.intercept_next::<FetchRequest>(fault);
        (0..3).for_each(|it| world.fill(it, offset..offset + 1));
        assert_eq!(
            sorted(drain(&mut consumer, seconds(1)).await),
            grid(0..3, offset..offset + 1)
        );
    }
}

fn source(consumer: &Consumer) -> Option<i32> {
    consumer.handle().stats().partitions[0].broker
}

/// Gives the longest that one of these records, 50 ms apart, took to arrive.
async fn stream(world: &World, consumer: &mut Consumer, numbers: std::ops::Range<i64>) -> Duration {
    let mut longest = Duration::ZERO;
    for number in numbers {
        sleep(seconds(1) / 20).await;
        let began = Instant::now();
        world.fill(0, number..number + 1);
        assert_eq!(record(consumer).await.offset(), number);
        longest = longest.max(began.elapsed());
    }
    longest
}

#[tokio::test(start_paused = true)]
async fn the_leader_stands_in_for_a_dead_follower_until_it_is_back() {
    for behavior in [BlackHoled, Frozen, Refusing] {
        let world = at_broker_1(2);
        world.cluster.set_rack(2, "near");
        let mut consumer = world.reader(&[("client.rack", "near")], Start::Beginning);
        stream(&world, &mut consumer, 0..10).await;
        assert_eq!(source(&consumer), Some(2));
        let address = world.cluster.broker(2).address();
        address.set(behavior);
        let longest = stream(&world, &mut consumer, 10..30).await;
        assert!(
            longest <= Duration::from_millis(150),
            "{behavior:?}: {longest:?}"
        );
        assert_eq!(source(&consumer), Some(1));
        address.set(Live);
        assert_eq!(drain(&mut consumer, seconds(90)).await, []);
        stream(&world, &mut consumer, 30..31).await;
        assert_eq!(source(&consumer), Some(2), "{behavior:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_address_leads_to_the_leader_is_left() {
    let world = at_broker_1(1);
    world.cluster.set_rack(2, "near");
    let address = world.cluster.broker(2).address();
    address.lead_to(&world.cluster.broker(1));
    world.fill(0, 0..3);
    let mut consumer = world.reader(&[("client.rack", "near")], Start::Beginning);
    assert_eq!(drain(&mut consumer, seconds(1)).await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn only_the_leader_can_say_that_an_offset_is_out_of_range() {
    let world = at_broker_1(1);
    world.cluster.set_rack(2, "near");
    world.fill(0, 0..3);
    world
        .cluster
        .intercept::<FetchRequest>(|call| match call.broker {
            2 => Action::Error(OffsetOutOfRange),
            _ => Action::Pass,
        });
    let mut consumer = world.reader(&[("client.rack", "near")], Start::Offset(1));
    assert_eq!(
        (offsets(&mut consumer, 2).await, source(&consumer)),
        (vec![1, 2], Some(1))
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_answers_but_has_fallen_behind_is_left() {
    let world = at_broker_1(1);
    world.cluster.set_rack(2, "near");
    let mut consumer = world.reader(&[("client.rack", "near")], Start::Beginning);
    stream(&world, &mut consumer, 0..5).await;
    assert_eq!(
        (drain(&mut consumer, seconds(20)).await, source(&consumer)),
        (vec![], Some(2))
    );
    world
        .cluster
        .intercept::<FetchRequest>(|call| match call.broker {
            2 => Action::edit(|reply: &mut redial::protocol::messages::FetchResponse| {
                let data = &mut reply.responses[0].partitions[0];
                (data.high_watermark, data.records) = (5, None);
            }),
            _ => Action::Pass,
        });
    sleep(seconds(1)).await;
    assert!(stream(&world, &mut consumer, 5..6).await <= seconds(11));
}
