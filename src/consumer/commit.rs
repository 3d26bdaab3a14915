//! Stores offsets for the group.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, TopicName};
use tokio::time::{Instant, sleep, timeout};

use super::coordinator::Coordinator;
use super::group::is_cooperative;
use super::partition::{Position, by_topic};
use super::split::split;
use super::stamp::Stamps;
use super::state::{Cursor, Shared, State, is_missing};
use super::{ConsumeError, TopicPartition};
use crate::cluster::{Channel, Metadata, NO_TOPICS};
use crate::config::ConsumerConfig;
use crate::retry::Retries;

/// Later versions of OffsetCommit take topic ids.
const LAST_BY_NAME: i16 = 9;
const MIN_INTERVAL: Duration = Duration::from_millis(1);
/// How long past its wait a fetch still vouches for its topic's id.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);
/// The longest that a commit waits for metadata, unless a leader has refused a topic's id. Its stamp
/// guards it in any case.
const METADATA_WAIT: Duration = Duration::from_secs(2);
/// The metadata may lag as the coordinator does, so a topic that it lacks gets this many more tries.
const TRIES_IF_DELETED: u32 = 5;

/// About as long as TCP, or a hung proxy, may hold a request that was given up.
const STRAY_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Offsets that have not moved are committed this often, or the broker would let them expire.
const REFRESH: Duration = Duration::from_secs(10 * 60);

/// Each offset, with the application's metadata if it has any.
pub(super) type Chosen = BTreeMap<TopicPartition, (i64, Option<String>)>;

pub(super) type Positions = Vec<(TopicPartition, Position)>;

