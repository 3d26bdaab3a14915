//! What a partition remembers of idempotent producers, and the checks that Kafka makes with it.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;

use crate::wire::records::BatchHeader;

const REMEMBERED_BATCHES: usize = 5;

/// The epoch of each producer id, and its latest batches in that epoch.
#[derive(Default)]
pub(super) struct Sequences(BTreeMap<i64, (i16, VecDeque<BatchHeader>)>);

impl Sequences {
    /// Whether `batch` may be appended. If it already was, gives the offset that it got.
    pub fn check(&self, batch: &BatchHeader) -> Result<Option<i64>, ResponseError> {
        // With no state, Kafka can't tell a gap from expiry, and accepts any sequence.
        let Some((epoch, recent)) = self.0.get(&batch.producer_id) else {
            return Ok(None);
        };
        if let Some(original) = recent.iter().find(|old| identity(old) == identity(batch)) {
            return Ok(Some(original.base_offset));
        }
        if batch.producer_epoch < *epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let last = recent.back().filter(|_| batch.producer_epoch == *epoch);
        if batch.base_sequence != last.map_or(0, next_sequence) {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        Ok(None)
    }

    pub fn remember(&mut self, batch: &BatchHeader) {
        if batch.producer_id < 0 {
            return;
        }
        let (epoch, recent) = self.0.entry(batch.producer_id).or_default();
        *epoch = batch.producer_epoch;
        recent.retain(|old| old.producer_epoch == batch.producer_epoch);
        if batch.is_control {
            return;
        }
        if recent.len() == REMEMBERED_BATCHES {
            recent.pop_front();
        }
        recent.push_back(*batch);
    }
}

fn identity(batch: &BatchHeader) -> (i16, i32, i32) {
    (
        batch.producer_epoch,
        batch.base_sequence,
        batch.last_offset_delta,
    )
}

/// Sequences wrap from `i32::MAX` to 0.
fn next_sequence(batch: &BatchHeader) -> i32 {
    batch
        .base_sequence
        .wrapping_add(batch.last_offset_delta)
        .wrapping_add(1)
        & i32::MAX
}
