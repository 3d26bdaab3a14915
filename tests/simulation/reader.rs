//! The consuming applications, which check each record as it comes.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redial::consumer::{ConsumeError, Consumer, Event, Record, Start, TopicPartition};
use redial::{Client, ErrorKind};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use crate::dice::{Dice, Patience, ms};
use crate::scenario::{Scenario, TOPIC};
use crate::writer::{Number, number_in};

/// What any consumer has received, by partition and offset.
type Received = Arc<Mutex<Vec<Vec<Number>>>>;

#[derive(Clone, Copy, Debug)]
enum Whim {
    Commit(Patience),
    Rewind,
    PauseBriefly,
    Restart(Patience),
    Crash,
}

pub struct Readers {
    received: Received,
    whims: Vec<mpsc::Sender<Whim>>,
    tasks: JoinSet<()>,
}

impl Readers {
    pub fn start(client: &Client, scenario: Scenario, rng: &mut Rng) -> Self {
        let received = Arc::new(Mutex::new(vec![Vec::new(); scenario.partitions as usize]));
        let (mut whims, mut tasks) = (Vec::new(), JoinSet::new());
        for name in 0..scenario.members.max(1) {
            let reader = Reader {
                name,
                client: client.clone(),
                is_member: scenario.members > 0,
                received: Arc::clone(&received),
                next: BTreeMap::new(),
                rng: rng.fork(),
            };
            let (sender, receiver) = mpsc::channel(1);
            whims.push(sender);
            tasks.spawn(reader.run(receiver));
        }
        Self {
            received,
            whims,
            tasks,
        }
    }

    /// Has one of them do something besides reading, unless it is busy.
    pub fn disturb(&self, rng: &mut Rng) {
        let whim = match rng.u8(..8) {
            0 => Whim::Rewind,
            1 => Whim::PauseBriefly,
            2 => Whim::Restart(rng.patience()),
            3 => Whim::Crash,
            _ => Whim::Commit(rng.patience()),
        };
        let _ = rng.pick(&self.whims).try_send(whim);
    }

    pub async fn reach(&self, ends: &[usize]) {
        let is_behind = |(log, end): (&Vec<_>, &usize)| log.len() < *end;
        while self.received.lock().iter().zip(ends).any(is_behind) {
            sleep(ms(20)).await;
        }
    }

    /// Ends the consumers, and gives what they received.
    pub async fn finish(mut self) -> Vec<Vec<Number>> {
        self.whims.clear();
        self.tasks.join_all().await;
        std::mem::take(&mut self.received.lock())
    }
}

struct Reader {
    name: usize,
    client: Client,
    is_member: bool,
    received: Received,
    /// The partitions held, and the offset due. Where a group's member starts is up to the group.
    next: BTreeMap<i32, Option<i64>>,
    rng: Rng,
}

impl Reader {
    async fn run(mut self, mut whims: mpsc::Receiver<Whim>) {
        let mut consumer = self.open();
        loop {
            tokio::select! {
                biased;
                whim = whims.recv() => match whim {
                    Some(whim) => consumer = self.indulge(whim, consumer).await,
                    None => break,
                },
                () = self.receive(&mut consumer) => {}
            }
        }
        self.rng.patience().with(consumer.close()).await;
    }

    fn open(&mut self) -> Consumer {
        let consumer = Consumer::new(&self.client);
        self.next.clear();
        if self.is_member {
            consumer.subscribe([TOPIC], Start::Stored).unwrap();
            return consumer;
        }
        for (index, log) in (0..).zip(&*self.received.lock()) {
            let (partition, offset) = (TopicPartition::new(TOPIC, index), log.len() as i64);
            let start = match offset {
                0 => Start::Beginning,
                _ => Start::Offset(offset),
            };
            consumer.assign([partition], start).unwrap();
            self.next.insert(index, Some(offset));
        }
        consumer
    }

    async fn receive(&mut self, consumer: &mut Consumer) {
        let patience = self.rng.patience();
        // A member has to see every event, to know what it holds.
        let outcome = if self.is_member || self.rng.bool() {
            let event = patience.with(consumer.recv_event()).await;
            event.map(|event| event.map(|event| self.take_event(event)))
        } else {
            let record = patience.with(consumer.recv()).await;
            record.map(|record| record.map(|record| self.take_record(&record)))
        };
        match outcome {
            Some(Ok(())) | None => {}
            Some(Err(ConsumeError::Client(error))) if error.kind() == ErrorKind::WrongCluster => {}
            Some(Err(error)) => panic!("a consumer fails needlessly: {error}"),
        }
    }

    fn take_event(&mut self, event: Event) {
        info!("consumer {}: {event:?}", self.name);
        match event {
            Event::Records(batch) => batch.into_iter().for_each(|it| self.take_record(&it)),
            Event::Assigned(partitions) if self.is_member => {
                let unknown = partitions.iter().map(|it| (it.partition(), None));
                self.next.extend(unknown);
            }
            Event::Revoked(partitions) | Event::Lost(partitions) => {
                for partition in partitions {
                    self.next.remove(&partition.partition());
                }
            }
            Event::Reset(error) => panic!("a consumer loses its place: {error}"),
            _ => {}
        }
    }

    fn take_record(&mut self, record: &Record) {
        let (offset, number) = (record.offset(), number_in(record.value().unwrap()));
        let Some(next) = self.next.get_mut(&record.partition()) else {
            panic!("a consumer gets {record:?} from a partition that it doesn't hold");
        };
        let due = next.replace(offset + 1).unwrap_or(offset);
        assert!(
            offset == due,
            "a consumer gets {record:?} in place of {due}"
        );

        let log = &mut self.received.lock()[record.partition() as usize];
        if offset as usize == log.len() {
            log.push(number);
        }
        match log.get(offset as usize) {
            Some(&first) => assert_eq!(first, number, "{record:?} has changed"),
            None => panic!("the group skips from offset {} to {record:?}", log.len()),
        }
    }

    async fn indulge(&mut self, whim: Whim, consumer: Consumer) -> Consumer {
        info!("consumer {}: {whim:?}", self.name);
        let held = self.rng.choice(consumer.assignment());
        match (whim, held) {
            (Whim::Commit(patience), _) => _ = patience.with(consumer.commit()).await,
            (Whim::Rewind, Some(partition)) if !self.is_member => {
                let next = self.next.get_mut(&partition.partition()).unwrap();
                let offset = *next.insert(self.rng.i64(0..=next.unwrap()));
                consumer.seek(&partition, Start::Offset(offset)).unwrap();
            }
            (Whim::PauseBriefly, Some(partition)) => {
                consumer.pause(&partition).unwrap();
                sleep(self.rng.span(200)).await;
                // The group may have taken it meanwhile.
                let _ = consumer.resume(&partition);
            }
            (Whim::Restart(patience), _) => {
                patience.with(consumer.close()).await;
                return self.open();
            }
            (Whim::Crash, _) => return self.open(),
            (Whim::Rewind | Whim::PauseBriefly, _) => {}
        }
        consumer
    }
}
