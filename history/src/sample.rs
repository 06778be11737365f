//! What the engine's reports say about a virtual host, its queues and their groups at one moment.

use serde::Serialize;
use weir_core::{Engine, GroupReport, MessageTotals, OldestMessage, QueueReport};
use weir_model::{Mode, Time};

use crate::series::Incarnation;
use crate::span::{Counts, Gauges};

/// What a series is about: a virtual host, one of its queues, or a group of that.
#[derive(Clone, Copy, Serialize)]
pub struct Subject<'a> {
    pub virtual_host: &'a str,
    pub queue: Option<&'a str>,
    pub group: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Sample {
    pub incarnation: Incarnation,
    pub totals: Counts,
    pub gauges: Gauges,
}

/// Passes a sample of each subject in a virtual host to `record`. This blocks.
pub(crate) fn sample(host: &Engine, now: Time, mut record: impl FnMut(Subject<'_>, Sample)) {
    let (admin, whole) = (host.admin(), Subject { virtual_host: host.virtual_host(), queue: None, group: None });
    // These are read first, so that a queue that is deleted meanwhile is not counted twice.
    let (mut totals, mut gauges) = (admin.deleted_totals(), Gauges::default());
    for report in admin.queues().into_iter().map(|queue| queue.report(now)) {
        let (queue, own) = (Some(report.name.as_str()), gauges_of_queue(&report));
        let incarnation = [report.number as u32, 0];
        record(Subject { queue, ..whole }, Sample { incarnation, totals: counts(report.totals), gauges: own });
        for group in &report.groups {
            let incarnation = [report.number as u32, group.number as u32];
            let sample = Sample { incarnation, totals: counts(group.totals), gauges: gauges_of_group(group) };
            record(Subject { queue, group: Some(&group.id), ..whole }, sample);
            gauges.lag += group.lag;
        }
        totals += report.totals;
        (gauges.messages, gauges.pending) = (gauges.messages + own.messages, gauges.pending + own.pending);
        if !report.name.holds_dead_letters() {
            gauges.waiting_since = gauges.waiting_since.into_iter().chain(own.waiting_since).min();
        }
    }
    record(whole, Sample { totals: counts(totals), gauges, ..Sample::default() });
}

fn counts(MessageTotals { stored, delivered, acknowledged, failed, dead_lettered, .. }: MessageTotals) -> Counts {
    [stored, delivered, acknowledged, failed, dead_lettered]
}

/// A queue is as far behind as its slowest group. Without groups, the messages of a classic queue wait for the first.
fn gauges_of_queue(queue: &QueueReport) -> Gauges {
    let groups = || queue.groups.iter().map(gauges_of_group);
    let unclaimed = queue.oldest.filter(|_| queue.mode == Mode::Classic && queue.groups.is_empty());
    Gauges {
        messages: queue.messages,
        lag: groups().map(|group| group.lag).max().unwrap_or(0),
        pending: groups().map(|group| group.pending).sum(),
        waiting_since: groups().filter_map(|group| group.waiting_since).min().or(seconds(unclaimed)),
    }
}

fn gauges_of_group(&GroupReport { lag, delayed, pending, oldest, .. }: &GroupReport) -> Gauges {
    Gauges { messages: lag + delayed, lag, pending, waiting_since: seconds(oldest) }
}

fn seconds(oldest: Option<OldestMessage>) -> Option<u64> {
    Some(oldest?.since?.as_ms() / 1000)
}
