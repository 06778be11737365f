//! One schedule: storing its job, and trying again after a refusal.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::{Engine, QueuePublisher, Table};
use weir_metadata::objects::{Object, Schedule};
use weir_model::{Content, Message, PropertyFormat, Refusal, Time, UnixTime};

use crate::job::push_job;
use crate::progress::{Progress, TickCursor, advance};

/// A running broker that is later than this has had an outage, such as a pause or a step of its clock.
const LONGEST_LATENESS: Duration = Duration::from_secs(10);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct ScheduleReport {
    pub schedule: Arc<Schedule>,
    /// The tick of its last job.
    pub last_tick: Option<UnixTime>,
    /// The first tick that has no job yet.
    pub next_tick: Option<UnixTime>,
    /// Why that tick's job cannot be stored at present.
    pub refusal: Option<Refusal>,
}

pub(crate) struct RunningSchedule {
    schedule: Arc<Schedule>,
    /// In the schedule's virtual host.
    engine: Engine,
    cursor: TickCursor,
    /// A tick from before this time was missed.
    running_since: Time,
    /// It is kept between ticks, because storage that is behind holds it up as it would a client.
    publisher: Option<QueuePublisher<()>>,
    retry: Option<Retry>,
}

struct Retry {
    refusal: Refusal,
    delay: Duration,
    at: Time,
}

impl RunningSchedule {
    pub(crate) fn new(schedule: Schedule, progress: Progress, engine: &Engine, now: Time) -> Self {
        Self {
            engine: engine.in_stored_virtual_host(&schedule.virtual_host).expect("a virtual host's name has no NUL"),
            cursor: TickCursor::new(&schedule.timetable, progress),
            schedule: schedule.into(),
            running_since: now,
            publisher: None,
            retry: None,
        }
    }

    /// With other times it starts from now. Otherwise it goes on, and a job that was refused is tried again at once.
    pub(crate) fn replace(&mut self, schedule: Schedule, now: Time) {
        if schedule.timetable != self.schedule.timetable {
            let mut progress = self.cursor.progress;
            progress.done_until = progress.done_until.max(self.engine.system_time(now));
            (self.cursor, self.retry) = (TickCursor::new(&schedule.timetable, progress), None);
        }
        self.retry.iter_mut().for_each(|retry| retry.at = now);
        self.schedule = schedule.into();
    }

    /// The table's row for its progress.
    pub(crate) fn row(&self) -> Message {
        row(&self.schedule, self.cursor.progress)
    }

    pub(crate) fn report(&self) -> ScheduleReport {
        ScheduleReport {
            schedule: self.schedule.clone(),
            last_tick: self.cursor.progress.last_tick,
            next_tick: self.cursor.next_tick,
            refusal: self.retry.as_ref().map(|retry| retry.refusal.clone()),
        }
    }

    /// The tick whose job can be tried now, if there is one.
    pub(crate) fn due(&mut self, now: Time) -> Option<UnixTime> {
        let due = self.cursor.due(&self.schedule.timetable, self.engine.system_time(now));
        // The clock may have been set back to before a tick that was refused.
        self.retry.take_if(|_| due.is_none());
        due.filter(|_| self.retry.as_ref().is_none_or(|retry| retry.at <= now))
            .filter(|_| !self.publisher.as_mut().is_some_and(QueuePublisher::is_blocked))
    }

    /// Stores the job of a tick that is due, unless that is refused.
    pub(crate) fn tick(&mut self, table: &Table, now: Time, waker: &Waker) {
        let Some(due) = self.due(now) else { return };
        let tolerance = if self.retry.is_some() { Duration::ZERO } else { now.since(self.running_since) };
        let (timetable, system) = (&self.schedule.timetable, self.engine.system_time(now));
        let (tick, progress) = advance(timetable, due, system, tolerance.min(LONGEST_LATENESS));
        match self.store(tick, progress, table, now, waker) {
            Ok(()) => self.note_stored(progress),
            Err(refusal) => self.note_refused(refusal, now),
        }
    }

    fn store(
        &mut self,
        tick: UnixTime,
        progress: Progress,
        table: &Table,
        now: Time,
        waker: &Waker,
    ) -> Result<(), Refusal> {
        let Self { schedule, engine, publisher, .. } = self;
        let publisher =
            publisher.get_or_insert_with(|| engine.publisher(waker.clone(), &format!("schedule {}", schedule.name)));
        let row = row(schedule, progress);
        // Room is asked for first, because a full queue may make a dead letter of each publish that it refuses.
        push_job(schedule, tick, publisher, now)
            .and_then(|()| publisher.prepare(now))
            .and_then(|()| publisher.claim_entry(row.size()))
            .inspect_err(|_| publisher.abandon())?;
        engine.atomically(|| {
            publisher.flush(now).1.try_for_each(|((), result)| result)?;
            table.put([row], now);
            Ok(())
        })
    }

    fn note_stored(&mut self, progress: Progress) {
        self.cursor = TickCursor::new(&self.schedule.timetable, progress);
        if self.retry.take().is_some() {
            let Schedule { name, virtual_host, .. } = &*self.schedule;
            tracing::info!(schedule = name, vhost = virtual_host, "a schedule's job is stored after all");
        }
    }

    fn note_refused(&mut self, refusal: Refusal, now: Time) {
        if self.retry.as_ref().is_none_or(|earlier| earlier.refusal != refusal) {
            let Schedule { name, virtual_host, .. } = &*self.schedule;
            tracing::warn!(schedule = name, vhost = virtual_host, reason = %refusal, "a schedule's job is refused, and will be tried again");
        }
        let delay = self.retry.as_ref().map_or(FIRST_RETRY_DELAY, |earlier| LONGEST_RETRY_DELAY.min(earlier.delay * 2));
        self.retry = Some(Retry { refusal, delay, at: now + delay });
    }
}

fn row(schedule: &Schedule, progress: Progress) -> Message {
    let body = postcard::to_stdvec(&progress).expect("it is plain data");
    Message::new(&String::from(schedule.key()), Content::new(PropertyFormat::Mqtt, &[], &body))
}
