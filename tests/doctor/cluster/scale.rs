//! The time limit.

use std::time::Duration;

use redial::testkit::DnsFault;

use super::*;

const LIMIT: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn a_hundred_brokers_behind_dead_addresses_and_slow_dns_take_under_five_seconds() {
    let (network, cluster) = cluster(100);
    network.host("kafka.test", &cluster.broker(1), [BlackHoled, Mute, Live]);
    for broker in cluster.brokers() {
        network.host(&broker.host(), &broker, [BlackHoled, Mute, Live]);
    }
    network
        .dns()
        .fail_all(DnsFault::Delay(Duration::from_secs(1)));
    let report = check(&network, cluster.config()).await;
    report
        .finds(&["warning address-silent", "warning address-mute"])
        .says("and 98 more");
    assert!(
        report
            .findings
            .iter()
            .all(|finding| finding.evidence.len() == 101)
    );
    assert!(report.elapsed < LIMIT, "{:?}", report.elapsed);
}

#[tokio::test(start_paused = true)]
async fn what_the_time_limit_cuts_off_is_reported_and_not_blamed() {
    let (network, cluster) = cluster(1);
    let [far] = network.host("kafka.test", &cluster.broker(1), [Live]);
    far.set_round_trip(Duration::from_millis(500));
    network.host("b1.kafka.test", &cluster.broker(1), [Live, BlackHoled]);
    network
        .dns()
        .fail_all(DnsFault::Delay(Duration::from_secs(1)));
    let report = check(&network, cluster.config()).await;
    assert!(report.finds(&["warning incomplete"]).elapsed < LIMIT);

    let patient = doctor(&network, cluster.config()).time_limit(2 * LIMIT);
    patient
        .run()
        .await
        .unwrap()
        .finds(&["warning address-silent"]);
}

#[tokio::test(start_paused = true)]
async fn at_most_512_sockets_are_open_and_none_is_left() {
    let (network, cluster) = cluster(1);
    let dead = network.host("b1.kafka.test", &cluster.broker(1), [BlackHoled; 600]);
    let sockets = || dead.iter().map(|it| it.client_sockets()).sum::<usize>();
    let running = tokio::spawn(doctor(&network, cluster.config()).run());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(sockets(), 512);
    let report = running.await.unwrap().unwrap();
    assert_eq!(
        report.finds(&["error address-silent"]).findings[0]
            .evidence
            .len(),
        600
    );
    assert_eq!(sockets(), 0);
}
