//! `redial groups`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use redial::Printable;
use redial::admin::{Admin, AdminError, AdminErrorKind, Group, GroupSummary, Member, Results};
use redial::consumer::{Committed, TopicPartition};
use serde::Serialize;

use super::gaps::Gaps;
use super::table::{MISSING, Table, or};
use super::{Patience, confirm, report_changes, reset, sum};
use crate::output::{self, BOLD};
use crate::{Failure, Options};

/// Show consumer groups and their lag; reset and delete them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial groups list -b localhost
  redial groups describe billing -F client.properties --json
  redial groups reset billing -b localhost -t orders -o s@2026-03-14T09:00Z
  redial groups reset billing -b localhost -t orders -o end --execute")]
pub struct Args {
    #[command(flatten)]
    patience: Patience,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each group's state, size and lag
    List,
    /// Show a group's members, and each partition's offset and lag
    Describe {
        /// One name, or several
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,
    },
    Reset(reset::Args),
    /// Delete groups that have no members, and their offsets, after asking
    Delete {
        /// One name, or several
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,

        /// Don't ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Serialize)]
struct Answer {
    groups: Vec<GroupView>,
    errors: Vec<String>,
}

/// What is `None` could not be learnt, but for the lag of a group that has no commit.
#[derive(Serialize)]
struct GroupView {
    id: String,
    state: Option<String>,
    protocol: String,
    lag: Option<i64>,
    members: Option<Vec<MemberView>>,
    offsets: Option<Vec<OffsetView>>,
}

#[derive(Serialize)]
struct MemberView {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    assignment: BTreeMap<String, Vec<i32>>,
}

#[derive(Default, Serialize)]
struct OffsetView {
    topic: String,
    partition: i32,
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    member: Option<String>,
    /// Whether what is `None` here is so for want of an answer.
    #[serde(skip)]
    has_gap: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let only_reads = match &args.action {
        Action::List | Action::Describe { .. } => true,
        Action::Reset(reset) => !reset.execute,
        Action::Delete { .. } => false,
    };
    let admin = args.patience.connect(options, only_reads).await?;
    let mut gaps = Gaps::default();
    let (mut groups, print): (_, fn(&[GroupView]) -> _) = match args.action {
        Action::List => (list(&admin, &mut gaps).await?, print_list),
        Action::Describe { groups } => {
            let groups = admin.describe_groups(groups).await.into_iter();
            let view = |(id, it)| Some(GroupView::new(gaps.check("can't describe", &id, it)?, id));
            (groups.filter_map(view).collect(), print_details)
        }
        Action::Reset(reset) => return reset::run(reset, &admin, options).await,
        Action::Delete { groups, yes } => {
            if !yes {
                confirm(&format!("Delete {}, with all offsets?", groups.join(", "))).await?;
            }
            let results = admin.delete_groups(groups).await;
            return report_changes(results, ["deleted", "group", "can't delete"], options);
        }
    };
    add_offsets(&admin, &mut groups, &mut gaps).await;
    add_lag(&admin, &mut groups, &mut gaps).await;
    let printed = if options.json {
        let errors = gaps.lines();
        output::json(&Answer { groups, errors })
    } else {
        print(&groups)
    };
    gaps.conclude(printed)
}

async fn list(admin: &Admin, gaps: &mut Gaps) -> Result<Vec<GroupView>, Failure> {
    let brokers = admin
        .list_groups()
        .await
        .map_err(Failure::failed)?
        .into_iter();
    let listed = brokers.filter_map(|(id, it)| gaps.check("no groups from broker", id, it));
    let listed = BTreeMap::from_iter(listed.flatten().map(|it| (it.id.clone(), it)));
    let mut described = admin.describe_groups(listed.keys()).await;
    let view = |summary: GroupSummary| {
        // It is a share or streams group, or it has just gone.
        let result = described.remove(&summary.id);
        let result = result
            .filter(|it| !matches!(it, Err(error) if error.kind() == AdminErrorKind::NotFound));
        match result.and_then(|it| gaps.check("can't describe", &summary.id, it)) {
            Some(group) => GroupView::new(group, summary.id),
            None => GroupView {
                id: summary.id,
                state: summary.state,
                protocol: summary.protocol,
                lag: None,
                members: None,
                offsets: None,
            },
        }
    };
    Ok(listed.into_values().map(view).collect())
}

async fn add_offsets(admin: &Admin, groups: &mut [GroupView], gaps: &mut Gaps) {
    let described = groups.iter().filter(|it| it.members.is_some());
    let mut all = admin.group_offsets(described.map(|it| &it.id)).await;
    for group in groups {
        let committed = all
            .remove(&group.id)
            .and_then(|it| gaps.check("no offsets of group", &group.id, it));
        let members = group.members.as_deref().unwrap_or_default();
        group.offsets = committed.map(|it| rows(it, members, gaps));
    }
}

/// A row for each partition that has an offset or a member.
fn rows(
    committed: Results<TopicPartition, Committed>,
    members: &[MemberView],
    gaps: &mut Gaps,
) -> Vec<OffsetView> {
    let mut rows = BTreeMap::<_, OffsetView>::new();
    for (partition, committed) in committed {
        let committed = gaps.check("no committed offset for", &partition, committed);
        let row = rows.entry(partition).or_default();
        (row.has_gap, row.committed) = (committed.is_none(), committed.map(|it| it.offset));
    }
    for member in members {
        for (topic, indexes) in &member.assignment {
            for index in indexes {
                let row = rows.entry(TopicPartition::new(topic, *index)).or_default();
                row.member = Some(member.id.clone());
            }
        }
    }
    let named = |(partition, row): (TopicPartition, _)| OffsetView {
        topic: partition.topic().to_owned(),
        partition: partition.partition(),
        ..row
    };
    rows.into_iter().map(named).collect()
}

/// The ends are read after the offsets, so that a busy group is never ahead of them.
async fn add_lag(admin: &Admin, groups: &mut [GroupView], gaps: &mut Gaps) {
    let key = |row: &OffsetView| TopicPartition::new(&row.topic, row.partition);
    let rows = groups.iter().flat_map(|it| it.offsets.iter().flatten());
    let mut ends = admin.end_offsets(rows.map(key)).await;
    // A topic that was deleted has no end to miss. A leader that lacks a listed one is only behind.
    let is_deleted =
        |it: &AdminError| it.kind() == AdminErrorKind::NotFound && it.broker().is_none();
    ends.retain(|_, it| !it.as_ref().is_err_and(is_deleted));
    let ends = ends
        .into_iter()
        .map(|(it, end)| (it.clone(), gaps.check("no end offset for", it, end)));
    let ends = BTreeMap::from_iter(ends);
    for group in groups {
        for row in group.offsets.iter_mut().flatten() {
            let end = ends.get(&key(row)).copied();
            (row.end, row.has_gap) = (end.flatten(), row.has_gap || end == Some(None));
            row.lag = row
                .end
                .zip(row.committed)
                .map(|(end, it)| end.saturating_sub(it));
        }
        // One partition that is ahead of its end must not hide the others' lag.
        let lags = group
            .offsets
            .iter()
            .flatten()
            .filter_map(|it| Some(it.lag?.max(0)));
        let lags = Vec::from_iter(lags);
        // A group that has committed nothing may be far behind.
        group.lag = (!group.has_gap() && !lags.is_empty()).then(|| sum(lags.into_iter()));
    }
}

fn print_list(groups: &[GroupView]) -> io::Result<()> {
    let mut table = Table::new(["GROUP", "STATE", "PROTOCOL", "MEMBERS", "PARTITIONS", "LAG"]);
    for it in groups {
        table.row([
            &it.id,
            &or(it.state.as_ref(), MISSING),
            &it.protocol,
            &or(it.members.as_ref().map(Vec::len), MISSING),
            &or(it.offsets.as_ref().map(Vec::len), MISSING),
            &it.shown_lag(),
        ]);
    }
    table.print()
}

fn print_details(groups: &[GroupView]) -> io::Result<()> {
    for (index, group) in groups.iter().enumerate() {
        writeln!(
            output::stdout(),
            "{}Group {BOLD}{}{BOLD:#}: {}, {} protocol, lag {}",
            if index > 0 { "\n" } else { "" },
            Printable(&group.id),
            Printable(or(group.state.as_ref(), MISSING)),
            group.protocol,
            group.shown_lag(),
        )?;
        if let Some(members @ [_, ..]) = group.members.as_deref() {
            let mut table = Table::new(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
            for it in members {
                let held: usize = it.assignment.values().map(Vec::len).sum();
                table.row([
                    &it.id,
                    &or(it.instance_id.as_ref(), ""),
                    &it.client_id,
                    &it.host,
                    &held,
                ]);
            }
            table.print()?;
            writeln!(output::stdout())?;
        }
        let mut table = Table::new(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"]);
        for it in group.offsets.iter().flatten() {
            let number = |number| or(number, if it.has_gap { MISSING } else { "" });
            let [committed, end, lag] = [it.committed, it.end, it.lag].map(number);
            table.row([
                &it.topic,
                &it.partition,
                &committed,
                &end,
                &lag,
                &or(it.member.as_ref(), ""),
            ]);
        }
        table.print()?;
    }
    Ok(())
}

impl GroupView {
    fn new(group: Group, id: String) -> Self {
        let member = |it: Member| MemberView {
            id: it.id,
            instance_id: it.instance_id,
            client_id: it.client_id,
            host: it.host,
            assignment: it.assignment,
        };
        let mut members = Vec::from_iter(group.members.into_iter().map(member));
        members.sort_by(|a, b| a.id.cmp(&b.id));
        Self {
            id,
            state: Some(group.state),
            protocol: group.protocol,
            lag: None,
            members: Some(members),
            offsets: None,
        }
    }

    fn has_gap(&self) -> bool {
        (self.offsets.as_ref()).is_none_or(|rows| rows.iter().any(|it| it.has_gap))
    }

    fn shown_lag(&self) -> String {
        or(self.lag, if self.has_gap() { MISSING } else { "-" })
    }
}
