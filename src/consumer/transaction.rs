//! The consumer's part in a producer's transaction.

use std::mem;

use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};

use super::partition::{Position, by_topic};
use super::stamp::Stamps;
use super::state::{Need, State};
use super::{ConsumeError, Handle, TopicPartition};
use crate::config::ConfigError;

/// The offsets that have moved, and who the group takes their consumer for.
pub(crate) struct GroupOffsets {
    /// It lacks what the producer knows.
    pub request: TxnOffsetCommitRequest,
    positions: Vec<(TopicPartition, Position)>,
}

impl Handle {
    pub(crate) fn check_transactions(&self) -> Result<(), ConfigError> {
        let config = &self.shared.config;
        if config.group_id.is_none() {
            let problem = "is not set, so a transaction has no group to commit offsets for";
            return Err(ConfigError::new("group.id", problem));
        }
        if config.enable_auto_commit {
            let problem = "must be false, or offsets would be committed outside the transaction";
            return Err(ConfigError::new("enable.auto.commit", problem));
        }
        Ok(())
    }

    /// Outside a group, an older producer may have moved the offsets after this consumer read them.
    /// Call this once it is fenced. Says whether that makes records that were received repeats.
    pub(crate) async fn catch_up_with_group(&self) -> Result<bool, ConsumeError> {
        let held = self.assignment();
        if held.is_empty() || self.shared.lock().subscription.is_some() {
            return Ok(false);
        }
        let stored = self.committed_offsets(held.clone()).await?;
        Ok(self.shared.update(|state| {
            let mut is_overtaken = false;
            for partition in &held {
                let Some(cursor) = state.cursors.get_mut(partition) else {
                    continue;
                };
                let offset = stored.get(partition).map(|it| it.offset);
                let has_moved =
                    (cursor.found_stored).is_some_and(|it| cursor.committed.or(it) != offset);
                // An answer that is on its way may be as old.
                if has_moved || cursor.due() == Some(Need::StoredOffset) {
                    is_overtaken |= state.return_to_stored(partition);
                }
            }
            is_overtaken
        }))
    }

    /// `None` if another member may be reading records that were received here.
    pub(crate) fn offsets_for_transaction(&self) -> Option<GroupOffsets> {
        let (shared, config) = (&self.shared, &self.shared.config);
        shared.deliver(|state| {
            let metadata = shared.client.cached_metadata();
            state.drop_replaced(&metadata, config.auto_offset_reset);
            let mut positions = state.received(config);
            positions.retain(|(it, position)| state.cursors[it].committed != Some(position.offset));
            let is_member = state.subscription.is_some();
            // The coordinator checks no request that names no generation.
            let has_dropped_out = is_member && state.member.generation < 0 && !positions.is_empty();
            if state.has_lost_records || has_dropped_out {
                return None;
            }
            let stamps = Stamps::new(&metadata);
            let partitions = positions.iter().map(|(partition, position)| {
                let stamp = state.cursors[partition].topic_id.map(|id| stamps.write(id));
                let entry = TxnOffsetCommitRequestPartition::default()
                    .with_committed_metadata(Some(stamp.unwrap_or_default().into()))
                    .with_partition_index(partition.index)
                    .with_committed_offset(position.offset)
                    .with_committed_leader_epoch(position.epoch);
                (&partition.topic, entry)
            });
            let topics = by_topic(partitions).map(|(name, partitions)| {
                TxnOffsetCommitRequestTopic::default()
                    .with_name(name.clone())
                    .with_partitions(partitions)
            });
            let instance_id = config.group_instance_id.clone().filter(|_| is_member);
            let mut request = TxnOffsetCommitRequest::default()
                .with_member_id(state.member.id.clone())
                .with_generation_id(state.member.generation)
                .with_group_instance_id(instance_id.map(Into::into))
                .with_topics(topics.collect());
            request.group_id.0 = config.group_id.clone()?.into();
            Some(GroupOffsets { request, positions })
        })
    }

    pub(crate) fn note_committed(&self, offsets: &GroupOffsets) {
        let mut state = self.shared.lock();
        state.stats.commits += u64::from(!offsets.positions.is_empty());
        for (partition, position) in &offsets.positions {
            if let Some(cursor) = state.cursors.get_mut(partition) {
                cursor.committed = Some(position.offset);
            }
        }
        for cursor in state.cursors.values_mut() {
            cursor.is_uncommitted &= cursor.committed != cursor.position().map(|it| it.offset);
        }
    }

    /// Has the records that no transaction has committed come again. Says whether there were any.
    ///
    /// The group's offsets tell where those begin, even after a commit whose outcome is unknown:
    /// its coordinator holds them back until that is settled.
    pub(crate) fn rewind(&self) -> bool {
        self.shared.update(|state| {
            let uncommitted = state.cursors.iter().filter(|(_, it)| it.is_uncommitted);
            let uncommitted = Vec::from_iter(uncommitted.map(|(it, _)| it.clone()));
            uncommitted
                .iter()
                .for_each(|it| _ = state.return_to_stored(it));
            mem::take(&mut state.has_lost_records) || !uncommitted.is_empty()
        })
    }
}

impl State {
    /// Says whether the partition had records that no transaction has committed.
    fn return_to_stored(&mut self, partition: &TopicPartition) -> bool {
        let Some(cursor) = self.cursors.get_mut(partition) else {
            return false;
        };
        // A topic that was created again starts over anyway, and has to be announced.
        if !cursor.is_replaced() {
            cursor.return_to_stored();
            self.inbox.aside.take(partition);
            self.in_hand.take_if(|held| held.partition == *partition);
        }
        mem::take(&mut cursor.is_uncommitted)
    }
}
