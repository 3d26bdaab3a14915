//! What differs between one check and the next.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::SocketAddr;

use jiff::Timestamp;
use redial::Printable;
use redial::config::Endpoint;
use redial::doctor::Report;
use serde_json::{Value, json};

use super::super::output::{Finding, print_finding};
use super::super::tree::{broker_id, outcome};
use crate::output::{self, DIM, GREEN, RED};

/// A broker's id, its name, and one of its addresses, unless it has none.
type Place = (Option<i32>, Endpoint, Option<SocketAddr>);

/// What a check saw, without the timings and the order, which differ every time.
#[derive(Default)]
pub struct State {
    cluster_id: Option<String>,
    outcomes: BTreeMap<Place, &'static str>,
    findings: Vec<Finding>,
}

impl State {
    pub fn of(report: &Report) -> Self {
        let mut outcomes = BTreeMap::new();
        for host in &report.hosts {
            let place = |address| (broker_id(host), host.endpoint.clone(), address);
            if host.addresses.is_empty() {
                let outcome = host.lookup_time.map_or("unchecked", |_| "unresolved");
                outcomes.insert(place(None), outcome);
            }
            outcomes.extend(
                host.addresses
                    .iter()
                    .map(|it| (place(Some(it.address)), outcome(report, it))),
            );
        }
        Self {
            cluster_id: report.cluster_id.clone(),
            outcomes,
            findings: report.findings.iter().map(Finding::from).collect(),
        }
    }

    pub fn print_changes(&self, before: &Self, now: Timestamp, as_json: bool) -> io::Result<()> {
        let out = Printer {
            time: format!("{now:.0}"),
            as_json,
        };
        if self.cluster_id != before.cluster_id {
            let (id, was) = (&self.cluster_id, &before.cluster_id);
            let text = format!("cluster {}", Printable(id.as_deref().unwrap_or("unknown")));
            out.print("cluster", json!({ "cluster_id": id, "was": was }), &text)?;
        }
        for place in BTreeSet::from_iter(self.outcomes.keys().chain(before.outcomes.keys())) {
            let [was, is] = [before, self].map(|it| it.outcomes.get(place).copied());
            if was != is {
                out.address(place, was, is)?;
            }
        }
        for it in before.findings_not_in(self) {
            let text = format!("{GREEN}cleared{GREEN:#}: {}[{}]", it.severity, it.code);
            out.print(
                "cleared",
                json!({ "code": it.code, "severity": it.severity.to_string() }),
                &text,
            )?;
        }
        self.findings_not_in(before)
            .try_for_each(|it| out.finding(it))
    }

    /// A message follows the order of DNS, so a finding counts as the same while its code and
    /// severity are. The addresses' own lines tell of the rest.
    fn findings_not_in<'a>(&'a self, other: &Self) -> impl Iterator<Item = &'a Finding> {
        let known = BTreeSet::from_iter(other.findings.iter().map(|it| (it.code, it.severity)));
        self.findings
            .iter()
            .filter(move |it| !known.contains(&(it.code, it.severity)))
    }
}

struct Printer {
    time: String,
    as_json: bool,
}

impl Printer {
    fn address(&self, place: &Place, was: Option<&str>, is: Option<&str>) -> io::Result<()> {
        let (broker, endpoint, address) = place;
        let fields = json!({
            "broker": broker, "host": endpoint.host, "port": endpoint.port,
            "address": address, "outcome": is, "was": was,
        });
        let role = broker.map_or("bootstrap".to_owned(), |id| format!("broker {id}"));
        let at = address
            .map(|it| format!(" at {}", it.ip()))
            .unwrap_or_default();
        let was = was.map(|it| format!(", was {it}")).unwrap_or_default();
        let (style, is) = match is {
            Some(it @ "connected") => (GREEN, it),
            Some(it) => (RED, it),
            None => (DIM, "no longer listed"),
        };
        self.print(
            "address",
            fields,
            &format!("{role} {endpoint}{at}: {style}{is}{style:#}{was}"),
        )
    }

    fn finding(&self, finding: &Finding) -> io::Result<()> {
        let mut text = Vec::new();
        print_finding(&mut text, finding)?;
        self.print(
            "finding",
            json!(finding),
            String::from_utf8_lossy(&text).trim_end(),
        )
    }

    fn print(&self, event: &str, mut fields: Value, text: &str) -> io::Result<()> {
        if !self.as_json {
            return writeln!(output::stdout(), "{DIM}{}{DIM:#} {text}", self.time);
        }
        let mut line = serde_json::Map::from_iter([
            ("time".into(), json!(self.time)),
            ("event".into(), json!(event)),
        ]);
        line.extend(fields.as_object_mut().into_iter().flat_map(std::mem::take));
        output::json(&line)
    }
}
