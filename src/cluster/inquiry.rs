//! Dials on the side of a quiet connection, to tell a hung address from a slow broker.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::shared::Shared;
use super::verdict::{AFTER_REJECTION, SideDial, Verdict, ask_again_after, verdict};
use crate::diagnostics::{Attempt, Cause, Outcome, Peer, Stage};
use crate::dial::{Candidate, Destination, Progress, Ready};
use crate::dns::Freshness;
use crate::tasks::sleep_until_some;

/// Side dials get this many staggers to answer.
const PATIENCE: u32 = 10;
/// Inquiries thin out no further than this while nothing answers, since any address may come back.
const OUTAGE_GAP: Duration = Duration::from_secs(4);

/// Why an inquiry has found nothing to switch to.
enum Miss {
    OnlySlow,
    NoAnswer,
    /// Another address answered, and then failed a later stage.
    Unfit,
    Rejected,
}

pub(super) struct Inquiry {
    shared: Arc<Shared>,
    suspect: Peer,
    began: Instant,
}

impl Inquiry {
    pub fn new(shared: Arc<Shared>, suspect: Peer) -> Self {
        Self {
            shared,
            suspect,
            began: Instant::now(),
        }
    }

    /// Goes on until it has a connection to switch to. Drop it when the old one speaks.
    ///
    /// `usual` is how long this connection has been quiet before without harm. Twice that is news,
    /// so false alarms that have thinned the inquiries out don't delay the first one for long.
    pub async fn run(self, usual: Duration) -> Ready {
        let (mut urgent_at, mut is_outage) = (Some(self.began + 2 * usual), false);
        loop {
            let others = self.others(is_outage).await;
            if others.is_empty() {
                sleep(ask_again_after(self.began.elapsed())).await;
                continue;
            }
            let (address, budgets) = (self.suspect.address, &self.shared.budgets);
            let now = Instant::now();
            let allowed = budgets
                .lock()
                .spend(address, self.suspect.origin, now, urgent_at);
            let width = match allowed {
                Ok(width) => width,
                Err(later) => {
                    sleep_until(later).await;
                    continue;
                }
            };
            let gap = match self.compare(&others, width).await {
                Ok(ready) => {
                    budgets.lock().refund(address);
                    return ready;
                }
                Err(Miss::OnlySlow) => None,
                Err(Miss::NoAnswer) => Some(OUTAGE_GAP),
                Err(Miss::Unfit) => Some(Duration::ZERO),
                Err(Miss::Rejected) => {
                    sleep(AFTER_REJECTION).await;
                    None
                }
            };
            (urgent_at, is_outage) = (gap.map(|gap| now + gap), gap.is_some());
        }
    }

    /// The other addresses of the name, best first. In an outage even those that DNS has dropped
    /// take their turn.
    async fn others(&self, is_outage: bool) -> Vec<Candidate> {
        let dialer = &self.shared.dialer;
        let mut all = dialer
            .known_candidates(&Destination::of(&self.suspect), Freshness::Fresh)
            .await;
        all.retain(|other| other.peer.address != self.suspect.address);
        let (health, now) = (dialer.health.lock(), Instant::now());
        all.sort_by_cached_key(|it| {
            let standing = health.standing(&it.peer, now);
            (
                it.lingering && !is_outage,
                standing,
                it.lingering,
                it.position,
            )
        });
        all
    }

