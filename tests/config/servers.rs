//! `bootstrap.servers`, as people write it.

use redial::Config;
use redial::config::{Endpoint, SecurityProtocol};

use crate::{assert_mentions, error_of, load, try_load, value, warning_of};

#[test]
fn every_usual_form_is_read() {
    for (written, meant) in [
        ("h", "h:9092"),
        ("10.0.0.1:1", "10.0.0.1:1"),
        ("My_Host.example.:65535", "My_Host.example.:65535"),
        (":9093", "localhost:9093"),
        ("[::1]:9093", "[::1]:9093"),
        ("[::1]", "[::1]:9092"),
        ("::1", "[::1]:9092"),
        ("::1:9093", "[::1]:9093"),
        ("[fe80::1%3]:9093", "[fe80::1%3]:9093"),
        ("[::1]:1,[::2]", "[::1]:1,[::2]:9092"),
        ("a:9092, b:9092,", "a:9092,b:9092"),
        ("b,a,b", "b:9092,a:9092"),
        ("['a:9092']", "a:9092"),
        (r#"["a:1", "[::1]:2"]"#, "a:1,[::1]:2"),
        ("[a:1, b:2]", "a:1,b:2"),
        (r#""a:1,b:2""#, "a:1,b:2"),
        ("'a:1','b:2'", "a:1,b:2"),
        ("PLAINTEXT://h:1", "h:1"),
        ("kafka://h:1/", "h:1"),
    ] {
        let config = load(format!("bootstrap.servers={written}"));
        assert_eq!(value(&config, "bootstrap.servers"), meant, "{written}");
    }
}

#[test]
fn a_bad_list_names_the_setting_its_line_and_the_fault() {
    for (written, fault) in [
        ("{{ BROKERS }}", "placeholder"),
        ("${BROKERS}", "placeholder"),
        ("", "is empty"),
        (" , ", "is empty"),
        ("h:70000", "1 to 65535"),
        ("h:0", "1 to 65535"),
        ("h:+1", "1 to 65535"),
        ("h:-1", "1 to 65535"),
        ("h:", "1 to 65535"),
        ("a:1 b:2", "commas"),
        ("a:1;b:2", "commas"),
        ("(h):1", "letters, digits"),
        ("a:1:2", "letters, digits"),
        ("[::1:9092", "[::1]:9092"),
        ("user:word@h:1", "sasl.username"),
    ] {
        let error = error_of(format!("# Servers\nbootstrap.servers={written}"));
        assert_mentions(&error, &["bootstrap.servers (", "settings:2)", fault]);
    }
}

#[test]
fn a_scheme_that_contradicts_the_protocol_is_reported() {
    let servers = "bootstrap.servers=SASL_SSL://h:9092\n";
    assert_mentions(
        &warning_of(servers),
        &["says SASL_SSL://", "security.protocol is PLAINTEXT"],
    );
    assert_eq!(
        try_load(servers).unwrap().security.protocol,
        SecurityProtocol::Plaintext
    );

    let agreeing = load(format!("{servers}security.protocol=SASL_SSL"));
    assert_eq!(agreeing.bootstrap_servers, [Endpoint::new("h", 9092)]);
}

#[test]
fn a_list_has_a_limit() {
    let list = |count| (0..count).map(|n| format!("h{n},")).collect::<String>();
    assert_eq!(
        Config::new(&list(1024)).unwrap().bootstrap_servers.len(),
        1024
    );
    assert_mentions(
        &Config::new(&list(1025)).unwrap_err().to_string(),
        &["1024"],
    );
}

#[test]
fn servers_are_needed_only_once_a_client_is_built() {
    let mut config = load("client.id=x");
    assert_eq!(
        config.validate().unwrap_err().setting(),
        Some("bootstrap.servers")
    );
    config
        .bootstrap_servers
        .push(Endpoint::new("not a host", 1));
    assert_mentions(&config.validate().unwrap_err().to_string(), &["not a host"]);
    config.bootstrap_servers[0].host = "h".into();
    config.validate().unwrap();
}
