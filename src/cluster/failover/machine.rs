//! The life of one slot's connections: dialled, watched and replaced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::comparison::Comparison;
use super::timing::{DNS_CHECK, LONGEST_UNASKED, RENEWAL, REPLACE_BACKOFF, ask_again_after};
use super::{Action, Input, Limiter, Readings};
use crate::config::{ClusterChange, Config};
use crate::connection::Condition::{self, Healthy, Quiet, Stuck};
use crate::diagnostics::{Error, ErrorKind, Event, FailoverReason, Outcome, Peer, Problem};
use crate::dial::{FailedRound, RoundPlan};
use crate::dns::Freshness;
use crate::retry::Backoff;
use crate::wire::api::Purpose;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No connection, and nobody waits for one.
    Idle,
    Dialling,
    /// Only DNS could speak against the connection.
    Healthy,
    /// It is quiet: find out whether the address hangs.
    Comparing,
    /// It is stuck: any address that answers is better.
    Escaping,
    /// It works, but has to make way.
    Replacing,
    /// Its replacement is ready, and waits so that no request overtakes another.
    Draining,
    Closing,
    Closed,
}

#[derive(Clone, Copy, Debug)]
enum ReplaceReason {
    Failover(FailoverReason),
    LoginExpires,
}

#[derive(Debug)]
struct Connection {
    peer: Peer,
    condition: Condition,
    replace: Option<ReplaceReason>,
    renew_at: Option<Instant>,
    /// When it became suspect, and when to ask next who leads now.
    suspicion: Option<(Instant, Instant)>,
    /// The longest recent suspicion that came to nothing.
    usual_quiet: Duration,
}

pub struct Machine {
    config: Arc<Config>,
    purpose: Purpose,
    random: fastrand::Rng,
    phase: Phase,
    /// The phase's own timer: the end of a pause, the next round or the next look at DNS.
    wake: Option<Instant>,
    /// While replacing, the next round if the connection is suspect by then.
    hurry: Option<Instant>,
    /// Failed rounds of this phase, and how many of them were hurried.
    failed_rounds: u32,
    hurried_rounds: u32,
    /// Grows with each failure to get a connection that lasts.
    reconnect: Backoff,
    freshness: Freshness,
    connected_since: Option<Instant>,
    current: Option<Connection>,
    replacement: Option<Connection>,
    comparison: Option<Comparison>,
    readings: Readings,
    actions: VecDeque<Action>,
}

