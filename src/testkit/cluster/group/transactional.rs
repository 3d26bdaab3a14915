//! Offsets that count only once their transaction is committed.

use std::collections::BTreeMap;
use std::mem;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Claim, Committed, Group, Key};
use crate::wire::records::Marker;

/// What a group knows of one producer.
#[derive(Default)]
pub(super) struct Held {
    epoch: i16,
    offsets: BTreeMap<(String, i32), Committed>,
}

impl Group {
    /// Unlike a plain commit, one that names no member is taken whatever members there are.
    pub fn allow_transactional_commit(
        &mut self,
        claim: &Claim<'_>,
        partitions: &[Key],
        now: Instant,
    ) -> Result<(), ResponseError> {
        if claim.generation < 0 && claim.member.is_empty() && claim.instance.is_none() {
            return Ok(());
        }
        match self.allow_commit(claim, partitions, now) {
            Err(ResponseError::RebalanceInProgress) => Ok(()),
            Err(ResponseError::StaleMemberEpoch) => Err(ResponseError::IllegalGeneration),
            verdict => verdict,
        }
    }

    pub fn hold(
        &mut self,
        (producer_id, epoch): (i64, i16),
        partition: (String, i32),
        committed: Committed,
    ) -> Result<(), ResponseError> {
        let held = self.held.entry(producer_id).or_default();
        if epoch < held.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        held.epoch = epoch;
        held.offsets.insert(partition, committed);
        Ok(())
    }

    pub fn mark(&mut self, (producer_id, epoch): (i64, i16), marker: Marker) {
        let held = self.held.entry(producer_id).or_default();
        held.epoch = epoch;
        for ((topic, index), committed) in mem::take(&mut held.offsets) {
            if marker == Marker::Commit {
                self.commit(&topic, index, committed);
            }
        }
    }

    /// Whether an open transaction may yet move the partition's offset.
    pub fn is_unstable(&self, topic: &str, index: i32) -> bool {
        (self.held.values()).any(|it| it.offsets.contains_key(&(topic.to_owned(), index)))
    }
}
