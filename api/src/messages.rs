//! Messages and dead letters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_model::EventKind;

use super::{MessageInGroup, Protocol, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub offset: u64,
    pub message_id: String,
    pub stored_at: Timestamp,
    /// The routing key.
    pub key: String,
    /// The protocol in whose form it is stored.
    pub protocol: Protocol,
    /// The length of the whole body in bytes.
    pub size: u64,
    pub body: String,
    pub encoding: Encoding,
    pub truncated: bool,
    pub content_type: Option<String>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub headers: Vec<Header>,
    pub ordering_key: Option<String>,
    pub deliver_at: Option<Timestamp>,
    pub dead_letter: Option<DeadLetter>,
    /// Whether it is a dead letter that waits in this queue for a route or for room.
    pub kept: bool,
}

/// How a body is written in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// Why a message is a dead letter, and where it came from.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    pub reason: String,
    /// What the consumer said.
    pub detail: Option<String>,
    pub queue: String,
    pub group: Option<String>,
    pub offset: Option<u64>,
}

/// Part of a queue's messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MessagePage {
    pub items: Vec<Message>,
    /// The `cursor` for the rest. Only a null here ends the list: a page may be short, or even empty.
    pub next: Option<String>,
    /// How many messages the whole list has.
    pub total: u64,
    /// The offset of the next message to be stored. After the last page, give it as `from` to follow the queue.
    pub end: u64,
}

/// One message, and what has become of it in each group.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MessageDetail {
    pub message_id: String,
    /// Null once the queue no longer holds it.
    pub message: Option<Message>,
    /// Whether it is one of the latest messages that were cancelled in time.
    #[serde(default)]
    pub cancelled: bool,
    pub groups: Vec<MessageInGroup>,
    /// What the broker remembers of it, oldest first.
    #[serde(default)]
    pub events: Vec<MessageEvent>,
    /// Whether those are all its events. Older ones are forgotten, and all are at a restart or a change of leader.
    #[serde(default)]
    pub complete: bool,
}

/// One step in a message's story.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MessageEvent {
    pub at: Timestamp,
    #[schema(value_type = String, example = "nacked")]
    pub kind: EventKind,
    /// Null if it concerns the whole queue, or the group has been deleted.
    pub group: Option<String>,
    /// The `client` of the member.
    pub worker: Option<String>,
    pub reason: Option<String>,
    /// The `message-id` of the message that it became, or came from.
    pub other: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    pub body: String,
    /// Text if left out.
    pub encoding: Option<Encoding>,
    /// The routing key.
    pub key: Option<String>,
    pub content_type: Option<String>,
    pub correlation_id: Option<String>,
    /// These carry publisher options too, as user properties do on MQTT.
    pub headers: Option<BTreeMap<String, String>>,
}

/// What a queue has done with a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// For a duplicate, the original's. Null if the queue no longer knows that.
    pub message_id: Option<String>,
    /// Whether it repeats a `dedup-id`, and so was not stored again.
    pub duplicate: bool,
}

/// The messages to cancel.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// The `cancel-id` that they were published with.
    pub cancel_id: String,
}

/// What a cancel has achieved.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Cancellation {
    /// How many messages it has removed.
    pub cancelled: u64,
    /// How many more had started.
    pub too_late: u64,
}

/// Some dead letters. It needs either `offsets` or `all`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// The queue that holds them, if that is not the `.dlq`: one that the dead-letter exchange leads to.
    pub r#in: Option<String>,
    /// Offsets in the dead-letter queue.
    pub offsets: Option<Vec<u64>>,
    pub all: Option<bool>,
    /// For a discard: choose among the dead letters that the queue itself keeps, by their offsets there.
    pub kept: Option<bool>,
    /// Only those that this group failed.
    pub group: Option<String>,
    /// Only those from this offset on.
    pub from: Option<u64>,
    /// Only those below this offset. If left out, those that are there now.
    pub until: Option<u64>,
    /// Stop after looking at this many.
    #[schema(minimum = 1)]
    pub limit: Option<u64>,
}

/// How far a redrive or a discard got.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Progress)]
pub struct DeadLetterProgress {
    pub done: u64,
    /// How many could not go back, and are still dead letters.
    pub skipped: u64,
    /// Why one of those could not.
    pub reason: Option<String>,
    /// The `from` for the rest, or null at the end.
    pub next: Option<u64>,
    /// The `until` for the rest.
    pub until: u64,
}
