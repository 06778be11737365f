//! The entry point: opens the stored sessions, and accepts connections.

use std::sync::Arc;
use std::task::Waker;

use weir_gateway::{
    Backend, BrokerServices, ProtocolConnection, RemoteClient, SessionDirectory, SessionStore, StorageError, Uplink,
    Worker,
};
use weir_model::Time;

use crate::bridge::Bridges;
use crate::connection::Connection;
use crate::context::{ServerContext, SessionHome};
use crate::registry::{ClientRegistry, EVICTIONS, ExpiryWorker, RemoteSessions};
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
        let max_expiry_secs = settings.max_session_expiry_secs();
        let (sessions, restored) = SessionStore::open(backend, settings.max_sessions, max_expiry_secs, now)?;
        let home = SessionHome::Here(backend.clone(), sessions);
        let registry = Arc::new(ClientRegistry::new(ServerContext::new(home, backend.limits(), settings)));
        for session in restored {
            let id = session.record.client_id.clone();
            registry.with(&id, |_, holder| *holder = registry.set_offline(session.into()));
        }
        let worker = ExpiryWorker { store: registry.server.sessions().worker(), registry: registry.clone() };
        Ok((Self { bridges: Bridges::new(registry.clone()).into(), registry }, Box::new(worker)))
    }

    /// The state machine of a connection that has just been opened.
    pub fn accept(&self, peer: RemoteClient, waker: Waker, now: Time) -> Box<dyn ProtocolConnection> {
        Box::new(Connection::new(self.registry.clone(), self.registry.server.services().into(), peer, waker, now))
    }

    /// The client ids, for a leader to give to the clients of its cluster's nodes.
    pub fn directory(&self) -> Box<dyn SessionDirectory> {
        Box::new(RemoteSessions(self.registry.clone()))
    }

    pub fn bridges(&self) -> &Arc<Bridges> {
        &self.bridges
    }

    pub fn stats(&self) -> Stats {
        let server = &self.registry.server;
        server.counters.read(server.services().topics().stats(), server.sessions().expired())
    }
}

/// The MQTT side of a cluster's node, whose sessions are kept by the leader's [`Server`]. Clones share it.
#[derive(Clone)]
pub struct LinkedServer(Arc<ClientRegistry>);

impl LinkedServer {
    /// Of the `settings`, only those about a single connection count.
    pub fn new(link: &Uplink, settings: Settings) -> Self {
        let registry = Arc::new(ClientRegistry::new(ServerContext::new(
            SessionHome::Leader(link.clone()),
            link.limits(),
            settings,
        )));
        let server = Arc::downgrade(&registry.server);
        link.set_traffic_source(move || {
            server.upgrade().map(|server| server.counters.take_traffic()).unwrap_or_default()
        });
        Self(registry)
    }

    /// The state machine of a connection that has just been [opened on the link](Uplink::open).
    pub fn accept(
        &self,
        client: impl Into<Backend>,
        peer: RemoteClient,
        waker: Waker,
        now: Time,
    ) -> Box<dyn ProtocolConnection> {
        Box::new(Connection::new(self.0.clone(), client.into(), peer, waker, now))
    }
}
