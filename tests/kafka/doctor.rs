//! The doctor, against listeners that are set up wrongly.

use rcgen::generate_simple_self_signed;
use redial::Config;
use redial::config::Material;
use redial::doctor::{Code, Doctor, Report};
use redial::testkit::Behavior::Live;
use redial::testkit::Network;

use crate::support::{Builder, Kafka, Listener, PATIENCE};

const LOGIN: &str =
    r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="hunter2";"#;

async fn check(mut config: Config) -> Report {
    config.dns_timeout = PATIENCE;
    config.socket_connection_setup_timeout = PATIENCE;
    config.socket_connection_setup_timeout_max = PATIENCE;
    Doctor::new(config)
        .time_limit(PATIENCE)
        .run()
        .await
        .unwrap()
}

#[track_caller]
fn assert_finds(report: &Report, expected: &[Code], advice: &str) {
    let codes: Vec<_> = report.findings.iter().map(|finding| finding.code).collect();
    assert_eq!(codes, expected, "{:#?}", report.findings);
    let first = report
        .findings
        .first()
        .map(|it| format!("{} {}", it.message, it.fix));
    assert!(
        first.is_none_or(|text| text.contains(advice)),
        "{:#?}",
        report.findings
    );
}

/// Adds a listener for each protocol, and gives the certificate that they present.
fn with_every_protocol(builder: Builder) -> (Builder, Material) {
    let identity = generate_simple_self_signed(["b1.kafka.test".to_owned()]).unwrap();
    let certificate = identity.cert.pem();
    let builder = builder
        .listener(Listener::new("TLS", "SSL"))
        .listener(Listener::new("MUTUAL", "SSL"))
        .listener(Listener::new("LOGIN", "SASL_PLAINTEXT"))
        .listener(Listener::new("BOTH", "SASL_SSL"))
        .property("ssl.keystore.type", "PEM")
        .property("ssl.keystore.key", identity.signing_key.serialize_pem())
        .property("ssl.keystore.certificate.chain", &certificate)
        .property("listener.name.mutual.ssl.client.auth", "required")
        .property("sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.login.plain.sasl.jaas.config", LOGIN)
        .property("listener.name.both.plain.sasl.jaas.config", LOGIN);
    (builder, Material::Inline(certificate.into()))
}

fn secured(config: Config, protocol: &str, password: &str, trusted: &Material) -> Config {
    let mut config = config.with("security.protocol", protocol).unwrap();
    if config.security.protocol.uses_tls() {
        config.security.ssl_truststore = Some(trusted.clone());
    }
    if config.security.protocol.uses_sasl() {
        config.security.sasl_username = Some("ann".into());
        config.security.sasl_password = Some(password.into());
    }
    config
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn each_mismatch_of_protocols_is_named() {
        let (builder, trusted) = with_every_protocol(Kafka::builder());
        let kafka = builder.start().await;
        for (listener, protocol, password, expected, advice) in [
            ("NAMED", "PLAINTEXT", "", None, ""),
            ("TLS", "SSL", "", None, ""),
            ("LOGIN", "SASL_PLAINTEXT", "hunter2", None, ""),
            ("BOTH", "SASL_SSL", "hunter2", None, ""),
            ("TLS", "PLAINTEXT", "", Some(Code::TlsRequired), "=SSL"),
            (
                "BOTH",
                "SASL_PLAINTEXT",
                "hunter2",
                Some(Code::TlsRequired),
                "=SASL_SSL",
            ),
            ("NAMED", "SSL", "", Some(Code::TlsUnexpected), "=PLAINTEXT"),
            (
                "LOGIN",
                "SSL",
                "",
                Some(Code::TlsUnexpected),
                "=SASL_PLAINTEXT",
            ),
            (
                "MUTUAL",
                "SSL",
                "",
                Some(Code::TlsCertificate),
                "ssl.keystore",
            ),
            (
                "LOGIN",
                "PLAINTEXT",
                "",
                Some(Code::SaslRequired),
                "=SASL_PLAINTEXT",
            ),
            ("BOTH", "SSL", "", Some(Code::SaslRequired), "=SASL_SSL"),
            (
                "NAMED",
                "SASL_PLAINTEXT",
                "hunter2",
                Some(Code::SaslUnexpected),
                "=PLAINTEXT",
            ),
            (
                "LOGIN",
                "SASL_PLAINTEXT",
                "wrong",
                Some(Code::SaslRejected),
                "PLAIN",
            ),
        ] {
            println!("{protocol} to {listener}");
            let front = kafka.front(listener, [Live]);
            let report = check(secured(front.config(), protocol, password, &trusted)).await;
            assert_finds(&report, expected.as_slice(), advice);
        }

        let front = kafka.front("TLS", [Live]);
        let (uncertified_name, _) = front.bootstrap(&kafka, [Live]);
        let report = check(secured(uncertified_name, "SSL", "", &trusted)).await;
        assert_finds(&report, &[Code::TlsCertificate], "b1.kafka.test");
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn mistakes_in_advertised_listeners_are_named() {
        let network = Network::loopback().unwrap();
        // As in a container whose port is published under another number.
        let inside = format!("localhost:{}", network.spare_port());
        let kafka = Kafka::builder()
            .listener(Listener::new("CONTAINER", "PLAINTEXT").advertise("3f9c2a1b7d44:{port}"))
            .listener(Listener::new("INSIDE", "PLAINTEXT").advertise(&inside))
            .listener(Listener::new("LOCAL", "PLAINTEXT").advertise("localhost:{port}"))
            .start()
            .await;
        let through = |listener| {
            network.host("kafka.test", kafka.address(1, listener), [Live]);
            check(network.config("kafka.test"))
        };
        assert_finds(
            &through("CONTAINER").await,
            &[Code::AdvertisedUnresolvable],
            "advertised.listeners",
        );
        let loopback = [Code::AdvertisedLoopback];
        assert_finds(&through("INSIDE").await, &loopback, "advertised.listeners");
        let local = format!("localhost:{}", kafka.address(1, "LOCAL").port());
        assert_finds(&check(network.config(&local)).await, &[], "");

        let other = Kafka::shared().await;
        let both = network.config(&format!("{},{}", kafka.direct(), other.direct()));
        assert_finds(
            &check(both).await,
            &[Code::ClusterMismatch],
            &other.cluster_id().await,
        );
    }
}

/// With ZooKeeper, a broker refuses to start on an endpoint that another has registered.
mod since_3 {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn three_brokers_on_one_endpoint_are_named() {
        let network = Network::loopback().unwrap();
        let balancer = Listener::new("BALANCED", "PLAINTEXT")
            .advertise(&format!("kafka.test:{}", network.port()));
        let kafka = Kafka::builder().brokers(3).listener(balancer).start().await;
        network.host("kafka.test", kafka.address(1, "BALANCED"), [Live]);
        let mut report = check(network.config("kafka.test")).await;
        // Only a broker that can be asked who it is adds this.
        report
            .findings
            .retain(|finding| finding.code != Code::BrokerMismatch);
        assert_finds(&report, &[Code::AdvertisedDuplicate], "brokers 1, 2, 3");

        let front = kafka.front("NAMED", [Live, Live]);
        assert_finds(&check(front.config()).await, &[], "");
    }
}
