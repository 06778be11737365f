//! Where an engine's log goes: to its own files, or to a cluster.

use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use weir_model::Message;

use crate::queue::Queue;
use crate::settings::StorageSettings;
use crate::state::{LogRecord, SegmentPins};
use crate::storage::{BodyIndex, Disk, DiskSpace, LogFiles, LogSink, Lsn, SpillDisk, StorageError, StorageResult};

/// What makes the log durable.
pub(crate) enum LogTarget {
    Files(Arc<LogFiles>),
    Cluster(Arc<dyn ReplicatedLog>),
}

impl LogTarget {
    pub(crate) fn files(&self) -> Option<&LogFiles> {
        if let Self::Files(files) = self { Some(files) } else { None }
    }

    pub(crate) fn cluster(&self) -> Option<&dyn ReplicatedLog> {
        if let Self::Cluster(cluster) = self { Some(&**cluster) } else { None }
    }
}

/// The log that an engine starts on, and its position.
pub(crate) struct LogBackend {
    pub log_target: LogTarget,
    pub pins: Arc<SegmentPins>,
    pub sink: Box<dyn LogSink>,
    pub space: Arc<DiskSpace>,
    pub committed: Lsn,
    pub bytes_since_checkpoint: u64,
}

/// Records that commit together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogBatch {
    pub first: Lsn,
    pub last: Lsn,
    pub records: Bytes,
}

impl LogBatch {
    /// Calls `take` with the records from `next` on, and advances `next` past them. The first batch after a checkpoint
    /// may begin before `next`. Returns the originals of the batch's shared messages.
    pub(crate) fn apply_from(
        &self,
        next: &mut Lsn,
        mut take: impl FnMut(Lsn, LogRecord) -> bool,
    ) -> StorageResult<Vec<Arc<Message>>> {
        let lsns = self.first..self.last.next();
        let originals = LogRecord::decode_batch(lsns, &self.records, |lsn, record| lsn < *next || take(lsn, record))
            .map_err(|error| StorageError::damaged("the cluster's log", error))?;
        *next = self.last.next().max(*next);
        Ok(originals)
    }
}

/// The cluster, as its leader's engine sees it.
pub trait ReplicatedLog: Send + Sync {
    /// Whether another batch may be proposed. If not, `waker` is woken when one may.
    fn has_room(&self, waker: &Waker) -> bool;

    /// Starts to replicate the next batch. [`CommitNotifier`](crate::replication::CommitNotifier) is told if that
    /// succeeds.
    fn propose(&self, batch: LogBatch);

    /// The Raft position to store in a checkpoint. The checkpoint has every record before `replay_from`, and all of
    /// those have committed.
    fn mark(&self, replay_from: Lsn) -> Vec<u8>;

    /// The checkpoint with this mark is durable.
    fn saved(&self, mark: &[u8]);

    /// Checkpoints fail, and publishes are refused until one is [saved](Self::saved).
    fn stuck(&self);

    /// Stored messages cannot be read. If the cause is damage, the node is restored from the others.
    fn unreadable(&self, error: &StorageError);

    /// Calls `visit` with the batches that have committed since a mark. This blocks.
    fn since(&self, mark: &[u8], visit: &mut dyn FnMut(LogBatch) -> StorageResult<()>) -> StorageResult<()>;
}

/// The data directory, and the locks that keep its files in place for their readers.
pub(crate) struct DataFiles {
    pub disk: Arc<dyn Disk>,
    pub settings: StorageSettings,
    pub log_target: LogTarget,
    pub pins: Arc<SegmentPins>,
    pub bodies: BodyIndex,
    /// The segments of transient queues, and the shared bodies in those.
    pub spill: SpillDisk,
    pub spilled_bodies: BodyIndex,
    /// Whoever reads several blocks holds this for reading, so that their segments are not removed meanwhile.
    pub segment_gate: RwLock<()>,
    /// Locked while log files are opened for a backup, or retired.
    pub is_backing_up: Mutex<bool>,
}

impl DataFiles {
    /// Where the queue's segments and shared bodies are.
    pub(crate) fn of(&self, queue: &Queue) -> (&dyn Disk, &BodyIndex) {
        if queue.is_logged { (&*self.disk, &self.bodies) } else { (&self.spill, &self.spilled_bodies) }
    }
}
