//! `redial topics` and `redial groups`, and what they share.

mod gaps;
pub mod groups;
mod reset;
mod table;
pub mod topics;

use std::io::{self, Write};
use std::time::Duration;

use redial::admin::{Admin, Results, Topic};
use redial::config::Origin;
use redial::consumer::TopicPartition;
use redial::{Client, Printable};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::options::seconds;
use crate::{Failure, Options, output};
use gaps::Gaps;

/// Whoever looks at a cluster in trouble wants the rest of the answer soon.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 64;

#[derive(clap::Args)]
#[group(skip)]
struct Patience {
    /// How long to wait for a broker [default: request.timeout.ms if it is set, else 5, or 30 for a change]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

impl Patience {
    async fn connect(&self, options: &Options, only_reads: bool) -> Result<Admin, Failure> {
        let config = options.config_for(None, [], |config| {
            let setting = config.get("request.timeout.ms");
            let is_unset = setting.is_some_and(|it| it.origin == Origin::Default);
            let timeout = self
                .timeout
                .or((only_reads && is_unset).then_some(READ_TIMEOUT));
            config.request_timeout = timeout.unwrap_or(config.request_timeout);
            Ok(())
        })?;
        Ok(Admin::new(&Client::connect(config).await?))
    }
}

/// Goes on only after a yes on stdin.
async fn confirm(question: &str) -> Result<(), Failure> {
    write!(io::stderr(), "{} [y/N] ", Printable(question))?;
    let mut answer = Vec::new();
    let mut stdin = BufReader::new(tokio::io::stdin().take(MAX_ANSWER_BYTES));
    stdin.read_until(b'\n', &mut answer).await?;
    match &answer.trim_ascii().to_ascii_lowercase()[..] {
        b"y" | b"yes" => Ok(()),
        _ if answer.is_empty() => {
            writeln!(io::stderr())?;
            Err(Failure::usage(
                "stdin gave no answer, so nothing was deleted; add --yes",
            ))
        }
        _ => Err(Failure::failed("nothing was deleted")),
    }
}

/// Says what a write did, such as `deleted` to each `topic`. `failure` starts an error's line.
fn report_changes(
    results: Results<String, ()>,
    [done, noun, failure]: [&'static str; 3],
    options: &Options,
) -> Result<(), Failure> {
    let (mut gaps, mut names, mut doubtful) = (Gaps::default(), Vec::new(), Vec::new());
    for (name, result) in results {
        let is_doubtful = result.as_ref().is_err_and(|it| it.maybe_applied());
        let failure = if is_doubtful {
            "no confirmation for"
        } else {
            failure
        };
        match gaps.check(failure, &name, result) {
            Some(()) => names.push(name),
            None => doubtful.extend(is_doubtful.then_some(name)),
        }
    }
    let printed = if options.json {
        output::json(&json!({ done: names, "maybe_applied": doubtful, "errors": gaps.lines() }))
    } else {
        let line = |name| writeln!(output::stdout(), "{done} {noun} {}", Printable(name));
        names.iter().try_for_each(line)
    };
    gaps.conclude(printed)
}

fn partitions_of<'a>(
    name: &str,
    topic: &'a Topic,
) -> impl Iterator<Item = TopicPartition> + use<'a> {
    let name = name.to_owned();
    topic
        .partitions
        .iter()
        .map(move |it| TopicPartition::new(&name, it.index))
}

fn sum(numbers: impl Iterator<Item = i64>) -> i64 {
    numbers.fold(0, i64::saturating_add)
}
