//! What can happen to a message in its queue.

use serde::{Deserialize, Serialize};

/// One step in a message's story.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    Stored,
    /// The message is a dead letter that an operator has sent back.
    RedrivenFrom,
    Delivered,
    Acknowledged,
    Nacked,
    Deferred,
    Rejected,
    /// Its lease ran out.
    TimedOut,
    /// An idle member took it from a silent one.
    Stolen,
    /// Its member lost its connection.
    WorkerLost,
    /// Its member left in good order, or never saw it.
    Returned,
    DeadLettered,
    /// It became a dead letter that waits in its queue for a route or for room.
    Kept,
    /// A group gave it up and had no dead-letter queue, or an operator discarded it as a dead letter.
    Discarded,
    /// An operator sent its dead letter back.
    Redriven,
    /// A seek moved a group past it.
    Skipped,
    /// A seek moved a group back to it.
    Rewound,
    /// A new group's filter passed over it.
    Filtered,
    Cancelled,
    /// It was purged, or a limit dropped it.
    Removed,
}

impl EventKind {
    /// Whether every message that is worked on without trouble has such an event.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Stored | Self::Delivered | Self::Acknowledged)
    }
}
