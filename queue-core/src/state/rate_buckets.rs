//! How much of its rate limits a group has used. This is durable, so that no restart or failover grants a new burst.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{FairnessKey, Time};

use crate::settings::Rate;

/// A bucket counts in millionths of a delivery.
const DELIVERY: i128 = 1_000_000;
/// Timers fire late, and no more often than each millisecond. A group catches up on this much lateness.
pub(crate) const RATE_SLACK: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RateBuckets {
    pub group: LeakyBucket,
    /// A key that is not here has an empty bucket.
    pub keys: BTreeMap<FairnessKey, LeakyBucket>,
}

/// Each delivery adds to it, and it drains at the rate. A delivery may start if it keeps the level within the burst.
///
/// It does not hold the rate, so a changed setting applies at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeakyBucket {
    pub filled_at: Time,
    /// Below 0 while the group catches up.
    level: i64,
}

impl LeakyBucket {
    /// When the next delivery may start.
    pub(crate) fn has_room_at(self, rate: Rate, burst: u32) -> Time {
        self.filled_at + time_to_drain(self.level_within(burst) - (i128::from(burst) - 1) * DELIVERY, rate)
    }

    /// The bucket after a delivery that starts `now`.
    pub(crate) fn with_delivery(self, rate: Rate, burst: u32, now: Time) -> Self {
        let level = self.level_within(burst) - drained_in(now.since(self.filled_at), rate);
        let level = if -level <= drained_in(RATE_SLACK, rate) { level } else { 0 };
        Self { filled_at: now.max(self.filled_at), level: (level + DELIVERY) as i64 }
    }

    /// Every bucket is as good as new this long after it was last filled.
    pub(crate) fn lifetime(rate: Rate, burst: u32) -> Duration {
        time_to_drain(i128::from(burst) * DELIVERY, rate) + RATE_SLACK
    }

    fn level_within(self, burst: u32) -> i128 {
        i128::from(self.level).min(i128::from(burst) * DELIVERY)
    }
}

fn drained_in(time: Duration, Rate { count, period }: Rate) -> i128 {
    time.as_millis().cast_signed() * i128::from(count) * DELIVERY / period.as_millis().max(1).cast_signed()
}

fn time_to_drain(level: i128, Rate { count, period }: Rate) -> Duration {
    let scaled = level.max(0).cast_unsigned().saturating_mul(period.as_millis());
    let ms = scaled.div_ceil(u128::from(count.max(1)) * DELIVERY.cast_unsigned());
    Duration::from_millis(ms.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many deliveries start in `ms`, if the group looks every `step_ms`.
    fn deliveries(count: u32, period_ms: u64, burst: u32, step_ms: usize, ms: u64) -> u64 {
        let (rate, mut bucket) = (Rate { count, period: Duration::from_millis(period_ms) }, LeakyBucket::default());
        let mut started = 0;
        for now in (1 << 40..(1 << 40) + ms).step_by(step_ms).map(Time::from_ms) {
            while bucket.has_room_at(rate, burst) <= now {
                (bucket, started) = (bucket.with_delivery(rate, burst, now), started + 1);
            }
        }
        started
    }

    #[test]
    fn late_and_coarse_timers_cost_no_deliveries() {
        assert_eq!(deliveries(20, 1000, 1, 1, 10_000), 200);
        assert_eq!(deliveries(20, 1000, 1, 7, 10_000), 200);
        assert_eq!(deliveries(20, 1000, 30, 1, 10_000), 229);
        assert_eq!(deliveries(100_000, 1000, 1, 1, 1001), 100_001);
        assert_eq!(deliveries(1, 86_400_000, 1, 60_000, 3 * 86_400_000), 3);
    }
}
