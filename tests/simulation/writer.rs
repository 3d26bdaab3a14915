//! The producing application, and the check of what it was told against the logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redial::producer::{Delivery, ProduceError, ProduceErrorKind, Producer, Receipt, Record};
use redial::{Client, ErrorKind};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::info;

use crate::dice::{Dice, Patience, ms};
use crate::scenario::{Scenario, TOPIC};

/// A record's value is its number, which counts the calls to `send`.
pub type Number = usize;

pub fn number_in(value: &[u8]) -> Number {
    str::from_utf8(value).unwrap().parse().unwrap()
}

#[derive(Debug)]
enum Fate {
    /// `send` failed, or was dropped.
    NotQueued,
    /// Queued, and nobody has its result.
    Unknown,
    Written(Receipt),
    Failed(ProduceError),
}

pub struct Writer {
    pub producer: Producer,
    scenario: Scenario,
    fates: Arc<Mutex<Vec<Fate>>>,
    waits: JoinSet<()>,
}

impl Writer {
    pub fn new(client: &Client, scenario: Scenario) -> Self {
        Self {
            producer: Producer::new(client),
            scenario,
            fates: Arc::default(),
            waits: JoinSet::new(),
        }
    }

    pub async fn send_burst(&mut self, rng: &mut Rng) {
        for _ in 0..rng.pick(&[1, 1, 3, 8]) {
            let key = [rng.u8(..)];
            let record = match rng.u8(..3) {
                0 => Record::to(TOPIC),
                1 => Record::to(TOPIC).key(&key),
                _ => Record::to(TOPIC).partition(rng.i32(0..self.scenario.partitions)),
            };
            let Some((number, delivery)) = self.queue(record, rng.patience()).await else {
                return;
            };
            if !rng.one_in(10) {
                self.waits.spawn(self.settle(number, delivery));
            }
        }
    }

    /// Sends to each partition until it takes a record. Gives the end of each log after that.
    pub async fn reach_every_partition(&mut self) -> Vec<usize> {
        let mut ends = Vec::new();
        for partition in 0..self.scenario.partitions {
            let offset = loop {
                let record = Record::to(TOPIC).partition(partition);
                if let Some((number, delivery)) = self.queue(record, Patience::ENDLESS).await {
                    self.settle(number, delivery).await;
                    if let Fate::Written(receipt) = self.fates.lock()[number] {
                        break receipt.offset.unwrap();
                    }
                }
                tokio::time::sleep(ms(50)).await;
            };
            ends.push(offset as usize + 1);
        }
        ends
    }

    async fn queue(&self, record: Record<'_>, patience: Patience) -> Option<(Number, Delivery)> {
        let number = self.fates.lock().len();
        self.fates.lock().push(Fate::NotQueued);
        let value = number.to_string();
        // The default timestamp is the real time, which would not replay.
        let send = self.producer.send(record.value(&value).timestamp(0));
        let sent = patience.with(send).await;
        info!("send {number}: {sent:?}");
        let delivery = sent?.inspect_err(assert_excusable).ok()?;
        self.fates.lock()[number] = Fate::Unknown;
        Some((number, delivery))
    }

    fn settle(&self, number: Number, delivery: Delivery) -> impl Future<Output = ()> + use<> {
        let fates = Arc::clone(&self.fates);
        // Timers round up to a millisecond.
        let result = timeout(self.scenario.delivery_timeout + ms(2), delivery);
        async move {
            let Ok(result) = result.await else {
                panic!("record {number} has no result within delivery.timeout.ms");
            };
            info!("record {number}: {result:?}");
            let result = result.inspect_err(assert_excusable);
            fates.lock()[number] = result.map_or_else(Fate::Failed, Fate::Written);
        }
    }

    /// Waits for every result, and lets go of the producer.
    pub async fn finish(self, patience: Patience) -> Results {
        self.waits.join_all().await;
        patience.with(self.producer.close()).await;
        Results(std::mem::take(&mut self.fates.lock()))
    }
}

/// No fault here is a reason to give a record up early, unless the cluster seems to be replaced.
fn assert_excusable(error: &ProduceError) {
    use ProduceErrorKind::*;
    let is_excusable = match error.kind() {
        BufferFull | TimedOut | Unconfirmed => true,
        _ => error.client_error().map(redial::Error::kind) == Some(ErrorKind::WrongCluster),
    };
    assert!(is_excusable, "a record fails needlessly: {error:?}");
}

pub struct Results(Vec<Fate>);

impl Results {
    pub fn acknowledged(&self) -> usize {
        let is_written = |fate: &&Fate| matches!(fate, Fate::Written(_));
        self.0.iter().filter(is_written).count()
    }

    pub fn failed(&self) -> usize {
        let has_failed = |fate: &&Fate| matches!(fate, Fate::Failed(_));
        self.0.iter().filter(has_failed).count()
    }

    pub fn check(&self, logs: &[Vec<Number>]) {
        let mut places = BTreeMap::new();
        for (partition, log) in (0..).zip(logs) {
            for (offset, &number) in (0..).zip(log) {
                let earlier = places.insert(number, (partition, Some(offset)));
                assert!(earlier.is_none(), "record {number} is duplicated");
            }
            assert!(log.is_sorted(), "records are reordered: {log:?}");
        }
        self.check_doubts();
        for (number, fate) in self.0.iter().enumerate() {
            let place = places.get(&number).copied();
            let is_true = match fate {
                Fate::NotQueued => place.is_none(),
                Fate::Unknown => true,
                Fate::Written(receipt) => place == Some((receipt.partition, receipt.offset)),
                Fate::Failed(error) => error.maybe_written() || place.is_none(),
            };
            assert!(is_true, "record {number} is at {place:?}, but was {fate:?}");
        }
    }

    /// A resend is safe until an earlier record is given up.
    fn check_doubts(&self) {
        let first = self.0.iter().find_map(|fate| match fate {
            Fate::Failed(error) => Some(Some(error.kind())),
            Fate::Unknown => Some(None),
            Fate::NotQueued | Fate::Written(_) => None,
        });
        let is_needless = first.flatten() == Some(ProduceErrorKind::Unconfirmed);
        assert!(!is_needless, "the first record to fail is unconfirmed");
    }
}
