//! The attempts of a race that are under way, and the record of those that ended.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::stages::{Progress, Ready, Session};
use super::{Destination, Dialer, FALLBACK_STAGGER};
use crate::BoxFuture;
use crate::diagnostics::Outcome::{self, Connected, Outrun, Spare, Timeout, Unresolved};
use crate::diagnostics::{Attempt, Cause, Event, Peer, Stage};
use crate::dns::LookupError;

/// A winner gets this many staggers for each remaining stage before the race resumes.
const LOGIN_STAGGERS: u32 = 10;
/// On a slow link those would add up to the attempt's whole timeout.
const LONGEST_STAGE_WAIT: Duration = Duration::from_secs(5);

struct RunningAttempt {
    /// Its place in the starting order.
    id: u64,
    peer: Peer,
    stage: Stage,
    began: Instant,
    progressed: Instant,
    deadline: Instant,
    /// How long it holds the next attempt back after each sign of progress.
    stagger: Duration,
    step: BoxFuture<'static, Result<Progress, Cause>>,
    /// Set while it has answered and waits for its turn to log in.
    parked: Option<Progress>,
    span: Span,
}

impl RunningAttempt {
    fn is_finishing(&self) -> bool {
        self.stage > Stage::Handshake && self.parked.is_none()
    }

    fn stalls_at(&self) -> Instant {
        if self.is_finishing() {
            let wait = LOGIN_STAGGERS * self.stagger.max(FALLBACK_STAGGER);
            return self.progressed + wait.min(LONGEST_STAGE_WAIT).max(self.stagger);
        }
        self.progressed + self.stagger
    }

    fn run_stage(&mut self, dialer: &Arc<Dialer>, progress: Progress) {
        let (dialer, peer, deadline) = (Arc::clone(dialer), self.peer.clone(), self.deadline);
        let step = async move { dialer.advance(&peer, progress, deadline).await };
        (self.step, self.progressed) = (step.instrument(self.span.clone()).boxed(), Instant::now());
    }

    fn describe(&self, race_began: Instant, outcome: Outcome, cause: Option<Cause>) -> Attempt {
        Attempt {
            cause,
            started: self.began - race_began,
            elapsed: self.began.elapsed(),
            ..Attempt::at(&self.peer, self.stage, outcome)
        }
    }
}

/// What came of one stage of one attempt.
pub(super) enum StageEnd {
    Continued,
    Answered,
    Failed(Cause),
    Won(Ready),
}

pub(super) struct Attempts {
    dialer: Arc<Dialer>,
    began: Instant,
    running: Vec<RunningAttempt>,
    ended: Vec<(u64, Attempt)>,
    started: u64,
}

