//! A client from the network, as a user's test has one.

use redial::producer::{Producer, Record};
use redial::protocol::messages::ProduceRequest;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::testkit::{Action, Network};

use crate::support::on_both_backings;

on_both_backings!(
    gets_past_two_dead_addresses,
    a_lost_reply_causes_no_duplicate
);

async fn gets_past_two_dead_addresses(network: Network) {
    let cluster = network.cluster(1);
    let [_, _, third] = network.host(
        "kafka.test",
        &cluster.broker(1),
        [BlackHoled, Refusing, Live],
    );
    let client = network.client(cluster.config()).connect().await.unwrap();
    assert_eq!(client.cached_metadata().cluster_id, Some(cluster.id()));
    assert_eq!(third.accepted(), 1);
}

async fn a_lost_reply_causes_no_duplicate(network: Network) {
    let cluster = network.cluster(3);
    cluster.create_topic("orders", 1);
    cluster.intercept_next::<ProduceRequest>(Action::DropReply);
    let spy = cluster.spy::<ProduceRequest>();

    let producer = Producer::new(&network.client(cluster.config()).build().unwrap());
    let delivery = producer.send(Record::to("orders").value("paid")).await;
    delivery.unwrap().await.unwrap();
    assert_eq!(spy.calls().len(), 2);
    assert_eq!(cluster.values("orders", 0), ["paid"]);
}
