//! What goes through unchanged, and what the proxy answers itself.

use bytes::Bytes;
use redial::consumer::{Consumer, Start};
use redial::producer::{Producer, Record};
use redial::protocol::messages::api_versions_response::ApiVersion;
use redial::protocol::messages::*;
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Destination};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_group_reads_what_a_producer_wrote_to_three_brokers() {
    for protocol in ["classic", "consumer"] {
        let rig = Rig::running(3).await;
        rig.cluster.create_topic("wide", 3);
        let settings = [("group.id", "g"), ("group.protocol", protocol)];
        let client = rig.pipes.application(&rig.net, &settings);
        let (producer, mut consumer) = (Producer::new(&client), Consumer::new(&client));
        consumer.subscribe(["wide"], Start::Beginning).unwrap();
        for partition in 0..3 {
            let value = vec![partition as u8; 500_000];
            let record = Record::to("wide").partition(partition).value(&value);
            producer.send(record).await.unwrap().await.unwrap();
            assert!(consumer.recv().await.unwrap().value() == Some(&value[..]));
        }
        consumer.close().await.unwrap();
        assert_eq!(rig.cluster.committed("g", "wide", 2), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn requests_of_every_kind_share_one_connection_and_keep_their_order() {
    let rig = Rig::running(1).await;
    let (fetches, produces) = (
        rig.cluster.spy::<FetchRequest>(),
        rig.cluster.spy::<ProduceRequest>(),
    );
    let mut peer = rig.warm().await;
    peer.send(&fetch(5000), 12).await;
    peer.send(&produce(b"one-way", None).with_acks(0), 9).await;
    peer.send(&produce(b"second", None), 9).await;
    peer.receive::<FetchRequest>(12).await.unwrap();
    peer.skip();
    let reply = peer.receive::<ProduceRequest>(9).await.unwrap();
    assert_eq!(reply.responses[0].partition_responses[0].base_offset, 1);
    let (fetches, produces) = (fetches.calls(), produces.calls());
    assert!(
        produces
            .iter()
            .all(|it| it.connection == fetches[0].connection)
    );
    assert_eq!((fetches.len(), produces[0].client_id.as_str()), (1, "app"));
}

#[tokio::test(start_paused = true)]
async fn an_api_that_the_proxy_does_not_know_passes_as_bytes_and_may_take_long() {
    let rig = Rig::new(1);
    let broker = rig.cluster.broker(1);
    let server = Destination::server(move |stream| {
        let broker = broker.clone();
        async move {
            let (near, far) = tokio::io::duplex(MIB);
            tokio::spawn(async move { broker.serve(far).await });
            let (mut proxy, mut fake) = (Peer::new(stream), Peer::new(near));
            while let Some(request) = proxy.frame().await {
                let reply = if request.starts_with(&999_i16.to_be_bytes()) {
                    sleep(ms(100_000)).await;
                    Bytes::from([&request[4..8], &request[..]].concat())
                } else {
                    fake.socket.write_u32(request.len() as u32).await.unwrap();
                    fake.socket.write_all(&request).await.unwrap();
                    fake.frame().await.unwrap()
                };
                let _ = proxy.socket.write_u32(reply.len() as u32).await;
                let _ = proxy.socket.write_all(&reply).await;
            }
        }
    });
    rig.net.host("b1.kafka.test", server, [Live]);
    rig.start(|_| {}).await;
    let mut peer = rig.warm().await;
    let request = b"\0\0\0\x10\x03\xe7\0\x2aCORR\0\x01xhello";
    peer.socket.write_all(request).await.unwrap();
    let reply = peer.frame().await.unwrap();
    assert_eq!(
        (&reply[..8], &reply[12..]),
        (&b"CORR\x03\xe7\0\x2a"[..], &request[12..])
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_apis_that_the_proxy_reads_are_capped() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    let list = |apis: &[(i16, i16, i16)]| {
        let api = |&(key, min, max): &(i16, i16, i16)| {
            let api = ApiVersion::default().with_api_key(key);
            api.with_min_version(min).with_max_version(max)
        };
        ApiVersionsResponse::default().with_api_keys(apis.iter().map(api).collect())
    };
    let offered = list(&[
        (0, 0, 99),
        (1, 4, 11),
        (2, 1, 99),
        (18, 0, 99),
        (78, 50, 99),
        (999, 0, 9),
    ]);
    rig.cluster
        .intercept_next::<ApiVersionsRequest>(Action::Reply(offered));
    let expected = list(&[(0, 0, 13), (1, 4, 11), (2, 1, 99), (18, 0, 5), (999, 0, 9)]);
    assert_eq!(
        peer.call(&ApiVersionsRequest::default(), 3).await,
        Some(expected)
    );

    peer.socket
        .write_all(b"\0\0\0\x0b\0\x12\0\x63CORR\xff\xff\0")
        .await
        .unwrap();
    assert_eq!(
        peer.frame().await.unwrap(),
        b"CORR\0\x23\0\0\0\x01\0\x12\0\0\0\x05"[..]
    );
    peer.socket
        .write_all(b"\0\0\0\x0b\0\x03\0\x63CORR\xff\xff\0")
        .await
        .unwrap();
    assert_eq!(peer.frame().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_login_and_tls_are_refused_in_their_own_words() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    let login = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
    assert_eq!(peer.call(&login, 1).await.unwrap().error_code, 34);
    assert_eq!(
        (
            peer.frame().await,
            rig.cluster.requests(ApiKey::SaslHandshake)
        ),
        (None, 0)
    );

    let (mut socket, mut answer) = (rig.dial(BOOTSTRAP_PORT).socket, Vec::new());
    socket.write_all(b"\x16\x03\x01\x02\x00\x01").await.unwrap();
    socket.read_to_end(&mut answer).await.unwrap();
    assert_eq!(answer, b"\x15\x03\x03\0\x02\x02\x28");
}

#[tokio::test(start_paused = true)]
async fn logins_are_renewed_unseen_even_under_records_that_cannot_be_repeated() {
    let rig = Rig::new(1);
    rig.cluster.require_login(|_| Ok(Some(ms(4000))));
    let mut config = rig.cluster.config();
    for (name, value) in [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "ann"),
        ("sasl.password", "secret"),
    ] {
        config.set(name, value).unwrap();
    }
    rig.start_with(&rig.net.client(config).build().unwrap(), |_| {})
        .await;
    let mut peer = rig.warm().await;
    let values = Vec::from_iter((0..3000).map(|it| it.to_string()));
    // Each burst leaves the broker with a backlog, which a new connection must not overtake.
    rig.cluster
        .intercept::<ProduceRequest>(|_| Action::Delay(ms(5)));
    for (acks, burst) in [0, 0, 0, 0, 1].into_iter().cycle().zip(values.chunks(50)) {
        for value in burst {
            peer.send(&produce(value.as_bytes(), None).with_acks(acks), 9)
                .await;
            if acks == 0 {
                peer.skip();
                sleep(ms(2)).await;
            } else {
                peer.receive::<ProduceRequest>(9).await.unwrap();
            }
        }
    }
    assert_eq!(rig.stored(), values);
    assert!(rig.cluster.requests(ApiKey::SaslAuthenticate) > 5);
    assert_eq!(rig.cluster.requests_outside_sessions(), 0);
}

#[tokio::test(start_paused = true)]
async fn records_without_acks_arrive_though_their_client_leaves_at_once() {
    let rig = Rig::running(1).await;
    let mut peer = rig.dial(BOOTSTRAP_PORT + 2);
    for value in ["a", "b", "c"] {
        peer.send(&produce(value.as_bytes(), None).with_acks(0), 9)
            .await;
    }
    drop(peer);
    sleep(ms(1000)).await;
    assert_eq!(rig.stored(), ["a", "b", "c"]);
    assert_eq!(rig.paths[0].open_connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn stopping_finishes_what_is_in_flight_and_sends_nothing_new() {
    let rig = Rig::new(1);
    let proxy = rig.start(|_| {}).await;
    let (mut busy, mut idle, mut hung) = (rig.warm().await, rig.warm().await, rig.warm().await);
    hung.send(&fetch(60_000).with_min_bytes(i32::MAX), 12).await;
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::DelayReply(ms(2000)));
    busy.send(&produce(b"first", None), 9).await;
    sleep(ms(10)).await;

    rig.stop.cancel();
    let (end, took) = timed(idle.frame()).await;
    assert!(end.is_none() && took <= ms(100) && rig.pipes.dial(BOOTSTRAP_PORT).is_err());
    busy.send(&produce(b"second", None), 9).await;
    busy.receive::<ProduceRequest>(9).await.unwrap();
    assert_eq!(busy.frame().await, None);
    assert!(timed(proxy).await.1 < ms(8000));
    assert_eq!(
        (hung.frame().await, rig.stored()),
        (None, vec!["first".into()])
    );
}
