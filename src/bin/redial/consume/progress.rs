//! Which partitions are still to be read.

use std::collections::{BTreeMap, BTreeSet};

use redial::Printable;
use redial::consumer::TopicPartition;

/// How far the partitions that are held have got.
#[derive(Default)]
pub struct Progress {
    /// Topics that are to be read, but of which no partition is known yet.
    pub awaited: BTreeSet<String>,
    stages: BTreeMap<TopicPartition, Stage>,
    /// How many are at each stage. A search after every event would take quadratic time.
    counts: [usize; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Reading,
    Ended,
    Stopped,
}

impl Progress {
    pub fn add(&mut self, partitions: Vec<TopicPartition>) {
        self.remove(&partitions);
        for partition in partitions {
            self.awaited.remove(partition.topic());
            self.stages.insert(partition, Stage::Reading);
            self.counts[Stage::Reading as usize] += 1;
        }
    }

    pub fn remove(&mut self, partitions: &[TopicPartition]) {
        for stage in partitions.iter().filter_map(|it| self.stages.remove(it)) {
            self.counts[stage as usize] -= 1;
        }
    }

    pub fn set(&mut self, partition: &TopicPartition, stage: Stage) {
        if let Some(current) = self.stages.get_mut(partition) {
            self.counts[*current as usize] -= 1;
            self.counts[stage as usize] += 1;
            *current = stage;
        }
    }

    pub fn stage(&self, partition: &TopicPartition) -> Option<Stage> {
        self.stages.get(partition).copied()
    }

    /// Names what has not been read to its end, unless there is no such thing.
    pub fn unfinished(&self) -> Option<String> {
        let topics = self
            .awaited
            .iter()
            .map(|topic| Printable(topic).to_string());
        let reading = self
            .stages
            .iter()
            .filter(|(_, stage)| **stage == Stage::Reading);
        let mut names = topics.chain(reading.map(|(partition, _)| partition.to_string()));
        let first = names.next()?;
        Some(match names.count() {
            0 => first,
            others => format!("{first} and {others} more"),
        })
    }

    /// A member of a group that has been given nothing yet goes on waiting.
    pub fn has_reached(&self, last: Stage) -> bool {
        self.awaited.is_empty()
            && !self.stages.is_empty()
            && self.counts[..last as usize].iter().all(|count| *count == 0)
    }
}
