//! Dials the addresses of some names in order, until one becomes a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::lookup::{Candidate, Question};
use super::runners::{Runners, Turn};
use super::schedule::{Next, Schedule};
use super::{Destination, Dialer, Progress, Ready};
use crate::BoxFuture;
use crate::backoff::Backoff;
use crate::config::DnsLookup;
use crate::diagnostics::{Attempt, Cause, Error, Origin, Outcome, Peer, Problem, Result};
use crate::dns::{Freshness, LookupError};
use crate::tasks::sleep_until_some;

/// A lasting race starts its next round once everything has been silent this long. The silent
/// attempts go on, but DNS is asked again and each address gets a fresh SYN.
const ROUND_PATIENCE: Duration = Duration::from_secs(1);
/// The most sockets that one race has open.
const MAX_RUNNING: usize = 128;

type Lookup = ((Destination, Question), Result<Vec<Candidate>, LookupError>);

struct Round {
    destinations: Vec<Destination>,
    schedule: Schedule,
    began: Instant,
    last_start: Instant,
}

pub(crate) struct Race {
    dialer: Arc<Dialer>,
    /// `None` for a race of one round, which waits for every attempt to end.
    backoff: Option<Backoff>,
    freshness: Freshness,
    suspect: Option<Peer>,
    began: Instant,
    /// The bootstrap addresses that DNS listed in the latest round.
    seeds: BTreeSet<SocketAddr>,
    round: Option<Round>,
    next_round: Instant,
    lookups: FuturesUnordered<BoxFuture<'static, Lookup>>,
    asked: BTreeMap<(Destination, Question), Instant>,
    runners: Runners,
    setup_timeout: Duration,
    timed_out: bool,
}

impl Race {
    /// A race of one round, which fails only when its last attempt has.
    pub fn once(dialer: &Arc<Dialer>, freshness: Freshness) -> Self {
        Self {
            dialer: Arc::clone(dialer),
            backoff: None,
            freshness,
            suspect: None,
            began: Instant::now(),
            seeds: BTreeSet::new(),
            round: None,
            next_round: Instant::now(),
            lookups: FuturesUnordered::new(),
            asked: BTreeMap::new(),
            runners: Runners::new(Arc::clone(dialer)),
            setup_timeout: dialer.config.socket_connection_setup_timeout,
            timed_out: false,
        }
    }

    /// A race that goes on, round after round, for as long as [`Race::run`] is called.
    pub fn lasting(dialer: &Arc<Dialer>, freshness: Freshness, backoff: Backoff) -> Self {
        Self {
            backoff: Some(backoff),
            ..Self::once(dialer, freshness)
        }
    }

    /// Dials the address of a stuck connection together with the first of the others.
    pub fn doubting(self, suspect: Peer) -> Self {
        Self {
            suspect: Some(suspect),
            ..self
        }
    }

    pub fn backoff(&self) -> Option<&Backoff> {
        self.backoff.as_ref()
    }

    /// Runs until an attempt wins or a round fails. Cancel-safe.
    pub async fn run(&mut self, destinations: impl Fn() -> Vec<Destination>) -> Result<Ready> {
        loop {
            let now = Instant::now();
            if self.round.is_none() && now >= self.next_round {
                self.begin_round(destinations(), now);
            }
            let wakes = [self.runners.promote(now), self.start_attempts(now)];
            let round_ends = self.round_ends(now);
            if round_ends.is_some_and(|end| end <= now) {
                return Err(self.fail_round(now));
            }
            let next_round = self.round.is_none().then_some(self.next_round);
            let wake = wakes
                .into_iter()
                .chain([round_ends, next_round])
                .flatten()
                .min();
            tokio::select! {
                biased;
                turn = self.runners.next() => match turn {
                    Turn::Won(ready) => return Ok(ready),
                    Turn::Failed(cause) if cause.is_rejection() => {
                        self.end_round(now);
                        return Err(Problem::Rejected(self.runners.call_off()).into());
                    }
                    Turn::Failed(cause) => self.timed_out |= cause.outcome() == Outcome::Timeout,
                    Turn::Continued => {}
                },
                Some(lookup) = self.lookups.next() => self.take_answer(lookup),
                () = sleep_until_some(wake) => {}
            }
        }
    }

    fn begin_round(&mut self, destinations: Vec<Destination>, now: Instant) {
        let mut schedule = Schedule::new(destinations.len(), now);
        self.seeds.clear();
        for destination in &destinations {
            for &question in self.dialer.questions(destination) {
                self.ask(destination.clone(), question, now);
            }
        }
        let config = &self.dialer.config;
        let overlaps =
            config.dial_stagger.is_some() && config.client_dns_lookup != DnsLookup::FirstOnly;
        let listed = |peer: &Peer| destinations.contains(&Destination::of(peer));
        if let Some(suspect) = self.suspect.clone().filter(|peer| overlaps && listed(peer)) {
            schedule.claim(&suspect);
            let start = Progress::Start { is_listed: false };
            self.runners
                .start(suspect, start, self.setup_timeout, false);
        }
        self.round = Some(Round {
            destinations,
            schedule,
            began: now,
            last_start: now,
        });
    }

