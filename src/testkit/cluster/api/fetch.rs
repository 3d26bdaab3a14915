//! Fetch, with long polls, sessions and followers.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint,
    PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::Instant;

use super::{Api, Incoming, millis};
use crate::testkit::cluster::log::Log;
use crate::testkit::cluster::state::State;

const FIRST_WITH_FOLLOWERS: i16 = 11;
const FIRST_WITH_HINTS: i16 = 16;
/// The default of Kafka's `fetch.max.bytes`.
const MAX_BYTES: usize = 55 << 20;

impl Api for FetchRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<FetchResponse, ResponseError> {
        let request = &incoming
            .shared
            .lock()
            .sessions
            .expand(incoming.broker, self)?;
        let deadline = Instant::now() + millis(self.max_wait_ms);
        let response = incoming.shared.wait(|state| {
            let max_bytes = size(self.max_bytes)
                .min(MAX_BYTES)
                .min(state.fetch_quota.burst());
            let mut reading = Reading {
                state,
                request,
                incoming,
                max_bytes,
                bytes: 0,
            };
            let response = for_each(request, |topic, wanted| {
                reading
                    .partition(topic, wanted)
                    .unwrap_or_else(|error| failure(error.code()))
            });
            let bytes = reading.bytes;
            let has_enough =
                bytes >= size(self.min_bytes).min(max_bytes) || request.topics.is_empty();
            let has_news = partitions(&response).any(|data| {
                data.error_code != 0
                    || data.diverging_epoch.epoch >= 0
                    || data.preferred_read_replica.0 >= 0
            });
            if has_enough || has_news || Instant::now() >= deadline {
                if exceeds_quota(state, incoming, bytes) {
                    return ControlFlow::Break(
                        FetchResponse::default().with_session_id(request.session_id),
                    );
                }
                let endpoints = hinted_endpoints(state, &response);
                let response = state.sessions.trim(request.session_id, response);
                return ControlFlow::Break(response.with_node_endpoints(endpoints));
            }
            ControlFlow::Continue(Some(deadline))
        });
        Ok(response.await)
    }

    fn refuse(&self, _: i16, code: i16) -> FetchResponse {
        use ResponseError::{FetchSessionIdNotFound, InvalidFetchSessionEpoch};
        match ResponseError::try_from_code(code) {
            Some(FetchSessionIdNotFound | InvalidFetchSessionEpoch) => {
                FetchResponse::default().with_error_code(code)
            }
            _ => for_each(self, |_, _| failure(code)),
        }
    }
}

/// A throttled reply lists no topics (KIP-219), so its bytes don't count.
fn exceeds_quota(state: &mut State, incoming: &Incoming, bytes: usize) -> bool {
    let (quota, client) = (&mut state.fetch_quota, incoming.client_id());
    let pause = quota.charge(incoming.broker, client, bytes, Instant::now());
    let exceeds = !pause.is_zero() || incoming.exceeds_request_quota;
    if exceeds {
        quota.refund(incoming.broker, client, bytes);
        incoming.throttle_for(pause);
    }
    exceeds
}

/// One pass over the partitions of a request.
struct Reading<'a> {
    state: &'a State,
    request: &'a FetchRequest,
    incoming: &'a Incoming,
    max_bytes: usize,
    bytes: usize,
}

impl Reading<'_> {
    fn partition(
        &mut self,
        topic: &FetchTopic,
        wanted: &FetchPartition,
    ) -> Result<PartitionData, ResponseError> {
        let topics = &self.state.topics;
        let partition = topics.partition(
            topics.name_of(&topic.topic, topic.topic_id)?,
            wanted.partition,
        )?;
        let (broker, racks) = (self.incoming.broker, &self.state.racks);
        let serves_rack = racks.values().any(|it| *it == broker)
            && self.incoming.version() >= FIRST_WITH_FOLLOWERS;
        let on_behalf_of = partition.leader.filter(|_| serves_rack).unwrap_or(broker);
        let is_listed = |id: &i32| self.state.nodes.get(id).is_some_and(|it| !it.fenced);
        let nearest = racks.get(&*self.request.rack_id).copied().filter(is_listed);
        let error = match (
            partition.led_by(on_behalf_of, wanted.current_leader_epoch),
            nearest,
        ) {
            (Ok(log), Some(id)) if id != broker && partition.leader == Some(broker) => {
                let referral = PartitionData::default().with_preferred_read_replica(id.into());
                return Ok(referral.with_high_watermark(log.end()));
            }
            (Ok(log), _) => return self.read(log, wanted),
            (Err(error), _) => error,
        };
        let hints = self.incoming.version() >= FIRST_WITH_HINTS
            && error != ResponseError::UnknownLeaderEpoch;
        let leader = partition.leader.filter(|_| hints).ok_or(error)?;
        let hint = LeaderIdAndEpoch::default()
            .with_leader_id(leader.into())
            .with_leader_epoch(partition.log.epoch());
        Ok(failure(error.code()).with_current_leader(hint))
    }

    fn read(&mut self, log: &Log, wanted: &FetchPartition) -> Result<PartitionData, ResponseError> {
        let offset = wanted.fetch_offset;
        let data = PartitionData::default()
            .with_high_watermark(log.end())
            .with_last_stable_offset(log.stable_end())
            .with_log_start_offset(log.start());
        if let Some(end) = log
            .end_of_epoch(wanted.last_fetched_epoch)
            .filter(|end| *end < offset)
        {
            let diverging = EpochEndOffset::default()
                .with_epoch(wanted.last_fetched_epoch)
                .with_end_offset(end);
            return Ok(data.with_diverging_epoch(diverging));
        }
        if !(log.start()..=log.end()).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let read_committed = self.request.isolation_level == 1;
        let room = self.max_bytes.saturating_sub(self.bytes);
        let limit = size(wanted.partition_max_bytes).min(room);
        let records = log.read(
            offset,
            log.visible_end(read_committed),
            limit,
            self.bytes == 0,
        );
        self.bytes += records.len();
        let aborted = log.aborted_from(offset).map(|aborted| {
            AbortedTransaction::default()
                .with_producer_id(aborted.producer_id.into())
                .with_first_offset(aborted.first_offset)
        });
        Ok(data
            .with_records(Some(records))
            .with_aborted_transactions(read_committed.then(|| aborted.collect())))
    }
}

fn for_each(
    request: &FetchRequest,
    mut answer: impl FnMut(&FetchTopic, &FetchPartition) -> PartitionData,
) -> FetchResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .map(|wanted| answer(topic, wanted).with_partition_index(wanted.partition));
        FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    FetchResponse::default().with_responses(topics.collect())
}

fn partitions(response: &FetchResponse) -> impl Iterator<Item = &PartitionData> {
    response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions)
}

fn failure(code: i16) -> PartitionData {
    PartitionData::default()
        .with_error_code(code)
        .with_high_watermark(-1)
        .with_records(Some(Bytes::new()))
}

fn hinted_endpoints(state: &State, response: &FetchResponse) -> Vec<NodeEndpoint> {
    let leaders: BTreeSet<_> = partitions(response)
        .map(|data| data.current_leader.leader_id)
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

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}
