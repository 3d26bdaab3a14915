//! The `redial` command: its common options, its exit status, and `redial config`.

#![cfg(feature = "cli")]

#[cfg(target_os = "linux")]
mod admin;
mod connecting;
mod frame;
#[cfg(target_os = "linux")]
mod records;
#[cfg(target_os = "linux")]
mod roles;
mod settings;
#[cfg(target_os = "linux")]
mod shell;
#[cfg(target_os = "linux")]
mod watching;

use std::process::Command;

/// The command, with an empty environment.
fn redial(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redial"));
    command.args(args).env_clear();
    command
}

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}
