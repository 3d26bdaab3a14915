//! Reads the offsets that Kafka stores for the group.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tokio::time::{Instant, timeout};

use super::coordinator::Coordinator;
use super::partition::{Position, indexes_by_topic};
use super::retries::Retries;
use super::state::{Ask, Entry, Shared};
use super::{ConsumeError, TopicPartition};

/// A partition, the coordinator's error code for it, and its position, negative if it has none.
type Answer = (TopicPartition, (i16, Position));

/// Finds a position for each partition that is to start from its stored offset.
pub(super) async fn run(shared: Arc<Shared>) {
    let mut retries = Retries::default();
    loop {
        let asks = shared
            .next(|state, now| state.asks_for_coordinator(now))
            .await;
        match look_up(&shared, &asks).await {
            Ok(answers) => {
                retries = Retries::default();
                shared.update(|state| {
                    state.settle(&asks, answers, |entry, _, answer| {
                        start(&shared, entry, answer)
                    });
                });
            }
            Err(error) => {
                shared.report(error);
                retries.wait(&shared.client).await;
            }
        }
    }
}

async fn look_up(shared: &Shared, asks: &[Ask]) -> Result<Vec<Answer>, ConsumeError> {
    let partitions: Vec<_> = asks.iter().map(|ask| ask.partition.clone()).collect();
    let Ok(mut coordinator) = Coordinator::new(shared) else {
        let none = |partition| (partition, (0, Position::at(-1)));
        return Ok(partitions.into_iter().map(none).collect());
    };
    fetch(&mut coordinator, &partitions, |reply| reply.error_code).await
}

fn start(shared: &Shared, mut entry: Entry<'_>, answer: Option<(i16, Position)>) {
    match answer {
        Some((0, stored)) if stored.offset >= 0 => entry.slot.move_to(stored),
        Some((0, _)) => match entry
            .slot
            .start_if_none_stored(shared.config.auto_offset_reset)
        {
            Some(start) => entry.slot.seek(start),
            None => entry.halt(ConsumeError::NoOffset(entry.partition.clone())),
        },
        _ => {
            let code = answer.and_then(|(code, _)| ResponseError::try_from_code(code));
            entry.retry(code, Instant::now(), shared.client.config());
        }
    }
}

/// The offset that is stored for one partition.
pub(super) async fn offset(
    shared: &Shared,
    partition: &TopicPartition,
) -> Result<Option<i64>, ConsumeError> {
    let mut coordinator = Coordinator::new(shared)?;
    let code = |reply: &OffsetFetchResponse| match reply.error_code {
        0 => answers(reply).first().map_or(0, |(_, (code, _))| *code),
        code => code,
    };
    let asking = fetch(&mut coordinator, std::slice::from_ref(partition), code);
    let outcome = timeout(shared.config.default_api_timeout, asking).await;
    let answers = outcome.unwrap_or_else(|_| Err(coordinator.timed_out()))?;
    let stored = answers.first().map(|(_, (_, stored))| stored.offset);
    Ok(stored.filter(|offset| *offset >= 0))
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
    Ok(answers(&reply?))
}

fn answers(reply: &OffsetFetchResponse) -> Vec<Answer> {
    let answers = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|stored| {
            let (offset, epoch) = (stored.committed_offset, stored.committed_leader_epoch);
            let partition = TopicPartition::of(&topic.name, stored.partition_index);
            (partition, (stored.error_code, Position { offset, epoch }))
        })
    });
    answers.collect()
}
