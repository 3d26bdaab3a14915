//! ApiVersions.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::FinalizedFeatureKey;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Request;

use super::{Hangup, Incoming};
use crate::config::Limits;
use crate::wire::{self, handshake};

pub(super) fn api_versions(
    incoming: &Incoming,
    error: Option<ResponseError>,
    throttle: i32,
) -> Result<Bytes, Hangup> {
    let error = match error {
        Some(error) => Some(error),
        None => find_fault(incoming)?,
    };
    let state = incoming.shared.lock();
    let mut response = ApiVersionsResponse::default().with_throttle_time_ms(throttle);
    let mut version = incoming.response_version();
    match error {
        None => {
            response.api_keys.extend(state.versions.list());
            if let level @ 1.. = state.versions.transaction_version {
                let feature = FinalizedFeatureKey::default()
                    .with_name("transaction.version".into())
                    .with_min_version_level(level)
                    .with_max_version_level(level);
                (
                    response.finalized_features,
                    response.finalized_features_epoch,
                ) = (vec![feature], 1);
            }
        }
        Some(ResponseError::UnsupportedVersion) => {
            // The only layout that every client can read.
            version = 0;
            response.api_keys.extend(
                state
                    .versions
                    .list()
                    .filter(|api| api.api_key == ApiVersionsRequest::KEY),
            );
        }
        Some(_) => {}
    }
    response.error_code = error.map_or(0, |error| error.code());
    Ok(wire::encode_response::<ApiVersionsRequest>(
        &response,
        version,
        incoming.header.correlation_id,
    )?
    .freeze())
}

fn find_fault(incoming: &Incoming) -> Result<Option<ResponseError>, Hangup> {
    let state = incoming.shared.lock();
    if !state.versions.offers(incoming.key(), incoming.version()) {
        return Ok(Some(ResponseError::UnsupportedVersion));
    }
    Ok(
        match handshake::decode_expected(
            incoming.body.clone(),
            incoming.version(),
            &Limits::default(),
        )? {
            (None, None) => None,
            (Some(cluster), Some(node)) if cluster == state.id && node == incoming.broker => None,
            (Some(_), Some(_)) => Some(ResponseError::RebootstrapRequired),
            _ => Some(ResponseError::InvalidRequest),
        },
    )
}
