//! Finds out what each waiting batch needs: a leader, a producer id, a connection, or an end.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::Driver;
use crate::cluster::Metadata;
use crate::producer::buffer::{Buffer, Linger, PartitionId, Queue};
use crate::producer::error::Cause;
use crate::producer::partition::{Leader, Partition};
use crate::producer::sequencer::Next;
use crate::protocol::ResponseError;

pub(super) struct Survey {
    /// Every broker that a batch waits for, with the partitions that could send to it now.
    pub brokers: BTreeMap<i32, Vec<Candidate>>,
    pub deadline: Instant,
    needs_identity: bool,
    leaderless: Vec<Arc<str>>,
    drained: Vec<PartitionId>,
}

pub(super) struct Candidate {
    pub id: PartitionId,
    pub queued_at: Instant,
    /// A batch that still lingers goes only if another is due.
    pub is_due: bool,
}

impl Survey {
    fn wake_at(&mut self, time: Instant) {
        self.deadline = self.deadline.min(time);
    }
}

impl Driver {
    pub(super) fn survey(&mut self, now: Instant) -> Survey {
        let mut survey = Survey {
            brokers: BTreeMap::new(),
            deadline: now + super::IDLE_PERIOD,
            needs_identity: false,
            leaderless: Vec::new(),
            drained: Vec::new(),
        };
        let shared = Arc::clone(&self.shared);
        let mut buffer = shared.buffer.lock();
        self.take_news(&mut buffer);
        self.survey_unplaced(&mut buffer, &mut survey, now);
        self.survey_partitions(&mut buffer, &mut survey, now);
        drop(buffer);

        for id in survey.drained.drain(..) {
            self.resting.extend(self.active.remove_entry(&id));
        }
        for topic in &survey.leaderless {
            self.lookups.pursue(&self.client, topic, false, now);
        }
        self.lookups.end_the_rest();
        match survey.needs_identity {
            true => self.registration.renew(&self.client, now),
            false => self.registration.cancel(),
        }
        survey
    }

    fn take_news(&mut self, buffer: &mut Buffer) {
        let news = buffer.take_news();
        self.unplaced.extend(news.unplaced);
        for id in news.partitions {
            self.active.entry(id).or_insert_with_key(|id| {
                let new = || Partition::new(id.clone(), self.client.config(), self.client.random());
                self.resting.remove(id).unwrap_or_else(new)
            });
        }
    }

    fn survey_unplaced(&mut self, buffer: &mut Buffer, survey: &mut Survey, now: Instant) {
        let config = &self.client.config().producer;
        let timeout = config.delivery_timeout;
        self.unplaced.retain(|topic| {
            let Some((queue, count)) = buffer.unplaced(topic) else {
                return false;
            };
            queue.fail_while(|batch| {
                (batch.ticket.origin.at + timeout <= now).then(|| {
                    let trouble = (self.lookups.trouble(topic).cloned())
                        .or_else(|| missing_partition(topic, batch.requested, count))
                        .or_else(|| self.client.last_error().map(Cause::Client));
                    Cause::TimedOut(timeout, trouble.map(Box::new))
                })
            });
            let Some(oldest) = queue.oldest() else {
                return false;
            };
            survey.wake_at(oldest.ticket.origin.at + timeout);
            self.lookups.pursue(&self.client, topic, count == 0, now);
            true
        });
        // Asking now saves the first record a round trip.
        let lacks_identity = config.idempotent() && self.registration.identity().is_none();
        survey.needs_identity |= lacks_identity && !self.unplaced.is_empty();
    }

    fn survey_partitions(&mut self, buffer: &mut Buffer, survey: &mut Survey, now: Instant) {
        let linger = buffer.linger();
        let mut active = std::mem::take(&mut self.active);
        for (id, partition) in &mut active {
            let Some(queue) = buffer.queue(id) else {
                continue;
            };
            match self.expire(id, partition, queue, now) {
                Some(expiry) => survey.wake_at(expiry),
                None => {
                    survey.drained.push(id.clone());
                    continue;
                }
            }
            if let Some(broker) = self.route(id, partition, survey) {
                let candidate = candidate(id, partition, queue, linger, survey, now);
                survey.brokers.entry(broker).or_default().extend(candidate);
            }
        }
        self.active = active;
    }

    /// Fails the batches whose time is up. Returns when that of the next will be, if any is left.
    fn expire(
        &self,
        id: &PartitionId,
        partition: &mut Partition,
        queue: &mut Queue,
        now: Instant,
    ) -> Option<Instant> {
        let timeout = self.client.config().producer.delivery_timeout;
        let verdict = |partition: &Partition, queued_at| {
            let trouble = || self.trouble(id, partition).map(Box::new);
            (queued_at + timeout <= now).then(|| Cause::TimedOut(timeout, trouble()))
        };
        partition.fail_while(verdict);
        queue.fail_while(|batch| verdict(partition, batch.ticket.origin.at));
        let sent = partition.oldest().map(|batch| &batch.ticket);
        let oldest = sent.or(queue.oldest().map(|batch| &batch.ticket))?;
        Some(oldest.origin.at + timeout)
    }

    /// The broker that the partition may send to, once it has a leader and an id.
    fn route(
        &self,
        id: &PartitionId,
        partition: &mut Partition,
        survey: &mut Survey,
    ) -> Option<i32> {
        let can_number = partition.can_number(self.registration.identity());
        survey.needs_identity |= !can_number;
        let Some(leader) = leader(&self.metadata, id) else {
            if survey.leaderless.last() != Some(&id.topic) {
                survey.leaderless.push(Arc::clone(&id.topic));
            }
            return None;
        };
        // The connection is made while the id is on its way.
        survey.brokers.entry(leader.broker).or_default();
        // Without idempotence a resend may duplicate, so a former leader that lives gets to answer.
        let config = &self.client.config().producer;
        let worth_waiting_for = |former| {
            !config.idempotent() && (config.retries == 0 || self.metadata.broker(former).is_some())
        };
        (partition.follow(leader, worth_waiting_for) && can_number).then_some(leader.broker)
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
            .links
            .get(&leader.broker)
            .and_then(|link| link.failure());
        (unreachable.cloned().map(Cause::Client))
            .or_else(|| partition.trouble().or(self.registration.trouble()).cloned())
            .or_else(|| self.client.last_error().map(Cause::Client))
    }
}

fn candidate(
    id: &PartitionId,
    partition: &Partition,
    queue: &Queue,
    linger: Linger,
    survey: &mut Survey,
    now: Instant,
) -> Option<Candidate> {
    if let Some(end) = partition.paused_until().filter(|end| *end > now) {
        survey.wake_at(end);
        return None;
    }
    let (queued_at, due) = match partition.next(now) {
        Next::Wait => return None,
        Next::Send(batch) => (batch.ticket.origin.at, now),
        Next::Admit => queue
            .oldest()
            .map(|batch| (batch.ticket.origin.at, linger.end(batch)))?,
    };
    // A batch from another thread can be younger than this turn, and still have no wait.
    let is_due = due <= now.max(queued_at);
    if !is_due {
        survey.wake_at(due);
    }
    Some(Candidate {
        id: id.clone(),
        queued_at,
        is_due,
    })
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
