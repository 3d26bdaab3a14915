//! TLS and SASL listeners. `tests/security` has the stores, and asserts the timing.

mod broker;
mod forwarded;
mod iam;
#[cfg(feature = "kerberos")]
mod kdc;
#[cfg(feature = "kerberos")]
mod kerberos;
mod oauth;
mod tokens;
mod tunnels;

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use redial::consumer::{Consumer, Start};
use redial::diagnostics::Event;
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::{Client, Config, Error, ErrorKind};
use tempfile::NamedTempFile;
use tokio::time::timeout;

use crate::paths::{freezing, outlast_probes};
use crate::proxy::Sidecar;
use crate::support::{Front, PATIENCE, eventually, java_with, kcat};
use broker::{PASSWORD, Secured, USER, store, store_text};

const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

fn tls() -> String {
    let path = store("keytool-trust.jks");
    format!("security.protocol=SSL\nssl.truststore.location={path}\n")
}

fn key_store(name: &str, password: &str) -> String {
    let path = store(name);
    format!("ssl.keystore.location={path}\nssl.keystore.password={password}\n")
}

/// SASL_SSL as Java's users write it. For OAUTHBEARER, `secret` is the path of a token.
fn sasl(mechanism: &str, secret: &str) -> String {
    let package = "org.apache.kafka.common.security";
    let credentials = format!("required \\\n  username=\"{USER}\" \\\n  password=\"{secret}\";");
    let login = match mechanism {
        "PLAIN" => format!("{package}.plain.PlainLoginModule {credentials}"),
        "OAUTHBEARER" => format!(
            "{package}.oauthbearer.OAuthBearerLoginModule required;\n\
             sasl.login.callback.handler.class={package}.oauthbearer.OAuthBearerLoginCallbackHandler\n\
             sasl.oauthbearer.token.endpoint.url=file:{secret}"
        ),
        _ => format!("{package}.scram.ScramLoginModule {credentials}"),
    };
    tls()
        + &format!(
            "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nsasl.jaas.config={login}\n"
        )
}

async fn good_login(mechanism: &str) -> String {
    match mechanism {
        "OAUTHBEARER" => sasl(mechanism, &Secured::shared().await.file("token")),
        _ => sasl(mechanism, PASSWORD),
    }
}

