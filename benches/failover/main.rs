//! How long each way of dialling takes to get past dead addresses, and past faults after connecting.
//!
//! `cargo bench --bench failover -- --help` lists the options.

mod scenario;

use std::error::Error;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use clap::{Parser, ValueEnum};
use parking_lot::Mutex;
use redial::Config;
use redial::testkit::{Behavior, Network};
use serde::Serialize;

use scenario::{DEAD, FAULTS, Scenario, Trial, World};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Trials mostly wait. Starting them this far apart keeps their bursts of work from colliding.
const SPACING: Duration = Duration::from_millis(20);

/// Compares the ways of dialling on the test kit. Needs no root and no Kafka
#[derive(Parser, Serialize)]
struct Options {
    /// Run only the scenarios whose name contains one of these, such as `mute` or `ip-dies`
    scenarios: Vec<String>,
    /// How many dead addresses come before the live one
    #[arg(long, value_delimiter = ',', default_value = "0,1,2,3,4,5,6,7,8")]
    dead: Vec<usize>,
    /// The ways of dialling
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "default,sequential,staggered"
    )]
    modes: Vec<Mode>,
    /// Set a client property, over the mode's own
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    #[serde(skip)]
    properties: Vec<String>,
    /// Trials of each scenario in each mode
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Seconds after which a trial has failed
    #[arg(long, default_value_t = 100)]
    limit: u64,
    /// Trials under way at once; each takes up to about 40 file descriptors
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Use virtual time and a 2 ms round trip in memory, not loopback sockets. Works off Linux
    #[arg(long)]
    simulate: bool,
    /// Where to write the results
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/failover.json"))]
    #[serde(skip)]
    json: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    #[serde(skip)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// client.dns.lookup=default
    Default,
    /// use_all_dns_ips with dial.stagger.ms=off
    Sequential,
    /// use_all_dns_ips: what redial does unless told otherwise
    Staggered,
}

struct Row {
    scenario: String,
    play: Scenario,
    mode: Mode,
    trials: Mutex<Vec<Trial>>,
}

#[derive(Serialize)]
struct Summary<'a> {
    scenario: &'a str,
    mode: Mode,
    success_rate: f64,
    /// Of the trials that succeeded, by nearest rank.
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    /// The mean number that the addresses accepted during a trial.
    connections: f64,
}

impl Row {
    fn summary(&self) -> Summary<'_> {
        let trials = self.trials.lock();
        let mut times: Vec<_> = trials.iter().filter_map(|trial| trial.elapsed).collect();
        times.sort();
        let percentile = |percent: usize| {
            let rank = (times.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(times[rank].as_micros() as f64 / 1000.0)
        };
        let per_trial = |count: usize| count as f64 / trials.len() as f64;
        Summary {
            scenario: &self.scenario,
            mode: self.mode,
            success_rate: per_trial(times.len()),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            connections: per_trial(trials.iter().map(|trial| trial.connections).sum()),
        }
    }
}

impl Options {
    fn config(&self, mode: Mode) -> Result<Config> {
        let config = Config::default().with("linger.ms", "0")?;
        let mut config = match mode {
            Mode::Default => config.with("client.dns.lookup", "default")?,
            Mode::Sequential => config.with("dial.stagger.ms", "off")?,
            Mode::Staggered => config,
        };
        for property in &self.properties {
            let (name, value) = property.split_once('=').ok_or("-X: expected KEY=VALUE")?;
            config = config.with(name, value)?;
        }
        Ok(config)
    }

    fn rows(&self) -> Vec<Row> {
        let healthy = self
            .dead
            .contains(&0)
            .then(|| ("healthy".to_owned(), Scenario::Connect(Behavior::Live, 0)));
        let dead = DEAD.iter().flat_map(|(name, behavior)| {
            let counts = self.dead.iter().filter(|count| **count > 0);
            counts.map(move |count| {
                (
                    format!("{name}-x{count}"),
                    Scenario::Connect(*behavior, *count),
                )
            })
        });
        let faults = FAULTS.map(|(name, scenario)| (name.to_owned(), scenario));
        let is_chosen = |name: &str| {
            self.scenarios.is_empty() || self.scenarios.iter().any(|part| name.contains(part))
        };
        let scenarios = healthy
            .into_iter()
            .chain(dead)
            .chain(faults)
            .filter(|(name, _)| is_chosen(name));
        let rows = scenarios.flat_map(|(name, play)| {
            self.modes.iter().map(move |&mode| Row {
                scenario: name.clone(),
                play,
                mode,
                trials: Mutex::default(),
            })
        });
        rows.collect()
    }

    fn run_trial(&self, row: &Row, seed: u64) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(self.simulate)
            .build()?;
        let limit = Duration::from_secs(self.limit);
        let trial = runtime.block_on(async {
            let network = if self.simulate {
                Network::seeded(seed)
            } else {
                Network::loopback()?
            };
            World::new(network, self.config(row.mode)?, row.play)?
                .play(row.play, limit)
                .await
        })?;
        row.trials.lock().push(trial);
        Ok(())
    }

    fn run_all(&self, rows: &[Row]) -> Result<()> {
        let total = rows.len() * self.runs as usize;
        let plan = (0..self.runs).flat_map(|seed| rows.iter().map(move |row| (row, seed)));
        let plan = Mutex::new(plan.enumerate());
        let next = || {
            let mut plan = plan.lock();
            let (index, trial) = plan.next()?;
            show_progress(index + 1, total);
            if !self.simulate {
                thread::sleep(SPACING);
            }
            Some(trial)
        };
        let work =
            || std::iter::from_fn(next).try_for_each(|(row, seed)| self.run_trial(row, seed));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..self.jobs).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().map_err(|_| "a trial panicked")?)
        })
    }
}

fn show_progress(started: usize, total: usize) {
    if io::stderr().is_terminal() {
        eprint!(
            "\rtrial {started} of {total}{}",
            if started == total { "\n" } else { "" }
        );
    } else if started.is_multiple_of(total.div_ceil(10)) {
        eprintln!("trial {started} of {total}");
    }
}

fn print_table(summaries: &[Summary<'_>]) {
    println!("scenario          mode        success     p50 ms     p99 ms  connections");
    let time = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.1}"));
    for row in summaries {
        let mode = format!("{:?}", row.mode).to_lowercase();
        let (percent, p50, p99) = (row.success_rate * 100.0, time(row.p50_ms), time(row.p99_ms));
        println!(
            "{:<18}{mode:<12}{percent:>6.0}%{p50:>11}{p99:>11}{:>13.1}",
            row.scenario, row.connections
        );
    }
}

fn run(options: &Options) -> Result<()> {
    let rows = options.rows();
    if rows.is_empty() {
        let names: Vec<_> = DEAD
            .map(|(name, _)| name)
            .into_iter()
            .chain(FAULTS.map(|(name, _)| name))
            .collect();
        return Err(format!(
            "no scenario matches; there are healthy, {}",
            names.join(", ")
        )
        .into());
    }
    options.run_all(&rows)?;
    let summaries: Vec<_> = rows.iter().map(Row::summary).collect();
    print_table(&summaries);
    let report = serde_json::json!({ "options": options, "results": summaries });
    let path = options.json.display();
    fs::write(&options.json, format!("{report:#}\n"))
        .map_err(|error| format!("{path}: {error}"))?;
    eprintln!("wrote {path}");
    Ok(())
}

fn main() {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
