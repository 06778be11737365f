//! The reports that describe queues, groups and members at one moment.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Mode, Offset, QueueArguments, QueueName, QueueType, Refusal, Time};

use crate::settings::{PlainConsumerSettings, QueueOverrides, QueueSettings, SettingSource};
use crate::storage::Lsn;

#[derive(Clone, Debug)]
pub struct QueueReport {
    /// Tells it from an earlier queue of the same name.
    pub number: u64,
    pub name: QueueName,
    pub mode: Mode,
    pub durable: bool,
    pub exclusive: bool,
    pub messages: u64,
    pub bytes: u64,
    /// The part of `bytes` that is bodies.
    pub body_bytes: u64,
    pub delayed: u64,
    /// Those of its messages that are dead letters, and wait here for a route or for room.
    pub kept_dead_letters: u64,
    pub oldest: Option<OldestMessage>,
    /// Whether that message will expire, and then go to a dead-letter exchange.
    pub forwards_oldest_on_expiry: bool,
    pub next_offset: Offset,
    /// Private cursors count here, though they are not among the groups.
    pub consumers: u64,
    /// These include the counts of groups that have been deleted.
    pub totals: MessageTotals,
    /// What the last whole [`RATE_WINDOW`](super::RATE_WINDOW) has added to them.
    pub recent: MessageTotals,
    /// Sorted by id.
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug)]
pub struct GroupReport {
    /// Tells it from an earlier group of the same queue and id.
    pub number: u64,
    /// `workers`, or `workers@eu/#`.
    pub id: String,
    pub name: String,
    pub filter: Option<String>,
    pub mode: Mode,
    pub named: bool,
    pub paused: bool,
    pub members: u64,
    /// The messages that are due and not settled, pending ones included.
    pub lag: u64,
    /// Those of them that the group's filter has yet to examine, as after a restart or a seek.
    pub unfiltered: u64,
    /// The first of the messages that count as lag.
    pub oldest: Option<OldestMessage>,
    pub pending: u64,
    /// The messages that it owes and whose delay is not over.
    pub delayed: u64,
    /// Where a stream group resumes.
    pub committed: Option<Offset>,
    pub totals: MessageTotals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OldestMessage {
    pub offset: Offset,
    /// When it was stored, or its delay ended. Unknown if it cannot be read.
    pub since: Option<Time>,
}

macro_rules! totals {
    ($($name:ident)*) => {
        /// Counts since the broker started. A group has no `stored` or `dropped`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct MessageTotals {
            $(pub $name: u64,)*
        }

        impl AddAssign for MessageTotals {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)*
            }
        }

        impl MessageTotals {
            pub fn since(self, earlier: Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }
    };
}

totals!(stored dropped delivered redelivered acknowledged failed stolen dead_lettered);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettingsReport {
    pub in_effect: QueueSettings,
    pub for_plain_consumers: PlainConsumerSettings,
    /// What each source sets, in rising order of precedence.
    pub sources: Vec<(SettingSource, QueueOverrides)>,
    pub arguments: Option<QueueArguments>,
    pub queue_type: QueueType,
}

impl SettingsReport {
    /// The names of the policies that apply, the highest first.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().rev().filter_map(|(source, _)| match source {
            SettingSource::Policy { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn set_by(&self, source: &SettingSource) -> QueueOverrides {
        self.sources.iter().find(|(it, _)| it == source).map(|(_, overrides)| overrides.clone()).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct MemberReport {
    pub client: String,
    /// None if deliveries are settled as they are sent.
    pub prefetch: Option<u64>,
    pub pending: u64,
    /// False if it is cancelled, or stands by for a single active consumer.
    pub active: bool,
}

/// A member as its own connection knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerReport {
    pub queue: QueueName,
    /// False while it stands by for a single active consumer.
    pub is_active: bool,
    pub unsettled: usize,
    pub acknowledges: bool,
    pub exclusive: bool,
    /// The limit that its client has asked for.
    pub prefetch: Option<u16>,
    pub priority: i64,
    pub ack_timeout: Option<Duration>,
}

/// A delivery that is not settled.
#[derive(Clone, Debug)]
pub struct PendingReport {
    pub offset: Offset,
    pub holder: String,
    pub sent: Time,
    pub expires: Option<Time>,
    pub deliveries: u32,
    pub failures: u32,
}

/// Where one message stands in one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageStatus {
    Waiting,
    /// It waits, and the group or its fairness key is at a `rate_limit` or a `max_in_flight`.
    RateLimited,
    /// Delayed by its publisher, or by a backoff.
    Delayed {
        until: Time,
    },
    /// Blocked by an earlier message with the same ordering key.
    Blocked {
        by: Offset,
    },
    Held {
        by: String,
        until: Option<Time>,
    },
    /// A member has acknowledged it.
    Settled,
    /// Dead-lettered, with its offset in `<name>.dlq` if it is there now.
    Dead {
        letter: Option<Offset>,
    },
    /// It is a dead letter that waits in this queue for a route or for room, and is for no group.
    Kept,
    /// Its dead letter has been sent back as a new message.
    Redriven,
    /// The group gave it up and no dead letter was stored, or an operator has discarded that.
    Discarded,
    /// A seek has moved the group past it.
    Skipped,
    /// The group's filter does not match it.
    Filtered,
    /// It was redriven to another group, or is a dead letter that the queue kept.
    NotForGroup,
    /// It had left the queue when the group was created.
    BeforeGroup,
    /// It was purged or dropped before the group had finished it.
    Removed,
    Cancelled,
    /// The group will not get it, and nothing says why any more.
    Unknown,
}

/// A queue as its `default` group sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredQueue {
    /// The messages that are waiting, and not in flight.
    pub messages: u64,
    pub consumers: u64,
    pub lsn: Lsn,
}

/// How full a queue would be after a publish.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueFill {
    pub bytes: u64,
    /// The largest fraction of any limit that would be used. Above 1, the queue refuses or drops its oldest messages.
    pub fullness: f64,
    pub refusal: Option<Refusal>,
}