impl Machine {
    pub fn new(config: Arc<Config>, purpose: Purpose, seed: u64) -> Self {
        Self {
            reconnect: Backoff::reconnect(&config, !seed),
            config,
            purpose,
            random: fastrand::Rng::with_seed(seed),
            phase: Phase::Idle,
            wake: None,
            hurry: None,
            failed_rounds: 0,
            hurried_rounds: 0,
            freshness: Freshness::Cached,
            connected_since: None,
            current: None,
            replacement: None,
            comparison: None,
            readings: Readings::default(),
            actions: VecDeque::new(),
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let current = self.current.as_ref();
        let ask_at = current.and_then(|it| Some(it.suspicion?.1));
        let renew_at = current.and_then(|it| it.renew_at);
        let compare_at = self.comparison.as_ref().and_then(Comparison::poll_timeout);
        let timers = [self.phase_timeout(), ask_at, renew_at, compare_at];
        timers.into_iter().flatten().min()
    }

    /// An input that means nothing in the current phase is ignored. Any input runs the timers that are due.
    pub fn handle(
        &mut self,
        now: Instant,
        input: Input,
        readings: Readings,
        limiter: &mut Limiter,
    ) {
        use Phase::{Closed, Closing, Comparing, Dialling, Draining, Idle};
        self.readings = readings;
        match (input, self.phase, &mut self.current) {
            (_, Closed, _) | (Input::Close, Closing, _) => {}
            (Input::Close, _, None) => self.enter(Closed, now),
            (Input::Close, _, Some(_)) => self.enter(Closing, now),
            (Input::Wanted, Idle, _) if self.wake.is_none() => self.enter(Dialling, now),
            (Input::Moved, Dialling, _) => self.enter(Dialling, now),

            (Input::Condition(condition), _, Some(_)) => self.note_condition(condition, now),
            (Input::Replace(reason), _, Some(it)) => {
                it.replace = Some(ReplaceReason::Failover(reason))
            }
            (Input::Abort(error), _, Some(_)) => self.abandon(error, now),
            (Input::Lost(error), _, Some(_)) => self.lose(error, now),
            (Input::Drained, _, Some(_)) => self.retire(now),

            (Input::Ready(..), Phase::Healthy | Draining | Closing, _) => {}
            (Input::Ready(peer, login), phase, current) => {
                if let (Comparing, Some(suspect)) = (phase, current) {
                    limiter.refund(suspect.peer.address);
                }
                self.take_ready(peer, login, now);
            }
            (input, Comparing, _) => self.compare(now, input, limiter),
            (Input::DialFailed(round, is_wanted), ..) => self.fail_round(round, is_wanted, now),
            _ => {}
        }
        self.review(now);
        while self.poll_timeout().is_some_and(|at| at <= now) {
            self.timeout(now, limiter);
            self.review(now);
        }
    }

    /// Moves to the phase that the connection's condition calls for.
    fn review(&mut self, now: Instant) {
        let Some(current) = &self.current else { return };
        let due = match (self.phase, current.condition, current.replace) {
            (Phase::Closing, Stuck, _) => return self.abandon(Problem::Closed.into(), now),
            (Phase::Draining, ..) if !self.may_drain(current) => return self.switch(now),
            (Phase::Closing | Phase::Draining, ..) => return,
            (_, Stuck, _) => Phase::Escaping,
            (_, _, Some(_)) => Phase::Replacing,
            (_, Quiet, None) => Phase::Comparing,
            (_, Healthy, None) => Phase::Healthy,
        };
        if due != self.phase {
            (self.failed_rounds, self.hurried_rounds) = (0, 0);
            self.enter(due, now);
        }
    }

    fn enter(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.wake, self.hurry, self.comparison) = (phase, None, None, None);
        if phase != Phase::Draining {
            self.replacement = None;
            self.act(Action::Cancel);
        }
        let Some(current) = &mut self.current else {
            self.wake = (phase == Phase::Dialling).then_some(now);
            return;
        };
        let peer = current.peer.clone();
        match phase {
            Phase::Healthy => self.wake = Some(now + DNS_CHECK),
            Phase::Comparing => {
                let (usual, stagger) = (current.usual_quiet, self.readings.stagger);
                self.comparison = Some(Comparison::new(peer, usual, stagger, now));
            }
            Phase::Draining | Phase::Closing => {
                current.renew_at = None;
                self.act(Action::Drain(match phase {
                    Phase::Closing => Problem::Closed.into(),
                    _ => Problem::Retired(peer).into(),
                }));
            }
            _ => {
                self.wake = Some(now);
                // When dials go one at a time, the stuck address has to be tried last.
                if phase == Phase::Escaping && self.config.dial_stagger.is_none() {
                    self.act(Action::Demote(peer, Outcome::Timeout));
                }
            }
        }
    }

    fn phase_timeout(&self) -> Option<Instant> {
        match (&self.current, self.hurry) {
            (Some(it), Some(hurry)) if it.condition != Healthy => self.wake.min(Some(hurry)),
            _ => self.wake,
        }
    }

