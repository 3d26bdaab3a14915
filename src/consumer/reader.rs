//! The application's end of the inbox. A position moves only in the step that returns the
//! records, which is what makes receiving cancel-safe.

use std::task::{Context, Poll, ready};

use tokio::task::coop;
use tokio::time::Instant;

use super::partition::Position;
use super::state::{InHand, InboxEntry, Item, Shared, State};
use super::{Batch, ConsumeError, Event, Record, Start, TopicPartition};
use crate::config::ConsumerConfig;

/// `None` is the end of a partition's stream.
type Received<T> = Option<Result<T, ConsumeError>>;

/// Reads for the consumer itself, or for one partition's stream.
#[derive(Debug, Default)]
pub(super) struct Reader {
    stream: Option<(TopicPartition, u64)>,
    /// The entry that records are being taken from.
    open: Option<InboxEntry>,
    /// The last thing returned came out of its current batch, and the next needs no bookkeeping.
    is_mid_batch: bool,
}

enum Step {
    Return(Received<Event>),
    Again,
    Wait,
}

impl Reader {
    pub fn of_stream(partition: TopicPartition, number: u64) -> Self {
        Self {
            stream: Some((partition, number)),
            ..Self::default()
        }
    }

    #[inline]
    pub fn poll_record(&mut self, shared: &Shared, cx: &mut Context<'_>) -> Poll<Received<Record>> {
        if self.is_mid_batch
            && !shared.has_news()
            && let Some(open) = &mut self.open
            && let Item::Records(unread) = &mut open.item
            && let Some(record) =
                Record::take(&open.partition, open.serial.era, &mut unread.records)
        {
            shared.hand_out(record.offset());
            return Poll::Ready(Some(Ok(record)));
        }
        let received = ready!(self.poll_batch(shared, cx, 1));
        Poll::Ready(received.map(|it| it.map(Record::alone_in)))
    }

