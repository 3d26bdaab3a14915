//! A client from the network, as a user's test has one.

use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::testkit::Network;

use crate::support::on_both_backings;

on_both_backings!(gets_past_two_dead_addresses);

async fn gets_past_two_dead_addresses(network: Network) {
    let cluster = network.cluster(1);
    let [_, _, third] = network.host(
        "kafka.test",
        &cluster.broker(1),
        [BlackHoled, Refusing, Live],
    );
    let client = network.client(cluster.config()).connect().await.unwrap();
    assert_eq!(client.cached_metadata().cluster_id, Some(cluster.id()));
    assert_eq!(third.opened(), 1);
}
