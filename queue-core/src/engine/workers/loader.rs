//! Reads blocks back from segments, so that no connection ever waits on the disk, and bounds the cache of them.

use std::collections::VecDeque;
use std::iter;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use weir_model::{MemoryLevel, Offset, Time};

use crate::engine::{EngineState, Worker, WorkerProgress};
use crate::queue::{Queue, QueueServices, resume_queue};
use crate::state::QueueContents;
use crate::storage::{
    Block, BlockEntries, BlockItems, BodyIndex, BodyReader, Disk, OffsetSet, QueueNumber, StorageError, StorageResult,
    TagsRequest,
};

/// A block that cannot be read is never skipped. Its groups wait, and it is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The rate of reads while memory is exhausted. What is read stays in memory until a consumer's socket takes it.
const THROTTLED_BYTES_PER_MS: u64 = 16 << 10;

/// The requests and the cache that all loaders share.
#[derive(Default)]
pub(crate) struct LoaderQueue {
    jobs: Mutex<LoadRequests>,
    cache: Mutex<BlockCache>,
}

#[derive(Default)]
struct LoadRequests {
    requests: VecDeque<BlockRequest>,
    failed: VecDeque<(Time, BlockRequest)>,
    /// A queue has one block read at a time, so that a slow file holds up no more than one loader.
    reading: Vec<QueueNumber>,
    idle: Vec<Waker>,
    rests_until: Time,
}

/// The cached blocks and their sizes, oldest first. Readers move forwards, so the oldest is evicted first.
#[derive(Default)]
struct BlockCache {
    blocks: VecDeque<(BlockRequest, u64)>,
    bytes: u64,
}

/// A block, by an offset in it. In the cache that is the first.
struct BlockRequest {
    key: QueueNumber,
    queue: Weak<Queue>,
    block: Offset,
    part: BlockPart,
}

/// What is to be read of a block.
#[derive(Clone, Copy)]
pub(crate) enum BlockPart {
    Messages,
    Tags,
}

impl BlockRequest {
    fn new(queue: &Arc<Queue>, block: Offset, part: BlockPart) -> Self {
        Self { key: queue.key, queue: Arc::downgrade(queue), block, part }
    }
}

impl LoaderQueue {
    pub(crate) fn request(&self, queue: &Arc<Queue>, block: Offset, part: BlockPart) {
        let mut jobs = self.jobs.lock();
        jobs.requests.push_back(BlockRequest::new(queue, block, part));
        jobs.wake_another();
    }
}

impl LoadRequests {
    /// The next request, or else when to ask again. `waker` is woken if one arrives sooner.
    fn take(&mut self, now: Time, waker: &Waker) -> Result<BlockRequest, Option<Time>> {
        self.idle.retain(|idle| !idle.will_wake(waker));
        if now < self.rests_until {
            return Err(Some(self.rests_until));
        }
        while let Some((_, request)) = self.failed.pop_front_if(|(due, _)| *due <= now) {
            self.requests.push_back(request);
        }
        let Some(request) = self.next_free().and_then(|index| self.requests.remove(index)) else {
            self.idle.push(waker.clone());
            return Err(self.failed.front().map(|&(due, _)| due));
        };
        self.reading.push(request.key);
        self.wake_another();
        Ok(request)
    }

    fn next_free(&self) -> Option<usize> {
        self.requests.iter().position(|request| !self.reading.contains(&request.key))
    }

    fn wake_another(&mut self) {
        if self.next_free().is_some() {
            self.idle.pop().into_iter().for_each(Waker::wake);
        }
    }
}

impl BlockCache {
    fn take_surplus(&mut self, limit_bytes: u64) -> Option<BlockRequest> {
        let (oldest, bytes) = self.blocks.pop_front_if(|_| self.bytes > limit_bytes)?;
        self.bytes -= bytes;
        Some(oldest)
    }
}

pub(super) struct BlockLoader(pub Arc<EngineState>);

/// What a loader needs in order to read a block, taken under the queue's lock.
struct BlockLocation {
    block: Block,
    /// The held messages from the requested one on.
    wanted: OffsetSet,
    bodies: BodyReader,
}

/// The messages that were read. If the block refers to shared bodies they may be a part of it, and all its items
/// follow.
type LoadedBlock = (BlockEntries, Option<BlockItems>);

impl BlockLocation {
    fn of(request: Offset, contents: &QueueContents, bodies: &BodyIndex) -> Option<Self> {
        let (part, block) = contents.store.block_of(request).zip(contents.store.stored_block_of(request))?;
        Some(Self { block, wanted: contents.ledger.held.within(request..part.last.next()), bodies: bodies.reader() })
    }

    fn read(&self, disk: &dyn Disk, max_bytes: u64) -> StorageResult<LoadedBlock> {
        let items = self.block.read(disk)?;
        if items.iter().all(|(_, item)| item.reference().is_none()) {
            return Ok((self.bodies.read_all(disk, items)?, None));
        }
        Ok((self.bodies.read_first(disk, &items, &self.wanted, max_bytes)?, Some(items)))
    }
}

impl BlockLoader {
    fn load(&self, queue: &Arc<Queue>, request: &BlockRequest, now: Time) -> StorageResult<()> {
        match request.part {
            BlockPart::Messages => self.load_messages(queue, request.block, now),
            BlockPart::Tags => self.load_tags(queue, request.block, now),
        }
    }

