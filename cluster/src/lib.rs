//! Replicates a broker's log over several nodes. All consensus is `openraft`'s.
//!
//! Only the leader runs an engine, for the length of a [`LeaderTerm`]. The other nodes keep a replica. Each node serves
//! its own clients, over a [link](Cluster::open_uplink) that it keeps connected to whichever node leads.
//!
//! This crate opens no socket: the broker [dials](PeerDialer) and [accepts](Cluster::accept) for it.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `host` | Threads and random numbers, which a simulation replaces |
//! | `status` | What a node tells the broker and the operator about the cluster |
//! | `raft` | openraft's types, log and state machine |
//! | `protocol` | The messages between nodes |
//! | `transport` | Authenticated connections between nodes |
//! | `health` | Polls the other nodes for their identity and their clocks |
//! | `bootstrap` | Founds or joins a cluster |
//! | `shard` | Runs this node's replica of one Raft group. A cluster has one shard |
//! | `link` | Carries the gateway's link from each node to the leader |
//! | `node` | [`Cluster`], which joins these for the broker |

mod bootstrap;
mod health;
mod host;
mod link;
mod node;
mod protocol;
mod raft;
mod shard;
mod status;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, SystemTime};

use weir_core::{ClockReadings, StorageError};
use weir_gateway::LinkTimeouts;
use weir_model::Time;

#[cfg(feature = "testing")]
pub use self::host::SimulatedHost;
pub use self::node::{Cluster, ForwardedStream};
pub use self::protocol::{AdminCommand, ClusterChangeError, DrainCommand, DrainResult, ForwardedRequest};
pub use self::raft::{extract, refound};
pub use self::shard::{LeaderTerm, TermEnd};
pub use self::status::{ClusterStatus, RaftRole, ReplicaStanding, ReplicaStatus, VerificationResult};
pub use self::transport::{FEATURE_VERSION, PeerDialer, PeerSocket, is_mismatch};

/// The operator's id for a node. It fits in 32 bits.
pub type NodeId = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterSettings {
    pub id: NodeId,
    pub secret: ClusterSecret,
    /// The `host:port` of each node, this one included.
    pub peers: BTreeMap<NodeId, String>,
    /// A leader stops serving when no quorum has answered it for this long. No other leader is elected any sooner.
    pub election_timeout: Duration,
    /// Every replica keeps this much log, so that one which restarts seldom needs a snapshot.
    pub kept_log_bytes: u64,
    /// A larger batch or snapshot is sent in parts, so that no request holds a connection for long or needs a large
    /// frame.
    pub part_bytes: usize,
}

impl ClusterSettings {
    pub fn new(id: NodeId, secret: ClusterSecret, peers: BTreeMap<NodeId, String>) -> Self {
        Self {
            id,
            secret,
            peers,
            election_timeout: Duration::from_millis(800),
            kept_log_bytes: 64 << 20,
            part_bytes: 1 << 20,
        }
    }

    fn link_timeouts(&self) -> LinkTimeouts {
        LinkTimeouts::for_election_timeout(self.election_timeout)
    }

    fn heartbeat(&self) -> Duration {
        self.election_timeout / 8
    }

    fn peer_ids(&self) -> BTreeSet<NodeId> {
        self.peers.keys().copied().collect()
    }

    /// How long a node pauses between two health polls.
    fn poll_interval(&self) -> Duration {
        self.election_timeout
    }

    /// How long to wait for a peer's answer.
    fn rpc_timeout(&self) -> Duration {
        self.election_timeout * 5 / 2
    }
}

/// How a node reads its machine's clocks.
#[derive(Clone, Copy)]
pub struct ClockSource {
    /// A monotonic clock with an arbitrary origin, for a replica's own timers.
    pub steady: fn() -> Time,
    pub system: fn() -> SystemTime,
    /// What an engine starts from.
    pub readings: fn() -> ClockReadings,
}

/// The shared secret that authenticates a cluster's nodes. It is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct ClusterSecret(pub String);

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Why a node cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the data directory is that of node {found}, and cluster.node_id is {configured}")]
    OtherNode { found: NodeId, configured: NodeId },
    #[error(
        "the data directory holds a single node's data, and so cannot join node {0}, which has data too; \
         only the first member of a cluster may have any, so empty this directory or that one"
    )]
    TwoHistories(NodeId),
    #[error(
        "another process runs as node {0}, and is the one at its address; \
         this data directory may be a copy, and only one of the two can be the member"
    )]
    Duplicate(NodeId),
    #[error(
        "this node has confirmed messages that the leader lacks, as when another node was put back to an old copy; \
         its data is left as it is: `weir extract` saves it, and an empty directory rejoins"
    )]
    LeaderLacksData,
    #[error("the data directory holds no data of a cluster")]
    NoMembersData,
    #[error("replication has stopped: {0}")]
    Raft(String),
}

impl Error {
    fn raft(cause: impl fmt::Display) -> Self {
        Self::Raft(cause.to_string())
    }
}
