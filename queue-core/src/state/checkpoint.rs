//! The checkpoint file: all durable state but the messages themselves, as of a position in the log.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir_model::QueueName;

use super::failure_note::StoredGroupNotes;
use super::job_ledger::StoredJobState;
use super::{CatalogHistory, GapCounts, Ledger, SharedBodies};
use crate::namespace::Namespace;
use crate::settings::MessageRules;
use crate::storage::{
    Block, CHECKPOINT_FILE, COPY_FILE, CommitWatermark, Disk, DiskFile, FileFormat, IoContext, Lsn, QueueNumber,
    SEGMENT_FILES, Salt, SegmentList, StorageError, StorageResult, atomic_file, ignore_disk_full,
};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub salt: Salt,
    /// The list of queues is exact as of here. Each queue was copied a little later, and says when.
    pub replay_from: Lsn,
    pub history: CatalogHistory,
    pub segments: SegmentList,
    pub queues: Vec<QueueCheckpoint>,
    /// The Raft position to continue from. Only a cluster node has one.
    pub mark: Option<Vec<u8>>,
    pub bodies: SharedBodies,
}

/// The types of the last fields of [`Checkpoint`], in order, and of what follows it in the file. An earlier version is
/// read as if it had their defaults.
type AddedInVersion3 = (SharedBodies, Gaps, StoredGroupNotes);

type AddedInVersion4 = StoredRules;

type AddedInVersion5 = TransientQueues;

type AddedInVersion6 = JobStates;

/// For each queue that has any, by its place in the checkpoint.
type JobStates = Vec<(usize, StoredJobState)>;

/// The places of the transient queues in the checkpoint. Only a cluster has any.
type TransientQueues = Vec<usize>;

/// The rules of each queue that has any, by its place in the checkpoint.
type StoredRules = Vec<(usize, MessageRules)>;

/// The gap of each backlog that has one, by the place of its queue in the checkpoint.
type Gaps = Vec<(usize, GapCounts)>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QueueCheckpoint {
    pub key: QueueNumber,
    pub host: Namespace,
    pub name: QueueName,
    /// The last record that `ledger` reflects.
    pub applied: Lsn,
    pub ledger: Ledger,
    pub blocks: Vec<Block>,
}

impl QueueCheckpoint {
    /// Whether its blocks may refer to shared bodies. A table's may not, so that it can be read by itself.
    pub(crate) fn may_share(&self) -> bool {
        self.host.as_str() != Namespace::TABLES
    }
}

impl Checkpoint {
    pub(crate) fn read(disk: &dyn Disk) -> StorageResult<Self> {
        Self::decode(CHECKPOINT_FILE, &disk.read(CHECKPOINT_FILE)?)
    }

    pub(crate) fn decode(file: &str, bytes: &[u8]) -> StorageResult<Self> {
        let (version, state) = atomic_file::verify(FileFormat::CHECKPOINT, file, bytes)?;
        let mut state = Cow::Borrowed(state);
        if version < 3 {
            postcard::to_io(&AddedInVersion3::default(), state.to_mut()).expect("it is plain data");
        }
        if version < 4 {
            postcard::to_io(&AddedInVersion4::default(), state.to_mut()).expect("it is plain data");
        }
        if version < 5 {
            postcard::to_io(&AddedInVersion5::default(), state.to_mut()).expect("it is plain data");
        }
        if version < 6 {
            postcard::to_io(&AddedInVersion6::default(), state.to_mut()).expect("it is plain data");
        }
        let (mut checkpoint, gaps, notes, rules, transient, jobs): (
            Self,
            Gaps,
            StoredGroupNotes,
            StoredRules,
            TransientQueues,
            JobStates,
        ) = postcard::from_bytes(&state).map_err(|error| StorageError::damaged(file, error))?;
        let queues = &mut checkpoint.queues;
        let fits = gaps.into_iter().all(|(at, gap)| queues.get_mut(at).map(|it| it.ledger.gap = gap).is_some())
            && rules
                .into_iter()
                .all(|(at, rules)| queues.get_mut(at).map(|it| it.ledger.rules = Some(rules)).is_some())
            && transient.into_iter().all(|at| queues.get_mut(at).map(|it| it.ledger.is_transient = true).is_some())
            && jobs.into_iter().all(|(at, jobs)| queues.get_mut(at).map(|it| jobs.restore(&mut it.ledger)).is_some());
        if !(fits && checkpoint.is_consistent()) {
            return Err(StorageError::damaged(file, "it contradicts itself"));
        }
        notes.restore(checkpoint.queues.iter_mut().map(|queue| (queue.key, &mut queue.ledger)));
        checkpoint.bodies.link(&checkpoint.queues);
        Ok(checkpoint)
    }

