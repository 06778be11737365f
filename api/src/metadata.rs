//! Users, roles, virtual hosts and policies, and the document that has all metadata.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// Keys and values as the configuration file has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
pub struct Definition(pub Map<String, Value>);

/// Who last set an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    File,
    /// The file has it, and it has been changed at run time since.
    Changed,
    Api,
    BuiltIn,
}

/// What a user or a role allows by itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Permissions {
    /// `monitor`, `read-only` or `full`.
    pub admin: Option<String>,
    pub virtual_hosts: Option<Vec<String>>,
    pub client_ids: Option<Vec<String>>,
    pub permissions: Vec<Definition>,
    pub regex_permissions: Option<Vec<Definition>>,
    pub topic_permissions: Vec<Definition>,
    /// Lines of Mosquitto's ACL file.
    pub mosquitto_acl: Option<Vec<String>>,
    /// RabbitMQ's tags.
    pub tags: Vec<String>,
    pub loopback_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    pub disabled: bool,
    /// Without one, the user can log in only with a certificate or a token.
    pub has_password: bool,
    pub roles: Vec<String>,
    #[serde(flatten)]
    pub own: Permissions,
    /// The highest `admin` of its own, its roles' and its tags', or `none`.
    pub effective_admin: String,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Role {
    pub name: String,
    #[serde(flatten)]
    pub own: Permissions,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VirtualHost {
    pub name: String,
    pub queues: u64,
    pub messages: u64,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVirtualHost {
    #[schema(example = "staging", min_length = 1, max_length = 255)]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Policy {
    pub name: String,
    pub vhost: String,
    pub pattern: String,
    /// Set if `pattern` is a regular expression, and the policy has RabbitMQ's meaning.
    #[schema(example = "queues")]
    pub apply_to: Option<String>,
    pub priority: i32,
    pub settings: Definition,
    /// How many queues it applies to now.
    pub queues: u64,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPolicy {
    /// Names of queues and exchanges, in which `*` matches any text.
    #[schema(example = "orders.*")]
    pub pattern: String,
    /// For each key, the policy with the highest priority that sets it wins. 0 if left out.
    pub priority: Option<i32>,
    /// Queue settings, and `alternate_exchange`.
    pub settings: Definition,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest {
    /// YAML or JSON, as an export or a configuration file has it.
    pub document: String,
    /// Only say what would change.
    pub dry_run: Option<bool>,
    /// Also remove whatever the document does not have.
    pub prune: Option<bool>,
    /// Go ahead even if messages are dropped.
    pub confirm: Option<bool>,
    /// Go ahead even if no administrator is left.
    pub force: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplyResult {
    pub changes: Vec<Change>,
    /// The messages that the changes drop, dead-letter or delete.
    pub drops: Vec<QueueDrop>,
    /// The keys of a configuration file that only a node's own start or reload applies.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub action: ChangeAction,
    #[schema(example = "user")]
    pub kind: String,
    pub vhost: Option<String>,
    pub name: Option<String>,
    /// Names the object, for people.
    pub description: String,
    /// The keys whose values differ. A password or its hash is never shown.
    pub keys: Vec<KeyChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeAction {
    Add,
    Change,
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyChange {
    pub key: String,
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueDrop {
    /// This and `queue` are null for the backlogs of MQTT sessions.
    pub vhost: Option<String>,
    pub queue: Option<String>,
    pub messages: u64,
}
