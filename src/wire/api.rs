//! What the client has to know about particular APIs. One that is not named here is sent over the
//! general connection, is never repeated, and gets `request.timeout.ms`.

use std::any::Any;
use std::time::Duration;

use kafka_protocol::messages::{
    self, FetchRequest, JoinGroupRequest, ProduceRequest, ProduceResponse,
};
use kafka_protocol::protocol::Request;

use super::records::BatchHeader;

/// A longer throttle is a mistake or an attack.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

/// Makes these functions from one row for each API.
macro_rules! apis {
    ($($request:ident: $purpose:ident, $repeat:ident $(, $wait:ident)?;)+) => {
        pub(crate) fn facts(api_key: i16) -> (Purpose, Repeat) {
            match api_key {
                $(messages::$request::KEY => (Purpose::$purpose, Repeat::$repeat),)+
                _ => (Purpose::General, Repeat::Never),
            }
        }

        fn own_wait(request: &dyn Any) -> Option<i32> {
            None$($(.or_else(|| Some(request.downcast_ref::<messages::$request>()?.$wait)))?)+
        }

        fn throttle_time(response: &dyn Any) -> Option<i32> {
            None$(.or_else(|| {
                let found = response.downcast_ref::<<messages::$request as Request>::Response>();
                Some(found?.throttle_time_ms)
            }))+
        }

        /// The [`throttle`] of a reply that stays bytes. One that can't be read has none.
        #[cfg(feature = "proxy")]
        pub(crate) fn throttle_in(
            frame: bytes::Bytes,
            api_key: i16,
            version: i16,
            limits: &crate::config::Limits,
        ) -> Result<Duration, super::DecodeError> {
            if let Some(throttle) = share_throttle(&frame, api_key) {
                return Ok(throttle);
            }
            let throttle = match api_key {
                $(messages::$request::KEY => {
                    let response = super::decode_response::<messages::$request>(frame, version, limits);
                    response.ok().map(|it| throttle(&it))
                })+
                _ => None,
            };
            Ok(throttle.unwrap_or_default())
        }
    };
}

// The connection that it takes, whether it may be repeated, and the field that lets the broker wait.
apis! {
    ProduceRequest: Produce, Never, timeout_ms;
    FetchRequest: Fetch, Freely, max_wait_ms;
    ShareFetchRequest: Fetch, ByCaller, max_wait_ms;
    ShareAcknowledgeRequest: Fetch, ByCaller;

    JoinGroupRequest: Rebalance, Never, rebalance_timeout_ms;
    SyncGroupRequest: Rebalance, Never;
    HeartbeatRequest: Group, Freely;
    ConsumerGroupHeartbeatRequest: Group, ByCaller;
    ShareGroupHeartbeatRequest: Group, ByCaller;
    LeaveGroupRequest: Group, ByCaller;
    OffsetCommitRequest: Group, ByCaller;
    OffsetFetchRequest: Group, Freely;

    ApiVersionsRequest: General, Freely;
    MetadataRequest: General, Freely;
    ListOffsetsRequest: General, Freely;
    OffsetForLeaderEpochRequest: General, Freely;
    FindCoordinatorRequest: General, Freely;
    DescribeGroupsRequest: General, Freely;
    ConsumerGroupDescribeRequest: General, Freely;
    ListGroupsRequest: General, Freely;
    DescribeAclsRequest: General, Freely;
    DescribeConfigsRequest: General, Freely;
    DescribeLogDirsRequest: General, Freely;
    DescribeClusterRequest: General, Freely;
    DescribeProducersRequest: General, Freely;
    DescribeTransactionsRequest: General, Freely;
    ListTransactionsRequest: General, Freely;
    DescribeTopicPartitionsRequest: General, Freely;
    ListPartitionReassignmentsRequest: General, Freely;

    InitProducerIdRequest: General, ByCaller;
    AddPartitionsToTxnRequest: General, ByCaller;
    AddOffsetsToTxnRequest: General, ByCaller;
    TxnOffsetCommitRequest: General, ByCaller;
    EndTxnRequest: General, ByCaller;

    CreateTopicsRequest: General, Never, timeout_ms;
    DeleteTopicsRequest: General, Never, timeout_ms;
    CreatePartitionsRequest: General, Never, timeout_ms;
    DeleteRecordsRequest: General, Never, timeout_ms;
    IncrementalAlterConfigsRequest: General, Never;
    DeleteGroupsRequest: General, Never;
    CreateAclsRequest: General, Never;
    DeleteAclsRequest: General, Never;
    ElectLeadersRequest: General, Never, timeout_ms;
    AlterPartitionReassignmentsRequest: General, Never, timeout_ms;
}

/// What a connection carries.
///
/// A broker serves one request at a time on each connection, so those that wait are kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// Produce.
    Produce,
    /// Fetch.
    Fetch,
    /// JoinGroup and SyncGroup, which last as long as a rebalance.
    Rebalance,
    /// Heartbeats and offsets.
    Group,
    /// Everything else.
    General,
    /// Metadata, while the usual connection for it is suspect.
    Standby,
    /// Whatever one client of the proxy sends.
    Proxied,
}

impl Purpose {
    pub(crate) fn of(api_key: i16) -> Self {
        facts(api_key).0
    }
}

/// Whether a request whose fate is unknown may go again. The surer that is, the sooner its
/// connection may be left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repeat {
    #[default]
    Never,
    /// Its caller can make up for losing it, but a copy could undo what follows.
    ByCaller,
    /// A broker may get a copy of it at any time.
    Freely,
}

