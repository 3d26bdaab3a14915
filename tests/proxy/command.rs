//! `redial proxy`, on real sockets.

use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;

use redial::protocol::messages::SaslHandshakeRequest;
use redial::testkit::Behavior::{BlackHoled, Live};
use redial::testkit::Network;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::rig::*;

fn proxy(network: &Network, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redial"));
    let dns = format!("dns.servers={}", network.dns().server().unwrap());
    let servers = format!("kafka.test:{}", network.port());
    command.args(["proxy", "-b", &servers, "-X", &dns]);
    command.args(args.split(' ')).env_clear().kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn get(address: SocketAddr, path: &str) -> String {
    let (mut socket, mut page) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!("GET {path} HTTP/1.1\r\nHost: proxy\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn it_starts_without_a_cluster_serves_one_reports_a_failover_and_drains() {
    let network = Network::loopback().unwrap();
    let args = "--listen 127.0.0.1:0 --metrics 127.0.0.1:0 --json";
    let mut child = proxy(&network, args).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let line = stdout.next_line().await.unwrap().unwrap();
    let line: serde_json::Value = serde_json::from_str(&line).unwrap();
    let [listen, http] =
        ["listen", "metrics"].map(|it| line[it].as_str().unwrap().parse().unwrap());
    assert!(get(http, "/live").await.starts_with("HTTP/1.1 200"));
    assert!(get(http, "/").await.starts_with("HTTP/1.1 404"));
    assert!(get(http, "/ready").await.starts_with("HTTP/1.1 503"));

    let cluster = network.cluster(1);
    cluster.create_topic(TOPIC, 1);
    let paths = network.host("b1.kafka.test", &cluster.broker(1), [Live, Live]);
    let is_ready = async { while !get(http, "/ready").await.starts_with("HTTP/1.1 200") {} };
    tokio::time::timeout(ms(120_000), is_ready).await.unwrap();
    let mut bootstrap = Peer::new(TcpStream::connect(listen).await.unwrap());
    let port = bootstrap.call(&ping(), 12).await.unwrap().brokers[0].port as u16;
    let mut peer = Peer::new(TcpStream::connect((listen.ip(), port)).await.unwrap());
    peer.call(&produce(b"a", None), 9).await.unwrap();
    let used = paths.iter().find(|it| it.open_connections() > 0).unwrap();
    used.set(BlackHoled);
    peer.call(&produce(b"b", Some(0)), 9).await.unwrap();
    bootstrap
        .call(&SaslHandshakeRequest::default(), 1)
        .await
        .unwrap();

    let metrics = get(http, "/metrics").await;
    for name in [
        "redial_failovers_total{reason=",
        "redial_failover_seconds_bucket{le=\"0.1\"}",
        "redial_proxy_closed_total{reason=\"sasl\"} 1",
        "redial_proxy_connections 1",
        "redial_proxy_replays_total",
        "redial_proxy_reply_bytes_total",
        "redial_proxy_request_bytes_total",
        "redial_proxy_requests_total 4",
    ] {
        assert!(metrics.contains(name), "{name} is not in {metrics}");
    }

    let kill = format!("kill -s TERM {}", child.id().unwrap());
    Command::new("sh")
        .args(["-c", &kill])
        .status()
        .await
        .unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success() && stdout.next_line().await.unwrap().is_none());
    let log = String::from_utf8(output.stderr).unwrap();
    for words in [
        "failed over from broker 1",
        "enable.idempotence=true",
        "remove security.protocol",
    ] {
        assert!(log.contains(words), "{log}");
    }
    assert_eq!(cluster.values(TOPIC, 0), ["a", "b"]);
}

#[tokio::test]
async fn it_says_why_it_does_not_start() {
    let network = Network::loopback().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    for (args, status, words) in [
        (
            &*format!("--listen {taken}"),
            1,
            &*format!("{taken}: Address already in use"),
        ),
        (
            &format!("--listen 127.0.0.1:0 --metrics {taken}"),
            1,
            "--metrics",
        ),
        (
            &format!("--listen {taken} -b {taken}"),
            2,
            "the proxy itself",
        ),
        ("--listen 0.0.0.0:0", 2, "--allow-remote"),
        ("--listen 0.0.0.0:0 --allow-remote", 2, "--advertise"),
        (
            "--listen 127.0.0.1:0 --advertise app:9092",
            2,
            "with no port",
        ),
        ("--listen 19092", 2, "127.0.0.1:19092"),
        ("--listen 127.0.0.1:65535", 2, "--ports"),
        ("--listen 127.0.0.1:0 --ports 9-1", 2, "the lower first"),
        ("--listen 127.0.0.1:0 --memory 0", 2, "1 MiB"),
    ] {
        let output = proxy(&network, args).output().await.unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), &*output.stdout),
            (Some(status), &[][..]),
            "{args}"
        );
        assert!(log.contains(words), "{args}: {log}");
    }
}
