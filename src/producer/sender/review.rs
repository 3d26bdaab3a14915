//! Finds out what waiting batches need: a leader, a producer id, a connection, or an end.

use std::mem;
use std::sync::Arc;

use tokio::time::Instant;

use super::Sender;
use super::channel::BrokerChannel;
use super::ready_queue::{Offer, Status};
use crate::cluster::Metadata;
use crate::producer::buffer::{Buffer, Linger, PartitionId, Queue};
use crate::producer::error::Cause;
use crate::producer::partition::{Leader, Partition};
use crate::producer::sequencer::Next;
use crate::protocol::ResponseError;

impl Sender {
    /// Brings the ready queue up to date, and asks for what it lacks.
    pub(super) fn review(&mut self, now: Instant) {
        let shared = Arc::clone(&self.shared);
        let mut buffer = shared.buffer.lock();
        self.take_news(&mut buffer);
        for &broker in &self.stale_channels {
            buffer.set_in_flight(
                broker,
                self.channels
                    .get(broker)
                    .map_or(0, BrokerChannel::in_flight),
            );
        }
        self.review_partitions(&mut buffer, now);
        self.stale_topics.extend(self.unplaced.take_due(now));
        for topic in mem::take(&mut self.stale_topics) {
            self.review_topic(&topic, &mut buffer, now);
        }
        drop(buffer);
        if self.transactions.is_some() {
            return;
        }

        // Asking while records still wait for metadata saves them a round trip.
        let will_need_producer_id = self.shared.config.producer.idempotent()
            && self.id_source.producer_id().is_none()
            && self.unplaced.earliest().is_some();
        if self.ready_queue.needs_producer_id() || will_need_producer_id {
            self.id_source.renew(&self.client, now)
        } else {
            self.id_source.cancel()
        }
    }

    fn take_news(&mut self, buffer: &mut Buffer) {
        let news = buffer.take_news();
        for topic in news.topics {
            // A topic that is in the cache already may never need a lookup.
            if self.followed.insert(Arc::clone(&topic)) {
                self.dedicated.allow_creation(&topic);
            }
            self.stale_topics.insert(topic);
        }
        for id in news.partitions {
            self.ready_queue.touch(id);
        }
        if news.is_hurried {
            self.ready_queue.touch_lingering();
        }
    }

    fn review_topic(&mut self, topic: &Arc<str>, buffer: &mut Buffer, now: Instant) {
        let Some((queue, count)) = buffer.unplaced(topic) else {
            return self.lookups.end(topic);
        };
        let timeout = self.shared.config.producer.delivery_timeout;
        queue.fail_while(|batch| {
            (batch.ticket.first_record.at + timeout <= now).then(|| {
                let trouble = (self.lookups.trouble(topic).cloned())
                    .or_else(|| missing_partition(topic, batch.requested(), count))
                    .or_else(|| self.client.last_error().map(Cause::Client));
                Cause::TimedOut(timeout, trouble.map(Box::new))
            })
        });
        let expiry = queue
            .oldest()
            .map(|batch| batch.ticket.first_record.at + timeout);
        self.unplaced.set(topic, expiry);
        if expiry.is_some() || self.ready_queue.needs_leader(topic) {
            self.lookups.pursue(&self.dedicated, topic, count == 0, now)
        } else {
            self.lookups.end(topic)
        }
    }

    fn review_partitions(&mut self, buffer: &mut Buffer, now: Instant) {
        let linger = buffer.linger();
        let mut partitions = mem::take(&mut self.partitions);
        for id in self.ready_queue.take_stale(now) {
            let Some(queue) = buffer.queue(&id) else {
                continue;
            };
            let partition = partitions.entry(id.clone()).or_insert_with(|| {
                Partition::new(id.clone(), &self.shared.config, self.client.random())
            });
            let status = self.status(&id, partition, queue, linger, now);
            if let Some(compressor) = &self.compressor {
                queue.compress_ahead(compressor);
            }
            self.ready_queue.set(&id, status);
            if status.is_some_and(|status| status.leader.is_none()) {
                self.stale_topics.insert(id.topic);
            }
        }
        self.partitions = partitions;
    }

