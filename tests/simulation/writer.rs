//! The producing application, and the check of what it was told against the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redial::producer::{Delivery, ProduceError, ProduceErrorKind, Producer, Receipt, Record};
use redial::testkit::Release;
use redial::{Client, ErrorKind};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::info;

use crate::dice::{Dice, Patience, ms};
use crate::history::{Life, Log, SharedHistory};
use crate::scenario::{Scenario, TOPIC};
use crate::world::World;

/// A record's value is its number, which counts the calls to `send`.
pub type Number = usize;

pub fn number_in(value: &[u8]) -> Number {
    str::from_utf8(value).unwrap().parse().unwrap()
}

/// What decides a record's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Anywhere,
    Key([u8; 1]),
    Partition(i32),
}

impl Route {
    fn without_partition(rng: &mut Rng) -> Self {
        let key = Self::Key([rng.u8(..6)]);
        rng.pick(&[Self::Anywhere, key])
    }
}

#[derive(Debug)]
enum Fate {
    /// `send` failed, or was dropped.
    NotQueued,
    /// Queued, and nobody has its result.
    Unknown,
    Written(Receipt),
    /// With the life that the topic was in by then.
    Failed(ProduceError, usize),
}

pub struct Writer {
    pub producer: Producer,
    scenario: Scenario,
    history: SharedHistory,
    routes: Vec<Route>,
    fates: Arc<Mutex<Vec<Fate>>>,
    waits: JoinSet<()>,
}

impl Writer {
    pub fn new(client: &Client, world: &World) -> Self {
        Self {
            producer: Producer::new(client),
            scenario: world.scenario,
            history: world.history.clone(),
            routes: Vec::new(),
            fates: Arc::default(),
            waits: JoinSet::new(),
        }
    }

    pub async fn send_burst(&mut self, rng: &mut Rng) {
        for _ in 0..rng.pick(&[1, 1, 3, 8]) {
            let partitions = self.history.lock().present().partitions;
            let route = match rng.u8(..3) {
                0 => Route::Partition(rng.i32(0..partitions.max(1))),
                _ => Route::without_partition(rng),
            };
            let Some((number, delivery)) = self.queue(route, rng.patience()).await else {
                return;
            };
            if !rng.one_in(10) {
                self.waits.spawn(self.settle(number, delivery));
            }
        }
    }

    /// Gives the end of each log, after a record in each.
    pub async fn reach_every(&mut self, partitions: i32) -> Vec<i64> {
        let mut ends = Vec::new();
        for partition in 0..partitions {
            ends.push(self.reach(partition).await);
        }
        ends
    }

    /// Sends to a partition until it takes a record. Gives the end of its log after that.
    pub async fn reach(&mut self, partition: i32) -> i64 {
        loop {
            let route = Route::Partition(partition);
            if let Some((number, delivery)) = self.queue(route, Patience::ENDLESS).await {
                self.settle(number, delivery).await;
                if let Fate::Written(receipt) = self.fates.lock()[number] {
                    return receipt.offset.unwrap() + 1;
                }
            }
            tokio::time::sleep(ms(50)).await;
        }
    }

    /// Sends records that name no partition, and waits for their results.
    pub async fn send_anywhere(&mut self, count: usize, rng: &mut Rng) {
        let mut results = JoinSet::new();
        for _ in 0..count {
            let route = Route::without_partition(rng);
            if let Some((number, delivery)) = self.queue(route, Patience::ENDLESS).await {
                results.spawn(self.settle(number, delivery));
            }
        }
        results.join_all().await;
    }

    async fn queue(&mut self, route: Route, patience: Patience) -> Option<(Number, Delivery)> {
        let number = self.routes.len();
        self.routes.push(route);
        self.fates.lock().push(Fate::NotQueued);
        let record = match &route {
            Route::Anywhere => Record::to(TOPIC),
            Route::Key(key) => Record::to(TOPIC).key(key),
            Route::Partition(index) => Record::to(TOPIC).partition(*index),
        };
        let value = number.to_string();
        // The default timestamp is the real time, which would not replay.
        let send = self.producer.send(record.value(&value).timestamp(0));
        let sent = patience.with(send).await;
        info!("send {number} to {route:?}: {sent:?}");
        let check = |error: &_| assert_excusable(error, &self.history, route);
        let delivery = sent?.inspect_err(check).ok()?;
        self.fates.lock()[number] = Fate::Unknown;
        Some((number, delivery))
    }

