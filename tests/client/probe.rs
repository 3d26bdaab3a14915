//! `redial probe`, against the test kit.

use redial::testkit::Behavior::{BlackHoled, Http, Live, Refusing};
use redial::testkit::Network;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::World;

/// The exit status, stdout and stderr.
async fn probe(world: &World, args: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_redial"))
        .args(["probe", "-b", &format!("kafka.test:{}", world.net.port())])
        .args([
            "-X",
            &format!("dns.servers={}", world.net.dns().server().unwrap()),
        ])
        .args(args)
        .output()
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn world() -> World {
    World::on(Network::loopback().unwrap(), 1)
}

#[tokio::test]
async fn json_has_the_attempts_in_order_and_the_brokers() {
    let world = world();
    let [dark, live] = world.seeds([BlackHoled, Live]);
    let (status, stdout, _) = probe(&world, &["--json"]).await;
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (status, &report["ok"], &report["cluster_id"]),
        (0, &json!(true), &json!(world.cluster.id()))
    );
    assert_eq!(report["connected"], json!(live.socket_addr()));
    assert_eq!(
        report["brokers"],
        json!([{ "id": 1, "host": "b1.kafka.test", "port": world.net.port() }])
    );
    let first = &report["attempts"][0];
    assert_eq!(
        json!([
            first["host"],
            first["address"],
            first["outcome"],
            first["stage"]
        ]),
        json!(["kafka.test", dark.socket_addr(), "outrun", "tcp"])
    );
    assert!(
        first["ms"].as_f64() >= Some(100.0)
            && report["elapsed_ms"].as_f64() >= first["ms"].as_f64()
    );
    assert_eq!(report["attempts"][1]["outcome"], "connected");
}

#[tokio::test]
async fn default_mode_fails_on_the_same_records() {
    let world = world();
    world.seeds([Refusing, Live]);
    let (status, stdout, _) = probe(&world, &[]).await;
    assert!(
        status == 0 && stdout.contains("refused") && stdout.contains("broker 1"),
        "{stdout}"
    );
    assert_eq!(
        probe(&world, &["-X", "client.dns.lookup=default"]).await.0,
        1
    );
}

#[tokio::test]
async fn with_every_address_dead_it_lists_each_with_its_cause() {
    let world = world();
    let [refusing, web] = world.seeds([Refusing, Http]);
    let (status, stdout, stderr) = probe(&world, &["--json"]).await;
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (status, &report["ok"], &report["connected"]),
        (1, &json!(false), &Value::Null)
    );
    for (address, cause) in [(refusing, "refused"), (web, "a web server")] {
        let ip = format!("{}:", address.ip());
        assert!(
            stderr
                .lines()
                .any(|line| line.contains(&ip) && line.contains(cause)),
            "{stderr}"
        );
    }
}

#[tokio::test]
async fn a_bad_setting_exits_2_and_is_named() {
    let world = world();
    for (setting, name) in [
        ("client.dns.lookup=all", "client.dns.lookup"),
        ("dial.stagger.ms=soon", "dial.stagger.ms"),
    ] {
        let (status, stdout, stderr) = probe(&world, &["-X", setting]).await;
        assert!(
            status == 2 && stdout.is_empty() && stderr.contains(name),
            "{stderr}"
        );
    }
}
