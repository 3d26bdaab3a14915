//! From names to one ready connection, and the health of each address.
//!
//! A [`Race`] takes candidates from a `Schedule`, and runs each through the stages of a [`Dialer`].

mod attempts;
mod examine;
mod health;
mod identity;
mod login;
mod lookup;
mod race;
mod schedule;
mod stages;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use health::AddressState;
pub(crate) use health::Health;
pub(crate) use identity::{Identity, cluster_id};
pub(crate) use lookup::Candidate;
pub(crate) use race::{FailedRound, Race, RaceEvent, RoundPlan, SideDial};
pub(crate) use stages::Ready;

use crate::config::{Config, Endpoint};
use crate::diagnostics::{Observer, Origin, Outcome, Peer};
use crate::dns::DnsCache;
use crate::net::Routes;
use crate::security::Security;

/// The stagger for judging a peer when `dial.stagger.ms` is off, or shorter.
const FALLBACK_STAGGER: Duration = Duration::from_millis(100);
/// A slow link lengthens the stagger no further than this.
const LONGEST_STAGGER: Duration = Duration::from_secs(2);

/// What every dial of a client shares.
pub(crate) struct Dialer {
    pub config: Arc<Config>,
    pub dns: Arc<DnsCache>,
    /// What to suggest when a name is not found.
    pub dns_advice: Option<&'static str>,
    pub routes: Arc<Routes>,
    pub security: Security,
    pub observer: Arc<Observer>,
    pub health: Mutex<Health>,
    pub identity: Mutex<Identity>,
    pub random: Mutex<fastrand::Rng>,
}

impl Dialer {
    pub fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// Sends an address to the back of the line.
    pub fn demote(&self, peer: &Peer, outcome: Outcome) {
        (self.health.lock()).record(peer, Some(outcome), Instant::now());
    }

    /// How long an attempt over a link with this round trip may make no progress.
    fn stagger(&self, round_trip: Duration) -> Duration {
        let configured = self.config.dial_stagger.unwrap_or(FALLBACK_STAGGER);
        configured.max((3 * round_trip).min(LONGEST_STAGGER))
    }

    /// The stagger for judging a peer, which a setting meant to dial sooner must not shorten.
    pub fn side_stagger(&self) -> Duration {
        let round_trip = self.health.lock().round_trip;
        self.stagger(round_trip).max(FALLBACK_STAGGER)
    }
}

/// A name to reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Destination {
    pub endpoint: Endpoint,
    pub origin: Origin,
}

impl Destination {
    pub fn new(endpoint: &Endpoint, origin: Origin) -> Self {
        let endpoint = endpoint.clone();
        Self { endpoint, origin }
    }

    pub fn of(peer: &Peer) -> Self {
        Self::new(&peer.endpoint, peer.origin)
    }

    pub fn at(&self, address: SocketAddr) -> Peer {
        Peer {
            endpoint: self.endpoint.clone(),
            origin: self.origin,
            address,
        }
    }
}
