//! The worker that samples every virtual host, and saves the series in a table.

use std::array;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::{Engine, HISTORY_TABLE, StorageError, Table, Worker, WorkerProgress};
use weir_model::{QueueName, Time};

use crate::sample::{Subject, sample};
use crate::span::{self, Point, SAMPLE_INTERVAL};
use crate::store::SeriesStore;

const INTERVAL: u64 = SAMPLE_INTERVAL.as_secs();
const MAX_BUDGET: u64 = 12 << 20;
/// For each further this many queues and groups, a pass comes an interval later, so sampling takes little of a core.
const SUBJECTS_PER_INTERVAL: u64 = 25_000;
/// One pass saves no more than about this, so that no commit is held up for long.
const SAVE_BYTES: usize = 1 << 20;
const MAX_POINTS: u64 = 360;

/// The history of one engine. Clones share it.
#[derive(Clone)]
pub struct History(Arc<Mutex<Recorder>>);

struct Recorder {
    engine: Engine,
    table: Table,
    store: SeriesStore,
    sampled_until: u64,
    next_pass: u64,
}

impl History {
    /// Reads what earlier engines have saved. It takes a small part of `memory_budget`.
    pub fn open(engine: &Engine, memory_budget: u64, now: Time) -> Result<Self, StorageError> {
        let (table, rows) = engine.open_table(&QueueName::new(HISTORY_TABLE).expect("it is a valid name"), now)?;
        let budget = (memory_budget / 32).min(MAX_BUDGET) as usize;
        let store = SeriesStore::open(rows.into_iter().map(|(row, _)| row), budget);
        let sampled_until = interval_start(now);
        let recorder =
            Recorder { engine: engine.clone(), table, store, sampled_until, next_pass: sampled_until + INTERVAL };
        Ok(Self(Arc::new(recorder.into())))
    }

    /// The length of a step, and a point for each step of the last `range` that has samples. This blocks.
    pub fn points(&self, subject: Subject<'_>, range: Duration) -> (Duration, Vec<Point>) {
        let (recorder, range) = (self.0.lock(), range.as_secs());
        let (end, step) = (recorder.sampled_until, range.div_ceil(MAX_POINTS).max(1).next_multiple_of(INTERVAL));
        let spans = recorder.store.series(subject).into_iter().flat_map(|series| series.spans());
        (Duration::from_secs(step), span::points(spans, end.saturating_sub(range)..end, step))
    }

    /// Takes a last sample, and saves everything. Call it before the engine stops. This blocks.
    pub fn finish(&self, now: Time) {
        let mut recorder = self.0.lock();
        recorder.pass(interval_start(now) + INTERVAL, now);
        recorder.save(true, now);
        recorder.next_pass = u64::MAX / 1000;
    }
}

impl Worker for History {
    fn step(&mut self, now: Time, _: &Waker) -> Result<WorkerProgress, StorageError> {
        let mut recorder = self.0.lock();
        if interval_start(now) >= recorder.next_pass {
            recorder.pass(interval_start(now), now);
            recorder.save(false, now);
        }
        Ok(WorkerProgress::Idle { until: Some(Time::from_ms(recorder.next_pass * 1000)) })
    }
}

impl Recorder {
    fn pass(&mut self, end: u64, now: Time) {
        let (time, mut subjects) = (self.sampled_until..end, 0);
        for host in self.engine.virtual_hosts() {
            sample(&host, now, |subject, mut taken| {
                // A queue that is deleted during a pass is missing from its host's totals until the next.
                if subject.queue.is_none()
                    && let Some(series) = self.store.series(subject)
                {
                    taken.totals = array::from_fn(|kind| taken.totals[kind].max(series.totals[kind]));
                }
                self.store.record(subject, time.clone(), taken);
                subjects += 1;
            });
        }
        self.store.end_pass();
        (self.sampled_until, self.next_pass) = (end, end + INTERVAL * (1 + subjects / SUBJECTS_PER_INTERVAL));
    }

    /// Messages need a disk that is nearly full more than charts do.
    fn save(&mut self, saves_all: bool, now: Time) {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while (saves_all || bytes < SAVE_BYTES)
            && !self.engine.is_disk_tight()
            && self.engine.has_disk_space()
            && let Some(row) = self.store.take_unsaved(self.sampled_until, saves_all)
        {
            bytes += row.size();
            rows.push(row);
        }
        if !rows.is_empty() {
            self.table.put(rows, now);
        }
    }
}

fn interval_start(now: Time) -> u64 {
    now.as_ms() / 1000 / INTERVAL * INTERVAL
}
