//! Keeps track of what each partition waits for, so that a turn visits only those that can move.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use tokio::time::Instant;

use super::timers::Timers;
use crate::producer::buffer::PartitionId;

/// Where a partition with batches stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Status {
    pub leader: Option<i32>,
    pub needs_producer_id: bool,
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
pub(super) struct ReadyQueue {
    statuses: BTreeMap<PartitionId, Status>,
    /// The partitions whose status may be out of date.
    stale: BTreeSet<PartitionId>,
    timers: Timers<PartitionId>,
    lines: BTreeMap<i32, Line>,
    changed_lines: BTreeSet<i32>,
    lingering: BTreeSet<PartitionId>,
    leaderless: BTreeSet<PartitionId>,
    unnumbered: usize,
}

impl ReadyQueue {
    pub fn touch(&mut self, id: PartitionId) {
        self.stale.insert(id);
    }

    pub fn touch_all(&mut self) {
        self.stale.extend(self.statuses.keys().cloned());
    }

    pub fn touch_lingering(&mut self) {
        self.stale.append(&mut self.lingering);
    }

    /// Each of these must be given its status again.
    pub fn take_stale(&mut self, now: Instant) -> BTreeSet<PartitionId> {
        self.stale.extend(self.timers.take_due(now));
        mem::take(&mut self.stale)
    }

    /// `None` is for a partition that has no batch left.
    pub fn set(&mut self, id: &PartitionId, status: Option<Status>) {
        self.timers.set(id, status.map(|status| status.until));
        let old = match status {
            Some(status) => self.statuses.insert(id.clone(), status),
            None => self.statuses.remove(id),
        };
        if let Some(old) = old {
            self.withdraw(id, old);
        }
        if let Some(new) = status {
            self.enter(id, new);
        }
    }

    /// Takes the oldest offer to `broker`, which makes that partition stale.
    pub fn take_offer(&mut self, broker: i32) -> Option<PartitionId> {
        let line = self.lines.get_mut(&broker)?;
        let (_, id) = line.offers.pop_first()?;
        let offer = self.statuses.get_mut(&id)?.offer.take()?;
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

    pub fn needs_producer_id(&self) -> bool {
        self.unnumbered > 0
    }

    pub fn needs_leader(&self, topic: &Arc<str>) -> bool {
        self.leaderless
            .range(PartitionId::all_of(topic))
            .next()
            .is_some()
    }

    pub fn has_batches(&self, topic: &Arc<str>) -> bool {
        self.statuses
            .range(PartitionId::all_of(topic))
            .next()
            .is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.earliest()
    }

    fn enter(&mut self, id: &PartitionId, status: Status) {
        self.unnumbered += usize::from(status.needs_producer_id);
        let Some(broker) = status.leader else {
            self.leaderless.insert(id.clone());
            return;
        };
        self.changed_lines.insert(broker);
        let line = self.lines.entry(broker).or_default();
        line.partitions += 1;
        if let Some(offer) = status.offer {
            line.offers.insert((offer.queued_at, id.clone()));
            line.due += usize::from(offer.is_due);
            if !offer.is_due {
                self.lingering.insert(id.clone());
            }
        }
    }

    fn withdraw(&mut self, id: &PartitionId, status: Status) {
        self.unnumbered -= usize::from(status.needs_producer_id);
        let Some(broker) = status.leader else {
            self.leaderless.remove(id);
            return;
        };
        self.changed_lines.insert(broker);
        let line = self.lines.entry(broker).or_default();
        line.partitions -= 1;
        if let Some(offer) = status.offer {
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

    fn offering(queued_at: Instant, is_due: bool) -> Option<Status> {
        Some(Status {
            leader: Some(1),
            needs_producer_id: false,
            offer: Some(Offer { queued_at, is_due }),
            until: queued_at + Duration::from_secs(10),
        })
    }

    #[test]
    fn only_what_was_touched_or_has_timed_out_is_stale() {
        let (mut ready_queue, start) = (ReadyQueue::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        for index in 0..100 {
            ready_queue.set(&id(index), offering(after(index as u64), index != 50));
        }
        assert_eq!(ready_queue.take_stale(start), [].into());
        ready_queue.touch(id(7));
        ready_queue.touch_lingering();
        assert_eq!(
            ready_queue.take_stale(after(11)),
            [0, 1, 7, 50].map(id).into()
        );
        assert_eq!(ready_queue.deadline(), Some(after(12)));
    }

    #[test]
    fn offers_leave_oldest_first_and_a_drained_ready_queue_waits_for_nothing() {
        let (mut ready_queue, start) = (ReadyQueue::default(), Instant::now());
        ready_queue.set(&id(0), offering(start + Duration::from_secs(1), false));
        assert!(!ready_queue.is_due_at(1));
        ready_queue.set(&id(1), offering(start, true));
        assert!(ready_queue.is_due_at(1));
        assert_eq!(ready_queue.take_offer(1), Some(id(1)));
        assert!(!ready_queue.is_due_at(1));

        (0..2).for_each(|index| ready_queue.set(&id(index), None));
        assert!(!ready_queue.waits_for(1) && ready_queue.lingering.is_empty());
        assert_eq!(ready_queue.deadline(), None);
    }
}
