//! A client id that changes connections.
//!
//! A client that closes one connection and opens the next can be heard on the new one first. So the newcomer waits
//! while the old one is read to its end, or its last publishes would be lost and its DISCONNECT not withdraw its will.

use std::task::Waker;
use std::time::Duration;

use weir_model::Time;

/// An old connection that stays silent for this long counts as drained.
const QUIET_TIME: Duration = Duration::from_millis(20);
/// The longest that a newcomer waits.
pub(crate) const MAX_TAKEOVER_WAIT: Duration = Duration::from_secs(1);

/// A connection's request for its client id.
#[derive(Clone)]
pub(crate) struct ClientIdRequest {
    /// Tells it from the id's other connections. The highest wins.
    pub serial: u64,
    pub made_at: Time,
    pub waker: Waker,
}

impl ClientIdRequest {
    /// When it takes the id, whatever the old connection is doing.
    pub(crate) fn due_at(&self) -> Time {
        self.made_at + MAX_TAKEOVER_WAIT
    }

    /// When the old connection gives way, unless more arrives on it.
    pub(crate) fn granted_at(&self, last_heard: Time) -> Time {
        self.made_at.max(last_heard) + QUIET_TIME
    }
}
