//! The list of what needs an operator's attention, which the API and the metrics both show.
//!
//! To add a kind, give it a variant of `FindingKind`, and offer its findings to the list in [`collect`].

mod backlogs;
mod bridges;
mod files;
mod list;
mod node;
mod queues;
mod schedules;
mod sessions;
mod subscribers;
mod wording;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_model::Time;

pub(crate) use self::list::FindingList;
use super::Node;
use crate::clock;

/// A list is reused for this many times as long as it took to collect, so that polling takes little of a core however
/// large the broker is.
const REUSE_FACTOR: u32 = 20;
const LONGEST_REUSE: Duration = Duration::from_secs(10);

/// The last list, and until when it is reused.
#[derive(Default)]
pub(super) struct FindingsCache(Mutex<(Arc<FindingList>, Time)>);

impl Node {
    /// This blocks for a time in proportion to the number of queues, sessions and connections.
    pub(crate) fn findings(&self) -> Arc<FindingList> {
        let (list, fresh_until) = &mut *self.findings.0.lock();
        let start = clock::steady();
        if start >= *fresh_until {
            *list = collect(self).into();
            let end = clock::steady();
            *fresh_until = end + (end.since(start) * REUSE_FACTOR).min(LONGEST_REUSE);
        }
        list.clone()
    }
}

fn collect(node: &Node) -> FindingList {
    let mut list = FindingList::default();
    if let Some(serving) = node.serving() {
        let free_bytes = node.disk.available_bytes().ok();
        let huge_bytes = node.memory_budget.min(free_bytes.unwrap_or(u64::MAX)) / 2;
        let (backlog_settings, now) = (serving.engine.settings().session_queues.clone(), clock::now());
        node::offer_resources(&serving.engine, free_bytes, now, &mut list);
        node.cluster.iter().for_each(|cluster| node::offer_members(&cluster.local_status(), &mut list));
        queues::offer(&serving, huge_bytes, now, &mut list);
        sessions::offer(&serving.mqtt_server, &backlog_settings, huge_bytes, now, &mut list);
        subscribers::offer(&serving.connections, now, &mut list);
        bridges::offer(&serving.bridge_reports(now), &mut list);
        schedules::offer(&serving.schedules.reports(), serving.engine.system_time(now), &mut list);
        files::offer(&node.metadata.latest(), &node.file_origin(0).members, &mut list);
    }
    list
}
