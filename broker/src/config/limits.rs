//! The `limits` section.

use std::time::Duration;

use serde::Deserialize;
use weir_core::Settings;

use super::scalars;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(super) struct Limits {
    #[serde(deserialize_with = "scalars::message_size")]
    max_message_size: Option<u64>,
    #[serde(deserialize_with = "scalars::header_size")]
    max_header_size: Option<u64>,
    #[serde(deserialize_with = "scalars::topic_size")]
    max_topic_size: Option<u64>,
    #[serde(deserialize_with = "scalars::nesting")]
    max_nesting: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_connections: Option<usize>,
    #[serde(deserialize_with = "scalars::prefetch")]
    max_channels: Option<u16>,
    #[serde(deserialize_with = "scalars::most")]
    max_links: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_consumers: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_subscriptions: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_queues: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_groups: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_exchanges: Option<usize>,
    #[serde(deserialize_with = "scalars::most")]
    max_bindings: Option<usize>,
    #[serde(deserialize_with = "scalars::duration")]
    handshake_timeout: Option<Duration>,
    #[serde(deserialize_with = "scalars::memory_size")]
    max_memory: Option<u64>,
    #[serde(deserialize_with = "scalars::size")]
    disk_reserve: Option<u64>,
}

/// The limits on the process as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub connections: usize,
    /// If unset, it follows from the machine.
    pub memory_bytes: Option<u64>,
}

impl Limits {
    /// Puts the core's limits into `settings`, and returns the rest.
    pub(super) fn apply(self, settings: &mut Settings) -> Capacity {
        fn set<T>(setting: &mut T, value: Option<T>) {
            value.into_iter().for_each(|value| *setting = value);
        }
        let limits = &mut settings.limits;
        set(&mut limits.message_bytes, self.max_message_size);
        set(&mut limits.header_bytes, self.max_header_size);
        set(&mut limits.topic_bytes, self.max_topic_size);
        set(&mut limits.nesting, self.max_nesting);
        set(&mut limits.channels, self.max_channels);
        set(&mut limits.links, self.max_links);
        set(&mut limits.consumers, self.max_consumers);
        set(&mut limits.subscriptions, self.max_subscriptions);
        set(&mut limits.queues, self.max_queues);
        set(&mut limits.groups, self.max_groups);
        set(&mut limits.exchanges, self.max_exchanges);
        set(&mut limits.bindings, self.max_bindings);
        set(&mut limits.handshake, self.handshake_timeout);
        set(&mut settings.storage.reserve_bytes, self.disk_reserve);
        Capacity { connections: self.max_connections.unwrap_or(250_000), memory_bytes: self.max_memory }
    }
}
