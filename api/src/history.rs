//! Rates and backlogs over time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// The time that each point covers.
    pub step_ms: u64,
    /// Oldest first. There is none before the first message, nor for an outage unless nothing was happening.
    pub points: Vec<HistoryPoint>,
}

/// The rates are averages over the step, in messages a second. The other values are the highest in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryPoint {
    /// When the step ends.
    pub at: Timestamp,
    /// Always 0 for a group.
    pub stored: f64,
    pub delivered: f64,
    pub acknowledged: f64,
    pub failed: f64,
    pub dead_lettered: f64,
    /// For a group, its lag and its delayed messages.
    pub messages: u64,
    pub lag: u64,
    pub pending: u64,
    /// How long the oldest message had waited to be settled.
    pub oldest_age_ms: Option<u64>,
}
