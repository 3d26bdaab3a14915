//! Weighs each address's failure against the other addresses of its name.

use std::time::{Duration, SystemTime};

use super::{
    AddressCheck, Case, Code, Diagnosis, HostCheck, Severity, Symptom, failure, routes, subject_at,
};
use crate::diagnostics::Outcome;

const DAY: Duration = Duration::from_secs(24 * 3600);
const EXPIRY_NOTICE: Duration = DAY.saturating_mul(14);

pub(super) fn symptoms(case: &Case<'_>, host: &HostCheck, now: SystemTime) -> Vec<Symptom> {
    let has_live = case.working(host).next().is_some();
    let of_address = |(index, address)| {
        let place = Place {
            case,
            host,
            address,
            is_first: index == 0,
            has_live,
        };
        place.failure().into_iter().chain(place.expiry(now))
    };
    host.addresses
        .iter()
        .enumerate()
        .flat_map(of_address)
        .collect()
}

struct Place<'a> {
    case: &'a Case<'a>,
    host: &'a HostCheck,
    address: &'a AddressCheck,
    is_first: bool,
    /// Whether any address of the name works.
    has_live: bool,
}

impl Place<'_> {
    fn failure(&self) -> Option<Symptom> {
        let (attempt, report) = (self.address.attempt()?, self.case.report);
        let mut evidence = attempt.to_string();
        let mut diagnosis = match report.foreign_cluster(self.address) {
            Some(found) => {
                evidence = format!("{}: cluster {found}", subject_at(self.host, self.address));
                let expected = report.cluster_id.as_deref()?;
                failure::wrong_cluster(format!(
                    "it belongs to cluster {found}, not {expected}, so a client may use either"
                ))
            }
            None => routes::diagnose(self.case, self.host, attempt).or_else(|| {
                failure::diagnose(attempt, self.address.opposite.as_ref(), self.case.config)
            })?,
        };
        let severity = match diagnosis.code {
            // `localhost` is both 127.0.0.1 and ::1, and a broker need not listen on both.
            Code::AddressRefused | Code::AddressUnreachable | Code::ProxyUnreachable
                if self.has_live
                    && self
                        .host
                        .route
                        .resolved
                        .host
                        .eq_ignore_ascii_case("localhost") =>
            {
                return None;
            }
            Code::AddressUnreachable
                if self.has_live && self.address.address.is_ipv6() && !self.is_first =>
            {
                Severity::Info
            }
            Code::LocalFault => self.case.severity_at(self.host),
            // These don't send a client on to the next address.
            Code::ClusterMismatch | Code::SaslRejected | Code::SaslUnexpected => Severity::Error,
            Code::ProxyRefused if attempt.outcome == Outcome::Auth => Severity::Error,
            _ => {
                diagnosis.problem += &self.consequence(attempt.outcome);
                self.case.severity_at(self.host)
            }
        };
        Some(diagnosis.of(subject_at(self.host, self.address), severity, evidence))
    }

    /// What a dead address beside a live one does to a client that uses only a name's first.
    fn consequence(&self, outcome: Outcome) -> String {
        let suffers = match outcome {
            Outcome::Timeout => "waits out its timeout on every try, and never connects",
            _ => "fails on every try",
        };
        match (self.has_live, self.is_first, self.case.is_usable(self.host)) {
            (false, ..) => String::new(),
            (_, true, true) => format!(
                ". Another address works, but a client that uses only the first IP {suffers}"
            ),
            (_, true, false) => format!(
                ". Another address works, but with client.dns.lookup=default this client uses only the first IP, so it {suffers}"
            ),
            (_, false, _) => format!(
                ". Another address works, but whenever DNS puts this one first, a client that uses only the first IP {suffers}"
            ),
        }
    }

    fn expiry(&self, now: SystemTime) -> Option<Symptom> {
        let expiry = self.address.examination.as_ref()?.certificate_expiry?;
        let left = expiry
            .duration_since(now)
            .ok()
            .filter(|left| *left < EXPIRY_NOTICE)?;
        let when = match left.as_secs() / DAY.as_secs() {
            0 => "within a day".to_owned(),
            days => format!("within {} days", days + 1),
        };
        let subject = subject_at(self.host, self.address);
        let evidence = format!("{subject}: {} hours left", left.as_secs() / 3600);
        let diagnosis = Diagnosis::new(
            Code::TlsExpiring,
            format!("the certificate expires {when}"),
            "Renew the broker's certificate.",
        );
        Some(diagnosis.of(subject, Severity::Warning, evidence))
    }
}