/// What a commit covers. It is worked out afresh for each try.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// What was finished when the application asked. These partitions have to be among it.
    Marked(&'a [TopicPartition]),
    /// All that it has been given, less what it may still be working on.
    Finished,
    /// Those of that which the group may lack.
    Moved,
    Chosen(&'a Chosen),
}

pub(super) async fn run(shared: Arc<Shared>) {
    tokio::join!(biased; at_intervals(&shared), on_request(&shared));
}

async fn at_intervals(shared: &Shared) {
    let mut refreshed = Instant::now();
    while is_automatic(shared) {
        sleep(shared.config.auto_commit_interval.max(MIN_INTERVAL)).await;
        let mut scope = Scope::Moved;
        if refreshed.elapsed() >= REFRESH {
            (scope, refreshed) = (Scope::Finished, Instant::now());
        }
        commit_or_report(shared, scope).await;
    }
}

async fn on_request(shared: &Shared) {
    loop {
        let due =
            |state: &mut State| Some(state.commits.asked).filter(|it| *it > state.commits.made);
        let asked = shared.until_some(due).await;
        commit_or_report(shared, Scope::Marked(&[])).await;
        shared.update(|state| state.commits.made = asked);
    }
}

/// Makes the commits that are due before partitions are given up.
pub(super) async fn before_release(shared: &Shared) {
    let asked = shared.lock().commits.asked;
    shared.until(|state| state.commits.made >= asked).await;
    if is_automatic(shared) {
        commit_or_report(shared, Scope::Finished).await;
    }
}

pub(super) async fn at_close(shared: &Shared, limit: Duration) -> Result<(), ConsumeError> {
    let is_due = shared.deliver(|state| {
        if is_automatic(shared) {
            state.finish_in_hand();
            state.mark_for_commit(&shared.config);
        }
        is_automatic(shared) || state.commits.asked > state.commits.made
    });
    if !is_due {
        return Ok(());
    }
    commit_within(shared, Scope::Marked(&[]), limit).await
}

fn is_automatic(shared: &Shared) -> bool {
    shared.config.enable_auto_commit && shared.config.group_id.is_some()
}

async fn commit_or_report(shared: &Shared, scope: Scope<'_>) {
    if let Err(error) = commit(shared, scope).await {
        shared.report(error);
    }
}

pub(super) async fn commit(shared: &Shared, scope: Scope<'_>) -> Result<(), ConsumeError> {
    commit_within(shared, scope, Duration::MAX).await
}

async fn commit_within(
    shared: &Shared,
    scope: Scope<'_>,
    limit: Duration,
) -> Result<(), ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let tries = keep_trying(&mut coordinator, scope);
    let outcome = timeout(limit.min(shared.config.default_api_timeout), tries).await;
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
        let metadata = shared.client.cached_metadata();
        if (scope.positions(&shared.lock(), &metadata, &shared.config)?).is_empty() {
            return Ok(());
        }
        // A connection may take long to come, so what to commit is worked out only after that.
        let (broker, channel) = match coordinator.channel().await {
            Ok(ready) => ready,
            Err(error) => {
                coordinator.recover(error, &mut retries).await?;
                continue;
            }
        };
        check_topics(shared, is_in_doubt).await;
        let (requests, positions) = shared.deliver(|state| requests(coordinator, state, scope))?;
        let Some(member_id) = requests.first().map(|it| it.member_id.clone()) else {
            return Ok(());
        };
        let outcome = send_all(coordinator, broker, &channel, requests).await;
        let is_unanswered = matches!(&outcome, Err(ConsumeError::Client(it)) if it.maybe_sent());
        shared.lock().commits.is_unanswered = is_unanswered;
        let error = match outcome.map(|reply| partition_error(&reply)) {
            Ok(None) => {
                note_stored(&mut shared.lock(), &positions);
                return Ok(());
            }
            Ok(Some(error)) | Err(error) => error,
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
            // A cooperative member keeps its partitions, and is about to get the new generation.
            Some(RebalanceInProgress | IllegalGeneration) if keeps_partitions(shared) => {
                shared.back_off(&mut retries).await
            }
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

/// Gives the replies as one. A partition that is refused holds up no other.
async fn send_all(
    coordinator: &Coordinator<'_>,
    broker: i32,
    channel: &Channel<OffsetCommitRequest>,
    requests: Vec<OffsetCommitRequest>,
) -> Result<OffsetCommitResponse, ConsumeError> {
    let version = LAST_BY_NAME.min(*channel.versions().end());
    let mut whole = OffsetCommitResponse::default();
    for request in requests {
        let reply = channel.submit_repeatable(&request, version).await?.await?;
        coordinator.check(broker, group_error(&reply))?;
        whole.topics.extend(reply.topics);
    }
    Ok(whole)
}

pub(super) fn note_stored(state: &mut State, positions: &[(TopicPartition, Position)]) {
    state.stats.commits += 1;
    for (partition, position) in positions {
        if let Some(cursor) = state.cursors.get_mut(partition) {
            cursor.committed = Some(position.offset);
        }
    }
}

fn keeps_partitions(shared: &Shared) -> bool {
    is_cooperative(&shared.config) && shared.lock().subscription.is_some()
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
        let mut refresh = pin!(shared.client.refresh_metadata(NO_TOPICS));
        let outcome = match timeout(METADATA_WAIT, &mut refresh).await {
            Err(_) if shared.lock().has_refused_topic() => Ok(refresh.await),
            outcome => outcome,
        };
        if let Ok(Ok(metadata)) = outcome {
            shared.lock().confirm_topics(&metadata, Instant::now());
        }
    }
}

fn requests(
    coordinator: &Coordinator<'_>,
    state: &mut State,
    scope: Scope<'_>,
) -> Result<(Vec<OffsetCommitRequest>, Positions), ConsumeError> {
    let shared = coordinator.shared;
    // Read under the lock, so that it is no older than what the router has seen.
    let metadata = shared.client.cached_metadata();
    state.drop_replaced(&metadata, shared.config.auto_offset_reset);
    if std::mem::take(&mut state.commits.is_unanswered) {
        state.commits.in_doubt_until = Some(Instant::now() + STRAY_LIFETIME);
    }
    let positions = scope.positions(state, &metadata, &shared.config)?;
    state.commits.is_unanswered = !positions.is_empty();
    let stamps = Stamps::new(&metadata);
    let partitions = positions.iter().map(|(partition, position)| {
        let cursor = state.cursors.get_mut(partition);
        let topic_id = cursor.and_then(|cursor| {
            cursor.committed = None;
            cursor.topic_id
        });
        let own = match scope {
            Scope::Chosen(chosen) => chosen[partition].1.clone(),
            _ => None,
        };
        let stamp = own
            .or(topic_id.map(|id| stamps.write(id)))
            .unwrap_or_default();
        let entry = OffsetCommitRequestPartition::default()
            .with_committed_metadata(Some(stamp.into()))
            .with_partition_index(partition.index)
            .with_committed_offset(position.offset)
            .with_committed_leader_epoch(position.epoch);
        (&partition.topic, entry)
    });
    let parts = split(&coordinator.group_id(), partitions, |(topic, entry)| {
        topic.len() + entry.committed_metadata.as_ref().map_or(0, |it| it.len())
    });
    let is_member = state.subscription.is_some();
    let request = |part: Vec<(&TopicName, _)>| {
        let topics = by_topic(part).map(|(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(name.clone())
                .with_partitions(partitions)
        });
        OffsetCommitRequest::default()
            .with_group_id(coordinator.group_id())
            .with_member_id(state.member.id.clone())
            .with_generation_id_or_member_epoch(state.member.generation)
            .with_group_instance_id(coordinator.instance_id().filter(|_| is_member))
            .with_topics(topics.collect())
    };
    Ok((parts.into_iter().map(request).collect(), positions))
}

impl Scope<'_> {
    fn positions(
        self,
        state: &State,
        metadata: &Metadata,
        config: &ConsumerConfig,
    ) -> Result<Positions, ConsumeError> {
        match self {
            Self::Finished | Self::Moved => {
                let mut positions = state.finished(config);
                // A deleted topic would hold up every rebalance until the deadline.
                positions.retain(|(partition, _)| !is_missing(metadata, partition));
                if matches!(self, Self::Moved)
                    && state.commits.in_doubt_until < Some(Instant::now())
                {
                    positions.retain(|(it, position)| {
                        state.cursors[it].committed != Some(position.offset)
                    });
                }
                Ok(positions)
            }
            _ if state.inbox.has_unacknowledged_loss() => Err(ConsumeError::Rebalanced),
            Self::Marked(promised) => {
                let is_gone = |it| {
                    state
                        .cursors
                        .get(it)
                        .is_none_or(|it| it.marked.is_none() && !it.is_replaced())
                };
                if state.subscription.is_some() && promised.iter().any(is_gone) {
                    return Err(ConsumeError::Rebalanced);
                }
                Ok(state.marked())
            }
            Self::Chosen(chosen) => {
                (chosen.keys()).try_for_each(|partition| check_chosen(state, partition))?;
                let positions = chosen
                    .iter()
                    .map(|(it, (offset, _))| (it.clone(), Position::at(*offset)));
                Ok(positions.collect())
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
