//! ConsumerGroupHeartbeat, the one request of `group.protocol=consumer`.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::groups::with_group_and_topics;
use super::{Api, Incoming};
use crate::testkit::cluster::group::{JOIN, Key, LEAVE_FOR_NOW};

const FIRST_WITH_OWN_ID: i16 = 1;
/// Kafka's own. The fake assigns in one way for both.
const ASSIGNORS: [&str; 2] = ["uniform", "range"];

impl Api for ConsumerGroupHeartbeatRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<Self::Response, ResponseError> {
        validate(self, incoming.version())?;
        let (interval, session_timeout) = incoming.shared.lock().consumer_group_timing;
        let response = ConsumerGroupHeartbeatResponse::default();
        with_group_and_topics(incoming, &self.group_id, |group, topics, now| {
            let mut id = self.member_id.clone();
            if id.is_empty() {
                id = group.issue_id(incoming.client_id());
            }
            let group = group.incremental(self.member_epoch == JOIN)?;
            if self.member_epoch < JOIN {
                group.leave(self)?;
                return Ok(response
                    .with_member_id(Some(id))
                    .with_member_epoch(self.member_epoch));
            }
            let standing = group.heartbeat(id, self, topics, session_timeout, now)?;
            Ok(response
                .with_member_id(Some(standing.id))
                .with_member_epoch(standing.epoch)
                .with_heartbeat_interval_ms(interval.as_millis().try_into().unwrap_or(i32::MAX))
                .with_assignment(standing.assignment.map(describe)))
        })
    }

    fn refuse(&self, _: i16, code: i16) -> ConsumerGroupHeartbeatResponse {
        ConsumerGroupHeartbeatResponse::default().with_error_code(code)
    }
}

fn validate(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), ResponseError> {
    let is_complete = match request.member_epoch {
        ..LEAVE_FOR_NOW => false,
        LEAVE_FOR_NOW => request.instance_id.is_some(),
        JOIN => {
            request.rebalance_timeout_ms >= 0
                && request.subscribed_topic_names.is_some()
                && request.topic_partitions.as_ref().is_some_and(Vec::is_empty)
        }
        _ => true,
    };
    let needs_id = version >= FIRST_WITH_OWN_ID || request.member_epoch != JOIN;
    // The fake has no subscriptions by pattern.
    let pattern = request.subscribed_topic_regex.as_deref();
    if !is_complete || (needs_id && request.member_id.is_empty()) || pattern > Some("") {
        return Err(ResponseError::InvalidRequest);
    }
    match request.server_assignor.as_deref() {
        Some(name) if !ASSIGNORS.contains(&name) => Err(ResponseError::UnsupportedAssignor),
        _ => Ok(()),
    }
}

fn describe(keys: BTreeSet<Key>) -> Assignment {
    let keys = Vec::from_iter(keys);
    let topics = keys.chunk_by(|a, b| a.0 == b.0).map(|keys| {
        TopicPartitions::default()
            .with_topic_id(keys[0].0)
            .with_partitions(keys.iter().map(|(_, index)| *index).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
