//! The series of each queue and each group.

use std::cmp::Reverse;
use std::time::Duration;

use weir_core::{Engine, GroupReport, OldestMessage, QueueReport};
use weir_model::Time;

use super::exposition::{MetricsPage, labels};
use crate::config::SeriesLimits;

/// A name, its help, and where a report has its value.
type MetricFamily<Report> = (&'static str, &'static str, fn(&Report) -> u64);

const OF_QUEUES: [MetricFamily<QueueReport>; 7] = [
    ("weir_queue_messages", "Messages that the queue holds.", |queue| queue.messages),
    ("weir_queue_bytes", "The size of those messages.", |queue| queue.bytes),
    ("weir_queue_delayed_messages", "Messages whose delay is not over.", |queue| queue.delayed),
    ("weir_queue_kept_dead_letters", "Dead letters that wait for a route or for room.", |queue| {
        queue.kept_dead_letters
    }),
    ("weir_queue_consumers", "Consumers, in groups or not.", |queue| queue.consumers),
    ("weir_queue_stored_total", "Messages stored in the queue.", |queue| queue.totals.stored),
    ("weir_queue_dropped_total", "Messages dropped before they were settled.", |queue| queue.totals.dropped),
];

const OF_GROUPS: [MetricFamily<GroupReport>; 11] = [
    ("weir_group_lag_messages", "Messages that are due and not settled.", |group| group.lag),
    ("weir_group_pending_messages", "Deliveries that members hold.", |group| group.pending),
    ("weir_group_delayed_messages", "Messages that wait out a delay or a backoff.", |group| group.delayed),
    ("weir_group_members", "Members that can be given messages.", |group| group.members),
    ("weir_group_paused", "1 while the group is paused.", |group| group.paused.into()),
    ("weir_group_deliveries_total", "Deliveries, repeats included.", |group| group.totals.delivered),
    ("weir_group_redeliveries_total", "Deliveries that were not a message's first.", |group| group.totals.redelivered),
    ("weir_group_acknowledgements_total", "Messages settled as done.", |group| group.totals.acknowledged),
    ("weir_group_failures_total", "Nacks and lost leases that count towards a limit.", |group| group.totals.failed),
    ("weir_group_steals_total", "Deliveries that an idle member took from a stalled one.", |group| group.totals.stolen),
    ("weir_group_dead_letters_total", "Messages that the group gave up on.", |group| group.totals.dead_lettered),
];

pub(super) fn render(engine: &Engine, limits: SeriesLimits, now: Time, page: &mut MetricsPage) {
    let hosts = engine.virtual_hosts();
    let mut all = Vec::new();
    for host in &hosts {
        all.extend(host.admin().queues().iter().map(|queue| (host.virtual_host(), queue.report(now))));
    }
    page.single("weir_queues", "Queues, in all virtual hosts.", Some(all.len() as u64));
    let held = all.iter().map(|(_, queue)| queue.messages).sum();
    page.single("weir_messages", "Messages that they hold.", Some(held));

    // Exclusive queues are left out, since each would be a new series that lasts for one connection.
    all.retain(|(_, queue)| !queue.exclusive);
    // The implicit group of the client id `a@b` has the same id as the group `a` with the filter `b`.
    all.iter_mut().for_each(|(_, queue)| queue.groups.dedup_by(|a, b| a.id == b.id));
    let mut queues = Vec::from_iter(&all);
    let mut groups = Vec::from_iter(all.iter().flat_map(|it| it.1.groups.iter().map(move |group| (it, group))));
    let omitted = [
        (labels(&[("kind", "queue")]), keep_largest(&mut queues, limits.max_queues, |(_, queue)| queue.messages)),
        (labels(&[("kind", "group")]), keep_largest(&mut groups, limits.max_groups, |(_, group)| group.lag)),
    ];
    page.family("weir_metrics_omitted", "Queues and groups beyond the limits, which have no series.", omitted);

    let queues = Vec::from_iter(
        queues.into_iter().map(|(host, queue)| (labels(&[("vhost", host), ("queue", queue.name.as_str())]), queue)),
    );
    write(&OF_QUEUES, &queues, page);
    let ages = queues.iter().filter_map(|(labels, queue)| Some((labels, age(queue.oldest, now)?)));
    page.family("weir_queue_oldest_age_seconds", "The age of the first message that the queue holds.", ages);

    let groups = Vec::from_iter(groups.into_iter().map(|((host, queue), group)| {
        (labels(&[("vhost", host), ("queue", queue.name.as_str()), ("group", &group.id)]), group)
    }));
    write(&OF_GROUPS, &groups, page);
    let ages = groups.iter().filter_map(|(labels, group)| Some((labels, age(group.oldest, now)?)));
    page.family("weir_group_oldest_age_seconds", "How long the first message of the lag has been due.", ages);
}

/// Keeps the largest items, since alerts are about those, and returns how many were left out. The sort is stable, so
/// the choice does not flap between scrapes.
fn keep_largest<T>(items: &mut Vec<T>, limit: usize, size: impl Fn(&T) -> u64) -> usize {
    let excess = items.len().saturating_sub(limit);
    if excess > 0 {
        items.sort_by_key(|item| Reverse(size(item)));
        items.truncate(limit);
    }
    excess
}

fn write<Report>(families: &[MetricFamily<Report>], reports: &[(String, &Report)], page: &mut MetricsPage) {
    for (name, help, value) in families {
        page.family(name, help, reports.iter().map(|(labels, report)| (labels, value(report))));
    }
}

/// Zero if nothing waits, and unknown if the message cannot be read.
fn age(oldest: Option<OldestMessage>, now: Time) -> Option<f64> {
    let age = oldest.map_or(Some(Duration::ZERO), |oldest| oldest.since.map(|since| now.since(since)))?;
    Some(age.as_millis() as f64 / 1000.0)
}
