//! The task that owns one slot's sockets. It tells the failover machine what happens, and does what
//! that decides.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::checks::{confirm_failure, time_addresses};
use super::registry::Registry;
use super::slot::{Key, Slot};
use crate::BoxFuture;
use crate::cluster::failover::timing::{LISTEN, LONGEST_UNASKED};
use crate::cluster::failover::{Action, Input, Machine, Phase, Readings};
use crate::cluster::topology::{Metadata, Scope};
use crate::config::Endpoint;
use crate::connection::{Command, Connection, Driver, Lateness, Signal};
use crate::diagnostics::{
    Attempt, Error, ErrorKind, Event, FailoverReason, Origin, Peer, Problem, RebootstrapReason,
};
use crate::dial::{Destination, Race, RaceEvent, Ready, RoundPlan};
use crate::tasks::sleep_until_some;
use crate::wire::api::Purpose;

pub(super) struct Supervisor {
    registry: Arc<Registry>,
    slot: Arc<Slot>,
    /// `None` if any broker will do.
    broker: Option<i32>,
    purpose: Purpose,
    machine: Machine,
    driver: Option<Driver>,
    lateness: Lateness,
    race: Option<Race>,
    /// A lookup, or a dial of the connection's own address.
    question: Option<BoxFuture<'static, Input>>,
    ready: Option<Ready>,
    /// A ready connection, while it waits for the reply to a copy.
    copy: Option<BoxFuture<'static, Option<Ready>>>,
    /// Short work that outlasts its phase. It may give the silence after which a connection that
    /// was left has answered.
    background: FuturesUnordered<BoxFuture<'static, Option<Duration>>>,
    /// Where the broker was last said to be. A broker that is down drops out of the metadata.
    endpoint: Option<Endpoint>,
}