    /// Reads from the block that has `request`, unless the queue no longer has one.
    fn read<T>(
        &self,
        queue: &Arc<Queue>,
        request: Offset,
        now: Time,
        read: impl Fn(&BlockLocation, &dyn Disk) -> StorageResult<T>,
    ) -> StorageResult<Option<(Block, T)>> {
        let (disk, bodies) = self.0.files.of(queue);
        let locate = || self.0.transact(queue, now, |_, txn| BlockLocation::of(request, txn.contents, bodies));
        let mut location = locate();
        while let Some(tried) = location {
            let error = match read(&tried, disk) {
                Ok(loaded) => return Ok(Some((tried.block, loaded))),
                Err(error) => error,
            };
            // A checkpoint does not wait for this read. It may have moved the block or a body, and removed its file.
            location = locate();
            if location
                .as_ref()
                .is_some_and(|it| it.block.place() == tried.block.place() && it.bodies.is_same_as(&tried.bodies))
            {
                return Err(error);
            }
            // That does not explain wrong bytes. Nobody needs them now, but the operator should know of a failing disk.
            if matches!(error, StorageError::Damaged { .. }) {
                tracing::error!(queue = ?queue.name, %error, "a block that has just been freed cannot be read");
            }
        }
        Ok(None)
    }

    /// The groups take what they need of the tags at once, so these are not cached.
    fn load_tags(&self, queue: &Arc<Queue>, request: Offset, now: Time) -> StorageResult<()> {
        let loaded = self.read(queue, request, now, |location, disk| location.block.read_tags(disk));
        let loaded = loaded.inspect_err(|_| {
            self.0.transact(queue, now, |groups, txn| {
                txn.contents.store.tags_requests.insert(request, TagsRequest::Failed);
                groups.dispatch(txn);
            });
        })?;
        let loaded = loaded.map_or((request..=request, Vec::new()), |(block, tags)| (block.offsets(), tags));
        self.0.transact(queue, now, |groups, txn| {
            txn.contents.store.tags_requests.remove(&request);
            txn.contents.store.loaded_tags = Some(loaded.into());
            groups.dispatch(txn);
            txn.contents.store.loaded_tags = None;
        });
        Ok(())
    }

    fn load_messages(&self, queue: &Arc<Queue>, request: Offset, now: Time) -> StorageResult<()> {
        let engine = &*self.0;
        let read = |location: &BlockLocation, disk: &dyn Disk| location.read(disk, engine.files.settings.block_bytes);
        let (block, loaded) = self.read(queue, request, now, read)?.unzip();
        let (entries, items) = loaded.unwrap_or_default();
        let shared_bytes =
            entries.iter().filter(|(_, it)| it.message.original().is_some()).map(|it| it.1.message.size());
        let bytes =
            (size_of_val(&entries[..]) + shared_bytes.sum::<usize>()) as u64 + block.map_or(0, |it| it.len.into());
        let first = entries.first().map(|&(first, _)| first);
        // Dispatching in the same transaction guarantees progress, however small the cache is.
        engine.transact(queue, now, |groups, txn| {
            if let Some((block, items)) = block.zip(items) {
                txn.contents.split_block(request, block.place(), &items, &entries);
            }
            txn.contents.store.fulfil(request, entries);
            resume_queue(groups, txn);
        });
        if let Some(first) = first {
            self.count(BlockRequest::new(queue, first, BlockPart::Messages), bytes, now);
        }
        Ok(())
    }

    /// The block must be in its queue already, or another loader could evict it before it arrives.
    fn count(&self, block: BlockRequest, bytes: u64, now: Time) {
        let (loads, QueueServices { counters, memory, .. }) = (&self.0.loads, &*self.0.services);
        counters.blocks_read.increment(1);
        if memory.level(now) == MemoryLevel::Exhausted {
            let rests_until = &mut loads.jobs.lock().rests_until;
            *rests_until = now.max(*rests_until) + Duration::from_millis(bytes.div_ceil(THROTTLED_BYTES_PER_MS));
        }
        let mut cache = loads.cache.lock();
        cache.blocks.push_back((block, bytes));
        cache.bytes += bytes;
    }

    fn evict(&self, now: Time) {
        let engine = &*self.0;
        for oldest in iter::from_fn(|| engine.loads.cache.lock().take_surplus(engine.files.settings.cache_bytes)) {
            if let Some(queue) = oldest.queue.upgrade() {
                engine.transact(&queue, now, |_, txn| txn.contents.store.evict(oldest.block));
            }
        }
    }
}

impl Worker for BlockLoader {
    fn step(&mut self, now: Time, waker: &Waker) -> StorageResult<WorkerProgress> {
        let jobs = &self.0.loads.jobs;
        let request = match jobs.lock().take(now, waker) {
            Ok(request) => request,
            Err(until) => return Ok(WorkerProgress::Idle { until }),
        };
        let key = request.key;
        // A checkpoint removes a deleted queue's segments without telling it, even during a read.
        if let Some(queue) = request.queue.upgrade().filter(|queue| !queue.is_deleted())
            && let Err(error) = self.load(&queue, &request, now)
            && !queue.is_deleted()
        {
            tracing::error!(queue = ?queue.name, %error, "messages cannot be read, and their consumers wait");
            self.0.services.counters.storage_errors.increment(1);
            // No other node has a transient queue's messages.
            self.0.files.log_target.cluster().filter(|_| queue.is_logged).inspect(|cluster| cluster.unreadable(&error));
            jobs.lock().failed.push_back((now + RETRY_AFTER, request));
        }
        self.evict(now);
        jobs.lock().reading.retain(|&reading| reading != key);
        Ok(WorkerProgress::Busy)
    }
}
