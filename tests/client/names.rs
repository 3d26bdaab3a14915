//! Resolving: modes, families, failures and the cache.

use std::net::{Ipv6Addr, SocketAddr};

use redial::diagnostics::Event;
use redial::diagnostics::Outcome::{Connected, Refused, Unresolved};
use redial::dns::Family;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::testkit::{Address, Behavior, DnsFault};
use redial::{ErrorKind, NO_TOPICS};
use tokio::time::sleep;

use crate::support::*;

const TWO_HOSTS: (&str, &str) = ("bootstrap.servers", "first.test,kafka.test");

fn v6(world: &World, last: u16, behavior: Behavior) -> Address {
    let at = SocketAddr::from((Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last), 9092));
    world.net.address_at(at, &world.cluster.broker(1), behavior)
}

#[tokio::test(start_paused = true)]
async fn a_host_that_does_not_exist_is_passed_over_and_asked_again_later() {
    let world = World::new(1);
    let [seed] = world.seeds([Live]);
    let (client, attempts) = world.probe(&[TWO_HOSTS]).await;
    assert_eq!(outcomes(&attempts), [Unresolved, Connected]);

    let [late] = world
        .net
        .host("first.test", &world.cluster.broker(1), [Live]);
    seed.set(Refusing);
    world.paths([Refusing]);
    client.unwrap().refresh_metadata(NO_TOPICS).await.unwrap();
    assert_eq!(late.accepted(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_name_holds_up_the_next_host_for_a_tenth_of_a_second() {
    let world = World::new(1);
    world.net.dns().fail("first.test", DnsFault::Silence);
    let ((client, _), took) = timed(world.probe(&[TWO_HOSTS])).await;
    assert!(client.is_ok() && took < ms(120), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_name_is_named_at_once() {
    let world = World::new(1);
    let ((result, _), took) = timed(world.probe(&[("bootstrap.servers", "kafak.test")])).await;
    let message = result.unwrap_err().to_string();
    assert!(
        message.contains("kafak.test:9092 (bootstrap)") && message.contains("NXDOMAIN"),
        "{message}"
    );
    assert!(took < ms(10), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lazy_client_reports_broken_dns_and_connects_once_it_mends() {
    for fault in [
        DnsFault::NoSuchName,
        DnsFault::ServerFailure,
        DnsFault::Refused,
    ] {
        let world = World::new(1);
        world.net.dns().fail("kafka.test", fault);
        let client = world.lazy(&[]);
        let mut events = client.events();
        let mend = async {
            sleep(secs(3)).await;
            assert_eq!(
                outcomes(client.last_error().unwrap().attempts()),
                [Unresolved]
            );
            world.net.dns().heal();
        };
        let ((metadata, took), ()) = tokio::join!(timed(client.metadata(NO_TOPICS)), mend);
        assert!(metadata.is_ok() && took < ms(4050), "{took:?}");
        assert!(
            events
                .drain()
                .any(|event| matches!(event, Event::Unreachable(_)))
        );
        assert!(client.last_error().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_request_timed_out_on_dns_works_afterwards() {
    let world = World::new(1);
    world.net.dns().fail_all(DnsFault::Silence);
    let client = world.lazy(&[]);
    let error = client.send(BROKER, ping()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_sent()),
        (ErrorKind::Unreachable, false)
    );
    assert!(
        error.to_string().contains("no name server answered"),
        "{error}"
    );
    world.net.dns().heal();
    client.send(BROKER, ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_a_record_goes_first_and_aaaa_records_go_between() {
    let world = World::new(1);
    let [a, b, c] = world.seeds([Refusing, Refusing, Live]);
    let [x, y] = [1, 2].map(|last| v6(&world, last, Refusing));
    world
        .net
        .dns()
        .set("kafka.test", [&x, &y, &a, &b, &c].map(Address::ip));
    let (_, attempts) = world.probe(&[]).await;
    let tried: Vec<_> = attempts
        .iter()
        .filter_map(|attempt| attempt.address)
        .collect();
    assert_eq!(tried, [&a, &x, &b, &y, &c].map(Address::socket_addr));
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_failing_family_does_not_hold_up_the_other() {
    for (broken, limit) in [(Family::V6, ms(20)), (Family::V4, ms(120))] {
        for fault in [DnsFault::Silence, DnsFault::ServerFailure] {
            let world = World::new(1);
            let [a] = world.seeds([Live]);
            world
                .net
                .dns()
                .set("kafka.test", [a.ip(), v6(&world, 1, Live).ip()]);
            world.net.dns().fail_family("kafka.test", broken, fault);
            let ((client, _), took) = timed(world.probe(&[])).await;
            assert!(client.is_ok() && took < limit, "{broken:?} {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ip_literal_is_never_looked_up() {
    let world = World::new(1);
    let servers = format!(
        "{},{}",
        v6(&world, 1, Refusing).socket_addr(),
        world.cluster.broker(1).address().socket_addr()
    );
    let (_, attempts) = world.probe(&[("bootstrap.servers", &servers)]).await;
    assert_eq!(outcomes(&attempts), [Refused, Connected]);
    assert_eq!(world.net.dns().total_queries(), 0);
}

#[tokio::test(start_paused = true)]
async fn canonical_mode_gives_each_bootstrap_address_its_reverse_name_or_its_text() {
    let world = World::new(1);
    let [unnamed, named] = world.seeds([Refusing, Live]);
    world.net.dns().set_reverse(named.ip(), "node7.test");
    let (_, attempts) = world
        .probe(&[(
            "client.dns.lookup",
            "resolve_canonical_bootstrap_servers_only",
        )])
        .await;
    let names: Vec<_> = attempts
        .iter()
        .map(|attempt| attempt.endpoint.to_string())
        .collect();
    assert_eq!(
        names,
        [unnamed.socket_addr().to_string(), "node7.test:9092".into()]
    );
}

#[tokio::test(start_paused = true)]
async fn connections_to_one_name_share_its_answer_until_the_ttl_ends() {
    let world = World::new(1);
    let client = world.lazy(&[]);
    let queries = || world.net.dns().queries("b1.kafka.test", Family::V4);
    let (first, second) = tokio::join!(
        client.send(BROKER, ping()),
        client.send(BROKER, fetch(ms(0)))
    );
    assert!(first.is_ok() && second.is_ok());
    sleep(secs(20)).await;
    client.dedicated().send(BROKER, ping()).await.unwrap();
    assert_eq!(queries(), 1);
    sleep(secs(15)).await;
    client.dedicated().send(BROKER, ping()).await.unwrap();
    assert_eq!(queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_last_good_answer_serves_while_dns_is_down() {
    for fault in [
        DnsFault::Silence,
        DnsFault::ServerFailure,
        DnsFault::Refused,
    ] {
        let world = World::new(1);
        let [address] = world.paths([Live]);
        let client = world.warm(&[]).await;
        world.net.dns().fail_all(fault);
        sleep(secs(100)).await;
        address.reset_flows();
        let (reply, took) = timed(client.send(BROKER, ping())).await;
        assert!(reply.is_ok() && took < ms(120), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_ends_with_its_limit_or_with_nxdomain_and_closes_nothing() {
    for fault in [DnsFault::ServerFailure, DnsFault::NoSuchName] {
        let world = World::new(1);
        let [address] = world.paths([Live]);
        let limit = if matches!(fault, DnsFault::NoSuchName) {
            "3600000"
        } else {
            "60000"
        };
        let client = world.warm(&[("dns.stale.max.ms", limit)]).await;
        world.net.dns().fail("b1.kafka.test", fault);
        sleep(secs(100)).await;
        client.send(BROKER, ping()).await.unwrap();
        address.reset_flows();
        let error = client.send(BROKER, ping()).await.unwrap_err();
        assert_eq!(
            (outcomes(error.attempts()), address.dials()),
            (vec![Unresolved], 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_the_latest_answer_leaves_out_is_still_a_last_resort() {
    let world = World::new(1);
    let [old] = world.paths([Live]);
    let client = world.warm(&[]).await;
    let [new] = world.paths([BlackHoled]);
    sleep(secs(2)).await;
    old.close_flows();
    sleep(secs(1)).await;
    client.send(BROKER, ping()).await.unwrap();
    assert_eq!((new.dials(), old.dials()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_name_with_too_many_addresses_is_refused_by_name() {
    let world = World::new(1);
    world.seeds([Live; 3]);
    let error = world
        .probe(&[("dns.max.addresses", "2")])
        .await
        .0
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("3 addresses, and dns.max.addresses is 2"),
        "{error}"
    );
}
