//! A cluster and its members.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// As the leader sees it, or without one as the node that answers does.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    /// The node that answers.
    pub node_id: u64,
    pub leader: Option<u64>,
    pub term: u64,
    /// The index of the last entry that is known to have committed.
    pub committed: u64,
    /// The term of the newest entry in the leader's log, or without a leader in this node's.
    pub last_term: u64,
    /// The index of that entry.
    pub last_index: u64,
    /// The leader has founded the cluster on its data, and serves nobody until a second node has that.
    pub awaits_copy: bool,
    /// A comparison of the replicas has been asked for, and is not done.
    pub verifying: bool,
    /// The node that answers is no longer a member.
    pub removed: bool,
    /// Empty until the node has joined.
    pub members: Vec<ClusterMember>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterMember {
    pub id: u64,
    pub address: Option<String>,
    pub role: ClusterRole,
    /// The entries that the leader has and it has not.
    pub lag: Option<u64>,
    /// Since it last answered the leader, if it ever has.
    pub silence_ms: Option<u64>,
    /// Whether that was lately. Unknown without a leader.
    pub answering: Option<bool>,
    /// Why it cannot lead at present, as when it cannot take a checkpoint or its disk is full.
    pub problem: Option<String>,
    /// Whether the cluster would go on without it. Unknown without a leader.
    pub can_stop: Option<bool>,
    /// What the last comparison of the replicas found, if it took part.
    pub replica: Option<ReplicaState>,
    /// How far its system clock is ahead of the leader's.
    pub clock_offset_ms: Option<i64>,
    /// Whether the shared sections of its configuration file differ from the cluster's. Null until it has offered them.
    pub file_differs: Option<bool>,
    /// The version of the protocol between nodes that its release speaks. Null if it has never answered.
    pub feature_version: Option<u16>,
}

/// A replica is the `same` if it holds what most of the others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaState {
    Same,
    Differs,
    Damaged,
}

/// A learner does not vote until it has caught up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClusterRole {
    Leader,
    Follower,
    Learner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMember {
    /// Its `cluster.node_id`.
    pub id: u32,
    /// The `host:port` at which the others reach it.
    #[schema(example = "d.example:7400")]
    pub address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLeader {
    /// By default, the voter that is furthest ahead.
    pub to: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDrain {
    /// The time over which the member closes its clients, up to a day.
    #[schema(example = 30_000)]
    pub period_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DrainProgress {
    /// How many clients the member still has. Null if it is not draining.
    pub clients: Option<u64>,
}
