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
    /// Those of them that its filter has yet to examine, as after a restart or a seek. They may not be for it.
    #[serde(default)]
    pub unfiltered: u64,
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
    /// Where its dead letter is in the `.dlq` queue, while it is there.
    pub dead_letter_offset: Option<u64>,
    /// The `message-id` of its dead letter, or of the message that a redrive has made of that.
    pub became: Option<String>,
    /// Why it was given up, removed or skipped.
    pub reason: Option<String>,
    /// 0 if the count is no longer known.
    pub delivery_count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = StandingState)]
pub enum MessageState {
    #[default]
    Waiting,
    /// It waits, and the group or its fairness key is at a `rate_limit` or a `max_in_flight`.
    RateLimited,
    Delayed,
    Blocked,
    Held,
    /// A member has acknowledged it.
    Settled,
    Dead,
    /// Its dead letter has been sent back as a new message.
    Redriven,
    /// It was given up without a dead letter, or its dead letter was discarded.
    Discarded,
    /// A seek has moved the group past it.
    Skipped,
    /// It is a dead letter that waits in this queue for a route or for room.
    Kept,
    /// The group's filter does not match it.
    Filtered,
    /// It was redriven to another group, or was a kept dead letter.
    NotForGroup,
    /// It had left the queue when the group was created.
    BeforeGroup,
    /// It went, as by a purge or by retention, before the group had finished it.
    Removed,
    Cancelled,
    /// The group will not get it, and the broker no longer knows why.
    Unknown,
}
