//! Stores offsets for the group.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::time::{Instant, sleep, timeout};

use super::coordinator::Coordinator;
use super::partition::{Position, by_topic};
use super::stamp::Stamps;
use super::state::{Cursor, Shared, State, is_missing};
use super::{ConsumeError, TopicPartition};
use crate::cluster::{Metadata, NO_TOPICS};
use crate::retry::Retries;

const MIN_INTERVAL: Duration = Duration::from_millis(1);
/// How long past its wait a fetch still vouches for its topic's id.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);
/// The longest that a commit waits for metadata. Its stamp guards it in any case.
const METADATA_WAIT: Duration = Duration::from_secs(2);
/// The metadata may lag as the coordinator does, so a topic that it lacks gets this many more tries.
const TRIES_IF_DELETED: u32 = 5;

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
    outcome.unwrap_or_else(|_| match coordinator.timed_out() {
        ConsumeError::Timeout {
            last_failure: Some(refusal),
        } if refusal.partition().is_some() => Err(*refusal),
        timed_out => Err(timed_out),
    })
}

async fn keep_trying(
    coordinator: &mut Coordinator<'_>,
    scope: Scope<'_>,
) -> Result<(), ConsumeError> {
    use ResponseError::*;

    let shared = coordinator.shared;
    let _turn = shared.commit_turn.lock().await;
    let mut retries = Retries::default();
    let mut is_in_doubt = false;
    loop {
        check_topics(shared, is_in_doubt).await;
        let request = shared.deliver(|state| request(coordinator, state, scope))?;
        if request.topics.is_empty() {
            return Ok(());
        }
        let member_id = request.member_id.clone();
        let error = match coordinator.send(request, group_error).await {
            Ok(reply) => match partition_error(&reply) {
                Some(error) => error,
                None => return Ok(()),
            },
            Err(error) => error,
        };
        is_in_doubt = error.partition().is_some();
        if retries.failures() >= TRIES_IF_DELETED
            && error.partition().is_some_and(|it| is_deleted(shared, it))
        {
            return Err(error);
        }
        let may_rejoin = |state: &State| {
            state.member.id != member_id || state.stray_joins.may_arrive(Instant::now())
        };
        match error.code() {
            // The next heartbeat brings the new epoch.
            Some(StaleMemberEpoch) => shared.back_off(&mut retries).await,
            Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | FencedMemberEpoch)
                if shared.lock().subscription.is_some() =>
            {
                return Err(ConsumeError::Rebalanced);
            }
            Some(FencedInstanceId) if may_rejoin(&shared.lock()) => {
                return Err(ConsumeError::Rebalanced);
            }
            _ => coordinator.recover(error, &mut retries).await?,
        }
    }
}

/// Whether a partition that was being read is no longer in the metadata.
fn is_deleted(shared: &Shared, partition: &TopicPartition) -> bool {
    let was_known = |cursor: &Cursor| cursor.topic_id.is_some() || cursor.end.is_some();
    is_missing(&shared.client.cached_metadata(), partition)
        && shared.lock().cursors.get(partition).is_some_and(was_known)
}

/// A commit names its topic, so it would land on one that was created again. Fetches notice that.
/// A partition that is paused, or that has enough fetched ahead, needs metadata for it.
async fn check_topics(shared: &Shared, is_in_doubt: bool) {
    let span = shared.config.fetch_max_wait.saturating_add(CONFIRMED_FOR);
    if is_in_doubt || shared.lock().has_unconfirmed_topic(span, Instant::now()) {
        let refresh = shared.client.refresh_metadata(NO_TOPICS);
        if let Ok(Ok(metadata)) = timeout(METADATA_WAIT, refresh).await {
            shared.lock().confirm_topics(&metadata, Instant::now());
        }
    }
}

fn request(
    coordinator: &Coordinator<'_>,
    state: &mut State,
    scope: Scope<'_>,
) -> Result<OffsetCommitRequest, ConsumeError> {
    let shared = coordinator.shared;
    // Read under the lock, so that it is no older than what the router has seen.
    let metadata = shared.client.cached_metadata();
    state.drop_replaced(&metadata, shared.config.auto_offset_reset);
    let positions = scope.positions(state, &metadata, shared.config.enable_auto_offset_store)?;
    let stamps = Stamps::new(&metadata);
    let partitions = positions.iter().map(|(partition, position)| {
        let topic_id = state
            .cursors
            .get(partition)
            .and_then(|cursor| cursor.topic_id);
        let stamp = topic_id.map(|id| stamps.write(id)).unwrap_or_default();
        let entry = OffsetCommitRequestPartition::default()
            .with_committed_metadata(Some(stamp.into()))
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
    fn positions(
        self,
        state: &State,
        metadata: &Metadata,
        stores_automatically: bool,
    ) -> Result<Vec<(TopicPartition, Position)>, ConsumeError> {
        let stored = || state.positions(|cursor| cursor.stored);
        match self {
            Self::Finished => {
                let mut positions = if stores_automatically {
                    state.finished()
                } else {
                    stored()
                };
                // A deleted topic would hold up every rebalance until the deadline.
                positions.retain(|(partition, _)| !is_missing(metadata, partition));
                Ok(positions)
            }
            _ if state.inbox.has_unacknowledged_loss() => Err(ConsumeError::Rebalanced),
            Self::Delivered if stores_automatically => Ok(state.positions(Cursor::position)),
            Self::Delivered => Ok(stored()),
            Self::Chosen(chosen) => {
                (chosen.iter()).try_for_each(|(partition, _)| check_chosen(state, partition))?;
                Ok(chosen.to_vec())
            }
        }
    }
}

/// The coordinator would accept an offset for another member's partition, or for a topic that is gone.
fn check_chosen(state: &State, partition: &TopicPartition) -> Result<(), ConsumeError> {
    let partition = partition.clone();
    match state.cursors.get(&partition) {
        None if state.subscription.is_some() => Err(ConsumeError::NotAssigned(partition)),
        Some(cursor) if cursor.is_replaced() => Err(ConsumeError::Replaced { partition }),
        _ => Ok(()),
    }
}

/// The reply has a code for each partition only, even when the trouble is with the group.
fn group_error(reply: &OffsetCommitResponse) -> i16 {
    let mut codes = refusals(reply).map(|(_, code)| code);
    codes
        .find(|code| !is_about_partition(*code))
        .map_or(0, |code| code.code())
}

/// A lasting refusal comes first.
fn partition_error(reply: &OffsetCommitResponse) -> Option<ConsumeError> {
    let (partition, code) = refusals(reply).min_by_key(|(_, code)| code.is_retriable())?;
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
