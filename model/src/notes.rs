//! What the broker knows about a message besides its content.

use serde::{Deserialize, Serialize};

use crate::address::{PublishAction, PublishTarget};
use crate::deaths::{DeathDetail, DeathRecord};
use crate::ids::{DedupId, GroupNumber};
use crate::{Offset, QueueName, Time, UnixTime};

/// Stored with the message, one after another: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageMetadata<'a> {
    DeadLetterOrigin(DeadLetterOrigin),
    #[serde(borrow)]
    Route(ExchangeRoute<'a>),
    TimeToLive {
        ms: u64,
    },
    Priority(u8),
    Label(&'a [u8]),
    Death(DeathRecord),
    OrderingKey(&'a str),
    NotBefore(Time),
    DedupId(DedupId),
    /// The message was redriven to this group, and no other sees it.
    OnlyFor(GroupNumber),
    /// An exchange set the delay, so the message counts as arriving in the queue when the delay ends.
    ArrivesWhenDue,
    /// Belongs to the death in the previous note.
    DeathDetail(DeathDetail),
    /// A further routing key.
    Cc(&'a str),
    /// A further routing key that consumers are not shown.
    Bcc(&'a str),
    /// An exchange delayed it before it became a dead letter.
    WasDelayed,
    /// A queue that already has this dead letter. The letter is kept for its other receivers.
    TakenBy(&'a str),
    /// The message is due at a time of the system clock, but not before `delay_ends`. `NotBefore` holds what that came
    /// to at the time of the publish.
    DeliverAt {
        at: UnixTime,
        delay_ends: Time,
    },
}

impl MessageMetadata<'_> {
    /// The two notes that store a death.
    pub fn of_death(mut death: DeathRecord) -> [Self; 2] {
        let detail = std::mem::take(&mut death.detail);
        [Self::Death(death), Self::DeathDetail(detail)]
    }

    pub(crate) fn put(&self, notes: &mut Vec<u8>) {
        // Most messages have a few short notes, which then take one allocation.
        notes.reserve(32);
        postcard::to_io(self, notes).expect("notes are plain data");
    }

    /// Whether the note is a publisher's option for the original queue, which a dead letter does not inherit.
    pub fn is_request(&self) -> bool {
        matches!(
            self,
            Self::TimeToLive { .. }
                | Self::OrderingKey(_)
                | Self::NotBefore(_)
                | Self::DeliverAt { .. }
                | Self::DedupId(_)
                | Self::OnlyFor(_)
                | Self::ArrivesWhenDue
        )
    }
}

/// The exchange that a message came through, and its routing key there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeRoute<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
}

/// The exchange whose routing keys stand for MQTT topics.
pub const TOPIC_EXCHANGE: &str = "amq.topic";

impl ExchangeRoute<'_> {
    /// The routing key for an MQTT topic. Slashes and dots change places, so each level is one word and no two topics
    /// share a key: `spBv1.0/plant` is `spBv1/0.plant`.
    pub fn routing_key_of(topic: &str) -> String {
        topic.chars().map(swap_separators).collect()
    }

    /// The MQTT topic for a routing key, which undoes [`routing_key_of`](Self::routing_key_of). What a topic cannot
    /// hold is percent-encoded.
    pub fn topic_of(routing_key: &str) -> String {
        encode_key(routing_key, |character, topic| topic.push(swap_separators(character)))
    }

    /// The key that filters see: dots become levels, and what a key cannot hold is percent-encoded.
    /// The default exchange's routing key is an address, which has its own key, and `amq.topic`'s is a topic.
    pub fn key(&self) -> String {
        if self.exchange.is_empty() {
            return match PublishTarget::parse(self.routing_key) {
                Ok(PublishTarget { action: PublishAction::Store(key), .. }) => key.to_owned(),
                _ => String::new(),
            };
        }
        if self.exchange == TOPIC_EXCHANGE {
            return Self::topic_of(self.routing_key);
        }
        encode_key(self.routing_key, |character, key| match character {
            '.' => key.push('/'),
            '%' => key.push_str("%25"),
            other => key.push(other),
        })
    }
}

fn swap_separators(character: char) -> char {
    match character {
        '.' => '/',
        '/' => '.',
        other => other,
    }
}

/// Percent-encodes what no key or topic can hold, and has `put` write each other character.
fn encode_key(routing_key: &str, put: impl Fn(char, &mut String)) -> String {
    let mut key = String::with_capacity(routing_key.len());
    for character in routing_key.chars() {
        match character {
            '+' => key.push_str("%2B"),
            '#' => key.push_str("%23"),
            '\0' => key.push_str("%00"),
            other => put(other, &mut key),
        }
    }
    key
}

/// Where a group's dead letter came from, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterOrigin {
    pub queue: QueueName,
    pub group: String,
    pub offset: Offset,
    pub cause: DeadLetterReason,
    /// A redrive restores this key.
    pub ordering_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterReason {
    /// With the client's reason, if it gave one.
    Rejected(Option<String>),
    MaxDeliveries,
    /// As `MaxDeliveries`, with the last reason that a nack gave.
    MaxDeliveriesAfter(String),
}

impl DeadLetterReason {
    /// The `dead-letter-reason` property.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Rejected(_) => "rejected",
            Self::MaxDeliveries | Self::MaxDeliveriesAfter(_) => "max-deliveries",
        }
    }

    /// The `dead-letter-detail` property.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Rejected(reason) => reason.as_deref(),
            Self::MaxDeliveriesAfter(reason) => Some(reason),
            Self::MaxDeliveries => None,
        }
    }
}