    fn timeout(&mut self, now: Instant, limiter: &mut Limiter) {
        if self.phase_timeout().is_some_and(|at| at <= now) {
            self.hurried_rounds += u32::from(self.wake > Some(now));
            (self.wake, self.hurry) = (None, None);
            match (self.phase, self.current.as_ref().map(|it| it.peer.clone())) {
                (Phase::Idle, _) => {}
                (Phase::Healthy, Some(peer)) => {
                    self.wake = Some(now + DNS_CHECK);
                    self.act(Action::CheckDns(peer));
                }
                (phase, peer) => {
                    self.act(Action::Dial(RoundPlan {
                        freshness: self.freshness,
                        suspect: peer.filter(|_| phase == Phase::Escaping),
                        awaits_login: phase == Phase::Replacing,
                    }));
                    self.freshness = Freshness::Fresh;
                }
            }
        }
        self.compare(now, Input::Timeout, limiter);
        let ask_next = now + self.ask_after(self.readings.silence);
        let Some(current) = &mut self.current else {
            return;
        };
        // Even a lone broker may have come back under another name.
        if let Some((_, ask_at)) = current.suspicion.as_mut().filter(|it| it.1 <= now) {
            *ask_at = ask_next;
            self.actions.push_back(Action::RefreshMetadata);
        }
        if current.renew_at.take_if(|at| *at <= now).is_some() {
            if !self.readings.was_used {
                return self.retire(now);
            }
            current.replace.get_or_insert(ReplaceReason::LoginExpires);
        }
    }

    fn compare(&mut self, now: Instant, input: Input, limiter: &mut Limiter) {
        if let Some(comparison) = &mut self.comparison {
            self.actions.extend(comparison.handle(now, input, limiter));
        }
    }

    fn note_condition(&mut self, condition: Condition, now: Instant) {
        let ask_at = now + self.ask_after(Duration::ZERO);
        let Some(current) = &mut self.current else {
            return;
        };
        current.condition = condition;
        if let Some((since, _)) = current.suspicion.take_if(|_| condition == Healthy) {
            current.usual_quiet = (now - since).max(current.usual_quiet * 7 / 8);
        } else if condition != Healthy && current.suspicion.is_none() {
            current.suspicion = Some((now, ask_at));
            let event = Event::Suspect(current.peer.clone());
            self.act(Action::Emit(event));
        }
    }

    fn ask_after(&self, silence: Duration) -> Duration {
        match self.purpose {
            // A rebalance is silent by nature, but its coordinator can still leave the cluster.
            Purpose::Rebalance => LONGEST_UNASKED,
            _ => ask_again_after(silence),
        }
    }

    /// Every dial but those on the side comes here, and goes on after a pause or ends.
    fn fail_round(&mut self, round: FailedRound, is_wanted: bool, now: Instant) {
        let FailedRound { error, last_start } = round;
        let config = &self.config;
        let follows = config.cluster_change == ClusterChange::Follow && config.cluster_id.is_none();
        match self.phase {
            Phase::Replacing => {
                let [first, longest] = REPLACE_BACKOFF;
                let mut patient = Backoff::new(first, longest, self.random.u64(..));
                let earlier = self.failed_rounds.saturating_sub(self.hurried_rounds);
                self.wake = Some(last_start + patient.pause_after(earlier));
                let hurry = last_start + self.pause();
                self.hurry = (error.kind() != ErrorKind::Auth).then_some(hurry);
                return;
            }
            Phase::Dialling | Phase::Escaping => {}
            _ => return,
        }
        if follows && error.kind() == ErrorKind::WrongCluster {
            self.act(Action::FollowCluster);
        } else {
            self.act(Action::Report(error.clone()));
            match self.phase {
                Phase::Escaping if !error.is_retriable() => return self.abandon(error, now),
                Phase::Dialling if !(error.is_retriable() && is_wanted) => return self.rest(now),
                _ => {}
            }
        }
        self.wake = Some(last_start + self.pause());
    }

    fn pause(&mut self) -> Duration {
        if self.current.is_none() {
            return self.reconnect.pause();
        }
        let mut backoff = Backoff::reconnect(&self.config, self.random.u64(..));
        self.failed_rounds = self.failed_rounds.saturating_add(1);
        backoff.pause_after(self.failed_rounds - 1)
    }

    fn take_ready(&mut self, peer: Peer, login: Option<(Instant, Duration)>, now: Instant) {
        let percent = self.random.u32(RENEWAL);
        self.replacement = Some(Connection {
            peer,
            condition: Healthy,
            replace: None,
            renew_at: login.map(|(began, lifetime)| began + lifetime / 100 * percent),
            suspicion: None,
            usual_quiet: Duration::ZERO,
        });
        match self.phase {
            Phase::Idle | Phase::Dialling => self.move_on(now),
            Phase::Replacing => self.enter(Phase::Draining, now),
            _ => self.switch(now),
        }
    }

