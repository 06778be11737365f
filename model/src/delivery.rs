//! A message on its way to one consumer, and the outcomes with which the consumer can settle it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::option_names::OptionNames;
use crate::{Message, Mode, Offset, QueueName, Refusal, Time, UnixTime, Value, publish_options};

/// What a publisher's property is prefixed with when the broker needs its name.
pub const ORIGINAL_PREFIX: &str = "original-";

const GROUP_PROPERTIES: [&str; 7] = ["message-id", "group-id", "queue", "offset", "key", "delivery-count", "receipt"];
const STREAM_PROPERTIES: [&str; 2] = ["x-stream-offset", "x-stream-timestamp"];
const DEAD_LETTER_PROPERTIES: [&str; 5] =
    ["dead-letter-reason", "dead-letter-detail", "dead-letter-queue", "dead-letter-group", "dead-letter-offset"];

/// Identifies one delivery of a message, even across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeliveryReceipt(pub u64);

/// All that a protocol needs to keep in order to settle a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AckToken {
    pub offset: Offset,
    pub receipt: DeliveryReceipt,
}

/// How a consumer settles a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    /// The delivery failed, and the message is to be delivered again.
    Nack,
    /// A nack that AMQP 1.0's own delivery count leaves out: `released`, or `modified` without `delivery-failed`.
    Release,
    /// A nack that names its own delay, in place of the queue's backoff.
    Postpone(Duration),
    /// Dead-letter the message, with the client's reason if it gave one.
    Reject(Option<String>),
    /// Hands the message back for this long, as if it had not been delivered.
    Defer(Duration),
}

impl Outcome {
    /// A nack with the `delay` among `properties`, if there is one.
    pub fn postponed<'a>(properties: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Option<Self>, Refusal> {
        let mut names = OptionNames::new(&["delay"]);
        let option = properties.into_iter().find_map(|property| names.recognise(property));
        names.check_spelling()?;
        option.map(|option| publish_options::delay(option).map(Self::Postpone)).transpose()
    }
}

/// What all deliveries to one consumer have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryOrigin {
    pub queue: QueueName,
    pub group_id: String,
    /// A plain consumer gets messages as they were published.
    pub plain: bool,
    pub mode: Mode,
    pub quorum: bool,
}

impl DeliveryOrigin {
    fn stream_properties(&self) -> &'static [&'static str] {
        match self.mode {
            Mode::Classic => &[],
            Mode::Stream if self.plain => &STREAM_PROPERTIES[..1],
            Mode::Stream => &STREAM_PROPERTIES,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub origin: Arc<DeliveryOrigin>,
    pub ack_token: AckToken,
    pub message: Message,
    pub stored_at: Time,
    /// When its time to live began, by the clock of the node that its consumer is connected to.
    pub arrived_at: Time,
    pub timestamp: UnixTime,
    pub count: u32,
    pub released: u32,
    pub priority: u8,
    pub stolen: bool,
    pub marked: bool,
}

impl Delivery {
    pub fn message(&self) -> &Message {
        &self.message
    }

    pub fn ack_token(&self) -> AckToken {
        self.ack_token
    }

    pub fn queue(&self) -> &QueueName {
        &self.origin.queue
    }

    pub fn offset(&self) -> Offset {
        self.ack_token.offset
    }

    pub fn stored_at(&self) -> Time {
        self.stored_at
    }

    /// What is left of the message's own time to live.
    pub fn time_left(&self, now: Time) -> Option<Duration> {
        self.message.time_to_live().map(|ttl| ttl.saturating_sub(now.since(self.arrived_at)))
    }

    /// The `delivery-count` property, from 1.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Earlier deliveries other than those [released](Outcome::Release), which is what AMQP 1.0's header counts.
    pub fn earlier_attempts(&self) -> u32 {
        self.count.saturating_sub(1).saturating_sub(self.released)
    }

    /// Whether a consumer marked an earlier delivery of this message as half done, as MQTT's PUBREC does.
    pub fn is_marked(&self) -> bool {
        self.marked
    }

    /// Whether some member may have seen the message before.
    pub fn is_redelivery(&self) -> bool {
        self.count > 1 || self.stolen
    }

    /// Calls `read` with `<queue>:<offset>`, unless the consumer is plain. AMQP's own `message-id` field takes it
    /// where the publisher left that empty.
    pub fn with_message_id<T>(&self, read: impl FnOnce(Option<&str>) -> T) -> T {
        if self.origin.plain {
            return read(None);
        }
        read(Some(&self.queue().message_id(self.offset())))
    }

    /// Whether the broker adds anything. If not, the message goes out as it came in.
    pub fn adds_properties(&self) -> bool {
        !self.origin.plain || self.origin.mode == Mode::Stream || self.message.dead_letter().is_some()
    }

    /// Whether the publisher's property `name` must be passed on behind [`ORIGINAL_PREFIX`].
    pub fn reserves(&self, name: &str) -> bool {
        (!self.origin.plain && GROUP_PROPERTIES.contains(&name))
            || self.origin.stream_properties().contains(&name)
            || (DEAD_LETTER_PROPERTIES.contains(&name) && self.message.dead_letter().is_some())
    }

    /// Calls `add` with each property that the broker adds. Values are [`Value::Text`] or [`Value::Integer`].
    pub fn added_properties(&self, mut add: impl FnMut(&'static str, Value<'_>)) {
        self.with_message_id(|id| {
            let Some(id) = id else { return };
            let [message_id, group_id, queue, offset, key, delivery_count, receipt] = GROUP_PROPERTIES;
            add(message_id, Value::Text(id));
            add(group_id, Value::Text(&self.origin.group_id));
            add(queue, Value::Text(self.queue().as_str()));
            add(offset, Value::Integer(self.offset().0 as i64));
            if !self.message.key().is_empty() {
                add(key, Value::Text(self.message.key()));
            }
            add(delivery_count, Value::Integer(self.count.into()));
            add(receipt, Value::Text(itoa::Buffer::new().format(self.ack_token.receipt.0)));
        });
        for (name, number) in self.origin.stream_properties().iter().zip([self.offset().0, self.timestamp.as_ms()]) {
            add(name, Value::Integer(number as i64));
        }
        if let Some(letter) = self.message.dead_letter() {
            let [reason, detail, queue, group, offset] = DEAD_LETTER_PROPERTIES;
            add(reason, Value::Text(letter.cause.reason()));
            if let Some(text) = letter.cause.detail() {
                add(detail, Value::Text(text));
            }
            add(queue, Value::Text(letter.queue.as_str()));
            add(group, Value::Text(&letter.group));
            add(offset, Value::Integer(letter.offset.0 as i64));
        }
    }
}
