//! What an operator can set. The bounds of a session's backlog are among the engine's settings.

use std::time::Duration;

use weir_gateway::DEFAULT_RETAINED_BYTES;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// An MQTT 5 client that asks for more, or for none, is told to use this. An MQTT 3 one is held to it untold.
    pub max_keep_alive_secs: Option<u16>,
    /// No session outlasts its connection by more.
    pub max_session_expiry: Option<Duration>,
    /// Persistent ones, connected or not.
    pub max_sessions: u64,
    pub max_retained_bytes: u64,
    /// How many publishes a client may have unfinished.
    pub receive_maximum: u16,
    /// How many deliveries on ordinary topics an MQTT 3 client may have unacknowledged.
    pub max_inflight: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_keep_alive_secs: None,
            max_session_expiry: None,
            max_sessions: 50_000,
            max_retained_bytes: DEFAULT_RETAINED_BYTES as u64,
            receive_maximum: 1024,
            max_inflight: 20,
        }
    }
}

impl Settings {
    /// The longest Session Expiry Interval. `u32::MAX` is for ever.
    pub(crate) fn max_session_expiry_secs(&self) -> u32 {
        self.max_session_expiry.and_then(|max| u32::try_from(max.as_millis().div_ceil(1000)).ok()).unwrap_or(u32::MAX)
    }
}
