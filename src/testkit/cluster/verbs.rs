//! What a test can do to topics, logs and groups, and ask of them.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::group::Committed;
use super::log::Log;
use super::sequences::Sequences;
use super::topic::Partition;
use super::{Broker, Cluster};
use crate::config::{Compression, Limits};
use crate::wire::records::{Batch, BatchBuilder, BatchHeader, Record};

/// A record in a fake broker's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key, or `None` for null.
    pub key: Option<Bytes>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// Names and values, in order.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl StoredRecord {
    fn new(record: Record<'_>, buffer: &Bytes) -> Self {
        let share = |bytes| buffer.slice_ref(bytes);
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(share),
            value: record.value.map(share),
            headers: record
                .headers()
                .map(|(name, value)| (share(name), value.map(share)))
                .collect(),
        }
    }
}

/// Topics and leaders.
impl Cluster {
    /// Creates a topic with up to three replicas. Leaders go round the brokers, from the first.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: usize) {
        assert!(
            !self.shared.lock().topics.exists(name),
            "the topic {name} exists already"
        );
        self.shared
            .change(|state| state.create_topic(name, partitions));
    }

    /// Adds partitions until the topic has this many.
    #[track_caller]
    pub fn grow_topic(&self, name: &str, partitions: usize) {
        assert!(
            self.shared.lock().topics.exists(name),
            "the cluster has no topic {name}"
        );
        self.shared
            .change(|state| state.create_topic(name, partitions));
    }

    /// Deletes a topic, and the offsets that groups have committed for it. If it is created again,
    /// it has another id, and its leader epochs and producers' sequences start afresh.
    #[track_caller]
    pub fn delete_topic(&self, name: &str) {
        assert!(
            self.shared.lock().topics.exists(name),
            "the cluster has no topic {name}"
        );
        self.shared.change(|state| state.delete_topic(name));
    }

    /// Lets Metadata requests create topics with this many partitions. Zero, the default, doesn't.
    pub fn auto_create_topics(&self, partitions: usize) {
        self.shared.lock().auto_create = partitions;
    }

    /// Answers with `error`, such as a denial, wherever the topic is named. `None` ends that.
    pub fn fail_topic(&self, name: &str, error: Option<ResponseError>) {
        self.shared.change(|state| match error {
            Some(error) => state.topics.failures.insert(name.to_owned(), error),
            None => state.topics.failures.remove(name),
        });
    }

    /// Sets `message.max.bytes`, which starts at Kafka's 1,048,588.
    pub fn set_max_message_bytes(&self, bytes: usize) {
        self.shared.lock().max_message_bytes = bytes;
    }

    /// The broker that leads a partition.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> Option<Broker> {
        let leader = self.with_partition(topic, partition, |partition| partition.leader);
        leader.map(|id| self.broker(id))
    }

    /// Makes `broker` the leader, in a new epoch.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        let leader = self.broker(broker).id();
        self.with_partition(topic, partition, |partition| partition.lead(Some(leader)));
    }

    /// Leaves a partition without a leader, until it is given one or a broker starts or stops.
    #[track_caller]
    pub fn remove_leader(&self, topic: &str, partition: i32) {
        self.with_partition(topic, partition, |partition| partition.lead(None));
    }

    #[track_caller]
    fn with_partition<T>(
        &self,
        topic: &str,
        index: i32,
        action: impl FnOnce(&mut Partition) -> T,
    ) -> T {
        match self
            .shared
            .change(|state| state.topics.partition_mut(topic, index).map(action))
        {
            Some(result) => result,
            None => panic!("the cluster has no partition {index} of {topic}"),
        }
    }
}

