//! Listing, describing, creating, growing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::dispatch::{Answers, Effect, Route};
use super::error::check;
use super::{Admin, AdminError, AdminErrorKind, Results, names, text};
use crate::cluster::Partition;
use crate::retry::Retries;
use crate::{ErrorKind, Target};

/// What a request gives for a number that the broker is to choose.
const BROKERS_CHOICE: i16 = -1;

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its id, which changes if it is deleted and made again. Nil before Kafka 2.8.
    pub id: Uuid,
    /// Whether it is one of Kafka's own.
    pub internal: bool,
    /// Its partitions, by index.
    pub partitions: Vec<Partition>,
}

/// A topic to create. From Kafka 2.4 on, the broker has defaults for what is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: i32,
    replicas: i16,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: BROKERS_CHOICE.into(),
            replicas: BROKERS_CHOICE,
            configs: BTreeMap::new(),
        }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets the replication factor.
    pub fn replicas(self, replicas: i16) -> Self {
        Self { replicas, ..self }
    }

    /// Sets a config, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let configs = self.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
        });
        CreatableTopic::default()
            .with_name(text(&self.name))
            .with_num_partitions(self.partitions)
            .with_replication_factor(self.replicas)
            .with_configs(configs.collect())
    }
}

/// Topics. Once one is created or grown, the next call can use it.
impl Admin {
    /// Every topic that this client may describe.
    pub async fn list_topics(&self) -> Result<Results<String, Topic>, AdminError> {
        self.metadata(MetadataRequest::default().with_topics(None))
            .await
    }

    /// These topics. It creates none, whatever `auto.create.topics.enable` says.
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, Topic> {
        let ask = |_, topics| self.fetch_topics(topics);
        self.dispatch(Effect::Read, names(topics), |_| Route::Anyone, ask)
            .await
    }

