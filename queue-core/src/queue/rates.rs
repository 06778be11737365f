//! A queue's message rates, which need no timer.
//!
//! Totals change only in a transaction. So the first transaction in a window sees them as they were when it began.

use std::time::Duration;

use weir_model::Time;

use super::MessageTotals;

pub const RATE_WINDOW: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RateMeter {
    window_ends: Time,
    /// The totals when the present window began, and the one before. A queue that has had no message has none.
    starts: Option<Box<[MessageTotals; 2]>>,
}

impl RateMeter {
    /// Call it at the start of each transaction.
    pub(super) fn advance(&mut self, now: Time, totals: impl FnOnce() -> MessageTotals) {
        if now < self.window_ends {
            return;
        }
        let (totals, is_next_window) = (totals(), now < self.window_ends + RATE_WINDOW);
        self.window_ends = Time::from_ms((now.as_ms() + 1).next_multiple_of(RATE_WINDOW.as_millis() as u64));
        if totals != MessageTotals::default() {
            let starts = self.starts.get_or_insert_default();
            **starts = [totals, if is_next_window { starts[0] } else { totals }];
        }
    }

    /// What happened in the last whole window.
    pub(super) fn recent(&self) -> MessageTotals {
        self.starts.as_deref().map(|&[end, start]| end.since(start)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_that_of_the_last_whole_window_however_seldom_it_is_read() {
        let (mut meter, mut totals) = (RateMeter::default(), MessageTotals::default());
        let mut store = |ms, messages| {
            meter.advance(Time::from_ms(ms), || totals);
            totals.stored += messages;
            meter.recent().stored
        };
        let steps = [(1000, 3), (4999, 4), (5000, 1), (9000, 0), (14_000, 2), (20_000, 0)];
        assert_eq!(steps.map(|(ms, messages)| store(ms, messages)), [0, 0, 7, 7, 1, 0]);
    }
}
