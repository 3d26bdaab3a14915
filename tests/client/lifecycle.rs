//! Idling, closing and dropping.

use redial::protocol::messages::{ApiKey, ProduceRequest};
use redial::testkit::Action;
use redial::testkit::Behavior::{BlackHoled, Live};
use redial::{ErrorKind, NO_TOPICS};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn tasks() -> usize {
    tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks()
}

#[test]
fn a_lazy_client_can_be_made_outside_a_runtime() {
    let config = with(
        redial::Config::new("127.0.0.1:1").unwrap(),
        &[("dns.servers", "127.0.0.1:1")],
    );
    let client = redial::Client::new(config).unwrap();
    client.request_refresh();
    assert!(client.snapshot().connections.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_closes_its_connections_and_then_does_nothing() {
    let world = World::new(1);
    let (client, address) = (world.warm(&[]).await, world.cluster.broker(1).address());
    sleep(secs(179)).await;
    assert_eq!(address.client_sockets(), 2);
    sleep(secs(2)).await;
    assert_eq!(address.client_sockets(), 0);

    let activity = || (address.dials(), world.net.dns().total_queries());
    let before = activity();
    sleep(secs(86_400)).await;
    assert_eq!(activity(), before);
    client.send(BROKER, ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn dialling_stops_when_nobody_waits() {
    let world = World::new(1);
    let [seed] = world.seeds([BlackHoled]);
    let client = world.lazy(&[]);
    assert!(timeout(secs(1), client.metadata(NO_TOPICS)).await.is_err());
    sleep(secs(35)).await;
    let dials = seed.dials();
    sleep(secs(3600)).await;
    assert_eq!((seed.dials(), seed.client_sockets()), (dials, 0));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_leaves_no_task_or_socket() {
    let world = World::new(2);
    let [dark] = world
        .net
        .host("b2.kafka.test", &world.cluster.broker(2), [BlackHoled]);
    sleep(secs(1)).await;
    let before = tasks();
    let client = world.warm(&[]).await;
    let dedicated = client.dedicated();
    assert!(
        timeout(secs(3), dedicated.send(redial::Target::Broker(2), ping()))
            .await
            .is_err()
    );
    drop(client);
    dedicated.send(BROKER, ping()).await.unwrap();

    drop(dedicated);
    sleep(secs(1)).await;
    assert_eq!(
        (
            dark.client_sockets(),
            world.cluster.broker(1).address().client_sockets()
        ),
        (0, 0)
    );
    assert_eq!(tasks(), before);
}

#[tokio::test(start_paused = true)]
async fn close_finishes_what_is_in_flight_and_refuses_the_rest() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let client = world.lazy(&[]);
    let dedicated = client.dedicated();
    let channel = dedicated.channel::<ProduceRequest>(BROKER).await.unwrap();
    world
        .cluster
        .intercept_next::<ProduceRequest>(Action::DelayReply(secs(2)));
    let reply = channel.submit(&produce(-1, 10), 9).await.unwrap();
    assert_eq!(timed(client.close()).await.1.as_secs(), 2);
    reply.await.unwrap();
    assert_eq!(path.client_sockets(), 0);
    for handle in [client, dedicated] {
        assert_eq!(
            handle.send(BROKER, ping()).await.unwrap_err().kind(),
            ErrorKind::Closed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn close_waits_neither_for_a_dead_path_nor_for_a_reply_that_nobody_wants() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let client = world.lazy(&[]);
    assert!(
        timeout(secs(1), client.send(BROKER, fetch(secs(20))))
            .await
            .is_err()
    );
    let channel = client.channel::<ProduceRequest>(BROKER).await.unwrap();
    path.set(BlackHoled);
    let reply = channel.submit(&produce(-1, 10), 9).await.unwrap();
    assert!(timed(client.close()).await.1 < ms(400));
    assert!(reply.await.unwrap_err().maybe_sent());
}

#[tokio::test(start_paused = true)]
async fn closing_a_dedicated_client_closes_only_its_own_connections() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let client = world.warm(&[]).await;
    let dedicated = client.dedicated();
    dedicated.send(BROKER, ping()).await.unwrap();
    dedicated.close().await;
    client.send(BROKER, ping()).await.unwrap();
    assert_eq!((path.dials(), path.client_sockets()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_stuck_when_its_client_closes_does_not_arrive_later() {
    for api in [ApiKey::Produce, ApiKey::Metadata] {
        let world = World::new(1);
        let ([path], client) = (world.paths([Live]), world.warm(&[]).await);
        client.send(BROKER, produce(-1, 10)).await.unwrap();
        let before = world.cluster.requests(api);
        path.set_largest_packet(1200);
        let sending = async {
            match api {
                ApiKey::Produce => _ = client.send(BROKER, produce(-1, 4000)).await,
                _ => _ = client.send(BROKER, large_ping()).await,
            }
        };
        timeout(ms(5), sending).await.unwrap_err();
        client.close().await;
        path.set_largest_packet(0);
        sleep(secs(60)).await;
        assert_eq!(world.cluster.requests(api), before, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_nobody_awaits_arrives_though_its_client_closes_at_once() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.lazy(&[]));
    let channel = client.channel::<ProduceRequest>(BROKER).await.unwrap();
    path.set_bandwidth(100_000);
    drop(channel.submit(&produce(-1, 50_000), 9).await.unwrap());
    client.close().await;
    sleep(secs(5)).await;
    assert_eq!(world.cluster.requests(ApiKey::Produce), 1);
}