    /// Creates topics. Of two with one name, the later counts.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Results<String, ()> {
        let topics = &BTreeMap::from_iter(topics.into_iter().map(|it| (it.name.clone(), it)));
        let ask = |target, names: Vec<String>| async move {
            let request = CreateTopicsRequest::default()
                .with_topics(names.iter().map(|it| topics[it].to_wire()).collect())
                .with_timeout_ms(self.timeout_ms());
            let reply = self.client.send(target, request).await?.topics;
            let results = reply
                .iter()
                .map(|it| (it.name.to_string(), check(it.error_code, &it.error_message)));
            Ok(results.collect())
        };
        let results = self
            .dispatch(
                Effect::Write,
                names(topics.keys()),
                |_| Route::Controller,
                ask,
            )
            .await;
        self.wait_until_listed(&results, |_| 0).await;
        results
    }

    /// Adds partitions until each topic has this many. Keys then go to other partitions.
    pub async fn grow_topics(
        &self,
        totals: impl IntoIterator<Item = (impl Into<String>, i32)>,
    ) -> Results<String, ()> {
        let totals =
            &BTreeMap::<String, _>::from_iter(totals.into_iter().map(|it| (it.0.into(), it.1)));
        let ask = |target, names: Vec<String>| async move {
            let topics = names.iter().map(|name| {
                CreatePartitionsTopic::default()
                    .with_name(text(name))
                    .with_count(totals[name])
                    .with_assignments(None)
            });
            let request = CreatePartitionsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(self.timeout_ms());
            let reply = self.client.send(target, request).await?.results;
            let results = reply
                .iter()
                .map(|it| (it.name.to_string(), check(it.error_code, &it.error_message)));
            Ok(results.collect())
        };
        let results = self
            .dispatch(
                Effect::Write,
                names(totals.keys()),
                |_| Route::Controller,
                ask,
            )
            .await;
        self.wait_until_listed(&results, |name| totals[name].saturating_sub(1))
            .await;
        results
    }

    /// Deletes topics, with their records and the offsets that groups have in them.
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, ()> {
        let ask = |target: Target, names: Vec<String>| async move {
            let empty = DeleteTopicsRequest::default().with_timeout_ms(self.timeout_ms());
            let topic = |name: &String| DeleteTopicState::default().with_name(Some(text(name)));
            let request = empty.clone().with_topics(names.iter().map(topic).collect());
            let reply = match self.client.send(target.clone(), request).await {
                // Before version 6 the names have another field.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    let request = empty.with_topic_names(names.iter().map(|it| text(it)).collect());
                    self.client.send(target, request).await?
                }
                reply => reply?,
            };
            let results = reply.responses.iter().filter_map(|it| {
                Some((
                    it.name.as_ref()?.to_string(),
                    check(it.error_code, &it.error_message),
                ))
            });
            Ok(results.collect())
        };
        self.dispatch(Effect::Write, names(topics), |_| Route::Controller, ask)
            .await
    }

    /// The controller answers before the brokers have heard. `last` is a topic's newest partition.
    async fn wait_until_listed(&self, changed: &Results<String, ()>, last: impl Fn(&str) -> i32) {
        let (config, mut retries) = (self.client.config(), Retries::default());
        let succeeded = changed.iter().filter(|(_, result)| result.is_ok());
        let mut awaited = Vec::from_iter(succeeded.map(|(name, _)| name.clone()));
        let wait = async {
            while let Ok(mut topics) = self.fetch_topics(awaited).await {
                topics.retain(|name, topic| match topic {
                    Ok(topic) => topic.partition(last(name)).is_err(),
                    Err(error) => error.kind() == AdminErrorKind::NotFound,
                });
                awaited = topics.into_keys().collect();
                if awaited.is_empty() {
                    return;
                }
                sleep(retries.pause(config, self.client.random())).await;
            }
        };
        // The change stands in any case.
        let _ = timeout(config.request_timeout, wait).await;
    }

    /// Past the client's cache, which would follow the topics from now on, and may be old.
    pub(super) async fn fetch_topics(&self, names: Vec<impl AsRef<str>>) -> Answers<String, Topic> {
        if names.is_empty() {
            return Ok(Results::new());
        }
        let topic = |name: &str| MetadataRequestTopic::default().with_name(Some(text(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(names.iter().map(|it| topic(it.as_ref())).collect()))
            .with_allow_auto_topic_creation(false);
        self.metadata(request).await
    }

    async fn metadata(&self, request: MetadataRequest) -> Answers<String, Topic> {
        let reply = self.ask_anyone(request).await?;
        check(reply.error_code, &None)?;
        let topics = reply.topics.iter();
        Ok(topics
            .filter_map(|it| Some((it.name.as_ref()?.to_string(), Topic::read(it))))
            .collect())
    }
}

impl Topic {
    fn read(topic: &MetadataResponseTopic) -> Result<Self, AdminError> {
        check(topic.error_code, &None)?;
        let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
        let mut partitions = Vec::from_iter(topic.partitions.iter().map(|it| Partition {
            index: it.partition_index,
            leader: Some(it.leader_id.0).filter(|id| *id >= 0),
            leader_epoch: it.leader_epoch,
            replicas: ids(&it.replica_nodes),
            in_sync_replicas: ids(&it.isr_nodes),
        }));
        partitions.sort_by_key(|it| it.index);
        Ok(Self {
            id: topic.topic_id,
            internal: topic.is_internal,
            partitions,
        })
    }

    pub(super) fn partition(&self, index: i32) -> Result<&Partition, AdminError> {
        let found = self.partitions.binary_search_by_key(&index, |it| it.index);
        let missing = |_| AdminError::refused(ResponseError::UnknownTopicOrPartition);
        Ok(&self.partitions[found.map_err(missing)?])
    }

    pub(super) fn leader_of(&self, index: i32) -> Result<i32, AdminError> {
        let leaderless = || AdminError::refused(ResponseError::LeaderNotAvailable);
        self.partition(index)?.leader.ok_or_else(leaderless)
    }
}
