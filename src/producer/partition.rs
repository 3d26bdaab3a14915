//! One partition's batches from their first sending to their result, and when to try again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::batch::{OpenBatch, SealedBatch};
use super::batch_action::{BatchAction, Reason};
use super::buffer::PartitionId;
use super::delivery::Receipt;
use super::error::{Cause, ProduceError};
use super::sequencer::{Abandoned, Counted, Next, ProducerId, RequestId, Sequencer};
use crate::config::Compression;
use crate::protocol::ResponseError;
use crate::protocol::messages::produce_response::PartitionProduceResponse;
use crate::retry::{Backoff, Retry};
use crate::text::excerpt;
use crate::{Config, Error, cluster};

/// Every batch that fails keeps a copy of the broker's explanation.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

/// How soon a batch that failed goes again.
#[derive(Clone, Copy)]
enum Resend {
    AtOnce,
    /// At once, unless the attempt before failed too.
    Eagerly,
    AfterPause,
}

pub(super) struct Partition {
    id: PartitionId,
    sequencer: Sequencer<SealedBatch>,
    retries: u32,
    is_transactional: bool,
    compression: Compression,
    /// Where the batches in flight went.
    leader: Option<Leader>,
    /// The brokers that have denied being the leader since the last time that no batch was left.
    deniers: BTreeSet<i32>,
    backoff: Backoff,
    /// Failures of the oldest batch since the last acknowledgement.
    streak: u32,
    paused_until: Option<Instant>,
    trouble: Option<Cause>,
}

impl Partition {
    pub fn new(id: PartitionId, config: &Config, seed: u64) -> Self {
        let producer = &config.producer;
        let max_in_flight = config.max_in_flight_requests_per_connection;
        Self {
            id,
            sequencer: Sequencer::new(producer.idempotent(), max_in_flight),
            retries: producer.retries,
            is_transactional: producer.transactional_id.is_some(),
            compression: producer.compression_type,
            leader: None,
            deniers: BTreeSet::new(),
            backoff: Backoff::retry(config, seed),
            streak: 0,
            paused_until: None,
            trouble: None,
        }
    }

    pub fn oldest(&self) -> Option<&SealedBatch> {
        self.sequencer.oldest()
    }

    pub fn is_oldest(&self, request: RequestId) -> bool {
        self.sequencer.carries_oldest(request)
    }

    pub fn trouble(&self) -> Option<&Cause> {
        self.trouble.as_ref()
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub fn can_number(&self, producer_id: Option<ProducerId>) -> bool {
        self.sequencer.can_number(producer_id)
    }

    pub fn grant(&mut self, producer_id: ProducerId) {
        self.sequencer.grant(producer_id);
    }

    pub fn is_numbered(&self) -> bool {
        self.sequencer.is_numbered()
    }

    /// The broker whose replies are due, if any are.
    pub fn awaited_broker(&self) -> Option<i32> {
        Some(
            self.leader
                .filter(|_| self.sequencer.has_in_flight())?
                .broker,
        )
    }

    pub fn next(&self, now: Instant) -> Next<'_, SealedBatch> {
        self.sequencer.next(now)
    }

    /// Turns to `leader`, unless replies are due from a broker that is `worth_waiting_for`.
    pub fn follow(&mut self, leader: Leader, worth_waiting_for: impl FnOnce(i32) -> bool) -> bool {
        if self.leader == Some(leader) {
            return true;
        }
        if let Some(former) = self.leader.filter(|former| former.broker != leader.broker) {
            if self.sequencer.has_in_flight() && worth_waiting_for(former.broker) {
                return false;
            }
            self.sequencer.recall();
        }
        self.leader = Some(leader);
        self.paused_until = None;
        true
    }

    pub fn admit(&mut self, batch: OpenBatch, producer_id: Option<ProducerId>) -> Option<()> {
        let batch = batch.seal(self.compression, self.sequencer.next_stamp(producer_id))?;
        if self.oldest().is_none() {
            self.deniers.clear();
        }
        self.sequencer.admit(batch);
        Some(())
    }

    /// Puts the next batch in flight.
    pub fn launch(&mut self, request: RequestId, producer_id: Option<ProducerId>) -> Option<Bytes> {
        self.paused_until = None;
        let (batch, stamp) = self.sequencer.launch(request, producer_id)?;
        Some(batch.stamped(stamp))
    }

