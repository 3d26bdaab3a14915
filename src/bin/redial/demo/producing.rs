//! The later acts: the path fails under a running producer.

use std::time::Duration;

use anstyle::Style;
use redial::Client;
use redial::cluster::Purpose;
use redial::producer::{ProduceError, Producer, Record};
use redial::testkit::{Address, Behavior, Cluster};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

use super::{Cell, Contrast, LIVENESS, LOOKUP, network, row};
use crate::Failure;
use crate::output::{GREEN, RED};

const TOPIC: &str = "orders";
const RECORDS: usize = 400;
const PACE: Duration = Duration::from_millis(5);
const DIES_AFTER: usize = 100;

pub const ACTS: [Act; 2] = [
    Act {
        number: 2,
        trouble: "the address in use drops every packet",
        fault: |address| address.set(Behavior::BlackHoled),
        addresses: 2,
        contrast: LOOKUP,
    },
    Act {
        number: 3,
        trouble: "the connection hangs in a balancer",
        fault: Address::freeze_flows,
        addresses: 1,
        contrast: LIVENESS,
    },
];

#[derive(Clone, Copy)]
pub struct Act {
    number: u8,
    trouble: &'static str,
    fault: fn(&Address),
    addresses: usize,
    contrast: Contrast,
}

struct Run {
    act: Act,
    cluster: Cluster,
    addresses: Vec<Address>,
    client: Client,
    acknowledged: Vec<Instant>,
}

impl Act {
    pub async fn show(self) -> Result<(), Failure> {
        self.contrast.title(&format!(
            "{}. Producing {RECORDS} records; after {DIES_AFTER}, {}",
            self.number, self.trouble
        ))?;
        let (mut without, mut with) = (Run::new(self, 0)?, Run::new(self, 1)?);
        // The first would wait out a timeout, so the act ends when the second is done.
        let baseline = async {
            let _ = without.produce().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = with.produce() => result?,
            () = baseline => {}
        }
        let runs = [without, with];
        row("acknowledged", runs.each_ref().map(Run::count))?;
        row("longest pause", runs.each_ref().map(Run::pause))?;
        row("in the broker's log", runs.each_ref().map(Run::log))?;
        if runs[1].stored() != Some(RECORDS) {
            return Err(Failure::failed("each record should have been stored once"));
        }
        Ok(())
    }
}

impl Run {
    fn new(act: Act, side: usize) -> Result<Self, Failure> {
        let network = network();
        let cluster = network.cluster(1);
        cluster.create_topic(TOPIC, 1);
        let broker = cluster.broker(1);
        let addresses = (0..act.addresses).map(|_| network.address(&broker, Behavior::Live));
        let addresses = Vec::from_iter(addresses);
        network
            .dns()
            .set(&broker.host(), addresses.iter().map(Address::ip));
        network.dns().alias(super::HOST, &broker.host());
        let client = network
            .client(act.contrast.config(&cluster, side)?)
            .build()?;
        Ok(Self {
            act,
            cluster,
            addresses,
            client,
            acknowledged: Vec::new(),
        })
    }

    async fn produce(&mut self) -> Result<(), Failure> {
        let producer = Producer::new(&self.client);
        let (queued, mut deliveries) = mpsc::channel(RECORDS);
        let send = async move {
            let mut pace = interval(PACE);
            for number in 0..RECORDS {
                pace.tick().await;
                let delivery = producer
                    .send(Record::to(TOPIC).value(&number.to_string()))
                    .await?;
                let _ = queued.send(delivery).await;
            }
            producer.flush().await;
            Ok(())
        };
        let confirm = async {
            for count in 1..=RECORDS {
                let Some(delivery) = deliveries.recv().await else {
                    break;
                };
                delivery.await?;
                self.acknowledged.push(Instant::now());
                if count == DIES_AFTER {
                    self.strike_address_in_use();
                }
            }
            Ok(())
        };
        let result: Result<_, ProduceError> = tokio::try_join!(biased; send, confirm);
        result.map(drop).map_err(Failure::failed)
    }

    fn strike_address_in_use(&self) {
        let connections = self.client.snapshot().connections;
        let producing = connections
            .iter()
            .find(|connection| connection.purpose == Purpose::Produce);
        let in_use = producing.map(|connection| connection.peer.address);
        for address in self
            .addresses
            .iter()
            .filter(|address| Some(address.socket_addr()) == in_use)
        {
            (self.act.fault)(address);
        }
    }

    fn is_done(&self) -> bool {
        self.acknowledged.len() == RECORDS
    }

    fn style(&self) -> Style {
        if self.is_done() { GREEN } else { RED }
    }

    fn count(&self) -> Cell {
        (
            self.style(),
            format!("{} of {RECORDS}", self.acknowledged.len()),
        )
    }

    fn pause(&self) -> Cell {
        let text = if self.is_done() {
            let longest = self
                .acknowledged
                .windows(2)
                .map(|pair| pair[1] - pair[0])
                .max();
            format!("{} ms", longest.unwrap_or_default().as_millis())
        } else {
            let waited = self.acknowledged.last().map(Instant::elapsed);
            format!("{} ms and counting", waited.unwrap_or_default().as_millis())
        };
        (self.style(), text)
    }

    /// How many records the broker holds, if they count up from 0 with no gap or repeat.
    fn stored(&self) -> Option<usize> {
        let values = self.cluster.values(TOPIC, 0);
        let in_order = values
            .iter()
            .enumerate()
            .all(|(number, value)| *value == number.to_string());
        in_order.then_some(values.len())
    }

    fn log(&self) -> Cell {
        match self.stored() {
            Some(RECORDS) => (GREEN, "each once, in order".into()),
            Some(count) => (RED, format!("only the first {count}")),
            None => (RED, "a gap or a repeat".into()),
        }
    }
}
