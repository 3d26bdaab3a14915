//! Shares the records of one topic out among its partitions.

use std::mem;
use std::sync::Arc;

use uuid::Uuid;

use super::queue::{Claim, NoRoom, Queue, Terms};
use super::rotation::Rotation;
use crate::cluster;
use crate::config::{Compression, Partitioner};
use crate::producer::batch::{OpenBatch, SealedBatch};
use crate::producer::delivery::Delivery;
use crate::producer::partitioner;
use crate::producer::record::Record;

pub(super) struct Topic {
    pub name: Arc<str>,
    /// `batch.size`, or less once the topic has refused a batch for its size.
    pub max_size: usize,
    /// Records that wait for metadata to show their partition.
    pub unplaced: Queue,
    /// By partition. It never shrinks, since the sender may still ask for one that is gone.
    pub queues: Vec<Queue>,
    /// The partitions whose oldest batch is new, or has filled.
    pub woken: Vec<i32>,
    /// Whether it has had a record since the last search for idle topics.
    pub is_used: bool,
    /// The topic that the records were placed for, and the generation of its cluster.
    id: Uuid,
    generation: u64,
    /// One for each partition, so none while the partitions are unknown.
    leaders: Vec<Option<i32>>,
    rotation: Rotation,
    partitioner: Partitioner,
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
            id: Uuid::nil(),
            generation: 0,
            leaders: Vec::new(),
            rotation: Rotation::new(seed),
            partitioner,
        }
    }

    /// The number of partitions, or 0 if that is unknown.
    #[inline]
    pub fn count(&self) -> usize {
        self.leaders.len()
    }

    #[inline]
    pub fn append(&mut self, record: &Record<'_>, terms: &Terms<'_>) -> Result<Delivery, NoRoom> {
        if record.partition.unwrap_or(0) as usize >= self.count() {
            return self.unplaced.append_unplaced(record, terms);
        }
        let index = match record.partition {
            Some(partition) => partition as usize,
            None => match partitioner::hash(self.partitioner, record.key) {
                Some(hash) => hash as usize % self.count(),
                None => return self.append_keyless(record, terms),
            },
        };
        self.append_to(index, record, terms)
    }

    /// Whether `known` is another topic than the one that the records were placed for.
    ///
    /// Where topics have no ids, only a loss of partitions shows that.
    pub fn is_replaced_by(&self, known: &cluster::Topic, generation: u64) -> bool {
        let has_other_id = known.id != self.id && !known.id.is_nil() && !self.id.is_nil();
        self.count() > 0
            && (has_other_id
                || generation != self.generation
                || known.partitions.len() < self.count())
    }

    /// Takes in fresh metadata, and places the records that waited for it.
    pub fn learn(&mut self, known: &cluster::Topic, generation: u64, terms: &Terms<'_>) {
        let has_grown = known.partitions.len() > self.count();
        if !known.id.is_nil() {
            self.id = known.id;
        }
        self.generation = generation;
        self.leaders = known.partitions.iter().map(|it| it.leader).collect();
        self.queues
            .resize_with(self.queues.len().max(self.count()), Queue::default);

        let is_leaderless = self.leaders.iter().all(Option::is_none);
        let takes_turns = |index: &usize| is_leaderless || self.leaders[*index].is_some();
        let members = (0..self.count()).filter(takes_turns).collect();
        self.rotation.set_members(members, terms.at);
        if has_grown {
            for batch in mem::take(&mut self.unplaced).into_batches() {
                self.place(batch, terms);
            }
        }
    }

    /// Starts again with `known`, and places every record anew.
    ///
    /// `returned` holds, by partition, the batches that had left the queues.
    pub fn replace(
        &mut self,
        known: &cluster::Topic,
        generation: u64,
        mut returned: impl FnMut(i32) -> Vec<SealedBatch>,
        terms: &Terms<'_>,
    ) {
        let mut batches = Vec::new();
        for (queue, index) in self.queues.iter_mut().chain([&mut self.unplaced]).zip(0..) {
            let queued = mem::take(queue).into_batches();
            let queued = queued.filter_map(|batch| batch.seal(Compression::None, None));
            let mut latest = None;
            for batch in returned(index).into_iter().chain(queued) {
                latest = latest.max(Some(batch.ticket.first_record.at));
                batches.push((latest, batch));
            }
        }
        // Queues expire from the front, so the oldest go first. Each partition keeps its order.
        batches.sort_by_key(|(at, _)| *at);
        (self.id, self.max_size) = (known.id, terms.max_size);
        self.learn(known, generation, terms);
        for (_, batch) in batches {
            self.scatter(batch, terms);
        }
    }

    #[inline]
    fn append_to(
        &mut self,
        index: usize,
        record: &Record<'_>,
        terms: &Terms<'_>,
    ) -> Result<Delivery, NoRoom> {
        let delivery = self.queues[index].append(record, terms)?;
        if delivery.is_first() {
            self.note_batch(index);
        }
        Ok(delivery)
    }

    #[inline]
    fn append_keyless(
        &mut self,
        record: &Record<'_>,
        terms: &Terms<'_>,
    ) -> Result<Delivery, NoRoom> {
        // Keyed records may keep opening batches, and then only its bytes end a turn.
        let extended = if self.rotation.bytes < terms.max_size {
            self.queues[self.rotation.current()].extend(record, terms)?
        } else {
            None
        };
        let delivery = match extended {
            Some(delivery) => delivery,
            None => {
                let index = self.next_turn(terms);
                self.append_to(index, record, terms)?
            }
        };
        self.rotation.bytes += record.least_size();
        Ok(delivery)
    }

    fn next_turn(&mut self, terms: &Terms<'_>) -> usize {
        self.note_batch(self.rotation.current());
        let backlog = |index: usize| {
            let requests = self.leaders[index].and_then(|broker| terms.in_flight.get(&broker));
            self.queues[index].len() + requests.unwrap_or(&0)
        };
        self.rotation.advance(terms.at, backlog)
    }

    fn place(&mut self, batch: OpenBatch, terms: &Terms<'_>) {
        match batch.requested().or((self.count() == 1).then_some(0)) {
            Some(partition) if partition as usize >= self.count() => self.unplaced.push_back(batch),
            Some(partition) => {
                self.queues[partition as usize].push_back(batch);
                self.note_batch(partition as usize);
            }
            None => {
                if let Some(batch) = batch.seal(Compression::None, None) {
                    self.scatter(batch, terms);
                }
            }
        }
    }

    fn scatter(&mut self, batch: SealedBatch, terms: &Terms<'_>) {
        let first_record = batch.ticket.first_record;
        let terms = Terms {
            claim: Claim::Moving(first_record),
            at: first_record.at,
            flush_id: first_record.flush_id,
            ..*terms
        };
        batch.scatter(|_, record| {
            Ok(self
                .append(&record, &terms)
                .expect("a record that moves is paid for"))
        });
    }

    /// A second batch means that the first is full. Any further one changes nothing for the sender.
    fn note_batch(&mut self, index: usize) {
        if (1..=2).contains(&self.queues[index].len()) && self.woken.last() != Some(&(index as i32))
        {
            self.woken.push(index as i32);
        }
    }
}
