//! The mapping between a message's MQTT properties and what a handler sees.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use rumqttc::v5::mqttbytes::v5::{Publish, PublishProperties};
use tokio_util::sync::CancellationToken;

pub(crate) const MESSAGE_ID: &str = "message-id";
pub(crate) const MESSAGE_TYPE: &str = "message-type";
pub(crate) const TIMESTAMP: &str = "timestamp";
pub(crate) const STREAM_OFFSET: &str = "x-stream-offset";
pub(crate) const STREAM_TIMESTAMP: &str = "x-stream-timestamp";

/// The properties that a queue adds to a delivery. A publisher's property of the same name gets the prefix `original-`.
const ADDED: [&str; 9] =
    [MESSAGE_ID, "group-id", "queue", "offset", "key", "delivery-count", "receipt", STREAM_OFFSET, STREAM_TIMESTAMP];

pub(crate) type UserProperties = Vec<(String, String)>;

pub(crate) fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> UserProperties {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(crate) fn find<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
}

/// Whether a property is a publish option that the broker interprets.
pub(crate) fn is_option(name: &str) -> bool {
    const OPTIONS: [&str; 6] = ["ordering-key", "fairness-key", "delay", "deliver-at", "dedup-id", "cancel-id"];
    OPTIONS.contains(&name.strip_prefix("x-").unwrap_or(name))
}

/// Rounds up, so that no delay ends early.
pub(crate) fn millis(duration: Duration) -> String {
    duration.as_nanos().div_ceil(1_000_000).to_string()
}

pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn parse_time(unix_ms: &str) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms.parse().ok()?))
}

/// A decoded message from a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message<T> {
    /// The decoded payload.
    pub body: T,
    /// The id that the publisher gave, or else the queue and offset, such as `orders:42`.
    pub id: String,
    /// The correlation id, if the publisher gave one.
    pub correlation_id: Option<String>,
    /// The queue's name, followed by `/` and the key if the message has one.
    pub topic: String,
    /// When the message was published, if the publisher set a timestamp. This crate always sets one.
    pub timestamp: Option<SystemTime>,
    /// The publisher's headers. A dead letter also has `dead-letter-…` headers.
    pub headers: BTreeMap<String, String>,
    /// The number of this attempt within this process, starting at 1.
    pub attempt: u32,
    /// How often the broker has delivered the message to the group, including this delivery.
    pub delivery_count: u32,
    /// Cancelled when a stop's deadline passes. Pass it to work that outlives the handler's future.
    pub cancellation: CancellationToken,
}

impl<T> Message<T> {
    /// Creates a message with only a body, for testing a consumer without a broker.
    pub fn new(body: T) -> Self {
        Self {
            body,
            id: String::new(),
            correlation_id: None,
            topic: String::new(),
            timestamp: None,
            headers: BTreeMap::new(),
            attempt: 1,
            delivery_count: 1,
            cancellation: CancellationToken::new(),
        }
    }

    pub(crate) fn with_body<U>(self, body: U) -> Message<U> {
        let Self { id, correlation_id, topic, timestamp, headers, attempt, delivery_count, cancellation, .. } = self;
        Message { body, id, correlation_id, topic, timestamp, headers, attempt, delivery_count, cancellation }
    }
}

/// A PUBLISH from the broker.
#[derive(Clone, Debug)]
pub(crate) struct ReceivedPublish {
    pub topic: String,
    pub payload: Bytes,
    pub properties: PublishProperties,
}

impl From<Publish> for ReceivedPublish {
    fn from(publish: Publish) -> Self {
        let topic = String::from_utf8_lossy(&publish.topic).into_owned();
        Self { topic, payload: publish.payload, properties: publish.properties.unwrap_or_default() }
    }
}

impl ReceivedPublish {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        find(&self.properties.user_properties, name)
    }

    pub(crate) fn correlation_id(&self) -> Option<String> {
        self.properties.correlation_data.as_ref().map(|id| String::from_utf8_lossy(id).into())
    }

    /// The user properties under the names that the publisher gave them, without its options.
    pub(crate) fn as_published(&self) -> impl Iterator<Item = (String, String)> {
        let own =
            self.properties.user_properties.iter().filter(|(name, _)| !ADDED.contains(&&**name) && !is_option(name));
        own.map(|(name, value)| {
            let name = name.strip_prefix("original-").filter(|name| ADDED.contains(name)).unwrap_or(name);
            (name.to_owned(), value.clone())
        })
    }

    pub(crate) fn message(&self) -> Message<Bytes> {
        let mut headers: BTreeMap<_, _> = self.as_published().collect();
        let added = |name| self.get(name).unwrap_or_default();
        let timestamp = headers.get(TIMESTAMP).and_then(|text| parse_time(text));
        headers.retain(|name, _| name != MESSAGE_TYPE && (name != TIMESTAMP || timestamp.is_none()));
        Message {
            id: headers.remove(MESSAGE_ID).unwrap_or_else(|| added(MESSAGE_ID).to_owned()),
            correlation_id: self.correlation_id(),
            topic: self.get("key").map_or_else(|| added("queue").to_owned(), |key| [added("queue"), key].join("/")),
            timestamp,
            headers,
            delivery_count: added("delivery-count").parse().unwrap_or(1),
            ..Message::new(self.payload.clone())
        }
    }
}
