//! What the application has said it is done with, under `enable.auto.offset.store=false`.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::consumer::partition::Position;

/// For one partition, since its last seek.
#[derive(Debug, Default)]
pub(crate) struct Done {
    /// The start and end of each run of records that were received and not acknowledged. Offsets
    /// have gaps, so only these tell whether all before some offset is done.
    unfinished: BTreeMap<i64, i64>,
    stored: Option<Position>,
    is_acknowledging: bool,
    /// The runs were dropped, since an application that acknowledges nothing has no use for them.
    is_untracked: bool,
}

impl Done {
    /// What may be committed, if the partition has been read up to `position`.
    pub fn up_to(&self, position: Option<Position>) -> Option<Position> {
        match self.unfinished.first_key_value() {
            _ if !self.is_acknowledging => self.stored,
            Some((&first, _)) => Some(Position::at(first)),
            None => position,
        }
    }

    pub fn receive(&mut self, offsets: Range<i64>, most_runs: usize) {
        // A stream that is dropped has its records delivered again.
        if (self.unfinished.last_key_value()).is_some_and(|(_, end)| *end > offsets.start) {
            self.remove(offsets.clone());
        }
        match self.unfinished.last_entry() {
            _ if self.is_untracked => {}
            Some(mut last) if *last.get() == offsets.start => *last.get_mut() = offsets.end,
            _ => _ = self.unfinished.insert(offsets.start, offsets.end),
        }
        if !self.is_acknowledging && self.unfinished.len() > most_runs {
            (self.unfinished, self.is_untracked) = (BTreeMap::new(), true);
        }
    }

    /// False if that can't be tracked. Doing it twice changes nothing.
    pub fn acknowledge(&mut self, offsets: Range<i64>) -> bool {
        self.is_acknowledging = !self.is_untracked;
        self.remove(offsets);
        self.is_acknowledging
    }

    pub fn store(&mut self, position: Position) {
        (self.stored, self.is_acknowledging) = (Some(position), false);
        self.remove(0..position.offset);
    }

    /// Whether fetching has to wait for acknowledgements.
    pub fn is_full(&self, most_runs: usize) -> bool {
        self.is_acknowledging && self.unfinished.len() > most_runs
    }

    /// The first record from `offset` on that is not done, which is that one unless records are acknowledged.
    pub fn first_from(&self, offset: i64) -> Option<i64> {
        let mut runs = self.unfinished.iter().filter(|(_, end)| **end > offset);
        let first = runs.next().map(|(start, _)| offset.max(*start));
        if self.is_acknowledging {
            first
        } else {
            Some(offset)
        }
    }

    pub fn first_unfinished(&self) -> Option<i64> {
        self.unfinished.keys().next().copied()
    }

    fn remove(&mut self, offsets: Range<i64>) {
        while let Some((&start, &end)) = self.unfinished.range(..offsets.end).next_back()
            && end > offsets.start
        {
            self.unfinished.remove(&start);
            let remains = [(start, offsets.start), (offsets.end, end)].into_iter();
            self.unfinished
                .extend(remains.filter(|(start, end)| start < end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_any_order_and_with_gaps_the_commit_stops_at_the_first_unfinished_record() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut done, end) = (Done::default(), Some(Position::at(60)));
            let mut left = Vec::from_iter((0..50).filter(|_| rng.u8(..4) > 0));
            left.iter().for_each(|&it| done.receive(it..it + 1, 100));
            let again = left.iter().skip(rng.usize(..60)).take(rng.usize(..20));
            again.for_each(|&it| done.receive(it..it + 1, 100));
            assert_eq!(done.up_to(end), None);
            rng.shuffle(&mut left);
            while let Some(offset) = left.pop() {
                assert!((0..2).all(|_| done.acknowledge(offset..offset + 1)));
                let first = left.iter().min().copied().map(Position::at);
                assert_eq!(done.up_to(end), first.or(end));
            }
        }
    }

    #[test]
    fn too_many_runs_hold_fetching_up_or_else_are_dropped() {
        for acknowledges in [true, false] {
            let mut done = Done::default();
            done.receive(0..1, 3);
            done.is_acknowledging = acknowledges;
            (1..10).for_each(|it| done.receive(2 * it..2 * it + 1, 3));
            assert_eq!(
                (done.is_full(3), done.acknowledge(0..99)),
                (acknowledges, acknowledges)
            );
            assert!(done.unfinished.is_empty());
        }
    }
}
