//! InitProducerId, and the requests of a transaction.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestPartition;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::groups::with_group_and_topics;
use super::{Api, Incoming, code_of, millis};
use crate::testkit::cluster::group::{Claim, Committed};
use crate::testkit::cluster::state::State;
use crate::testkit::cluster::transaction::{Place, Write};
use crate::wire::records::Marker;

/// For EndTxn and TxnOffsetCommit.
const FIRST_UNDER_KIP_890: i16 = 5;
/// For AddPartitionsToTxn.
const FIRST_FOR_BROKERS: i16 = 4;
/// The default of Kafka's `transaction.max.timeout.ms`.
const MAX_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Applies `action`, if this broker coordinates the transactional id.
fn coordinate<T>(
    incoming: &Incoming,
    id: &str,
    action: impl FnOnce(&mut State) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    if id.is_empty() {
        return Err(InvalidRequest);
    }
    incoming.shared.change(|state| {
        if state.transactional_id(id).coordinator != Some(incoming.broker) {
            return Err(NotCoordinator);
        }
        action(state)
    })
}

impl Api for InitProducerIdRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<InitProducerIdResponse, ResponseError> {
        let timeout = millis(self.transaction_timeout_ms);
        let claimed = Some((self.producer_id.0, self.producer_epoch)).filter(|it| it.0 >= 0);
        let (producer_id, epoch) = match &self.transactional_id {
            None => incoming.shared.lock().new_producer_id(),
            Some(_) if timeout.is_zero() || timeout > MAX_TIMEOUT => {
                return Err(InvalidTransactionTimeout);
            }
            Some(id) => coordinate(incoming, id, |it| {
                it.init_transactions(id, claimed, timeout)
            })?,
        };
        Ok(InitProducerIdResponse::default()
            .with_producer_id(producer_id.into())
            .with_producer_epoch(epoch))
    }

    fn refuse(&self, _: i16, code: i16) -> InitProducerIdResponse {
        InitProducerIdResponse::default()
            .with_error_code(code)
            .with_producer_epoch(-1)
    }
}

impl Api for AddPartitionsToTxnRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<Self::Response, ResponseError> {
        if incoming.version() >= FIRST_FOR_BROKERS {
            return Err(ClusterAuthorizationFailed);
        }
        let named = || {
            let topics = self.v3_and_below_topics.iter();
            topics.flat_map(|it| it.partitions.iter().map(|index| (it.name.as_str(), *index)))
        };
        {
            // Kafka looks for the partitions before it asks the coordinator.
            let topics = &incoming.shared.lock().topics;
            let fault = |topic: &str, index| topics.partition(topic, index).err();
            if named().any(|(topic, index)| fault(topic, index).is_some()) {
                return Ok(add_each(self, |topic, index| {
                    fault(topic, index).unwrap_or(OperationNotAttempted).code()
                }));
            }
        }
        let id = &self.v3_and_below_transactional_id;
        let epoch = (
            self.v3_and_below_producer_id.0,
            self.v3_and_below_producer_epoch,
        );
        let places = named().map(|(topic, index)| Place::Partition(topic.into(), index));
        coordinate(incoming, id, |it| {
            it.transactional_id(id).add(epoch, places)
        })?;
        Ok(add_each(self, |_, _| 0))
    }

    fn refuse(&self, version: i16, code: i16) -> AddPartitionsToTxnResponse {
        match version {
            FIRST_FOR_BROKERS.. => AddPartitionsToTxnResponse::default().with_error_code(code),
            _ => add_each(self, |_, _| code),
        }
    }
}

fn add_each(
    request: &AddPartitionsToTxnRequest,
    code: impl Fn(&str, i32) -> i16,
) -> AddPartitionsToTxnResponse {
    let topics = request.v3_and_below_topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&topic.name, index))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

impl Api for AddOffsetsToTxnRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<AddOffsetsToTxnResponse, ResponseError> {
        let (id, epoch) = (
            &self.transactional_id,
            (self.producer_id.0, self.producer_epoch),
        );
        let group = Place::Group(self.group_id.to_string());
        coordinate(incoming, id, |it| {
            it.transactional_id(id).add(epoch, [group])
        })?;
        Ok(AddOffsetsToTxnResponse::default())
    }

    fn refuse(&self, _: i16, code: i16) -> AddOffsetsToTxnResponse {
        AddOffsetsToTxnResponse::default().with_error_code(code)
    }
}

impl Api for TxnOffsetCommitRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<TxnOffsetCommitResponse, ResponseError> {
        let epoch = (self.producer_id.0, self.producer_epoch);
        with_group_and_topics(incoming, &self.group_id, |_, _, _| Ok(()))?;
        incoming.shared.lock().admit_write(Write {
            id: &self.transactional_id,
            epoch,
            place: Place::Group(self.group_id.to_string()),
            adds_itself: incoming.version() >= FIRST_UNDER_KIP_890,
        })?;
        let claim = Claim {
            member: &self.member_id,
            instance: &self.group_instance_id,
            generation: self.generation_id,
        };
        with_group_and_topics(incoming, &self.group_id, |group, topics, now| {
            let keys = self.topics.iter().flat_map(|topic| {
                let key = |index| Some((topics.get(&topic.name).ok()?.id, index));
                (topic.partitions.iter()).filter_map(move |it| key(it.partition_index))
            });
            group.allow_transactional_commit(&claim, &Vec::from_iter(keys), now)?;
            Ok(commit_each(self, |topic, given| {
                let committed = Committed {
                    offset: given.committed_offset,
                    leader_epoch: given.committed_leader_epoch,
                    metadata: given.committed_metadata.clone(),
                };
                let index = given.partition_index;
                let found = topics.partition(topic, index);
                code_of(&found.and_then(|_| group.hold(epoch, (topic.into(), index), committed)))
            }))
        })
    }

    fn refuse(&self, _: i16, code: i16) -> TxnOffsetCommitResponse {
        commit_each(self, |_, _| code)
    }
}

fn commit_each(
    request: &TxnOffsetCommitRequest,
    mut commit: impl FnMut(&str, &TxnOffsetCommitRequestPartition) -> i16,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(given.partition_index)
                .with_error_code(commit(&topic.name, given))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

impl Api for EndTxnRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<EndTxnResponse, ResponseError> {
        let (id, epoch) = (
            &self.transactional_id,
            (self.producer_id.0, self.producer_epoch),
        );
        let marker = if self.committed {
            Marker::Commit
        } else {
            Marker::Abort
        };
        let raises_epoch = incoming.version() >= FIRST_UNDER_KIP_890;
        let end = |state: &mut State| state.end_transaction(id, epoch, marker, raises_epoch);
        let (producer_id, epoch) = coordinate(incoming, id, end)?;
        Ok(EndTxnResponse::default()
            .with_producer_id(producer_id.into())
            .with_producer_epoch(epoch))
    }

    fn refuse(&self, _: i16, code: i16) -> EndTxnResponse {
        EndTxnResponse::default().with_error_code(code)
    }
}
