use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use weir_core::{ClockReadings, Engine, MemoryDisk, Settings, StoredMessage, Worker, WorkerProgress, Workers};
use weir_metadata::objects::{Checked, Object, Schedule};
use weir_metadata::{Key, Kind, ScheduleChanges};
use weir_model::{Offset, QueueName, Time, UnixTime};
use weir_schedules::{ScheduleReport, Schedules};

/// An engine with at most one schedule, which is called `s` and stores its jobs in `q`.
pub(crate) struct Rig {
    pub disk: Arc<MemoryDisk>,
    pub engine: Engine,
    pub workers: Workers,
    pub schedules: Schedules,
    pub now: Time,
    schedule: Option<Schedule>,
    settings: Settings,
}

/// Reads a time in UTC, such as `2027-01-01 10:00:00`.
pub(crate) fn at(text: &str) -> UnixTime {
    humantime::parse_rfc3339_weak(text).unwrap().into()
}

pub(crate) fn text(time: UnixTime) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(time.as_ms()));
    time.to_string().replace('T', " ").replace('Z', "")
}

pub(crate) fn schedule(mut keys: Value) -> Schedule {
    (keys["name"], keys["queue"]) = ("s".into(), keys.get("queue").cloned().unwrap_or("q".into()));
    Schedule::from_json(keys).unwrap()
}

impl Rig {
    pub(crate) fn new(start: &str, cron: &str) -> Self {
        Self::with(start, json!({ "cron": cron }), Settings::default())
    }

    pub(crate) fn with(start: &str, keys: Value, settings: Settings) -> Self {
        let mut rig = Self::open(Arc::default(), at(start), Some(schedule(keys)), settings);
        rig.run();
        rig
    }

    fn open(disk: Arc<MemoryDisk>, system: UnixTime, schedule: Option<Schedule>, settings: Settings) -> Self {
        let (engine, workers) = Engine::open(disk.clone(), settings.clone(), ClockReadings::new(system, None)).unwrap();
        let now = engine.started_at();
        engine.observe_clock(system, now);
        let schedules = Schedules::open(&engine, Vec::from_iter(schedule.clone()), now).unwrap();
        Self { disk, engine, workers, schedules, now, schedule, settings }
    }

    /// Another broker, which starts at `time` on what `disk` has synced. It has not run yet.
    pub(crate) fn recovered_from(&self, disk: &MemoryDisk, time: &str) -> Self {
        Self::open(disk.after_power_loss(|| false).into(), at(time), self.schedule.clone(), self.settings.clone())
    }

    /// Loses power, and starts again at `time`.
    pub(crate) fn crash_until(&mut self, time: &str) {
        *self = self.recovered_from(&self.disk, time);
        self.run();
    }

    /// Steps only the schedules, so nothing commits. Returns their deadline.
    pub(crate) fn step_schedules(&mut self) -> Option<Time> {
        loop {
            if let WorkerProgress::Idle { until } = self.schedules.step(self.now, Waker::noop()).unwrap() {
                return until;
            }
        }
    }

    pub(crate) fn run(&mut self) -> Option<Time> {
        let deadline = self.step_schedules();
        self.workers.run_until_idle(self.now).unwrap();
        deadline
    }

    /// Lets time pass until the system clock shows `time`. The schedules run only at the deadlines that they give.
    pub(crate) fn run_until(&mut self, time: &str) {
        let end = self.time_of(at(time));
        while let Some(deadline) = self.step_schedules().filter(|&deadline| deadline <= end) {
            self.now = deadline;
        }
        self.now = end;
        self.workers.run_until_idle(self.now).unwrap();
    }

    /// Nothing runs until the system clock shows `time`.
    pub(crate) fn pause_until(&mut self, time: &str) {
        self.now = self.time_of(at(time));
    }

    fn time_of(&self, system: UnixTime) -> Time {
        self.now + Duration::from_millis(system.as_ms() - self.engine.system_time(self.now).as_ms())
    }

    pub(crate) fn set_clock(&mut self, time: &str) {
        self.now = self.now + Duration::from_millis(1);
        self.engine.observe_clock(at(time), self.now);
        self.run();
    }

    pub(crate) fn set(&mut self, keys: Value) {
        let set = vec![self.schedule.insert(schedule(keys)).clone()];
        self.schedules.lock().change(ScheduleChanges { set, removed: Vec::new() }, self.now);
        self.run();
    }

    pub(crate) fn remove(&mut self) {
        let removed = Vec::from_iter(self.schedule.take().map(|schedule| schedule.key()));
        self.schedules.lock().change(ScheduleChanges { set: Vec::new(), removed }, self.now);
        self.run();
    }

    /// Loses the schedule, but not its progress.
    pub(crate) fn forget(&mut self) {
        self.schedule = None;
    }

    pub(crate) fn report(&self) -> ScheduleReport {
        self.schedules.report(&Key::new(Kind::Schedule, "/", "s")).unwrap()
    }

    pub(crate) fn rows(&self) -> usize {
        self.engine.open_table(&QueueName::new("schedules").unwrap(), self.now).unwrap().1.len()
    }

    pub(crate) fn jobs_in(&self, queue: &str) -> Vec<StoredMessage> {
        let Ok(queue) = self.engine.admin().queue(queue) else { return Vec::new() };
        queue.browse(Offset(0)..Offset(u64::MAX), usize::MAX, self.now).unwrap().messages
    }

    /// The tick of each committed job in `q`.
    pub(crate) fn ticks(&self) -> Vec<String> {
        let tick = |job: &StoredMessage| {
            let headers = weir_mqtt::read_view(&job.message).headers;
            let (_, tick) = headers.iter().find(|(name, _)| name == Schedule::TICK_HEADER).unwrap();
            text(at(&tick.to_text().unwrap()))
        };
        self.jobs_in("q").iter().map(tick).collect()
    }

    /// The same without their dates.
    pub(crate) fn times(&self) -> Vec<String> {
        self.ticks().iter().map(|tick| tick[11..].to_owned()).collect()
    }
}
