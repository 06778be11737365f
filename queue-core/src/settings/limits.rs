//! Limits on how fast a group delivers, and on how much its members hold together.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The limits for a whole group, or for each of its fairness keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryLimits {
    pub rate_limit: Option<Rate>,
    /// How many deliveries may start at once after a quiet time.
    pub burst: u32,
    pub max_in_flight: Option<u32>,
}

impl Default for DeliveryLimits {
    fn default() -> Self {
        Self::NONE
    }
}

impl DeliveryLimits {
    pub const NONE: Self = Self { rate_limit: None, burst: 1, max_in_flight: None };

    pub(crate) fn is_any(&self) -> bool {
        self.rate_limit.is_some() || self.max_in_flight.is_some()
    }
}

/// `count` deliveries in each `period`, evenly spaced. This is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}
