//! How a node without a log enters a cluster.
//!
//! The node cannot tell whether it is new or has lost its disk. So it joins any cluster that exists, as a new replica
//! that votes once it has caught up. A cluster is founded only when every peer says that it has none. One node then
//! founds it alone, and the others join.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::impls::leader_id_adv::LeaderId;
use tokio::time::{Instant, sleep};

use crate::health::HealthPoller;
use crate::protocol::{BootstrapState, HealthReport, JoinReason, MembershipRequest};
use crate::raft::{self, DataDirKind, LogId, NewReplica, NodeIdentity, ReplicaConfig, ReplicaId, StoredMembership};
use crate::transport::Transport;
use crate::{ClusterSettings, Error, NodeId};

/// Nodes seldom start at the same moment, so a short wait is not logged.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
const EXPLAIN_EVERY: Duration = Duration::from_secs(10);
/// A cluster's nodes poll each other every eight heartbeats. A founder waits for longer, so that it hears from an
/// existing cluster even if its own `peers` are outdated.
const HEARTBEATS_BEFORE_FOUNDING: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
enum BootstrapStep {
    Found,
    AskToJoin(NodeId),
    GiveUp(NodeId),
    Wait(String),
}

/// What a node knows about itself and its peers when it decides on its next step.
struct PeerSurvey {
    own: NodeId,
    data_dir: DataDirKind,
    peers: BTreeSet<NodeId>,
    /// The reports of the other peers that answered.
    reports: BTreeMap<NodeId, HealthReport>,
    /// A caller that belongs to a cluster and is not among the peers.
    unlisted_caller: Option<NodeId>,
}

/// Polls the peers until this node can found a cluster, or a leader has admitted it.
pub(crate) async fn found_or_join(transport: &Transport, health: &HealthPoller) -> Result<NewReplica, Error> {
    let (settings, started, mut explained) = (&transport.settings, Instant::now(), None);
    let replica = ReplicaId::fresh(settings.id);
    loop {
        let has_listened = started.elapsed() >= settings.heartbeat() * HEARTBEATS_BEFORE_FOUNDING;
        let reason = match PeerSurvey::take(transport, health).await.next_step() {
            BootstrapStep::Found if has_listened => return Ok(found(settings, replica)),
            BootstrapStep::Found => "it listens for a cluster that may exist".to_owned(),
            BootstrapStep::AskToJoin(contact) => {
                let join = MembershipRequest::Join(replica, transport.process, JoinReason::NoLog);
                match transport.request_change(contact, join).await {
                    Ok(cluster) => return Ok(NewReplica { identity: NodeIdentity { replica, cluster }, seed: None }),
                    Err(refusal) => refusal.to_string(),
                }
            }
            BootstrapStep::GiveUp(other) => return Err(Error::TwoHistories(other)),
            BootstrapStep::Wait(reason) => reason,
        };
        let is_known = |(said, at): &(String, Instant)| *said == reason && at.elapsed() < EXPLAIN_EVERY;
        if started.elapsed() >= EXPLAIN_AFTER && !explained.as_ref().is_some_and(is_known) {
            tracing::warn!(reason, "not a member of the cluster yet");
            explained = Some((reason, Instant::now()));
        }
        sleep(settings.heartbeat()).await;
    }
}

/// The founder is the only voter until the others have its data.
fn found(settings: &ClusterSettings, replica: ReplicaId) -> NewReplica {
    tracing::info!("founding a cluster");
    let entry = LogId::new(LeaderId { term: 1, node_id: replica }, 1);
    let nodes = settings.peers.keys().map(|&node| (node, ReplicaConfig::default()));
    let seed = Some(StoredMembership::new(Some(entry), raft::founding_membership(replica, nodes)));
    NewReplica { identity: NodeIdentity { replica, cluster: raft::new_cluster_id() }, seed }
}

impl PeerSurvey {
    async fn take(transport: &Transport, health: &HealthPoller) -> Self {
        let (own, peers) = (transport.settings.id, transport.settings.peer_ids());
        let reports = health.poll_others(&peers).await;
        let (data_dir, unlisted_caller) = (*transport.data_dir.lock(), transport.unlisted_caller.get().copied());
        Self { own, data_dir, peers, reports, unlisted_caller }
    }

    fn next_step(&self) -> BootstrapStep {
        let with_data = self.find(|it| !matches!(it.state, BootstrapState::Empty { .. }));
        // Any replica forwards the request, and the leader may not be among this node's peers.
        let contact = self.find(|it| it.state == BootstrapState::Replica { has_leader: true });
        let has_cluster = matches!(self.data_dir, DataDirKind::Replica(_))
            || self.find(|it| matches!(it.state, BootstrapState::Replica { .. })).is_some();
        match (with_data, contact) {
            (Some(other), _) if self.data_dir == DataDirKind::SingleNode => BootstrapStep::GiveUp(other),
            (_, Some(contact)) => BootstrapStep::AskToJoin(contact),
            _ if has_cluster => BootstrapStep::Wait("the nodes that have data have no leader".into()),
            _ => self.reason_not_to_found(with_data).map_or(BootstrapStep::Found, BootstrapStep::Wait),
        }
    }