/// Records.
impl Cluster {
    /// Appends one batch without keys, and gives its first offset. Timestamps equal offsets.
    #[track_caller]
    pub fn append(
        &self,
        topic: &str,
        partition: i32,
        values: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> i64 {
        let values: Vec<_> = values.into_iter().collect();
        self.with_partition(topic, partition, |Partition { log, .. }| {
            if values.is_empty() {
                return log.end();
            }
            let mut builder = BatchBuilder::new();
            for (timestamp, value) in (log.end()..).zip(&values) {
                builder.push(timestamp, None, Some(value.as_ref()), []);
            }
            log.append(
                builder
                    .finish(Compression::None)
                    .expect("only a codec can fail"),
            )
        })
    }

    /// Appends any batch unchecked, and gives its offset. It may have gaps or a bad CRC.
    /// Transactional batches and their markers count for `read_committed`.
    #[track_caller]
    pub fn append_batch(&self, topic: &str, partition: i32, batch: Batch) -> i64 {
        self.with_partition(topic, partition, |partition| partition.log.append(batch))
    }

    /// The batches of a partition, as they are stored.
    #[track_caller]
    pub fn batches(&self, topic: &str, partition: i32) -> Vec<Batch> {
        self.with_partition(topic, partition, |partition| {
            partition.log.batches().to_vec()
        })
    }

    /// The records of a partition, aborted ones included, but no markers.
    ///
    /// # Panics
    ///
    /// If a batch can't be read.
    #[track_caller]
    pub fn records(&self, topic: &str, partition: i32) -> Vec<StoredRecord> {
        self.records_where(topic, partition, |_, _| true)
    }

    /// Those of the [`records`](Self::records) that a `read_committed` consumer gets.
    #[track_caller]
    pub fn committed_records(&self, topic: &str, partition: i32) -> Vec<StoredRecord> {
        self.shared.abort_overdue_transactions();
        self.records_where(topic, partition, Log::is_committed)
    }

    #[track_caller]
    fn records_where(
        &self,
        topic: &str,
        partition: i32,
        is_wanted: fn(&Log, &BatchHeader) -> bool,
    ) -> Vec<StoredRecord> {
        let (start, batches) =
            self.with_partition(topic, partition, |Partition { log, .. }| {
                let mut batches = log.batches().to_vec();
                batches.retain(|it| !it.header().is_control && is_wanted(log, it.header()));
                (log.start(), batches)
            });
        let mut stored = Vec::new();
        for batch in batches {
            let mut records = batch.records(&Limits::default()).expect("a readable batch");
            records.skip_to(start);
            stored.extend(
                records
                    .iter()
                    .map(|record| StoredRecord::new(record, records.bytes())),
            );
        }
        stored
    }

    /// The values of the [`records`](Self::records). A null one is empty.
    #[track_caller]
    pub fn values(&self, topic: &str, partition: i32) -> Vec<Bytes> {
        let records = self.records(topic, partition).into_iter();
        records
            .map(|record| record.value.unwrap_or_default())
            .collect()
    }

    /// Deletes the records before an offset, as retention does.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.with_partition(topic, partition, |partition| {
            partition.log.delete_before(before)
        });
    }

    /// Loses the batch that holds `offset` and all later ones, and starts a new leader epoch, as an
    /// unclean election does.
    #[track_caller]
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.with_partition(topic, partition, |partition| {
            partition.log.truncate(offset);
            partition.log.start_epoch();
        });
    }

    /// Lets the brokers keep this many fetch sessions in all. At first they decline every one.
    pub fn allow_fetch_sessions(&self, count: usize) {
        self.shared.lock().sessions.capacity = count;
    }

    /// Has leaders send consumers whose `client.rack` is `rack` to this broker, while it is in the cluster.
    pub fn set_rack(&self, broker: i32, rack: &str) {
        self.shared
            .change(|state| state.racks.insert(rack.to_owned(), broker));
    }

    /// Forgets every producer's sequences, as when their ids expire.
    pub fn forget_producers(&self) {
        for partition in self.shared.lock().topics.partitions_mut() {
            partition.log.sequences = Sequences::default();
        }
    }
}

/// Groups.
impl Cluster {
    /// The coordinator of a group: at first, the running broker with the lowest id.
    pub fn coordinator(&self, group: &str) -> Option<Broker> {
        let coordinator = self.shared.lock().group(group).coordinator();
        coordinator.map(|id| self.broker(id))
    }

    /// Makes `broker` the coordinator. The group keeps its members and offsets.
    #[track_caller]
    pub fn move_coordinator(&self, group: &str, broker: i32) {
        let coordinator = Some(self.broker(broker).id());
        self.shared
            .change(|state| state.group(group).move_to(coordinator, Instant::now()));
    }

    /// Sets `group.consumer.heartbeat.interval.ms` and `group.consumer.session.timeout.ms`, which
    /// start at Kafka's 5 s and 45 s. Under `group.protocol=consumer` the broker chooses both.
    pub fn set_consumer_group_timing(&self, heartbeat_interval: Duration, session: Duration) {
        self.shared.lock().consumer_group_timing = (heartbeat_interval, session);
    }

    /// The offset that a group has committed.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let mut state = self.shared.lock();
        Some(
            state
                .group(group)
                .offsets
                .get(topic)?
                .get(&partition)?
                .offset,
        )
    }

    /// Commits an offset for a group.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let committed = Committed {
            offset,
            ..Committed::NONE
        };
        self.shared
            .lock()
            .group(group)
            .commit(topic, partition, committed);
    }

    /// The ids of a group's members, the longest-standing first.
    pub fn members(&self, group: &str) -> Vec<String> {
        self.shared.lock().group(group).member_ids()
    }

    /// How many rebalances a group has completed. Under `group.protocol=consumer` it is the group
    /// epoch, which counts the changes of members, subscriptions and topics.
    pub fn generation(&self, group: &str) -> i32 {
        self.shared.lock().group(group).generation()
    }
}

/// Transactions.
impl Cluster {
    /// The coordinator of a `transactional.id`: at first, the running broker with the lowest id.
    pub fn transaction_coordinator(&self, id: &str) -> Option<Broker> {
        let coordinator = self.shared.lock().transactional_id(id).coordinator;
        coordinator.map(|id| self.broker(id))
    }

    /// Makes `broker` the coordinator of a `transactional.id`. An open transaction stays open.
    #[track_caller]
    pub fn move_transaction_coordinator(&self, id: &str, broker: i32) {
        let coordinator = Some(self.broker(broker).id());
        self.shared.lock().transactional_id(id).coordinator = coordinator;
    }
}
