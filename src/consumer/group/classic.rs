//! The classic protocol: every member joins, and one of them assigns. Unless it is cooperative, a
//! member first gives up all that it holds.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, SyncGroupRequest, TopicName, consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::leader::{SharedOut, lead};
use super::{afford, is_cooperative, log_join, release, resubscribed, subscription};
use crate::consumer::coordinator::Coordinator;
use crate::consumer::partition::indexes_by_topic;
use crate::consumer::state::{Member, Shared};
use crate::consumer::{ConsumeError, TopicPartition, millis};
use crate::retry::Retries;
use crate::wire::group::decode_assignment;

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");
/// A coordinator converts a group to the newer protocol only if its members write this version.
const PAYLOAD_VERSION: i16 = 3;

/// What one rebalance settled.
struct Generation {
    partitions: Vec<TopicPartition>,
    shared_out: SharedOut,
}

pub(super) async fn take_part(shared: &Shared) -> Result<Infallible, ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let mut retries = Retries::default();
    loop {
        let (topics, revision) = subscription(shared);
        let Generation {
            partitions,
            shared_out,
        } = match rebalance(&mut coordinator, topics).await {
            Err(error) if matches!(error.code(), Some(RebalanceInProgress | MemberIdRequired)) => {
                shared.back_off(&mut retries).await;
                continue;
            }
            generation => generation?,
        };
        retries = Retries::default();
        log_join(shared);
        let surplus = shared.update(|state| {
            let kept = BTreeSet::from_iter(&partitions);
            let surplus = Vec::from_iter(
                state
                    .cursors
                    .keys()
                    .filter(|it| !kept.contains(it))
                    .cloned(),
            );
            state.accept(partitions.iter().cloned());
            surplus
        });

        let called_back = Notify::new();
        let hold = async {
            // Their next owner gets them in the rebalance that this starts.
            if !surplus.is_empty() {
                return release(shared, &surplus).await;
            }
            tokio::select! {
                biased;
                () = called_back.notified() => {}
                () = resubscribed(shared, revision) => {}
                () = shared_out.outdated(shared) => {}
            }
            if !is_cooperative(&shared.config) {
                release(shared, &partitions).await;
            }
        };
        tokio::select! {
            biased;
            () = hold => {}
            Err(error) = keep_beating(&mut coordinator, &called_back) => return Err(error),
        }
    }
}

async fn rebalance(
    coordinator: &mut Coordinator<'_>,
    topics: Vec<TopicName>,
) -> Result<Generation, ConsumeError> {
    let shared = coordinator.shared;
    let may_be_back = coordinator.instance_id().is_some() && shared.lock().member.id.is_empty();
    let joined = join(coordinator, topics.clone()).await?;
    let (assignments, shared_out) = if joined.leader == joined.member_id {
        lead(coordinator, &joined).await?
    } else if may_be_back && is_cooperative(&shared.config) {
        (Vec::new(), SharedOut::inherited(topics))
    } else {
        Default::default()
    };
    let request = SyncGroupRequest::default()
        .with_group_id(coordinator.group_id())
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id)
        .with_group_instance_id(coordinator.instance_id())
        .with_protocol_type(Some(PROTOCOL_TYPE))
        .with_protocol_name(joined.protocol_name)
        .with_assignments(assignments);
    let reply = coordinator.call(&request, |reply| reply.error_code).await?;
    let limits = &shared.client.config().limits;
    let share = decode_assignment(reply.assignment, limits).map_err(ConsumeError::BadAssignment)?;
    let topics = share.assigned_partitions.iter();
    afford(shared, topics.clone().map(|topic| topic.partitions.len()))?;
    let partitions = topics.flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|index| TopicPartition::of(&topic.topic, *index))
    });
    let partitions = partitions.collect();
    Ok(Generation {
        partitions,
        shared_out,
    })
}

