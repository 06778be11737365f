//! Tracks memory and log growth, which make a checkpoint due and finally block publishers.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;

use super::space::HasUnwrittenBytes;
use crate::settings::StorageSettings;

/// Publishers wait once the tails or the log are this far beyond what starts a checkpoint.
const BLOCKING_PERCENT: u64 = 125;

#[derive(Default)]
pub(crate) struct CheckpointPressure {
    tail_limit: u64,
    log_limit: u64,
    /// The memory in every durable queue's tail.
    tail_bytes: AtomicU64,
    /// How much the tails have grown since the last checkpoint began. `flushing_bytes` is what that checkpoint has yet
    /// to write.
    fresh_bytes: AtomicU64,
    flushing_bytes: AtomicU64,
    /// The log that recovery would have to replay.
    log_bytes: AtomicU64,
    /// Whether segments hold messages that were released since the last checkpoint.
    has_garbage: AtomicBool,
    /// Whether the last checkpoint failed.
    is_failing: AtomicBool,
    blocked: Mutex<Vec<Waker>>,
    /// The checkpointer registers here before it looks for work, so that work arriving in between still wakes it.
    pub checkpointer: AtomicWaker,
}

impl CheckpointPressure {
    pub(crate) fn new(settings: &StorageSettings) -> Self {
        Self { tail_limit: settings.tail_bytes, log_limit: settings.checkpoint_log_bytes, ..Self::default() }
    }

    /// Call it under the queue's lock, so that a queue's bytes are never subtracted before they were added.
    pub(crate) fn tail_resized(&self, from: u64, to: u64) {
        if to > from {
            self.fresh_bytes.fetch_add(to - from, Relaxed);
        }
        if from != to {
            self.tail_bytes.fetch_add(to.wrapping_sub(from), Relaxed);
        }
    }

    /// Whatever grows a tail is logged too, so checking both limits here is enough.
    pub(crate) fn log_grew(&self, bytes: u64) {
        self.log_bytes.fetch_add(bytes, Relaxed);
        if self.is_due() {
            self.checkpointer.wake();
        }
    }

    pub(crate) fn garbage_made(&self) {
        if !self.has_garbage.swap(true, Relaxed) {
            self.checkpointer.wake();
        }
    }

    pub(crate) fn has_garbage(&self) -> bool {
        self.has_garbage.load(Relaxed)
    }

    pub(crate) fn tail_bytes(&self) -> u64 {
        self.tail_bytes.load(Relaxed)
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        self.log_bytes.load(Relaxed)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.exceeds(100)
    }

    /// Returns the log bytes that the checkpoint will cover, for [`checkpoint_done`](Self::checkpoint_done).
    pub(crate) fn checkpoint_begun(&self) -> u64 {
        self.has_garbage.store(false, Relaxed);
        let fresh = self.fresh_bytes.load(Relaxed);
        self.flushing_bytes.store(self.tail_bytes.load(Relaxed), Relaxed);
        self.fresh_bytes.fetch_sub(fresh, Release);
        self.log_bytes.load(Relaxed)
    }

    /// The checkpoint has written this much more.
    pub(crate) fn flushed(&self, bytes: u64) {
        self.flushing_bytes.store(self.flushing_bytes.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    pub(crate) fn checkpoint_done(&self, log_bytes: u64) {
        self.log_bytes.fetch_sub(log_bytes, Relaxed);
        self.flushing_bytes.store(0, Relaxed);
        self.is_failing.store(false, Relaxed);
    }

    pub(crate) fn checkpoint_failed(&self) {
        self.fresh_bytes.fetch_add(self.tail_bytes.load(Relaxed), Relaxed);
        self.flushing_bytes.store(0, Relaxed);
        self.is_failing.store(true, Relaxed);
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// Whether publishers would wait for checkpoints that fail.
    pub(crate) fn is_stuck(&self) -> bool {
        self.is_failing() && self.is_blocking()
    }

    /// Whether checkpoints are so far behind that publishers must wait. If so, `waker` is woken when it should ask
    /// again.
    pub(crate) fn blocks(&self, waker: &Waker) -> bool {
        if !self.is_blocking() {
            return false;
        }
        let mut blocked = self.blocked.lock();
        if !blocked.iter().any(|known| known.will_wake(waker)) {
            blocked.push(waker.clone());
        }
        self.checkpointer.wake();
        true
    }

    /// Wakes the blocked publishers if they may go on, or if they are to be `refused` anyway.
    pub(crate) fn unblock(&self, refused: bool) {
        if refused || !self.is_blocking() {
            let blocked = mem::take(&mut *self.blocked.lock());
            blocked.into_iter().for_each(Waker::wake);
        }
    }

    pub(crate) fn is_blocking(&self) -> bool {
        self.exceeds(BLOCKING_PERCENT)
    }

    fn exceeds(&self, percent: u64) -> bool {
        self.tail_bytes.load(Relaxed) >= self.tail_limit * percent / 100
            || self.log_bytes.load(Relaxed) >= self.log_limit * percent / 100
    }
}

impl HasUnwrittenBytes for CheckpointPressure {
    /// A checkpoint writes what it has copied, even if that is released meanwhile.
    fn unwritten_bytes(&self) -> u64 {
        self.fresh_bytes.load(Acquire).min(self.tail_bytes.load(Relaxed)) + self.flushing_bytes.load(Relaxed)
    }
}
