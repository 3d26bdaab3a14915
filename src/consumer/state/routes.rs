//! What the cluster's metadata means for the partitions that are read.

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::replaced::topic_id;
use super::{Route, Source, State};
use crate::cluster::Metadata;
use crate::config::OffsetReset;
use crate::consumer::{ConsumeError, Start, TopicPartition};

impl State {
    /// Points each partition at its leader.
    pub fn route(&mut self, metadata: &Metadata, policy: OffsetReset, now: Instant) {
        self.note_missing_topics(metadata);
        self.note_whether_reading_began();
        if let Some(subscription) = &mut self.subscription {
            subscription.note_topics(metadata);
        }
        self.drop_replaced(metadata, policy);
        self.assign_new_partitions(metadata);
        self.leaders.clear();
        for (partition, cursor) in &mut self.cursors {
            let route = route(metadata, partition);
            cursor.set_route(route);
            cursor.topic_id = cursor.topic_id.or(topic_id(metadata, &partition.topic));
            if is_missing(metadata, partition) {
                cursor.note_missing();
            }
            let known = metadata.partition(partition.topic(), partition.index);
            let is_in_sync = |id| known.is_some_and(|it| it.in_sync_replicas.contains(&id));
            if cursor.source.follower().is_some_and(|id| !is_in_sync(id)) {
                cursor.source = Source::failed(now);
            }
            for broker in route
                .map(|it| it.leader)
                .into_iter()
                .chain(cursor.source.follower())
            {
                self.leaders
                    .entry(broker)
                    .or_default()
                    .push(partition.clone());
            }
        }
        self.needs_routing = false;
        self.needs_metadata |= self.obstacle(metadata, now).is_some();
    }

    /// The end of a topic that doesn't exist yet is its beginning.
    fn note_missing_topics(&mut self, metadata: &Metadata) {
        let whole = (self.whole_topics.iter_mut()).map(|(name, whole)| (name, &mut whole.start));
        let subscribed = self.subscription.iter_mut().flat_map(|it| it.starts());
        for (name, start) in whole.chain(subscribed) {
            let error = metadata.topic(name).and_then(|topic| topic.error);
            if start.follows_end() && error == Some(ResponseError::UnknownTopicOrPartition) {
                *start = Start::Beginning;
            }
        }
    }

    /// Partitions that a topic gains later are read from their beginning, or records would be lost.
    fn assign_new_partitions(&mut self, metadata: &Metadata) {
        let mut found = Vec::new();
        for (name, whole) in &mut self.whole_topics {
            let count = metadata
                .topic(name)
                .map_or(0, |topic| topic.partitions.len());
            let start = if whole.partitions == 0 {
                whole.start
            } else {
                Start::Beginning
            };
            let new = (whole.partitions..count).map(|index| TopicPartition::of(name, index as i32));
            found.push((new.collect::<Vec<_>>(), start));
            whole.partitions = whole.partitions.max(count);
        }
        for (partitions, start) in found {
            self.assign(partitions, start);
        }
    }

    /// Why some topic or partition can't be read, going by `metadata`. A lasting cause comes first.
    pub fn obstacle(&self, metadata: &Metadata, now: Instant) -> Option<ConsumeError> {
        let unknown = ResponseError::UnknownTopicOrPartition;
        let topics = self.topics().into_iter().filter_map(|name| {
            let code = metadata
                .topic(&name)
                .map_or(Some(unknown), |topic| topic.error)?;
            Some((name.to_string(), code))
        });
        if let Some((topic, code)) = topics.min_by_key(|(_, code)| code.is_retriable()) {
            return Some(ConsumeError::Topic { topic, code });
        }
        self.cursors.iter().find_map(|(partition, cursor)| {
            let awaits = |leader_epoch| {
                let is_older = cursor.position().is_some_and(|it| leader_epoch < it.epoch);
                is_older && cursor.awaits_newer_leader(now).is_some()
            };
            let code = match metadata.partition(partition.topic(), partition.index) {
                Some(found) if awaits(found.leader_epoch) => ResponseError::UnknownLeaderEpoch,
                Some(found) if found.leader.is_some() => return None,
                Some(_) => ResponseError::LeaderNotAvailable,
                None => unknown,
            };
            let partition = partition.clone();
            Some(ConsumeError::Partition { partition, code })
        })
    }
}

fn route(metadata: &Metadata, partition: &TopicPartition) -> Option<Route> {
    let found = metadata.partition(partition.topic(), partition.index)?;
    Some(Route {
        leader: found.leader?,
        leader_epoch: found.leader_epoch,
        topic_id: metadata.topic(partition.topic())?.id,
    })
}

/// Whether the cluster has been asked about the partition, and doesn't have it.
pub(crate) fn is_missing(metadata: &Metadata, partition: &TopicPartition) -> bool {
    (metadata.topic(partition.topic())).is_some_and(|topic| match topic.error {
        Some(code) => code == ResponseError::UnknownTopicOrPartition,
        None => partition.index as usize >= topic.partitions.len(),
    })
}
