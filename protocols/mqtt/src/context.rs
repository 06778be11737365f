//! What all of a node's MQTT connections share.

use std::sync::Arc;

use parking_lot::RwLock;
use weir_gateway::{BrokerServices, SessionStore, Uplink};
use weir_model::Limits;

use crate::codec::MAX_PACKET_BYTES;
use crate::settings::Settings;
use crate::stats::Counters;

/// The limit on every packet but PUBLISH, which may exceed the message limit by this much. That leaves room for a
/// topic and properties, and lets a body that is a little too large be refused without closing the connection.
pub(crate) const MAX_CONTROL_PACKET_BYTES: usize = 1 << 20;

pub(crate) struct ServerContext {
    home: SessionHome,
    pub settings: Settings,
    pub counters: Counters,
    pub max_publish_bytes: usize,
    /// Those of the bridges that run here, by which a message that comes back is known.
    pub bridge_ids: RwLock<Vec<u64>>,
}

/// Where the sessions are kept.
pub(crate) enum SessionHome {
    Here(BrokerServices, Arc<SessionStore>),
    Leader(Uplink),
}

impl ServerContext {
    pub(crate) fn new(home: SessionHome, limits: &Limits, settings: Settings) -> Self {
        let max_publish_bytes = limits.message_bytes.saturating_add(MAX_CONTROL_PACKET_BYTES as u64);
        let max_publish_bytes = max_publish_bytes.min(MAX_PACKET_BYTES as u64) as usize;
        Self { home, settings, counters: Counters::default(), max_publish_bytes, bridge_ids: RwLock::default() }
    }

    pub(crate) fn is_linked(&self) -> bool {
        matches!(self.home, SessionHome::Leader(_))
    }

    /// For code that runs only where the sessions are, as bridges do.
    pub(crate) fn services(&self) -> &BrokerServices {
        self.here().0
    }

    /// The same.
    pub(crate) fn sessions(&self) -> &Arc<SessionStore> {
        self.here().1
    }

    /// The Session Expiry Interval that a client gets when it asks for `secs`.
    pub(crate) fn session_expiry_secs(&self, secs: u32) -> u32 {
        secs.min(match &self.home {
            SessionHome::Here(..) => self.settings.max_session_expiry_secs(),
            SessionHome::Leader(link) => link.session_rules().max_expiry_secs,
        })
    }

    /// Calls `read` with the ids of the broker's bridges, wherever those run.
    pub(crate) fn with_bridge_ids<T>(&self, read: impl FnOnce(&[u64]) -> T) -> T {
        match &self.home {
            SessionHome::Here(..) => read(&self.bridge_ids.read()),
            SessionHome::Leader(link) => read(&link.session_rules().bridge_ids),
        }
    }

    fn here(&self) -> (&BrokerServices, &Arc<SessionStore>) {
        match &self.home {
            SessionHome::Here(services, sessions) => (services, sessions),
            SessionHome::Leader(_) => unreachable!("a linked server only serves connections"),
        }
    }
}
