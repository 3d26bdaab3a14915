//! What is known about one name in one family, and when to ask again.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::{Answer, LookupError};

/// The shortest time between two queries for one name.
const QUERY_FLOOR: Duration = Duration::from_millis(100);
/// How long a dial waits for a refresh when an older answer could serve.
const SERVE_STALE_AFTER: Duration = Duration::from_millis(100);
/// Some services answer with a different few addresses each time, so one absence means little.
const WITHDRAWAL: Duration = Duration::from_secs(300);
const MAX_TTL: Duration = Duration::from_secs(3600);

/// Whether an answer that is still within its TTL will do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// Even an expired one will, since there is no time to wait.
    Known,
    Cached,
    /// Something failed, so the records may have changed.
    #[default]
    Fresh,
}

/// The addresses of a name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Addresses {
    /// Those of the last good answer, in its order.
    pub listed: Vec<IpAddr>,
    /// Those of recent answers that it leaves out.
    pub lingering: Vec<IpAddr>,
}

impl Addresses {
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.lingering.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.listed.contains(&address) || self.lingering.contains(&address)
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    stale_max: Duration,
    listed: Vec<IpAddr>,
    /// When `listed` expires; `None` without a good answer.
    expires: Option<Instant>,
    /// The last answer that was no fallback, and when it expires.
    preferred: Option<(Vec<IpAddr>, Instant)>,
    /// Addresses that left the answer, newest first, and when.
    departed: Vec<(IpAddr, Instant)>,
    error: Option<LookupError>,
    asked: Option<Instant>,
}

impl Entry {
    pub fn new(stale_max: Duration) -> Self {
        Self {
            stale_max,
            listed: Vec::new(),
            expires: None,
            preferred: None,
            departed: Vec::new(),
            error: None,
            asked: None,
        }
    }

    pub fn needs_query(&self, now: Instant, freshness: Freshness) -> bool {
        let asked_just_now = self.asked.is_some_and(|asked| now < asked + QUERY_FLOOR);
        !asked_just_now && !self.satisfies(now, freshness)
    }

    /// Whether the answer can be used with no regard to a query under way.
    pub fn satisfies(&self, now: Instant, freshness: Freshness) -> bool {
        match freshness {
            Freshness::Known => self.usable(now),
            Freshness::Cached => self.expires.is_some_and(|expires| now < expires),
            Freshness::Fresh => false,
        }
    }

    pub fn query_started(&mut self, now: Instant) {
        self.asked = Some(now);
    }

    /// When to stop waiting for the query under way, if an older answer can stand in.
    pub fn wait_limit(&self, now: Instant) -> Option<Instant> {
        let asked = self
            .asked
            .filter(|_| self.usable(now) && !self.listed.is_empty())?;
        Some(asked + SERVE_STALE_AFTER)
    }

    /// Takes in the result of a query, and says whether it differs from the one before.
    pub fn record(
        &mut self,
        now: Instant,
        result: Result<Answer, LookupError>,
        limit: usize,
    ) -> bool {
        match result {
            Ok(answer) => self.record_answer(now, answer, limit),
            Err(error) => {
                if error == LookupError::NoSuchName {
                    *self = Self {
                        asked: self.asked,
                        error: self.error.take(),
                        ..Self::new(self.stale_max)
                    };
                }
                let before = self.error.replace(error);
                before != self.error
            }
        }
    }

    fn record_answer(&mut self, now: Instant, answer: Answer, limit: usize) -> bool {
        let expires = now + answer.ttl.min(MAX_TTL);
        let addresses = if answer.is_fallback {
            self.behind_preferred(now, answer.addresses)
        } else {
            self.preferred = Some((answer.addresses.clone(), expires));
            answer.addresses
        };
        let before = std::mem::replace(&mut self.listed, addresses);
        let changed =
            self.error.take().is_some() || self.expires.is_none() || before != self.listed;
        self.departed
            .splice(..0, before.into_iter().map(|address| (address, now)));
        self.departed
            .retain(|(address, left)| now < *left + WITHDRAWAL && !self.listed.contains(address));
        self.departed.truncate(limit);
        self.expires = Some(expires);
        changed
    }

    /// A fallback may be a public server with other addresses for the name, or an equal one with
    /// newer addresses. So it adds to the last good answer, and takes nothing away.
    fn behind_preferred(&self, now: Instant, mut fallback: Vec<IpAddr>) -> Vec<IpAddr> {
        match &self.preferred {
            Some((preferred, expires)) if now < *expires + self.stale_max => {
                fallback.retain(|address| !preferred.contains(address));
                [&preferred[..], &fallback].concat()
            }
            _ => fallback,
        }
    }

