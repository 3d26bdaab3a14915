//! `redial probe`: one round of connecting, attempt by attempt.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redial::cluster::Metadata;
use redial::diagnostics::{Attempt, Event, Events, Outcome};
use redial::{Client, Error, Printable};
use serde_json::{Value, json};

use crate::output::{self, BOLD, DIM, GREEN, RED};
use crate::{Failure, Options};

/// Connect once, and show each attempt and the brokers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial probe -b kafka.example.com:9092
  redial probe -b kafka.example.com:9092 -X client.dns.lookup=default
  redial probe -F client.properties --json")]
pub struct Args {}

struct Probe {
    elapsed: Duration,
    attempts: Vec<Attempt>,
    result: Result<Arc<Metadata>, Error>,
}

pub async fn run(_: Args, options: &Options) -> Result<(), Failure> {
    let probe = Probe::run(&Client::new(options.config()?)?).await;
    let printed = if options.json {
        output::json(&probe.to_json())
    } else {
        probe.print()
    };
    match probe.result {
        Ok(_) => Ok(printed?),
        Err(error) => Err(error.into()),
    }
}

impl Probe {
    async fn run(client: &Client) -> Self {
        let (began, events) = (Instant::now(), client.events());
        let connect = async {
            let result = client.bootstrap().await;
            (result, began.elapsed())
        };
        let mut attempts = Vec::new();
        let (result, elapsed) = tokio::select! {
            biased;
            never = record_winning_dial(events, &mut attempts) => never,
            done = connect => done,
        };
        if let Some(error) = result
            .as_ref()
            .err()
            .filter(|error| !error.attempts().is_empty())
        {
            attempts = error.attempts().to_vec();
        }
        Self {
            elapsed,
            attempts,
            result: result.map(|()| client.cached_metadata()),
        }
    }

    fn winner(&self) -> Option<&Attempt> {
        self.attempts
            .iter()
            .find(|attempt| attempt.outcome == Outcome::Connected)
    }

    fn to_json(&self) -> Value {
        let metadata = self.result.as_deref().ok();
        let attempts = self.attempts.iter().map(|attempt| {
            json!({
                "host": attempt.endpoint.host,
                "address": attempt.address,
                "outcome": attempt.outcome.as_str(),
                "stage": attempt.stage.as_str(),
                "ms": millis(attempt.elapsed),
                "started_ms": millis(attempt.started),
                "cause": attempt.cause.as_ref().map(ToString::to_string),
            })
        });
        let brokers = metadata.iter().flat_map(|metadata| metadata.brokers()).map(|broker| {
            json!({ "id": broker.id, "host": broker.endpoint.host, "port": broker.endpoint.port })
        });
        json!({
            "ok": self.result.is_ok(),
            "elapsed_ms": millis(self.elapsed),
            "cluster_id": metadata.and_then(|metadata| metadata.cluster_id.as_ref()),
            "connected": self.winner().and_then(|attempt| attempt.address),
            "attempts": Value::from_iter(attempts),
            "brokers": Value::from_iter(brokers),
            "error": self.result.as_ref().err().map(ToString::to_string),
        })
    }

    fn print(&self) -> io::Result<()> {
        let mut out = output::stdout();
        print_timeline(&mut out, &self.attempts)?;
        let Ok(metadata) = &self.result else {
            return Ok(());
        };
        let cluster = Printable(metadata.cluster_id.as_deref().unwrap_or("with no id"));
        writeln!(
            out,
            "\nReached cluster {BOLD}{cluster}{BOLD:#} in {:.1} ms",
            millis(self.elapsed)
        )?;
        for broker in metadata.brokers() {
            let rack = broker
                .rack
                .as_ref()
                .map(|rack| format!("  rack {}", Printable(rack)));
            writeln!(
                out,
                "  broker {:<4} {}{}",
                broker.id,
                broker.endpoint,
                rack.unwrap_or_default()
            )?;
        }
        Ok(())
    }
}

/// Reads events as they come, since a long dial has more of them than a backlog holds.
async fn record_winning_dial<Never>(mut events: Events, record: &mut Vec<Attempt>) -> Never {
    while let Some(event) = events.next().await {
        if let Event::Connected { attempts, .. } = event {
            *record = attempts;
        }
    }
    std::future::pending().await
}

/// Prints a line for each attempt: when it started, where it went, and how it ended.
fn print_timeline(out: &mut impl Write, attempts: &[Attempt]) -> io::Result<()> {
    let address = |attempt: &Attempt| attempt.address.map_or("-".to_owned(), |it| it.to_string());
    let widest = |text: &dyn Fn(&Attempt) -> String| {
        attempts.iter().map(|it| text(it).len()).max().unwrap_or(0)
    };
    let host = |attempt: &Attempt| Printable(&attempt.endpoint.host).to_string();
    let (host_width, address_width) = (widest(&host), widest(&address));
    for attempt in attempts {
        let style = match attempt.outcome {
            Outcome::Connected => GREEN,
            Outcome::Spare => DIM,
            _ => RED,
        };
        write!(
            out,
            "{DIM}{:>8.1} ms{DIM:#}  {:host_width$}  {:address_width$}  {style}{:<10}{style:#} after {:.1} ms",
            millis(attempt.started),
            host(attempt),
            address(attempt),
            attempt.outcome,
            millis(attempt.elapsed),
        )?;
        match &attempt.cause {
            Some(cause) => writeln!(out, " in {}: {cause}", attempt.stage)?,
            None => writeln!(out)?,
        }
    }
    Ok(())
}

/// To the microsecond.
fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
