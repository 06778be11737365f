//! Reads blocks back from segments, so that no connection ever waits on the disk, and bounds the cache of them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Step, Worker};
use crate::queue::Queue;
use crate::shared::Shared;
use crate::signal::Signal;
use crate::storage::store::Stored;
use crate::{Memory, Offset, StorageError, Time};

/// A block that cannot be read is never skipped. Its groups wait, and it is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The pace while memory is exhausted. What is read stays in memory until a consumer's socket takes it.
const FRUGAL_BYTES_PER_MS: u64 = 16 << 10;

#[derive(Default)]
pub(crate) struct Loads {
    requests: Mutex<VecDeque<Request>>,
    worker: Signal,
}

/// A block, by its first offset.
struct Request {
    queue: Weak<Queue>,
    block: Offset,
}

impl Loads {
    pub(crate) fn request(&self, queue: &Arc<Queue>, block: Offset) {
        self.requests.lock().push_back(Request { queue: Arc::downgrade(queue), block });
        self.worker.notify();
    }
}

pub(super) struct Loader {
    shared: Arc<Shared>,
    /// What is cached and the memory that it takes, oldest first. Readers move forwards, so that is what goes first.
    cached: VecDeque<(Request, u64)>,
    cached_bytes: u64,
    failed: VecDeque<(Time, Request)>,
    rests_until: Time,
}

impl Loader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, cached: VecDeque::new(), cached_bytes: 0, failed: VecDeque::new(), rests_until: Time::default() }
    }

    fn load(&mut self, queue: &Arc<Queue>, request: Offset, now: Time) -> Result<(), StorageError> {
        let shared = &*self.shared;
        let segments_stay = shared.segment_gate.read();
        let block = queue.turn(shared, now, |_, turn| turn.contents.store.block_of(request));
        let entries = block.map(|block| block.read(&*shared.disk)).transpose()?.unwrap_or_default();
        drop(segments_stay);

        if let Some(block) = block {
            let bytes = u64::from(block.len) + size_of_val::<[(Offset, Stored)]>(&entries) as u64;
            self.cached.push_back((Request { queue: Arc::downgrade(queue), block: block.first }, bytes));
            self.cached_bytes += bytes;
            shared.meters.blocks_read.increment(1);
            if shared.memory.level(now) == Memory::Exhausted {
                self.rests_until = now + Duration::from_millis(bytes.div_ceil(FRUGAL_BYTES_PER_MS));
            }
        }
        // Dispatching in the same turn means progress however small the cache is.
        queue.turn(shared, now, |groups, turn| {
            turn.contents.store.fulfil(request, entries);
            groups.resume(turn);
        });
        Ok(())
    }

    fn evict(&mut self, now: Time) {
        while self.cached_bytes > self.shared.storage.cache_bytes
            && let Some((oldest, bytes)) = self.cached.pop_front()
        {
            self.cached_bytes -= bytes;
            if let Some(queue) = oldest.queue.upgrade() {
                queue.turn(&self.shared, now, |_, turn| turn.contents.store.evict(oldest.block));
            }
        }
    }
}

impl Worker for Loader {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        self.shared.loads.worker.listen(waker);
        if now < self.rests_until {
            return Ok(Step::Idle { until: Some(self.rests_until) });
        }
        let retry = self.failed.pop_front_if(|(due, _)| *due <= now).map(|(_, request)| request);
        let Some(request) = retry.or_else(|| self.shared.loads.requests.lock().pop_front()) else {
            return Ok(Step::Idle { until: self.failed.front().map(|&(due, _)| due) });
        };
        if let Some(queue) = request.queue.upgrade()
            && let Err(error) = self.load(&queue, request.block, now)
        {
            tracing::error!(queue = ?queue.name, %error, "messages cannot be read, and their consumers wait");
            self.shared.meters.storage_errors.increment(1);
            self.failed.push_back((now + RETRY_AFTER, request));
        }
        self.evict(now);
        Ok(Step::Busy)
    }
}
