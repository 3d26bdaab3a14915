//! What admin tools ask of topics and groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, CreatePartitionsRequest,
    CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
};

use super::groups::with_group;
use super::{Api, Incoming, code_of};
use crate::testkit::cluster::state::State;
use crate::testkit::cluster::topic::is_legal_name;

/// Each takes memory at once.
const MAX_NEW_PARTITIONS: i32 = 10_000;
const HIGH_WATERMARK: i64 = -1;

type Outcome<T = ()> = Result<T, ResponseError>;

impl Api for CreateTopicsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<CreateTopicsResponse> {
        Ok(incoming.shared.change(|state| {
            create_each(self, |it| code_of(&create(state, it, self.validate_only)))
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> CreateTopicsResponse {
        create_each(self, |_| code)
    }
}

fn create_each(
    request: &CreateTopicsRequest,
    mut code: impl FnMut(&CreatableTopic) -> i16,
) -> CreateTopicsResponse {
    let topics = request.topics.iter().map(|it| {
        CreatableTopicResult::default()
            .with_name(it.name.clone())
            .with_error_code(code(it))
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

fn create(state: &mut State, topic: &CreatableTopic, is_trial: bool) -> Outcome {
    match state.topics.get(&topic.name) {
        _ if !is_legal_name(&topic.name) => return Err(ResponseError::InvalidTopicException),
        Ok(_) => return Err(ResponseError::TopicAlreadyExists),
        Err(ResponseError::UnknownTopicOrPartition) => {}
        Err(imposed) => return Err(imposed),
    }
    let partitions = match topic.num_partitions {
        -1 => 1,
        count @ 1..=MAX_NEW_PARTITIONS => count as usize,
        _ => return Err(ResponseError::InvalidPartitions),
    };
    let replicas = topic.replication_factor;
    if replicas != -1 && !(1..=state.unfenced().count()).contains(&(replicas as usize)) {
        return Err(ResponseError::InvalidReplicationFactor);
    }
    if !is_trial {
        state.create_topic(&topic.name, partitions);
    }
    Ok(())
}

impl Api for CreatePartitionsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<CreatePartitionsResponse> {
        Ok(incoming
            .shared
            .change(|state| grow_each(self, |it| code_of(&grow(state, it, self.validate_only)))))
    }

    fn refuse(&self, _: i16, code: i16) -> CreatePartitionsResponse {
        grow_each(self, |_| code)
    }
}

fn grow_each(
    request: &CreatePartitionsRequest,
    mut code: impl FnMut(&CreatePartitionsTopic) -> i16,
) -> CreatePartitionsResponse {
    let results = request.topics.iter().map(|it| {
        CreatePartitionsTopicResult::default()
            .with_name(it.name.clone())
            .with_error_code(code(it))
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn grow(state: &mut State, topic: &CreatePartitionsTopic, is_trial: bool) -> Outcome {
    let now = state.topics.get(&topic.name)?.partitions.len() as i32;
    if !(1..=MAX_NEW_PARTITIONS).contains(&topic.count.saturating_sub(now)) {
        return Err(ResponseError::InvalidPartitions);
    }
    if !is_trial {
        state.create_topic(&topic.name, topic.count as usize);
    }
    Ok(())
}

impl Api for DeleteTopicsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<DeleteTopicsResponse> {
        let mut response = self.refuse(incoming.version(), 0);
        for topic in &mut response.responses {
            topic.error_code = code_of(&incoming.shared.change(|state| {
                let name = topic.name.as_ref().map_or("", |it| it.as_str());
                let name = state.topics.name_of(name, topic.topic_id)?.to_owned();
                state.topics.get(&name)?;
                state.delete_topic(&name);
                Ok(())
            }));
        }
        Ok(response)
    }

    fn refuse(&self, _: i16, code: i16) -> DeleteTopicsResponse {
        let result = |name| {
            DeletableTopicResult::default()
                .with_name(name)
                .with_error_code(code)
        };
        let named = self
            .topic_names
            .iter()
            .map(|name| result(Some(name.clone())));
        let others = self
            .topics
            .iter()
            .map(|it| result(it.name.clone()).with_topic_id(it.topic_id));
        DeleteTopicsResponse::default().with_responses(named.chain(others).collect())
    }
}

impl Api for DeleteRecordsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<DeleteRecordsResponse> {
        let trim =
            |state: &mut State, topic: &str, wanted: &DeleteRecordsPartition| -> Outcome<i64> {
                let partition = state.topics.partition(topic, wanted.partition_index)?;
                let end = partition.led_by(incoming.broker, -1)?.end();
                let before = match wanted.offset {
                    HIGH_WATERMARK => end,
                    offset if (0..=end).contains(&offset) => offset,
                    _ => return Err(ResponseError::OffsetOutOfRange),
                };
                let partition = state.topics.partition_mut(topic, wanted.partition_index);
                let log = &mut partition.expect("it was just found").log;
                log.delete_before(before);
                Ok(log.start())
            };
        Ok(incoming.shared.change(|state| {
            trim_each(self, |topic, it| {
                trim(state, topic, it).map_err(|it| it.code())
            })
        }))
    }

    fn refuse(&self, _: i16, code: i16) -> DeleteRecordsResponse {
        trim_each(self, |_, _| Err(code))
    }
}

fn trim_each(
    request: &DeleteRecordsRequest,
    mut trim: impl FnMut(&str, &DeleteRecordsPartition) -> Result<i64, i16>,
) -> DeleteRecordsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let start = trim(&topic.name, wanted);
            DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_low_watermark(start.unwrap_or(-1))
                .with_error_code(start.err().unwrap_or(0))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

impl Api for ListGroupsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<ListGroupsResponse> {
        let names = incoming.shared.lock().group_names();
        let groups = names.into_iter().filter_map(|name| {
            let listed = with_group(incoming, &name, |group, _| group.list()).ok()?;
            Some(listed.with_group_id(GroupId(name.into())))
        });
        Ok(ListGroupsResponse::default().with_groups(groups.collect()))
    }

    fn refuse(&self, _: i16, code: i16) -> ListGroupsResponse {
        ListGroupsResponse::default().with_error_code(code)
    }
}

impl Api for ConsumerGroupDescribeRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<ConsumerGroupDescribeResponse> {
        let groups = self.group_ids.iter().map(|id| {
            let found = with_group(incoming, id, |group, _| {
                Ok(group.incremental(false)?.describe())
            });
            let code = code_of(&found);
            (found.unwrap_or_default().with_error_code(code)).with_group_id(id.clone())
        });
        Ok(ConsumerGroupDescribeResponse::default().with_groups(groups.collect()))
    }

    fn refuse(&self, _: i16, code: i16) -> ConsumerGroupDescribeResponse {
        let refusal = DescribedGroup::default().with_error_code(code);
        let groups = (self.group_ids.iter()).map(|id| refusal.clone().with_group_id(id.clone()));
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

impl Api for DeleteGroupsRequest {
    async fn answer(&self, incoming: &Incoming) -> Outcome<DeleteGroupsResponse> {
        let mut response = self.refuse(incoming.version(), 0);
        for result in &mut response.results {
            result.error_code = code_of(&with_group(incoming, &result.group_id, |group, _| {
                group.delete()
            }));
        }
        Ok(response)
    }

    fn refuse(&self, _: i16, code: i16) -> DeleteGroupsResponse {
        let refusal = DeletableGroupResult::default().with_error_code(code);
        let results =
            (self.groups_names.iter()).map(|id| refusal.clone().with_group_id(id.clone()));
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}
