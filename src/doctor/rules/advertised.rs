//! Mistakes in the brokers' `advertised.listeners`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Case, Code, Diagnosis, HostCheck, Severity, Symptom, list, subject, subject_at};
use crate::diagnostics::Origin;

pub(super) fn symptoms(case: &Case<'_>) -> Vec<Symptom> {
    let mut symptoms = loopback(case);
    symptoms.extend(duplicates(case));
    symptoms.extend(missing(case));
    symptoms
}

fn loopback(case: &Case<'_>) -> Vec<Symptom> {
    let entrances: Vec<_> = case.entrances().collect();
    let Some(&(entrance, entrance_address)) = entrances.first() else {
        return Vec::new();
    };
    let is_remote = !entrances.iter().any(|(_, it)| is_local(it.address.ip()));
    let suspects: Vec<_> = case
        .brokers()
        .filter(|host| case.is_direct(host) && is_advertised_as_local(host, is_remote))
        .collect();
    // If some do answer on loopback, the cluster is on this machine, and the others are just down.
    let is_here = !is_remote && suspects.iter().any(|host| case.is_usable(host));
    let fix = format!(
        "{} For a container, add a listener for the clients outside it.",
        advertise_properly(case, entrance)
    );
    let symptom = |host: &HostCheck| {
        let (severity, problem) = if case.report.is_elsewhere(host) && !is_here {
            let problem = if is_remote || host.endpoint.port == entrance.endpoint.port {
                "the advertised address is loopback, which sends each client to its own machine, and this broker is not there".into()
            } else {
                format!("{}, where this broker is not", another_port(entrance))
            };
            (Severity::Error, problem)
        } else if is_remote && case.is_usable(host) {
            (
                Severity::Warning,
                "the advertised address is loopback, which works from this machine only".into(),
            )
        } else {
            return None;
        };
        let evidence = format!(
            "{} names {}",
            subject_at(entrance, entrance_address),
            subject(host)
        );
        Some(Diagnosis::new(Code::AdvertisedLoopback, problem, &fix).of(
            subject(host),
            severity,
            evidence,
        ))
    };
    suspects.into_iter().filter_map(symptom).collect()
}

fn another_port(entrance: &HostCheck) -> String {
    let entrance = &entrance.endpoint;
    format!("the cluster answers at {entrance}, and advertises another port")
}

/// A broker that is alone in its cluster is the one that answered at `entrance`.
fn advertise_properly(case: &Case<'_>, entrance: &HostCheck) -> String {
    let example = match case.brokers().count() {
        1 => format!(", such as {}", entrance.endpoint),
        _ => String::new(),
    };
    format!(
        "Set the broker's advertised.listeners to a host and port at which clients reach it{example}."
    )
}

/// What is known of brokers that are up, but not where they say they are.
pub(super) struct Misdirection<'a> {
    /// Where the cluster answers and what to do, if no broker is at its advertised address.
    entrance: Option<(&'a HostCheck, String)>,
    /// The subjects that are already reported for advertising loopback.
    on_loopback: BTreeSet<String>,
}

impl<'a> Misdirection<'a> {
    pub(super) fn new(case: &'a Case<'a>, found: &[Symptom]) -> Self {
        let none_is_there = case.brokers().all(|host| case.report.is_elsewhere(host));
        let entrance = case.entrances().next();
        let entrance = entrance.filter(|_| none_is_there && case.config.proxy_url.is_none());
        let on_loopback = found.iter().filter(|it| {
            it.diagnosis.code == Code::AdvertisedLoopback && it.severity == Severity::Error
        });
        Self {
            entrance: entrance.map(|(host, _)| (host, advertise_properly(case, host))),
            on_loopback: on_loopback.map(|it| it.subject.clone()).collect(),
        }
    }