    fn reason_not_to_found(&self, with_data: Option<NodeId>) -> Option<String> {
        let silent = self.peers.iter().find(|&&id| id != self.own && !self.reports.contains_key(&id));
        let has_other_peers =
            |it: &HealthReport| matches!(&it.state, BootstrapState::Empty { peers } if *peers != self.peers);
        let own_data = (self.data_dir == DataDirKind::SingleNode).then_some(self.own);
        let founder = own_data.or(with_data).or(self.peers.first().copied()).filter(|&id| id != self.own);
        Some(if let Some(id) = self.unlisted_caller {
            format!("node {id} of an existing cluster has called, and is not in cluster.peers")
        } else if let Some(id) = silent {
            format!("node {id} does not answer, and a new cluster needs every peer")
        } else if let Some(id) = self.find(has_other_peers) {
            format!("node {id} has other ids in cluster.peers")
        } else if let Some(id) = founder {
            format!("node {id} has yet to found the cluster")
        } else {
            // Two nodes with one id would each found a cluster. Only one of them can be at that id's address.
            let id = self.find(|it| it.finds_caller != Some(true))?;
            format!("node {id} does not find this node at its address in cluster.peers; is its node_id right?")
        })
    }

    fn find(&self, is_wanted: impl Fn(&HealthReport) -> bool) -> Option<NodeId> {
        self.reports.iter().find(|(_, health)| is_wanted(health)).map(|(&id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn empty() -> BootstrapState {
        BootstrapState::Empty { peers: [1, 2, 3].into() }
    }

    fn survey(own: NodeId, data_dir: DataDirKind, others: &[BootstrapState]) -> PeerSurvey {
        let health = |state| HealthReport {
            feature_version: 0,
            state,
            process: 0,
            finds_caller: Some(true),
            system_time: SystemTime::now(),
            uptime: None,
            cluster_time: None,
        };
        let reports = (1..).filter(|&id| id != own).zip(others.iter().cloned().map(health)).collect();
        PeerSurvey { own, data_dir, peers: [1, 2, 3].into(), reports, unlisted_caller: None }
    }

    #[test]
    fn one_node_founds_a_cluster_and_only_when_every_peer_is_empty() {
        assert_eq!(survey(1, DataDirKind::Empty, &[empty(), empty()]).next_step(), BootstrapStep::Found);
        assert_eq!(survey(3, DataDirKind::SingleNode, &[empty(), empty()]).next_step(), BootstrapStep::Found);
        let mut misplaced = survey(1, DataDirKind::Empty, &[empty(), empty()]);
        misplaced.reports.get_mut(&3).unwrap().finds_caller = Some(false);
        for (survey, reason) in [
            (survey(2, DataDirKind::Empty, &[empty(), empty()]), "node 1 has yet to found"),
            (survey(1, DataDirKind::Empty, &[empty(), BootstrapState::SingleNode]), "node 3 has yet to found"),
            (survey(1, DataDirKind::Empty, &[empty()]), "node 3 does not answer"),
            (survey(1, DataDirKind::SingleNode, &[empty()]), "node 3 does not answer"),
            (
                survey(1, DataDirKind::Empty, &[empty(), BootstrapState::Empty { peers: [1, 3].into() }]),
                "node 3 has other ids",
            ),
            (
                survey(1, DataDirKind::Empty, &[empty(), BootstrapState::Replica { has_leader: false }]),
                "have no leader",
            ),
            (survey(1, DataDirKind::Replica(raft::new_cluster_id()), &[empty(), empty()]), "have no leader"),
            (
                PeerSurvey { unlisted_caller: Some(4), ..survey(1, DataDirKind::Empty, &[empty(), empty()]) },
                "node 4 of an",
            ),
            (misplaced, "node 3 does not find this node"),
        ] {
            assert!(matches!(survey.next_step(), BootstrapStep::Wait(said) if said.contains(reason)), "{reason}");
        }
    }

    #[test]
    fn an_empty_node_joins_what_exists_and_one_with_a_single_nodes_data_never_does() {
        let others = [BootstrapState::Replica { has_leader: false }, BootstrapState::Replica { has_leader: true }];
        assert_eq!(survey(1, DataDirKind::Empty, &others).next_step(), BootstrapStep::AskToJoin(3));
        assert_eq!(survey(1, DataDirKind::SingleNode, &others).next_step(), BootstrapStep::GiveUp(2));
        assert_eq!(
            survey(1, DataDirKind::SingleNode, &[BootstrapState::SingleNode]).next_step(),
            BootstrapStep::GiveUp(2)
        );
    }
}
