//! Where the command takes its settings from, and `redial config`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{redial, run};

fn directory_with(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(directory.path().join(name), content).unwrap();
    }
    directory
}

fn report(command: &mut Command) -> Value {
    let outcome = run(command.arg("--json"));
    assert_eq!(outcome.status, 0, "{outcome:?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn later_sources_win_wherever_their_options_stand() {
    let directory = directory_with(&[
        (
            "a",
            "client.id=a\ngroup.id=a\nlinger.ms=1\nretries=1\nbootstrap.servers=a",
        ),
        ("b", "group.id=b\nqueue.buffering.max.ms=2\nretries=2"),
    ]);
    let options = [
        "-b",
        "flag",
        "-X",
        "retries=4",
        "-F",
        "a",
        "--env-prefix",
        "KAFKA_",
        "-F",
        "b",
        "-X",
        "bootstrap.servers=x",
    ];
    for position in (0..=options.len()).step_by(2) {
        let (before, after) = options.split_at(position);
        let mut command = redial(&[before, &["config", "--changed"], after].concat());
        command
            .current_dir(&directory)
            .envs([("KAFKA_LINGER_MS", "3"), ("KAFKA_RETRIES", "3")]);
        assert_eq!(
            report(&mut command)["settings"],
            json!({
                "client.id": {"value": "a", "origin": "a:1"},
                "group.id": {"value": "b", "origin": "b:1"},
                "linger.ms": {"value": "3", "origin": "env KAFKA_LINGER_MS"},
                "retries": {"value": "4", "origin": "-X"},
                "bootstrap.servers": {"value": "flag:9092", "origin": "-b"},
            })
        );
    }
}

#[test]
fn the_environment_is_read_only_when_asked_for() {
    let lookup = |args| {
        let report = report(redial(args).env("KAFKA_CLIENT_DNS_LOOKUP", "default"));
        report["settings"]["client.dns.lookup"]["value"].clone()
    };
    assert_eq!(lookup(&["config"]), "use_all_dns_ips");
    assert_eq!(lookup(&["config", "--env-prefix", "KAFKA_"]), "default");
}

#[test]
fn only_variables_that_were_meant_as_settings_are_warned_about() {
    let variables = [
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_LINGR_MS", "1"),
        ("HOME", "/"),
    ];
    assert_eq!(
        report(redial(&["config", "--env-prefix", "KAFKA_"]).envs(variables))["warnings"],
        json!([
            "lingr.ms (env KAFKA_LINGR_MS): is not a known setting; did you mean KAFKA_LINGER_MS?"
        ])
    );
    assert_eq!(
        report(redial(&["config", "--env-prefix", ""]).envs(variables))["warnings"],
        json!([])
    );
}

#[test]
fn a_bad_variable_is_named() {
    let outcome = run(redial(&["config", "--env-prefix", "APP_"]).env("APP_BOOTSTRAP_SERVERS", ""));
    assert_eq!(outcome.status, 2);
    assert!(
        outcome
            .stderr
            .contains("bootstrap.servers (env APP_BOOTSTRAP_SERVERS)"),
        "{outcome:?}"
    );
}

#[test]
#[cfg(unix)]
fn a_variable_that_is_not_unicode_matters_only_under_the_prefix() {
    let garbage: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"\xff");
    for (variable, status) in [("OTHER", 0), ("KAFKA_CLIENT_ID", 2)] {
        let mut command = redial(&["config", "--env-prefix", "KAFKA_"]);
        assert_eq!(run(command.env(variable, garbage)).status, status);
    }
}

#[test]
fn the_prefix_also_applies_to_env_files() {
    let directory = directory_with(&[(".env", "A_CLIENT_ID=a\nB_CLIENT_ID=b")]);
    let report =
        report(redial(&["config", "-F", ".env", "--env-prefix", "B_"]).current_dir(&directory));
    assert_eq!(
        report["settings"]["client.id"],
        json!({"value": "b", "origin": ".env:2"})
    );
}

#[test]
fn text_output_has_values_and_origins_and_no_control_characters() {
    let outcome = run(&mut redial(&[
        "config",
        "-X",
        "client.id=a\x1b[2J\nb",
        "-X",
        "lingr.ms=1",
    ]));
    let line = outcome
        .stdout
        .lines()
        .find(|line| line.contains("client.id"))
        .unwrap();
    assert_eq!(
        line.split_whitespace().collect::<Vec<_>>(),
        ["client.id", "=", r"a\u{1b}[2J\nb", "(-X)"]
    );
    assert!(
        outcome.stderr.starts_with("warning: lingr.ms (-X)"),
        "{outcome:?}"
    );
}

#[test]
fn no_secret_is_printed() {
    let directory = directory_with(&[(
        "client.properties",
        "sasl.jaas.config=PlainLoginModule required username='u' password='hunter2';
         ssl.truststore.password=hunter2
         ssl.keystore.key=-----BEGIN PRIVATE KEY----- hunter2 -----END PRIVATE KEY-----
         basic.auth.user.info=u:hunter2",
    )]);
    for (more, status) in [
        (&["--json"][..], 0),
        (
            &[
                "-X",
                "ssl.keystore.password=hunter2",
                "-X",
                "sasl.pasword=hunter2",
            ],
            0,
        ),
        (&["-X", "sasl.password:hunter2"], 2),
        (&["-X", "sasl.password", "hunter2"], 2),
        (&["-X", "sasl.password=", "hunter2"], 2),
        (&["-X", "sasl.jaas.config=password='hunter2"], 2),
        (&["-b", "u:hunter2@h"], 2),
        (&["sasl.password=hunter2"], 2),
    ] {
        let mut command = redial(&[
            "config",
            "-vvv",
            "-F",
            "client.properties",
            "--env-prefix",
            "K_",
        ]);
        let outcome = run(command
            .args(more)
            .current_dir(&directory)
            .env("K_SSL_KEY_PASSWORD", "hunter2"));
        assert_eq!(outcome.status, status, "{outcome:?}");
        assert_eq!(
            outcome.stdout.contains("[hidden]"),
            status == 0,
            "{outcome:?}"
        );
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}
