//! `weir group`.

use std::cmp::Reverse;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use weir_api::{Group, GroupMember, Mode, NewGroup, PendingDelivery, Seek};

use super::{POSITION, QUEUE, QueueArg, impact, mode_parser};
use crate::output::{HumanAge, TableRow, TextReport, none, row};
use crate::terminal::count_bar;
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

/// How many pending deliveries `show` lists without `--all`.
const OLDEST: usize = 20;
const WAIT_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum GroupCommand {
    /// List groups, the furthest behind first
    #[command(visible_alias = "ls")]
    List {
        /// Only this queue's
        queue: Option<QueueArg>,
        /// Only those with this in their id or their queue's name
        #[arg(long, value_name = "TEXT", conflicts_with = "queue")]
        search: Option<String>,
    },
    /// Show a group, its members, and who holds which message
    Show {
        #[command(flatten)]
        group: GroupArgs,
        /// List every pending delivery, not only the oldest
        #[arg(long)]
        all: bool,
    },
    /// Create a group ahead of its consumers, so that messages are kept for it
    Create {
        #[command(flatten)]
        group: GroupArgs,
        /// [default: the queue's type]
        #[arg(long, value_parser = mode_parser())]
        mode: Option<Mode>,
        #[arg(long, value_name = "POSITION", help = POSITION)]
        from: Option<String>,
    },
    /// Stop deliveries to a group
    Pause(GroupArgs),
    /// Start deliveries to a group again
    Resume(GroupArgs),
    /// Move a group, to skip messages or have them again
    Seek {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(help = POSITION)]
        position: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Wait until a group's lag is zero
    Wait {
        #[command(flatten)]
        group: GroupArgs,
        /// Fail after this long, such as 5m
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Delete a group that has no members
    Delete {
        #[command(flatten)]
        group: GroupArgs,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct GroupArgs {
    #[arg(help = QUEUE)]
    queue: QueueArg,
    /// Its name, then @ and its filter if it has one: workers, workers@eu/#
    group: String,
}

impl GroupArgs {
    fn route(&self) -> ApiPath {
        self.queue.route().join("groups").join(&self.group)
    }
}

impl fmt::Display for GroupArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the group {:?} of {}", self.group, self.queue)
    }
}

impl GroupCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        match self {
            Self::List { queue, search } => {
                let route = queue.map_or(ApiPath::to("groups"), |queue| queue.route().join("groups"));
                let mut groups: Vec<Group> = api.all(route.with_some("search", search.as_ref()))?;
                // Sorted here, since pages in the order of a changing lag could miss a group.
                groups.sort_by_key(|group| Reverse(group.lag));
                out.list(&groups, row, none("groups", search.is_some()))
            }
            Self::Show { group, all } => show(api, out, &group, if all { usize::MAX } else { OLDEST }),
            Self::Create { group: id, mode, from } => {
                let mut parts = id.group.splitn(2, '@').map(str::to_owned);
                let (name, filter) = (parts.next().unwrap_or_default(), parts.next());
                let new = NewGroup { name, filter, mode, start: from };
                let group: Group = api.post(id.queue.route().join("groups"), &new)?;
                out.tell(&group, format!("Created {id}."))
            }
            Self::Pause(id) => out.tell(&api.trigger::<Group>(id.route().join("pause"))?, format!("Paused {id}.")),
            Self::Resume(id) => out.tell(&api.trigger::<Group>(id.route().join("resume"))?, format!("Resumed {id}.")),
            Self::Seek { group: id, position, confirmation } => {
                let route = id.route().join("impact").with("action", "seek").with("to", &position);
                let offset = impact::confirm(&confirmation, format!("move {id}"), api, route)?.offset;
                // A position such as `next` moves on while the question is open.
                let to = offset.map_or(position, |offset| offset.to_string());
                let group: Group = api.post(id.route().join("seek"), &Seek { to })?;
                out.tell(&group, format!("Moved {id}. Its lag is {}.", group.lag))
            }
            Self::Wait { group: id, timeout } => {
                out.tell(&caught_up(api, &id, timeout)?, format!("The lag of {id} is 0."))
            }
            Self::Delete { group: id, confirmation } => {
                let route = id.route().join("impact").with("action", "delete");
                impact::confirm(&confirmation, format!("delete {id}"), api, route)?;
                api.delete::<()>(id.route())?;
                out.done(format!("Deleted {id}."))
            }
        }
    }
}

