//! Topics, and who leads their partitions.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::log::Log;

const REPLICAS: usize = 3;

pub(super) struct Topics {
    by_name: BTreeMap<String, Topic>,
    names: BTreeMap<Uuid, String>,
    /// Errors that a test has imposed, whether or not the topic exists.
    pub failures: BTreeMap<String, ResponseError>,
    cluster: u64,
    created: u64,
}

pub(super) struct Topic {
    pub id: Uuid,
    pub partitions: Vec<Partition>,
}

pub(super) struct Partition {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub log: Log,
}

impl Topics {
    pub fn new(cluster: u64) -> Self {
        Self {
            by_name: BTreeMap::new(),
            names: BTreeMap::new(),
            failures: BTreeMap::new(),
            cluster,
            created: 0,
        }
    }

    /// Creates a topic, or gives one more partitions. Leaders go round `brokers`.
    pub fn create(&mut self, name: &str, partitions: usize, brokers: &[i32]) {
        let topic = self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.created += 1;
            let id = Uuid::from_u64_pair(self.cluster, self.created);
            self.names.insert(id, name.to_owned());
            Topic {
                id,
                partitions: Vec::new(),
            }
        });
        let added =
            (topic.partitions.len()..partitions).map(|index| Partition::new(index, brokers));
        topic.partitions.extend(added);
    }

    pub fn delete(&mut self, name: &str) {
        if let Some(topic) = self.by_name.remove(name) {
            self.names.remove(&topic.id);
        }
    }

    pub fn exists(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The name that a request means: later versions give an id, and leave the name empty.
    pub fn name_of<'a>(&'a self, name: &'a str, id: Uuid) -> Result<&'a str, ResponseError> {
        if id.is_nil() && !name.is_empty() {
            return Ok(name);
        }
        self.names
            .get(&id)
            .map(String::as_str)
            .ok_or(ResponseError::UnknownTopicId)
    }

    /// A topic as clients see it.
    pub fn get(&self, name: &str) -> Result<&Topic, ResponseError> {
        if let Some(error) = self.failures.get(name) {
            return Err(*error);
        }
        self.by_name
            .get(name)
            .ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// A partition as clients see it.
    pub fn partition(&self, name: &str, index: i32) -> Result<&Partition, ResponseError> {
        self.get(name)?
            .partitions
            .get(index as usize)
            .ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// A partition as a test sees it, whatever error it has imposed.
    pub fn partition_mut(&mut self, name: &str, index: i32) -> Option<&mut Partition> {
        self.by_name
            .get_mut(name)?
            .partitions
            .get_mut(index as usize)
    }

    pub fn partitions_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.by_name
            .values_mut()
            .flat_map(|topic| &mut topic.partitions)
    }
}

impl Partition {
    fn new(index: usize, brokers: &[i32]) -> Self {
        let replicas: Vec<_> = (0..brokers.len().min(REPLICAS))
            .map(|n| brokers[(index + n) % brokers.len()])
            .collect();
        Self {
            leader: replicas.first().copied(),
            replicas,
            log: Log::default(),
        }
    }

    pub fn lead(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.replicas
            .extend(leader.filter(|id| !self.replicas.contains(id)));
        self.log.start_epoch();
    }

    /// Replaces a leader that is not among `brokers`, which are sorted, with a replica if it can.
    pub fn elect(&mut self, brokers: &[i32]) {
        let mut candidates = self.leader.iter().chain(&self.replicas).chain(brokers);
        let leader = candidates
            .find(|id| brokers.binary_search(id).is_ok())
            .copied();
        if leader != self.leader {
            self.lead(leader);
        }
    }

    /// The log, if `broker` leads it in the epoch that the client believes in (-1 for any).
    pub fn led_by(&self, broker: i32, epoch: i32) -> Result<&Log, ResponseError> {
        if !self.replicas.contains(&broker) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        match epoch.cmp(&self.log.epoch()) {
            Ordering::Less if epoch >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ if self.leader == Some(broker) => Ok(&self.log),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }
}

pub(super) fn is_legal_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !matches!(name, "" | "." | "..") && name.len() <= 249 && name.bytes().all(is_legal)
}
