//! One partition's batches from their first sending to their result, and when to try again.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::time::Instant;

use super::batch::{OpenBatch, SealedBatch};
use super::buffer::PartitionId;
use super::delivery::{Outcome, Receipt};
use super::error::{Cause, ProduceError};
use super::sequencer::{Abandoned, Counted, Identity, Next, RequestId, Sequencer};
use super::verdict::Verdict;
use crate::backoff::Backoff;
use crate::config::Compression;
use crate::protocol::ResponseError;
use crate::protocol::messages::produce_response::PartitionProduceResponse;
use crate::text::excerpt;
use crate::{Config, Error};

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
    compression: Compression,
    /// Where the batches in flight went.
    leader: Option<Leader>,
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
            compression: producer.compression_type,
            leader: None,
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

    pub fn can_number(&self, identity: Option<Identity>) -> bool {
        self.sequencer.can_number(identity)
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

    pub fn admit(&mut self, batch: OpenBatch, identity: Option<Identity>) -> Option<()> {
        let batch = batch.seal(self.compression, self.sequencer.next_stamp(identity))?;
        self.sequencer.admit(batch);
        Some(())
    }

    /// Puts the next batch in flight.
    pub fn launch(&mut self, request: RequestId, identity: Option<Identity>) -> Option<Bytes> {
        self.paused_until = None;
        let (batch, stamp) = self.sequencer.launch(request, identity)?;
        Some(batch.stamped(stamp))
    }

    /// Fails batches from the oldest on, and then any that can no longer be sent.
    pub fn fail_while(&mut self, mut verdict: impl FnMut(&Self, Instant) -> Option<Cause>) {
        while let Some(cause) = self
            .oldest()
            .and_then(|it| verdict(self, it.ticket.origin.at))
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

    pub fn acknowledge(&mut self, request: RequestId, offset: Option<i64>, now: Instant) {
        if let Some(batch) = self.sequencer.acknowledge(request, now) {
            batch.ticket.settle(Outcome::Written(Receipt {
                partition: self.id.index,
                offset,
            }));
            (self.streak, self.trouble) = (0, None);
        }
    }

    /// The request got no reply.
    pub fn on_error(&mut self, request: RequestId, error: &Error, now: Instant) {
        let (cause, maybe_sent) = (Cause::Client(error.clone()), error.maybe_sent());
        if !error.is_retriable() {
            return fail(self.sequencer.give_up(request, maybe_sent), cause);
        }
        // The client paces its own dialling.
        let resend = if error.failed_over() {
            Resend::AtOnce
        } else {
            Resend::Eagerly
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
        match Verdict::of(reply) {
            Verdict::Written => {
                self.acknowledge(request, Some(reply.base_offset).filter(|it| *it >= 0), now);
            }
            verdict @ (Verdict::Retry { .. } | Verdict::Misrouted) => {
                let maybe_written = verdict
                    != Verdict::Retry {
                        maybe_written: false,
                    };
                self.pause(request, Resend::AfterPause, &cause(&self.id), now);
                self.retry(request, maybe_written, cause(&self.id));
            }
            Verdict::OutOfSequence => {
                self.pause(request, Resend::Eagerly, &cause(&self.id), now);
                let outdated = Cause::Outdated(code_in(reply));
                fail(self.sequencer.out_of_sequence(request), outdated);
            }
            Verdict::Split => return self.split(request, cause(&self.id)),
            Verdict::Weed => self.weed(request, reply),
            Verdict::Fail { maybe_written } => {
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
        let Some(batch) = self.sequencer.carried_by(request) else {
            return;
        };
        if batch.failures < self.retries {
            batch.failures += 1;
            self.sequencer.retry(request, maybe_written);
        } else {
            fail(self.sequencer.give_up(request, maybe_written), cause);
        }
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
    fn weed(&mut self, request: RequestId, reply: &PartitionProduceResponse) {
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
