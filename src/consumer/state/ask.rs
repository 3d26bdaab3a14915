//! Questions about partitions: which are due, and whether an answer still matters when it comes.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Inbox, Item, Need, Next, Route, Serial, Slot, State};
use crate::Config;
use crate::consumer::{ConsumeError, Start, TopicPartition};

/// A leader change causes a few refusals in a row. More than this many are worth telling.
const QUIET_FAILURES: u32 = 4;
/// Partitions that failed together get the same pause, so that one request retries them all.
const COMMON_SEED: u64 = 0;

/// One partition's part in a request.
#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub partition: TopicPartition,
    pub need: Need,
    pub route: Option<Route>,
    pub served: u64,
    pub owes_news: bool,
    pub needs_full_wait: bool,
    pub is_fetched_alone: bool,
    serial: Serial,
}

/// A partition for which an answer has come.
pub(crate) struct Entry<'a> {
    pub partition: &'a TopicPartition,
    pub slot: &'a mut Slot,
    pub inbox: &'a mut Inbox,
}

impl Ask {
    pub fn leader_epoch(&self) -> i32 {
        self.route.map_or(-1, |route| route.leader_epoch)
    }
}

impl State {
    /// The needs that `wanted` picks among the partitions that `broker` leads.
    pub fn asks_for(&self, broker: i32, now: Instant, wanted: fn(Need) -> bool) -> Next<Vec<Ask>> {
        let led = self.leaders.get(&broker).into_iter().flatten();
        let slots = led.filter_map(|partition| self.slots.get_key_value(partition));
        gather(slots, now, wanted)
    }

    pub fn asks_for_coordinator(&self, now: Instant) -> Next<Vec<Ask>> {
        gather(self.slots.iter(), now, |need| need == Need::StoredOffset)
    }

    /// Hands `settle` each of `asks` that still stands, with its answer if there is one.
    pub fn settle<T>(
        &mut self,
        asks: &[Ask],
        answers: impl IntoIterator<Item = (TopicPartition, T)>,
        mut settle: impl FnMut(Entry<'_>, &Ask, Option<T>),
    ) {
        let mut answers: BTreeMap<_, _> = answers.into_iter().collect();
        for ask in asks {
            let partition = &ask.partition;
            if let Some(slot) = self.slots.get_mut(partition)
                && slot.serial() == ask.serial
                && slot.due() == Some(ask.need)
                && (ask.need == Need::StoredOffset || slot.route() == ask.route)
            {
                let inbox = &mut self.inbox;
                let entry = Entry {
                    partition,
                    slot,
                    inbox,
                };
                settle(entry, ask, answers.remove(partition));
            }
        }
    }
}

fn gather<'a>(
    slots: impl Iterator<Item = (&'a TopicPartition, &'a Slot)>,
    now: Instant,
    wanted: fn(Need) -> bool,
) -> Next<Vec<Ask>> {
    let (mut asks, mut soonest) = (Vec::new(), None);
    for (partition, slot) in slots.filter(|(_, slot)| slot.due().is_some_and(wanted)) {
        match slot.need(now) {
            Next::Later(time) => soonest = soonest.into_iter().chain(time).min(),
            Next::Now(need) => asks.push(Ask {
                partition: partition.clone(),
                need,
                route: slot.route(),
                served: slot.served,
                owes_news: slot.owes_news(),
                needs_full_wait: slot.needs_full_wait,
                is_fetched_alone: slot.is_fetched_alone,
                serial: slot.serial(),
            }),
        }
    }
    if asks.is_empty() {
        Next::Later(soonest)
    } else {
        Next::Now(asks)
    }
}

impl Entry<'_> {
    pub fn push(&mut self, item: Item) {
        self.inbox.push(self.partition, self.slot, item);
    }

    /// Stops the partition. The application gets its earlier records, and then `error`.
    pub fn halt(&mut self, error: ConsumeError) {
        self.reset(error, None);
    }

    /// Like `halt`, but reading then goes on at `to`, if there is such a place.
    pub fn reset(&mut self, error: ConsumeError, to: Option<Start>) {
        self.slot.halt();
        self.push(Item::reset(error, to));
    }

    /// Asks again after a pause. No `code` means that the reply left the partition out.
    pub fn retry(&mut self, code: Option<ResponseError>, now: Instant, config: &Config) {
        let pause = self.slot.retries.pause(config, COMMON_SEED);
        self.slot.rest(now, pause);
        self.slot.id_confirmed = None;
        let partition = self.partition.clone();
        let error = match code {
            Some(code) => ConsumeError::Partition { partition, code },
            None => ConsumeError::Unanswered { partition },
        };
        match code {
            // The broker has logged an exception, and the next request may well succeed.
            Some(ResponseError::UnknownServerError) => self.inbox.delay(error),
            Some(code) if !code.is_retriable() => self.inbox.fail(error),
            _ if self.slot.retries.failures() > QUIET_FAILURES => self.inbox.delay(error),
            _ => {}
        }
    }
}
