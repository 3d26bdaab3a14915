//! Every record that the topic has had, in each of its lives, and how far the consumers have come.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use redial::protocol::messages::OffsetCommitRequest;
use redial::testkit::{Action, Cluster};
use tokio::time::Instant;
use tracing::info;

use crate::scenario::{MOST_PARTITIONS, TOPIC};
use crate::writer::{Number, number_in};

/// The topic under one id.
#[derive(Clone, Debug, Default)]
pub struct Life {
    /// Zero until the topic is created.
    pub partitions: i32,
    pub logs: [Log; MOST_PARTITIONS],
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// By offset, those that retention has deleted included.
    pub records: Vec<Number>,
    /// The first offset that retention has left.
    pub start: i64,
    /// Each record before this offset was delivered, or skipped with the application's knowledge.
    pub read: i64,
    /// The consumers that got the partition while no offset was stored, and have yet to read from it.
    pub starting: BTreeSet<usize>,
}

#[derive(Default)]
pub struct History {
    /// The last is the present one.
    pub lives: Vec<Life>,
    /// A commit names its topic, so one that was under way when that was deleted can reach the next
    /// life. From this time on, none is under way.
    pub commits_are_fresh_from: Option<Instant>,
    /// Whether one may have done so. It excuses no skip.
    pub has_stale_commit: bool,
}

pub type SharedHistory = Arc<Mutex<History>>;

impl History {
    /// Checks each commit as it reaches a broker.
    pub fn keep(cluster: &Cluster, partitions: i32) -> SharedHistory {
        let history = SharedHistory::default();
        history.lock().lives.push(Life {
            partitions,
            ..Life::default()
        });
        let shared = history.clone();
        cluster.intercept::<OffsetCommitRequest>(move |call| {
            for given in call.request.topics.iter().flat_map(|it| &it.partitions) {
                let (partition, offset) = (given.partition_index, given.committed_offset);
                shared.lock().check_commit(partition, offset, call.at);
            }
            Action::Pass
        });
        history
    }

    pub fn present(&mut self) -> &mut Life {
        self.lives.last_mut().unwrap()
    }

    pub fn log(&mut self, partition: i32) -> &mut Log {
        &mut self.present().logs[partition as usize]
    }

    pub fn was_deleted(&self) -> bool {
        self.lives.len() > 1
    }

    /// Copies the records that have been written since the last call.
    pub fn update(&mut self, cluster: &Cluster) {
        for partition in 0..self.present().partitions {
            let known = &mut self.log(partition).records;
            for record in cluster.records(TOPIC, partition) {
                if record.offset as usize == known.len() {
                    known.push(number_in(&record.value.unwrap()));
                }
            }
        }
    }

    /// The lives with this record in this place. A resend can put it in more than one.
    pub fn lives_with(&self, partition: i32, offset: i64, number: Number) -> Vec<usize> {
        let has_it = |life: &usize| {
            let log = &self.lives[*life].logs[partition as usize];
            log.records.get(offset as usize) == Some(&number)
        };
        (0..self.lives.len()).filter(has_it).collect()
    }

    fn check_commit(&mut self, partition: i32, offset: i64, now: Instant) {
        let (_, former) = self.lives.split_last().unwrap();
        let was_earned = |life: &Life| offset <= life.logs[partition as usize].read;
        let may_be_stale = self.commits_are_fresh_from.is_none_or(|time| now < time)
            && former.iter().any(was_earned);
        self.has_stale_commit |= may_be_stale;
        if partition >= self.present().partitions || offset <= self.log(partition).read {
            return;
        }
        let read = self.log(partition).read;
        assert!(
            may_be_stale,
            "offset {offset} of partition {partition} is committed, which is read up to {read}"
        );
        info!("a commit for a deleted topic puts partition {partition} at {offset}");
    }
}
