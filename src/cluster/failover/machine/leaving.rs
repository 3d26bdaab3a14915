//! The ways in which a connection ends, and what each tells the rest of the client.

use tokio::time::Instant;

use super::{Connection, Machine, Phase, ReplaceReason};
use crate::cluster::failover::Action;
use crate::cluster::failover::timing::GIVEN_UP_SILENCE;
use crate::connection::Condition::Stuck;
use crate::diagnostics::{Error, ErrorKind, Event, FailoverReason, Outcome, Peer, Problem};
use crate::dns::Freshness;
use crate::wire::api::{Purpose, Repeat};

impl Machine {
    /// Whether a suspect connection's requests are still worth waiting for, with a replacement ready.
    pub(super) fn may_drain(&self, current: &Connection) -> bool {
        // If the same address has just answered, it may only be slow.
        let is_same = self.replacement.iter().any(|it| it.peer == current.peer);
        current.condition != Stuck
            && (is_same || current.replace.is_some_and(ReplaceReason::is_routine))
    }

    /// Leaves a suspect connection at once.
    pub(super) fn switch(&mut self, now: Instant) {
        let (Some(old), Some(new)) = (self.current.take(), &self.replacement) else {
            return;
        };
        let (from, to) = (old.peer, new.peer.clone());
        let is_hung = old.condition != Stuck && !self.readings.has_unacknowledged_bytes;
        let is_same_address = to.address == from.address;
        let reason = match old.replace {
            Some(ReplaceReason::Failover(reason)) => reason,
            _ if !is_hung => FailoverReason::PathDead,
            _ if is_same_address => FailoverReason::FlowHung,
            _ => FailoverReason::AddressHung,
        };
        self.report_move(&from, &to, reason);
        if !is_same_address {
            self.act(Action::Demote(from.clone(), Outcome::Timeout));
        }
        // Others that came the same way, and can go the same way, need not each find out.
        if to.endpoint == from.endpoint && (is_hung || !is_same_address) {
            self.act(match (self.phase, self.readings.repeat) {
                (Phase::Hedging, _) | (Phase::Escaping, Repeat::Freely) => {
                    Action::ReplaceIdle(from.clone(), reason)
                }
                _ => Action::ReplaceAll(from.clone(), reason),
            });
        }
        let error = Problem::FailedOver(from, reason).into();
        self.act(match self.phase {
            Phase::Hedging if is_hung => Action::AbandonLate(error),
            _ => Action::Abandon(error),
        });
        self.move_on(now);
    }

    pub(super) fn retire(&mut self, now: Instant) {
        let Some(old) = self.current.take() else {
            return;
        };
        if let Some(ReplaceReason::Failover(reason) | ReplaceReason::Precaution(reason)) =
            old.replace
            && let Some(new) = self.replacement.as_ref().filter(|it| it.peer != old.peer)
        {
            self.report_move(&old.peer, &new.peer.clone(), reason);
        }
        // A rebalance is silent by nature.
        let is_silence_odd = self.readings.waits_for != Some(Purpose::Rebalance);
        if is_silence_odd && self.readings.silence >= GIVEN_UP_SILENCE {
            self.act(Action::Demote(old.peer, Outcome::Timeout));
        }
        self.act(Action::Retire);
        if self.phase == Phase::Replacing && self.wake.is_none() {
            // A round is under way, and a new one would have to log in from the start.
            (self.phase, self.inquiry) = (Phase::Dialling, None);
        } else {
            self.move_on(now);
        }
    }

    pub(super) fn lose(&mut self, error: Error, now: Instant) {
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

    pub(super) fn abandon(&mut self, error: Error, now: Instant) {
        (self.current, self.replacement) = (None, None);
        self.act(Action::Emit(Event::Disconnected(error.clone())));
        self.act(Action::Abandon(error));
        self.move_on(now);
    }

    /// The slot has no connection, so the replacement takes over if there is one.
    pub(super) fn move_on(&mut self, now: Instant) {
        (self.current, self.freshness) = (self.replacement.take(), Freshness::Fresh);
        self.inquiry = None;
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
    pub(super) fn rest(&mut self, now: Instant) {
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
}
