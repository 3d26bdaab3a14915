//! The records that are queued and not yet sent. Callers add to it, and the sender takes from it.

mod queue;
mod rotation;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use tokio::time::Instant;

pub(super) use self::queue::Queue;
use self::queue::{Claim, Terms};
use self::topic::Topic;
use super::batch::{OVERHEAD, OpenBatch, SealedBatch};
use super::budget::{FlushId, MemoryBudget};
use super::delivery::Delivery;
use super::error::Cause;
use super::record::Record;
use crate::Printable;
use crate::cluster::{self, Metadata};
use crate::config::ProducerConfig;

/// Kafka's limit.
const MAX_TOPIC_LENGTH: usize = 249;
/// Tokio rounds each deadline up to a millisecond, which adds this much on average.
const TIMER_LAG: Duration = Duration::from_micros(500);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionId {
    pub topic: Arc<str>,
    pub index: i32,
}

impl PartitionId {
    pub fn all_of(topic: &Arc<str>) -> RangeInclusive<Self> {
        let id = |index| Self {
            topic: Arc::clone(topic),
            index,
        };
        id(0)..=id(i32::MAX)
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}, partition {}", self.topic, self.index)
    }
}

pub(super) struct Buffer {
    config: ProducerConfig,
    budget: Arc<MemoryBudget>,
    max_span: Duration,
    topics: BTreeMap<Arc<str>, Topic>,
    /// The topics that have started or filled a batch since the sender last looked.
    stirred: BTreeSet<Arc<str>>,
    /// How many requests each broker has yet to answer, if any.
    in_flight: BTreeMap<i32, usize>,
    alert: bool,
    flush_id: FlushId,
    was_flushed: bool,
    /// How many callers wait for memory.
    pub waiting: usize,
    pub is_closed: bool,
    rng: fastrand::Rng,
}

/// What the sender has not seen yet.
pub(super) struct News {
    pub partitions: Vec<PartitionId>,
    /// Topics whose records may have started or stopped waiting for metadata.
    pub topics: BTreeSet<Arc<str>>,
    /// Whether batches that lingered may have become due.
    pub is_hurried: bool,
}

/// When a batch stops waiting for more records.
#[derive(Clone, Copy)]
pub(super) struct Linger {
    duration: Duration,
    /// Batches that a flush covers don't wait at all.
    first_flush_id: FlushId,
}

impl Linger {
    pub fn end(&self, batch: &OpenBatch) -> Instant {
        let first_record = &batch.ticket.first_record;
        let is_urgent = batch.is_full || first_record.flush_id < self.first_flush_id;
        if is_urgent {
            first_record.at
        } else {
            first_record.at + self.duration
        }
    }
}

