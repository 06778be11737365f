//! One subject's spans. A time in which nothing happens is one span however long it is, and older spans are merged.

use std::{array, iter};

use serde::{Deserialize, Serialize};

use crate::span::{Counts, Gauges, RETENTION, SAMPLE_INTERVAL, Span};

/// What a series may always take. One span of the largest numbers is smaller.
pub(crate) const LEAST_BYTES: usize = 128;
/// Enough for a week at the full resolution.
pub(crate) const MOST_BYTES: usize = 32 << 10;

/// The numbers of a queue and a group, which tell them from earlier ones with the same names.
pub(crate) type Incarnation = [u32; 2];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Series {
    /// All but the last span, oldest first. Each has its times relative to the one before, which keeps them short.
    earlier: Vec<u8>,
    earlier_end: u64,
    last: Span,
    /// The subject's totals at the last sample. They start from zero with each engine.
    #[serde(skip)]
    pub totals: Counts,
    #[serde(skip)]
    pub incarnation: Option<Incarnation>,
    #[serde(skip)]
    pub is_sampled: bool,
}

/// The gap before a span, its length, its counts, and its gauges with the oldest message's age at its end.
type EncodedSpan = (u64, u64, Counts, [u64; 3], Option<u64>);

/// How long a span of this age may become, at the full resolution.
fn resolution(age: u64) -> u64 {
    match age {
        ..3600 => SAMPLE_INTERVAL.as_secs(),
        3600..86_400 => 300,
        _ => 3600,
    }
}

impl Series {
    pub(crate) fn starting_with(last: Span) -> Self {
        Self { last, ..Self::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.earlier.capacity()
    }

    pub(crate) fn spans(&self) -> impl Iterator<Item = Span> {
        let (mut bytes, mut end) = (&self.earlier[..], 0);
        let earlier = iter::from_fn(move || {
            let ((gap, length, counts, [messages, lag, pending], age), rest): (EncodedSpan, _) =
                postcard::take_from_bytes(bytes).ok()?;
            (bytes, end) = (rest, end + gap + length);
            let gauges = Gauges { messages, lag, pending, waiting_since: age.map(|age| end - age) };
            Some(Span { start: end - length, end, counts, gauges })
        });
        earlier.chain([self.last])
    }

    /// What has happened since the last sample.
    pub(crate) fn counts_until(&mut self, totals: Counts) -> Counts {
        let before = std::mem::replace(&mut self.totals, totals);
        array::from_fn(|kind| totals[kind].saturating_sub(before[kind]))
    }

    /// Returns whether there is anything new to save. That a quiet span has gone on is not, since it is taken to last
    /// until the next one starts.
    pub(crate) fn add(&mut self, mut span: Span, allowance: usize) -> bool {
        if self.last.is_quiet() {
            let is_same = span.is_quiet() && span.gauges == self.last.gauges;
            self.last.end = self.last.end.max(if is_same { span.end } else { span.start });
            if is_same {
                return false;
            }
        }
        span.start = span.start.max(self.last.end);
        if span.start >= span.end {
            self.last.merge(&span);
            return true;
        }
        let closed = std::mem::replace(&mut self.last, span);
        let capacity = self.bytes();
        self.append(&closed);
        if self.earlier.len() > capacity {
            self.compact(allowance);
        }
        true
    }

    /// Merges old spans, and then all more coarsely until they leave room within `allowance`.
    pub(crate) fn compact(&mut self, allowance: usize) {
        let now = self.last.end;
        let mut spans = Vec::from_iter(self.spans().filter(|span| span.end + RETENTION.as_secs() > now));
        spans.pop();
        for coarseness in 0.. {
            spans.dedup_by(|later, span| {
                let width = resolution(now - later.end) << coarseness;
                let is_one = span.start / width == (later.end - 1) / width;
                is_one.then(|| span.merge(later)).is_some()
            });
            (self.earlier, self.earlier_end) = (Vec::new(), 0);
            spans.iter().for_each(|span| self.append(span));
            if self.earlier.len() <= allowance / 4 * 3 || spans.len() <= 1 {
                break;
            }
        }
        let mut exact = Vec::with_capacity((self.earlier.len() / 4 * 5 + 32).min(allowance));
        exact.append(&mut self.earlier);
        self.earlier = exact;
    }

    fn append(&mut self, span: &Span) {
        let Span { start, end, counts, gauges: Gauges { messages, lag, pending, .. } } = *span;
        let encoded: EncodedSpan =
            (start - self.earlier_end, end - start, counts, [messages, lag, pending], span.age_at(end));
        postcard::to_io(&encoded, &mut self.earlier).expect("it is plain data");
        self.earlier_end = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000;
    const WEEK: u64 = RETENTION.as_secs();

    /// Each sample has 10 messages stored, and a lag that is high only once, a day before the end.
    fn busy_for(seconds: u64, allowance: usize) -> Series {
        let span = |start: u64| {
            let lag = if start == START + seconds - 86_400 { 5000 } else { start % 7 };
            Span { start, end: start + 5, counts: [10, 0, 0, 0, 0], gauges: Gauges { lag, ..Gauges::default() } }
        };
        let mut series = Series::starting_with(span(START));
        for start in (START + 5..START + seconds).step_by(5) {
            series.add(span(start), allowance);
            assert!(series.bytes() <= allowance);
        }
        series
    }

    #[test]
    fn the_last_hour_is_fine_and_a_week_is_kept_with_its_peaks() {
        let (series, end) = (busy_for(WEEK + 2 * 86_400, MOST_BYTES), START + WEEK + 2 * 86_400);
        assert_eq!(series.spans().filter(|span| span.start >= end - 3600 && span.end - span.start == 5).count(), 720);
        let first = series.spans().next().unwrap().start;
        assert!((end - WEEK - 7200..=end - WEEK).contains(&first));
        assert_eq!(series.spans().map(|span| span.counts[0]).sum::<u64>(), 2 * (end - first));
        let peak = series.spans().find(|span| span.gauges.lag == 5000).unwrap();
        assert!(peak.start <= end - 86_400 && peak.end - peak.start <= 3600, "{peak:?}");
    }

    #[test]
    fn a_small_allowance_costs_resolution_and_no_message() {
        for allowance in [LEAST_BYTES, 1024] {
            let series = busy_for(2 * 86_400, allowance);
            assert_eq!(series.spans().map(|span| span.counts[0]).sum::<u64>(), 4 * 86_400);
            assert_eq!(series.spans().map(|span| span.gauges.lag).max(), Some(5000));
        }
    }
}
