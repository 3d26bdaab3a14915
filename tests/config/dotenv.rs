//! `.env` files, and the names of variables.

use redial::config::syntax::{parse_dotenv, property_name};

use crate::{assert_mentions, credentials, error_of, load, value, warning_of};

#[test]
fn underscores_stand_for_dots_dashes_and_themselves() {
    for (variable, prefix, name) in [
        (
            "KAFKA_CLIENT_DNS_LOOKUP",
            "KAFKA_",
            Some("client.dns.lookup"),
        ),
        ("KAFKA_A__B___C_D", "KAFKA_", Some("a-b_c.d")),
        ("KAFKA_ACKS", "KAFKA", Some("acks")),
        ("ACKS", "", Some("acks")),
        ("KAFKAESQUE_ACKS", "KAFKA", None),
        ("KAFKA_", "KAFKA_", None),
        ("OTHER_ACKS", "KAFKA_", None),
    ] {
        assert_eq!(
            property_name(variable, prefix).as_deref(),
            name,
            "{variable}"
        );
    }
}

#[test]
fn values_are_read_as_shells_and_compose_write_them() {
    for (written, meant) in [
        ("A=b", "b"),
        ("export A = b ", "b"),
        ("A=", ""),
        ("A: b:1=c", "b:1=c"),
        ("A=b: c", "b: c"),
        ("A=b # comment", "b"),
        ("A=b#c", "b#c"),
        ("A=\"b # c\" # comment", "b # c"),
        (r#"A="b\n\"c\"\\""#, "b\n\"c\"\\"),
        (r"A='b\n$C'", r"b\n$C"),
        ("A=\"b\r\nc\"\r\n", "b\nc"),
        ("A=$B", "$B"),
        ("# comment\nPASSED_ON\nA=b", "b"),
    ] {
        let entries = parse_dotenv(written).unwrap();
        let pairs: Vec<_> = entries
            .iter()
            .map(|entry| (&*entry.key, &*entry.value))
            .collect();
        assert_eq!(pairs, [("A", meant)], "{written:?}");
    }
}

#[test]
fn a_malformed_line_is_an_error_with_its_number() {
    assert_mentions(&error_of("KAFKA_CLIENT_ID:=a"), &["NAME=value"]);
    assert_mentions(
        &error_of("KAFKA_ACKS=1\nKAFKA_CLIENT_ID=\"a\nB=c"),
        &["settings:2", "quote"],
    );
    assert_mentions(
        &error_of("KAFKA_ACKS=1\n\nsome words"),
        &["settings:3", "NAME=value"],
    );
}

#[test]
fn a_jaas_line_survives_each_way_of_quoting_it() {
    for written in [
        r#"PlainLoginModule required username="u" password="p #1";"#,
        r#"'PlainLoginModule required username="u" password="p #1";'"#,
        r#""PlainLoginModule required username=\"u\" password=\"p #1\";""#,
        r#""PlainLoginModule required username="u" password="p #1";""#,
    ] {
        let config = load(format!(
            "KAFKA_SECURITY_PROTOCOL=SASL_SSL\nKAFKA_SASL_JAAS_CONFIG={written}"
        ));
        assert_eq!(credentials(&config), ("u", "p #1"), "{written}");
    }
}

#[test]
fn the_prefix_is_the_one_that_gives_the_servers() {
    let config = load("DATABASE_URL=x\nAPP_BOOTSTRAP_SERVERS=h\nAPP_ACKS=1\nKAFKA_ACKS=0");
    assert_eq!(value(&config, "bootstrap.servers"), "h:9092");
    assert_eq!(value(&config, "acks"), "1");
    assert_mentions(
        &warning_of("APP_ACKS=1"),
        &["no setting that starts with KAFKA_"],
    );
}

#[test]
fn variables_of_kubernetes_and_of_kafkas_scripts_are_ignored() {
    let config = load(
        "KAFKA_PORT=tcp://10.0.0.1:9092
         KAFKA_PORT_9092_TCP_ADDR=10.0.0.1
         KAFKA_SERVICE_HOST=10.0.0.1
         KAFKA_UI_SERVICE_PORT_HTTP=80
         KAFKA_HEAP_OPTS=-Xmx1G
         KAFKA_ACKS=1",
    );
    assert_eq!(config, redial::Config::default().with("acks", "1").unwrap());
}

#[test]
fn the_underscores_of_kafkas_image_count_where_only_they_give_a_known_name() {
    for (variable, name) in [
        ("KAFKA_LOG___LEVEL", "log_level"),
        ("KAFKA_LOG__LEVEL", "log_level"),
        ("KAFKA_PRODUCER_A__B", "producer.a-b"),
        (
            "KAFKA_LISTENER_NAME_SASL__SSL_X",
            "listener.name.sasl_ssl.x",
        ),
        ("KAFKA_LISTENER_NAME_MY__OWN_X", "listener.name.my-own.x"),
    ] {
        assert_eq!(property_name(variable, "KAFKA_").unwrap(), name);
    }
    let config = load("KAFKA_ENABLED__EVENTS=0");
    assert!(config.without_effect().eq(["enabled_events"]));
}

#[test]
fn the_suggestion_for_a_variable_is_a_variable() {
    for (content, meant) in [
        ("KAFKA_BROKERS=a:9092\nDB_HOST=b", "KAFKA_BOOTSTRAP_SERVERS"),
        ("APP_BOOTSTRAP_SERVERS=a\nAPP_LINGER=1", "APP_LINGER_MS"),
        ("KAFKA_LOG_LEVEL=1", "KAFKA_LOG___LEVEL"),
    ] {
        assert_mentions(&warning_of(content), &[&format!("did you mean {meant}?")]);
    }
}
