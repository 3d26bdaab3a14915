//! The command, on real sockets, at its most talkative.

use redial::testkit::Network;
use tokio::process::Command;

use crate::secrets::assert_hidden;
use crate::support::*;

/// A cluster on loopback that needs TLS and a password.
fn secured() -> Rig {
    let rig = Rig::on(Network::loopback().unwrap(), 1);
    rig.serve(rig.server());
    Sasl::require(&rig.cluster);
    rig
}

/// Gives the exit status and all the output. The rig's CA stands in for the system's.
async fn run(rig: &Rig, password: &str, roots: &Ca, args: &[&str]) -> (i32, String) {
    let properties = format!(
        "bootstrap.servers=kafka.test:{}\ndns.servers={}\nsecurity.protocol=SASL_SSL\n\
         socket.connection.setup.timeout.ms=120000\nsocket.connection.setup.timeout.max.ms=120000\n\
         sasl.jaas.config=PlainLoginModule required username=\"alice\" password=\"{password}\";\n",
        rig.net.port(),
        rig.net.dns().server().unwrap(),
    );
    let output = Command::new(env!("CARGO_BIN_EXE_redial"))
        .args(["-vvv", "-F", &rig.file("client.properties", properties)])
        .args(args)
        .env("SSL_CERT_FILE", rig.file("system.pem", roots.pem()))
        .env_remove("SSL_CERT_DIR")
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), printed.unwrap())
}

#[tokio::test]
async fn without_a_trust_store_the_systems_decides() {
    let rig = secured();
    let (status, printed) = run(&rig, PASSWORD, &rig.ca, &["probe"]).await;
    assert_eq!(status, 0, "{printed}");
    let (status, printed) = run(&rig, PASSWORD, &Ca::new("Other CA"), &["probe"]).await;
    assert_eq!(status, 1);
    assert_says(printed, &["is not in the system's trust store"]);
}

#[tokio::test]
async fn no_subcommand_prints_the_password() {
    let rig = secured();
    for (password, args, expected) in [
        (PASSWORD, &["config"][..], "[hidden]"),
        (PASSWORD, &["config", "--json"], "[hidden]"),
        (PASSWORD, &["probe"], "connected"),
        ("battery-staple", &["probe"], "wrong user"),
        ("battery-staple", &["probe", "--json"], "wrong user"),
    ] {
        let (_, printed) = run(&rig, password, &rig.ca, args).await;
        assert_says(&printed, &[expected]);
        assert_hidden(&printed, password);
    }
}
