//! The Raft log, which is the node's only write-ahead log.

use std::fmt::Debug;
use std::future::poll_fn;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::task::{Poll, Wake};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use weir_core::replication::{LogBatch, NodeFile, RaftJournal};
use weir_core::{Disk, Lsn, StorageError, StorageSettings, Worker};

use super::applied::BatchAssembler;
use super::entry_index::{EntryIndex, JournalRecord};
use super::{AppliedState, LogEntry, LogId, NodeIdentity, RaftTypes, Vote};
use crate::host::blocking;

/// The most bytes that one request to a follower, or one local read, takes. A single entry may be larger.
const READ_BYTES: u64 = 1 << 20;

/// The state that the journal stores beside its records, in the `member` file. This is a disk format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct HardState {
    pub identity: NodeIdentity,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
}

/// openraft's storage traits are implemented for a shared handle to this.
pub(crate) struct RaftLog {
    pub journal: RaftJournal,
    pub damage: DamageFlag,
    entries: Mutex<EntryIndex>,
    /// This changes only after the new state is on disk.
    state: Mutex<HardState>,
    saving: Mutex<()>,
    purge_guards: PurgeGuard,
    is_closed: watch::Sender<bool>,
}

/// While a guard exists, the log is not purged unless the disk is short of space.
pub(crate) type PurgeGuard = Arc<()>;

