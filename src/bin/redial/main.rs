//! The `redial` command. Each subcommand has a file, with its `Args` and its `run`.

mod admin;
mod completions;
mod config;
mod consume;
mod demo;
mod doctor;
mod escapes;
mod failure;
mod http;
mod interrupts;
mod json;
mod kcat;
mod logging;
mod offset;
mod options;
mod output;
mod probe;
mod produce;
mod proxy;
mod stdio;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use failure::Failure;
use options::Options;

const EXAMPLES: &str = "\
Examples:
  redial demo                                    Watch a failover; needs no Kafka
  redial probe -b kafka.example.com:9092         Connect, and show each attempt
  redial doctor -F client.properties             Find out why a client can't connect
  echo hello | redial produce -b localhost -t greetings
  redial consume -b localhost -t greetings -o beginning -e
  redial groups describe billing -b localhost    Members and lag
  redial proxy -b kafka.example.com:9092 --listen 127.0.0.1:19092
  redial config -F client.properties --env-prefix KAFKA_

Exit status:
  0  Fine
  1  Unreachable, undelivered, incomplete, or a finding of severity `error`
  2  Bad usage or settings";

/// A Kafka client that tries every address of a host, and says why when none works
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Probe(probe::Args),
    #[command(short_flag_alias = 'P')]
    Produce(produce::Args),
    #[command(short_flag_alias = 'C')]
    Consume(consume::Args),
    Topics(admin::topics::Args),
    Groups(admin::groups::Args),
    Proxy(proxy::Args),
    Doctor(doctor::Args),
    Config(config::Args),
    Completions(completions::Args),
}

impl Command {
    async fn run(self, options: &Options) -> Result<(), Failure> {
        match self {
            Self::Demo(args) => demo::run(args, options).await,
            Self::Probe(args) => probe::run(args, options).await,
            Self::Produce(args) => produce::run(args, options).await,
            Self::Consume(args) => consume::run(args, options).await,
            Self::Topics(args) => admin::topics::run(args, options).await,
            Self::Groups(args) => admin::groups::run(args, options).await,
            Self::Proxy(args) => proxy::run(args, options).await,
            Self::Doctor(args) => doctor::run(args, options).await,
            Self::Config(args) => config::run(args, options),
            Self::Completions(args) => completions::run(args, grammar()),
        }
    }
}

fn main() -> ExitCode {
    let (cli, options) =
        parse().unwrap_or_else(|error| kcat::advise(options::hide_secrets(error)).exit());
    if options.quiet {
        output::be_quiet();
    }
    logging::start(&options, matches!(cli.command, Command::Demo(_)));
    block_on(cli.command.run(&options)).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn parse() -> Result<(Cli, Options), clap::Error> {
    let matches = grammar().try_get_matches()?;
    Ok((Cli::from_arg_matches(&matches)?, Options::gather(&matches)?))
}

fn grammar() -> clap::Command {
    Options::add_to(Cli::command())
}

fn block_on(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A read of stdin or a system lookup can't be cancelled, and mustn't hold up the exit.
    runtime.shutdown_background();
    result
}