pub(super) fn row(group: &Group) -> TableRow {
    row![
        "Queue" => group.queue,
        "Group" => group.id,
        "Mode" => group.mode,
        "Members" => group.members,
        "Lag" => group.lag,
        "Pending" => group.pending,
        "Delayed" => group.delayed,
        "Oldest" => group.oldest_waiting_age_ms.map(HumanAge),
        "State" => state(group),
    ]
}

fn state(group: &Group) -> &'static str {
    match group {
        Group { paused: true, .. } => "paused",
        Group { members: 0, .. } => "no members",
        Group { lag: 0, .. } => "idle",
        _ => "working",
    }
}

fn show(api: &ApiClient, out: OutputFormat, id: &GroupArgs, most_pending: usize) -> Result<()> {
    let group: Group = api.get(id.route())?;
    let members: Vec<GroupMember> = api.all(id.route().join("members"))?;
    let mut pending: Vec<PendingDelivery> = api.all(id.route().join("pending"))?;
    pending.sort_by_key(|delivery| Reverse(delivery.age_ms));
    let (oldest, rest) = pending.split_at(most_pending.min(pending.len()));
    let report = summary(&group)
        .section("Members", members.iter().map(member_row))
        .section("Pending, oldest first (weir message MESSAGE)", oldest.iter().map(pending_row))
        .remark((!rest.is_empty()).then(|| format!("And {} more: --all", rest.len())));
    out.show(&json!({ "group": group, "members": members, "pending": pending }), report)
}

fn summary(group: &Group) -> TextReport {
    let totals = group.totals;
    TextReport::fields(row![
        "Queue" => group.queue,
        "Group" => group.id,
        "Mode" => group.mode,
        "State" => state(group),
        "Lag" => group.lag,
        "Pending" => group.pending,
        "Delayed" => group.delayed,
        "Oldest waiting" => group.oldest_waiting_age_ms.map(HumanAge),
        "Committed offset" => group.committed_offset,
        "Since start" => format!(
            "{} delivered ({} again), {} acknowledged, {} failed, {} stolen, {} dead-lettered",
            totals.delivered, totals.redelivered, totals.acknowledged, totals.failed, totals.stolen, totals.dead_lettered
        ),
    ])
}

fn member_row(member: &GroupMember) -> TableRow {
    row!["Client" => member.client, "Pending" => member.pending, "Prefetch" => member.prefetch, "Active" => member.active]
}

fn pending_row(delivery: &PendingDelivery) -> TableRow {
    row![
        "Message" => delivery.message_id,
        "Holder" => delivery.holder,
        "Held for" => HumanAge(delivery.age_ms),
        "Lease left" => delivery.expires_in_ms.map(HumanAge),
        "Deliveries" => delivery.delivery_count,
        "Failures" => delivery.failures,
    ]
}

fn caught_up(api: &ApiClient, id: &GroupArgs, timeout: Option<Duration>) -> Result<Group> {
    let bar = count_bar("Catching up", Some(0));
    let mut worst = 0;
    loop {
        let group: Group = api.get(id.route())?;
        if group.lag == 0 {
            return Ok(group);
        }
        ensure!(timeout.is_none_or(|it| bar.elapsed() < it), "time is up, and the lag of {id} is {}", group.lag);
        worst = worst.max(group.lag);
        bar.set_length(worst);
        bar.set_position(worst - group.lag);
        thread::sleep(WAIT_INTERVAL);
    }
}
