//! Settings that only a producer or only a consumer uses.

use redial::config::{Assignor, Loader, Origin, Partitioner, Role};
use redial::consumer::{ConsumeError, Consumer, Start};
use redial::producer::{Producer, Record};
use redial::testkit::Network;
use redial::{Client, Config, ErrorKind};

use crate::{assert_mentions, error_of, load, try_load, warning_of};

/// A setting, what its refusal says, and the calls that it stops.
const CASES: [(&str, &str, &[&str]); 7] = [
    ("compression.codec=inherit", "`gzip`", &["send"]),
    ("partitioner.class=a.Mine", "other partitions", &["send"]),
    ("partitioner.ignore.keys=true", "`false`", &["send"]),
    ("enable.gapless.guarantee=true", "`false`", &["send"]),
    ("topic.partitioner=fnv1a", "`murmur2`", &["send"]),
    (
        "partition.assignment.strategy=sticky",
        "`roundrobin`",
        &["subscribe"],
    ),
    (
        "auto.offset.reset=by_duration:PT1H",
        "`earliest`",
        &["subscribe", "assign"],
    ),
];

fn client(network: &Network, mut config: Config, servers: &Config) -> Client {
    config
        .bootstrap_servers
        .clone_from(&servers.bootstrap_servers);
    network.client(config).build().unwrap()
}

fn refusal(result: Result<(), ConsumeError>) -> Option<redial::Error> {
    result.err().map(|error| match error {
        ConsumeError::Client(error) => error,
        other => panic!("{other}"),
    })
}

#[tokio::test(start_paused = true)]
async fn only_the_call_that_would_use_a_setting_refuses_it() {
    let network = Network::memory();
    let cluster = network.cluster(1);
    for (line, reason, stopped) in CASES {
        let config = try_load(format!("{line}\ngroup.id=g")).unwrap();
        let client = client(&network, config, &cluster.config());
        let producer = Producer::new(&client);
        let sent = producer.send(Record::to("t")).await.err();
        assert_eq!(producer.try_send(Record::to("t")).is_err(), sent.is_some());
        let subscribed = Consumer::new(&client).subscribe(["t"], Start::Stored);
        let assigned = Consumer::new(&client).assign_topic("t", Start::End);
        for (call, error) in [
            ("send", sent.map(|it| it.client_error().unwrap().clone())),
            ("subscribe", refusal(subscribed)),
            ("assign", refusal(assigned)),
        ] {
            assert_eq!(error.is_some(), stopped.contains(&call), "{line}: {call}");
            if let Some(error) = error {
                assert_eq!(error.kind(), ErrorKind::Config);
                let name = line.split('=').next().unwrap();
                assert_mentions(&error.to_string(), &[name, "settings:1", reason]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_producer_never_writes_outside_the_transactions_that_were_asked_for() {
    let network = Network::memory();
    let config = network.cluster(1).config();
    let client = client(&network, load("transactional.id=t"), &config);
    let error = Producer::new(&client)
        .try_send(Record::to("t"))
        .unwrap_err();
    assert_eq!(error.client_error().unwrap().kind(), ErrorKind::Config);
    assert_mentions(
        &error.to_string(),
        &["transactional.id", "TransactionalProducer"],
    );
}

#[test]
fn a_refusal_that_is_still_to_come_is_a_warning() {
    for (line, reason, stopped) in CASES {
        let consequence = format!("will refuse to {}", stopped[0]);
        assert_mentions(&warning_of(line), &["settings:1", reason, &consequence]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_goes_with_the_consumers_own_settings() {
    let network = Network::memory();
    let plain = network.cluster(1).config().with("group.id", "g").unwrap();
    let sticky = plain
        .clone()
        .with("partition.assignment.strategy", "sticky")
        .unwrap();
    for (of_client, of_consumer, is_refused) in [(&plain, &sticky, true), (&sticky, &plain, false)]
    {
        let client = client(&network, of_client.clone(), &plain);
        let consumer = Consumer::with_config(&client, of_consumer.consumer.clone()).unwrap();
        let subscribed = consumer.subscribe(["t"], Start::Stored);
        assert_eq!(refusal(subscribed).is_some(), is_refused);
    }
}

#[test]
fn a_setting_that_nothing_would_use_is_not_refused() {
    let config = load("group.protocol=consumer\npartition.assignment.strategy=sticky");
    assert_eq!(config.consumer.check_subscribe(), Ok(()));
}

#[test]
fn a_later_value_takes_the_place_of_a_refused_one() {
    let refused = "transactional.id=t\npartitioner=fnv1a\npartition.assignment.strategy=sticky";
    let mut config = try_load(refused).unwrap();
    config.set("transactional.id", "").unwrap();
    config.producer.partitioner = Partitioner::Crc32;
    config.consumer.partition_assignment_strategy = vec![Assignor::Range];
    assert_eq!(config.warnings(), []);

    config.set("partitioner", "random").unwrap();
    assert!(config.producer.check_send().is_err());
    config.set("partitioner", "murmur2").unwrap();
    assert_eq!(config.producer.check_send(), Ok(()));
}

#[test]
fn a_mistake_stops_the_loading_unless_its_role_is_left_out() {
    assert_mentions(&error_of("partitioner=murmur"), &["not `murmur`"]);
    for (name, value, role, other) in [
        ("request.required.acks", "2", Role::Producer, Role::Consumer),
        ("session.timeout.ms", "3000", Role::Consumer, Role::Producer),
    ] {
        let loader = Loader::new().property(name, value, Origin::Code);
        assert!(loader.clone().without(other).load().is_err());
        assert_eq!(loader.without(role).load(), Ok(Config::default()));
    }
}
