//! Everything that waits for the application, in the order it will get it.

use std::collections::VecDeque;
use std::task::Waker;

use tokio::time::Instant;

use super::aside::Aside;
use super::{Cursor, Serial};
use crate::consumer::fetched::Unread;
use crate::consumer::{ConsumeError, Event, Start, TopicPartition};

/// Something for one partition, which keeps its place among that partition's records.
#[derive(Debug)]
pub(crate) struct InboxEntry {
    pub partition: TopicPartition,
    pub serial: Serial,
    pub item: Item,
    /// The bytes that are freed once the application is past this entry.
    pub(super) weight: usize,
    /// Its place in line, which it gets back after a pause.
    number: u64,
}

#[derive(Debug)]
pub(crate) enum Item {
    Records(Box<Unread>),
    End(i64),
    /// The position is no good, and this is where to go instead.
    Reset(Box<ConsumeError>, Start),
    Failure(Box<ConsumeError>),
}

impl Item {
    /// A reset if there is a place `to` go on from, and else a failure.
    pub fn reset(error: ConsumeError, to: Option<Start>) -> Self {
        match to {
            Some(to) => Self::Reset(Box::new(error), to),
            None => Self::Failure(Box::new(error)),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    /// Changes to the assignment, which overtake records.
    changes: VecDeque<Event>,
    /// Only the latest of each is kept, because whatever still goes wrong is reported again.
    failure: Option<ConsumeError>,
    delay: Option<ConsumeError>,
    entries: VecDeque<InboxEntry>,
    pub aside: Aside,
    pushed: u64,
    buffered: usize,
    /// The weight of the entry that the application took last.
    opened: usize,
    /// `Revoked` and `Lost` events among `changes`.
    unseen_releases: usize,
    poll_expected: bool,
    lost: bool,
    pub last_poll: Instant,
    pub waker: Option<Waker>,
}

impl Inbox {
    pub fn new(now: Instant) -> Self {
        Self {
            changes: VecDeque::new(),
            failure: None,
            delay: None,
            entries: VecDeque::new(),
            aside: Aside::default(),
            pushed: 0,
            buffered: 0,
            opened: 0,
            unseen_releases: 0,
            poll_expected: false,
            lost: false,
            last_poll: now,
            waker: None,
        }
    }

    pub fn buffered(&self) -> usize {
        self.buffered
    }

    pub fn push(&mut self, partition: &TopicPartition, cursor: &Cursor, item: Item) {
        self.pushed += 1;
        let entry = InboxEntry {
            partition: partition.clone(),
            serial: cursor.serial(),
            item,
            weight: 0,
            number: self.pushed,
        };
        if cursor.stream.is_some() {
            return self.aside.push(entry);
        }
        self.entries.push_back(entry);
        self.charge(size_of::<InboxEntry>());
    }

    /// Puts what was set aside during a pause back in line.
    pub fn restore(&mut self, partition: &TopicPartition) {
        let entries = self.aside.take(partition);
        if !entries.is_empty() {
            self.buffered += entries.iter().map(|it| it.weight).sum::<usize>();
            self.entries.extend(entries);
            self.entries.make_contiguous().sort_by_key(|it| it.number);
        }
    }

    pub fn holds(&self, partition: &TopicPartition, serial: Serial) -> bool {
        let mut entries = self.entries.iter().chain(self.aside.entries(partition));
        entries.any(|it| it.serial == serial && it.partition == *partition)
    }

    /// Counts `bytes` as held until the application is past the newest entry.
    pub fn charge(&mut self, bytes: usize) {
        if let Some(entry) = self.entries.back_mut() {
            entry.weight += bytes;
            self.buffered += bytes;
        }
    }

    pub fn fail(&mut self, error: ConsumeError) {
        self.failure = Some(error);
    }

    pub fn delay(&mut self, error: ConsumeError) {
        self.delay = Some(error);
    }

    pub fn announce_assigned(&mut self, partitions: Vec<TopicPartition>) {
        match self.changes.back_mut() {
            Some(Event::Assigned(earlier)) => earlier.extend(partitions),
            _ => self.changes.push_back(Event::Assigned(partitions)),
        }
    }

    /// Tells the consumer's own reader what a stream's has met.
    pub fn announce_reset(&mut self, error: ConsumeError) {
        self.changes.push_back(Event::Reset(error));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Queues a `Revoked` or a `Lost`. The poll after the one that returns it acknowledges it.
    pub fn announce_release(&mut self, event: Event) {
        self.changes.push_back(event);
        self.unseen_releases += 1;
        self.expect_poll();
    }

    /// Queues the `Lost` of a member that has dropped out of its group.
    pub fn announce_loss(&mut self, partitions: Vec<TopicPartition>) {
        self.lost = true;
        self.announce_release(Event::Lost(partitions));
    }

    pub fn expect_poll(&mut self) {
        self.poll_expected = true;
    }

    pub fn is_acknowledged(&self) -> bool {
        !self.poll_expected
    }

    /// Whether the application may still believe that it holds partitions which it has lost.
    pub fn has_unacknowledged_loss(&self) -> bool {
        self.lost
    }

    /// Notes a receiving call. True if the group was waiting for it.
    pub fn begin_poll(&mut self, now: Instant) -> bool {
        self.last_poll = now;
        let acknowledges = self.poll_expected && self.unseen_releases == 0;
        if acknowledges {
            (self.poll_expected, self.lost) = (false, false);
        }
        acknowledges
    }

    pub fn pop_notice(&mut self) -> Option<Result<Event, ConsumeError>> {
        if let Some(event) = self.changes.pop_front() {
            if matches!(event, Event::Revoked(_) | Event::Lost(_)) {
                self.unseen_releases -= 1;
            }
            return Some(Ok(event));
        }
        let failure = self.failure.take().map(Err);
        failure.or_else(|| self.delay.take().map(Event::Delayed).map(Ok))
    }

    /// Takes the next entry, which means that the one before it is done with.
    pub fn pop_entry(&mut self) -> Option<InboxEntry> {
        let entry = self.entries.pop_front();
        self.buffered -= self.opened;
        self.opened = entry.as_ref().map_or(0, |entry| entry.weight);
        entry
    }
}
