//! How much memory one subscriber's waiting messages may take.
//!
//! A subscriber may hold as much as is still free. Each byte that slow subscribers take therefore shrinks the room of
//! them all, the one furthest behind runs out first, and together they never use up what is free. The heap is what is
//! measured, so a message that many subscribers wait for counts once.

use weir_model::MemoryUse;

/// A subscriber with this much waiting is slow: operators are told, and shared subscriptions prefer other members.
pub const BACKLOG_BYTES: usize = 2 << 20;
/// A subscriber always has this much room.
pub(crate) const MIN_ROOM_BYTES: usize = 256 << 10;
const MAX_ROOM_BYTES: usize = 256 << 20;
/// Memory is free for subscribers below this share of the budget, which is well short of the first `MemoryLevel`.
const FREE_BELOW_PERCENT: u64 = 60;
/// The share of the budget that subscribers divide when something else has taken what was free.
const RESERVE_PERCENT: u64 = 5;

/// The room that each subscriber has at one moment, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SubscriberRoom(usize);

impl SubscriberRoom {
    /// The room when `used` bytes of the `budget` are in use, and `holders` subscribers have over [`MIN_ROOM_BYTES`].
    pub(crate) fn within(budget: u64, used: u64, holders: usize) -> Self {
        let free = (budget / 100 * FREE_BELOW_PERCENT).saturating_sub(used);
        let reserve = if used < budget { budget / 100 * RESERVE_PERCENT / holders.max(1) as u64 } else { 0 };
        Self(free.max(reserve).clamp(MIN_ROOM_BYTES as u64, MAX_ROOM_BYTES as u64) as usize)
    }

    /// What a subscriber may hold when its publishers go on without it.
    pub(crate) fn bytes(self) -> usize {
        self.0
    }

    /// What it may hold while they wait for it. Each adds a batch before it waits, and new ones can keep coming.
    pub(crate) fn ceiling_bytes(self) -> usize {
        4 * self.0
    }

    /// From here on a subscriber is behind. The rest of the room lets subscribers of about equal speed drift apart.
    pub(crate) fn behind_bytes(self) -> usize {
        self.0 / 8
    }

    pub(crate) fn slow_bytes(self) -> usize {
        self.behind_bytes().min(BACKLOG_BYTES)
    }
}

/// The room without a memory budget.
impl Default for SubscriberRoom {
    fn default() -> Self {
        Self(MAX_ROOM_BYTES)
    }
}

/// How much a node with this use of memory takes from the leader for one subscriber, ahead of what that has read. It is
/// as much as publishers add before they wait.
pub fn forwarding_window(memory: Option<MemoryUse>) -> usize {
    let room = memory.map(|MemoryUse { used, budget }| SubscriberRoom::within(budget, used, usize::MAX));
    room.unwrap_or_default().behind_bytes().max(MIN_ROOM_BYTES)
}
