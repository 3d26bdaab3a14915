//! What has been released keeps working. Add to these lists, and never take from them: see
//! `docs/stability.md`.

#![cfg(feature = "cli")]

#[rustfmt::skip]
mod api_0_1;
mod flags;
#[cfg(target_os = "linux")]
mod json;
mod manifest;
mod metrics;
mod settings;
mod words;

use std::env;
use std::process::Command;

/// The command, with an empty environment. `REDIAL_COMMAND` names another build of it, which shows
/// that a list is true of an old release.
fn redial(args: &str) -> Command {
    let built = env!("CARGO_BIN_EXE_redial");
    let mut command = Command::new(env::var_os("REDIAL_COMMAND").unwrap_or(built.into()));
    command.args(args.split_whitespace()).env_clear();
    command
}
