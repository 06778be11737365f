//! Findings about work that waits or has failed: backlogs, dead letters, and messages that no group is to get.

use std::time::Duration;

use weir_api::{Finding, FindingKind, Severity};
use weir_cli::output::counted;
use weir_core::{GroupReport, Holdup, OldestMessage, QueueAdmin, QueueReport};
use weir_model::{Mode, QueueName, QuotedText, Time};

use super::FindingList;
use super::wording::{age, command, queue_in};

/// A burst is worked off sooner than this.
const WAITING_TIME: Duration = Duration::from_secs(60);

/// `origin` is a queue whose dead letters come here. `holdups` have been reported already, and are graver.
pub(super) fn offer(
    host: &str,
    queue: &QueueAdmin,
    origin: Option<&QueueName>,
    holdups: &[Holdup],
    now: Time,
    list: &mut FindingList,
) {
    let report = queue.report(now);
    offer_dead_letters(host, &report, list);
    offer_unwanted(host, queue, list, now);
    let is_reported = |group: Option<&str>| {
        holdups.iter().any(|holdup| match holdup {
            Holdup::Backlog(backlog) => backlog.group.is_none() || backlog.group.as_deref() == group,
            Holdup::Consumer(consumer) => Some(consumer.group.as_str()) == group,
        })
    };
    for group in report.groups.iter().filter(|group| !is_reported(Some(&group.id))) {
        if group.paused || waited(group.oldest, now) >= Some(WAITING_TIME) {
            let finding = notice(FindingKind::BacklogWaiting, host, report.name.as_str(), group.lag);
            let age_ms = waited(group.oldest, now).map(|age| age.as_millis() as u64);
            list.offer(Finding { group: Some(group.id.clone()), age_ms, ..finding }, |finding| {
                describe_group(host, report.name.as_str(), group, finding);
            });
        }
    }
    if !is_reported(None) {
        offer_without_groups(host, &report, origin, list, now);
    }
}

fn offer_without_groups(
    host: &str,
    report: &QueueReport,
    origin: Option<&QueueName>,
    list: &mut FindingList,
    now: Time,
) {
    // Messages are meant to wait in a stream, in a `.dlq`, and for the expiry that ends a delay before a retry.
    let is_work =
        report.mode == Mode::Classic && !report.name.holds_dead_letters() && !report.forwards_oldest_on_expiry;
    let (name, due) = (report.name.as_str(), report.messages - report.delayed - report.kept_dead_letters);
    let Some(waited) = waited(report.oldest, now).filter(|_| is_work && report.groups.is_empty() && due > 0) else {
        return;
    };
    if origin.is_none() && waited < WAITING_TIME {
        return;
    }
    let finding =
        Finding { age_ms: Some(waited.as_millis() as u64), ..notice(FindingKind::BacklogWaiting, host, name, due) };
    list.offer(finding, |finding| {
        let (queue, held) = (queue_in(host, name), counted(due, "message"));
        let (rest, advice) = match origin.map(|origin| QuotedText::from(origin.as_str())) {
            Some(origin) => (format!("It gets dead letters, such as those of {origin}"), "Redrive or discard them."),
            None => (format!("One has waited for {}", age(finding)), "Start a consumer."),
        };
        finding.summary = format!("The queue {queue} has no consumer, and holds {held}. {rest}.");
        (finding.advice, finding.command) = (format!("{advice} To see them:"), command(host, "queue browse", &[name]));
    });
}

fn waited(oldest: Option<OldestMessage>, now: Time) -> Option<Duration> {
    Some(now.since(oldest?.since?))
}

fn notice(kind: FindingKind, host: &str, queue: &str, messages: u64) -> Finding {
    let (vhost, queue) = (Some(host.to_owned()), Some(queue.to_owned()));
    Finding { kind, severity: Severity::Notice, vhost, queue, messages: Some(messages), ..Finding::default() }
}

fn describe_group(host: &str, queue: &str, group: &GroupReport, finding: &mut Finding) {
    let (state, advice, subcommand) = match group {
        GroupReport { paused: true, .. } => ("is paused", "To let it go on:", "group resume"),
        GroupReport { members: 0, .. } => ("has no members", "Start its consumers. To watch it:", "group show"),
        _ => ("is behind", "Add consumers, or find out what slows them:", "group show"),
    };
    let (id, lag) = (QuotedText::from(group.id.as_str()), counted(group.lag, "message"));
    finding.summary = format!("The group {id} of {} {state}, with {lag} to do.", queue_in(host, queue));
    if finding.age_ms.is_some() {
        finding.summary += &format!(" One has waited for {}.", age(finding));
    }
    (finding.advice, finding.command) = (advice.into(), command(host, subcommand, &[queue, &group.id]));
}

/// A `.dlq` queue speaks for itself, so it is found even if its own queue has been deleted.
fn offer_dead_letters(host: &str, report: &QueueReport, list: &mut FindingList) {
    if let Some(origin) = report.name.dead_letter_origin().filter(|_| report.messages > 0) {
        list.offer(notice(FindingKind::DeadLetters, host, origin, report.messages), |finding| {
            let letters = counted(report.messages, "dead letter");
            finding.summary = format!("The queue {} has {letters}.", queue_in(host, origin));
            finding.advice = "Redrive or discard them. To see why they failed:".into();
            finding.command = command(host, "dlq list", &[origin]);
        });
    }
    let (name, kept) = (report.name.as_str(), report.kept_dead_letters);
    if kept > 0 {
        let finding = Finding { severity: Severity::Warning, ..notice(FindingKind::DeadLetters, host, name, kept) };
        list.offer(finding, |finding| {
            let (queue, letters) = (queue_in(host, name), counted(kept, "dead letter"));
            finding.summary = format!("The queue {queue} keeps {letters}, for lack of a route or of room.");
            finding.advice = "Bind a queue with room to its dead-letter exchange. To see that exchange:".into();
            finding.command = command(host, "queue show", &[name]);
        });
    }
}

fn offer_unwanted(host: &str, queue: &QueueAdmin, list: &mut FindingList, now: Time) {
    let (Some((count, first)), name) = (queue.unwanted(now), queue.name().as_str()) else { return };
    let finding = Finding { severity: Severity::Warning, ..notice(FindingKind::NoMatchingGroup, host, name, count) };
    list.offer(finding, |finding| {
        let (queue_name, held) = (queue_in(host, name), counted(count, "message"));
        finding.summary = format!("The queue {queue_name} holds {held} that none of its groups will take.");
        finding.advice = "Add a group that takes them, seek one back, or cancel them. To see the first:".into();
        finding.command = command(host, "message", &[&queue.name().message_id(first)]);
    });
}
