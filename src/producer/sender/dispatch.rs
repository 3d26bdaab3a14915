//! Turns the batches that are ready into requests.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::Sender;
use super::channel::Manifest;
use crate::Config;
use crate::cluster::Metadata;
use crate::config::Acks;
use crate::producer::buffer::PartitionId;
use crate::producer::sequencer::Next;
use crate::protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use crate::protocol::messages::{ProduceRequest, TopicName};
use crate::protocol::protocol::StrBytes;

/// The most that a batch adds to a request, besides itself and its topic's name.
const FRAMING: usize = 32;

/// Event Hubs hangs up on a request of over 1,046,528 bytes, which is just short of the default
/// `max.request.size`. This leaves room for the request's header.
const SAFE_SIZE: usize = 1_040_000;
const DEFAULT_SIZE: usize = 1024 * 1024;

impl Sender {
    /// Gives each broker one request at most. Its acceptance brings on another turn.
    pub(super) fn dispatch(&mut self, now: Instant) {
        let mut brokers = self.ready_queue.take_changed_lines();
        brokers.append(&mut self.stale_channels);
        for broker in brokers {
            self.tend_channel(broker, now);
        }
    }

    fn tend_channel(&mut self, broker: i32, now: Instant) {
        let config = &self.shared.config;
        let channel = self.channels.edit(broker);
        // Closing is all that a broker can do to refuse a batch that wants no reply.
        if channel.notice_closure() && config.producer.acks == Acks::None {
            self.client.request_refresh();
        }
        if !self.ready_queue.waits_for(broker) {
            if !channel.is_in_use() {
                self.channels.remove(broker);
            }
            return;
        }
        channel.connect(&self.dedicated, broker, &mut self.backoff, now);
        let has_room = channel.has_room(config.max_in_flight_requests_per_connection);
        if has_room && self.ready_queue.is_due_at(broker) {
            self.send(broker, now);
        }
    }

    fn send(&mut self, broker: i32, now: Instant) {
        self.last_request += 1;
        let mut room = match self.shared.config.producer.max_request_size {
            SAFE_SIZE..=DEFAULT_SIZE => SAFE_SIZE,
            size => size,
        };
        let mut batches = Vec::new();
        while let Some(id) = self.ready_queue.take_offer(broker) {
            let framing = FRAMING + id.topic.len();
            let max_size = if batches.is_empty() {
                usize::MAX
            } else {
                room.saturating_sub(framing)
            };
            let Some(bytes) = self.launch(&id, max_size, now) else {
                break;
            };
            room = room.saturating_sub(framing + bytes.len());
            batches.push((id, bytes));
        }
        if batches.is_empty() {
            // The offer came to nothing, so no request will bring on the next turn.
            return self.shared.wake_sender.notify_one();
        }
        batches.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut request = request(&self.shared.config, &self.metadata, &batches);
        let mut newest = i16::MAX;
        if let Some(transactions) = &self.transactions {
            request.transactional_id = Some(transactions.id.clone());
            newest = transactions.lock().protocol.newest::<ProduceRequest>();
        }
        let bytes = batches.iter().map(|(_, batch)| batch.len()).sum();
        let partitions: Vec<_> = batches.into_iter().map(|(id, _)| id).collect();
        let topics = partitions
            .chunk_by(|a, b| a.topic == b.topic)
            .zip(&request.topic_data);
        let mut names: Vec<_> = topics
            .map(|(ids, data)| (data.topic_id, Arc::clone(&ids[0].topic)))
            .collect();
        names.sort();
        let manifest = Manifest {
            request: self.last_request,
            partitions,
            names,
            sent_at: now,
            bytes,
        };
        self.channels.edit(broker).submit(manifest, request, newest);
    }

    /// Puts the partition's next batch in flight, if it is within `max_size`.
    fn launch(&mut self, id: &PartitionId, max_size: usize, now: Instant) -> Option<Bytes> {
        let producer_id = self.id_source.producer_id();
        let partition = self.partitions.get_mut(id)?;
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
                partition.admit(batch, producer_id)?;
            }
        }
        partition.launch(self.last_request, producer_id)
    }
}

fn request(
    config: &Config,
    metadata: &Metadata,
    batches: &[(PartitionId, Bytes)],
) -> ProduceRequest {
    let partition = |(id, bytes): &(PartitionId, Bytes)| {
        PartitionProduceData::default()
            .with_index(id.index)
            .with_records(Some(bytes.clone()))
    };
    let topics = batches
        .chunk_by(|(a, _), (b, _)| a.topic == b.topic)
        .map(|batches| {
            let name = &batches[0].0.topic;
            TopicProduceData::default()
                .with_name(TopicName(StrBytes::from_string(name.to_string())))
                .with_topic_id(metadata.topic(name).map_or(Uuid::nil(), |topic| topic.id))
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
