//! What the cluster's metadata means for the partitions that are read.

use kafka_protocol::ResponseError;

use super::{Entry, Route, State};
use crate::cluster::Metadata;
use crate::config::OffsetReset;
use crate::consumer::{ConsumeError, Start, TopicPartition};

impl State {
    /// Points each partition at its leader.
    pub fn route(&mut self, metadata: &Metadata, policy: OffsetReset) {
        self.note_missing_topics(metadata);
        self.assign_new_partitions(metadata);
        let previous = self.cluster.replace(metadata.generation);
        let other_cluster = previous.is_some_and(|cluster| cluster != metadata.generation);
        self.leaders.clear();
        for (partition, slot) in &mut self.slots {
            let route = route(metadata, partition);
            slot.set_route(route);
            let id = route.map(|route| route.topic_id).filter(|id| !id.is_nil());
            let other_topic = id.zip(slot.topic_id).is_some_and(|(new, old)| new != old);
            slot.topic_id = id.or(slot.topic_id.filter(|_| !other_cluster));
            if (other_cluster || other_topic) && slot.position().is_some() {
                self.in_hand.take_if(|held| held.partition == *partition);
                let inbox = &mut self.inbox;
                start_over(
                    Entry {
                        partition,
                        slot,
                        inbox,
                    },
                    other_cluster,
                    policy,
                );
            }
            if let Some(route) = route {
                let led = self.leaders.entry(route.leader).or_default();
                led.push(partition.clone());
            }
        }
        self.needs_routing = false;
        self.needs_metadata |= self.obstacle(metadata).is_some();
    }

    /// The end of a topic that doesn't exist yet is its beginning.
    fn note_missing_topics(&mut self, metadata: &Metadata) {
        let whole = (self.whole_topics.iter_mut()).map(|(name, whole)| (name, &mut whole.start));
        let subscribed = self.subscription.iter_mut().flat_map(|it| it.starts());
        for (name, start) in whole.chain(subscribed) {
            let error = metadata.topic(name).and_then(|topic| topic.error);
            if *start == Start::End && error == Some(ResponseError::UnknownTopicOrPartition) {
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
    pub fn obstacle(&self, metadata: &Metadata) -> Option<ConsumeError> {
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
        self.slots.keys().find_map(|partition| {
            let code = match metadata.partition(partition.topic(), partition.index) {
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

/// Drops a position in a log that is gone. Another cluster may have an offset stored for its own.
fn start_over(mut entry: Entry<'_>, other_cluster: bool, policy: OffsetReset) {
    let partition = entry.partition.clone();
    let to = if other_cluster {
        Some(Start::Stored)
    } else {
        entry.slot.fallback(policy)
    };
    // At once, so that the old position is neither committed nor resumed from.
    entry.slot.seek(to.unwrap_or(Start::Stored));
    entry.reset(ConsumeError::Replaced { partition }, to);
}
