//! Ordinary MQTT topics.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Encoding, Header, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicMessage {
    pub topic: String,
    pub published_at: Timestamp,
    pub qos: u8,
    pub retain: bool,
    /// The length of the whole body in bytes.
    pub size: u64,
    pub body: String,
    pub encoding: Encoding,
    pub truncated: bool,
    pub content_type: Option<String>,
    pub headers: Vec<Header>,
    /// In a live view, its number among the messages that have matched.
    pub number: Option<u64>,
}

/// What has lately been published under a filter.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiveTopics {
    /// When the broker began to watch the filter.
    pub since: Timestamp,
    /// How many messages have matched since then.
    pub matched: u64,
    /// Up to 100 of the latest, newest first.
    pub items: Vec<TopicMessage>,
}

/// Part of the retained messages that match a filter.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RetainedPage {
    pub items: Vec<TopicMessage>,
    /// The `cursor` for the rest.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTopicMessage {
    #[schema(example = "sensors/7/heat")]
    pub topic: String,
    pub body: String,
    /// Text if left out.
    pub encoding: Option<Encoding>,
    /// Whether the topic keeps it for later subscribers.
    pub retain: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicPublished {
    /// False if no subscriber or queue has got it, and it is not retained.
    pub routed: bool,
}
