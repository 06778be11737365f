//! A schedule that ticks every second, and the checks that each tick has one job.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use serde_json::json;
use weir_core::{Engine, StorageError, Worker, WorkerProgress};
use weir_metadata::objects::{Checked, Schedule};
use weir_model::{QueueSource, Time, UnixTime};
use weir_schedules::Schedules;

use crate::broker::{SimBroker, SimThread, WakeSchedule, WorkerKind};
use crate::{Counter, run_record};

const QUEUE: &str = "ticks";
/// A schedule may go back to earlier ticks once the clock has been further behind than this.
const LONGEST_WAIT_MS: u64 = 3 * 3_600_000;

/// The tick of the job at each offset of the queue. It outlasts the brokers, and is None for a seed without a schedule.
#[derive(Clone)]
pub(crate) struct TickHistory(Option<Arc<Mutex<Vec<UnixTime>>>>);

/// Runs the schedules, and looks at the queue after each step.
struct CheckedSchedules {
    schedules: Schedules,
    engine: Engine,
    ticks: Arc<Mutex<Vec<UnixTime>>>,
    /// Whether the clock has been far behind since the last job.
    may_go_back: bool,
}

impl TickHistory {
    pub(crate) fn for_seed(seed: u64) -> Self {
        Self(seed.is_multiple_of(4).then(Arc::default))
    }

    /// Gives a broker that has just recovered, or begun to lead, its schedule.
    pub(crate) fn attach(&self, now: Time, mut broker: SimBroker) -> Result<SimBroker, StorageError> {
        let Some(ticks) = self.0.clone() else { return Ok(broker) };
        let schedule = Schedule::from_json(json!({ "name": "beat", "cron": "* * * * * *", "queue": QUEUE })).unwrap();
        let schedules = Schedules::open(&broker.engine, vec![schedule], now)?;
        let worker = CheckedSchedules { schedules, engine: broker.engine.clone(), ticks, may_go_back: false };
        worker.check_recovered(now);
        let (kind, schedule) = (WorkerKind::Schedules, WakeSchedule::woken());
        broker.threads.push(SimThread { kind, worker: Some(Box::new(worker)), schedule });
        Ok(broker)
    }
}

impl CheckedSchedules {
    /// How many jobs the queue has ever had, and the last tick that the schedule knows to have one.
    fn observe(&self, now: Time) -> (usize, Option<UnixTime>) {
        let queue = self.engine.queue(&QueueSource::parse(QUEUE).unwrap());
        let jobs = queue.map_or(0, |queue| self.engine.offsets(&queue, now).end.0);
        (jobs as usize, self.schedules.reports()[0].last_tick)
    }

    /// With progress that is behind the jobs a tick would be repeated, and with progress that is ahead one is lost.
    fn check_recovered(&self, now: Time) {
        let ((jobs, last_tick), mut ticks) = (self.observe(now), self.ticks.lock());
        check!(TicksOnce, jobs <= ticks.len(), "the queue has had {jobs} jobs for {} ticks", ticks.len());
        ticks.drain(jobs..).for_each(|_| run_record::count(Counter::TickUndone));
        let last_job = ticks.last().copied();
        check!(
            TicksOnce,
            last_tick == last_job,
            "the schedule goes on from {last_tick:?}, after a job for {last_job:?}"
        );
    }
}

impl Worker for CheckedSchedules {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let progress = self.schedules.step(now, waker)?;
        let ((jobs, tick), system) = (self.observe(now), self.engine.system_time(now));
        let mut ticks = self.ticks.lock();
        let earlier = ticks.last().copied();
        // The schedule counts from when it stored the job, which is less than a second after the tick.
        self.may_go_back |= earlier.is_some_and(|it| it.as_ms() + 1000 > system.as_ms() + LONGEST_WAIT_MS);
        if let Some(tick) = tick.filter(|_| tick != earlier) {
            note!("the schedule stores the job for {tick:?}");
            run_record::count(Counter::Tick);
            check!(NeverEarly, tick <= system, "the job for {tick:?} is stored at {system:?}");
            check!(TicksOnce, Some(tick) > earlier || self.may_go_back, "{tick:?} comes after {earlier:?}");
            ticks.push(tick);
            self.may_go_back = false;
        }
        check!(TicksOnce, jobs == ticks.len(), "the queue has had {jobs} jobs for {} ticks", ticks.len());
        Ok(progress)
    }
}
