//! The requests of a transaction.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::call::{Refusal, is_busy};
use super::state::{End, Protocol, Transactions, Unmarked};
use crate::producer::buffer::PartitionId;
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::protocol::ResponseError::{self, *};
use crate::protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use crate::protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest,
    GroupId, InitProducerIdRequest, TopicName, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use crate::{Client, Printable};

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

impl Coordinator {
    /// Gets the epoch after `current`. Without one, it fences any older producer and aborts its
    /// transaction.
    pub async fn init(&self, current: Option<ProducerId>) -> Result<ProducerId, Refusal> {
        let timeout = self.transactions.config().transaction_timeout;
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
            if !latest.as_ref().is_some_and(is_busy) {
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