/// A `client.properties` for the broker behind `front`.
fn properties<const N: usize>(front: &Front<N>, settings: &str) -> NamedTempFile {
    let (server, patience) = (&front.config().bootstrap_servers[0], PATIENCE.as_millis());
    let text = format!(
        "bootstrap.servers={server}\nsocket.connection.setup.timeout.ms={patience}\n\
         socket.connection.setup.timeout.max.ms={patience}\n{settings}"
    );
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// The file's settings, and the front's DNS in place of the machine's.
fn load<const N: usize>(front: &Front<N>, file: &NamedTempFile) -> Config {
    let (mut config, dns) = (Config::from_file(file).unwrap(), front.config());
    (config.dns_resolver, config.dns_servers) = (dns.dns_resolver, dns.dns_servers);
    config.dns_timeout = PATIENCE;
    config
}

async fn connect(listener: &str, settings: &str) -> Result<(), Error> {
    let front = Secured::shared().await.kafka.front(listener, [Live]);
    let config = load(&front, &properties(&front, settings));
    Client::connect(config).await.map(drop)
}

#[track_caller]
fn assert_says(error: &Error, expected: &str) {
    assert!(error.to_string().contains(expected), "{expected}: {error}");
}

/// Writes the numbers, and expects them to be the next that are read.
async fn pass(producer: &Producer, consumer: &mut Consumer, topic: &str, numbers: Range<u32>) {
    let values: Vec<_> = numbers.map(|number| number.to_string()).collect();
    let queue = |value| producer.try_send(Record::to(topic).value(value)).unwrap();
    for delivery in Vec::from_iter(values.iter().map(queue)) {
        delivery.await.unwrap();
    }
    for value in values {
        let record = timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
        assert_eq!(record.value(), Some(value.as_bytes()));
    }
}

/// Passes records until no connection has been lost for `calm`, and gives their number. A stalled
/// machine can outlast any session, so one such stretch is all that this asks for.
async fn keep_busy(
    client: &Client,
    topic: &str,
    calm: Duration,
    mut lost_one: impl FnMut() -> bool,
) -> u32 {
    let (producer, mut consumer) = (Producer::new(client), Consumer::new(client));
    consumer.assign_topic(topic, Start::Beginning).unwrap();
    pass(&producer, &mut consumer, topic, 0..1).await;
    let (mut next, mut calm_since) = (1, Instant::now());
    let stayed_calm = async || {
        pass(&producer, &mut consumer, topic, next..next + 500).await;
        next += 500;
        if lost_one() {
            calm_since = Instant::now();
        }
        (calm_since.elapsed() > calm).then_some(next)
    };
    eventually("sessions to end unnoticed", stayed_calm).await
}

/// Tells whether `client` has lost a connection since it was last asked.
fn disconnects(client: &Client) -> impl FnMut() -> bool + use<> {
    let mut events = client.events();
    move || {
        events
            .drain()
            .filter(|it| matches!(it, Event::Disconnected(_)))
            .count()
            > 0
    }
}

/// Produces and consumes past a dead first address, a dying one and hung flows. Gives the file that did.
async fn survive(listener: &str, topic: &str, settings: &str) -> NamedTempFile {
    let kafka = &Secured::shared().await.kafka;
    kafka.create_topic(topic, 1).await;
    let front = kafka.front(listener, [BlackHoled, Live, Refusing]);
    let [dead, first, second] = front.addresses(1);
    let group = format!("group.id={topic}\nenable.auto.commit=false\nauto.offset.reset=earliest\n");
    let file = properties(&front, &(group + settings));
    let config = load(&front, &file);
    assert_eq!(config.warnings(), []);

    let client = Client::new(config).unwrap();
    let mut events = client.events();
    let (producer, mut consumer) = (Producer::new(&client), Consumer::new(&client));
    consumer.subscribe([topic], Start::Stored).unwrap();
    pass(&producer, &mut consumer, topic, 0..100).await;
    let first_dial = events.drain().find_map(|event| match event {
        Event::Connected { peer, attempts, .. } => Some((attempts[0].address, peer.address)),
        _ => None,
    });
    let expected = (Some(dead.socket_addr()), first.socket_addr());
    assert_eq!(first_dial, Some(expected));

    second.set(Live);
    first.set(BlackHoled);
    pass(&producer, &mut consumer, topic, 100..150).await;
    let moved = (first.socket_addr(), second.socket_addr());
    assert!(events.drain().any(|event| {
        matches!(event, Event::FailedOver { from, to, .. } if (from.address, to.address) == moved)
    }));
    second.freeze_flows();
    pass(&producer, &mut consumer, topic, 150..200).await;
    consumer.close().await.unwrap();
    file
}

/// After [`survive`], the proxy and Java's console consumer each read the records with that file.
async fn survive_beside_java(listener: &str, topic: &str, settings: &str) {
    let file = survive(listener, topic, settings).await;
    let secured = Secured::shared().await;
    let expected: String = (0..200).map(|number| format!("{number}\n")).collect();
    let front = secured.kafka.front(listener, [Live]);
    let proxy = Sidecar::start(&front.config(), &["-F", file.path().to_str().unwrap()]).await;
    let plain = kcat(&proxy.servers).args(["-C", "-eq", "-m", "180", "-t", topic]);
    assert_eq!(plain.run().await, expected);

    let server = format!(
        "b1.kafka.test:{}",
        secured.kafka.address(1, listener).port()
    );
    let class = "org.apache.kafka.tools.consumer.ConsoleConsumer";
    let consumer = java_with(&[tokens::allow(&secured.file("token"))], class)
        .args(["--bootstrap-server", &server, "--topic", topic])
        .args(["--command-config", file.path().to_str().unwrap()])
        .args(["--max-messages", "200"]);
    // It exits 0 even when it fails, so its log has to outlive the assertion.
    let mut consumer = consumer.spawn();
    consumer.wait().await;
    let output = consumer.stdout();
    assert!(output.ends_with(&expected), "{topic}: {output}");
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn tls_survives_with_javas_file() {
    survive_beside_java("TLS", "security-tls", &tls()).await;
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn mutual_tls_survives_with_stores_by_keytool() {
    let settings = format!(
        "security.protocol=SSL\nssl.truststore.location={}\n\
         ssl.truststore.password=store-secret\n{}ssl.key.password=key-secret\n",
        store("keytool-trust-pkcs12.jks"),
        key_store("keytool-client.jks", "store-secret"),
    );
    survive_beside_java("MUTUAL", "security-keytool", &settings).await;
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn mutual_tls_survives_with_stores_by_openssl() {
    let trust = format!(
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location={}\n",
        store("ca.pem")
    );
    let archive = key_store("openssl-client.p12", "store-secret") + "ssl.keystore.type=PKCS12\n";
    // Without the `\n`, Java would not read both certificates of the chain.
    let inline = |name| store_text(name).trim().replace('\n', "\\n\\\n  ");
    let pem = format!(
        "ssl.keystore.type=PEM\nssl.keystore.certificate.chain={}\nssl.keystore.key={}\n\
         ssl.key.password=key-secret\n",
        inline("chain.pem"),
        inline("key-3des.pem")
    );
    for (topic, identity) in [("security-p12", archive), ("security-pem", pem)] {
        survive_beside_java("MUTUAL", topic, &format!("{trust}{identity}")).await;
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn each_mechanism_survives_with_javas_file() {
    for mechanism in MECHANISMS {
        let (topic, settings) = (format!("security-{mechanism}"), good_login(mechanism).await);
        if mechanism == "OAUTHBEARER" && !tokens::are_signed() {
            // Java's client reads only signed tokens from a file.
            survive("LOGIN", &topic, &settings).await;
        } else {
            survive_beside_java("LOGIN", &topic, &settings).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_session_is_renewed_before_the_broker_ends_it() {
    let (kafka, topic) = (&Secured::shared().await.kafka, "security-renewal");
    kafka.create_topic(topic, 1).await;
    let front = kafka.front("BRIEF", [Live]);
    let file = properties(&front, &good_login("PLAIN").await);
    let client = Client::new(load(&front, &file)).unwrap();
    let calm = broker::BRIEF_SESSION * 3 / 2;
    keep_busy(&client, topic, calm, disconnects(&client)).await;
    assert!(front.addresses(1)[0].accepted() > front.addresses(1)[0].open_connections());
}

mod every_version {
    use super::*;

    const VERSIONS: [&str; 2] = [
        "ssl.enabled.protocols=TLSv1.2\n",
        "ssl.enabled.protocols=TLSv1.3\n",
    ];

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn every_kind_of_key_is_accepted_in_each_version_of_tls() {
        for version in VERSIONS {
            for (name, password) in [
                ("keytool-client.p12", "store-secret"),
                ("keytool-ec.p12", "store-secret"),
                ("keytool-two-keys.jks", "sécrèt"),
                ("openssl-legacy.p12", "store-secret"),
                ("version1.pem", ""),
            ] {
                let settings = tls() + version + &key_store(name, password);
                let connected = connect("MUTUAL", &settings).await;
                connected.unwrap_or_else(|error| panic!("{name}, {version}: {error}"));
            }
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn probes_leave_the_frames_whole_under_tls_and_sasl() {
        let front = Secured::shared().await.kafka.front("LOGIN", [Live]);
        let file = properties(&front, &sasl("SCRAM-SHA-256", PASSWORD));
        let client = Client::new(load(&front, &file)).unwrap();
        outlast_probes(&client, freezing(&front.addresses(1)[0])).await;
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_missing_or_untrusted_client_certificate_is_named() {
        let stranger = rcgen::generate_simple_self_signed(["app.test".to_owned()]).unwrap();
        let pem = stranger.signing_key.serialize_pem() + &stranger.cert.pem();
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, pem).unwrap();
        let untrusted = format!("ssl.keystore.location={}\n", file.path().display());
        for version in VERSIONS {
            for (identity, expected) in [
                ("", "wants a client certificate"),
                (&untrusted, "the broker's trust store has its issuer"),
            ] {
                let refused = connect("MUTUAL", &(tls() + version + identity)).await;
                assert_says(&refused.unwrap_err(), expected);
            }
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn each_mechanism_takes_the_right_secret_and_refuses_another_once() {
        let secured = Secured::shared().await;
        for mechanism in MECHANISMS {
            let connected = connect("LOGIN", &good_login(mechanism).await).await;
            connected.unwrap_or_else(|error| panic!("{mechanism}: {error}"));

            let secret = match mechanism {
                "OAUTHBEARER" => secured.file("expired-token"),
                _ => "battery-staple".to_owned(),
            };
            let error = connect("LOGIN", &sasl(mechanism, &secret)).await;
            let error = error.expect_err(mechanism);
            assert_eq!((error.kind(), error.attempts().len()), (ErrorKind::Auth, 1));
            assert_says(&error, mechanism);
            assert!(!format!("{error:?}").contains("battery"));
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn each_mismatch_names_the_setting_to_change() {
        let (plain, scram) = (good_login("PLAIN").await, good_login("SCRAM-SHA-512").await);
        for (listener, settings, expected) in [
            ("TLS", "", "the port expects TLS"),
            ("NAMED", &tls(), "security.protocol to PLAINTEXT"),
            ("LOGIN", &tls(), "expects SASL: check security.protocol"),
            ("TLS", &plain, "does not use SASL: check security.protocol"),
            ("BRIEF", &scram, "[PLAIN]; check sasl.mechanism"),
        ] {
            assert_says(&connect(listener, settings).await.unwrap_err(), expected);
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_name_that_sni_cannot_carry_gets_through_the_handshake() {
    let front = Secured::shared().await.kafka.front("TLS", [Live]);
    let address = front.addresses(1)[0].socket_addr();
    for host in ["app_kafka_1.test", "kafka.1"] {
        front.network().dns().set(host, [address.ip()]);
        let settings = format!(
            "{}ssl.endpoint.identification.algorithm=\nbootstrap.servers={host}:{}\n",
            tls(),
            address.port()
        );
        let config = load(&front, &properties(&front, &settings));
        Client::connect(config).await.unwrap();
    }
}