    fn ask(&mut self, destination: Destination, question: Question, now: Instant) {
        let key = (destination, question);
        if self.asked.contains_key(&key) {
            return;
        }
        self.asked.insert(key.clone(), now);
        let (dialer, freshness) = (Arc::clone(&self.dialer), self.freshness);
        self.lookups.push(Box::pin(async move {
            let found = dialer.candidates(&key.0, key.1, freshness).await;
            (key, found)
        }));
    }

    fn take_answer(&mut self, (key, found): Lookup) {
        let now = Instant::now();
        let (asked, (destination, question)) = (self.asked.remove(&key).unwrap_or(now), key);
        let Some(round) = &mut self.round else { return };
        let Some(name) = round.destinations.iter().position(|it| *it == destination) else {
            return;
        };
        if question == Question::Main {
            round.schedule.answered(name);
        }
        match found {
            Ok(candidates) => {
                let is_released = self.dialer.identity.lock().is_released();
                let health = self.dialer.health.lock();
                for candidate in candidates {
                    if candidate.peer.origin == Origin::Bootstrap {
                        if !candidate.lingering {
                            self.seeds.insert(candidate.peer.address);
                        } else if is_released {
                            // It may be anyone's by now, and whoever answers would take over.
                            continue;
                        }
                    }
                    let standing = health.standing(&candidate.peer, now);
                    round.schedule.add(name, candidate, standing);
                }
            }
            Err(error) if question == Question::Main => {
                self.runners.unresolved(&destination, error, asked)
            }
            Err(_) => {}
        }
    }

    /// Starts whatever is due, and gives the time when more will be.
    fn start_attempts(&mut self, now: Instant) -> Option<Instant> {
        let round = self.round.as_mut()?;
        let most = if self.dialer.config.dial_stagger.is_some() {
            MAX_RUNNING
        } else {
            1
        };
        while self.runners.len() < most && !round.schedule.is_empty() {
            if let Some(stall) = self.runners.all_stall_at().filter(|&at| at > now) {
                return Some(stall);
            }
            match round.schedule.next(now) {
                Next::Dial { peer, lingering } => {
                    let start = Progress::Start {
                        is_listed: !lingering,
                    };
                    self.runners.start(peer, start, self.setup_timeout, true);
                }
                Next::WaitUntil(until) => return Some(until),
                Next::Nothing => break,
            }
            round.last_start = now;
        }
        None
    }

    /// When the round will have failed, if nothing else happens.
    fn round_ends(&self, now: Instant) -> Option<Instant> {
        let round = self
            .round
            .as_ref()
            .filter(|round| round.schedule.is_empty())?;
        let awaits_name = self
            .asked
            .keys()
            .any(|(_, question)| *question == Question::Main);
        let waits_for_all = self.backoff.is_none() || self.dialer.config.dial_stagger.is_none();
        if waits_for_all && (awaits_name || self.runners.len() > 0) {
            return None;
        }
        let lookups = (!self.asked.is_empty()).then_some(round.began + ROUND_PATIENCE);
        let silence = self.runners.last_progress().map(|at| at + ROUND_PATIENCE);
        [lookups, silence, self.runners.all_stall_at(), Some(now)]
            .into_iter()
            .flatten()
            .max()
    }

    fn fail_round(&mut self, now: Instant) -> Error {
        for ((destination, question), &asked) in &self.asked {
            if *question == Question::Main {
                self.runners
                    .unresolved(destination, LookupError::Timeout, asked);
            }
        }
        self.end_round(now);
        let attempts = self.runners.give_up();
        self.explain(attempts)
    }

    fn end_round(&mut self, now: Instant) {
        let config = &self.dialer.config;
        let last_start = self.round.take().map_or(now, |round| round.last_start);
        let pause = self.backoff.as_mut().map(Backoff::pause);
        self.next_round = last_start + pause.unwrap_or_default();
        self.freshness = Freshness::Fresh;
        if std::mem::take(&mut self.timed_out) {
            let longest = config
                .socket_connection_setup_timeout_max
                .max(self.setup_timeout);
            self.setup_timeout = (2 * self.setup_timeout).min(longest);
        }
    }

    /// Another cluster is the explanation only if DNS points to it, and ours is not merely slow.
    fn explain(&self, attempts: Vec<Attempt>) -> Error {
        let is_seed = |attempt: &&Attempt| {
            attempt.origin == Origin::Bootstrap
                && attempt.address.is_some_and(|it| self.seeds.contains(&it))
        };
        let seeds = || attempts.iter().filter(is_seed);
        let may_answer = self.began.elapsed() < self.dialer.config.socket_connection_setup_timeout
            && seeds().any(|attempt| attempt.outcome == Outcome::Timeout);
        let stranger = seeds().find_map(|attempt| match &attempt.cause {
            Some(Cause::WrongCluster { expected, found }) if !may_answer => {
                Some((expected.clone(), found.clone()))
            }
            _ => None,
        });
        let configured = self.dialer.config.cluster_id.is_some();
        match stranger {
            Some((expected, found)) => Problem::WrongCluster {
                expected,
                found,
                configured,
                attempts,
            },
            None => {
                let lacks_name = attempts.iter().any(Attempt::blames_resolver);
                Problem::Unreachable(attempts, self.dialer.dns_advice.filter(|_| lacks_name))
            }
        }
        .into()
    }
}
