//! Shares the records of one topic out among its partitions.

use std::mem;
use std::sync::Arc;

use super::queue::{Claim, NoRoom, Queue, Terms};
use crate::cluster::Partition;
use crate::config::{Compression, Partitioner};
use crate::producer::batch::OpenBatch;
use crate::producer::delivery::Delivery;
use crate::producer::partitioner;
use crate::producer::record::Record;

pub(super) struct Topic {
    pub name: Arc<str>,
    /// `batch.size`, or less once the topic has refused a batch for its size.
    pub max_size: usize,
    /// Records that wait for metadata to show their partition.
    pub unplaced: Queue,
    /// By partition. It never shrinks, since another cluster may have fewer than `count` had.
    pub queues: Vec<Queue>,
    /// The partitions whose oldest batch is new, or has filled.
    pub woken: Vec<i32>,
    /// Whether it has had a record since the last search for idle topics.
    pub is_used: bool,
    /// The number of partitions, or 0 if that is unknown.
    count: usize,
    /// The partitions that have a leader.
    led: Vec<usize>,
    /// Where records without a key go, until that batch is full or sent.
    sticky: usize,
    partitioner: Partitioner,
    rng: fastrand::Rng,
}

impl Topic {
    pub fn new(name: Arc<str>, max_size: usize, partitioner: Partitioner, seed: u64) -> Self {
        Self {
            name,
            max_size,
            unplaced: Queue::default(),
            queues: Vec::new(),
            woken: Vec::new(),
            is_used: true,
            count: 0,
            led: Vec::new(),
            sticky: 0,
            partitioner,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn append(&mut self, record: &Record<'_>, terms: &Terms<'_>) -> Result<Delivery, NoRoom> {
        if record.partition.unwrap_or(0) as usize >= self.count {
            return self.unplaced.append_unplaced(record, terms);
        }
        let index = match record.partition {
            Some(partition) => partition as usize,
            None => match partitioner::hash(self.partitioner, record.key) {
                Some(hash) => hash as usize % self.count,
                None => match self.queues[self.sticky].extend(record, terms)? {
                    Some(delivery) => return Ok(delivery),
                    None => {
                        self.note_batch(self.sticky);
                        self.move_sticky()
                    }
                },
            },
        };
        let delivery = self.queues[index].append(record, terms)?;
        if delivery.is_first() {
            self.note_batch(index);
        }
        Ok(delivery)
    }

    /// Takes in fresh metadata, and places the records that waited for it.
    pub fn learn(&mut self, partitions: &[Partition], terms: &Terms<'_>) {
        let has_leader = |index: &usize| partitions[*index].leader.is_some();
        self.led = (0..partitions.len()).filter(has_leader).collect();
        if self.count == partitions.len() {
            return;
        }
        self.count = partitions.len();
        self.queues
            .resize_with(self.queues.len().max(self.count), Queue::default);
        self.move_sticky();
        let mut unplaced = mem::take(&mut self.unplaced);
        while let Some(batch) = unplaced.pop_if(|_| true) {
            self.place(batch, terms);
        }
    }

    fn place(&mut self, batch: OpenBatch, terms: &Terms<'_>) {
        match batch.requested.or((self.count == 1).then_some(0)) {
            Some(partition) if partition as usize >= self.count => self.unplaced.push_back(batch),
            Some(partition) => {
                self.queues[partition as usize].push_back(batch);
                self.note_batch(partition as usize);
            }
            None => self.scatter(batch, terms),
        }
    }

    fn scatter(&mut self, batch: OpenBatch, terms: &Terms<'_>) {
        let origin = batch.ticket.origin;
        let terms = Terms {
            claim: Claim::Moving(origin),
            at: origin.at,
            cohort: origin.cohort,
            ..*terms
        };
        let Some(batch) = batch.seal(Compression::None, None) else {
            return;
        };
        batch.scatter(|_, record| {
            Ok(self
                .append(&record, &terms)
                .expect("a record that moves is paid for"))
        });
    }

    /// A second batch means that the first is full. Any further one changes nothing for the driver.
    fn note_batch(&mut self, index: usize) {
        if (1..=2).contains(&self.queues[index].len()) && self.woken.last() != Some(&(index as i32))
        {
            self.woken.push(index as i32);
        }
    }

    /// Takes the shorter queue of two, so that a slow broker gets less.
    fn move_sticky(&mut self) -> usize {
        let [first, second] = [(); 2].map(|()| match self.led.len() {
            0 => self.rng.usize(..self.count),
            led => self.led[self.rng.usize(..led)],
        });
        self.sticky = std::cmp::min_by_key(first, second, |index| self.queues[*index].len());
        self.sticky
    }
}
