//! Measures the heap against the memory budget.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use weir_model::{MemoryLevel, MemoryUse, Time};

/// A level ends this far below where it begins, so that it does not flap.
const SLACK_PERCENT: u64 = 5;

/// Gives the bytes that are in use.
type HeapMeter = Box<dyn Fn() -> u64 + Send + Sync>;

/// Gives the [`MemoryLevel`], which is always ample until a budget is set.
#[derive(Default)]
pub struct MemoryBudget {
    watch: OnceLock<(u64, Mutex<HeapMeter>)>,
    measured_ms: AtomicU64,
    used: AtomicU64,
    level: AtomicU64,
}

impl MemoryBudget {
    /// Call it once at most.
    pub fn set(&self, bytes: u64, meter: HeapMeter) {
        assert!(self.watch.set((bytes.max(1), meter.into())).is_ok(), "an engine has one memory budget");
    }

    /// Measures once a millisecond at most, and never while the broker is idle.
    pub fn level(&self, now: Time) -> MemoryLevel {
        if now.as_ms() > self.measured_ms.load(Relaxed)
            && let Some((budget, meter)) = self.watch.get()
            && let Some(meter) = meter.try_lock()
        {
            self.measured_ms.store(now.as_ms(), Relaxed);
            self.update(meter(), *budget);
        }
        self.last_level()
    }

    /// None if there is no budget.
    pub fn usage(&self, now: Time) -> Option<MemoryUse> {
        self.level(now);
        self.watch.get().map(|&(budget, _)| MemoryUse { used: self.used.load(Relaxed), budget })
    }

    pub(crate) fn last_level(&self) -> MemoryLevel {
        MemoryLevel::at(self.level.load(Relaxed))
    }

    fn update(&self, used: u64, budget: u64) {
        let (old, percent) = (self.last_level(), used.saturating_mul(100) / budget);
        let level = old.clamp(MemoryLevel::at(percent), MemoryLevel::at(percent.saturating_add(SLACK_PERCENT)));
        self.used.store(used, Relaxed);
        self.level.store(level as u64, Relaxed);
        if level > old {
            tracing::warn!(?level, used, budget, "memory is running out");
        } else if level < old && level == MemoryLevel::Ample {
            tracing::info!(used, budget, "memory is ample again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::MemoryLevel::*;
    use super::*;

    #[test]
    fn a_level_begins_at_its_share_and_ends_a_little_below() {
        let budget = MemoryBudget::default();
        let course = [(69, Ample), (70, Short), (65, Short), (64, Ample), (500, Exhausted), (84, Scarce), (0, Ample)];
        for (used, level) in course {
            budget.update(used, 100);
            assert_eq!(budget.last_level(), level, "at {used}%");
        }
    }
}