    /// The whole index, with the blocks of shared bodies.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.queues.iter().flat_map(|queue| &queue.blocks).chain(&self.bodies.blocks)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let gaps = self.queues.iter().map(|queue| queue.ledger.gap).enumerate();
        let gaps: Gaps = gaps.filter(|(_, gap)| *gap != GapCounts::default()).collect();
        let notes = StoredGroupNotes::of(self.queues.iter().map(|queue| (queue.key, &queue.ledger)));
        let rules = self.queues.iter().enumerate().filter_map(|(at, queue)| Some((at, queue.ledger.rules?)));
        let transient =
            TransientQueues::from_iter((0..self.queues.len()).filter(|&at| self.queues[at].ledger.is_transient));
        let jobs = self.queues.iter().enumerate().filter_map(|(at, it)| Some((at, StoredJobState::of(&it.ledger)?)));
        let (rules, jobs) = (StoredRules::from_iter(rules), JobStates::from_iter(jobs));
        atomic_file::encode(FileFormat::CHECKPOINT, &(self, gaps, notes, rules, transient, jobs))
    }

    /// Replaces the checkpoint in one step. The files that it names must be fsynced; their names need not be.
    pub(crate) fn write(&self, disk: &dyn Disk) -> StorageResult<()> {
        CommitWatermark::introduce(disk, self.salt)?;
        atomic_file::replace(disk, &[CHECKPOINT_FILE, COPY_FILE], &self.encode())
    }

    /// Fails unless the copy is sound. A crash may have left it one checkpoint ahead, and then it is put back.
    ///
    /// Both files are also brought to this release's format, so that an earlier release refuses the directory by name
    /// and does not take new kinds of record for damage.
    pub(crate) fn align_copy(disk: &dyn Disk, names: &[String]) -> StorageResult<()> {
        let (copy, original) = (disk.read_listed(COPY_FILE, names)?, disk.read(CHECKPOINT_FILE)?);
        let is_current = original.starts_with(&FileFormat::CHECKPOINT.magic());
        if is_current && original == copy {
            return Ok(());
        }
        Self::decode(COPY_FILE, &copy)?;
        // A broker must start on a full disk, or nothing could be consumed.
        if is_current {
            return atomic_file::replace(disk, &[COPY_FILE], &original).or_else(ignore_disk_full);
        }
        Self::read(disk)?.write(disk).or_else(ignore_disk_full)
    }
}

/// A checkpoint's blocks, in the order of their segments.
pub(crate) struct BlocksBySegment(Vec<Block>);

impl BlocksBySegment {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        let mut blocks = Vec::from_iter(checkpoint.blocks().copied());
        blocks.sort_by_key(|block| block.segment);
        Self(blocks)
    }

    /// Opens a segment, and checks every block in it.
    pub(crate) fn open_checked(&self, disk: &dyn Disk, segment: u64) -> StorageResult<Box<dyn DiskFile>> {
        let name = SEGMENT_FILES.name(segment);
        let file = disk.open(&name).while_doing("open", &name)?;
        self.check(segment, &*file, &name).map(|()| file)
    }

    /// Damage must not spread to another node, or into a backup.
    pub(crate) fn check(&self, segment: u64, file: &dyn DiskFile, name: &str) -> StorageResult<()> {
        let own = self.0[self.0.partition_point(|it| it.segment < segment)..].iter();
        own.take_while(|it| it.segment == segment).try_for_each(|it| it.read_in(file, name).map(drop))
    }
}
