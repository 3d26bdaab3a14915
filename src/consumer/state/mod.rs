//! What the application and the background tasks share. Nothing in here touches the network.

mod cursor;
mod inbox;
mod member;
mod partition_request;
mod replaced;
mod routes;
mod shared;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;
use tokio::time::Instant;
use uuid::Uuid;

pub(super) use cursor::{Cursor, Need, Next, Place, Route, Serial};
pub(super) use inbox::{Inbox, InboxEntry, Item};
pub(super) use member::{Member, StrayJoins};
pub(super) use partition_request::{Entry, PartitionRequest};
pub(super) use replaced::{differ, topic_id};
pub(super) use routes::is_missing;
pub(super) use shared::Shared;
use subscription::{FirstSeen, Subscription};

use super::partition::Position;
use super::{ConsumeError, Event, Start, TopicPartition};
use crate::config::ConsumerConfig;

#[derive(Debug)]
pub(super) struct State {
    pub cursors: BTreeMap<TopicPartition, Cursor>,
    pub inbox: Inbox,
    pub subscription: Option<Subscription>,
    /// Topics of which every partition is read, outside any group.
    pub whole_topics: BTreeMap<TopicName, WholeTopic>,
    pub member: Member,
    pub stray_joins: StrayJoins,
    /// The partitions that each broker leads.
    pub leaders: BTreeMap<i32, Vec<TopicPartition>>,
    pub in_hand: Option<InHand>,
    /// Which of the clusters that the client has followed the positions belong to.
    cluster: Option<u64>,
    /// Partitions or topics have come or gone since they were last matched to brokers.
    pub needs_routing: bool,
    pub needs_metadata: bool,
    /// Goes on rising, so that a partition which is assigned again doesn't repeat a serial.
    assignments: u64,
}

/// The latest delivery. The application may still be working on it, so an automatic commit stops
/// short of it.
#[derive(Debug)]
pub(super) struct InHand {
    pub partition: TopicPartition,
    pub serial: Serial,
    pub from: Position,
    /// The leader epoch of its batch.
    pub epoch: i32,
}

#[derive(Debug)]
pub(super) struct WholeTopic {
    pub start: Start,
    /// How many of its partitions have been assigned so far.
    pub partitions: usize,
    /// The topic that had that many.
    pub id: Option<Uuid>,
}

impl State {
    pub fn new(now: Instant) -> Self {
        Self {
            cursors: BTreeMap::new(),
            inbox: Inbox::new(now),
            subscription: None,
            whole_topics: BTreeMap::new(),
            member: Member::default(),
            stray_joins: StrayJoins::default(),
            leaders: BTreeMap::new(),
            in_hand: None,
            cluster: None,
            needs_routing: false,
            needs_metadata: false,
            assignments: 0,
        }
    }

    pub fn cursor(&mut self, partition: &TopicPartition) -> Result<&mut Cursor, ConsumeError> {
        (self.cursors.get_mut(partition))
            .ok_or_else(|| ConsumeError::NotAssigned(partition.clone()))
    }

    /// The cursor, unless it has been moved or given up since it had this serial.
    pub fn readable(&mut self, partition: &TopicPartition, serial: Serial) -> Option<&mut Cursor> {
        (self.cursors.get_mut(partition))
            .filter(|cursor| cursor.serial() == serial && !cursor.is_revoked())
    }

    /// Catches up with a record that followed the latest delivery out of the same batch.
    fn note_handed_out(&mut self, offset: i64, now: Instant) {
        self.inbox.last_poll = now;
        let Some(held) = &mut self.in_hand else {
            return;
        };
        let epoch = held.epoch;
        held.from = Position { offset, epoch };
        let cursor = self.cursors.get_mut(&held.partition);
        if let Some(cursor) = cursor.filter(|cursor| cursor.serial() == held.serial) {
            let offset = offset + 1;
            cursor.delivered_to(Position { offset, epoch });
        }
    }

    /// Whether another round of fetches may start. It may bring half of `fetch.buffer.bytes`, so
    /// the other half is the most that may be waiting. A few partitions need less to stay ahead.
    pub fn has_room(&self, config: &ConsumerConfig) -> bool {
        let two_rounds = (config.max_partition_fetch_bytes).saturating_mul(2 * self.cursors.len());
        self.inbox.buffered() <= two_rounds.min(config.fetch_buffer_bytes / 2)
    }

    /// Every topic whose metadata matters.
    pub fn topics(&self) -> BTreeSet<TopicName> {
        let subscribed = self.subscription.iter().flat_map(|s| &s.topics);
        let assigned = self.cursors.keys().map(|partition| &partition.topic);
        let topics = subscribed.chain(self.whole_topics.keys()).chain(assigned);
        topics.cloned().collect()
    }

