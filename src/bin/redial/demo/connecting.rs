//! The first act: a name whose first addresses are dead.

use std::time::Duration;

use anstyle::Style;
use redial::Config;
use redial::diagnostics::{Attempt, Event, Outcome};
use redial::testkit::{Address, Behavior, Network};
use tokio::time::Instant;

use super::{Cell, HOST, LOOKUP, row};
use crate::Failure;
use crate::output::{DIM, GREEN, RED};

const RECORDS: [(Behavior, &str); 4] = [
    (Behavior::Refusing, "refuses"),
    (Behavior::BlackHoled, "drops packets"),
    (Behavior::Mute, "says nothing"),
    (Behavior::Live, "works"),
];

struct Run {
    attempts: Vec<Attempt>,
    connected: bool,
    elapsed: Duration,
}

pub async fn show(network: &Network) -> Result<(), Failure> {
    let cluster = network.cluster(1);
    let addresses = network.host(
        HOST,
        &cluster.broker(1),
        RECORDS.map(|(behavior, _)| behavior),
    );
    LOOKUP.title(&format!(
        "1. Connecting to {HOST}, whose first three addresses are dead"
    ))?;
    let runs = [
        Run::connect(network, LOOKUP.config(&cluster, 0)?).await?,
        Run::connect(network, LOOKUP.config(&cluster, 1)?).await?,
    ];
    for (address, (_, what)) in addresses.iter().zip(RECORDS) {
        row(
            &format!("{} {what}", address.ip()),
            runs.each_ref().map(|run| run.at(address)),
        )?;
    }
    row("result", runs.each_ref().map(Run::result))?;
    if !runs[1].connected {
        return Err(Failure::failed(
            "use_all_dns_ips should have connected; run with -vv to see why not",
        ));
    }
    Ok(())
}

impl Run {
    async fn connect(network: &Network, config: Config) -> Result<Self, Failure> {
        let client = network.client(config).build()?;
        let (mut events, start) = (client.events(), Instant::now());
        let result = client.bootstrap().await;
        let elapsed = start.elapsed();
        let attempts = match &result {
            Err(error) => Some(error.attempts().to_vec()),
            Ok(()) => events.drain().find_map(|event| match event {
                Event::Connected { attempts, .. } => Some(attempts),
                _ => None,
            }),
        };
        client.close().await;
        Ok(Self {
            attempts: attempts.unwrap_or_default(),
            connected: result.is_ok(),
            elapsed,
        })
    }

    fn at(&self, address: &Address) -> Cell {
        let address = Some(address.socket_addr());
        let Some(attempt) = self
            .attempts
            .iter()
            .find(|attempt| attempt.address == address)
        else {
            return (DIM, "never tried".into());
        };
        let style = if attempt.outcome == Outcome::Connected {
            GREEN
        } else {
            Style::new()
        };
        (
            style,
            format!(
                "tried at {} ms: {}",
                attempt.started.as_millis(),
                attempt.outcome
            ),
        )
    }

    fn result(&self) -> Cell {
        let (style, verdict) = if self.connected {
            (GREEN, "connected")
        } else {
            (RED, "failed")
        };
        (
            style,
            format!("{verdict} in {} ms", self.elapsed.as_millis()),
        )
    }
}
