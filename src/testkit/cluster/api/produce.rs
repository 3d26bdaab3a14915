//! Produce.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::time::Instant;

use super::{Api, Hangup, Incoming};
use crate::config::{Compression, Limits};
use crate::testkit::cluster::state::State;
use crate::testkit::cluster::transaction::{Place, Write};
use crate::wire::records::{Batch, BatchError, Batches};

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_HINTS: i16 = 10;
const FIRST_UNDER_KIP_890: i16 = 12;

impl Api for ProduceRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<ProduceResponse, ResponseError> {
        if !(-1..=1).contains(&self.acks) {
            return Err(ResponseError::InvalidRequiredAcks);
        }
        Ok(incoming.shared.change(|state| {
            let (broker, client) = (incoming.broker, incoming.client_id());
            let bytes = incoming.body.len();
            incoming.throttle_for(state.produce_quota.charge(
                broker,
                client,
                bytes,
                Instant::now(),
            ));
            let response = for_each(self, |topic, data| {
                produce(state, incoming, self, topic, data)
                    .unwrap_or_else(|error| failure(error.code()))
            });
            let endpoints = hinted_endpoints(state, &response);
            response.with_node_endpoints(endpoints)
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> ProduceResponse {
        for_each(self, |_, _| failure(code))
    }

    fn frame(&self, response: &ProduceResponse, incoming: &Incoming) -> Result<Bytes, Hangup> {
        match self.acks {
            0 if partitions(response).any(|partition| partition.error_code != 0) => {
                Err("a Produce with acks=0 failed".into())
            }
            0 => Ok(Bytes::new()),
            _ => Ok(incoming.encode::<Self>(response)?),
        }
    }
}

fn for_each(
    request: &ProduceRequest,
    mut answer: impl FnMut(&TopicProduceData, &PartitionProduceData) -> PartitionProduceResponse,
) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic
            .partition_data
            .iter()
            .map(|data| answer(topic, data).with_index(data.index));
        TopicProduceResponse::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}

fn partitions(response: &ProduceResponse) -> impl Iterator<Item = &PartitionProduceResponse> {
    response
        .responses
        .iter()
        .flat_map(|topic| &topic.partition_responses)
}

fn failure(code: i16) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(code)
        .with_base_offset(-1)
}

fn produce(
    state: &mut State,
    incoming: &Incoming,
    request: &ProduceRequest,
    topic: &TopicProduceData,
    data: &PartitionProduceData,
) -> Result<PartitionProduceResponse, ResponseError> {
    let name = state
        .topics
        .name_of(&topic.name, topic.topic_id)?
        .to_owned();
    let partition = state.topics.partition(&name, data.index)?;
    if let Err(error) = partition.led_by(incoming.broker, -1) {
        let mut hint = LeaderIdAndEpoch::default();
        if let Some(leader) = partition
            .leader
            .filter(|_| incoming.version() >= FIRST_WITH_HINTS)
        {
            hint = hint
                .with_leader_id(leader.into())
                .with_leader_epoch(partition.log.epoch());
        }
        return Ok(failure(error.code()).with_current_leader(hint));
    }
    let batch = validate(
        data.records.clone().unwrap_or_default(),
        incoming.version(),
        state.max_message_bytes,
    )?;
    if batch.header().is_transactional {
        let id = request.transactional_id.as_ref();
        let write = Write {
            id: id.ok_or(ResponseError::TransactionalIdAuthorizationFailed)?,
            epoch: (batch.header().producer_id, batch.header().producer_epoch),
            place: Place::Partition(name.clone(), data.index),
            adds_itself: incoming.version() >= FIRST_UNDER_KIP_890,
        };
        state.admit_write(write)?;
    }
    let partition = state.topics.partition_mut(&name, data.index);
    let log = &mut partition.ok_or(ResponseError::UnknownTopicOrPartition)?.log;
    let response = match log.sequences.check(batch.header()) {
        Ok(Some(original)) => PartitionProduceResponse::default().with_base_offset(original),
        Ok(None) => PartitionProduceResponse::default().with_base_offset(log.append(batch)),
        Err(error) => failure(error.code()),
    };
    Ok(response.with_log_start_offset(log.start()))
}

fn validate(records: Bytes, version: i16, max_bytes: usize) -> Result<Batch, ResponseError> {
    let mut batches = Batches::new(records);
    let (Some(batch), None) = (batches.next(), batches.next()) else {
        return Err(ResponseError::InvalidRecord);
    };
    let batch = batch.or(Err(ResponseError::CorruptMessage))?;
    let header = batch.header();
    if version < FIRST_WITH_ZSTD && matches!(header.compression(), Ok(Compression::Zstd)) {
        return Err(ResponseError::UnsupportedCompressionType);
    }
    if batch.bytes().len() > max_bytes {
        return Err(ResponseError::MessageTooLarge);
    }
    batch.verify_crc().or(Err(ResponseError::CorruptMessage))?;
    let has_gaps = header.last_offset_delta != header.record_count - 1;
    let lacks_sequence = header.producer_id >= 0 && header.base_sequence < 0;
    let is_readable = matches!(
        batch.records(&Limits::default()),
        Ok(_) | Err(BatchError::CodecDisabled(_))
    );
    if has_gaps || lacks_sequence || header.is_control || !is_readable {
        return Err(ResponseError::InvalidRecord);
    }
    Ok(batch)
}

fn hinted_endpoints(state: &State, response: &ProduceResponse) -> Vec<NodeEndpoint> {
    let leaders: BTreeSet<_> = partitions(response)
        .map(|partition| partition.current_leader.leader_id)
        .collect();
    let endpoints = leaders.into_iter().filter_map(|id| {
        let endpoint = &state.nodes.get(&id.0)?.advertised;
        Some(
            NodeEndpoint::default()
                .with_node_id(id)
                .with_host(endpoint.host.clone().into())
                .with_port(endpoint.port.into()),
        )
    });
    endpoints.collect()
}
