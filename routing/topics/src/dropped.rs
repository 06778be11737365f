//! Why a subscriber does not get a message, and the counts of that.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::Counter;
use serde::{Deserialize, Serialize};

const METRIC: &str = "weir_topic_messages_dropped_total";

/// The `reason` of `weir_topic_messages_dropped_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DropReason {
    /// The subscriber read too slowly or not at all, and ran out of room.
    Stalled,
    /// It is over the subscriber's Maximum Packet Size.
    TooLarge,
    /// The subscriber's user may not see the topic.
    Denied,
    /// The subscriber answered with a failure code.
    Declined,
    /// Its time to live ran out, on its way or while it was retained.
    Expired,
    /// It was kept only in memory, and the subscriber was away, or left before it had taken the message.
    Disconnected,
    /// It was in the backlog of a persistent session that has ended.
    SessionEnded,
    /// It is a retained message or a retained will, and newer news on its topic has gone ahead.
    Superseded,
    /// It has come back over a bridge, or was about to cross one again.
    Looped,
    /// It is a will, and too many others wait for the disk.
    TooManyWills,
}

impl DropReason {
    const COUNT: usize = Self::TooManyWills as usize + 1;

    fn label(self) -> &'static str {
        match self {
            Self::Stalled => "stalled",
            Self::TooLarge => "too-large",
            Self::Denied => "denied",
            Self::Declined => "declined",
            Self::Expired => "expired",
            Self::Disconnected => "disconnected",
            Self::SessionEnded => "session-ended",
            Self::Superseded => "superseded",
            Self::Looped => "looped",
            Self::TooManyWills => "too-many-wills",
        }
    }
}

pub(crate) struct DropCounters {
    totals: [AtomicU64; DropReason::COUNT],
    /// Each is looked up once, since some reasons apply to every message on a topic.
    counters: [OnceLock<Counter>; DropReason::COUNT],
}

impl DropCounters {
    pub(crate) fn new() -> Self {
        metrics::describe_counter!(METRIC, "Messages that a topic's subscriber missed, by reason.");
        Self { totals: Default::default(), counters: Default::default() }
    }

    #[inline]
    pub(crate) fn count(&self, reason: DropReason, messages: usize) {
        if messages > 0 {
            self.totals[reason as usize].fetch_add(messages as u64, Ordering::Relaxed);
            let register = || metrics::counter!(METRIC, "reason" => reason.label());
            self.counters[reason as usize].get_or_init(register).increment(messages as u64);
        }
    }

    pub(crate) fn total(&self, reason: DropReason) -> u64 {
        self.totals[reason as usize].load(Ordering::Relaxed)
    }
}
