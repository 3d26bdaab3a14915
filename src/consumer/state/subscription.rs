//! The topics that a member asks its group for, and where each is to start.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;

use super::Place;
use crate::consumer::{Start, TopicPartition};

#[derive(Debug, Default)]
pub(crate) struct Subscription {
    pub topics: BTreeSet<TopicName>,
    /// Counts the application's calls to subscribe.
    pub revision: u64,
    outsets: BTreeMap<TopicName, Outset>,
    /// Where reading began in partitions that have been given up. One that comes back with no
    /// stored offset starts there again, because the end of its log has moved on since.
    pub(super) given_up: BTreeMap<TopicPartition, Place>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outset {
    pub start: Start,
    /// From then on stored offsets come first, or each rebalance would repeat or skip records.
    pub has_begun: bool,
    /// The call that added the topic.
    revision: u64,
}

impl Subscription {
    /// Replaces the topics. `start` is for those that are new.
    pub fn change(&mut self, topics: BTreeSet<TopicName>, start: Start) {
        self.revision += 1;
        self.outsets.retain(|topic, _| topics.contains(topic));
        (self.given_up).retain(|partition, _| topics.contains(&partition.topic));
        for topic in &topics {
            self.outsets.entry(topic.clone()).or_insert(Outset {
                start,
                has_begun: false,
                revision: self.revision,
            });
        }
        self.topics = topics;
    }

    pub(super) fn outset(&self, topic: &TopicName) -> Outset {
        self.outsets.get(topic).copied().unwrap_or_default()
    }

    pub(super) fn starts(&mut self) -> impl Iterator<Item = (&TopicName, &mut Start)> {
        (self.outsets.iter_mut()).map(|(topic, outset)| (topic, &mut outset.start))
    }

    /// Topics that were added together begin together, since other members read the rest.
    pub(super) fn note_begun<'a>(&mut self, topics: impl Iterator<Item = &'a TopicName>) {
        let begun = topics.filter_map(|topic| self.outsets.get(topic));
        let revisions: BTreeSet<_> = begun.map(|outset| outset.revision).collect();
        for outset in self.outsets.values_mut() {
            outset.has_begun |= revisions.contains(&outset.revision);
        }
    }
}
