//! Importing a RabbitMQ installation.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Change, QueueDrop};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportRequest {
    /// The text of a definitions file.
    pub definitions: String,
    /// The virtual host for an export of one. It is added if it is missing.
    pub vhost: Option<String>,
    /// Leave the users for a later request.
    pub without_users: Option<bool>,
    /// Only say what would change.
    pub dry_run: Option<bool>,
    /// Go ahead even if messages are dropped.
    pub confirm: Option<bool>,
    /// Go ahead even if no administrator is left.
    pub force: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportResult {
    pub changes: Vec<Change>,
    /// The messages that the changes drop from queues that exist.
    pub drops: Vec<QueueDrop>,
    /// What the file has and Weir has not taken.
    pub left_out: Vec<Omission>,
    /// The file's queues that Weir has, whether it had them before or not.
    pub queues: Vec<ImportedQueue>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Omission {
    pub object: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportedQueue {
    pub vhost: String,
    pub name: String,
    pub is_stream: bool,
    pub auto_delete: bool,
    /// RabbitMQ counts the deliveries of its messages, and drops a message at its delivery limit.
    pub is_quorum: bool,
    /// That limit may be 0.
    pub may_not_redeliver: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportedMessages {
    pub messages: Vec<ImportedMessage>,
}

/// A message as AMQP 0.9.1 has delivered it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportedMessage {
    /// This and the routing key are only shown to consumers.
    pub exchange: String,
    pub routing_key: String,
    /// The property flags and the properties of its content header, in base64.
    #[schema(example = "AAA=")]
    pub properties: String,
    /// In base64.
    pub body: String,
}