impl Attempts {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self {
            dialer,
            began: Instant::now(),
            running: Vec::new(),
            ended: Vec::new(),
            started: 0,
        }
    }

    /// How many are under way, and have got as far as `stage`.
    pub fn count(&self, stage: Stage) -> usize {
        self.running.iter().filter(|it| it.stage >= stage).count()
    }

    /// When every attempt will have gone a stagger without progress, if any is running.
    pub fn all_stall_at(&self) -> Option<Instant> {
        self.running.iter().map(RunningAttempt::stalls_at).max()
    }

    pub fn last_progress(&self) -> Option<Instant> {
        self.running.iter().map(|it| it.progressed).max()
    }

    /// Starts an attempt. It holds the next one back for `stagger`.
    pub fn start(&mut self, peer: Peer, is_listed: bool, deadline: Instant, stagger: Duration) {
        let mut twins = self.running.iter().filter(|it| it.peer == peer);
        if let Some((oldest, newest)) = twins.next().zip(twins.next_back()) {
            // A handshake costs the broker CPU even once we have left, so it is renewed ever less often.
            if newest.stage == Stage::Tls && 2 * newest.began.elapsed() < oldest.began.elapsed() {
                return;
            }
            // The oldest attempt at an address stays, for a slow link. The newest makes way.
            let id = newest.id;
            self.running.retain(|it| it.id != id);
        }
        self.started += 1;
        let mut attempt = RunningAttempt {
            id: self.started,
            span: tracing::debug_span!("attempt", endpoint = %peer.endpoint, address = %peer.address),
            peer,
            stage: Stage::Tcp,
            began: Instant::now(),
            progressed: Instant::now(),
            deadline,
            stagger,
            step: std::future::pending().boxed(),
            parked: None,
        };
        attempt.run_stage(&self.dialer, Progress::Start { is_listed });
        self.running.push(attempt);
    }

    /// Drops the attempts that have not answered, and gives the others until `deadline`.
    pub fn keep_answered(&mut self, deadline: Instant) {
        self.running.retain(|it| it.parked.is_some());
        (self.running.iter_mut()).for_each(|it| it.deadline = deadline);
    }

    /// Lets the first attempt in waiting go on, unless another is finishing. Gives when to ask again.
    pub fn promote(&mut self, now: Instant) -> Option<Instant> {
        let finishing = self.running.iter().filter(|it| it.is_finishing());
        let busy_until = finishing.map(RunningAttempt::stalls_at).max();
        let attempt = self.running.iter_mut().find(|it| it.parked.is_some())?;
        if busy_until > Some(now) {
            return busy_until;
        }
        let progress = attempt.parked.take()?;
        attempt.run_stage(&self.dialer, progress);
        self.promote(now)
    }

    /// Waits for any attempt to finish a stage. Cancel-safe.
    pub async fn next(&mut self) -> StageEnd {
        let step = poll_fn(|cx| {
            for (place, attempt) in self.running.iter_mut().enumerate() {
                if attempt.parked.is_none()
                    && let Poll::Ready(result) = attempt.step.poll_unpin(cx)
                {
                    return Poll::Ready((place, result));
                }
            }
            Poll::Pending
        });
        match step.await {
            (place, Ok(Progress::Verified(session))) => self.win(place, session),
            (place, Ok(progress)) => self.proceed(place, progress),
            (place, Err(cause)) => {
                let attempt = self.running.remove(place);
                self.fail(&attempt, cause.outcome(), cause.clone());
                StageEnd::Failed(cause)
            }
        }
    }

    pub fn unresolved(&mut self, destination: &Destination, error: LookupError, asked: Instant) {
        let attempt = Attempt {
            endpoint: destination.endpoint.clone(),
            origin: destination.origin,
            address: None,
            stage: Stage::Dns,
            outcome: Unresolved,
            cause: Some(self.dialer.lookup_failure(&destination.endpoint, error)),
            started: asked - self.began,
            elapsed: asked.elapsed(),
        };
        self.started += 1;
        self.ended.push((self.started, attempt.clone()));
        self.dialer.observer.emit(Event::AttemptFailed(attempt));
    }

    /// Ends a round. Attempts that are still silent count as failed, and go on.
    pub fn give_up(&mut self) -> Vec<Attempt> {
        for attempt in &self.running {
            (self.dialer.health.lock()).record(&attempt.peer, Some(Timeout), attempt.began);
            let ended = attempt.describe(self.began, Timeout, Some(Cause::Silence));
            self.ended.push((attempt.id, ended));
        }
        self.take_record()
    }

    /// Ends the race, with no blame for the attempts that are left.
    pub fn call_off(&mut self) -> Vec<Attempt> {
        let spare = |it: RunningAttempt| (it.id, it.describe(self.began, Spare, None));
        self.ended.extend(self.running.drain(..).map(spare));
        self.take_record()
    }

    fn proceed(&mut self, place: usize, progress: Progress) -> StageEnd {
        let attempt = &mut self.running[place];
        let just_answered = progress.has_answered() && attempt.stage <= Stage::Handshake;
        attempt.stage = progress.next_stage().unwrap_or(attempt.stage);
        let leads = !attempt.stagger.is_zero() || just_answered;
        if let Some(info) = progress.info().filter(|_| leads) {
            attempt.stagger = self.dialer.stagger(info.round_trip);
        }
        if just_answered {
            (attempt.parked, attempt.progressed) = (Some(progress), Instant::now());
            return StageEnd::Answered;
        }
        attempt.run_stage(&self.dialer, progress);
        StageEnd::Continued
    }

    fn win(&mut self, place: usize, session: Box<Session>) -> StageEnd {
        let winner = self.running.remove(place);
        let won = winner.describe(self.began, Connected, None);
        self.ended.insert(0, (winner.id, won));
        let is_outrun = |it: &mut RunningAttempt| it.parked.is_none() && it.peer != winner.peer;
        for attempt in Vec::from_iter(self.running.extract_if(..place, is_outrun)) {
            self.fail(&attempt, Outrun, Cause::Silence);
        }
        let mut health = self.dialer.health.lock();
        health.round_trip = session.info.round_trip;
        health.record(&winner.peer, None, Instant::now());
        drop(health);
        let (peer, attempts) = (winner.peer, self.call_off());
        StageEnd::Won(Ready {
            peer,
            attempts,
            session,
        })
    }

    fn fail(&mut self, attempt: &RunningAttempt, outcome: Outcome, cause: Cause) {
        // Moving on after a wrong password would try it on every address in turn.
        if !cause.is_rejection() && !cause.is_local() {
            self.dialer.demote(&attempt.peer, outcome);
        }
        let ended = attempt.describe(self.began, outcome, Some(cause));
        self.ended.push((attempt.id, ended.clone()));
        (attempt.span).in_scope(|| self.dialer.observer.emit(Event::AttemptFailed(ended)));
    }

    /// One attempt per address, in starting order. Of two, the one that says more is kept.
    fn take_record(&mut self) -> Vec<Attempt> {
        let (mut ended, mut seen) = (std::mem::take(&mut self.ended), BTreeSet::new());
        ended.sort_by_key(|(_, it)| matches!(it.outcome, Timeout | Outrun | Spare));
        ended.retain(|(_, it)| seen.insert((it.endpoint.clone(), it.origin, it.address)));
        ended.sort_by_key(|(id, attempt)| (attempt.started, attempt.address.is_some(), *id));
        ended.into_iter().map(|(_, attempt)| attempt).collect()
    }
}
