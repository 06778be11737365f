//! Two last resorts for a stopped node. `refound` is for a quorum that is lost for good, and `extract` for data that no
//! other node can repair or accept.

use std::io;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use weir_core::replication::{DirectoryUse, NodeExport, ReplicaVerifier};
use weir_core::{Disk, StorageSettings, Worker};
use weir_model::Time;

use super::applied::BatchAssembler;
use super::data_dir::{DataDir, DataDirKind, identify};
use super::entry_index::JournalRecord;
use super::{
    AppliedState, LogEntry, LogId, Membership, RaftLog, Vote, founding_membership, new_cluster_id, next_index,
};
use crate::{Error, NodeId};

/// Makes a stopped replica the only voter of a new cluster, which has its whole log and the same nodes. Returns the
/// node's id. `start` gives the journal's worker a thread. Blocks between its awaits, and can be run again after a
/// crash.
pub async fn refound<E: From<Error>>(
    disk: Arc<dyn Disk>,
    clock: fn() -> Time,
    start: impl FnOnce(Box<dyn Worker>) -> Result<(), E>,
) -> Result<NodeId, E> {
    if !matches!(identify(&disk)?, DataDirKind::Replica(_)) {
        return Err(Error::NoMembersData.into());
    }
    let (machine, worker) =
        DataDir { disk, settings: StorageSettings::default(), clock, observer: None }.open().map_err(Error::from)?;
    let mut log = machine.log.clone();
    // A damaged founder could not copy its data to a second node, and so would never serve.
    ReplicaVerifier::of(&log.journal).and_then(|verifier| verifier.digest(|| true)).map_err(Error::from)?;
    let mut assembler = BatchAssembler::at(machine.applied().borrow().clone());
    let skim = |entry| {
        assembler.push(entry);
        Ok(())
    };
    log.for_each_entry(machine.checkpoint_end()..log.end(), skim).map_err(Error::from)?;
    let AppliedState { applied: Some(last), membership, .. } = assembler.current else {
        return Err(Error::NoMembersData.into());
    };
    start(worker)?;
    become_sole_voter(&mut log, last, membership.membership()).await.map_err(Error::raft)?;
    Ok(log.identity().replica.node())
}

/// `last` is the last entry in the log or the checkpoint, and `membership` is as of that entry.
async fn become_sole_voter(log: &mut Arc<RaftLog>, last: LogId, membership: &Membership) -> io::Result<()> {
    // The id changes first, so that the old cluster's nodes refuse whatever follows.
    log.save(|state| state.identity.cluster = new_cluster_id()).await?;
    // This happens if the node stopped between installing a snapshot and purging its old entries.
    if log.end() <= last.index {
        log.purge(last).await?;
    }
    let id = log.identity().replica;
    let term = 1 + log.vote().map_or(0, |vote| vote.leader_id().term).max(last.leader_id.term);
    log.save_vote(&Vote::new(term, id)).await?;

    let alone = founding_membership(id, membership.nodes().map(|(id, config)| (id.node(), config.clone())));
    let log_id = LogId::new(LeaderId { term, node_id: id }, last.index + 1);
    log.blocking_append([LogEntry { log_id, payload: EntryPayload::Membership(alone) }]).await.map_err(io::Error::other)
}

/// Copies all that a stopped replica has, committed or not, into an empty `target`. Returns how many entries are left
/// out because they lie in or after a part of the log that cannot be read. Blocks.
pub fn extract(source: &dyn Disk, target: &dyn Disk) -> Result<u64, Error> {
    if DirectoryUse::by_checkpoint(source)? != DirectoryUse::Member {
        return Err(Error::NoMembersData);
    }
    let extraction = NodeExport::of(source)?;
    let applied = AppliedState::decode(extraction.mark())?;
    let (first, mut end) = (applied.end(), applied.end());
    let mut entries: Vec<LogEntry> = Vec::new();
    extraction.read_journal(|record| {
        let (index, entry) = match record {
            JournalRecord::Entry(entry) => (entry.log_id.index, Some(entry)),
            JournalRecord::TruncateAfter(kept) => (next_index(kept), None),
        };
        end = index + u64::from(entry.is_some());
        entries.truncate(index.saturating_sub(first) as usize);
        entries.extend(entry.filter(|_| index == first + entries.len() as u64));
    })?;
    let left_out = end.saturating_sub(first + entries.len() as u64);
    let mut assembler = BatchAssembler::at(applied);
    extraction.write(target, entries.into_iter().filter_map(|entry| assembler.push(entry)))?;
    Ok(left_out)
}
