//! Finds the replies in which a broker denies its role, as one does whose address was taken for another's.

use bytes::Bytes;
use kafka_protocol::ResponseError::{NotCoordinator, NotLeaderOrFollower};
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupHeartbeatRequest, FetchRequest, HeartbeatRequest, JoinGroupRequest,
    ProduceRequest,
};

use super::request::Request;
use crate::config::Limits;
use crate::wire::decode_response;

/// A larger reply has records in it, so its broker is the right one.
const LARGEST: usize = 64 * 1024;

pub(super) fn denies_role(request: &Request, reply: &Bytes, limits: &Limits) -> bool {
    macro_rules! any {
        ($request:ty, $code:expr, |$response:ident| $codes:expr) => {
            decode_response::<$request>(reply.clone(), request.raw.version, limits)
                .is_ok_and(|$response| $codes.into_iter().any(|it| it == $code.code()))
        };
    }
    match request.api.filter(|_| reply.len() <= LARGEST) {
        Some(ApiKey::Produce) => any!(ProduceRequest, NotLeaderOrFollower, |response| {
            let topics = response.responses.iter();
            topics
                .flat_map(|it| &it.partition_responses)
                .map(|it| it.error_code)
        }),
        Some(ApiKey::Fetch) => any!(FetchRequest, NotLeaderOrFollower, |response| {
            let topics = response.responses.iter();
            topics.flat_map(|it| &it.partitions).map(|it| it.error_code)
        }),
        Some(ApiKey::JoinGroup) => any!(JoinGroupRequest, NotCoordinator, |it| [it.error_code]),
        Some(ApiKey::Heartbeat) => any!(HeartbeatRequest, NotCoordinator, |it| [it.error_code]),
        Some(ApiKey::ConsumerGroupHeartbeat) => {
            any!(ConsumerGroupHeartbeatRequest, NotCoordinator, |it| [
                it.error_code
            ])
        }
        _ => false,
    }
}
