//! All that may be done to a consumer from any task.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::commit::{self, Chosen, Scope};
use super::coordinator::Coordinator;
use super::offsets::{self, EARLIEST, LATEST};
use super::partition::{check_partition, check_start};
use super::state::Shared;
use super::{
    Committed, ConsumeError, ConsumerStats, Received, Start, TopicPartition, Watermarks, stored,
};
use crate::config::OffsetReset;

/// Steers a [`Consumer`](super::Consumer) from any task, while another receives. Clones are cheap.
///
/// Every call is cancel-safe, and one that asks a broker keeps trying for `default.api.timeout.ms`.
/// A handle doesn't keep its consumer going: once that is gone, it holds no partitions.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

/// The partitions held.
impl Handle {
    /// The partitions held now, sorted.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.lock().cursors.keys().cloned().collect()
    }

    /// Moves a partition's position. Nothing fetched from the old one is received after this.
    pub fn seek(&self, partition: &TopicPartition, to: Start) -> Result<(), ConsumeError> {
        check_start(to)?;
        self.shared.update(|state| state.seek(partition, to))
    }

    /// Holds a partition's records back until it is resumed, or the group takes it away. What was
    /// fetched is kept.
    pub fn pause(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.shared
            .deliver(|state| state.cursor(partition).map(|cursor| cursor.pause()))
    }

    /// Goes on with a partition that was paused, or tries again one that an error has stopped.
    pub fn resume(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.shared.update(|state| state.resume(partition))
    }

    /// The offset from which a partition's next record is received. Waits while it is looked up.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, ConsumeError> {
        let shared = &self.shared;
        let found = shared.until_some(|state| match state.cursor(partition) {
            Ok(cursor) if cursor.is_stranded() => {
                Some(Err(match shared.config.auto_offset_reset {
                    OffsetReset::None => ConsumeError::NoOffset(partition.clone()),
                    _ => ConsumeError::Replaced {
                        partition: partition.clone(),
                    },
                }))
            }
            Ok(cursor) => cursor.position().map(|position| Ok(position.offset)),
            Err(error) => Some(Err(error)),
        });
        let found = tokio::time::timeout(shared.config.default_api_timeout, found).await;
        found.map_err(|_| {
            let last_failure = shared.client.last_error().map(|it| Box::new(it.into()));
            ConsumeError::Timeout { last_failure }
        })?
    }

    /// How far a partition's position is behind its end, if both are known. The end is kept up to
    /// date even while the partition is paused or stopped.
    pub fn lag(&self, partition: &TopicPartition) -> Option<i64> {
        self.shared.lock().cursors.get(partition)?.lag()
    }

    /// The consumer's counts, and the position and lag of each partition.
    pub fn stats(&self) -> ConsumerStats {
        ConsumerStats::of(&self.shared)
    }

    /// Stops reading everything, and leaves the group after an automatic commit.
    ///
    /// The receiving task gets a group's partitions as [`Event::Lost`](super::Event::Lost). Once the
    /// future has been polled, the leaving goes on even if it is dropped.
    pub async fn unsubscribe(&self) {
        self.shared.update(|state| state.stop_reading());
        (self.shared.until(|state| !state.is_leaving())).await;
    }
}

/// Committing.
impl Handle {
    /// Marks a record or a batch as done, in any order, under `enable.auto.offset.store=false`.
    ///
    /// Commits then stop at each partition's first record that is not done. This does nothing if the
    /// partition has since been revoked, lost or sought. So finish what is out before you seek past it.
    pub fn acknowledge(&self, received: &impl Received) -> Result<(), ConsumeError> {
        self.check_stores_by_hand()?;
        let (partition, era, offsets) = received.span().0;
        if self.shared.lock().acknowledge(partition, era, offsets)? {
            self.shared.wake_tasks();
        }
        Ok(())
    }

