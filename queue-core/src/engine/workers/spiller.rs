//! Moves the backlogs of transient queues to disk, and gives the space back.
//!
//! It writes segments as a checkpoint does. Nothing has to survive a restart, so it syncs nothing, and their index is
//! only in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use weir_model::Time;

use crate::engine::{EngineState, Worker, WorkerProgress};
use crate::queue::{Queue, QueueServices};
use crate::state::{CheckpointInput, SegmentFlush, SharedBodies};
use crate::storage::{CheckpointPressure, CompactionBudget, SegmentList, SpaceClaim, SpacePurpose, StorageResult};

/// Garbage is left this long, so that a burst of settlements costs one pass.
const RECLAIM_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Spilled messages take at most one of this many parts of the space that is theirs or free, so that durable messages
/// have the rest.
const SPACE_PARTS: u64 = 4;

pub(super) struct Spiller {
    engine: Arc<EngineState>,
    segments: SegmentList,
    bodies: SharedBodies,
    /// Tells a flush whether the last one failed.
    flushes: CheckpointPressure,
    reclaim_at: Option<Time>,
    retry_at: Time,
}

impl Spiller {
    pub(super) fn new(engine: Arc<EngineState>) -> Self {
        let (segments, bodies, flushes, reclaim_at, retry_at) = Default::default();
        Self { engine, segments, bodies, flushes, reclaim_at, retry_at }
    }

    /// The disk space for the backlogs that are in memory, if they may have it.
    fn claim_room(&self) -> Option<SpaceClaim> {
        let QueueServices { space, spill, .. } = &*self.engine.services;
        let (bytes, spilled, mut claim) = (spill.bytes(), self.segments.sizes.values().sum::<u64>(), space.claim());
        space.measure();
        let is_within_share = spilled + bytes <= (spilled + space.free_bytes()) / SPACE_PARTS;
        (is_within_share && claim.grow(bytes, SpacePurpose::Growth)).then_some(claim)
    }

    /// Frees what has been released. With `room`, it also moves the backlogs out of memory.
    fn write(&mut self, room: Option<SpaceClaim>, now: Time) -> StorageResult<()> {
        let engine = &*self.engine;
        let (QueueServices { space, spill, counters, .. }, files) = (&*engine.services, &engine.files);
        let (mut queues, mut snapshots) = (Vec::new(), Vec::new());
        for queue in engine.catalog.unlogged() {
            if let Some((snapshot, has_tail)) = self.snapshot(&queue, room.is_some(), now) {
                queues.push((queue, has_tail));
                snapshots.push(snapshot);
            }
        }
        let _until_installed = CheckpointInput::tails(&snapshots);
        let (mut segments, mut bodies) = (self.segments.clone(), self.bodies.clone());
        let budget = CompactionBudget::outside_reserve(space);
        let flush = SegmentFlush::new(&files.spill, &files.settings, &mut segments, &self.flushes, budget);
        let (saved, unfinished) =
            flush.run(snapshots, &mut bodies).inspect_err(|_| self.flushes.checkpoint_failed())?;
        self.flushes.checkpoint_done(0);
        counters.spilled_bytes.increment(segments.sizes.range(self.segments.next..).map(|(_, size)| size).sum());
        (self.segments, self.bodies) = (segments, bodies);
        files.spilled_bodies.install(&self.bodies.blocks);
        for ((queue, has_tail), saved) in queues.into_iter().zip(saved) {
            engine.transact(&queue, now, |_, txn| match has_tail {
                true => txn.contents.install(saved, &self.bodies),
                false => txn.contents.install_blocks(saved.blocks, &saved.ledger, false, false),
            });
        }
        room.inspect(|_| spill.shared_spilled());
        self.reclaim_at = unfinished.then_some(now);
        Ok(())
    }

    /// A queue that has anything to write or on disk, and whether its messages in memory are among that.
    fn snapshot(&self, queue: &Arc<Queue>, has_room: bool, now: Time) -> Option<(CheckpointInput, bool)> {
        self.engine.transact(queue, now, |_, txn| {
            let has_tail = has_room && queue.spill_bytes.load(Relaxed) > 0;
            (has_tail || txn.contents.store.has_blocks()).then(|| {
                let tail = if has_tail { txn.contents.store.seal_tail() } else { Arc::default() };
                (CheckpointInput { saved: txn.contents.saved(queue.key), tail }, has_tail)
            })
        })
    }

    /// Removes the files that no queue needs, which include what a failed attempt wrote.
    fn sweep(&self) -> StorageResult<()> {
        let EngineState { files, services, .. } = &*self.engine;
        // This waits for the reads that began before the new indexes were in place.
        drop(files.segment_gate.write());
        self.segments.remove_others(&files.spill).inspect(|()| services.space.measure())
    }

    /// Returns whether the segments were written. A failure loses nothing, since the messages stay where they were.
    fn run(&mut self, room: Option<SpaceClaim>, now: Time) -> bool {
        let written = self.write(room, now);
        let has_written = written.is_ok();
        if let Err(error) = written.and(self.sweep()) {
            tracing::error!(%error, "spilling transient queues failed, and will be tried again");
            self.engine.services.counters.storage_errors.increment(1);
            self.reclaim_at = Some(now + RETRY_AFTER);
        }
        has_written
    }
}

impl Worker for Spiller {
    fn step(&mut self, now: Time, waker: &Waker) -> StorageResult<WorkerProgress> {
        let engine = self.engine.clone();
        let spill = &engine.services.spill;
        spill.spiller.register(waker);
        if self.reclaim_at.is_none() && spill.take_garbage_flag() {
            self.reclaim_at = Some(now + RECLAIM_AFTER);
        }
        if self.reclaim_at.is_some_and(|due| due <= now) {
            self.run(None, now);
            self.retry_at = now;
        } else if !spill.is_due() {
            spill.end_round(false);
            return Ok(WorkerProgress::Idle { until: self.reclaim_at });
        } else if now < self.retry_at {
            return Ok(WorkerProgress::Idle { until: Time::sooner(Some(self.retry_at), self.reclaim_at) });
        } else {
            spill.recount_shared();
            let lacks_room = spill.is_due() && !self.claim_room().is_some_and(|room| self.run(Some(room), now));
            self.retry_at = if lacks_room { now + RETRY_AFTER } else { now };
            if spill.end_round(lacks_room) && lacks_room {
                tracing::warn!("transient queues cannot spill to disk: those with a backlog refuse publishes");
            }
        }
        Ok(WorkerProgress::Busy)
    }
}
