//! Metadata and FindCoordinator: who does what, and where.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
    TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::{Api, Incoming};
use crate::testkit::cluster::state::State;
use crate::testkit::cluster::topic::{Partition, is_legal_name};

const FIRST_WITH_ERROR_CODE: i16 = 13;
const FIRST_WITH_MANY_KEYS: i16 = 4;

impl Api for MetadataRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<MetadataResponse, ResponseError> {
        let state = &mut *incoming.shared.lock();
        if state.rebootstrap_required && incoming.version() >= FIRST_WITH_ERROR_CODE {
            return Err(ResponseError::RebootstrapRequired);
        }
        // Version 0 has no null, and asks for every topic with an empty list.
        let topics = match self
            .topics
            .as_ref()
            .filter(|topics| incoming.version() > 0 || !topics.is_empty())
        {
            Some(topics) => topics
                .iter()
                .map(|topic| look_up(state, topic, self.allow_auto_topic_creation))
                .collect(),
            None => state
                .topics
                .names()
                .map(|name| describe(state, name))
                .filter(|topic| topic.error_code == 0)
                .collect(),
        };
        let brokers = state.unfenced().map(|(id, node)| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host(node.advertised.host.clone().into())
                .with_port(node.advertised.port.into())
        });
        Ok(MetadataResponse::default()
            .with_cluster_id(Some(state.id.clone()))
            .with_controller_id(state.unfenced().next().map_or(-1, |(id, _)| id).into())
            .with_brokers(brokers.collect())
            .with_topics(topics))
    }

    fn refuse(&self, _: i16, code: i16) -> MetadataResponse {
        let topics = self
            .topics
            .iter()
            .flatten()
            .map(|topic| refuse_topic(topic, code));
        MetadataResponse::default()
            .with_error_code(code)
            .with_topics(topics.collect())
    }
}

fn look_up(
    state: &mut State,
    topic: &MetadataRequestTopic,
    may_create: bool,
) -> MetadataResponseTopic {
    let name = topic.name.as_ref().map_or("", |name| name.as_str());
    let name = match state.topics.name_of(name, topic.topic_id) {
        Ok(name) if is_legal_name(name) => name.to_owned(),
        Err(error) if !topic.topic_id.is_nil() => return refuse_topic(topic, error.code()),
        _ => return refuse_topic(topic, ResponseError::InvalidTopicException.code()),
    };
    // As in Kafka, the request that creates a topic is still told that it is unknown.
    let described = describe(state, &name);
    if may_create
        && state.auto_create > 0
        && !state.topics.exists(&name)
        && !state.topics.failures.contains_key(&name)
    {
        state.create_topic(&name, state.auto_create);
    }
    described
}

fn refuse_topic(topic: &MetadataRequestTopic, code: i16) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_error_code(code)
}

fn describe(state: &State, name: &str) -> MetadataResponseTopic {
    let response =
        MetadataResponseTopic::default().with_name(Some(TopicName(name.to_owned().into())));
    match state.topics.get(name) {
        Ok(topic) => {
            let partitions = topic.partitions.iter().zip(0..);
            let partitions =
                partitions.map(|(partition, index)| describe_partition(state, partition, index));
            response
                .with_topic_id(topic.id)
                .with_partitions(partitions.collect())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}

fn describe_partition(
    state: &State,
    partition: &Partition,
    index: i32,
) -> MetadataResponsePartition {
    let replicas = partition.replicas.iter().copied().map(BrokerId);
    let (offline, in_sync) = replicas.clone().partition(|id| state.nodes[&id.0].fenced);
    MetadataResponsePartition::default()
        .with_error_code(
            partition
                .leader
                .map_or(ResponseError::LeaderNotAvailable.code(), |_| 0),
        )
        .with_partition_index(index)
        .with_leader_id(partition.leader.unwrap_or(-1).into())
        .with_leader_epoch(partition.log.epoch())
        .with_replica_nodes(replicas.collect())
        .with_isr_nodes(in_sync)
        .with_offline_replicas(offline)
}

impl Api for FindCoordinatorRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<FindCoordinatorResponse, ResponseError> {
        let mut state = incoming.shared.lock();
        Ok(find_each(self, incoming.version(), |key| {
            let coordinator = match self.key_type {
                0 => state.group(key).coordinator(),
                _ => state.transactional_id(key).coordinator,
            };
            let Some(id) = coordinator else {
                return nobody(ResponseError::CoordinatorNotAvailable.code());
            };
            let endpoint = &state.node(id).advertised;
            Coordinator::default()
                .with_node_id(id.into())
                .with_host(endpoint.host.clone().into())
                .with_port(endpoint.port.into())
        }))
    }

    fn refuse(&self, version: i16, code: i16) -> FindCoordinatorResponse {
        find_each(self, version, |_| nobody(code))
    }
}

fn nobody(code: i16) -> Coordinator {
    Coordinator::default()
        .with_error_code(code)
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}

fn find_each(
    request: &FindCoordinatorRequest,
    version: i16,
    mut find: impl FnMut(&StrBytes) -> Coordinator,
) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    if version >= FIRST_WITH_MANY_KEYS {
        let found = request
            .coordinator_keys
            .iter()
            .map(|key| find(key).with_key(key.clone()));
        return response.with_coordinators(found.collect());
    }
    let found = find(&request.key);
    response
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
