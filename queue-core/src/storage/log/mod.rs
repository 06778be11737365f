//! The write-ahead log that all queues share.
//!
//! Any thread appends to a buffer in memory. The log's writer writes the buffer as one batch, fsyncs it and advances
//! the committed position. What arrives meanwhile is the next batch.
//!
//! A record that nobody waits for, such as an ack, needs no fsync of its own. It is [noted](Log::note) and not
//! [flushed](Log::flush), so that it can share the fsync of the next publish.

pub(super) mod batch;
pub(super) mod bodies;
pub(super) mod files;
pub(super) mod reader;
pub(super) mod replay;
pub(super) mod watermark;
pub(super) mod writer;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use serde::Serialize;

use self::bodies::WrittenOriginals;
use super::space::HasUnwrittenBytes;
use super::{HEADER_BYTES, Lsn, StorageResult};

/// With this much waiting for the writer, publishers wait too.
const BACKLOG_LIMIT_BYTES: usize = 2 << 20;

/// The log's part in memory: the open batch, the committed position, and who waits for it.
#[derive(Default)]
pub(crate) struct Log {
    open: Mutex<OpenBatch>,
    committed: AtomicU64,
    /// The last record that is to commit as soon as it can.
    wanted: AtomicU64,
    /// The first record that holds keep from the writer, or 0 if there are no holds.
    held_from: AtomicU64,
    waiters: Mutex<Vec<(Lsn, Waker)>>,
    /// The writer registers with these before it looks for work, so that work arriving in between still wakes it.
    flushes: AtomicWaker,
    notes: AtomicWaker,
}

/// Where a log's batches go: to the disk, or to a cluster.
pub(crate) trait LogSink: Send {
    /// Passes on what has been appended, and returns its size. If there is nothing, the next [`Log::note`] wakes
    /// `waker`. If the disk is full, the next call tries the same batch again.
    fn write_batch(&mut self, log: &Log, waker: &Waker) -> StorageResult<u64>;

    /// There is no batch for now.
    fn rest(&mut self) -> StorageResult<()> {
        Ok(())
    }

    /// Disk space is short: gives up what it can, and lets the next checkpoint free the rest.
    fn give_up_space(&mut self) -> StorageResult<()> {
        Ok(())
    }
}

#[derive(Default)]
struct OpenBatch {
    /// Room for the header, then the records.
    bytes: Vec<u8>,
    last: Lsn,
    holds: usize,
    /// While there are holds, the length and last record of what came before the first of them.
    before_holds: (usize, Lsn),
    /// Empty unless there are holds, since without one the next record may be in another batch.
    originals: WrittenOriginals,
    /// The last record and the size of each earlier batch that may not have committed.
    closed: VecDeque<(Lsn, usize)>,
}

impl OpenBatch {
    fn append(&mut self, record: &impl Serialize) -> Lsn {
        postcard::to_io(record, &mut self.bytes).expect("records are plain data");
        self.last = self.last.next();
        self.last
    }
}

/// While this lives, what is appended goes into one batch, and so commits together or not at all.
pub(crate) struct CommitHold(Arc<Log>);

impl Drop for CommitHold {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        open.holds -= 1;
        let has_held_records = open.holds == 0 && open.bytes.len() > open.before_holds.0;
        if open.holds == 0 {
            self.0.held_from.store(0, Ordering::Relaxed);
        }
        let (last, _originals) = (open.last, (open.holds == 0).then(|| mem::take(&mut open.originals)));
        drop(open);
        if has_held_records {
            self.0.flush(last);
        }
    }
}

impl Log {
    pub(crate) fn new(committed: Lsn) -> Self {
        let open = OpenBatch { bytes: vec![0; HEADER_BYTES], last: committed, ..OpenBatch::default() };
        Self { open: open.into(), committed: committed.0.into(), wanted: committed.0.into(), ..Self::default() }
    }

    /// Adds a record to the next batch. Call [`flush`](Self::flush) or [`note`](Self::note) once no lock is held.
    pub(crate) fn append<R: Serialize>(&self, record: &R) -> Lsn {
        self.open.lock().append(record)
    }

