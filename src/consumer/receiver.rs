//! The consumer as the receiving task holds it.

use std::collections::BTreeSet;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use regex_lite::Regex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::coordinator::Coordinator;
use super::partition::{check_partition, check_start, check_topic, topic_name};
use super::reader::Reader;
use super::state::{Pattern, Shared, State, Subscription, WholeTopic};
use super::{
    Batch, ConsumeError, Event, Handle, PartitionStream, Record, Start, TopicPartition, commit,
    group, router, stats, stored,
};
use crate::Client;
use crate::config::ConsumerConfig;

const ENDLESS: &str = "only a partition's stream ends";

/// Reads records from partitions that you [`assign`](Self::assign), or that a group shares out
/// after you [`subscribe`](Self::subscribe).
///
/// Fetching, heartbeats and automatic commits run in the background. Every async method but
/// [`close`](Self::close) is cancel-safe. The consumer is also an endless [`Stream`] of what
/// [`recv`](Self::recv) returns. Its [`handle`](Self::handle) has more calls, for any task.
///
/// Dropping it stops everything at once, with no last commit and no word to the group.
pub struct Consumer {
    handle: Handle,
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
        tasks.spawn(group::pattern::run(shared.clone()));
        tasks.spawn(commit::run(shared.clone()));
        tasks.spawn(stats::publish(shared.clone()));
        let reader = Reader::default();
        Self {
            handle: Handle { shared },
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
        self.in_group(start, |it| it.name_topics(topics, start))
    }

    /// As [`subscribe`](Self::subscribe), to every topic whose whole name matches a regular expression.
    ///
    /// The topics are listed every `metadata.max.age.ms`. One that appears later is read from its
    /// stored offsets, or else from its beginning. Kafka's internal topics never match.
    pub fn subscribe_pattern(&self, pattern: &str, start: Start) -> Result<(), ConsumeError> {
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let regex = whole.map_err(|error| ConsumeError::BadPattern(error.to_string()))?;
        self.in_group(start, |it| it.set_pattern(Pattern { regex, start }))
    }

    fn in_group(
        &self,
        start: Start,
        change: impl FnOnce(&mut Subscription),
    ) -> Result<(), ConsumeError> {
        Coordinator::new(&self.handle.shared)?;
        let config = &self.handle.shared.config;
        config.check_subscribe().map_err(crate::Error::from)?;
        check_start(start)?;
        self.handle.shared.update(|state| {
            if state.is_leaving() {
                return Err(ConsumeError::Usage(
                    "the consumer is still leaving its group",
                ));
            }
            if state.subscription.is_none() && !state.topics().is_empty() {
                return Err(MIXED);
            }
            change(state.subscription.get_or_insert_default());
            (state.inbox.last_poll, state.needs_routing) = (Instant::now(), true);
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
        let config = &self.handle.shared.config;
        config.check_assign().map_err(crate::Error::from)?;
        self.handle.shared.update(|state| {
            if state.subscription.is_some() {
                return Err(MIXED);
            }
            change(state);
            Ok(())
        })
    }

    /// For seeking, pausing, committing and asking from any task. Clone it to keep it.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Has a partition's records go to a stream of their own, and ends any earlier one.
    ///
    /// Call it on [`Event::Assigned`], which comes before any record. The consumer itself must go
    /// on receiving, to hear from its group.
    pub fn split(&mut self, partition: &TopicPartition) -> Result<PartitionStream, ConsumeError> {
        PartitionStream::new(&self.handle.shared, partition)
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
        poll_fn(|cx| self.reader.poll_record(&self.handle.shared, cx))
            .await
            .expect(ENDLESS)
    }

    /// Waits for the next records of one partition.
    pub async fn recv_batch(&mut self) -> Result<Batch, ConsumeError> {
        let most = self.handle.shared.config.max_poll_records.max(1);
        poll_fn(|cx| self.reader.poll_batch(&self.handle.shared, cx, most))
            .await
            .expect(ENDLESS)
    }

    /// Waits for records, or for the news that the other receiving calls pass over.
    pub async fn recv_event(&mut self) -> Result<Event, ConsumeError> {
        let most = self.handle.shared.config.max_poll_records.max(1);
        poll_fn(|cx| self.reader.poll_event(&self.handle.shared, cx, most))
            .await
            .expect(ENDLESS)
    }

    /// Commits as [`commit`](Self::commit) does, if `enable.auto.commit` is on, and leaves the group.
    ///
    /// An error is that of the commit; the consumer has left all the same. If the future is
    /// dropped, the commit may land or not, and the group may have to wait for the session to end.
    pub async fn close(self) -> Result<(), ConsumeError> {
        self.close_within(Duration::MAX).await
    }

    /// As [`close`](Self::close), but it ends within `limit`, whatever the brokers do.
    pub async fn close_within(mut self, limit: Duration) -> Result<(), ConsumeError> {
        let (shared, began) = (Arc::clone(&self.handle.shared), Instant::now());
        let outcome = commit::at_close(&shared, limit).await;
        self.tasks.shutdown().await;
        // The group notices by itself in the end.
        let _ = timeout(limit.saturating_sub(began.elapsed()), group::leave(&shared)).await;
        outcome
    }
}

/// The commonest calls of its [`Handle`].
impl Consumer {
    /// See [`Handle::assignment`].
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.handle.assignment()
    }

    /// See [`Handle::seek`].
    pub fn seek(&self, partition: &TopicPartition, to: Start) -> Result<(), ConsumeError> {
        self.handle.seek(partition, to)
    }

    /// See [`Handle::pause`].
    pub fn pause(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.handle.pause(partition)
    }

    /// See [`Handle::resume`].
    pub fn resume(&self, partition: &TopicPartition) -> Result<(), ConsumeError> {
        self.handle.resume(partition)
    }

    /// See [`Handle::position`].
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, ConsumeError> {
        self.handle.position(partition).await
    }

    /// See [`Handle::lag`].
    pub fn lag(&self, partition: &TopicPartition) -> Option<i64> {
        self.handle.lag(partition)
    }

    /// See [`Handle::store_offset`].
    pub fn store_offset(
        &self,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<(), ConsumeError> {
        self.handle.store_offset(partition, offset)
    }

    /// As [`Handle::commit`], but it also covers the records that were received last.
    pub async fn commit(&self) -> Result<(), ConsumeError> {
        self.handle.shared.lock().finish_in_hand();
        self.handle.commit().await
    }

    /// As [`Handle::commit_in_background`], but it also covers the records that were received last.
    pub fn commit_in_background(&self) -> Result<(), ConsumeError> {
        self.handle.shared.lock().finish_in_hand();
        self.handle.commit_in_background()
    }

    /// See [`Handle::commit_offsets`].
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<(), ConsumeError> {
        self.handle.commit_offsets(offsets).await
    }

    /// The offset that Kafka stores for a partition under `group.id`, if any.
    pub async fn committed(&self, partition: &TopicPartition) -> Result<Option<i64>, ConsumeError> {
        let found = self.handle.committed_offsets([partition.clone()]).await?;
        Ok(found.get(partition).map(|it| it.offset))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.handle.shared.update(State::end);
    }
}

impl Stream for Consumer {
    type Item = Result<Record, ConsumeError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        this.reader.poll_record(&this.handle.shared, cx)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group_id", &self.handle.shared.config.group_id)
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}

const MIXED: ConsumeError =
    ConsumeError::Usage("a consumer either subscribes or is assigned partitions by hand, not both");
