//! Takes checkpoints, which bound memory, the log and the time to recover, and give disk space back.
//!
//! Queues are copied one at a time, so nothing waits for more than its own queue's copy.

use std::sync::Arc;
use std::task::Waker;

use weir_model::Time;

use super::backlog_guard::BacklogGuard;
use crate::engine::backend::DataFiles;
use crate::engine::catalog::CatalogSnapshot;
use crate::engine::{EngineState, Worker, WorkerProgress};
use crate::queue::{Queue, QueueServices};
use crate::state::{Checkpoint, CheckpointInput, SharedBodies};
use crate::storage::{CheckpointSchedule, Lsn, Salt, SegmentList, StorageResult};

pub(super) struct Checkpointer {
    engine: Arc<EngineState>,
    salt: Salt,
    segments: SegmentList,
    bodies: SharedBodies,
    begun: Option<PendingCheckpoint>,
    schedule: CheckpointSchedule,
    backlogs: BacklogGuard,
}

/// Queues apply a record before it commits, so their copies wait here until the log has caught up with them.
struct PendingCheckpoint {
    catalog: CatalogSnapshot,
    snapshots: Vec<CheckpointInput>,
    newest: Lsn,
    log_bytes: u64,
}

impl Checkpointer {
    pub(crate) fn new(engine: Arc<EngineState>, salt: Salt, segments: SegmentList, bodies: SharedBodies) -> Self {
        let schedule =
            CheckpointSchedule::new(engine.services.pressure.clone(), engine.services.space.clone(), &segments);
        Self { engine, salt, segments, bodies, begun: None, schedule, backlogs: BacklogGuard::default() }
    }

    fn begin(&self, now: Time) -> PendingCheckpoint {
        let engine = &*self.engine;
        let log_bytes = engine.services.pressure.checkpoint_begun();
        let catalog = engine.catalog.snapshot();
        let snapshot = |queue: &Arc<Queue>| engine.transact(queue, now, |_, txn| txn.contents.snapshot(queue.key));
        let snapshots = catalog.queues.iter().map(snapshot).collect();
        PendingCheckpoint { catalog, snapshots, newest: engine.services.log.appended(), log_bytes }
    }

    fn complete(&mut self, begun: PendingCheckpoint, now: Time) -> StorageResult<()> {
        let engine = &*self.engine;
        let (QueueServices { pressure, counters, .. }, files) = (&*engine.services, &engine.files);
        let PendingCheckpoint { catalog, snapshots, log_bytes, .. } = begun;
        let tails = CheckpointInput::tails(&snapshots);
        let (replay_from, history, segments) = (catalog.replay_from, catalog.history, self.segments.clone());
        let mark = files.log_target.cluster().map(|cluster| cluster.mark(replay_from));
        let (salt, bodies) = (self.salt, self.bodies.clone());
        let mut checkpoint = Checkpoint { salt, replay_from, history, segments, queues: Vec::new(), mark, bodies };
        let unfinished =
            checkpoint.write_with(snapshots, &*files.disk, &files.settings, &files.pins, &self.schedule)?;
        files.log_target.cluster().into_iter().zip(&checkpoint.mark).for_each(|(cluster, mark)| cluster.saved(mark));

        (self.segments, self.bodies) = (checkpoint.segments, checkpoint.bodies);
        files.bodies.install(&self.bodies.blocks);
        for (queue, saved) in catalog.queues.iter().zip(checkpoint.queues) {
            engine.transact(queue, now, |_, txn| txn.contents.install(saved, &self.bodies));
        }
        drop(tails);
        self.backlogs.checkpoint_done();
        pressure.checkpoint_done(log_bytes);
        pressure.unblock(false);
        counters.checkpoints.increment(1);
        // This waits for the reads that began before the new indexes were in place.
        drop(files.segment_gate.write());
        self.schedule.done(unfinished, self.sweep(replay_from))
    }

    /// Gives up the files that neither the durable checkpoint nor a reader of an older one needs.
    fn sweep(&self, log_before: Lsn) -> StorageResult<()> {
        let DataFiles { log_target, is_backing_up, pins, disk, .. } = &self.engine.files;
        if let Some(files) = log_target.files() {
            let is_backing_up = is_backing_up.lock();
            files.retire_before(log_before, !*is_backing_up && !self.engine.services.space.is_tight())?;
        }
        pins.sweep(&**disk, self.segments.clone())
    }
}

impl Worker for Checkpointer {
    fn step(&mut self, now: Time, waker: &Waker) -> StorageResult<WorkerProgress> {
        let engine = self.engine.clone();
        let EngineState { services, files, .. } = &*engine;
        services.pressure.checkpointer.register(waker);
        services.pressure.unblock(!services.can_store());
        if services.space.is_tight() && files.log_target.files().is_some_and(|it| it.remove_spares()) {
            services.space.refill_ballast();
        }
        let Some(begun) = self.begun.take() else {
            let frees_log_file = files.log_target.files().is_some_and(|it| it.has_several());
            let due_at = self.schedule.due_at(frees_log_file, now);
            let is_due = due_at.is_some_and(|due| due <= now);
            let has_dropped =
                (is_due || self.backlogs.next_check <= now) && self.backlogs.check(&engine, &self.segments, now);
            if !is_due && !has_dropped {
                return Ok(WorkerProgress::Idle { until: Time::sooner(due_at, Some(self.backlogs.next_check)) });
            }
            self.begun = Some(self.begin(now));
            return Ok(WorkerProgress::Busy);
        };
        if begun.newest > services.log.committed() {
            services.log.wake_at(begun.newest, waker);
            self.begun = Some(begun);
            return Ok(WorkerProgress::Idle { until: None });
        }
        if let Err(error) = self.complete(begun, now) {
            self.schedule.failed(error, now)?;
            if let Some(cluster) = files.log_target.cluster().filter(|_| services.pressure.is_stuck()) {
                cluster.stuck();
            }
        }
        Ok(WorkerProgress::Busy)
    }
}
