//! `redial::doctor`, in virtual time, and `redial doctor`, on loopback.

mod addresses;
mod advertised;
mod command;
mod mapping;
mod names;
mod scale;
mod security;
mod watching;

use redial::Config;
use redial::config::Endpoint;
use redial::doctor::{Doctor, Report};
use redial::testkit::Behavior::*;
use redial::testkit::{Cluster, Network};

fn cluster(brokers: usize) -> (Network, Cluster) {
    let network = Network::memory();
    let cluster = network.cluster(brokers);
    (network, cluster)
}

fn doctor(network: &Network, config: Config) -> Doctor {
    let network = network.clone();
    Doctor::new(config).with_clients(move |client| {
        client
            .resolver(network.dns().clone())
            .connector(network.clone())
    })
}

async fn check(network: &Network, config: Config) -> Report {
    doctor(network, config).run().await.unwrap()
}

trait Expectations {
    /// Asserts the findings, each as `SEVERITY CODE`.
    fn finds(&self, expected: &[&str]) -> &Self;
    /// Asserts that a finding's message or fix has `text`.
    fn says(&self, text: &str) -> &Self;
}

impl Expectations for Report {
    #[track_caller]
    fn finds(&self, expected: &[&str]) -> &Self {
        let found: Vec<_> = self
            .findings
            .iter()
            .map(|it| format!("{} {}", it.severity, it.code))
            .collect();
        assert_eq!(found, expected, "{:#?}", self.findings);
        assert!(
            self.findings
                .iter()
                .all(|it| !it.evidence.is_empty() && !it.fix.is_empty())
        );
        self
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        let has_it = self
            .findings
            .iter()
            .any(|it| it.message.contains(text) || it.fix.contains(text));
        assert!(has_it, "no {text:?} in {:#?}", self.findings);
        self
    }
}
