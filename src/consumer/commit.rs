//! Stores offsets for the group.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::time::{sleep, timeout};

use super::coordinator::Coordinator;
use super::partition::{Position, by_topic};
use super::retries::Retries;
use super::state::{Shared, State};
use super::{ConsumeError, TopicPartition};

const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// What a commit covers. It is worked out afresh for each try.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// Every record that the application has been given.
    Delivered,
    /// Those, less the ones that it may still be working on.
    Finished,
    /// These offsets, sorted by partition.
    Chosen(&'a [(TopicPartition, Position)]),
}

/// Commits at each interval, even if nothing has moved: an earlier commit that was given up for
/// lost may have arrived since, and put the offsets back.
pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        sleep(shared.config.auto_commit_interval.max(MIN_INTERVAL)).await;
        automatically(&shared).await;
    }
}

/// Commits what the application has finished with, if `enable.auto.commit` says so.
pub(super) async fn automatically(shared: &Shared) {
    if shared.config.enable_auto_commit
        && let Err(error) = commit(shared, Scope::Finished).await
    {
        shared.report(error);
    }
}

pub(super) async fn commit(shared: &Shared, scope: Scope<'_>) -> Result<(), ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let tries = keep_trying(&mut coordinator, scope);
    let outcome = timeout(shared.config.default_api_timeout, tries).await;
    outcome.unwrap_or_else(|_| Err(coordinator.timed_out()))
}

async fn keep_trying(
    coordinator: &mut Coordinator<'_>,
    scope: Scope<'_>,
) -> Result<(), ConsumeError> {
    use ResponseError::*;

    let shared = coordinator.shared;
    let _turn = shared.commit_turn.lock().await;
    let mut retries = Retries::default();
    loop {
        let request = request(coordinator, &shared.lock(), scope)?;
        if request.topics.is_empty() {
            return Ok(());
        }
        let error = match coordinator.send(request, group_error).await {
            Ok(reply) => return partition_error(&reply).map_or(Ok(()), Err),
            Err(error) => error,
        };
        match error.code() {
            // The next heartbeat brings the new epoch.
            Some(StaleMemberEpoch) => retries.wait(&shared.client).await,
            Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | FencedMemberEpoch)
                if shared.lock().subscription.is_some() =>
            {
                return Err(ConsumeError::Rebalanced);
            }
            _ => coordinator.recover(error, &mut retries).await?,
        }
    }
}

fn request(
    coordinator: &Coordinator<'_>,
    state: &State,
    scope: Scope<'_>,
) -> Result<OffsetCommitRequest, ConsumeError> {
    let positions = scope.positions(state)?;
    let partitions = positions.iter().map(|(partition, position)| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.index)
            .with_committed_offset(position.offset)
            .with_committed_leader_epoch(position.epoch);
        (&partition.topic, entry)
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        OffsetCommitRequestTopic::default()
            .with_name(name.clone())
            .with_partitions(partitions)
    });
    let is_member = state.subscription.is_some();
    Ok(OffsetCommitRequest::default()
        .with_group_id(coordinator.group_id())
        .with_member_id(state.member.id.clone())
        .with_generation_id_or_member_epoch(state.member.generation)
        .with_group_instance_id(coordinator.instance_id().filter(|_| is_member))
        .with_topics(topics.collect()))
}

impl Scope<'_> {
    fn positions(self, state: &State) -> Result<Vec<(TopicPartition, Position)>, ConsumeError> {
        let is_foreign =
            |partition| state.subscription.is_some() && !state.slots.contains_key(partition);
        match self {
            Self::Finished => Ok(state.finished()),
            _ if state.inbox.has_unacknowledged_loss() => Err(ConsumeError::Rebalanced),
            Self::Delivered => Ok(state.positions()),
            // The coordinator would accept these, and overwrite their owner's.
            Self::Chosen(chosen) => {
                match chosen.iter().find(|(partition, _)| is_foreign(partition)) {
                    Some((partition, _)) => Err(ConsumeError::NotAssigned(partition.clone())),
                    None => Ok(chosen.to_vec()),
                }
            }
        }
    }
}

/// The reply has a code for each partition only, even when the trouble is with the group.
fn group_error(reply: &OffsetCommitResponse) -> i16 {
    let mut codes = refusals(reply).map(|(_, code)| code);
    codes
        .find(|code| !is_about_partition(*code))
        .map_or(0, |code| code.code())
}

fn partition_error(reply: &OffsetCommitResponse) -> Option<ConsumeError> {
    let (partition, code) = refusals(reply).next()?;
    Some(ConsumeError::Partition { partition, code })
}

fn refusals(reply: &OffsetCommitResponse) -> impl Iterator<Item = (TopicPartition, ResponseError)> {
    reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|answer| {
            let code = ResponseError::try_from_code(answer.error_code)?;
            Some((
                TopicPartition::of(&topic.name, answer.partition_index),
                code,
            ))
        })
    })
}

fn is_about_partition(code: ResponseError) -> bool {
    use ResponseError::*;
    matches!(
        code,
        UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed
    )
}
