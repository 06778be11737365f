//! Findings about queues, groups and their members. The core decides who holds a queue up.

use weir_api::{Finding, FindingKind, Severity};
use weir_cli::output::counted;
use weir_core::{Holdup, SilenceSymptom, SilentConsumer, UnattendedBacklog};
use weir_model::{QuotedText, Time};

use super::wording::{age, backlog, command, percent, queue_in};
use super::{FindingList, backlogs};
use crate::node::ServingEngine;

/// The queue that a finding is about.
#[derive(Clone, Copy)]
struct QueueInHost<'a> {
    host: &'a str,
    name: &'a str,
}

pub(super) fn offer(serving: &ServingEngine, huge_bytes: u64, now: Time, list: &mut FindingList) {
    for host in serving.engine.virtual_hosts() {
        let origins = serving.dead_letter_origins(&host, now);
        for admin in host.admin().queues() {
            let queue = QueueInHost { host: host.virtual_host(), name: admin.name().as_str() };
            let holdups = admin.holdups(huge_bytes, now);
            let origin = origins.get(admin.name()).and_then(|origins| origins.first());
            backlogs::offer(queue.host, &admin, origin, &holdups, now, list);
            for holdup in holdups {
                match holdup {
                    Holdup::Backlog(it) => list.offer(of_backlog(queue, &it, now), |f| describe_backlog(queue, &it, f)),
                    Holdup::Consumer(it) => {
                        list.offer(of_consumer(queue, &it, now), |finding| describe_consumer(queue, &it, finding));
                    }
                }
            }
        }
    }
}

impl QueueInHost<'_> {
    fn finding(self, kind: FindingKind, is_critical: bool, since: Time, now: Time) -> Finding {
        Finding {
            kind,
            severity: if is_critical { Severity::Critical } else { Severity::Warning },
            vhost: Some(self.host.to_owned()),
            queue: Some(self.name.to_owned()),
            age_ms: Some(now.since(since).as_millis() as u64),
            ..Finding::default()
        }
    }
}

fn of_backlog(queue: QueueInHost<'_>, waiting: &UnattendedBacklog, now: Time) -> Finding {
    let kind = if waiting.group.is_some() { FindingKind::UnusedGroup } else { FindingKind::AbandonedQueue };
    Finding {
        group: waiting.group.clone(),
        messages: Some(waiting.messages),
        bytes: Some(waiting.bytes),
        ..queue.finding(kind, waiting.fullness.is_some(), waiting.since, now)
    }
}

fn describe_backlog(QueueInHost { host, name }: QueueInHost<'_>, waiting: &UnattendedBacklog, finding: &mut Finding) {
    let (queue, backlog, age) = (queue_in(host, name), backlog(finding), age(finding));
    if let Some(group) = &waiting.group {
        let id = QuotedText::from(group.as_str());
        finding.summary = format!("The group {id} of {queue} has had no members for {age}, and keeps {backlog}.");
        let resume = if waiting.paused { "Resume the group and start" } else { "Start" };
        finding.advice = format!("{resume} its consumers. If nobody needs these messages, delete the group:");
        finding.command = command(host, "group delete", &[name, group]);
    } else {
        finding.summary = format!("The queue {queue} has had no consumer for {age}, and keeps {backlog}.");
        finding.advice = "Start a consumer. If nobody needs these messages, delete the queue:".into();
        finding.command = command(host, "queue delete --if-unused", &[name]);
    }
    if let Some(fullness) = waiting.fullness {
        finding.summary += &format!(" The queue is {} full, and refuses publishes at its limit.", percent(fullness));
    }
}

fn of_consumer(queue: QueueInHost<'_>, consumer: &SilentConsumer, now: Time) -> Finding {
    let loses_leases = consumer.symptom != SilenceSymptom::NeverAcks;
    Finding {
        group: Some(consumer.group.clone()),
        client: Some(consumer.client.clone()),
        messages: Some(consumer.messages),
        ..queue.finding(FindingKind::ConsumerNotSettling, loses_leases, consumer.since, now)
    }
}

fn describe_consumer(QueueInHost { host, name }: QueueInHost<'_>, consumer: &SilentConsumer, finding: &mut Finding) {
    let [client, group] = [&consumer.client, &consumer.group].map(|text| QuotedText::from(text.as_str()));
    let (held, age) = (counted(consumer.messages, "message"), age(finding));
    let (trouble, advice) = match consumer.symptom {
        SilenceSymptom::SendsNoCommands => (
            format!("has never settled a message, so its deliveries have been timing out for {age}"),
            "Subscribe with the user property ack-mode=auto, or publish to $queue/<name>/$ack for each message.",
        ),
        SilenceSymptom::Hung => (
            format!("let a lease expire {age} ago, and has settled nothing since"),
            "If it hangs, restart it or close its connection. If its jobs take this long, extend their leases.",
        ),
        SilenceSymptom::NeverAcks => (
            format!("has never settled a message, and has held {held} for up to {age}"),
            "Make it ack each message, or consume with no-ack.",
        ),
    };
    finding.summary = format!("The consumer {client} in the group {group} of {} {trouble}.", queue_in(host, name));
    finding.advice = format!("{advice} To see what it holds:");
    finding.command = command(host, "group show", &[name, &consumer.group]);
}
