//! Turns what was seen into findings. Nothing here does I/O.

mod addresses;
mod advertised;
mod failure;
mod names;
mod routes;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use super::survey::MAX_HOSTS;
use super::{AddressCheck, Code, Finding, HostCheck, Report, Severity};
use crate::config::DnsLookup;
use crate::diagnostics::Origin;
use crate::{Config, Printable};

/// How many names a message spells out. The evidence has them all.
const SUBJECTS_SHOWN: usize = 3;

/// What is wrong, apart from where.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Diagnosis {
    code: Code,
    problem: String,
    fix: String,
}

/// A diagnosis of one name or address. Those that agree become one finding.
struct Symptom {
    diagnosis: Diagnosis,
    severity: Severity,
    subject: String,
    evidence: String,
}

/// A report, and the settings to judge it by.
struct Case<'a> {
    report: &'a Report,
    config: &'a Config,
    bootstrap_works: bool,
}

pub(super) fn findings(report: &Report, config: &Config, now: SystemTime) -> Vec<Finding> {
    let mut case = Case {
        report,
        config,
        bootstrap_works: false,
    };
    let bootstrap_works = case.bootstrap().any(|host| case.is_usable(host));
    case.bootstrap_works = bootstrap_works;
    let mut symptoms = advertised::symptoms(&case);
    let misdirection = advertised::Misdirection::new(&case, &symptoms);
    for host in &report.hosts {
        symptoms.extend(names::failed_lookup(&case, host));
        symptoms.extend(names::disagreement(host));
        symptoms.extend(misdirection.revise(host, addresses::symptoms(&case, host, now)));
        symptoms.extend(unchecked(&case, host));
    }
    symptoms.extend(unlisted(report));
    gather(symptoms, &routes::remedy(&case))
}

impl Case<'_> {
    fn bootstrap(&self) -> impl Iterator<Item = &HostCheck> {
        self.report
            .hosts
            .iter()
            .filter(|host| host.origin == Origin::Bootstrap)
    }

    fn brokers(&self) -> impl Iterator<Item = &HostCheck> {
        self.report
            .hosts
            .iter()
            .filter(|host| host.origin != Origin::Bootstrap)
    }

    fn working<'a>(&self, host: &'a HostCheck) -> impl Iterator<Item = &'a AddressCheck> {
        host.addresses
            .iter()
            .filter(|address| self.report.works(address))
    }

    /// The bootstrap addresses that work.
    fn entrances(&self) -> impl Iterator<Item = (&HostCheck, &AddressCheck)> {
        self.bootstrap()
            .flat_map(|host| self.working(host).map(move |it| (host, it)))
    }

    /// Whether a client with these settings gets through to `host`.
    fn is_usable(&self, host: &HostCheck) -> bool {
        let tried = if self.config.client_dns_lookup == DnsLookup::FirstOnly {
            1
        } else {
            usize::MAX
        };
        host.addresses
            .iter()
            .take(tried)
            .any(|address| self.report.works(address))
    }

    /// Whether `host` is dialled as it is advertised, and from this machine.
    fn is_direct(&self, host: &HostCheck) -> bool {
        self.config.proxy_url.is_none() && !host.is_mapped()
    }

    /// A failure at `host` is an error unless the client has a way around it.
    fn severity_at(&self, host: &HostCheck) -> Severity {
        if self.is_usable(host) || (host.origin == Origin::Bootstrap && self.bootstrap_works) {
            Severity::Warning
        } else {
            Severity::Error
        }
    }
}

impl Diagnosis {
    fn new(code: Code, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            code,
            problem: problem.into(),
            fix: fix.into(),
        }
    }

    fn of(self, subject: String, severity: Severity, evidence: String) -> Symptom {
        Symptom {
            diagnosis: self,
            severity,
            subject,
            evidence,
        }
    }
}

/// As in `broker 2 (b2.example:9092)`.
fn subject(host: &HostCheck) -> String {
    match host.origin {
        Origin::Broker(id) => format!("broker {id} ({})", host.endpoint),
        _ => host.endpoint.to_string(),
    }
}

fn subject_at(host: &HostCheck, address: &AddressCheck) -> String {
    match host.endpoint.host.parse::<IpAddr>() {
        _ if host.route.resolved != host.endpoint => {
            format!("{} at {}", subject(host), address.address)
        }
        Ok(_) => subject(host),
        Err(_) => format!("{} at {}", subject(host), address.address.ip()),
    }
}

fn unchecked(case: &Case<'_>, host: &HostCheck) -> Option<Symptom> {
    let left = host
        .addresses
        .iter()
        .filter(|it| it.examination.is_none())
        .count();
    let evidence = match (host.lookup_time, left) {
        (None, _) => format!("{}: not resolved", subject(host)),
        (_, 0) => return None,
        _ => format!(
            "{}: {left} of {} addresses left",
            subject(host),
            host.addresses.len()
        ),
    };
    let diagnosis = Diagnosis::new(
        Code::Incomplete,
        "the time limit came before the check was done",
        "Allow more time, with --timeout.",
    );
    Some(diagnosis.of(subject(host), case.severity_at(host), evidence))
}

fn unlisted(report: &Report) -> Option<Symptom> {
    let problem =
        format!("it has reached the limit of {MAX_HOSTS} names, and any more are unchecked");
    let diagnosis = Diagnosis::new(
        Code::Incomplete,
        problem,
        "Check that the bootstrap servers are the ones that you mean.",
    );
    let evidence = format!("{} names are listed", report.hosts.len());
    (report.hosts.len() >= MAX_HOSTS)
        .then(|| diagnosis.of("the cluster".into(), Severity::Warning, evidence))
}

/// `remedy` is added to the fix of each error that concerns one of `remedied`.
fn gather(symptoms: Vec<Symptom>, (remedied, remedy): &(Vec<String>, String)) -> Vec<Finding> {
    let mut groups: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for symptom in symptoms {
        let (subjects, evidence) = groups
            .entry((Reverse(symptom.severity), symptom.diagnosis))
            .or_default();
        subjects.push(symptom.subject);
        evidence.push(Printable(symptom.evidence).to_string());
    }
    let finding = |((Reverse(severity), diagnosis), (subjects, evidence)): (
        (_, Diagnosis),
        (Vec<String>, _),
    )| {
        let is_remedied = |subject: &String| remedied.iter().any(|it| subject.starts_with(it));
        let has_remedy = severity == Severity::Error && subjects.iter().any(is_remedied);
        Finding {
            code: diagnosis.code,
            severity,
            message: Printable(format!("{}: {}", list(&subjects), diagnosis.problem)).to_string(),
            evidence,
            fix: diagnosis.fix + if has_remedy { remedy } else { "" },
        }
    };
    let mut findings: Vec<_> = groups.into_iter().map(finding).collect();
    // A cause goes before the failures that it explains.
    let is_cause = |code| matches!(code, Code::AdvertisedLoopback | Code::AdvertisedDuplicate);
    findings.sort_by_key(|it| Reverse((it.severity, is_cause(it.code))));
    findings
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(SUBJECTS_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
