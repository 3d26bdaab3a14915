//! Requests to the coordinators of a transaction and of its group, wherever they are now.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::state::{End, Protocol, Transactions, Unmarked};
use crate::cluster::{ApiRequest, Channel};
use crate::diagnostics::Origin;
use crate::producer::buffer::PartitionId;
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::protocol::ResponseError::{self, *};
use crate::protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use crate::protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest,
    GroupId, InitProducerIdRequest, TopicName, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use crate::protocol::protocol::Request;
use crate::retry::{Backoff, Retry};
use crate::{Client, Error, Printable, Target};

/// The coordinator is busy until it has marked the last transaction's end, which takes it a few
/// round trips. So this many tries follow each other at once, and then the pauses start short.
const PROMPT_TRIES: u32 = 3;
const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);
/// How long a broker holds a write that finds it busy (`add.partitions.to.txn.retry.backoff.ms`).
const BROKERS_BUSY_PAUSE: Duration = Duration::from_millis(20);
/// A producer that can't reach its coordinator for longer may have been replaced meanwhile.
const SOONEST_REPLACED: Duration = Duration::from_secs(10);
const KIP_890_LEVEL: i16 = 2;

/// Each call is repeated, with no deadline, until it succeeds or fails for good.
#[derive(Clone)]
pub(super) struct Coordinator {
    pub client: Client,
    pub transactions: Arc<Transactions>,
}

/// A call that failed for good.
pub(super) struct Refusal {
    pub cause: Cause,
    /// Whether one of its requests may have been carried out all the same.
    pub is_in_doubt: bool,
}

impl Refusal {
    pub fn is_fence(&self) -> bool {
        matches!(self.cause, Cause::Fenced(..))
    }

    pub fn is(&self, wanted: ResponseError) -> bool {
        matches!(self.cause, Cause::Broker { code, .. } if code == wanted)
    }
}

