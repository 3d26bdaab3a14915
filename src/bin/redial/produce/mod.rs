//! `redial produce`: a record for each line of stdin, or for each file.

mod input;
mod shape;
mod tally;
mod transaction;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::future::poll_fn;
use std::io::{self, IsTerminal};
use std::panic;
use std::path::PathBuf;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use redial::config::{Compression, Role};
use redial::producer::{Delivery, ProduceError, ProduceErrorKind, Producer, Record, Transaction};
use redial::{Client, Printable};
use tokio::runtime::{self, Runtime};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::input::{Filled, Input};
use self::shape::Shape;
use self::tally::Tally;
use crate::interrupts::Interrupts;
use crate::{Failure, Options, escapes, json, output, stdio};

/// The most lines that wait for a result. Each takes memory that `buffer.memory` doesn't count.
const MAX_WAITING: usize = 100_000;
/// The most results that are taken before the report is written.
const MAX_RESULTS_AT_ONCE: usize = 8192;
/// One thread reads the input, and can't keep more than this many compressing.
const MAX_WORKERS: usize = 8;
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

/// Send each line of stdin, or each file, as a record
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | redial produce -b localhost -t greetings
  redial produce -F client.properties -t orders -K : --report < orders.txt
  redial produce -b localhost -t logs -z lz4 -H host=web-1 < app.log
  redial produce -b localhost -t images -k logo logo.png
  redial consume -b old -t orders -e --json | redial produce -b new -t orders --input json")]
pub struct Args {
    /// The topic to write to
    #[arg(short, long)]
    topic: String,

    /// Send each of these files as one record, and leave stdin alone
    #[arg(id = "paths", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Send each line of the one FILE as a record
    #[arg(short, long, requires = "paths")]
    lines: bool,

    /// What a line is
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    input: InputFormat,

    /// Write to this partition, whatever the key; -1 is any
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(-1..), allow_negative_numbers = true)]
    partition: Option<i32>,

    /// With --input json, write each record to the partition that its line names
    #[arg(long, conflicts_with = "partition")]
    keep_partitions: bool,

    /// Take what comes before the first SEP as the key; \t stands for a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = escapes::key_separator)]
    key_separator: Option<Bytes>,

    /// The key of each record that has none of its own
    #[arg(short, long, allow_hyphen_values = true)]
    key: Option<OsString>,

    /// Add a header, whose value is null if there is no =; repeatable
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE")]
    headers: Vec<OsString>,

    /// End a line at SEP and not at a newline, and pass over empty ones
    #[arg(short = 'D', long, value_name = "SEP", value_parser = escapes::separator, allow_hyphen_values = true)]
    delimiter: Option<Bytes>,

    /// Send an empty key or value as null
    #[arg(short = 'Z', long)]
    nulls: bool,

    /// Compress with gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC")]
    compression: Option<String>,

    /// Stop after this many records
    #[arg(short, long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Print each record's result as a line of JSON, in input order; --json does the same
    #[arg(long)]
    report: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum InputFormat {
    /// A value, or with -K a key and a value
    Text,
    /// A record as `consume --json` writes it
    Json,
}

impl Args {
    /// Whether each file is one record.
    fn sends_files(&self) -> bool {
        !self.files.is_empty() && !self.lines && self.input == InputFormat::Text
    }

    fn check(&self) -> Result<(), Failure> {
        let (is_json, has_keys) = (
            self.input == InputFormat::Json,
            self.key_separator.is_some(),
        );
        Err(Failure::usage(if is_json && (has_keys || self.nulls) {
            "-K and -Z are for text; JSON has its own keys and nulls"
        } else if self.keep_partitions && !is_json {
            "--keep-partitions needs --input json"
        } else if self.sends_files() && (has_keys || self.delimiter.is_some()) {
            "a FILE is one record; add -l to split it with -K or -D"
        } else if !self.sends_files() && self.files.len() > 1 {
            "lines come from one FILE; for more, pipe them in with cat"
        } else {
            return Ok(());
        }))
    }

    fn open(&self, max_line: usize) -> Input {
        let readers = match &self.files[..] {
            [] => vec![stdio::stdin()],
            files => files.iter().cloned().map(stdio::file).collect(),
        };
        let delimiter = self.delimiter.as_deref().unwrap_or(b"\n");
        Input::new(
            readers,
            (!self.sends_files()).then_some(delimiter),
            max_line,
        )
    }
}

