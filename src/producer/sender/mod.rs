//! The one task behind a producer. Each turn takes in what has happened, then sends what it can.

mod channel;
mod channels;
mod dispatch;
mod events;
mod lookups;
mod producer_id;
mod ready_queue;
mod replaced;
mod review;
mod timers;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use self::channels::BrokerChannels;
use self::lookups::Lookups;
use self::producer_id::ProducerIdSource;
use self::ready_queue::ReadyQueue;
use self::timers::Timers;
use super::buffer::PartitionId;
use super::compressor::Compressor;
use super::error::Cause;
use super::partition::Partition;
use super::sequencer::RequestId;
use super::shared::Shared;
use super::stats::Published;
use super::transaction::Transactions;
use crate::Client;
use crate::cluster::Metadata;
use crate::retry::Backoff;

/// A topic that gets no record for a whole such period is forgotten.
const IDLE_PERIOD: Duration = Duration::from_secs(300);

pub(super) struct Sender {
    client: Client,
    /// Has the connections that carry batches, so that no other producer can fill them.
    dedicated: Client,
    shared: Arc<Shared>,
    metadata: Arc<Metadata>,
    /// The topics that `dedicated` follows, so that they stay when their other users are done.
    followed: BTreeSet<Arc<str>>,
    partitions: BTreeMap<PartitionId, Partition>,
    ready_queue: ReadyQueue,
    compressor: Option<Compressor>,
    /// The topics with records that wait for metadata, and when the first of those expires.
    unplaced: Timers<Arc<str>>,
    /// The topics that were created again, and whose records have yet to move. None is sent.
    replaced: BTreeSet<Arc<str>>,
    /// The topics and the brokers that the next turn has to look at.
    stale_topics: BTreeSet<Arc<str>>,
    stale_channels: BTreeSet<i32>,
    channels: BrokerChannels,
    lookups: Lookups,
    id_source: ProducerIdSource,
    /// With these, their coordinator gives the producer id, and `id_source` is never asked.
    transactions: Option<Arc<Transactions>>,
    backoff: Backoff,
    last_request: RequestId,
    idle_check: Instant,
    published: Published,
}

impl Sender {
    pub fn new(
        client: &Client,
        shared: Arc<Shared>,
        transactions: Option<Arc<Transactions>>,
    ) -> Self {
        Self {
            client: client.clone(),
            dedicated: client.dedicated(),
            compressor: Compressor::new(shared.config.producer.compression_type),
            shared,
            metadata: client.cached_metadata(),
            followed: BTreeSet::new(),
            partitions: BTreeMap::new(),
            ready_queue: ReadyQueue::default(),
            unplaced: Timers::default(),
            replaced: BTreeSet::new(),
            stale_topics: BTreeSet::new(),
            stale_channels: BTreeSet::new(),
            channels: BrokerChannels::default(),
            lookups: Lookups::new(client),
            id_source: ProducerIdSource::new(client),
            transactions,
            backoff: Backoff::retry(client.config(), client.random()),
            last_request: 0,
            published: Published::default(),
            idle_check: Instant::now() + IDLE_PERIOD,
        }
    }

    pub async fn run(mut self) {
        let (client, shared) = (self.client.clone(), Arc::clone(&self.shared));
        let mut alarm = pin!(sleep_until(self.idle_check));
        // This outlives the turns, since starting a wait costs more than polling one.
        let mut revisions = pin!(stream::unfold(Arc::clone(&self.metadata), |seen| {
            let client = &client;
            async move { Some(((), client.metadata_changed(&seen).await)) }
        }));
        loop {
            let now = Instant::now();
            let deadline = self.turn(now);
            if shared.buffer.lock().is_closed && shared.budget.is_empty() {
                break;
            }
            // An early alarm costs one idle turn, which is less than moving it for every record.
            if deadline < alarm.deadline() || alarm.deadline() <= now {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll_events(cx)) => self.step_aside().await,
                () = shared.wake_sender.notified() => {}
                () = &mut alarm => {}
                _ = revisions.next() => {}
            }
        }
        self.published.update(shared.stats());
        self.channels.clear();
        self.dedicated.close().await;
    }

    /// Most events hand a connection a request, or a caller a result. Those go ahead of the next
    /// turn, unless that has a pipeline to keep full.
    async fn step_aside(&mut self) {
        if !self.shared.budget.has_several() {
            yield_now().await;
        }
    }

    /// Returns when the next turn is due, if nothing happens before.
    fn turn(&mut self, now: Instant) -> Instant {
        self.catch_up_with_metadata(now);
        self.follow_replaced_topics(now);
        self.catch_up_with_transaction();
        self.review(now);
        self.dispatch(now);
        // A batch that has failed in this turn takes the rest of its transaction with it.
        if self.catch_up_with_transaction() {
            self.shared.wake_sender.notify_one();
        }
        if now >= self.idle_check {
            self.forget_idle_topics();
            self.idle_check = now + IDLE_PERIOD;
        }
        let publish = self.published.tick(now, || self.shared.stats());
        let deadlines = [
            self.ready_queue.deadline(),
            self.unplaced.earliest(),
            publish,
        ];
        deadlines
            .into_iter()
            .flatten()
            .fold(self.idle_check, Instant::min)
    }

    fn catch_up_with_metadata(&mut self, now: Instant) {
        let latest = self.client.cached_metadata();
        if Arc::ptr_eq(&latest, &self.metadata) {
            return;
        }
        if latest.generation != self.metadata.generation {
            self.partitions.values_mut().for_each(Partition::restart);
            self.stale_channels.extend(self.channels.brokers());
            self.channels.clear();
            self.leave_epoch("the client has moved to another cluster".into());
        }
        for broker in self.channels.brokers() {
            let [old, new] = [&self.metadata, &latest].map(|it| Some(&it.broker(broker)?.endpoint));
            if old != new {
                self.channels.edit(broker).stop_connecting();
                self.stale_channels.insert(broker);
            }
        }
        let replaced = self.shared.buffer.lock().learn(&latest, None, now);
        self.replaced.extend(replaced);
        self.ready_queue.touch_all();
        self.metadata = latest;
    }

    fn forget_idle_topics(&mut self) {
        let is_busy =
            |topic: &_| self.ready_queue.has_batches(topic) || self.unplaced.contains(topic);
        let idle = self.shared.buffer.lock().remove_idle_topics(is_busy);
        if idle.is_empty() {
            return;
        }
        for topic in &idle {
            self.followed.remove(topic);
            self.dedicated.forget_topic(topic);
        }
        // Numbering from 0 again under the same id would make new batches look like repeats.
        self.id_source.forget();
        let is_in_epoch =
            |id: &_| (self.transactions.as_ref()).is_some_and(|it| it.may_continue(id));
        self.partitions
            .retain(|id, _| !idle.contains(&id.topic) || is_in_epoch(id));
        self.ready_queue.touch_all();
        self.shared.wake_sender.notify_one();
    }
}

// This also runs if the runtime ends first, so no caller waits for ever.
impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.close();
        self.shared.buffer.lock().fail_all(&Cause::Closed);
        self.shared.sender_ended.cancel();
    }
}

/// Unlike a timer, this doesn't round a time that has come up to the next millisecond.
async fn not_before(start: Instant) {
    if start > Instant::now() {
        sleep_until(start).await;
    }
}
