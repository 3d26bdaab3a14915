//! Shows every name and address that was checked, with timings.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use redial::Printable;
use redial::cluster::Examination;
use redial::diagnostics::{Origin, Outcome, Stage};
use redial::doctor::{AddressCheck, HostCheck, Report};
use redial::net::Route;
use serde_json::{Map, Value, json};

use crate::output::{self, BOLD, DIM, GREEN, RED, YELLOW};

pub fn print(report: &Report) -> io::Result<()> {
    let mut out = output::stdout();
    let addresses = report.hosts.iter().flat_map(|host| &host.addresses);
    let width = addresses
        .map(|it| it.address.ip().to_string().len())
        .max()
        .unwrap_or(0);
    for hosts in report
        .hosts
        .chunk_by(|a, b| broker_id(a).is_some() == broker_id(b).is_some())
    {
        match (hosts[0].origin, &report.cluster_id) {
            (Origin::Bootstrap, _) => writeln!(out, "{BOLD}Bootstrap servers{BOLD:#}")?,
            (_, Some(id)) => writeln!(out, "{BOLD}Brokers of cluster {}{BOLD:#}", Printable(id))?,
            (_, None) => writeln!(out, "{BOLD}Brokers{BOLD:#}")?,
        }
        for (host, branch, trunk) in branches(hosts) {
            writeln!(out, "{DIM}{branch}{DIM:#}{}", host_line(host))?;
            for (address, branch, _) in branches(&host.addresses) {
                let ip = address.address.ip().to_string();
                writeln!(
                    out,
                    "{DIM}{trunk}{branch}{DIM:#}{ip:width$}  {}",
                    address_line(report, address)
                )?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Each item, with what is drawn before it and before its children.
fn branches<T>(items: &[T]) -> impl Iterator<Item = (&T, &'static str, &'static str)> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| match items.len() - index {
            1 => (item, "└─ ", "   "),
            _ => (item, "├─ ", "│  "),
        })
}

/// The addresses below it are those of the last name in it.
fn host_line(host: &HostCheck) -> String {
    let Route {
        target, resolved, ..
    } = &host.route;
    let mut way = host.endpoint.to_string();
    if *target != host.endpoint {
        way += &format!(", mapped to {target}");
    }
    if resolved != target {
        way += &format!(", through {resolved}");
    }
    let id = broker_id(host)
        .map(|id| format!("{id}: "))
        .unwrap_or_default();
    let lookup = match (host.lookup_time.map(milliseconds), &host.lookup_error) {
        (None, _) => format!("  {YELLOW}unchecked{YELLOW:#}"),
        (Some(time), Some(error)) => format!("  {RED}{error}{RED:#}  {DIM}dns {time} ms{DIM:#}"),
        _ if resolved.host.parse::<IpAddr>().is_ok() => String::new(),
        (Some(time), None) => format!("  {DIM}dns {time} ms{DIM:#}"),
    };
    format!("{id}{way}{lookup}")
}

fn address_line(report: &Report, address: &AddressCheck) -> String {
    let Some(examination) = &address.examination else {
        return format!("{YELLOW}unchecked{YELLOW:#}");
    };
    let timings =
        stages(examination).map(|(stage, time)| format!("{stage} {} ms", milliseconds(time)));
    let timings = timings.collect::<Vec<_>>().join(", ");
    let style = if report.works(address) { GREEN } else { RED };
    format!(
        "{style}{:9}{style:#}  {DIM}{timings}{DIM:#}",
        outcome(report, address)
    )
}

pub fn as_json(report: &Report) -> Vec<Value> {
    let address = |address: &AddressCheck| {
        let examination = address.examination.as_ref();
        let timings = examination.into_iter().flat_map(stages);
        json!({
            "address": address.address,
            "outcome": outcome(report, address),
            "stage": examination.map(|it| it.attempt.stage.as_str()),
            "stages_ms": timings.map(|(stage, time)| (stage.to_string(), milliseconds(time).into())).collect::<Map<_, _>>(),
        })
    };
    let host = |host: &HostCheck| {
        json!({
            "host": host.endpoint.host,
            "port": host.endpoint.port,
            "broker": broker_id(host),
            "target": host.route.target.to_string(),
            "resolved": host.route.resolved.to_string(),
            "dns_ms": host.lookup_time.map(milliseconds),
            "dns_error": host.lookup_error.as_ref().map(ToString::to_string),
            "addresses": host.addresses.iter().map(address).collect::<Vec<_>>(),
        })
    };
    report.hosts.iter().map(host).collect()
}

/// The time of each stage, the one that failed included.
fn stages(examination: &Examination) -> impl Iterator<Item = (Stage, Duration)> {
    let (attempt, completed) = (&examination.attempt, examination.timings.iter().copied());
    let rest = attempt
        .elapsed
        .saturating_sub(completed.clone().map(|(_, time)| time).sum());
    completed.chain(attempt.cause.is_some().then_some((attempt.stage, rest)))
}

pub fn outcome(report: &Report, address: &AddressCheck) -> &'static str {
    match &address.examination {
        None => "unchecked",
        Some(_) if report.foreign_cluster(address).is_some() => Outcome::WrongCluster.as_str(),
        Some(examination) => examination.attempt.outcome.as_str(),
    }
}

pub fn broker_id(host: &HostCheck) -> Option<i32> {
    match host.origin {
        Origin::Broker(id) => Some(id),
        _ => None,
    }
}

/// To a tenth, since a whole stage often takes less than one.
fn milliseconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 10_000.0).round() / 10.0
}
