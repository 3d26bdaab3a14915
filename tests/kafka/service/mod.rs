//! A service at the default settings, in what must not alarm it and through an election.
//!
//! What it meets depends on the machine, so `tests/kafka/measure` runs these tests and CI doesn't.

mod calm;
mod election;
mod frozen;
mod lag;

use std::cell::RefCell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redial::consumer::{self, Consumer, Start};
use redial::diagnostics::Event;
use redial::producer::{Producer, Record};
use redial::{Client, Config};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::support::eventually;

const PACE: Duration = Duration::from_millis(10);
const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

/// What a service has seen so far.
#[derive(Default)]
struct Seen {
    /// When each record was acknowledged.
    acknowledged: Vec<Instant>,
    /// When each was read, in each of [`PROTOCOLS`].
    read: [Vec<Instant>; 2],
    rebalances: usize,
    drops: Vec<String>,
    suspicions: usize,
    copies: usize,
}

/// Writes 100 records a second to a topic of one partition, and reads them in a group of each
/// protocol, until `trouble` ends. Each must arrive once and in order.
async fn serve(config: Config, topic: &str, trouble: impl AsyncFnOnce(&RefCell<Seen>)) -> Seen {
    let client = |group: &str, protocol: &str| {
        let config = config.clone().with("group.id", group).unwrap();
        let config = config.with("group.protocol", protocol).unwrap();
        Client::new(config.with("client.id", topic).unwrap()).unwrap()
    };
    let [classic, incremental] = PROTOCOLS.map(|it| client(&format!("{topic}-{it}"), it));
    let seen = RefCell::default();
    let watched = async {
        caught_up(&seen).await;
        seen.replace_with(|seen| Seen {
            acknowledged: seen.acknowledged.clone(),
            read: seen.read.clone(),
            ..Seen::default()
        });
        trouble(&seen).await;
        caught_up(&seen).await;
    };
    tokio::select! {
        () = watched => {}
        () = write(&classic, topic, &seen) => {}
        () = read(&classic, topic, &seen, 0) => {}
        () = read(&incremental, topic, &seen, 1) => {}
        () = watch(&classic, &seen) => {}
        () = watch(&incremental, &seen) => {}
    }
    seen.into_inner()
}

async fn caught_up(seen: &RefCell<Seen>) {
    let goal = seen.borrow().acknowledged.len() + 300;
    let done = async || (seen.borrow().read.iter().all(|it| it.len() > goal)).then_some(());
    eventually("records to flow", done).await;
}

async fn write(client: &Client, topic: &str, seen: &RefCell<Seen>) {
    let (producer, mut pace) = (Producer::new(client), interval(PACE));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut numbers, mut deliveries) = (0_u64.., FuturesOrdered::new());
    loop {
        tokio::select! {
            _ = pace.tick() => {
                let value = format!("{:0>1000}", numbers.next().unwrap());
                deliveries.push_back(producer.try_send(Record::to(topic).value(&value)).unwrap());
            }
            Some(receipt) = deliveries.next() => {
                receipt.unwrap();
                seen.borrow_mut().acknowledged.push(Instant::now());
            }
        }
    }
}

async fn read(client: &Client, topic: &str, seen: &RefCell<Seen>, index: usize) {
    let mut consumer = Consumer::new(client);
    consumer.subscribe([topic], Start::Beginning).unwrap();
    loop {
        let event = consumer.recv_event().await.unwrap();
        let mut seen = seen.borrow_mut();
        match event {
            consumer::Event::Records(batch) => {
                for record in batch {
                    let number = str::from_utf8(record.value().unwrap()).unwrap().parse();
                    assert_eq!(number, Ok(seen.read[index].len()));
                    seen.read[index].push(Instant::now());
                }
            }
            consumer::Event::End { .. } | consumer::Event::Delayed(_) => {}
            _ => seen.rebalances += 1,
        }
    }
}

async fn watch(client: &Client, seen: &RefCell<Seen>) {
    let mut events = client.events();
    while let Some(event) = events.next().await {
        let mut seen = seen.borrow_mut();
        match event {
            Event::FailedOver { .. } | Event::Disconnected(_) | Event::Missed(_) => {
                seen.drops.push(event.to_string());
            }
            Event::Suspect { .. } => seen.suspicions += 1,
            Event::Copied { .. } => seen.copies += 1,
            _ => {}
        }
    }
}
