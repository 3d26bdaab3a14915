//! Producing to one partition, and reading it back.

use std::time::SystemTime;

use bytes::Bytes;
use redial::config::Compression;
use redial::protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use redial::protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use redial::protocol::messages::*;
use redial::wire::records::{BatchBuilder, Batches};

use super::requests::{Topic, batch, metadata};
use super::{Wire, outcome};

pub async fn converse(wire: &mut Wire, name: &str) -> Vec<String> {
    let topic = Topic::find(wire, name).await;
    // Retention would delete records from long ago.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut lines = describe(wire, name).await;
    lines.extend(produce(wire, &topic, now).await);
    lines.extend(fetch(wire, &topic).await);
    lines.extend(list_offsets(wire, &topic, now).await);
    lines.extend(end_of_epoch(wire, &topic).await);
    lines
}

async fn describe(wire: &mut Wire, name: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (what, name) in [
        ("the topic", name),
        ("an unknown one", "unknown"),
        ("an illegal one", "a b"),
    ] {
        let mut request = metadata(name);
        if wire.version::<MetadataRequest>() >= 4 {
            request.allow_auto_topic_creation = false;
        } else if name == "unknown" {
            continue;
        }
        let topic = wire.call(&request).await.topics.remove(0);
        let epochs: Vec<_> = topic
            .partitions
            .iter()
            .map(|partition| partition.leader_epoch)
            .collect();
        lines.push(format!(
            "metadata of {what}: {}, epochs {epochs:?}",
            outcome(topic.error_code)
        ));
    }
    lines
}

async fn produce(wire: &mut Wire, topic: &Topic, now: i64) -> Vec<String> {
    let init = wire
        .call(&InitProducerIdRequest::default().with_transactional_id(None))
        .await;
    let mut lines = vec![format!(
        "producer id: {}, epoch {}",
        outcome(init.error_code),
        init.producer_epoch
    )];
    let mut requests = Vec::new();
    let sequences = [
        (0, 10),
        (0, 10),
        (0, 14),
        (0, 12),
        (0, 14),
        (0, 16),
        (0, 18),
        (0, 10),
        (0, 20),
        (0, 10),
        (1, 22),
        (1, 0),
        (0, 22),
    ];
    let plain = batch(now, -1, -1, -1).into_bytes();
    requests.push(("without a producer id".into(), topic.produce(plain.clone())));
    for (epoch, sequence) in sequences {
        let batch = batch(now + 10, init.producer_id.0, epoch, sequence);
        requests.push((
            format!("epoch {epoch} sequence {sequence}"),
            topic.produce(batch.into_bytes()),
        ));
    }
    requests.extend(bad_requests(topic, plain, now).map(|(what, request)| (what.into(), request)));
    for (what, request) in requests {
        let answer = wire
            .call(&request)
            .await
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        lines.push(format!(
            "produce {what}: {}, offset {}",
            outcome(answer.error_code),
            answer.base_offset
        ));
    }
    lines
}

fn bad_requests(topic: &Topic, plain: Bytes, now: i64) -> [(&'static str, ProduceRequest); 6] {
    let mut corrupt = plain.to_vec();
    corrupt[plain.len() - 2] ^= 1;
    let mut large = BatchBuilder::new();
    large.push(now, None, Some(&vec![0; 1 << 20]), []);
    let mut gap = BatchBuilder::new();
    gap.skip_offsets(1);
    gap.push(now, None, None, []);
    let mut elsewhere = topic.produce(plain.clone());
    elsewhere.topic_data[0].partition_data[0].index = 9;
    let finish = |builder: BatchBuilder| builder.finish(Compression::None).unwrap().into_bytes();
    [
        ("a bad CRC", topic.produce(corrupt.into())),
        ("a megabyte", topic.produce(finish(large))),
        ("a gap", topic.produce(finish(gap))),
        ("two batches", topic.produce(plain.repeat(2).into())),
        ("acks=2", topic.produce(plain).with_acks(2)),
        ("to an unknown partition", elsewhere),
    ]
}

async fn fetch(wire: &mut Wire, topic: &Topic) -> Vec<String> {
    let mut lines = Vec::new();
    for (offset, max_bytes, epoch) in [
        (0, 9999, -1),
        (3, 200, 0),
        (0, 1, -1),
        (16, 9999, -1),
        (17, 9999, -1),
        (0, 9999, 1),
    ] {
        let mut request = topic.fetch(offset, max_bytes);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        let data = wire
            .call(&request)
            .await
            .responses
            .remove(0)
            .partitions
            .remove(0);
        let mut batches = Batches::new(data.records.unwrap_or_default());
        let offsets: Vec<_> = batches
            .by_ref()
            .map(|batch| batch.unwrap().header().base_offset)
            .collect();
        lines.push(format!(
            "fetch {max_bytes} bytes from {offset} in epoch {epoch}: {}, batches {offsets:?} and {} bytes, log {}..{}",
            outcome(data.error_code), batches.remainder().len(), data.log_start_offset, data.high_watermark,
        ));
    }
    lines
}

async fn list_offsets(wire: &mut Wire, topic: &Topic, now: i64) -> Vec<String> {
    let mut lines = Vec::new();
    for (what, timestamp) in [
        ("latest", -1),
        ("earliest", -2),
        ("within a batch", now + 1),
        ("between batches", now + 5),
        ("in the future", now + 99),
    ] {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let topic = ListOffsetsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic]);
        let found = wire
            .call(&request)
            .await
            .topics
            .remove(0)
            .partitions
            .remove(0);
        let time = (found.timestamp >= 0).then(|| found.timestamp - now);
        lines.push(format!(
            "offset {what}: {}, {} at {time:?} in epoch {}",
            outcome(found.error_code),
            found.offset,
            found.leader_epoch
        ));
    }
    lines
}

async fn end_of_epoch(wire: &mut Wire, topic: &Topic) -> Vec<String> {
    let mut lines = Vec::new();
    for epoch in [0, 1] {
        let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
        let topic = OffsetForLeaderTopic::default()
            .with_topic(topic.name.clone())
            .with_partitions(partitions);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        let end = wire
            .call(&request)
            .await
            .topics
            .remove(0)
            .partitions
            .remove(0);
        lines.push(format!(
            "end of epoch {epoch}: {}, {} in epoch {}",
            outcome(end.error_code),
            end.end_offset,
            end.leader_epoch
        ));
    }
    lines
}
