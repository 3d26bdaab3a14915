//! The requests that a fake broker understands.

mod admin;
mod fetch;
mod groups;
mod handshake;
mod incremental;
mod metadata;
mod offsets;
mod positions;
mod produce;
mod sasl;
mod transactions;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest,
    ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, EndTxnRequest, FetchRequest,
    FindCoordinatorRequest, HeartbeatRequest, InitProducerIdRequest, JoinGroupRequest,
    LeaveGroupRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest,
    OffsetFetchRequest, OffsetForLeaderEpochRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, SyncGroupRequest, TxnOffsetCommitRequest,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteGroupsRequest, DeleteRecordsRequest, DeleteTopicsRequest, ListGroupsRequest,
};
use kafka_protocol::protocol::Request;

use super::connection::{Hangup, Incoming};

trait Api: Request {
    /// Carries the request out. An error fails it as a whole.
    async fn answer(&self, incoming: &Incoming) -> Result<Self::Response, ResponseError>;

    /// The response that says `code` about everything in the request.
    fn refuse(&self, version: i16, code: i16) -> Self::Response;

    /// The bytes that carry `response`.
    fn frame(&self, response: &Self::Response, incoming: &Incoming) -> Result<Bytes, Hangup> {
        Ok(incoming.encode::<Self>(response)?)
    }
}

/// Carries out a request, or else refuses it with `error`, and gives the bytes to send.
pub(super) async fn serve(
    incoming: &Incoming,
    error: Option<ResponseError>,
) -> Result<Bytes, Hangup> {
    let throttle = || i32::try_from(incoming.throttle().as_millis()).unwrap_or(i32::MAX);
    macro_rules! dispatch {
        ($($api:ident),*) => {
            match incoming.key() {
                ApiVersionsRequest::KEY => handshake::api_versions(incoming, error, throttle()),
                SaslHandshakeRequest::KEY => run::<SaslHandshakeRequest>(incoming, error, |_| {}).await,
                SaslAuthenticateRequest::KEY => run::<SaslAuthenticateRequest>(incoming, error, |_| {}).await,
                $($api::KEY => run::<$api>(incoming, error, |response| response.throttle_time_ms = throttle()).await,)*
                key => Err(format!("API {key} is not implemented").into()),
            }
        };
    }
    dispatch!(
        AddOffsetsToTxnRequest,
        AddPartitionsToTxnRequest,
        ConsumerGroupDescribeRequest,
        ConsumerGroupHeartbeatRequest,
        CreatePartitionsRequest,
        CreateTopicsRequest,
        DeleteGroupsRequest,
        DeleteRecordsRequest,
        DeleteTopicsRequest,
        DescribeGroupsRequest,
        EndTxnRequest,
        FetchRequest,
        FindCoordinatorRequest,
        HeartbeatRequest,
        InitProducerIdRequest,
        JoinGroupRequest,
        LeaveGroupRequest,
        ListGroupsRequest,
        ListOffsetsRequest,
        MetadataRequest,
        OffsetCommitRequest,
        OffsetFetchRequest,
        OffsetForLeaderEpochRequest,
        ProduceRequest,
        SyncGroupRequest,
        TxnOffsetCommitRequest
    )
}

async fn run<R: Api>(
    incoming: &Incoming,
    error: Option<ResponseError>,
    finish: impl FnOnce(&mut R::Response),
) -> Result<Bytes, Hangup> {
    let request: R = incoming.decode()?;
    let answer = match error {
        Some(error) => Err(error),
        None => request.answer(incoming).await,
    };
    let mut response =
        answer.unwrap_or_else(|error| request.refuse(incoming.version(), error.code()));
    finish(&mut response);
    request.frame(&response, incoming)
}

/// A timeout from the wire, where a negative one is none at all.
pub(super) fn millis(timeout: i32) -> Duration {
    Duration::from_millis(timeout.try_into().unwrap_or(0))
}

fn code_of<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
