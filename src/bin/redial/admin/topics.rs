//! `redial topics`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use redial::Printable;
use redial::admin::{
    Admin, AdminErrorKind, ConfigResource, ConfigSource, NewTopic, Results, Topic,
};
use serde::Serialize;

use super::gaps::Gaps;
use super::table::{MISSING, Table, or};
use super::{Patience, confirm, partitions_of, report_changes, sum};
use crate::output::{self, BOLD};
use crate::{Failure, Options};

/// List, describe, create and delete topics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial topics list -b localhost
  redial topics describe orders -F client.properties --json
  redial topics create orders -b localhost --partitions 6 --config retention.ms=86400000
  redial topics delete orders -b localhost --yes")]
pub struct Args {
    #[command(flatten)]
    patience: Patience,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each topic's size and health
    List,
    /// Show a topic's configs, and each partition's leader, replicas and offsets
    Describe {
        /// One name, or several
        #[arg(value_name = "TOPIC", required = true)]
        topics: Vec<String>,
    },
    /// Create topics
    Create {
        /// One name, or several
        #[arg(value_name = "TOPIC", required = true)]
        topics: Vec<String>,

        /// The number of partitions [default: the broker's]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,

        /// The replication factor [default: the broker's]
        #[arg(long, value_name = "N", alias = "replication-factor", value_parser = clap::value_parser!(i16).range(1..))]
        replicas: Option<i16>,

        /// Set a config of the topic, such as retention.ms=86400000; repeatable
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = config)]
        configs: Vec<(String, String)>,
    },
    /// Delete topics and all their records, after asking
    Delete {
        /// One name, or several
        #[arg(value_name = "TOPIC", required = true)]
        topics: Vec<String>,

        /// Don't ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Serialize)]
struct Answer {
    topics: Vec<TopicView>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct TopicView {
    name: String,
    internal: bool,
    /// Those that are set for the topic itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    configs: Option<BTreeMap<String, Option<String>>>,
    partitions: Vec<PartitionView>,
}

#[derive(Serialize)]
struct PartitionView {
    id: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    start: Option<i64>,
    end: Option<i64>,
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let only_reads = matches!(args.action, Action::List | Action::Describe { .. });
    let admin = args.patience.connect(options, only_reads).await?;
    let mut gaps = Gaps::default();
    match args.action {
        Action::List => {
            let topics = admin.list_topics().await.map_err(Failure::failed)?;
            let topics = survey(&admin, topics, &mut gaps).await;
            show(topics, gaps, options, print_list)
        }
        Action::Describe { topics } => {
            let topics = admin.describe_topics(topics).await;
            let mut topics = survey(&admin, topics, &mut gaps).await;
            add_configs(&admin, &mut topics).await;
            show(topics, gaps, options, print_details)
        }
        Action::Create {
            topics,
            partitions,
            replicas,
            configs,
        } => {
            let topics = topics.into_iter().map(|name| {
                let topic = partitions
                    .into_iter()
                    .fold(NewTopic::new(name), NewTopic::partitions);
                let topic = replicas.into_iter().fold(topic, NewTopic::replicas);
                configs
                    .iter()
                    .fold(topic, |topic, (name, value)| topic.config(name, value))
            });
            let results = admin.create_topics(topics).await;
            report_changes(results, ["created", "topic", "can't create"], options)
        }
        Action::Delete { topics, yes } => {
            if !yes {
                let cluster = admin.describe_cluster().await.map_err(Failure::failed)?;
                let (names, cluster) = (topics.join(", "), or(cluster.id, "with no id"));
                confirm(&format!(
                    "Delete {names}, with all records, from cluster {cluster}?"
                ))
                .await?;
            }
            let results = admin.delete_topics(topics).await;
            report_changes(results, ["deleted", "topic", "can't delete"], options)
        }
    }
}

fn config(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

async fn survey(admin: &Admin, topics: Results<String, Topic>, gaps: &mut Gaps) -> Vec<TopicView> {
    let found = topics
        .into_iter()
        .filter_map(|(name, it)| Some((gaps.check("can't describe", &name, it)?, name)));
    let found = Vec::from_iter(found);
    let all = || {
        found
            .iter()
            .flat_map(|(topic, name)| partitions_of(name, topic))
    };
    let (mut starts, mut ends) =
        tokio::join!(biased; admin.start_offsets(all()), admin.end_offsets(all()));
    let view = |(topic, name): &(Topic, String)| {
        let partitions =
            topic
                .partitions
                .iter()
                .zip(partitions_of(name, topic))
                .map(|(it, key)| {
                    let both = starts.remove(&key).zip(ends.remove(&key));
                    let both = both.and_then(|(start, end)| {
                        gaps.check("no offsets for", &key, start.and_then(|it| Ok((it, end?))))
                    });
                    PartitionView {
                        id: it.index,
                        leader: it.leader,
                        replicas: it.replicas.clone(),
                        isr: it.in_sync_replicas.clone(),
                        start: both.map(|it| it.0),
                        end: both.map(|it| it.1),
                    }
                });
        TopicView {
            name: name.clone(),
            internal: topic.internal,
            configs: None,
            partitions: partitions.collect(),
        }
    };
    found.iter().map(view).collect()
}

/// They take a permission that a service's own login seldom has, so they are no part of the promise.
async fn add_configs(admin: &Admin, topics: &mut [TopicView]) {
    let resource = |topic: &TopicView| ConfigResource::Topic(topic.name.clone());
    let mut configs = admin.describe_configs(topics.iter().map(resource)).await;
    for topic in topics {
        match configs.remove(&resource(topic)) {
            Some(Ok(all)) => {
                let own = all
                    .into_iter()
                    .filter(|(_, it)| it.source == ConfigSource::Topic);
                topic.configs = Some(own.map(|(name, it)| (name, it.value)).collect());
            }
            Some(Err(error)) if error.kind() != AdminErrorKind::Unsupported => {
                output::warn(format_args!(
                    "no configs for {}: {error}",
                    Printable(&topic.name)
                ));
            }
            _ => {}
        }
    }
}

fn show(
    topics: Vec<TopicView>,
    gaps: Gaps,
    options: &Options,
    print: fn(&[TopicView]) -> io::Result<()>,
) -> Result<(), Failure> {
    let printed = if options.json {
        let errors = gaps.lines();
        output::json(&Answer { topics, errors })
    } else {
        print(&topics)
    };
    gaps.conclude(printed)
}

fn print_list(topics: &[TopicView]) -> io::Result<()> {
    let mut table = Table::new([
        "TOPIC",
        "PARTITIONS",
        "REPLICAS",
        "RECORDS",
        "UNDER-REPLICATED",
        "LEADERLESS",
    ]);
    for TopicView {
        name, partitions, ..
    } in topics
    {
        let count = |is_so: fn(&&PartitionView) -> bool| partitions.iter().filter(is_so).count();
        let records: Option<Vec<_>> = partitions.iter().map(PartitionView::records).collect();
        table.row([
            name,
            &partitions.len(),
            &or(partitions.iter().map(|it| it.replicas.len()).min(), ""),
            &or(records.map(|it| sum(it.into_iter())), MISSING),
            &count(|it| it.isr.len() < it.replicas.len()),
            &count(|it| it.leader.is_none()),
        ]);
    }
    table.print()
}

fn print_details(topics: &[TopicView]) -> io::Result<()> {
    let ids = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string)).join(",");
    for (index, topic) in topics.iter().enumerate() {
        let (mut out, gap) = (output::stdout(), if index > 0 { "\n" } else { "" });
        writeln!(out, "{gap}Topic {BOLD}{}{BOLD:#}", Printable(&topic.name))?;
        for (name, value) in topic.configs.iter().flatten() {
            let value = value.as_deref().unwrap_or("[hidden]");
            writeln!(out, "  {}={}", Printable(name), Printable(value))?;
        }
        let mut table = Table::new([
            "PARTITION",
            "LEADER",
            "REPLICAS",
            "ISR",
            "START",
            "END",
            "RECORDS",
        ]);
        for it in &topic.partitions {
            table.row([
                &it.id,
                &or(it.leader, "none"),
                &ids(&it.replicas),
                &ids(&it.isr),
                &or(it.start, MISSING),
                &or(it.end, MISSING),
                &or(it.records(), MISSING),
            ]);
        }
        table.print()?;
    }
    Ok(())
}

impl PartitionView {
    /// At most: compaction and transactions leave offsets that have none.
    fn records(&self) -> Option<i64> {
        Some(self.end?.saturating_sub(self.start?).max(0))
    }
}
