//! From names to one ready connection, and the health of each address.
//!
//! A [`Race`] takes candidates from a `Schedule`, and runs each through the stages of a [`Dialer`].

mod examine;
mod health;
mod identity;
mod login;
mod lookup;
mod race;
mod runners;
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
pub(crate) use race::Race;
pub(crate) use stages::{Progress, Ready};

use crate::config::{Config, Endpoint};
use crate::diagnostics::{Attempt, Cause, Event, Observer, Origin, Peer};
use crate::dns::Directory;
use crate::net::Connector;
use crate::security::Security;

/// The stagger for judging a peer when `dial.stagger.ms` is off, or shorter.
const FALLBACK_STAGGER: Duration = Duration::from_millis(100);
/// A slow link lengthens the stagger no further than this.
const LONGEST_STAGGER: Duration = Duration::from_secs(2);

/// What every dial of a client shares.
pub(crate) struct Dialer {
    pub config: Arc<Config>,
    pub directory: Arc<Directory>,
    /// What to suggest when a name is not found.
    pub dns_advice: Option<&'static str>,
    pub connector: Arc<dyn Connector>,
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

    /// Counts a failed attempt against its address, and tells of it.
    pub fn record_failure(&self, peer: &Peer, attempt: Attempt) {
        // Moving on after a wrong password would try it on every address in turn.
        let is_blameless = |cause: &Cause| cause.is_rejection() || cause.is_local();
        if !attempt.cause.as_ref().is_some_and(is_blameless) {
            (self.health.lock()).failed(peer, attempt.outcome, Instant::now());
        }
        self.observer.emit(Event::AttemptFailed(attempt));
    }

    /// How long an attempt over a link with this round trip may make no progress.
    pub fn stagger(&self, round_trip: Duration) -> Duration {
        let configured = self.config.dial_stagger.unwrap_or(FALLBACK_STAGGER);
        configured.max((3 * round_trip).min(LONGEST_STAGGER))
    }

    /// The stagger for judging a peer, which a setting meant to dial sooner must not shorten.
    pub fn patience(&self, round_trip: Duration) -> Duration {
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
    pub fn of(peer: &Peer) -> Self {
        Self {
            endpoint: peer.endpoint.clone(),
            origin: peer.origin,
        }
    }

    pub fn at(&self, address: SocketAddr) -> Peer {
        Peer {
            endpoint: self.endpoint.clone(),
            origin: self.origin,
            address,
        }
    }
}
