//! What an import has done, or would.

use serde::Serialize;
use weir_api::{Change, ChangeAction, ImportResult, Omission, QueueDrop};

use super::backlog::Backlog;
use crate::output::{TextReport, counted, row};

/// The kinds of object, as the API and as people name them.
const KINDS: [(&str, &str); 7] = [
    ("virtual_host", "virtual hosts"),
    ("virtual_host_settings", "settings of virtual hosts"),
    ("user", "users"),
    ("policy", "policies"),
    ("queue", "queues"),
    ("exchange", "exchanges"),
    ("binding", "bindings"),
];

#[derive(Serialize)]
pub(super) struct ImportReport {
    dry_run: bool,
    changes: Vec<Change>,
    drops: Vec<QueueDrop>,
    left_out: Vec<Omission>,
    backlogs: Vec<Backlog>,
}

impl ImportReport {
    pub(super) fn new(
        ImportResult { changes, drops, left_out, .. }: ImportResult,
        backlogs: Vec<Backlog>,
        dry_run: bool,
    ) -> Self {
        Self { dry_run, changes, drops, left_out, backlogs }
    }

    pub(super) fn has_all_messages(&self) -> bool {
        self.backlogs.iter().all(|backlog| backlog.failure.is_none())
    }

    pub(super) fn text(&self) -> TextReport {
        let count =
            |kind, action| self.changes.iter().filter(|it| it.kind == kind && it.action == action).count() as u64;
        let kinds = KINDS.into_iter().filter(|(kind, _)| self.changes.iter().any(|change| change.kind == *kind));
        let kinds = kinds.map(|(kind, name)| {
            let (added, changed) =
                (count(kind, ChangeAction::Add), count(kind, ChangeAction::Change) + count(kind, ChangeAction::Remove));
            row!["Objects" => name, "Added" => added, "Replaced" => changed]
        });
        let replaced = self.changes.iter().filter(|change| change.action == ChangeAction::Change);
        let replaced = replaced.map(|change| {
            row!["Object" => change.description, "Keys" => Vec::from_iter(change.keys.iter().map(|it| it.key.clone()))]
        });
        let drops =
            self.drops.iter().map(|it| row!["Vhost" => it.vhost, "Queue" => it.queue, "Messages" => it.messages]);
        let backlogs = self.backlogs.iter().map(|Backlog { queue, messages, consumers, moved, .. }| {
            row![
                "Vhost" => queue.vhost,
                "Queue" => queue.name,
                "Found" => messages,
                "Moved" => moved,
                "Consumers" => consumers,
            ]
        });
        let report = TextReport::new().line(self.summary()).section("Definitions", kinds).section("Replaced", replaced);
        let report = report.section("Dropped from Weir's queues", drops).section("Messages at RabbitMQ", backlogs);
        self.remarks().fold(report, |report, remark| report.remark(Some(remark)))
    }

    fn summary(&self) -> String {
        let objects = counted(self.changes.len() as u64, "object");
        let (found, moved) = self.backlogs.iter().fold((0, 0), |sums, it| (sums.0 + it.messages, sums.1 + it.moved));
        match self.dry_run {
            true => format!("This would import {objects} and move {}.", counted(found, "message")),
            false => format!("Imported {objects} and moved {}.", counted(moved, "message")),
        }
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let left_out =
            self.left_out.iter().map(|Omission { object, reason }| format!("Left out: the {object}: {reason}"));
        let failures = self.backlogs.iter().filter_map(|Backlog { queue, failure, .. }| {
            Some(format!("Not all moved: the queue {:?} in {:?}: {}", queue.name, queue.vhost, failure.as_ref()?))
        });
        let has_consumers = self.backlogs.iter().any(|it| it.consumers > 0 && !it.queue.is_stream);
        let consumers = "RabbitMQ has consumers, and what they hold stays there. Stop them, and run this again.";
        let has_guest =
            self.changes.iter().any(|it| it.keys.iter().any(|it| it.key == "loopback_only" && it.after == true));
        let guest = "As on RabbitMQ, guest may log in only from the broker's machine. \
                     To lift that: weir user set guest --unset loopback_only";
        left_out
            .chain(failures)
            .chain(has_consumers.then(|| consumers.to_owned()))
            .chain(has_guest.then(|| guest.to_owned()))
    }
}
