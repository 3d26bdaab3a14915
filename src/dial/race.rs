//! Dials the addresses of some names in order, until one becomes a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::attempts::{Attempts, StageEnd};
use super::lookup::{Candidate, Question};
use super::schedule::Schedule;
use super::{Destination, Dialer, Ready};
use crate::BoxFuture;
use crate::config::DnsLookup;
use crate::diagnostics::{Attempt, Cause, Error, Origin, Outcome, Peer, Problem, Result, Stage};
use crate::dns::{Freshness, LookupError};
use crate::retry::Backoff;
use crate::tasks::sleep_until_some;

/// A round fails once everything has been silent this long. The silent attempts go on, but the next
/// round asks DNS again and gives each address a fresh SYN.
const ROUND_TIMEOUT: Duration = Duration::from_secs(1);
/// The same for a round that awaits a login, whose address may yet have hung halfway through it.
const LOGIN_ROUND_TIMEOUT: Duration = Duration::from_secs(5);
/// The others' lead over a suspect address, which may pass a handshake and yet fail large packets.
const HEAD_START: Duration = Duration::from_millis(20);
/// The most sockets that one race has open.
const MAX_RUNNING: usize = 128;

type Lookup = ((Destination, Question), Result<Vec<Candidate>, LookupError>);

#[derive(Debug, Default)]
pub(crate) struct RoundPlan {
    pub freshness: Freshness,
    /// The far end of a connection that is in trouble. It is dialled just after the first of the others.
    pub suspect: Option<Peer>,
    /// Whether a slow login keeps the round going, since a connection is still in use.
    pub awaits_login: bool,
}

/// A dial beside a connection that may only be slow. It stops at the first answer.
#[derive(Debug)]
pub(crate) struct SideDial {
    pub others: Vec<Candidate>,
    /// It goes past dead addresses, but not past this many that accept and say nothing, since all
    /// of them do that while the broker pauses.
    pub width: usize,
    pub until: Instant,
}

pub(crate) enum RaceEvent {
    /// A side dial has an answer, and waits for [`Race::finish`].
    Answered,
    Won(Ready),
    Failed(FailedRound),
}

#[derive(Debug)]
pub(crate) struct FailedRound {
    pub error: Error,
    pub last_start: Instant,
}

struct Round {
    destinations: Vec<Destination>,
    schedule: Schedule,
    /// With when its turn comes at the latest.
    suspect: Option<(Peer, Instant)>,
    began: Instant,
    last_start: Instant,
}

/// Its owner begins each round. Attempts that are still silent go on between rounds.
pub(crate) struct Race {
    dialer: Arc<Dialer>,
    /// Whether a round fails only when its last attempt has.
    waits_for_all: bool,
    awaits_login: bool,
    is_staggered: bool,
    /// The width and deadline of a side dial that is not to log in yet.
    side: Option<(usize, Instant)>,
    began: Instant,
    /// The bootstrap addresses that DNS listed in the latest round.
    seeds: BTreeSet<SocketAddr>,
    round: Option<Round>,
    lookups: FuturesUnordered<BoxFuture<'static, Lookup>>,
    asked: BTreeMap<(Destination, Question), Instant>,
    attempts: Attempts,
    setup_timeout: Duration,
    timed_out: bool,
}

impl Race {
    pub fn new(dialer: &Arc<Dialer>) -> Self {
        Self {
            dialer: Arc::clone(dialer),
            waits_for_all: dialer.config.dial_stagger.is_none(),
            awaits_login: false,
            is_staggered: dialer.config.dial_stagger.is_some(),
            side: None,
            began: Instant::now(),
            seeds: BTreeSet::new(),
            round: None,
            lookups: FuturesUnordered::new(),
            asked: BTreeMap::new(),
            attempts: Attempts::new(Arc::clone(dialer)),
            setup_timeout: dialer.config.socket_connection_setup_timeout,
            timed_out: false,
        }
    }

