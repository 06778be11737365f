//! All series, within one budget. They are saved in a fixed number of rows, so the table's size is bounded too.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use weir_model::{Content, Message, PropertyFormat};

use crate::sample::{Sample, Subject};
use crate::series::{LEAST_BYTES, MOST_BYTES, Series};
use crate::span::{Counts, SAMPLE_INTERVAL, Span};

const ROWS: usize = 256;
/// A row that keeps changing is saved this often, in seconds. A crash loses the samples since then.
const SAVE_INTERVAL: u64 = 60;
/// About what a series takes apart from its name and its spans.
const SERIES_BYTES: usize = size_of::<Series>() + 64;

pub(crate) struct SeriesStore {
    rows: Vec<Row>,
    budget: usize,
    count: usize,
    /// The memory of all series, apart from their spans.
    overhead: usize,
    /// The most that one series may take for its spans.
    allowance: usize,
    /// Whether the last pass gave a series to every subject that had anything to record.
    had_room: Option<bool>,
    has_room: bool,
}

#[derive(Default)]
struct Row {
    series: BTreeMap<Box<[u8]>, Box<Series>>,
    has_changed: bool,
    saved_at: u64,
}

impl Subject<'_> {
    /// The row of its series, and its key there. Both are stored.
    fn place(self) -> (usize, Vec<u8>) {
        let key = postcard::to_stdvec(&self).expect("it is plain data");
        (crc32c::crc32c(&key) as usize % ROWS, key)
    }
}

impl SeriesStore {
    pub(crate) fn open(saved: impl Iterator<Item = Message>, budget: usize) -> Self {
        let mut rows = Vec::from_iter(iter::repeat_with(Row::default).take(ROWS));
        for message in saved {
            if let Some(row) = message.key().parse().ok().and_then(|index: usize| rows.get_mut(index)) {
                row.series = postcard::from_bytes(message.body()).unwrap_or_default();
            }
        }
        let mut store =
            Self { rows, budget, count: 0, overhead: 0, allowance: LEAST_BYTES, had_room: None, has_room: true };
        store.share_budget();
        store
    }

    pub(crate) fn series(&self, subject: Subject<'_>) -> Option<&Series> {
        let (row, key) = subject.place();
        self.rows[row].series.get(&key[..]).map(Box::as_ref)
    }

    /// A subject gets a series when it first has something to record.
    pub(crate) fn record(&mut self, subject: Subject<'_>, time: Range<u64>, sample: Sample) {
        let ((row, key), Sample { incarnation, totals, gauges }) = (subject.place(), sample);
        let (row, Range { start, end }) = (&mut self.rows[row], time);
        if let Some(series) = row.series.get_mut(&key[..]) {
            if *series.incarnation.get_or_insert(incarnation) == incarnation {
                let counts = series.counts_until(totals);
                row.has_changed |= series.add(Span { start, end, counts, gauges }, self.allowance);
                series.is_sampled = true;
                return;
            }
            row.series.remove(&key[..]);
            row.has_changed = true;
        }
        if (totals, gauges) == Default::default() {
            return;
        }
        let overhead = self.overhead + SERIES_BYTES + key.len();
        if subject.queue.is_some() && overhead + (self.count + 1) * LEAST_BYTES > self.budget {
            self.has_room = false;
            return;
        }
        // Of a subject that has been passed over, it is not known when its messages came.
        let counts = if self.had_room == Some(false) { Counts::default() } else { totals };
        let span = Span { start, end, counts, gauges };
        let mut series = Series::starting_with(span);
        if self.had_room == Some(true) {
            let start = start.saturating_sub(SAMPLE_INTERVAL.as_secs());
            series = Series::starting_with(Span { start, end: span.start, ..Span::default() });
            series.add(span, self.allowance);
        }
        (series.totals, series.is_sampled, row.has_changed) = (totals, true, true);
        series.incarnation = Some(incarnation);
        (self.overhead, self.count) = (overhead, self.count + 1);
        row.series.insert(key.into(), series.into());
    }

