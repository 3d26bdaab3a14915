//! `redial doctor --watch`.

use std::process::Command;

use redial::protocol::messages::ApiKey;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;

use crate::shell::{Shell, soon};

/// The time limit is far off, so that a busy machine changes nothing.
const WATCH: &str = "doctor --watch --interval 0.1 --timeout 600 -X dns.timeout.ms=60000 \
    -X socket.connection.setup.timeout.ms=60000 -X socket.connection.setup.timeout.max.ms=60000";

async fn next(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>) -> String {
    soon(lines.next_line()).await.unwrap().unwrap()
}

/// Waits until checks have begun and ended after this call.
async fn more_checks(shell: &Shell) {
    let enough = shell.cluster.broker(1).requests(ApiKey::Metadata) + 6;
    soon(async {
        while shell.cluster.broker(1).requests(ApiKey::Metadata) < enough {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
}

async fn get(address: &str, path: &str) -> String {
    let (mut socket, mut page) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await
        .unwrap();
    socket.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn only_changes_are_printed_and_the_metrics_follow_them() {
    let shell = Shell::behind(Live, 2, 1);
    let mut child = shell.start(&format!("{WATCH} --json --metrics 127.0.0.1:0"));
    let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines();
    let metrics = next(&mut stderr).await.replace("metrics on ", "");
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut event = async |fields: [&str; 3]| {
        let event: Value = serde_json::from_str(&next(&mut stdout).await).unwrap();
        Value::from_iter(fields.map(|it| event[it].clone()))
    };
    assert_eq!(
        event(["event", "cluster_id", "was"]).await,
        json!(["cluster", shell.cluster.id(), null])
    );
    for _ in 0..6 {
        assert_eq!(
            event(["event", "outcome", "was"]).await,
            json!(["address", "connected", null])
        );
    }

    let [first, second] = &shell.addresses[1];
    let (at, port) = (first.socket_addr(), shell.network.port());
    let series = format!(
        "redial_doctor_address_up{{broker=\"2\",host=\"b2.kafka.test\",port=\"{port}\",address=\"{}\"}}",
        at.ip()
    );
    more_checks(&shell).await;
    assert!(
        get(&metrics, "/metrics")
            .await
            .contains(&format!("{series} 1\n"))
    );

    first.set(Refusing);
    // The change may cut a connection that is under way.
    let mut seen = event(["address", "outcome", "code"]).await;
    assert_eq!(seen[0], json!(at));
    while seen != json!([null, null, "address-refused"]) {
        seen = event(["address", "outcome", "code"]).await;
    }
    more_checks(&shell).await;
    let page = get(&metrics, "/metrics").await;
    assert!(page.contains(&format!("{series} 0\n")), "{page}");
    assert!(
        page.contains("redial_doctor_findings{code=\"address-refused\",severity=\"warning\"} 1\n"),
        "{page}"
    );
    assert!(get(&metrics, "/ready").await.contains("200 OK"));

    // Another order is no change, though the finding is then worded otherwise.
    shell
        .network
        .dns()
        .set("b2.kafka.test", [second.ip(), first.ip()]);
    more_checks(&shell).await;
    shell.network.dns().set("b2.kafka.test", [second.ip()]);
    assert_eq!(
        event(["address", "outcome", "was"]).await,
        json!([at, null, "refused"])
    );
    assert_eq!(
        event(["event", "code", "severity"]).await,
        json!(["cleared", "address-refused", "warning"])
    );
    more_checks(&shell).await;
    let page = get(&metrics, "/metrics").await;
    assert!(
        !page.contains(&series) && page.contains("redial_doctor_brokers 2\n"),
        "{page}"
    );

    let stop = format!("kill -s TERM {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &stop])
            .status()
            .unwrap()
            .success()
    );
    assert!(soon(child.wait()).await.unwrap().success());
    assert_eq!(stdout.next_line().await.unwrap(), None);
}

#[tokio::test]
async fn a_dead_address_is_told_in_words_with_its_fix() {
    let shell = Shell::new(1, 1);
    let mut child = shell.start(WATCH);
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut text = String::new();
    while !text.contains("  fix: ") {
        text += &(next(&mut stdout).await + "\n");
    }
    let dead = shell.addresses[0][0].socket_addr();
    let line = format!(
        "Z broker 1 b1.kafka.test:{} at {}: refused\n",
        dead.port(),
        dead.ip()
    );
    assert!(
        text.contains(&line) && text.contains("Z warning[address-refused]: "),
        "{text}"
    );
    drop(stdout);
    assert!(soon(child.wait()).await.unwrap().success());

    shell
        .run("doctor --metrics 127.0.0.1:0")
        .await
        .ends(2, "--watch");
    shell
        .run("doctor --watch connect a")
        .await
        .ends(2, "--watch");
    let unusable = "doctor --watch -X security.protocol=SSL -X ssl.truststore.location=absent.pem";
    shell.run(unusable).await.ends(2, "absent.pem");
}

#[tokio::test]
async fn a_check_and_a_watch_get_past_first_addresses_that_are_black_holed() {
    let shell = Shell::behind(BlackHoled, 2, 1);
    let expected = shell.addresses.iter().flat_map(|[dead, live]| {
        [(dead, "timeout"), (live, "connected")]
            .map(|(it, outcome)| json!([it.socket_addr(), outcome]))
    });
    let expected = Vec::from_iter(expected);
    let pair = |it: &Value| json!([it["address"], it["outcome"]]);

    // Only a time limit ends the wait for a black hole, and a busy machine may need a longer one.
    for seconds in [2, 10, 50] {
        let checked = shell
            .run(&format!("doctor --json --timeout {seconds}"))
            .await;
        let report = checked.json();
        let hosts = report["hosts"].as_array().unwrap().iter();
        let brokers = hosts.filter(|it| !it["broker"].is_null());
        let seen = brokers.flat_map(|it| it["addresses"].as_array().unwrap());
        if checked.status == 0 && Vec::from_iter(seen.map(pair)) == expected {
            assert_eq!(report["findings"][0]["code"], "address-silent");
            break;
        }
        assert!(seconds < 50, "{checked:#?}");
    }

    let mut child = shell.start("doctor --watch --json --interval 0.1");
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut awaited = expected;
    while !awaited.is_empty() {
        let seen = pair(&serde_json::from_str(&next(&mut stdout).await).unwrap());
        awaited.retain(|it| *it != seen);
    }
    let mended = &shell.addresses[0][0];
    mended.set(Live);
    let connected = json!([mended.socket_addr(), "connected"]);
    while pair(&serde_json::from_str(&next(&mut stdout).await).unwrap()) != connected {}
}
