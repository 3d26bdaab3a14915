//! Decides what one partition may send next, and under which sequence number.
//!
//! A broker remembers the last five batches of each producer id. It answers a repeat of one of
//! them with the original offset, and refuses anything else that isn't the next in sequence. Three
//! rules turn that into "once, and in order":
//!
//! 1. A batch that may have been written keeps its numbers for ever. If they can no longer be
//!    used, it fails.
//! 2. A broker that remembers nothing accepts any sequence, so a batch goes alone until a recent
//!    acknowledgement shows that the broker knows this epoch.
//! 3. A numbered batch that is given up leaves a gap, and only a new epoch gets past a gap.

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// How many batches a broker remembers for each producer and partition.
const BROKER_MEMORY: usize = 5;

/// How long an acknowledgement proves that the broker knows us. Brokers forget idle producers.
const PROOF_LIFETIME: Duration = Duration::from_secs(30);

/// Names a Produce request. One request carries at most one batch of a partition.
pub(super) type RequestId = u64;

/// What InitProducerId grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProducerId {
    pub id: i64,
    pub epoch: i16,
    pub is_transactional: bool,
}

/// The numbers by which a broker recognises a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub producer_id: ProducerId,
    pub sequence: i32,
}

impl Stamp {
    /// The stamp of the batch that follows `records` records. Sequences wrap to zero.
    fn after(self, records: u32) -> Self {
        let sequence = self.sequence.wrapping_add_unsigned(records) & i32::MAX;
        Self { sequence, ..self }
    }
}

/// What the sequencer needs to know of a batch.
pub(super) trait Counted {
    fn records(&self) -> u32;
}

/// What a partition may do now.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next<'a, B> {
    /// Wait for a reply.
    Wait,
    /// Send this batch, which was admitted earlier.
    Send(&'a B),
    /// Admit a new batch, and send that.
    Admit,
}

/// A batch that will not be sent again.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Abandoned<B> {
    pub batch: B,
    pub maybe_written: bool,
}

#[derive(Debug)]
struct Entry<B> {
    batch: B,
    stamp: Option<Stamp>,
    in_flight: Option<RequestId>,
    /// Whether an attempt that has ended could have written it, or still could.
    maybe_written: bool,
    /// Whether every such attempt ended with a broker denying that it leads the partition.
    only_denied: bool,
    /// Later batches that were acknowledged first. They take up room in the broker's memory.
    overtaken: usize,
}

/// The batches of one partition from their first sending to their result, oldest first.
///
/// Replies must be reported in the order of their requests. One for a batch that is no longer in
/// flight is ignored.
#[derive(Debug)]
pub(super) struct Sequencer<B> {
    idempotent: bool,
    max_in_flight: usize,
    window: VecDeque<Entry<B>>,
    /// The stamp for the next batch that has none.
    upcoming: Option<Stamp>,
    gap: bool,
    /// A producer id under which the broker takes no new epoch.
    spent_id: Option<i64>,
    proven_at: Option<Instant>,
}

impl<B: Counted> Sequencer<B> {
    pub fn new(idempotent: bool, max_in_flight: usize) -> Self {
        let ceiling = if idempotent {
            BROKER_MEMORY
        } else {
            usize::MAX
        };
        Self {
            idempotent,
            max_in_flight: max_in_flight.min(ceiling),
            window: VecDeque::new(),
            upcoming: None,
            gap: false,
            spent_id: None,
            proven_at: None,
        }
    }

    pub fn oldest(&self) -> Option<&B> {
        self.window.front().map(|entry| &entry.batch)
    }

    pub fn carried_by(&mut self, request: RequestId) -> Option<&mut B> {
        let position = self.position(request)?;
        Some(&mut self.window[position].batch)
    }

    pub fn carries_oldest(&self, request: RequestId) -> bool {
        self.position(request) == Some(0)
    }

    pub fn has_in_flight(&self) -> bool {
        self.window.iter().any(|entry| entry.in_flight.is_some())
    }