impl Supervisor {
    pub fn new(registry: Arc<Registry>, slot: Arc<Slot>, (broker, purpose): Key) -> Self {
        let (config, seed) = (Arc::clone(&registry.config), registry.dialer.random());
        let mut lateness = Lateness::new(&config);
        if let (Purpose::Proxied, Some(earlier)) = (purpose, registry.given_up.lock().get(&broker))
        {
            lateness.carry_over(*earlier, Instant::now());
        }
        let mut machine = Machine::new(config, purpose, seed);
        // A client of the proxy comes back to a new slot, which must not repeat the last one's first try.
        if purpose == Purpose::Proxied && registry.last_error.lock().is_some() {
            machine.distrust_dns();
        }
        Self {
            lateness,
            purpose,
            machine,
            broker,
            registry,
            slot,
            driver: None,
            race: None,
            question: None,
            ready: None,
            copy: None,
            background: FuturesUnordered::new(),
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
        let (phase, timeout) = (self.machine.phase(), self.machine.poll_timeout());
        let has_moved = |metadata: &Metadata| {
            let broker = self.broker.and_then(|id| metadata.broker(id));
            broker.is_some_and(|it| Some(&it.endpoint) != self.endpoint.as_ref())
        };
        let (slot, has_none) = (&self.slot, self.driver.is_none());
        let ready = tokio::select! {
            biased;
            signal = if_any(self.driver.as_mut().map(|it| it.next(&mut self.lateness))) => return match signal {
                Signal::Changed(condition) => Input::Condition(condition),
                Signal::Slowed => Input::Slowed,
                Signal::Command(Command::Replace(reason)) => Input::Replace(reason),
                Signal::Command(Command::Abort(error)) => Input::Abort(error),
                Signal::Failed(error) => Input::Lost(error),
                Signal::Idle | Signal::Drained => Input::Drained,
            },
            () = slot.closing.cancelled(), if phase != Phase::Closing => return Input::Close,
            offered = slot.demand(phase == Phase::Idle && timeout.is_none()), if has_none => match offered {
                Some(ready) => ready,
                None => return Input::Wanted,
            },
            event = if_any(self.race.as_mut().map(Race::next)) => match event {
                RaceEvent::Won(ready) => ready,
                RaceEvent::Answered => return Input::Answered,
                RaceEvent::Failed(round) => return Input::DialFailed(round, slot.is_still_wanted()),
            },
            answered = if_any(self.copy.as_mut()) => {
                self.copy = None;
                match answered {
                    Some(ready) => ready,
                    None => return Input::CopyFailed,
                }
            }
            Some(silence) = self.background.next() => {
                silence.into_iter().for_each(|it| self.lateness.note_tail(it, Instant::now()));
                return Input::Timeout;
            }
            input = if_any(self.question.as_mut()) => {
                self.question = None;
                return input;
            }
            () = sleep_until_some(timeout) => return Input::Timeout,
            _ = self.registry.topology.cache.until(has_moved), if phase == Phase::Dialling => return Input::Moved,
        };
        self.race = None;
        let ready = self.ready.insert(ready);
        Input::Ready(ready.peer.clone(), ready.session.link.login)
    }

    fn readings(&mut self) -> Readings {
        let has_other_brokers =
            self.broker.is_some() && self.registry.topology.cache.current().brokers().len() > 1;
        let Some(driver) = &mut self.driver else {
            return Readings {
                has_other_brokers,
                ..Readings::default()
            };
        };
        let throttled_until = self
            .ready
            .as_ref()
            .map(|it| it.session.link.throttled_until);
        Readings {
            has_other_brokers,
            is_path_silent: driver.is_path_silent(),
            repeat: driver.repeat(),
            waits_for: driver.waits_for(),
            ready_throttle: throttled_until.map_or(Duration::ZERO, |it| it - Instant::now()),
            silence: driver.silence(),
            has_unacknowledged_bytes: !driver.is_acknowledged(),
            has_requests: driver.connection().in_flight() > 0,
            was_used: driver.was_used(),
            stagger: self.registry.dialer.side_stagger(),
        }
    }

    async fn carry_out(&mut self, action: Action) {
        let registry = Arc::clone(&self.registry);
        let dialer = Arc::clone(&registry.dialer);
        match action {
            Action::Dial(plan) => {
                let destinations = self.destinations();
                let race = self.race.get_or_insert_with(|| Race::new(&dialer));
                race.begin_round(destinations, plan);
            }
            Action::Hedge(peer) => {
                let race = self.race.get_or_insert_with(|| Race::staggered(&dialer));
                let destinations = vec![Destination::of(&peer)];
                let plan = RoundPlan {
                    suspect: Some(peer),
                    awaits_login: true,
                    ..RoundPlan::default()
                };
                race.begin_round(destinations, plan);
            }
            Action::Copy => self.send_copy(),
            Action::TimeAddresses => {
                if let Some(connection) = self.slot.connection() {
                    self.spawn(time_addresses(registry, connection));
                }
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
            Action::Cancel => {
                (self.race, self.question, self.ready, self.copy) = (None, None, None, None)
            }
            Action::Publish => self.publish(),
            Action::Drain(_) | Action::Retire | Action::Abandon(_) | Action::AbandonLate(_) => {
                self.end(action).await
            }
            Action::Report(error) => self.report(error),
            Action::FollowCluster => {
                dialer.identity.lock().release();
                registry.topology.bootstrap_first.store(true, Relaxed);
                (dialer.observer).emit(Event::Rebootstrapped(RebootstrapReason::ClusterReplaced));
            }
            Action::Demote(peer, outcome) => dialer.demote(&peer, outcome),
            Action::ReplaceAll(peer, reason) => {
                self.siblings(&peer).for_each(|it| it.replace(reason))
            }
            Action::ReplaceIdle(peer, reason) => {
                let (idle, busy): (Vec<_>, _) =
                    self.siblings(&peer).partition(|it| it.in_flight() == 0);
                idle.iter().for_each(|it| it.replace(reason));
                if reason != FailoverReason::FlowHung {
                    self.spawn(confirm_failure(registry, peer, reason, busy));
                }
            }
            Action::AskWhoLeads => match self.broker {
                Some(id) => registry.topology.cache.want_leaders(id),
                None => _ = registry.topology.cache.want(Scope::Everything),
            },
            Action::Emit(event) => dialer.observer.emit(event),
        }
    }

    fn ask(&mut self, question: impl Future<Output = Input> + Send + 'static) {
        self.question = Some(question.boxed());
    }

    fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.push(work.map(|()| None).boxed());
    }

    fn siblings(&self, peer: &Peer) -> impl Iterator<Item = Arc<Connection>> {
        let own = self.slot.connection();
        let is_own =
            move |it: &Arc<Connection>| own.as_ref().is_some_and(|own| Arc::ptr_eq(own, it));
        let all = self.registry.connections().into_iter().map(|(_, it)| it);
        all.filter(move |it| it.peer == *peer && !is_own(it))
    }

    fn send_copy(&mut self) {
        let (Some(driver), Some(mut ready)) = (&mut self.driver, self.ready.take()) else {
            return;
        };
        let (from, to) = (driver.connection().peer.clone(), ready.peer.clone());
        self.registry
            .dialer
            .observer
            .emit(Event::Copied { from, to });
        let copy = driver.copy_oldest();
        self.copy = Some(Box::pin(async move {
            ready.session.link.send_copy(copy?).await.ok()?;
            Some(ready)
        }));
    }

    fn destinations(&mut self) -> Vec<Destination> {
        let Some(id) = self.broker else {
            return self.registry.any_destinations();
        };
        if let Some(broker) = self.registry.topology.cache.current().broker(id) {
            self.endpoint = Some(broker.endpoint.clone());
        }
        let destination = |endpoint| Destination::new(endpoint, Origin::Broker(id));
        self.endpoint.iter().map(destination).collect()
    }

    fn publish(&mut self) {
        let ready = self.ready.take().expect("only what was ready is published");
        let (peer, attempts, mut session) = (ready.peer, ready.attempts, ready.session);
        let (registry, observer) = (&self.registry, &self.registry.dialer.observer);
        let is_broker = |it: &Attempt| it.origin != Origin::Bootstrap && it.cause.is_some();
        let fell_back = peer.origin == Origin::Bootstrap && attempts.iter().any(is_broker);
        if fell_back && !registry.topology.bootstrap_first.load(Relaxed) {
            observer.emit(Event::Rebootstrapped(RebootstrapReason::BrokersUnreachable));
        }
        let cluster = session.cluster.take();
        let driver = session.into_driver(peer.clone(), &registry.dialer);
        let connection = Arc::clone(self.driver.insert(driver).connection());
        // The client may have moved on since the peer said what cluster it is of.
        let is_published = registry.with_cluster(registry.dialer.identity.lock(), |identity| {
            let is_ours = cluster.is_none() || cluster.as_deref() == identity.cluster();
            if is_ours {
                *registry.last_error.lock() = None;
                self.slot.publish(Some(Arc::clone(&connection)));
            }
            is_ours
        });
        if is_published {
            observer.emit(Event::Connected { peer, attempts });
        } else {
            connection.abort(&Problem::Interrupted("the client moved to another cluster").into());
        }
    }

    async fn end(&mut self, action: Action) {
        if let (Action::Drain(error), Some(driver)) = (&action, &self.driver) {
            return driver.connection().stop_accepting(error.clone());
        }
        self.slot.publish(None);
        // Callers ask who leads only after a real failure, and each new connection may fail over in turn.
        let is_young = |it: &Driver| it.connection().opened.elapsed() < LONGEST_UNASKED;
        if self.broker.is_some()
            && !matches!(action, Action::Retire)
            && self.driver.as_ref().is_some_and(is_young)
        {
            self.registry.topology.cache.want(Scope::Everything);
        }
        match (self.driver.take(), action) {
            (Some(mut driver), Action::Abandon(error)) => {
                driver.abandon(&error, &mut self.lateness)
            }
            (Some(mut driver), Action::AbandonLate(error)) => {
                let may_linger = driver.may_linger();
                driver.abandon(&error, &mut self.lateness);
                if let (Purpose::Proxied, Some(given_up)) =
                    (self.purpose, self.lateness.given_up(Instant::now()))
                {
                    self.registry.given_up.lock().insert(self.broker, given_up);
                }
                if may_linger {
                    self.background.push(driver.listen(LISTEN).boxed());
                }
            }
            (Some(driver), _) => driver.close().await,
            (None, _) => {}
        }
    }

    fn report(&self, mut error: Error) {
        let cache = &self.registry.topology.cache;
        *self.registry.last_error.lock() = Some(error.clone());
        (self.registry.dialer.observer).emit(Event::Unreachable(error.clone()));
        if self.broker.is_some() {
            cache.want(Scope::Everything);
            // There is no use waiting for one broker when the whole cluster has been replaced.
            let is_replaced = |failure: &Error| failure.kind() == ErrorKind::WrongCluster;
            error = cache.failure().filter(is_replaced).unwrap_or(error);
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