async fn join(
    coordinator: &mut Coordinator<'_>,
    topics: Vec<TopicName>,
) -> Result<JoinGroupResponse, ConsumeError> {
    let shared = coordinator.shared;
    let metadata = payload(&describe(shared, topics))?;
    let offers = shared
        .config
        .partition_assignment_strategy
        .iter()
        .map(|offer| {
            JoinGroupRequestProtocol::default()
                .with_name(offer.as_str().into())
                .with_metadata(metadata.clone())
        });
    let mut request = JoinGroupRequest::default()
        .with_group_id(coordinator.group_id())
        .with_session_timeout_ms(millis(shared.config.session_timeout))
        .with_rebalance_timeout_ms(millis(shared.config.max_poll_interval))
        .with_member_id(shared.lock().member.id.clone())
        .with_group_instance_id(coordinator.instance_id())
        .with_protocol_type(PROTOCOL_TYPE)
        .with_protocols(offers.collect());
    let code = |reply: &JoinGroupResponse| match reply.error_code {
        code if code == MemberIdRequired.code() => 0,
        code => code,
    };
    // A new member's first request only earns it an id.
    for _ in 0..2 {
        let reply = coordinator.call(&request, code).await;
        if request.member_id.is_empty() && request.group_instance_id.is_some() {
            (shared.lock().stray_joins).add(coordinator.unanswered, Instant::now());
        }
        let reply = reply?;
        request.member_id = reply.member_id.clone();
        shared.lock().member = Member {
            id: reply.member_id.clone(),
            generation: reply.generation_id,
        };
        if reply.error_code == 0 {
            return Ok(reply);
        }
    }
    Err(coordinator.refusal(MemberIdRequired))
}

fn describe(shared: &Shared, topics: Vec<TopicName>) -> ConsumerProtocolSubscription {
    let state = shared.lock();
    let held = indexes_by_topic(state.cursors.keys()).map(|(name, indexes)| {
        consumer_protocol_subscription::TopicPartition::default()
            .with_topic(name.clone())
            .with_partitions(indexes)
    });
    let generation = if state.cursors.is_empty() {
        -1
    } else {
        state.member.generation
    };
    ConsumerProtocolSubscription::default()
        .with_topics(topics.into_iter().map(Into::into).collect())
        .with_owned_partitions(held.collect())
        .with_generation_id(generation)
        // Where Java's cooperative assignor looks for it before Kafka 3.4.
        .with_user_data(
            is_cooperative(&shared.config).then(|| generation.to_be_bytes().to_vec().into()),
        )
        .with_rack_id(shared.config.client_rack.clone().map(Into::into))
}

/// Goes on during a rebalance too, so that the application can take its time to let go.
async fn keep_beating(
    coordinator: &mut Coordinator<'_>,
    called_back: &Notify,
) -> Result<Infallible, ConsumeError> {
    let shared = coordinator.shared;
    let member = shared.lock().member.clone();
    let request = HeartbeatRequest::default()
        .with_group_id(coordinator.group_id())
        .with_generation_id(member.generation)
        .with_member_id(member.id)
        .with_group_instance_id(coordinator.instance_id());
    loop {
        sleep(shared.config.heartbeat_interval).await;
        match coordinator.call(&request, |reply| reply.error_code).await {
            Err(error) if error.code() == Some(RebalanceInProgress) => called_back.notify_one(),
            outcome => _ = outcome?,
        }
    }
}

pub(super) async fn leave(
    coordinator: &mut Coordinator<'_>,
    id: StrBytes,
    limit: Duration,
) -> Result<(), ConsumeError> {
    // A static member's partitions wait for it to come back.
    if coordinator.instance_id().is_some() {
        return Ok(());
    }
    let request = LeaveGroupRequest::default().with_group_id(coordinator.group_id());
    let member = MemberIdentity::default().with_member_id(id.clone());
    let (current, before_2_4) = (
        request.clone().with_members(vec![member]),
        request.with_member_id(id),
    );
    let mut outcome = coordinator
        .call_within(limit, &current, |reply| reply.error_code)
        .await;
    if outcome.as_ref().is_err_and(ConsumeError::is_unsupported) {
        outcome = coordinator
            .call_within(limit, &before_2_4, |reply| reply.error_code)
            .await;
    }
    outcome.map(drop)
}

pub(super) fn payload(message: &impl Encodable) -> Result<Bytes, ConsumeError> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(PAYLOAD_VERSION);
    let encoded = message.encode(&mut bytes, PAYLOAD_VERSION);
    encoded.map_err(|_| ConsumeError::Usage("a topic's name is too long to send"))?;
    Ok(bytes.freeze())
}
