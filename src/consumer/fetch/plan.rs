//! What one fetch asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::Instant;
use uuid::Uuid;

use super::isolation_level;
use super::session::Session;
use crate::consumer::partition::by_topic;
use crate::consumer::state::{Need, Next, PartitionRequest, Shared, State};
use crate::consumer::{TopicPartition, millis};

/// Later versions name a topic by its id.
pub(super) const LAST_VERSION_WITH_NAMES: i16 = 12;

pub(super) struct Plan {
    pub parts: Vec<PartitionRequest>,
    pub broker: i32,
    /// Whether the broker is told the rack, and so may name a follower.
    pub has_rack: bool,
    /// Whether a stream that has enough for now may want more before the fetch's wait is over.
    pub omits_stream: bool,
    max_bytes: usize,
    /// Less for a stream, since each keeps what it has got however long it takes.
    stream_bytes: usize,
}

impl Plan {
    pub fn new(state: &State, shared: &Shared, broker: i32, now: Instant) -> Next<Self> {
        let config = &shared.config;
        let mut parts = match state.fetches_for(broker, now, config) {
            Next::Now(parts) => parts,
            Next::Later(time) => return Next::Later(time),
        };
        // A broker fills its reply in the order asked, so those who have waited longest go first.
        parts.sort_by_key(|part| part.served);
        if let Some(place) = parts.iter().position(|part| part.is_fetched_alone) {
            parts = vec![parts.swap_remove(place)];
        }
        // The other half of a reply is room for what surrounds the records.
        let in_a_reply = shared.client.config().limits.frame_bytes / 2;
        let share = config.fetch_buffer_bytes / 2 / state.leaders.len();
        let max_bytes = share.min(config.fetch_max_bytes).min(in_a_reply).max(1);
        let avoids_follower = parts.iter().any(|it| it.source.avoids_follower(now));
        let omits_stream = (state.cursors_at(broker))
            .any(|(it, cursor)| cursor.stream.is_some() && !state.stream_has_room(it, config));
        Next::Now(Self {
            parts,
            broker,
            has_rack: config.client_rack.is_some() && !avoids_follower,
            omits_stream,
            max_bytes,
            stream_bytes: (config.fetch_buffer_bytes / 2 / state.cursors.len()).max(1),
        })
    }

    pub fn has_follower_parts(&self) -> bool {
        (self.parts.iter()).any(|it| it.source.follower() == Some(self.broker))
    }

    pub fn request(
        &self,
        shared: &Shared,
        session: &mut Session,
        wait: Duration,
        newest: i16,
    ) -> (FetchRequest, i16) {
        let config = &shared.config;
        let has_ids = self.parts.iter().all(|part| !topic_id(part).is_nil());
        let version = if has_ids {
            newest
        } else {
            newest.min(LAST_VERSION_WITH_NAMES)
        };
        let changes = session.ask(&self.parts, version);
        let partitions = changes.parts.iter().filter_map(|part| {
            let Need::Records(position) = part.need else {
                return None;
            };
            let share = if part.has_stream {
                self.stream_bytes
            } else {
                usize::MAX
            };
            let partition = FetchPartition::default()
                .with_partition(part.partition.index)
                .with_current_leader_epoch(part.leader_epoch())
                .with_fetch_offset(position.offset)
                .with_partition_max_bytes(size(config.max_partition_fetch_bytes.min(share)));
            Some(((&part.partition.topic, topic_id(part)), partition))
        });
        let topics = by_topic(partitions).map(|((name, id), partitions)| {
            let topic = FetchTopic::default().with_partitions(partitions);
            if version > LAST_VERSION_WITH_NAMES {
                topic.with_topic_id(id)
            } else {
                topic.with_topic(name.clone())
            }
        });
        let forgotten = (changes.forgotten.iter()).map(|(it, id)| ((&it.topic, *id), it.index));
        let forgotten = by_topic(forgotten).map(|((name, id), indexes)| {
            let topic = ForgottenTopic::default().with_partitions(indexes);
            if version > LAST_VERSION_WITH_NAMES {
                topic.with_topic_id(id)
            } else {
                topic.with_topic(name.clone())
            }
        });
        let rack = config.client_rack.clone().filter(|_| self.has_rack);
        let request = FetchRequest::default()
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_forgotten_topics_data(forgotten.collect())
            .with_rack_id(rack.unwrap_or_default().into())
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(size(config.fetch_min_bytes.min(self.max_bytes)))
            .with_max_bytes(size(self.max_bytes))
            .with_isolation_level(isolation_level(config))
            .with_topics(topics.collect());
        (request, version)
    }

    /// Takes each partition's data out of `response`, in the broker's order. Only the first answer
    /// about a partition that was asked for counts, so the work that follows is bounded by the request.
    pub fn answers(&self, response: &mut FetchResponse) -> Vec<(TopicPartition, PartitionData)> {
        let names = self
            .parts
            .iter()
            .map(|part| (topic_id(part), &part.partition.topic));
        let names: BTreeMap<_, _> = names.filter(|(id, _)| !id.is_nil()).collect();
        let mut unanswered: BTreeSet<_> = self.parts.iter().map(|part| &part.partition).collect();
        let mut answers = Vec::new();
        for topic in response.responses.drain(..) {
            let name = names.get(&topic.topic_id).copied().unwrap_or(&topic.topic);
            let named =
                |data: PartitionData| (TopicPartition::of(name, data.partition_index), data);
            let all = topic.partitions.into_iter().map(named);
            answers.extend(all.filter(|(partition, _)| unanswered.remove(partition)));
        }
        answers
    }
}

fn topic_id(part: &PartitionRequest) -> Uuid {
    part.route.map_or(Uuid::nil(), |route| route.topic_id)
}

fn size(bytes: usize) -> i32 {
    bytes.try_into().unwrap_or(i32::MAX)
}
