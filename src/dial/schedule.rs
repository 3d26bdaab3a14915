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

/// Fields compare in this order, and lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    lingering: bool,
    rank: Rank,
    name: usize,
    position: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Dial { peer: Peer, lingering: bool },
    WaitUntil(Instant),
    Nothing,
}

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
            let (lingering, position) = (candidate.lingering, candidate.position);
            let mut place = Place {
                lingering,
                rank,
                name,
                position,
            };
            // Two answers for one name can differ, and give two addresses the same position.
            while self.queue.contains_key(&place) {
                place.position += 1;
            }
            self.queue.insert(place, candidate);
        }
    }

    /// Addresses that are in order already.
    pub fn of(candidates: Vec<Candidate>, now: Instant) -> Self {
        let mut schedule = Self::new(0, now);
        for (place, candidate) in candidates.into_iter().enumerate() {
            let key = Place {
                lingering: false,
                rank: Rank::Good,
                name: place,
                position: 0,
            };
            schedule.queue.insert(key, candidate);
        }
        schedule
    }

    pub fn clear(&mut self) {
        self.queue.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn next(&mut self, now: Instant) -> Next {
        let Some(best) = self.queue.first_entry() else {
            return Next::Nothing;
        };
        let Place {
            lingering,
            rank,
            name,
            ..
        } = *best.key();
        let beatable = |&pending: &usize| pending <= name || lingering || rank != Rank::Good;
        let until = self.began + LOOKUP_WAIT;
        if now < until && self.unanswered.iter().any(beatable) {
            return Next::WaitUntil(until);
        }
        let Candidate {
            peer, lingering, ..
        } = best.remove();
        Next::Dial { peer, lingering }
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
            peer,
            position,
            lingering,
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
            assert_eq!(
                schedule.next(now),
                Next::Dial {
                    peer: candidate(octet, 0, false).peer,
                    lingering: octet == 5
                }
            );
        }
        assert_eq!(schedule.next(now), Next::Nothing);
    }

    #[test]
    fn a_slow_name_holds_up_the_next_only_briefly() {
        let now = Instant::now();
        let mut schedule = Schedule::new(2, now);
        schedule.answered(1);
        schedule.add(1, candidate(1, 0, false), Rank::Good);
        assert_eq!(schedule.next(now), Next::WaitUntil(now + LOOKUP_WAIT));
        assert!(matches!(
            schedule.next(now + LOOKUP_WAIT),
            Next::Dial { .. }
        ));
    }
}
