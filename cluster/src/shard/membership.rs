//! Changes of the membership and of the leader. Any replica takes a request, and forwards it to the leader.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::convert::Infallible;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::RaftReplica;
use crate::ClusterChangeError::{self, Conflict, NoLeader, NoSuchMember, Undecided};
use crate::protocol::{IneligibleReason, JoinReason, MembershipRequest, MembershipResult, ProcessId};
use crate::raft::{Membership, ReplicaConfig, ReplicaId, nodes_of};
use crate::{AdminCommand, NodeId};

type MembershipChange = openraft::ChangeMembers<ReplicaId, ReplicaConfig>;
type ChangeResult<T = ()> = Result<T, ClusterChangeError>;

/// Decides the request if this node leads, and otherwise forwards it.
pub(crate) async fn submit(replica: &RaftReplica, request: MembershipRequest) -> MembershipResult {
    let leader = leader_other_than(replica, None).await.ok_or(NoLeader)?;
    if leader != replica.id.node() {
        return replica.shard.transport.request_change(leader, request).await;
    }
    let limit = replica.settings().rpc_timeout() * 4;
    timeout(limit, decide(replica, request)).await.unwrap_or(Err(Undecided))?;
    Ok(replica.log.identity().cluster)
}

/// Asks that this replica become a voter, whenever it is a learner that has caught up.
pub(super) async fn seek_promotion(replica: &RaftReplica) -> Infallible {
    loop {
        replica.wait_for_view(|view| view.leader.is_some() && view.has_caught_up && !view.is_voter).await;
        let is_listed = replica.membership().get_node(&replica.id).is_some();
        if is_listed && let Err(refusal) = submit(replica, MembershipRequest::Promote(replica.id)).await {
            tracing::debug!(%refusal, "not a voter yet");
        }
        sleep(replica.settings().heartbeat() * 2).await;
    }
}

/// A change of voters has two steps. If a leader took only the first, quorums of both the old and the new voters
/// would stay necessary.
pub(super) async fn finish_joint_changes(replica: &RaftReplica) -> Infallible {
    let settings = replica.settings();
    loop {
        sleep(settings.heartbeat()).await;
        let _guard = replica.deciding.lock().await;
        if replica.leads() && replica.metrics().membership_config.membership().get_joint_config().len() > 1 {
            _ = timeout(settings.rpc_timeout(), commit(replica, MembershipChange::AddVoterIds([].into()))).await;
        }
    }
}

/// Waits for about as long as an election takes.
async fn leader_other_than(replica: &RaftReplica, former: Option<NodeId>) -> Option<NodeId> {
    let mut views = replica.shard.view.subscribe();
    let view = views.wait_for(|view| view.leader.is_some() && view.leader != former);
    timeout(replica.settings().rpc_timeout(), view).await.ok()?.ok()?.leader
}

async fn decide(replica: &RaftReplica, request: MembershipRequest) -> ChangeResult {
    let _guard = replica.deciding.lock().await;
    match request {
        MembershipRequest::Admin(AdminCommand::Add(node, address)) => add(replica, node, address).await,
        MembershipRequest::Admin(AdminCommand::Remove(node)) => remove(replica, node).await,
        MembershipRequest::Admin(AdminCommand::TransferLeader(to)) => transfer_leadership(replica, to).await,
        MembershipRequest::Admin(AdminCommand::Verify) => {
            replica.shard.verifications.request();
            Ok(())
        }
        MembershipRequest::Join(new, process, reason) => admit(replica, new, process, reason).await,
        MembershipRequest::Promote(learner) => promote(replica, learner).await,
    }
}

async fn add(replica: &RaftReplica, node: NodeId, address: String) -> ChangeResult {
    let (membership, transport) = (replica.membership(), &replica.shard.transport);
    let has_address = |id: &ReplicaId, config| transport.resolve(id.node(), Some(config)).is_ok_and(|it| it == address);
    if replicas_of(&membership, node).is_ok() {
        return Err(Conflict(format!("node {node} is a member already")));
    } else if let Some((other, _)) = membership.nodes().find(|&(id, config)| has_address(id, config)) {
        return Err(Conflict(format!("node {} has that address", other.node())));
    }
    tracing::info!(node, address, "adding a member");
    let config = ReplicaConfig { address: Some(address), is_added: true };
    commit(replica, MembershipChange::AddNodes([(ReplicaId::placeholder(node), config)].into())).await
}

async fn remove(replica: &RaftReplica, node: NodeId) -> ChangeResult {
    let membership = replica.membership();
    let replicas = replicas_of(&membership, node)?;
    check_quorum_without(replica, node, &membership, membership.voter_ids().count()).await?;
    // A leader that removes itself leaves the cluster without one until its lease has run out.
    if node == replica.id.node()
        && transfer_leadership(replica, None).await.is_ok()
        && let Some(leader) = leader_other_than(replica, Some(node)).await
    {
        let request = MembershipRequest::Admin(AdminCommand::Remove(node));
        return replica.shard.transport.request_change(leader, request).await.map(drop);
    }
    tracing::info!(node, "removing a member");
    commit(replica, removal(&membership, replicas)).await
}

