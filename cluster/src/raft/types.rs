//! The types in the Raft log. These are disk and wire formats: add variants only at the end, and change none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU64;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{
    CommittedLeaderIdOf, EntryOf, LogIdOf, StoredMembershipOf, VoteOf, WatchReceiverOf,
};
use serde::{Deserialize, Serialize};
use weir_core::Lsn;
use weir_core::replication::LogBatch;

use crate::NodeId;
use crate::host::{RaftRuntime, random};

/// The approximate size of an entry without its records.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

openraft::declare_raft_types!(
    pub(crate) RaftTypes: D = LogCommand, R = (), NodeId = ReplicaId, Node = ReplicaConfig, AsyncRuntime = RaftRuntime
);

pub(crate) type RaftMetrics = openraft::RaftMetrics<RaftTypes>;
pub(crate) type MetricsReceiver = WatchReceiverOf<RaftTypes, RaftMetrics>;
pub(crate) type CommittedLeaderId = CommittedLeaderIdOf<RaftTypes>;
pub(crate) type LogEntry = EntryOf<RaftTypes>;
pub(crate) type LogId = LogIdOf<RaftTypes>;
pub(crate) type Vote = VoteOf<RaftTypes>;
pub(crate) type Membership = openraft::Membership<ReplicaId, ReplicaConfig>;
pub(crate) type StoredMembership = StoredMembershipOf<RaftTypes>;

/// Names a node's replica and the cluster that it belongs to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NodeIdentity {
    pub replica: ReplicaId,
    pub cluster: ClusterId,
}

/// Tells one cluster from another that has the same secret and addresses.
pub(crate) type ClusterId = NonZeroU64;

pub(crate) fn new_cluster_id() -> ClusterId {
    ClusterId::MIN | random()
}

/// A replica's id in Raft. The upper half is its incarnation, and the lower half is its node's id.
///
/// Raft relies on a replica remembering its votes and entries. So a node that starts without them takes a new
/// incarnation. No earlier membership names that, so under those it cannot vote, be elected or count towards a quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ReplicaId(pub(super) u64);

impl ReplicaId {
    /// No running replica has this incarnation.
    const PLACEHOLDER: u32 = u32::MAX;

    /// Avoids incarnation 0, which every replica had in format 1.
    pub(crate) fn fresh(node: NodeId) -> Self {
        Self::new(node, (random() as u32).clamp(1, Self::PLACEHOLDER - 1))
    }

    /// Stands in the membership for a node that has yet to join.
    pub(crate) fn placeholder(node: NodeId) -> Self {
        Self::new(node, Self::PLACEHOLDER)
    }

    fn new(node: NodeId, incarnation: u32) -> Self {
        Self(u64::from(incarnation) << 32 | node)
    }

    pub(crate) fn node(self) -> NodeId {
        self.0 & NodeId::from(u32::MAX)
    }

    pub(crate) fn has_joined(self) -> bool {
        self != Self::placeholder(self.node())
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:08x}", self.node(), self.0 >> 32)
    }
}

/// The nodes that these replicas are on.
pub(crate) fn nodes_of(replicas: impl Iterator<Item = ReplicaId>) -> BTreeSet<NodeId> {
    replicas.map(ReplicaId::node).collect()
}

/// The membership of a new cluster. Only the founder votes, and the other nodes have placeholders.
pub(crate) fn founding_membership(
    founder: ReplicaId,
    configs: impl Iterator<Item = (NodeId, ReplicaConfig)>,
) -> Membership {
    let replica = |node| if node == founder.node() { founder } else { ReplicaId::placeholder(node) };
    let mut nodes =
        BTreeMap::from_iter(configs.map(|(node, config)| (replica(node), ReplicaConfig { is_added: false, ..config })));
    nodes.entry(founder).or_default();
    Membership::new(vec![[founder].into()], nodes).expect("the voter is among the nodes")
}

/// What the membership stores about each replica.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplicaConfig {
    /// None for the cluster's original nodes, which each node looks up in its own `peers`.
    pub address: Option<String>,
    /// Whether the node was added to a running cluster and has never voted. A sole voter serves without waiting for
    /// such a learner, but does wait for any other.
    pub is_added: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LogCommand {
    /// A leader of this cluster is about to start an engine.
    BeginTerm(ClusterId),
    /// A slice of the batch that holds the records `first` to `last`. It starts at byte `position` of `size`.
    BatchPart { first: Lsn, last: Lsn, size: u64, position: u64, bytes: Bytes },
}

impl LogCommand {
    pub(crate) fn parts_of(
        LogBatch { first, last, records }: LogBatch,
        part_bytes: usize,
    ) -> impl Iterator<Item = Self> {
        (0..records.len()).step_by(part_bytes).map(move |start| {
            let bytes = records.slice(start..records.len().min(start + part_bytes));
            Self::BatchPart { first, last, size: records.len() as u64, position: start as u64, bytes }
        })
    }
}

impl fmt::Display for LogCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BeginTerm(_) => f.write_str("begin"),
            Self::BatchPart { first, last, position, .. } => {
                write!(f, "records {} to {} from {position}", first.0, last.0)
            }
        }
    }
}

/// The index of the entry after `id`, or 0 if there is none.
pub(crate) fn next_index(id: Option<LogId>) -> u64 {
    id.map_or(0, |id| id.index + 1)
}

/// The approximate size of an entry.
pub(super) fn entry_bytes(entry: &LogEntry) -> u64 {
    match &entry.payload {
        EntryPayload::Normal(LogCommand::BatchPart { bytes, .. }) => ENTRY_OVERHEAD_BYTES + bytes.len() as u64,
        _ => ENTRY_OVERHEAD_BYTES,
    }
}
