//! The offsets that a partition has, for a message.

use std::time::Duration;

use redial::consumer::TopicPartition;
use redial::protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use redial::protocol::messages::{ListOffsetsRequest, TopicName};
use redial::{Client, Target};
use tokio::time::timeout;

/// The longest wait for what only makes a message more helpful.
pub const DETAIL_WAIT: Duration = Duration::from_secs(5);
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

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
