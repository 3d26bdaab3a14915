//! `redial doctor connect`.

mod checks;
mod compose;
mod deployment;
mod host;
mod input;
mod kubernetes;
mod resolve;
mod settings;
mod worker;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use redial::Printable;
use serde_json::json;

use super::output::{Finding, conclude, counted, print};
use crate::{Failure, Options, output};
use checks::Lookups;
use deployment::Deployment;
use input::Place;
use settings::{Value, Values};

/// Check the settings of Kafka Connect workers before they are deployed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial doctor connect compose.yaml
  redial doctor connect deployment.yaml kafkaconnect.yaml
  redial doctor connect worker-1.properties worker-2.properties
  redial doctor connect --env-prefix CONNECT_    Inside a worker's container")]
pub struct Args {
    /// Properties, .env, Compose or Kubernetes files of workers that are deployed together
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,

    /// Ask DNS about the advertised names; without this, nothing is sent anywhere
    #[arg(long)]
    resolve: bool,
}

pub async fn run(args: Args, timeout: Duration, options: &Options) -> Result<(), Failure> {
    let paths = [args.paths, options.files.clone()].concat();
    let prefix = options.env_prefix.as_deref();
    if paths.is_empty() && prefix.is_none() {
        return Err(Failure::usage(
            "nothing to check; give a FILE, or --env-prefix CONNECT_",
        ));
    }
    let deployment = Deployment::read(&paths, prefix, &environment()).map_err(Failure::usage)?;
    let lookups = if args.resolve {
        resolve::look_up(checks::names_to_resolve(&deployment), timeout, options).await?
    } else {
        Lookups::new()
    };
    let findings = checks::findings(&deployment, &lookups);
    let unknowns = deployment.workers.iter().filter_map(checks::unknowns);
    let undecided = deployment
        .workers
        .iter()
        .filter_map(|it| checks::undecided(it, &deployment));
    let notes = deployment
        .notes
        .iter()
        .cloned()
        .chain(unknowns)
        .chain(undecided);
    let notes: Vec<_> = notes.chain(checks::unanswered(&lookups)).collect();
    for note in &notes {
        output::note(format_args!("note: {}", Printable(note)));
    }
    conclude(
        &findings,
        report(&findings, &deployment, &notes, options.json),
    )
}

fn environment() -> Values {
    let variables = std::env::vars_os().map(|(name, value)| {
        let value = Value::new(value.to_string_lossy(), Place::Environment);
        (name.to_string_lossy().into_owned(), value)
    });
    variables.collect()
}

fn report(
    findings: &[Finding],
    deployment: &Deployment,
    notes: &[String],
    as_json: bool,
) -> io::Result<()> {
    if as_json {
        let workers: Vec<_> = deployment.workers.iter().map(|it| &it.name).collect();
        return output::json(&json!({"findings": findings, "workers": workers, "notes": notes}));
    }
    print(
        findings,
        &format!("Checked {}", counted(deployment.workers.len(), "worker")),
    )
}
