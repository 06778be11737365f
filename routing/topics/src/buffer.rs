//! What waits for one subscriber, and what happens when that is too much.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard, RwLock};
use rustc_hash::FxHashMap;
use weir_core::QueueRef;
use weir_model::{Offset, Time};

use crate::dropped::{DropCounters, DropReason};
use crate::lag::SubscriberLag;
use crate::room::{MIN_ROOM_BYTES, SubscriberRoom};
use crate::run::{MessageRun, WaitingRun, WaitingRuns};
use crate::subscription::SubscriberId;

/// Nobody waits for a slow subscriber that has taken nothing for this long. It has stalled.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A subscriber collects about this much at a time, since what it has collected cannot be dropped.
const COLLECT_BYTES: usize = 64 << 10;

/// The subscriber is out of room, and its messages may not be dropped. It gets no more, and must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the subscriber is too far behind")]
pub struct SubscriberOverflow;

/// How ready a subscriber is for another message, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SubscriberReadiness {
    Ready,
    Slow,
    /// It is not connected, and has a session queue.
    Away,
    /// Its session queue would refuse the message, or drop another.
    Full,
    Stalled,
}

/// What became of messages that were added to a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EnqueueResult {
    KeepsUp,
    Behind,
    /// The subscriber has gone or overflowed.
    Rejected(DropReason),
}

/// What a subscriber asks of a publisher that has no other to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pacing {
    /// It is not behind, and wants more.
    KeepsUp,
    /// Wait until woken, or until this time.
    WaitUntil(Time),
    /// It is behind or has gone, and waiting would not help it.
    Indifferent,
}

/// Those of the subscribers that are connected.
pub(crate) type SubscriberBuffers = RwLock<FxHashMap<SubscriberId, Arc<SubscriberBuffer>>>;

/// What all buffers count together.
pub(crate) struct BufferTotals {
    pub dropped: DropCounters,
    /// How many hold more than [`MIN_ROOM_BYTES`].
    pub holders: AtomicUsize,
}

pub(crate) struct SubscriberBuffer {
    state: Mutex<BufferState>,
    subscriber: Waker,
    session_queue: Option<QueueRef>,
    totals: Arc<BufferTotals>,
    has_worsened: AtomicBool,
}

#[derive(Default)]
struct BufferState {
    runs: WaitingRuns,
    /// Its figures include what the subscriber has collected and not yet sent.
    lag: SubscriberLag,
    /// The part of the lag that publishers wait for. What was added without waiting is not in it, or the publishers who
    /// do wait would be shut out for as long as the others keep the subscriber behind.
    paced_bytes: usize,
    /// As of the last publish.
    room: SubscriberRoom,
    /// When the subscriber last made progress, or last had nothing to take.
    moved_at: Time,
    is_holder: bool,
    /// Why it takes no more messages.
    closed: Option<DropReason>,
    waiting: Vec<Waker>,
}

impl BufferState {
    fn bytes(&self) -> usize {
        self.lag.bytes as usize
    }

    fn is_slow(&self) -> bool {
        self.bytes() >= self.room.slow_bytes()
    }

    fn is_behind(&self) -> bool {
        self.bytes() >= self.room.behind_bytes()
    }

    fn has_stalled(&self, now: Time) -> bool {
        self.is_slow() && now >= self.moved_at + STALL_TIMEOUT
    }

    /// Whether publishers that have no other subscriber wait for it, unless it has stalled.
    fn asks_to_wait(&self) -> bool {
        self.closed.is_none() && self.paced_bytes >= self.room.behind_bytes()
    }

    fn pacing(&self, now: Time) -> Pacing {
        if self.closed.is_some() || self.has_stalled(now) {
            Pacing::Indifferent
        } else if self.asks_to_wait() {
            Pacing::WaitUntil(self.moved_at + STALL_TIMEOUT)
        } else if self.is_behind() {
            Pacing::Indifferent
        } else {
            Pacing::KeepsUp
        }
    }

