//! The consuming applications, which check each record and each event as it comes.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use redial::consumer::{
    ConsumeError, Consumer, Event, PartitionStream, Record, Start, TopicPartition,
};
use redial::protocol::ResponseError::{
    FencedInstanceId, UnknownTopicOrPartition, UnreleasedInstanceId,
};
use redial::testkit::Cluster;
use redial::{Client, ErrorKind};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use crate::dice::{Dice, Patience, ms};
use crate::history::SharedHistory;
use crate::scenario::{GROUP, Scenario, TOPIC};
use crate::world::World;
use crate::writer::number_in;

#[derive(Clone, Copy, Debug)]
pub enum Whim {
    Commit(Patience),
    CommitInBackground,
    Rewind,
    PauseBriefly,
    /// And commits before it resumes.
    PauseAll(Duration),
    Restart(Patience),
    Crash,
    CommitAndCrash,
}

pub struct Readers {
    history: SharedHistory,
    whims: Vec<mpsc::Sender<Whim>>,
    tasks: JoinSet<()>,
}

impl Readers {
    pub fn start(client: &Client, world: &World, rng: &mut Rng) -> Self {
        let (mut whims, mut tasks) = (Vec::new(), JoinSet::new());
        for name in 0..world.scenario.members.max(1) {
            let reader = Reader {
                name,
                client: client.clone(),
                scenario: world.scenario,
                cluster: world.cluster.clone(),
                history: world.history.clone(),
                places: BTreeMap::new(),
                streams: Vec::new(),
                unfinished: Vec::new(),
                has_rewound: false,
                consumers_opened: 0,
                rng: rng.fork(),
            };
            let (sender, receiver) = mpsc::channel(1);
            whims.push(sender);
            tasks.spawn(reader.run(receiver));
        }
        Self {
            history: world.history.clone(),
            whims,
            tasks,
        }
    }

    /// Has one of them do something besides reading, unless it is busy.
    pub fn disturb(&self, rng: &mut Rng) {
        let whim = match rng.u8(..9) {
            0 => Whim::Rewind,
            1 => Whim::PauseBriefly,
            2 => Whim::PauseAll(rng.span(2000)),
            3 => Whim::Restart(rng.patience()),
            4 => Whim::Crash,
            5 => Whim::CommitInBackground,
            _ => Whim::Commit(rng.patience()),
        };
        let _ = rng.pick(&self.whims).try_send(whim);
    }

    pub async fn tell_all(&self, whim: Whim) {
        for whims in &self.whims {
            whims.send(whim).await.unwrap();
        }
    }

    /// Waits until the first partitions are read up to these offsets.
    pub async fn reach(&self, ends: &[i64]) {
        let is_behind = |(index, end): (_, &i64)| self.history.lock().log(index).read < *end;
        while (0..).zip(ends).any(is_behind) {
            sleep(ms(20)).await;
        }
    }

    pub async fn finish(mut self) {
        self.whims.clear();
        self.tasks.join_all().await;
    }
}

/// Where a consumer is in a partition, as far as its application knows.
#[derive(Default)]
struct Place {
    /// The offset due. `None` leaves it to the group, or to `auto.offset.reset`.
    next: Option<i64>,
    /// The lives of the topic that its records may have come from. None yet, if it has had none.
    lives: Vec<usize>,
}

impl Place {
    fn at(offset: i64) -> Self {
        Self {
            next: Some(offset),
            lives: Vec::new(),
        }
    }
}

struct Reader {
    name: usize,
    client: Client,
    scenario: Scenario,
    cluster: Cluster,
    history: SharedHistory,
    /// Of the partitions held.
    places: BTreeMap<i32, Place>,
    streams: Vec<PartitionStream>,
    unfinished: Vec<Record>,
    has_rewound: bool,
    consumers_opened: usize,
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

    /// Whether it needs every event, to know what it holds and where it is.
    fn follows_events(&self) -> bool {
        self.scenario.members > 0 || self.scenario.loses_records
    }

    fn open(&mut self) -> Consumer {
        let mut config = self.client.config().consumer.clone();
        let instance = format!("instance-{}", self.name);
        config.group_instance_id = self.scenario.is_static.then_some(instance);
        let consumer = Consumer::with_config(&self.client, config).unwrap();
        self.consumers_opened += 1;
        self.places.clear();
        self.streams.clear();
        self.unfinished.clear();
        if self.scenario.members > 0 {
            consumer.subscribe([TOPIC], Start::Stored).unwrap();
        } else if self.scenario.loses_records {
            consumer.assign_topic(TOPIC, Start::Beginning).unwrap();
        } else {
            for index in 0..self.scenario.partitions {
                let offset = self.history.lock().log(index).read;
                let start = match offset {
                    0 => Start::Beginning,
                    _ => Start::Offset(offset),
                };
                consumer
                    .assign([TopicPartition::new(TOPIC, index)], start)
                    .unwrap();
                self.places.insert(index, Place::at(offset));
            }
        }
        consumer
    }

