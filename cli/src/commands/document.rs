//! `weir export` and `weir apply`: all metadata as one document.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;
use weir_api::{ApplyRequest, ApplyResult, Change, ChangeAction, Definition, KeyChange};

use super::permissions::refuse_vhost;
use crate::output::{self, TableCell, TextReport, counted, row};
use crate::terminal::spinner;
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

/// Keys come in this order, and then by name. What is referred to comes before what refers to it.
const FIRST_KEYS: &str = "name vhost cron timezone queue source destination type pattern regex apply_to priority allow deny \
    allow_anonymous anonymous roles users virtual_hosts virtual_host_settings queue_manager mqtt \
    policies topics queues exchanges bindings schedules";

pub(super) fn export(api: &ApiClient, out: OutputFormat) -> Result<()> {
    refuse_vhost(api)?;
    let document: Definition = spinner("Exporting", || api.get(ApiPath::to("export")))?;
    match out {
        OutputFormat::Json => out.show(&document, TextReport::new()),
        OutputFormat::Text => output::write(serde_yaml::to_string(&in_order(document.0.into())?)?.as_bytes()),
    }
}

fn in_order(json: Value) -> Result<serde_yaml::Value> {
    Ok(match json {
        Value::Object(keys) => {
            let mut keys = Vec::from_iter(keys);
            keys.sort_by_cached_key(|(key, _)| FIRST_KEYS.split(' ').position(|it| it == key).unwrap_or(usize::MAX));
            let entries = keys.into_iter().map(|(key, value)| Ok((key.into(), in_order(value)?)));
            entries.collect::<Result<serde_yaml::Mapping>>()?.into()
        }
        Value::Array(items) => items.into_iter().map(in_order).collect::<Result<Vec<_>>>()?.into(),
        scalar => serde_yaml::to_value(scalar)?,
    })
}

#[derive(Args)]
pub struct ApplyArgs {
    /// An export or a configuration file, or - for stdin
    file: PathBuf,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove whatever the file does not have, queues included
    #[arg(long)]
    prune: bool,
    /// Even if no administrator is left
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl ApplyArgs {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        refuse_vhost(api)?;
        let name = self.file.display().to_string();
        let document = if name == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(&self.file) };
        let document = document.with_context(|| format!("cannot read {name}"))?;
        let request =
            ApplyRequest { document, prune: Some(self.prune), force: Some(self.force), ..ApplyRequest::default() };
        let send = |dry_run, confirm| {
            let request = ApplyRequest { dry_run: Some(dry_run), confirm: Some(confirm), ..request.clone() };
            spinner("Applying", || api.post::<ApplyResult>(ApiPath::to("apply"), &request))
                .with_context(|| name.clone())
        };
        let result = match (self.dry_run, self.prune) {
            (true, _) => send(true, false)?,
            (_, false) => self.confirmation.if_it_drops(|confirm| send(false, confirm))?,
            (_, true) => {
                let planned = send(true, false)?;
                let (removed, dropped) = (count(&planned, ChangeAction::Remove), dropped(&planned));
                if removed + dropped > 0 {
                    self.confirmation.ask(format!(
                        "remove {} and drop {}",
                        counted(removed, "object"),
                        counted(dropped, "message")
                    ))?;
                }
                send(false, dropped > 0)?
            }
        };
        out.show(&result, report(&result, self.dry_run))
    }
}

fn count(result: &ApplyResult, action: ChangeAction) -> u64 {
    result.changes.iter().filter(|change| change.action == action).count() as u64
}

fn dropped(result: &ApplyResult) -> u64 {
    result.drops.iter().map(|drop| drop.messages).sum()
}

fn report(result: &ApplyResult, is_dry_run: bool) -> TextReport {
    let [added, changed, removed] =
        [ChangeAction::Add, ChangeAction::Change, ChangeAction::Remove].map(|it| count(result, it));
    let dropped = counted(dropped(result), "message");
    let summary = match is_dry_run {
        _ if result.changes.is_empty() => "Nothing differs.".to_owned(),
        true => format!("This would add {added}, change {changed} and remove {removed}, and drop {dropped}."),
        false => format!("Added {added}, changed {changed} and removed {removed}, and dropped {dropped}."),
    };
    let drops = result.drops.iter().map(|drop| {
        row![
            "Vhost" => drop.vhost,
            "Queue" => drop.queue.as_deref().unwrap_or("(MQTT sessions)"),
            "Messages" => drop.messages,
        ]
    });
    let ignored = (!result.ignored.is_empty()).then(|| result.ignored.join("; "));
    let report = result.changes.iter().fold(TextReport::new(), with_change).line(summary).section("Dropped", drops);
    report.remark(ignored.map(|keys| format!("Left out, since a node takes them only from its own file: {keys}")))
}

fn with_change(report: TextReport, change: &Change) -> TextReport {
    let (sign, keys) = match change.action {
        ChangeAction::Add => ('+', &change.keys[..]),
        ChangeAction::Change => ('~', &change.keys[..]),
        ChangeAction::Remove => ('-', &[][..]),
    };
    let shown = |value: &Value| if value.is_null() { "(unset)".to_owned() } else { value.text() };
    keys.iter().fold(
        report.line(format!("{sign} {}", change.description)),
        |report, KeyChange { key, before, after }| match change.action {
            ChangeAction::Change => report.line(format!("    {key}: {} -> {}", shown(before), shown(after))),
            _ => report.line(format!("    {key}: {}", shown(after))),
        },
    )
}
