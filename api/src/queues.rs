//! Queues and their settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// A queue's type, or a group's way of consuming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Classic,
    Stream,
}

impl From<Mode> for weir_model::Mode {
    fn from(mode: Mode) -> Self {
        if mode == Mode::Stream { Self::Stream } else { Self::Classic }
    }
}

impl From<weir_model::Mode> for Mode {
    fn from(mode: weir_model::Mode) -> Self {
        if mode == weir_model::Mode::Stream { Self::Stream } else { Self::Classic }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    pub name: String,
    pub vhost: String,
    pub r#type: Mode,
    /// Whether a client has declared it with the type `quorum`.
    #[serde(default)]
    pub quorum: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub messages: u64,
    pub bytes: u64,
    pub delayed: u64,
    pub first_offset: Option<u64>,
    pub next_offset: u64,
    pub oldest_age_ms: Option<u64>,
    pub groups: u64,
    pub consumers: u64,
    /// The largest lag among its groups.
    pub lag: u64,
    pub pending: u64,
    /// The messages in its `.dlq` queue. A `.dlq` queue whose own queue has been deleted counts its messages here.
    pub dead_letters: u64,
    /// Those of its own `messages` that are dead letters, and wait for a route or for room.
    pub kept_dead_letters: u64,
    /// The one in effect, whoever set it.
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_routing_key: Option<String>,
    pub totals: QueueTotals,
}

/// Counts since the broker started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct QueueTotals {
    pub stored: u64,
    pub dropped: u64,
    pub delivered: u64,
    pub acknowledged: u64,
    pub dead_lettered: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueDetail {
    #[serde(flatten)]
    pub queue: Queue,
    /// Those in effect.
    pub settings: Settings,
    /// Those set through the API.
    pub own_settings: Settings,
    /// The keys that the queue's entry in the configuration file sets. The API cannot change them.
    pub configured: Vec<String>,
    /// Each setting that has a value, with where that comes from.
    pub sources: Vec<SettingInEffect>,
    /// The keys that have no effect on the queue as it is now, each with the reason.
    #[serde(default)]
    pub without_effect: BTreeMap<String, String>,
    /// What a client has declared it with. Null if none has.
    pub arguments: Option<Settings>,
    pub auto_delete: bool,
    /// The policies that match it, the highest priority first.
    pub policies: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SettingInEffect {
    #[schema(example = "retention.max_age")]
    pub key: String,
    /// Null if its source has lifted it.
    pub value: Value,
    pub source: SettingSource,
    /// The name of the policy, if that is the source.
    pub policy: Option<String>,
    /// Whether it applies to plain consumers too.
    pub plain_consumers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingSource {
    Default,
    Policy,
    Argument,
    Api,
    File,
}

/// A queue in which another's dead letters can end up.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterQueue {
    pub name: String,
    /// All that it holds, which may include the dead letters of other queues.
    pub messages: u64,
    /// Those that are dead letters of the queue that was asked about.
    #[serde(default)]
    pub dead_letters: u64,
}

/// The keys and values of a `queues` entry in the configuration file, but for those that say which queue it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
pub struct Settings(pub Map<String, Value>);

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewQueue {
    #[schema(example = "orders", min_length = 1, max_length = 255)]
    pub name: String,
    /// Classic if left out.
    pub r#type: Option<Mode>,
    pub settings: Option<Settings>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Removed)]
pub struct RemovedCount {
    /// A count of messages.
    pub removed: u64,
}
