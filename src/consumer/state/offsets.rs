//! How far each partition may be committed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Cursor, Era, State};
use crate::config::ConsumerConfig;
use crate::consumer::partition::Position;
use crate::consumer::{ConsumeError, TopicPartition};

/// The runs of unacknowledged records that all partitions may have together, and that each may in any case.
const MOST_RUNS: (usize, usize) = (1_000_000, 1000);

impl State {
    pub fn most_runs(&self) -> usize {
        (MOST_RUNS.0 / self.cursors.len().max(1)).max(MOST_RUNS.1)
    }

    /// Keeps `offset` for the next commit. It may cover only records that have been delivered.
    pub fn store(&mut self, partition: &TopicPartition, offset: i64) -> Result<(), ConsumeError> {
        let cursor = self.cursor(partition)?;
        cursor.done.store(match cursor.position() {
            Some(position) if offset == position.offset => position,
            Some(position) if offset < position.offset => Position::at(offset),
            _ if cursor.is_replaced() => {
                let partition = partition.clone();
                return Err(ConsumeError::Replaced { partition });
            }
            _ => {
                return Err(ConsumeError::Usage(
                    "an offset past the position can't be stored",
                ));
            }
        });
        Ok(())
    }

    /// True if fetching was waiting for acknowledgements.
    pub fn acknowledge(
        &mut self,
        partition: &TopicPartition,
        era: Era,
        offsets: Range<i64>,
    ) -> Result<bool, ConsumeError> {
        let most_runs = self.most_runs();
        let Some(cursor) = self.cursors.get_mut(partition).filter(|it| it.era() == era) else {
            // What was made of the record is in a transaction that can't commit its offset.
            self.has_lost_records = true;
            return Ok(false);
        };
        let was_full = cursor.done.is_full(most_runs);
        let late = "too many records were received before the first was acknowledged";
        let is_tracked = cursor.done.acknowledge(offsets);
        is_tracked
            .then_some(was_full)
            .ok_or(ConsumeError::Usage(late))
    }

    /// The application vouches for the records in hand, so no commit goes back on them.
    pub fn finish_in_hand(&mut self) {
        if let Some(held) = &mut self.in_hand
            && let Some(position) = self.cursors.get(&held.partition).and_then(Cursor::position)
        {
            held.from = position;
        }
    }

    /// Fixes what an explicit commit covers, so that its later tries take in no newer record.
    pub fn mark_for_commit(&mut self, config: &ConsumerConfig) -> Vec<TopicPartition> {
        let mut finished = BTreeMap::from_iter(self.finished(config));
        let marked = finished.keys().cloned().collect();
        for (partition, cursor) in &mut self.cursors {
            cursor.marked = finished.remove(partition);
        }
        marked
    }

    pub fn marked(&self) -> Vec<(TopicPartition, Position)> {
        self.positions(|cursor| cursor.marked)
    }

    /// Each partition's position, short of the records that the application has in hand.
    pub fn finished(&self, config: &ConsumerConfig) -> Vec<(TopicPartition, Position)> {
        let mut positions = self.positions(|cursor| cursor.finished(config));
        if let Some(held) = self
            .in_hand
            .as_ref()
            .filter(|_| config.enable_auto_offset_store)
            && let Ok(place) = positions.binary_search_by(|(other, _)| other.cmp(&held.partition))
        {
            positions[place].1 = held.from;
        }
        positions
    }

    /// As [`Self::finished`], with the records in hand.
    pub fn received(&self, config: &ConsumerConfig) -> Vec<(TopicPartition, Position)> {
        if config.enable_auto_offset_store {
            self.positions(Cursor::position)
        } else {
            self.finished(config)
        }
    }

    fn positions(
        &self,
        pick: impl Fn(&Cursor) -> Option<Position>,
    ) -> Vec<(TopicPartition, Position)> {
        let cursors = self.cursors.iter();
        (cursors.filter_map(|(partition, cursor)| Some((partition.clone(), pick(cursor)?))))
            .collect()
    }
}

impl Cursor {
    fn finished(&self, config: &ConsumerConfig) -> Option<Position> {
        if config.enable_auto_offset_store {
            self.stream_holds_from.or(self.position())
        } else {
            self.done.up_to(self.position())
        }
    }
}