    /// The best answer on hand, stale or not.
    pub fn read(&self, now: Instant) -> Result<Addresses, LookupError> {
        // An old "no records" is no reason to hide why the name server fails now.
        if !self.usable(now) || (self.listed.is_empty() && self.error.is_some()) {
            return Err(self.error.clone().unwrap_or(LookupError::Timeout));
        }
        let lingering = self
            .departed
            .iter()
            .filter(|(_, left)| now < *left + WITHDRAWAL);
        Ok(Addresses {
            listed: self.listed.clone(),
            lingering: lingering.map(|(address, _)| *address).collect(),
        })
    }

    /// Whether dropping the entry would lose nothing.
    pub fn is_spent(&self, now: Instant) -> bool {
        !self.usable(now) && self.needs_query(now, Freshness::Fresh)
    }

    fn usable(&self, now: Instant) -> bool {
        // The floor keeps an answer with no TTL usable by those who asked for it.
        self.expires
            .is_some_and(|expires| now < expires + self.stale_max.max(QUERY_FLOOR))
    }
}

#[cfg(test)]
mod tests {
    use super::Freshness::{Cached, Fresh};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn ips(octets: &[u8]) -> Vec<IpAddr> {
        octets
            .iter()
            .map(|&octet| IpAddr::from([127, 0, 0, octet]))
            .collect()
    }

    fn answer(entry: &mut Entry, now: Instant, octets: &[u8]) -> bool {
        entry.query_started(now);
        entry.record(now, Ok(Answer::new(ips(octets), 30 * SECOND)), 8)
    }

    fn answered(octets: &[u8]) -> (Entry, Instant) {
        let (mut entry, now) = (Entry::new(3600 * SECOND), Instant::now());
        assert!(answer(&mut entry, now, octets));
        (entry, now)
    }

    #[test]
    fn an_answer_holds_for_its_ttl() {
        let (entry, start) = answered(&[1]);
        assert!(!entry.needs_query(start + 29 * SECOND, Cached));
        assert!(entry.needs_query(start + 30 * SECOND, Cached));
    }

    #[test]
    fn trouble_refreshes_early_but_not_below_the_floor() {
        let (entry, start) = answered(&[1]);
        assert!(!entry.needs_query(start + QUERY_FLOOR / 2, Fresh));
        assert!(entry.needs_query(start + QUERY_FLOOR, Fresh));
    }

    #[test]
    fn the_last_good_answer_outlives_a_failing_server_for_a_while() {
        let (mut entry, start) = answered(&[1]);
        assert!(entry.record(start, Err(LookupError::ServerFailure), 8));
        assert!(!entry.record(start, Err(LookupError::ServerFailure), 8));
        assert_eq!(entry.read(start + 3629 * SECOND).unwrap().listed, ips(&[1]));
        assert_eq!(
            entry.read(start + 3630 * SECOND),
            Err(LookupError::ServerFailure)
        );
    }

    #[test]
    fn a_fallback_adds_to_the_last_good_answer_for_as_long_as_that_may_serve() {
        let (mut entry, start) = answered(&[1, 2]);
        for (after, expected) in [(3629, &[1, 2, 3][..]), (3630, &[3, 2])] {
            let now = start + after * SECOND;
            let fallback = Answer::new(ips(&[3, 2]), SECOND).fallback_if(true);
            entry.record(now, Ok(fallback), 8);
            assert_eq!(entry.read(now).unwrap().listed, ips(expected));
        }
    }

    #[test]
    fn nxdomain_ends_the_last_good_answer() {
        let (mut entry, start) = answered(&[1]);
        entry.record(start, Err(LookupError::NoSuchName), 8);
        assert_eq!(entry.read(start), Err(LookupError::NoSuchName));
        assert_eq!(entry.wait_limit(start), None);
        assert!(entry.needs_query(start + QUERY_FLOOR, Cached));
    }

    #[test]
    fn an_address_lingers_five_minutes_after_it_leaves_the_answer() {
        let (mut entry, start) = answered(&[1, 2]);
        let left = start + 1000 * SECOND;
        assert!(answer(&mut entry, left, &[2, 3]));
        assert!(!answer(&mut entry, left + 100 * SECOND, &[2, 3]));
        let both = Addresses {
            listed: ips(&[2, 3]),
            lingering: ips(&[1]),
        };
        assert_eq!(entry.read(left + 299 * SECOND), Ok(both));
        assert!(
            entry
                .read(left + 300 * SECOND)
                .unwrap()
                .lingering
                .is_empty()
        );
    }

    #[test]
    fn ever_changing_answers_take_bounded_memory() {
        let (mut entry, start) = answered(&[0]);
        for octet in 1..=100 {
            answer(&mut entry, start, &[octet]);
        }
        assert_eq!(
            entry.read(start).unwrap().lingering,
            ips(&[99, 98, 97, 96, 95, 94, 93, 92])
        );
    }
}
