//! What `weir check` found, as JSON and as text.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use weir_core::{DamageReport, DamagedQueueKind, LOST_AND_FOUND, OffsetRanges, QueueDamage};
use weir_model::Offset;

use crate::output::{TableRow, TextReport, counted, row};

/// The text lists every lost offset, but only this many ranges of the other kinds.
const SHOWN_RANGES: usize = 8;

pub struct CheckOutput {
    data_dir: String,
    findings: DamageReport,
    pub is_sound: bool,
    /// The copies of the damaged files that a repair has kept.
    pub kept: Vec<String>,
}

/// What a data directory holds, in words.
pub fn describe_contents(queues: u64, messages: u64, backlog_messages: u64) -> String {
    let (queues, messages) = (counted(queues, "queue"), counted(messages, "message"));
    match backlog_messages {
        0 => format!("{queues} and {messages}"),
        count => format!("{queues}, {messages} in them, and {} for MQTT sessions", counted(count, "message")),
    }
}

impl CheckOutput {
    pub fn of(directory: &Path, findings: &DamageReport) -> Self {
        let (data_dir, is_sound) = (directory.display().to_string(), findings.faults.is_empty());
        Self { data_dir, findings: findings.clone(), is_sound, kept: Vec::new() }
    }

    pub fn faulty_files(&self) -> u64 {
        BTreeSet::from_iter(self.findings.faults.iter().map(|fault| &fault.file)).len() as u64
    }

    pub fn report(&self) -> TextReport {
        let DamageReport { faults, queue_damage, is_exact, queues, messages, backlog_messages, .. } = &self.findings;
        let contents = describe_contents(*queues, *messages, *backlog_messages);
        if self.is_sound {
            return TextReport::new().line(format!("{} is sound, and holds {contents}.", self.data_dir));
        }
        let lost = self.rows(|it| {
            let files = Vec::from_iter(it.files.iter().cloned()).join(" ");
            Some([offset_cells(&it.lost, usize::MAX)?, row!["In" => files]].concat())
        });
        let rescued = self.rows(|it| offset_cells(&it.rescued, SHOWN_RANGES));
        let maybe_lost = self.rows(|it| Some(row!["Offsets" => range_text(it.maybe_lost.clone()?)]));
        let maybe_repeated = self.rows(|it| offset_cells(&it.maybe_repeated, SHOWN_RANGES));
        let lost_groups = self.rows(|it| (it.lost_groups > 0).then(|| row!["Groups" => it.lost_groups]));
        let found = self.rows(|it| (it.found > 0).then(|| row!["Messages" => it.found]));
        let how_to_reach = format!("To reach these, run `weir vhost add {LOST_AND_FOUND}`:");
        let is_harmless = *is_exact && queue_damage.iter().all(|it| it.lost.is_empty() && it.found == 0);
        TextReport::list(faults, |fault| row!["File" => fault.file, "Fault" => fault.what], "")
            .section("Lost:", lost)
            .section("Damaged in a segment, and saved from the log:", rescued)
            .section("May have been stored, and are lost if so:", maybe_lost)
            .section("May have been settled or removed, and will be there again:", maybe_repeated)
            .section("Groups that are lost, until their consumers make them again:", lost_groups)
            .section(&format!("Without a name or a session. {how_to_reach}"), found)
            .remark(self.caveat())
            .remark(Some(format!("{}A repair saves {contents}.", if is_harmless { "Nothing is lost. " } else { "" })))
    }

    fn caveat(&self) -> Option<&str> {
        (!self.findings.is_exact).then_some(if self.findings.lacks_checkpoint {
            "Both checkpoints are lost. So are older names, groups and settings, and a missing file cannot be noticed."
        } else {
            "Some records of the log are lost without trace. They may also have made or changed queues, groups, \
             sessions, bindings or retained messages."
        })
    }

    /// A row for each queue for which `cells` returns any, with the queue's name in front.
    fn rows(&self, cells: fn(&QueueDamage) -> Option<TableRow>) -> impl Iterator<Item = TableRow> {
        self.findings.queue_damage.iter().filter_map(move |damage| {
            let (kind, virtual_host, name) = identity(damage);
            let kind = if matches!(damage.holder, DamagedQueueKind::Backlog { .. }) { "session backlog" } else { kind };
            Some([row!["Kind" => kind, "Vhost" => virtual_host, "Name" => name], cells(damage)?].concat())
        })
    }
}

/// The kind, virtual host and name. A session backlog is named by its client id, if that is known.
fn identity(damage: &QueueDamage) -> (&str, Option<&String>, Option<&String>) {
    match &damage.holder {
        DamagedQueueKind::Queue { virtual_host, name } => ("queue", Some(virtual_host), Some(name)),
        DamagedQueueKind::Backlog { client_id } => ("backlog", None, client_id.as_ref()),
        DamagedQueueKind::Table { name } => ("table", None, Some(name)),
    }
}

fn offset_cells(offsets: &OffsetRanges, most_ranges: usize) -> Option<TableRow> {
    let more = offsets.runs().nth(most_ranges).map(|_| "...".to_owned());
    let text = Vec::from_iter(offsets.runs().take(most_ranges).map(range_text).chain(more)).join(", ");
    (!offsets.is_empty()).then(|| row!["Messages" => offsets.len(), "Offsets" => text])
}

fn range_text(range: RangeInclusive<Offset>) -> String {
    let (Offset(first), Offset(last)) = range.into_inner();
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

impl Serialize for CheckOutput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = serializer.serialize_map(None)?;
        json.serialize_entry("data_dir", &self.data_dir)?;
        json.serialize_entry("sound", &self.is_sound)?;
        json.serialize_entry("exact", &self.findings.is_exact)?;
        json.serialize_entry("lacks_checkpoint", &self.findings.lacks_checkpoint)?;
        json.serialize_entry("queues", &self.findings.queues)?;
        json.serialize_entry("messages", &self.findings.messages)?;
        json.serialize_entry("backlog_messages", &self.findings.backlog_messages)?;
        json.serialize_entry("faults", &self.findings.faults)?;
        json.serialize_entry("affected", &Vec::from_iter(self.findings.queue_damage.iter().map(QueueDamageJson)))?;
        json.serialize_entry("kept", &self.kept)?;
        json.end()
    }
}

struct QueueDamageJson<'a>(&'a QueueDamage);

impl Serialize for QueueDamageJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, virtual_host, name) = identity(self.0);
        let pairs = |offsets: &OffsetRanges| Vec::from_iter(offsets.runs().map(RangeInclusive::into_inner));
        let mut json = serializer.serialize_map(None)?;
        json.serialize_entry("kind", kind)?;
        json.serialize_entry("virtual_host", &virtual_host)?;
        json.serialize_entry("name", &name)?;
        json.serialize_entry("files", &self.0.files)?;
        json.serialize_entry("lost", &pairs(&self.0.lost))?;
        json.serialize_entry("rescued", &pairs(&self.0.rescued))?;
        json.serialize_entry("maybe_lost", self.0.maybe_lost.clone().map(RangeInclusive::into_inner).as_slice())?;
        json.serialize_entry("maybe_repeated", &pairs(&self.0.maybe_repeated))?;
        json.serialize_entry("found", &self.0.found)?;
        json.serialize_entry("lost_groups", &self.0.lost_groups)?;
        json.end()
    }
}
