//! `redial groups reset`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use redial::Printable;
use redial::admin::{Admin, AdminError, AdminErrorKind, Results};
use redial::consumer::{Start, TopicPartition};
use serde::Serialize;
use serde_json::json;

use super::gaps::Gaps;
use super::partitions_of;
use super::table::{MISSING, Table, or};
use crate::offset::{self, Bound};
use crate::{Failure, Options, output};

/// Show where a group that has no members would go on from; with --execute, move it there
#[derive(clap::Args)]
pub struct Args {
    /// The group, which need not exist yet
    group: String,

    /// The topic whose offsets change; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,

    /// Only this partition; repeatable
    #[arg(short, long = "partition", value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,

    /// Go to beginning, end, an offset, -N before the end, or s@TIME, a date or milliseconds since 1970
    #[arg(short, long, value_name = "START", value_parser = start, allow_negative_numbers = true)]
    offset: (Start, offset::Argument),

    /// Make the change
    #[arg(long)]
    pub execute: bool,
}

#[derive(Serialize)]
struct Change {
    topic: String,
    partition: i32,
    committed: Option<i64>,
    new: i64,
    end: i64,
    lag: i64,
    /// `None` if that can't be known.
    applied: Option<bool>,
}

pub async fn run(args: Args, admin: &Admin, options: &Options) -> Result<(), Failure> {
    args.offset.1.warn();
    check_is_idle(admin, &args.group).await?;
    let mut gaps = Gaps::default();
    let mut changes = plan(&args, admin, &mut gaps).await?;
    // Half a reset is harder to undo than none.
    let executes = args.execute && gaps.is_empty();
    if executes {
        let offsets = changes.iter().map(|(it, change)| (it.clone(), change.new));
        let results = admin.set_group_offsets(&args.group, offsets).await;
        for ((partition, result), change) in results.into_iter().zip(changes.values_mut()) {
            let is_doubtful = result.as_ref().is_err_and(AdminError::maybe_applied);
            change.applied = (!is_doubtful).then_some(result.is_ok());
            gaps.check("no confirmed reset of", partition, result);
        }
    }
    let changes = Vec::from_iter(changes.into_values());
    let printed = if options.json {
        let errors = gaps.lines();
        output::json(
            &json!({ "group": args.group, "executed": executes, "offsets": changes, "errors": errors }),
        )
    } else {
        print(&changes)
    };
    match gaps.conclude(printed) {
        Err(Failure::Reported) if !executes => Err(Failure::failed(
            "nothing was changed; -p chooses partitions that can be reached",
        )),
        Ok(()) if !executes => {
            output::note("Nothing was changed. Add --execute to make this change.");
            Ok(())
        }
        outcome => outcome,
    }
}

fn start(text: &str) -> Result<(Start, offset::Argument), &'static str> {
    match offset::Argument::parse(text).map(|it| (it.bound, it)) {
        Ok((Bound::Start(start), argument)) if start != Start::Stored => Ok((start, argument)),
        _ => Err(
            "expected beginning, end, an offset from 0, -N before the end, or s@TIME, \
            where TIME is milliseconds since 1970 or such as 2026-03-14T09:30:00Z",
        ),
    }
}

/// The coordinator checks again, so a member that joins meanwhile is safe too.
async fn check_is_idle(admin: &Admin, id: &str) -> Result<(), Failure> {
    let name = Printable(id);
    for result in admin.describe_groups([id]).await.into_values() {
        match result.as_ref().map(|it| &it.members[..]) {
            Ok([]) => {}
            Ok(members @ [first, ..]) => {
                let (count, client, host) = (
                    members.len(),
                    Printable(&first.client_id),
                    Printable(&first.host),
                );
                return Err(Failure::failed(format!(
                    "group {name} has live members ({count}, such as {client} at {host}), which would overwrite a reset; stop them first"
                )));
            }
            Err(error) if error.kind() == AdminErrorKind::NotFound => {
                output::warn(format_args!(
                    "group {name} does not exist, so a reset creates it"
                ));
            }
            Err(error) => return Err(Failure::failed(format!("can't describe {name}: {error}"))),
        }
    }
    Ok(())
}

async fn plan(
    args: &Args,
    admin: &Admin,
    gaps: &mut Gaps,
) -> Result<BTreeMap<TopicPartition, Change>, Failure> {
    let mut partitions = BTreeSet::new();
    for (name, topic) in admin.describe_topics(&args.topics).await {
        let topic = topic.map_err(|error| {
            Failure::failed(format!("can't describe {}: {error}", Printable(&name)))
        })?;
        match &args.partitions[..] {
            [] => partitions.extend(partitions_of(&name, &topic)),
            chosen => partitions.extend(chosen.iter().map(|it| TopicPartition::new(&name, *it))),
        }
    }
    let (all, to) = (|| partitions.iter().cloned(), args.offset.0);
    let (groups, starts, ends) = tokio::join!(
        biased;
        admin.group_offsets([&args.group]),
        admin.start_offsets(all()),
        admin.end_offsets(all()),
    );
    let committed = groups.into_values().next().transpose();
    let committed = committed
        .map_err(|error| Failure::failed(format!("can't read the group's offsets: {error}")))?;
    // After the ends, or a record that is written in between would be skipped.
    let found = match to {
        Start::Timestamp(time) => {
            let reached = all().filter(|it| ends[it].is_ok());
            admin.offsets_for_time(reached, time).await
        }
        _ => Results::new(),
    };

    let mut outside = 0;
    let mut change = |partition: &TopicPartition| {
        let (start, end) = (starts[partition].clone()?, ends[partition].clone()?);
        let wanted = match to {
            Start::Beginning => start,
            Start::Offset(offset) => offset,
            Start::BeforeEnd(count) => end.saturating_sub_unsigned(count).max(start),
            Start::Timestamp(_) => found[partition].clone()?.map_or(end, |it| it.min(end)),
            _ => end,
        };
        let new = wanted.min(end).max(start);
        outside += usize::from(new != wanted);
        let committed = committed.as_ref().and_then(|it| it.get(partition)).cloned();
        Ok(Change {
            topic: partition.topic().to_owned(),
            partition: partition.partition(),
            committed: committed.transpose()?.map(|it| it.offset),
            new,
            end,
            lag: (end - new).max(0),
            applied: Some(false),
        })
    };
    let changes =
        all().filter_map(|it| Some((it.clone(), gaps.check("no offsets for", &it, change(&it))?)));
    let changes = changes.collect();
    if outside > 0 {
        output::warn(format_args!(
            "that offset is outside {outside} of the partitions, which go to their start or end"
        ));
    }
    Ok(changes)
}

fn print(changes: &[Change]) -> io::Result<()> {
    let mut table = Table::new([
        "TOPIC",
        "PARTITION",
        "COMMITTED",
        "NEW",
        "END",
        "NEW-LAG",
        "APPLIED",
    ]);
    for it in changes {
        let applied = or(it.applied.map(|it| if it { "yes" } else { "no" }), MISSING);
        table.row([
            &it.topic,
            &it.partition,
            &or(it.committed, ""),
            &it.new,
            &it.end,
            &it.lag,
            &applied,
        ]);
    }
    table.print()
}
