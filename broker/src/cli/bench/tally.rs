//! What has arrived, and how late.

use std::collections::VecDeque;
use std::time::Duration;

use hdrhistogram::Histogram;

/// In microseconds, to 1%.
#[derive(Clone)]
pub(super) struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(2).expect("two digits are allowed"))
    }
}

impl Latencies {
    pub(super) fn record(&mut self, latency: Duration) {
        self.0.record(latency.as_micros() as u64).expect("the histogram grows");
    }
}

/// What the consumers that share one copy of each message have had.
pub(super) struct Tally {
    /// By publisher.
    pub arrivals: Vec<Arrivals>,
    pub latencies: Latencies,
    pub duplicates: u64,
    /// From earlier runs.
    pub leftovers: u64,
}

impl Tally {
    pub(super) fn new(publishers: u16) -> Self {
        let arrivals = vec![Arrivals::default(); publishers.into()];
        Self { arrivals, latencies: Latencies::default(), duplicates: 0, leftovers: 0 }
    }
}

/// A bit for each of one publisher's messages, from the oldest that has not arrived.
#[derive(Clone, Default)]
pub(super) struct Arrivals {
    full_words: u64,
    words: VecDeque<u64>,
}

impl Arrivals {
    /// Returns whether it is new.
    pub(super) fn add(&mut self, sequence: u64) -> bool {
        let Some(index) = (sequence / 64).checked_sub(self.full_words).map(|index| index as usize) else {
            return false;
        };
        self.words.resize(self.words.len().max(index + 1), 0);
        let bit = 1 << (sequence % 64);
        let is_new = self.words[index] & bit == 0;
        self.words[index] |= bit;
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.full_words += 1;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_new_once_and_only_a_gap_takes_memory() {
        let mut arrivals = Arrivals::default();
        assert!((1..6400).all(|sequence| arrivals.add(sequence)));
        assert_eq!((arrivals.add(70), arrivals.words.len()), (false, 100));
        assert_eq!((arrivals.add(0), arrivals.words.len()), (true, 0));
        assert_eq!((arrivals.add(70), arrivals.add(6400)), (false, true));
    }
}
