//! The brokers, topics and leaders of a cluster at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataResponse};
use uuid::Uuid;

use crate::config::Endpoint;

/// The brokers of a cluster, and the topics that the client follows.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// The cluster's id, once a broker has told it.
    pub cluster_id: Option<String>,
    /// The broker to send admin requests to.
    pub controller: Option<i32>,
    /// Rises each time the client moves to another cluster. Offsets and producer ids from an
    /// earlier generation mean nothing in this one.
    pub generation: u64,
    /// Rises with every update.
    pub(super) revision: u64,
    /// By id.
    brokers: Vec<Broker>,
    topics: BTreeMap<String, Arc<Topic>>,
}

/// A partition's new leader, as a broker named it in refusing a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderHint {
    /// The leader's node id.
    pub leader: i32,
    /// The epoch in which it leads.
    pub epoch: i32,
    /// Its advertised host and port, if the response gave them.
    pub endpoint: Option<Endpoint>,
}

/// A broker, as it advertises itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// Its node id.
    pub id: i32,
    /// Its advertised host and port.
    pub endpoint: Endpoint,
    /// Its rack.
    pub rack: Option<String>,
}

/// A topic, or why the cluster would not describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Its id, which changes if it is deleted and made again. Nil before Kafka 2.8.
    pub id: Uuid,
    /// Why it can't be used.
    pub error: Option<ResponseError>,
    /// Whether it is one of Kafka's own.
    pub internal: bool,
    /// Its partitions, by index.
    pub partitions: Vec<Partition>,
}

/// A partition and its replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// Its number within the topic.
    pub index: i32,
    /// The broker that leads it, if one does.
    pub leader: Option<i32>,
    /// Rises with each new leader; -1 if the broker doesn't say.
    pub leader_epoch: i32,
    /// The brokers that hold a copy.
    pub replicas: Vec<i32>,
    /// Those whose copy is up to date.
    pub in_sync_replicas: Vec<i32>,
}

impl Metadata {
    /// The live brokers, by id.
    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    /// The broker with this id, if it is live.
    pub fn broker(&self, id: i32) -> Option<&Broker> {
        let place = self.brokers.binary_search_by_key(&id, |broker| broker.id);
        self.brokers.get(place.ok()?)
    }

    /// The topics that the client follows, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(Arc::as_ref)
    }

    /// The topic with this name, if the client follows it.
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name).map(Arc::as_ref)
    }

    /// One partition of a topic that the client follows.
    pub fn partition(&self, topic: &str, index: i32) -> Option<&Partition> {
        (self.topic(topic)?.partitions).get(usize::try_from(index).ok()?)
    }

    /// Takes in the reply to a request for the topics `asked`, and says whether anything changed.
    ///
    /// `believe` gets each as it is cached and as the reply has it, and gives what to keep, if any.
    pub(in crate::cluster) fn merge(
        &mut self,
        response: &MetadataResponse,
        asked: &[String],
        mut believe: impl FnMut(Option<&Topic>, Topic) -> Option<Topic>,
    ) -> bool {
        let mut brokers: Vec<_> = response.brokers.iter().filter_map(Broker::read).collect();
        brokers.sort_by_key(|broker| broker.id);
        brokers.dedup_by_key(|broker| broker.id);
        let mut changed = brokers != self.brokers;
        self.brokers = brokers;
        self.controller = node(response.controller_id);
        if let Some(id) = crate::dial::cluster_id(response) {
            self.cluster_id = Some(id.to_string());
        }

        let topics = response.topics.iter();
        let named = topics.filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic)));
        let described: BTreeMap<_, _> = named.collect();
        for name in asked {
            let reply = Topic::read(name, described.get(name.as_str()).copied());
            let Some(topic) = believe(self.topic(name), reply) else {
                continue;
            };
            if self.topic(name) != Some(&topic) {
                self.topics.insert(name.clone(), Arc::new(topic));
                changed = true;
            }
        }
        changed
    }

    pub(in crate::cluster) fn set_leader(&mut self, topic: &str, index: i32, new: (i32, i32)) {
        let (leader, epoch) = new;
        if let Some(topic) = self.topics.get_mut(topic)
            && let Some(partition) = Arc::make_mut(topic).partitions.get_mut(index as usize)
            && epoch > partition.leader_epoch
        {
            (partition.leader, partition.leader_epoch) = (Some(leader), epoch);
        }
    }

    pub(in crate::cluster) fn set_endpoint(&mut self, id: i32, endpoint: Endpoint) {
        let rack = None;
        match self.brokers.binary_search_by_key(&id, |broker| broker.id) {
            Ok(at) => self.brokers[at].endpoint = endpoint,
            Err(at) => self.brokers.insert(at, Broker { id, endpoint, rack }),
        }
    }

    pub(super) fn forget_topic(&mut self, name: &str) {
        self.topics.remove(name);
    }

    pub(in crate::cluster) fn forget_brokers(&mut self) {
        self.brokers.clear();
    }

    /// Starts afresh, as the next generation.
    pub(in crate::cluster) fn replace_cluster(&mut self, id: String) {
        *self = Self {
            cluster_id: Some(id),
            generation: self.generation + 1,
            revision: self.revision,
            ..Self::default()
        };
    }
}

impl Broker {
    fn read(broker: &MetadataResponseBroker) -> Option<Self> {
        Some(Self {
            id: node(broker.node_id)?,
            endpoint: Endpoint::new(broker.host.as_str(), broker.port.try_into().ok()?),
            rack: broker.rack.as_ref().map(ToString::to_string),
        })
    }
}

impl Topic {
    pub(in crate::cluster) fn all_in(response: &MetadataResponse) -> Vec<Self> {
        let topics = response.topics.iter();
        let mut all =
            Vec::from_iter(topics.filter_map(|it| Some(Self::read(it.name.as_ref()?, Some(it)))));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn read(name: &str, topic: Option<&MetadataResponseTopic>) -> Self {
        let left_out = MetadataResponseTopic::default()
            .with_error_code(ResponseError::UnknownTopicOrPartition.code());
        let topic = topic.unwrap_or(&left_out);
        let mut partitions: Vec<_> = topic.partitions.iter().map(Partition::read).collect();
        partitions.sort_by_key(|partition| partition.index);
        // With a gap, keys would hash to the wrong partitions.
        if !(0..).zip(&partitions).all(|(index, it)| it.index == index) {
            partitions.clear();
        }
        let unusable = (partitions.is_empty()).then_some(ResponseError::LeaderNotAvailable);
        Self {
            name: name.to_owned(),
            id: topic.topic_id,
            error: ResponseError::try_from_code(topic.error_code).or(unusable),
            internal: topic.is_internal,
            partitions,
        }
    }
}

impl Partition {
    fn read(partition: &MetadataResponsePartition) -> Self {
        let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
        Self {
            index: partition.partition_index,
            leader: node(partition.leader_id),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            in_sync_replicas: ids(&partition.isr_nodes),
        }
    }
}

fn node(id: BrokerId) -> Option<i32> {
    (id.0 >= 0).then_some(id.0)
}
