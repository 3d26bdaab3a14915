//! What all clones of a client share, and the changes that touch every connection.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Purpose;
use super::budget::Budgets;
use super::cache::{MetadataCache, Scope};
use super::pool::Pool;
use super::refresh::Refresher;
use super::slot::{Key, Slot};
use super::strikes::Strikes;
use crate::config::{Config, Endpoint, RecoveryStrategy};
use crate::connection::Connection;
use crate::diagnostics::{
    Error, Event, FailoverReason, Origin, Outcome, Peer, Problem, RebootstrapReason, Result,
};
use crate::dial::{Destination, Dialer};

/// How many known brokers are dialled ahead of the bootstrap names, and in one round.
const KNOWN_FIRST: usize = 3;
const KNOWN_PER_ROUND: usize = 16;

pub(super) struct Shared {
    pub config: Arc<Config>,
    pub dialer: Arc<Dialer>,
    pub cache: MetadataCache,
    pub pool: Arc<Pool>,
    pub coordinators: Mutex<BTreeMap<String, i32>>,
    pub budgets: Mutex<Budgets>,
    pub last_error: Mutex<Option<Error>>,
    dedicated_pools: Mutex<Vec<Weak<Pool>>>,
    strikes: Mutex<Strikes>,
    bootstrap_first: AtomicBool,
    refresher: Once,
}

impl Shared {
    pub fn new(dialer: Dialer, pool: Arc<Pool>) -> Self {
        Self {
            config: Arc::clone(&dialer.config),
            dialer: Arc::new(dialer),
            cache: MetadataCache::default(),
            pool,
            coordinators: Mutex::default(),
            budgets: Mutex::default(),
            last_error: Mutex::default(),
            dedicated_pools: Mutex::default(),
            strikes: Mutex::default(),
            bootstrap_first: AtomicBool::new(false),
            refresher: Once::new(),
        }
    }

    pub fn emit(&self, event: Event) {
        self.dialer.observer.emit(event);
    }

    pub fn demote(&self, peer: &Peer, outcome: Outcome) {
        self.dialer
            .health
            .lock()
            .failed(peer, outcome, Instant::now());
    }

    pub fn dedicated_pool(&self) -> Arc<Pool> {
        let (pool, mut all) = (Arc::new(self.pool.child()), self.dedicated_pools.lock());
        all.retain(|pool| pool.strong_count() > 0);
        all.push(Arc::downgrade(&pool));
        pool
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let dedicated = self.dedicated_pools.lock();
        [Arc::clone(&self.pool)]
            .into_iter()
            .chain(dedicated.iter().filter_map(Weak::upgrade))
            .collect()
    }

    pub fn connections(&self) -> impl Iterator<Item = (Arc<Slot>, Arc<Connection>)> + use<> {
        let slots = self.pools().into_iter().flat_map(|pool| pool.slots());
        slots.filter_map(|slot| slot.connection().map(|connection| (slot, connection)))
    }