    /// Starts on those of `partitions` that aren't held yet.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>, start: Start) {
        self.add(partitions, |_, assignment| Cursor::new(assignment, start));
    }

    fn add(
        &mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        mut new_cursor: impl FnMut(&TopicPartition, u64) -> Cursor,
    ) {
        self.assignments += 1;
        let mut added = Vec::new();
        for partition in partitions {
            self.cursors
                .entry(partition)
                .or_insert_with_key(|partition| {
                    added.push(partition.clone());
                    new_cursor(partition, self.assignments)
                });
        }
        if !added.is_empty() {
            self.needs_routing = true;
            self.inbox.announce_assigned(added);
        }
    }

    pub fn unassign(&mut self, partitions: &[TopicPartition]) {
        self.note_whether_reading_began();
        for partition in partitions {
            let beginning = self
                .cursors
                .remove(partition)
                .and_then(|cursor| cursor.beginning());
            if let (Some(subscription), Some(beginning)) = (&mut self.subscription, beginning)
                && subscription.topics.contains(&partition.topic)
            {
                subscription.given_up.insert(partition.clone(), beginning);
            }
        }
        (self.in_hand).take_if(|held| partitions.contains(&held.partition));
        let held: BTreeSet<_> = self.cursors.keys().map(|it| &it.topic).collect();
        for topic in partitions.iter().map(|it| &it.topic) {
            if !held.contains(topic) {
                self.whole_topics.remove(topic);
            }
        }
        self.needs_routing = true;
    }

    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<(), ConsumeError> {
        self.cursor(partition)?.seek(to);
        self.in_hand.take_if(|held| held.partition == *partition);
        Ok(())
    }

    pub fn resume(&mut self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        let cursor = self.cursor(partition)?;
        let (is_stranded, serial) = (cursor.is_stranded(), cursor.serial());
        // Trying again would drop the news that the position is gone, which may come only once.
        let has_news = is_stranded && self.inbox.holds(partition, serial);
        self.cursor(partition)?.resume(!has_news);
        Ok(())
    }

    /// Takes on partitions that the group has handed out.
    pub fn accept(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        self.note_whether_reading_began();
        let mut subscription = self.subscription.take().unwrap_or_default();
        self.add(partitions, |partition, assignment| {
            let beginning = subscription.beginning(&partition.topic);
            if !beginning.has_begun {
                return Cursor::new(assignment, beginning.start);
            }
            let earlier = subscription.given_up.remove(partition);
            let mut cursor = Cursor::resuming(assignment, beginning.start, earlier);
            cursor.first_seen = beginning.first_seen.filter(|_| earlier.is_none());
            cursor
        });
        self.subscription = Some(subscription);
    }

    /// Stops reading `partitions`, but keeps their positions for a last commit.
    pub fn revoke(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            if let Some(cursor) = self.cursors.get_mut(partition) {
                cursor.revoke();
            }
        }
        self.inbox
            .announce_release(Event::Revoked(partitions.to_vec()));
    }

    /// Forgets every partition, without a commit.
    pub fn lose_all(&mut self) {
        let partitions: Vec<_> = self.cursors.keys().cloned().collect();
        self.unassign(&partitions);
        if partitions.is_empty() {
            self.inbox.expect_poll();
        } else {
            self.inbox.announce_loss(partitions);
        }
    }

    fn note_whether_reading_began(&mut self) {
        if let Some(subscription) = &mut self.subscription {
            let placed = (self.cursors.iter()).filter(|(_, cursor)| cursor.beginning().is_some());
            subscription.note_begun(placed.map(|(partition, _)| &partition.topic));
        }
    }

    /// The application vouches for the records in hand, so no automatic commit goes back on them.
    pub fn finish_in_hand(&mut self) {
        if let Some(held) = &mut self.in_hand
            && let Some(position) = self.cursors.get(&held.partition).and_then(Cursor::position)
        {
            held.from = position;
        }
    }

    /// Keeps `offset` for the next commit. It may cover only records that have been delivered.
    pub fn store(&mut self, partition: &TopicPartition, offset: i64) -> Result<(), ConsumeError> {
        let cursor = self.cursor(partition)?;
        cursor.stored = Some(match cursor.position() {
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

    /// The position that `pick` finds for each partition, if it finds one.
    pub fn positions(
        &self,
        pick: fn(&Cursor) -> Option<Position>,
    ) -> Vec<(TopicPartition, Position)> {
        let cursors = self.cursors.iter();
        (cursors.filter_map(|(partition, cursor)| Some((partition.clone(), pick(cursor)?))))
            .collect()
    }

    /// Each partition's position, short of the records that the application has in hand.
    pub fn finished(&self) -> Vec<(TopicPartition, Position)> {
        let mut positions = self.positions(Cursor::position);
        if let Some(held) = &self.in_hand
            && let Ok(place) = positions.binary_search_by(|(other, _)| other.cmp(&held.partition))
        {
            positions[place].1 = held.from;
        }
        positions
    }
}
