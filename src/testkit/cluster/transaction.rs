//! The coordinator of transactions, under both protocols. Its markers take no time to write.
//!
//! No timer runs. Each request first has the overdue transactions aborted.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use tokio::time::Instant;

use super::state::{Shared, State};
use crate::wire::records::Marker;

/// One more is kept for a fence.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// A producer id and its epoch.
pub(super) type Epoch = (i64, i16);

/// Where a transaction writes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Partition(String, i32),
    Group(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    OpenUntil(Instant),
    Ended(Marker),
}

#[derive(Default)]
pub(super) struct TransactionalId {
    pub coordinator: Option<i32>,
    current: Option<Epoch>,
    /// The epoch under which a request that raised it would be repeated.
    previous: Option<Epoch>,
    timeout: Duration,
    phase: Phase,
    places: BTreeSet<Place>,
}

/// Records or offsets that claim to be part of a transaction.
pub(super) struct Write<'a> {
    pub id: &'a str,
    pub epoch: Epoch,
    pub place: Place,
    /// Whether it is under KIP-890.
    pub adds_itself: bool,
}

impl TransactionalId {
    /// Adds to the open transaction, or begins one.
    pub fn add(
        &mut self,
        epoch: Epoch,
        places: impl IntoIterator<Item = Place>,
    ) -> Result<(), ResponseError> {
        self.check(epoch)?;
        if !self.is_open() {
            self.phase = Phase::OpenUntil(Instant::now() + self.timeout);
        }
        self.places.extend(places);
        Ok(())
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::OpenUntil(_))
    }

    fn check(&self, epoch: Epoch) -> Result<(), ResponseError> {
        match self.current {
            Some(current) if current == epoch => Ok(()),
            Some(current) if current.0 == epoch.0 => Err(ProducerFenced),
            _ => Err(InvalidProducerIdMapping),
        }
    }
}

impl State {
    /// Finds a transactional id, or gives a new one to the first broker.
    pub fn transactional_id(&mut self, id: &str) -> &mut TransactionalId {
        let coordinator = self.unfenced().next().map(|(id, _)| id);
        let entry = self.transactional_ids.entry(id.to_owned());
        entry.or_insert_with(|| TransactionalId {
            coordinator,
            ..TransactionalId::default()
        })
    }

    pub fn new_producer_id(&mut self) -> Epoch {
        self.last_producer_id += 1;
        (self.last_producer_id, 0)
    }

    /// A producer that goes on names the epoch that it has, and a new one none.
    pub fn init_transactions(
        &mut self,
        id: &str,
        claimed: Option<Epoch>,
        timeout: Duration,
    ) -> Result<Epoch, ResponseError> {
        let known = self.transactional_id(id);
        if let Some((claimed, current)) = claimed.zip(known.current) {
            let is_repeat = Some(claimed) == known.previous;
            // As in Kafka, any epoch of the right producer id aborts an open transaction.
            if !known.is_open() && is_repeat {
                known.phase = Phase::Empty;
                return Ok(current);
            } else if claimed != current && !(known.is_open() && claimed.0 == current.0) {
                return Err(ProducerFenced);
            }
        }
        if known.is_open() {
            self.fence(id);
            return Err(ConcurrentTransactions);
        }
        let next = self.epoch_after(id);
        let known = self.transactional_id(id);
        (known.current, known.previous) = (Some(next), claimed);
        (known.phase, known.timeout) = (Phase::Empty, timeout);
        Ok(next)
    }

    pub fn admit_write(&mut self, write: Write<'_>) -> Result<(), ResponseError> {
        let verifies = self.versions.verifies_transactions;
        let known = self.transactional_id(write.id);
        let verdict = if write.adds_itself {
            known.add(write.epoch, [write.place])
        } else if verifies {
            let is_added = known.places.contains(&write.place);
            (known.check(write.epoch)).and(is_added.then_some(()).ok_or(InvalidTxnState))
        } else {
            Ok(())
        };
        verdict.map_err(|code| match code {
            ProducerFenced => InvalidProducerEpoch,
            other => other,
        })
    }

    /// With `raises_epoch`, it is under KIP-890.
    pub fn end_transaction(
        &mut self,
        id: &str,
        epoch: Epoch,
        marker: Marker,
        raises_epoch: bool,
    ) -> Result<Epoch, ResponseError> {
        let known = self.transactional_id(id);
        if let (Phase::Ended(earlier), Some(current)) = (known.phase, known.current) {
            let repeated = if raises_epoch {
                known.previous
            } else {
                Some(current)
            };
            if Some(epoch) == repeated {
                return (earlier == marker)
                    .then_some(current)
                    .ok_or(InvalidTxnState);
            }
        }
        known.check(epoch)?;
        if !known.is_open() && (marker == Marker::Commit || !raises_epoch) {
            return Err(InvalidTxnState);
        }
        self.write_markers(id, (epoch.0, epoch.1 + i16::from(raises_epoch)), marker);
        if !raises_epoch {
            return Ok(epoch);
        }
        let next = self.epoch_after(id);
        let known = self.transactional_id(id);
        (known.current, known.previous) = (Some(next), Some(epoch));
        Ok(next)
    }

    /// Aborts the open transaction under an epoch that no producer has.
    fn fence(&mut self, id: &str) {
        let is_under_kip_890 = self.versions.transaction_version >= 2;
        let known = self.transactional_id(id);
        if let Some((producer_id, epoch)) = known.current {
            let next = (producer_id, epoch.saturating_add(1));
            known.previous = known.current.replace(next).filter(|_| is_under_kip_890);
            self.write_markers(id, next, Marker::Abort);
        }
    }

    fn epoch_after(&mut self, id: &str) -> Epoch {
        match self.transactional_id(id).current {
            Some((producer_id, epoch @ ..LAST_EPOCH)) => (producer_id, epoch + 1),
            _ => self.new_producer_id(),
        }
    }

    fn write_markers(&mut self, id: &str, epoch: Epoch, marker: Marker) {
        let known = self.transactional_id(id);
        known.phase = Phase::Ended(marker);
        for place in mem::take(&mut known.places) {
            match place {
                Place::Group(name) => self.group(&name).mark(epoch, marker),
                Place::Partition(topic, index) => {
                    if let Some(partition) = self.topics.partition_mut(&topic, index) {
                        partition.log.mark(epoch, marker);
                    }
                }
            }
        }
    }
}

impl Shared {
    pub fn abort_overdue_transactions(&self) {
        let is_overdue = |it: &TransactionalId| matches!(it.phase, Phase::OpenUntil(deadline) if deadline <= Instant::now());
        if !self.lock().transactional_ids.values().any(is_overdue) {
            return;
        }
        self.change(|state| {
            let overdue = state.transactional_ids.iter().filter(|it| is_overdue(it.1));
            for id in Vec::from_iter(overdue.map(|it| it.0.clone())) {
                state.fence(&id);
            }
        });
    }
}
