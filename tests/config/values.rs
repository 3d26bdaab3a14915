//! Values, their bounds, and where each came from.

use std::time::Duration;

use redial::Config;
use redial::config::{DnsLookup, Loader, Origin};

use crate::{assert_mentions, error_of, load, value};

#[test]
fn names_set_the_typed_fields() {
    let config =
        load("client.dns.lookup=default\ndial.stagger.ms=off\nlinger.ms=0.5\ncheck.crcs=FALSE");
    assert_eq!(config.client_dns_lookup, DnsLookup::FirstOnly);
    assert_eq!(config.dial_stagger, None);
    assert_eq!(config.producer.linger, Duration::from_micros(500));
    assert!(!config.consumer.check_crcs);
}

#[test]
fn values_are_shown_in_one_spelling() {
    for (name, written, shown) in [
        ("linger.ms", "\"20\"", "20"),
        ("linger.ms", "0.125", "0.125"),
        ("max.block.ms", "9223372036854775807", "2147483647"),
        ("message.timeout.ms", "0", "2147483647"),
        ("topic.metadata.refresh.interval.ms", "-1", "2147483647"),
        ("connections.max.idle.ms", "0", "-1"),
        (
            "dns.servers",
            "127.0.0.1, [::1]:5353, ::1",
            "127.0.0.1:53,[::1]:5353,[::1]:53",
        ),
        ("ssl.enabled.protocols", "TLSv1.2,TLSv1.1,TLSv1", "TLSv1.2"),
        (
            "sasl.oauthbearer.token.endpoint.url",
            "file:///run/token",
            "/run/token",
        ),
    ] {
        assert_eq!(
            value(&load(format!("{name}={written}")), name),
            shown,
            "{name}"
        );
    }
}

#[test]
fn a_bad_value_says_what_is_accepted() {
    for (name, written, accepted) in [
        (
            "client.dns.lookup",
            "all",
            "`use_all_dns_ips`, `default` or",
        ),
        ("request.timeout.ms", "30s", "milliseconds from 1"),
        ("request.timeout.ms", "30.000", "milliseconds from 1"),
        ("request.timeout.ms", "1.5e3", "milliseconds from 1"),
        ("request.timeout.ms", "1.0000005s", "milliseconds from 1"),
        ("request.timeout.ms", "0", "milliseconds from 1"),
        ("request.timeout.ms", "", "not an empty value"),
        ("linger.ms", "-0.5", "milliseconds from 0"),
        ("dial.stagger.ms", "never", "or `off`"),
        ("batch.size", "2147483648", "0 to 2147483647"),
        ("check.crcs", "maybe", "`true` or `false`"),
        ("dns.servers", "ns.example", "`ip:port`"),
    ] {
        assert_mentions(
            &error_of(format!("{name}={written}")),
            &[name, "settings:1", accepted],
        );
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    for (content, blamed, other) in [
        (
            "acks=1\nenable.idempotence=true",
            "enable.idempotence (",
            "acks=all",
        ),
        (
            "retries=0\nenable.idempotence=true",
            "enable.idempotence (",
            "retries",
        ),
        ("linger.ms=120000", "linger.ms (", "delivery.timeout.ms"),
        (
            "session.timeout.ms=3000",
            "session.timeout.ms (",
            "heartbeat.interval.ms",
        ),
    ] {
        assert_mentions(&error_of(content), &[blamed, other]);
    }
    assert_eq!(value(&load("acks=1"), "enable.idempotence"), "false");
}

#[test]
fn a_field_that_is_assigned_directly_is_checked_and_has_its_origin() {
    let mut config = load("bootstrap.servers=h\nrequest.timeout.ms=5");
    let origin = |config: &Config, name| config.get(name).unwrap().origin;
    assert!(matches!(
        origin(&config, "request.timeout.ms"),
        Origin::File { line: 2, .. }
    ));
    assert_eq!(origin(&config, "acks"), Origin::Default);

    config.request_timeout = Duration::MAX;
    assert_eq!(origin(&config, "request.timeout.ms"), Origin::Code);
    let error = config.validate().unwrap_err();
    assert_eq!(
        (error.setting(), error.origin()),
        (Some("request.timeout.ms"), None)
    );
}

#[test]
fn a_value_that_is_replaced_is_never_parsed() {
    let config = Loader::new()
        .property("metadata.broker.list", "{{ BROKERS }}", Origin::Code)
        .property("transactional.id", "t", Origin::Code)
        .property("bootstrap.servers", "h", Origin::Code)
        .property("transactional.id", "", Origin::Code)
        .load();
    assert_eq!(config, Config::new("h"));
}

#[test]
fn every_default_can_be_written_back_under_each_name() {
    let defaults = Config::new("h").unwrap();
    for setting in defaults.settings() {
        for name in setting.aliases.iter().chain([&setting.name]) {
            assert_eq!(defaults.get(name).unwrap().name, setting.name);
            let config = defaults.clone().with(name, &setting.value).unwrap();
            assert_eq!(value(&config, name), setting.value);
        }
    }
}

#[test]
fn no_two_numeric_settings_share_a_field() {
    let defaults = Config::default();
    let numeric = defaults
        .settings()
        .filter(|setting| setting.accepts.contains(" from "));
    for setting in numeric.filter(|setting| !setting.accepts.contains("PEM")) {
        let config = defaults.clone().with(setting.name, "77").unwrap();
        let changed = config.settings().filter(|setting| setting.value == "77");
        assert_eq!(
            changed.map(|setting| setting.name).collect::<Vec<_>>(),
            [setting.name]
        );
    }
}
