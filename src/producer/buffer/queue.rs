//! The unsent batches of one partition.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::producer::batch::{FirstRecord, OVERHEAD, OpenBatch};
use crate::producer::budget::{FlushId, MemoryBudget};
use crate::producer::compressor::Compressor;
use crate::producer::delivery::Delivery;
use crate::producer::error::Cause;
use crate::producer::record::Record;

/// A record's right to memory.
#[derive(Clone, Copy, Debug)]
pub(in crate::producer) enum Claim {
    /// Others wait ahead of it, so it gets only what a batch already holds.
    Behind,
    Free,
    /// It is moving out of a batch with this origin, and so is paid for.
    Moving(FirstRecord),
}

/// The conditions under which a record is added.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub budget: &'a Arc<MemoryBudget>,
    pub claim: Claim,
    pub at: Instant,
    pub flush_id: FlushId,
    /// How long a batch takes records. They share its deadline, so late ones would be cheated.
    pub max_span: Duration,
    pub max_size: usize,
    /// How many requests each broker has yet to answer.
    pub in_flight: &'a BTreeMap<i32, usize>,
}

impl Terms<'_> {
    fn allowance(&self) -> usize {
        match self.claim {
            Claim::Behind => 0,
            Claim::Free => self.budget.available(),
            Claim::Moving(_) => usize::MAX,
        }
    }
}

/// `buffer.memory` is used up.
#[derive(Debug)]
pub(super) struct NoRoom;

#[derive(Default)]
pub(in crate::producer) struct Queue {
    batches: VecDeque<OpenBatch>,
    /// The size of the last batch to leave, as a guess at the next.
    last_size: usize,
}

impl Queue {
    pub fn oldest(&self) -> Option<&OpenBatch> {
        self.batches.front()
    }

    pub fn pop_if(&mut self, condition: impl FnOnce(&OpenBatch) -> bool) -> Option<OpenBatch> {
        self.last_size = self.oldest().filter(|batch| condition(batch))?.size();
        self.batches.pop_front()
    }

    /// Hands the next full batches to the threads that are free.
    pub fn compress_ahead(&mut self, compressor: &Compressor) {
        let next = self.batches.iter_mut().take(compressor.lookahead);
        let permits = std::iter::from_fn(|| compressor.permit());
        for (batch, permit) in next.filter(|it| it.can_be_compressed()).zip(permits) {
            batch.start_compressing(permit);
        }
    }

    pub fn fail_while(&mut self, mut cause_of: impl FnMut(&OpenBatch) -> Option<Cause>) {
        while let Some(cause) = self.oldest().and_then(&mut cause_of) {
            if let Some(batch) = self.batches.pop_front() {
                batch.ticket.fail(cause, false);
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.batches.len()
    }

    pub(super) fn into_batches(self) -> impl Iterator<Item = OpenBatch> {
        self.batches.into_iter()
    }

    pub(super) fn push_back(&mut self, batch: OpenBatch) {
        self.batches.push_back(batch);
    }

    /// Adds the record to the newest batch, or else to a new one.
    #[inline]
    pub(super) fn append(
        &mut self,
        record: &Record<'_>,
        terms: &Terms<'_>,
    ) -> Result<Delivery, NoRoom> {
        self.extend(record, terms)?
            .map_or_else(|| self.open(record, terms), Ok)
    }

    /// As [`Self::append`], but a batch holds only records that ask for the same partition.
    pub(super) fn append_unplaced(
        &mut self,
        record: &Record<'_>,
        terms: &Terms<'_>,
    ) -> Result<Delivery, NoRoom> {
        if let Some(newest) = self.batches.back_mut() {
            newest.is_full |= newest.requested() != record.partition;
        }
        self.append(record, terms)
    }

    /// Adds the record to the newest batch, if there is one that takes it.
    #[inline]
    pub(super) fn extend(
        &mut self,
        record: &Record<'_>,
        terms: &Terms<'_>,
    ) -> Result<Option<Delivery>, NoRoom> {
        let Some(batch) = self.batches.back_mut().filter(|batch| !batch.is_full) else {
            return Ok(None);
        };
        if batch.ticket.first_record.flush_id <= terms.flush_id && terms.at <= batch.closes_at {
            let max_size = batch.capacity().min(terms.max_size);
            if let Some(delivery) = batch.push(record, terms.at, max_size) {
                return Ok(Some(delivery));
            }
            let needed = batch.size_with(record, terms.at);
            if needed <= terms.max_size {
                let affordable = batch.capacity().saturating_add(terms.allowance());
                let wanted = (batch.capacity() * 2).min(terms.max_size);
                batch.grow_to(capacity(needed, wanted, affordable)?);
                return Ok(batch.push(record, terms.at, terms.max_size));
            }
        }
        batch.is_full = true;
        Ok(None)
    }

    /// A record that is larger than `batch.size` gets a batch to itself.
    fn open(&mut self, record: &Record<'_>, terms: &Terms<'_>) -> Result<Delivery, NoRoom> {
        let guess = self.batches.back().map_or(self.last_size, OpenBatch::size);
        let wanted = (guess + guess / 8).min(terms.max_size);
        let affordable = terms.allowance().saturating_sub(OVERHEAD);
        let capacity = capacity(record.size_alone(), wanted, affordable)?;
        let first_record = match terms.claim {
            Claim::Moving(first_record) => first_record,
            Claim::Behind | Claim::Free => FirstRecord::new(terms.at, terms.flush_id),
        };
        let buffer = terms.budget.buffer(capacity);
        let lease = terms
            .budget
            .lease(first_record.flush_id, capacity + OVERHEAD);
        let mut batch = OpenBatch::new(first_record, lease, buffer);
        batch.closes_at += terms.max_span;
        let delivery = batch.push(record, terms.at, capacity).ok_or(NoRoom)?;
        batch.is_full = batch.size() >= terms.max_size;
        self.batches.push_back(batch);
        Ok(delivery)
    }
}

fn capacity(needed: usize, wanted: usize, affordable: usize) -> Result<usize, NoRoom> {
    if needed > affordable {
        return Err(NoRoom);
    }
    Ok(wanted.clamp(needed, affordable))
}

#[cfg(all(test, feature = "compression"))]
mod tests {
    use super::*;
    use crate::config::Compression;

    /// That is what happens to them when their topic is replaced.
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn batches_that_are_being_compressed_can_still_be_taken_apart() {
        let terms = Terms {
            budget: &MemoryBudget::new(usize::MAX),
            claim: Claim::Free,
            at: Instant::now(),
            flush_id: 0,
            max_span: Duration::ZERO,
            max_size: 1000,
            in_flight: &BTreeMap::new(),
        };
        let values = Vec::from_iter((0..20).map(|it| vec![it; 100]));
        let mut queue = Queue::default();
        for value in &values {
            queue.append(&Record::to("t").value(value), &terms).unwrap();
        }
        queue.compress_ahead(&Compressor::new(Compression::Lz4).unwrap());

        let (mut are_compressed, mut found) = (Vec::new(), Vec::new());
        for batch in queue.into_batches() {
            let batch = batch.seal(Compression::None, None).unwrap();
            are_compressed.push(batch.size() < batch.plain_size);
            batch.scatter(|_, record| {
                found.push(record.value.unwrap().to_vec());
                Ok(Queue::default().append(&record, &terms).unwrap())
            });
        }
        assert_eq!((are_compressed, found), (vec![true, true, false], values));
        assert!(terms.budget.is_empty());
    }
}