    pub fn poll_batch(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Received<Batch>> {
        loop {
            match ready!(self.poll_event(shared, cx, most)?) {
                None => return Poll::Ready(None),
                Some(Event::Records(batch)) => return Poll::Ready(Some(Ok(batch))),
                Some(Event::Reset(error)) if self.stream.is_none() => {
                    tracing::warn!(%error, "the consumer chose a new position")
                }
                Some(Event::Delayed(error)) => tracing::warn!(%error, "the consumer keeps trying"),
                Some(Event::Lost(partitions)) => {
                    tracing::warn!(count = partitions.len(), "the consumer lost its partitions")
                }
                Some(_) => {}
            }
        }
    }

    pub fn poll_event(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Received<Event>> {
        // A full buffer must not keep heartbeats off a runtime with one thread.
        let budget = ready!(coop::poll_proceed(cx));
        self.is_mid_batch = false;
        loop {
            if let Some(Item::Records(unread)) = self.open.as_mut().map(|it| &mut it.item) {
                // This checks and decompresses, which is too slow to do under the lock.
                unread.refill(shared.config.check_crcs, &shared.client.config().limits);
            }
            let mut state = match self.stream {
                Some(_) => shared.lock(),
                None => shared.lock_for_news(),
            };
            let had_room = self.has_room(&state, &shared.config);
            let (is_awaited, step) = match self.stream {
                Some(_) => self.step_stream(&mut state, &shared.config, most),
                None => self.step(&mut state, &shared.config, most),
            };
            match (&step, &self.stream) {
                (Step::Wait, Some((partition, _))) => state.inbox.aside.wait(partition, cx.waker()),
                (Step::Wait, None) => state.inbox.waker = Some(cx.waker().clone()),
                _ => {}
            }
            let was_reset = matches!(step, Step::Return(Some(Ok(Event::Reset(_)))));
            if is_awaited || was_reset || (!had_room && self.has_room(&state, &shared.config)) {
                shared.wake_tasks();
            }
            match step {
                Step::Again => {}
                Step::Return(result) => {
                    budget.made_progress();
                    return Poll::Ready(result);
                }
                Step::Wait => return Poll::Pending,
            }
        }
    }

    fn has_room(&self, state: &State, config: &ConsumerConfig) -> bool {
        match &self.stream {
            Some((partition, _)) => state.stream_has_room(partition, config),
            None => state.has_room(config),
        }
    }

    /// Also says whether the group was waiting for this call.
    fn step(&mut self, state: &mut State, config: &ConsumerConfig, most: usize) -> (bool, Step) {
        state.in_hand = None;
        let is_awaited = state.inbox.begin_poll(Instant::now());
        if let Some(notice) = state.inbox.pop_notice() {
            return (is_awaited, Step::Return(Some(notice)));
        }
        let (is_new, entry) = (self.open.is_none(), self.open.take());
        let step = match entry.or_else(|| state.inbox.pop_entry()) {
            Some(entry) if state.is_held_back(&entry.partition) => {
                state.set_aside(entry, config);
                Step::Again
            }
            Some(entry) => self.read(entry, is_new, state, config, most),
            None => Step::Wait,
        };
        (is_awaited, step)
    }

    fn step_stream(
        &mut self,
        state: &mut State,
        config: &ConsumerConfig,
        most: usize,
    ) -> (bool, Step) {
        let (partition, number) = self.stream.as_ref().expect("this reader is a stream's");
        let cursor = state.cursors.get_mut(partition);
        let Some(cursor) = cursor.filter(|it| it.stream == Some(*number)) else {
            return (false, Step::Return(None));
        };
        let was_busy = cursor.stream_holds_from.take().is_some();
        if cursor.is_revoked() {
            return (was_busy, Step::Return(None));
        }
        if state.is_held_back(partition) {
            return (false, Step::Wait);
        }
        let (is_new, entry) = (self.open.is_none(), self.open.take());
        match entry.or_else(|| state.inbox.aside.pop(partition)) {
            Some(entry) => (false, self.read(entry, is_new, state, config, most)),
            None => (false, Step::Wait),
        }
    }

    /// An entry that `is_new` has yet to have its first batch checked.
    fn read(
        &mut self,
        mut entry: InboxEntry,
        is_new: bool,
        state: &mut State,
        config: &ConsumerConfig,
        most: usize,
    ) -> Step {
        let (partition, serial, most_runs) =
            (entry.partition.clone(), entry.serial, state.most_runs());
        let Some(cursor) = state.readable(&partition, serial) else {
            return Step::Again;
        };
        let unread = match entry.item {
            Item::End(offset) => return Step::Return(Some(Ok(Event::End { partition, offset }))),
            Item::Failure(error) => return Step::Return(Some(Err(*error))),
            Item::Reset(error, to) => {
                // An abort can't bring back records that the log has lost.
                let is_kept =
                    |from: &Position| matches!(to, Start::Offset(end) if from.offset < end);
                cursor.uncommitted = cursor.uncommitted.filter(is_kept);
                // Records before a truncation that are not done have to come again too.
                cursor.seek(match (to, cursor.done.first_unfinished()) {
                    (Start::Offset(end), Some(first)) => Start::Offset(end.min(first)),
                    _ => to,
                });
                if self.stream.is_some() {
                    state.inbox.announce_reset((*error).clone());
                }
                return Step::Return(Some(Ok(Event::Reset(*error))));
            }
            Item::Records(_) if is_new => {
                self.open = Some(entry);
                return Step::Again;
            }
            Item::Records(ref mut unread) => unread,
        };
        let Position { offset: end, epoch } = unread.batches.position();
        let Some(from) = cursor.position().filter(|_| !unread.records.is_empty()) else {
            // It moves past any hidden batches at the end, or stops at a damaged one.
            cursor.delivered_to(unread.batches.position());
            return unread.damage.take().map_or(Step::Again, |damage| {
                cursor.rewind();
                cursor.halt();
                Step::Return(Some(Err(damage.into_error(partition, end))))
            });
        };
        let records = unread.records.split_to(most);
        let offset = unread.records.iter().next().map_or(end, |next| next.offset);
        cursor.received_to(Position { offset, epoch });
        if !config.enable_auto_offset_store {
            match records.iter().next().map(|first| first.offset..offset) {
                // Only compaction and transactions leave gaps.
                Some(all) if all.end - all.start == records.len() as i64 => {
                    cursor.done.receive(all, most_runs)
                }
                _ => (records.iter())
                    .for_each(|it| cursor.done.receive(it.offset..it.offset + 1, most_runs)),
            }
        }
        if self.stream.is_some() {
            cursor.stream_holds_from = Some(from);
        } else {
            self.is_mid_batch = config.enable_auto_offset_store;
            state.in_hand = Some(InHand {
                partition: partition.clone(),
                serial,
                from,
                epoch,
            });
        }
        state.stats.records += records.len() as u64;
        self.open = Some(entry);
        Step::Return(Some(Ok(Event::Records(Batch {
            partition,
            era: serial.era,
            records,
        }))))
    }
}
