//! Keeps track of what each partition waits for, so that a turn visits only those that can move.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use tokio::time::Instant;

use super::timers::Timers;
use crate::producer::buffer::PartitionId;

/// Where a partition with batches stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub leader: Option<i32>,
    pub needs_identity: bool,
    /// The batch that could go to the leader now.
    pub offer: Option<Offer>,
    /// When this changes by itself.
    pub until: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub queued_at: Instant,
    /// A batch that still lingers goes only if another is due.
    pub is_due: bool,
}

/// The partitions that wait for one broker.
#[derive(Default)]
struct Line {
    partitions: usize,
    /// Oldest first, so that a busy partition can't starve the others.
    offers: BTreeSet<(Instant, PartitionId)>,
    due: usize,
}

#[derive(Default)]
pub(super) struct Agenda {
    standings: BTreeMap<PartitionId, Standing>,
    /// The partitions whose standing may be out of date.
    stale: BTreeSet<PartitionId>,
    timers: Timers<PartitionId>,
    lines: BTreeMap<i32, Line>,
    changed_lines: BTreeSet<i32>,
    lingering: BTreeSet<PartitionId>,
    leaderless: BTreeSet<PartitionId>,
    unnumbered: usize,
}

impl Agenda {
    pub fn touch(&mut self, id: PartitionId) {
        self.stale.insert(id);
    }

    pub fn touch_all(&mut self) {
        self.stale.extend(self.standings.keys().cloned());
    }

    pub fn touch_lingering(&mut self) {
        self.stale.append(&mut self.lingering);
    }

    /// Each of these must be given its standing again.
    pub fn take_stale(&mut self, now: Instant) -> BTreeSet<PartitionId> {
        self.stale.extend(self.timers.take_due(now));
        mem::take(&mut self.stale)
    }

    /// `None` is for a partition that has no batch left.
    pub fn set(&mut self, id: &PartitionId, standing: Option<Standing>) {
        self.timers.set(id, standing.map(|standing| standing.until));
        let old = match standing {
            Some(standing) => self.standings.insert(id.clone(), standing),
            None => self.standings.remove(id),
        };
        if let Some(old) = old {
            self.withdraw(id, old);
        }
        if let Some(new) = standing {
            self.enter(id, new);
        }
    }

    /// Takes the oldest offer to `broker`, which makes that partition stale.
    pub fn take_offer(&mut self, broker: i32) -> Option<PartitionId> {
        let line = self.lines.get_mut(&broker)?;
        let (_, id) = line.offers.pop_first()?;
        let offer = self.standings.get_mut(&id)?.offer.take()?;
        line.due -= usize::from(offer.is_due);
        self.lingering.remove(&id);
        self.touch(id.clone());
        Some(id)
    }

    pub fn take_changed_lines(&mut self) -> BTreeSet<i32> {
        mem::take(&mut self.changed_lines)
    }

    pub fn waits_for(&self, broker: i32) -> bool {
        self.lines.contains_key(&broker)
    }

    pub fn is_due_at(&self, broker: i32) -> bool {
        self.lines.get(&broker).is_some_and(|line| line.due > 0)
    }

    pub fn needs_identity(&self) -> bool {
        self.unnumbered > 0
    }

    pub fn needs_leader(&self, topic: &Arc<str>) -> bool {
        self.leaderless
            .range(PartitionId::all_of(topic))
            .next()
            .is_some()
    }

    pub fn has_batches(&self, topic: &Arc<str>) -> bool {
        self.standings
            .range(PartitionId::all_of(topic))
            .next()
            .is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.earliest()
    }

    fn enter(&mut self, id: &PartitionId, standing: Standing) {
        self.unnumbered += usize::from(standing.needs_identity);
        let Some(broker) = standing.leader else {
            self.leaderless.insert(id.clone());
            return;
        };
        self.changed_lines.insert(broker);
        let line = self.lines.entry(broker).or_default();
        line.partitions += 1;
        if let Some(offer) = standing.offer {
            line.offers.insert((offer.queued_at, id.clone()));
            line.due += usize::from(offer.is_due);
            if !offer.is_due {
                self.lingering.insert(id.clone());
            }
        }
    }

    fn withdraw(&mut self, id: &PartitionId, standing: Standing) {
        self.unnumbered -= usize::from(standing.needs_identity);
        let Some(broker) = standing.leader else {
            self.leaderless.remove(id);
            return;
        };
        self.changed_lines.insert(broker);
        let line = self.lines.entry(broker).or_default();
        line.partitions -= 1;
        if let Some(offer) = standing.offer {
            line.offers.remove(&(offer.queued_at, id.clone()));
            line.due -= usize::from(offer.is_due);
            self.lingering.remove(id);
        }
        if line.partitions == 0 {
            self.lines.remove(&broker);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn id(index: i32) -> PartitionId {
        PartitionId {
            topic: "t".into(),
            index,
        }
    }

    fn offering(queued_at: Instant, is_due: bool) -> Option<Standing> {
        Some(Standing {
            leader: Some(1),
            needs_identity: false,
            offer: Some(Offer { queued_at, is_due }),
            until: queued_at + Duration::from_secs(10),
        })
    }

    #[test]
    fn only_what_was_touched_or_has_timed_out_is_stale() {
        let (mut agenda, start) = (Agenda::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        for index in 0..100 {
            agenda.set(&id(index), offering(after(index as u64), index != 50));
        }
        assert_eq!(agenda.take_stale(start), [].into());
        agenda.touch(id(7));
        agenda.touch_lingering();
        assert_eq!(agenda.take_stale(after(11)), [0, 1, 7, 50].map(id).into());
        assert_eq!(agenda.deadline(), Some(after(12)));
    }

    #[test]
    fn offers_leave_oldest_first_and_a_drained_agenda_waits_for_nothing() {
        let (mut agenda, start) = (Agenda::default(), Instant::now());
        agenda.set(&id(0), offering(start + Duration::from_secs(1), false));
        assert!(!agenda.is_due_at(1));
        agenda.set(&id(1), offering(start, true));
        assert!(agenda.is_due_at(1));
        assert_eq!(agenda.take_offer(1), Some(id(1)));
        assert!(!agenda.is_due_at(1));

        (0..2).for_each(|index| agenda.set(&id(index), None));
        assert!(!agenda.waits_for(1) && agenda.lingering.is_empty());
        assert_eq!(agenda.deadline(), None);
    }
}
