//! What was fetched for partitions that are paused or have a stream, out of the others' way.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use super::{InboxEntry, Item};
use crate::consumer::TopicPartition;

#[derive(Debug, Default)]
pub(crate) struct Aside {
    queues: BTreeMap<TopicPartition, Queue>,
    pub bytes: usize,
}

#[derive(Debug, Default)]
struct Queue {
    entries: VecDeque<InboxEntry>,
    bytes: usize,
    /// Of a stream that waits.
    waker: Option<Waker>,
}

impl Aside {
    /// Copies the records, which would otherwise keep the whole of their reply alive.
    pub fn push(&mut self, mut entry: InboxEntry) {
        entry.weight = size_of::<InboxEntry>();
        if let Item::Records(unread) = &mut entry.item {
            entry.weight += unread.detach();
        }
        let queue = self.queues.entry(entry.partition.clone()).or_default();
        self.bytes += entry.weight;
        queue.bytes += entry.weight;
        queue.entries.push_back(entry);
        queue.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn pop(&mut self, partition: &TopicPartition) -> Option<InboxEntry> {
        let queue = self.queues.get_mut(partition)?;
        let entry = queue.entries.pop_front()?;
        self.bytes -= entry.weight;
        queue.bytes -= entry.weight;
        Some(entry)
    }

    /// Gives all that the partition has here, and has its stream look again.
    pub fn take(&mut self, partition: &TopicPartition) -> VecDeque<InboxEntry> {
        let queue = self.queues.remove(partition).unwrap_or_default();
        self.bytes -= queue.bytes;
        queue.waker.into_iter().for_each(Waker::wake);
        queue.entries
    }

    pub fn entries(&self, partition: &TopicPartition) -> impl Iterator<Item = &InboxEntry> {
        self.queues
            .get(partition)
            .into_iter()
            .flat_map(|it| &it.entries)
    }

    pub fn wait(&mut self, partition: &TopicPartition, waker: &Waker) {
        self.queues.entry(partition.clone()).or_default().waker = Some(waker.clone());
    }

    pub fn wake(&mut self, partition: &TopicPartition) {
        let waker = self
            .queues
            .get_mut(partition)
            .and_then(|it| it.waker.take());
        waker.into_iter().for_each(Waker::wake);
    }

    /// Whether a stream's partition may be fetched. One that waits always may, so that slow ones can't starve it.
    pub fn has_room(&self, partition: &TopicPartition, each: usize, in_all: usize) -> bool {
        let queue = self.queues.get(partition);
        queue.is_some_and(|it| it.waker.is_some() && it.entries.is_empty())
            || (self.bytes < in_all && queue.is_none_or(|it| it.bytes < each))
    }
}
