//! `redial consume`: a topic's records, one to a line.

mod lines;
mod progress;
mod session;
mod start;

use redial::config::Role;
use redial::consumer::{ConsumeError, Consumer, Start, TopicPartition};
use redial::{Client, Config};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::interrupts::Interrupts;
use crate::{Failure, Options, output, stdio};
use lines::{Format, Lines};
use session::Session;

const EXAMPLES: &str = "\
Examples:
  redial consume -b localhost -t orders -e             Everything so far
  redial consume -b localhost -t orders -o end --json  New records, with keys and headers
  redial consume -b localhost -t orders -p 3 -o 1200 -c 1
  redial consume -b localhost -t orders -G audit -X auto.offset.reset=earliest";

/// Print a topic's records, one to a line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic to read; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,

    /// Read only this partition; repeatable
    #[arg(short, long = "partition", value_name = "N", conflicts_with = "group", value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,

    /// Join this group, and commit what has been printed
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// Start at beginning, end, stored, an offset, or @MILLISECONDS since 1970
    /// [default: stored with -G, else beginning]
    #[arg(short, long, value_name = "START", value_parser = start::parse, allow_negative_numbers = true)]
    offset: Option<Start>,

    /// Stop at the end of every partition, or fail once nothing has come for default.api.timeout.ms
    #[arg(short, long)]
    exit: bool,

    /// Stop after this many records
    #[arg(short, long)]
    count: Option<u64>,

    /// Print each key, and this, before the value; \t stands for a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = crate::options::separator)]
    key_separator: Option<String>,
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let config = args.config(options)?;
    if let Some(warning) = args.offset.and_then(start::check_unit) {
        output::warn(warning);
    }
    let client = Client::connect(config).await?;
    let consumer = Consumer::new(&client);
    args.start(&consumer)?;
    let lines = Lines::new(if options.json {
        Format::Json
    } else {
        Format::Plain(args.key_separator.clone())
    });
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
        match self.offset {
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

    fn start(&self, consumer: &Consumer) -> Result<(), ConsumeError> {
        if self.group.is_some() {
            return consumer.subscribe(&self.topics, self.offset.unwrap_or(Start::Stored));
        }
        let start = self.offset.unwrap_or(Start::Beginning);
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
