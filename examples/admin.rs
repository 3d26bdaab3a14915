//! An admin client of one's own: it creates a topic, and asks each leader for its end offset.
//!
//! ```sh
//! cargo run --example admin -- localhost:9092 orders
//! ```

use std::error::Error;

use redial::protocol::ResponseError;
use redial::protocol::error::ParseResponseErrorCode;
use redial::protocol::messages::create_topics_request::CreatableTopic;
use redial::protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use redial::protocol::messages::{CreateTopicsRequest, ListOffsetsRequest, TopicName};
use redial::{Client, Config, Target};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PARTITIONS: i32 = 3;
/// What ListOffsets takes in place of a timestamp, to mean the end.
const LATEST: i64 = -1;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, servers, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: admin SERVERS TOPIC".into());
    };
    let client = Client::connect(Config::new(servers)?).await?;
    let topic = TopicName(topic.clone().into());
    create(&client, &topic).await?;
    for partition in 0..PARTITIONS {
        let end = end_offset(&client, &topic, partition).await?;
        println!("partition {partition} ends at {end}");
    }
    Ok(())
}

async fn create(client: &Client, topic: &TopicName) -> Result<()> {
    let topic = CreatableTopic::default()
        .with_name(topic.clone())
        .with_num_partitions(PARTITIONS)
        .with_replication_factor(-1);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    // This call changes something, so after a failover the client leaves repeating it to us.
    let reply = match client.send(Target::Any, request.clone()).await {
        Err(error) if error.failed_over() => client.send(Target::Any, request).await?,
        reply => reply?,
    };
    match reply.topics.iter().find_map(|topic| topic.error_code.err()) {
        None | Some(ResponseError::TopicAlreadyExists) => Ok(()),
        Some(refusal) => Err(refusal.into()),
    }
}

async fn end_offset(client: &Client, topic: &TopicName, partition: i32) -> Result<i64> {
    let wanted = ListOffsetsPartition::default()
        .with_partition_index(partition)
        .with_timestamp(LATEST);
    let wanted = ListOffsetsTopic::default()
        .with_name(topic.clone())
        .with_partitions(vec![wanted]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![wanted]);
    for _ in 0..10 {
        let leader = Target::leader(topic.as_str(), partition);
        let reply = client.send(leader, request.clone()).await?;
        let mut answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let answer = answers.next().ok_or("the reply names no partition")?;
        match answer.error_code.err() {
            None => return Ok(answer.offset),
            // Refreshes are paced by `retry.backoff.ms`, so this needs no sleep.
            Some(error) if error.is_retriable() => {
                client.refresh_metadata([topic.as_str()]).await?
            }
            Some(error) => return Err(error.into()),
        };
    }
    Err(format!("partition {partition} has no settled leader").into())
}
