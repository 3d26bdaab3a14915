//! Topics that are created again. Nothing that was learnt of a topic outlives its id.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::{Cursor, Item, State};
use crate::cluster::Metadata;
use crate::config::OffsetReset;
use crate::consumer::{ConsumeError, Event, Start, TopicPartition};

/// What brokers have said of whether a partition's topic still has the id that was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdCheck {
    Due,
    Passed(Instant),
    /// The leader doesn't know the id. It may only lag, so metadata has to decide.
    Refused,
}

impl IdCheck {
    pub fn expire(&mut self) {
        if let Self::Passed(_) = self {
            *self = Self::Due;
        }
    }
}

impl State {
    /// Drops the positions and partition counts of topics that `metadata` knows by another id, or
    /// all of them if it is another cluster's.
    pub fn drop_replaced(&mut self, metadata: &Metadata, policy: OffsetReset) {
        let previous = self.cluster.replace(metadata.generation);
        let other_cluster = previous.is_some_and(|cluster| cluster != metadata.generation);
        if let Some(subscription) = self.subscription.as_mut().filter(|_| other_cluster) {
            subscription.given_up.clear();
        }
        self.shrink_whole_topics(metadata);
        for (partition, cursor) in &mut self.cursors {
            let id = topic_id(metadata, &partition.topic);
            // The member that held the partition may have had to give it up before it heard.
            let is_news = (cursor.start_meant_for()).is_some_and(|it| it.is_replaced(metadata, id));
            if !other_cluster && !differ(cursor.topic_id, id) && !is_news {
                continue;
            }
            if cursor.position().is_some() || is_news {
                self.in_hand.take_if(|held| held.partition == *partition);
                let item = start_over(partition, cursor, other_cluster, policy);
                self.inbox.push(partition, cursor, item);
            } else if !cursor.is_stranded() {
                // An answer that is on its way would be about the old topic.
                cursor.look_again();
            }
            (cursor.topic_id, cursor.id_check) = (id, IdCheck::Due);
            self.needs_routing = true;
        }
    }

    /// A group takes away the partitions that a new topic lacks. Here nobody else would.
    fn shrink_whole_topics(&mut self, metadata: &Metadata) {
        let mut gone = Vec::new();
        for (name, whole) in &mut self.whole_topics {
            let (Some(topic), Some(id)) = (metadata.topic(name), topic_id(metadata, name)) else {
                continue;
            };
            if topic.error.is_none() && differ(whole.id.replace(id), Some(id)) {
                let lacking = topic.partitions.len()..whole.partitions;
                gone.extend(lacking.map(|index| TopicPartition::of(name, index as i32)));
                whole.partitions = whole.partitions.min(topic.partitions.len());
            }
        }
        gone.retain(|partition| self.cursors.contains_key(partition));
        if !gone.is_empty() {
            self.unassign(&gone);
            self.inbox.announce_release(Event::Lost(gone));
        }
    }

    /// Whether some position is in a topic that no broker has vouched for in the last `span`.
    pub fn has_unconfirmed_topic(&self, span: Duration, now: Instant) -> bool {
        let is_confirmed =
            |cursor: &Cursor| matches!(cursor.id_check, IdCheck::Passed(at) if now - at <= span);
        (self.cursors.values()).any(|cursor| {
            cursor.topic_id.is_some() && cursor.position().is_some() && !is_confirmed(cursor)
        })
    }

    pub fn has_refused_topic(&self) -> bool {
        (self.cursors.values()).any(|cursor| cursor.id_check == IdCheck::Refused)
    }

    /// Notes the topics that have no other id in `metadata`, which is fresh.
    pub fn confirm_topics(&mut self, metadata: &Metadata, now: Instant) {
        for (partition, cursor) in &mut self.cursors {
            if !differ(cursor.topic_id, topic_id(metadata, &partition.topic)) {
                cursor.id_check = IdCheck::Passed(now);
            }
        }
    }
}

/// None for a topic that is missing, and for any before Kafka 2.8.
pub(crate) fn topic_id(metadata: &Metadata, topic: &str) -> Option<Uuid> {
    Some(metadata.topic(topic)?.id).filter(|id| !id.is_nil())
}

/// Whether both ids are known, and are not the same.
pub(crate) fn differ(one: Option<Uuid>, other: Option<Uuid>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// Drops the position at once, so that it is neither committed nor resumed from, and gives the
/// news for the application. Another cluster may have an offset stored for its own log.
fn start_over(
    partition: &TopicPartition,
    cursor: &mut Cursor,
    other_cluster: bool,
    policy: OffsetReset,
) -> Item {
    let (to, earlier) = if other_cluster {
        (Some(Start::Stored), None)
    } else {
        // Should a rebalance overtake the news, the old place brings it up again.
        (cursor.fallback(policy), cursor.beginning())
    };
    cursor.start_over(to.unwrap_or(Start::Stored), earlier);
    let partition = partition.clone();
    Item::reset(ConsumeError::Replaced { partition }, to)
}
