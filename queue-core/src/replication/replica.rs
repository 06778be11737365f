//! A node's copy of the queues, which only committed batches change.

use std::sync::Arc;

use weir_model::Time;

use super::{RaftJournal, ReceivedSnapshot};
use crate::engine::LogBatch;
use crate::settings::StorageSettings;
use crate::state::{
    Checkpoint, DefinitionFeed, DefinitionObserver, LogRecord, QueueContents, RecoveredState, SegmentPins,
};
use crate::storage::{CheckpointPressure, CheckpointSchedule, Disk, DiskSpace, Lsn, StorageResult, remove_spilled};

/// A follower's queues. Its methods may block on the disk. While it lives, no engine may run on the directory.
pub struct Replica {
    pub(super) disk: Arc<dyn Disk>,
    settings: StorageSettings,
    pins: Arc<SegmentPins>,
    pub(super) recovered: RecoveredState,
    /// The first record that it has not applied.
    pub(super) next: Lsn,
    pub(super) pressure: Arc<CheckpointPressure>,
    schedule: CheckpointSchedule,
    definitions: Option<DefinitionFeed>,
}

impl Replica {
    /// Opens the replica at the last checkpoint, and returns that checkpoint's mark.
    pub fn open(journal: &RaftJournal) -> StorageResult<(Self, Vec<u8>)> {
        remove_spilled(&*journal.disk)?;
        let (recovered, mark) = RecoveredState::read(&*journal.disk, &journal.disk.names()?)?;
        journal.pins.sweep(&*journal.disk, recovered.segments.clone())?;
        let next = recovered.replayed_from;
        let replica = Self::of(journal.space.clone(), &journal.settings, journal.pins.clone(), recovered, next);
        Ok((replica, mark.expect("a member's checkpoints have marks")))
    }

    pub(super) fn of(
        space: Arc<DiskSpace>,
        settings: &StorageSettings,
        pins: Arc<SegmentPins>,
        recovered: RecoveredState,
        next: Lsn,
    ) -> Self {
        let pressure = Arc::new(CheckpointPressure::new(settings));
        space.count(Arc::<CheckpointPressure>::downgrade(&pressure));
        pressure.tail_resized(0, recovered.queues.values().map(|contents| contents.store.tail_bytes()).sum());
        recovered.count_shared_in(&pressure);
        let schedule = CheckpointSchedule::new(pressure.clone(), space.clone(), &recovered.segments);
        Self {
            disk: space.disk(),
            settings: settings.clone(),
            pins,
            recovered,
            next,
            pressure,
            schedule,
            definitions: None,
        }
    }

    /// Tells `observer` the definitions that the replica holds, and from now on how each batch changes them.
    pub fn observe(&mut self, observer: Arc<dyn DefinitionObserver>) -> StorageResult<()> {
        let feed = self.feed(observer)?;
        self.definitions.insert(feed).send();
        Ok(())
    }

    /// Tells `observer` the definitions as they will be after the batches that `read` visits, and applies none.
    pub fn look_ahead(
        &self,
        observer: Arc<dyn DefinitionObserver>,
        read: impl FnOnce(&mut dyn FnMut(LogBatch) -> StorageResult<()>) -> StorageResult<()>,
    ) -> StorageResult<()> {
        let (mut feed, mut next) = (self.feed(observer)?, self.next);
        let mut take = |lsn, record| {
            feed.take(lsn, &record);
            true
        };
        read(&mut |batch| batch.apply_from(&mut next, &mut take).map(drop))?;
        feed.send();
        Ok(())
    }

    fn feed(&self, observer: Arc<dyn DefinitionObserver>) -> StorageResult<DefinitionFeed> {
        let mut feed = DefinitionFeed::new(observer);
        self.recovered.queues.iter().try_for_each(|(&key, contents)| feed.add(key, contents, &*self.disk))?;
        Ok(feed)
    }

