//! A snapshot is the last checkpoint with its segments, so nothing is written to make one.
//!
//! Some of its queues may hold changes from after its applied state. Those changes have committed, and are skipped when
//! their entries arrive.

use std::io;
use std::sync::Arc;

use openraft::SnapshotMeta;
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::OwnedMutexGuard;
use weir_core::StorageError;
use weir_core::replication::{ReceivedSnapshot, SnapshotReader};

use super::{AppliedState, RaftLog, RaftTypes, StoredMembership};
use crate::host::blocking;

pub(crate) type Snapshot = SnapshotOf<RaftTypes, SnapshotContents>;

pub(crate) enum SnapshotContents {
    Own(SnapshotReader),
    /// The guard keeps another snapshot from being received until this one's files are gone.
    Received(Box<ReceivedSnapshot>, OwnedMutexGuard<()>),
}

pub(crate) fn snapshot_of(contents: SnapshotContents) -> Result<Snapshot, StorageError> {
    let state = AppliedState::decode(match &contents {
        SnapshotContents::Own(reader) => &reader.mark,
        SnapshotContents::Received(incoming, _) => incoming.mark(),
    })?;
    let meta = SnapshotMeta { last_log_id: state.applied, last_membership: StoredMembership::clone(&state.membership) };
    Ok(Snapshot { meta, snapshot: contents })
}

pub(super) async fn current_snapshot(log: &Arc<RaftLog>) -> io::Result<Snapshot> {
    let own = log.clone();
    let snapshot = blocking(move || snapshot_of(SnapshotContents::Own(SnapshotReader::of(&own.journal)?))).await;
    snapshot.inspect_err(|error| _ = log.damage.note(error)).map_err(io::Error::other)
}
