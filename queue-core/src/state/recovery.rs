//! Rebuilds the broker's state from the disk: first the checkpoint, and then the log since.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use weir_model::Time;

use super::{CatalogHistory, Checkpoint, LogRecord, QueueChange, QueueContents, SharedBodies};
use crate::storage::{
    CHECKPOINT_FILE, COPY_FILE, CheckpointPressure, CommitWatermark, Disk, IoContext, LOG_FILES, LogEnd, Lsn,
    QueueNumber, SEGMENT_FILES, Salt, SegmentList, StorageError, StorageResult, replay,
};

/// The state after applying the log to the checkpoint.
pub(crate) struct RecoveredState {
    pub queues: BTreeMap<QueueNumber, QueueContents>,
    pub history: CatalogHistory,
    pub segments: SegmentList,
    pub bodies: SharedBodies,
    pub salt: Salt,
    /// The first record that the checkpoint may not have.
    pub replayed_from: Lsn,
}

impl RecoveredState {
    /// Reads the state from the checkpoint alone, and returns the checkpoint's mark with it.
    pub(crate) fn read(disk: &dyn Disk, names: &[String]) -> StorageResult<(Self, Option<Vec<u8>>)> {
        let (checkpoint, present) = (Checkpoint::read(disk)?, SEGMENT_FILES.among(names));
        match checkpoint.segments.sizes.keys().find(|segment| present.binary_search(segment).is_err()) {
            Some(&missing) => Err(StorageError::damaged(&SEGMENT_FILES.name(missing), "the file is missing")),
            None => Ok(Self::of(checkpoint)),
        }
    }

    pub(crate) fn of(checkpoint: Checkpoint) -> (Self, Option<Vec<u8>>) {
        let Checkpoint { salt, replay_from, history, segments, queues, mark, bodies } = checkpoint;
        let queues = queues.into_iter().map(|saved| (saved.key, QueueContents::restore(saved, &bodies))).collect();
        (Self { queues, history, segments, bodies, salt, replayed_from: replay_from }, mark)
    }

    /// Counts the shared payloads in the tails, which the queues leave out of their own memory.
    pub(crate) fn count_shared_in(&self, pressure: &CheckpointPressure) {
        let mut seen = FxHashSet::default();
        let originals = self.queues.values().flat_map(|contents| contents.store.tail_originals());
        originals.filter(|it| seen.insert(Arc::as_ptr(it))).for_each(|original| pressure.count_shared(original));
    }

    /// Returns whether the record fits those before it.
    pub(crate) fn apply(&mut self, lsn: Lsn, record: LogRecord) -> bool {
        if !record.is_possible() {
            return false;
        }
        match record {
            LogRecord::CreateQueue { queue, spec } => {
                self.history.created(queue, &spec);
                self.queues.insert(queue, QueueContents::created(spec, lsn));
            }
            LogRecord::Reminder { .. } => {}
            LogRecord::Change { queue, change: QueueChange::Delete } => {
                if let Some(contents) = self.queues.remove(&queue) {
                    self.history.deleted(queue, contents.host, contents.name, contents.ledger.next_offset);
                }
            }
            LogRecord::Change { queue, change } => {
                // A queue's checkpoint may be newer than the start of the replay.
                if let Some(contents) = self.queues.get_mut(&queue).filter(|contents| lsn > contents.applied) {
                    if !contents.ledger.admits(&change, &contents.host) {
                        return false;
                    }
                    contents.apply(change, lsn);
                }
            }
        }
        true
    }
}

/// Recovers a single node's directory. No file is removed unless all that the checkpoint and the log refer to is there.
pub(crate) fn recover(disk: &dyn Disk, now: Time) -> StorageResult<(RecoveredState, LogEnd)> {
    // What a killed process renamed is visible, but must be durable too before anything is built on it.
    disk.sync_names()?;
    if !disk.names()?.iter().any(|name| name == CHECKPOINT_FILE) {
        initialise(disk, now)?;
    }
    let names = disk.names()?;
    let (mut recovered, None) = RecoveredState::read(disk, &names)? else { return Err(StorageError::IsMember) };
    let newest = recovered.queues.values().map(|contents| contents.applied).max().unwrap_or_default();
    let (from, salt) = (recovered.replayed_from, recovered.salt);
    let log_end = replay(disk, &names, from, salt, |lsns, payload| {
        LogRecord::decode_batch(lsns, payload, |lsn, record| lsn < from || recovered.apply(lsn, record)).map(drop)
    })?;
    if log_end.last() < newest {
        return Err(StorageError::damaged("the log", format!("it ends before record {}", newest.0)));
    }
    log_end.secure(disk)?;
    Checkpoint::align_copy(disk, &names)?;
    recovered.segments.remove_others(disk)?;
    Ok((recovered, log_end))
}

/// Whether a directory without a checkpoint has more in it than an interrupted first start leaves.
pub(crate) fn has_data(disk: &dyn Disk, names: &[String]) -> StorageResult<bool> {
    let had_records = match LOG_FILES.among(names)[..] {
        [] => names.iter().any(|name| name == COPY_FILE),
        [1] => !disk.read(&LOG_FILES.name(1))?.is_empty(),
        _ => true,
    };
    Ok(had_records || CommitWatermark::is_used(disk, names)? || !SEGMENT_FILES.among(names).is_empty())
}

/// Makes an empty log and then a checkpoint, so that from then on the absence of either is damage.
fn initialise(disk: &dyn Disk, now: Time) -> StorageResult<()> {
    if has_data(disk, &disk.names()?)? {
        return Err(StorageError::damaged(CHECKPOINT_FILE, "the file is missing, though there is data"));
    }
    let first = Lsn(1);
    let log = LOG_FILES.name(first.0);
    disk.create(&log).while_doing("create", &log)?;
    disk.sync_names()?;
    // An interrupted first start may have left one with another salt.
    let salt = Salt(disk.new_salt(now));
    CommitWatermark::replace(disk, salt, Lsn::default())?;
    let (history, segments, bodies) = Default::default();
    Checkpoint { salt, replay_from: first, history, segments, queues: Vec::new(), mark: None, bodies }.write(disk)
}
