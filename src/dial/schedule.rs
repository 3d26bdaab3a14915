//! Decides which address of a round to dial next.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::health::Rank;
use super::lookup::Candidate;
use crate::config::Endpoint;
use crate::diagnostics::Peer;

/// How long an address waits for a lookup that could put another ahead of it.
const LOOKUP_WAIT: Duration = Duration::from_millis(100);

/// Whether it lingers, its rank, its name's place in the list and its own in the answer. Lower goes first.
type Place = (bool, Rank, usize, usize);

#[derive(Debug)]
pub(super) struct Schedule {
    began: Instant,
    /// The names whose main lookup is still out, by their place in the list.
    unanswered: BTreeSet<usize>,
    queue: BTreeMap<Place, Candidate>,
    seen: BTreeSet<(Endpoint, SocketAddr)>,
}

impl Schedule {
    pub fn new(names: usize, now: Instant) -> Self {
        Self {
            began: now,
            unanswered: (0..names).collect(),
            queue: BTreeMap::new(),
            seen: BTreeSet::new(),
        }
    }

    pub fn answered(&mut self, name: usize) {
        self.unanswered.remove(&name);
    }

    /// Marks the address as dealt with in this round, and says whether it was new.
    pub fn claim(&mut self, peer: &Peer) -> bool {
        self.seen.insert((peer.endpoint.clone(), peer.address))
    }

    pub fn add(&mut self, name: usize, candidate: Candidate, rank: Rank) {
        if self.claim(&candidate.peer) {
            let mut place = (candidate.lingering, rank, name, candidate.position);
            // Two answers for one name can differ, and give two addresses the same position.
            while self.queue.contains_key(&place) {
                place.3 += 1;
            }
            self.queue.insert(place, candidate);
        }
    }

    /// Addresses that are in order already.
    pub fn of(candidates: Vec<Candidate>, now: Instant) -> Self {
        let places = (0..).map(|position| (false, Rank::Good, 0, position));
        let mut schedule = Self::new(0, now);
        schedule.queue.extend(places.zip(candidates));
        schedule
    }

    pub fn clear(&mut self) {
        self.queue.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether every name has answered, and every address has had its turn.
    pub fn is_spent(&self) -> bool {
        self.queue.is_empty() && self.unanswered.is_empty()
    }

    /// The next address, or the time until which it waits for a lookup.
    pub fn next(&mut self, now: Instant) -> Option<Result<Candidate, Instant>> {
        let best = self.queue.first_entry()?;
        let (lingering, rank, name, _) = *best.key();
        let beatable = |&pending: &usize| pending <= name || lingering || rank != Rank::Good;
        let until = self.began + LOOKUP_WAIT;
        let waits = now < until && self.unanswered.iter().any(beatable);
        Some(if waits { Err(until) } else { Ok(best.remove()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::Origin;

    fn candidate(octet: u8, position: usize, lingering: bool) -> Candidate {
        let address = SocketAddr::from(([127, 0, 0, octet], 9092));
        let peer = Peer {
            endpoint: Endpoint::new("kafka.test", 9092),
            origin: Origin::Bootstrap,
            address,
        };
        Candidate {
            lingering,
            ..Candidate::listed(peer, position)
        }
    }

    #[test]
    fn failed_addresses_go_behind_every_name_and_lingering_ones_last() {
        let now = Instant::now();
        let mut schedule = Schedule::new(0, now);
        schedule.add(0, candidate(5, 6, true), Rank::Good);
        schedule.add(0, candidate(4, 0, false), Rank::Failed(now));
        schedule.add(0, candidate(3, 2, false), Rank::Doubted);
        schedule.add(1, candidate(2, 0, false), Rank::Good);
        schedule.add(0, candidate(1, 4, false), Rank::Good);
        schedule.add(1, candidate(1, 2, false), Rank::Good);
        for octet in 1..=5 {
            let next = schedule.next(now).unwrap().unwrap();
            let expected = candidate(octet, 0, false).peer;
            assert_eq!((next.peer, next.lingering), (expected, octet == 5));
        }
        assert!(schedule.next(now).is_none());
    }

    #[test]
    fn a_slow_name_holds_up_the_next_only_briefly() {
        let now = Instant::now();
        let mut schedule = Schedule::new(2, now);
        schedule.answered(1);
        schedule.add(1, candidate(1, 0, false), Rank::Good);
        assert_eq!(schedule.next(now).unwrap().err(), Some(now + LOOKUP_WAIT));
        assert!(schedule.next(now + LOOKUP_WAIT).unwrap().is_ok());
    }
}
