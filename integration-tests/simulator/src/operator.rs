//! An operator, who looks into queues, redrives dead letters and finally purges the queues, as the HTTP API does.

use weir_core::{AdminError, DeadLetterSelection, Engine, QueueAdmin, QueueOverrides, StorageError, StoredMessage};
use weir_model::{Offset, StartPosition, Time, ViewReaders};

use crate::broker::WorkerKind;
use crate::rng::Odds;
use crate::state::{SharedState, WorkerStep};
use crate::workload::topology::ARCHIVE_QUEUES;

const ALL_OFFSETS: std::ops::Range<Offset> = Offset(0)..Offset(u64::MAX);
/// None stands for the backlogs of all sessions.
const BROWSED_QUEUES: [Option<&str>; 5] = [Some("jobs"), Some("jobs"), Some("capped"), None, None];

/// One request of the operator. Nobody else acts until it has ended.
struct Operator<'a> {
    state: &'a SharedState,
    engine: Engine,
    readers: ViewReaders,
    now: Time,
}

/// Makes a request that the scenario has a use for.
pub(crate) fn act(state: &SharedState) {
    let mut guard = state.lock();
    let redrives = guard.scenario.features.redrives && !guard.rng.chance(Odds(4));
    let (queue, most_letters) = (guard.rng.pick(&BROWSED_QUEUES), guard.rng.pick(&[1, 3, usize::MAX]));
    drop(guard);
    request(state, |operator| if redrives { operator.redrive(most_letters) } else { operator.browse(queue) });
}

pub(crate) fn redrive_all(state: &SharedState) {
    request(state, |operator| operator.redrive(usize::MAX));
}

/// A backlog would take too many rounds to drain under them.
pub(crate) fn lift_rate_limits(state: &SharedState) {
    request(state, |Operator { state, engine, now, .. }| {
        let mut lifted = QueueOverrides::default();
        (lifted.rate_limit, lifted.key_rate_limit) = (Some(None), Some(None));
        for queue in engine.admin().queues() {
            let settings = queue.settings(*now).in_effect;
            if settings.per_group.rate_limit.or(settings.per_key.rate_limit).is_some() {
                state.lock().oracle.lifting_rates();
                queue.set_settings(&lifted, *now);
            }
        }
        Ok(())
    });
}

pub(crate) fn purge_all(state: &SharedState, keeps_archives: bool) {
    note!("the operator purges the queues");
    request(state, |Operator { engine, now, .. }| {
        let is_kept = |queue: &QueueAdmin| keeps_archives && ARCHIVE_QUEUES.contains(&queue.name().as_str());
        engine.admin().queues().iter().filter(|queue| !is_kept(queue)).for_each(|queue| _ = queue.purge(*now));
        Ok(())
    });
}

pub(crate) fn read_archives(state: &SharedState) {
    request(state, |operator| {
        for name in ARCHIVE_QUEUES {
            let bodies = operator.bodies(operator.engine.admin().queue(name))?;
            state.lock().oracle.check_archive(name, &bodies);
        }
        Ok(())
    });
}

fn request(state: &SharedState, run: impl FnOnce(&Operator<'_>) -> Result<(), AdminError>) {
    let mut guard = state.lock();
    let Some(broker) = guard.broker.as_ref().filter(|broker| broker.is_serving()) else { return };
    let (engine, readers) = (broker.engine.clone(), broker.backend.readers().clone());
    let operator = Operator { state, engine, readers, now: guard.now };
    guard.worker_steps.push(WorkerStep::of(WorkerKind::Operator));
    drop(guard);

    let result = run(&operator);

    let mut state = state.lock();
    let step = state.worker_steps.pop().unwrap();
    match result.inspect_err(|error| note!("the operator is told: {error}")) {
        Err(AdminError::Storage(StorageError::Damaged { file, .. })) => state.damage.told_operator(&file),
        Err(AdminError::Storage(error)) => {
            check!(Recovers, step.may_fail || state.has_faulty_disk, "a read fails, though the disk has not: {error}")
        }
        _ => {}
    }
}

impl Operator<'_> {
    fn body(&self, stored: &StoredMessage) -> Vec<u8> {
        self.readers.view(&stored.message).body.to_vec()
    }

    fn read(&self, queue: &QueueAdmin, most: usize) -> Result<Vec<StoredMessage>, StorageError> {
        Ok(queue.browse(ALL_OFFSETS, most, self.now)?.messages)
    }

    fn bodies(&self, queues: impl IntoIterator<Item = QueueAdmin>) -> Result<Vec<Vec<u8>>, StorageError> {
        let mut bodies = Vec::new();
        for queue in queues {
            bodies.extend(self.read(&queue, usize::MAX)?.iter().map(|stored| self.body(stored)));
        }
        Ok(bodies)
    }

    fn browse(&self, name: Option<&'static str>) -> Result<(), AdminError> {
        let bodies = match name {
            Some(name) => self.bodies(self.engine.admin().queue(name))?,
            None => self.bodies(self.engine.session_queues().admin().queues())?,
        };
        note!("the operator finds {} messages in {name:?}", bodies.len());
        self.state.lock().oracle.browsed(name, &bodies, self.engine.committed() == self.engine.appended());
        Ok(())
    }

    fn redrive(&self, most: usize) -> Result<(), AdminError> {
        let Ok(jobs) = self.engine.admin().queue("jobs") else { return Ok(()) };
        let Some(dead_letters) = jobs.dead_letter_queue() else { return Ok(()) };
        let letters = self.read(&dead_letters, most)?;
        let Some(last) = letters.last() else { return Ok(()) };
        let identify = |letter: &StoredMessage| {
            let report = letter.dead_letter().expect("it is a dead letter");
            self.state.lock().oracle.letter_found(&self.body(letter), &report, self.now)
        };
        let failed = Vec::from_iter(letters.iter().map(identify));

        let first_offset = jobs.locate(StartPosition::Next, self.now)?.0;
        let result = dead_letters.redrive(&DeadLetterSelection::new(Offset(0)..last.offset.next()), self.now)?;
        check!(RedrivesOnce, result.done == failed.len() as u64, "{} letters gave {result:?}", failed.len());
        let state = &mut *self.state.lock();
        failed.into_iter().zip(first_offset..).for_each(|(job, offset)| state.oracle.redriven(job, offset, result.lsn));
        if state.faults.is_some_and(|faults| state.rng.chance(faults.crash_after_redrive)) {
            state.crash();
        }
        Ok(())
    }
}
