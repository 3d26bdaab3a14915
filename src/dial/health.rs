//! What the client has learned about each address.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Endpoint;
use crate::diagnostics::{Outcome, Peer};

const HEALTH_TTL: Duration = Duration::from_secs(300);

/// The latest finding about one address of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddressState {
    /// The name and port.
    pub endpoint: Endpoint,
    /// One of its addresses.
    pub address: SocketAddr,
    /// How it last failed; `None` if it last worked.
    pub failure: Option<Outcome>,
    /// The age of the finding.
    pub age: Duration,
}

/// Where an address stands in line. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Good,
    /// It is untried under this name, and failed under another.
    Doubted,
    /// The address that failed longest ago goes first, so all take turns.
    Failed(Instant),
}

#[derive(Clone, Copy, Debug)]
struct Finding {
    failure: Option<Outcome>,
    at: Instant,
}

impl Finding {
    fn is_current(&self, now: Instant) -> bool {
        now < self.at + HEALTH_TTL
    }
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    by_name: BTreeMap<(Endpoint, SocketAddr), Finding>,
    by_ip: BTreeMap<IpAddr, Finding>,
    prune_above: usize,
    /// That of the latest connection. Brokers of one cluster are about equally far away.
    pub round_trip: Duration,
}

impl Health {
    pub fn rank(&self, peer: &Peer, now: Instant) -> Rank {
        let current = |finding: &&Finding| finding.is_current(now);
        let name = (peer.endpoint.clone(), peer.address);
        let own = self.by_name.get(&name).filter(current);
        match (own, self.by_ip.get(&peer.address.ip()).filter(current)) {
            (Some(own), _) if own.failure.is_some() => Rank::Failed(own.at),
            (None, Some(other)) if other.failure.is_some() => Rank::Doubted,
            _ => Rank::Good,
        }
    }

    pub fn addresses(&self, now: Instant) -> Vec<AddressState> {
        let current = self.by_name.iter().filter(|(_, it)| it.is_current(now));
        let states = current.map(|((endpoint, address), finding)| AddressState {
            endpoint: endpoint.clone(),
            address: *address,
            failure: finding.failure,
            age: now - finding.at,
        });
        states.collect()
    }

    /// Notes how the address failed, or that it worked.
    pub fn record(&mut self, peer: &Peer, failure: Option<Outcome>, at: Instant) {
        let finding = Finding { failure, at };
        if self.by_name.len() > self.prune_above {
            self.by_name.retain(|_, old| old.is_current(at));
            self.by_ip.retain(|_, old| old.is_current(at));
            self.prune_above = 2 * self.by_name.len();
        }
        self.by_name
            .insert((peer.endpoint.clone(), peer.address), finding);
        self.by_ip.insert(peer.address.ip(), finding);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::Origin;

    fn peer(host: &str) -> Peer {
        Peer {
            endpoint: Endpoint::new(host, 9092),
            origin: Origin::Bootstrap,
            address: ([127, 0, 0, 1], 9092).into(),
        }
    }

    #[test]
    fn a_failure_counts_under_its_own_name_and_casts_doubt_under_untried_ones() {
        let (mut health, now) = (Health::default(), Instant::now());
        health.record(&peer("tried"), None, now);
        health.record(&peer("failed"), Some(Outcome::Refused), now);
        assert_eq!(health.rank(&peer("failed"), now), Rank::Failed(now));
        assert_eq!(health.rank(&peer("untried"), now), Rank::Doubted);
        assert_eq!(health.rank(&peer("tried"), now), Rank::Good);
        assert_eq!(health.rank(&peer("failed"), now + HEALTH_TTL), Rank::Good);
    }
}
