//! `redial completions`.

use std::io::{self, Write};

use crate::Failure;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(redial completions bash)
  redial completions zsh > ~/.zfunc/_redial
  redial completions fish > ~/.config/fish/completions/redial.fish")]
pub struct Args {
    /// The shell that will run the script
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut grammar: clap::Command) -> Result<(), Failure> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "redial", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
