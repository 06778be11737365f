//! How far a subscriber is behind, for operators.

use std::sync::Arc;

use weir_model::Time;

use crate::buffer::SubscriberBuffer;

/// What waits in memory for one connection, and what it has lost for lack of room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriberLag {
    pub messages: u64,
    /// The memory that those messages take.
    pub bytes: u64,
    pub missed: u64,
    /// Since when it has been slow, if it is. A large message makes any subscriber slow for a moment.
    pub slow_since: Option<Time>,
}

/// Reads one connection's [`SubscriberLag`], from any thread.
#[derive(Clone)]
pub struct LagGauge(pub(crate) Arc<SubscriberBuffer>);

impl LagGauge {
    pub fn read(&self) -> SubscriberLag {
        self.0.lag()
    }

    /// Whether the subscriber has become slow or missed a message since the last call. Either wakes it. This takes no
    /// lock.
    pub fn has_worsened(&self) -> bool {
        self.0.has_worsened()
    }
}
