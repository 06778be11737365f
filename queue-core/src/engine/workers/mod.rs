//! The engine's background work, as steps that the caller runs: on a thread each, or all on one in a test.

mod backlog_guard;
mod checkpointer;
pub(super) mod committer;
pub(super) mod loader;
mod spiller;
pub(super) mod timers;

use std::sync::Arc;
use std::task::Waker;

use weir_model::Time;

use self::checkpointer::Checkpointer;
use self::loader::BlockLoader;
use self::spiller::Spiller;
use self::timers::TimerWorker;
use super::{EngineState, LogCommitter};
use crate::queue::QueueServices;
use crate::state::SharedBodies;
use crate::storage::{LogSink, Salt, SegmentList, StorageResult};

/// Loaders mostly wait for the disk, so their number does not depend on the number of cores.
const LOADERS: usize = 4;

pub trait Worker: Send {
    /// Does one piece of work, and may block on the disk. After an error the process must end: what is in memory
    /// is ahead of the disk, and only recovery can bring them together again.
    fn step(&mut self, now: Time, waker: &Waker) -> StorageResult<WorkerProgress>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerProgress {
    Busy,
    /// Step again when woken, or at this time.
    Idle {
        until: Option<Time>,
    },
}

#[non_exhaustive]
pub struct Workers {
    /// Writes and fsyncs the log.
    pub log: Box<dyn Worker>,
    /// Read messages back from segments, for different queues at once. Any one of them would do all the work.
    pub loaders: Vec<Box<dyn Worker>>,
    /// Moves messages from memory to segments, frees disk space, and keeps the backlogs of sessions within theirs.
    pub checkpoints: Box<dyn Worker>,
    /// Moves the backlogs of transient queues from memory to disk.
    pub spills: Box<dyn Worker>,
    /// Expires leases and groups, and lets members steal.
    pub timers: Box<dyn Worker>,
    #[cfg(feature = "testing")]
    pub(crate) records: Arc<crate::storage::Log>,
}

impl Workers {
    pub(crate) fn new(
        engine: &Arc<EngineState>,
        sink: Box<dyn LogSink>,
        salt: Salt,
        segments: SegmentList,
        bodies: SharedBodies,
    ) -> Self {
        let QueueServices { log, space, pressure, .. } = &*engine.services;
        Self {
            log: Box::new(LogCommitter::new(log.clone(), sink, space.clone(), Some(pressure.clone()))),
            loaders: (0..LOADERS).map(|_| Box::new(BlockLoader(engine.clone())) as _).collect(),
            checkpoints: Box::new(Checkpointer::new(engine.clone(), salt, segments, bodies)),
            spills: Box::new(Spiller::new(engine.clone())),
            timers: Box::new(TimerWorker(engine.clone())),
            #[cfg(feature = "testing")]
            records: engine.services.log.clone(),
        }
    }
}
