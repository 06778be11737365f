//! Tracks the memory in the backlogs of transient queues, which makes a spill due and finally blocks publishers.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use weir_model::Message;

use super::pressure::ORIGINAL_BYTES;
use crate::settings::StorageSettings;

#[derive(Default)]
pub(crate) struct SpillPressure {
    /// This much in all backlogs together starts a spill.
    limit: u64,
    bytes: AtomicU64,
    /// The shared payloads among those bytes, by the addresses of their originals.
    shared: Mutex<FxHashMap<usize, CountedPayload>>,
    /// How many spills have ended.
    rounds: AtomicU64,
    has_garbage: AtomicBool,
    /// Whether the last spill that was due did not happen.
    lacks_room: AtomicBool,
    blocked: Mutex<Vec<Waker>>,
    pub spiller: AtomicWaker,
}

struct CountedPayload {
    original: Weak<Message>,
    bytes: u64,
    /// Whether a queue has got it since the last spill began, which may then not have written that queue's copy.
    is_new: bool,
}

/// What one publisher has added to backlogs since the last spill.
#[derive(Default)]
pub(crate) struct SpillShare {
    round: u64,
    bytes: u64,
}

impl SpillPressure {
    pub(crate) fn new(settings: &StorageSettings) -> Self {
        Self { limit: settings.tail_bytes, ..Self::default() }
    }

    /// A queue with this much in memory is not keeping up, whatever its consumers do.
    pub(crate) fn large_bytes(&self) -> u64 {
        self.limit / 8
    }

    /// Call it under the queue's lock, so that a queue's bytes are never subtracted before they were added.
    pub(crate) fn backlog_resized(&self, from: u64, to: u64) {
        if from != to {
            let before = self.bytes.fetch_add(to.wrapping_sub(from), SeqCst);
            if (before >= self.limit) != (before + to - from >= self.limit) {
                self.spiller.wake();
            }
        }
    }

    /// Counts the payloads of a backlog's new messages, unless another backlog has them already.
    pub(crate) fn count_shared<'a>(&self, originals: impl Iterator<Item = &'a Arc<Message>>) {
        let mut shared = None;
        for original in originals {
            let bytes = original.size() as u64 + ORIGINAL_BYTES;
            let counted = CountedPayload { original: Arc::downgrade(original), bytes, is_new: true };
            if shared.get_or_insert_with(|| self.shared.lock()).insert(Arc::as_ptr(original).addr(), counted).is_none()
            {
                self.backlog_resized(0, bytes);
            }
        }
    }

    /// Stops counting the shared payloads that no message has any more. Call it before a spill.
    pub(crate) fn recount_shared(&self) {
        self.forget_shared(|counted| {
            counted.is_new = false;
            counted.original.strong_count() == 0
        });
    }

    /// Stops counting the shared payloads that a spill has written, though a durable queue may still have them.
    pub(crate) fn shared_spilled(&self) {
        self.forget_shared(|counted| !counted.is_new);
    }

    fn forget_shared(&self, mut is_gone: impl FnMut(&mut CountedPayload) -> bool) {
        let bytes =
            self.shared.lock().extract_if(|_, counted| is_gone(counted)).map(|(_, counted)| counted.bytes).sum();
        self.backlog_resized(bytes, 0);
    }

    pub(crate) fn garbage_made(&self) {
        if !self.has_garbage.swap(true, SeqCst) {
            self.spiller.wake();
        }
    }

    /// Whether a spilled message has been released since this was last asked.
    pub(crate) fn take_garbage_flag(&self) -> bool {
        self.has_garbage.swap(false, SeqCst)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.bytes() >= self.limit
    }

    /// Whether spills work, and have fallen behind.
    pub(crate) fn is_behind(&self) -> bool {
        self.bytes() >= self.limit + self.limit / 4 && !self.lacks_room.load(SeqCst)
    }

    /// Whether the backlogs may not grow at all.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes() >= 2 * self.limit
    }

    /// Whether a queue with this backlog in memory refuses messages. Large ones stop first, which leaves room for those
    /// that are only a little behind.
    pub(crate) fn refuses(&self, backlog_bytes: u64) -> bool {
        backlog_bytes > 0 && self.lacks_room.load(Relaxed) && (backlog_bytes >= self.large_bytes() || self.is_full())
    }

    /// Notes whether there is room, and lets the publishers ask again. Returns whether that is news.
    pub(crate) fn end_round(&self, lacks_room: bool) -> bool {
        let has_changed = self.lacks_room.swap(lacks_room, SeqCst) != lacks_room;
        self.rounds.fetch_add(1, SeqCst);
        let blocked = mem::take(&mut *self.blocked.lock());
        blocked.into_iter().for_each(Waker::wake);
        has_changed
    }

    pub(crate) fn add_to(&self, share: &mut SpillShare, bytes: u64) {
        let round = self.rounds.load(SeqCst);
        share.bytes = bytes + if mem::replace(&mut share.round, round) == round { share.bytes } else { 0 };
    }

    /// Whether the publisher of `share` must wait for a spill. If so, `waker` is woken when it should ask again.
    pub(crate) fn blocks(&self, share: &SpillShare, waker: &Waker) -> bool {
        if share.bytes == 0 || !self.is_behind() {
            return false;
        }
        let mut blocked = self.blocked.lock();
        // A light publisher is spared, unless there are so many that they fill the memory together.
        let is_light = share.bytes < self.limit / 128 && !self.is_full();
        if is_light || share.round != self.rounds.load(SeqCst) {
            return false;
        }
        if !blocked.iter().any(|known| known.will_wake(waker)) {
            blocked.push(waker.clone());
        }
        true
    }
}
