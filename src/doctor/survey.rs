//! Visits every name and address, each as soon as it is known.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::instruments::Instruments;
use super::report::{HostCheck, Lookup};
use crate::Client;
use crate::cluster::{Examination, Metadata};
use crate::config::Endpoint;
use crate::diagnostics::{Attempt, Cause, Origin};
use crate::net::Route;
use crate::security::SecurityErrorKind;

/// Half of the usual limit on open files.
const MAX_AT_ONCE: usize = 512;
/// A broker can advertise any number of others. Names past this many are not listed.
pub(super) const MAX_HOSTS: usize = 10_000;

/// Something to find out about the host, and the address, at these indexes.
#[derive(Clone, Copy)]
enum Step {
    Resolve(usize),
    ResolveByReference(usize),
    Examine(usize, usize, SocketAddr),
    ExamineOpposite(usize, usize, SocketAddr),
}

enum Observation {
    Resolved(usize, Lookup, Duration),
    ResolvedByReference(usize, Lookup),
    Examined(usize, usize, Examination),
    ExaminedOpposite(usize, usize, Attempt),
}

struct Survey<'a> {
    client: &'a Client,
    hosts: Vec<HostCheck>,
    known: BTreeSet<(Endpoint, Origin, Option<String>)>,
    waiting: VecDeque<Step>,
    /// The configured `cluster.id`. Another cluster's brokers are then left alone.
    only_cluster: Option<String>,
}

pub(super) async fn run(instruments: &Instruments, deadline: Instant) -> Vec<HostCheck> {
    let config = instruments.client.config();
    let mut survey = Survey {
        client: &instruments.client,
        hosts: Vec::new(),
        known: BTreeSet::new(),
        waiting: VecDeque::new(),
        only_cluster: config.cluster_id.clone(),
    };
    for endpoint in &config.bootstrap_servers {
        survey.add(endpoint, Origin::Bootstrap, None);
    }
    if let Some(known) = instruments.known_brokers() {
        survey.add_brokers(known);
    }
    let mut running = FuturesUnordered::new();
    while Instant::now() < deadline {
        while running.len() < MAX_AT_ONCE
            && let Some(step) = survey.waiting.pop_front()
        {
            let host = &survey.hosts[step.host()];
            let (endpoint, name) = (host.endpoint.clone(), host.route.resolved.host.clone());
            running.push(step.take(endpoint, host.origin, name, instruments));
        }
        match timeout_at(deadline, running.next()).await {
            Ok(Some(Some(observation))) => survey.record(observation),
            Ok(Some(None)) => {}
            Ok(None) | Err(_) => break,
        }
    }
    survey.hosts
}

impl Step {
    fn host(self) -> usize {
        let (Self::Resolve(host)
        | Self::ResolveByReference(host)
        | Self::Examine(host, ..)
        | Self::ExamineOpposite(host, ..)) = self;
        host
    }

    /// `None` if there is no client for this step.
    async fn take(
        self,
        endpoint: Endpoint,
        origin: Origin,
        name: String,
        instruments: &Instruments,
    ) -> Option<Observation> {
        let (client, started) = (&instruments.client, Instant::now());
        Some(match self {
            Self::Resolve(host) => {
                Observation::Resolved(host, client.resolve(&name).await, started.elapsed())
            }
            Self::ResolveByReference(host) => Observation::ResolvedByReference(
                host,
                instruments.reference.as_ref()?.resolve(&name).await,
            ),
            Self::Examine(host, index, address) => Observation::Examined(
                host,
                index,
                instruments.examine(&endpoint, origin, address).await,
            ),
            Self::ExamineOpposite(host, index, address) => {
                let examination = instruments
                    .opposite()?
                    .examine(&endpoint, origin, address)
                    .await;
                Observation::ExaminedOpposite(host, index, examination.attempt)
            }
        })
    }
}

impl Survey<'_> {
    fn add(&mut self, endpoint: &Endpoint, origin: Origin, cluster: Option<&String>) {
        if self.hosts.len() < MAX_HOSTS
            && self
                .known
                .insert((endpoint.clone(), origin, cluster.cloned()))
        {
            self.waiting.push_back(Step::Resolve(self.hosts.len()));
            // A map that panics does so again in the examination, which reports it.
            let route = self.client.route(endpoint).unwrap_or_else(|_| Route {
                target: endpoint.clone(),
                resolved: endpoint.clone(),
            });
            self.hosts.push(HostCheck::new(
                endpoint.clone(),
                origin,
                route,
                cluster.cloned(),
            ));
        }
    }

    fn record(&mut self, observation: Observation) {
        match observation {
            Observation::Resolved(host, lookup, time) => self.record_lookup(host, lookup, time),
            Observation::ResolvedByReference(host, lookup) => {
                self.hosts[host].reference_lookup = Some(lookup)
            }
            Observation::Examined(host, index, examination) => {
                self.record_examination(host, index, examination)
            }
            Observation::ExaminedOpposite(host, index, attempt) => {
                self.hosts[host].addresses[index].opposite = Some(attempt)
            }
        }
    }

    fn record_lookup(&mut self, host: usize, lookup: Lookup, time: Duration) {
        let check = &mut self.hosts[host];
        check.record(lookup, time);
        let steps = check
            .addresses
            .iter()
            .enumerate()
            .map(|(index, it)| Step::Examine(host, index, it.address));
        self.waiting.extend(steps);
        let name = &check.route.resolved.host;
        let is_name = name.parse::<IpAddr>().is_err() && name != "localhost";
        // The system's resolver takes a thread for each lookup, so it is not asked about every broker.
        if is_name && (check.origin == Origin::Bootstrap || check.lookup_error.is_some()) {
            self.waiting.push_back(Step::ResolveByReference(host));
        }
    }

    fn record_examination(&mut self, host: usize, index: usize, examination: Examination) {
        if examination
            .attempt
            .cause
            .as_ref()
            .is_some_and(may_be_about_tls)
        {
            let address = self.hosts[host].addresses[index].address;
            self.waiting
                .push_back(Step::ExamineOpposite(host, index, address));
        }
        if let (Origin::Bootstrap, Some(metadata)) =
            (self.hosts[host].origin, &examination.metadata)
        {
            self.add_brokers(metadata);
        }
        self.hosts[host].addresses[index].examination = Some(examination);
    }

    /// Which cluster is the right one is settled last, since a dead first address must not delay this.
    fn add_brokers(&mut self, metadata: &Metadata) {
        if self.only_cluster.is_none() || self.only_cluster == metadata.cluster_id {
            for broker in metadata.brokers() {
                self.add(
                    &broker.endpoint,
                    Origin::Broker(broker.id),
                    metadata.cluster_id.as_ref(),
                );
            }
        }
    }
}

/// A listener that gets the wrong protocol often just closes, as a proxy with no backend does.
fn may_be_about_tls(cause: &Cause) -> bool {
    match cause {
        Cause::ClosedAtOnce => true,
        Cause::Security(error) => error.kind() == SecurityErrorKind::NotTls,
        _ => false,
    }
}
