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
const LOGIN_STAGGERS: u32 = 10;

type Step = (u64, Result<Progress, Cause>);

struct RunningAttempt {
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

impl RunningAttempt {
    fn is_finishing(&self) -> bool {
        self.stage > Stage::Handshake && self.parked.is_none()
    }

    fn stalls_at(&self) -> Instant {
        self.progressed
            + if self.is_finishing() {
                LOGIN_STAGGERS * self.stagger.max(super::FALLBACK_STAGGER)
            } else {
                self.stagger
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
    /// By starting order.
    running: BTreeMap<u64, RunningAttempt>,
    steps: FuturesUnordered<Abortable<BoxFuture<'static, Step>>>,
    ended: Vec<(u64, Attempt)>,
    started: u64,
}

impl Attempts {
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
        self.running.values().map(RunningAttempt::stalls_at).max()
    }

    /// How many have been accepted by their peer.
    pub fn accepted(&self) -> usize {
        self.running
            .values()
            .filter(|it| it.stage > Stage::Tcp)
            .count()
    }

    /// Drops the attempts that have not answered, and gives the others until `deadline`.
    pub fn keep_answered(&mut self, deadline: Instant) {
        self.steps.clear();
        self.running.retain(|_, it| it.parked.is_some());
        self.running
            .values_mut()
            .for_each(|it| it.deadline = deadline);
    }

    pub fn last_progress(&self) -> Option<Instant> {
        self.running
            .values()
            .map(|attempt| attempt.progressed)
            .max()
    }

    /// Starts an attempt. It holds the next one back for `stagger`.
    pub fn start(&mut self, peer: Peer, is_listed: bool, deadline: Instant, stagger: Duration) {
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
            if let Some(abort) = self.running.remove(id).and_then(|attempt| attempt.abort) {
                abort.abort();
            }
        }
        let (id, now) = (self.next_id(), Instant::now());
        let attempt = RunningAttempt {
            span: tracing::debug_span!("attempt", endpoint = %peer.endpoint, address = %peer.address),
            peer,
            stage: Stage::Tcp,
            began: now,
            progressed: now,
            deadline,
            stagger,
            parked: None,
            abort: None,
        };
        self.running.insert(id, attempt);
        self.run_stage(id, Progress::Start { is_listed });
    }

    /// Lets the first attempt in waiting go on, unless another is finishing. Gives when to ask again.
    pub fn promote(&mut self, now: Instant) -> Option<Instant> {
        let finishing = self
            .running
            .values()
            .filter(|attempt| attempt.is_finishing());
        let busy_until = finishing
            .map(RunningAttempt::stalls_at)
            .max()
            .filter(|&until| until > now);
        let (&id, attempt) = self
            .running
            .iter_mut()
            .find(|(_, attempt)| attempt.parked.is_some())?;
        if busy_until.is_some() {
            return busy_until;
        }
        let progress = attempt.parked.take()?;
        attempt.progressed = now;
        self.run_stage(id, progress);
        self.promote(now)
    }

    /// Waits for any attempt to finish a stage. Cancel-safe.
    pub async fn next(&mut self) -> StageEnd {
        let Some(step) = self.steps.next().await else {
            return std::future::pending().await;
        };
        match step {
            Ok((id, Ok(Progress::Verified(session)))) => self.win(id, session),
            Ok((id, Ok(progress))) => self.proceed(id, progress),
            Ok((id, Err(cause))) => self.fail(id, cause),
            Err(_aborted) => StageEnd::Continued,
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
        for (&id, attempt) in &self.running {
            self.dialer
                .health
                .lock()
                .failed(&attempt.peer, Outcome::Timeout, attempt.began);
            self.ended.push((
                id,
                self.describe(attempt, Outcome::Timeout, Some(Cause::Silence)),
            ));
        }
        self.take_record()
    }

    /// Ends a race that no other address could rescue.
    pub fn call_off(&mut self) -> Vec<Attempt> {
        self.steps.clear();
        for (id, attempt) in std::mem::take(&mut self.running) {
            self.ended
                .push((id, self.describe(&attempt, Outcome::Spare, None)));
        }
        self.take_record()
    }

    fn next_id(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    fn run_stage(&mut self, id: u64, progress: Progress) {
        let Some(attempt) = self.running.get_mut(&id) else {
            return;
        };
        let dialer = Arc::clone(&self.dialer);
        let (peer, deadline) = (attempt.peer.clone(), attempt.deadline);
        let stage = async move {
            let result = timeout_at(deadline, dialer.advance(&peer, progress)).await;
            (
                id,
                result.unwrap_or_else(|_| Err(Cause::silence_at(deadline))),
            )
        };
        let (stage, abort) =
            abortable(Box::pin(stage.instrument(attempt.span.clone())) as BoxFuture<_>);
        attempt.abort = Some(abort);
        self.steps.push(stage);
    }

    fn proceed(&mut self, id: u64, progress: Progress) -> StageEnd {
        let Some(attempt) = self.running.get_mut(&id) else {
            return StageEnd::Continued;
        };
        let just_answered = progress.has_answered() && attempt.stage <= Stage::Handshake;
        attempt.progressed = Instant::now();
        attempt.stage = progress.next_stage().unwrap_or(attempt.stage);
        if let Some(info) = progress
            .info()
            .filter(|_| !attempt.stagger.is_zero() || just_answered)
        {
            attempt.stagger = self.dialer.stagger(info.round_trip);
        }
        if just_answered {
            attempt.parked = Some(progress);
            return StageEnd::Answered;
        }
        self.run_stage(id, progress);
        StageEnd::Continued
    }

    fn fail(&mut self, id: u64, cause: Cause) -> StageEnd {
        let Some(attempt) = self.running.remove(&id) else {
            return StageEnd::Continued;
        };
        self.record_failure(id, &attempt, cause.outcome(), cause.clone());
        StageEnd::Failed(cause)
    }

    fn win(&mut self, id: u64, session: Box<Session>) -> StageEnd {
        let Some(winner) = self.running.remove(&id) else {
            return StageEnd::Continued;
        };
        self.steps.clear();
        self.ended
            .insert(0, (id, self.describe(&winner, Outcome::Connected, None)));
        for (other, attempt) in std::mem::take(&mut self.running) {
            if other < id && attempt.parked.is_none() && attempt.peer != winner.peer {
                self.record_failure(other, &attempt, Outcome::Outrun, Cause::Silence);
            } else {
                self.ended
                    .push((other, self.describe(&attempt, Outcome::Spare, None)));
            }
        }
        self.dialer
            .health
            .lock()
            .worked(&winner.peer, session.info.round_trip, Instant::now());
        StageEnd::Won(Ready {
            peer: winner.peer,
            attempts: self.take_record(),
            session,
        })
    }

    fn record_failure(
        &mut self,
        id: u64,
        attempt: &RunningAttempt,
        outcome: Outcome,
        cause: Cause,
    ) {
        let ended = self.describe(attempt, outcome, Some(cause));
        let record = || self.dialer.record_failure(&attempt.peer, ended.clone());
        attempt.span.in_scope(record);
        self.ended.push((id, ended));
    }

    fn describe(
        &self,
        attempt: &RunningAttempt,
        outcome: Outcome,
        cause: Option<Cause>,
    ) -> Attempt {
        Attempt {
            cause,
            started: attempt.began - self.began,
            elapsed: attempt.began.elapsed(),
            ..Attempt::at(&attempt.peer, attempt.stage, outcome)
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
