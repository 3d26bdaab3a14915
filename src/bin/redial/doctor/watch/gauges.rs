//! The latest check, for Prometheus.

use std::collections::BTreeSet;
use std::time::SystemTime;

use jiff::Timestamp;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use redial::Printable;
use redial::doctor::{HostCheck, Report};

use super::super::tree::broker_id;
use crate::http;

/// The page, once there has been a check.
#[derive(Default)]
pub struct Gauges(Mutex<Option<String>>);

impl Gauges {
    /// Each check has a recorder of its own, so that an address which has gone leaves no series.
    pub fn set(&self, report: &Report, now: Timestamp) {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || record(report, now));
        *self.0.lock() = Some(recorder.handle().render());
    }
}

impl http::Pages for Gauges {
    fn metrics(&self) -> String {
        self.0.lock().clone().unwrap_or_default()
    }

    /// A sick cluster is just when the metrics have to be scraped.
    async fn why_not_ready(&self) -> Option<String> {
        (self.0.lock().is_none()).then(|| "the first check has not ended".into())
    }
}

fn record(report: &Report, now: Timestamp) {
    gauge!("redial_doctor_check_timestamp_seconds").set(now.as_second() as f64);
    gauge!("redial_doctor_check_duration_seconds").set(report.elapsed);
    let brokers = BTreeSet::from_iter(report.hosts.iter().filter_map(broker_id));
    gauge!("redial_doctor_brokers").set(brokers.len() as f64);
    for it in &report.findings {
        gauge!("redial_doctor_findings", "code" => it.code.as_str(), "severity" => it.severity.to_string()).increment(1);
    }
    report
        .hosts
        .iter()
        .for_each(|host| record_host(report, host));
}

fn record_host(report: &Report, host: &HostCheck) {
    let of_host = vec![
        (
            "broker",
            broker_id(host).map_or("bootstrap".into(), |id| id.to_string()),
        ),
        // The exporter takes a backslash for an escape that is already made.
        (
            "host",
            Printable(&host.endpoint.host)
                .to_string()
                .replace('\\', r"\\"),
        ),
        ("port", host.endpoint.port.to_string()),
    ];
    let working = host.addresses.iter().filter(|it| report.works(it));
    gauge!("redial_doctor_addresses", &of_host).set(host.addresses.len() as f64);
    gauge!("redial_doctor_addresses_up", &of_host).set(working.count() as f64);
    for address in &host.addresses {
        // One that the time limit left out is not known to be down.
        let Some(examination) = &address.examination else {
            continue;
        };
        let labels = [
            &of_host[..],
            &[("address", address.address.ip().to_string())],
        ]
        .concat();
        gauge!("redial_doctor_address_up", &labels).set(u8::from(report.works(address)));
        let expiry = examination.certificate_expiry;
        if let Some(expiry) = expiry.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok()) {
            gauge!(
                "redial_doctor_certificate_expiry_timestamp_seconds",
                &labels
            )
            .set(expiry);
        }
    }
}