    /// Asks for a refresh, and gives its number.
    pub fn want_metadata(self: &Arc<Self>, scope: Scope) -> u64 {
        // Outside a runtime the wish is kept, and served once a call is made inside one.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.refresher.call_once(|| {
                self.pool
                    .tasks
                    .spawn(Refresher::new(Arc::clone(self)).run())
            });
        }
        self.cache.want(scope)
    }

    pub async fn any_connection(self: &Arc<Self>, purpose: Purpose) -> Result<Arc<Connection>> {
        let waiter = self.pool.wait_for(self, Key::any(purpose));
        let found = timeout(self.config.request_timeout, waiter.connection()).await;
        found.unwrap_or_else(|_| {
            Err(waiter
                .failure()
                .unwrap_or_else(|| self.timed_out("no connection")))
        })
    }

    pub fn timed_out(&self, what: &'static str) -> Error {
        Problem::Timeout(what, self.config.request_timeout).into()
    }

    /// The names to dial when any broker will do. `shuffle` picks the known broker to start from.
    pub fn any_destinations(&self, shuffle: u64) -> Vec<Destination> {
        let metadata = self.cache.current();
        let brokers = metadata.brokers();
        let rotated = brokers
            .iter()
            .cycle()
            .skip((shuffle % brokers.len().max(1) as u64) as usize);
        let mut all: Vec<_> = (rotated.take(brokers.len().min(KNOWN_PER_ROUND)))
            .map(|broker| Destination {
                endpoint: broker.endpoint.clone(),
                origin: Origin::Broker(broker.id),
            })
            .collect();
        if all.is_empty() || self.config.metadata_recovery_strategy == RecoveryStrategy::Rebootstrap
        {
            // Only a bootstrap name can tell of a new cluster, so one that is both counts as that.
            all.retain(|known| !self.config.bootstrap_servers.contains(&known.endpoint));
            let at = if self.bootstrap_first.load(Ordering::Relaxed) {
                0
            } else {
                all.len().min(KNOWN_FIRST)
            };
            let seed = |endpoint: &Endpoint| Destination {
                endpoint: endpoint.clone(),
                origin: Origin::Bootstrap,
            };
            all.splice(at..at, self.config.bootstrap_servers.iter().map(seed));
        }
        all
    }

    pub fn prefer_bootstrap(&self, prefer: bool) {
        self.bootstrap_first.store(prefer, Ordering::Relaxed);
    }

    pub fn prefers_bootstrap(&self) -> bool {
        self.bootstrap_first.load(Ordering::Relaxed)
    }

    /// Closes every connection and goes back to the bootstrap names. Gives the error that they got.
    pub fn rebootstrap(&self, reason: RebootstrapReason) -> Error {
        self.emit(Event::Rebootstrapped(reason));
        self.prefer_bootstrap(true);
        if reason == RebootstrapReason::Requested {
            self.dialer.identity.lock().release();
            self.cache.update(|metadata| metadata.forget_brokers());
        }
        self.abort_all("the client went back to bootstrap.servers")
    }

    /// Forgets the old cluster, if a new one has been admitted.
    pub fn follow_identity(&self) {
        let to = self.dialer.identity.lock().cluster().map(str::to_owned);
        let from = self.cache.current().cluster_id.clone();
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
            self.cache
                .update(|metadata| metadata.replace_cluster(to.clone()));
            self.abort_all("the client moved to another cluster");
            self.emit(Event::ClusterChanged { from, to });
        }
    }

    fn abort_all(&self, why: &'static str) -> Error {
        let error = Problem::Interrupted(why).into();
        self.coordinators.lock().clear();
        self.connections()
            .for_each(|(_, connection)| connection.abort(&error));
        error
    }

    pub fn learn_endpoint(&self, id: i32, endpoint: Endpoint) {
        if self
            .cache
            .current()
            .broker(id)
            .is_none_or(|known| known.endpoint != endpoint)
        {
            self.cache
                .update(|metadata| metadata.set_endpoint(id, endpoint));
            self.review_connections();
        }
    }

    /// Brings the connections into line with the metadata.
    pub fn review_connections(&self) {
        let metadata = self.cache.current();
        self.pools().iter().for_each(|pool| pool.prune(&metadata));
        for (_, connection) in self.connections() {
            let Origin::Broker(id) = connection.peer.origin else {
                continue;
            };
            match metadata.broker(id) {
                Some(broker) if broker.endpoint != connection.peer.endpoint => {
                    connection.replace(FailoverReason::BrokerMoved)
                }
                None if connection.is_suspect() => {
                    connection.abort(&Problem::Departed(connection.peer.clone()).into())
                }
                _ => {}
            }
        }
    }

    /// Notes that a broker denied a role. If it keeps doing so, it is not the broker it was taken for.
    pub fn report_misrouted(self: &Arc<Self>, broker: i32) {
        self.want_metadata(Scope::Everything);
        let out =
            self.strikes
                .lock()
                .add(broker, self.cache.last_undisputed_refresh(), Instant::now());
        if !out || !self.config.metadata_cluster_check_enable {
            return;
        }
        for (slot, connection) in self.connections() {
            if slot.key.broker == Some(broker) && !slot.is_confirmed() {
                self.demote(&connection.peer, Outcome::WrongCluster);
                connection.replace(FailoverReason::WrongBroker);
            }
        }
    }
}
