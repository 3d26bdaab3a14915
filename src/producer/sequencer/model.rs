//! Runs a sequencer against a model of a broker's checks, under random faults.

use std::collections::BTreeSet;

use super::tests::Batch;
use super::*;

#[derive(Clone, Debug)]
struct Request {
    id: RequestId,
    batch: Batch,
    stamp: Stamp,
}

#[derive(Default)]
struct Broker {
    log: Vec<u32>,
    epoch: i16,
    /// The first sequence and the record count of the latest batches.
    remembered: VecDeque<(i32, u32)>,
}

impl Broker {
    /// Returns whether the batch is acknowledged.
    fn append(&mut self, Request { batch, stamp, .. }: &Request) -> bool {
        let numbers = (stamp.sequence, batch.records());
        let same_epoch = stamp.producer_id.epoch == self.epoch;
        if same_epoch && self.remembered.contains(&numbers) {
            return true;
        }
        let in_sequence = match self.remembered.back() {
            None => true,
            Some(&(first, records)) if same_epoch => stamp.sequence == first + records as i32,
            Some(_) => stamp.producer_id.epoch > self.epoch && stamp.sequence == 0,
        };
        if in_sequence {
            if !same_epoch {
                self.remembered.clear();
            } else if self.remembered.len() == BROKER_MEMORY {
                self.remembered.pop_front();
            }
            self.epoch = stamp.producer_id.epoch;
            self.remembered.push_back(numbers);
            self.log.extend(batch.clone());
        }
        in_sequence
    }
}

struct World {
    rng: fastrand::Rng,
    now: Instant,
    sequencer: Sequencer<Batch>,
    broker: Broker,
    connection: VecDeque<Request>,
    /// Requests of abandoned connections, which can arrive at any time.
    frozen: Vec<Request>,
    requests: RequestId,
    records: u32,
    acknowledged: BTreeSet<u32>,
    doubtful: BTreeSet<u32>,
    unwritten: BTreeSet<u32>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            sequencer: Sequencer::new(true, 5),
            broker: Broker::default(),
            connection: VecDeque::new(),
            frozen: Vec::new(),
            requests: 0,
            records: 0,
            acknowledged: BTreeSet::new(),
            doubtful: BTreeSet::new(),
            unwritten: BTreeSet::new(),
        }
    }

    fn send(&mut self, more_records: bool) {
        while let Some(stranded) = self.sequencer.take_stranded() {
            self.fail(Some(stranded));
        }
        match self.sequencer.next(self.now) {
            Next::Send(_) => {}
            Next::Admit if more_records => {
                let first = self.records;
                self.records += self.rng.u32(1..5);
                self.sequencer.admit(first..self.records);
            }
            Next::Admit | Next::Wait => return,
        }
        self.requests += 1;
        let producer_id = ProducerId {
            is_transactional: false,
            id: 1,
            epoch: 0,
        };
        let (batch, stamp) = self
            .sequencer
            .launch(self.requests, Some(producer_id))
            .unwrap();
        let (batch, stamp) = (batch.clone(), stamp.unwrap());
        self.connection.push_back(Request {
            id: self.requests,
            batch,
            stamp,
        });
    }

    fn serve(&mut self) {
        let Some(request) = self.connection.pop_front() else {
            return;
        };
        if self.broker.append(&request) {
            let batch = self.sequencer.acknowledge(request.id, self.now);
            self.acknowledged.extend(batch.into_iter().flatten());
        } else {
            let abandoned = self.sequencer.out_of_sequence(request.id);
            self.fail(abandoned);
        }
    }

    fn fail(&mut self, abandoned: Option<Abandoned<Batch>>) {
        match abandoned {
            Some(Abandoned {
                batch,
                maybe_written: true,
            }) => self.doubtful.extend(batch),
            Some(Abandoned { batch, .. }) => self.unwritten.extend(batch),
            None => {}
        }
    }

    /// A fault that no record should fail of.
    fn passing_fault(&mut self) {
        match self.rng.u8(..4) {
            0 => {
                self.sequencer.recall();
                self.frozen.extend(self.connection.drain(..));
            }
            1 => self.thaw(self.frozen.len().min(5)),
            kind => {
                let Some(request) = self.connection.pop_front() else {
                    return;
                };
                let after_append = kind == 2 && self.broker.append(&request);
                self.sequencer.retry(request.id, after_append);
            }
        }
    }

    fn lasting_fault(&mut self) {
        if self.rng.u8(..4) == 0 {
            let expired = self.sequencer.give_up_oldest();
            return self.fail(expired);
        }
        let Some(Request { id, batch, .. }) = self.connection.pop_front() else {
            return;
        };
        let (first, rest) = (batch.start..batch.start + 1, batch.start + 1..batch.end);
        if rest.is_empty() || self.rng.bool() {
            let refused = self.sequencer.give_up(id, false);
            self.fail(refused);
        } else if self.sequencer.maybe_written_before(id) || self.rng.bool() {
            self.sequencer.replace(id, |_| vec![first, rest]);
        } else {
            self.sequencer.replace(id, |_| {
                self.unwritten.extend(first);
                vec![rest]
            });
        }
    }

    fn thaw(&mut self, requests: usize) {
        for request in self.frozen.drain(..requests) {
            self.broker.append(&request);
        }
    }

    fn run(seed: u64, lasting_faults: bool) -> Self {
        let mut world = Self::new(seed);
        for _ in 0..200 {
            match world.rng.u8(..20) {
                0..10 => world.send(true),
                10..16 => world.serve(),
                19 if lasting_faults => world.lasting_fault(),
                _ => world.passing_fault(),
            }
        }
        for _ in 0..50 {
            world.send(false);
            world.serve();
        }
        world.thaw(world.frozen.len());
        world
    }

    fn check(&self, seed: u64) {
        let log = &self.broker.log;
        assert!(
            log.is_sorted_by(|a, b| a < b),
            "seed {seed}: repeated or reordered: {log:?}"
        );
        let stored = BTreeSet::from_iter(log.iter().copied());
        assert!(self.acknowledged.is_subset(&stored), "seed {seed}: lost");
        assert!(
            self.unwritten.is_disjoint(&stored),
            "seed {seed}: written after all"
        );
        let mut results: Vec<u32> = Vec::new();
        results.extend(
            self.acknowledged
                .iter()
                .chain(&self.doubtful)
                .chain(&self.unwritten),
        );
        results.sort_unstable();
        assert_eq!(
            Vec::<u32>::from_iter(0..self.records),
            results,
            "seed {seed}: one result each"
        );
    }
}

#[test]
fn passing_faults_fail_no_record() {
    for seed in 0..2000 {
        let world = World::run(seed, false);
        world.check(seed);
        assert_eq!(
            world.acknowledged.len(),
            world.records as usize,
            "seed {seed}"
        );
    }
}

#[test]
fn every_result_is_true_whatever_happens() {
    for seed in 0..2000 {
        World::run(seed, true).check(seed);
    }
}
