//! Reads the offsets that Kafka stores for the group.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tokio::time::{Instant, timeout};

use super::coordinator::Coordinator;
use super::partition::{Position, indexes_by_topic};
use super::stamp::{Stamps, is_stamp};
use super::state::{Entry, PartitionRequest, Place, Shared, differ, topic_id};
use super::{Committed, ConsumeError, Start, TopicPartition};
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
    let reply = fetch(&mut coordinator, &partitions, |reply| reply.error_code).await?;
    let stamps = Stamps::new(&shared.client.cached_metadata());
    let answers = reply.map_or_else(|| none_stored(&partitions), |it| answers(&it, &stamps));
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
    let offset = stored.map(|it| it.position.offset);
    if let Some((_, from)) = cursor.in_doubt.take().filter(|it| Some(it.0) != offset) {
        return cursor.return_to(from, None);
    }
    cursor.found_stored = Some(offset);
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

pub(super) async fn committed(
    shared: &Shared,
    partitions: &[TopicPartition],
) -> Result<BTreeMap<TopicPartition, Committed>, ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let code = |reply: &OffsetFetchResponse| {
        let codes = each(reply).map(|(_, stored)| stored.error_code);
        [reply.error_code]
            .into_iter()
            .chain(codes)
            .find(|it| *it != 0)
            .unwrap_or(0)
    };
    let asking = fetch(&mut coordinator, partitions, code);
    let outcome = timeout(shared.config.default_api_timeout, asking).await;
    let reply = outcome.unwrap_or_else(|_| Err(coordinator.timed_out()))?;
    let found = reply
        .iter()
        .flat_map(each)
        .filter(|(_, it)| it.committed_offset >= 0);
    let committed = found.map(|(partition, stored)| {
        let text = stored.metadata.as_deref().filter(|it| !is_stamp(it));
        let (offset, metadata) = (stored.committed_offset, text.unwrap_or_default().to_owned());
        (partition, Committed { offset, metadata })
    });
    Ok(committed.collect())
}

/// `None` if the group is unknown.
async fn fetch(
    coordinator: &mut Coordinator<'_>,
    partitions: &[TopicPartition],
    code: fn(&OffsetFetchResponse) -> i16,
) -> Result<Option<OffsetFetchResponse>, ConsumeError> {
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
        return Ok(None);
    }
    reply.map(Some)
}

fn none_stored(partitions: &[TopicPartition]) -> Vec<Answer> {
    let none = |partition| (partition, (0, None));
    partitions.iter().cloned().map(none).collect()
}

fn answers(reply: &OffsetFetchResponse, stamps: &Stamps) -> Vec<Answer> {
    let answers = each(reply).map(|(partition, stored)| {
        let (offset, epoch) = (stored.committed_offset, stored.committed_leader_epoch);
        let place = (offset >= 0).then(|| Place {
            position: Position { offset, epoch },
            topic_id: stored.metadata.as_ref().and_then(|it| stamps.read(it)),
        });
        (partition, (stored.error_code, place))
    });
    answers.collect()
}

fn each(
    reply: &OffsetFetchResponse,
) -> impl Iterator<Item = (TopicPartition, &OffsetFetchResponsePartition)> {
    reply.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|it| (TopicPartition::of(&topic.name, it.partition_index), it))
    })
}
