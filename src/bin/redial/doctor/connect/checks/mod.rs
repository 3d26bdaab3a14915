//! The mistakes that are looked for.

mod advertised;
mod properties;
mod topics;

pub use advertised::{Lookups, names_to_resolve, unanswered, undecided};

use redial::doctor::Severity;

use super::super::output::{Finding, Location};
use super::deployment::{Deployment, Source};
use super::input::Place;
use super::worker::Worker;

/// The properties that the checks compare, and so can't do without.
const COMPARED: [&str; 9] = [
    "bootstrap.servers",
    "group.id",
    "config.storage.topic",
    "offset.storage.topic",
    "status.storage.topic",
    "listeners",
    "rest.advertised.host.name",
    "rest.advertised.port",
    "security.protocol",
];

/// Every finding, the gravest first.
pub fn findings(deployment: &Deployment, lookups: &Lookups) -> Vec<Finding> {
    let mut findings: Vec<_> = deployment.without_worker.iter().map(no_worker).collect();
    for (index, worker) in deployment.workers.iter().enumerate() {
        // A conflict between two workers is reported once, at the later one.
        let earlier = &deployment.workers[..index];
        findings.extend(advertised::loopback(worker, deployment));
        findings.extend(advertised::unresolvable(worker, deployment, lookups));
        findings.extend(advertised::duplicate(worker, earlier));
        findings.extend(topics::shared_between_groups(worker, earlier));
        findings.extend(topics::differ_within_group(worker, earlier));
        findings.extend(topics::in_two_roles(worker));
        findings.extend(properties::security_not_inherited(worker));
        findings.extend(properties::invalid(worker));
        findings.extend(properties::removed(worker));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

/// Says which of a worker's values can't be known, and so went unchecked.
pub fn unknowns(worker: &Worker) -> Option<String> {
    let is_unknown =
        |name: &&str| !worker.settings.lacks(name) && worker.settings.known(name).is_none();
    let names: Vec<_> = COMPARED.into_iter().filter(is_unknown).collect();
    let (place, name) = (&worker.place, &worker.name);
    (!names.is_empty()).then(|| {
        format!(
            "{place}: worker {name}: not checked, as the value can't be known here: {}",
            names.join(", ")
        )
    })
}

fn no_worker(source: &Source) -> Finding {
    let (message, fix) = match source {
        Source::Manifest(name) => (
            format!(
                "{name} is a Kubernetes manifest with no KafkaConnect, and no Deployment or StatefulSet that has a worker's variables, so nothing there was checked"
            ),
            "Give the ConfigMaps that it names too, run `redial doctor connect --env-prefix CONNECT_` inside a worker's container, or give that worker's properties file.",
        ),
        Source::Object(name) => (
            format!(
                "{name} has a worker's settings, but is no Deployment, StatefulSet or KafkaConnect, so it was not checked"
            ),
            "Correct its `kind` if that is misspelt. Otherwise run `redial doctor connect --env-prefix CONNECT_` inside its container.",
        ),
        Source::Plain(name) => (
            format!("no Kafka Connect worker was found in {name}, so nothing there was checked"),
            "Give a worker's properties file, or a .env or Compose file with its CONNECT_* variables. For another prefix, add --env-prefix.",
        ),
    };
    Finding {
        code: "connect-no-worker",
        severity: Severity::Warning,
        message,
        fix: fix.into(),
        evidence: Vec::new(),
        location: None,
    }
}

impl Worker {
    fn finding(
        &self,
        code: &'static str,
        severity: Severity,
        place: &Place,
        problem: &str,
        fix: impl Into<String>,
    ) -> Finding {
        let (file, line) = match place {
            Place::Line(file, line) => (Some(file.display().to_string()), Some(*line)),
            Place::Environment => (None, None),
        };
        let message = if file.as_ref() == Some(&self.name) {
            format!("{place}: {problem}")
        } else {
            format!("{place}: worker {}: {problem}", self.name)
        };
        let location = Some(Location {
            file,
            line,
            worker: self.name.clone(),
        });
        Finding {
            code,
            severity,
            message,
            fix: fix.into(),
            evidence: Vec::new(),
            location,
        }
    }
}

/// A value as a message shows it. It stops at an `=`, where a lost line break may hide a secret.
fn shown(value: &str) -> String {
    const MAX_CHARS: usize = 255;
    let start: String = value
        .chars()
        .take_while(|c| *c != '=')
        .take(MAX_CHARS)
        .collect();
    let more = if start.len() < value.len() { "..." } else { "" };
    format!("`{start}{more}`")
}
