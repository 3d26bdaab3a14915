//! What every subcommand shares.

use std::io;

use crate::{redial, run};

/// The subcommands that `--help` lists.
fn subcommands() -> Vec<String> {
    let names = listed_in(&run(&mut redial(&["--help"])).stdout);
    assert!(names.contains(&"config".into()), "{names:?}");
    names
}

fn listed_in(help: &str) -> Vec<String> {
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .map(String::from)
        .collect()
}

#[test]
fn the_manual_has_every_subcommand_and_flag() {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let manual = Vec::from_iter(include_str!("../../docs/cli.md").split(|c| !is_in_word(c)));
    let (mut paths, mut flags) = (vec![String::new()], 0);
    while let Some(path) = paths.pop() {
        let help = run(redial(&Vec::from_iter(path.split_whitespace())).arg("-h")).stdout;
        let options = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'));
        let words = options.flat_map(|line| {
            line.split([' ', ','])
                .filter(|it| !it.is_empty())
                .take_while(|it| it.starts_with('-'))
        });
        for word in words
            .map(|it| it.trim_end_matches(['.', ']']))
            .chain(path.split_whitespace())
        {
            assert!(
                manual.contains(&word),
                "docs/cli.md lacks {word} of `redial{path}`"
            );
            flags += 1;
        }
        paths.extend(listed_in(&help).iter().map(|name| format!("{path} {name}")));
    }
    assert!(flags > 300, "{flags}");
}

#[test]
fn each_subcommand_has_help_with_the_common_options_and_examples() {
    for name in subcommands() {
        let help = run(&mut redial(&[&name, "--help"]));
        assert_eq!((help.status, &*help.stderr), (0, ""), "{name}");
        assert!(
            help.stdout.contains("--env-prefix") && help.stdout.contains("Example"),
            "{help:?}"
        );
    }
}

#[test]
fn bad_usage_and_bad_settings_exit_2_and_name_the_fault() {
    for (args, fault) in [
        (&[][..], "Usage:"),
        (&["confg"], "'config'"),
        (&["config", "--nope"], "--nope"),
        (&["config", "-b", "h:70000"], "bootstrap.servers (-b)"),
        (&["config", "-b", ""], "bootstrap.servers (-b)"),
        (&["config", "-X", "acks=2"], "acks (-X)"),
        (
            &["config", "-X", "linger.ms"],
            "-X linger.ms: expected KEY=VALUE",
        ),
        (&["config", "-X", "=1"], "expected KEY=VALUE"),
        (
            &["config", "--json", "-F", "absent.properties"],
            "absent.properties",
        ),
    ] {
        let outcome = run(&mut redial(args));
        assert_eq!((outcome.status, &*outcome.stdout), (2, ""), "{args:?}");
        assert!(outcome.stderr.contains(fault), "{outcome:?}");
    }
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_closed_stdout_ends_the_command_quietly() {
    for args in [
        &["config"][..],
        &["config", "--json"],
        &["completions", "bash"],
        &["--help"],
    ] {
        let outcome = run(redial(args).stdout(closed_pipe()));
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{args:?}");
    }
}

#[test]
fn a_closed_stderr_leaves_the_status_alone() {
    for (setting, status) in [("lingr.ms=1", 0), ("linger.ms=x", 2)] {
        assert_eq!(
            run(redial(&["config", "-X", setting]).stderr(closed_pipe())).status,
            status
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_failure() {
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let outcome = run(redial(&["config"]).stdout(full));
    assert_eq!(outcome.status, 1);
    assert!(outcome.stderr.contains("No space left"), "{outcome:?}");
}

#[test]
fn completions_cover_every_subcommand() {
    let names = subcommands();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = run(&mut redial(&["completions", shell])).stdout;
        assert!(
            script.contains("env-prefix") && names.iter().all(|name| script.contains(name)),
            "{shell}"
        );
    }
}