    /// Fails batches from the oldest on, and then any that can no longer be sent.
    pub fn fail_while(&mut self, mut cause_of: impl FnMut(&Self, Instant) -> Option<Cause>) {
        while let Some(cause) = self
            .oldest()
            .and_then(|it| cause_of(self, it.ticket.first_record.at))
        {
            fail(self.sequencer.give_up_oldest(), cause);
        }
        while let Some(stranded) = self.sequencer.take_stranded() {
            fail(Some(stranded), Cause::Stranded);
        }
    }

    /// Starts again with another cluster.
    pub fn restart(&mut self) {
        for batch in self.sequencer.restart() {
            batch.ticket.fail(Cause::ClusterChanged, true);
        }
        self.leader = None;
    }

    /// The topic has been replaced. Fails the batches whose fate is unknown, and gives the others.
    ///
    /// A batch that went by name may be in the `successor`, if one of the deniers ever led that.
    pub fn dissolve(self, successor: Option<&cluster::Partition>) -> Vec<SealedBatch> {
        let never_led = |broker: &i32| {
            successor.is_none_or(|it| it.leader_epoch == 0 && it.leader != Some(*broker))
        };
        let mut unwritten = Vec::new();
        for left in self.sequencer.dissolve(self.deniers.iter().all(never_led)) {
            if left.maybe_written {
                fail(Some(left), Cause::TopicReplaced(Arc::clone(&self.id.topic)));
            } else {
                unwritten.push(left.batch);
            }
        }
        unwritten
    }

    pub fn acknowledge(&mut self, request: RequestId, offset: Option<i64>, now: Instant) {
        if let Some(batch) = self.sequencer.acknowledge(request, now) {
            let partition = self.id.index;
            batch.settle_as_written(Receipt { partition, offset });
            (self.streak, self.trouble) = (0, None);
        }
    }

    /// The request got no reply.
    pub fn on_error(&mut self, request: RequestId, error: &Error, now: Instant) {
        let (cause, maybe_sent) = (Cause::Client(error.clone()), error.maybe_sent());
        // Without idempotence a resend may duplicate the batch, which `retries` allows.
        let resend = match Retry::of(error, true) {
            Retry::Fail => return fail(self.sequencer.give_up(request, maybe_sent), cause),
            Retry::Now => Resend::AtOnce,
            Retry::AfterPause => Resend::Eagerly,
        };
        self.pause(request, resend, &cause, now);
        if maybe_sent {
            self.retry(request, true, cause)
        } else {
            self.sequencer.retry(request, false)
        }
    }

    /// The reply said nothing of this partition, unless it has been reported already.
    pub fn on_omission(&mut self, request: RequestId, now: Instant) {
        self.pause(request, Resend::AfterPause, &Cause::Unanswered, now);
        self.retry(request, true, Cause::Unanswered);
    }

    /// Returns a size to keep later batches within, if this one was too large.
    pub fn on_reply(
        &mut self,
        request: RequestId,
        reply: &PartitionProduceResponse,
        now: Instant,
    ) -> Option<usize> {
        let cause = |id: &PartitionId| refusal(id, reply, reply.error_message.as_deref());
        match BatchAction::of(reply) {
            BatchAction::Written => {
                self.acknowledge(request, Some(reply.base_offset).filter(|it| *it >= 0), now);
            }
            BatchAction::Retry { maybe_written } => {
                self.pause(request, Resend::AfterPause, &cause(&self.id), now);
                self.retry(request, maybe_written, cause(&self.id));
            }
            BatchAction::Misrouted(reason) => {
                self.pause(request, Resend::AfterPause, &cause(&self.id), now);
                self.reroute(request, reason, cause(&self.id));
            }
            // No other numbers are to be had within a transaction.
            BatchAction::OutOfSequence if self.is_transactional && self.is_oldest(request) => {
                fail(self.sequencer.give_up(request, false), cause(&self.id));
            }
            BatchAction::OutOfSequence => {
                if code_in(reply) != ResponseError::OutOfOrderSequenceNumber {
                    self.sequencer.fence(request);
                }
                self.pause(request, Resend::Eagerly, &cause(&self.id), now);
                let outdated = Cause::Outdated(code_in(reply));
                fail(self.sequencer.out_of_sequence(request), outdated);
            }
            BatchAction::Split => return self.split(request, cause(&self.id)),
            BatchAction::DropInvalid => self.drop_invalid(request, reply),
            BatchAction::Fail { maybe_written } => {
                fail(
                    self.sequencer.give_up(request, maybe_written),
                    cause(&self.id),
                );
            }
        }
        None
    }

