//! How many messages a persistent session has missed.

use serde::{Deserialize, Serialize};

/// Both counts run from the session's start. A disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GapCounts {
    /// The messages that a bound has dropped from its backlog, or that the disk had no room for.
    pub missed: u64,
    /// How many of those its client is known to have been told of.
    pub acknowledged: u64,
}
