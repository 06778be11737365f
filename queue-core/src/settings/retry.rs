//! Backoff after a failure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long a message waits after each failure. With an `initial_backoff` of zero the first retry is immediate, and the
/// later ones wait as they would with the default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryPolicy {
    pub initial_backoff: Duration,
    pub multiplier: f64,
    pub max_backoff: Duration,
}

impl RetryPolicy {
    pub const IMMEDIATE: Self = Self { initial_backoff: Duration::ZERO, multiplier: 1.0, max_backoff: Duration::ZERO };

    /// What a group does by default.
    pub const IMMEDIATE_THEN_BACKOFF: Self = Self { initial_backoff: Duration::ZERO, ..Self::BACKOFF };
    /// A wait before every retry.
    pub const BACKOFF: Self =
        Self { initial_backoff: Duration::from_secs(1), multiplier: 2.0, max_backoff: Duration::from_secs(5 * 60) };

    /// The wait after failure number `failures`. `seed` adds up to a fifth, so that messages that failed together
    /// do not return together.
    pub(crate) fn backoff(self, failures: u32, seed: u64) -> Duration {
        if self.initial_backoff.is_zero() {
            let later = Self { initial_backoff: Self::BACKOFF.initial_backoff, ..self };
            return if failures > 1 { later.backoff(failures - 1, seed) } else { Duration::ZERO };
        }
        let jitter = 1.0 + (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as f64 / 1024.0 / 5.0;
        let growth = self.multiplier.powf(failures.saturating_sub(1).into());
        let backoff = Duration::try_from_secs_f64(self.initial_backoff.as_secs_f64() * growth * jitter);
        backoff.map_or(self.max_backoff, |backoff| backoff.min(self.max_backoff))
    }
}
