//! What the client has to know about particular APIs. One that is not named here is sent over the
//! general connection, is never repeated, and gets `request.timeout.ms`.

use std::any::Any;
use std::time::Duration;

use kafka_protocol::messages::{self, ApiKey, FetchRequest, JoinGroupRequest, ProduceRequest};
use kafka_protocol::protocol::Request;

/// A longer throttle is a mistake or an attack.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

/// Evaluates `$read` if `$message` is one of the listed types.
macro_rules! read_any {
    ($message:expr, |$it:ident| $read:expr, $($kind:ident),+ $(,)?) => {
        None$(.or_else(|| $message.downcast_ref::<messages::$kind>().map(|$it| $read)))+
    };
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
}

impl Purpose {
    pub(crate) fn of(api_key: i16) -> Self {
        facts(api_key).0
    }
}

#[derive(PartialEq)]
enum Effect {
    Reads,
    Writes,
}

/// The connection that each API takes, and whether it changes anything.
fn facts(api_key: i16) -> (Purpose, Effect) {
    use ApiKey::*;
    use Effect::{Reads, Writes};
    let Ok(api) = ApiKey::try_from(api_key) else {
        return (Purpose::General, Writes);
    };
    match api {
        Produce => (Purpose::Produce, Writes),
        Fetch => (Purpose::Fetch, Reads),
        ShareFetch => (Purpose::Fetch, Writes),
        JoinGroup | SyncGroup => (Purpose::Rebalance, Writes),
        Heartbeat | ConsumerGroupHeartbeat | LeaveGroup | OffsetCommit => (Purpose::Group, Writes),
        OffsetFetch => (Purpose::Group, Reads),
        ApiVersions
        | Metadata
        | ListOffsets
        | OffsetForLeaderEpoch
        | FindCoordinator
        | DescribeGroups
        | ConsumerGroupDescribe
        | ListGroups
        | DescribeAcls
        | DescribeConfigs
        | DescribeLogDirs
        | DescribeCluster
        | DescribeProducers
        | DescribeTransactions
        | ListTransactions
        | DescribeTopicPartitions
        | ListPartitionReassignments => (Purpose::General, Reads),
        _ => (Purpose::General, Writes),
    }
}

/// How a broker treats one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    /// How long the request lets the broker take. It extends the deadline.
    pub wait: Duration,
    /// How long silence is normal, and so no ground for suspicion.
    pub hold: Duration,
    /// Whether the broker sends no reply.
    pub one_way: bool,
    /// Whether it can be sent again without knowing its fate.
    pub is_repeatable: bool,
}

impl Profile {
    pub fn of<R: Request + 'static>(request: &R) -> Self {
        let (request, mut profile) = (request as &dyn Any, Self::default());
        // A fetch in a session moves the session on.
        let in_session = |fetch: &FetchRequest| fetch.session_epoch > 0;
        profile.is_repeatable =
            facts(R::KEY).1 == Effect::Reads && !request.downcast_ref().is_some_and(in_session);
        if let Some(produce) = request.downcast_ref::<ProduceRequest>() {
            profile.one_way = produce.acks == 0;
            profile.wait = millis(if profile.one_way {
                0
            } else {
                produce.timeout_ms
            });
        } else if let Some(poll) = read_any!(
            request,
            |it| it.max_wait_ms,
            FetchRequest,
            ShareFetchRequest
        ) {
            profile.hold = millis(poll);
            profile.wait = profile.hold;
        } else if let Some(join) = request.downcast_ref::<JoinGroupRequest>() {
            profile.wait = millis(join.rebalance_timeout_ms.max(join.session_timeout_ms));
        } else {
            let timeout = read_any!(
                request,
                |it| it.timeout_ms,
                CreateTopicsRequest,
                DeleteTopicsRequest,
                CreatePartitionsRequest,
                DeleteRecordsRequest,
                ElectLeadersRequest,
                AlterPartitionReassignmentsRequest,
            );
            profile.wait = millis(timeout.unwrap_or(0));
        }
        profile
    }
}

/// How long the broker will ignore the connection after this response (KIP-219).
///
/// After any other response a throttle looks like a slow broker, which is also waited for.
pub(crate) fn throttle(response: &dyn Any) -> Duration {
    let throttle = read_any!(
        response,
        |it| it.throttle_time_ms,
        ProduceResponse,
        FetchResponse,
        MetadataResponse,
        ListOffsetsResponse,
        OffsetCommitResponse,
        OffsetFetchResponse,
        FindCoordinatorResponse,
        JoinGroupResponse,
        HeartbeatResponse,
        SyncGroupResponse,
        ConsumerGroupHeartbeatResponse,
        InitProducerIdResponse,
        CreateTopicsResponse,
        CreatePartitionsResponse,
        DeleteTopicsResponse,
    );
    millis(throttle.unwrap_or(0)).min(MAX_THROTTLE)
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
