//! Settings written for other clients.

use redial::Config;
use redial::config::removed_property;

use crate::{assert_mentions, error_of, load, value, warning_of};

#[test]
fn librdkafkas_names_give_what_javas_do() {
    let librdkafka = load(
        "metadata.broker.list=h:1
         security.protocol=sasl_ssl
         sasl.mechanisms=scram-sha-256
         sasl.username=u
         sasl.password=p
         ssl.ca.location=/ca.pem
         topic.request.required.acks=-1
         queue.buffering.max.ms=7
         compression.codec=lz4
         auto.offset.reset=smallest
         partition.assignment.strategy=sticky,roundrobin",
    );
    let java = load(
        "bootstrap.servers=h:1
         security.protocol=SASL_SSL
         sasl.mechanism=SCRAM-SHA-256
         sasl.jaas.config=ScramLoginModule required username='u' password='p';
         ssl.truststore.location=/ca.pem
         acks=all
         linger.ms=7
         compression.type=lz4
         auto.offset.reset=earliest
         partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor",
    );
    assert_eq!(librdkafka, java);
    assert_eq!(value(&java, "queue.buffering.max.ms"), "7");
}

#[test]
fn settings_that_do_not_apply_are_accepted_and_listed() {
    let config = load(
        "key.serializer=org.apache.kafka.common.serialization.StringSerializer
         schema.registry.url=http://registry.example
         socket.keepalive.enable=true
         partitioner.class=",
    );
    assert_eq!(config, Config::default());
    assert_eq!(
        config.without_effect().collect::<Vec<_>>(),
        [
            "key.serializer",
            "partitioner.class",
            "schema.registry.url",
            "socket.keepalive.enable",
        ]
    );
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    for (written, meant) in [
        ("bootstrap.server", "bootstrap.servers"),
        ("boostrap_servers", "bootstrap.servers"),
        ("brokers", "bootstrap.servers"),
        ("spring.kafka.bootstrap-servers", "bootstrap.servers"),
        ("Client.DNS.Lookup", "client.dns.lookup"),
        ("linger", "linger.ms"),
        ("transactionl.id", "transactional.id"),
        ("sasl.oauthbearer.token.fil", "sasl.oauthbearer.token.file"),
    ] {
        let suggestion = format!("did you mean {meant}?");
        assert_mentions(
            &warning_of(&format!("{written}=1")),
            &[written, "settings:1", &suggestion],
        );
    }
    assert!(warning_of("colour.of.the.shed=1").ends_with("is not a known setting"));
}

#[test]
fn a_misspelt_name_in_code_is_an_error() {
    let error = Config::default().with("lingr.ms", "1").unwrap_err();
    assert_eq!(
        error.to_string(),
        "lingr.ms: is not a known setting; did you mean linger.ms?"
    );
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    for (name, written, reason) in [
        ("sasl.mechanism", "DIGEST-MD5", "not `DIGEST-MD5`"),
        ("security.protocol", "TLS", "`SASL_SSL`"),
        ("ssl.enabled.protocols", "TLSv1.1", "`TLSv1.2`"),
        ("ssl.keystore.type", "PKCS11", "`JKS`"),
        ("ssl.crl.location", "/crl", "revocation"),
        (
            "enable.ssl.certificate.verification",
            "false",
            "always verified",
        ),
        ("sasl.login.class", "com.example.Login", "TokenProvider"),
    ] {
        assert_mentions(
            &error_of(format!("{name}={written}")),
            &[name, "settings:1", reason],
        );
    }
}

#[test]
fn what_would_be_missed_gets_a_warning() {
    assert_mentions(
        &warning_of("interceptor.classes=a"),
        &["interceptor.classes", "is ignored", "Java"],
    );
}

#[test]
fn a_removed_property_gets_a_warning_and_advice_on_migrating() {
    for (line, needs_migrating) in [
        (
            "internal.key.converter=org.apache.kafka.connect.json.JsonConverter",
            false,
        ),
        ("internal.key.converter.schemas.enable=false", false),
        ("internal.value.converter=${CONVERTER}", false),
        (
            "internal.value.converter=io.confluent.connect.avro.AvroConverter",
            true,
        ),
        ("internal.value.converter.schemas.enable=true", true),
    ] {
        let warning = warning_of(line);
        assert_mentions(&warning, &["settings:1", "removed in Kafka 3.0"]);
        assert_eq!(warning.contains("migrate"), needs_migrating, "{line}");
    }
    assert_eq!(removed_property("key.converter", "x"), None);
    assert_eq!(removed_property("internal.key.converters", "x"), None);
}

#[test]
fn a_setting_that_is_already_given_is_not_suggested() {
    for content in [
        "security.protocol=SSL\nconfluent.monitoring.interceptor.security.protocol=SSL",
        "brokers=a\nmetadata.broker.list=b",
        "security.protocol=SASL_SSL\nuser=a\nsasl.jaas.config=PlainLoginModule required username=u password=p;",
    ] {
        let warning = warning_of(content);
        assert!(warning.ends_with("is not a known setting"), "{warning}");
    }
}
