//! `redial doctor`.

mod connect;
mod output;
mod tree;
mod watch;

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use redial::diagnostics::Origin;
use redial::doctor::{Doctor, Report};
use serde_json::json;

use crate::options::seconds;
use crate::{Failure, Options};
use output::{Finding, conclude, counted};

/// Check every address of every broker; say what is wrong, and how to fix it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial doctor -b kafka.example.com:9092
  redial doctor -F client.properties --json
  redial doctor -F client.properties --watch --metrics 127.0.0.1:9405
  redial doctor connect compose.yaml")]
pub struct Args {
    /// How long the whole check may take
    #[arg(long, global = true, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,

    #[command(flatten)]
    watching: watch::Args,

    #[command(subcommand)]
    subject: Option<Subject>,
}

#[derive(clap::Subcommand)]
enum Subject {
    Connect(connect::Args),
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    if let Some(Subject::Connect(connect)) = args.subject {
        if args.watching.watch {
            return Err(Failure::usage(
                "--watch is for a cluster, and not for `connect`",
            ));
        }
        return connect::run(connect, args.timeout, options).await;
    }
    let doctor = Doctor::new(options.config()?).time_limit(args.timeout);
    if args.watching.watch {
        return watch::run(args.watching, doctor, options.json).await;
    }
    let report = doctor.run().await?;
    let findings: Vec<_> = report.findings.iter().map(Finding::from).collect();
    conclude(&findings, print(&report, &findings, options.json))
}

fn print(report: &Report, findings: &[Finding], as_json: bool) -> io::Result<()> {
    if as_json {
        return crate::output::json(&json!({
            "findings": findings,
            "cluster_id": report.cluster_id,
            "elapsed_ms": report.elapsed.as_millis(),
            "hosts": tree::as_json(report),
        }));
    }
    tree::print(report)?;
    let addresses = report.hosts.iter().flat_map(|host| &host.addresses);
    let addresses: BTreeSet<_> = addresses
        .filter(|it| it.examination.is_some())
        .map(|it| it.address)
        .collect();
    let brokers: BTreeSet<_> = report
        .hosts
        .iter()
        .map(|host| host.origin)
        .filter(|it| *it != Origin::Bootstrap)
        .collect();
    let summary = format!(
        "Checked {} and {} in {} ms",
        counted(addresses.len(), "address"),
        counted(brokers.len(), "broker"),
        report.elapsed.as_millis()
    );
    output::print(findings, &summary)
}
