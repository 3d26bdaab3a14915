//! Asks leaders where their logs start and end, and where a time falls in them.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use tokio::time::timeout;

use super::fetch::{NO_REPLICA, isolation_level};
use super::partition::{Position, by_topic};
use super::state::{Shared, is_missing};
use super::{ConsumeError, TopicPartition};
use crate::Target;
use crate::retry::Retries;

pub(super) const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;

/// A partition, the leader's epoch if it is to be checked, and a time, [`LATEST`] or [`EARLIEST`].
pub(super) type Question<'a> = (&'a TopicPartition, i32, i64);
/// A partition, the broker's error code for it, and the place found.
pub(super) type Answer = (TopicPartition, (i16, Position));

/// The offsets that a partition has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watermarks {
    /// That of its oldest record.
    pub start: i64,
    /// The one after its newest. Under `read_committed`, it stops at the first open transaction.
    pub end: i64,
}

/// What a group has committed for a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// The offset to go on from.
    pub offset: i64,
    /// The text that was committed with it, if any.
    pub metadata: String,
}

pub(super) async fn ask(
    shared: &Shared,
    broker: i32,
    questions: Vec<Question<'_>>,
) -> crate::Result<Vec<Answer>> {
    let partitions = questions.into_iter().map(|(partition, epoch, timestamp)| {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.index)
            .with_current_leader_epoch(epoch)
            .with_timestamp(timestamp);
        (&partition.topic, entry)
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        ListOffsetsTopic::default()
            .with_name(name.clone())
            .with_partitions(partitions)
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id(NO_REPLICA.into())
        .with_isolation_level(isolation_level(&shared.config))
        .with_topics(topics.collect());
    let response = shared.client.send(Target::Broker(broker), request).await?;
    let answers = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|found| {
            let (offset, epoch) = (found.offset, found.leader_epoch);
            let partition = TopicPartition::of(&topic.name, found.partition_index);
            (partition, (found.error_code, Position { offset, epoch }))
        })
    });
    Ok(answers.collect())
}

/// The offset of each partition at its time, which is negative if no record is that late.
pub(super) async fn find(
    shared: &Shared,
    mut times: BTreeMap<TopicPartition, i64>,
) -> Result<BTreeMap<TopicPartition, i64>, ConsumeError> {
    let (mut found, mut retries, mut last_failure) = (BTreeMap::new(), Retries::default(), None);
    let tries = async {
        loop {
            match ask_leaders(shared, &mut times, &mut found, retries.failures() > 0).await {
                Ok(()) => return Ok(()),
                Err(error) => {
                    let is_gone = |it| is_missing(&shared.client.cached_metadata(), it);
                    let is_gone = retries.failures() > 0 && error.partition().is_some_and(is_gone);
                    if error.is_fatal() || is_gone {
                        return Err(error);
                    }
                    last_failure = Some(Box::new(error));
                }
            }
            shared.back_off(&mut retries).await;
        }
    };
    let outcome = timeout(shared.config.default_api_timeout, tries).await;
    let unreachable = || shared.client.last_error().map(|it| Box::new(it.into()));
    let last_failure = last_failure.or_else(unreachable);
    outcome.unwrap_or(Err(ConsumeError::Timeout { last_failure }))?;
    Ok(found)
}

/// Moves what is answered from `times` to `found`, and fails if any is left.
async fn ask_leaders(
    shared: &Shared,
    times: &mut BTreeMap<TopicPartition, i64>,
    found: &mut BTreeMap<TopicPartition, i64>,
    is_retry: bool,
) -> Result<(), ConsumeError> {
    let topics = Vec::from_iter(times.keys().map(TopicPartition::topic));
    let metadata = if is_retry {
        shared.client.refresh_metadata(topics).await?
    } else {
        shared.client.metadata(topics).await?
    };
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for (partition, &time) in &*times {
        let known = metadata.partition(partition.topic(), partition.index);
        let Some((leader, epoch)) = known.and_then(|it| Some((it.leader?, it.leader_epoch))) else {
            let code = match (
                metadata.topic(partition.topic()).and_then(|it| it.error),
                known,
            ) {
                (Some(code), _) => code,
                (None, Some(_)) => ResponseError::LeaderNotAvailable,
                (None, None) => ResponseError::UnknownTopicOrPartition,
            };
            let partition = partition.clone();
            return Err(ConsumeError::Partition { partition, code });
        };
        by_leader
            .entry(leader)
            .or_default()
            .push((partition, epoch, time));
    }
    let asking = by_leader.into_iter().map(|(id, all)| ask(shared, id, all));
    let mut failure = None;
    for answers in join_all(Vec::from_iter(asking)).await {
        let answers = answers.map_err(|error| failure = Some(error.into()));
        for (partition, (code, place)) in answers.unwrap_or_default() {
            match ResponseError::try_from_code(code) {
                Some(code) => failure = Some(ConsumeError::Partition { partition, code }),
                None => found.extend(times.remove(&partition).map(|_| (partition, place.offset))),
            }
        }
    }
    match times.keys().next().cloned() {
        Some(partition) => Err(failure.unwrap_or(ConsumeError::Unanswered { partition })),
        None => Ok(()),
    }
}
