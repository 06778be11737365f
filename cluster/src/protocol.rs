//! The messages between nodes. All are wire formats: add variants only at the end, and change none.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};
use weir_core::Uptime;
use weir_model::Time;

use crate::NodeId;
use crate::raft::{ClusterId, LogId, RaftTypes, ReplicaId, Vote};

/// A random number that tells apart two processes with the same node id.
pub(crate) type ProcessId = u64;

/// Each connection carries one request, which is sent after the caller's [`ProcessId`].
#[derive(Serialize, Deserialize)]
pub(crate) enum PeerRequest {
    /// The answer is the node's [`ProcessId`].
    Process,
    /// The answer is a [`HealthReport`].
    Health,
    /// The answer is `Result<(), IneligibleReason>`.
    Eligibility,
    /// The answer is a [`MembershipResult`].
    Membership(MembershipRequest),
    /// The answer is a [`ClusterStatus`](crate::ClusterStatus).
    Status,
    /// The leader answers only if it takes the request, which the broker then sends.
    Forward(ForwardedRequest),
    /// Only the named replica answers, and never another incarnation on its node.
    Raft(ReplicaId, RaftRequest),
    /// The leader answers only if it serves. The frames of the gateway's link follow.
    Link,
    /// See [`Cluster::drain`](crate::Cluster::drain). The answer is a [`DrainResult`].
    Drain(DrainCommand),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum DrainCommand {
    /// Give up the leadership, and close the clients over this period.
    Start(Duration),
    Undo,
    Show,
}

/// How many clients a node still has. None if it is not draining.
pub type DrainResult = Result<Option<u64>, ClusterChangeError>;

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Vote(VoteRequest<RaftTypes>),
    PreVote(VoteRequest<RaftTypes>),
    TransferLeader(TransferLeaderRequest<RaftTypes>),
    /// Carries the leader's vote, and the last entry that the replica has acknowledged to it. Any number of
    /// [`AppendFrame`]s follow, and each is answered.
    Append(Option<(Vote, LogId)>),
    /// The snapshot's chunks follow, and then an empty one.
    Snapshot(Vote),
    /// Starts a verification of the replicas.
    Verify,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AppendFrame {
    pub request: AppendEntriesRequest<RaftTypes>,
    /// A leader that has lost its quorum keeps sending, and must not be mistaken for one that serves.
    pub has_quorum: bool,
}

/// What one node's broker has for the leader's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForwardedRequest {
    /// An operator's request over HTTP.
    Http { address: SocketAddr, certified_name: Option<String> },
    /// The shared sections of the node's configuration file.
    File,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HealthReport {
    pub state: BootstrapState,
    pub process: ProcessId,
    /// Whether the caller is the process at its node's address. None if nobody answers there.
    pub finds_caller: Option<bool>,
    pub system_time: SystemTime,
    pub uptime: Option<Uptime>,
    pub cluster_time: Option<LeaderTime>,
    pub feature_version: u16,
}

/// What a node tells the peers that are deciding whether to found a cluster or to join one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootstrapState {
    Empty { peers: BTreeSet<NodeId> },
    SingleNode,
    Replica { has_leader: bool },
}

/// The time by the leader of a term. It falls a little behind with each node that passes it on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LeaderTime {
    pub term: u64,
    pub time: Time,
}

/// Why a node should not lead.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum IneligibleReason {
    #[error("it does not answer")]
    Unreachable,
    #[error("it is stopping")]
    Retiring,
    #[error("it cannot take a checkpoint")]
    Stuck,
    #[error("its disk is full")]
    DiskFull,
    #[error("its data is damaged")]
    Damaged,
    #[error("its replica differs from the others")]
    Differs,
    #[error("it is draining")]
    Draining,
}

/// A request that the leader decides. Any replica forwards it there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum MembershipRequest {
    Admin(AdminCommand),
    /// Asks that an empty replica replace the one that its node had.
    Join(ReplicaId, ProcessId, JoinReason),
    /// A learner that has caught up asks to become a voter.
    Promote(ReplicaId),
}

/// Success carries the cluster's id, which a joining node needs.
pub(crate) type MembershipResult = Result<ClusterId, ClusterChangeError>;

/// What an operator can ask of the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AdminCommand {
    /// The node becomes a voter by itself, once it runs and has caught up.
    Add(NodeId, String),
    Remove(NodeId),
    /// Transfers the leadership to this voter, or else to the one that is furthest ahead.
    TransferLeader(Option<NodeId>),
    /// Starts to compare the replicas. The [`ClusterStatus`](crate::ClusterStatus) shows when that has finished, and
    /// the results.
    Verify,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum JoinReason {
    /// The node is new, or has lost its log.
    NoLog,
    /// The node's replica still votes, but cannot read all of its messages.
    Damaged,
    /// The node runs this replica, which seems to have left the membership.
    Superseded(ReplicaId),
}

/// Why a change of the membership or of the leader was not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterChangeError {
    #[error("the cluster has no leader that this node can reach")]
    NoLeader,
    #[error("node {0} is not a member of the cluster; `weir cluster add` makes it one")]
    NoSuchMember(NodeId),
    #[error("{0}")]
    Conflict(String),
    #[error("the change has not committed in time, and may still take effect")]
    Undecided,
}
