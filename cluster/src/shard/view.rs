//! Derives the [`ReplicaStanding`] and the [`ClusterStatus`] from openraft's metrics.

use std::convert::Infallible;
use std::time::Duration;

use openraft::Instant as _;
use tokio::time::Instant;

use super::replica::{RaftReplica, holds_the_only_copy, since_quorum, stays_voter};
use crate::raft::{RaftMetrics, ReplicaConfig, ReplicaId, next_index};
use crate::{ClusterStatus, Error, RaftRole, ReplicaStanding, ReplicaStatus};

/// A replica has caught up if it has applied all that had committed this long ago.
const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(2);

/// Publishes the replica's view whenever it changes, and fails if openraft does.
pub(super) async fn keep_current(replica: &RaftReplica) -> Result<Infallible, Error> {
    // The goal is an entry that had committed at some time. Once it is applied, the replica is current as of that time.
    let (mut goal, mut current_as_of) = (None, None);
    loop {
        let metrics = replica.metrics().clone();
        metrics.running_state.clone().map_err(Error::raft)?;
        if let Some((_, set_at)) = goal.take_if(|(committed, _)| metrics.last_applied >= Some(*committed)) {
            current_as_of = Some(set_at);
        }
        let has_caught_up = current_as_of.is_some_and(|at: Instant| at.elapsed() < CAUGHT_UP_WITHIN);
        let view = view_of(replica, &metrics, has_caught_up);
        let committed = metrics.cluster_committed.filter(|_| view.leader.is_some());
        goal = goal.or(committed.map(|committed| (committed, Instant::now())));
        let has_changed = replica.shard.view.send_if_modified(|old| log_changes(&std::mem::replace(old, view), old));
        if has_changed && replica.leads() {
            // The followers do not link to this leader until a heartbeat says that it has a quorum.
            replica.raft.trigger().heartbeat().await.map_err(Error::raft)?;
        }
        replica.role_change_or_tick().await;
    }
}

fn view_of(replica: &RaftReplica, metrics: &RaftMetrics, has_caught_up: bool) -> ReplicaStanding {
    let (id, timeout) = (replica.id.node(), replica.settings().election_timeout);
    let has_quorum = *replica.inbound.leader_with_quorum.lock() == Some(metrics.vote);
    let since_contact = metrics.last_leader_contact.filter(|_| has_quorum).map(|at| at.elapsed());
    let silence = if metrics.state.is_leader() { since_quorum(metrics) } else { since_contact };
    let leader = metrics.current_leader.map(ReplicaId::node).filter(|_| silence.is_some_and(|it| it < 2 * timeout));
    let heard = metrics.heartbeat.iter().flatten().filter(|(_, at)| at.is_some_and(|at| at.elapsed() < 4 * timeout));
    let answering = heard.map(|(id, _)| id.node()).chain(leader.filter(|&leader| leader == id)).collect();
    let is_voter =
        metrics.committed_membership_config.membership().get_joint_config().iter().any(|it| it.contains(&replica.id));
    let (is_stuck, awaits_copy) = (replica.machine.is_stuck(), is_voter && holds_the_only_copy(metrics));
    ReplicaStanding { leader, term: metrics.current_term, is_voter, has_caught_up, is_stuck, awaits_copy, answering }
}

/// Logs what has changed, and returns whether anything has.
fn log_changes(old: &ReplicaStanding, new: &ReplicaStanding) -> bool {
    match new.leader {
        leader if leader == old.leader => {}
        Some(leader) => tracing::info!(leader, term = new.term, "the cluster has a leader"),
        None => tracing::warn!("no leader is in touch"),
    }
    if new.awaits_copy && !old.awaits_copy {
        tracing::warn!("serving nobody until a second node has the data");
    }
    if old.leader == new.leader && new.leader.is_some() {
        old.answering.difference(&new.answering).for_each(|node| tracing::warn!(node, "a member does not answer"));
    }
    old != new
}

pub(crate) fn status(local: &RaftReplica) -> ClusterStatus {
    let (view, metrics) = (local.shard.view.borrow().clone(), local.metrics().clone());
    let (membership, leads) = (metrics.membership_config.membership(), view.leader == Some(local.id.node()));
    // A voter that is being removed is left out, since its successor may be listed already.
    let stays =
        |id: ReplicaId| stays_voter(membership, id) || membership.non_write_voter_ids().any(|learner| learner == id);
    let end = metrics.last_log_index.map_or(0, |last| last + 1);
    let replica_status = |(&replica, config): (&ReplicaId, &ReplicaConfig)| {
        let id = replica.node();
        let role = match membership.voter_ids().any(|voter| voter == replica) {
            _ if view.leader == Some(id) => RaftRole::Leader,
            true => RaftRole::Follower,
            false => RaftRole::Learner,
        };
        let matched = metrics.replication.as_ref().filter(|_| leads).and_then(|all| all.get(&replica));
        let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&replica)?).map(|at| at.elapsed());
        ReplicaStatus {
            id,
            address: local.shard.transport.resolve(id, Some(config)).ok(),
            role,
            verification: local.shard.verifications.result_of(replica),
            clock_offset: local.shard.health.clock_offset_of(id),
            lag: matched.map(|&matched| end.saturating_sub(next_index(matched))),
            silence: if metrics.state.is_leader() && replica == metrics.id { Some(Duration::ZERO) } else { heard },
            is_answering: leads.then(|| view.answering.contains(&id)),
            obstacle: None,
            is_draining: false,
            feature_version: local.shard.health.feature_version_of(id),
        }
    };
    let mut replicas = Vec::from_iter(membership.nodes().filter(|&(&id, _)| stays(id)).map(replica_status));
    replicas.sort_by_key(|replica| replica.id);
    ClusterStatus {
        leader: view.leader,
        term: view.term,
        committed: metrics.cluster_committed.max(metrics.local_committed).map_or(0, |it| it.index),
        first: next_index(metrics.purged),
        last: local.log.last().map_or((0, 0), |it| (it.leader_id.term, it.index)),
        awaits_copy: view.awaits_copy,
        is_damaged: local.log.damage.is_found(),
        is_verifying: local.shard.verifications.is_requested(),
        members: replicas,
        is_removed: false,
    }
}
