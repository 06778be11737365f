//! What happened over a stretch of time. Times are whole seconds on the engine's clock.

use std::array;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::Time;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
pub const RETENTION: Duration = Duration::from_hours(7 * 24);

/// Messages stored, delivered, acknowledged, failed and dead-lettered.
pub(crate) type Counts = [u64; 5];

/// The highest values that a span has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gauges {
    pub messages: u64,
    pub lag: u64,
    pub pending: u64,
    /// Since when the oldest message has waited. Unlike its age, this stays the same while nothing happens.
    pub waiting_since: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
    pub counts: Counts,
    pub gauges: Gauges,
}

/// One step of a chart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// When the step ends.
    pub at: Time,
    /// Messages stored, delivered, acknowledged, failed and dead-lettered, each second.
    pub rates: [f64; 5],
    /// This and the fields below are the highest that were sampled during the step.
    pub messages: u64,
    pub lag: u64,
    pub pending: u64,
    pub oldest_age: Option<Duration>,
}

impl Span {
    pub(crate) fn is_quiet(&self) -> bool {
        self.counts == Counts::default()
    }

    /// Takes in the span that follows.
    pub(crate) fn merge(&mut self, later: &Self) {
        let (mine, theirs, end) = (self.gauges, later.gauges, self.end.max(later.end));
        self.gauges = Gauges {
            messages: mine.messages.max(theirs.messages),
            lag: mine.lag.max(theirs.lag),
            pending: mine.pending.max(theirs.pending),
            waiting_since: self.age_at(self.end).max(later.age_at(later.end)).map(|age| end - age),
        };
        (self.end, self.counts) = (end, array::from_fn(|kind| self.counts[kind] + later.counts[kind]));
    }

    pub(crate) fn age_at(&self, time: u64) -> Option<u64> {
        self.gauges.waiting_since.map(|since| time.saturating_sub(since))
    }
}

/// One point for each step of `range` that a span reaches into. Steps end at multiples of their length.
pub(crate) fn points(spans: impl Iterator<Item = Span>, range: Range<u64>, step: u64) -> Vec<Point> {
    let mut steps = BTreeMap::<u64, (Point, u64)>::new();
    for span in spans {
        let (mut start, end) = (span.start.max(range.start), span.end.min(range.end));
        while start < end {
            let step_end = (start + 1).next_multiple_of(step);
            let (until, (point, seconds)) = (step_end.min(end), steps.entry(step_end).or_default());
            let share = (until - start) as f64 / (span.end - span.start) as f64;
            *point = Point {
                at: Time::from_ms(until * 1000),
                rates: array::from_fn(|kind| point.rates[kind] + span.counts[kind] as f64 * share),
                messages: point.messages.max(span.gauges.messages),
                lag: point.lag.max(span.gauges.lag),
                pending: point.pending.max(span.gauges.pending),
                oldest_age: point.oldest_age.max(span.age_at(until).map(Duration::from_secs)),
            };
            (*seconds, start) = (*seconds + until - start, until);
        }
    }
    let per_second =
        |(point, seconds): (Point, u64)| Point { rates: point.rates.map(|it| it / seconds as f64), ..point };
    steps.into_values().map(per_second).collect()
}