/// Replaces a node's replica with an empty learner. Once that has committed, a quorum of the other voters has every
/// entry that the old replica had acknowledged.
async fn admit(replica: &RaftReplica, new: ReplicaId, process: ProcessId, reason: JoinReason) -> ChangeResult {
    let (membership, node) = (replica.membership(), new.node());
    let mut old = replicas_of(&membership, node)?;
    let mut config = old.first().and_then(|id| membership.get_node(id)).cloned().unwrap_or_default();
    // A sole voter must wait for a node that has been a voter, or it would confirm messages on one disk.
    config.is_added &= !membership.voter_ids().any(|voter| old.contains(&voter));
    old.remove(&new);
    match reason {
        JoinReason::Superseded(own) if old.contains(&own) => return Err(Conflict("it is still a member".into())),
        JoinReason::Damaged if replica.log.damage.is_found() => {
            return Err(Conflict("no node with sound data leads".into()));
        }
        // Learners count too, so that damaged replicas are replaced one at a time.
        JoinReason::Damaged => {
            let joined = membership.nodes().filter(|(id, _)| id.has_joined()).count();
            check_quorum_without(replica, node, &membership, joined).await?;
        }
        JoinReason::NoLog | JoinReason::Superseded(_) => {}
    }
    check_identity(replica, node, process).await?;
    tracing::info!(node, replica = %new, "a member joins with an empty replica");
    let addition = MembershipChange::AddNodes([(new, config)].into());
    commit(replica, MembershipChange::Batch(vec![removal(&membership, old), addition])).await
}

async fn promote(replica: &RaftReplica, learner: ReplicaId) -> ChangeResult {
    replica.membership().get_node(&learner).ok_or(NoSuchMember(learner.node()))?;
    tracing::info!(node = learner.node(), "a member has caught up, and becomes a voter");
    commit(replica, MembershipChange::AddVoterIds([learner].into())).await
}

async fn transfer_leadership(replica: &RaftReplica, to: Option<NodeId>) -> ChangeResult {
    let own = replica.id.node();
    to.map(|node| replicas_of(&replica.membership(), node)).transpose()?;
    if to == Some(own) {
        return Ok(());
    }
    let target = choose_target(replica, to).await?;
    replica.transfer_target.send_replace(Some(target));
    _ = replica.transfer_target.subscribe().wait_for(Option::is_none).await;
    let refusal = || Conflict(format!("node {} did not take over", target.node()));
    (leader_other_than(replica, Some(own)).await == Some(target.node())).then_some(()).ok_or_else(refusal)
}

/// Returns the `wanted` node's replica, or else the eligible voter that is furthest ahead.
async fn choose_target(replica: &RaftReplica, wanted: Option<NodeId>) -> ChangeResult<ReplicaId> {
    let metrics = replica.metrics().clone();
    let answering = replica.shard.view.borrow().answering.clone();
    let is_wanted = |id| id != replica.id.node() && wanted.map_or(answering.contains(&id), |it| it == id);
    let mut voters = Vec::from_iter(metrics.membership_config.voter_ids().filter(|id| is_wanted(id.node())));
    voters.sort_by_key(|id| Reverse(metrics.replication.as_ref().and_then(|all| *all.get(id)?)));
    let mut reason = wanted.map_or("no other voter answers".into(), |id| format!("node {id} is not a voter"));
    for id in voters {
        match replica.shard.transport.eligibility_of(id.node()).await {
            Ok(()) => return Ok(id),
            Err(cause) => {
                let context = if wanted.is_none() { "no other node can take over, and " } else { "" };
                reason = format!("{context}node {} cannot lead: {cause}", id.node());
            }
        }
    }
    Err(Conflict(reason))
}

/// A joining node may have been configured with the id of a voter that the quorum depends on.
async fn check_identity(replica: &RaftReplica, node: NodeId, process: ProcessId) -> ChangeResult {
    Err(Conflict(match replica.shard.health.is_at_address(node, process).await {
        Ok(true) => return Ok(()),
        Ok(false) => format!("another node has the id {node}, and is at its address"),
        Err(error) => format!("the leader cannot reach node {node} at its address: {error}"),
    }))
}

/// A change of voters takes effect before it commits, so one that cannot commit would stop the cluster. `size`
/// includes the node that is to leave.
async fn check_quorum_without(
    replica: &RaftReplica,
    node: NodeId,
    membership: &Membership,
    size: usize,
) -> ChangeResult {
    let mut voters = nodes_of(membership.voter_ids());
    if !voters.remove(&node) {
        return Ok(());
    }
    let (own, transport) = (replica.id.node(), &replica.shard.transport);
    let answers =
        async |id| id == own || !matches!(transport.eligibility_of(id).await, Err(IneligibleReason::Unreachable));
    let answering = join_all(voters.into_iter().map(answers)).await.into_iter().filter(|&answers| answers).count();
    let refusal = || Conflict(format!("without node {node}, no majority of the voters would answer"));
    (2 * answering >= size).then_some(()).ok_or_else(refusal)
}

async fn commit(replica: &RaftReplica, change: MembershipChange) -> ChangeResult {
    match replica.raft.change_membership(change, false).await {
        Ok(_) => Ok(()),
        Err(error) if error.forward_to_leader().is_some() => Err(NoLeader),
        Err(error) => Err(Conflict(error.to_string())),
    }
}

/// A node has two replicas in the membership while one is replacing the other.
fn replicas_of(membership: &Membership, node: NodeId) -> ChangeResult<BTreeSet<ReplicaId>> {
    let replicas = BTreeSet::from_iter(membership.nodes().map(|(&id, _)| id).filter(|id| id.node() == node));
    if replicas.is_empty() { Err(NoSuchMember(node)) } else { Ok(replicas) }
}

fn removal(membership: &Membership, replicas: BTreeSet<ReplicaId>) -> MembershipChange {
    let (voters, learners) = replicas.into_iter().partition(|&id| membership.voter_ids().any(|voter| voter == id));
    MembershipChange::Batch(vec![MembershipChange::RemoveVoters(voters), MembershipChange::RemoveNodes(learners)])
}
