//! Copying a running broker's data, and checking a copy.
//!
//! The last checkpoint, its segments and the log since then are all that recovery needs. Checkpoints go on during a
//! backup, but they leave its segments alone and do not write over the log files that it has open.

use std::io::{self, Read};
use std::sync::Arc;

use weir_model::{Refusal, Time};

use super::AdminResult;
use crate::engine::{EngineState, LogBatch, LogTarget, ReplicatedLog};
use crate::namespace::Namespace;
use crate::state::{BlocksBySegment, Checkpoint, recover};
use crate::storage::{
    CHECKPOINT_FILE, COPY_FILE, CommitWatermark, Disk, IoContext, LOG_FILES, Lsn, OpenLogFile, SEGMENT_FILES, Salt,
    SegmentList, SequentialReader, SpacePurpose, StorageError, StorageResult, WATERMARK_FILE, frame, intact_batches,
};

/// The files of a data directory that has all that was committed when this was made. Disk space is not given back
/// while it lives.
pub struct Backup {
    engine: Arc<EngineState>,
    checkpoint: Vec<u8>,
    salt: Salt,
    committed: Lsn,
    log: Vec<OpenLogFile>,
    segments: Arc<SegmentList>,
    blocks: BlocksBySegment,
}

impl Backup {
    pub(crate) fn begin(engine: &Arc<EngineState>) -> AdminResult<Self> {
        let mut is_running = engine.files.is_backing_up.lock();
        if *is_running {
            return Err(Refusal::Conflict("another backup is running".into()).into());
        }
        let (mut checkpoint, segments) = engine.files.pins.pin(&*engine.files.disk)?;
        let (salt, committed) = (checkpoint.salt, engine.services.log.committed());
        let log = match &engine.files.log_target {
            LogTarget::Files(files) => files.open_from(checkpoint.replay_from)?,
            LogTarget::Cluster(cluster) => {
                let mut room = engine.services.space.claim();
                if !room.grow(engine.services.pressure.log_bytes(), SpacePurpose::Move) {
                    return Err(Refusal::DiskFull.into());
                }
                stand_alone_log(&mut checkpoint, &**cluster, engine)?
            }
        };
        *is_running = true;
        let blocks = BlocksBySegment::of(&checkpoint);
        Ok(Self { engine: engine.clone(), checkpoint: checkpoint.encode(), salt, committed, log, segments, blocks })
    }

    /// About how much [`copy`](Self::copy) will give.
    pub fn approximate_bytes(&self) -> u64 {
        let log: u64 = self.log.iter().filter_map(|(_, file)| file.size().ok()).sum();
        2 * self.checkpoint.len() as u64 + log + self.segments.sizes.values().sum::<u64>()
    }

    /// Calls `each` with every file's name, size and content. This blocks.
    pub fn copy(self, mut each: impl FnMut(&str, u64, &mut dyn Read) -> io::Result<()>) -> StorageResult<()> {
        let mut give =
            |name: &str, size, content: &mut dyn Read| each(name, size, content).while_doing("back up", name);
        let mut last = Lsn::default();
        for (index, (first, file)) in self.log.iter().enumerate() {
            let name = LOG_FILES.name(first.0);
            let bytes = file.read_all().while_doing("read", &name)?;
            // The last file is still being written, and a reused one ends in old batches.
            let (mut batches, next) = intact_batches(&bytes, *first, self.salt);
            if next < self.log.get(index + 1).map_or(self.committed.next(), |following| following.0) {
                return Err(StorageError::damaged(&name, format!("record {} cannot be read", next.0)));
            }
            give(&name, batches.len() as u64, &mut batches)?;
            last = Lsn(next.0 - 1);
        }
        let watermark = CommitWatermark::encode(self.salt, last);
        give(WATERMARK_FILE, watermark.len() as u64, &mut &watermark[..])?;
        for (&number, &size) in &self.segments.sizes {
            let file = self.blocks.open_checked(&*self.engine.files.disk, number)?;
            give(&SEGMENT_FILES.name(number), size, &mut SequentialReader::new(file, size))?;
        }
        // The checkpoint comes last, so that an incomplete backup does not open.
        let size = self.checkpoint.len() as u64;
        [COPY_FILE, CHECKPOINT_FILE].into_iter().try_for_each(|name| give(name, size, &mut &self.checkpoint[..]))
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        *self.engine.files.is_backing_up.lock() = false;
        self.engine.services.pressure.garbage_made();
    }
}

/// What a sound data directory holds for clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifySummary {
    pub queues: u64,
    pub messages: u64,
    /// The messages in the backlogs of MQTT sessions, which `messages` leaves out.
    pub backlog_messages: u64,
}

/// Recovers a data directory that no broker has open, and reads every message in it.
pub fn verify(disk: &dyn Disk, now: Time) -> StorageResult<VerifySummary> {
    // Recovery would take an empty directory for a new broker's.
    disk.open(CHECKPOINT_FILE).while_doing("open", CHECKPOINT_FILE)?;
    let mut verified = VerifySummary::default();
    let (recovered, _) = recover(disk, now)?;
    recovered.bodies.blocks.iter().try_for_each(|block| block.read(disk).map(drop))?;
    for contents in recovered.queues.into_values() {
        contents.store.stored_blocks().iter().try_for_each(|block| block.read(disk).map(drop))?;
        if !contents.host.is_internal() {
            verified.queues += 1;
            verified.messages += contents.ledger.held.len();
        } else if contents.host.as_str() == Namespace::SESSION_QUEUES {
            verified.backlog_messages += contents.ledger.held.len();
        }
    }
    Ok(verified)
}

const SCRATCH_FILE: &str = "backup-log";

/// Turns `checkpoint` into a single node's, and returns the log that goes with it. The log's files are unlinked.
fn stand_alone_log(
    checkpoint: &mut Checkpoint,
    cluster: &dyn ReplicatedLog,
    engine: &EngineState,
) -> StorageResult<Vec<OpenLogFile>> {
    let scratch = || {
        let file = engine.files.disk.create(SCRATCH_FILE).while_doing("create", SCRATCH_FILE)?;
        engine.files.disk.remove(SCRATCH_FILE).while_doing("remove", SCRATCH_FILE).map(|()| file)
    };
    let (mut files, mut position) = (Vec::<OpenLogFile>::new(), u64::MAX);
    cluster.since(&checkpoint.mark.take().unwrap_or_default(), &mut |LogBatch { first, last, records }| {
        if position >= engine.files.settings.log_file_bytes {
            files.push((first, scratch()?));
            position = 0;
        }
        let bytes = frame(first, last, &records, checkpoint.salt);
        files[files.len() - 1].1.write_all_at(&bytes, position).while_doing("write", SCRATCH_FILE)?;
        position += bytes.len() as u64;
        Ok(())
    })?;
    if files.is_empty() {
        files.push((checkpoint.replay_from, scratch()?));
    }
    Ok(files)
}