    /// Dials past the addresses that are dead. It stops once `width` of them have accepted and said
    /// nothing, since all of them do that while the broker pauses.
    async fn reach_one_of<'a>(
        &self,
        others: &'a [Candidate],
        width: usize,
        stagger: Duration,
        deadline: Instant,
    ) -> Option<(&'a Peer, Progress)> {
        let dialer = &self.shared.dialer;
        let mut steps = FuturesUnordered::new();
        let step = |peer, progress| async move { (peer, dialer.advance(peer, progress).await) };
        // Each dial under way, with its stage and its start.
        let mut silent: Vec<(&Peer, Stage, Instant)> = Vec::new();
        let fail = |(peer, stage, began): (&Peer, Stage, Instant), cause: Cause| {
            let mut attempt = Attempt::at(peer, stage, cause.outcome());
            (attempt.cause, attempt.elapsed) = (Some(cause), began.elapsed());
            dialer.record_failure(peer, attempt);
        };
        let (mut untried, mut next_at) = (others.iter(), Instant::now());
        while !silent.is_empty() || untried.len() > 0 {
            let accepted = silent.iter().filter(|(_, stage, _)| *stage > Stage::Tcp);
            let may_dial = accepted.count() < width && untried.len() > 0;
            if may_dial
                && Instant::now() >= next_at
                && let Some(other) = untried.next()
            {
                let is_listed = !other.lingering;
                steps.push(step(&other.peer, Progress::Start { is_listed }));
                silent.push((&other.peer, Stage::Tcp, Instant::now()));
                next_at = Instant::now() + stagger;
            }
            let (peer, result) = tokio::select! {
                biased;
                Some(ended) = steps.next() => ended,
                () = sleep_until(deadline) => break,
                () = sleep_until(next_at), if may_dial => continue,
            };
            let index = silent.iter().position(|(other, ..)| *other == peer)?;
            match result {
                Ok(progress) if progress.has_answered() => return Some((peer, progress)),
                Ok(progress) => {
                    if std::mem::replace(&mut silent[index].1, progress.next_stage()?) == Stage::Tcp
                    {
                        next_at = Instant::now() + stagger;
                    }
                    steps.push(step(peer, progress));
                }
                Err(cause) => {
                    fail(silent.remove(index), cause);
                    next_at = Instant::now();
                }
            }
        }
        // They go to the back, so the next inquiry, of whichever connection, tries the others.
        for dial in silent {
            fail(dial, Cause::silence_at(deadline));
        }
        None
    }

    async fn compare(&self, others: &[Candidate], width: usize) -> Result<Ready, Miss> {
        let (dialer, began) = (&self.shared.dialer, Instant::now());
        let stagger = dialer.patience(dialer.health.lock().round_trip());
        let deadline = began + PATIENCE * stagger;
        let same_dial = dialer.reach(&self.suspect, Progress::Start { is_listed: false });
        let mut same_dial = pin!(timeout_at(deadline, same_dial));
        let mut other_dial = pin!(self.reach_one_of(others, width, stagger, deadline));
        let (mut same_state, mut other_state) = (SideDial::Silent, SideDial::Silent);
        let mut reached = None;
        let state = |answered| {
            if answered {
                SideDial::Answered(Instant::now())
            } else {
                SideDial::Failed
            }
        };
        loop {
            let wake = match verdict(same_state, other_state, stagger, Instant::now()) {
                Verdict::Switch => break,
                Verdict::Stay => return Err(Miss::OnlySlow),
                Verdict::Outage => return Err(Miss::NoAnswer),
                Verdict::Undecided(wake) => wake,
            };
            tokio::select! {
                biased;
                result = &mut other_dial, if other_state == SideDial::Silent => {
                    reached = result;
                    other_state = state(reached.is_some());
                }
                result = &mut same_dial, if same_state == SideDial::Silent => match result {
                    // Running out of patience is not the same as being turned away.
                    Err(_) if reached.is_none() => return Err(Miss::NoAnswer),
                    result => same_state = state(matches!(result, Ok(Ok(_)))),
                },
                () = sleep_until_some(wake) => {}
            }
        }
        let (other, progress) = reached.ok_or(Miss::NoAnswer)?;
        // This address may die too. A login that is only slow gets longer with each inquiry.
        let patience = (PATIENCE * stagger).max(2 * self.began.elapsed());
        self.adopt(other, progress, began, patience).await
    }

    /// Takes a dial that has answered through its login and identity check.
    async fn adopt(
        &self,
        peer: &Peer,
        progress: Progress,
        began: Instant,
        patience: Duration,
    ) -> Result<Ready, Miss> {
        let Shared { dialer, config, .. } = &*self.shared;
        let deadline = Instant::now() + patience.min(config.socket_connection_setup_timeout);
        let attempt = |stage, outcome, cause| Attempt {
            cause,
            elapsed: began.elapsed(),
            ..Attempt::at(peer, stage, outcome)
        };
        match dialer.finish(peer, progress, deadline).await {
            Ok(session) => {
                let round_trip = session.facts.round_trip;
                (dialer.health.lock()).worked(peer, round_trip, Instant::now());
                Ok(Ready {
                    peer: peer.clone(),
                    attempts: vec![attempt(Stage::Metadata, Outcome::Connected, None)],
                    session,
                })
            }
            Err((stage, cause)) => {
                let miss = if cause.is_rejection() {
                    Miss::Rejected
                } else {
                    Miss::Unfit
                };
                dialer.record_failure(peer, attempt(stage, cause.outcome(), Some(cause)));
                Err(miss)
            }
        }
    }
}
