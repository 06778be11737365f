//! How far a subscriber is behind, for operators.

use weir_model::Time;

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
