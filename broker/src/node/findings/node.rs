//! Findings about the broker itself: its disk, its memory, and the members of its cluster.

use bytesize::ByteSize;
use weir_api::{Finding, FindingKind, Severity};
use weir_cli::output::HumanAge;
use weir_cluster::{ClusterStatus, RaftRole, VerificationResult};
use weir_core::Engine;
use weir_model::{MemoryLevel, Time};

use super::FindingList;

fn finding(kind: FindingKind, is_critical: bool) -> Finding {
    Finding { kind, severity: if is_critical { Severity::Critical } else { Severity::Warning }, ..Finding::default() }
}

pub(super) fn offer_resources(engine: &Engine, free_bytes: Option<u64>, now: Time, list: &mut FindingList) {
    let is_refusing = !engine.has_disk_space();
    if is_refusing || engine.is_disk_tight() {
        list.offer(finding(FindingKind::DiskSpace, is_refusing), |finding| {
            let free = free_bytes.map(|bytes| format!(", with {} free", ByteSize(bytes))).unwrap_or_default();
            finding.summary = match is_refusing {
                true => format!("The disk is full or failing{free}, so publishes are refused."),
                false => format!("The disk is nearly full{free}, and publishes will soon be refused."),
            };
            finding.advice = "Make room on the disk, or purge a queue. To see the largest:".into();
            finding.command = Some("weir queue list --sort messages".into());
        });
    }
    let level = engine.memory(now);
    if let Some(memory) = engine.memory_use(now).filter(|_| level > MemoryLevel::Ample) {
        list.offer(finding(FindingKind::MemoryShort, level >= MemoryLevel::Full), |finding| {
            let [used, budget] = [memory.used, memory.budget].map(ByteSize);
            finding.summary =
                format!("The broker uses {used} of its {budget} of memory, and slows or refuses clients.");
            finding.advice = "Raise limits.max_memory, or find the clients that use the most:".into();
            finding.command = Some("weir connection list".into());
        });
    }
}

/// `status` is the leader's.
pub(super) fn offer_members(status: &ClusterStatus, list: &mut FindingList) {
    let voters = || status.members.iter().filter(|member| member.role != RaftRole::Learner);
    let answering = voters().filter(|member| member.is_answering != Some(false)).count();
    let has_none_to_spare = 2 * answering.saturating_sub(1) <= voters().count();
    for member in &status.members {
        let is_silent = member.is_answering == Some(false);
        let silence = member.silence.filter(|_| is_silent).map(|silence| silence.as_millis() as u64);
        let trouble = match (silence, member.verification) {
            (Some(ms), _) => format!("has not answered for {}", HumanAge(ms)),
            _ if is_silent => "does not answer".to_owned(),
            (_, Some(VerificationResult::Differs)) => "has a replica that differs from the others".to_owned(),
            (_, Some(VerificationResult::Damaged)) => "has a damaged replica".to_owned(),
            _ => continue,
        };
        let leaves_no_spare = is_silent && has_none_to_spare && member.role != RaftRole::Learner;
        let (client, age_ms) = (Some(member.id.to_string()), silence);
        let found = Finding { client, age_ms, ..finding(FindingKind::NodeInTrouble, leaves_no_spare || !is_silent) };
        list.offer(found, |finding| {
            finding.summary = format!("Node {} {trouble}.", member.id);
            if leaves_no_spare {
                finding.summary += " If one more node fails, the cluster stops.";
            }
            let advice =
                if is_silent { "Start it, or check its network" } else { "Empty its data directory, and start it" };
            finding.advice = format!("{advice}. To see all nodes:");
            finding.command = Some("weir cluster status".into());
        });
    }
}
