//! `weir dlq`: dead letters.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;
use weir_api::{DeadLetterProgress, MAX_LIMIT, Message, MessagePage, Queue, Selection};

use super::dlq_holders::{behind_exchanges, holders, is_own_dlq, letters_in, one_holder};
use super::message::{self, MessageViewArgs, body_text, preview};
use super::{POSITION, QueueArg};
use crate::output::{HumanAge, TableRow, TextReport, counted, none, row};
use crate::terminal::count_bar;
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, OutputFormat};

pub(super) const SUFFIX: &str = ".dlq";
const HOLDER: &str = "The queue that holds them, if the dead-letter exchange leads to several";

#[derive(Subcommand)]
pub enum DlqCommand {
    /// List a queue's dead letters and why they failed, or the queues that have any
    #[command(visible_alias = "ls")]
    List {
        /// The queue where they failed
        #[arg(value_parser = origin)]
        queue: Option<QueueArg>,
        /// Only those that this group failed
        #[arg(long, requires = "queue")]
        group: Option<String>,
        #[arg(long, value_name = "POSITION", requires = "queue", help = POSITION)]
        from: Option<String>,
        #[arg(long = "in", value_name = "QUEUE", requires = "queue", help = HOLDER)]
        holder: Option<QueueArg>,
        /// List at most this many
        #[arg(short = 'n', long, value_name = "N", default_value = "100")]
        limit: NonZeroUsize,
    },
    /// Show one dead letter in full
    Show {
        /// The queue where they failed
        #[arg(value_parser = origin)]
        queue: QueueArg,
        /// Its offset, as `weir dlq list` shows it
        offset: u64,
        #[arg(long = "in", value_name = "QUEUE", help = HOLDER)]
        holder: Option<QueueArg>,
        #[command(flatten)]
        view: MessageViewArgs,
    },
    /// Give dead letters back to the group that failed them
    #[command(override_usage = "weir dlq redrive [OPTIONS] <QUEUE> <OFFSET...|--all>")]
    Redrive(DeadLetterArgs),
    /// Remove dead letters for good
    #[command(override_usage = "weir dlq discard [OPTIONS] <QUEUE> <OFFSET...|--all>")]
    Discard {
        #[command(flatten)]
        chosen: DeadLetterArgs,
        /// Those that the queue itself keeps for lack of a route or of room, by their offsets in `weir queue browse`
        #[arg(long)]
        kept: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

/// Accepts `orders.dlq` for `orders`, since that is the name that a list of queues shows.
fn origin(given: &str) -> Result<QueueArg, Infallible> {
    Ok(given.strip_suffix(SUFFIX).unwrap_or(given).into())
}

impl DlqCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        match self {
            Self::List { queue: None, limit, .. } => {
                let (queues, routed) = (queues_with_dead_letters(api, limit.get())?, behind_exchanges(api)?);
                let if_empty = if routed.is_empty() { "No dead letters." } else { "No dead letters in .dlq queues." };
                out.show(
                    &queues,
                    TextReport::list(&queues, queue_row, if_empty).section("Behind dead-letter exchanges", routed),
                )
            }
            Self::List { queue: Some(queue), group, from, holder, limit } => {
                // The queue may have been deleted, and have left its dead letters behind.
                let kept = api.get(queue.route()).ok().as_ref().and_then(about_kept);
                let what = if kept.is_some() { "dead letters in its .dlq queue" } else { "dead letters" };
                let if_empty = none(what, group.is_some() || from.is_some());
                let all = Vec::from_iter(holders(api, &queue)?.into_iter().map(|it| it.name));
                let holder = holder.map(|it| it.0).or(all.first().cloned()).unwrap_or(format!("{}{SUFFIX}", queue.0));
                let route = letters_in(&queue, &holder).with_some("group", group).with_some("from", from);
                let (letters, more) = message::page(api, limit, route)?;
                let others = Vec::from_iter(all.iter().filter(|&name| *name != holder));
                let report = TextReport::list(&letters, letter_row, if_empty)
                    .remark((!is_own_dlq(&queue, &holder)).then(|| format!("These are in the queue {holder:?}.")))
                    .remark((!others.is_empty()).then(|| format!("There are more in {others:?}; choose with --in.")))
                    .remark((!letters.is_empty()).then_some("Next: weir dlq show|redrive|discard QUEUE OFFSET"))
                    .remark(kept)
                    .remark(more);
                out.show(&letters, report)
            }
            Self::Show { queue, offset, holder, view } => {
                view.show_dead_letter(api, out, &QueueArg(one_holder(api, &queue, holder)?), offset)
            }
            Self::Redrive(chosen) => chosen.located(api)?.apply(&REDRIVE, api, out),
            Self::Discard { chosen, kept, confirmation } => {
                let chosen = DeadLetterArgs { kept, ..chosen }.located(api)?;
                confirmation.ask(format!("discard {}", chosen.describe(api)?))?;
                chosen.apply(&DISCARD, api, out)
            }
        }
    }
}

