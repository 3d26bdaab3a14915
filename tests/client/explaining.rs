//! What errors say.

use redial::config::Endpoint;
use redial::diagnostics::Outcome::{self, Closed, NotKafka, Refused, Timeout};
use redial::diagnostics::Stage;
use redial::protocol::messages::{FetchRequest, MetadataRequest};
use redial::testkit::Behavior::{BlackHoled, Http, Live, Refusing};
use redial::testkit::{Action, Destination};
use redial::{ErrorKind, Target};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn three_addresses_that_fail_in_three_ways_are_all_listed() {
    let world = World::new(1);
    let addresses = world.seeds([Refusing, BlackHoled, Http]);
    let (result, attempts) = world.probe(&[]).await;
    assert_eq!(outcomes(&attempts), [Refused, Timeout, NotKafka]);
    let stages: Vec<_> = attempts.iter().map(|attempt| attempt.stage).collect();
    assert_eq!(stages, [Stage::Tcp, Stage::Tcp, Stage::Handshake]);

    let error = result.unwrap_err();
    assert_eq!(error.to_string().lines().count(), 1);
    let lines = format!("{error:#}");
    for (line, address) in lines.lines().skip(1).zip(&addresses) {
        assert!(
            line.starts_with(&format!(
                "  kafka.test:9092 (bootstrap) at {}: ",
                address.ip()
            )),
            "{line}"
        );
    }
    assert_eq!(lines.lines().count(), 4);
    assert!(
        include_str!("../../docs/failover.md").contains(&lines),
        "{lines}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_not_kafka_is_recognised_from_its_first_bytes() {
    let cases: [(&[u8], Outcome, &str); 9] = [
        (b"HTTP/1.1 400 Bad Request\r\n", NotKafka, "a web server"),
        (
            b"SSH-2.0-x\r\n\x1b[2J",
            NotKafka,
            r"an SSH server answered ",
        ),
        (
            &[0, 0, 0, 37, 0, 0, 0, 0, 0, 0, 0, 0],
            NotKafka,
            "ZooKeeper",
        ),
        (&[], Closed, "ZooKeeper"),
        (&[], Closed, "max.connections.per.ip"),
        (&[0x15, 3, 3, 0, 2, 2, 80], Outcome::Tls, "expects TLS"),
        (
            &[0x7f, 0xff, 0xff, 0xff],
            NotKafka,
            "something other than Kafka",
        ),
        (
            &[0, 0, 0, 4, 0, 0, 0, 1],
            NotKafka,
            "something other than Kafka",
        ),
        (
            &[0, 0, 0, 11, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0xff, 0xff, 7],
            NotKafka,
            "malformed",
        ),
    ];
    for (reply, outcome, words) in cases {
        let world = World::new(1);
        let server =
            Destination::server(
                move |mut stream| async move { stream.write_all(reply).await.unwrap() },
            );
        world.net.host("kafka.test", server, [Live]);
        let (result, attempts) = world.probe(&[]).await;
        let message = result.unwrap_err().to_string();
        assert_eq!(outcomes(&attempts), [outcome], "{message}");
        assert!(
            message.contains(words) && !message.contains(char::is_control),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_hangs_up_after_api_versions_probably_wants_sasl() {
    let world = World::new(1);
    world
        .cluster
        .intercept::<MetadataRequest>(|_| Action::Close);
    let error = world.probe(&[]).await.0.unwrap_err();
    assert!(error.to_string().contains("expects SASL"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_unusable_advertised_name_is_blamed_on_its_broker() {
    for host in ["3f9c2a1be07d", "localhost", "evil\x1b[2J\nname"] {
        let world = World::new(2);
        world.cluster.broker(2).advertise(Endpoint::new(host, 9092));
        let client = world.warm(&[]).await;
        let message = client
            .send(Target::Broker(2), ping())
            .await
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("advertised by broker 2") && message.contains("advertised.listeners"),
            "{message}"
        );
        assert!(!message.contains(char::is_control));
        client.send(BROKER, ping()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_past_a_limit_fails_quickly_and_names_the_setting() {
    let world = World::new(1);
    world.cluster.append(TOPIC, 0, [vec![0; 200_000]]);
    let client = world.warm(&[("limit.frame.bytes", "100000")]).await;
    let (reply, took) = timed(client.send(BROKER, fetch(ms(0)))).await;
    let error = reply.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(
        error.to_string().contains("limit.frame.bytes") && took < secs(1),
        "{error} {took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_reply_costs_one_connection_and_counts_against_its_address() {
    let world = World::new(1);
    let [first, second] = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept_next::<FetchRequest>(Action::Raw(vec![0, 0, 0, 4, 0, 0, 0, 99].into()));
    client.send(BROKER, fetch(ms(0))).await.unwrap();
    assert_eq!((first.client_sockets(), second.client_sockets()), (1, 1));
    let mut addresses = client.snapshot().addresses.into_iter();
    assert_eq!(
        addresses
            .find(|it| it.address == first.socket_addr())
            .unwrap()
            .failure,
        Some(NotKafka)
    );
}

#[tokio::test(start_paused = true)]
async fn connect_makes_one_round_with_the_cluster_check_off() {
    let world = World::new(1);
    let [seed] = world.seeds([Live]);
    world
        .cluster
        .intercept::<MetadataRequest>(|_| Action::Close);
    let (result, _) = world
        .probe(&[("metadata.cluster.check.enable", "false")])
        .await;
    assert!(result.unwrap_err().to_string().contains("expects SASL"));
    assert_eq!(seed.dials(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_found_no_leader_was_not_sent() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept::<MetadataRequest>(|call| match &call.request.topics {
            Some(topics) if !topics.is_empty() => Action::Close,
            _ => Action::Pass,
        });
    let sending = client.send(Target::leader(TOPIC, 0), produce(-1, 10));
    assert!(!sending.await.unwrap_err().maybe_sent());
}
