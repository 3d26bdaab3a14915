//! The consumer as the application holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::task::JoinSet;

use super::commit::{self, Scope};
use super::coordinator::Coordinator;
use super::partition::{Position, topic_name};
use super::reader::Reader;
use super::state::{Shared, State, WholeTopic};
use super::{Batch, ConsumeError, Event, Record, Start, TopicPartition, group, router, stored};
use crate::Client;
use crate::config::{ConsumerConfig, OffsetReset};

/// Kafka's own limit.
const MAX_TOPIC_NAME: usize = 249;

/// Reads records from partitions that you [`assign`](Self::assign), or that a group shares out
/// after you [`subscribe`](Self::subscribe).
///
/// Fetching, heartbeats and automatic commits run in the background. Every async method but
/// [`close`](Self::close) is cancel-safe. The consumer is also an endless [`Stream`] of what
/// [`recv`](Self::recv) returns.
///
/// Dropping it stops everything at once, with no last commit and no word to the group.
pub struct Consumer {
    shared: Arc<Shared>,
    reader: Reader,
    tasks: JoinSet<()>,
}

impl Consumer {
    /// A consumer with the client's settings, and connections of its own.
    ///
    /// # Panics
    ///
    /// If it is called outside a tokio runtime.
    pub fn new(client: &Client) -> Self {
        Self::start(client, client.config().consumer.clone())
    }

    /// Like [`new`](Self::new), with other settings: a second group on one client, say.
    ///
    /// # Panics
    ///
    /// If it is called outside a tokio runtime.
    pub fn with_config(client: &Client, config: ConsumerConfig) -> Result<Self, ConsumeError> {
        let mut whole = client.config().clone();
        whole.consumer = config;
        whole.validate().map_err(crate::Error::from)?;
        Ok(Self::start(client, whole.consumer))
    }

    fn start(client: &Client, config: ConsumerConfig) -> Self {
        let shared = Arc::new(Shared::new(client.dedicated(), config));
        let mut tasks = JoinSet::new();
        tasks.spawn(router::run(shared.clone()));
        tasks.spawn(router::find_leaders(shared.clone()));
        tasks.spawn(stored::run(shared.clone()));
        tasks.spawn(group::run(shared.clone()));
        if commits_automatically(&shared.config) {
            tasks.spawn(commit::run(shared.clone()));
        }
        let reader = Reader::default();
        Self {
            shared,
            reader,
            tasks,
        }
    }

    /// Joins the group `group.id` to read a share of `topics`, in place of any earlier topics.
    ///
    /// `start` holds for the first partitions that the group hands over of the topics that are
    /// new. Later ones go on from their stored offsets, and from `start` only if they have none.
    /// A partition is [`ConsumeError::NotAssigned`] to other calls until its [`Event::Assigned`].
    pub fn subscribe(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        start: Start,
    ) -> Result<(), ConsumeError> {
        Coordinator::new(&self.shared)?;
        let config = &self.shared.config;
        config.check_subscribe().map_err(crate::Error::from)?;
        let topics: BTreeSet<_> = topics
            .into_iter()
            .map(|name| topic_name(name.as_ref()))
            .collect();
        if topics.is_empty() {
            return Err(ConsumeError::Usage(
                "a subscription needs at least one topic",
            ));
        }
        topics.iter().try_for_each(|name| check_topic(name))?;
        check_start(start)?;
        self.shared.update(|state| {
            if state.subscription.is_none() && !state.topics().is_empty() {
                return Err(MIXED);
            }
            let subscription = state.subscription.get_or_insert_default();
            subscription.change(topics, start);
            state.inbox.last_poll = tokio::time::Instant::now();
            state.needs_routing = true;
            Ok(())
        })
    }

