//! Configuration files that no longer say what is in effect.

use std::collections::BTreeSet;

use weir_api::{Finding, FindingKind};
use weir_metadata::Snapshot;

use super::FindingList;

pub(super) fn offer(metadata: &Snapshot, members: &BTreeSet<u64>, list: &mut FindingList) {
    let finding = || Finding { kind: FindingKind::FileDiffers, ..Finding::default() };
    for node in members.iter().filter(|&&node| metadata.file_differs_on(node) == Some(true)) {
        list.offer(finding(), |finding| {
            finding.summary = format!("The configuration file of node {node} differs from the cluster's.");
            finding.advice = "Give every node the same file, and reload them. To see what is in effect:".into();
            finding.command = Some("weir export".into());
        });
    }
    for key in metadata.changed_since_file() {
        let vhost = Some(key.virtual_host.to_string()).filter(|host| !host.is_empty());
        list.offer(Finding { vhost, ..finding() }, |finding| {
            let how = if metadata.text(key).is_some() { "changed" } else { "removed" };
            finding.summary = format!("The configuration file has the {key}, which has been {how} since.");
            finding.advice = "Make the same change in the file, or undo it with weir apply FILE.".into();
        });
    }
}
