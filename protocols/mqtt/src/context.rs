//! What all of a broker's MQTT connections share.

use std::sync::Arc;

use parking_lot::RwLock;
use weir_gateway::{BrokerServices, SessionStore};

use crate::codec::MAX_PACKET_BYTES;
use crate::settings::Settings;
use crate::stats::Counters;

/// The limit on every packet but PUBLISH, which may exceed the message limit by this much. That leaves room for a
/// topic and properties, and lets a body that is a little too large be refused without closing the connection.
pub(crate) const MAX_CONTROL_PACKET_BYTES: usize = 1 << 20;

pub(crate) struct ServerContext {
    pub backend: BrokerServices,
    pub sessions: Arc<SessionStore>,
    pub settings: Settings,
    pub counters: Counters,
    pub max_publish_bytes: usize,
    /// Those of this broker's bridges, by which a message that comes back is known.
    pub bridge_ids: RwLock<Vec<u64>>,
}

impl ServerContext {
    pub(crate) fn new(backend: BrokerServices, sessions: Arc<SessionStore>, settings: Settings) -> Self {
        let max_publish_bytes = backend.limits().message_bytes.saturating_add(MAX_CONTROL_PACKET_BYTES as u64);
        let max_publish_bytes = max_publish_bytes.min(MAX_PACKET_BYTES as u64) as usize;
        Self {
            backend,
            sessions,
            settings,
            counters: Counters::default(),
            max_publish_bytes,
            bridge_ids: RwLock::default(),
        }
    }
}
