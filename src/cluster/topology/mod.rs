//! What is known of the cluster: its brokers, leaders and coordinators. It holds no socket.

mod cache;
mod history;
mod metadata;
mod misroutes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

pub(super) use cache::{ClientId, MetadataCache, Refresh, Scope};
pub use metadata::{Broker, LeaderHint, Metadata, Partition, Topic};
use misroutes::Misroutes;

use crate::config::{Config, Endpoint, RecoveryStrategy};
use crate::diagnostics::Origin;
use crate::dial::Destination;

/// How many known brokers are dialled ahead of the bootstrap names, and in one round.
const KNOWN_FIRST: usize = 3;
const KNOWN_PER_ROUND: usize = 16;

/// What a coordinator's key names, numbered as in FindCoordinator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coordinated {
    Group = 0,
    Transaction = 1,
}

#[derive(Default)]
pub(super) struct Topology {
    pub cache: MetadataCache,
    pub coordinators: Mutex<BTreeMap<(Coordinated, String), i32>>,
    pub misroutes: Mutex<Misroutes>,
    /// Whether the bootstrap names go ahead of the known brokers.
    pub bootstrap_first: AtomicBool,
}

impl Topology {
    pub fn forget_coordinator(&self, kind: Coordinated, key: &str) {
        self.coordinators.lock().remove(&(kind, key.to_owned()));
    }

    /// The names to dial when any broker will do. `shuffle` picks the known broker to start from.
    pub fn any_destinations(&self, config: &Config, shuffle: u64) -> Vec<Destination> {
        let (metadata, seeds) = (self.cache.current(), &config.bootstrap_servers);
        let count = metadata.brokers().len();
        let first = (shuffle % count.max(1) as u64) as usize;
        let rotated = metadata.brokers().iter().cycle().skip(first);
        let mut all: Vec<_> = (rotated.take(count.min(KNOWN_PER_ROUND)))
            .map(|broker| Destination::new(&broker.endpoint, Origin::Broker(broker.id)))
            .collect();
        if all.is_empty() || config.metadata_recovery_strategy == RecoveryStrategy::Rebootstrap {
            // Only a bootstrap name can tell of a new cluster, so one that is both counts as that.
            all.retain(|known| !seeds.contains(&known.endpoint));
            let ahead = KNOWN_FIRST * usize::from(!self.bootstrap_first.load(Relaxed));
            let at = all.len().min(ahead);
            let seed = |endpoint: &Endpoint| Destination::new(endpoint, Origin::Bootstrap);
            all.splice(at..at, seeds.iter().map(seed));
        }
        all
    }
}
