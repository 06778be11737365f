//! What a message's notes say about it.

use std::time::Duration;

use super::Message;
use crate::ids::{DedupId, GroupNumber, OrderingId};
use crate::notes::{DeadLetterOrigin, MessageMetadata};
use crate::{DeathRecord, ExchangeRoute, Time};

impl Message {
    /// The exchange that it last came through, if it did not come straight to its queue.
    pub fn route(&self) -> Option<ExchangeRoute<'_>> {
        self.notes().find_map(|note| if let MessageMetadata::Route(route) = note { Some(route) } else { None })
    }

    /// The whole time to live, not [what is left](crate::Delivery::time_left). A dead letter has none, whatever its
    /// properties say.
    pub fn time_to_live(&self) -> Option<Duration> {
        self.notes().find_map(|note| {
            if let MessageMetadata::TimeToLive { ms } = note { Some(Duration::from_millis(ms)) } else { None }
        })
    }

    pub fn label(&self) -> &[u8] {
        self.notes()
            .find_map(|note| if let MessageMetadata::Label(label) = note { Some(label) } else { None })
            .unwrap_or_default()
    }

    /// The message's passes through dead-letter exchanges, latest first.
    pub fn deaths(&self) -> Vec<DeathRecord> {
        let mut deaths = Vec::new();
        for note in self.notes() {
            match (note, deaths.last_mut()) {
                (MessageMetadata::DeathDetail(detail), Some(DeathRecord { detail: rest, .. })) => *rest = detail,
                (MessageMetadata::Death(death), _) => deaths.push(death),
                _ => {}
            }
        }
        deaths
    }

    /// Its `CC` and `BCC` keys.
    pub fn more_keys(&self) -> impl Iterator<Item = &str> {
        self.notes().filter_map(|note| {
            if let MessageMetadata::Cc(key) | MessageMetadata::Bcc(key) = note { Some(key) } else { None }
        })
    }

    /// Whether an exchange has delayed it. That happens to a message only once.
    pub fn was_delayed(&self) -> bool {
        self.notes().any(|note| matches!(note, MessageMetadata::ArrivesWhenDue | MessageMetadata::WasDelayed))
    }

    /// Whether it has been given up on, and moved to a `.dlq` or through a dead-letter exchange.
    pub fn is_dead_letter(&self) -> bool {
        self.notes().any(|note| matches!(note, MessageMetadata::DeadLetterOrigin(_) | MessageMetadata::Death(_)))
    }

    pub fn priority(&self) -> u8 {
        self.notes()
            .find_map(|note| if let MessageMetadata::Priority(priority) = note { Some(priority) } else { None })
            .unwrap_or(0)
    }

    pub fn ordering_key(&self) -> Option<&str> {
        self.notes().find_map(|note| if let MessageMetadata::OrderingKey(key) = note { Some(key) } else { None })
    }

    pub fn ordering_id(&self) -> Option<OrderingId> {
        self.ordering_key().map(|key| OrderingId::new(key, self.tags().fairness_key))
    }

    /// When the delay ends, by the clocks at the time of the publish. The core adjusts it if the system clock is set.
    pub fn not_before(&self) -> Option<Time> {
        self.notes().find_map(|note| if let MessageMetadata::NotBefore(time) = note { Some(time) } else { None })
    }

    /// When its time to live starts, if it was stored at `stored`.
    pub fn arrival(&self, stored: Time) -> Time {
        self.arrives_when_due().then(|| self.not_before()).flatten().map_or(stored, |due| due.max(stored))
    }

    pub fn arrives_when_due(&self) -> bool {
        self.notes().any(|note| note == MessageMetadata::ArrivesWhenDue)
    }

    pub fn dedup_id(&self) -> Option<DedupId> {
        self.notes().find_map(|note| if let MessageMetadata::DedupId(id) = note { Some(id) } else { None })
    }

    pub fn only_for(&self) -> Option<GroupNumber> {
        self.notes().find_map(|note| if let MessageMetadata::OnlyFor(group) = note { Some(group) } else { None })
    }

    pub fn dead_letter(&self) -> Option<DeadLetterOrigin> {
        self.notes()
            .find_map(|note| if let MessageMetadata::DeadLetterOrigin(letter) = note { Some(letter) } else { None })
    }
}