    fn remove(&mut self, messages: usize, bytes: usize) {
        self.lag.messages -= messages as u64;
        self.lag.bytes -= bytes as u64;
        self.paced_bytes = self.paced_bytes.min(self.bytes());
    }
}

impl SubscriberBuffer {
    pub(crate) fn new(subscriber: Waker, session_queue: Option<QueueRef>, totals: Arc<BufferTotals>) -> Self {
        Self { state: Mutex::default(), subscriber, session_queue, totals, has_worsened: false.into() }
    }

    /// With the bytes that a slow one has waiting. None once it is closed.
    pub(crate) fn readiness(&self, now: Time) -> Option<(SubscriberReadiness, u64)> {
        match &*self.state.lock() {
            state if state.closed.is_some() => None,
            state if state.has_stalled(now) => Some((SubscriberReadiness::Stalled, state.lag.bytes)),
            state if state.is_slow() => Some((SubscriberReadiness::Slow, state.lag.bytes)),
            _ => Some((SubscriberReadiness::Ready, 0)),
        }
    }

    /// Adds a publisher's batch. If it is turned away, the caller finds it another subscriber or counts it as dropped.
    ///
    /// It comes after all that the session queue has now, unless it is given a later `place`.
    pub(crate) fn add<'a>(
        &self,
        runs: impl Iterator<Item = &'a MessageRun>,
        place: Option<Offset>,
        room: SubscriberRoom,
        now: Time,
    ) -> EnqueueResult {
        let mut state = self.state.lock();
        state.room = room;
        let has_stalled = state.has_stalled(now);
        let mut has_worsened = self.trim(&mut state, if has_stalled { room.bytes() } else { room.ceiling_bytes() });
        if let Some(reason) = state.closed {
            self.unlock(state, has_worsened);
            return EnqueueResult::Rejected(reason);
        }
        if state.lag.messages == 0 {
            state.moved_at = now;
        }
        let place = place.or_else(|| self.session_queue.as_ref().map(QueueRef::end)).unwrap_or_default();
        let already_woken = !state.runs.is_empty();
        for run in runs {
            state.lag.messages += run.messages.len() as u64;
            state.lag.bytes += run.bytes as u64;
            state.paced_bytes += if has_stalled { 0 } else { run.bytes };
            state.runs.push(run.clone(), place);
        }
        if state.is_slow() && state.lag.slow_since.is_none() {
            (state.lag.slow_since, has_worsened) = (Some(now), true);
        }
        let added = if state.is_behind() { EnqueueResult::Behind } else { EnqueueResult::KeepsUp };
        self.unlock(state, has_worsened);
        if !already_woken {
            self.wake();
        }
        added
    }

    pub(crate) fn wake(&self) {
        self.subscriber.wake_by_ref();
    }

    pub(crate) fn pacing(&self, now: Time) -> Pacing {
        self.state.lock().pacing(now)
    }

    /// As [`pacing`](Self::pacing), for a `publisher` that is about to wait. It is woken when the answer may change.
    pub(crate) fn watch(&self, publisher: &Waker, room: SubscriberRoom, now: Time) -> Pacing {
        let mut state = self.state.lock();
        state.room = room;
        if state.is_behind() && !state.waiting.iter().any(|waker| waker.will_wake(publisher)) {
            state.waiting.push(publisher.clone());
        }
        state.pacing(now)
    }

    /// A publisher that has just added `bytes` goes on without waiting, so the subscriber has to fit in its room.
    pub(crate) fn leave_behind(&self, bytes: usize) {
        let mut state = self.state.lock();
        if state.is_behind() {
            state.paced_bytes = state.paced_bytes.saturating_sub(bytes);
            let max_bytes = state.room.bytes() + bytes;
            let has_worsened = self.trim(&mut state, max_bytes);
            self.unlock(state, has_worsened);
        }
    }

    /// Moves the oldest runs to `collected` if that is empty, and says whether more are left. They still count until
    /// they are [released](Self::release).
    pub(crate) fn collect(
        &self,
        collected: &mut VecDeque<WaitingRun>,
        room: impl FnOnce() -> SubscriberRoom,
        now: Time,
    ) -> Result<bool, SubscriberOverflow> {
        let mut state = self.state.lock();
        if collected.is_empty() {
            state.runs.move_into(collected, COLLECT_BYTES);
        }
        let (has_more, is_closed) = (!state.runs.is_empty(), state.closed.is_some());
        // It gives memory back even if nothing more is published to it.
        if has_more && state.has_stalled(now) {
            let has_worsened = self.trim(&mut state, room().bytes());
            self.unlock(state, has_worsened);
        }
        if is_closed { Err(SubscriberOverflow) } else { Ok(has_more) }
    }

    /// The subscriber has made progress, and is done with so much of what it has collected.
    pub(crate) fn release(&self, messages: usize, bytes: usize, now: Time) {
        let mut state = self.state.lock();
        // The other half works off what was added without waiting.
        state.paced_bytes = state.paced_bytes.saturating_sub(bytes / 2);
        state.remove(messages, bytes);
        state.moved_at = now;
        self.unlock(state, false);
    }

    /// Takes no more messages, and moves all that are left to the end of `collected`. Returns why those are lost.
    pub(crate) fn close(&self, collected: &mut VecDeque<WaitingRun>) -> DropReason {
        let mut state = self.state.lock();
        let reason = *state.closed.get_or_insert(DropReason::Disconnected);
        state.runs.move_into(collected, usize::MAX);
        state.lag = SubscriberLag { missed: state.lag.missed, ..SubscriberLag::default() };
        self.unlock(state, false);
        reason
    }

    /// Counts messages that it was too late to add, or that were left when it closed.
    pub(crate) fn count_lost(&self, reason: DropReason, messages: usize) {
        self.totals.dropped.count(reason, messages);
        if reason == DropReason::Stalled {
            self.state.lock().lag.missed += messages as u64;
        }
    }

    /// The [serial](WaitingRun::serial) of the next run to be added.
    pub(crate) fn next_serial(&self) -> u64 {
        self.state.lock().runs.next_serial()
    }

    pub(crate) fn lag(&self) -> SubscriberLag {
        self.state.lock().lag
    }

    pub(crate) fn has_worsened(&self) -> bool {
        self.has_worsened.load(Relaxed) && self.has_worsened.swap(false, Relaxed)
    }

    /// Drops the oldest messages at QoS 0 until no more than `max_bytes` are left to collect. If that is not enough,
    /// the subscriber has overflowed. Says whether it did either.
    fn trim(&self, state: &mut BufferState, max_bytes: usize) -> bool {
        let is_over = |state: &BufferState| state.closed.is_none() && state.runs.bytes() > max_bytes;
        let was_over = is_over(state);
        while is_over(state) {
            match state.runs.drop_oldest() {
                Some(MessageRun { messages, bytes, .. }) => {
                    state.remove(messages.len(), bytes);
                    state.lag.missed += messages.len() as u64;
                    self.totals.dropped.count(DropReason::Stalled, messages.len());
                }
                None => state.closed = Some(DropReason::Stalled),
            }
        }
        was_over
    }

    /// Ends a change to the state, and tells those whom it concerns.
    fn unlock(&self, mut state: MutexGuard<'_, BufferState>, has_worsened: bool) {
        let is_holder = state.bytes() > MIN_ROOM_BYTES;
        match (mem::replace(&mut state.is_holder, is_holder), is_holder) {
            (false, true) => _ = self.totals.holders.fetch_add(1, Relaxed),
            (true, false) => _ = self.totals.holders.fetch_sub(1, Relaxed),
            _ => {}
        }
        if state.bytes() < state.room.slow_bytes() / 2 {
            state.lag.slow_since = None;
        }
        let waiting = if state.asks_to_wait() { Vec::new() } else { mem::take(&mut state.waiting) };
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
        if has_worsened {
            self.has_worsened.store(true, Relaxed);
            self.wake();
        }
    }
}
