//! Takes in replies, connections, metadata and producer ids.

use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::Sender;
use super::channel::{ChannelEvent, Manifest};
use super::review::{leader, missing_partition};
use crate::cluster::{LeaderHint, Metadata};
use crate::config::{Acks, Endpoint};
use crate::producer::batch_action::{BatchAction, Reason};
use crate::producer::buffer::PartitionId;
use crate::producer::error::Cause;
use crate::producer::partition::Partition;
use crate::protocol::messages::ProduceResponse;
use crate::protocol::messages::produce_response::PartitionProduceResponse;
use crate::{Client, Result};

impl Sender {
    /// Handles all that is ready, and is ready itself if there was anything.
    pub(super) fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let events = self.channels.poll(cx);
        let mut progress = !events.is_empty();
        for (broker, event) in events {
            self.on_channel_event(broker, event);
        }
        while let Poll::Ready((topic, trouble)) = self.lookups.poll(cx) {
            self.on_lookup(&topic, trouble, Instant::now());
            progress = true;
        }
        if let Poll::Ready(result) = self.id_source.poll(cx) {
            self.ready_queue.touch_all();
            if let Err(cause) = result {
                let producer_id = self.id_source.producer_id();
                self.fail_if_final(&cause, |_, _, partition| !partition.can_number(producer_id));
            }
            progress = true;
        }
        if progress {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn on_channel_event(&mut self, broker: i32, event: ChannelEvent) {
        self.stale_channels.insert(broker);
        match event {
            ChannelEvent::Ready => {}
            ChannelEvent::Unreachable(error) => {
                self.fail_if_final(&Cause::Client(error), |metadata, id, _| {
                    leader(metadata, id).is_some_and(|leader| leader.broker == broker)
                });
            }
            ChannelEvent::Answered(manifest, result) => {
                self.on_answer(broker, &manifest, &result, Instant::now());
            }
        }
    }

    fn on_answer(
        &mut self,
        broker: i32,
        manifest: &Manifest,
        result: &Result<ProduceResponse>,
        now: Instant,
    ) {
        self.count(manifest, result, now);
        let wants_reply = self.shared.config.producer.acks != Acks::None;
        match result {
            Ok(response) => self.on_response(broker, manifest, response, now),
            Err(_) if !wants_reply => self.client.request_refresh(),
            Err(_) => {}
        }
        for id in &manifest.partitions {
            let Some(partition) = self.partitions.get_mut(id) else {
                continue;
            };
            self.ready_queue.touch(id.clone());
            match result {
                Ok(_) if wants_reply => partition.on_omission(manifest.request, now),
                Ok(_) => partition.acknowledge(manifest.request, None, now),
                Err(error) => partition.on_error(manifest.request, error, now),
            }
        }
    }

    fn count(&self, manifest: &Manifest, result: &Result<ProduceResponse>, now: Instant) {
        let mut stats = self.shared.stats.lock();
        stats.sent_bytes += manifest.bytes as u64;
        let Ok(response) = result else {
            stats.failed_requests += 1;
            return;
        };
        stats.requests += 1;
        stats.request_time += now - manifest.sent_at;
        stats.throttle_time +=
            std::time::Duration::from_millis(response.throttle_time_ms.max(0) as u64);
    }

    fn on_response(
        &mut self,
        broker: i32,
        manifest: &Manifest,
        response: &ProduceResponse,
        now: Instant,
    ) {
        let mut is_denied = false;
        for topic in &response.responses {
            for reply in &topic.partition_responses {
                let Some(id) = manifest.find(topic, reply.index) else {
                    continue;
                };
                let Some(partition) = self.partitions.get_mut(id) else {
                    continue;
                };
                // What is said of a topic that has been replaced says nothing of the new one.
                if let BatchAction::Misrouted(reason) = BatchAction::of(reply)
                    && partition.is_oldest(manifest.request)
                    && !self.replaced.contains(&id.topic)
                {
                    is_denied |= reason == Reason::NotLeader;
                    self.client.request_refresh();
                    pass_on_hint(&self.client, id, reply, response);
                }
                if let Some(size) = partition.on_reply(manifest.request, reply, now) {
                    self.shared.buffer.lock().limit_batches(&id.topic, size);
                }
            }
        }
        if is_denied {
            self.client.report_misrouted(broker);
        }
    }

    fn on_lookup(&mut self, topic: &Arc<str>, trouble: Option<Cause>, now: Instant) {
        self.catch_up_with_metadata(now);
        self.stale_topics.insert(Arc::clone(topic));
        if let Some(cause) = &trouble {
            self.fail_if_final(cause, |metadata, id, _| {
                id.topic == *topic && leader(metadata, id).is_none()
            });
        }
        let mut buffer = self.shared.buffer.lock();
        self.replaced
            .extend(buffer.learn(&self.metadata, Some(topic), now));
        let Some((unplaced, count)) = buffer.unplaced(topic) else {
            return;
        };
        // A topic or partition that was just created takes a while to show.
        let limit = self.shared.config.producer.max_block;
        unplaced.fail_while(|batch| {
            let has_waited = now.duration_since(batch.ticket.first_record.at) >= limit;
            match &trouble {
                Some(cause @ Cause::UnknownTopic(_)) => has_waited.then(|| cause.clone()),
                Some(cause) => (!cause.is_retriable()).then(|| cause.clone()),
                None => missing_partition(topic, batch.requested(), count).filter(|_| has_waited),
            }
        });
    }

    /// If waiting won't cure `cause`, fails every batch of the partitions that it `blocks`.
    fn fail_if_final(
        &mut self,
        cause: &Cause,
        blocks: impl Fn(&Metadata, &PartitionId, &Partition) -> bool,
    ) {
        if cause.is_retriable() {
            return;
        }
        let mut buffer = self.shared.buffer.lock();
        for (id, partition) in &mut self.partitions {
            if blocks(&self.metadata, id, partition) {
                self.ready_queue.touch(id.clone());
                partition.fail_while(|_, _| Some(cause.clone()));
                if let Some(queue) = buffer.queue(id) {
                    queue.fail_while(|_| Some(cause.clone()));
                }
            }
        }
    }
}

/// A broker may name the new leader (KIP-951), which saves waiting for metadata.
fn pass_on_hint(
    client: &Client,
    id: &PartitionId,
    reply: &PartitionProduceResponse,
    response: &ProduceResponse,
) {
    let (leader, epoch) = (
        reply.current_leader.leader_id,
        reply.current_leader.leader_epoch,
    );
    if leader.0 < 0 {
        return;
    }
    let node = response
        .node_endpoints
        .iter()
        .find(|node| node.node_id == leader);
    let endpoint = node.and_then(|it| Some(Endpoint::new(&*it.host, it.port.try_into().ok()?)));
    let hint = LeaderHint {
        leader: leader.0,
        epoch,
        endpoint,
    };
    client.hint_leader(&id.topic, id.index, hint);
}