/// How a broker treats one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub api: i16,
    /// How long the request lets the broker take. It extends the deadline.
    pub wait: Duration,
    /// How long silence is normal, and so no ground for suspicion.
    pub hold: Duration,
    /// Whether the broker sends no reply.
    pub one_way: bool,
    pub repeat: Repeat,
    /// Whether the reply to a second try serves as the reply to the first.
    pub is_reply_reusable: bool,
    /// Whether its connection must not be left before its reply, whatever the evidence.
    pub is_pinned: bool,
}

impl Profile {
    pub fn of<R: Request + 'static>(request: &R) -> Self {
        let request = request as &dyn Any;
        let ((purpose, repeat), wait) = (facts(R::KEY), millis(own_wait(request).unwrap_or(0)));
        let mut profile = Self {
            api: R::KEY,
            repeat,
            wait,
            hold: if purpose == Purpose::Fetch {
                wait
            } else {
                Duration::ZERO
            },
            one_way: false,
            is_pinned: false,
            is_reply_reusable: repeat == Repeat::Freely,
        };
        if let Some(ProduceRequest { acks: 0, .. }) = request.downcast_ref() {
            (profile.one_way, profile.wait) = (true, Duration::ZERO);
        } else if request.downcast_ref().is_some_and(is_idempotent) {
            profile.repeat = Repeat::Freely;
        } else if let Some(fetch) = request.downcast_ref::<FetchRequest>() {
            // A fetch in a session moves the session on.
            profile.is_reply_reusable = fetch.session_epoch <= 0;
        } else if let Some(join) = request.downcast_ref::<JoinGroupRequest>() {
            profile.wait = wait.max(millis(join.session_timeout_ms));
        }
        profile
    }
}

/// A late copy of such a batch, in a transaction too, is known for a repeat if the batch was written.
fn is_idempotent(produce: &ProduceRequest) -> bool {
    let mut partitions = produce.topic_data.iter().flat_map(|it| &it.partition_data);
    partitions.all(|partition| {
        let header = partition.records.as_ref().and_then(|it| it.first_chunk());
        let header = header.map(BatchHeader::read);
        header.is_some_and(|it| it.producer_id >= 0 && it.base_sequence >= 0)
    })
}

/// Whether the response says that some records were not written.
pub(crate) fn refuses_records(response: &dyn Any) -> bool {
    let topics = response
        .downcast_ref::<ProduceResponse>()
        .map(|it| &it.responses);
    let mut partitions = topics
        .into_iter()
        .flatten()
        .flat_map(|it| &it.partition_responses);
    partitions.any(|it| it.error_code != 0)
}

/// How long the broker will ignore the connection after this response (KIP-219).
///
/// After any other response a throttle looks like a slow broker, which is also waited for.
pub(crate) fn throttle(response: &dyn Any) -> Duration {
    millis(throttle_time(response).unwrap_or(0)).min(MAX_THROTTLE)
}

/// The proxy passes versions of these APIs that the codec lacks. Each starts with the throttle.
#[cfg(feature = "proxy")]
fn share_throttle(frame: &[u8], api_key: i16) -> Option<Duration> {
    let keys = [
        messages::ShareFetchRequest::KEY,
        messages::ShareAcknowledgeRequest::KEY,
    ];
    // After the correlation id comes a header with no tags.
    let body = frame
        .get(4..)?
        .strip_prefix(&[0])
        .filter(|_| keys.contains(&api_key))?;
    Some(millis(i32::from_be_bytes(*body.first_chunk()?)).min(MAX_THROTTLE))
}

/// The newest version that keeps the request's meaning.
///
/// Later versions have topic ids in place of names, and the encoder drops the names silently.
pub(crate) fn version_ceiling(request: &dyn Any) -> i16 {
    let ceiling = if let Some(produce) = request.downcast_ref::<ProduceRequest>() {
        produce
            .topic_data
            .iter()
            .any(|topic| topic.topic_id.is_nil())
            .then_some(12)
    } else if let Some(fetch) = request.downcast_ref::<FetchRequest>() {
        fetch
            .topics
            .iter()
            .any(|topic| topic.topic_id.is_nil())
            .then_some(12)
    } else if let Some(commit) = request.downcast_ref::<messages::OffsetCommitRequest>() {
        commit
            .topics
            .iter()
            .any(|topic| !topic.name.is_empty())
            .then_some(9)
    } else if let Some(fetch) = request.downcast_ref::<messages::OffsetFetchRequest>() {
        let mut topics = fetch
            .groups
            .iter()
            .flat_map(|group| group.topics.iter().flatten());
        topics.all(|topic| !topic.name.is_empty()).then_some(9)
    } else {
        None
    };
    ceiling.unwrap_or(i16::MAX)
}

fn millis(value: i32) -> Duration {
    Duration::from_millis(value.try_into().unwrap_or(0))
}

#[cfg(all(test, feature = "proxy"))]
mod tests {
    use messages::{ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse};

    use super::*;

    #[test]
    fn a_share_reply_has_its_throttle_in_any_version() {
        let response = ShareFetchResponse::default().with_throttle_time_ms(700);
        let frame = crate::wire::encode_response::<ShareFetchRequest>(&response, 1, 7);
        let frame = frame.unwrap().freeze().split_off(4);
        for key in [ShareFetchRequest::KEY, ShareAcknowledgeRequest::KEY] {
            for version in [1, 2] {
                let throttle = throttle_in(frame.clone(), key, version, &Default::default());
                assert_eq!(throttle.unwrap(), Duration::from_millis(700));
            }
        }
    }
}
