//! Chooses the partition for records without a key.
//!
//! Partitions take turns, and a turn lasts until its batch is full or sent. A slow broker's turns
//! are the longest, so the next goes to the partition that has had the fewest bytes (KIP-794).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

/// How many partitions are considered for one turn.
const MAX_CANDIDATES: usize = 8;

/// After this long all start level again, or a trickle would spend hours evening out a burst.
const ROUND: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// What it has had in this round, or has been passed over for.
    bytes: u64,
    /// Random, so that short-lived producers don't all start on the same partition.
    rank: u32,
    partition: usize,
}

pub(super) struct Rotation {
    /// The bytes of the turn so far.
    pub bytes: usize,
    current: Place,
    waiting: BinaryHeap<Reverse<Place>>,
    members: Vec<usize>,
    round_end: Option<Instant>,
    rng: fastrand::Rng,
}

impl Rotation {
    pub fn new(seed: u64) -> Self {
        Self {
            bytes: 0,
            current: Place::default(),
            waiting: BinaryHeap::new(),
            members: Vec::new(),
            round_end: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    #[inline]
    pub fn current(&self) -> usize {
        self.current.partition
    }

    /// Sets the partitions that take turns.
    pub fn set_members(&mut self, members: Vec<usize>, now: Instant) {
        if members != self.members {
            self.members = members;
            self.start_round(now);
        }
    }

    /// Ends the turn. A partition with a greater `backlog` than the one that had it is passed over.
    pub fn advance(&mut self, now: Instant, backlog: impl Fn(usize) -> usize) -> usize {
        let bytes = mem::take(&mut self.bytes) as u64;
        let tolerable = backlog(self.current()).max(1);
        if self.round_end.is_some_and(|end| end <= now) {
            self.start_round(now);
        } else {
            self.current.bytes += bytes;
        }
        self.waiting.push(Reverse(self.current));

        let mut passed = Vec::new();
        while let Some(Reverse(place)) = self.waiting.pop() {
            self.current = place;
            let is_last = self.waiting.is_empty() || passed.len() + 1 == MAX_CANDIDATES;
            if is_last || backlog(place.partition) <= tolerable {
                break;
            }
            passed.push(place);
        }
        let bytes = self.current.bytes + bytes;
        let behind = |place| Reverse(Place { bytes, ..place });
        self.waiting.extend(passed.into_iter().map(behind));
        self.current()
    }

    fn start_round(&mut self, now: Instant) {
        let place = |&partition| {
            Reverse(Place {
                bytes: 0,
                rank: self.rng.u32(..),
                partition,
            })
        };
        self.waiting = self.members.iter().map(place).collect();
        self.current = self.waiting.pop().unwrap_or_default().0;
        (self.bytes, self.round_end) = (0, Some(now + ROUND));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that each of three partitions gets, given the length of its turns and its backlog.
    fn shares(turns: [usize; 3], backlogs: [usize; 3]) -> [usize; 3] {
        let (mut rotation, now) = (Rotation::new(1), Instant::now());
        rotation.set_members(vec![0, 1, 2], now);
        let mut shares = [0; 3];
        while shares.iter().sum::<usize>() < 3000 {
            let partition = rotation.advance(now, |partition| backlogs[partition]);
            rotation.bytes = turns[partition];
            shares[partition] += turns[partition];
        }
        shares
    }

    #[test]
    fn long_turns_come_less_often() {
        assert_eq!(shares([100, 1, 10], [1; 3]), [1000; 3]);
    }

    #[test]
    fn a_backlog_costs_a_partition_its_turns() {
        assert!(shares([10; 3], [5, 1, 1])[0] <= 10);
        assert_eq!(shares([10; 3], [5; 3]), [1000; 3]);
    }

    #[test]
    fn a_burst_is_forgotten() {
        let (mut rotation, start) = (Rotation::new(1), Instant::now());
        rotation.set_members(vec![0, 1], start);
        let busy = rotation.current();
        rotation.bytes = 1_000_000;
        let mut is_chosen = |now| {
            rotation.bytes += 1;
            rotation.advance(now, |_| 0) == busy
        };
        assert!(!(0..10).any(|_| is_chosen(start)));
        assert!((0..2).any(|_| is_chosen(start + ROUND)));
    }
}
