//! The command, over real sockets and real DNS packets.

use super::*;
use crate::command::{Folder, Run};

/// The time limit is far off, so that a busy machine changes nothing.
async fn command(network: &Network, options: &str) -> Run {
    let (port, dns) = (network.port(), network.dns().server().unwrap());
    let arguments =
        format!("-b kafka.test:{port} -X dns.servers={dns} --timeout 600 {PATIENT} {options}");
    tokio::task::spawn_blocking(move || Folder::new().doctor(&arguments))
        .await
        .unwrap()
}

const PATIENT: &str = "-X dns.timeout.ms=60000 -X socket.connection.setup.timeout.ms=60000 -X socket.connection.setup.timeout.max.ms=60000";

#[tokio::test]
async fn prints_a_tree_and_then_the_findings() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(2);
    command(&network, "")
        .await
        .says("Checked 2 addresses and 2 brokers in ")
        .says("no problems found");

    let [dead, live] = network.host("kafka.test", &cluster.broker(1), [Refusing, Live]);
    let run = command(&network, "").await;
    run.says(&format!("   ├─ {}  refused    tcp ", dead.ip()))
        .says(&format!("   └─ {}  connected  tcp ", live.ip()));
    run.says(&format!(
        "Brokers of cluster {}\n├─ 1: b1.kafka.test:",
        cluster.id()
    ));
    run.says("\nwarning[address-refused]: kafka.test:")
        .says("\n  fix: ");
    assert!(!run.stdout.contains('\x1b'));
    assert_eq!(run.status, 0);
}

#[tokio::test]
async fn json_has_the_findings_and_every_address() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(2);
    let [web] = network.host("b2.kafka.test", &cluster.broker(2), [Http]);
    let json = command(&network, "--json")
        .await
        .finds(&["error not-kafka"])
        .json();
    assert_eq!(json["cluster_id"], cluster.id());
    assert_eq!(json["hosts"][2]["broker"], 2);
    let address = &json["hosts"][2]["addresses"][0];
    assert_eq!(address["address"], web.socket_addr().to_string());
    assert_eq!(address["outcome"], "not-kafka");
}

#[tokio::test]
async fn the_tree_and_json_say_whose_addresses_they_list() {
    let network = Network::loopback().unwrap();
    let (cluster, port) = (network.cluster(1), network.port());
    cluster.broker(1).advertise(Endpoint::new("inside", 1));
    let (target, proxy) = (
        format!("b1.kafka.test:{port}"),
        format!("proxy.test:{port}"),
    );
    let map = format!("-X broker.address.map=inside={target}");
    (command(&network, &map).await).says(&format!("└─ 1: inside:1, mapped to {target}  dns "));
    let json = command(&network, &format!("{map} --json")).await.json();
    assert_eq!(json["hosts"][1]["target"], target);

    let option = format!("-X proxy.url=socks5h://{proxy}");
    (command(&network, &option).await).says(&format!("kafka.test:{port}, through {proxy}  "));
    let json = command(&network, &format!("{option} --json")).await.json();
    assert_eq!(json["hosts"][0]["resolved"], proxy);
}

#[test]
fn bad_usage_exits_2() {
    Folder::new().doctor("").is_refused("bootstrap.servers");
    Folder::new()
        .doctor("--timeout NaN")
        .is_refused("expected seconds");
    let missing_store =
        "-b 127.0.0.1:1 -X security.protocol=SSL -X ssl.truststore.location=absent.pem";
    Folder::new().doctor(missing_store).is_refused("absent.pem");
}

#[test]
fn the_manual_lists_every_code() {
    let manual = concat!(
        include_str!("../../../docs/doctor.md"),
        include_str!("../../../docs/connect.md"),
    );
    let sources = [
        include_str!("../../../src/doctor/finding.rs"),
        include_str!("../../../src/bin/redial/doctor/connect/checks/mod.rs"),
        include_str!("../../../src/bin/redial/doctor/connect/checks/advertised.rs"),
        include_str!("../../../src/bin/redial/doctor/connect/checks/properties.rs"),
        include_str!("../../../src/bin/redial/doctor/connect/checks/topics.rs"),
    ];
    let is_code = |text: &&str| {
        text.contains('-') && text.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let codes: Vec<_> = sources
        .iter()
        .flat_map(|source| source.split('"'))
        .filter(is_code)
        .collect();
    assert!(codes.len() >= 30, "{codes:?}");
    for code in codes {
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
}
