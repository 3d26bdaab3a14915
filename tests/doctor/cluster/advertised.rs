//! Mistakes in `advertised.listeners`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use redial::protocol::messages::{MetadataRequest, MetadataResponse};
use redial::testkit::{Action, Call, Release};

use super::*;

/// A cluster whose brokers advertise `host`, with ports from 9001, where nothing listens yet.
fn advertising(host: &str, brokers: usize) -> (Network, Cluster) {
    let (network, cluster) = cluster(brokers);
    let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    network.dns().set("localhost", loopback);
    for (port, broker) in (9001..).zip(cluster.brokers()) {
        broker.advertise(Endpoint::new(host, port));
    }
    (network, cluster)
}

fn listen_locally(network: &Network, cluster: &Cluster, id: i32) {
    let broker = cluster.broker(id);
    network.address_at(
        (Ipv4Addr::LOCALHOST, broker.endpoint().port).into(),
        &broker,
        Live,
    );
}

/// Settings that reach the cluster at an address of another machine, which exists only in memory.
fn from_afar(network: &Network, cluster: &Cluster) -> Config {
    network.address_at("192.0.2.1:9092".parse().unwrap(), &cluster.broker(1), Live);
    network.config("192.0.2.1")
}

#[tokio::test(start_paused = true)]
async fn an_advertised_name_must_resolve() {
    let (network, cluster) = cluster(2);
    cluster
        .broker(2)
        .advertise(Endpoint::new("3f9c2a1b7d44", 9092));
    let report = check(&network, cluster.config()).await;
    report
        .finds(&["error advertised-unresolvable"])
        .says("broker 2 (3f9c2a1b7d44:9092)")
        .says("advertised.listeners");
    network.dns().alias("3f9c2a1b7d44", "b2.kafka.test");
    check(&network, cluster.config()).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn an_advertised_name_cannot_write_to_the_terminal() {
    let (network, cluster) = advertising("a\x1b[2J\nb", 1);
    let finding = &check(&network, cluster.config()).await.findings[0];
    assert!(!format!("{}{}", finding.message, finding.evidence[0]).contains(char::is_control));
}

#[tokio::test(start_paused = true)]
async fn a_remote_broker_must_not_advertise_loopback() {
    for host in ["localhost", "127.0.0.1", "::1", "0.0.0.0"] {
        let (network, cluster) = advertising(host, 1);
        let report = check(&network, from_afar(&network, &cluster)).await;
        report
            .finds(&["error advertised-loopback"])
            .says("such as 192.0.2.1:9092")
            .says("broker 1")
            .says("advertised.listeners");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_answers_on_another_port_than_it_advertises_is_not_called_down() {
    for (host, ip, expected) in [
        ("localhost", [127, 0, 0, 1], "error advertised-loopback"),
        ("192.0.2.1", [192, 0, 2, 1], "error address-refused"),
    ] {
        for brokers in [1, 2] {
            let (network, cluster) = advertising(host, brokers);
            network.address_at((ip, 29092).into(), &cluster.broker(1), Live);
            let report = check(&network, network.config(&format!("{host}:29092"))).await;
            report
                .finds(&[expected])
                .says(&format!(
                    "answers at {host}:29092, and advertises another port"
                ))
                .says("advertised.listeners");
            let fix = &report.findings[0].fix;
            assert!(!fix.contains("Start"), "{fix}");
            let example = format!("such as {host}:29092");
            assert_eq!(fix.contains(&example), brokers == 1, "{fix}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_answers_only_at_its_bootstrap_name_may_advertise_the_wrong_host() {
    for (behavior, expected) in [
        (Refusing, "error address-refused"),
        (BlackHoled, "error address-silent"),
    ] {
        let (network, cluster) = advertising("inside.test", 1);
        let ip = network.spare_ip();
        network.dns().set("inside.test", [ip]);
        network.address_at((ip, 9001).into(), &cluster.broker(1), behavior);
        let report = check(&network, cluster.config()).await;
        report
            .finds(&[expected])
            .says("advertised.listeners to a host and port at which clients reach it, such as kafka.test:9092");
    }
}

#[tokio::test(start_paused = true)]
async fn loopback_that_works_from_here_alone_is_a_warning() {
    let (network, cluster) = advertising("localhost", 1);
    listen_locally(&network, &cluster, 1);
    check(&network, from_afar(&network, &cluster))
        .await
        .finds(&["warning advertised-loopback"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_on_localhost_is_healthy_and_a_broker_that_is_down_is_just_down() {
    let (network, cluster) = advertising("localhost", 2);
    listen_locally(&network, &cluster, 1);
    check(&network, network.config("localhost:9001"))
        .await
        .finds(&["error address-refused"]);
    listen_locally(&network, &cluster, 2);
    check(&network, network.config("localhost:9001"))
        .await
        .finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn brokers_must_not_share_a_host_and_port() {
    let (network, cluster) = cluster(3);
    cluster.imitate(Release::V3_9);
    for broker in cluster.brokers() {
        broker.advertise(Endpoint::new("b1.kafka.test", 9092));
    }
    let report = check(&network, cluster.config()).await;
    report
        .finds(&["error advertised-duplicate"])
        .says("b1.kafka.test:9092: brokers 1, 2, 3");
}

#[tokio::test(start_paused = true)]
async fn brokers_may_share_a_host() {
    let (network, cluster) = advertising("one.test", 2);
    network.dns().set("one.test", [Ipv4Addr::LOCALHOST.into()]);
    (1..=2).for_each(|id| listen_locally(&network, &cluster, id));
    check(&network, cluster.config()).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_name_must_lead_to_its_own_broker() {
    // An older broker can't be asked who it is, but two names at one address give it away.
    for (release, expected) in [
        (Release::V4_4, "error broker-mismatch"),
        (Release::V3_9, "error advertised-duplicate"),
    ] {
        let (network, cluster) = cluster(2);
        cluster.imitate(release);
        check(&network, cluster.config()).await.finds(&[]);
        network.dns().alias("b2.kafka.test", "b1.kafka.test");
        check(&network, cluster.config()).await.finds(&[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_must_list_a_broker() {
    let (network, cluster) = cluster(2);
    cluster.broker(2).fence();
    check(&network, cluster.config()).await.finds(&[]);
    cluster.intercept(|_: &Call<MetadataRequest>| {
        Action::edit(|reply: &mut MetadataResponse| reply.brokers.clear())
    });
    check(&network, cluster.config())
        .await
        .finds(&["error advertised-missing"]);
}