impl Buffer {
    pub fn new(config: ProducerConfig, budget: Arc<MemoryBudget>, seed: u64) -> Self {
        Self {
            max_span: config.linger.max(config.delivery_timeout / 100),
            config,
            budget,
            topics: BTreeMap::new(),
            stirred: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            alert: false,
            flush_id: 0,
            was_flushed: false,
            waiting: 0,
            is_closed: false,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Gives `None` if there is no room. `has_turn` is for the first of the callers that wait.
    #[inline]
    pub fn append(
        &mut self,
        record: &Record<'_>,
        now: Instant,
        has_turn: bool,
    ) -> Result<Option<Delivery>, Cause> {
        self.check(record)?;
        let topic = match self.topics.get_mut(record.topic) {
            Some(topic) => topic,
            None => {
                let topic = self.new_topic(record.topic)?;
                self.topics.entry(Arc::clone(&topic.name)).or_insert(topic)
            }
        };
        let terms = Terms {
            budget: &self.budget,
            claim: if has_turn || self.waiting == 0 {
                Claim::Free
            } else {
                Claim::Behind
            },
            at: now,
            flush_id: self.flush_id,
            max_span: self.max_span,
            max_size: topic.max_size,
            in_flight: &self.in_flight,
        };
        let woken = topic.woken.len();
        let delivery = topic.append(record, &terms).ok();
        if topic.woken.len() > woken || delivery.as_ref().is_some_and(Delivery::is_first) {
            (topic.is_used, self.alert) = (true, true);
            self.stirred.insert(Arc::clone(&topic.name));
        }
        Ok(delivery)
    }

    /// Makes every batch so far due, and returns the id of the flush that covers them.
    pub fn flush(&mut self) -> FlushId {
        self.was_flushed = true;
        self.flush_id += 1;
        self.flush_id - 1
    }

    pub fn linger(&self) -> Linger {
        let first_flush_id = if self.is_in_a_hurry() {
            FlushId::MAX
        } else {
            self.flush_id
        };
        Linger {
            duration: self.config.linger - TIMER_LAG.min(self.config.linger / 2),
            first_flush_id,
        }
    }

    pub fn take_news(&mut self) -> News {
        let topics = mem::take(&mut self.stirred);
        let mut partitions = Vec::new();
        for name in &topics {
            let Some(topic) = self.topics.get_mut(name) else {
                continue;
            };
            let id = |index| PartitionId {
                topic: Arc::clone(name),
                index,
            };
            partitions.extend(topic.woken.drain(..).map(id));
        }
        let is_hurried = mem::take(&mut self.was_flushed) || self.is_in_a_hurry();
        News {
            partitions,
            topics,
            is_hurried,
        }
    }

    /// Whether a batch has been started or filled since the last call.
    pub fn take_alert(&mut self) -> bool {
        mem::take(&mut self.alert)
    }

    pub fn queue(&mut self, id: &PartitionId) -> Option<&mut Queue> {
        self.topics
            .get_mut(&id.topic)?
            .queues
            .get_mut(id.index as usize)
    }

    /// The records of `topic` that wait for metadata, and how many partitions it is known to have.
    pub fn unplaced(&mut self, topic: &str) -> Option<(&mut Queue, usize)> {
        let topic = self.topics.get_mut(topic)?;
        let count = topic.count();
        Some((&mut topic.unplaced, count))
    }

    /// Learns the partitions of every topic, or of `only` one.
    ///
    /// Returns the topics that have been replaced. Those stay as they are until [`Self::replace`].
    pub fn learn(
        &mut self,
        metadata: &Metadata,
        only: Option<&str>,
        now: Instant,
    ) -> Vec<Arc<str>> {
        let mut replaced = Vec::new();
        self.update(metadata, only, now, |topic, known, terms| {
            if topic.is_replaced_by(known, metadata.generation) {
                replaced.push(Arc::clone(&topic.name));
            } else {
                topic.learn(known, metadata.generation, terms);
            }
        });
        replaced
    }

    /// Places the records of `name` anew if it has been replaced, with those that are `returned`.
    pub fn replace(
        &mut self,
        metadata: &Metadata,
        name: &str,
        mut returned: impl FnMut(i32) -> Vec<SealedBatch>,
        now: Instant,
    ) {
        let max_size = self.max_batch_size();
        self.update(metadata, Some(name), now, |topic, known, terms| {
            if topic.is_replaced_by(known, metadata.generation) {
                let terms = Terms { max_size, ..*terms };
                topic.replace(known, metadata.generation, &mut returned, &terms);
            }
        });
    }

    pub fn set_in_flight(&mut self, broker: i32, requests: usize) {
        match requests {
            0 => self.in_flight.remove(&broker),
            _ => self.in_flight.insert(broker, requests),
        };
    }

    /// Keeps later batches of `topic` within `size`.
    pub fn limit_batches(&mut self, topic: &str, size: usize) {
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.max_size = topic.max_size.min(size);
        }
    }

    /// Removes the topics that have had no record since the last call, and are not `busy`.
    pub fn remove_idle_topics(&mut self, busy: impl Fn(&Arc<str>) -> bool) -> BTreeSet<Arc<str>> {
        let mut removed = BTreeSet::new();
        self.topics.retain(|name, topic| {
            let keep = mem::take(&mut topic.is_used) || self.stirred.contains(name) || busy(name);
            if !keep {
                removed.insert(Arc::clone(name));
            }
            keep
        });
        removed
    }

    pub fn fail_all(&mut self, cause: &Cause) {
        for topic in self.topics.values_mut() {
            for queue in topic.queues.iter_mut().chain([&mut topic.unplaced]) {
                queue.fail_while(|_| Some(cause.clone()));
            }
            self.stirred.insert(Arc::clone(&topic.name));
        }
    }

    /// Applies `change` to every topic that `metadata` describes, or to `only` one.
    fn update(
        &mut self,
        metadata: &Metadata,
        only: Option<&str>,
        now: Instant,
        mut change: impl FnMut(&mut Topic, &cluster::Topic, &Terms<'_>),
    ) {
        let bound = only.map_or(Unbounded, Included);
        for (name, topic) in self.topics.range_mut::<str, _>((bound, bound)) {
            let Some(known) = metadata.topic(name).filter(|it| !it.partitions.is_empty()) else {
                continue;
            };
            let terms = Terms {
                budget: &self.budget,
                claim: Claim::Free,
                at: now,
                flush_id: self.flush_id,
                max_span: self.max_span,
                max_size: topic.max_size,
                in_flight: &self.in_flight,
            };
            change(topic, known, &terms);
            if !topic.woken.is_empty() {
                self.stirred.insert(Arc::clone(name));
            }
        }
    }

    fn max_batch_size(&self) -> usize {
        self.config.batch_size.min(self.config.max_request_size)
    }

    fn is_in_a_hurry(&self) -> bool {
        self.waiting > 0 || self.is_closed
    }

    #[inline]
    fn check(&self, record: &Record<'_>) -> Result<(), Cause> {
        let ProducerConfig {
            max_request_size,
            buffer_memory,
            ..
        } = self.config;
        let size = record.size_alone();
        if self.is_closed {
            Err(Cause::Closed)
        } else if size > max_request_size {
            Err(Cause::TooLarge {
                size,
                setting: "max.request.size",
                limit: max_request_size,
            })
        } else if size + OVERHEAD > buffer_memory {
            let size = size + OVERHEAD;
            Err(Cause::TooLarge {
                size,
                setting: "buffer.memory",
                limit: buffer_memory,
            })
        } else if let Some(partition @ ..0) = record.partition {
            Err(Cause::Invalid(format!("partition {partition} is negative")))
        } else if let Some(timestamp @ ..0) = record.timestamp {
            Err(Cause::Invalid(format!("timestamp {timestamp} is negative")))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn new_topic(&mut self, name: &str) -> Result<Topic, Cause> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..")
            || name.len() > MAX_TOPIC_LENGTH
            || !name.bytes().all(is_legal)
        {
            return Err(Cause::Invalid(format!(
                "\"{:.300}\" is not a topic's name, which has 1 to {MAX_TOPIC_LENGTH} letters, \
                 digits, dots, underscores and hyphens",
                Printable(name)
            )));
        }
        Ok(Topic::new(
            name.into(),
            self.max_batch_size(),
            self.config.partitioner,
            self.rng.u64(..),
        ))
    }
}
