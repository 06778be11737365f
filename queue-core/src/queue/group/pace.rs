//! What a member's answers show about it: how many deliveries it gets through soon, and how long it is ever silent.

use std::time::Duration;

use weir_model::Time;

use super::in_flight::Turnaround;

/// What a member may hold before it has settled anything.
const FIRST_ALLOWANCE: usize = 4;
/// A delivery that waits longer than this behind others could have been done sooner by another member.
const TOLERATED_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Pace {
    /// How many deliveries the member may hold, unless it asked for a prefetch.
    allowance: usize,
    /// How many it held after the latest was sent.
    held: usize,
    /// How long it took over the last delivery that did not wait behind others.
    job_time: Option<Duration>,
    /// While deliveries are late, the one that later ones are compared with.
    late: Option<Turnaround>,
    /// When it last answered, or got work after having none.
    silent_since: Time,
    /// The longest silence that it has ended with an answer.
    longest_silence: Duration,
}

impl Pace {
    pub(super) fn new() -> Self {
        let (silent_since, longest_silence) = Default::default();
        Self { allowance: FIRST_ALLOWANCE, held: 0, job_time: None, late: None, silent_since, longest_silence }
    }

    pub(super) fn allowance(&self) -> usize {
        self.allowance
    }

    pub(super) fn set_allowance(&mut self, allowance: usize) {
        self.allowance = allowance;
    }

    pub(super) fn silent_since(&self) -> Time {
        self.silent_since
    }

    /// When the present silence becomes unusual.
    ///
    /// The margins cover the network and jobs that vary a little, and one doubling of the allowance of a client that
    /// settles only after its whole buffer. What the member has shown counts up to `longest`.
    pub(super) fn stalls_at(&self, steal_interval: Duration, longest: Duration) -> Time {
        self.silent_since + (steal_interval / 2 * 3).max((self.longest_silence / 4 * 9).min(longest))
    }

    /// The member holds nothing. Instant jobs win a large allowance, which says nothing about the next burst's jobs.
    pub(super) fn note_idle(&mut self, now: Time) {
        if now.since(self.silent_since) > TOLERATED_WAIT && self.job_time.is_some_and(|it| it < TOLERATED_WAIT) {
            self.allowance = self.allowance.min(FIRST_ALLOWANCE);
        }
    }

    /// The member has been sent a delivery, and now holds this many.
    pub(super) fn note_sent(&mut self, held: usize, now: Time) {
        self.held = held;
        if held == 1 {
            self.silent_since = now;
        }
    }

    pub(super) fn note_answer(&mut self, now: Time) {
        if now > self.silent_since {
            self.longest_silence = self.longest_silence.max(now.since(self.silent_since));
            self.silent_since = now;
        }
    }

    /// The member was not hung after all, but had more than it could finish within a lease.
    pub(super) fn note_late_answer(&mut self) {
        self.allowance = self.allowance.min(self.held).div_ceil(2).max(1);
    }

    /// Raises the allowance by one for a delivery that did not wait long, so that it doubles with each round trip, and
    /// lowers it by one for a delivery that did.
    ///
    /// The wait is measured against the member's own job time, so one that runs many slow jobs at once is not held
    /// back.
    pub(super) fn note_settled(&mut self, turnaround: Turnaround, prefetch: usize, lease: Option<Duration>) {
        let Turnaround { took, ahead, overtook } = turnaround;
        let was_alone = ahead == 0;
        // If half as many ahead make a delivery no quicker, the member runs them at once, and its jobs have got longer.
        let halved = self.late.take_if(|late| 2 * (ahead + 1) <= late.ahead + 1);
        let did_not_wait = was_alone || halved.is_some_and(|late| took >= late.took / 4 * 3);
        let job_time = if did_not_wait { *self.job_time.insert(took) } else { *self.job_time.get_or_insert(took) };
        let runs_enough_at_once = self.allowance <= 2 * overtook;
        if took > job_time + TOLERATED_WAIT && !runs_enough_at_once {
            if self.late.is_none_or(|late| ahead >= late.ahead) {
                self.late = Some(turnaround);
            }
            // Late deliveries keep coming after the allowance has fallen, so it stops at what their rate justifies.
            let justified = (ahead + 1) as f64 * (job_time + TOLERATED_WAIT).div_duration_f64(took);
            if self.allowance > (justified as usize).max(1) {
                self.allowance = (self.allowance - 1).min(prefetch);
            }
            return;
        }
        self.late = None;
        // A client may settle only after its whole buffer, so twice this turnaround must fit well within a lease. One
        // that settles out of order is not such a client.
        if overtook == 0 && lease.is_some_and(|lease| took > lease / 3) {
            return;
        }
        // A slow job with none before it says nothing about a second at the same time. One more is sent to find out.
        let shows_room = !was_alone || took <= TOLERATED_WAIT || self.allowance == 1;
        // An allowance that is not used must not grow, or a trickle of jobs would open it for the next burst.
        if shows_room && self.allowance < 2 * self.held {
            self.allowance += 1;
        }
    }
}
