//! DNS.

use std::time::Duration;

use redial::dns::Family;
use redial::testkit::{Dns, DnsFault};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_bootstrap_name_must_exist() {
    let (network, _cluster) = cluster(1);
    check(&network, network.config("kafak.test"))
        .await
        .finds(&["error dns-nxdomain"])
        .says("kafak.test");
    check(&network, network.config("kafak.test,kafka.test"))
        .await
        .finds(&["warning dns-nxdomain"]);
    network.dns().alias("kafak.test", "kafka.test");
    check(&network, network.config("kafak.test"))
        .await
        .finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_name_server_does_not_blame_the_name() {
    for fault in [
        DnsFault::Silence,
        DnsFault::ServerFailure,
        DnsFault::Refused,
    ] {
        for name in ["kafka.test", "b1.kafka.test"] {
            let (network, cluster) = cluster(1);
            network.dns().fail(name, fault);
            check(&network, cluster.config())
                .await
                .finds(&["error dns-no-answer"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_or_one_silent_family_is_an_answer() {
    let (network, cluster) = cluster(1);
    network
        .dns()
        .fail("kafka.test", DnsFault::Delay(Duration::from_secs(1)));
    network
        .dns()
        .fail_family("b1.kafka.test", Family::V6, DnsFault::Silence);
    check(&network, cluster.config()).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn the_resolvers_may_disagree() {
    let (network, cluster) = cluster(2);
    let system = Dns::default();
    let compare = async || {
        doctor(&network, cluster.config())
            .compare_dns_with(system.clone())
            .run()
            .await
            .unwrap()
    };
    compare().await.finds(&["warning dns-disagreement"]);
    system.set("kafka.test", [network.spare_ip()]);
    compare().await.finds(&["info dns-disagreement"]);
    system.set("kafka.test", [cluster.broker(2).address().ip()]);
    compare().await.finds(&[]);
    network.dns().remove("kafka.test");
    compare()
        .await
        .finds(&["error dns-nxdomain", "warning dns-disagreement"])
        .says("dns.resolver=system");
}