    fn settle(&self, number: Number, delivery: Delivery) -> impl Future<Output = ()> + use<> {
        let (fates, history, route) = (
            self.fates.clone(),
            self.history.clone(),
            self.routes[number],
        );
        // Timers round up to a millisecond.
        let result = timeout(self.scenario.delivery_timeout + ms(2), delivery);
        async move {
            let Ok(result) = result.await else {
                panic!("record {number} has no result within delivery.timeout.ms");
            };
            info!("record {number}: {result:?}");
            let result = result.inspect_err(|error| assert_excusable(error, &history, route));
            let failed = |error| Fate::Failed(error, history.lock().lives.len() - 1);
            fates.lock()[number] = result.map_or_else(failed, Fate::Written);
        }
    }

    /// Waits for every result, and lets go of the producer.
    pub async fn finish(self, patience: Patience) -> Results {
        self.waits.join_all().await;
        patience.with(self.producer.close()).await;
        Results {
            routes: self.routes,
            fates: std::mem::take(&mut self.fates.lock()),
        }
    }
}

/// No fault here is a reason to give a record up early, unless the cluster seems to be replaced or
/// the topic was deleted.
fn assert_excusable(error: &ProduceError, history: &SharedHistory, route: Route) {
    use ProduceErrorKind::*;
    let is_excusable = match error.kind() {
        BufferFull | TimedOut | Unconfirmed => true,
        UnknownTopic => history.lock().was_deleted(),
        UnknownPartition => history.lock().was_deleted() && matches!(route, Route::Partition(_)),
        _ => error.client_error().map(redial::Error::kind) == Some(ErrorKind::WrongCluster),
    };
    assert!(is_excusable, "a record fails needlessly: {error:?}");
}

pub struct Results {
    routes: Vec<Route>,
    fates: Vec<Fate>,
}

impl Results {
    pub fn acknowledged(&self) -> usize {
        let is_written = |fate: &&Fate| matches!(fate, Fate::Written(_));
        self.fates.iter().filter(is_written).count()
    }

    pub fn failed(&self) -> usize {
        let has_failed = |fate: &&Fate| matches!(fate, Fate::Failed(..));
        self.fates.iter().filter(has_failed).count()
    }

    pub fn check(&self, lives: &[Life], scenario: Scenario) {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (age, life) in lives.iter().enumerate() {
            for (partition, log) in (0..).zip(&life.logs) {
                for (offset, &number) in (0..).zip(&log.records) {
                    places
                        .entry(number)
                        .or_default()
                        .push((age, (partition, Some(offset))));
                }
            }
            // On 3.9 a batch names its topic, so a late copy can reach the next one.
            if age == 0 || scenario.release == Release::V4_4 {
                self.check_order(life, age == 0);
            }
        }
        if lives.len() == 1 {
            self.check_doubts();
        }
        for (number, fate) in self.fates.iter().enumerate() {
            let places = places.remove(&number).unwrap_or_default();
            let is_true = match fate {
                Fate::NotQueued => places.is_empty(),
                Fate::Unknown => true,
                Fate::Written(receipt) => {
                    (places.iter()).any(|(_, place)| *place == (receipt.partition, receipt.offset))
                }
                // A broker that turned it away may have had it, in a topic that was gone by then.
                Fate::Failed(error, life) => {
                    error.maybe_written() || places.iter().all(|(age, _)| age < life)
                }
            };
            assert!(
                is_true,
                "record {number} is at {places:?}, but was {fate:?}"
            );
        }
    }

    /// Records that are taken over from a deleted topic keep only the order of their key, or of the
    /// partition that they name.
    fn check_order(&self, life: &Life, is_first: bool) {
        let mut seen = BTreeSet::new();
        for Log { records, .. } in &life.logs {
            let mut latest = BTreeMap::new();
            let mut is_ordered = records.is_sorted() || !is_first;
            for &number in records {
                assert!(seen.insert(number), "record {number} is duplicated");
                let route = self.routes[number];
                is_ordered &=
                    latest.insert(route, number) < Some(number) || route == Route::Anywhere;
            }
            assert!(is_ordered, "records are reordered: {records:?}");
        }
    }

    /// A resend is safe until an earlier record is given up.
    fn check_doubts(&self) {
        let first = self.fates.iter().find_map(|fate| match fate {
            Fate::Failed(error, _) => Some(Some(error.kind())),
            Fate::Unknown => Some(None),
            Fate::NotQueued | Fate::Written(_) => None,
        });
        let is_needless = first.flatten() == Some(ProduceErrorKind::Unconfirmed);
        assert!(!is_needless, "the first record to fail is unconfirmed");
    }
}
