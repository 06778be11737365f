//! The series of a cluster node. They show its own view, so that a scrape waits for no other node.

use weir_cluster::{Cluster, RaftRole, VerificationResult};
use weir_metadata::Snapshot;

use super::exposition::{MetricsPage, labels};

pub(super) fn render(cluster: &Cluster, metadata: &Snapshot, page: &mut MetricsPage) {
    let report = cluster.local_status();
    let own = report.members.iter().find(|member| member.id == cluster.id()).map(|member| member.role);
    let roles = [("leader", RaftRole::Leader), ("follower", RaftRole::Follower), ("learner", RaftRole::Learner)]
        .map(|(name, role)| (labels(&[("role", name)]), u8::from(own == Some(role))));
    page.family("weir_cluster_role", "1 for the role that this node has.", roles);
    for (name, help, value) in [
        ("weir_cluster_term", "It rises with each election.", report.term),
        ("weir_cluster_has_leader", "1 while a leader with a majority is in touch.", report.leader.is_some().into()),
        ("weir_cluster_committed_index", "The last entry known to have committed.", report.committed),
        ("weir_cluster_first_index", "The oldest entry in this node's log.", report.first),
        ("weir_cluster_damaged", "1 while this node cannot read all of its data.", report.is_damaged.into()),
    ] {
        page.single(name, help, Some(value));
    }

    let members = Vec::from_iter(report.members.iter().map(|it| (labels(&[("node", &it.id.to_string())]), it)));
    let lags = members.iter().filter_map(|(node, member)| Some((node, member.lag?)));
    page.family("weir_cluster_replication_lag_entries", "Entries that the leader has and a member has not.", lags);
    let silences = members.iter().filter_map(|(node, member)| Some((node, member.silence?.as_secs_f64())));
    page.family("weir_cluster_member_silence_seconds", "Since a member last answered the leader.", silences);
    let differs = |finding| u8::from(finding == VerificationResult::Differs);
    let findings = members.iter().filter_map(|(node, member)| Some((node, differs(member.verification?))));
    page.family("weir_cluster_replica_differs", "1 if a member's replica differed at the last comparison.", findings);
    let files =
        members.iter().filter_map(|(node, member)| Some((node, u8::from(metadata.file_differs_on(member.id)?))));
    page.family("weir_cluster_file_differs", "1 if a member's configuration file differs from the cluster's.", files);
    let offsets = members.iter().filter_map(|(node, member)| Some((node, member.clock_offset?)));
    page.family("weir_cluster_clock_offset_seconds", "How far a member's clock is ahead of this node's.", offsets);
}
