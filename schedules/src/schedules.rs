//! All schedules, the table of their progress, and the worker that runs them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use weir_core::{Engine, StorageError, Table, Worker, WorkerProgress};
use weir_metadata::objects::{Object, Schedule};
use weir_metadata::{Key, ScheduleChanges};
use weir_model::{QueueName, Time};

use crate::progress::Progress;
use crate::running::{RunningSchedule, ScheduleReport};

const TABLE: &str = "schedules";

/// The schedules of one engine. Clones share them. Run one as a worker.
#[derive(Clone)]
pub struct Schedules(Arc<Mutex<SchedulesState>>);

struct SchedulesState {
    engine: Engine,
    table: Table,
    running: BTreeMap<Key, RunningSchedule>,
    /// Those that were due at the last look, and have not had their turn since.
    due: Vec<Key>,
    worker: Option<Waker>,
}

/// No schedule stores a job while this is held.
pub struct LockedSchedules<'a>(MutexGuard<'a, SchedulesState>);

impl Schedules {
    /// Reads from the disk how far each of `schedules` has come. One that has no progress yet starts from now.
    pub fn open(engine: &Engine, schedules: Vec<Schedule>, now: Time) -> Result<Self, StorageError> {
        let (table, rows) = engine.open_table(&QueueName::new(TABLE).expect("it is a valid name"), now)?;
        let mut rows = BTreeMap::from_iter(rows.iter().map(|(row, _)| (row.key(), row.body())));
        let (mut running, mut set) = (BTreeMap::new(), Vec::new());
        for schedule in schedules {
            match rows.remove(&*String::from(schedule.key())).and_then(|row| postcard::from_bytes(row).ok()) {
                Some(progress) => {
                    _ = running.insert(schedule.key(), RunningSchedule::new(schedule, progress, engine, now))
                }
                None => set.push(schedule),
            }
        }
        // A repair may have lost a schedule and kept its row.
        table.remove(rows.into_keys(), now);
        let state = SchedulesState { engine: engine.clone(), table, running, due: Vec::new(), worker: None };
        let schedules = Self(Arc::new(state.into()));
        schedules.lock().change(ScheduleChanges { set, removed: Vec::new() }, now);
        Ok(schedules)
    }

    /// Waits for at most one job to be stored.
    pub fn lock(&self) -> LockedSchedules<'_> {
        LockedSchedules(self.0.lock())
    }

    pub fn report(&self, key: &Key) -> Option<ScheduleReport> {
        self.0.lock().running.get(key).map(RunningSchedule::report)
    }

    /// In the order of their virtual hosts and names.
    pub fn reports(&self) -> Vec<ScheduleReport> {
        self.0.lock().running.values().map(RunningSchedule::report).collect()
    }
}

impl LockedSchedules<'_> {
    /// Call it in the commit that changes the metadata, so that a schedule and its progress come and go together.
    pub fn change(&mut self, ScheduleChanges { set, removed }: ScheduleChanges, now: Time) {
        let SchedulesState { engine, table, running, worker, .. } = &mut *self.0;
        removed.iter().for_each(|key| _ = running.remove(key));
        let rows = set.into_iter().map(|schedule| match running.entry(schedule.key()) {
            Entry::Occupied(mut known) => {
                known.get_mut().replace(schedule, now);
                known.get().row()
            }
            Entry::Vacant(new) => {
                let progress = Progress::starting_at(engine.system_time(now));
                new.insert(RunningSchedule::new(schedule, progress, engine, now)).row()
            }
        });
        let removed = Vec::from_iter(removed.into_iter().map(String::from));
        table.write(rows.collect(), removed.iter().map(String::as_str), now);
        worker.take().into_iter().for_each(Waker::wake);
    }
}

impl Worker for Schedules {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let SchedulesState { engine, table, running, due, worker } = &mut *self.0.lock();
        if let Some(key) = due.pop() {
            running.get_mut(&key).into_iter().for_each(|schedule| schedule.tick(table, now, waker));
            return Ok(WorkerProgress::Busy);
        }
        due.extend(running.iter_mut().rev().filter_map(|(key, schedule)| schedule.due(now).map(|_| key.clone())));
        if !due.is_empty() {
            return Ok(WorkerProgress::Busy);
        }
        *worker = Some(waker.clone());
        // Every tick is a whole second. Looking at each also covers retries, and steps of the system clock.
        let next_second = now + Duration::from_millis(1000 - engine.system_time(now).as_ms() % 1000);
        Ok(WorkerProgress::Idle { until: (!running.is_empty()).then_some(next_second) })
    }
}
