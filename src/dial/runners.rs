//! The attempts of a race that are under way, and the record of those that ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, abortable};
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span};

use super::stages::{Progress, Ready, Session};
use super::{Destination, Dialer};
use crate::BoxFuture;
use crate::diagnostics::{Attempt, Cause, Event, Outcome, Peer, Stage};
use crate::dns::LookupError;

/// A winner gets this many staggers for each remaining stage before the race resumes.
const WINNER_PATIENCE: u32 = 10;

type Step = (u64, Result<Progress, Cause>);

struct Runner {
    peer: Peer,
    stage: Stage,
    began: Instant,
    progressed: Instant,
    deadline: Instant,
    /// How long it holds the next attempt back after each sign of progress.
    stagger: Duration,
    /// Set while it has answered and waits for its turn to log in.
    parked: Option<Progress>,
    abort: Option<AbortHandle>,
    span: Span,
}

impl Runner {
    fn is_finishing(&self) -> bool {
        self.stage > Stage::Handshake && self.parked.is_none()
    }

    fn stalls_at(&self) -> Instant {
        self.progressed
            + if self.is_finishing() {
                WINNER_PATIENCE * self.stagger.max(super::FALLBACK_STAGGER)
            } else {
                self.stagger
            }
    }
}

/// What came of one stage of one attempt.
pub(super) enum Turn {
    Continued,
    Failed(Cause),
    Won(Ready),
}

pub(super) struct Runners {
    dialer: Arc<Dialer>,
    began: Instant,
    /// By starting order.
    running: BTreeMap<u64, Runner>,
    steps: FuturesUnordered<Abortable<BoxFuture<'static, Step>>>,
    ended: Vec<(u64, Attempt)>,
    started: u64,
}

impl Runners {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self {
            dialer,
            began: Instant::now(),
            running: BTreeMap::new(),
            steps: FuturesUnordered::new(),
            ended: Vec::new(),
            started: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.running.len()
    }

    /// When every attempt will have gone a stagger without progress, if any is running.
    pub fn all_stall_at(&self) -> Option<Instant> {
        self.running.values().map(Runner::stalls_at).max()
    }

    pub fn last_progress(&self) -> Option<Instant> {
        self.running.values().map(|runner| runner.progressed).max()
    }

    /// Starts an attempt. Unless it `leads`, the next one need not wait for it.
    pub fn start(&mut self, peer: Peer, from: Progress, timeout: Duration, leads: bool) {
        // The oldest attempt at an address stays, for a slow link. The newest makes way.
        let twins: Vec<u64> = self
            .running
            .iter()
            .filter(|(_, it)| it.peer == peer)
            .map(|(&id, _)| id)
            .collect();
        // A handshake costs the broker CPU even once we have left, so these are renewed ever less often.
        let twin = |id: Option<&u64>| id.and_then(|id| self.running.get(id));
        if let Some((oldest, newest)) = twin(twins.first()).zip(twin(twins.last()))
            && newest.stage == Stage::Tls
            && 2 * newest.began.elapsed() < oldest.began.elapsed()
        {
            return;
        }
        for id in twins.iter().skip(1) {
            if let Some(abort) = self.running.remove(id).and_then(|runner| runner.abort) {
                abort.abort();
            }
        }
        let (id, now) = (self.next_id(), Instant::now());
        let round_trip = self.dialer.health.lock().round_trip();
        let runner = Runner {
            span: tracing::debug_span!("attempt", endpoint = %peer.endpoint, address = %peer.address),
            peer,
            stage: Stage::Tcp,
            began: now,
            progressed: now,
            deadline: now + timeout,
            stagger: if leads {
                self.dialer.stagger(round_trip)
            } else {
                Duration::ZERO
            },
            parked: None,
            abort: None,
        };
        self.running.insert(id, runner);
        self.run_stage(id, from);
    }

    /// Lets the first attempt in waiting go on, unless another is finishing. Gives when to ask again.
    pub fn promote(&mut self, now: Instant) -> Option<Instant> {
        let finishing = self.running.values().filter(|runner| runner.is_finishing());
        let busy_until = finishing
            .map(Runner::stalls_at)
            .max()
            .filter(|&until| until > now);
        let (&id, runner) = self
            .running
            .iter_mut()
            .find(|(_, runner)| runner.parked.is_some())?;
        if busy_until.is_some() {
            return busy_until;
        }
        let progress = runner.parked.take()?;
        runner.progressed = now;
        self.run_stage(id, progress);
        self.promote(now)
    }

    /// Waits for any attempt to finish a stage. Cancel-safe.
    pub async fn next(&mut self) -> Turn {
        let Some(step) = self.steps.next().await else {
            return std::future::pending().await;
        };
        match step {
            Ok((id, Ok(Progress::Verified(session)))) => self.win(id, session),
            Ok((id, Ok(progress))) => self.proceed(id, progress),
            Ok((id, Err(cause))) => self.fail(id, cause),
            Err(_aborted) => Turn::Continued,
        }
    }

