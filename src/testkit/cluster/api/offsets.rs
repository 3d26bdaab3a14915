//! OffsetCommit and OffsetFetch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TopicName,
};

use super::groups::{with_group, with_group_and_topics};
use super::{Api, Incoming, code_of};
use crate::testkit::cluster::group::{Claim, Committed, Group, Key};
use crate::testkit::cluster::topic::Topics;

const FIRST_WITH_ERROR_CODE: i16 = 2;
const FIRST_WITH_MANY_GROUPS: i16 = 8;
/// The default of Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;

impl Api for OffsetCommitRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<OffsetCommitResponse, ResponseError> {
        let claim = Claim {
            member: &self.member_id,
            instance: &self.group_instance_id,
            generation: self.generation_id_or_member_epoch,
        };
        let allowed = with_group_and_topics(incoming, &self.group_id, |group, topics, now| {
            group.allow_commit(&claim, &known_partitions(self, topics), now)
        });
        let mut state = incoming.shared.lock();
        Ok(commit_each(self, |topic, given| {
            // Kafka looks for the partition before it asks the coordinator.
            if let Err(error) = state
                .topics
                .partition(topic, given.partition_index)
                .and(allowed)
            {
                return error.code();
            }
            let metadata = given.committed_metadata.clone();
            if metadata
                .as_ref()
                .is_some_and(|text| text.len() > MAX_METADATA_BYTES)
            {
                return ResponseError::OffsetMetadataTooLarge.code();
            }
            let committed = Committed {
                offset: given.committed_offset,
                leader_epoch: given.committed_leader_epoch,
                metadata,
            };
            state
                .group(&self.group_id)
                .commit(topic, given.partition_index, committed);
            0
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> OffsetCommitResponse {
        commit_each(self, |_, _| code)
    }
}

fn known_partitions(request: &OffsetCommitRequest, topics: &Topics) -> Vec<Key> {
    let keys = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|given| {
            topics.partition(&topic.name, given.partition_index).ok()?;
            Some((topics.get(&topic.name).ok()?.id, given.partition_index))
        })
    });
    keys.collect()
}

fn commit_each(
    request: &OffsetCommitRequest,
    mut commit: impl FnMut(&str, &OffsetCommitRequestPartition) -> i16,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(given.partition_index)
                .with_error_code(commit(&topic.name, given))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// Topics and their partitions. `None` asks for all that the group has committed.
type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

/// Builds the topics of a response, which have other types from version 8.
macro_rules! topics {
    ($topic:ident, $partition:ident, $request:expr, $group:expr, $wanted:expr, $code:expr) => {{
        let topics = look_up($group, $wanted).map(|(name, offsets)| {
            let partitions = offsets.into_iter().map(|(index, committed)| {
                let (committed, code) =
                    if $request.require_stable && $group.is_unstable(&name, index) {
                        (Committed::NONE, ResponseError::UnstableOffsetCommit.code())
                    } else {
                        (committed, $code)
                    };
                $partition::default()
                    .with_partition_index(index)
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(committed.metadata.unwrap_or_default()))
                    .with_error_code(code)
            });
            $topic::default()
                .with_partitions(partitions.collect())
                .with_name(name)
        });
        topics.collect()
    }};
}

impl Api for OffsetFetchRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<OffsetFetchResponse, ResponseError> {
        if incoming.version() < FIRST_WITH_MANY_GROUPS {
            return with_group(incoming, &self.group_id, |group, _| {
                Ok(fetch_one(self, group, 0))
            });
        }
        let groups = self.groups.iter().map(|asked| {
            let topics = asked.topics.as_ref();
            let wanted = topics.map(|topics| {
                topics
                    .iter()
                    .map(|topic| (topic.name.clone(), topic.partition_indexes.clone()))
                    .collect()
            });
            let found = with_group(incoming, &asked.group_id, |group, _| {
                group.allow_offset_fetch(&asked.member_id, asked.member_epoch)?;
                Ok(topics!(
                    OffsetFetchResponseTopics,
                    OffsetFetchResponsePartitions,
                    self,
                    group,
                    wanted,
                    0
                ))
            });
            OffsetFetchResponseGroup::default()
                .with_group_id(asked.group_id.clone())
                .with_error_code(code_of(&found))
                .with_topics(found.unwrap_or_default())
        });
        Ok(OffsetFetchResponse::default().with_groups(groups.collect()))
    }

    fn refuse(&self, version: i16, code: i16) -> OffsetFetchResponse {
        if version < FIRST_WITH_ERROR_CODE {
            return fetch_one(self, &Group::default(), code);
        }
        let groups = self.groups.iter().map(|asked| {
            OffsetFetchResponseGroup::default()
                .with_group_id(asked.group_id.clone())
                .with_error_code(code)
        });
        OffsetFetchResponse::default()
            .with_error_code(code)
            .with_groups(groups.collect())
    }
}

fn fetch_one(request: &OffsetFetchRequest, group: &Group, code: i16) -> OffsetFetchResponse {
    let topics = request.topics.as_ref();
    let wanted = topics.map(|topics| {
        topics
            .iter()
            .map(|topic| (topic.name.clone(), topic.partition_indexes.clone()))
            .collect()
    });
    OffsetFetchResponse::default().with_topics(topics!(
        OffsetFetchResponseTopic,
        OffsetFetchResponsePartition,
        request,
        group,
        wanted,
        code
    ))
}

fn look_up(
    group: &Group,
    wanted: Wanted,
) -> impl Iterator<Item = (TopicName, Vec<(i32, Committed)>)> {
    let wanted = wanted.unwrap_or_else(|| {
        let topics = group.offsets.iter();
        topics
            .map(|(name, offsets)| {
                (
                    TopicName(name.clone().into()),
                    offsets.keys().copied().collect(),
                )
            })
            .collect()
    });
    wanted.into_iter().map(|(name, indexes)| {
        let offsets = group.offsets.get(name.as_str());
        let committed = |index| {
            offsets
                .and_then(|offsets| offsets.get(&index))
                .cloned()
                .unwrap_or(Committed::NONE)
        };
        (
            name,
            indexes
                .into_iter()
                .map(|index| (index, committed(index)))
                .collect(),
        )
    })
}