    /// Reads `partitions` too, without joining a group. Those already held stay where they are.
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
    ) -> Result<(), ConsumeError> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        partitions.iter().try_for_each(check_partition)?;
        check_start(start)?;
        self.by_hand(|state| state.assign(partitions, start))
    }

    /// Reads every partition of `topic` too, without joining a group.
    ///
    /// Partitions that the topic gains later are read from their beginning, until all that it has
    /// are unassigned. A partition can be sought or paused from its [`Event::Assigned`] on.
    pub fn assign_topic(&self, topic: &str, start: Start) -> Result<(), ConsumeError> {
        check_topic(topic)?;
        check_start(start)?;
        self.by_hand(|state| {
            let whole = WholeTopic {
                start,
                partitions: 0,
                id: None,
            };
            state.whole_topics.insert(topic_name(topic), whole);
            state.needs_routing = true;
        })
    }

    /// Stops reading partitions that were assigned by hand. It commits nothing.
    ///
    /// Taking away the last partition of a topic ends its [`assign_topic`](Self::assign_topic).
    /// While none is known, naming any partition of the topic does.
    pub fn unassign(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<(), ConsumeError> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        self.by_hand(|state| state.unassign(&partitions))
    }

    fn by_hand(&self, change: impl FnOnce(&mut State)) -> Result<(), ConsumeError> {
        let config = &self.shared.config;
        config.check_assign().map_err(crate::Error::from)?;
        self.shared.update(|state| {
            if state.subscription.is_some() {
                return Err(MIXED);
            }
            change(state);
            Ok(())
        })
    }

    /// The partitions held now, sorted.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.lock().cursors.keys().cloned().collect()
    }

    /// Waits for the next record.
    ///
    /// Calling it again tells an automatic commit that the previous record is done with.
    ///
    /// # Errors
    ///
    /// Only what retrying can't mend. An error with a [`partition`](ConsumeError::partition) stops just
    /// that one, until [`seek`](Self::seek) or [`resume`](Self::resume).
    pub async fn recv(&mut self) -> Result<Record, ConsumeError> {
        poll_fn(|cx| self.reader.poll_record(&self.shared, cx)).await
    }

    /// Waits for the next records of one partition.
    pub async fn recv_batch(&mut self) -> Result<Batch, ConsumeError> {
        let most = self.shared.config.max_poll_records.max(1);
        poll_fn(|cx| self.reader.poll_batch(&self.shared, cx, most)).await
    }

    /// Waits for records, or for the news that the other receiving calls pass over.
    pub async fn recv_event(&mut self) -> Result<Event, ConsumeError> {
        let most = self.shared.config.max_poll_records.max(1);
        poll_fn(|cx| self.reader.poll_event(&self.shared, cx, most)).await
    }

    /// Moves a partition's position. Nothing fetched from the old one is received after this.
    pub fn seek(&self, partition: &TopicPartition, to: Start) -> Result<(), ConsumeError> {
        check_start(to)?;
        self.shared.update(|state| state.seek(partition, to))
    }

    /// Holds a partition's records back until it is resumed, or the group takes it away.
    pub fn pause(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.shared
            .update(|state| state.cursor(partition).map(|cursor| cursor.pause()))
    }

    /// Goes on with a partition that was paused, or tries again one that an error has stopped.
    pub fn resume(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.shared.update(|state| state.resume(partition))
    }

    /// The offset from which a partition's next record is received. Waits while it is looked up.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, ConsumeError> {
        let shared = &self.shared;
        let found = shared.until_some(|state| match state.cursor(partition) {
            Ok(cursor) if cursor.is_stranded() => {
                Some(Err(match shared.config.auto_offset_reset {
                    OffsetReset::None => ConsumeError::NoOffset(partition.clone()),
                    _ => ConsumeError::Replaced {
                        partition: partition.clone(),
                    },
                }))
            }
            Ok(cursor) => cursor.position().map(|position| Ok(position.offset)),
            Err(error) => Some(Err(error)),
        });
        let found = tokio::time::timeout(shared.config.default_api_timeout, found).await;
        found.map_err(|_| {
            let last_failure = shared.client.last_error().map(|it| Box::new(it.into()));
            ConsumeError::Timeout { last_failure }
        })?
    }

    /// How far a partition's position is behind its end as last fetched, if both are known.
    pub fn lag(&self, partition: &TopicPartition) -> Option<i64> {
        self.shared.lock().cursors.get(partition)?.lag()
    }

    /// Marks a partition's records before `offset` as done, under `enable.auto.offset.store=false`.
    ///
    /// Commits then cover only what has been stored this way. A seek or a reset forgets it. An
    /// offset past the partition's position is refused.
    pub fn store_offset(
        &self,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<(), ConsumeError> {
        if self.shared.config.enable_auto_offset_store {
            return Err(ConsumeError::Usage(
                "storing an offset needs enable.auto.offset.store=false",
            ));
        }
        check_start(Start::Offset(offset))?;
        self.shared.lock().store(partition, offset)
    }

    /// Stores the position of every partition, which covers all records received so far. Under
    /// `enable.auto.offset.store=false` it covers what [`store_offset`](Self::store_offset) was given.
    ///
    /// If it is cancelled or times out, the offsets may have been stored or not.
    /// [`ConsumeError::Rebalanced`] means that they were not.
    pub async fn commit(&self) -> Result<(), ConsumeError> {
        self.shared.lock().finish_in_hand();
        commit::commit(&self.shared, Scope::Delivered).await
    }

    /// Stores for each partition the offset to go on from: one more than the last record done.
    ///
    /// Turn `enable.auto.commit` off, or the next automatic commit overwrites them.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<(), ConsumeError> {
        let offsets: BTreeMap<_, _> = offsets.into_iter().collect();
        let mut chosen = Vec::new();
        for (partition, offset) in offsets {
            check_partition(&partition)?;
            check_start(Start::Offset(offset))?;
            chosen.push((partition, Position::at(offset)));
        }
        commit::commit(&self.shared, Scope::Chosen(&chosen)).await
    }

    /// The offset that Kafka stores for a partition under `group.id`, if any.
    pub async fn committed(&self, partition: &TopicPartition) -> Result<Option<i64>, ConsumeError> {
        check_partition(partition)?;
        stored::offset(&self.shared, partition).await
    }

    /// Commits all records received, if `enable.auto.commit` is on, and leaves the group.
    ///
    /// An error is that of the commit; the consumer has left all the same. If the future is
    /// dropped, the commit may land or not, and the group may have to wait for the session to end.
    pub async fn close(mut self) -> Result<(), ConsumeError> {
        let outcome = if commits_automatically(&self.shared.config) {
            self.commit().await
        } else {
            Ok(())
        };
        self.tasks.shutdown().await;
        group::leave(&self.shared).await;
        outcome
    }
}

impl Stream for Consumer {
    type Item = Result<Record, ConsumeError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        this.reader.poll_record(&this.shared, cx).map(Some)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group_id", &self.shared.config.group_id)
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}

const MIXED: ConsumeError =
    ConsumeError::Usage("a consumer either subscribes or is assigned partitions by hand, not both");

fn commits_automatically(config: &ConsumerConfig) -> bool {
    config.enable_auto_commit && config.group_id.is_some()
}

fn check_topic(name: &str) -> Result<(), ConsumeError> {
    match name.len() {
        1..=MAX_TOPIC_NAME => Ok(()),
        _ => Err(ConsumeError::Usage(
            "a topic's name has 1 to 249 characters",
        )),
    }
}

fn check_partition(partition: &TopicPartition) -> Result<(), ConsumeError> {
    match partition.index {
        0.. => check_topic(partition.topic()),
        _ => Err(ConsumeError::Usage(
            "a partition's number can't be negative",
        )),
    }
}

fn check_start(start: Start) -> Result<(), ConsumeError> {
    match start {
        Start::Offset(..0) => Err(ConsumeError::Usage("an offset can't be negative")),
        _ => Ok(()),
    }
}
