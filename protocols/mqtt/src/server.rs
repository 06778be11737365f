//! The entry point: opens the stored sessions, and accepts connections.

use std::sync::Arc;
use std::task::Waker;

use weir_gateway::{BrokerServices, ProtocolConnection, RemoteClient, SessionStore, StorageError, Worker};
use weir_model::Time;

use crate::bridge::Bridges;
use crate::connection::Connection;
use crate::context::ServerContext;
use crate::registry::{ClientRegistry, EVICTIONS, ExpiryWorker};
use crate::settings::Settings;
use crate::stats::Stats;

/// A broker's MQTT side. Clones share it.
#[derive(Clone)]
pub struct Server {
    pub(crate) registry: Arc<ClientRegistry>,
    bridges: Arc<Bridges>,
}

impl Server {
    /// Reads the persistent sessions from disk. Call it once, before the engine's workers start, and run the worker
    /// like theirs: it ends sessions, publishes delayed wills and frees expired retained messages.
    pub fn open(
        backend: &BrokerServices,
        settings: Settings,
        now: Time,
    ) -> Result<(Self, Box<dyn Worker>), StorageError> {
        metrics::describe_counter!("weir_mqtt_subscriptions_total", "MQTT subscriptions granted.");
        metrics::describe_counter!(EVICTIONS, "Forgotten sessions that were deleted to make room for new ones.");
        backend.topics().limit_retained(settings.max_retained_bytes.try_into().unwrap_or(usize::MAX));
        let max_expiry_secs = settings.session_expiry_secs(u32::MAX);
        let (sessions, restored) = SessionStore::open(backend, settings.max_sessions, max_expiry_secs, now)?;
        let registry = Arc::new(ClientRegistry::new(ServerContext::new(backend.clone(), sessions, settings)));
        for session in restored {
            let id = session.record.client_id.clone();
            registry.with(&id, |_, holder| *holder = registry.set_offline(session.into()));
        }
        let worker = ExpiryWorker { store: registry.server.sessions.worker(), registry: registry.clone() };
        Ok((Self { bridges: Bridges::new(registry.clone()).into(), registry }, Box::new(worker)))
    }

    /// The state machine of a connection that has just been opened.
    pub fn accept(&self, peer: RemoteClient, waker: Waker, now: Time) -> Box<dyn ProtocolConnection> {
        Box::new(Connection::new(self.registry.clone(), peer, waker, now))
    }

    pub fn bridges(&self) -> &Arc<Bridges> {
        &self.bridges
    }

    pub fn stats(&self) -> Stats {
        let server = &self.registry.server;
        server.counters.read(server.backend.topics().stats(), server.sessions.expired())
    }
}
