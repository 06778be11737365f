//! A node's write-ahead log: the same files and batches as a single node's, with the cluster's records in them.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_model::Time;

use super::directory::restore_checkpoint;
use super::{NodeFile, ReceivedSnapshot, Replica, SnapshotWriter};
use crate::engine::{LogCommitter, Worker};
use crate::settings::StorageSettings;
use crate::state::{Checkpoint, SegmentPins, recover};
use crate::storage::{
    Disk, DiskSpace, Log, LogFiles, LogReader, LogWriter, Lsn, StorageResult, decode_records, replay,
};

/// The log files of a cluster's node, in which the cluster stores its Raft log.
pub struct RaftJournal {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) settings: StorageSettings,
    pub(super) space: Arc<DiskSpace>,
    pub(super) pins: Arc<SegmentPins>,
    log: Arc<Log>,
    reader: LogReader,
}

impl RaftJournal {
    /// Converts a directory, with all that it holds, for use in a cluster. `mark` is given the core's next record
    /// number. After a crash the directory is either converted or unchanged.
    pub fn convert_for_cluster(
        disk: &Arc<dyn Disk>,
        settings: &StorageSettings,
        state: &impl Serialize,
        mark: impl FnOnce(Lsn) -> Vec<u8>,
        now: Time,
    ) -> StorageResult<()> {
        let (recovered, end) = recover(&**disk, now)?;
        let from = end.last().next();
        NodeFile { from, state }.write(&**disk)?;
        Replica::of(DiskSpace::new(disk.clone(), settings), settings, Arc::default(), recovered, from)
            .checkpoint(mark(from))
    }

    /// Opens a node's directory. `from` is where its [`NodeFile`] says that the journal starts. `apply` is given each
    /// record since, and says whether it fits. Nothing commits until the worker runs.
    pub fn open<R: DeserializeOwned>(
        disk: Arc<dyn Disk>,
        settings: &StorageSettings,
        from: Lsn,
        mut apply: impl FnMut(Lsn, R) -> bool,
    ) -> StorageResult<(Self, Box<dyn Worker>)> {
        disk.sync_names()?;
        restore_checkpoint(&*disk)?;
        let (names, salt) = (disk.names()?, Checkpoint::read(&*disk)?.salt);
        let end = replay(&*disk, &names, from, salt, |lsns, payload| {
            decode_records(lsns, payload, |lsn, record| lsn < from || apply(lsn, record))
        })?;
        end.secure(&*disk)?;
        Checkpoint::align_copy(&*disk, &names)?;
        ReceivedSnapshot::remove_all(&*disk)?;

        let space = DiskSpace::new(disk, settings);
        let disk = space.disk();
        let files = Arc::new(LogFiles::new(disk.clone(), &names, settings));
        let writer = Box::new(LogWriter::begin(files.clone(), &end, salt)?);
        files.retire_before(from, true)?;
        let log = Arc::new(Log::new(end.last()));
        let worker = Box::new(LogCommitter::new(log.clone(), writer, space.clone(), None));
        let (settings, reader) = (settings.clone(), LogReader::new(files, salt));
        Ok((Self { disk, settings, space, pins: Arc::default(), log, reader }, worker))
    }

    /// The record is written once somebody [waits](Self::wake_at) for it.
    pub fn append(&self, record: &impl Serialize) -> Lsn {
        self.log.append(record)
    }

    pub fn appended(&self) -> Lsn {
        self.log.appended()
    }

    pub fn synced(&self) -> Lsn {
        self.log.committed()
    }

    /// Wakes `waker` once `lsn` is fsynced, which may be at once.
    pub fn wake_at(&self, lsn: Lsn, waker: &Waker) {
        self.log.wake_at(lsn, waker);
    }

    /// Calls `visit` with those of the `wanted` records that have not been given up. They must be fsynced. This blocks.
    pub fn read<R: DeserializeOwned>(&self, wanted: Range<Lsn>, visit: impl FnMut(Lsn, R)) -> StorageResult<()> {
        self.reader.read(wanted, visit)
    }

    /// Stores the node's state, and gives up the records before `from`, which must be fsynced. This blocks.
    pub fn save(&self, state: &impl Serialize, from: Lsn) -> StorageResult<()> {
        NodeFile { from, state }.write(&*self.disk)?;
        self.reader.retire_before(from, !self.is_short_of_space())
    }

    pub fn is_short_of_space(&self) -> bool {
        self.space.is_tight()
    }

    /// Whether an engine would refuse publishes for it.
    pub fn is_below_reserve(&self) -> bool {
        self.space.is_low()
    }

    /// Whether the journal has long had no room for its next records, or has none for a snapshot beside its own
    /// segments. The node then cannot reach the records that would free space.
    pub fn is_out_of_room(&self) -> bool {
        self.space.is_exhausted()
    }

    /// Begins to store another node's snapshot. One can be received at a time.
    pub fn receive(&self) -> SnapshotWriter {
        SnapshotWriter::new(self.space.clone())
    }
}
