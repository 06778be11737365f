//! `weir queue`.

use std::num::NonZeroUsize;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;
use weir_api::{Group, Mode, NewQueue, Queue, QueueDetail, RemovedCount};

use super::{POSITION, QUEUE, QueueArg, assignment, dlq, group, impact, message, mode_parser, settings};
use crate::output::{HumanAge, TableCell, TableRow, TextReport, counted, none, row};
use crate::terminal::spinner;
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

#[derive(Subcommand)]
pub enum QueueCommand {
    /// List queues
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their name
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Counts sort with the largest first
        #[arg(long, default_value = "name", value_parser = ["name", "messages", "lag", "dead-letters"])]
        sort: String,
    },
    /// Show a queue, its groups and its settings
    Show {
        #[arg(help = QUEUE)]
        queue: QueueArg,
    },
    /// Create a durable queue
    Create {
        #[arg(help = QUEUE)]
        queue: QueueArg,
        /// A stream keeps its messages once they are read
        #[arg(long, default_value = "classic", value_parser = mode_parser())]
        r#type: Mode,
        /// Settings, such as max_delivery_count=3 or retention.max_age=7d
        #[arg(value_name = "KEY=VALUE", value_parser = assignment)]
        settings: Vec<(String, String)>,
    },
    /// Change a queue's settings
    Set {
        #[arg(help = QUEUE)]
        queue: QueueArg,
        /// Settings, such as max_delivery_count=3 or retention.max_age=7d
        #[arg(value_name = "KEY=VALUE", value_parser = assignment, required_unless_present = "unset")]
        settings: Vec<(String, String)>,
        /// Give this key its default again
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// List a queue's messages, without consuming them
    Browse {
        #[arg(help = QUEUE)]
        queue: QueueArg,
        #[arg(long, value_name = "POSITION", default_value = "first", help = POSITION)]
        from: String,
        /// List at most this many
        #[arg(short = 'n', long, value_name = "N", default_value = "20")]
        limit: NonZeroUsize,
    },
    /// Remove a queue's messages, except those that a member holds and the dead letters that it keeps
    Purge {
        #[arg(help = QUEUE)]
        queue: QueueArg,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete a queue, with its messages and groups
    Delete {
        #[arg(help = QUEUE)]
        queue: QueueArg,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl QueueCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        match self {
            Self::List { search, sort } => {
                let route = ApiPath::to("queues").with("sort", sort.replace('-', "_"));
                out.list(&api.all(route.with_some("search", search.as_ref()))?, row, none("queues", search.is_some()))
            }
            Self::Show { queue } => show(api, out, &queue),
            Self::Create { queue, r#type, settings } => {
                let settings = Some(settings::patch(settings, Vec::new())?);
                let new = NewQueue { name: queue.0.clone(), r#type: Some(r#type), settings };
                let created: QueueDetail = api.post(ApiPath::to("queues"), &new)?;
                out.tell(&created, format!("Created the queue {queue}."))
            }
            Self::Set { queue, settings, unset, confirmation } => {
                let patch = settings::patch(settings, unset)?;
                let route = queue.route().join("settings");
                let changed: QueueDetail =
                    confirmation.if_it_drops(|confirm| api.patch(route.clone().with("confirm", confirm), &patch))?;
                let report = TextReport::new().line(format!("Changed the settings of {queue}."));
                out.show(&changed, report.section("Now in effect", settings::rows(&changed)))
            }
            Self::Browse { queue, from, limit } => {
                let (messages, more) = message::page(api, limit, queue.route().join("messages").with("from", from))?;
                out.show(&messages, TextReport::list(&messages, message::row, "No messages.").remark(more))
            }
            Self::Purge { queue, confirmation } => {
                let route = queue.route().join("impact").with("action", "purge");
                let until = impact::confirm(&confirmation, format!("purge the queue {queue}"), api, route)?.offset;
                let route = queue.route().join("purge").with_some("until", until);
                let purged: RemovedCount = spinner("Purging", || api.trigger(route))?;
                let report =
                    TextReport::new().line(format!("Removed {} from {queue}.", counted(purged.removed, "message")));
                // The purge has succeeded, so a failure of this second request is ignored.
                out.show(&purged, report.remark(api.get(queue.route()).ok().as_ref().and_then(dlq::about_kept)))
            }
            Self::Delete { queue, if_unused, if_empty, confirmation } => {
                let route = queue.route().join("impact").with("action", "delete");
                impact::confirm(&confirmation, format!("delete the queue {queue}"), api, route)?;
                let route = queue.route().with("if_unused", if_unused).with("if_empty", if_empty);
                let deleted: RemovedCount = spinner("Deleting", || api.delete(route))?;
                out.tell(&deleted, format!("Deleted the queue {queue} and {}.", counted(deleted.removed, "message")))
            }
        }
    }
}

fn row(queue: &Queue) -> TableRow {
    row![
        "Queue" => queue.name,
        "Type" => queue.r#type,
        "Messages" => queue.messages,
        "Size" => ByteSize(queue.bytes),
        "Groups" => queue.groups,
        "Consumers" => queue.consumers,
        "Lag" => queue.lag,
        "Pending" => queue.pending,
        "Dead" => queue.dead_letters + queue.kept_dead_letters,
        "Oldest" => queue.oldest_age_ms.map(HumanAge),
    ]
}

fn show(api: &ApiClient, out: OutputFormat, name: &QueueArg) -> Result<()> {
    let detail: QueueDetail = api.get(name.route())?;
    let groups: Vec<Group> = api.all(name.route().join("groups"))?;
    let (queue, totals) = (&detail.queue, detail.queue.totals);
    let arguments = detail.arguments.clone().unwrap_or_default().0;
    let declared_type = arguments.get("x-queue-type");
    let fields = row![
        "Queue" => queue.name,
        "Type" => declared_type.cloned().unwrap_or_else(|| serde_json::json!(queue.r#type)),
        "Durable" => queue.durable,
        "Exclusive" => queue.exclusive.then_some(true),
        "Auto-delete" => detail.auto_delete.then_some(true),
        "Arguments" => Vec::from_iter(arguments.iter().map(|(name, value)| format!("{name}={}", value.text()))),
        "Policies" => detail.policies,
        "Messages" => format!("{} ({})", queue.messages, ByteSize(queue.bytes)),
        "Delayed" => queue.delayed,
        "Oldest" => queue.oldest_age_ms.map(HumanAge),
        "First offset" => queue.first_offset,
        "Next offset" => queue.next_offset,
        "Dead letters" => queue.dead_letters,
        "Kept dead letters" => Some(queue.kept_dead_letters).filter(|&count| count > 0),
        "Since start" => format!(
            "{} stored, {} delivered, {} acknowledged, {} dead-lettered, {} dropped",
            totals.stored, totals.delivered, totals.acknowledged, totals.dead_lettered, totals.dropped
        ),
    ];
    let (report, groups) = (TextReport::fields(fields).remark(dlq::about_kept(queue)), groups.iter().map(group::row));
    out.show(&detail, report.section("Groups", groups).section("Settings", settings::rows(&detail)))
}