    async fn receive(&mut self, consumer: &mut Consumer) {
        let patience = self.rng.patience();
        self.finish_some(consumer);
        let outcome = if self.follows_events() || self.rng.bool() {
            let streams = &mut self.streams;
            let event = patience.with(async {
                tokio::select! {
                    biased;
                    event = consumer.recv_event() => Err(event),
                    record = next_of(streams) => Ok(record),
                }
            });
            event.await.map(|received| match received {
                Ok(record) => record.map(|record| self.take_record(&record)),
                Err(event) => event.map(|event| self.take_event(event, consumer)),
            })
        } else {
            let record = patience.with(consumer.recv()).await;
            record.map(|record| record.map(|record| self.take_record(&record)))
        };
        let Some(Err(error)) = outcome else {
            return;
        };
        info!("consumer {}: {error}", self.name);
        // To a static member, the one that it follows is another consumer with its instance id.
        let has_predecessor = self.consumers_opened > 1;
        match (&error, error.code()) {
            (ConsumeError::Client(error), _) if error.kind() == ErrorKind::WrongCluster => {}
            (_, Some(UnreleasedInstanceId)) if has_predecessor => {}
            (_, Some(FencedInstanceId)) if has_predecessor => *consumer = self.open(),
            _ => panic!("a consumer fails needlessly: {error}"),
        }
    }

    /// Acknowledges most records, and checks that no commit has passed one of the others.
    fn finish_some(&mut self, consumer: &Consumer) {
        self.rng.shuffle(&mut self.unfinished);
        let kept = self.rng.usize(..=self.unfinished.len().min(3));
        for record in self.unfinished.drain(kept..) {
            consumer.handle().acknowledge(&record).unwrap();
        }
        // Otherwise another reading of the same record may have been acknowledged.
        let is_read_once =
            self.scenario.members == 0 && self.consumers_opened == 1 && !self.has_rewound;
        for record in self
            .unfinished
            .iter()
            .filter(|_| is_read_once && !self.scenario.loses_records)
        {
            let committed = self.cluster.committed(GROUP, TOPIC, record.partition());
            assert!(
                committed <= Some(record.offset()),
                "{record:?} is committed unfinished"
            );
        }
    }

    fn take_event(&mut self, event: Event, consumer: &mut Consumer) {
        info!("consumer {}: {event:?}", self.name);
        match event {
            Event::Records(batch) => batch.into_iter().for_each(|it| self.take_record(&it)),
            Event::Assigned(partitions) if self.follows_events() => {
                let unknown = partitions
                    .iter()
                    .map(|it| (it.partition(), Place::default()));
                self.places.extend(unknown);
                for partition in partitions.iter().map(TopicPartition::partition) {
                    let stored = self.cluster.committed(GROUP, TOPIC, partition);
                    self.note_start(partition, stored.is_none());
                }
                let chosen = partitions
                    .iter()
                    .filter(|_| self.scenario.splits && self.rng.bool());
                self.streams
                    .extend(chosen.filter_map(|it| consumer.split(it).ok()));
            }
            Event::Revoked(partitions) | Event::Lost(partitions) => {
                for partition in partitions {
                    self.places.remove(&partition.partition());
                    self.note_start(partition.partition(), false);
                }
            }
            Event::End { partition, .. } => self.note_start(partition.partition(), false),
            Event::Reset(error) => self.take_reset(&error),
            Event::Delayed(error) if error.code() == Some(UnknownTopicOrPartition) => {
                let is_true = self.history.lock().was_deleted();
                assert!(is_true, "a consumer misses a topic that exists: {error}");
            }
            Event::Delayed(error @ ConsumeError::Unanswered { .. }) => {
                panic!("a consumer takes a throttled fetch for a failure: {error}");
            }
            _ => {}
        }
    }

    /// The partition's last owner may yet commit, but this one has been told to start anywhere.
    fn note_start(&self, partition: i32, is_starting: bool) {
        let mut history = self.history.lock();
        let starting = &mut history.log(partition).starting;
        if is_starting {
            starting.insert(self.name);
        } else {
            starting.remove(&self.name);
        }
    }

