//! The task that keeps one slot supplied with a connection.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::cache::Scope;
use super::serve::Service;
use super::shared::Shared;
use super::slot::Slot;
use crate::backoff::Backoff;
use crate::config::{ClusterChange, Endpoint};
use crate::diagnostics::{
    Attempt, Error, ErrorKind, Event, Origin, Peer, RebootstrapReason, Result,
};
use crate::dial::{Destination, Race, Ready};
use crate::dns::Freshness;

pub(super) struct Supervisor {
    pub shared: Arc<Shared>,
    pub slot: Arc<Slot>,
    /// Where the broker was last said to be. A broker that is down drops out of the metadata.
    last_endpoint: Mutex<Option<Endpoint>>,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, slot: Arc<Slot>) -> Self {
        Self {
            shared,
            slot,
            last_endpoint: Mutex::default(),
        }
    }

    pub async fn run(self) {
        let config = &self.shared.config;
        let mut backoff = Backoff::reconnect(config, self.shared.dialer.random());
        let (mut freshness, mut pause) = (Freshness::Cached, None);
        loop {
            let dialled = tokio::select! {
                biased;
                () = self.slot.closing.cancelled() => return,
                ready = self.slot.gift() => Some(ready),
                dialled = self.dial_when_wanted(pause.take(), freshness, &mut backoff) => dialled,
            };
            freshness = Freshness::Fresh;
            let began = Instant::now();
            let mut next = dialled;
            while let Some(ready) = next {
                next = Service::start(&self, ready).run().await;
            }
            // A peer that accepts and then drops each connection is paced like one that refuses.
            if began.elapsed() >= config.reconnect_backoff_max.max(config.reconnect_backoff) {
                backoff.reset();
            } else {
                pause = Some(backoff.pause());
            }
        }
    }

    /// Gives `None` when nobody waits any more, or the failure is one that dialling won't mend.
    async fn dial_when_wanted(
        &self,
        pause: Option<Duration>,
        freshness: Freshness,
        backoff: &mut Backoff,
    ) -> Option<Ready> {
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        self.slot.until_wanted().await;
        let mut race = Race::lasting(&self.shared.dialer, freshness, backoff.clone());
        loop {
            let round = tokio::select! {
                biased;
                round = self.run_round(&mut race) => round,
                () = self.until_moved() => {
                    race = Race::lasting(&self.shared.dialer, freshness, backoff.clone());
                    continue;
                }
            };
            match round {
                Ok(ready) => return Some(ready),
                Err(error) => {
                    *backoff = race.backoff().unwrap_or(backoff).clone();
                    let goes_on = error.is_retriable() && self.slot.is_still_wanted();
                    self.slot.publish_failure(self.prefer_wrong_cluster(error));
                    if !goes_on {
                        return None;
                    }
                }
            }
        }
    }

    /// Runs a race until it is won or a round fails, and tells the rest of the client.
    pub async fn run_round(&self, race: &mut Race) -> Result<Ready> {
        let shared = &self.shared;
        loop {
            let error = match race.run(|| self.destinations()).await {
                Ok(ready) => return Ok(ready),
                Err(error) => error,
            };
            let follows = shared.config.cluster_change == ClusterChange::Follow;
            if error.kind() == ErrorKind::WrongCluster
                && follows
                && shared.dialer.identity.lock().release()
            {
                shared.prefer_bootstrap(true);
                shared.emit(Event::Rebootstrapped(RebootstrapReason::ClusterReplaced));
                continue;
            }
            if self.slot.key.broker.is_some() {
                shared.want_metadata(Scope::Everything);
            }
            *shared.last_error.lock() = Some(error.clone());
            shared.emit(Event::Unreachable(error.clone()));
            return Err(error);
        }
    }

    /// There is no use waiting for one broker when the whole cluster is known to have been replaced.
    fn prefer_wrong_cluster(&self, error: Error) -> Error {
        let replaced = |failure: &Error| {
            failure.kind() == ErrorKind::WrongCluster && self.slot.key.broker.is_some()
        };
        self.shared
            .cache
            .failure()
            .filter(replaced)
            .unwrap_or(error)
    }

    pub fn destinations(&self) -> Vec<Destination> {
        let Some(id) = self.slot.key.broker else {
            return self.shared.any_destinations(self.shared.dialer.random());
        };
        Vec::from_iter(self.locate(id).map(|endpoint| Destination {
            endpoint,
            origin: Origin::Broker(id),
        }))
    }

    /// Where the metadata puts the broker, or last did.
    fn locate(&self, id: i32) -> Option<Endpoint> {
        let mut endpoint = self.last_endpoint.lock();
        if let Some(broker) = self.shared.cache.current().broker(id) {
            *endpoint = Some(broker.endpoint.clone());
        }
        endpoint.clone()
    }

    /// Waits until the metadata puts the broker somewhere other than where it is being dialled.
    async fn until_moved(&self) {
        let mut seen = self.shared.cache.current();
        loop {
            seen = self.shared.cache.newer_than(&seen).await;
            let Some(broker) = self.slot.key.broker.and_then(|id| seen.broker(id)) else {
                continue;
            };
            let before = self.last_endpoint.lock().replace(broker.endpoint.clone());
            if before.as_ref() != Some(&broker.endpoint) {
                return;
            }
        }
    }

    /// Tells the rest of the client about a connection that is about to carry requests.
    pub fn announce(&self, peer: &Peer, attempts: Vec<Attempt>) {
        let shared = &self.shared;
        let fell_back = peer.origin == Origin::Bootstrap
            && attempts
                .iter()
                .any(|attempt| attempt.origin != Origin::Bootstrap && attempt.cause.is_some());
        if fell_back && !shared.prefers_bootstrap() {
            shared.emit(Event::Rebootstrapped(RebootstrapReason::BrokersUnreachable));
        }
        shared.follow_identity();
        *shared.last_error.lock() = None;
        shared.emit(Event::Connected {
            peer: peer.clone(),
            attempts,
        });
    }
}
