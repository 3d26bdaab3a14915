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
