//! The engine's background work, as steps that the caller runs: on a thread each, or all on one in a test.

mod checkpointer;
mod committer;
mod loader;
mod timers;

use std::sync::Arc;
use std::task::Waker;

use checkpointer::Checkpointer;
pub(crate) use committer::Committer;
use loader::Loader;
pub(crate) use loader::Loads;
pub(crate) use timers::Alarms;
use timers::Timers;

use crate::shared::Shared;
use crate::storage::checkpoint::Segments;
use crate::storage::log::{Log, Salt, Sink};
use crate::{StorageError, Time};

/// They mostly wait for the disk, so their number has nothing to do with that of the cores.
const LOADERS: usize = 4;

pub trait Worker: Send {
    /// Does one piece of work, and may block on the disk. After an error the process must end: what is in memory
    /// is ahead of the disk, and only recovery can bring them together again.
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Busy,
    /// Step again when woken, or at this time.
    Idle {
        until: Option<Time>,
    },
}

#[non_exhaustive]
pub struct Workers {
    /// Writes and syncs the log.
    pub log: Box<dyn Worker>,
    /// Read messages back from segments, for different queues at once. Any one of them would do all the work.
    pub loaders: Vec<Box<dyn Worker>>,
    /// Moves messages from memory to segments, and frees disk space.
    pub checkpoints: Box<dyn Worker>,
    /// Expires leases and groups, and lets members steal.
    pub timers: Box<dyn Worker>,
    records: Arc<Log>,
}

impl Workers {
    pub(crate) fn new(shared: &Arc<Shared>, sink: Box<dyn Sink>, salt: Salt, segments: Segments) -> Self {
        let Shared { log, space, pressure, .. } = &**shared;
        Self {
            log: Box::new(Committer::new(log.clone(), sink, space.clone(), Some(pressure.clone()))),
            loaders: (0..LOADERS).map(|_| Box::new(Loader(shared.clone())) as _).collect(),
            checkpoints: Box::new(Checkpointer::new(shared.clone(), salt, segments)),
            timers: Box::new(Timers(shared.clone())),
            records: shared.log.clone(),
        }
    }

    /// Runs every worker on this thread until none has anything to do at `now`, and the log is committed.
    pub fn run_until_idle(&mut self, now: Time) -> Result<(), StorageError> {
        loop {
            self.records.flush(self.records.appended());
            let mut busy = false;
            for worker in [&mut self.timers, &mut self.loaders[0], &mut self.log, &mut self.checkpoints] {
                busy |= worker.step(now, Waker::noop())? == Step::Busy;
            }
            if !busy {
                return Ok(());
            }
        }
    }
}