    /// Call it when every subject has been recorded. It forgets those that no longer exist.
    pub(crate) fn end_pass(&mut self) {
        for Row { series, has_changed, .. } in &mut self.rows {
            let before = series.len();
            series.retain(|_, series| std::mem::take(&mut series.is_sampled));
            *has_changed |= series.len() < before;
        }
        self.had_room = Some(std::mem::replace(&mut self.has_room, true));
        self.share_budget();
    }

    /// Sets the highest allowance at which all series could double. Quiet ones leave their part to the busy ones.
    fn share_budget(&mut self) {
        let all = || self.rows.iter().flat_map(|row| &row.series);
        self.overhead = all().map(|(key, _)| SERIES_BYTES + key.len()).sum();
        let sizes = Vec::from_iter(all().map(|(_, series)| 2 * series.bytes().max(LEAST_BYTES / 2)));
        self.count = sizes.len();
        let fits = |&allowance: &usize| {
            self.overhead + sizes.iter().map(|&size| size.min(allowance)).sum::<usize>() <= self.budget
        };
        let mut allowances = iter::successors(Some(MOST_BYTES), |it| Some(it / 4 * 3).filter(|&it| it > LEAST_BYTES));
        self.allowance = allowances.find(fits).unwrap_or(LEAST_BYTES);
        let all = self.rows.iter_mut().flat_map(|row| row.series.values_mut());
        all.filter(|series| series.bytes() > self.allowance).for_each(|series| series.compact(self.allowance));
    }

    /// The next row that has changed, if it was not saved lately or `saves_all` is set.
    pub(crate) fn take_unsaved(&mut self, now: u64, saves_all: bool) -> Option<Message> {
        let changed = self.rows.iter_mut().enumerate().filter(|(_, row)| row.has_changed);
        let (index, row) = changed.min_by_key(|(_, row)| row.saved_at)?;
        (saves_all || now >= row.saved_at + SAVE_INTERVAL).then(|| {
            (row.has_changed, row.saved_at) = (false, now);
            let body = postcard::to_stdvec(&row.series).expect("it is plain data");
            Message::new(&index.to_string(), Content::new(PropertyFormat::Mqtt, &[], &body))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::span::Gauges;

    const BUDGET: usize = 256 << 10;

    fn of(queue: &str) -> Subject<'_> {
        Subject { virtual_host: "/", queue: Some(queue), group: None }
    }

    /// Runs ten minutes, in which the first `busy` queues keep changing and the others hold one message.
    fn after_sampling(queues: u64, busy: u64) -> SeriesStore {
        let mut store = SeriesStore::open(iter::empty(), BUDGET);
        for pass in 1..=120 {
            for queue in 0..queues {
                let stored = if queue < busy { pass * 1000 } else { 1 };
                let gauges = Gauges { messages: stored, ..Gauges::default() };
                store.record(
                    of(&queue.to_string()),
                    pass * 5..pass * 5 + 5,
                    Sample { totals: [stored, 0, 0, 0, 0], gauges, ..Sample::default() },
                );
            }
            store.end_pass();
            let spans: usize = store.rows.iter().flat_map(|row| row.series.values()).map(|it| it.bytes()).sum();
            assert!(store.overhead + spans <= BUDGET);
        }
        store
    }

    #[test]
    fn any_number_of_busy_queues_stays_within_the_budget() {
        let store = after_sampling(2000, 2000);
        assert_eq!(store.series(of("0")).unwrap().spans().map(|span| span.counts[0]).sum::<u64>(), 120_000);
        assert!(store.series(of("1999")).is_none());
    }

    #[test]
    fn quiet_queues_leave_a_busy_one_its_resolution() {
        assert_eq!(after_sampling(400, 1).series(of("0")).unwrap().spans().count(), 120);
    }
}
