//! Identifies, creates and opens a replica's data directory.

use std::sync::Arc;

use weir_core::replication::{DirectoryUse, NodeFile, RaftJournal, discard};
use weir_core::{Disk, StorageError, StorageSettings, Worker};
use weir_model::Time;

use super::applied::cluster_in_checkpoint;
use super::log::HardState;
use super::state_machine::Observer;
use super::{AppliedState, ClusterId, NodeIdentity, RaftLog, StateMachine, StoredMembership, Vote, upgrade};
use crate::{Error, NodeId};

/// A replica that has founded a cluster or been admitted to one, and has no files yet.
#[derive(Clone)]
pub(crate) struct NewReplica {
    pub identity: NodeIdentity,
    /// For a founder, the membership as of the entry that its existing data stands for.
    pub seed: Option<StoredMembership>,
}

/// Whose data a directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataDirKind {
    Empty,
    SingleNode,
    /// The replica's files may be damaged.
    Replica(ClusterId),
}

/// Fails if a replica is too damaged to name its cluster, since only that cluster may replace its data.
pub(crate) fn identify(disk: &Arc<dyn Disk>) -> Result<DataDirKind, Error> {
    match DirectoryUse::of(&**disk)? {
        DirectoryUse::Nothing => return Ok(DataDirKind::Empty),
        DirectoryUse::Member => {}
        _ => return Ok(DataDirKind::SingleNode),
    }
    match upgrade::upgrade(disk).and_then(|()| NodeFile::<HardState>::read(&**disk)) {
        Ok(file) => Ok(DataDirKind::Replica(file.state.identity.cluster)),
        Err(error) if error.is_damage() => match cluster_in_checkpoint(&**disk) {
            Some(cluster) => Ok(DataDirKind::Replica(cluster)),
            None if DirectoryUse::of(&**disk)? == DirectoryUse::Nothing => Ok(DataDirKind::Empty),
            None => Err(error.into()),
        },
        Err(error) => Err(error.into()),
    }
}

/// Where a replica's files are, and how they are opened.
pub(crate) struct DataDir {
    pub disk: Arc<dyn Disk>,
    pub settings: StorageSettings,
    pub clock: fn() -> Time,
    pub observer: Observer,
}

impl DataDir {
    /// Creates a replica. A single node's data is kept, and stands for the log up to the seed. A former replica's data
    /// is deleted.
    pub(crate) fn create(&self, former: DataDirKind, new: NewReplica) -> Result<(), StorageError> {
        let (now, NewReplica { identity, seed }) = ((self.clock)(), new);
        if let DataDirKind::Replica(cluster) = former {
            assert_eq!(cluster, identity.cluster, "the handshake lets no other cluster admit a member");
            discard(&*self.disk)?;
        }
        let membership = Arc::new(seed.unwrap_or_default());
        let (applied, cluster) = (*membership.log_id(), Some(identity.cluster));
        let vote = applied.map(|entry| Vote::new(entry.leader_id.term, identity.replica));
        let state = HardState { identity, vote, purged: applied };
        let mark = |next| AppliedState { applied, membership, cluster, next }.encode();
        RaftJournal::convert_for_cluster(&self.disk, &self.settings, &state, mark, now)
    }

    /// Opens the replica. Fails if it belongs to another node, whether or not it is damaged.
    pub(crate) fn open_as(self, configured: NodeId) -> Result<(StateMachine, Box<dyn Worker>), Error> {
        match NodeFile::<HardState>::read(&*self.disk)?.state.identity.replica.node() {
            found if found != configured => Err(Error::OtherNode { found, configured }),
            _ => Ok(self.open()?),
        }
    }

    /// Returns the state machine with its log, and the journal's worker. Nothing is written until that runs.
    pub(super) fn open(self) -> Result<(StateMachine, Box<dyn Worker>), StorageError> {
        let (log, worker) = RaftLog::open(self.disk, &self.settings)?;
        Ok((StateMachine::open(log, self.clock, self.observer)?, worker))
    }
}
