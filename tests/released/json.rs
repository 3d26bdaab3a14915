//! The fields of each `--json` output, and the exit status that goes with it.
//!
//! `tests/consumer/command.rs` compares a whole line of `consume`.

use std::fs;
use std::io::Write;
use std::process::Command;

use redial::testkit::Behavior::{Live, Refusing};
use redial::testkit::Network;
use serde_json::{Value, json};

use crate::redial;

/// The places where `actual` lacks a field or element of `released`, or has one of another type.
fn breaks(released: &Value, actual: Option<&Value>, at: &str) -> Vec<String> {
    match (released, actual) {
        (Value::Object(fields), Some(Value::Object(actual))) => fields
            .iter()
            .flat_map(|(name, it)| breaks(it, actual.get(name), &format!("{at}/{name}")))
            .collect(),
        (Value::Array(items), Some(Value::Array(actual))) => (items.iter().enumerate())
            .flat_map(|(index, it)| breaks(it, actual.get(index), &format!("{at}/{index}")))
            .collect(),
        (Value::Null, Some(Value::Null))
        | (Value::Bool(_), Some(Value::Bool(_)))
        | (Value::String(_), Some(Value::String(_))) => Vec::new(),
        (Value::Number(released), Some(Value::Number(actual)))
            if released.is_f64() || !actual.is_f64() =>
        {
            Vec::new()
        }
        _ => vec![at.to_owned()],
    }
}

/// Only the types in `released` matter. Each line of output is an element.
async fn assert_prints(mut command: Command, status: i32, released: Value) {
    let run = move || command.arg("--json").output().unwrap();
    let output = tokio::task::spawn_blocking(run).await.unwrap();
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let actual = lines.map(Result::unwrap).collect();
    assert_eq!(breaks(&released, Some(&actual), ""), [""; 0], "{output:?}");
    assert_eq!(output.status.code(), Some(status), "{output:?}");
}

/// The command, for `kafka.test`. Its time limits are far off, so a busy machine changes nothing.
fn on(network: &Network, args: &str) -> Command {
    let (port, dns) = (network.port(), network.dns().server().unwrap());
    redial(&format!(
        "-b kafka.test.:{port} -X dns.servers={dns} -X dial.stagger.ms=off -X dns.timeout.ms=60000
         -X socket.connection.setup.timeout.ms=60000 {args}"
    ))
}

#[test]
fn a_field_may_be_added_but_not_removed_or_retyped() {
    let released = json!({"a": [{"b": 0, "c": ""}], "d": null, "e": 0.5, "f": 0});
    let grown = json!({"a": [{"b": 7, "c": "x", "y": 1}, 2], "d": null, "e": 3, "f": 1, "z": 1});
    assert_eq!(breaks(&released, Some(&grown), ""), [""; 0]);
    let broken = json!({"a": [{"b": "7"}], "e": 1.5, "f": 1.5});
    assert_eq!(
        breaks(&released, Some(&broken), ""),
        ["/a/0/b", "/a/0/c", "/d", "/f"]
    );
}

#[tokio::test]
async fn probe() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(1);
    let [_, live] = network.host("kafka.test", &cluster.broker(1), [Refusing, Live]);
    let attempt = |cause| {
        json!({
            "host": "", "address": "", "outcome": "", "stage": "", "ms": 0.0, "started_ms": 0.0,
            "cause": cause,
        })
    };
    let reached = json!([{
        "ok": true, "elapsed_ms": 0.0, "cluster_id": "", "connected": "", "error": null,
        "attempts": [attempt(json!("")), attempt(json!(null))],
        "brokers": [{"id": 0, "host": "", "port": 0}],
    }]);
    assert_prints(on(&network, "probe"), 0, reached).await;

    live.set(Refusing);
    let failed = json!([{
        "ok": false, "elapsed_ms": 0.0, "cluster_id": null, "connected": null, "error": "",
        "attempts": [attempt(json!(""))], "brokers": [],
    }]);
    assert_prints(on(&network, "probe"), 1, failed).await;
}

#[tokio::test]
async fn produce() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(1);
    cluster.create_topic("t", 1);
    let (input, mut writer) = std::io::pipe().unwrap();
    write!(writer, "a\n{}\n", "b".repeat(2000)).unwrap();
    drop(writer);
    let mut command = on(&network, "produce -t t -X max.request.size=1000");
    command.stdin(input);
    let released = json!([{"partition": 0, "offset": 0}, {"error": "", "maybe_written": false}]);
    assert_prints(command, 1, released).await;
}

#[tokio::test]
async fn doctor() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(2);
    network.dns().remove(&cluster.broker(2).host());
    let address = json!({
        "address": "", "outcome": "", "stage": "",
        "stages_ms": {"tcp": 0.0, "handshake": 0.0, "metadata": 0.0},
    });
    let host = |broker, error, addresses| {
        json!({
            "host": "", "port": 0, "broker": broker, "dns_ms": 0.0, "dns_error": error,
            "addresses": addresses,
        })
    };
    let released = json!([{
        "cluster_id": "", "elapsed_ms": 0.0,
        "findings": [{"code": "", "severity": "", "message": "", "fix": "", "evidence": [""]}],
        "hosts": [
            host(json!(null), json!(null), json!([address])),
            host(json!(0), json!(null), json!([address])),
            host(json!(0), json!(""), json!([])),
        ],
    }]);
    assert_prints(on(&network, "doctor --timeout 600"), 1, released).await;
}

#[tokio::test]
async fn doctor_connect() {
    let folder = tempfile::tempdir().unwrap();
    let worker = "
        bootstrap.servers=kafka.test:9092
        group.id=a
        config.storage.topic=b
        offset.storage.topic=c
        status.storage.topic=d
        rest.advertised.host.name=${file:/host}
        rest.advertised.port=none";
    fs::write(folder.path().join("worker.properties"), worker).unwrap();
    let mut command = redial("doctor connect worker.properties");
    command.current_dir(&folder);
    let released = json!([{
        "findings": [{
            "code": "", "severity": "", "message": "", "fix": "", "file": "", "line": 0,
            "worker": "",
        }],
        "workers": [""], "notes": [""],
    }]);
    assert_prints(command, 1, released).await;
}

#[tokio::test]
async fn config() {
    let released = json!([{
        "settings": {"linger.ms": {"value": "", "origin": ""}},
        "warnings": [""], "without_effect": [""],
    }]);
    let command = redial("config -X lingr.ms=1 -X key.serializer=a");
    assert_prints(command, 0, released).await;
}
