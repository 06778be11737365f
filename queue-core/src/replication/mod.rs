//! What a cluster needs of the core. Consensus itself is in the cluster crate.
//!
//! A node's log is a [`RaftJournal`] of records that the cluster defines, some of which carry the core's
//! [`LogBatch`]es. A [`Replica`] applies those that have committed, and takes its own checkpoints. On the leader it
//! becomes an [`Engine`](crate::Engine), whose batches go to a [`ReplicatedLog`] and not to the disk. A node that is
//! too far behind is sent a [`SnapshotReader`].
//!
//! Each checkpoint holds a *mark*: bytes in which the cluster records its Raft position at that checkpoint.

mod directory;
mod extraction;
mod journal;
mod lead;
mod replica;
mod snapshot;
mod verifier;

pub use self::directory::{DirectoryUse, NodeFile, discard, saved_mark};
pub use self::extraction::NodeExport;
pub use self::journal::RaftJournal;
pub use self::lead::CommitNotifier;
pub use self::replica::Replica;
pub use self::snapshot::{ReceivedSnapshot, SnapshotReader, SnapshotWriter};
pub use self::verifier::{ReplicaDigest, ReplicaVerifier};
pub use crate::engine::{LogBatch, ReplicatedLog};
