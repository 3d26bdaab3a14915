//! The task that owns one slot's sockets. It tells the failover machine what happens, and does what
//! that decides.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::registry::Registry;
use super::slot::Slot;
use crate::BoxFuture;
use crate::cluster::failover::{Action, Input, Machine, Phase, Readings};
use crate::cluster::topology::{Metadata, Scope};
use crate::config::Endpoint;
use crate::connection::{Command, Driver, Signal};
use crate::diagnostics::{
    Attempt, Error, ErrorKind, Event, FailoverReason, Origin, Problem, RebootstrapReason,
};
use crate::dial::{Destination, Race, RaceEvent, Ready};
use crate::tasks::sleep_until_some;

pub(super) struct Supervisor {
    registry: Arc<Registry>,
    slot: Arc<Slot>,
    machine: Machine,
    driver: Option<Driver>,
    race: Option<Race>,
    /// A lookup, or a dial of the connection's own address.
    question: Option<BoxFuture<'static, Input>>,
    ready: Option<Ready>,
    /// Where the broker was last said to be. A broker that is down drops out of the metadata.
    endpoint: Option<Endpoint>,
}

impl Supervisor {
    pub fn new(registry: Arc<Registry>, slot: Arc<Slot>) -> Self {
        let (config, seed) = (Arc::clone(&registry.config), registry.dialer.random());
        Self {
            machine: Machine::new(config, slot.key.purpose, seed),
            registry,
            slot,
            driver: None,
            race: None,
            question: None,
            ready: None,
            endpoint: None,
        }
    }

    pub async fn run(mut self) {
        while self.machine.phase() != Phase::Closed {
            let (input, readings) = (self.next_input().await, self.readings());
            let limiter = &self.registry.limiter;
            (self.machine).handle(Instant::now(), input, readings, &mut limiter.lock());
            while let Some(action) = self.machine.poll_action() {
                self.carry_out(action).await;
            }
        }
    }

    async fn next_input(&mut self) -> Input {
        let (slot, phase, timeout) = (
            &self.slot,
            self.machine.phase(),
            self.machine.poll_timeout(),
        );
        let has_moved = |metadata: &Metadata| {
            let broker = slot.key.broker.and_then(|id| metadata.broker(id));
            broker.is_some_and(|it| {
                self.endpoint
                    .as_ref()
                    .is_some_and(|old| *old != it.endpoint)
            })
        };
        let has_none = self.driver.is_none();
        let ready = tokio::select! {
            biased;
            signal = if_any(self.driver.as_mut().map(Driver::next)) => return match signal {
                Signal::Changed(condition) => Input::Condition(condition),
                Signal::Command(Command::Replace(reason)) => Input::Replace(reason),
                Signal::Command(Command::Abort(error)) => Input::Abort(error),
                Signal::Failed(error) => Input::Lost(error),
                Signal::Idle | Signal::Drained => Input::Drained,
            },
            () = slot.closing.cancelled(), if phase != Phase::Closing => return Input::Close,
            ready = slot.offered(), if has_none => ready,
            event = if_any(self.race.as_mut().map(Race::next)) => match event {
                RaceEvent::Won(ready) => ready,
                RaceEvent::Answered => return Input::Answered,
                RaceEvent::Failed(round) => return Input::DialFailed(round, slot.is_still_wanted()),
            },
            input = if_any(self.question.as_mut()) => {
                self.question = None;
                return input;
            }
            () = sleep_until_some(timeout) => return Input::Timeout,
            () = slot.until_wanted(), if phase == Phase::Idle && timeout.is_none() => return Input::Wanted,
            _ = self.registry.topology.cache.until(has_moved), if phase == Phase::Dialling => return Input::Moved,
        };
        self.race = None;
        let ready = self.ready.insert(ready);
        Input::Ready(ready.peer.clone(), ready.session.info.login)
    }

    fn readings(&mut self) -> Readings {
        let mut readings = Readings::default();
        if let Some(driver) = &mut self.driver {
            readings = Readings {
                silence: driver.silence(),
                has_unacknowledged_bytes: !driver.is_acknowledged(),
                has_requests: driver.connection().in_flight() > 0,
                was_used: driver.was_used(),
                stagger: self.registry.dialer.side_stagger(),
            };
        }
        readings
    }

