//! The consumer's part in a producer's transaction.

use std::mem;

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, TxnOffsetCommitRequest};

use super::commit::{Positions, note_stored};
use super::partition::by_topic;
use super::split::split;
use super::stamp::Stamps;
use super::state::{Need, is_missing};
use super::{ConsumeError, Handle, Start};
use crate::config::ConfigError;

/// The offsets that have moved, and who the group takes their consumer for.
pub(crate) struct GroupOffsets {
    /// They lack what the producer knows.
    pub requests: Vec<TxnOffsetCommitRequest>,
    positions: Positions,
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
                let known = cursor.committed.map(Some).or(cursor.found_stored);
                let offset = stored.get(partition).map(|it| it.offset);
                if offset.is_some() && known.is_some_and(|it| it != offset) {
                    is_overtaken |= cursor.uncommitted.take().is_some();
                    let _ = state.seek(partition, Start::Stored);
                } else if cursor.due() == Some(Need::StoredOffset) {
                    // An answer that is on its way may be as old.
                    cursor.rewind();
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
            positions.retain(|(partition, position)| {
                let cursor = &state.cursors[partition];
                // A deleted topic would fail every transaction.
                cursor.committed != Some(position.offset)
                    && (cursor.uncommitted.is_some() || !is_missing(&metadata, partition))
            });
            let is_member = state.subscription.is_some();
            // The coordinator checks no request that names no generation.
            let has_dropped_out = is_member && state.member.generation < 0 && !positions.is_empty();
            if state.has_lost_records || has_dropped_out {
                return None;
            }
            let stamps = Stamps::new(&metadata);
            let entries = positions.iter().map(|(partition, position)| {
                let stamp = state.cursors[partition].topic_id.map(|id| stamps.write(id));
                let entry = TxnOffsetCommitRequestPartition::default()
                    .with_committed_metadata(Some(stamp.unwrap_or_default().into()))
                    .with_partition_index(partition.index)
                    .with_committed_offset(position.offset)
                    .with_committed_leader_epoch(position.epoch);
                (&partition.topic, entry)
            });
            let group = config.group_id.clone()?;
            let parts = split(&group, entries, |(topic, entry)| {
                topic.len() + entry.committed_metadata.as_ref().map_or(0, |it| it.len())
            });
            let instance_id = config.group_instance_id.clone().filter(|_| is_member);
            let sender = TxnOffsetCommitRequest::default()
                .with_group_id(GroupId(group.into()))
                .with_member_id(state.member.id.clone())
                .with_generation_id(state.member.generation)
                .with_group_instance_id(instance_id.map(Into::into));
            let requests = parts.into_iter().map(|part| {
                let topics = by_topic(part).map(|(name, partitions)| {
                    TxnOffsetCommitRequestTopic::default()
                        .with_name(name.clone())
                        .with_partitions(partitions)
                });
                sender.clone().with_topics(topics.collect())
            });
            let requests = requests.collect();
            Some(GroupOffsets {
                requests,
                positions,
            })
        })
    }

    pub(crate) fn note_committed(&self, offsets: &GroupOffsets) {
        let mut state = self.shared.lock();
        if !offsets.positions.is_empty() {
            note_stored(&mut state, &offsets.positions);
        }
        for (partition, position) in &offsets.positions {
            if let Some(cursor) = state.cursors.get_mut(partition) {
                cursor.found_stored = Some(cursor.committed);
                let is_all = cursor
                    .position()
                    .is_none_or(|it| it.offset == position.offset);
                cursor.uncommitted = (!is_all).then_some(*position);
            }
        }
    }

    /// Has the records that no transaction has committed come again. Says whether there were any.
    ///
    /// For offsets that are `in_doubt`, the group is asked. It answers once that is settled.
    pub(crate) fn rewind(&self, in_doubt: Option<&GroupOffsets>) -> bool {
        let sent = in_doubt.map_or(&[][..], |it| &it.positions);
        self.shared.update(|state| {
            let mut has_any = mem::take(&mut state.has_lost_records);
            for (partition, cursor) in &mut state.cursors {
                let Some(from) = cursor.uncommitted.take() else {
                    continue;
                };
                let place = sent.binary_search_by_key(&partition, |(it, _)| it).ok();
                cursor.return_to(from, place.map(|it| sent[it].1.offset));
                state.inbox.aside.take(partition);
                state.in_hand.take_if(|held| held.partition == *partition);
                has_any = true;
            }
            has_any
        })
    }
}
