//! Tells a hung address from a slow broker, by dialling the same address and another on the side.

use std::time::Duration;

use tokio::time::Instant;

use super::timing::{AFTER_REJECTION, OUTAGE_GAP, SIDE_DIAL_STAGGERS, ask_again_after};
use super::{Action, Input, Limiter};
use crate::diagnostics::{ErrorKind, Peer};
use crate::dial::{Candidate, SideDial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dial {
    Silent,
    Failed,
    Answered(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Waiting(Instant),
    LookingUp,
    Dialling { same: Dial, other: Dial },
    LoggingIn,
}

/// Goes on for as long as its connection is quiet.
#[derive(Debug)]
pub(super) struct Comparison {
    suspect: Peer,
    step: Step,
    began: Instant,
    dialled: Instant,
    stagger: Duration,
    /// From then on the limiter keeps only its shortest gap.
    urgent_at: Option<Instant>,
    is_outage: bool,
}

impl Comparison {
    /// `usual` is how long this connection has been quiet before without harm. Twice that is news,
    /// so false alarms that have thinned the comparisons out don't delay the first one for long.
    pub fn new(suspect: Peer, usual: Duration, stagger: Duration, now: Instant) -> Self {
        Self {
            suspect,
            step: Step::Waiting(now),
            began: now,
            dialled: now,
            stagger,
            urgent_at: Some(now + 2 * usual),
            is_outage: false,
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.step {
            Step::Waiting(until) => Some(until),
            Step::Dialling {
                other: Dial::Answered(at),
                ..
            } => Some(at + self.stagger),
            _ => None,
        }
    }

    pub fn handle(&mut self, now: Instant, input: Input, limiter: &mut Limiter) -> Vec<Action> {
        match (input, &mut self.step) {
            (Input::Others(others), Step::LookingUp) => return self.dial(now, others, limiter),
            (Input::Checked(true), Step::Dialling { same, .. }) => *same = Dial::Answered(now),
            (Input::Checked(false), Step::Dialling { same, .. }) => *same = Dial::Failed,
            (Input::Answered, Step::Dialling { other, .. }) => *other = Dial::Answered(now),
            (Input::DialFailed(..), Step::Dialling { other, .. }) => *other = Dial::Failed,
            (Input::DialFailed(round, _), Step::LoggingIn) => {
                return match round.error.kind() {
                    ErrorKind::Auth => self.again(now + AFTER_REJECTION, None),
                    _ => self.again(now, Some(Duration::ZERO)),
                };
            }
            _ => {}
        }
        let is_due = self.poll_timeout().is_some_and(|at| at <= now);
        match self.step {
            Step::Waiting(_) if is_due => {
                self.step = Step::LookingUp;
                let (peer, is_outage) = (self.suspect.clone(), self.is_outage);
                vec![Action::LookUpOthers { peer, is_outage }]
            }
            Step::Dialling { same, other } => match (same, other) {
                // The broker is only slow.
                (Dial::Answered(_), _) => self.again(now, None),
                // The address hangs.
                (Dial::Failed, Dial::Answered(_)) => self.log_in(now),
                (Dial::Silent, Dial::Answered(_)) if is_due => self.log_in(now),
                // An outage, or a pause.
                (Dial::Failed, Dial::Failed) => self.again(now, Some(OUTAGE_GAP)),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    fn dial(&mut self, now: Instant, others: Vec<Candidate>, limiter: &mut Limiter) -> Vec<Action> {
        let peer = &self.suspect;
        let allowed = if others.is_empty() {
            Err(now + ask_again_after(now - self.began))
        } else {
            limiter.spend(peer.address, peer.origin, now, self.urgent_at)
        };
        let width = match allowed {
            Ok(width) => width,
            Err(later) => {
                self.step = Step::Waiting(later);
                return Vec::new();
            }
        };
        let (same, other) = (Dial::Silent, Dial::Silent);
        (self.step, self.dialled) = (Step::Dialling { same, other }, now);
        let until = now + SIDE_DIAL_STAGGERS * self.stagger;
        let side = SideDial {
            others,
            width,
            until,
        };
        vec![Action::DialOnSide(side), Action::Check(peer.clone(), until)]
    }

    /// That address may die too. A login that is only slow gets longer with each comparison.
    fn log_in(&mut self, now: Instant) -> Vec<Action> {
        self.step = Step::LoggingIn;
        let allowed = (SIDE_DIAL_STAGGERS * self.stagger).max(2 * (now - self.began));
        vec![Action::Finish(now + allowed)]
    }

    /// Starts over `at` that time. While no address is fit for use, `gap` bounds the limiter's.
    fn again(&mut self, at: Instant, gap: Option<Duration>) -> Vec<Action> {
        (self.urgent_at, self.is_outage) = (gap.map(|gap| self.dialled + gap), gap.is_some());
        self.step = Step::Waiting(at);
        vec![Action::Cancel]
    }
}