pub async fn run(mut args: Args, options: &Options) -> Result<(), Failure> {
    args.check()?;
    args.key_separator
        .iter()
        .for_each(escapes::check_key_separator);
    args.report |= options.json;
    let codec = (args.compression.as_deref()).map(|codec| ("-z", "compression.type", codec));
    let config = options.config_for(Some(Role::Producer), codec, |config| {
        let checked = match config.producer.transactional_id {
            Some(_) => config.producer.check_transactions(),
            None => config.producer.check_send(),
        };
        Ok(checked?)
    })?;
    let task = {
        let _entered = runtime_for(config.producer.compression_type)?.map(Runtime::enter);
        let client = Client::new(config)?;
        let interrupts = Interrupts::new()?;
        if args.files.is_empty() && io::stdin().is_terminal() {
            output::note("Each line is a record. Ctrl-D ends.");
        }
        // Tokio makes a system call before it wakes the main future, but none before it wakes a task.
        match client.config().producer.transactional_id {
            Some(_) => tokio::spawn(transaction::run(client, args, interrupts)),
            None => tokio::spawn(supervise(client, args, interrupts)),
        }
    };
    task.await
        .unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

/// Only compression has a use for more threads. Their runtime lasts as long as the process.
fn runtime_for(codec: Compression) -> io::Result<Option<&'static Runtime>> {
    if codec == Compression::None {
        return Ok(None);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_WORKERS))
        .enable_all()
        .build()?;
    Ok(Some(Box::leak(Box::new(runtime))))
}

async fn supervise(client: Client, args: Args, mut interrupts: Interrupts) -> Result<(), Failure> {
    let producer = Producer::new(&client);
    let mut pump = Pump::new(&client, Sink::Producer(&producer), args);
    let mut result = pump.run_until(interrupts.next()).await;
    if result.is_none() {
        pump.stop_reading();
        result = pump.run_until(interrupts.next()).await;
    }
    if result.is_some() {
        producer.close().await;
    }
    let abandoned = (pump.waiting.iter()).filter(|it| !matches!(it, Waiting::Skipped));
    let conclusion = pump.tally.conclude(abandoned.count());
    match (result, conclusion) {
        (Some(Err(failure)), Err(Failure::Failed(count))) => {
            output::error(count);
            Err(failure)
        }
        (Some(Err(failure)), _) => Err(failure),
        (_, conclusion) => conclusion,
    }
}

/// A line that the report has not reached yet.
enum Waiting {
    Queued(Delivery),
    Refused(ProduceError),
    TooLong,
    /// It can't be read, for this reason.
    Bad(Box<str>),
    /// It is no record, but it has a number.
    Skipped,
}

#[derive(Clone, Copy)]
enum Sink<'a> {
    Producer(&'a Producer),
    Transaction(&'a Transaction<'a>),
}

impl Sink<'_> {
    #[inline]
    fn try_send(self, record: Record<'_>) -> Result<Delivery, ProduceError> {
        match self {
            Self::Producer(producer) => producer.try_send(record),
            Self::Transaction(transaction) => {
                transaction.try_send(record).map_err(|it| it.into_cause())
            }
        }
    }

    /// Starting a flush is enough: the results are awaited one by one.
    fn hurry(self) {
        match self {
            Self::Producer(producer) => _ = producer.flush().now_or_never(),
            Self::Transaction(transaction) => _ = transaction.flush().now_or_never(),
        }
    }
}

/// Moves lines from the input to the producer, and their results to the tally.
struct Pump<'a> {
    shape: Shape,
    /// The complaint about a line that is too long.
    too_long: String,
    /// What the lines come from. `None` if each is a file.
    source: Option<String>,
    records_left: u64,
    is_first_line: bool,
    sink: Sink<'a>,
    input: Option<Input>,
    failure: Option<Failure>,
    waiting: VecDeque<Waiting>,
    tally: Tally,
}

impl<'a> Pump<'a> {
    fn new(client: &Client, sink: Sink<'a>, args: Args) -> Self {
        let config = &client.config().producer;
        let (setting, limit) = std::cmp::min_by_key(
            ("max.request.size", config.max_request_size),
            ("buffer.memory", config.buffer_memory),
            |(_, limit)| *limit,
        );
        let (what, growth) = match args.input {
            InputFormat::Json => ("the line holds more", json::MAX_GROWTH),
            InputFormat::Text if args.sends_files() => ("the file is longer", 1),
            InputFormat::Text => ("the line is longer", 1),
        };
        let names = args
            .files
            .iter()
            .map(|it| Printable(it.display()).to_string());
        let (source, files) = match Vec::from_iter(names) {
            names if args.sends_files() => (None, names),
            mut names => (names.pop().or(Some("stdin".into())), names),
        };
        Self {
            too_long: format!("{what} than {setting}, which is {limit}"),
            source,
            records_left: args.count.unwrap_or(u64::MAX),
            is_first_line: true,
            sink,
            input: Some(args.open(limit.saturating_mul(growth))),
            failure: None,
            waiting: VecDeque::new(),
            tally: Tally::new(args.report, files),
            shape: Shape::new(args),
        }
    }

    /// Gives `None` if `interrupt` comes before every line has its result.
    async fn run_until(&mut self, interrupt: impl Future) -> Option<Result<(), Failure>> {
        tokio::select! {
            biased;
            _ = interrupt => None,
            result = self.run() => Some(result),
        }
    }

