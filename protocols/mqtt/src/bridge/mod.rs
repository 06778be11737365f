//! Bridges: connections that this broker keeps to other MQTT brokers.
//!
//! | Module | Job |
//! |---|---|
//! | `backlog` | The session that collects what is to go out, connected or not |
//! | `instance` | One bridge over all its connections: which address is next, and how it stands |
//! | `link` | One connection: the handshake, the pings, and which packet goes where |
//! | `remote` | What the other broker has agreed to, and what its codes mean |
//! | `requests` | CONNECT, SUBSCRIBE and UNSUBSCRIBE |
//! | `outgoing` | From the backlog and from queues to the other broker |
//! | `incoming` | From the other broker to topics and queues |

mod backlog;
mod incoming;
mod instance;
mod link;
mod outgoing;
mod remote;
mod requests;
mod status;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_gateway::{BRIDGE_PREFIX, ClientSession};
use weir_model::{BridgeSettings, Time};

pub use self::instance::{Bridge, BridgeAttempt};
pub use self::status::BridgeReport;
use crate::registry::ClientRegistry;

/// A broker's bridges, by name.
pub struct Bridges {
    registry: Arc<ClientRegistry>,
    running: Mutex<BTreeMap<String, Arc<Bridge>>>,
}

impl Bridges {
    pub(crate) fn new(registry: Arc<ClientRegistry>) -> Self {
        Self { registry, running: Mutex::default() }
    }

    pub fn all(&self) -> Vec<Arc<Bridge>> {
        self.running.lock().values().cloned().collect()
    }

    /// Makes these the bridges. Each collects its messages from here on. One whose settings have changed is a new
    /// [`Bridge`] with the old one's backlog, and the old one's connection ends.
    pub fn configure(&self, wanted: Vec<BridgeSettings>, now: Time) {
        let mut running = self.running.lock();
        let mut earlier = mem::take(&mut *running);
        for settings in wanted {
            let bridge = match earlier.remove(&settings.name) {
                Some(same) if *same.settings == settings => same,
                changed => {
                    let session = changed.map_or_else(|| self.take_stored(&settings.name, now), |it| it.retire(now));
                    Bridge::new(settings, self.registry.server.clone(), session, now).into()
                }
            };
            running.insert(bridge.settings.name.clone(), bridge);
        }
        // Those in the registry were removed earlier, or while the broker was stopped.
        let slots = self.registry.slots();
        let stored = slots.iter().filter_map(|slot| self.take_stored(slot.id.strip_prefix(BRIDGE_PREFIX)?, now));
        let removed = earlier.values().filter_map(|removed| removed.retire(now));
        stored.chain(removed).for_each(|session| self.give_up(session, now));
    }

    fn take_stored(&self, name: &str, now: Time) -> Option<ClientSession> {
        self.registry
            .with(&backlog::session_name(name), |_, holder| self.registry.take_session(holder, now))
            .map(|it| it.state)
    }

    /// What a removed bridge had yet to send stays, as an offline session, for the operator to delete or for the bridge
    /// to find when it is added again.
    fn give_up(&self, session: ClientSession, now: Time) {
        let Some(session) = backlog::stop_collecting(&self.registry.server, session, now) else { return };
        let name = session.record.client_id.clone();
        tracing::warn!(session = ?name, "a removed bridge has messages to send, which stay until its session is deleted");
        self.registry.with(&name, |_, holder| *holder = self.registry.set_offline(session.into()));
    }
}
