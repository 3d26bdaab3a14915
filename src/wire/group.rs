//! The payloads that members of a classic consumer group send each other through the broker.
//!
//! Each starts with its version. Later versions only add fields at the end, so one that is newer
//! than we know is read as the newest that we do.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Decodable;

use super::schema::{CONSUMER_PROTOCOL_ASSIGNMENT, CONSUMER_PROTOCOL_SUBSCRIPTION, Layout};
use super::{DecodeError, guard};
use crate::config::Limits;

/// Reads a member's metadata from a JoinGroup response.
pub fn decode_subscription(
    payload: Bytes,
    limits: &Limits,
) -> Result<ConsumerProtocolSubscription, DecodeError> {
    decode(payload, &CONSUMER_PROTOCOL_SUBSCRIPTION, limits)
}

/// Reads the assignment in a SyncGroup response. An empty payload assigns nothing.
pub fn decode_assignment(
    payload: Bytes,
    limits: &Limits,
) -> Result<ConsumerProtocolAssignment, DecodeError> {
    if payload.is_empty() {
        return Ok(ConsumerProtocolAssignment::default());
    }
    decode(payload, &CONSUMER_PROTOCOL_ASSIGNMENT, limits)
}

fn decode<M: Decodable>(
    mut payload: Bytes,
    layout: &Layout,
    limits: &Limits,
) -> Result<M, DecodeError> {
    let version = payload.try_get_i16().map_err(|_| DecodeError::Malformed {
        message: layout.name,
        version: 0,
        offset: 0,
        reason: "it is too short to hold a version".to_owned(),
    })?;
    let version = version.min(*layout.versions.end());
    guard::decode(&mut payload, layout, version, limits)
}