    /// As [`append`](Self::append), for a record with shared messages. While the log is [held](Self::hold), all such
    /// records together write each payload once.
    pub(crate) fn append_shared<R: Serialize>(&self, record: impl FnOnce(&mut WrittenOriginals) -> R) -> (Lsn, R) {
        let open = &mut *self.open.lock();
        let record = if open.holds > 0 { record(&mut open.originals) } else { record(&mut Default::default()) };
        (open.append(&record), record)
    }

    /// Never blocks, so it may be called under any lock, and holds may nest.
    pub(crate) fn hold(self: &Arc<Self>) -> CommitHold {
        let mut open = self.open.lock();
        if open.holds == 0 {
            open.before_holds = (open.bytes.len(), open.last);
            self.held_from.store(open.last.next().0, Ordering::Relaxed);
        }
        open.holds += 1;
        CommitHold(self.clone())
    }

    /// Has the writer commit `lsn` as soon as it can.
    pub(crate) fn flush(&self, lsn: Lsn) {
        self.wanted.fetch_max(lsn.0, Ordering::Relaxed);
        // The writer could not take a held record, and the last hold flushes it when it ends.
        if !(1..=lsn.0).contains(&self.held_from.load(Ordering::Relaxed)) {
            self.flushes.wake();
        }
    }

    /// Tells the writer that there are records, unless it is going to look by itself.
    pub(crate) fn flush_lazily(&self) {
        self.notes.wake();
    }

    /// Whether a flushed record has yet to commit. If not, the next flush wakes `writer`.
    pub(crate) fn is_wanted(&self, writer: &Waker) -> bool {
        self.flushes.register(writer);
        self.wanted.load(Ordering::Relaxed) > self.committed().0
    }

    pub(crate) fn appended(&self) -> Lsn {
        self.open.lock().last
    }

    pub(crate) fn committed(&self) -> Lsn {
        Lsn(self.committed.load(Ordering::Acquire))
    }

    pub(crate) fn is_backlogged(&self) -> bool {
        self.open.lock().bytes.len() > BACKLOG_LIMIT_BYTES
    }

    pub(crate) fn wake_at(&self, lsn: Lsn, waker: &Waker) {
        if lsn > self.committed() {
            let mut waiters = self.waiters.lock();
            // `commit` advances under this lock, so looking again cannot miss it.
            if lsn > self.committed() {
                waiters.push((lsn, waker.clone()));
                drop(waiters);
                if lsn.0 > self.wanted.load(Ordering::Relaxed) {
                    self.flush(lsn);
                }
                return;
            }
        }
        waker.wake_by_ref();
    }

    /// As [`close_batch`](Self::close_batch). If there is no batch, the next note wakes `writer`.
    pub(crate) fn take_batch(&self, empty: &mut Vec<u8>, writer: &Waker) -> Option<Lsn> {
        self.close_batch(empty).or_else(|| {
            self.notes.register(writer);
            self.close_batch(empty)
        })
    }

    /// Empties the buffer of a batch that has been written, for reuse.
    pub(crate) fn recycle(batch: &mut Vec<u8>) {
        batch.truncate(HEADER_BYTES);
        batch.shrink_to(2 * BACKLOG_LIMIT_BYTES);
    }

    /// Exchanges the open batch for `empty`, unless it has no records. Returns the last record's position.
    fn close_batch(&self, empty: &mut Vec<u8>) -> Option<Lsn> {
        let mut open = self.open.lock();
        let (len, last) = if open.holds == 0 { (open.bytes.len(), open.last) } else { open.before_holds };
        (len > HEADER_BYTES).then(|| {
            mem::swap(&mut open.bytes, empty);
            open.bytes.extend(empty.drain(len..));
            open.before_holds.0 = HEADER_BYTES;
            open.closed.retain(|&(lsn, _)| lsn > self.committed());
            open.closed.push_back((last, len));
            last
        })
    }

    pub(crate) fn commit(&self, through: Lsn) {
        let mut waiters = self.waiters.lock();
        self.committed.store(through.0, Ordering::Release);
        let due: Vec<_> = waiters.extract_if(.., |(lsn, _)| *lsn <= through).collect();
        drop(waiters);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

impl HasUnwrittenBytes for Log {
    fn unwritten_bytes(&self) -> u64 {
        let (open, committed) = (self.open.lock(), self.committed());
        let closed = open.closed.iter().filter(|&&(last, _)| last > committed).map(|(_, len)| len);
        (open.bytes.len() + closed.sum::<usize>()) as u64
    }
}
