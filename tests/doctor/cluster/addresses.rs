//! Addresses that are dead, or are something else.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use redial::BoxFuture;
use redial::net::{Connector, Socket};
use redial::protocol::messages::{ApiKey, MetadataRequest};
use redial::testkit::{Behavior, Release};

use super::*;

const DEATHS: [(Behavior, &str); 5] = [
    (Refusing, "address-refused"),
    (BlackHoled, "address-silent"),
    (Mute, "address-mute"),
    (Closing, "address-closed"),
    (Http, "not-kafka"),
];

#[tokio::test(start_paused = true)]
async fn a_healthy_cluster_has_no_findings_and_is_asked_only_for_metadata() {
    for release in [Release::V1_0, Release::V2_8, Release::V3_9, Release::V4_4] {
        let (network, cluster) = cluster(3);
        cluster.imitate(release);
        let metadata = cluster.spy::<MetadataRequest>();
        let report = check(&network, cluster.config()).await;
        assert_eq!(report.finds(&[]).cluster_id, Some(cluster.id()));
        let counts: Vec<_> = report
            .hosts
            .iter()
            .map(|host| host.addresses.len())
            .collect();
        assert_eq!(counts, [3, 1, 1, 1]);
        assert!(
            metadata
                .calls()
                .iter()
                .all(|call| call.request.topics == Some(Vec::new()))
        );
        let mut others =
            ApiKey::iter().filter(|api| ![ApiKey::ApiVersions, ApiKey::Metadata].contains(api));
        assert!(others.all(|api| cluster.requests(api) == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_address_beside_a_live_one_is_a_warning() {
    for (death, code) in DEATHS {
        for name in ["kafka.test", "b1.kafka.test"] {
            let (network, cluster) = cluster(1);
            let [dead, _] = network.host(name, &cluster.broker(1), [death, Live]);
            let report = check(&network, cluster.config()).await;
            report
                .finds(&[&format!("warning {code}")])
                .says(&dead.ip().to_string());
            report.says("but a client that uses only the first IP");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_after_the_first_live_one_is_checked_too() {
    let (network, cluster) = cluster(1);
    network.host("kafka.test", &cluster.broker(1), [Live, BlackHoled]);
    let report = check(&network, cluster.config()).await;
    report
        .finds(&["warning address-silent"])
        .says("whenever DNS puts this one first")
        .says("waits out its timeout");
}

#[tokio::test(start_paused = true)]
async fn a_name_with_no_live_address_is_an_error() {
    for (death, code) in DEATHS {
        for name in ["kafka.test", "b1.kafka.test"] {
            let (network, cluster) = cluster(2);
            network.host(name, &cluster.broker(1), [death, death]);
            let report = check(&network, cluster.config()).await;
            assert_eq!(
                report.finds(&[&format!("error {code}")]).findings[0]
                    .evidence
                    .len(),
                2
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_address_is_not_dead() {
    let (network, cluster) = cluster(1);
    let [_, far] = network.host(
        "kafka.test",
        &cluster.broker(1),
        [Slow(Duration::from_millis(500)), Live],
    );
    far.set_round_trip(Duration::from_millis(300));
    check(&network, cluster.config()).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn one_dead_bootstrap_name_of_two_is_a_warning() {
    let (network, cluster) = cluster(1);
    network.host("old.test", &cluster.broker(1), [Refusing]);
    check(&network, network.config("old.test,kafka.test"))
        .await
        .finds(&["warning address-refused"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_first_address_is_an_error_for_a_first_ip_client() {
    let (network, cluster) = cluster(1);
    let config = cluster
        .config()
        .with("client.dns.lookup", "default")
        .unwrap();
    network.host("kafka.test", &cluster.broker(1), [Refusing, Live]);
    check(&network, config.clone())
        .await
        .finds(&["error address-refused"])
        .says("client.dns.lookup=default");
    network.host("kafka.test", &cluster.broker(1), [Live, Refusing]);
    check(&network, config)
        .await
        .finds(&["warning address-refused"]);
}

struct WithoutIpv6(Network);

impl Connector for WithoutIpv6 {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        match address {
            SocketAddr::V4(_) => self.0.connect(address),
            SocketAddr::V6(_) => Box::pin(async { Err(io::ErrorKind::NetworkUnreachable.into()) }),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn having_no_ipv6_matters_only_if_the_name_has_nothing_else() {
    let (network, cluster) = cluster(1);
    let (v4, v6) = (cluster.broker(1).address().ip(), Ipv6Addr::LOCALHOST.into());
    for (records, expected) in [
        (vec![v4, v6], "info address-unreachable"),
        (vec![v6], "error address-unreachable"),
    ] {
        network.dns().set("kafka.test", records);
        let network = network.clone();
        let doctor = Doctor::new(cluster.config()).with_clients(move |client| {
            client
                .resolver(network.dns().clone())
                .connector(WithoutIpv6(network.clone()))
        });
        doctor.run().await.unwrap().finds(&[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_of_another_cluster_is_an_error() {
    for name in ["kafka.test", "b1.kafka.test"] {
        let (network, ours) = cluster(1);
        let theirs = network.cluster_named("other.test", 2);
        let [_, stray] = network.host(name, &ours.broker(1), [Live, Live]);
        check(&network, ours.config()).await.finds(&[]);
        stray.lead_to(&theirs.broker(1));
        let report = check(&network, ours.config()).await;
        report
            .finds(&["error cluster-mismatch"])
            .says(&ours.id())
            .says(&theirs.id());
        assert_eq!(report.hosts.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_configured_cluster_id_is_the_measure() {
    let (network, cluster) = cluster(1);
    let expecting = |id: &str| cluster.config().with("cluster.id", id).unwrap();
    check(&network, expecting("another"))
        .await
        .finds(&["error cluster-mismatch"]);
    check(&network, expecting(&cluster.id())).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_port_without_metadata_is_taken_for_a_controller_listener() {
    let (network, cluster) = cluster(1);
    cluster.remove_api(ApiKey::Metadata);
    check(&network, cluster.config())
        .await
        .finds(&["error not-kafka"])
        .says("controller.listener.names");
    network.host("kafka.test", &cluster.broker(1), [Http]);
    check(&network, cluster.config())
        .await
        .finds(&["error not-kafka"])
        .says("REST proxy");
}
