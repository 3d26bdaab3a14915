//! What the application and the background tasks share. Nothing in here touches the network.

mod aside;
mod cursor;
mod done;
mod inbox;
mod member;
mod offsets;
mod partition_request;
mod replaced;
mod room;
mod routes;
mod shared;
mod source;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;
use tokio::time::Instant;
use uuid::Uuid;

pub(super) use cursor::{Cursor, Era, Need, Next, Place, Route, Serial};
pub(super) use inbox::{Inbox, InboxEntry, Item};
pub(super) use member::{Member, StrayJoins};
pub(super) use partition_request::{Entry, PartitionRequest};
pub(super) use replaced::{IdCheck, differ, topic_id};
pub(super) use routes::is_missing;
pub(super) use shared::Shared;
pub(super) use source::Source;
use subscription::FirstSeen;
pub(super) use subscription::{Pattern, Subscription};

use super::partition::Position;
use super::{ConsumeError, ConsumerStats, Start, TopicPartition};

const NAMES_LOGGED: usize = 50;

#[derive(Debug)]
pub(super) struct State {
    pub cursors: BTreeMap<TopicPartition, Cursor>,
    pub inbox: Inbox,
    pub subscription: Option<Subscription>,
    /// Topics of which every partition is read, outside any group.
    pub whole_topics: BTreeMap<TopicName, WholeTopic>,
    pub member: Member,
    pub stray_joins: StrayJoins,
    pub commits: Commits,
    /// Whether a partition was lost along with records that no transaction has committed.
    pub has_lost_records: bool,
    /// The counts so far.
    pub stats: ConsumerStats,
    /// The partitions that each broker leads, or serves as a follower.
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

#[derive(Debug, Default)]
pub(super) struct Commits {
    /// How many have been asked for in the background, and how many of those are over.
    pub asked: u64,
    pub made: u64,
    /// Whether the latest request has had no answer.
    pub is_unanswered: bool,
    /// Until then one that had none may yet arrive, and put the offsets back.
    pub in_doubt_until: Option<Instant>,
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
            commits: Commits::default(),
            has_lost_records: false,
            stats: ConsumerStats::default(),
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
            cursor.received_to(Position { offset, epoch });
        }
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
            self.inbox.aside.take(partition);
            let cursor = self.cursors.remove(partition);
            self.has_lost_records |= cursor.as_ref().is_some_and(|it| it.uncommitted.is_some());
            let beginning = cursor.and_then(|cursor| cursor.beginning());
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
        self.inbox.aside.take(partition);
        self.in_hand.take_if(|held| held.partition == *partition);
        Ok(())
    }

    pub fn resume(&mut self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        let cursor = self.cursor(partition)?;
        let (is_stranded, serial) = (cursor.is_stranded(), cursor.serial());
        // Trying again would drop the news that the position is gone, which may come only once.
        let has_news = is_stranded && self.inbox.holds(partition, serial);
        let cursor = self.cursor(partition)?;
        cursor.resume(!has_news);
        match cursor.stream {
            Some(_) => self.inbox.aside.wake(partition),
            None => self.inbox.restore(partition),
        }
        Ok(())
    }

    /// Gives the number of the partition's new stream. What was fetched for another reader is fetched again.
    pub fn split(&mut self, partition: &TopicPartition) -> Result<u64, ConsumeError> {
        self.assignments += 1;
        let number = self.assignments;
        let cursor = self.cursor(partition)?;
        cursor.stream = Some(number);
        let has_position = cursor.position().is_some();
        cursor.redeliver();
        if has_position {
            self.inbox.aside.take(partition);
        }
        self.inbox.aside.wake(partition);
        Ok(number)
    }

    pub fn abandon_stream(&mut self, partition: &TopicPartition, number: u64) {
        let cursor = self.cursors.get_mut(partition);
        if let Some(cursor) = cursor.filter(|it| it.stream == Some(number)) {
            cursor.redeliver();
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.subscription.as_ref().is_some_and(|it| it.is_ending)
    }

    /// Has the group be left, or else drops what was assigned by hand.
    pub fn stop_reading(&mut self) {
        match &mut self.subscription {
            Some(subscription) => (subscription.is_ending, subscription.pattern) = (true, None),
            None => self.end(),
        }
    }

    /// Forgets all that was read, without a word to the group or the application.
    pub fn end(&mut self) {
        self.unassign(&Vec::from_iter(self.cursors.keys().cloned()));
        self.subscription = None;
        self.whole_topics.clear();
    }

    /// Takes on partitions that the group has handed out.
    pub fn accept(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        self.note_whether_reading_began();
        // The consumer may have been dropped on another thread.
        let Some(mut subscription) = self.subscription.take() else {
            return;
        };
        let mut partitions = Vec::from_iter(partitions);
        partitions.retain(|it| !self.cursors.contains_key(it));
        self.note_change("assigned", &partitions);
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
        self.note_change("revoked", partitions);
        for partition in partitions {
            if let Some(cursor) = self.cursors.get_mut(partition) {
                cursor.revoke();
                self.inbox.aside.wake(partition);
            }
        }
    }

    fn note_change(&mut self, what: &str, partitions: &[TopicPartition]) {
        if let count @ 1.. = partitions.len() {
            self.stats.assignment_changes += 1;
            let names = Vec::from_iter(
                partitions
                    .iter()
                    .take(NAMES_LOGGED)
                    .map(ToString::to_string),
            );
            let more = if count > NAMES_LOGGED { ", ..." } else { "" };
            tracing::info!(count, "{what}: {}{more}", names.join(", "));
        }
    }

    /// Forgets every partition, without a commit.
    pub fn lose_all(&mut self) {
        let partitions: Vec<_> = self.cursors.keys().cloned().collect();
        self.note_change("lost", &partitions);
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
}
