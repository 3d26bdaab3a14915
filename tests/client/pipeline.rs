//! Many requests on one connection.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redial::ErrorKind;
use redial::protocol::messages::{ApiKey, MetadataRequest, ProduceRequest};
use redial::testkit::Action;
use redial::testkit::Behavior::Live;
use tokio::time::{sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn five_requests_share_a_round_trip_and_the_sixth_waits_for_room() {
    let world = World::new(1);
    world.paths([Live])[0].set_round_trip(ms(50));
    let client = world.lazy(&[]);
    let channel = client.channel::<ProduceRequest>(BROKER).await.unwrap();
    let (spy, mut waits, mut replies) = (
        world.cluster.spy::<ProduceRequest>(),
        Vec::new(),
        Vec::new(),
    );
    for size in 0..6 {
        let (reply, waited) = timed(channel.submit(&produce(-1, size), 9)).await;
        waits.push(waited.as_millis() / 50);
        replies.push(reply.unwrap());
    }
    assert_eq!(waits, [0, 0, 0, 0, 0, 1]);
    assert!(join_all(replies).await.iter().all(Result::is_ok));
    let size = |request: &ProduceRequest| {
        request.topic_data[0].partition_data[0]
            .records
            .as_ref()
            .unwrap()
            .len()
    };
    assert!(spy.calls().iter().map(|call| size(&call.request)).eq(0..6));
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_holds_up_no_other_kind_of_request() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    let mut long_poll = pin!(client.send(BROKER, fetch(secs(20))));
    assert!(timeout(secs(1), &mut long_poll).await.is_err());
    assert!(timed(client.send(BROKER, ping())).await.1 < ms(5));
    long_poll.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_future_dropped_at_any_point_leaves_the_connection_whole() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    path.set_bandwidth(100_000_000);
    let client = world.lazy(&[]);
    for polls in 0..40 {
        let mut call = Box::pin(client.send(BROKER, produce(-1, 1_000_000)));
        for _ in 0..polls {
            if (&mut call).now_or_never().is_some() {
                break;
            }
            sleep(ms(1)).await;
        }
    }
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(path.dials(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_or_a_timeout_fails_everything_in_flight() {
    for (action, kind, seconds) in [
        (Action::Close, ErrorKind::ConnectionLost, 0),
        (Action::Hang, ErrorKind::Timeout, 35),
    ] {
        let world = World::new(1);
        let client = world.lazy(&[]);
        let channel = client.channel::<ProduceRequest>(BROKER).await.unwrap();
        world.cluster.intercept_next::<ProduceRequest>(action);
        let calls = (0..3).map(|_| client.send(BROKER, produce(-1, 10)));
        let (replies, took) = timed(join_all(calls)).await;
        for error in replies.into_iter().map(Result::unwrap_err) {
            assert_eq!(
                (error.kind(), error.maybe_sent(), took.as_secs()),
                (kind, true, seconds)
            );
        }
        assert!(
            !channel
                .submit(&produce(-1, 10), 9)
                .await
                .unwrap_err()
                .maybe_sent()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_requests_clock_starts_when_its_turn_comes() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept::<MetadataRequest>(|_| Action::Delay(secs(20)));
    assert!(
        join_all((0..3).map(|_| client.send(BROKER, ping())))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

#[tokio::test(start_paused = true)]
async fn a_socket_that_the_broker_closed_while_idle_fails_no_write() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let client = world.lazy(&[]);
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    sleep(secs(60)).await;
    path.close_flows();
    sleep(ms(5)).await;
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(world.cluster.requests(ApiKey::Produce), 2);
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_acks_0_is_discarded() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let client = world.lazy(&[]);
    // The connection's third request, after the greeting and the check of its identity.
    world
        .cluster
        .intercept_next::<ProduceRequest>(Action::Raw(vec![0, 0, 0, 5, 0, 0, 0, 3, 0].into()));
    client.send(BROKER, produce(0, 10)).await.unwrap();
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(path.dials(), 1);
}
