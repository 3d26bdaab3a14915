//! What a consumer has done so far, as a snapshot and as metrics.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use tokio::time::sleep;

use super::TopicPartition;
use super::state::Shared;
use crate::panics::catch;

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// A consumer's counts since it was made, and its partitions as they are now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Records that the application has received.
    pub records: u64,
    /// Fetches that were answered.
    pub fetches: u64,
    /// The size of their replies.
    pub fetched_bytes: u64,
    /// The time that they took, with the broker's wait for records.
    pub fetch_time: Duration,
    /// The pauses that brokers have imposed for a quota.
    pub throttle_time: Duration,
    /// Commits that succeeded.
    pub commits: u64,
    /// The times that the group has given partitions or taken some away.
    pub assignment_changes: u64,
    /// Bytes that wait for the application.
    pub buffered_bytes: usize,
    /// The partitions held, sorted.
    pub partitions: Vec<PartitionStats>,
}

/// One partition that a consumer holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionStats {
    /// Which one.
    pub partition: TopicPartition,
    /// The offset of the next record to be received, once it is known.
    pub position: Option<i64>,
    /// How far that is behind the partition's end.
    pub lag: Option<i64>,
    /// The broker that its records come from.
    pub broker: Option<i32>,
    /// Whether it is paused.
    pub is_paused: bool,
}

impl ConsumerStats {
    /// The sum of the lags that are known.
    pub fn lag(&self) -> i64 {
        let lags = self.partitions.iter().filter_map(|it| it.lag);
        lags.fold(0, i64::saturating_add)
    }

    pub(super) fn of(shared: &Shared) -> Self {
        let state = shared.lock();
        let partitions = state
            .cursors
            .iter()
            .map(|(partition, cursor)| PartitionStats {
                partition: partition.clone(),
                position: cursor.position().map(|it| it.offset),
                lag: cursor.lag(),
                broker: cursor.route().map(|it| cursor.source.broker(it.leader)),
                is_paused: cursor.is_paused(),
            });
        Self {
            records: state.stats.records + shared.count_handed_out(),
            buffered_bytes: state.inbox.buffered() + state.inbox.aside.bytes,
            partitions: partitions.collect(),
            ..state.stats.clone()
        }
    }
}

/// Only changes are published, so that the consumers of a group add up.
struct Published {
    shared: Arc<Shared>,
    last: ConsumerStats,
}

pub(super) async fn publish(shared: Arc<Shared>) {
    let last = ConsumerStats::default();
    let mut published = Published { shared, last };
    loop {
        sleep(PUBLISH_EVERY).await;
        published.update(ConsumerStats::of(&published.shared));
    }
}

impl Published {
    fn update(&mut self, now: ConsumerStats) {
        let before = std::mem::replace(&mut self.last, now);
        let group = self.shared.config.group_id.clone().unwrap_or_default();
        let (labels, now) = ([("group", group)], &self.last);
        let count = |name: &'static str, read: fn(&ConsumerStats) -> u64| {
            counter!(name, &labels).increment(read(now).saturating_sub(read(&before)));
        };
        let level = |name: &'static str, read: fn(&ConsumerStats) -> f64| {
            gauge!(name, &labels).increment(read(now) - read(&before));
        };
        let _ = catch("the metrics recorder", || {
            count("redial_consumer_records_total", |it| it.records);
            count("redial_consumer_fetches_total", |it| it.fetches);
            count("redial_consumer_fetched_bytes_total", |it| it.fetched_bytes);
            count("redial_consumer_fetch_milliseconds_total", |it| {
                it.fetch_time.as_millis() as u64
            });
            count("redial_consumer_throttle_milliseconds_total", |it| {
                it.throttle_time.as_millis() as u64
            });
            count("redial_consumer_commits_total", |it| it.commits);
            count("redial_consumer_assignment_changes_total", |it| {
                it.assignment_changes
            });
            level("redial_consumer_lag", |it| it.lag() as f64);
            level("redial_consumer_partitions", |it| {
                it.partitions.len() as f64
            });
            level("redial_consumer_buffered_bytes", |it| {
                it.buffered_bytes as f64
            });
        });
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let mut last = ConsumerStats::of(&self.shared);
        (last.buffered_bytes, last.partitions) = (0, Vec::new());
        self.update(last);
    }
}