    pub fn unresolved(&mut self, destination: &Destination, error: LookupError, asked: Instant) {
        let attempt = Attempt {
            endpoint: destination.endpoint.clone(),
            origin: destination.origin,
            address: None,
            stage: Stage::Dns,
            outcome: Outcome::Unresolved,
            cause: Some(Cause::Lookup(error)),
            started: asked - self.began,
            elapsed: asked.elapsed(),
        };
        self.dialer
            .observer
            .emit(Event::AttemptFailed(attempt.clone()));
        let id = self.next_id();
        self.ended.push((id, attempt));
    }

    /// Ends a round. Attempts that are still silent count as failed, and go on.
    pub fn give_up(&mut self) -> Vec<Attempt> {
        for (&id, runner) in &self.running {
            self.dialer
                .health
                .lock()
                .failed(&runner.peer, Outcome::Timeout, runner.began);
            self.ended.push((
                id,
                self.describe(runner, Outcome::Timeout, Some(Cause::Silence)),
            ));
        }
        self.take_record()
    }

    /// Ends a race that no other address could rescue.
    pub fn call_off(&mut self) -> Vec<Attempt> {
        self.steps.clear();
        for (id, runner) in std::mem::take(&mut self.running) {
            self.ended
                .push((id, self.describe(&runner, Outcome::Spare, None)));
        }
        self.take_record()
    }

    fn next_id(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    fn run_stage(&mut self, id: u64, progress: Progress) {
        let Some(runner) = self.running.get_mut(&id) else {
            return;
        };
        let dialer = Arc::clone(&self.dialer);
        let (peer, deadline) = (runner.peer.clone(), runner.deadline);
        let stage = async move {
            let result = timeout_at(deadline, dialer.advance(&peer, progress)).await;
            (
                id,
                result.unwrap_or_else(|_| Err(Cause::silence_at(deadline))),
            )
        };
        let (stage, abort) =
            abortable(Box::pin(stage.instrument(runner.span.clone())) as BoxFuture<_>);
        runner.abort = Some(abort);
        self.steps.push(stage);
    }

    fn proceed(&mut self, id: u64, progress: Progress) -> Turn {
        let Some(runner) = self.running.get_mut(&id) else {
            return Turn::Continued;
        };
        let just_answered = progress.has_answered() && runner.stage <= Stage::Handshake;
        runner.progressed = Instant::now();
        runner.stage = progress.next_stage().unwrap_or(runner.stage);
        if let Some(facts) = progress
            .facts()
            .filter(|_| !runner.stagger.is_zero() || just_answered)
        {
            runner.stagger = self.dialer.stagger(facts.round_trip);
        }
        if just_answered {
            runner.parked = Some(progress);
        } else {
            self.run_stage(id, progress);
        }
        Turn::Continued
    }

    fn fail(&mut self, id: u64, cause: Cause) -> Turn {
        let Some(runner) = self.running.remove(&id) else {
            return Turn::Continued;
        };
        self.record_failure(id, &runner, cause.outcome(), cause.clone());
        Turn::Failed(cause)
    }

    fn win(&mut self, id: u64, session: Box<Session>) -> Turn {
        let Some(winner) = self.running.remove(&id) else {
            return Turn::Continued;
        };
        self.steps.clear();
        self.ended
            .insert(0, (id, self.describe(&winner, Outcome::Connected, None)));
        for (other, runner) in std::mem::take(&mut self.running) {
            if other < id && runner.parked.is_none() && runner.peer != winner.peer {
                self.record_failure(other, &runner, Outcome::Outrun, Cause::Silence);
            } else {
                self.ended
                    .push((other, self.describe(&runner, Outcome::Spare, None)));
            }
        }
        self.dialer
            .health
            .lock()
            .worked(&winner.peer, session.facts.round_trip, Instant::now());
        Turn::Won(Ready {
            peer: winner.peer,
            attempts: self.take_record(),
            session,
        })
    }

    fn record_failure(&mut self, id: u64, runner: &Runner, outcome: Outcome, cause: Cause) {
        let attempt = self.describe(runner, outcome, Some(cause));
        let record = || self.dialer.record_failure(&runner.peer, attempt.clone());
        runner.span.in_scope(record);
        self.ended.push((id, attempt));
    }

    fn describe(&self, runner: &Runner, outcome: Outcome, cause: Option<Cause>) -> Attempt {
        Attempt {
            cause,
            started: runner.began - self.began,
            elapsed: runner.began.elapsed(),
            ..Attempt::at(&runner.peer, runner.stage, outcome)
        }
    }

    /// One attempt per address, in starting order. Of two, the one that says more is kept.
    fn take_record(&mut self) -> Vec<Attempt> {
        let mut ended = std::mem::take(&mut self.ended);
        ended.sort_by_key(|(_, it)| {
            matches!(
                it.outcome,
                Outcome::Timeout | Outcome::Outrun | Outcome::Spare
            )
        });
        let mut seen = std::collections::BTreeSet::new();
        ended.retain(|(_, it)| seen.insert((it.endpoint.clone(), it.origin, it.address)));
        ended.sort_by_key(|(id, attempt)| (attempt.started, attempt.address.is_some(), *id));
        ended.into_iter().map(|(_, attempt)| attempt).collect()
    }
}
