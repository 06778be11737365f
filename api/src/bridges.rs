//! Bridges to other MQTT brokers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Bridge {
    pub name: String,
    pub connected: bool,
    /// When it last connected or lost its connection, or else when it started.
    pub since: Timestamp,
    /// The address that it is connected to, or tries next.
    pub url: String,
    /// Its client id at the other broker.
    pub client_id: Option<String>,
    /// Why it is not connected, or what the other broker refuses at present.
    pub problem: Option<String>,
    /// The messages in its backlog and in the queues that go out, which the other broker has not confirmed.
    pub lag: u64,
    /// About how long the oldest of them has waited.
    pub oldest_age_ms: Option<u64>,
    /// The size of its backlog, without the queues.
    pub backlog_bytes: u64,
    /// The messages that its backlog has lost to a bound or to a full disk.
    pub missed: u64,
    /// Messages that the other broker has confirmed. This and the next two count from when the bridge started or
    /// changed.
    pub sent: u64,
    pub received: u64,
    /// Messages that could never be sent, and were moved to a queue.
    pub refused: u64,
}