    /// One round, which fails only when its last attempt has. A broker that limits the rate of logins
    /// is asking to be tried again, so then more follow, until `request.timeout.ms`.
    pub async fn once(dialer: &Arc<Dialer>, destinations: Vec<Destination>) -> Result<Ready> {
        let (deadline, mut backoff) = (Instant::now() + dialer.config.request_timeout, None);
        let is_throttled = |it: &Attempt| matches!(it.cause, Some(Cause::LoginThrottled));
        loop {
            match Self::round(dialer, destinations.clone()).await {
                Err(error) if error.is_retriable() && error.attempts().iter().any(is_throttled) => {
                    let new = || Backoff::reconnect(&dialer.config, dialer.random());
                    let next = Instant::now() + backoff.get_or_insert_with(new).pause();
                    if next > deadline {
                        return Err(error);
                    }
                    sleep_until(next).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn round(dialer: &Arc<Dialer>, destinations: Vec<Destination>) -> Result<Ready> {
        let mut race = Self::new(dialer);
        race.waits_for_all = true;
        race.begin_round(destinations, RoundPlan::default());
        loop {
            match race.next().await {
                RaceEvent::Won(ready) => return Ok(ready),
                RaceEvent::Failed(round) => return Err(round.error),
                RaceEvent::Answered => {}
            }
        }
    }

    pub fn on_side(dialer: &Arc<Dialer>, side: SideDial) -> Self {
        let mut race = Self::new(dialer);
        (race.waits_for_all, race.side) = (true, Some((side.width, side.until)));
        race.open_round(Vec::new(), Schedule::of(side.others, race.began), None);
        race
    }

    /// A race beside a connection that is in use, which `dial.stagger.ms=off` does not hold up.
    pub fn staggered(dialer: &Arc<Dialer>) -> Self {
        let mut race = Self::new(dialer);
        (race.waits_for_all, race.is_staggered) = (false, true);
        race
    }

    /// Lets a side dial that has answered log in, by `deadline` at the latest.
    pub fn finish(&mut self, deadline: Instant) {
        self.side = None;
        (self.attempts).keep_answered(deadline.min(Instant::now() + self.setup_timeout));
    }

    pub fn begin_round(&mut self, destinations: Vec<Destination>, plan: RoundPlan) {
        let now = Instant::now();
        let mut schedule = Schedule::new(destinations.len(), now);
        self.seeds.clear();
        self.awaits_login = plan.awaits_login;
        for destination in &destinations {
            for &question in self.dialer.questions(destination) {
                self.ask((destination.clone(), question), plan.freshness);
            }
        }
        let overlaps =
            self.is_staggered && self.dialer.config.client_dns_lookup != DnsLookup::FirstOnly;
        let listed = |peer: &Peer| destinations.contains(&Destination::of(peer));
        let suspect = plan.suspect.filter(|peer| overlaps && listed(peer));
        if let Some(suspect) = &suspect {
            schedule.claim(suspect);
            let destination = Destination::of(suspect);
            if !self.dialer.takes_canonical_names(&destination) {
                self.ask((destination, Question::Known), Freshness::Known);
            }
        }
        let turn = now + HEAD_START + 3 * self.dialer.health.lock().round_trip;
        self.open_round(destinations, schedule, suspect.map(|peer| (peer, turn)));
    }

    /// Runs until there is something to decide. Cancel-safe.
    pub async fn next(&mut self) -> RaceEvent {
        loop {
            let now = Instant::now();
            let login = self.side.is_none().then(|| self.attempts.promote(now));
            let (start, suspect) = (self.start_attempts(now), self.start_suspect(now));
            let end = self.round_ends(now).filter(|_| suspect.is_none());
            if end.is_some_and(|end| end <= now) {
                return self.fail_round(now);
            }
            let wakes = [login.flatten(), start, suspect, end];
            tokio::select! {
                biased;
                end = self.attempts.next() => match (end, self.side) {
                    (StageEnd::Won(ready), _) => return RaceEvent::Won(ready),
                    (StageEnd::Answered, Some((_, until))) => {
                        self.round.iter_mut().for_each(|round| round.schedule.clear());
                        self.attempts.keep_answered(until);
                        return RaceEvent::Answered;
                    }
                    (StageEnd::Failed(cause), _) if cause.is_rejection() => {
                        let error = Problem::Rejected(self.attempts.call_off()).into();
                        return self.end_round(error, now);
                    }
                    (StageEnd::Failed(cause), _) => self.timed_out |= cause.outcome() == Outcome::Timeout,
                    _ => {}
                },
                Some(lookup) = self.lookups.next() => self.take_answer(lookup),
                () = sleep_until_some(wakes.into_iter().flatten().min()) => {}
            }
        }
    }

    fn open_round(
        &mut self,
        destinations: Vec<Destination>,
        schedule: Schedule,
        suspect: Option<(Peer, Instant)>,
    ) {
        self.round = Some(Round {
            destinations,
            schedule,
            suspect,
            began: Instant::now(),
            last_start: Instant::now(),
        });
    }

    fn ask(&mut self, key: (Destination, Question), freshness: Freshness) {
        if self.asked.contains_key(&key) {
            return;
        }
        self.asked.insert(key.clone(), Instant::now());
        let dialer = Arc::clone(&self.dialer);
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
        if question == Question::Main || (question == Question::Known && found.is_ok()) {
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
                    let rank = health.rank(&candidate.peer, now);
                    round.schedule.add(name, candidate, rank);
                }
            }
            Err(error) if question == Question::Main => {
                self.attempts.unresolved(&destination, error, asked)
            }
            Err(_) => {}
        }
    }

    /// Starts whatever is due, and gives the time when more will be.
    fn start_attempts(&mut self, now: Instant) -> Option<Instant> {
        let (round, dialer) = (self.round.as_mut()?, &self.dialer);
        let round_trip = dialer.health.lock().round_trip;
        let (deadline, stagger) = match self.side {
            Some((_, until)) => (until, dialer.side_stagger()),
            None => (now + self.setup_timeout, dialer.stagger(round_trip)),
        };
        if deadline <= now && self.side.is_some() {
            round.schedule.clear();
        }
        let has_room = |attempts: &Attempts| match (self.side, self.is_staggered) {
            (Some((width, _)), _) => attempts.count(Stage::Tls) < width,
            (None, true) => attempts.count(Stage::Tcp) < MAX_RUNNING,
            (None, false) => attempts.count(Stage::Tcp) == 0,
        };
        while has_room(&self.attempts) && !round.schedule.is_empty() {
            if let Some(stall) = self.attempts.all_stall_at().filter(|&at| at > now) {
                return Some(stall);
            }
            match round.schedule.next(now)? {
                Ok(it) => (self.attempts).start(it.peer, it.is_listed, deadline, stagger),
                Err(until) => return Some(until),
            }
            round.last_start = now;
        }
        None
    }

    /// Dials the suspect address once the others have had their lead, or there are none. It holds
    /// nothing back. Gives the time of its turn, if that is still to come.
    fn start_suspect(&mut self, now: Instant) -> Option<Instant> {
        let (round, attempts) = (self.round.as_mut()?, &mut self.attempts);
        let is_alone = round.schedule.is_spent() && attempts.count(Stage::Tcp) == 0;
        if let Some((peer, _)) = round.suspect.take_if(|(_, turn)| is_alone || *turn <= now) {
            attempts.start(peer, false, now + self.setup_timeout, Duration::ZERO);
            round.last_start = now;
        }
        Some(round.suspect.as_ref()?.1)
    }

    /// When the round will have failed, if nothing else happens.
    fn round_ends(&self, now: Instant) -> Option<Instant> {
        let round = self.round.as_ref().filter(|it| it.schedule.is_empty())?;
        let awaits_name = self.asked.keys().any(|key| key.1 == Question::Main);
        if self.waits_for_all && (awaits_name || self.attempts.count(Stage::Tcp) > 0) {
            return None;
        }
        let patience = if self.awaits_login && self.attempts.count(Stage::Auth) > 0 {
            LOGIN_ROUND_TIMEOUT
        } else {
            ROUND_TIMEOUT
        };
        let lookups = (!self.asked.is_empty()).then_some(round.began + ROUND_TIMEOUT);
        let silence = self.attempts.last_progress().map(|at| at + patience);
        Some(now)
            .max(lookups)
            .max(silence)
            .max(self.attempts.all_stall_at())
    }

    fn fail_round(&mut self, now: Instant) -> RaceEvent {
        for ((destination, question), &asked) in &self.asked {
            if *question == Question::Main {
                self.attempts
                    .unresolved(destination, LookupError::Timeout, asked);
            }
        }
        let attempts = self.attempts.give_up();
        self.end_round(self.explain(attempts), now)
    }

    fn end_round(&mut self, error: Error, now: Instant) -> RaceEvent {
        let config = &self.dialer.config;
        let last_start = self.round.take().map_or(now, |round| round.last_start);
        if std::mem::take(&mut self.timed_out) {
            let longest = (config.socket_connection_setup_timeout_max).max(self.setup_timeout);
            self.setup_timeout = (2 * self.setup_timeout).min(longest);
        }
        RaceEvent::Failed(FailedRound { error, last_start })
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