    pub fn next(&self, now: Instant) -> Next<'_, B> {
        let position = self.first_idle();
        let draining = self
            .window
            .range(position..)
            .any(|entry| entry.in_flight.is_some());
        if draining || self.stranded().is_some() || !self.may_follow(position, now) {
            return Next::Wait;
        }
        self.window
            .get(position)
            .map_or(Next::Admit, |entry| Next::Send(&entry.batch))
    }

    /// Whether the next batch can be numbered, given the producer's `current` producer id.
    pub fn can_number(&self, current: Option<ProducerId>) -> bool {
        !self.needs_epoch() || self.next_epoch(current).is_some()
    }

    /// The stamp that a batch admitted now would get.
    pub fn next_stamp(&self, current: Option<ProducerId>) -> Option<Stamp> {
        if !self.needs_epoch() {
            return self.upcoming;
        }
        self.next_epoch(current).map(|producer_id| Stamp {
            producer_id,
            sequence: 0,
        })
    }

    /// Numbers batches under a transaction's epoch, which only its coordinator can raise.
    pub fn grant(&mut self, producer_id: ProducerId) {
        if self.upcoming.is_none_or(|it| it.producer_id != producer_id) {
            let sequence = 0;
            self.renumber_from(Some(Stamp {
                producer_id,
                sequence,
            }));
            self.spent_id = Some(producer_id.id);
        }
    }

    pub fn admit(&mut self, batch: B) {
        self.window.push_back(Entry {
            batch,
            stamp: None,
            in_flight: None,
            maybe_written: false,
            only_denied: false,
            overtaken: 0,
        });
    }

    /// Puts in flight the batch that [`Self::next`] named, and gives the stamp that it must carry.
    pub fn launch(
        &mut self,
        request: RequestId,
        current: Option<ProducerId>,
    ) -> Option<(&mut B, Option<Stamp>)> {
        if self.needs_epoch() {
            self.renumber_from(Some(self.next_stamp(current)?));
        }
        let position = self.first_idle();
        let entry = self.window.get_mut(position)?;
        if entry.stamp.is_none() {
            entry.stamp = self.upcoming;
            self.upcoming = self
                .upcoming
                .map(|stamp| stamp.after(entry.batch.records()));
        }
        entry.in_flight = Some(request);
        Some((&mut entry.batch, entry.stamp))
    }

    /// The broker has the batch.
    pub fn acknowledge(&mut self, request: RequestId, now: Instant) -> Option<B> {
        let position = self.position(request)?;
        if position == 0 {
            self.proven_at = Some(now);
        }
        let entry = self.window.remove(position)?;
        for earlier in self.window.range_mut(..position) {
            earlier.overtaken += 1;
            // Under new numbers it would land behind its successor.
            earlier.maybe_written |= earlier.stamp.is_some();
            earlier.only_denied = false;
        }
        Some(entry.batch)
    }

    /// The attempt failed, and the batch is to be sent again.
    pub fn retry(&mut self, request: RequestId, maybe_written: bool) {
        if let Some(position) = self.position(request) {
            self.land(position, maybe_written);
        }
    }

    /// As [`Self::retry`], after the broker denied that it leads the partition.
    pub fn deny(&mut self, request: RequestId) {
        if let Some(position) = self.position(request) {
            let entry = &self.window[position];
            let only_denied = entry.only_denied || !entry.maybe_written;
            self.land(position, true);
            self.window[position].only_denied = only_denied;
        }
    }

    /// The broker refused the batch's id or epoch. If that batch began the epoch, the next epoch
    /// would fare no better: some brokers take only those that they granted.
    pub fn fence(&mut self, request: RequestId) {
        if self.carries_oldest(request)
            && let Some(Stamp {
                producer_id,
                sequence: 0,
            }) = self.window[0].stamp
        {
            self.spent_id = Some(producer_id.id);
        }
    }

    /// The broker refused the batch's numbers. Returns the batch if it can't be given others.
    pub fn out_of_sequence(&mut self, request: RequestId) -> Option<Abandoned<B>> {
        let position = self.position(request)?;
        self.land(position, false);
        if position > 0 {
            // The failure of an earlier batch explains it.
            return None;
        }
        self.gap = self.idempotent;
        self.window[0].maybe_written.then(|| self.remove(0))?
    }

    /// The attempt failed, and was the last.
    pub fn give_up(&mut self, request: RequestId, maybe_written: bool) -> Option<Abandoned<B>> {
        let position = self.position(request)?;
        self.land(position, maybe_written);
        self.remove(position)
    }

    /// Gives up the oldest batch, even if it is in flight.
    pub fn give_up_oldest(&mut self) -> Option<Abandoned<B>> {
        self.remove(0)
    }

    /// Removes a batch that waits behind a gap, and that can be neither resent nor renumbered.
    pub fn take_stranded(&mut self) -> Option<Abandoned<B>> {
        self.remove(self.stranded()?)
    }

    /// Replaces a refused batch with `pieces` that hold its records in order.
    ///
    /// If all the records are there, each keeps its sequence number. Some may be left out only if
    /// the batch can't have been written.
    pub fn replace(&mut self, request: RequestId, pieces: impl FnOnce(B) -> Vec<B>) {
        let Some(position) = self.position(request) else {
            return;
        };
        self.land(position, false);
        let Some(whole) = self.window.remove(position) else {
            return;
        };
        let records = whole.batch.records();
        let pieces = pieces(whole.batch);
        let complete = pieces.iter().map(B::records).sum::<u32>() == records;
        self.gap |= self.idempotent && !complete;

        let mut upcoming = whole.stamp.filter(|_| complete);
        let later = self.window.split_off(position);
        for batch in pieces {
            let stamp = upcoming;
            upcoming = stamp.map(|stamp| stamp.after(batch.records()));
            self.window.push_back(Entry {
                batch,
                stamp,
                ..whole
            });
        }
        self.window.extend(later);
    }

    /// Whether an earlier attempt than `request` may have written its batch.
    pub fn maybe_written_before(&self, request: RequestId) -> bool {
        self.position(request)
            .is_some_and(|position| self.window[position].maybe_written)
    }

    /// Stops waiting for the replies that are due, so that their batches can go to a new leader.
    pub fn recall(&mut self) {
        for position in 0..self.window.len() {
            if self.window[position].in_flight.is_some() {
                self.land(position, true);
            }
        }
    }

    /// Starts again with another cluster. Returns the batches that the old one may have.
    pub fn restart(&mut self) -> Vec<B> {
        self.recall();
        let (doubtful, unsent): (VecDeque<_>, _) =
            self.window.drain(..).partition(|entry| entry.maybe_written);
        self.window = unsent;
        self.renumber_from(None);
        self.spent_id = None;
        doubtful.into_iter().map(|entry| entry.batch).collect()
    }

    /// Gives up every batch. `trust_denials` says that a denied attempt counts as not written.
    pub fn dissolve(mut self, trust_denials: bool) -> impl Iterator<Item = Abandoned<B>> {
        self.recall();
        self.window.into_iter().map(move |entry| Abandoned {
            maybe_written: entry.maybe_written && !(trust_denials && entry.only_denied),
            batch: entry.batch,
        })
    }

    pub fn is_numbered(&self) -> bool {
        self.upcoming.is_some()
    }

    fn position(&self, request: RequestId) -> Option<usize> {
        self.window
            .iter()
            .position(|entry| entry.in_flight == Some(request))
    }

    fn first_idle(&self) -> usize {
        self.window
            .iter()
            .take_while(|entry| entry.in_flight.is_some())
            .count()
    }

    /// Whether a batch may go out behind `ahead` others.
    fn may_follow(&self, ahead: usize, now: Instant) -> bool {
        let proven = self.proven_at.is_some_and(|at| now < at + PROOF_LIFETIME);
        ahead == 0 || (proven && !self.gap && ahead + self.window[0].overtaken < self.max_in_flight)
    }

    fn land(&mut self, position: usize, maybe_written: bool) {
        let entry = &mut self.window[position];
        entry.in_flight = None;
        entry.maybe_written |= maybe_written;
        entry.only_denied &= !maybe_written;
        self.proven_at = None;
    }

    fn remove(&mut self, position: usize) -> Option<Abandoned<B>> {
        let entry = self.window.remove(position)?;
        self.gap |= entry.stamp.is_some();
        Some(Abandoned {
            batch: entry.batch,
            maybe_written: entry.maybe_written || entry.in_flight.is_some(),
        })
    }

    /// Behind a gap, the oldest batch is still resent as it was if that may reveal its fate.
    fn must_leave_epoch(&self) -> bool {
        self.gap && !self.window.front().is_some_and(|entry| entry.maybe_written)
    }

    fn stranded(&self) -> Option<usize> {
        if !self.must_leave_epoch() || self.has_in_flight() {
            return None;
        }
        self.window.iter().position(|entry| entry.maybe_written)
    }

    fn needs_epoch(&self) -> bool {
        self.idempotent && (self.upcoming.is_none() || self.must_leave_epoch())
    }

    /// Brokers track epochs by partition, so each partition counts up its own without asking.
    fn next_epoch(&self, current: Option<ProducerId>) -> Option<ProducerId> {
        let Some(Stamp { producer_id, .. }) = self.upcoming else {
            return current;
        };
        let is_spent = self.spent_id == Some(producer_id.id);
        match producer_id.epoch.checked_add(1).filter(|_| !is_spent) {
            Some(epoch) => Some(ProducerId {
                epoch,
                ..producer_id
            }),
            None => current.filter(|current| current.id != producer_id.id),
        }
    }

    fn renumber_from(&mut self, first: Option<Stamp>) {
        for entry in &mut self.window {
            entry.stamp = None;
            entry.overtaken = 0;
        }
        self.upcoming = first;
        self.gap = false;
        self.proven_at = None;
    }
}
