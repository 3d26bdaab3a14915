//! The second act: the address in use dies under a running producer.

use std::time::Duration;

use anstyle::Style;
use redial::Client;
use redial::cluster::Purpose;
use redial::config::DnsLookup;
use redial::producer::{ProduceError, Producer, Record};
use redial::testkit::{Address, Behavior, Cluster};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

use super::{Cell, config, network, row, title};
use crate::Failure;
use crate::output::{GREEN, RED};

const TOPIC: &str = "orders";
const RECORDS: usize = 400;
const PACE: Duration = Duration::from_millis(5);
const DIES_AFTER: usize = 100;

struct Run {
    cluster: Cluster,
    addresses: [Address; 2],
    client: Client,
    acknowledged: Vec<Instant>,
}

pub async fn show() -> Result<(), Failure> {
    title(&format!(
        "2. Producing {RECORDS} records; after {DIES_AFTER}, the address in use drops every packet"
    ))?;
    let (mut first_only, mut all) = (
        Run::new(DnsLookup::FirstOnly)?,
        Run::new(DnsLookup::UseAllDnsIps)?,
    );
    // `default` would wait out delivery.timeout.ms, so the act ends when the other mode is done.
    let baseline = async {
        let _ = first_only.produce().await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        result = all.produce() => result?,
        () = baseline => {}
    }
    let runs = [first_only, all];
    row("acknowledged", runs.each_ref().map(Run::count))?;
    row("longest pause", runs.each_ref().map(Run::pause))?;
    row("in the broker's log", runs.each_ref().map(Run::log))?;
    if runs[1].stored() != Some(RECORDS) {
        return Err(Failure::failed(
            "use_all_dns_ips should have stored each record once",
        ));
    }
    Ok(())
}

impl Run {
    fn new(lookup: DnsLookup) -> Result<Self, Failure> {
        let network = network();
        let cluster = network.cluster(1);
        cluster.create_topic(TOPIC, 1);
        let broker = cluster.broker(1);
        let addresses = network.host(&broker.host(), &broker, [Behavior::Live; 2]);
        network.dns().alias(super::HOST, &broker.host());
        let client = network.client(config(&cluster, lookup)).build()?;
        Ok(Self {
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
                    self.kill_address_in_use();
                }
            }
            Ok(())
        };
        let result: Result<_, ProduceError> = tokio::try_join!(biased; send, confirm);
        result.map(drop).map_err(Failure::failed)
    }

    fn kill_address_in_use(&self) {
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
            address.set(Behavior::BlackHoled);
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