    /// Whether the requests in flight are still worth waiting for, with a replacement ready.
    fn may_drain(&self, current: &Connection) -> bool {
        use ReplaceReason::{Failover, LoginExpires};
        match (current.condition, current.replace) {
            (Quiet, Some(LoginExpires | Failover(FailoverReason::AddressWithdrawn))) => true,
            // If the same address has just answered, it is only slow.
            (Quiet, _) => self.replacement.iter().any(|it| it.peer == current.peer),
            (condition, _) => condition == Healthy,
        }
    }

    /// Leaves a suspect connection at once.
    fn switch(&mut self, now: Instant) {
        let (Some(old), Some(new)) = (self.current.take(), &self.replacement) else {
            return;
        };
        let is_hung = old.condition == Quiet && !self.readings.has_unacknowledged_bytes;
        let reason = match old.replace {
            Some(ReplaceReason::Failover(reason)) => reason,
            _ if is_hung => FailoverReason::AddressHung,
            _ => FailoverReason::PathDead,
        };
        let (from, to) = (old.peer, new.peer.clone());
        self.report_move(&from, &to, reason);
        if to.address != from.address {
            self.act(Action::Demote(from.clone(), Outcome::Timeout));
            // Others that came the same way, and can go the same way, need not each find out.
            if to.endpoint == from.endpoint {
                self.act(Action::ReplaceAll(from.clone(), reason));
            }
        }
        self.act(Action::Abandon(Problem::FailedOver(from, reason).into()));
        self.move_on(now);
    }

    fn retire(&mut self, now: Instant) {
        if let (Some(old), Some(new)) = (self.current.take(), &self.replacement)
            && let Some(ReplaceReason::Failover(reason)) = old.replace
            && new.peer != old.peer
        {
            self.report_move(&old.peer, &new.peer.clone(), reason);
        }
        self.act(Action::Retire);
        self.move_on(now);
    }

    fn lose(&mut self, error: Error, now: Instant) {
        // Brokers close idle connections, and that says nothing against the address.
        let outcome = match error.kind() {
            ErrorKind::Protocol => Some(Outcome::NotKafka),
            ErrorKind::Timeout => Some(Outcome::Timeout),
            _ => self.readings.has_requests.then_some(Outcome::Closed),
        };
        if let (Some(outcome), Some(current)) = (outcome, &self.current) {
            self.act(Action::Demote(current.peer.clone(), outcome));
        }
        self.abandon(error, now);
    }

    fn abandon(&mut self, error: Error, now: Instant) {
        (self.current, self.replacement) = (None, None);
        self.act(Action::Emit(Event::Disconnected(error.clone())));
        self.act(Action::Abandon(error));
        self.move_on(now);
    }

    /// The slot has no connection, so the replacement takes over if there is one.
    fn move_on(&mut self, now: Instant) {
        (self.current, self.freshness) = (self.replacement.take(), Freshness::Fresh);
        if self.current.is_some() {
            self.connected_since.get_or_insert(now);
            self.act(Action::Publish);
            self.enter(Phase::Healthy, now);
        } else if self.phase == Phase::Closing {
            self.enter(Phase::Closed, now);
        } else {
            self.rest(now);
        }
    }

    /// A peer that accepts and then drops each connection is paced like one that refuses.
    fn rest(&mut self, now: Instant) {
        self.enter(Phase::Idle, now);
        let config = &self.config;
        let longest = config.reconnect_backoff_max.max(config.reconnect_backoff);
        match self.connected_since.take() {
            Some(since) if now - since >= longest => self.reconnect.reset(),
            _ => self.wake = Some(now + self.pause()),
        }
    }

    fn report_move(&mut self, from: &Peer, to: &Peer, reason: FailoverReason) {
        let (from, to, silence) = (from.clone(), to.clone(), self.readings.silence);
        self.act(Action::Emit(Event::FailedOver {
            from,
            to,
            reason,
            silence,
        }));
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }
}