    /// Applies the next batch.
    pub fn apply(&mut self, batch: &LogBatch) -> StorageResult<()> {
        let mut next = self.next;
        let originals = batch.apply_from(&mut next, |lsn, record| self.take(lsn, record))?;
        self.next = next;
        self.definitions.iter_mut().for_each(DefinitionFeed::send);
        originals.iter().for_each(|original| self.pressure.count_shared(original));
        self.pressure.log_grew(batch.records.len() as u64 + super::lead::BATCH_OVERHEAD_BYTES);
        Ok(())
    }

    fn take(&mut self, lsn: Lsn, record: LogRecord) -> bool {
        self.definitions.iter_mut().for_each(|feed| feed.take(lsn, &record));
        let key = record.queue();
        let before = self.recovered.queues.get(&key).map_or(0, |contents| contents.store.tail_bytes());
        let fits = self.recovered.apply(lsn, record);
        let store = self.recovered.queues.get_mut(&key).map(|contents| &mut contents.store);
        self.pressure.tail_resized(before, store.as_ref().map_or(0, |store| store.tail_bytes()));
        if store.is_none_or(|store| store.take_garbage_flag()) {
            self.pressure.garbage_made();
        }
        fits
    }

    /// Takes a checkpoint if one is due, and says whether it has. Only a failed fsync is an error: after any other
    /// failure it tries again later.
    pub fn checkpoint_if_due(&mut self, mark: impl FnOnce() -> Vec<u8>, now: Time) -> StorageResult<bool> {
        if self.schedule.due_at(false, now).is_none_or(|due| now < due) {
            return Ok(false);
        }
        match self.checkpoint(mark()) {
            Ok(()) => Ok(true),
            Err(error) => self.schedule.failed(error, now).map(|()| false),
        }
    }

    /// Whether the replica must take a checkpoint before it applies more. On a full disk it keeps applying, since only
    /// a later record can free space, and the log cannot grow much anyway.
    pub fn is_overdue(&self) -> bool {
        self.pressure.is_blocking() && !self.schedule.lacks_room()
    }

    pub fn checkpoint(&mut self, mark: Vec<u8>) -> StorageResult<()> {
        let RecoveredState { queues, history, segments: current, bodies: current_bodies, salt, .. } =
            &mut self.recovered;
        let log_bytes = self.pressure.checkpoint_begun();
        let mut snapshots = Vec::with_capacity(queues.len());
        for (&key, contents) in queues.iter_mut() {
            snapshots.push(counting_tail(contents, &self.pressure, |contents| contents.snapshot(key)));
        }
        let (salt, history, segments, mark) = (*salt, history.clone(), current.clone(), Some(mark));
        let (replay_from, bodies) = (self.next, current_bodies.clone());
        let mut checkpoint = Checkpoint { salt, replay_from, history, segments, queues: Vec::new(), mark, bodies };
        let unfinished = checkpoint.write_with(snapshots, &*self.disk, &self.settings, &self.pins, &self.schedule)?;

        (*current, *current_bodies) = (checkpoint.segments, checkpoint.bodies);
        for (contents, saved) in queues.values_mut().zip(checkpoint.queues) {
            counting_tail(contents, &self.pressure, |contents| contents.install(saved, current_bodies));
        }
        self.pressure.checkpoint_done(log_bytes);
        self.schedule.done(unfinished, self.pins.sweep(&*self.disk, current.clone()))
    }

    /// Puts what has been received in the place of all that this holds, and returns its mark.
    pub fn replace(&mut self, incoming: ReceivedSnapshot, journal: &RaftJournal) -> StorageResult<Vec<u8>> {
        incoming.install(self.recovered.salt, self.recovered.segments.next)?;
        let mark;
        (*self, mark) = Self::open(journal)?;
        Ok(mark)
    }
}

/// Runs `act`, and tells `pressure` how that has changed the memory of the queue's tail.
fn counting_tail<T>(
    contents: &mut QueueContents,
    pressure: &CheckpointPressure,
    act: impl FnOnce(&mut QueueContents) -> T,
) -> T {
    let before = contents.store.tail_bytes();
    let result = act(contents);
    pressure.tail_resized(before, contents.store.tail_bytes());
    result
}
