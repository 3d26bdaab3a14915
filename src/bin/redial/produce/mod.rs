//! `redial produce`: a record for each line of stdin.

mod input;
mod tally;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IsTerminal};
use std::panic;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use memchr::memmem;
use redial::Client;
use redial::config::Role;
use redial::producer::{Delivery, ProduceError, ProduceErrorKind, Producer, Record};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::input::{Filled, Input};
use self::tally::Tally;
use crate::interrupts::Interrupts;
use crate::options::separator;
use crate::{Failure, Options, output, stdio};

/// The most lines that wait for a result. Each takes memory that `buffer.memory` doesn't count.
const MAX_WAITING: usize = 100_000;
/// The most results that are taken before the report is written.
const MAX_RESULTS_AT_ONCE: usize = 8192;
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

/// Send each line of stdin as a record
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | redial produce -b localhost -t greetings
  redial produce -F client.properties -t orders -K : --report < orders.txt
  redial produce -b localhost -t logs -X compression.type=lz4 < app.log")]
pub struct Args {
    /// The topic to write to
    #[arg(short, long)]
    topic: String,

    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Take what comes before the first SEP as the key; \t stands for a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = separator)]
    key_separator: Option<String>,

    /// Print each record's result as a line of JSON, in input order; --json does the same
    #[arg(long)]
    report: bool,
}

pub async fn run(mut args: Args, options: &Options) -> Result<(), Failure> {
    args.report |= options.json;
    let config = options.config_for(Some(Role::Producer), [], |config| {
        Ok(config.producer.check_send()?)
    })?;
    let client = Client::new(config)?;
    let interrupts = Interrupts::new()?;
    let pump = Pump::new(&client, args);
    if io::stdin().is_terminal() {
        output::note("Each line is a record. Ctrl-D ends.");
    }
    // Tokio makes a system call before it wakes the main future, but none before it wakes a task.
    let task = tokio::spawn(supervise(pump, interrupts));
    task.await
        .unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

async fn supervise(mut pump: Pump, mut interrupts: Interrupts) -> Result<(), Failure> {
    let mut result = pump.run_until(interrupts.next()).await;
    if result.is_none() {
        pump.stop_reading();
        result = pump.run_until(interrupts.next()).await;
    }
    if result.is_some() {
        pump.producer.close().await;
    }
    let conclusion = pump.tally.conclude(pump.waiting.len());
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
}

/// Moves lines from stdin to the producer, and their results to the tally.
struct Pump {
    args: Args,
    separator: Option<memmem::Finder<'static>>,
    /// The setting that limits a line, and its value.
    line_limit: (&'static str, usize),
    producer: Producer,
    input: Option<Input>,
    failure: Option<Failure>,
    waiting: VecDeque<Waiting>,
    tally: Tally,
}

impl Pump {
    fn new(client: &Client, args: Args) -> Self {
        let config = &client.config().producer;
        let line_limit = std::cmp::min_by_key(
            ("max.request.size", config.max_request_size),
            ("buffer.memory", config.buffer_memory),
            |(_, limit)| *limit,
        );
        let finder = |text: &String| memmem::Finder::new(text).into_owned();
        Self {
            separator: args.key_separator.as_ref().map(finder),
            line_limit,
            producer: Producer::new(client),
            input: Some(Input::new(stdio::stdin(), line_limit.1)),
            failure: None,
            waiting: VecDeque::new(),
            tally: Tally::new(args.report),
            args,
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
            if self.input.is_none() && self.waiting.is_empty() {
                return self.failure.take().map_or(Ok(()), Err);
            }
            // The producer shares this thread, and should send before more is read.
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
            let line = self.tally.total() + 1;
            output::warn(format_args!(
                "stdout was closed, so the input from line {line} on was not sent"
            ));
        }
    }

    fn end_input(&mut self, failure: Option<Failure>) {
        (self.input, self.failure) = (None, failure);
        // Starting a flush is enough: the results are awaited one by one.
        self.producer.flush().now_or_never();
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
                Some(Waiting::TooLong) => {
                    self.tally
                        .add_overlong_line(self.line_limit.0, self.line_limit.1);
                }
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
            Err(error) => {
                self.end_input(Some(Failure::failed(format!("can't read stdin: {error}"))));
            }
        }
        Poll::Ready(())
    }

    /// Stdin can wait for as long as it takes, so a full buffer fails no line.
    fn queue_lines(&mut self) {
        while self.waiting.len() < MAX_WAITING
            && let Some(input) = &mut self.input
            && let Some(line) = input.line()
        {
            let record = record(&self.args, self.separator.as_ref(), line);
            let waiting = match self.producer.try_send(record) {
                Ok(delivery) => Waiting::Queued(delivery),
                Err(error) => match error.kind() {
                    ProduceErrorKind::BufferFull => return,
                    ProduceErrorKind::Invalid => {
                        return self.end_input(Some(Failure::usage(error)));
                    }
                    _ => Waiting::Refused(error),
                },
            };
            self.waiting.push_back(waiting);
            input.pass(line.len());
        }
    }
}

#[inline]
fn record<'a>(args: &'a Args, separator: Option<&memmem::Finder>, line: &'a [u8]) -> Record<'a> {
    let mut record = Record::to(&args.topic).value(line);
    if let Some(separator) = separator
        && let Some(start) = separator.find(line)
    {
        record = record
            .key(&line[..start])
            .value(&line[start + separator.needle().len()..]);
    }
    args.partition
        .map_or(record, |partition| record.partition(partition))
}