/// Those with the most come first.
pub(super) fn queues_with_dead_letters(api: &ApiClient, limit: usize) -> Result<Vec<Queue>> {
    let mut queues: Vec<Queue> = api.first(limit, ApiPath::to("queues").with("sort", "dead_letters"))?;
    queues.retain(|queue| queue.dead_letters + queue.kept_dead_letters > 0);
    Ok(queues)
}

pub(super) fn queue_row(queue: &Queue) -> TableRow {
    row!["Queue" => queue.name, "Dead letters" => queue.dead_letters, "Kept" => queue.kept_dead_letters]
}

/// Explains the dead letters that a queue keeps, if it has any.
pub(super) fn about_kept(queue: &Queue) -> Option<String> {
    (queue.kept_dead_letters > 0).then(|| {
        format!(
            "The queue keeps {} until there is a route with room. To give up: weir dlq discard QUEUE --kept --all",
            counted(queue.kept_dead_letters, "dead letter")
        )
    })
}

fn letter_row(letter: &Message) -> TableRow {
    let cause = letter.dead_letter.as_ref();
    row![
        "Offset" => letter.offset,
        "Age" => HumanAge::since(letter.stored_at),
        "Was" => cause.map(message::origin),
        "Group" => cause.map(|cause| &cause.group),
        "Reason" => cause.map(|cause| &cause.reason),
        "Detail" => cause.and_then(|cause| cause.detail.as_deref()).map(preview),
        "Body" => preview(&body_text(letter)),
    ]
}

struct ActionWords {
    route: &'static str,
    doing: &'static str,
    did: &'static str,
}

const REDRIVE: ActionWords = ActionWords { route: "redrive", doing: "Redriving", did: "Redrove" };
const DISCARD: ActionWords = ActionWords { route: "discard", doing: "Discarding", did: "Discarded" };

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["offsets", "all"]).required(true))]
pub struct DeadLetterArgs {
    /// The queue where they failed
    #[arg(value_parser = origin)]
    queue: QueueArg,
    /// Their offsets, as `weir dlq list` shows them
    #[arg(value_name = "OFFSET")]
    offsets: Vec<u64>,
    /// All that are there now
    #[arg(long)]
    all: bool,
    /// Only those that this group failed
    #[arg(long)]
    group: Option<String>,
    #[arg(long = "in", value_name = "QUEUE", help = HOLDER)]
    holder: Option<QueueArg>,
    #[arg(skip)]
    kept: bool,
}

#[derive(Default, Serialize)]
struct DeadLetterTotals {
    done: u64,
    skipped: u64,
    reason: Option<String>,
}

impl DeadLetterArgs {
    /// Fixes the queue that holds them, unless that is the `.dlq` or the queue itself.
    fn located(self, api: &ApiClient) -> Result<Self> {
        if self.kept {
            return Ok(self);
        }
        let holder = one_holder(api, &self.queue, self.holder)?;
        Ok(Self { holder: (!is_own_dlq(&self.queue, &holder)).then_some(QueueArg(holder)), ..self })
    }