impl Coordinator {
    /// Gets the epoch after `current`. Without one, it fences any older producer and aborts its
    /// transaction.
    pub async fn init(&self, current: Option<ProducerId>) -> Result<ProducerId, Refusal> {
        let timeout = self
            .transactions
            .producer
            .config
            .producer
            .transaction_timeout;
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactions.id.clone()))
            .with_transaction_timeout_ms(timeout.as_millis().try_into().unwrap_or(i32::MAX))
            .with_producer_id(current.map_or(-1, |it| it.id).into())
            .with_producer_epoch(current.map_or(-1, |it| it.epoch));
        let what = "asking for an epoch";
        let (reply, channel) = self.call(None, what, &request, |it| it.error_code).await?;
        let mut state = self.transactions.lock();
        state.unanswered = 0;
        if channel.feature_level("transaction.version") >= KIP_890_LEVEL {
            state.protocol = Protocol::Kip890;
        }
        granted(what, reply.producer_id.0, reply.producer_epoch)
    }

    /// As [`Self::init`], but it gives `None` once the coordinator has been silent for long.
    pub async fn renew(&self, current: ProducerId) -> Result<Option<ProducerId>, Refusal> {
        let mut init = pin!(self.init(Some(current)));
        loop {
            if let Ok(result) = timeout(SOONEST_REPLACED, &mut init).await {
                return result.map(Some);
            }
            let mut state = self.transactions.lock();
            let latest = state.trouble.take();
            if !matches!(
                latest,
                Some(Cause::Broker {
                    code: ConcurrentTransactions,
                    ..
                })
            ) {
                (state.trouble, state.has_unanswered_init) = (latest, true);
                return Ok(None);
            }
        }
    }

    /// Adds all of the partitions, or none. Gives those that stand in the way.
    pub async fn add_partitions(
        &self,
        producer_id: ProducerId,
        partitions: &BTreeSet<PartitionId>,
    ) -> Result<Vec<(PartitionId, ResponseError)>, Refusal> {
        let partitions = Vec::from_iter(partitions);
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|ids| {
            AddPartitionsToTxnTopic::default()
                .with_name(TopicName(ids[0].topic.to_string().into()))
                .with_partitions(ids.iter().map(|id| id.index).collect())
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactions.id.clone())
            .with_v3_and_below_producer_id(producer_id.id.into())
            .with_v3_and_below_producer_epoch(producer_id.epoch)
            .with_v3_and_below_topics(topics.collect());
        let code = |reply: &AddPartitionsToTxnResponse| {
            let mut codes = refused_partitions(reply).map(|(_, code)| code);
            let is_about_topic =
                |code| matches!(code, UnknownTopicOrPartition | TopicAuthorizationFailed);
            codes
                .next()
                .filter(|it| !is_about_topic(*it))
                .map_or(0, |it| it.code())
        };
        let (reply, _) = self.call(None, "adding partitions", &request, code).await?;
        let refused = refused_partitions(&reply).map(|(id, code)| {
            let asked = partitions.binary_search(&&id).map(|_| (id, code));
            asked.map_err(|_| unreadable("adding partitions", "it refused one that was not named"))
        });
        refused.collect()
    }

    pub async fn add_group(&self, producer_id: ProducerId, group: &GroupId) -> Result<(), Refusal> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactions.id.clone())
            .with_producer_id(producer_id.id.into())
            .with_producer_epoch(producer_id.epoch)
            .with_group_id(group.clone());
        let what = format!("adding group {}", Printable(group.as_str()));
        let reply = self.call(None, &what, &request, |it| it.error_code).await;
        reply.map(drop)
    }

    /// Has the group's coordinator hold these offsets until the transaction ends.
    pub async fn commit_offsets(
        &self,
        producer_id: ProducerId,
        offsets: &TxnOffsetCommitRequest,
    ) -> Result<(), Refusal> {
        let request = (offsets.clone())
            .with_transactional_id(self.transactions.id.clone())
            .with_producer_id(producer_id.id.into())
            .with_producer_epoch(producer_id.epoch);
        let code = |reply: &TxnOffsetCommitResponse| {
            let partitions = reply.topics.iter().flat_map(|it| &it.partitions);
            let codes = partitions.filter_map(|it| ResponseError::try_from_code(it.error_code));
            // A lasting refusal comes first.
            codes
                .min_by_key(ResponseError::is_retriable)
                .map_or(0, |it| it.code())
        };
        let group = request.group_id.as_str();
        let topics = Vec::from_iter(request.topics.iter().map(|it| it.name.as_str())).join(", ");
        let (topics, name) = (Printable(topics), Printable(group));
        let what = format!("committing the offsets of {topics:.300} for group {name}");
        self.call(Some(group), &what, &request, code)
            .await
            .map(drop)
    }

    /// Gives the epoch that holds from then on.
    pub async fn end(&self, producer_id: ProducerId, end: End) -> Result<ProducerId, Refusal> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactions.id.clone())
            .with_producer_id(producer_id.id.into())
            .with_producer_epoch(producer_id.epoch)
            .with_committed(end == End::Commit);
        let what = match end {
            End::Commit => "committing",
            End::Abort => "aborting",
        };
        let until = Instant::now() + BROKERS_BUSY_PAUSE;
        let (reply, _) = self.call(None, what, &request, |it| it.error_code).await?;
        let mut state = self.transactions.lock();
        if state.protocol == Protocol::Classic {
            return Ok(producer_id);
        }
        state.unmarked = Some(Unmarked {
            producer_id,
            end,
            until,
        });
        granted(what, reply.producer_id.0, reply.producer_epoch)
    }

    /// Even with no transaction open, this tells whether the producer is fenced.
    pub async fn abort(&self, producer_id: ProducerId) -> Result<ProducerId, Refusal> {
        let result = self.end(producer_id, End::Abort).await;
        match (result, self.transactions.lock().protocol) {
            (Err(refusal), Protocol::Classic) if refusal.is(InvalidTxnState) => Ok(producer_id),
            (result, _) => result,
        }
    }

    /// Spares the next write the broker's pause: a repeat of the last end is confirmed once its
    /// markers are written. It is only for speed, so its result doesn't matter.
    pub async fn await_markers(&self) {
        let unmarked = self.transactions.lock().unmarked;
        if let Some(Unmarked {
            producer_id,
            end,
            until,
        }) = unmarked
        {
            let _ = timeout_at(until, self.end(producer_id, end)).await;
            self.transactions.lock().unmarked = None;
        }
    }

    /// It goes to the coordinator of `group` if there is one, and else to that of the transaction.
    async fn call<R: ApiRequest>(
        &self,
        group: Option<&str>,
        what: &str,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<(R::Response, Channel<R>), Refusal> {
        let (client, id) = (&self.client, self.transactions.id.as_str());
        let config = client.config();
        let mut backoff = Backoff::retry(config, client.random());
        let mut while_busy = Backoff::new(FIRST_BUSY_PAUSE, config.retry_backoff, client.random());
        let target = group.map_or(
            Target::TransactionCoordinator(id.into()),
            Target::coordinator,
        );
        let (mut is_in_doubt, mut busy_tries) = (false, 0u32);
        loop {
            let cause = match self.send(target.clone(), request).await {
                Err(error) => Cause::Client(error),
                Ok((reply, channel)) => {
                    let Some(code) = ResponseError::try_from_code(code(&reply)) else {
                        self.transactions.lock().trouble = None;
                        return Ok((reply, channel));
                    };
                    if let (NotCoordinator, Origin::Broker(broker)) = (code, channel.peer().origin)
                    {
                        client.report_misrouted(broker);
                    }
                    Cause::broker(what, code)
                }
            };
            // A coordinator that loses its role while it writes to its log says only that.
            is_in_doubt |= match &cause {
                Cause::Client(error) => error.maybe_sent(),
                Cause::Broker { code, .. } => !comes_before_any_change(*code),
                _ => true,
            };
            let pause = match &cause {
                Cause::Client(error) if error.failed_over() => Duration::ZERO,
                Cause::Broker {
                    code: ConcurrentTransactions,
                    ..
                } => {
                    busy_tries = busy_tries.saturating_add(1);
                    let earlier = busy_tries.checked_sub(PROMPT_TRIES);
                    earlier.map_or(Duration::ZERO, |it| while_busy.pause_after(it))
                }
                _ if cause.is_retriable() => {
                    match group {
                        Some(group) => client.forget_coordinator(group),
                        None => client.forget_transaction_coordinator(id),
                    }
                    let is_paced =
                        matches!(&cause, Cause::Client(it) if Retry::of(it, true) == Retry::Now);
                    if is_paced {
                        Duration::ZERO
                    } else {
                        backoff.pause()
                    }
                }
                _ => {
                    let cause = self.explain(cause, group.is_some());
                    return Err(Refusal { cause, is_in_doubt });
                }
            };
            tracing::debug!("{what} again: {cause}");
            self.transactions.lock().trouble = Some(cause);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    async fn send<R: ApiRequest>(
        &self,
        target: Target,
        request: &R,
    ) -> Result<(R::Response, Channel<R>), Error> {
        let channel = self.client.channel::<R>(target).await?;
        let newest = self.transactions.lock().protocol.newest::<R>();
        let version = newest.min(*channel.versions().end());
        let reply = channel.submit_repeatable(request, version).await?;
        // It is counted first, since a commit can be cancelled while it waits.
        self.transactions.lock().unanswered += 1;
        let reply = reply.await;
        let mut state = self.transactions.lock();
        if reply.as_ref().is_err_and(Error::maybe_sent) {
            state.has_unanswered_init |= R::KEY == InitProducerIdRequest::KEY;
        } else {
            state.unanswered -= 1;
        }
        Ok((reply?, channel))
    }

    /// Puts a code in the user's terms.
    fn explain(&self, cause: Cause, is_from_group: bool) -> Cause {
        let Cause::Broker { code, .. } = cause else {
            return cause;
        };
        match code {
            IllegalGeneration | UnknownMemberId | FencedInstanceId | RebalanceInProgress
            | StaleMemberEpoch | FencedMemberEpoch | GroupIdNotFound => Cause::Rebalanced,
            // It may mean only that this transaction has timed out. The abort will tell.
            _ if is_from_group => cause,
            ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping => {
                Cause::Fenced(code, self.reasons_for_fence(code))
            }
            _ => cause,
        }
    }

    /// The coordinator doesn't say which it was.
    fn reasons_for_fence(&self, code: ResponseError) -> String {
        let (state, id) = (
            self.transactions.lock(),
            Printable(self.transactions.id.as_str()),
        );
        let timeout = self
            .transactions
            .producer
            .config
            .producer
            .transaction_timeout;
        let mut reasons = format!("another has started with transactional.id {id}");
        if code == InvalidProducerIdMapping {
            reasons += ", or the coordinator has forgotten that id";
        }
        if state.began.is_some_and(|it| it.elapsed() >= timeout) {
            let millis = timeout.as_millis();
            reasons +=
                &format!(", or the transaction outlasted {millis} ms (transaction.timeout.ms)");
        }
        if state.has_unanswered_init {
            reasons += ", or its own request for an epoch was held up and has now arrived";
        }
        reasons
    }
}

fn comes_before_any_change(code: ResponseError) -> bool {
    matches!(
        code,
        ConcurrentTransactions
            | CoordinatorLoadInProgress
            | InvalidProducerEpoch
            | InvalidProducerIdMapping
            | InvalidTxnState
            | ProducerFenced
            | TransactionAbortable
            | TransactionalIdAuthorizationFailed
    )
}

fn refused_partitions(
    reply: &AddPartitionsToTxnResponse,
) -> impl Iterator<Item = (PartitionId, ResponseError)> {
    reply
        .results_by_topic_v3_and_below
        .iter()
        .flat_map(|topic| {
            topic.results_by_partition.iter().filter_map(|result| {
                let code = ResponseError::try_from_code(result.partition_error_code)?;
                let (topic, index) = (topic.name.as_str().into(), result.partition_index);
                (code != OperationNotAttempted).then_some((PartitionId { topic, index }, code))
            })
        })
}

fn granted(what: &str, id: i64, epoch: i16) -> Result<ProducerId, Refusal> {
    if id < 0 || epoch < 0 {
        return Err(unreadable(what, "it granted no epoch"));
    }
    Ok(ProducerId {
        id,
        epoch,
        is_transactional: true,
    })
}

fn unreadable(what: &str, fault: &str) -> Refusal {
    let cause = Cause::Broker {
        subject: what.into(),
        code: UnknownServerError,
        message: Some(fault.into()),
    };
    Refusal {
        cause,
        is_in_doubt: true,
    }
}
