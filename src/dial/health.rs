//! What the client has learned about each address.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Endpoint;
use crate::diagnostics::{Outcome, Peer};

const HEALTH_TTL: Duration = Duration::from_secs(300);
/// An old failure may count again, so it is kept for longer.
const KEPT_FOR: Duration = Duration::from_secs(3600);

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
        let own = self.by_name.get(&name);
        let other = self.by_ip.get(&peer.address.ip()).filter(current);
        match (own, other) {
            (Some(own), _) if own.failure.is_some() && self.has_failure(&peer.endpoint, now) => {
                Rank::Failed(own.at)
            }
            (_, Some(other)) if other.failure.is_some() && own.filter(current).is_none() => {
                Rank::Doubted
            }
            _ => Rank::Good,
        }
    }

    /// While a name has a recent failure, its older ones count too. Otherwise two addresses that each
    /// take longer than [`HEALTH_TTL`] to fail would be tried in turn for ever.
    fn has_failure(&self, endpoint: &Endpoint, now: Instant) -> bool {
        let lowest = (endpoint.clone(), SocketAddr::from(([0; 4], 0)));
        (self.by_name.range(lowest..))
            .take_while(|((name, _), _)| name == endpoint)
            .any(|(_, it)| it.failure.is_some() && it.is_current(now))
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
            self.by_name.retain(|_, old| at < old.at + KEPT_FOR);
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

    #[test]
    fn an_old_failure_counts_while_another_address_of_the_name_has_a_recent_one() {
        let (mut health, start) = (Health::default(), Instant::now());
        let [first, second, third] = [1, 2, 3].map(|octet| Peer {
            address: ([127, 0, 0, octet], 9092).into(),
            ..peer("kafka.test")
        });
        let later = start + 2 * HEALTH_TTL;
        health.record(&first, Some(Outcome::Timeout), start);
        health.record(&second, None, start);
        health.record(&second, Some(Outcome::Timeout), later);
        let ranks = |now| [&first, &second, &third].map(|it| health.rank(it, now));
        assert_eq!(
            ranks(later),
            [Rank::Failed(start), Rank::Failed(later), Rank::Good]
        );
        assert_eq!(ranks(later + HEALTH_TTL), [Rank::Good; 3]);
    }
}