    /// An offset that is given twice counts once.
    fn offsets(&self) -> BTreeSet<u64> {
        self.offsets.iter().copied().collect()
    }

    fn count(&self, api: &ApiClient) -> Result<u64> {
        let list = self.queue.route().join(if self.kept { "messages" } else { "dead-letters" }).with("max_body", 0);
        let list = list.with_some("in", self.holder.as_ref().map(|it| &it.0));
        let list = list.with_some("group", self.group.as_ref().filter(|_| !self.kept));
        let is_there = |offset| -> Result<u64> {
            let page: MessagePage = api.get(list.clone().with("from", offset).with("limit", 1))?;
            Ok(page.items.iter().any(|it| it.offset == offset && (it.kept || !self.kept)).into())
        };
        match (self.all, self.kept) {
            (false, _) => self.offsets().into_iter().map(is_there).sum(),
            (true, true) => Ok(api.get::<Queue>(self.queue.route())?.kept_dead_letters),
            (true, false) => Ok(api.get::<MessagePage>(list.with("limit", 1))?.total),
        }
    }

    fn describe(&self, api: &ApiClient) -> Result<String> {
        let holder = self.holder.as_ref().map(|holder| format!(" in {holder}")).unwrap_or_default();
        let letters = format!("{} of {}{holder}", counted(self.count(api)?, "dead letter"), self.queue);
        Ok(match &self.group {
            Some(group) if !self.kept => format!("{letters} that {group:?} failed"),
            Some(group) => format!("those that {group:?} failed among {letters}"),
            None => letters,
        })
    }

    fn apply(self, action: &ActionWords, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let outcome = self.in_batches(action, api)?;
        let shown = out.tell(&outcome, format!("{} {}.", action.did, counted(outcome.done, "dead letter")));
        if let Some(reason) = outcome.reason {
            return Err(ExitStatus::Refused.because(format!("{} could not go back: {reason}", outcome.skipped)));
        }
        let list = if self.kept { "queue browse" } else { "dlq list" };
        let missing = (self.offsets().len() as u64).saturating_sub(outcome.done);
        let reason = format!("found no dead letter at {missing} of the offsets given");
        ExitStatus::NotFound.fail_if(missing > 0, format!("{reason}; see OFFSET in `weir {list} QUEUE`")).and(shown)
    }

    /// The first batch fixes the end offset, so a message that is dead-lettered again meanwhile is not taken twice.
    fn in_batches(&self, action: &ActionWords, api: &ApiClient) -> Result<DeadLetterTotals> {
        // Counting the offsets that are still there would take a request for each.
        let total = if self.all { self.count(api)? } else { self.offsets().len() as u64 };
        let bar = count_bar(action.doing, Some(total));
        let mut selection = Selection {
            offsets: (!self.all).then(|| self.offsets.clone()),
            all: self.all.then_some(true),
            kept: self.kept.then_some(true),
            group: self.group.clone(),
            r#in: self.holder.clone().map(|holder| holder.0),
            limit: Some(MAX_LIMIT as u64),
            ..Selection::default()
        };
        let mut outcome = DeadLetterTotals::default();
        let route = self.queue.route().join("dead-letters").join(action.route);
        loop {
            let step = api.post::<DeadLetterProgress>(route.clone(), &selection);
            let step = match outcome.done {
                0 => step?,
                done => step.with_context(|| format!("stopped after {}", counted(done, "dead letter")))?,
            };
            bar.inc(step.done + step.skipped);
            outcome.done += step.done;
            outcome.skipped += step.skipped;
            outcome.reason = outcome.reason.or(step.reason);
            if step.next.is_none() {
                return Ok(outcome);
            }
            (selection.from, selection.until) = (step.next, Some(step.until));
        }
    }
}
