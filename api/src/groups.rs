//! Consumer groups, and where they stand.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Mode, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub queue: String,
    /// The name, then `@` and the filter if it has one.
    pub id: String,
    pub name: String,
    pub filter: Option<String>,
    pub mode: Mode,
    /// False for consumers that asked for no group.
    pub named: bool,
    pub paused: bool,
    pub members: u64,
    /// The messages that are due and not settled, pending ones included.
    pub lag: u64,
    pub pending: u64,
    pub delayed: u64,
    pub oldest_waiting_age_ms: Option<u64>,
    pub committed_offset: Option<u64>,
    pub totals: GroupTotals,
}

/// Counts since the broker started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct GroupTotals {
    pub delivered: u64,
    pub redelivered: u64,
    pub acknowledged: u64,
    pub failed: u64,
    pub stolen: u64,
    pub dead_lettered: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    #[schema(example = "workers")]
    pub name: String,
    /// A pattern of routing keys, such as `eu/#`.
    pub filter: Option<String>,
    /// The queue's type if left out.
    pub mode: Option<Mode>,
    /// A position, as for a seek. If left out, the group starts where a consumer's would.
    pub start: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    /// `first`, `last`, `next`, an offset, an RFC 3339 time, `timestamp=<ms>`, or an age such as `1h`.
    #[schema(example = "first")]
    pub to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Member)]
pub struct GroupMember {
    /// The `client` of its connection.
    pub client: String,
    pub prefetch: Option<u64>,
    pub pending: u64,
    /// False while it stands by for another member.
    pub active: bool,
}

/// A delivery that is not settled.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Pending)]
pub struct PendingDelivery {
    pub offset: u64,
    pub message_id: String,
    pub holder: String,
    pub age_ms: u64,
    pub expires_in_ms: Option<u64>,
    pub delivery_count: u32,
    pub failures: u32,
}

/// What has become of one message in one group.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Standing)]
pub struct MessageInGroup {
    pub group: String,
    pub state: MessageState,
    pub holder: Option<String>,
    /// When its delay or its lease ends.
    pub until_at: Option<Timestamp>,
    /// The offset of the earlier message with the same ordering key.
    pub blocked_by: Option<u64>,
    pub dead_letter_offset: Option<u64>,
    pub delivery_count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = StandingState)]
pub enum MessageState {
    #[default]
    Waiting,
    /// It waits, and the group or its fairness key is at a `rate_limit` or a `max_in_flight`.
    #[serde(rename = "rate-limited")]
    RateLimited,
    Delayed,
    Blocked,
    Held,
    Settled,
    Dead,
    /// It is a dead letter that waits in this queue for a route or for room.
    Kept,
    /// It is not for this group.
    Filtered,
    /// It went, as by a purge or by retention, before the group had it.
    Removed,
    Cancelled,
}
