//! Shares a fixed amount of memory among the event rings of all queues.
//!
//! Every ring has the same limit, which is the highest that fits. Quiet queues stay below it, and so leave their part
//! to the busy ones.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// The sizes of rings are powers of two.
pub(super) const SMALLEST_RING: usize = 256;
const LARGEST_RING: usize = 2 << 20;
const SIZES: usize = (LARGEST_RING / SMALLEST_RING).ilog2() as usize + 1;
const DEFAULT_TOTAL: usize = 10 << 20;

pub(crate) struct EventBudget {
    ring_limit: AtomicUsize,
    rings: Mutex<RingCounts>,
}

struct RingCounts {
    total: usize,
    /// How many rings have each size.
    by_size: [usize; SIZES],
}

impl Default for EventBudget {
    fn default() -> Self {
        Self { ring_limit: LARGEST_RING.into(), rings: RingCounts { total: DEFAULT_TOTAL, by_size: [0; _] }.into() }
    }
}

impl EventBudget {
    pub(crate) fn limit_to(&self, bytes: usize) {
        let mut rings = self.rings.lock();
        rings.total = rings.total.min(bytes);
        self.ring_limit.store(rings.highest_limit(), Relaxed);
    }

    pub(super) fn ring_limit(&self) -> usize {
        self.ring_limit.load(Relaxed)
    }

    pub(super) fn try_grow(&self, from: usize, to: usize) -> bool {
        if to > self.ring_limit() {
            return false;
        }
        let mut rings = self.rings.lock();
        // A ring that is over the limit keeps its memory until its queue's next transaction.
        let fits = rings.sum(|size| size) + to - from <= rings.total;
        if fits {
            self.ring_limit.store(rings.resize(from, to), Relaxed);
        }
        fits
    }

    pub(super) fn shrink(&self, from: usize, to: usize) {
        let mut rings = self.rings.lock();
        self.ring_limit.store(rings.resize(from, to), Relaxed);
    }
}

impl RingCounts {
    /// A size of 0 stands for no ring. Returns the new limit.
    fn resize(&mut self, from: usize, to: usize) -> usize {
        let index = |size: usize| (size / SMALLEST_RING).checked_ilog2().map(|power| power as usize);
        index(from).into_iter().for_each(|index| self.by_size[index] -= 1);
        index(to).into_iter().for_each(|index| self.by_size[index] += 1);
        self.highest_limit()
    }

    /// Each ring counts as doubled, so that growing to the limit never lowers it. A quarter is left for new rings.
    fn highest_limit(&self) -> usize {
        let room = self.total / 4 * 3;
        let fits = |limit: &usize| *limit <= room && self.sum(|size| (2 * size).min(*limit)) <= room;
        (0..SIZES).map(|power| SMALLEST_RING << power).rfind(fits).unwrap_or(SMALLEST_RING)
    }

    fn sum(&self, cost: impl Fn(usize) -> usize) -> usize {
        self.by_size.iter().enumerate().map(|(power, count)| count * cost(SMALLEST_RING << power)).sum()
    }
}
