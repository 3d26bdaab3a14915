//! Removed properties, and security settings that tasks don't get.

use super::*;

const NOT_INHERITED: &str = "error connect-security-not-inherited";
const HALF_INHERITED: &str = "warning connect-security-not-inherited";

#[test]
fn internal_converters_are_gone() {
    let json = "internal.key.converter=org.apache.kafka.connect.json.JsonConverter\ninternal.key.converter.schemas.enable=false";
    assert!(
        !workers(&[json])
            .finds(&[REMOVED, REMOVED])
            .stdout
            .contains("migrate")
    );
    for other in [
        "internal.value.converter=io.confluent.connect.avro.AvroConverter",
        "internal.value.converter.schemas.enable=true",
    ] {
        workers(&[other]).finds(&[REMOVED]).says("migrate");
    }
    workers(&["key.converter=x\ninternal.key.converters=x\n#internal.key.converter=x"]).finds(&[]);
}

#[test]
fn the_default_dns_lookup_is_gone() {
    workers(&["client.dns.lookup=default\nconsumer.client.dns.lookup=default"])
        .finds(&[REMOVED, REMOVED]);
    workers(&["client.dns.lookup=use_all_dns_ips"]).finds(&[]);
}

fn sasl(prefix: &str) -> String {
    format!(
        "{prefix}security.protocol=SASL_SSL\n{prefix}sasl.mechanism=PLAIN\n{prefix}sasl.jaas.config=M required password=\"hunter2\";\n"
    )
}

#[test]
fn tasks_do_not_inherit_security() {
    let run = workers(&[&sasl("")]);
    run.finds(&[NOT_INHERITED])
        .says("producer.sasl.jaas.config")
        .says("consumer.security.protocol");
    assert!(!format!("{run:?}").contains("hunter2"));
    workers(&[&["", "producer.", "consumer."].map(sasl).concat()]).finds(&[]);
    workers(&["security.protocol=PLAINTEXT\nsasl.mechanism=PLAIN"]).finds(&[]);
}

#[test]
fn half_a_security_setup_is_a_warning() {
    let producer_only = ["", "producer."].map(sasl).concat();
    workers(&[&producer_only])
        .finds(&[HALF_INHERITED])
        .says("sink tasks");
    workers(&[&format!(
        "{producer_only}consumer.security.protocol=SASL_SSL"
    )])
    .finds(&[HALF_INHERITED]);
    workers(&[&format!(
        "{producer_only}consumer.bootstrap.servers=open:9092"
    )])
    .finds(&[]);
}

#[test]
fn a_value_that_makes_no_sense_is_not_passed_over() {
    for line in [
        "security.protocol=TLS",
        "config.storage.topic=ｃonfigs",
        "rest.advertised.host.name=w:8083",
        "rest.advertised.host.name=w # mine",
        "rest.advertised.port=http",
    ] {
        workers(&[line]).finds(&["error connect-invalid-value"]);
    }
    workers(&["security.protocol=plaintext\nrest.advertised.host.name=fd00::1\nrest.advertised.port=${env:PORT}"]).finds(&[]);
}

#[test]
fn tasks_need_the_workers_protocol_on_the_same_servers() {
    let using = |worker, producer, consumer, rest| {
        workers(&[&format!(
            "security.protocol={worker}\nproducer.security.protocol={producer}\nconsumer.security.protocol={consumer}\n{rest}"
        )])
    };
    using("SASL_SSL", "SSL", "SASL_PLAINTEXT", "")
        .finds(&[NOT_INHERITED])
        .says("producer.security.protocol is `SSL` and consumer.security.protocol is `SASL_PLAINTEXT`");
    using("SASL_SSL", "SSL", "SASL_SSL", "")
        .finds(&[HALF_INHERITED])
        .says("source tasks");
    using("", "SSL", "SSL", "")
        .finds(&[NOT_INHERITED])
        .says("uses PLAINTEXT");
    using("SASL_SSL", "sasl_ssl", "${env:P}", "").finds(&[]);
    using(
        "SASL_SSL",
        "SSL",
        "SASL_SSL",
        "producer.bootstrap.servers=k1:9094",
    )
    .finds(&[]);
}

#[test]
fn quotes_are_part_of_a_value_unless_the_format_removes_them() {
    let invalid = ["error connect-invalid-value"];
    for line in [
        "config.storage.topic=\"c\"",
        "rest.advertised.host.name='w1'",
        "bootstrap.servers=\"k:9092\"",
    ] {
        workers(&[line])
            .finds(&invalid)
            .says("Leave out the quotes");
    }
    let check = |name, text| Folder::new().file(name, text).connect(name);
    check(
        "c.yml",
        "services:\n w:\n  environment:\n  - CONNECT_CONFIG_STORAGE_TOPIC=\"c\"",
    )
    .finds(&invalid);
    check(
        "c.yml",
        "services:\n w:\n  environment:\n   CONNECT_CONFIG_STORAGE_TOPIC: \"c\"",
    )
    .finds(&[]);
    check("w.env", "CONNECT_CONFIG_STORAGE_TOPIC=\"c\"").finds(&[]);
}
