//! The topics that a member asks its group for, and where each is to start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::TopicName;
use regex_lite::Regex;
use uuid::Uuid;

use super::{Place, differ, topic_id};
use crate::cluster::Metadata;
use crate::consumer::{Start, TopicPartition};

#[derive(Debug, Default)]
pub(crate) struct Subscription {
    pub topics: BTreeSet<TopicName>,
    pub pattern: Option<Arc<Pattern>>,
    /// Whether `topics` are that pattern's.
    is_matched: bool,
    pub is_ending: bool,
    /// Counts the changes of `topics`.
    pub revision: u64,
    starts: BTreeMap<TopicName, TopicStart>,
    /// Where reading began in partitions that have been given up. One that comes back with no
    /// stored offset starts there again, because the end of its log has moved on since.
    pub(super) given_up: BTreeMap<TopicPartition, Place>,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub regex: Regex,
    pub start: Start,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TopicStart {
    pub start: Start,
    /// From then on stored offsets come first, or each rebalance would repeat or skip records.
    pub has_begun: bool,
    pub first_seen: Option<FirstSeen>,
    /// The call that added the topic.
    revision: u64,
}

/// A topic as it was when the member began to read it. `start` was asked for that one only.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FirstSeen {
    cluster: u64,
    id: Option<Uuid>,
    partitions: usize,
}

impl FirstSeen {
    pub fn lacks(&self, partition: &TopicPartition) -> bool {
        partition.index as usize >= self.partitions
    }

    pub fn is_replaced(&self, metadata: &Metadata, id: Option<Uuid>) -> bool {
        self.cluster != metadata.generation || differ(self.id, id)
    }
}

impl Subscription {
    pub fn name_topics(&mut self, topics: BTreeSet<TopicName>, start: Start) {
        self.pattern = None;
        self.change(topics, start, false);
    }

    pub fn set_pattern(&mut self, pattern: Pattern) {
        (self.pattern, self.is_matched) = (Some(Arc::new(pattern)), false);
    }

    /// A topic that appears later has records before the group hears of it.
    pub fn match_topics(&mut self, topics: BTreeSet<TopicName>, start: Start) {
        if !std::mem::replace(&mut self.is_matched, true) {
            self.change(topics, start, false);
        } else if topics != self.topics {
            self.change(topics, Start::Beginning, true);
        }
    }

    /// Replaces the topics. `start` and `has_begun` are for those that are new.
    fn change(&mut self, topics: BTreeSet<TopicName>, start: Start, has_begun: bool) {
        self.revision += 1;
        self.starts.retain(|topic, _| topics.contains(topic));
        (self.given_up).retain(|partition, _| topics.contains(&partition.topic));
        for topic in &topics {
            self.starts.entry(topic.clone()).or_insert(TopicStart {
                start,
                has_begun,
                first_seen: None,
                revision: self.revision,
            });
        }
        self.topics = topics;
    }

    pub(super) fn beginning(&self, topic: &TopicName) -> TopicStart {
        self.starts.get(topic).copied().unwrap_or_default()
    }

    pub(super) fn starts(&mut self) -> impl Iterator<Item = (&TopicName, &mut Start)> {
        (self.starts.iter_mut()).map(|(topic, beginning)| (topic, &mut beginning.start))
    }

    /// Follows each topic in `metadata` until reading has begun.
    pub(super) fn note_topics(&mut self, metadata: &Metadata) {
        for (name, beginning) in &mut self.starts {
            if let Some(topic) = metadata.topic(name).filter(|topic| topic.error.is_none())
                && (!beginning.has_begun || beginning.first_seen.is_none())
            {
                beginning.first_seen = Some(FirstSeen {
                    cluster: metadata.generation,
                    id: topic_id(metadata, name),
                    partitions: topic.partitions.len(),
                });
            }
        }
    }

    /// Topics that were added together begin together, since other members read the rest.
    pub(super) fn note_begun<'a>(&mut self, topics: impl Iterator<Item = &'a TopicName>) {
        let begun = topics.filter_map(|topic| self.starts.get(topic));
        let revisions: BTreeSet<_> = begun.map(|beginning| beginning.revision).collect();
        for beginning in self.starts.values_mut() {
            beginning.has_begun |= revisions.contains(&beginning.revision);
        }
    }
}
