//! The state of the cluster as one node sees it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::NodeId;

/// The facts that decide whether a node is ready, and where its clients go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStanding {
    /// Set only while the leader is in contact with this node and with a quorum.
    pub leader: Option<NodeId>,
    pub term: u64,
    pub is_voter: bool,
    pub has_caught_up: bool,
    /// The node's checkpoints fail, and it accepts no more entries until one succeeds.
    pub is_stuck: bool,
    /// This node is the only voter, and serves no client until a second node has its data.
    pub awaits_copy: bool,
    /// On the leader, the nodes that have answered recently, itself included.
    pub answering: BTreeSet<NodeId>,
}

/// The cluster's status, for an operator. This is a wire format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterStatus {
    pub leader: Option<NodeId>,
    pub term: u64,
    /// The index of the last entry that is known to have committed.
    pub committed: u64,
    /// The index of the oldest entry in the log. A replica that needs an earlier one is sent a snapshot.
    pub first: u64,
    /// The term and index of the newest entry. Of two logs, the one with the higher pair has all of the other's
    /// committed entries.
    pub last: (u64, u64),
    /// See [`ReplicaStanding::awaits_copy`].
    pub awaits_copy: bool,
    /// The node cannot read all of its own data.
    pub is_damaged: bool,
    /// A verification of the replicas has been requested, and has not finished.
    pub is_verifying: bool,
    pub members: Vec<ReplicaStatus>,
    /// A leader of this node's cluster does not list it.
    #[serde(skip)]
    pub is_removed: bool,
}

impl ClusterStatus {
    /// Whether the other voters would be a majority that can commit. None without a leader.
    pub fn can_spare(&self, id: NodeId) -> Option<bool> {
        let voters = || self.members.iter().filter(|it| it.role != RaftRole::Learner);
        let is_sound = |it: &&ReplicaStatus| it.is_answering == Some(true) && (it.obstacle.is_none() || it.is_draining);
        let others = voters().filter(|it| it.id != id).filter(is_sound).count();
        self.leader.map(|_| 2 * others > voters().count() && !self.awaits_copy)
    }
}

/// The status of one replica. This is a wire format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplicaStatus {
    pub id: NodeId,
    pub address: Option<String>,
    pub role: RaftRole,
    /// The replica's result in the last verification, if it took part.
    pub verification: Option<VerificationResult>,
    /// The seconds by which its system clock is ahead of the reporting node's.
    pub clock_offset: Option<f64>,
    /// See [`FEATURE_VERSION`](crate::FEATURE_VERSION).
    pub feature_version: Option<u16>,
    /// How many of the leader's entries it lacks. Only the leader knows this field and those below.
    pub lag: Option<u64>,
    pub silence: Option<Duration>,
    pub is_answering: Option<bool>,
    /// Why it cannot lead, in its own words. The node that reports asks it.
    #[serde(skip)]
    pub obstacle: Option<String>,
    /// That is the only obstacle, so its vote counts as ever.
    #[serde(skip)]
    pub is_draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RaftRole {
    Leader,
    Follower,
    /// A learner does not vote until it has caught up.
    Learner,
}

/// How a replica compares with the others. This is a wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerificationResult {
    /// The replica holds the same data as most of the others.
    Same,
    Differs,
    Damaged,
}
