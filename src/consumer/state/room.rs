//! Which partitions there is room to fetch for.

use super::{Cursor, InboxEntry, State};
use crate::config::ConsumerConfig;
use crate::consumer::TopicPartition;

impl State {
    /// Whether another round of fetches may start. It may bring half of `fetch.buffer.bytes`, so
    /// the other half is the most that may be waiting. A few partitions need less to stay ahead.
    pub fn has_room(&self, config: &ConsumerConfig) -> bool {
        let all = two_rounds(config).saturating_mul(self.cursors.len());
        self.inbox.buffered() <= all.min(config.fetch_buffer_bytes / 2)
    }

    pub fn stream_has_room(&self, partition: &TopicPartition, config: &ConsumerConfig) -> bool {
        (self.inbox.aside).has_room(partition, two_rounds(config), config.fetch_buffer_bytes / 2)
    }

    pub fn may_fetch(
        &self,
        partition: &TopicPartition,
        cursor: &Cursor,
        config: &ConsumerConfig,
    ) -> bool {
        let has_room = match cursor.stream {
            Some(_) => self.stream_has_room(partition, config),
            None => self.has_room(config),
        };
        has_room && !cursor.is_paused() && !cursor.done.is_full(self.most_runs())
    }

    /// The partitions that this broker leads and no fetch asks it about, with whether a follower is asked.
    pub fn unfetched(&self, broker: i32, config: &ConsumerConfig) -> Vec<(TopicPartition, bool)> {
        let unfetched = self.cursors_at(broker).filter_map(|(partition, cursor)| {
            cursor
                .position()
                .and(cursor.route())
                .filter(|it| it.leader == broker)?;
            let is_fetched = cursor.due().is_some() && self.may_fetch(partition, cursor, config);
            (!is_fetched || cursor.source.broker(broker) != broker)
                .then(|| (partition.clone(), is_fetched))
        });
        unfetched.collect()
    }

    /// Whether a pause keeps the partition's entries from the application. The news that it has
    /// lost its position is not kept.
    pub fn is_held_back(&self, partition: &TopicPartition) -> bool {
        (self.cursors.get(partition)).is_some_and(|it| it.is_paused() && it.position().is_some())
    }

    /// Keeps an entry of a paused partition. Past the limit, its records will be fetched again.
    pub fn set_aside(&mut self, entry: InboxEntry, config: &ConsumerConfig) {
        let is_full = self.inbox.aside.bytes >= config.fetch_buffer_bytes / 2;
        match self.readable(&entry.partition, entry.serial) {
            Some(cursor) if is_full => {
                cursor.rewind();
                self.inbox.aside.take(&entry.partition);
            }
            Some(_) => self.inbox.aside.push(entry),
            None => {}
        }
    }
}

fn two_rounds(config: &ConsumerConfig) -> usize {
    config.max_partition_fetch_bytes.saturating_mul(2)
}
