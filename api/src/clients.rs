//! Connections, MQTT sessions, exchanges and bindings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Mqtt,
    Amqp091,
    Amqp10,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mqtt => "mqtt",
            Self::Amqp091 => "amqp091",
            Self::Amqp10 => "amqp10",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    pub id: u64,
    pub protocol: Protocol,
    /// The name under which it is a member of groups. Empty until its handshake is done.
    pub client: String,
    /// Null for an anonymous client, and until its handshake is done.
    pub user: Option<String>,
    pub peer: String,
    /// Empty until its handshake is done.
    pub vhost: String,
    pub connected_at: Timestamp,
    /// The messages on ordinary MQTT topics that wait for it in memory. A persistent session's backlog is not included.
    pub lag_messages: u64,
    /// The memory that those messages take.
    pub lag_bytes: u64,
    /// The messages that it has lost since it connected, because it was too far behind.
    pub missed: u64,
    /// Null unless it is a slow subscriber. A large message makes any subscriber slow for a moment.
    pub slow_since: Option<Timestamp>,
}

/// An MQTT session that outlives its connections.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub client_id: String,
    pub connected: bool,
    /// When its client disconnected. Null while it is connected.
    pub left_at: Option<Timestamp>,
    /// Null while it is connected, or if it never expires.
    pub expires_at: Option<Timestamp>,
    /// Topic filters.
    pub subscriptions: Vec<String>,
    /// The messages that are kept for it.
    pub backlog: u64,
    /// The size of those messages.
    pub backlog_bytes: u64,
    /// The messages that it has lost to a bound on its backlog or to a full disk, since it began.
    pub missed: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DeletedSessions {
    pub sessions: u64,
    /// The messages that were kept for them.
    pub messages: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Exchange {
    pub name: String,
    #[schema(example = "topic")]
    pub r#type: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    /// Its own alternate exchange, or else that of a policy.
    pub alternate: Option<String>,
    /// How many bindings it is the source of.
    pub bindings: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewExchange {
    #[schema(example = "events")]
    pub name: String,
    /// `direct`, `fanout`, `topic`, `headers` or `x-consistent-hash`. Direct if left out.
    pub r#type: Option<String>,
    /// The header that a consistent-hash exchange goes by, in place of the routing key.
    pub hash_header: Option<String>,
    pub auto_delete: Option<bool>,
    pub internal: Option<bool>,
    /// Whether a publish to it may have an `x-delay`.
    pub delayed: Option<bool>,
    /// The exchange that takes what no binding matches.
    pub alternate: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBinding {
    pub source: String,
    pub destination: String,
    /// A queue if left out.
    pub destination_type: Option<DestinationType>,
    pub routing_key: Option<String>,
    /// What a headers exchange matches.
    pub arguments: Option<BTreeMap<String, Value>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Binding {
    pub id: String,
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    pub routing_key: String,
    pub arguments: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DestinationType {
    Queue,
    Exchange,
}
