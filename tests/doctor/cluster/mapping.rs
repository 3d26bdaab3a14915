//! The `broker.address.map` that the doctor offers.

use std::net::SocketAddr;

use redial::protocol::messages::SaslAuthenticateRequest;
use redial::testkit::{Destination, Release};

use super::*;

/// Broker N advertises `inside-N:900N`, which doesn't resolve.
fn inside(brokers: usize) -> (Network, Cluster) {
    let (network, cluster) = cluster(brokers);
    for id in 1..=brokers as u16 {
        (cluster.broker(id.into())).advertise(Endpoint::new(format!("inside-{id}"), 9000 + id));
    }
    (network, cluster)
}

fn forward(network: &Network, port: u16, to: impl Into<Destination>) {
    network.address_at(SocketAddr::from(([127, 0, 0, 1], port)), to, Live);
}

fn offered(report: &Report) -> Option<&str> {
    let mut fixes = report.findings.iter();
    fixes.find_map(|it| Some(it.fix.split_once("broker.address.map=")?.1))
}

#[tokio::test(start_paused = true)]
async fn forwarded_ports_are_matched_to_their_brokers_and_the_setting_works() {
    let (network, cluster) = inside(3);
    for (port, id) in [(1, 3), (2, 1), (9002, 2)] {
        forward(&network, port, &cluster.broker(id));
    }
    let config = network.config("127.0.0.1:1,127.0.0.1:2");
    let report = check(&network, config.clone()).await;
    let map = offered(report.finds(&["error advertised-unresolvable"])).unwrap();
    assert_eq!(
        map,
        "inside-1:9001=127.0.0.1:2,inside-2:9002=127.0.0.1:9002,inside-3:9003=127.0.0.1:1"
    );
    check(&network, config.with("broker.address.map", map).unwrap())
        .await
        .finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn the_offer_keeps_what_is_mapped_and_names_the_brokers_that_it_lacks() {
    let (network, cluster) = inside(3);
    forward(&network, 1, &cluster.broker(1));
    forward(&network, 9002, &cluster.broker(2));
    let config = network.config("inside-1:9001");
    let report = check(
        &network,
        config
            .with("broker.address.map", "inside-1=127.0.0.1:1")
            .unwrap(),
    )
    .await;
    report.says("reaches broker 2 (for broker 3, forward a port");
    assert_eq!(
        offered(&report),
        Some("inside-1=127.0.0.1:1,inside-2:9002=127.0.0.1:9002")
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_offered_unless_it_is_shown_to_be_that_very_broker() {
    for (brokers, expected) in [(1, Some("inside-1:9001=127.0.0.1:1")), (2, None)] {
        let (network, cluster) = inside(brokers);
        cluster.imitate(Release::V3_9);
        forward(&network, 1, &cluster.broker(1));
        forward(
            &network,
            9001,
            &network.cluster_named("other.test", 1).broker(1),
        );
        assert_eq!(
            offered(&check(&network, network.config("127.0.0.1:1")).await),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_nobody_named_gets_no_password() {
    let (network, cluster) = inside(1);
    let other = network.cluster_named("other.test", 1);
    cluster.require_login(|_| Ok(None));
    other.require_login(|_| Ok(None));
    let logins = other.spy::<SaslAuthenticateRequest>();
    forward(&network, 1, &cluster.broker(1));
    forward(&network, 9001, &other.broker(1));
    let mut config = network.config("127.0.0.1:1");
    config.set("security.protocol", "SASL_PLAINTEXT").unwrap();
    config
        .set(
            "sasl.jaas.config",
            "PlainLoginModule required username=u password=p;",
        )
        .unwrap();
    assert_eq!(
        offered(&check(&network, config).await),
        Some("inside-1:9001=127.0.0.1:1")
    );
    assert!(logins.calls().is_empty());
}
