//! How much of its memory budget the process uses.
//!
//! The whole heap is measured, so nothing can be left out of the count. Each part of the broker asks for the level, and
//! throttles the clients that use much memory. A client that uses little is served at every level.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::Refusal;

/// This many of anything are allowed even when memory is full, so that ordinary clients are served.
const FEW: usize = 16;

/// Each level begins at the percentage of the budget that is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MemoryLevel {
    Ample = 0,
    /// Fast publishers are throttled, and clients that hold much memory are disconnected.
    Short = 70,
    /// Retained messages stop growing.
    Scarce = 80,
    /// Nothing that would stay in memory is created, so only passing use can reach the next level.
    Full = 90,
    /// New connections are refused until the data in transit has drained.
    Exhausted = 100,
}

/// The size of the heap and of its budget, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUse {
    pub used: u64,
    pub budget: u64,
}

impl MemoryLevel {
    pub fn refuse_from(self, level: Self) -> Result<(), Refusal> {
        if self < level { Ok(()) } else { Err(Refusal::MemoryFull) }
    }

    /// Checks that one more of `what` may be created, given that `count` exist. `level` is asked only if it matters.
    pub fn check_room(
        what: &'static str,
        count: usize,
        limit: usize,
        level: impl FnOnce() -> Self,
    ) -> Result<(), Refusal> {
        match count {
            _ if count >= limit => Err(Refusal::TooMany { what, limit }),
            ..FEW => Ok(()),
            _ => level().refuse_from(Self::Full),
        }
    }

    /// The level at which `percent` of the budget is in use.
    pub fn at(percent: u64) -> Self {
        Self::VARIANTS.iter().copied().rfind(|&level| level as u64 <= percent).unwrap_or(Self::Ample)
    }
}
