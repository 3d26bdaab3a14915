//! When a watch logs in, and what it reports when it doesn't.
//!
//! Each login costs a broker work and a line in its audit log, and refusals can lock an account.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{Examination, Metadata};
use crate::config::Endpoint;
use crate::diagnostics::{Origin, Outcome, Stage};

/// One login in this time keeps the list of brokers fresh, and comes round to every address.
const RENEWAL_PERIOD: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(5 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A name may give only some of its addresses at a time.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// Past this the memory starts again, which costs each address one login.
const MAX_REMEMBERED: usize = 100_000;

pub(super) type Place = (Endpoint, Origin, SocketAddr);

#[derive(Debug, Default)]
pub(super) struct Logins {
    known: BTreeMap<Place, Login>,
    /// The one known address at which this check logs in again.
    turn: Option<Place>,
    next_turn: Option<Instant>,
    /// Since when no login is tried, and for how long.
    pause: Option<(Instant, Duration)>,
    /// Whether this check began in that pause. It holds for the whole check.
    is_paused: bool,
    began: Option<Instant>,
    newest: Option<Metadata>,
}

#[derive(Debug)]
struct Login {
    examination: Examination,
    last_turn: Instant,
    last_seen: Instant,
}

impl Logins {
    pub fn begin_check(&mut self, now: Instant) {
        let previous = self.began.replace(now);
        self.known.retain(|_, it| now - it.last_seen < FORGET_AFTER);
        if self.known.len() > MAX_REMEMBERED {
            self.known.clear();
        }
        self.is_paused = self
            .pause
            .is_some_and(|(since, length)| now - since < length);
        self.turn = None;
        if self.is_paused || now < *self.next_turn.get_or_insert(now + RENEWAL_PERIOD) {
            return;
        }
        let current = self
            .known
            .iter_mut()
            .filter(|(_, it)| Some(it.last_seen) >= previous);
        if let Some((place, login)) = current.min_by_key(|(_, it)| it.last_turn) {
            (self.turn, login.last_turn) = (Some(place.clone()), now);
            self.next_turn = Some(now + RENEWAL_PERIOD);
        }
    }

    pub fn is_due(&self, place: &Place) -> bool {
        !self.is_paused && (self.turn.as_ref() == Some(place) || !self.known.contains_key(place))
    }

    /// Takes in an examination that was to log in.
    pub fn note(&mut self, place: Place, examination: &Examination, now: Instant) {
        match (examination.attempt.outcome, examination.attempt.stage) {
            (Outcome::Connected, _) => {
                self.newest.clone_from(&examination.metadata);
                // Whatever was mended for this address may be so for the others.
                if self.known.get(&place).is_some_and(Login::was_refused) {
                    self.known.retain(|_, it| !it.was_refused());
                }
                self.pause.take_if(|(since, _)| Some(*since) < self.began);
            }
            (Outcome::Auth, _) => {
                self.pause = Some(match self.pause {
                    None => (now, FIRST_PAUSE),
                    Some(same_check) if Some(same_check.0) >= self.began => same_check,
                    Some((_, length)) => (now, LONGEST_PAUSE.min(2 * length)),
                });
            }
            (Outcome::WrongCluster, _) => {}
            // It broke off with no verdict, and only another login can show that it works again.
            (_, Stage::Auth | Stage::Metadata) => return drop(self.known.remove(&place)),
            _ => return,
        }
        let login = Login {
            examination: examination.clone(),
            last_turn: now,
            last_seen: now,
        };
        self.known.insert(place, login);
    }

    /// Adds to an examination that stopped before the login what the last login there showed.
    pub fn complete(&mut self, place: &Place, fresh: Examination, now: Instant) -> Examination {
        let Some(login) = self.known.get_mut(place) else {
            return fresh;
        };
        login.last_seen = now;
        if fresh.attempt.outcome != Outcome::Connected {
            return fresh;
        }
        let mut whole = login.examination.clone();
        whole.certificate_expiry = fresh.certificate_expiry;
        if let (Some(metadata), Some(newest)) = (&mut whole.metadata, &self.newest)
            && metadata.cluster_id == newest.cluster_id
        {
            metadata.clone_from(newest);
        }
        whole
    }
}

impl Login {
    fn was_refused(&self) -> bool {
        self.examination.attempt.outcome == Outcome::Auth
    }
}
