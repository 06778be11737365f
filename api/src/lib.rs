//! What the server and the command line share: chiefly the types of the HTTP API. Their doc comments are the
//! descriptions in the OpenAPI document.

pub mod archive;
mod bridges;
mod clients;
mod cluster;
pub mod escape;
mod findings;
mod groups;
mod history;
mod imports;
mod login;
mod messages;
mod metadata;
mod queues;
mod schedules;
mod topics;
pub mod transport;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;
use weir_model::UnixTime;

pub use self::bridges::*;
pub use self::clients::*;
pub use self::cluster::*;
pub use self::findings::*;
pub use self::groups::*;
pub use self::history::*;
pub use self::imports::*;
pub use self::login::*;
pub use self::messages::*;
pub use self::metadata::*;
pub use self::queues::*;
pub use self::schedules::*;
pub use self::topics::*;

/// Every route is under this path.
pub const PREFIX: &str = "/api/v1";
/// The code of a refusal that `confirm=true` overrides.
pub const WOULD_DROP: &str = "would-drop-messages";
/// The code of a refusal that `force=true` overrides.
pub const LAST_ADMINISTRATOR: &str = "last-administrator";
/// The most items in one page.
pub const MAX_LIMIT: usize = 1000;

/// Part of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the rest. Only a null here ends the list: a page may be short, or even empty.
    pub next: Option<String>,
    /// How many items the whole list has.
    pub total: u64,
}

impl<T> Page<T> {
    /// Converts each item, and leaves out those that have gone since they were listed.
    pub fn filter_map<U>(self, convert: impl FnMut(T) -> Option<U>) -> Page<U> {
        Page { items: self.items.into_iter().filter_map(convert).collect(), next: self.next, total: self.total }
    }
}

/// What an action would do if it were carried out now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Impact {
    /// How many messages would be lost for good.
    pub destroyed: u64,
    /// That and all else that would happen, as sentences for people.
    pub effects: Vec<String>,
    /// For a seek, where the position is now. For a purge, the `until` that spares later messages.
    pub offset: Option<u64>,
}

/// The body of every reply with a status of 400 or more.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Failure)]
pub struct ErrorResponse {
    pub error: ErrorDetail,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Fault)]
pub struct ErrorDetail {
    /// For programs.
    #[schema(example = "no-such-queue")]
    pub code: String,
    /// For people.
    pub message: String,
    /// With the code `would-drop-messages`, how many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages: Option<u64>,
}

/// The broker, and the sums over one virtual host's queues.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Status)]
pub struct BrokerStatus {
    pub version: String,
    pub started_at: Timestamp,
    /// The broker's clock.
    #[serde(default)]
    pub now: Timestamp,
    /// In a cluster: the leader, whose process and disk these figures are of.
    pub node_id: Option<u64>,
    pub virtual_hosts: Vec<String>,
    /// The addresses of each listener.
    pub listeners: BTreeMap<String, Vec<String>>,
    pub queues: u64,
    pub groups: u64,
    pub messages: u64,
    /// The sum over all groups.
    pub lag: u64,
    pub pending: u64,
    pub dead_letters: u64,
    /// Dead letters that wait in their own queues for a route or for room.
    pub kept_dead_letters: u64,
    pub connections: u64,
    pub totals: StatusTotals,
    /// The process's resident memory.
    pub memory_bytes: u64,
    pub disk: DiskUsage,
    /// Empty for a user who may not enter the virtual host `/`.
    #[serde(default)]
    pub bridges: Vec<Bridge>,
    /// Who holds things up, worst first, in every virtual host that the user may enter. At most ten of each kind.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// How many more there are.
    #[serde(default)]
    pub findings_omitted: u64,
}

/// Counts since the broker started, in the queues that still exist.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StatusTotals {
    pub stored: u64,
    pub delivered: u64,
    pub acknowledged: u64,
    pub dead_lettered: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Disk)]
pub struct DiskUsage {
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// False while publishes are refused for lack of space.
    pub accepting: bool,
}

/// A time in UTC, with milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(pub UnixTime);

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Clients can choose a time beyond the year 9999, where RFC 3339 ends.
        const LAST_MS: u64 = 253_402_300_799_999;
        let since_epoch = Duration::from_millis(self.0.as_ms().min(LAST_MS));
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339(&String::deserialize(json)?).map_err(de::Error::custom)?;
        Ok(Self(time.into()))
    }
}
