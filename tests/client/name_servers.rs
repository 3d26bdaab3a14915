//! The built-in resolver, against name servers on loopback.

use std::net::IpAddr;

use redial::dns::{Family, LookupError};
use redial::testkit::DnsFault::{self, *};
use redial::testkit::Network;
use redial::{Client, Config};
use tokio::time::sleep;

use crate::support::*;

const NAME: &str = "split.test";

fn ip(last: u8) -> IpAddr {
    [127, 9, 0, last].into()
}

/// Servers that each give [`NAME`] another address, from `ip(1)` on.
fn servers<const N: usize>() -> [Network; N] {
    std::array::from_fn(|index| {
        let net = Network::loopback().unwrap();
        net.dns().set(NAME, [ip(index as u8 + 1)]);
        net
    })
}

fn client(servers: &[Network]) -> Client {
    let mut config = Config::new(NAME).unwrap();
    config.dns_servers = Vec::from_iter(servers.iter().filter_map(|it| it.dns().server()));
    config.dns_timeout = secs(20);
    Client::new(config).unwrap()
}

/// What the client believes once a query that saw the servers as they are now has ended.
async fn after_news(client: &Client) -> Result<Vec<IpAddr>, LookupError> {
    let mut events = client.events();
    let is_news = |event| matches!(event, redial::diagnostics::Event::Resolved { family, .. } if family == Family::V4);
    for _ in 0..200 {
        let _ = client.resolve(NAME).await;
        if events.drain().any(is_news) {
            break;
        }
        sleep(ms(50)).await;
    }
    client.resolve(NAME).await
}

async fn resolve_despite(fault: DnsFault) -> Result<Vec<IpAddr>, LookupError> {
    let servers = servers::<1>();
    servers[0].dns().alias(NAME, "real.test");
    servers[0].dns().set("real.test", [ip(1)]);
    servers[0].dns().fail_all(fault);
    client(&servers).resolve(NAME).await
}

#[tokio::test]
async fn a_later_server_stands_in_for_one_that_fails() {
    let servers = servers::<2>();
    for fault in [ServerFailure, Refused, Silence] {
        servers[0].dns().fail(NAME, fault);
        let found = client(&servers).resolve(NAME).await;
        assert_eq!(found, Ok(vec![ip(2)]), "{fault:?}");
    }
}

#[tokio::test]
async fn a_first_server_that_is_only_slow_is_believed() {
    let servers = servers::<2>();
    servers[0].dns().fail(NAME, Delay(ms(150)));
    for fault in [Delay(ms(0)), NoSuchName, Refused] {
        servers[1].dns().fail(NAME, fault);
        let found = client(&servers).resolve(NAME).await;
        assert_eq!(found, Ok(vec![ip(1)]), "{fault:?}");
    }
}

#[tokio::test]
async fn a_later_server_cannot_deny_what_the_first_one_said() {
    for fault in [ServerFailure, Silence] {
        let servers = servers::<2>();
        let client = client(&servers);
        assert_eq!(client.resolve(NAME).await, Ok(vec![ip(1)]));
        servers[1].dns().remove(NAME);
        servers[0].dns().fail(NAME, fault);
        assert_eq!(after_news(&client).await, Ok(vec![ip(1)]), "{fault:?}");
    }
}

#[tokio::test]
async fn a_later_servers_addresses_go_behind_the_first_ones_until_that_answers_again() {
    let servers = servers::<2>();
    let client = client(&servers);
    assert_eq!(client.resolve(NAME).await, Ok(vec![ip(1)]));
    servers[0].dns().fail(NAME, ServerFailure);
    assert_eq!(after_news(&client).await, Ok(vec![ip(1), ip(2)]));
    servers[1].dns().set(NAME, [ip(3)]);
    assert_eq!(after_news(&client).await, Ok(vec![ip(1), ip(3)]));
    servers[0].dns().heal();
    assert_eq!(after_news(&client).await, Ok(vec![ip(1)]));
}

#[tokio::test]
async fn a_query_is_sent_again_until_its_deadline() {
    let servers = servers::<1>();
    let (dns, client) = (servers[0].dns(), client(&servers));
    dns.fail_family(NAME, Family::V4, Silence);
    let mend = async {
        while dns.queries(NAME, Family::V4) < 5 {
            sleep(ms(10)).await;
        }
        dns.heal();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        found = client.resolve(NAME) => assert_eq!(found, Ok(vec![ip(1)])),
        () = mend => {}
    }
}

#[tokio::test]
async fn an_address_of_another_name_in_the_answer_is_left_out() {
    assert_eq!(resolve_despite(StrayAddress(ip(53))).await, Ok(vec![ip(1)]));
}

#[tokio::test]
async fn a_server_that_refuses_edns_is_asked_without_it() {
    assert_eq!(resolve_despite(NoEdns).await, Ok(vec![ip(1)]));
}

#[tokio::test]
async fn a_name_that_only_the_built_in_resolver_may_lack_suggests_the_systems() {
    let servers = servers::<1>();
    servers[0].dns().remove(NAME);
    let error = client(&servers).bootstrap().await.unwrap_err();
    assert!(error.to_string().contains("dns.resolver=system"), "{error}");

    let own_resolver = World::new(1).lazy(&[("bootstrap.servers", NAME)]);
    let error = own_resolver.bootstrap().await.unwrap_err();
    assert!(!error.to_string().contains("dns.resolver"), "{error}");
}
