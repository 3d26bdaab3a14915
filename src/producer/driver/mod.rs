//! The one task behind a producer. Each turn takes in what has happened, then sends what it can.

mod dispatch;
mod events;
mod identity;
mod link;
mod lookups;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use self::identity::Registration;
use self::link::Link;
use self::lookups::Lookups;
use super::backoff::Backoff;
use super::buffer::PartitionId;
use super::handle::Shared;
use super::partition::Partition;
use super::sequencer::RequestId;
use crate::Client;
use crate::cluster::Metadata;

/// A topic that gets no record for a whole such period is forgotten.
const IDLE_PERIOD: Duration = Duration::from_secs(300);

pub(super) struct Driver {
    client: Client,
    /// Has the connections that carry batches, so that no other producer can fill them.
    dedicated: Client,
    shared: Arc<Shared>,
    metadata: Arc<Metadata>,
    /// The partitions that have batches. A turn visits only these.
    active: BTreeMap<PartitionId, Partition>,
    resting: BTreeMap<PartitionId, Partition>,
    /// The topics with records that wait for metadata.
    unplaced: BTreeSet<Arc<str>>,
    links: BTreeMap<i32, Link>,
    lookups: Lookups,
    registration: Registration,
    backoff: Backoff,
    last_request: RequestId,
    idle_check: Instant,
}

impl Driver {
    pub fn new(client: &Client, shared: Arc<Shared>) -> Self {
        Self {
            client: client.clone(),
            dedicated: client.dedicated(),
            shared,
            metadata: client.cached_metadata(),
            active: BTreeMap::new(),
            resting: BTreeMap::new(),
            unplaced: BTreeSet::new(),
            links: BTreeMap::new(),
            lookups: Lookups::new(client),
            registration: Registration::new(client),
            backoff: Backoff::new(client.config(), client.random()),
            last_request: 0,
            idle_check: Instant::now() + IDLE_PERIOD,
        }
    }

    pub async fn run(mut self) {
        let (client, shared) = (self.client.clone(), Arc::clone(&self.shared));
        let mut alarm = pin!(sleep_until(self.idle_check));
        loop {
            let now = Instant::now();
            let deadline = self.turn(now);
            if shared.buffer.lock().is_closed && shared.ledger.is_empty() {
                break;
            }
            // An early alarm costs one idle turn, which is less than moving it for every record.
            if deadline < alarm.deadline() || alarm.deadline() <= now {
                alarm.as_mut().reset(deadline);
            }
            let seen = Arc::clone(&self.metadata);
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll_events(cx)) => {}
                () = shared.wake_driver.notified() => {}
                () = &mut alarm => {}
                _ = client.metadata_changed(&seen) => {}
            }
        }
        self.links.clear();
        self.dedicated.close().await;
    }

    /// Returns when the next turn is due, if nothing happens before.
    fn turn(&mut self, now: Instant) -> Instant {
        self.catch_up_with_metadata(now);
        let survey = self.survey(now);
        let deadline = survey.deadline;
        self.dispatch(survey, now);
        if now >= self.idle_check {
            self.forget_idle_topics();
            self.idle_check = now + IDLE_PERIOD;
        }
        deadline.min(self.idle_check)
    }

    fn catch_up_with_metadata(&mut self, now: Instant) {
        let latest = self.client.cached_metadata();
        if Arc::ptr_eq(&latest, &self.metadata) {
            return;
        }
        if latest.generation != self.metadata.generation {
            self.active.values_mut().for_each(Partition::restart);
            self.resting.clear();
            self.links.clear();
            self.registration.forget();
        }
        for (&broker, link) in &mut self.links {
            let [old, new] = [&self.metadata, &latest].map(|it| Some(&it.broker(broker)?.endpoint));
            if old != new {
                link.stop_connecting();
            }
        }
        self.shared.buffer.lock().learn(&latest, None, now);
        self.metadata = latest;
    }

    fn forget_idle_topics(&mut self) {
        let busy: BTreeSet<_> = self
            .active
            .keys()
            .map(|id| &id.topic)
            .chain(&self.unplaced)
            .collect();
        let idle = self
            .shared
            .buffer
            .lock()
            .remove_idle_topics(|topic| busy.contains(topic));
        if idle.is_empty() {
            return;
        }
        self.resting.retain(|id, _| !idle.contains(&id.topic));
        // Numbering from 0 again under the same id would make new batches look like repeats.
        self.registration.forget();
        idle.iter()
            .for_each(|topic| self.client.forget_topic(topic));
        // Another turn asks for an id again, if a partition was waiting for one.
        self.shared.wake_driver.notify_one();
    }
}

// This also runs if the runtime ends first, so no caller waits for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.buffer.lock().abandon();
        self.shared.driver_ended.cancel();
    }
}

/// Unlike a timer, this doesn't round a time that has come up to the next millisecond.
async fn not_before(start: Instant) {
    if start > Instant::now() {
        sleep_until(start).await;
    }
}