impl RaftLog {
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        storage: &StorageSettings,
    ) -> Result<(Arc<Self>, Box<dyn Worker>), StorageError> {
        let NodeFile { from, state } = NodeFile::<HardState>::read(&*disk)?;
        let mut entries = EntryIndex::after(state.purged);
        let (journal, worker) = RaftJournal::open(disk, storage, from, |lsn, record| entries.apply(lsn, record, lsn))?;
        let log = Self {
            journal,
            damage: DamageFlag::default(),
            entries: entries.into(),
            state: state.into(),
            saving: Mutex::default(),
            purge_guards: PurgeGuard::default(),
            is_closed: watch::Sender::new(false),
        };
        Ok((log.into(), worker))
    }

    pub(crate) fn purge_guard(&self) -> PurgeGuard {
        self.purge_guards.clone()
    }

    pub(crate) fn has_purge_guard(&self) -> bool {
        Arc::strong_count(&self.purge_guards) > 1
    }

    pub(crate) fn identity(&self) -> NodeIdentity {
        self.state.lock().identity
    }

    pub(crate) fn vote(&self) -> Option<Vote> {
        self.state.lock().vote
    }

    pub(crate) fn last(&self) -> Option<LogId> {
        self.entries.lock().last
    }

    /// The index that the next entry gets.
    pub(crate) fn end(&self) -> u64 {
        self.entries.lock().indexes().end
    }

    /// The approximate size of these entries.
    pub(crate) fn bytes_in(&self, indexes: Range<u64>) -> u64 {
        self.entries.lock().bytes_in(indexes)
    }

    /// The first index of the longest suffix of the log that fits in `bytes`.
    pub(crate) fn suffix_start(&self, bytes: u64) -> u64 {
        self.entries.lock().suffix_start(bytes)
    }

    /// Reads at least one of these entries, and no more than fit in memory easily. Blocks.
    pub(crate) fn first_entries(&self, wanted: Range<u64>) -> Result<Vec<LogEntry>, StorageError> {
        let entries = self.entries.lock();
        let (on_disk, recent) = entries.locate(entries.prefix_within(wanted.clone(), READ_BYTES));
        drop(entries);
        let chunk = self.read(&on_disk, recent)?;
        if chunk.first().is_none_or(|first| first.log_id.index != wanted.start) {
            let (file, what) = ("the cluster's log".to_owned(), format!("entry {} is missing", wanted.start));
            return Err(StorageError::Damaged { file, what });
        }
        Ok(chunk)
    }

    /// Calls `visit` with each entry. Blocks.
    pub(crate) fn for_each_entry(
        &self,
        mut wanted: Range<u64>,
        mut visit: impl FnMut(LogEntry) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        while !wanted.is_empty() {
            let chunk = self.first_entries(wanted.clone())?;
            wanted.start += chunk.len() as u64;
            chunk.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// Calls `visit` with each batch that is completed by an entry after `from` and before `end`. Blocks.
    pub(crate) fn for_each_batch(
        &self,
        from: AppliedState,
        end: u64,
        visit: &mut dyn FnMut(LogBatch) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut assembler = BatchAssembler::at(from);
        self.for_each_entry(assembler.current.end()..end, |entry| assembler.push(entry).map_or(Ok(()), &mut *visit))
    }

    fn read(&self, on_disk: &[Lsn], mut recent: Vec<LogEntry>) -> Result<Vec<LogEntry>, StorageError> {
        let (Some(&first), Some(&Lsn(last))) = (on_disk.first(), on_disk.last()) else { return Ok(recent) };
        let mut entries = Vec::with_capacity(on_disk.len() + recent.len());
        let read = self.journal.read(first..Lsn(last + 1), |lsn, record| match record {
            JournalRecord::Entry(entry) if on_disk.binary_search(&lsn).is_ok() => entries.push(entry),
            _ => {}
        });
        read.inspect_err(|error| _ = self.damage.note(error))?;
        entries.append(&mut recent);
        Ok(entries)
    }

    async fn get(self: &Arc<Self>, wanted: Range<u64>) -> io::Result<Vec<LogEntry>> {
        let (on_disk, recent) = self.entries.lock().locate(wanted);
        if on_disk.is_empty() {
            return Ok(recent);
        }
        let log = self.clone();
        blocking(move || log.read(&on_disk, recent)).await.map_err(io::Error::other)
    }

    fn write(&self, record: JournalRecord) -> io::Result<()> {
        let fits = self.entries.lock().apply(self.journal.append(&record), record, self.journal.synced());
        fits.then_some(()).ok_or_else(|| io::Error::other("an entry would leave a hole in the log"))
    }

    /// If the journal has no room, fails every wait for an fsync, so that openraft can stop.
    pub(crate) fn close(&self) {
        self.is_closed.send_replace(self.journal.is_out_of_room());
    }

    /// Waits until all that has been written is on disk, and returns the next LSN.
    async fn sync(&self) -> io::Result<Lsn> {
        let (journal, last) = (&self.journal, self.journal.appended());
        let mut closing = self.is_closed.subscribe();
        let synced = poll_fn(|cx| {
            if journal.synced() >= last {
                return Poll::Ready(Lsn(last.0 + 1));
            }
            journal.wake_at(last, cx.waker());
            Poll::Pending
        });
        tokio::select! {
            end = synced => Ok(end),
            _ = closing.wait_for(|&is_closed| is_closed) => Err(io::ErrorKind::StorageFull.into()),
        }
    }

    /// Changes the hard state, which reaches the disk after every record that was written before.
    pub(super) async fn save(self: &Arc<Self>, change: impl FnOnce(&mut HardState) + Send + 'static) -> io::Result<()> {
        let (end, log) = (self.sync().await?, self.clone());
        let save = move || {
            let (_guard, mut state) = (log.saving.lock(), *log.state.lock());
            change(&mut state);
            let entries = log.entries.lock();
            let from = entries.first_record().map_or(end, |first| first.min(end));
            state.purged = entries.purged;
            drop(entries);
            log.journal.save(&state, from).map(|()| *log.state.lock() = state)
        };
        blocking(save).await.map_err(io::Error::other)
    }
}

/// Whether a running replica has found that it cannot read all of its files.
#[derive(Default)]
pub(crate) struct DamageFlag(watch::Sender<bool>);

impl DamageFlag {
    /// Sets the flag if the error shows damage, and returns whether it does.
    pub(crate) fn note(&self, error: &StorageError) -> bool {
        if error.is_damage() && !self.0.send_replace(true) {
            tracing::error!(%error, "this node's data is damaged, and will be fetched from the others");
        }
        error.is_damage()
    }

    pub(crate) fn is_found(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn found(&self) {
        _ = self.0.subscribe().wait_for(|&is_found| is_found).await.map(drop);
    }
}

/// Tells openraft, from the journal's thread, that entries are on disk.
struct FlushWaker(Mutex<Option<IOFlushed<RaftTypes>>>);

impl Wake for FlushWaker {
    fn wake(self: Arc<Self>) {
        self.0.lock().take().into_iter().for_each(|callback| callback.io_completed(Ok(())));
    }
}

impl RaftLogReader<RaftTypes> for Arc<RaftLog> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<LogEntry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.get(start..end).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<LogEntry>> {
        let chunk = self.entries.lock().prefix_within(start..end, READ_BYTES);
        self.get(chunk).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<RaftTypes> for Arc<RaftLog> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<RaftTypes>> {
        let entries = self.entries.lock();
        Ok(LogState { last_purged_log_id: entries.purged, last_log_id: entries.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        self.save(move |state| state.vote = Some(vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<RaftTypes>) -> io::Result<()>
    where
        I: IntoIterator<Item = LogEntry, IntoIter: Send> + Send,
    {
        entries.into_iter().try_for_each(|entry| self.write(JournalRecord::Entry(entry)))?;
        self.journal.wake_at(self.journal.appended(), &Arc::new(FlushWaker(Some(callback).into())).into());
        Ok(())
    }

    async fn truncate_after(&mut self, kept: Option<LogId>) -> io::Result<()> {
        self.write(JournalRecord::TruncateAfter(kept))?;
        self.sync().await.map(drop)
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.entries.lock().purge(through);
        self.save(|_| {}).await
    }
}
