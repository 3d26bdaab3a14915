//! Reads the offsets that Kafka stores for the group.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tokio::time::{Instant, timeout};

use super::coordinator::Coordinator;
use super::partition::{Position, indexes_by_topic};
use super::stamp::Stamps;
use super::state::{Entry, PartitionRequest, Place, Shared, differ, topic_id};
use super::{ConsumeError, Start, TopicPartition};
use crate::cluster::NO_TOPICS;
use crate::retry::Retries;

/// A partition, the coordinator's error code for it, and its stored place if it has one.
type Answer = (TopicPartition, (i16, Option<Place>));

/// Finds a position for each partition that is to start from its stored offset.
pub(super) async fn run(shared: Arc<Shared>) {
    let mut retries = Retries::default();
    loop {
        let parts = shared
            .next(|state, now| state.parts_for_coordinator(now))
            .await;
        match look_up(&shared, &parts).await {
            Ok(answers) => {
                retries = Retries::default();
                shared.update(|state| {
                    state.settle(&parts, answers, |entry, _, answer| {
                        start(&shared, entry, answer)
                    });
                    let metadata = shared.client.cached_metadata();
                    state.drop_replaced(&metadata, shared.config.auto_offset_reset);
                    state.needs_metadata |= state.obstacle(&metadata, Instant::now()).is_some();
                });
            }
            Err(error) => {
                shared.report(error);
                shared.back_off(&mut retries).await;
            }
        }
    }
}

async fn look_up(shared: &Shared, parts: &[PartitionRequest]) -> Result<Vec<Answer>, ConsumeError> {
    let partitions: Vec<_> = parts.iter().map(|part| part.partition.clone()).collect();
    let Ok(mut coordinator) = Coordinator::new(shared) else {
        return Ok(none_stored(&partitions));
    };
    // A stamp can be read only once the cluster's id is known.
    if shared.client.cached_metadata().cluster_id.is_none() {
        shared.client.metadata(NO_TOPICS).await?;
    }
    let answers = fetch(&mut coordinator, &partitions, |reply| reply.error_code).await?;
    // Either the offset or the metadata is that of a topic which is gone.
    let metadata = shared.client.cached_metadata();
    if answers.iter().any(|(partition, (_, place))| {
        let stamped = place.and_then(|place| place.topic_id);
        differ(stamped, topic_id(&metadata, partition.topic()))
    }) {
        shared.client.refresh_metadata(NO_TOPICS).await?;
    }
    Ok(answers)
}

fn start(shared: &Shared, mut entry: Entry<'_>, answer: Option<(i16, Option<Place>)>) {
    let (config, now) = (shared.client.config(), Instant::now());
    let Some((0, stored)) = answer else {
        let code = answer.and_then(|(code, _)| ResponseError::try_from_code(code));
        return entry.retry(code, now, config);
    };
    let cursor = &mut *entry.cursor;
    let start = cursor.start_if_none_stored(shared.config.auto_offset_reset);
    // The beginning needs no remembering, unless it is to tell that the topic is another.
    let earlier = cursor.earlier.filter(|earlier| match start {
        Some(Start::Beginning) => differ(earlier.topic_id, cursor.topic_id),
        start => start.is_some(),
    });
    match (stored.or(earlier), start) {
        (Some(place), _) => cursor.resume_at(place, now.checked_add(config.request_timeout)),
        (None, Some(start)) => cursor.start_unstored(entry.partition, start),
        (None, None) => entry.halt(ConsumeError::NoOffset(entry.partition.clone())),
    }
}

/// The offset that is stored for one partition.
pub(super) async fn offset(
    shared: &Shared,
    partition: &TopicPartition,
) -> Result<Option<i64>, ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let code = |reply: &OffsetFetchResponse| match reply.error_code {
        0 => (reply
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .next())
        .map_or(0, |stored| stored.error_code),
        code => code,
    };
    let asking = fetch(&mut coordinator, std::slice::from_ref(partition), code);
    let outcome = timeout(shared.config.default_api_timeout, asking).await;
    let answers = outcome.unwrap_or_else(|_| Err(coordinator.timed_out()))?;
    let stored = answers.first().and_then(|(_, (_, stored))| *stored);
    Ok(stored.map(|place| place.position.offset))
}

async fn fetch(
    coordinator: &mut Coordinator<'_>,
    partitions: &[TopicPartition],
    code: fn(&OffsetFetchResponse) -> i16,
) -> Result<Vec<Answer>, ConsumeError> {
    let topics = indexes_by_topic(partitions).map(|(name, indexes)| {
        OffsetFetchRequestTopic::default()
            .with_name(name.clone())
            .with_partition_indexes(indexes)
    });
    // An earlier owner's open transaction may be about to move the offset.
    let request = OffsetFetchRequest::default()
        .with_group_id(coordinator.group_id())
        .with_topics(Some(topics.collect()))
        .with_require_stable(true);
    let mut reply = coordinator.call(&request, code).await;
    if reply.as_ref().is_err_and(ConsumeError::is_unsupported) {
        let before_2_5 = request.with_require_stable(false);
        reply = coordinator.call(&before_2_5, code).await;
    }
    // Kafka answers for an unknown group with no offsets, but kfake with this error.
    if let Err(ConsumeError::Group {
        code: ResponseError::GroupIdNotFound,
        ..
    }) = reply
    {
        return Ok(none_stored(partitions));
    }
    let stamps = Stamps::new(&coordinator.shared.client.cached_metadata());
    Ok(answers(&reply?, &stamps))
}

fn none_stored(partitions: &[TopicPartition]) -> Vec<Answer> {
    let none = |partition| (partition, (0, None));
    partitions.iter().cloned().map(none).collect()
}

fn answers(reply: &OffsetFetchResponse, stamps: &Stamps) -> Vec<Answer> {
    let answers = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|stored| {
            let (offset, epoch) = (stored.committed_offset, stored.committed_leader_epoch);
            let place = (offset >= 0).then(|| Place {
                position: Position { offset, epoch },
                topic_id: stored.metadata.as_ref().and_then(|it| stamps.read(it)),
            });
            let partition = TopicPartition::of(&topic.name, stored.partition_index);
            (partition, (stored.error_code, place))
        })
    });
    answers.collect()
}
