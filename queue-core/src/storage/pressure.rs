//! Tracks memory and log growth, which make a checkpoint due and finally block publishers.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use weir_model::Message;

use super::space::HasUnwrittenBytes;
use crate::settings::StorageSettings;

/// Publishers wait once the tails or the log have this much of what starts a checkpoint. The tails need more slack, as
/// a fast publisher adds nearly as much again while a checkpoint writes them.
const BLOCKING_TAIL_PERCENT: u64 = 200;
const BLOCKING_LOG_PERCENT: u64 = 125;
/// What an original takes besides its bytes, with allocator headers and its entry in [`SharedPayloads`].
pub(super) const ORIGINAL_BYTES: u64 = 160;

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
    shared: Mutex<SharedPayloads>,
    /// How many checkpoints have ended, and what publishers have added since then instead of waiting.
    checkpoints: AtomicU64,
    granted_bytes: AtomicU64,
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

/// The originals of shared messages that count towards the tails, each with its bytes. No one tail owns them.
#[derive(Default)]
struct SharedPayloads {
    fresh: Vec<(Weak<Message>, u64)>,
    /// The bytes of those that came before the running checkpoint.
    flushing_bytes: u64,
    /// The bytes that were added since `fresh` was last searched for originals that have been dropped.
    unchecked_bytes: u64,
}

/// What one publisher has added while checkpoints were behind.
#[derive(Default)]
pub(crate) struct PublisherAllowance {
    checkpoints: u64,
    used_bytes: u64,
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

    /// Counts a shared payload once, until a checkpoint has written it or its last message is gone.
    pub(crate) fn count_shared(&self, original: &Arc<Message>) {
        let (shared, bytes) = (&mut *self.shared.lock(), original.size() as u64 + ORIGINAL_BYTES);
        shared.fresh.push((Arc::downgrade(original), bytes));
        self.tail_resized(0, bytes);
        shared.unchecked_bytes += bytes;
        if shared.unchecked_bytes > self.tail_limit / 8 {
            let dropped = shared.fresh.extract_if(.., |(original, _)| original.strong_count() == 0);
            self.tail_resized(dropped.map(|(_, bytes)| bytes).sum(), 0);
            shared.unchecked_bytes = 0;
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
        self.exceeds(100, 100)
    }

    /// Returns the log bytes that the checkpoint will cover, for [`checkpoint_done`](Self::checkpoint_done).
    pub(crate) fn checkpoint_begun(&self) -> u64 {
        self.has_garbage.store(false, Relaxed);
        let shared = &mut *self.shared.lock();
        shared.flushing_bytes += mem::take(&mut shared.fresh).into_iter().map(|(_, bytes)| bytes).sum::<u64>();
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
        self.tail_resized(mem::take(&mut self.shared.lock().flushing_bytes), 0);
        self.granted_bytes.store(0, Relaxed);
        self.checkpoints.fetch_add(1, Relaxed);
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

    /// Whether a publisher that has just added `bytes` may go on. While checkpoints are behind, each may add a little
    /// until the next one ends, so that one large publish or one fast publisher holds up no light one.
    pub(crate) fn grants(&self, bytes: u64, allowance: &mut PublisherAllowance) -> bool {
        if !self.is_blocking() {
            return true;
        }
        let checkpoints = self.checkpoints.load(Relaxed);
        if allowance.checkpoints != checkpoints {
            *allowance = PublisherAllowance { checkpoints, used_bytes: 0 };
        }
        allowance.used_bytes += bytes;
        let take = |granted: u64| Some(granted + bytes).filter(|&granted| granted <= self.tail_limit / 4);
        if allowance.used_bytes > self.tail_limit / 16
            || self.granted_bytes.fetch_update(Relaxed, Relaxed, take).is_err()
        {
            // It has added these bytes all the same, so it waits however often it asks.
            allowance.used_bytes = self.tail_limit;
        }
        allowance.used_bytes < self.tail_limit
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
        self.exceeds(BLOCKING_TAIL_PERCENT, BLOCKING_LOG_PERCENT)
    }

    fn exceeds(&self, tail_percent: u64, log_percent: u64) -> bool {
        self.tail_bytes.load(Relaxed) >= self.tail_limit * tail_percent / 100
            || self.log_bytes.load(Relaxed) >= self.log_limit * log_percent / 100
    }
}

impl HasUnwrittenBytes for CheckpointPressure {
    /// A checkpoint writes what it has copied, even if that is released meanwhile.
    fn unwritten_bytes(&self) -> u64 {
        self.fresh_bytes.load(Acquire).min(self.tail_bytes.load(Relaxed)) + self.flushing_bytes.load(Relaxed)
    }
}
