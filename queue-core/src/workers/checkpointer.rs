//! Takes checkpoints, which bound memory, the log and the time to recover, and give disk space back.
//!
//! Queues are copied one at a time, so nothing waits for more than its own queue's copy.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Step, Worker};
use crate::admin::Backups;
use crate::catalog::Cut;
use crate::shared::Shared;
use crate::storage::checkpoint::{Checkpoint, Segments};
use crate::storage::log::Salt;
use crate::storage::spill::{Snapshot, Spill};
use crate::{Lsn, StorageError, Time};

/// Garbage in segments is left this long, so that a burst of settlements costs one checkpoint.
pub(crate) const RECLAIM_AFTER: Duration = Duration::from_secs(5);
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Checkpointer {
    shared: Arc<Shared>,
    salt: Salt,
    segments: Segments,
    begun: Option<Begun>,
    reclaim_at: Option<Time>,
    retry_at: Time,
}

/// Queues apply a record before it commits, so their copies wait here until the log has caught up with them.
struct Begun {
    cut: Cut,
    snapshots: Vec<Snapshot>,
    newest: Lsn,
    log_bytes: u64,
}

impl Checkpointer {
    pub(super) fn new(shared: Arc<Shared>, salt: Salt, segments: Segments) -> Self {
        // The last run may have stopped before it got to its garbage.
        if !segments.sizes.is_empty() {
            shared.pressure.garbage_made();
        }
        Self { shared, salt, segments, begun: None, reclaim_at: None, retry_at: Time::default() }
    }

    fn due_at(&mut self, now: Time) -> Option<Time> {
        let pressure = &self.shared.pressure;
        if pressure.has_garbage() {
            self.reclaim_at.get_or_insert(now + RECLAIM_AFTER);
        }
        let needs_space =
            self.shared.space.is_tight() && self.shared.backing.files().is_some_and(|it| it.has_several());
        Time::sooner((pressure.is_due() || needs_space).then_some(now), self.reclaim_at)
            .map(|due| due.max(self.retry_at))
    }

    fn begin(&mut self, now: Time) -> Begun {
        let shared = &*self.shared;
        self.reclaim_at = None;
        let log_bytes = shared.pressure.checkpoint_begun();
        let cut = shared.catalog.cut(&shared.log);
        let snapshots = cut
            .queues
            .iter()
            .map(|queue| queue.turn(shared, now, |_, turn| turn.contents.snapshot(queue.key)))
            .collect();
        Begun { cut, snapshots, newest: shared.log.appended(), log_bytes }
    }

    fn complete(&mut self, begun: Begun, now: Time) -> Result<(), StorageError> {
        let (shared, disk) = (&*self.shared, &*self.shared.disk);
        let Begun { cut, snapshots, log_bytes, .. } = begun;
        let mut segments = self.segments.clone();
        let (queues, unfinished) = Spill::run(disk, &shared.storage, &mut segments, snapshots)
            // What a failed attempt wrote is in nobody's index, and may be what fills the disk.
            .inspect_err(|_| _ = Backups::sweep(shared, &self.segments, Lsn::default()))?;
        let (replay_from, history) = (cut.replay_from, cut.history);
        let mark = shared.backing.cluster().map(|cluster| cluster.mark(replay_from));
        let checkpoint = Checkpoint { salt: self.salt, replay_from, history, segments, queues, mark };
        checkpoint.write(disk)?;
        shared.backing.cluster().into_iter().zip(&checkpoint.mark).for_each(|(cluster, mark)| cluster.saved(mark));

        self.segments = checkpoint.segments;
        for (queue, image) in cut.queues.iter().zip(checkpoint.queues) {
            queue.turn(shared, now, |_, turn| turn.contents.install(image));
        }
        shared.pressure.checkpoint_done(log_bytes);
        shared.pressure.unblock(false);
        shared.meters.checkpoints.increment(1);
        if unfinished {
            self.reclaim_at = Some(now);
        }
        // Reads that began before the new indexes were in place end here.
        drop(shared.segment_gate.write());
        Backups::sweep(shared, &self.segments, replay_from)
    }
}

impl Worker for Checkpointer {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        self.shared.pressure.checkpointer.listen(waker);
        self.shared.pressure.unblock(self.shared.space.is_low());
        if let Some(files) = self.shared.backing.files().filter(|_| self.shared.space.is_tight()) {
            match files.remove_spares() {
                Ok(true) => self.shared.space.measure(),
                Ok(false) => {}
                Err(error) => tracing::error!(%error, "a spent log file stays"),
            }
        }
        let Some(begun) = self.begun.take() else {
            return Ok(match self.due_at(now) {
                Some(due) if due <= now => {
                    self.begun = Some(self.begin(now));
                    Step::Busy
                }
                until => Step::Idle { until },
            });
        };
        if begun.newest > self.shared.log.committed() {
            self.shared.log.wake_at(begun.newest, waker);
            self.begun = Some(begun);
            return Ok(Step::Idle { until: None });
        }
        match self.complete(begun, now) {
            Ok(()) => {}
            Err(error @ StorageError::Sync { .. }) => return Err(error),
            Err(error) => {
                if error.is_disk_full() {
                    self.shared.space.ran_out();
                }
                tracing::error!(%error, "a checkpoint failed, and will be tried again");
                self.shared.meters.storage_errors.increment(1);
                self.retry_at = now + RETRY_AFTER;
                self.reclaim_at = Some(self.retry_at);
            }
        }
        Ok(Step::Busy)
    }
}
