//! How far a schedule has come, and which of its ticks is due by a system clock that may be set.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_metadata::objects::Timetable;
use weir_model::UnixTime;

/// A clock that is further behind than this has been corrected, and a schedule does not wait for it to catch up.
const LONGEST_WAIT_FOR_CLOCK: Duration = Duration::from_hours(3);

/// This is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// No tick up to this time is still to get a job.
    pub done_until: UnixTime,
    /// The tick of the last job.
    pub last_tick: Option<UnixTime>,
}

impl Progress {
    pub(crate) fn starting_at(system: UnixTime) -> Self {
        Self { done_until: system, last_tick: None }
    }
}

/// A place in a timetable.
pub(crate) struct TickCursor {
    pub progress: Progress,
    /// What the clock showed when it was found to be far behind. This is not stored, because the clock may be put right
    /// again, and the progress then still holds.
    restarted_at: Option<UnixTime>,
    pub next_tick: Option<UnixTime>,
}

impl TickCursor {
    pub(crate) fn new(timetable: &Timetable, progress: Progress) -> Self {
        Self { progress, restarted_at: None, next_tick: timetable.first_after(progress.done_until) }
    }

    /// Returns the first tick that has no job yet, if its time has come.
    pub(crate) fn due(&mut self, timetable: &Timetable, system: UnixTime) -> Option<UnixTime> {
        let done_until = self.progress.done_until;
        if between(system, self.restarted_at.unwrap_or(done_until)) > LONGEST_WAIT_FOR_CLOCK {
            let sooner = timetable.first_after(system).filter(|&tick| Some(tick) != self.progress.last_tick);
            self.next_tick = sooner.or_else(|| timetable.first_after(done_until));
            self.restarted_at = Some(system);
        } else if self.restarted_at.is_some() && system >= done_until {
            *self = Self::new(timetable, self.progress);
        }
        self.next_tick.filter(|&tick| tick <= system)
    }
}

/// Returns the tick that the next job is for, and the progress with that job. If the `due` tick is later than
/// `tolerance`, the job is for the latest tick, and stands for all that were missed.
pub(crate) fn advance(
    timetable: &Timetable,
    due: UnixTime,
    system: UnixTime,
    tolerance: Duration,
) -> (UnixTime, Progress) {
    let (tick, done_until) = match between(due, system) <= tolerance {
        true => (due, due),
        false => (timetable.last_until(system).map_or(due, |latest| latest.max(due)), system),
    };
    (tick, Progress { done_until, last_tick: Some(tick) })
}

fn between(earlier: UnixTime, later: UnixTime) -> Duration {
    Duration::from_millis(later.as_ms().saturating_sub(earlier.as_ms()))
}
