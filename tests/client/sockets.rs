//! The real I/O path: loopback sockets, `TCP_INFO`, and DNS packets.

use redial::diagnostics::Outcome::{Connected, Unresolved};
use redial::diagnostics::{Cause, FailoverReason};
use redial::dns::LookupError;
use redial::protocol::messages::MetadataRequest;
use redial::testkit::Behavior::{BlackHoled, Frozen, Http, Live, Mute, Refusing};
use redial::testkit::{DnsFault, Network};

use crate::support::*;

fn world() -> World {
    World::on(Network::loopback().unwrap(), 1)
}

#[tokio::test]
async fn connects_past_every_kind_of_dead_address_in_dns_order() {
    let world = world();
    let addresses = world.seeds([Refusing, BlackHoled, Mute, Http, Live]);
    let (_, attempts) = world.probe(&[]).await;
    let tried: Vec<_> = attempts
        .iter()
        .filter_map(|attempt| attempt.address)
        .collect();
    assert_eq!(tried, addresses.map(|address| address.socket_addr()));
    assert_eq!(attempts[4].outcome, Connected);
}

#[tokio::test]
async fn an_answer_too_long_for_udp_arrives_whole_and_through_an_alias() {
    let world = world();
    let records: Vec<_> = (0..300_u16)
        .map(|n| [127, 9, (n >> 8) as u8, n as u8].into())
        .collect();
    world.net.dns().set("many.test", records.clone());
    world.net.dns().alias("alias.test", "many.test");
    assert_eq!(
        world.lazy(&[]).resolve("alias.test").await.unwrap(),
        records
    );
}

#[tokio::test]
async fn each_way_for_dns_to_fail_keeps_its_name() {
    let cases = [
        (DnsFault::NoSuchName, LookupError::NoSuchName, "60000"),
        (DnsFault::ServerFailure, LookupError::ServerFailure, "60000"),
        (DnsFault::Refused, LookupError::Refused, "60000"),
        (DnsFault::Silence, LookupError::Timeout, "100"),
    ];
    for (fault, expected, timeout) in cases {
        let world = world();
        world.net.dns().fail("kafka.test", fault);
        let (_, attempts) = world.probe(&[("dns.timeout.ms", timeout)]).await;
        assert_eq!(outcomes(&attempts), [Unresolved]);
        assert!(
            matches!(&attempts[0].cause, Some(Cause::Lookup(error)) if *error == expected),
            "{attempts:?}"
        );
    }
}

#[tokio::test]
async fn localhost_reaches_a_broker_that_listens_only_on_ipv4() {
    let world = world();
    let at = ([127, 0, 0, 1], world.net.spare_port()).into();
    let address = world.net.address_at(at, &world.cluster.broker(1), Live);
    let (_, attempts) = world
        .probe(&[("bootstrap.servers", &format!("localhost:{}", at.port()))])
        .await;
    assert_eq!(
        (attempts[0].address, attempts[0].outcome),
        (Some(address.socket_addr()), Connected)
    );
    assert_eq!(world.net.dns().total_queries(), 0);
}

#[tokio::test]
async fn the_kernel_shows_a_forgotten_flow_to_be_stuck() {
    let world = world();
    let [path] = world.paths([Live]);
    let client = world.warm(&[]).await;
    let mut events = client.events();
    path.forget_flows();
    client.send(BROKER, ping()).await.unwrap();
    assert_eq!(failovers(&mut events), [FailoverReason::PathDead]);
}

#[tokio::test]
async fn a_hung_proxy_is_left_for_another_address() {
    let world = world();
    let paths = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    let in_use = async || {
        client
            .channel::<redial::protocol::messages::MetadataRequest>(BROKER)
            .await
            .unwrap()
            .peer()
            .address
    };
    let before = in_use().await;
    paths
        .iter()
        .find(|path| path.socket_addr() == before)
        .unwrap()
        .set(Frozen);
    client.send(BROKER, ping()).await.unwrap();
    assert_ne!(in_use().await, before);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_on_many_threads_ride_out_one_address_after_another() {
    let world = world();
    let paths = world.paths([Live; 4]);
    let client = world.warm(&[]).await;
    for fault in [BlackHoled, Frozen, Refusing] {
        let callers = (0..16).map(|_| {
            let client = client.clone();
            tokio::spawn(async move {
                for _ in 0..20 {
                    client.send(BROKER, ping()).await.unwrap();
                }
            })
        });
        let callers: Vec<_> = callers.collect();
        let in_use = client.channel::<MetadataRequest>(BROKER).await.unwrap();
        let path = paths
            .iter()
            .find(|it| it.socket_addr() == in_use.peer().address);
        path.unwrap().set(fault);
        for caller in callers {
            caller.await.unwrap();
        }
        client.send(BROKER, ping()).await.unwrap();
        assert!(!in_use.is_open());
    }
}
