//! The application's end of the inbox. A position moves only in the step that returns the
//! records, which is what makes receiving cancel-safe.

use std::task::{Context, Poll, ready};

use tokio::task::coop;
use tokio::time::Instant;

use super::fetched::{Damage, FetchedBatches};
use super::partition::Position;
use super::state::{InHand, InboxEntry, Item, Serial, Shared, State};
use super::{Batch, ConsumeError, Event, Record, TopicPartition};
use crate::wire::records::Records;

#[derive(Debug, Default)]
pub(super) struct Reader {
    open: Option<Open>,
    /// The last thing returned came out of `open.records`.
    is_mid_batch: bool,
}

/// The batches that records are being taken from.
#[derive(Debug)]
struct Open {
    partition: TopicPartition,
    serial: Serial,
    batches: FetchedBatches,
    /// What is left of its current batch.
    records: Records,
    damage: Option<Damage>,
}

enum Step {
    Return(Result<Event, ConsumeError>),
    Again,
    Wait,
}

impl Reader {
    #[inline]
    pub fn poll_record(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Record, ConsumeError>> {
        if self.is_mid_batch
            && !shared.has_news()
            && let Some(open) = &mut self.open
            && let Some(record) = Record::take(&open.partition, &mut open.records)
        {
            shared.hand_out(record.offset());
            return Poll::Ready(Ok(record));
        }
        let batch = ready!(self.poll_batch(shared, cx, 1))?;
        Poll::Ready(Ok(batch.into_iter().next().expect("no batch is empty")))
    }

    pub fn poll_batch(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<Batch, ConsumeError>> {
        loop {
            match ready!(self.poll_event(shared, cx, most))? {
                Event::Records(batch) => return Poll::Ready(Ok(batch)),
                Event::Reset(error) => tracing::warn!(%error, "the consumer chose a new position"),
                Event::Delayed(error) => tracing::warn!(%error, "the consumer keeps trying"),
                Event::Lost(partitions) => {
                    tracing::warn!(count = partitions.len(), "the consumer lost its partitions")
                }
                _ => {}
            }
        }
    }

    pub fn poll_event(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<Event, ConsumeError>> {
        // A full buffer must not keep heartbeats off a runtime with one thread.
        let budget = ready!(coop::poll_proceed(cx));
        self.is_mid_batch = false;
        loop {
            if let Some(open) = &mut self.open {
                open.refill(shared);
            }
            let mut state = shared.lock_for_news();
            let had_room = state.has_room(&shared.config);
            state.in_hand = None;
            let acknowledged = state.inbox.begin_poll(Instant::now());
            let step = self.step(&mut state, most);
            let was_reset = matches!(step, Step::Return(Ok(Event::Reset(_))));
            if acknowledged || was_reset || (!had_room && state.has_room(&shared.config)) {
                shared.wake_tasks();
            }
            match step {
                Step::Again => {}
                Step::Return(result) => {
                    budget.made_progress();
                    return Poll::Ready(result);
                }
                Step::Wait => {
                    state.inbox.waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            }
        }
    }

    fn step(&mut self, state: &mut State, most: usize) -> Step {
        if let Some(notice) = state.inbox.pop_notice() {
            return Step::Return(notice);
        }
        if let Some(open) = &mut self.open {
            if let Some(batch) = open.take(state, most) {
                self.is_mid_batch = true;
                return Step::Return(Ok(Event::Records(batch)));
            }
            if let Some(error) = self.open.take().and_then(|open| open.close(state)) {
                return Step::Return(Err(error));
            }
        }
        match state.inbox.pop_entry() {
            Some(entry) => self.open_entry(entry, state),
            None => Step::Wait,
        }
    }

    fn open_entry(&mut self, entry: InboxEntry, state: &mut State) -> Step {
        let (partition, serial) = (entry.partition, entry.serial);
        let Some(cursor) = state.readable(&partition, serial) else {
            return Step::Again;
        };
        Step::Return(match entry.item {
            Item::End(offset) => Ok(Event::End { partition, offset }),
            Item::Failure(error) => Err(*error),
            Item::Reset(error, to) => {
                cursor.seek(to);
                Ok(Event::Reset(*error))
            }
            Item::Records(batches) => {
                self.open = Some(Open {
                    partition,
                    serial,
                    batches,
                    records: Records::default(),
                    damage: None,
                });
                return Step::Again;
            }
        })
    }
}

impl Open {
    /// Checks and decompresses the next batch, which is too slow to do under the lock.
    fn refill(&mut self, shared: &Shared) {
        if self.records.is_empty() && self.damage.is_none() {
            let limits = &shared.client.config().limits;
            match self.batches.next_records(shared.config.check_crcs, limits) {
                Ok(records) => self.records = records,
                Err(damage) => self.damage = Some(damage),
            }
        }
    }

    fn take(&mut self, state: &mut State, most: usize) -> Option<Batch> {
        if self.records.is_empty() {
            return None;
        }
        let cursor = state.readable(&self.partition, self.serial)?;
        let from = cursor.position()?;
        let records = self.records.split_to(most);
        let Position { offset: end, epoch } = self.batches.position();
        let offset = self.records.iter().next().map_or(end, |next| next.offset);
        cursor.delivered_to(Position { offset, epoch });
        state.in_hand = Some(InHand {
            partition: self.partition.clone(),
            serial: self.serial,
            from,
            epoch,
        });
        let partition = self.partition.clone();
        Some(Batch { partition, records })
    }

    /// Moves past any hidden batches at the end of the fetched ones, or stops at a damaged one.
    fn close(self, state: &mut State) -> Option<ConsumeError> {
        let cursor = state.readable(&self.partition, self.serial)?;
        let position = self.batches.position();
        cursor.delivered_to(position);
        let damage = self.damage?;
        cursor.rewind();
        cursor.halt();
        Some(damage.into_error(self.partition, position.offset))
    }
}
