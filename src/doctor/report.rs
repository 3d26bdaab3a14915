//! What the doctor saw.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::Finding;
use crate::Config;
use crate::cluster::{Examination, Metadata};
use crate::config::Endpoint;
use crate::diagnostics::{Attempt, Cause, Origin, Outcome};
use crate::dns::LookupError;
use crate::net::{ProxyErrorKind, Route};

pub(super) type Lookup = Result<Vec<IpAddr>, LookupError>;

/// The result of a check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What is wrong, the gravest first.
    pub findings: Vec<Finding>,
    /// The bootstrap names in their order, and then the advertised names by broker id.
    pub hosts: Vec<HostCheck>,
    /// The configured `cluster.id`, or else that of the first bootstrap address that works.
    pub cluster_id: Option<String>,
    /// How long the check took.
    pub elapsed: Duration,
    /// Where brokers answer that don't at their advertised address, by id.
    pub(super) found_at: BTreeMap<i32, Endpoint>,
}

/// One bootstrap or advertised name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostCheck {
    /// The name and port.
    pub endpoint: Endpoint,
    /// Where the name came from.
    pub origin: Origin,
    /// How it is reached. The lookup and the addresses are those of [`Route::resolved`].
    pub route: Route,
    /// How long the lookup took. `None` if the time limit came first.
    pub lookup_time: Option<Duration>,
    /// Why the name gave no address.
    pub lookup_error: Option<LookupError>,
    /// Its addresses, in the order that a client dials them.
    pub addresses: Vec<AddressCheck>,
    /// What the other resolver said, if it was asked.
    pub(super) reference_lookup: Option<Lookup>,
    /// The cluster that advertises it.
    pub(super) advertised_by: Option<String>,
}

/// One address of a name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AddressCheck {
    /// The address.
    pub address: SocketAddr,
    /// How far a connection got. `None` if the time limit came first.
    pub examination: Option<Examination>,
    /// How it went with TLS turned the other way, if the failure left that in doubt.
    pub(super) opposite: Option<Attempt>,
}

impl Report {
    /// `known` is what a watch last heard from a bootstrap address. It counts if none answers now.
    pub(super) fn new(
        mut hosts: Vec<HostCheck>,
        config: &Config,
        known: Option<&Metadata>,
    ) -> Self {
        let bootstrap = hosts.iter().filter(|host| host.origin == Origin::Bootstrap);
        let addresses = bootstrap.flat_map(|host| &host.addresses);
        let answers = Vec::from_iter(addresses.filter_map(AddressCheck::metadata));
        let first_seen = || {
            answers
                .iter()
                .copied()
                .chain(known)
                .find_map(|it| it.cluster_id.clone())
        };
        let cluster_id = config.cluster_id.clone().or_else(first_seen);
        if known.is_some() && answers.iter().any(|it| it.cluster_id == cluster_id) {
            let brokers = answers.iter().flat_map(|it| it.brokers());
            let listed =
                BTreeSet::from_iter(brokers.map(|it| (Origin::Broker(it.id), it.endpoint.clone())));
            hosts.retain(|it| {
                it.origin == Origin::Bootstrap || listed.contains(&(it.origin, it.endpoint.clone()))
            });
        }
        hosts.retain(|host| host.advertised_by.is_none() || host.advertised_by == cluster_id);
        hosts.sort_by_key(|host| host.origin);
        Self {
            findings: Vec::new(),
            hosts,
            cluster_id,
            elapsed: Duration::ZERO,
            found_at: BTreeMap::new(),
        }
    }

    /// Whether `address` answered as a broker of this cluster, and as the broker that was meant.
    pub fn works(&self, address: &AddressCheck) -> bool {
        let connected = address
            .attempt()
            .is_some_and(|it| it.outcome == Outcome::Connected);
        connected && self.foreign_cluster(address).is_none()
    }

    /// The id of the cluster that answered at `address`, if that is not this one.
    pub fn foreign_cluster<'a>(&self, address: &'a AddressCheck) -> Option<&'a str> {
        let found = address.metadata()?.cluster_id.as_deref()?;
        (self.cluster_id.as_deref()? != found).then_some(found)
    }

    /// Whether nothing at the name's addresses could be the broker. A TLS or SASL failure could,
    /// and so could an address that this machine or its proxy had no means to try.
    pub(super) fn is_elsewhere(&self, host: &HostCheck) -> bool {
        let is_absent = |attempt: &Attempt| match (&attempt.cause, attempt.outcome) {
            (_, Outcome::Connected | Outcome::Tls | Outcome::Auth) => false,
            (Some(Cause::Shortage(_) | Cause::Paused(_)), _) => false,
            (Some(Cause::Proxy(error)), _) => error.kind() != ProxyErrorKind::Unavailable,
            _ => true,
        };
        let mut addresses = host.addresses.iter();
        host.lookup_time.is_some()
            && !matches!(host.lookup_error, Some(LookupError::Shortage(_)))
            && addresses
                .all(|it| self.foreign_cluster(it).is_some() || it.attempt().is_some_and(is_absent))
    }
}

impl HostCheck {
    pub(super) fn new(
        endpoint: Endpoint,
        origin: Origin,
        route: Route,
        advertised_by: Option<String>,
    ) -> Self {
        Self {
            endpoint,
            origin,
            route,
            lookup_time: None,
            lookup_error: None,
            addresses: Vec::new(),
            reference_lookup: None,
            advertised_by,
        }
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.route.target != self.endpoint
    }

    /// Whether its addresses are a proxy's, which resolves the name itself.
    pub(super) fn is_behind_proxy(&self) -> bool {
        self.route.resolved != self.route.target
    }

    pub(super) fn record(&mut self, lookup: Lookup, time: Duration) {
        self.lookup_time = Some(time);
        self.lookup_error = lookup.as_ref().err().cloned();
        let unexamined = |ip| AddressCheck {
            address: SocketAddr::new(ip, self.route.resolved.port),
            examination: None,
            opposite: None,
        };
        self.addresses = lookup.into_iter().flatten().map(unexamined).collect();
    }
}

impl AddressCheck {
    pub(super) fn attempt(&self) -> Option<&Attempt> {
        Some(&self.examination.as_ref()?.attempt)
    }

    pub(super) fn metadata(&self) -> Option<&Metadata> {
        self.examination.as_ref()?.metadata.as_ref()
    }
}
