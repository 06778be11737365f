//! One Raft instance, from when its files are opened until it stops.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, Instant, SnapshotPolicy, StepDownPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Shard;
use crate::raft::{Membership, MetricsReceiver, NewReplica, Raft, RaftLog, RaftMetrics, ReplicaId, StateMachine, Vote};
use crate::transport::{RaftClientFactory, SnapshotReceiver};
use crate::{ClusterSettings, Error, NodeId, ReplicaStanding};

pub(crate) struct RaftReplica {
    pub id: ReplicaId,
    pub raft: Raft,
    pub log: Arc<RaftLog>,
    pub machine: StateMachine,
    pub shard: Arc<Shard>,
    /// The replica that this leader is to hand over to. It is cleared after the attempt.
    pub transfer_target: watch::Sender<Option<ReplicaId>>,
    pub inbound: InboundState,
    /// The leader decides one membership request at a time.
    pub deciding: tokio::sync::Mutex<()>,
    /// Set once this replica is to stop.
    next_start: watch::Sender<Option<StartMode>>,
    metrics: MetricsReceiver,
}

/// What the calls of other replicas leave behind.
#[derive(Default)]
pub(crate) struct InboundState {
    /// The newest leader that has called, if it says that it has a quorum.
    pub leader_with_quorum: Mutex<Option<Vote>>,
    /// The last leader that has addressed its entries to another incarnation of this node.
    pub superseded_by: watch::Sender<NodeId>,
    pub snapshots: SnapshotReceiver,
}

/// How a node gets its next replica.
#[derive(Clone)]
pub(crate) enum StartMode {
    /// It opens its files, if they hold an undamaged replica.
    Open,
    /// It asks to join with an empty replica, and keeps its files until the leader has agreed.
    Join,
    /// It replaces its files with this replica.
    Create(NewReplica),
    /// It exits and keeps its files, because they hold confirmed messages that the leader lacks.
    Exit,
}

impl RaftReplica {
    pub(crate) async fn start(machine: StateMachine, shard: Arc<Shard>) -> Result<Self, Error> {
        let (log, transport) = (machine.log.clone(), &shard.transport);
        let (id, config) = (log.identity().replica, raft_config(&transport.settings));
        let network =
            RaftClientFactory { transport: transport.clone(), log: log.clone(), view: shard.view.subscribe() };
        let raft = Raft::new(id, config.into(), network, log.clone(), machine.clone()).await.map_err(Error::raft)?;
        *transport.raft_metrics.lock() = Some(raft.metrics());
        Ok(Self {
            id,
            metrics: raft.metrics(),
            raft,
            log,
            machine,
            shard,
            transfer_target: watch::Sender::default(),
            inbound: InboundState::default(),
            deciding: tokio::sync::Mutex::default(),
            next_start: watch::Sender::default(),
        })
    }

    /// Returns once only the journal's worker can still write to the disk.
    pub(crate) async fn shut_down(&self) {
        *self.shard.transport.raft_metrics.lock() = None;
        self.shard.view.send_replace(ReplicaStanding::default());
        self.log.close();
        self.machine.close().await;
        _ = self.raft.shutdown().await;
        self.inbound.snapshots.idle().await;
    }

    pub(super) fn settings(&self) -> &ClusterSettings {
        &self.shard.transport.settings
    }

    /// openraft is blocked while the result is held.
    pub(super) fn metrics(&self) -> impl Deref<Target = RaftMetrics> {
        self.metrics.borrow_watched()
    }

    /// The membership as of the last entry, which may not have committed.
    pub(crate) fn membership(&self) -> Membership {
        self.metrics().membership_config.membership().clone()
    }

    pub(super) fn leads(&self) -> bool {
        self.shard.view.borrow().leader == Some(self.id.node())
    }

    pub(super) async fn wait_for_view(&self, is_wanted: impl FnMut(&ReplicaStanding) -> bool) {
        _ = self.shard.view.subscribe().wait_for(is_wanted).await;
    }

    /// Waits until the replica's role has changed, or half a heartbeat has passed. While there is no leader, clients
    /// are waiting, so any news ends the wait.
    pub(super) async fn role_change_or_tick(&self) {
        let (mut roles, mut news) = (self.raft.server_metrics(), self.metrics.clone());
        roles.borrow_and_update();
        news.borrow_and_update();
        let (pause, has_leader) = (self.settings().heartbeat() / 2, self.shard.view.borrow().leader.is_some());
        let change = async { if has_leader { roles.changed().await } else { news.changed().await } };
        if let Ok(Err(_stopped)) = timeout(pause, change).await {
            sleep(pause).await;
        }
    }

    /// Asks the replica to stop. The first call decides how the next one starts.
    pub(super) fn stop(&self, next: StartMode) {
        self.next_start.send_modify(|decided| _ = decided.get_or_insert(next));
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.next_start.borrow().is_some()
    }

    pub(super) async fn stopping(&self) -> StartMode {
        let next = self.next_start.subscribe().wait_for(Option::is_some).await.ok().and_then(|next| next.clone());
        next.expect("this holds the sender")
    }
}

fn raft_config(settings: &ClusterSettings) -> Config {
    let timeout_ms = settings.election_timeout.as_millis() as u64;
    Config {
        election_timeout_min: timeout_ms / 2,
        election_timeout_max: timeout_ms,
        heartbeat_interval: settings.heartbeat().as_millis() as u64,
        enable_pre_vote: Some(true),
        // Elections are enabled once the node has checked that no other process has its id.
        enable_elect: false,
        // A restarted leader would skip the pre-vote, and so depose its healthy successor.
        enable_leader_restore: Some(false),
        // A leader without a quorum pauses its heartbeats. Otherwise a follower that still gets them would never vote
        // for another.
        quorum_loss_probe_interval: Some(2 * timeout_ms),
        // A removed leader has another elected at once, so its lease must have run out by then.
        removed_leader_step_down: StepDownPolicy::After(timeout_ms),
        // Checkpoints are the snapshots, and `compaction` decides what to purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        broadcast_submitted_on_append: Some(true),
        ..Config::default()
    }
}

/// How long ago a quorum answered this leader. A sole voter is its own quorum.
pub(super) fn since_quorum(metrics: &RaftMetrics) -> Option<Duration> {
    let is_alone = sole_voter(metrics.membership_config.membership()) == Some(metrics.id);
    if is_alone { Some(Duration::ZERO) } else { metrics.last_quorum_acked.map(|at| at.elapsed()) }
}

pub(super) fn sole_voter(membership: &Membership) -> Option<ReplicaId> {
    let mut voters = membership.get_joint_config().iter().flatten().copied();
    voters.next().filter(|&first| voters.all(|voter| voter == first))
}

/// Whether the replica is among the voters that the membership is changing to, or has.
pub(super) fn stays_voter(membership: &Membership, id: ReplicaId) -> bool {
    membership.get_joint_config().last().is_some_and(|voters| voters.contains(&id))
}

/// Whether the only voter must wait for a second node to have its data before it confirms anything.
pub(super) fn holds_the_only_copy(metrics: &RaftMetrics) -> bool {
    let membership = metrics.membership_config.membership();
    let is_awaited = |id| membership.get_node(&id).is_some_and(|config| !config.is_added);
    sole_voter(membership).is_some() && membership.non_write_voter_ids().any(is_awaited)
}
