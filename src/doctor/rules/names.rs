//! What DNS says.

use std::net::IpAddr;

use super::{Case, Code, Diagnosis, HostCheck, Severity, Symptom, list, routes, subject};
use crate::diagnostics::Origin;
use crate::dns::LookupError;

pub(super) fn failed_lookup(case: &Case<'_>, host: &HostCheck) -> Option<Symptom> {
    let error = host.lookup_error.as_ref()?;
    let is_indirect = host.route.resolved != host.endpoint;
    let diagnosis = match (is_absence(error), host.origin, error) {
        (.., LookupError::Shortage(shortage)) => super::failure::local_shortage(*shortage),
        (true, ..) if is_indirect => routes::failed_lookup(host, Code::DnsNxdomain, error),
        (false, ..) if is_indirect => routes::failed_lookup(host, Code::DnsNoAnswer, error),
        (true, Origin::Bootstrap, _) => Diagnosis::new(
            Code::DnsNxdomain,
            error.to_string(),
            "Check the spelling in bootstrap.servers. A private name needs its own network's DNS: join that network or VPN, or set dns.servers.",
        ),
        (true, ..) => Diagnosis::new(
            Code::AdvertisedUnresolvable,
            "the advertised name does not resolve here, so a client bootstraps and then can't produce or consume",
            "Set the broker's advertised.listeners to a name that clients can resolve. Unset, it is the machine's host name, which in a container is the container's id.",
        ),
        (.., LookupError::TooManyAddresses { .. }) => Diagnosis::new(
            Code::DnsNoAnswer,
            error.to_string(),
            "Raise dns.max.addresses.",
        ),
        _ => Diagnosis::new(
            Code::DnsNoAnswer,
            error.to_string(),
            "Check the name servers in dns.servers or /etc/resolv.conf, and that UDP and TCP reach them.",
        ),
    };
    let evidence = format!(
        "{} ({}): {error}, after {} ms",
        host.endpoint,
        host.origin,
        host.lookup_time?.as_millis()
    );
    Some(diagnosis.of(subject(host), case.severity_at(host), evidence))
}

pub(super) fn disagreement(host: &HostCheck) -> Option<Symptom> {
    let ours: Vec<_> = host.addresses.iter().map(|it| it.address.ip()).collect();
    let (severity, problem, theirs) = match (&host.lookup_error, host.reference_lookup.as_ref()?) {
        (Some(LookupError::Shortage(_)), _) => return None,
        (Some(_), Ok(theirs)) => (
            Severity::Warning,
            "the system's resolver knows the name, and the client's does not",
            describe(theirs),
        ),
        (None, Err(error)) if is_absence(error) => (
            Severity::Warning,
            "the client's resolver knows the name, and the system's does not, so other clients will fail",
            error.to_string(),
        ),
        // A service that answers with a different few addresses each time looks the same.
        (None, Ok(theirs)) if !theirs.iter().any(|ip| ours.contains(ip)) => (
            Severity::Info,
            "the client's resolver and the system's have no address in common",
            describe(theirs),
        ),
        _ => return None,
    };
    let ours = host
        .lookup_error
        .as_ref()
        .map_or_else(|| describe(&ours), ToString::to_string);
    let evidence = format!(
        "{}: the client has {ours}; the system has {theirs}",
        host.route.resolved.host
    );
    let fix =
        "To use the system's answers, as a VPN, mDNS or LDAP may need, set dns.resolver=system.";
    Some(Diagnosis::new(Code::DnsDisagreement, problem, fix).of(subject(host), severity, evidence))
}

fn is_absence(error: &LookupError) -> bool {
    matches!(error, LookupError::NoSuchName | LookupError::NoAddresses)
}

fn describe(addresses: &[IpAddr]) -> String {
    list(
        &addresses
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
    )
}
