//! Estimates one queue's part of the disk space that its shared bodies take.
//!
//! The exact part is each message's size divided by its body's count, and finding it would read all references.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_model::Offset;

use crate::storage::ReferenceCounts;

/// A span ends once it has this part of its queue's shared bytes, so a queue has a few dozen at most.
const SPAN_DIVISOR: f64 = 8.0;
const MIN_SPAN_BYTES: f64 = 250_000.0;

/// A queue's shared messages, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BodyShare(VecDeque<Span>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Span {
    bytes: u64,
    /// The same, with each message divided by the number of queues that have it.
    weight: u64,
    /// The latest body, and its count when `weight` was right. How that has changed is taken to hold for the others.
    sample: (Offset, u64),
}

impl BodyShare {
    /// Adds a message, with its body and that body's count.
    pub(super) fn add(&mut self, bytes: u64, sample: (Offset, u64)) {
        let (weight, total) = (bytes.div_ceil(sample.1), self.0.iter().map(|span| span.bytes as f64).sum::<f64>());
        match self.0.back_mut() {
            Some(last) if (last.bytes as f64) < f64::max(total / SPAN_DIVISOR, MIN_SPAN_BYTES) => {
                *last = Span { bytes: last.bytes.saturating_add(bytes), weight: last.weight + weight, sample };
            }
            _ => {
                self.0.reserve_exact(1);
                self.0.push_back(Span { bytes, weight, sample });
            }
        }
    }

    /// Takes the released messages to be the oldest.
    pub(super) fn subtract(&mut self, mut bytes: u64) {
        while let Some(span) = self.0.pop_front_if(|span| span.bytes <= bytes) {
            bytes -= span.bytes;
        }
        if let Some(span) = self.0.front_mut() {
            span.weight = (span.weight as f64 * (1.0 - bytes as f64 / span.bytes as f64)).ceil() as u64;
            span.bytes -= bytes;
        }
    }

    /// Adjusts the weights for the queues that have let go since the last call, and returns their sum.
    pub(super) fn reweigh(&mut self, counts: &ReferenceCounts) -> f64 {
        for Span { bytes, weight, sample: (body, count) } in &mut self.0 {
            let now = counts.get(*body).max(1);
            (*weight, *count) = (((*weight as f64 * *count as f64 / now as f64) as u64).min(*bytes), now);
        }
        self.0.iter().map(|span| span.weight as f64).sum()
    }

    /// How much less than their size the messages take.
    pub(super) fn saving(&self, bytes_per_weight: f64) -> u64 {
        self.0.iter().map(|span| span.bytes as f64 - span.weight as f64 * bytes_per_weight).sum::<f64>() as u64
    }
}