    /// Only the oldest batch counts: those behind it fail of the same fault.
    fn pause(&mut self, request: RequestId, resend: Resend, cause: &Cause, now: Instant) {
        if !self.is_oldest(request) {
            return;
        }
        tracing::debug!("a batch failed for {}: {cause}", self.id);
        let earlier_pauses = match resend {
            Resend::AtOnce => None,
            Resend::Eagerly => self.streak.checked_sub(1),
            Resend::AfterPause => Some(self.streak),
        };
        self.paused_until = earlier_pauses.map(|earlier| now + self.backoff.pause_after(earlier));
        self.streak = self.streak.saturating_add(1);
        self.trouble = Some(cause.clone());
    }

    fn retry(&mut self, request: RequestId, maybe_written: bool, cause: Cause) {
        if self.count_failure(request, maybe_written, cause) {
            self.sequencer.retry(request, maybe_written);
        }
    }

    fn reroute(&mut self, request: RequestId, reason: Reason, cause: Cause) {
        if !self.count_failure(request, true, cause) {
            return;
        }
        match reason {
            Reason::NotLeader => {
                self.deniers.extend(self.leader.map(|leader| leader.broker));
                self.sequencer.deny(request);
            }
            Reason::NoPartition => self.sequencer.deny(request),
            Reason::Unavailable => self.sequencer.retry(request, true),
        }
    }

    /// Says whether `retries` allows another attempt, and fails the batch if not.
    fn count_failure(&mut self, request: RequestId, maybe_written: bool, cause: Cause) -> bool {
        let Some(batch) = self.sequencer.carried_by(request) else {
            return false;
        };
        if batch.failures >= self.retries {
            fail(self.sequencer.give_up(request, maybe_written), cause);
            return false;
        }
        batch.failures += 1;
        true
    }

    fn split(&mut self, request: RequestId, cause: Cause) -> Option<usize> {
        let batch = self.sequencer.carried_by(request)?;
        let (records, size) = (batch.records(), batch.plain_size);
        if records == 1 {
            fail(self.sequencer.give_up(request, false), cause);
            return None;
        }
        let half = |index| Ok(usize::from(index >= records / 2));
        self.sequencer
            .replace(request, |batch| batch.divide::<2>(self.compression, half));
        Some(size / 2)
    }

    /// Fails the records that the reply names, and keeps the rest for another attempt.
    fn drop_invalid(&mut self, request: RequestId, reply: &PartitionProduceResponse) {
        let Some(records) = self.sequencer.carried_by(request).map(|it| it.records()) else {
            return;
        };
        let named = reply.record_errors.iter();
        let culprits: BTreeMap<_, _> = named
            .map(|it| {
                (
                    it.batch_index as u32,
                    it.batch_index_error_message.as_deref(),
                )
            })
            .filter(|(index, _)| *index < records)
            .collect();
        if culprits.is_empty() || self.sequencer.maybe_written_before(request) {
            let cause = refusal(&self.id, reply, reply.error_message.as_deref());
            return fail(self.sequencer.give_up(request, false), cause);
        }
        let sort = |index| match culprits.get(&index) {
            Some(message) => Err(ProduceError::new(refusal(&self.id, reply, *message), false)),
            None => Ok(0),
        };
        self.sequencer
            .replace(request, |batch| batch.divide::<1>(self.compression, sort));
    }
}

fn code_in(reply: &PartitionProduceResponse) -> ResponseError {
    ResponseError::try_from_code(reply.error_code).unwrap_or(ResponseError::UnknownServerError)
}

fn refusal(id: &PartitionId, reply: &PartitionProduceResponse, message: Option<&str>) -> Cause {
    Cause::Broker {
        subject: id.to_string(),
        code: code_in(reply),
        message: (message.filter(|text| !text.is_empty()))
            .map(|text| excerpt(text, MAX_MESSAGE_CHARS)),
    }
}

fn fail(abandoned: Option<Abandoned<SealedBatch>>, cause: Cause) {
    if let Some(Abandoned {
        batch,
        maybe_written,
    }) = abandoned
    {
        batch.ticket.fail(cause, maybe_written);
    }
}
