//! The common options, in a subcommand that makes a client.

use crate::{redial, run};

#[test]
fn missing_servers_exit_2_after_the_warning_that_explains_them() {
    let outcome = run(&mut redial(&["probe", "-X", "bootstrap.server=h"]));
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!((outcome.status, lines.len()), (2, 2), "{outcome:?}");
    assert!(
        lines[0].ends_with("did you mean bootstrap.servers?"),
        "{outcome:?}"
    );
    assert!(lines[1].contains("give -b"), "{outcome:?}");
}

#[cfg(target_os = "linux")]
mod on_loopback {
    use redial::testkit::Behavior::{self, Live, Refusing};
    use redial::testkit::Network;
    use serde_json::Value;

    use crate::{Outcome, redial, run};

    /// Runs `redial probe` against a name with one address.
    async fn probe(behavior: Behavior, more: &[&str]) -> Outcome {
        let network = Network::loopback().unwrap();
        let cluster = network.cluster(1);
        let _addresses = network.host("kafka.test", &cluster.broker(1), [behavior]);
        let servers = format!("kafka.test.:{}", network.port());
        let dns = format!("dns.servers={}", network.dns().server().unwrap());
        let mut command = redial(&["probe", "-b", &servers, "-X", &dns]);
        command.args(more);
        tokio::task::spawn_blocking(move || run(&mut command))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn a_warning_is_printed_once_and_nothing_else_is_logged() {
        let outcome = probe(Live, &["-X", "lingr.ms=1"]).await;
        assert_eq!(
            (outcome.status, outcome.stderr.lines().count()),
            (0, 1),
            "{outcome:?}"
        );
    }

    #[tokio::test]
    async fn the_log_stays_out_of_the_json_and_holds_no_secret() {
        let outcome = probe(Live, &["--json", "-vvv", "-X", "sasl.password=hunter2"]).await;
        assert_eq!(
            serde_json::from_str::<Value>(&outcome.stdout).unwrap()["ok"],
            true
        );
        assert!(outcome.stderr.contains("DEBUG"), "{outcome:?}");
        assert!(
            !outcome.stderr.contains("hunter2") && !outcome.stderr.contains('\x1b'),
            "{outcome:?}"
        );
    }

    #[tokio::test]
    async fn an_unreachable_cluster_exits_1() {
        let outcome = probe(Refusing, &[]).await;
        assert_eq!(outcome.status, 1);
        assert!(
            outcome.stderr.contains("error: no address works"),
            "{outcome:?}"
        );
    }
}
