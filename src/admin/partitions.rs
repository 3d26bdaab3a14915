//! What only a partition's leader knows or does: its offsets, and deleting its records.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest, TopicName};

use super::dispatch::{Effect, Route};
use super::error::check;
use super::{Admin, AdminError, Results, text};
use crate::consumer::TopicPartition;

/// What ListOffsets takes in place of a time.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NO_REPLICA: i32 = -1;

/// Partitions.
impl Admin {
    /// The offset of each partition's oldest record.
    pub async fn start_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition, i64> {
        self.list_offsets(BTreeSet::from_iter(partitions), EARLIEST)
            .await
    }

    /// The offset after each partition's newest replicated record, whatever `isolation.level` is.
    pub async fn end_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition, i64> {
        self.list_offsets(BTreeSet::from_iter(partitions), LATEST)
            .await
    }

    /// The offset of each partition's first record that is stamped at or after `time`, if it has
    /// one. The time is in milliseconds since the Unix epoch.
    pub async fn offsets_for_time(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        time: i64,
    ) -> Results<TopicPartition, Option<i64>> {
        let found = self
            .list_offsets(BTreeSet::from_iter(partitions), time.max(0))
            .await;
        let if_any = |offset| (offset >= 0).then_some(offset);
        found
            .into_iter()
            .map(|(it, offset)| (it, offset.map(if_any)))
            .collect()
    }

    /// Deletes each partition's records before an offset, and gives the offset at which it now starts.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Results<TopicPartition, i64> {
        // Kafka takes -1 for "all", which no slip of arithmetic should come to.
        let (before, negative): (BTreeMap<_, _>, _) = before.into_iter().partition(|it| it.1 >= 0);
        let before = &before;
        let ask = |target, partitions: Vec<TopicPartition>| async move {
            let entry = |it: &TopicPartition| {
                DeleteRecordsPartition::default()
                    .with_partition_index(it.partition())
                    .with_offset(before[it])
            };
            let topics = by_topic(&partitions, entry, |name, entries| {
                DeleteRecordsTopic::default()
                    .with_name(name)
                    .with_partitions(entries)
            });
            let request = DeleteRecordsRequest::default()
                .with_topics(topics)
                .with_timeout_ms(self.timeout_ms());
            let mut results = Results::new();
            for topic in self.client.send(target, request).await?.topics {
                for it in topic.partitions {
                    let start = check(it.error_code, &None).map(|()| it.low_watermark);
                    results.insert(TopicPartition::of(&topic.name, it.partition_index), start);
                }
            }
            Ok(results)
        };
        let mut results = self
            .dispatch(Effect::Write, before.keys().cloned().collect(), leader, ask)
            .await;
        results.extend(negative.into_keys().map(|it| (it, Err(out_of_range()))));
        results
    }

    async fn list_offsets(
        &self,
        partitions: BTreeSet<TopicPartition>,
        time: i64,
    ) -> Results<TopicPartition, i64> {
        let ask = |target, partitions: Vec<TopicPartition>| async move {
            let entry = |it: &TopicPartition| {
                ListOffsetsPartition::default()
                    .with_partition_index(it.partition())
                    .with_timestamp(time)
            };
            let topics = by_topic(&partitions, entry, |name, entries| {
                ListOffsetsTopic::default()
                    .with_name(name)
                    .with_partitions(entries)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id(NO_REPLICA.into())
                .with_topics(topics)
                .with_timeout_ms(self.timeout_ms());
            let mut results = Results::new();
            for topic in self.client.send(target, request).await?.topics {
                for it in topic.partitions {
                    let offset = match check(it.error_code, &None) {
                        Ok(()) if time < 0 && it.offset < 0 => Err(AdminError::unanswered()),
                        checked => checked.map(|()| it.offset),
                    };
                    results.insert(TopicPartition::of(&topic.name, it.partition_index), offset);
                }
            }
            Ok(results)
        };
        self.dispatch(Effect::Read, partitions, leader, ask).await
    }
}

fn leader(partition: &TopicPartition) -> Route {
    Route::Leader(partition.clone())
}

pub(super) fn out_of_range() -> AdminError {
    AdminError::refused(ResponseError::OffsetOutOfRange)
}

/// Nests sorted partitions under their topics, as Kafka's requests have them.
pub(super) fn by_topic<P, T>(
    partitions: &[TopicPartition],
    entry: impl Fn(&TopicPartition) -> P,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let runs = partitions.chunk_by(|a, b| a.topic() == b.topic());
    runs.map(|run| topic(text(run[0].topic()), run.iter().map(&entry).collect()))
        .collect()
}
