//! The engine's background work, as steps that the caller runs: on a thread each, or all on one in a test.

mod checkpointer;
mod loader;
mod timers;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use checkpointer::Checkpointer;
use loader::Loader;
pub(crate) use loader::Loads;
pub(crate) use timers::Alarms;
use timers::Timers;

use crate::shared::Shared;
use crate::storage::checkpoint::Segments;
use crate::storage::log::{Salt, Writer};
use crate::{StorageError, Time};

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
    /// Reads messages back from segments.
    pub loader: Box<dyn Worker>,
    /// Moves messages from memory to segments, and frees disk space.
    pub checkpoints: Box<dyn Worker>,
    /// Expires leases and groups, and lets members steal.
    pub timers: Box<dyn Worker>,
}

impl Workers {
    pub(crate) fn new(shared: &Arc<Shared>, writer: Writer, salt: Salt, segments: Segments) -> Self {
        Self {
            log: Box::new(Committer { shared: shared.clone(), writer, measured: Time::default(), unmeasured_bytes: 0 }),
            loader: Box::new(Loader::new(shared.clone())),
            checkpoints: Box::new(Checkpointer::new(shared.clone(), salt, segments)),
            timers: Box::new(Timers(shared.clone())),
        }
    }

    /// Runs every worker on this thread until none has anything to do at `now`.
    pub fn run_until_idle(&mut self, now: Time) -> Result<(), StorageError> {
        loop {
            let mut busy = false;
            for worker in [&mut self.timers, &mut self.loader, &mut self.log, &mut self.checkpoints] {
                busy |= worker.step(now, Waker::noop())? == Step::Busy;
            }
            if !busy {
                return Ok(());
            }
        }
    }
}

/// Free space is measured after this much log, and this often because other programs use the disk too.
const MEASURE_SPACE_BYTES: u64 = 1 << 20;
const MEASURE_SPACE_EVERY: Duration = Duration::from_secs(1);

struct Committer {
    shared: Arc<Shared>,
    writer: Writer,
    measured: Time,
    unmeasured_bytes: u64,
}

impl Worker for Committer {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        let Shared { log, log_files, pressure, space, meters, .. } = &*self.shared;
        let idle = Step::Idle { until: Some(now + MEASURE_SPACE_EVERY) };
        let bytes = match self.writer.write_batch(log, log_files, waker) {
            Err(error) if error.is_disk_full() => return Ok(if space.ran_out() { Step::Busy } else { idle }),
            written => written?,
        };
        self.unmeasured_bytes += bytes;
        if self.unmeasured_bytes >= MEASURE_SPACE_BYTES || now.since(self.measured) >= MEASURE_SPACE_EVERY {
            (self.unmeasured_bytes, self.measured) = (0, now);
            space.measure();
            if space.is_tight() {
                pressure.checkpointer.notify();
            }
        }
        if bytes == 0 {
            return Ok(idle);
        }
        meters.log_syncs.increment(1);
        meters.log_bytes.increment(bytes);
        pressure.log_grew(bytes);
        Ok(Step::Busy)
    }
}
