//! Asks a leader where to start, and whether its log still reaches a position.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use tokio::time::Instant;

use super::{NO_REPLICA, pace, report_codes};
use crate::consumer::offsets::{self, Answer};
use crate::consumer::partition::{Position, by_topic};
use crate::consumer::state::{Entry, Need, PartitionRequest, Shared};
use crate::consumer::{ConsumeError, Start, TopicPartition};
use crate::retry::Retries;
use crate::{ErrorKind, Target};

pub(super) async fn run(shared: &Shared, broker: i32) {
    let mut retries = Retries::default();
    loop {
        let parts = shared
            .next(|state, now| state.lookups_for(broker, now))
            .await;
        let (checks, lookups): (Vec<_>, _) = parts
            .into_iter()
            .partition(|part| matches!(part.need, Need::Check(_)));
        let (parts, answers) = if checks.is_empty() {
            (&lookups, list_offsets(shared, broker, &lookups).await)
        } else {
            (&checks, find_epoch_ends(shared, broker, &checks).await)
        };
        let outcome = answers.map(|answers| settle(shared, broker, parts, answers));
        pace(shared, &mut retries, outcome).await;
    }
}

async fn list_offsets(
    shared: &Shared,
    broker: i32,
    parts: &[PartitionRequest],
) -> crate::Result<Vec<Answer>> {
    let questions = parts.iter().filter_map(|part| match part.need {
        Need::Lookup(timestamp) => Some((&part.partition, part.leader_epoch(), timestamp)),
        _ => None,
    });
    offsets::ask(shared, broker, questions.collect()).await
}

async fn find_epoch_ends(
    shared: &Shared,
    broker: i32,
    parts: &[PartitionRequest],
) -> crate::Result<Vec<Answer>> {
    let partitions = parts.iter().filter_map(|part| {
        let Need::Check(position) = part.need else {
            return None;
        };
        let partition = OffsetForLeaderPartition::default()
            .with_partition(part.partition.index)
            .with_current_leader_epoch(part.leader_epoch())
            .with_leader_epoch(position.epoch);
        Some((&part.partition.topic, partition))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        OffsetForLeaderTopic::default()
            .with_topic(name.clone())
            .with_partitions(partitions)
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id(NO_REPLICA.into())
        .with_topics(topics.collect());
    let response = match shared.client.send(Target::Broker(broker), request).await {
        // Some services that speak Kafka's protocol lack this request.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let unknown = |part: &PartitionRequest| (part.partition.clone(), (0, Position::at(-1)));
            return Ok(parts.iter().map(unknown).collect());
        }
        response => response?,
    };
    let answers = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|found| {
            let (offset, epoch) = (found.end_offset, found.leader_epoch);
            let partition = TopicPartition::of(&topic.topic, found.partition);
            (partition, (found.error_code, Position { offset, epoch }))
        })
    });
    Ok(answers.collect())
}

fn settle(shared: &Shared, broker: i32, parts: &[PartitionRequest], answers: Vec<Answer>) {
    let (client, now) = (&shared.client, Instant::now());
    report_codes(client, broker, answers.iter().map(|(_, (code, _))| *code));
    shared.update(|state| {
        state.settle(parts, answers, |mut entry, part, answer| {
            match (part.need, answer) {
                (Need::Check(position), Some((0, end))) => {
                    compare(shared, entry, position.offset, end.offset)
                }
                (Need::Lookup(_), Some((0, found))) if entry.cursor.take_lookup(found) => {}
                (_, answer) => {
                    let code = answer.and_then(|(code, _)| ResponseError::try_from_code(code));
                    entry.retry(code, now, client.config());
                }
            }
        });
    });
}

/// `end` is where the leader's log stops agreeing with the one read, or negative if it can't say.
fn compare(shared: &Shared, mut entry: Entry<'_>, offset: i64, end: i64) {
    if !(0..offset).contains(&end) {
        return entry.cursor.mark_checked();
    }
    let may_move = entry
        .cursor
        .fallback(shared.config.auto_offset_reset)
        .is_some();
    let partition = entry.partition.clone();
    let error = ConsumeError::Truncated {
        partition,
        offset,
        end,
    };
    entry.reset(error, may_move.then_some(Start::Offset(end)));
}
