//! Requests about one partition, or one group.

use bytes::Bytes;
use redial::config::Compression;
use redial::protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use redial::protocol::messages::join_group_request::JoinGroupRequestProtocol;
use redial::protocol::messages::metadata_request::MetadataRequestTopic;
use redial::protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use redial::protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use redial::protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use redial::protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use redial::protocol::messages::*;
use redial::protocol::protocol::StrBytes;
use redial::wire::records::{Batch, BatchBuilder};

use super::Wire;

/// Partition 0 of a topic.
pub struct Topic {
    pub name: TopicName,
    pub id: uuid::Uuid,
}

impl Topic {
    pub async fn find(wire: &mut Wire, name: &str) -> Self {
        let version = wire.highest::<MetadataRequest>();
        let id = wire
            .exchange(&metadata(name), version)
            .await
            .unwrap()
            .topics[0]
            .topic_id;
        Self {
            name: TopicName(text(name)),
            id,
        }
    }

    pub fn produce(&self, records: Bytes) -> ProduceRequest {
        let partition = PartitionProduceData::default().with_records(Some(records));
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![topic.with_partition_data(vec![partition])])
    }

    pub fn fetch(&self, offset: i64, max_bytes: i32) -> FetchRequest {
        let partition = FetchPartition::default()
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes);
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id);
        FetchRequest::default()
            .with_min_bytes(1)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn metadata(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(TopicName(text(topic))));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

/// Two records, `timestamp` and a millisecond later.
pub fn batch(timestamp: i64, producer: i64, epoch: i16, sequence: i32) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.push(timestamp, None, Some(b"one"), []);
    builder.push(timestamp + 1, None, Some(b"two"), []);
    let batch = builder.finish_with(Compression::None, |header| {
        (
            header.producer_id,
            header.producer_epoch,
            header.base_sequence,
        ) = (producer, epoch, sequence);
    });
    batch.unwrap()
}

pub fn join(group: &str, member: &StrBytes) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_member_id(member.clone())
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("script"))
        .with_protocols(vec![protocol])
}

/// The leader assigns `leader` to itself, and `follower` to the others.
pub fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().map(|member| {
        let role = if member.member_id == joined.leader {
            "leader"
        } else {
            "follower"
        };
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(role.into())
    });
    SyncGroupRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_protocol_type(joined.protocol_type.clone())
        .with_protocol_name(joined.protocol_name.clone())
        .with_assignments(assignments.collect())
}

pub fn heartbeat(group: &str, member: &StrBytes, generation: i32) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_member_id(member.clone())
        .with_generation_id(generation)
}

/// For partition 0 of the topic `name`, in the group of that name.
pub fn commit(name: &str, member: &StrBytes, generation: i32) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_committed_offset(10 + i64::from(generation));
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(text(name)));
    OffsetCommitRequest::default()
        .with_group_id(GroupId(text(name)))
        .with_member_id(member.clone())
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub async fn committed(wire: &mut Wire, name: &str) -> i64 {
    let (group, name) = (GroupId(text(name)), TopicName(text(name)));
    let request = OffsetFetchRequest::default();
    if wire.version::<OffsetFetchRequest>() < 8 {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(name)
            .with_partition_indexes(vec![0]);
        let request = request.with_group_id(group).with_topics(Some(vec![topic]));
        wire.call(&request).await.topics[0].partitions[0].committed_offset
    } else {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_partition_indexes(vec![0]);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(group)
            .with_topics(Some(vec![topic]));
        let response = wire.call(&request.with_groups(vec![group])).await;
        response.groups[0].topics[0].partitions[0].committed_offset
    }
}

/// A heartbeat with every field, in the group and for the topic `name`. It owns nothing.
pub fn consumer_heartbeat(name: &str, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(text(name)))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(120_000)
        .with_subscribed_topic_names(Some(vec![TopicName(text(name))]))
        .with_topic_partitions(Some(Vec::new()))
}