    /// Cancel-safe.
    async fn run(&mut self) -> Result<(), Failure> {
        let mut progress = interval_at(Instant::now() + PROGRESS_PERIOD, PROGRESS_PERIOD);
        progress.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut had_input = false;
        loop {
            self.tally.flush_report().await;
            let has_lines = self.input.as_ref().is_some_and(Input::has_lines);
            if self.tally.is_unread() && self.waiting.is_empty() && !has_lines {
                self.leave_input().await;
            }
            // One failure ends a transaction.
            let is_over = matches!(self.sink, Sink::Transaction(_)) && self.tally.has_failures();
            if is_over && self.input.is_some() {
                self.end_input(None);
            }
            if self.input.is_none() && self.waiting.is_empty() {
                return self.failure.take().map_or(Ok(()), Err);
            }
            // The producer may share this thread, and should send before more is read.
            if had_input {
                tokio::task::yield_now().await;
            }
            let has_read = tokio::select! {
                biased;
                _ = progress.tick(), if self.tally.shows_progress() => {
                    self.tally.show_progress(self.waiting.len());
                    false
                }
                has_read = poll_fn(|cx| self.poll(cx)) => has_read,
            };
            had_input = has_read || self.input.as_ref().is_some_and(Input::has_lines);
            self.queue_lines();
        }
    }

    /// Lines that have been read are still sent.
    fn stop_reading(&mut self) {
        if let Some(input) = &mut self.input {
            input.close();
        }
        self.tally.erase_progress();
        output::note("Finishing the queued records. Interrupt again to abandon them.");
    }

    /// Ends with the reader of the report, and says so if there was more to send.
    async fn leave_input(&mut self) {
        let Some(mut input) = self.input.take() else {
            return;
        };
        // The reactor has to run once before a pipe shows what it holds.
        tokio::task::yield_now().await;
        let mut next = || poll_fn(|cx| input.poll_fill(cx)).now_or_never();
        if matches!(next(), Some(Ok(Filled::More | Filled::TooLong))) {
            let line = self.tally.next_line();
            output::warn(format_args!(
                "stdout was closed, so the input from {line} on was not sent"
            ));
        }
    }

    fn end_input(&mut self, failure: Option<Failure>) {
        (self.input, self.failure) = (None, failure);
        self.sink.hurry();
    }

    /// Takes in results and input, and says whether there was input.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        match (self.poll_results(cx), self.poll_input(cx)) {
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            (_, input) => Poll::Ready(input.is_ready()),
        }
    }

    fn poll_results(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for taken in 0..MAX_RESULTS_AT_ONCE {
            let stop = if taken == 0 {
                Poll::Pending
            } else {
                Poll::Ready(())
            };
            match self.waiting.front_mut() {
                None => return stop,
                Some(Waiting::Queued(delivery)) => match delivery.poll_unpin(cx) {
                    Poll::Ready(result) => self.tally.add(result),
                    Poll::Pending => return stop,
                },
                Some(Waiting::Refused(error)) => self.tally.add(Err(error.clone())),
                Some(Waiting::TooLong) => self.tally.add_overlong_line(&self.too_long),
                Some(Waiting::Bad(reason)) => self.tally.add_bad_line(reason),
                Some(Waiting::Skipped) => self.tally.skip_line(),
            }
            self.waiting.pop_front();
        }
        Poll::Ready(())
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let has_room = |input: &&mut Input| !input.has_lines() && self.waiting.len() < MAX_WAITING;
        let is_wanted = |input: &&mut Input| has_room(input) && !self.tally.is_unread();
        let Some(input) = self.input.as_mut().filter(is_wanted) else {
            return Poll::Pending;
        };
        match ready!(input.poll_fill(cx)) {
            Ok(Filled::More) => {}
            Ok(Filled::TooLong) => self.waiting.push_back(Waiting::TooLong),
            Ok(Filled::End) => self.end_input(None),
            Err(error) => match &self.source {
                Some(name) => {
                    self.end_input(Some(Failure::failed(format!("can't read {name}: {error}"))))
                }
                None => self
                    .waiting
                    .push_back(Waiting::Bad(error.to_string().into())),
            },
        }
        Poll::Ready(())
    }

    /// Stdin can wait for as long as it takes, so a full buffer fails no line.
    fn queue_lines(&mut self) {
        while self.waiting.len() < MAX_WAITING
            && let Some(input) = &mut self.input
            && let Some(line) = input.line()
        {
            if self.shape.skips(line) {
                self.waiting.push_back(Waiting::Skipped);
                input.pass();
                continue;
            }
            if std::mem::take(&mut self.is_first_line)
                && !self.shape.is_json()
                && json::looks_like_a_line(line)
            {
                output::warn(
                    "the input is from `consume --json`; without --input json, each whole line becomes a value",
                );
            }
            let waiting = match self.shape.with_record(line, |it| self.sink.try_send(it)) {
                Ok(Ok(delivery)) => Waiting::Queued(delivery),
                Ok(Err(error)) => match error.kind() {
                    ProduceErrorKind::BufferFull => return,
                    ProduceErrorKind::Invalid => {
                        return self.end_input(Some(Failure::usage(error)));
                    }
                    _ => Waiting::Refused(error),
                },
                Err(reason) => Waiting::Bad(reason.into()),
            };
            self.waiting.push_back(waiting);
            input.pass();
            self.records_left -= 1;
            if self.records_left == 0 {
                self.end_input(None);
            }
        }
    }
}
