//! Versions, mismatched ports, and TLS that a program sets up itself.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redial::ErrorKind;
use redial::diagnostics::{Event, Outcome};
use redial::testkit::Behavior::{BlackHoled, Frozen, Http, Live, Mute};
use redial::testkit::Destination;
use rustls::ProtocolVersion::{TLSv1_2, TLSv1_3};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn only_the_enabled_versions_are_offered() {
    let rig = Rig::new();
    let enabled = |versions| rig.tls(&[("ssl.enabled.protocols", versions)]);
    let listener = rig.serve(rig.server());
    for (versions, chosen) in [("TLSv1.2,TLSv1.3", TLSv1_3), ("TLSv1.2", TLSv1_2)] {
        rig.connect(enabled(versions)).await.unwrap();
        assert_eq!(listener.last().version, chosen);
    }
    for (ours, theirs) in [("TLSv1.3", &TLS12), ("TLSv1.2", &TLS13)] {
        rig.serve(rig.server().only(theirs));
        let error = rig.failure(enabled(ours)).await;
        assert_says(error, &["no version of TLS in ssl.enabled.protocols"]);
    }
}

#[tokio::test(start_paused = true)]
async fn tls_to_a_plaintext_port_and_the_reverse_name_the_setting() {
    let rig = Rig::new();
    let error = rig.failure(rig.tls(&[])).await;
    assert_eq!(outcomes(error.attempts()), [Outcome::Tls]);
    assert_says(&error, &["when offered TLS", "security.protocol to PLAIN"]);
    assert_says(error, &["proxy with no backend", "max.connections.per.ip"]);

    rig.net.host("kafka.test", &rig.cluster.broker(1), [Http]);
    let error = rig.failure(rig.tls(&[])).await;
    assert_says(error, &["answered with something other than TLS"]);

    rig.serve(rig.server());
    let error = rig.failure(rig.config(&[])).await;
    assert_eq!(outcomes(error.attempts()), [Outcome::Tls]);
    assert_says(error, &["the port expects TLS", "security.protocol to SSL"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_falls_back_to_plaintext() {
    const TLS_HANDSHAKE: u8 = 0x16;
    let rig = Rig::new();
    let first_bytes = Arc::new(Mutex::new(Vec::new()));
    let seen = first_bytes.clone();
    let hangs_up = Destination::server(move |mut stream| {
        let seen = seen.clone();
        async move {
            let byte = stream.read_u8().await;
            seen.lock().extend(byte);
        }
    });
    let stranger = Server::new(Ca::new("Other CA").issue(named("broker", &HOSTS)));
    let plaintext = Destination::from(&rig.cluster.broker(1));
    rig.publish([rig.listener(stranger).destination(), hangs_up, plaintext]);

    let client = rig.net.client(rig.tls(&[])).build().unwrap();
    let error = client.metadata(["orders"]).await.unwrap_err();
    assert_eq!(outcomes(error.attempts()), [Outcome::Tls; 3]);
    let first_bytes = first_bytes.lock();
    assert!(first_bytes.len() > 10, "{} rounds", first_bytes.len());
    assert!(first_bytes.iter().all(|&byte| byte == TLS_HANDSHAKE));
    let greetings = redial::protocol::messages::ApiKey::ApiVersions;
    assert_eq!(rig.cluster.requests(greetings), 0);
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_never_ends_costs_one_stagger() {
    let rig = Rig::new();
    let listener = rig.listener(rig.server());
    (rig.net).host("kafka.test", listener.destination(), [Mute, Live]);
    let began = Instant::now();
    rig.connect(rig.tls(&[])).await.unwrap();
    assert!(began.elapsed() < Duration::from_millis(150));
}

#[tokio::test(start_paused = true)]
async fn an_encrypted_connection_fails_over_within_a_second() {
    for fault in [BlackHoled, Frozen] {
        let rig = Rig::new();
        let sasl = Sasl::require(&rig.cluster);
        let listener = rig.listener(rig.server());
        let [first, second] = rig.publish([listener.destination(), listener.destination()]);
        let config = with(rig.tls(Sasl::PLAIN), &[("security.protocol", "SASL_SSL")]);
        let client = rig.connect(config).await.unwrap();
        ask(&client, 1).await.unwrap();

        let (mut events, began) = (client.events(), Instant::now());
        first.set(fault);
        ask(&client, 1).await.unwrap();
        assert!(began.elapsed() < Duration::from_secs(1), "{fault:?}");
        let moved = |event| matches!(event, Event::FailedOver { to, .. } if to.address == second.socket_addr());
        assert!(events.drain().any(moved), "{fault:?}");
        assert_eq!(sasl.hang_ups(), 0);
    }
}

fn own_config(ca: &Ca) -> Arc<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    let root = CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap();
    roots.add(root).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}

#[tokio::test(start_paused = true)]
async fn a_programs_own_configuration_replaces_the_settings() {
    let rig = Rig::new();
    let client = |config, ca| rig.net.client(config).tls_config(own_config(ca)).connect();
    let other = Ca::new("Other CA");
    let listener = rig.serve(Server::new(other.issue(named("broker", &HOSTS))));
    client(rig.tls(&[]), &other).await.unwrap();
    assert_eq!(listener.last().sni.as_deref(), Some("kafka.test"));

    let error = client(rig.tls(&[]), &rig.ca).await.unwrap_err();
    assert_says(error, &["certificate is not accepted", "UnknownIssuer"]);

    let error = client(rig.config(&[]), &other).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_says(error, &["security.protocol asks for plaintext"]);
}

#[tokio::test(start_paused = true)]
async fn a_programs_own_provider_does_the_cryptography() {
    let rig = Rig::new();
    let listener = rig.serve(rig.server());
    let mut narrow = provider();
    (narrow.cipher_suites).retain(|suite| suite.version() == &TLS12);
    let builder = rig.net.client(rig.tls(&[])).crypto_provider(narrow.into());
    builder.connect().await.unwrap();
    assert_eq!(listener.last().version, TLSv1_2);
}

#[tokio::test(start_paused = true)]
async fn the_cheapest_key_exchange_is_offered_first() {
    let rig = Rig::new();
    let offered = Arc::new(Mutex::new(Vec::new()));
    let seen = offered.clone();
    rig.publish([Destination::server(move |stream| {
        let seen = seen.clone();
        async move {
            let start = tokio_rustls::LazyConfigAcceptor::new(Default::default(), stream);
            let start = start.await.unwrap();
            *seen.lock() = start.client_hello().named_groups().unwrap().to_vec();
        }
    })]);
    rig.failure(rig.tls(&[])).await;
    assert_eq!(offered.lock()[0], rustls::NamedGroup::X25519);
}

#[tokio::test(start_paused = true)]
async fn a_broker_too_busy_to_shake_hands_is_asked_ever_less_often() {
    let rig = Rig::new();
    let [busy] = rig.net.host("kafka.test", &rig.cluster.broker(1), [Mute]);
    let config = rig.tls(&[("request.timeout.ms", "9500")]);
    let client = rig.net.client(config).build().unwrap();
    client.metadata(["orders"]).await.unwrap_err();
    assert!((3..=5).contains(&busy.accepted()), "{}", busy.accepted());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_sni_cannot_carry_is_left_out_of_it() {
    let rig = Rig::new();
    let identity = rig.ca.issue(named("broker", &["app_kafka_1.test"]));
    let listener = rig.listener(Server::new(identity));
    let config = |host: &str, algorithm| {
        rig.net.host(host, listener.destination(), [Live]);
        rig.tls(&[
            ("bootstrap.servers", host),
            ("ssl.endpoint.identification.algorithm", algorithm),
        ])
    };
    for (host, algorithm) in [("app_kafka_1.test", "https"), ("kafka.1", "")] {
        rig.connect(config(host, algorithm)).await.unwrap();
        assert_eq!(listener.last().sni, None, "{host}");
    }
    let builder = rig.net.client(config("app_kafka_1.test", "https"));
    let own = builder.tls_config(own_config(&rig.ca));
    own.connect().await.unwrap();
    assert_eq!(listener.last().sni, None);

    let error = rig.failure(config("app_kafka_2.test", "https")).await;
    assert_says(error, &["not for app_kafka_2.test"]);
    let error = rig.failure(config("kafka.1", "https")).await;
    assert_says(error, &["kafka.1", "ssl.endpoint.identification.algorithm"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_programs_own_configuration_fails_only_its_handshake() {
    #[derive(Debug)]
    struct BrokenClock;

    impl rustls::time_provider::TimeProvider for BrokenClock {
        fn current_time(&self) -> Option<rustls::pki_types::UnixTime> {
            panic!("no clock")
        }
    }

    let rig = Rig::new();
    rig.serve(rig.server());
    let mut own = Arc::unwrap_or_clone(own_config(&rig.ca));
    own.time_provider = Arc::new(BrokenClock);
    let builder = rig.net.client(rig.tls(&[])).tls_config(own.into());
    let error = builder.build().unwrap().metadata(["orders"]).await;
    assert_says(error.unwrap_err(), &["TLS handshake panicked: no clock"]);
}

#[tokio::test(start_paused = true)]
async fn probes_and_copies_work_under_tls_and_a_login() {
    use redial::testkit::Address;
    for (fault, target) in [
        (Address::forget_flows as fn(&_), 80),
        (Address::freeze_flows, 150),
    ] {
        let rig = Rig::new();
        Sasl::require(&rig.cluster);
        let [address] = rig.publish([rig.listener(rig.server()).destination()]);
        let config = with(rig.tls(Sasl::PLAIN), &[("security.protocol", "SASL_SSL")]);
        let client = rig.connect(config).await.unwrap();
        ask(&client, 1).await.unwrap();
        fault(&address);
        let began = tokio::time::Instant::now();
        ask(&client, 1).await.unwrap();
        assert!(
            began.elapsed().as_millis() <= target,
            "{:?}",
            began.elapsed()
        );
    }
}
