//! `redial consume`: a topic's records, one to a line.

mod format;
mod lines;
mod progress;
mod range;
mod session;
mod topics;

use bytes::Bytes;
use redial::config::Role;
use redial::consumer::{ConsumeError, Consumer, Start, TopicPartition};
use redial::{Client, Config};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::interrupts::Interrupts;
use crate::offset::{self, Bound};
use crate::{Failure, Options, escapes, stdio};
use format::Format;
use lines::Lines;
use session::Session;

const EXAMPLES: &str = "\
Examples:
  redial consume -b localhost -t orders -e             Everything so far
  redial consume -b localhost -t orders -o end --json  New records, with keys and headers
  redial consume -b localhost -t orders -o -10 -e -f '%p/%o %k: %s\\n'
  redial consume -b localhost -t orders -o s@2026-03-14T09:00Z -o e@2026-03-14T09:05Z -e
  redial consume -b localhost -t orders -p 3 -o 1200 -c 1
  redial consume -b localhost -t orders -G audit -X auto.offset.reset=earliest";

/// Print a topic's records, one to a line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic to read, or ^REGEX for all that match; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,

    /// Read only this partition; repeatable
    #[arg(short, long = "partition", value_name = "N", conflicts_with = "group", value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,

    /// Join this group, and commit what has been printed
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// Start at beginning, end, stored, an offset, -N before the end, or s@TIME; stop at e@TIME.
    /// TIME is a date or milliseconds since 1970 [default: stored with -G, else beginning]
    #[arg(short, long = "offset", value_name = "START", value_parser = offset::Argument::parse, allow_negative_numbers = true)]
    offsets: Vec<offset::Argument>,

    /// Stop at the end of every partition, or fail once nothing has come for default.api.timeout.ms
    #[arg(short, long)]
    exit: bool,

    /// Stop after this many records
    #[arg(short, long)]
    count: Option<u64>,

    /// Print each key, and this, before the value; \t stands for a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = escapes::key_separator)]
    key_separator: Option<Bytes>,

    /// Print this after each record
    #[arg(short = 'D', long, value_name = "SEP", default_value = r"\n", value_parser = escapes::delimiter, allow_hyphen_values = true)]
    delimiter: Bytes,

    /// Print each record so, whatever -K and -D say: %t topic, %p partition, %o offset, %T timestamp,
    /// %k key, %s value, %h headers, %K and %S their lengths, %R the value's in four bytes
    #[arg(short, long, value_parser = Format::parse, allow_hyphen_values = true)]
    format: Option<Format>,

    /// Print NULL for a key or value that is null or empty
    #[arg(short = 'Z', long)]
    nulls: bool,

    /// Has no effect: output is written whenever no record waits
    #[arg(short, long)]
    unbuffered: bool,
}

pub async fn run(mut args: Args, options: &Options) -> Result<(), Failure> {
    let config = args.config(options)?;
    let lines = Lines::new(args.format(options.json)?);
    let pattern = topics::pattern(&args.topics)?;
    args.offsets.iter().for_each(offset::Argument::warn);
    args.key_separator
        .iter()
        .for_each(escapes::check_key_separator);
    let client = Client::connect(config).await?;
    if let (Some(pattern), None) = (&pattern, &args.group) {
        args.topics = topics::matching(&client, &args.topics, pattern).await?;
    }
    let consumer = Consumer::new(&client);
    args.begin(&consumer, pattern.as_ref().map(|it| it.as_str()))?;
    let session = Session::new(client, consumer, lines, &args);

    let mut interrupts = Interrupts::new()?;
    let stop = CancellationToken::new();
    let printing = session.run(stop.clone());
    // Stdout blocks when its reader is slow, and heartbeats have to go on meanwhile.
    let printing = tokio::task::spawn_blocking(|| Handle::current().block_on(printing));
    let interrupted_twice = async {
        tokio::select! {
            biased;
            () = interrupts.next() => {}
            () = stdio::stdout_closed() => {}
        }
        stop.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        biased;
        outcome = printing => outcome.map_err(Failure::failed)?,
        () = interrupted_twice => Err(Failure::failed("interrupted again, before a clean stop")),
    }
}

impl Args {
    fn config(&self, options: &Options) -> Result<Config, Failure> {
        let group = self.group.as_deref();
        let flags = group.map(|group| ("-G", "group.id", group));
        options.config_for(Some(Role::Consumer), flags, |config| self.settle(config))
    }

    fn settle(&self, config: &mut Config) -> Result<(), Failure> {
        let group = self.group.as_deref();
        config.consumer.enable_auto_offset_store = false;
        let group_id = &mut config.consumer.group_id;
        match self.start() {
            Some(Start::Stored) if group_id.is_none() => {
                return Err(Failure::usage("-o stored needs -G GROUP, or group.id"));
            }
            Some(Start::Stored) => {}
            // A look at a topic, with a service's own settings, must not move that service's offsets.
            _ if group.is_none() => *group_id = None,
            _ => {}
        }
        Ok(match group {
            Some(_) => config.consumer.check_subscribe(),
            None => config.consumer.check_assign(),
        }?)
    }

    fn format(&self, json: bool) -> Result<Format, Failure> {
        let mut format = match &self.format {
            Some(_) if json => return Err(Failure::usage("give either -f or --json")),
            Some(format) => format.clone(),
            None if json => Format::json(self.delimiter.clone()),
            None => Format::plain(self.key_separator.clone(), self.delimiter.clone()),
        };
        if self.nulls {
            format.show_nulls();
        }
        Ok(format)
    }

    /// The last that is given counts, as in kcat.
    fn start(&self) -> Option<Start> {
        self.offsets.iter().rev().find_map(|it| match it.bound {
            Bound::Start(start) => Some(start),
            Bound::Stop(_) => None,
        })
    }

    fn stop_time(&self) -> Option<i64> {
        self.offsets.iter().rev().find_map(|it| match it.bound {
            Bound::Start(_) => None,
            Bound::Stop(time) => Some(time),
        })
    }

    fn begin(&self, consumer: &Consumer, pattern: Option<&str>) -> Result<(), ConsumeError> {
        if self.group.is_some() {
            let start = self.start().unwrap_or(Start::Stored);
            return match pattern {
                Some(pattern) => consumer.subscribe_pattern(pattern, start),
                None => consumer.subscribe(&self.topics, start),
            };
        }
        let start = self.start().unwrap_or(Start::Beginning);
        self.topics
            .iter()
            .try_for_each(|topic| match &self.partitions[..] {
                [] => consumer.assign_topic(topic, start),
                chosen => consumer.assign(
                    chosen
                        .iter()
                        .map(|index| TopicPartition::new(topic, *index)),
                    start,
                ),
            })
    }
}

impl From<ConsumeError> for Failure {
    fn from(error: ConsumeError) -> Self {
        match error {
            ConsumeError::Client(error) => error.into(),
            ConsumeError::Usage(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
