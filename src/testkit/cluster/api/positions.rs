//! ListOffsets and OffsetForLeaderEpoch: finding a place in a log.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};

use super::{Api, Incoming};
use crate::testkit::cluster::log::Log;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const FIRST_WITH_EPOCH: i16 = 4;

impl Api for ListOffsetsRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<ListOffsetsResponse, ResponseError> {
        let state = incoming.shared.lock();
        Ok(list_each(self, |topic, wanted| {
            let partition = state
                .topics
                .partition(topic, wanted.partition_index)
                .map_err(|error| error.code())?;
            let log = partition
                .led_by(incoming.broker, wanted.current_leader_epoch)
                .map_err(|error| error.code())?;
            let mut response = ListOffsetsPartitionResponse::default();
            if let Some(found) = find(log, wanted.timestamp, self.isolation_level == 1) {
                (response.offset, response.timestamp) = found;
                if incoming.version() >= FIRST_WITH_EPOCH {
                    response.leader_epoch = log.epoch_at(response.offset);
                }
            }
            Ok(response)
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> ListOffsetsResponse {
        list_each(self, |_, _| Err(code))
    }
}

/// An offset and its timestamp.
fn find(log: &Log, timestamp: i64, read_committed: bool) -> Option<(i64, i64)> {
    let end = log.visible_end(read_committed);
    let timestamp = match timestamp {
        LATEST => return Some((end, -1)),
        EARLIEST | EARLIEST_LOCAL => return Some((log.start(), -1)),
        MAX_TIMESTAMP => log
            .batches()
            .iter()
            .map(|batch| batch.header().max_timestamp)
            .max()?,
        ..0 => return None,
        timestamp => timestamp,
    };
    log.find_time(timestamp).filter(|(offset, _)| *offset < end)
}

fn list_each(
    request: &ListOffsetsRequest,
    answer: impl Fn(&str, &ListOffsetsPartition) -> Result<ListOffsetsPartitionResponse, i16>,
) -> ListOffsetsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            answer(&topic.name, wanted)
                .unwrap_or_else(|code| {
                    ListOffsetsPartitionResponse::default().with_error_code(code)
                })
                .with_partition_index(wanted.partition_index)
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

impl Api for OffsetForLeaderEpochRequest {
    async fn answer(
        &self,
        incoming: &Incoming,
    ) -> Result<OffsetForLeaderEpochResponse, ResponseError> {
        let state = incoming.shared.lock();
        Ok(end_each(self, |topic, wanted| {
            let partition = state.topics.partition(topic, wanted.partition);
            let log = partition.and_then(|partition| {
                partition.led_by(incoming.broker, wanted.current_leader_epoch)
            });
            let response = EpochEndOffset::default();
            match log.map(|log| log.end_of_epoch(wanted.leader_epoch)) {
                Ok(Some(end)) => response
                    .with_leader_epoch(wanted.leader_epoch)
                    .with_end_offset(end),
                Ok(None) => response,
                Err(error) => response.with_error_code(error.code()),
            }
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> OffsetForLeaderEpochResponse {
        end_each(self, |_, _| EpochEndOffset::default().with_error_code(code))
    }
}

fn end_each(
    request: &OffsetForLeaderEpochRequest,
    answer: impl Fn(&str, &OffsetForLeaderPartition) -> EpochEndOffset,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .map(|wanted| answer(&topic.topic, wanted).with_partition(wanted.partition));
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
