//! Tells a hung connection from a slow broker, by asking the same over a new connection.
//!
//! A slow broker is slow on both. So the old one is left only if the new one answers well ahead.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::timing::{
    AFTER_REJECTION, COPY_TIMEOUT, FIRST_GAP, HEDGE_DNS_POLL, HEDGE_GAP_PER_DIAL, MARGIN,
    MARGIN_OVERRUN, OUTAGE_GAP, UNCOPIED_MARGIN,
};
use super::{Action, Input, Readings};
use crate::diagnostics::{Cause, ErrorKind, Event, Peer};
use crate::wire::api::Repeat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Waiting,
    Dialling,
    Copying,
    Margin { is_repeated: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Switch,
    /// The copy went unanswered too.
    Undecided,
}

/// Goes on for as long as its connection is late.
#[derive(Debug)]
pub(super) struct Hedge {
    suspect: Peer,
    step: Step,
    until: Option<Instant>,
    began: Instant,
    gap: Duration,
    /// The addresses of the round that failed last, and when to look for others.
    tried: Vec<SocketAddr>,
    next_lookup: Option<Instant>,
}

impl Hedge {
    pub fn new(suspect: Peer, now: Instant) -> Self {
        Self {
            suspect,
            step: Step::Waiting,
            until: Some(now),
            began: now,
            gap: FIRST_GAP,
            tried: Vec::new(),
            next_lookup: None,
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.until.into_iter().chain(self.next_lookup).min()
    }

    /// Whether the next ready connection is to carry a copy, before it may take over.
    pub fn will_copy(&self, readings: &Readings) -> bool {
        matches!(self.step, Step::Waiting | Step::Dialling) && readings.repeat == Repeat::Freely
    }

    pub fn handle(
        &mut self,
        now: Instant,
        input: &Input,
        readings: &Readings,
        actions: &mut VecDeque<Action>,
    ) -> Option<Verdict> {
        let overdue = self.until.and_then(|at| now.checked_duration_since(at));
        (self.step, self.until) = match (input, self.step, overdue) {
            (Input::Ready(..), ..) if self.will_copy(readings) => {
                actions.push_back(Action::Copy);
                (Step::Copying, Some(now + COPY_TIMEOUT))
            }
            // A broker that is only slow would have acknowledged our bytes.
            (Input::Ready(..), Step::Copying, _)
                if readings.is_path_silent && now < self.began + *MARGIN.start() =>
            {
                return Some(Verdict::Switch);
            }
            (Input::Ready(..), step, _) => {
                let least = if step == Step::Copying {
                    *MARGIN.start()
                } else {
                    UNCOPIED_MARGIN
                };
                let margin = ((now - self.began) / 2).clamp(least, *MARGIN.end());
                // A quota mutes the old connection unseen, and a new one must be no way round it.
                let until = now + margin + readings.ready_throttle;
                (Step::Margin { is_repeated: false }, Some(until))
            }
            (Input::DialFailed(round, _), Step::Dialling, _) => {
                let attempts = round.error.attempts();
                // The others were told of as they failed, and no error will list these.
                let silent = attempts
                    .iter()
                    .filter(|it| matches!(it.cause, Some(Cause::Silence)));
                actions.extend(silent.map(|it| Action::Emit(Event::AttemptFailed(it.clone()))));
                self.tried = attempts.iter().filter_map(|it| it.address).collect();
                let least = attempts.len() as u32 * HEDGE_GAP_PER_DIAL;
                let gap = if round.error.kind() == ErrorKind::Auth {
                    AFTER_REJECTION
                } else {
                    self.next_lookup = Some(round.last_start + least.max(HEDGE_DNS_POLL));
                    self.next_gap().max(least)
                };
                (Step::Waiting, Some(round.last_start + gap))
            }
            (Input::Others(others), Step::Waiting, None) => {
                let has_news = (others.iter()).any(|it| !self.tried.contains(&it.peer.address));
                self.next_lookup = Some(now + HEDGE_DNS_POLL);
                (Step::Waiting, if has_news { Some(now) } else { self.until })
            }
            // Its connection broke, as many do while a balancer is replaced.
            (Input::CopyFailed, Step::Copying, _) => (Step::Waiting, Some(now + self.next_gap())),
            (_, Step::Copying, Some(_)) => return Some(Verdict::Undecided),
            (_, Step::Waiting, Some(_)) => {
                actions.push_back(Action::Hedge(self.suspect.clone()));
                (Step::Dialling, None)
            }
            (_, Step::Margin { is_repeated: false }, Some(overdue))
                if overdue >= MARGIN_OVERRUN =>
            {
                (
                    Step::Margin { is_repeated: true },
                    Some(now + *MARGIN.start()),
                )
            }
            (_, Step::Margin { .. }, Some(_)) => return Some(Verdict::Switch),
            _ => (self.step, self.until),
        };
        if self.step != Step::Waiting {
            self.next_lookup = None;
        } else if self.next_lookup.take_if(|at| *at <= now).is_some() {
            let (peer, is_outage) = (self.suspect.clone(), true);
            actions.push_back(Action::LookUpOthers { peer, is_outage });
        }
        None
    }

    fn next_gap(&mut self) -> Duration {
        let doubled = (2 * self.gap).min(OUTAGE_GAP);
        std::mem::replace(&mut self.gap, doubled)
    }
}
