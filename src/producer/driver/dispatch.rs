//! Turns the batches that are ready into requests.

use bytes::Bytes;
use tokio::time::Instant;

use super::Driver;
use super::link::Manifest;
use super::survey::{Candidate, Survey};
use crate::Config;
use crate::config::Acks;
use crate::producer::buffer::PartitionId;
use crate::producer::sequencer::Next;
use crate::protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use crate::protocol::messages::{ProduceRequest, TopicName};
use crate::protocol::protocol::StrBytes;

/// The most that a batch adds to a request, besides itself and its topic's name.
const FRAMING: usize = 16;

impl Driver {
    /// Gives each broker one request at most. Its acceptance brings on another turn.
    pub(super) fn dispatch(&mut self, survey: Survey, now: Instant) {
        let config = self.client.config();
        let (acks, max_in_flight) = (
            config.producer.acks,
            config.max_in_flight_requests_per_connection,
        );
        self.links.retain(|broker, link| {
            // Closing is all that a broker can do to refuse a batch that wants no reply.
            if link.notice_closure() && acks == Acks::None {
                self.client.request_refresh();
            }
            link.is_in_use() || survey.brokers.contains_key(broker)
        });
        for (broker, candidates) in survey.brokers {
            let link = self.links.entry(broker).or_default();
            link.connect(&self.dedicated, broker, self.backoff.pause(0), now);
            if link.has_room(max_in_flight) && candidates.iter().any(|it| it.is_due) {
                self.send(broker, candidates, now);
            }
        }
    }

    fn send(&mut self, broker: i32, mut candidates: Vec<Candidate>, now: Instant) {
        self.last_request += 1;
        // The oldest go first, so that a busy partition can't starve the others.
        candidates.sort_by_key(|candidate| candidate.queued_at);
        let mut room = self.client.config().producer.max_request_size;
        let mut batches = Vec::new();
        for Candidate { id, .. } in candidates {
            let framing = FRAMING + id.topic.len();
            let max_size = if batches.is_empty() {
                usize::MAX
            } else {
                room.saturating_sub(framing)
            };
            if let Some(bytes) = self.launch(&id, max_size, now) {
                room = room.saturating_sub(framing + bytes.len());
                batches.push((id, bytes));
            }
        }
        if batches.is_empty() {
            // They failed in the codec, so no reply will bring on the next turn.
            return self.shared.wake_driver.notify_one();
        }
        batches.sort_by(|(a, _), (b, _)| a.cmp(b));
        let request = request(self.client.config(), &batches);
        let partitions = batches.into_iter().map(|(id, _)| id).collect();
        let manifest = Manifest {
            request: self.last_request,
            partitions,
        };
        self.links
            .entry(broker)
            .or_default()
            .submit(manifest, request);
    }

    /// Puts the partition's next batch in flight, if it is within `max_size`.
    fn launch(&mut self, id: &PartitionId, max_size: usize, now: Instant) -> Option<Bytes> {
        let identity = self.registration.identity();
        let partition = self.active.get_mut(id)?;
        match partition.next(now) {
            Next::Send(batch) if batch.size() <= max_size => {}
            Next::Send(_) | Next::Wait => return None,
            Next::Admit => {
                let batch = self
                    .shared
                    .buffer
                    .lock()
                    .queue(id)?
                    .pop_if(|it| it.size() <= max_size)?;
                // The lock is released by now, so callers go on while this compresses.
                partition.admit(batch, identity)?;
            }
        }
        partition.launch(self.last_request, identity)
    }
}

fn request(config: &Config, batches: &[(PartitionId, Bytes)]) -> ProduceRequest {
    let partition = |(id, bytes): &(PartitionId, Bytes)| {
        PartitionProduceData::default()
            .with_index(id.index)
            .with_records(Some(bytes.clone()))
    };
    let topics = batches
        .chunk_by(|(a, _), (b, _)| a.topic == b.topic)
        .map(|batches| {
            TopicProduceData::default()
                .with_name(TopicName(StrBytes::from_string(
                    batches[0].0.topic.to_string(),
                )))
                .with_partition_data(batches.iter().map(partition).collect())
        });
    let acks = match config.producer.acks {
        Acks::None => 0,
        Acks::Leader => 1,
        Acks::All => -1,
    };
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(
            config
                .request_timeout
                .as_millis()
                .try_into()
                .unwrap_or(i32::MAX),
        )
        .with_topic_data(topics.collect())
}