    fn status(
        &self,
        id: &PartitionId,
        partition: &mut Partition,
        queue: &mut Queue,
        linger: Linger,
        now: Instant,
    ) -> Option<Status> {
        let leader = leader(&self.metadata, id);
        // This comes first, since the batches that it recalls can be stranded.
        let is_routed = !self.replaced.contains(&id.topic)
            && leader.is_some_and(|it| partition.follow(it, |former| self.awaits(former)));
        let mut status = Status {
            until: self.expire(id, partition, queue, now)?,
            leader: leader.map(|leader| leader.broker),
            needs_producer_id: !self.join_transaction(id, partition, now)
                || !partition.can_number(self.id_source.producer_id()),
            offer: None,
        };
        if is_routed && !status.needs_producer_id {
            add_offer(&mut status, partition, queue, linger, now);
        }
        Some(status)
    }

    /// Without idempotence a resend may duplicate, so a former leader that lives gets to answer.
    fn awaits(&self, former_leader: i32) -> bool {
        let config = &self.shared.config.producer;
        !config.idempotent()
            && (config.retries == 0 || self.metadata.broker(former_leader).is_some())
    }

    /// Fails the batches whose time is up. Returns when that of the next will be, if any is left.
    fn expire(
        &self,
        id: &PartitionId,
        partition: &mut Partition,
        queue: &mut Queue,
        now: Instant,
    ) -> Option<Instant> {
        let timeout = self.shared.config.producer.delivery_timeout;
        let cause_of = |partition: &Partition, queued_at| {
            let trouble = || self.trouble(id, partition).map(Box::new);
            (queued_at + timeout <= now).then(|| Cause::TimedOut(timeout, trouble()))
        };
        partition.fail_while(cause_of);
        queue.fail_while(|batch| cause_of(partition, batch.ticket.first_record.at));
        let sent = partition.oldest().map(|batch| &batch.ticket);
        let oldest = sent.or(queue.oldest().map(|batch| &batch.ticket))?;
        Some(oldest.first_record.at + timeout)
    }

    /// The likeliest reason why the partition's batches are held up.
    fn trouble(&self, id: &PartitionId, partition: &Partition) -> Option<Cause> {
        let Some(leader) = leader(&self.metadata, id) else {
            let leaderless = || Cause::broker(id, ResponseError::LeaderNotAvailable);
            return Some(
                self.lookups
                    .trouble(&id.topic)
                    .cloned()
                    .unwrap_or_else(leaderless),
            );
        };
        let unreachable = self
            .channels
            .get(leader.broker)
            .and_then(|channel| channel.failure());
        (unreachable.cloned().map(Cause::Client))
            .or_else(|| partition.trouble().or(self.id_source.trouble()).cloned())
            .or_else(|| self.transactions.as_ref()?.lock().trouble.clone())
            .or_else(|| self.client.last_error().map(Cause::Client))
    }
}

fn add_offer(
    status: &mut Status,
    partition: &Partition,
    queue: &Queue,
    linger: Linger,
    now: Instant,
) {
    if let Some(end) = partition.paused_until().filter(|end| *end > now) {
        status.until = status.until.min(end);
        return;
    }
    let (queued_at, due) = match (partition.next(now), queue.oldest()) {
        (Next::Send(batch), _) => (batch.ticket.first_record.at, now),
        (Next::Admit, Some(batch)) => (batch.ticket.first_record.at, linger.end(batch)),
        (Next::Admit, None) | (Next::Wait, _) => return,
    };
    // A batch from another thread can be younger than this turn, and still have no wait.
    let is_due = due <= now.max(queued_at);
    if !is_due {
        status.until = status.until.min(due);
    }
    status.offer = Some(Offer { queued_at, is_due });
}

pub(super) fn leader(metadata: &Metadata, id: &PartitionId) -> Option<Leader> {
    let partition = metadata.partition(&id.topic, id.index)?;
    Some(Leader {
        broker: partition.leader?,
        epoch: partition.leader_epoch,
    })
}

/// Why records that asked for a partition wait, if their topic is known to have `count`.
pub(super) fn missing_partition(
    topic: &Arc<str>,
    requested: Option<i32>,
    count: usize,
) -> Option<Cause> {
    let partition = requested.filter(|_| count > 0)?;
    Some(Cause::UnknownPartition {
        topic: Arc::clone(topic),
        partition,
        count,
    })
}
