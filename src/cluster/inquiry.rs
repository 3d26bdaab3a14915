//! Dials on the side of a quiet connection, to tell a hung address from a slow broker.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::shared::Shared;
use super::verdict::{SideDial, Verdict, ask_again_after, verdict};
use crate::connection::Condition;
use crate::diagnostics::{Attempt, Cause, Event, Outcome, Peer, Stage};
use crate::dial::{Destination, Progress, Ready};
use crate::dns::Freshness;
use crate::tasks::sleep_until_some;

/// Side dials get this many staggers to answer.
const PATIENCE: u32 = 10;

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
        let mut turn = 0;
        loop {
            let mut others = self.others().await;
            if others.is_empty() {
                sleep(ask_again_after(self.began.elapsed())).await;
                continue;
            }
            let (address, budgets) = (self.suspect.address, &self.shared.budgets);
            let urgent_at = (turn == 0).then(|| self.began + 2 * usual);
            let allowed = budgets.lock().spend(address, Instant::now(), urgent_at);
            if let Err(later) = allowed {
                sleep_until(later).await;
                continue;
            }
            let first = turn % others.len();
            others.rotate_left(first);
            if let Some(ready) = self.compare(&others).await {
                budgets.lock().refund(address);
                return ready;
            }
            turn += 1;
        }
    }

    /// The other addresses of the name, best first.
    async fn others(&self) -> Vec<Peer> {
        let dialer = &self.shared.dialer;
        let mut all = dialer
            .known_candidates(&Destination::of(&self.suspect), Freshness::Fresh)
            .await;
        all.retain(|other| other.peer.address != self.suspect.address);
        // Judged as of the start, so that taking turns visits them all.
        let health = dialer.health.lock();
        all.sort_by_cached_key(|it| {
            (
                it.lingering,
                health.standing(&it.peer, self.began),
                it.position,
            )
        });
        all.into_iter().map(|candidate| candidate.peer).collect()
    }

    /// Dials past the addresses that are dead. It stops at one that accepts and says nothing, since
    /// all of them do that while the broker pauses.
    async fn reach_one_of<'a>(
        &self,
        others: &'a [Peer],
        stagger: Duration,
    ) -> Option<(&'a Peer, Progress)> {
        let dialer = &self.shared.dialer;
        let (mut untried, mut opening) = (others.iter(), FuturesUnordered::new());
        loop {
            let next = untried.next();
            opening.extend(
                next.map(|peer| async move { (peer, dialer.advance(peer, Progress::Start).await) }),
            );
            let (peer, opened) = tokio::select! {
                biased;
                opened = opening.next() => opened?,
                () = sleep(stagger), if next.is_some() => continue,
            };
            match async { dialer.reach(peer, opened?).await }.await {
                Ok(progress) => return Some((peer, progress)),
                Err(cause) => self.shared.demote(peer, cause.outcome()),
            }
        }
    }

    async fn compare(&self, others: &[Peer]) -> Option<Ready> {
        let (dialer, began) = (&self.shared.dialer, Instant::now());
        let stagger = dialer.patience(dialer.health.lock().round_trip());
        let patience = PATIENCE * stagger;
        let mut same_dial = pin!(timeout(
            patience,
            dialer.reach(&self.suspect, Progress::Start)
        ));
        let mut other_dial = pin!(timeout(patience, self.reach_one_of(others, stagger)));
        let (mut same_state, mut other_state, mut reached) =
            (SideDial::Silent, SideDial::Silent, None);
        let state = |answered| {
            if answered {
                SideDial::Answered(Instant::now())
            } else {
                SideDial::Failed
            }
        };
        loop {
            let wake = match verdict(
                Condition::Quiet,
                same_state,
                other_state,
                stagger,
                Instant::now(),
            ) {
                Verdict::Switch => break,
                Verdict::Stay | Verdict::Outage => return None,
                Verdict::Undecided(wake) => wake,
            };
            tokio::select! {
                biased;
                result = &mut same_dial, if same_state == SideDial::Silent => match result {
                    // Running out of patience is not the same as being turned away.
                    Err(_) if reached.is_none() => return None,
                    result => same_state = state(matches!(result, Ok(Ok(_)))),
                },
                result = &mut other_dial, if other_state == SideDial::Silent => {
                    reached = result.ok().flatten();
                    other_state = state(reached.is_some());
                }
                () = sleep_until_some(wake) => {}
            }
        }
        let (other, progress) = reached?;
        let finished = timeout(
            self.shared.config.socket_connection_setup_timeout,
            dialer.finish(other, progress),
        )
        .await;
        let attempt = |outcome, cause| Attempt {
            cause,
            elapsed: began.elapsed(),
            ..Attempt::at(other, Stage::Metadata, outcome)
        };
        match finished.unwrap_or(Err(Cause::Silence)) {
            Ok(session) => {
                dialer
                    .health
                    .lock()
                    .worked(other, session.facts.round_trip, Instant::now());
                Some(Ready {
                    peer: other.clone(),
                    attempts: vec![attempt(Outcome::Connected, None)],
                    session,
                })
            }
            Err(cause) => {
                self.shared.demote(other, cause.outcome());
                self.shared
                    .emit(Event::AttemptFailed(attempt(cause.outcome(), Some(cause))));
                None
            }
        }
    }
}
