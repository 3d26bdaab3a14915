//! `-o START`, and the slips that are made with it.

use std::time::Duration;

use redial::consumer::{Start, TopicPartition};
use redial::protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use redial::protocol::messages::{ListOffsetsRequest, TopicName};
use redial::{Client, Target};
use tokio::time::timeout;

/// The longest wait for what only makes a message more helpful.
pub const DETAIL_WAIT: Duration = Duration::from_secs(5);
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

pub fn parse(text: &str) -> Result<Start, &'static str> {
    let number = |digits: &str| digits.parse().ok().filter(|number| *number >= 0);
    let start = match text {
        "beginning" | "earliest" => Some(Start::Beginning),
        "end" | "latest" => Some(Start::End),
        "stored" => Some(Start::Stored),
        _ => match text.strip_prefix('@') {
            Some(time) => number(time).map(Start::Timestamp),
            None => number(text).map(Start::Offset),
        },
    };
    start.ok_or("expected beginning, end, stored, an offset from 0, or @MILLISECONDS")
}

/// A warning for a time that would lie between 2001 and 2286, were it in another unit.
pub fn check_unit(start: Start) -> Option<String> {
    let Start::Timestamp(time) = start else {
        return None;
    };
    let (unit, millis) = match time.checked_ilog10()? {
        9 => ("seconds", time * 1000),
        15 => ("microseconds", time / 1000),
        18 => ("nanoseconds", time / 1_000_000),
        _ => return None,
    };
    Some(format!(
        "-o @{time} is read as milliseconds since 1970; if it is in {unit}, write @{millis}"
    ))
}

/// What a message about an offset that a partition lacks should add, if its leader says.
pub async fn valid_range(client: &Client, partition: &TopicPartition) -> Option<String> {
    let both = async {
        tokio::join!(biased; offset(client, partition, EARLIEST), offset(client, partition, LATEST))
    };
    let (start, end) = timeout(DETAIL_WAIT, both).await.ok()?;
    Some(format!(": it starts at {} and ends at {}", start?, end?))
}

async fn offset(client: &Client, partition: &TopicPartition, time: i64) -> Option<i64> {
    let (name, index) = (partition.topic(), partition.partition());
    let wanted = ListOffsetsPartition::default()
        .with_partition_index(index)
        .with_timestamp(time);
    let topic = ListOffsetsTopic::default()
        .with_name(TopicName(name.to_owned().into()))
        .with_partitions(vec![wanted]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic]);
    let reply = client
        .send(Target::leader(name, index), request)
        .await
        .ok()?;
    let found = reply.topics.first()?.partitions.first()?;
    (found.error_code == 0).then_some(found.offset)
}
