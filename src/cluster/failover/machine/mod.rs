//! The life of one slot's connections: dialled, watched and replaced.

mod leaving;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::comparison::Comparison;
use super::hedge::{Hedge, Verdict};
use super::inquiry::Inquiry;
use super::timing::{
    COPY_GAP, DNS_CHECK, FIRST_GAP, PROXIED_OUTAGE, RENEWAL, REPLACE_BACKOFF, TIMING_GAP,
};
use super::{Action, Input, Limiter, Readings};
use crate::config::{ClusterChange, Config};
use crate::connection::Condition::{self, Healthy, Late, Quiet, Stuck};
use crate::diagnostics::{ErrorKind, Event, FailoverReason, Outcome, Peer, Problem};
use crate::dial::{FailedRound, RoundPlan};
use crate::dns::Freshness;
use crate::retry::Backoff;
use crate::wire::api::{Purpose, Repeat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No connection, and nobody waits for one.
    Idle,
    Dialling,
    /// Only DNS could speak against the connection.
    Healthy,
    /// A reply is late: find out whether a new connection gets it sooner.
    Hedging,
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
    /// The connection is as good as ever for the requests that it has, until it shows otherwise.
    Precaution(FailoverReason),
    LoginExpires,
}

impl ReplaceReason {
    fn of(reason: FailoverReason, has_requests: bool) -> Self {
        use FailoverReason::{AddressHung, AddressWithdrawn, FlowHung, PathDead, PathSlow};
        match reason {
            AddressWithdrawn | PathSlow => Self::Precaution(reason),
            // Another connection's evidence must not cost a request that comes later.
            AddressHung | FlowHung | PathDead if !has_requests => Self::Precaution(reason),
            _ => Self::Failover(reason),
        }
    }

    fn is_routine(self) -> bool {
        !matches!(self, Self::Failover(_))
    }
}

