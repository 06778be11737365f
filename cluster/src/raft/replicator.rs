//! The link between a leader's engine and Raft.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use weir_core::replication::{LogBatch, ReplicatedLog};
use weir_core::{Lsn, StorageError};

use super::applied::{AppliedState, BatchAssembler};
use super::{RaftLog, StateMachine};

/// While this many batches wait for the network or the disks, the engine gathers its records into the next.
/// Two are enough to overlap a round trip with an fsync. With more, each batch is smaller and costs as much.
const BATCHES_IN_FLIGHT: usize = 2;

/// How far a replica has applied and checkpointed the log, whether it leads or follows.
pub(super) struct ApplyProgress {
    pub applied: watch::Sender<AppliedState>,
    pub checkpointed: watch::Sender<AppliedState>,
    pub is_stuck: AtomicBool,
}

/// Takes one engine's batches for Raft, and tells the engine's checkpoints where they stand in the log.
pub(super) struct Replicator {
    proposals: mpsc::UnboundedSender<LogBatch>,
    /// The number of batches that have yet to commit, and the waker of an engine that waits for room.
    in_flight: Mutex<(usize, Option<Waker>)>,
    /// The state after each batch that has committed since the last checkpoint began.
    boundaries: Mutex<VecDeque<AppliedState>>,
    progress: Arc<ApplyProgress>,
    log: Arc<RaftLog>,
}

impl Replicator {
    pub(super) fn new(machine: &StateMachine, start: AppliedState, proposals: mpsc::UnboundedSender<LogBatch>) -> Self {
        let (progress, log) = (machine.progress.clone(), machine.log.clone());
        Self { proposals, in_flight: Mutex::default(), boundaries: Mutex::new([start].into()), progress, log }
    }

    /// Records that the assembler's last batch has committed. The engine is told only after that, since it may take a
    /// checkpoint at once.
    pub(super) fn commit(&self, assembler: &BatchAssembler, tell_engine: impl FnOnce()) {
        self.boundaries.lock().push_back(assembler.boundary.clone());
        self.progress.applied.send_replace(assembler.current.clone());
        tell_engine();
        let (count, waiting) = &mut *self.in_flight.lock();
        *count -= 1;
        waiting.take().into_iter().for_each(Waker::wake);
    }
}

impl ReplicatedLog for Replicator {
    fn has_room(&self, waker: &Waker) -> bool {
        let (count, waiting) = &mut *self.in_flight.lock();
        *waiting = (*count >= BATCHES_IN_FLIGHT).then(|| waker.clone());
        waiting.is_none()
    }

    fn propose(&self, batch: LogBatch) {
        self.in_flight.lock().0 += 1;
        _ = self.proposals.send(batch);
    }

    fn mark(&self, replay_from: Lsn) -> Vec<u8> {
        let mut boundaries = self.boundaries.lock();
        let passed = boundaries.partition_point(|state| state.next <= replay_from);
        boundaries.drain(..passed.saturating_sub(1));
        boundaries[0].encode()
    }

    fn saved(&self, state: &[u8]) {
        self.progress.checkpointed.send_replace(AppliedState::decode(state).expect("this replicator encoded it"));
        self.progress.is_stuck.store(false, Relaxed);
    }

    fn stuck(&self) {
        self.progress.is_stuck.store(true, Relaxed);
    }

    fn unreadable(&self, error: &StorageError) {
        self.log.damage.note(error);
    }

    fn since(
        &self,
        from: &[u8],
        visit: &mut dyn FnMut(LogBatch) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let end = self.progress.applied.borrow().end();
        self.log.for_each_batch(AppliedState::decode(from)?, end, visit)
    }
}
