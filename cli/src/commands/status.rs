//! `weir status`: the first thing to run when something is wrong.

use anyhow::Result;
use bytesize::ByteSize;
use weir_api::{BrokerStatus, Group, MAX_LIMIT, Mode, Queue};

use super::{bridge, dlq, group};
use crate::output::{HumanAge, TableRow, TextReport, row};
use crate::{ApiClient, ApiPath, OutputFormat};

/// How many of the groups and queues in trouble are named.
const WORST: usize = 5;

pub(super) fn run(api: &ApiClient, out: OutputFormat) -> Result<()> {
    let mut status: BrokerStatus = api.get(ApiPath::to("status"))?;
    for command in status.findings.iter_mut().flat_map(|finding| &mut finding.command) {
        *command = api.addressed(command);
    }
    let mut behind: Vec<Group> = api.first(WORST, ApiPath::to("groups").with("sort", "lag"))?;
    behind.retain(|group| group.lag > 0);
    let failing = dlq::queues_with_dead_letters(api, WORST)?;
    let unread = queues_without_groups(api)?;
    let is_new = status.queues == 0 && status.findings.is_empty() && status.bridges.is_empty();
    let report = with_findings(summary(&status, &api.url), &status)
        .section("Bridges", status.bridges.iter().map(bridge::bridge_row))
        .section("Furthest behind (weir group show QUEUE GROUP)", behind.iter().map(group::row))
        .section("Waiting for a first consumer (weir queue browse QUEUE)", unread.iter().map(backlog_row))
        .section("Most dead letters (weir dlq list QUEUE)", failing.iter().map(dlq::queue_row))
        .remark(is_new.then_some("There are no queues yet. Try: weir publish orders 'order 1'"));
    out.show(&status, report)
}

fn with_findings(report: TextReport, status: &BrokerStatus) -> TextReport {
    let report = report.remark((!status.findings.is_empty()).then_some("Needs attention"));
    let report = status.findings.iter().fold(report, |report, finding| {
        let report = report.line(format!("{}: {}", finding.severity.as_str(), finding.summary));
        let report = report.line(format!("  {}", finding.advice));
        finding.command.iter().fold(report, |report, command| report.line(format!("    {command}")))
    });
    let omitted = status.findings_omitted;
    if omitted > 0 { report.line(format!("And {omitted} more of these kinds, none of them worse.")) } else { report }
}

/// Finds queues whose messages wait for a first consumer, and so appear in no group's lag.
fn queues_without_groups(api: &ApiClient) -> Result<Vec<Queue>> {
    let largest: Vec<Queue> = api.first(MAX_LIMIT, ApiPath::to("queues").with("sort", "messages"))?;
    let is_work = |it: &Queue| it.r#type == Mode::Classic && !it.name.ends_with(dlq::SUFFIX);
    let has_jobs = |it: &Queue| it.messages > it.kept_dead_letters;
    Ok(largest.into_iter().filter(|it| is_work(it) && it.groups == 0 && has_jobs(it)).take(WORST).collect())
}

fn backlog_row(queue: &Queue) -> TableRow {
    row!["Queue" => queue.name, "Messages" => queue.messages, "Oldest" => queue.oldest_age_ms.map(HumanAge)]
}

fn summary(status: &BrokerStatus, url: &str) -> TextReport {
    let listeners = status.listeners.iter().map(|(name, addresses)| format!("{name} {}", addresses.join(" ")));
    TextReport::fields(row![
        "Broker" => format!("Weir {} at {url}, up {}", status.version, HumanAge::since(status.started_at)),
        "Cluster" => status.node_id.map(|id| format!("led by node {id}, whose figures these are")),
        "Listeners" => listeners.collect::<Vec<_>>().join(", "),
        "Virtual hosts" => (status.virtual_hosts.len() > 1).then(|| status.virtual_hosts.join(", ")),
        "Memory" => ByteSize(status.memory_bytes),
        "Disk" => format!("{} used, {} free", ByteSize(status.disk.used_bytes), ByteSize(status.disk.free_bytes)),
        "Connections" => status.connections,
        "Queues" => status.queues,
        "Groups" => status.groups,
        "Messages" => status.messages,
        "Lag" => status.lag,
        "Pending" => status.pending,
        "Dead letters" => status.dead_letters,
        "Kept dead letters" => Some(status.kept_dead_letters).filter(|&count| count > 0),
    ])
}
