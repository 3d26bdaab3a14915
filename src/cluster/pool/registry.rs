//! Every slot of a client and of its dedicated clients, and the changes that touch them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::slot::{Key, Slot};
use crate::cluster::failover::Limiter;
use crate::cluster::topology::{ClientId, Scope, Topology};
use crate::config::{Config, Endpoint};
use crate::connection::{Connection, GivenUp};
use crate::diagnostics::{
    Error, Event, FailoverReason, Origin, Outcome, Problem, RebootstrapReason,
};
use crate::dial::{Destination, Dialer, Identity};

pub struct Registry {
    pub config: Arc<Config>,
    pub dialer: Arc<Dialer>,
    pub topology: Topology,
    /// Why the latest round of dialling failed, unless a connection has been made since.
    pub last_error: Mutex<Option<Error>>,
    pub(super) limiter: Mutex<Limiter>,
    /// By broker, for the slots of the proxy's clients.
    pub(super) given_up: Mutex<BTreeMap<Option<i32>, GivenUp>>,
    pub(super) slots: Mutex<BTreeMap<(ClientId, Key), Arc<Slot>>>,
    clients: AtomicU64,
}

impl Registry {
    pub fn new(dialer: Dialer) -> Self {
        Self {
            config: Arc::clone(&dialer.config),
            dialer: Arc::new(dialer),
            topology: Topology::default(),
            last_error: Mutex::default(),
            limiter: Mutex::default(),
            given_up: Mutex::default(),
            slots: Mutex::default(),
            clients: AtomicU64::new(0),
        }
    }

    pub(super) fn new_client(&self) -> ClientId {
        self.clients.fetch_add(1, Relaxed)
    }

    pub fn connections(&self) -> Vec<(Key, Arc<Connection>)> {
        let slots = self.slots.lock();
        let open = slots
            .iter()
            .map(|((_, key), slot)| Some((*key, slot.connection()?)));
        open.flatten().collect()
    }

    pub fn any_destinations(&self) -> Vec<Destination> {
        (self.topology).any_destinations(&self.config, self.dialer.random())
    }

    /// Closes every connection and goes back to the bootstrap names. Gives the error that they got.
    pub fn rebootstrap(&self, reason: RebootstrapReason) -> Error {
        self.dialer.observer.emit(Event::Rebootstrapped(reason));
        self.topology.bootstrap_first.store(true, Relaxed);
        if reason == RebootstrapReason::Requested {
            self.dialer.identity.lock().release();
            self.topology.cache.update(|it| it.forget_brokers());
        }
        self.abort_all("the client went back to bootstrap.servers")
    }

    /// Runs `then` while the cluster can't change, having forgotten the old one if it has.
    pub fn with_cluster<T>(
        &self,
        mut identity: MutexGuard<Identity>,
        then: impl FnOnce(&mut Identity) -> T,
    ) -> T {
        let from = self.topology.cache.current().cluster_id.clone();
        let change = from.zip(identity.cluster().map(str::to_owned));
        let change = change.filter(|(from, to)| from != to);
        if let Some((_, to)) = &change {
            (self.topology.cache).update(|it| it.replace_cluster(to.clone()));
            self.abort_all("the client moved to another cluster");
        }
        let result = then(&mut identity);
        drop(identity);
        if let Some((from, to)) = change {
            (self.dialer.observer).emit(Event::ClusterChanged { from, to });
        }
        result
    }

    fn abort_all(&self, why: &'static str) -> Error {
        let error = Problem::Interrupted(why).into();
        self.topology.coordinators.lock().clear();
        for (_, connection) in self.connections() {
            connection.abort(&error);
        }
        error
    }

    pub fn learn_endpoint(&self, id: i32, endpoint: Endpoint) {
        let cache = &self.topology.cache;
        if cache.current().broker(id).map(|it| &it.endpoint) != Some(&endpoint) {
            cache.update(|metadata| metadata.set_endpoint(id, endpoint));
            self.review_connections();
        }
    }

    /// Brings the connections into line with the metadata.
    pub fn review_connections(&self) {
        let metadata = self.topology.cache.current();
        self.slots.lock().retain(|(_, key), slot| {
            let is_gone = key.0.is_some_and(|id| metadata.broker(id).is_none());
            if is_gone && slot.is_unused() {
                slot.closing.cancel();
                return false;
            }
            true
        });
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
    pub fn report_misrouted(&self, broker: i32) {
        let (cache, misroutes) = (&self.topology.cache, &self.topology.misroutes);
        cache.want(Scope::Everything);
        let refresh = cache.last_undisputed_refresh();
        let is_another = misroutes.lock().add(broker, refresh, Instant::now());
        if !is_another || !self.config.metadata_cluster_check_enable {
            return;
        }
        for ((id, _), connection) in self.connections() {
            if id == Some(broker) && !connection.is_confirmed {
                self.dialer.demote(&connection.peer, Outcome::WrongCluster);
                connection.replace(FailoverReason::WrongBroker);
            }
        }
    }
}