    /// Keeps the failures at `host` from calling a broker down that has just answered elsewhere.
    pub(super) fn revise(&self, host: &HostCheck, mut symptoms: Vec<Symptom>) -> Vec<Symptom> {
        let has = |it: &Symptom, codes: [Code; 2]| codes.contains(&it.diagnosis.code);
        let is_refused = |it: &Symptom| it.diagnosis.code == Code::AddressRefused;
        if self.on_loopback.contains(&subject(host)) && symptoms.iter().any(is_refused) {
            // `localhost` is also ::1, to which a machine may have no route.
            symptoms.retain(|it| !has(it, [Code::AddressRefused, Code::AddressUnreachable]));
        }
        let entrance = self.entrance.as_ref();
        let Some((entrance, fix)) =
            entrance.filter(|_| host.origin != Origin::Bootstrap && !host.is_mapped())
        else {
            return symptoms;
        };
        let ips = |host: &HostCheck| -> BTreeSet<_> {
            host.addresses.iter().map(|it| it.address.ip()).collect()
        };
        let differs_in_port =
            host.endpoint.port != entrance.endpoint.port && !ips(host).is_disjoint(&ips(entrance));
        for symptom in &mut symptoms {
            if has(symptom, [Code::AddressRefused, Code::AddressSilent]) {
                let Diagnosis { problem, .. } = &symptom.diagnosis;
                symptom.diagnosis.problem = if differs_in_port {
                    format!("{}, where {problem}", another_port(entrance))
                } else {
                    format!(
                        "{problem}, though the cluster answers at {}",
                        entrance.endpoint
                    )
                };
                symptom.diagnosis.fix = format!(
                    "{fix} Or make the advertised address lead to it: check DNS, published ports and firewalls."
                );
            }
        }
        symptoms
    }
}

/// An ordinary name that leads to loopback counts only if the cluster was found on another machine.
fn is_advertised_as_local(host: &HostCheck, is_remote: bool) -> bool {
    let name = host
        .endpoint
        .host
        .trim_end_matches('.')
        .to_ascii_lowercase();
    let says_so =
        name == "localhost" || name == "localhost.localdomain" || name.parse().is_ok_and(is_local);
    let leads_there =
        !host.addresses.is_empty() && host.addresses.iter().all(|it| is_local(it.address.ip()));
    says_so || (is_remote && leads_there)
}

fn is_local(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.is_unspecified()
}

fn duplicates(case: &Case<'_>) -> Vec<Symptom> {
    let mut claims: BTreeMap<String, BTreeSet<i32>> = BTreeMap::new();
    for host in case.brokers() {
        let Origin::Broker(id) = host.origin else {
            continue;
        };
        let mut endpoint = host.endpoint.clone();
        endpoint.host = endpoint.host.trim_end_matches('.').to_ascii_lowercase();
        claims.entry(endpoint.to_string()).or_default().insert(id);
        // With TLS, one address can serve many names, and route by the name.
        for address in case
            .working(host)
            .filter(|_| !case.config.security.protocol.uses_tls() && !host.is_behind_proxy())
        {
            claims
                .entry(address.address.to_string())
                .or_default()
                .insert(id);
        }
    }
    let mut reported = BTreeSet::new();
    // Backwards, so that a shared name comes before the addresses behind it.
    let shared = claims
        .iter()
        .rev()
        .filter(|(_, ids)| ids.len() > 1 && reported.insert(*ids));
    let symptom = |(place, ids): (&String, &BTreeSet<i32>)| {
        let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let problem = format!(
            "brokers {} all advertise it, so requests for one of them reach another",
            list(&ids)
        );
        let fix = "Give each broker a host or port of its own in advertised.listeners. One shared address is only for bootstrap.servers.";
        let evidence = format!("{place}: brokers {}", ids.join(", "));
        Diagnosis::new(Code::AdvertisedDuplicate, problem, fix).of(
            place.clone(),
            Severity::Error,
            evidence,
        )
    };
    shared.map(symptom).collect()
}

const NO_BROKERS_FIX: &str = "If the broker has just started, try again. Otherwise check that it reaches its controller, and that this listener is in advertised.listeners.";

fn missing(case: &Case<'_>) -> impl Iterator<Item = Symptom> {
    let severity = if case.brokers().next().is_some() {
        Severity::Warning
    } else {
        Severity::Error
    };
    case.entrances()
        .filter(|(_, it)| it.metadata().is_some_and(|it| it.brokers().is_empty()))
        .map(move |(host, address)| {
            let subject = subject_at(host, address);
            let evidence = format!("{subject}: its Metadata reply has no brokers");
            Diagnosis::new(
                Code::AdvertisedMissing,
                "it answers, but lists no broker to connect to",
                NO_BROKERS_FIX,
            )
            .of(subject, severity, evidence)
        })
}
