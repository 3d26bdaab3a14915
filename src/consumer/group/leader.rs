//! The work of a classic group's leader: it shares the partitions out, and watches the topics' sizes.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::InconsistentGroupProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, DescribeGroupsRequest, DescribeGroupsResponse, JoinGroupResponse,
    TopicName, consumer_protocol_assignment,
};

use super::assignor::{self, Candidate, Counts};
use super::classic::payload;
use crate::cluster::Metadata;
use crate::config::Limits;
use crate::consumer::coordinator::Coordinator;
use crate::consumer::partition::indexes_by_topic;
use crate::consumer::state::Shared;
use crate::consumer::{ConsumeError, TopicPartition};
use crate::retry::Retries;
use crate::wire::group::{decode_assignment, decode_subscription};

/// About the memory that the leader takes for each topic and held partition of each member.
const SUBSCRIPTION_COST: usize = 64;

/// The sizes of the topics that were shared out. As a rule it is empty for any member but the leader.
#[derive(Default)]
pub(super) struct SharedOut {
    counts: Counts,
    /// A static member that comes back finds the shares as they were, and is not shown them.
    is_inherited: bool,
}

/// Shares the partitions out, as the group's leader.
pub(super) async fn lead(
    coordinator: &mut Coordinator<'_>,
    joined: &JoinGroupResponse,
) -> Result<(Vec<SyncGroupRequestAssignment>, SharedOut), ConsumeError> {
    let shared = coordinator.shared;
    let mut offers = shared.config.partition_assignment_strategy.iter().copied();
    let chosen = offers.find(|offer| joined.protocol_name.as_deref() == Some(offer.as_str()));
    let chosen = chosen.ok_or_else(|| coordinator.refusal(InconsistentGroupProtocol))?;
    let mut budget = shared.client.config().limits;
    let members: Vec<_> = joined
        .members
        .iter()
        .map(|member| candidate(member, &mut budget))
        .collect();
    let shared_out = SharedOut {
        counts: count_partitions(coordinator, &members).await?,
        is_inherited: joined.skip_assignment,
    };
    if shared_out.is_inherited {
        return Ok((Vec::new(), shared_out));
    }
    let assignments = assignor::assign(chosen, members, &shared_out.counts)
        .into_iter()
        .map(|(id, share)| {
            let topics = indexes_by_topic(&share).map(|(name, indexes)| {
                consumer_protocol_assignment::TopicPartition::default()
                    .with_topic(name.clone())
                    .with_partitions(indexes)
            });
            let share =
                ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
            Ok(SyncGroupRequestAssignment::default()
                .with_member_id(id)
                .with_assignment(payload(&share)?))
        });
    Ok((
        assignments.collect::<Result<_, ConsumeError>>()?,
        shared_out,
    ))
}

/// A member whose subscription can't be read gets nothing, and doesn't hold up the others.
/// The subscriptions came in one reply, so they share one `budget`.
fn candidate(member: &JoinGroupResponseMember, budget: &mut Limits) -> Candidate {
    let wanted = decode_subscription(member.metadata.clone(), budget)
        .inspect_err(
            |error| tracing::warn!(%error, "a member of the group sent a bad subscription"),
        )
        .unwrap_or_default();
    let held = wanted.owned_partitions.iter().flat_map(|topic| {
        (topic.partitions.iter()).map(|index| TopicPartition::of(&topic.topic, *index))
    });
    let held = BTreeSet::from_iter(held.take(budget.decoded_bytes / SUBSCRIPTION_COST));
    let cost = (wanted.topics.len() + held.len()).saturating_mul(SUBSCRIPTION_COST);
    budget.decoded_bytes = budget.decoded_bytes.saturating_sub(cost);
    Candidate {
        member_id: member.member_id.clone(),
        instance_id: member.group_instance_id.clone(),
        held,
        generation: wanted.generation_id,
        topics: wanted.topics.into_iter().map(TopicName).collect(),
    }
}

async fn count_partitions(
    coordinator: &mut Coordinator<'_>,
    members: &[Candidate],
) -> Result<Counts, ConsumeError> {
    let mut counts: Counts = members
        .iter()
        .flat_map(|member| &member.topics)
        .map(|name| (name.clone(), 0))
        .collect();
    let names: Vec<String> = counts.keys().map(|name| name.to_string()).collect();
    let mut retries = Retries::default();
    let metadata = loop {
        match coordinator
            .shared
            .client
            .refresh_metadata(names.clone())
            .await
        {
            Ok(metadata) => break metadata,
            Err(error) => coordinator.recover(error.into(), &mut retries).await?,
        }
    };
    for (name, count) in &mut counts {
        *count = size(&metadata, name);
    }
    Ok(counts)
}

impl SharedOut {
    /// For a cooperative static member that may have come back. If it left just after giving
    /// partitions up, it never asked for the rebalance that hands them on.
    pub fn inherited(topics: Vec<TopicName>) -> Self {
        Self {
            counts: topics.into_iter().map(|name| (name, 0)).collect(),
            is_inherited: true,
        }
    }

    /// Ends when a topic appears or changes size. One that vanishes may be a broker's passing lapse.
    pub async fn outdated(mut self, shared: &Shared) {
        if self.is_inherited
            && let Err(error) = self.recount(shared).await
        {
            tracing::warn!(%error, "can't check whether the group's members hold every partition");
        }
        let mut metadata = shared.client.cached_metadata();
        while (self.counts.iter()).all(|(name, count)| [0, *count].contains(&size(&metadata, name)))
        {
            metadata = shared.client.metadata_changed(&metadata).await;
        }
    }

    /// Counts what the members really hold. A topic may have grown while the leader was away.
    async fn recount(&mut self, shared: &Shared) -> Result<(), ConsumeError> {
        let mut coordinator = Coordinator::new(shared)?;
        let request = DescribeGroupsRequest::default().with_groups(vec![coordinator.group_id()]);
        let code =
            |reply: &DescribeGroupsResponse| reply.groups.first().map_or(0, |it| it.error_code);
        let reply = coordinator.call(&request, code).await?;
        // In any other state a rebalance is under way already.
        let Some(group) = reply.groups.iter().find(|it| &*it.group_state == "Stable") else {
            return Ok(());
        };
        let mut held: Counts = self.counts.keys().map(|name| (name.clone(), 0)).collect();
        for member in &group.members {
            let share = decode_assignment(
                member.member_assignment.clone(),
                &shared.client.config().limits,
            );
            for topic in share
                .map_err(ConsumeError::BadAssignment)?
                .assigned_partitions
            {
                held.entry(topic.topic)
                    .and_modify(|count| *count += topic.partitions.len());
            }
        }
        self.counts = held;
        Ok(())
    }
}

fn size(metadata: &Metadata, topic: &str) -> usize {
    metadata
        .topic(topic)
        .map_or(0, |topic| topic.partitions.len())
}