#[derive(Debug)]
struct Connection {
    peer: Peer,
    condition: Condition,
    replace: Option<ReplaceReason>,
    renew_at: Option<Instant>,
    /// Whether it has been drained for a replacement already.
    has_made_way: bool,
    /// When this silence, whose copy went unanswered, may have another.
    next_copy: Option<Instant>,
    /// The wait for that, which doubles.
    copy_gap: Duration,
    /// Whether its replies have slowed since addresses were last timed.
    has_slowed: bool,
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
    hedge: Option<Hedge>,
    comparison: Option<Comparison>,
    /// There is one while the connection is suspect, and while dials for one fail.
    inquiry: Option<Inquiry>,
    addresses_timed: Option<Instant>,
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
            hedge: None,
            comparison: None,
            inquiry: None,
            addresses_timed: None,
            readings: Readings::default(),
            actions: VecDeque::new(),
        }
    }

    /// Has the first round ask DNS, and not only its cache.
    pub fn distrust_dns(&mut self) {
        self.freshness = Freshness::Fresh;
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timers = [
            self.phase_timeout(),
            self.inquiry.as_ref().map(|it| it.next),
            self.current.as_ref().and_then(|it| it.renew_at),
            self.current.as_ref().and_then(|it| it.next_copy),
            self.hedge.as_ref().and_then(Hedge::poll_timeout),
            self.comparison.as_ref().and_then(Comparison::poll_timeout),
        ];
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
        use Phase::{Closed, Closing, Comparing, Dialling, Draining, Hedging, Idle};
        self.readings = readings;
        if let (Input::Ready(..) | Input::Checked(true), Some(inquiry)) =
            (&input, &mut self.inquiry)
        {
            inquiry.has_answered = true;
        }
        match (input, self.phase, &mut self.current) {
            (_, Closed, _) | (Input::Close, Closing, _) => {}
            (Input::Close, _, None) => self.enter(Closed, now),
            (Input::Close, _, Some(_)) => self.enter(Closing, now),
            (Input::Wanted, Idle, _) if self.wake.is_none() => self.enter(Dialling, now),
            (Input::Moved, Dialling, _) => self.enter(Dialling, now),

            (Input::Condition(condition), _, Some(_)) => self.note_condition(condition, now),
            (Input::Slowed, Phase::Healthy, Some(it)) => {
                it.has_slowed = true;
                self.time_addresses(now);
            }
            (Input::Replace(reason), _, Some(it)) => {
                it.replace = Some(ReplaceReason::of(reason, readings.has_requests));
                // A hedge or a comparison would dial only the name that the broker has left.
                it.has_made_way &= reason != FailoverReason::BrokerMoved;
            }
            (Input::Abort(error), _, Some(_)) => self.abandon(error, now),
            (Input::Lost(error), _, Some(_)) => self.lose(error, now),
            (Input::Drained, _, Some(_)) => self.retire(now),

            (input, Hedging, _) => self.hedge(now, input),
            (Input::Ready(..), Phase::Healthy | Draining | Closing, _) => {}
            (Input::Ready(peer, login), phase, current) => {
                if let (Comparing | Phase::Replacing, Some(old)) = (phase, current)
                    && old.peer != peer
                {
                    limiter.refund(old.peer.address);
                }
                self.take_ready(peer, login);
                match phase {
                    Idle | Dialling => self.move_on(now),
                    Phase::Replacing => self.enter(Draining, now),
                    _ => self.switch(now),
                }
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
        // One that takes no more requests has to be judged, or they would wait for a hung one.
        let makes_way = current
            .replace
            .is_some_and(|reason| match current.condition {
                Late => !reason.is_routine() && !current.has_made_way,
                Quiet => !current.has_made_way,
                _ => true,
            });
        let due = match (self.phase, current.condition) {
            (Phase::Closing, Stuck) => return self.abandon(Problem::Closed.into(), now),
            (Phase::Closing, _) | (Phase::Draining, Healthy) => return,
            (Phase::Draining, _) if !self.may_drain(current) => return self.switch(now),
            (_, Stuck) => Phase::Escaping,
            _ if makes_way => Phase::Replacing,
            (_, Late) if current.next_copy.is_none() => Phase::Hedging,
            (_, Late | Quiet) => Phase::Comparing,
            (_, Healthy) => Phase::Healthy,
        };
        if due != self.phase {
            (self.failed_rounds, self.hurried_rounds) = (0, 0);
            self.enter(due, now);
        }
    }

    fn enter(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.wake, self.hurry) = (phase, None, None);
        (self.hedge, self.comparison) = (None, None);
        if phase != Phase::Draining {
            self.replacement = None;
            self.act(Action::Cancel);
        }
        let Some(current) = &mut self.current else {
            self.wake = (phase == Phase::Dialling).then_some(now);
            self.inquiry = self.inquiry.take().filter(|_| phase == Phase::Dialling);
            return;
        };
        let peer = current.peer.clone();
        match phase {
            Phase::Healthy => self.wake = Some(now + DNS_CHECK),
            Phase::Hedging => self.hedge = Some(Hedge::new(peer, now)),
            Phase::Comparing => {
                let (usual, stagger) = (current.usual_quiet, self.readings.stagger);
                self.comparison = Some(Comparison::new(peer, usual, stagger, now));
            }
            Phase::Draining | Phase::Closing => {
                (current.renew_at, current.has_made_way) = (None, true);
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
                    self.time_addresses(now);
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
        self.hedge(now, Input::Timeout);
        self.compare(now, Input::Timeout, limiter);
        let has_others = self.readings.has_other_brokers;
        if self
            .inquiry
            .as_mut()
            .is_some_and(|it| it.ask(now, has_others))
        {
            self.act(Action::AskWhoLeads);
        }
        let Some(current) = &mut self.current else {
            return;
        };
        current.next_copy.take_if(|at| *at <= now);
        if current.renew_at.take_if(|at| *at <= now).is_some() {
            if !self.readings.was_used {
                return self.retire(now);
            }
            current.replace.get_or_insert(ReplaceReason::LoginExpires);
        }
    }

    fn time_addresses(&mut self, now: Instant) {
        let is_allowed = self.addresses_timed.is_none_or(|at| now >= at + TIMING_GAP);
        if let Some(current) = self
            .current
            .as_mut()
            .filter(|it| it.has_slowed && is_allowed)
        {
            (current.has_slowed, self.addresses_timed) = (false, Some(now));
            self.act(Action::TimeAddresses);
        }
    }

    fn hedge(&mut self, now: Instant, input: Input) {
        let (Some(hedge), Some(current)) = (&mut self.hedge, &mut self.current) else {
            return;
        };
        let may_take_over = !hedge.will_copy(&self.readings);
        let verdict = hedge.handle(now, &input, &self.readings, &mut self.actions);
        if verdict == Some(Verdict::Undecided) {
            current.next_copy = Some(now + current.copy_gap);
            current.copy_gap = (2 * current.copy_gap).min(COPY_GAP);
        }
        if let (Input::Ready(peer, login), true) = (input, may_take_over) {
            self.take_ready(peer, login);
        }
        if verdict == Some(Verdict::Switch) {
            self.switch(now);
        }
    }

    fn compare(&mut self, now: Instant, input: Input, limiter: &mut Limiter) {
        if let Some(comparison) = &mut self.comparison {
            self.actions.extend(comparison.handle(now, input, limiter));
        }
    }

    fn note_condition(&mut self, condition: Condition, now: Instant) {
        let Some(current) = &mut self.current else {
            return;
        };
        current.condition = condition;
        if let Some(inquiry) = self.inquiry.take_if(|_| condition == Healthy) {
            current.usual_quiet = (now - inquiry.since).max(current.usual_quiet * 7 / 8);
            (current.next_copy, current.copy_gap) = (None, FIRST_GAP);
        } else if condition != Healthy && self.inquiry.is_none() {
            let purpose = self.readings.waits_for.unwrap_or(self.purpose);
            self.inquiry = Some(Inquiry::new(purpose, now));
            let event = Event::Suspect(current.peer.clone());
            self.act(Action::Emit(event));
        }
    }

    /// Every dial but those of a hedge or a comparison comes here, and goes on after a pause or ends.
    fn fail_round(&mut self, round: FailedRound, is_wanted: bool, now: Instant) {
        let FailedRound { error, last_start } = round;
        let config = &self.config;
        let follows = config.cluster_change == ClusterChange::Follow && config.cluster_id.is_none();
        let suspect_after = config.liveness_suspect.unwrap_or_default();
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
            // A blip must not cost a connection whose credentials have since been changed.
            Phase::Escaping if !error.is_retriable() && self.readings.silence < suspect_after => {
                self.wake = Some(now + suspect_after);
                return;
            }
            Phase::Dialling | Phase::Escaping => {}
            _ => return,
        }
        if follows && error.kind() == ErrorKind::WrongCluster {
            self.act(Action::FollowCluster);
        } else {
            self.act(Action::Report(error.clone()));
            let gives_up = !error.is_retriable()
                || (self.purpose == Purpose::Proxied
                    && self.readings.repeat == Repeat::Freely
                    && self.readings.silence >= PROXIED_OUTAGE);
            match self.phase {
                Phase::Escaping if gives_up => return self.abandon(error, now),
                Phase::Dialling if !(error.is_retriable() && is_wanted) => return self.rest(now),
                _ => {}
            }
        }
        // Each round asks for metadata too, but too seldom to follow an election.
        if self.readings.has_other_brokers {
            self.inquiry.get_or_insert(Inquiry::new(self.purpose, now));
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

    fn take_ready(&mut self, peer: Peer, login: Option<(Instant, Duration)>) {
        let percent = self.random.u32(RENEWAL);
        self.replacement = Some(Connection {
            peer,
            condition: Healthy,
            replace: None,
            renew_at: login.map(|(began, lifetime)| began + lifetime / 100 * percent),
            has_made_way: false,
            next_copy: None,
            copy_gap: FIRST_GAP,
            has_slowed: false,
            usual_quiet: Duration::ZERO,
        });
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }
}
