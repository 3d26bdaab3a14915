//! Brokers whose advertised names lead nowhere, behind forwarded ports.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use redial::config::Endpoint;
use redial::consumer::{Consumer, Start};
use redial::doctor::Doctor;
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::Live;
use redial::testkit::Network;
use redial::{Client, Config, NO_TOPICS};
use tokio::time::timeout;

use super::assert_says;
use crate::support::{Kafka, Listener, PATIENCE};

const TOPIC: &str = "forwarded";

/// A port of 127.0.0.1 for each broker's listener, as `kubectl port-forward` gives.
fn forward(kafka: &Kafka, network: &Network, listener: &str) -> Vec<String> {
    let forward = |id| {
        let at = (Ipv4Addr::LOCALHOST, network.spare_port()).into();
        network.address_at(at, kafka.address(id, listener), Live);
        at.to_string()
    };
    kafka.ids().into_iter().map(forward).collect()
}

fn patient(network: &Network, servers: &str) -> Config {
    let mut config = network.config(servers);
    (config.socket_connection_setup_timeout, config.dns_timeout) = (PATIENCE, PATIENCE);
    config
}

/// Writes to each partition, whose leaders are all the brokers, and reads that in a group.
async fn use_every_broker(config: Config, group: &str) {
    let client = Client::new(config.with("group.id", group).unwrap()).unwrap();
    let (producer, mut consumer) = (Producer::new(&client), Consumer::new(&client));
    for partition in 0..3 {
        let record = Record::to(TOPIC).partition(partition).value(group);
        producer.send(record).await.unwrap().await.unwrap();
    }
    consumer.subscribe([TOPIC], Start::Beginning).unwrap();
    let mut left = 3;
    while left > 0 {
        let record = timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
        left -= usize::from(record.value() == Some(group.as_bytes()));
    }
    consumer.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn three_brokers_are_used_through_forwarded_ports_under_their_own_names() {
    let names = [1, 2, 3].map(|id| format!("b{id}.kafka.test"));
    let identity =
        rcgen::generate_simple_self_signed([&names[..], &["127.0.0.1".into()]].concat()).unwrap();
    let kafka = Kafka::builder()
        .brokers(3)
        .listener(Listener::new("TLS", "SSL").advertise("b{id}.kafka.test:9093"))
        .property("broker.session.timeout.ms", PATIENCE.as_millis())
        .property("ssl.keystore.type", "PEM")
        .property("ssl.keystore.key", identity.signing_key.serialize_pem())
        .property("ssl.keystore.certificate.chain", identity.cert.pem());
    let (kafka, network) = (kafka.start().await, Network::loopback().unwrap());
    kafka.create_topic(TOPIC, 3).await;
    let leaders = [
        kafka.leader(TOPIC, 0).await,
        kafka.leader(TOPIC, 1).await,
        kafka.leader(TOPIC, 2).await,
    ];
    assert_eq!(BTreeSet::from(leaders).len(), 3);

    let ports = forward(&kafka, &network, "TLS");
    let map = Vec::from_iter(
        names
            .iter()
            .zip(&ports)
            .map(|(name, port)| format!("{name}={port}")),
    )
    .join(",");
    let mut config = patient(&network, "b1.kafka.test:9093");
    config.set("security.protocol", "SSL").unwrap();
    config.set("ssl.ca.pem", identity.cert.pem()).unwrap();
    assert_says(
        &Client::connect(config.clone()).await.unwrap_err(),
        "no such name",
    );
    config.set("broker.address.map", map).unwrap();
    use_every_broker(config.clone(), "by-hand").await;

    // The certificate would do for the address that is dialled.
    config.set("bootstrap.servers", "other.test:9093").unwrap();
    config
        .set("broker.address.map", format!("other.test={}", ports[0]))
        .unwrap();
    assert_says(
        &Client::connect(config).await.unwrap_err(),
        "not for other.test",
    );

    let config = patient(&network, &forward(&kafka, &network, "NAMED").join(","));
    let report = Doctor::new(config.clone())
        .time_limit(PATIENCE)
        .run()
        .await
        .unwrap();
    let fix = &report.findings[0].fix;
    assert!(fix.contains("reaches brokers 1, 2, 3 with"), "{fix}");
    let (_, map) = fix.split_once("broker.address.map=").unwrap();
    use_every_broker(
        config.with("broker.address.map", map).unwrap(),
        "by-the-doctor",
    )
    .await;
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_broker_confirms_its_own_id_and_no_other() {
        let kafka = Kafka::shared().await;
        let client = Client::new(patient(&Network::loopback().unwrap(), &kafka.direct())).unwrap();
        let mut broker = client.metadata(NO_TOPICS).await.unwrap().brokers()[0].clone();
        let address = kafka.address(1, "DIRECT");
        for id in [1, 2] {
            (broker.id, broker.endpoint) = (id, Endpoint::new("inside.test", 9092));
            let found = client
                .examine_mapping(&broker, &address.into(), address)
                .await;
            assert_eq!(found.is_confirmed, id == 1, "{found:?}");
        }
    }
}
