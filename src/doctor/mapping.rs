//! Looks for brokers that are not where they advertise, at the hosts where bootstrap works.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::Report;
use super::report::HostCheck;
use crate::Client;
use crate::cluster::Broker;
use crate::config::Endpoint;
use crate::diagnostics::{Origin, Outcome};

/// Each is a login, and a large cluster behind a firewall would get one for each broker and entrance.
const MAX_TRIES: usize = 256;
const MAX_AT_ONCE: usize = 32;
/// A load balancer over several brokers may lead to the right one by chance.
const CONFIRMATIONS: usize = 2;

/// A place to map a broker to, and the address to try it at.
#[derive(Clone, PartialEq)]
struct Candidate {
    target: Endpoint,
    address: SocketAddr,
}

/// Where each broker that can be was found, by id.
pub(super) async fn find(
    client: &Client,
    report: &Report,
    deadline: Instant,
) -> BTreeMap<i32, Endpoint> {
    let entrances = entrances(report);
    let listed = report.hosts.iter().flat_map(|host| &host.addresses);
    let listed = listed
        .filter(|it| report.works(it))
        .filter_map(|it| it.metadata());
    let brokers: BTreeMap<_, _> = listed
        .flat_map(|it| it.brokers())
        .map(|it| (it.id, it))
        .collect();
    let lost = report.hosts.iter().filter(|host| report.is_elsewhere(host));
    let lost = lost.filter_map(|host| match host.origin {
        // Its name will be part of a setting to paste.
        Origin::Broker(id) if host.endpoint.is_well_formed() => Some((*brokers.get(&id)?, host)),
        _ => None,
    });
    let tries = lost.flat_map(|(broker, host)| {
        let candidates = candidates(client, &entrances, host);
        candidates
            .into_iter()
            .map(move |candidate| (broker, candidate))
    });
    let checks = Vec::from_iter(tries.take(MAX_TRIES).enumerate().map(
        |(rank, (broker, candidate))| async move {
            let leads_there = leads_to(client, report, broker, &candidate).await;
            (rank, leads_there.then_some((broker.id, candidate.target)))
        },
    ));
    let checked = stream::iter(checks).buffer_unordered(MAX_AT_ONCE);
    let by_rank: BTreeMap<_, _> = checked.take_until(sleep_until(deadline)).collect().await;
    let mut found = Vec::from_iter(by_rank.into_values().flatten());
    // Only TLS can lead to several brokers through one port, by their names.
    if !client.config().security.protocol.uses_tls() {
        let mut seen = BTreeSet::new();
        let shared = found.iter().filter(|it| !seen.insert(&it.1));
        let shared = BTreeSet::from_iter(shared.map(|it| it.1.clone()));
        found.retain(|(_, target)| !shared.contains(target));
    }
    found.into_iter().rev().collect()
}

/// The bootstrap addresses that work, by name unless that name has several.
fn entrances(report: &Report) -> Vec<Candidate> {
    let mut entrances = Vec::new();
    for host in report
        .hosts
        .iter()
        .filter(|it| it.origin == Origin::Bootstrap)
    {
        let mut working = Vec::from_iter(host.addresses.iter().filter(|it| report.works(it)));
        if host.is_behind_proxy() {
            working.truncate(1);
        }
        entrances.extend(working.iter().map(|it| Candidate {
            target: match working.len() {
                1 => host.route.target.clone(),
                _ => it.address.into(),
            },
            address: it.address,
        }));
    }
    entrances
}

/// Best first: an entrance's host with the port that the broker advertises, then the entrance itself.
fn candidates(client: &Client, entrances: &[Candidate], lost: &HostCheck) -> Vec<Candidate> {
    let (config, port) = (client.config(), lost.endpoint.port);
    let security = &config.security;
    // Nobody named that port, so it may be anyone's.
    let may_guess = !security.protocol.uses_sasl()
        || !config.reveals_secret()
        || (security.protocol.uses_tls() && security.ssl_verify_hostname);
    let guesses = entrances.iter().filter(|_| may_guess).map(|entrance| {
        let mut guess = entrance.clone();
        guess.target.port = port;
        if !lost.is_behind_proxy() {
            guess.address.set_port(port);
        }
        guess
    });
    let mut candidates = Vec::new();
    for candidate in guesses.chain(entrances.iter().cloned()).take(MAX_TRIES) {
        if candidate.target != lost.route.target && !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    candidates
}

async fn leads_to(client: &Client, report: &Report, broker: &Broker, to: &Candidate) -> bool {
    for _ in 0..CONFIRMATIONS {
        let found = client.examine_mapping(broker, &to.target, to.address).await;
        let is_it = found.metadata.is_some_and(|metadata| {
            let is_alone = matches!(metadata.brokers(), [only] if only.id == broker.id);
            metadata.cluster_id == report.cluster_id && (found.is_confirmed || is_alone)
        });
        if !is_it || found.attempt.outcome != Outcome::Connected {
            return false;
        }
    }
    true
}