    async fn carry_out(&mut self, action: Action) {
        let registry = Arc::clone(&self.registry);
        let dialer = Arc::clone(&registry.dialer);
        match action {
            Action::Dial(freshness, stuck) => {
                let destinations = self.destinations();
                let race = self.race.get_or_insert_with(|| Race::new(&dialer));
                race.begin_round(destinations, freshness, stuck);
            }
            Action::DialOnSide(side) => self.race = Some(Race::on_side(&dialer, side)),
            Action::Finish(deadline) => {
                self.question = None;
                self.race.iter_mut().for_each(|race| race.finish(deadline));
            }
            Action::Check(peer, until) => {
                self.ask(async move { Input::Checked(dialer.answers(&peer, until).await) });
            }
            Action::LookUpOthers { peer, is_outage } => {
                self.ask(async move { Input::Others(dialer.others(&peer, is_outage).await) });
            }
            Action::CheckDns(peer) => self.ask(async move {
                if !dialer.is_withdrawn(&peer).await {
                    return pending().await;
                }
                Input::Replace(FailoverReason::AddressWithdrawn)
            }),
            Action::Cancel => (self.race, self.question, self.ready) = (None, None, None),
            Action::Publish => self.publish(),
            Action::Drain(error) => {
                (self.driver.iter()).for_each(|it| it.connection().stop_accepting(error.clone()));
            }
            Action::Retire => {
                if let Some(driver) = self.withdraw() {
                    driver.close().await;
                }
            }
            Action::Abandon(error) => self
                .withdraw()
                .into_iter()
                .for_each(|it| it.abandon(&error)),
            Action::Report(error) => self.report(error),
            Action::FollowCluster => {
                dialer.identity.lock().release();
                registry.topology.bootstrap_first.store(true, Relaxed);
                (dialer.observer).emit(Event::Rebootstrapped(RebootstrapReason::ClusterReplaced));
            }
            Action::Demote(peer, outcome) => dialer.demote(&peer, outcome),
            Action::ReplaceAll(peer, reason) => {
                let connections = registry.connections().into_iter();
                (connections.filter(|(_, it)| it.peer == peer))
                    .for_each(|(_, it)| it.replace(reason));
            }
            Action::RefreshMetadata => _ = registry.topology.cache.want(Scope::Everything),
            Action::Emit(event) => dialer.observer.emit(event),
        }
    }

    fn ask(&mut self, question: impl Future<Output = Input> + Send + 'static) {
        self.question = Some(question.boxed());
    }

    fn destinations(&mut self) -> Vec<Destination> {
        let Registry {
            topology,
            config,
            dialer,
            ..
        } = &*self.registry;
        let Some(id) = self.slot.key.broker else {
            return topology.any_destinations(config, dialer.random());
        };
        if let Some(broker) = topology.cache.current().broker(id) {
            self.endpoint = Some(broker.endpoint.clone());
        }
        Vec::from_iter(
            self.endpoint
                .iter()
                .map(|it| Destination::new(it, Origin::Broker(id))),
        )
    }

    fn publish(&mut self) {
        let Some(Ready {
            peer,
            attempts,
            session,
        }) = self.ready.take()
        else {
            return;
        };
        let (registry, observer) = (&self.registry, &self.registry.dialer.observer);
        let is_broker = |it: &Attempt| it.origin != Origin::Bootstrap && it.cause.is_some();
        let fell_back = peer.origin == Origin::Bootstrap && attempts.iter().any(is_broker);
        if fell_back && !registry.topology.bootstrap_first.load(Relaxed) {
            observer.emit(Event::Rebootstrapped(RebootstrapReason::BrokersUnreachable));
        }
        let (cluster, is_confirmed) = (session.cluster.clone(), session.info.node_confirmed);
        let driver = session.into_driver(peer.clone(), &registry.dialer);
        let connection = Arc::clone(self.driver.insert(driver).connection());
        // The client may have moved on since the peer said what cluster it is of.
        let is_published = registry.with_cluster(registry.dialer.identity.lock(), |identity| {
            let is_ours = cluster.is_none() || cluster.as_deref() == identity.cluster();
            if is_ours {
                *registry.last_error.lock() = None;
                self.slot.publish(Arc::clone(&connection), is_confirmed);
            }
            is_ours
        });
        if is_published {
            observer.emit(Event::Connected { peer, attempts });
        } else {
            connection.abort(&Problem::Interrupted("the client moved to another cluster").into());
        }
    }

    fn withdraw(&mut self) -> Option<Driver> {
        self.slot.withdraw();
        self.driver.take()
    }

    fn report(&self, mut error: Error) {
        let cache = &self.registry.topology.cache;
        *self.registry.last_error.lock() = Some(error.clone());
        (self.registry.dialer.observer).emit(Event::Unreachable(error.clone()));
        if self.slot.key.broker.is_some() {
            cache.want(Scope::Everything);
            // There is no use waiting for one broker when the whole cluster has been replaced.
            let replaced = cache
                .failure()
                .filter(|it| it.kind() == ErrorKind::WrongCluster);
            error = replaced.unwrap_or(error);
        }
        if self.driver.is_none() {
            self.slot.publish_failure(error);
        }
    }
}

async fn if_any<T>(work: Option<impl Future<Output = T>>) -> T {
    match work {
        Some(work) => work.await,
        None => pending().await,
    }
}