    /// Marks a partition's records before `offset` as done, under `enable.auto.offset.store=false`.
    ///
    /// Commits then cover only what has been stored this way. A seek or a reset forgets it. An
    /// offset past the partition's position is refused.
    pub fn store_offset(
        &self,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<(), ConsumeError> {
        self.check_stores_by_hand()?;
        check_start(Start::Offset(offset))?;
        self.shared.lock().store(partition, offset)
    }

    /// Commits all that an automatic commit would: the records before each reader's latest
    /// delivery, or under `enable.auto.offset.store=false` those marked as done.
    ///
    /// If it is cancelled or times out, the offsets may have been stored or not.
    /// [`ConsumeError::Rebalanced`] means that they were not, unless they are the thousands that
    /// take several requests.
    pub async fn commit(&self) -> Result<(), ConsumeError> {
        let marked = self.shared.lock().mark_for_commit(&self.shared.config);
        commit::commit(&self.shared, Scope::Marked(&marked)).await
    }

    /// As [`commit`](Self::commit), without waiting. A failure goes to the receiving task.
    ///
    /// Calls that follow each other closely share a request. A rebalance and `close` wait for it.
    pub fn commit_in_background(&self) -> Result<(), ConsumeError> {
        Coordinator::new(&self.shared)?;
        self.shared.update(|state| {
            state.mark_for_commit(&self.shared.config);
            state.commits.asked += 1;
        });
        Ok(())
    }

    /// Stores for each partition the offset to go on from: one more than the last record done.
    ///
    /// Turn `enable.auto.commit` off, or the next automatic commit overwrites them.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<(), ConsumeError> {
        let offsets = offsets.into_iter().map(|(it, offset)| (it, (offset, None)));
        self.commit_chosen(offsets.collect()).await
    }

    /// As [`commit_offsets`](Self::commit_offsets), with a text of your own for each. Brokers take
    /// up to `offset.metadata.max.bytes`, usually 4,096.
    pub async fn commit_with_metadata(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64, String)>,
    ) -> Result<(), ConsumeError> {
        let offsets = offsets
            .into_iter()
            .map(|(it, offset, text)| (it, (offset, Some(text))));
        self.commit_chosen(offsets.collect()).await
    }

    async fn commit_chosen(&self, chosen: Chosen) -> Result<(), ConsumeError> {
        for (partition, (offset, _)) in &chosen {
            check_partition(partition)?;
            check_start(Start::Offset(*offset))?;
        }
        commit::commit(&self.shared, Scope::Chosen(&chosen)).await
    }

    fn check_stores_by_hand(&self) -> Result<(), ConsumeError> {
        if self.shared.config.enable_auto_offset_store {
            return Err(ConsumeError::Usage(
                "marking records as done needs enable.auto.offset.store=false",
            ));
        }
        Ok(())
    }
}

/// Asking about any partitions, held or not.
impl Handle {
    /// What `group.id` has committed. A partition with no commit is left out.
    pub async fn committed_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, Committed>, ConsumeError> {
        let partitions = checked(partitions.into_iter().map(|it| (it, 0)))?;
        stored::committed(&self.shared, &Vec::from_iter(partitions.into_keys())).await
    }

    /// Where each partition starts and ends.
    pub async fn watermarks(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, Watermarks>, ConsumeError> {
        let mut times = checked(partitions.into_iter().map(|it| (it, EARLIEST)))?;
        let starts = offsets::find(&self.shared, times.clone()).await?;
        times.values_mut().for_each(|time| *time = LATEST);
        let ends = offsets::find(&self.shared, times).await?;
        let both = starts.into_iter().zip(ends.into_values());
        Ok(both
            .map(|((it, start), end)| (it, Watermarks { start, end }))
            .collect())
    }

    /// The offset of each partition's first record that is stamped at or after its time, in
    /// milliseconds since the Unix epoch. A partition with no such record is left out.
    pub async fn offsets_for_times(
        &self,
        times: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<BTreeMap<TopicPartition, i64>, ConsumeError> {
        let times = checked(times.into_iter().map(|(it, time)| (it, time.max(0))))?;
        let mut found = offsets::find(&self.shared, times).await?;
        found.retain(|_, offset| *offset >= 0);
        Ok(found)
    }
}

fn checked(
    questions: impl Iterator<Item = (TopicPartition, i64)>,
) -> Result<BTreeMap<TopicPartition, i64>, ConsumeError> {
    let check = |(partition, value)| check_partition(&partition).map(|()| (partition, value));
    questions.map(check).collect()
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("group_id", &self.shared.config.group_id)
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}
