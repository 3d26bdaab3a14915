//! Failures on the way to a broker that `broker.address.map` or `proxy.url` lays.

use super::{Case, Code, Diagnosis, HostCheck, list, subject};
use crate::diagnostics::{Attempt, Cause, Origin, Outcome, Stage};
use crate::net::ProxyErrorKind;

/// `None` if the way has nothing to do with the failure.
pub(super) fn diagnose(case: &Case<'_>, host: &HostCheck, attempt: &Attempt) -> Option<Diagnosis> {
    match (attempt.cause.as_ref()?, &case.config.proxy_url) {
        (Cause::Proxy(error), _) => Some(refusal(error.kind(), error.to_string())),
        (Cause::Silence, Some(proxy)) if attempt.stage == Stage::Tcp => {
            Some(silence(case, &proxy.to_string()))
        }
        (Cause::Io(_) | Cause::Silence, _) if host.is_mapped() => mapped(host, attempt),
        _ => None,
    }
}

fn refusal(kind: ProxyErrorKind, problem: String) -> Diagnosis {
    let (code, fix) = match kind {
        ProxyErrorKind::Unavailable => (
            Code::ProxyUnreachable,
            "Start the proxy or the SSH tunnel, or correct the host and port in proxy.url.",
        ),
        ProxyErrorKind::Protocol => (
            Code::ProxyUnreachable,
            "Correct the scheme or the port in proxy.url. An HTTP proxy has to offer CONNECT.",
        ),
        ProxyErrorKind::Login => (
            Code::ProxyRefused,
            "Correct the user:password@ in proxy.url. A % in either is written %25.",
        ),
        ProxyErrorKind::Forbidden => (
            Code::ProxyRefused,
            "Have the proxy allow this host and port. Many HTTP proxies allow CONNECT only to port 443.",
        ),
        ProxyErrorKind::Unreachable => (
            Code::ProxyRefused,
            "Check that the broker is up, and that the proxy's machine resolves and reaches this name.",
        ),
    };
    Diagnosis::new(code, problem, fix)
}

/// A proxy says nothing until it has connected, so only its other tunnels tell whose silence it is.
fn silence(case: &Case<'_>, proxy: &str) -> Diagnosis {
    if case.bootstrap_works {
        return Diagnosis::new(
            Code::AddressSilent,
            format!("nothing answers through the proxy {proxy}, which reaches other addresses"),
            "Check firewalls, security groups and routes between the proxy and the broker, and each of the proxy's own addresses.",
        );
    }
    Diagnosis::new(
        Code::ProxyUnreachable,
        format!("the proxy {proxy} gives no tunnel: it is silent, or the broker is silent to it"),
        "Check the scheme, host and port in proxy.url, and the firewalls on both sides of the proxy.",
    )
}

fn mapped(host: &HostCheck, attempt: &Attempt) -> Option<Diagnosis> {
    let (code, fault) = match (attempt.outcome, attempt.stage) {
        (Outcome::Refused, _) => (Code::AddressRefused, "the connection is refused"),
        (Outcome::Timeout, Stage::Tcp) => (Code::AddressSilent, "nothing answers"),
        _ => return None,
    };
    Some(Diagnosis::new(
        code,
        format!("it is mapped to {}, where {fault}", host.route.target),
        "Start the port forward or the tunnel, or correct broker.address.map.",
    ))
}

/// For a name that is looked up in a broker's place.
pub(super) fn failed_lookup(
    host: &HostCheck,
    code: Code,
    error: impl std::fmt::Display,
) -> Diagnosis {
    let (setting, name) = (host.route.setting(), &host.route.resolved);
    let fix = format!("Correct the name in {setting}, or check DNS.");
    Diagnosis::new(code, format!("{setting} leads to {name}: {error}"), fix)
}

/// The setting that reaches the brokers that were found elsewhere, with their subjects.
pub(super) fn remedy(case: &Case<'_>) -> (Vec<String>, String) {
    let mut map = case.config.broker_address_map.clone();
    let (mut subjects, mut ids, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for host in case.brokers() {
        let Origin::Broker(id) = host.origin else {
            continue;
        };
        // Brokers that advertise one name can't be mapped apart.
        let is_shared = || {
            case.brokers()
                .any(|it| it.endpoint == host.endpoint && it.origin != host.origin)
        };
        match case.report.found_at.get(&id).filter(|_| !is_shared()) {
            Some(target) => {
                map.insert(&host.endpoint, target.clone());
                subjects.push(subject(host));
                ids.push(id.to_string());
            }
            None if case.report.is_elsewhere(host) => others.push(id.to_string()),
            None => {}
        }
    }
    let brokers = |ids: &[String]| {
        format!(
            "broker{} {}",
            if ids.len() == 1 { "" } else { "s" },
            list(ids)
        )
    };
    let rest = match others.len() {
        0 => String::new(),
        _ => format!(
            " (for {}, forward a port and add an entry)",
            brokers(&others)
        ),
    };
    let fix = format!(
        " Or change only the client, which reaches {}{rest} with: broker.address.map={map}",
        brokers(&ids)
    );
    (subjects, fix)
}