    fn take_reset(&mut self, error: &ConsumeError) {
        let mut history = self.history.lock();
        let partition = error.partition().unwrap().partition();
        let mut is_true = false;
        match *error {
            // The end of an epoch is asked for by name, so a new topic may answer for the old.
            ConsumeError::Replaced { .. } | ConsumeError::Truncated { .. } => {
                is_true = history.was_deleted()
            }
            ConsumeError::OutOfRange { offset, .. } => {
                let logs = history.lives.iter_mut();
                let logs = logs.map(|life| &mut life.logs[partition as usize]);
                for log in logs.filter(|log| offset < log.start) {
                    (is_true, log.read) = (true, log.read.max(log.start));
                }
            }
            _ => {}
        }
        assert!(is_true, "a consumer loses its place: {error}");
        if let Some(place) = self.places.get_mut(&partition) {
            *place = Place::default();
        }
    }

    fn take_record(&mut self, record: &Record) {
        let (partition, offset) = (record.partition(), record.offset());
        self.note_start(partition, false);
        let Some(place) = self.places.get_mut(&partition) else {
            panic!("a consumer gets {record:?} from a partition that it doesn't hold");
        };
        self.unfinished
            .extend(self.scenario.acknowledges.then(|| record.clone()));
        let due = place.next.replace(offset + 1).unwrap_or(offset);
        assert!(
            offset == due,
            "a consumer gets {record:?} in place of {due}"
        );

        let (mut history, number) = (self.history.lock(), number_in(record.value().unwrap()));
        if history.log(partition).records.len() as i64 <= offset {
            history.update(&self.cluster);
        }
        let mut lives = history.lives_with(partition, offset, number);
        assert!(!lives.is_empty(), "{record:?} is in no log");
        lives.retain(|life| place.lives.is_empty() || place.lives.contains(life));
        assert!(
            !lives.is_empty(),
            "{record:?} is of another topic, and no event said so"
        );
        lives.retain(|life| {
            let read = &mut history.lives[*life].logs[partition as usize].read;
            *read += i64::from(offset == *read);
            offset < *read
        });
        assert!(
            !lives.is_empty(),
            "records before {record:?} are skipped, and no event said so"
        );
        place.lives = lives;
    }

    async fn indulge(&mut self, whim: Whim, mut consumer: Consumer) -> Consumer {
        info!("consumer {}: {whim:?}", self.name);
        let held = self.rng.choice(consumer.assignment());
        match (whim, held) {
            (Whim::CommitInBackground, _) => consumer.handle().commit_in_background().unwrap(),
            (Whim::Commit(patience), _) => _ = patience.with(consumer.commit()).await,
            (Whim::Rewind, Some(partition)) if !self.follows_events() => {
                let place = self.places.get_mut(&partition.partition()).unwrap();
                let offset = self.rng.i64(0..=place.next.unwrap());
                (*place, self.has_rewound) = (Place::at(offset), true);
                consumer.seek(&partition, Start::Offset(offset)).unwrap();
            }
            (Whim::PauseBriefly, Some(partition)) => {
                consumer.pause(&partition).unwrap();
                let time = self.rng.span(200);
                let receiving = async {
                    while consumer.assignment().contains(&partition) {
                        self.receive(&mut consumer).await;
                    }
                };
                let _ = tokio::time::timeout(time, receiving).await;
                // The group may have taken it meanwhile.
                let _ = consumer.resume(&partition);
            }
            (Whim::PauseAll(time), _) => {
                let held = consumer.assignment();
                held.iter().for_each(|it| consumer.pause(it).unwrap());
                sleep(time).await;
                let _ = consumer.commit().await;
                held.iter().for_each(|it| _ = consumer.resume(it));
            }
            (Whim::Restart(patience), _) => {
                patience.with(consumer.close()).await;
                return self.open();
            }
            (Whim::CommitAndCrash, _) => {
                let _ = consumer.commit().await;
                return self.open();
            }
            (Whim::Crash, _) => return self.open(),
            (Whim::Rewind | Whim::PauseBriefly, _) => {}
        }
        consumer
    }
}

/// The next record of any stream. Those that have ended are dropped.
async fn next_of(streams: &mut Vec<PartitionStream>) -> Result<Record, ConsumeError> {
    poll_fn(|cx| {
        let mut found = Poll::Pending;
        streams.retain_mut(|stream| {
            found.is_ready()
                || match stream.poll_next_unpin(cx) {
                    Poll::Ready(None) => false,
                    polled => {
                        found = polled.map(Option::unwrap);
                        true
                    }
                }
        });
        found
    })
    .await
}
