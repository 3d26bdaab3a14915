//! `redial doctor --watch`.

mod changes;
mod gauges;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use redial::doctor::Doctor;
use tokio::time::MissedTickBehavior;

use crate::interrupts::Interrupts;
use crate::options::{address, seconds};
use crate::{Failure, http, output, stdio};
use changes::State;
use gauges::Gauges;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Check again and again, and print only what changes
    #[arg(long)]
    pub watch: bool,

    /// With --watch, the time from one check to the next
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds, requires = "watch")]
    interval: Duration,

    /// With --watch, serve /metrics, /live and /ready over HTTP
    #[arg(long, value_name = "HOST:PORT", value_parser = address, requires = "watch")]
    metrics: Option<SocketAddr>,
}

pub async fn run(args: Args, doctor: Doctor, as_json: bool) -> Result<(), Failure> {
    let mut interrupts = Interrupts::new()?;
    let mut gauges = None;
    if let Some(address) = args.metrics {
        let gauges = gauges.insert(Arc::new(Gauges::default()));
        let address = http::start(address, Arc::clone(gauges)).await?;
        output::note(format_args!("metrics on {address}"));
    }
    tokio::select! {
        biased;
        () = interrupts.next() => Ok(()),
        () = stdio::stdout_closed(), if gauges.is_none() => Ok(()),
        ended = watch(doctor, args.interval, gauges.as_deref(), as_json) => ended,
    }
}

async fn watch(
    doctor: Doctor,
    interval: Duration,
    gauges: Option<&Gauges>,
    as_json: bool,
) -> Result<(), Failure> {
    let (mut watch, mut known) = (doctor.watch(), None);
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_complaint = String::new();
    loop {
        ticks.tick().await;
        let report = match watch.check().await {
            Ok(report) => report,
            Err(error) if known.is_none() => return Err(error.into()),
            // A store may be half written just now. The time of the last check shows the gap.
            Err(error) => {
                if std::mem::replace(&mut last_complaint, error.to_string()) != last_complaint {
                    output::error(format_args!("no check could be made: {error}"));
                }
                continue;
            }
        };
        last_complaint.clear();
        let (state, now) = (State::of(&report), Timestamp::now());
        let printed = state.print_changes(&known.unwrap_or_default(), now, as_json);
        known = Some(state);
        match gauges {
            // A service goes on whether or not anyone reads its stdout.
            Some(gauges) => gauges.set(&report, now),
            None => printed?,
        }
    }
}
