//! Questions about partitions: which are due, and whether an answer still matters when it comes.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Cursor, IdCheck, Inbox, Item, Need, Next, Route, Serial, Source, State};
use crate::Config;
use crate::config::ConsumerConfig;
use crate::consumer::{ConsumeError, Start, TopicPartition};

/// A leader change causes a few refusals in a row. More than this many are worth telling.
const QUIET_FAILURES: u32 = 4;
/// Partitions that failed together get the same pause, so that one request retries them all.
const COMMON_SEED: u64 = 0;

/// One partition's part in a request.
#[derive(Clone, Debug)]
pub(crate) struct PartitionRequest {
    pub partition: TopicPartition,
    pub need: Need,
    pub route: Option<Route>,
    pub source: Source,
    pub has_stream: bool,
    pub served: u64,
    pub owes_news: bool,
    pub needs_full_wait: bool,
    pub is_fetched_alone: bool,
    serial: Serial,
}

/// A partition for which an answer has come.
pub(crate) struct Entry<'a> {
    pub partition: &'a TopicPartition,
    pub cursor: &'a mut Cursor,
    pub inbox: &'a mut Inbox,
}

impl PartitionRequest {
    pub fn leader_epoch(&self) -> i32 {
        self.route.map_or(-1, |route| route.leader_epoch)
    }
}

impl State {
    pub fn cursors_at(&self, broker: i32) -> impl Iterator<Item = (&TopicPartition, &Cursor)> {
        let served = self.leaders.get(&broker).into_iter().flatten();
        served.filter_map(|partition| self.cursors.get_key_value(partition))
    }

    pub fn lookups_for(&self, broker: i32, now: Instant) -> Next<Vec<PartitionRequest>> {
        let led = (self.cursors_at(broker))
            .filter(|(_, it)| it.route().is_some_and(|it| it.leader == broker));
        gather(led, now, |need| {
            matches!(need, Need::Lookup(_) | Need::Check(_))
        })
    }

    pub fn fetches_for(
        &self,
        broker: i32,
        now: Instant,
        config: &ConsumerConfig,
    ) -> Next<Vec<PartitionRequest>> {
        let served = self.cursors_at(broker).filter(|(partition, cursor)| {
            cursor
                .route()
                .is_some_and(|it| cursor.source.broker(it.leader) == broker)
                && self.may_fetch(partition, cursor, config)
        });
        gather(served, now, |need| matches!(need, Need::Records(_)))
    }

    pub fn parts_for_coordinator(&self, now: Instant) -> Next<Vec<PartitionRequest>> {
        gather(self.cursors.iter(), now, |need| need == Need::StoredOffset)
    }

    /// Hands `settle` each of `parts` that still stands, with its answer if there is one.
    pub fn settle<T>(
        &mut self,
        parts: &[PartitionRequest],
        answers: impl IntoIterator<Item = (TopicPartition, T)>,
        mut settle: impl FnMut(Entry<'_>, &PartitionRequest, Option<T>),
    ) {
        let mut answers: BTreeMap<_, _> = answers.into_iter().collect();
        for part in parts {
            let partition = &part.partition;
            if let Some(cursor) = self.cursors.get_mut(partition)
                && cursor.serial() == part.serial
                && cursor.due() == Some(part.need)
                && (part.need == Need::StoredOffset || cursor.route() == part.route)
            {
                let inbox = &mut self.inbox;
                let entry = Entry {
                    partition,
                    cursor,
                    inbox,
                };
                settle(entry, part, answers.remove(partition));
            }
        }
    }
}

fn gather<'a>(
    cursors: impl Iterator<Item = (&'a TopicPartition, &'a Cursor)>,
    now: Instant,
    wanted: fn(Need) -> bool,
) -> Next<Vec<PartitionRequest>> {
    let (mut parts, mut soonest) = (Vec::new(), None);
    for (partition, cursor) in cursors.filter(|(_, cursor)| cursor.due().is_some_and(wanted)) {
        match cursor.need(now) {
            Next::Later(time) => soonest = soonest.into_iter().chain(time).min(),
            Next::Now(need) => parts.push(PartitionRequest {
                partition: partition.clone(),
                need,
                route: cursor.route(),
                source: cursor.source,
                has_stream: cursor.stream.is_some(),
                served: cursor.served,
                owes_news: cursor.owes_news(),
                needs_full_wait: cursor.needs_full_wait,
                is_fetched_alone: cursor.is_fetched_alone,
                serial: cursor.serial(),
            }),
        }
    }
    if parts.is_empty() {
        Next::Later(soonest)
    } else {
        Next::Now(parts)
    }
}

impl Entry<'_> {
    pub fn push(&mut self, item: Item) {
        self.inbox.push(self.partition, self.cursor, item);
    }

    /// Stops the partition. The application gets its earlier records, and then `error`.
    pub fn halt(&mut self, error: ConsumeError) {
        self.reset(error, None);
    }

    /// Like `halt`, but reading then goes on at `to`, if there is such a place.
    pub fn reset(&mut self, error: ConsumeError, to: Option<Start>) {
        self.cursor.halt();
        self.push(Item::reset(error, to));
    }

    /// Asks again after a pause. No `code` means that the reply left the partition out.
    pub fn retry(&mut self, code: Option<ResponseError>, now: Instant, config: &Config) {
        let pause = self.cursor.retries.pause(config, COMMON_SEED);
        self.cursor.rest(now, pause);
        match code {
            Some(ResponseError::UnknownTopicId | ResponseError::InconsistentTopicId) => {
                self.cursor.id_check = IdCheck::Refused
            }
            _ => self.cursor.id_check.expire(),
        }
        let partition = self.partition.clone();
        let error = match code {
            Some(code) => ConsumeError::Partition { partition, code },
            None => ConsumeError::Unanswered { partition },
        };
        match code {
            // The broker has logged an exception, and the next request may well succeed.
            Some(ResponseError::UnknownServerError) => self.inbox.delay(error),
            Some(code) if !code.is_retriable() => self.inbox.fail(error),
            _ if self.cursor.retries.failures() > QUIET_FAILURES => self.inbox.delay(error),
            _ => {}
        }
    }
}
