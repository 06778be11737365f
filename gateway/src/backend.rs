//! What serves a connection: the services of this process, or in a cluster those of the leader.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use weir_access::{Authenticator, Credentials, LoginCheck, RemoteClient};
use weir_core::Lsn;
use weir_model::{Limits, MemoryLevel, Protocol, Time, ViewReaders};

use crate::report::ConnectionReport;
use crate::services::BrokerServices;
use crate::uplink::{RemoteConnection, Uplink};
use crate::wire::{Opening, Request};

/// A protocol makes its connection's [`Gateway`](crate::Gateway) from this.
#[derive(Clone)]
pub struct Backend(pub(crate) BackendKind);

#[derive(Clone)]
pub(crate) enum BackendKind {
    Local(BrokerServices),
    Remote(Arc<RemoteConnection>),
}

impl From<&BrokerServices> for Backend {
    fn from(services: &BrokerServices) -> Self {
        Self(BackendKind::Local(services.clone()))
    }
}

impl From<&LinkedClient> for Backend {
    fn from(client: &LinkedClient) -> Self {
        Self(BackendKind::Remote(client.0.clone()))
    }
}

impl From<&Self> for Backend {
    fn from(backend: &Self) -> Self {
        backend.clone()
    }
}

impl Backend {
    pub fn limits(&self) -> &Limits {
        match &self.0 {
            BackendKind::Local(services) => services.limits(),
            BackendKind::Remote(connection) => connection.link.limits(),
        }
    }

    pub fn memory(&self, now: Time) -> MemoryLevel {
        match &self.0 {
            BackendKind::Local(services) => services.memory(now),
            BackendKind::Remote(connection) => connection.link.memory(now),
        }
    }

    pub fn readers(&self) -> &ViewReaders {
        match &self.0 {
            BackendKind::Local(services) => services.readers(),
            BackendKind::Remote(connection) => &connection.link.0.readers,
        }
    }

    /// Never blocks.
    pub fn log_in(&self, peer: &RemoteClient, credentials: Credentials<'_>) -> LoginCheck {
        match &self.0 {
            BackendKind::Local(_) => self.authenticator().log_in(peer, credentials),
            BackendKind::Remote(connection) => connection.log_in(peer, credentials),
        }
    }

    /// Whether to offer a login without credentials.
    pub fn admits_anonymous(&self) -> bool {
        self.authenticator().principal_of(None).is_some()
    }

    /// Whether to offer the client a login with its certificate alone.
    pub fn admits_certificate(&self, peer: &RemoteClient) -> bool {
        self.authenticator().admits_certificate(peer)
    }

    /// A name for a queue or a client. The time keeps it apart from the names of earlier runs, which clients may still
    /// reply to.
    pub fn unique_name(&self, prefix: &str, now: Time) -> String {
        let time = now.as_ms();
        match &self.0 {
            BackendKind::Local(services) => {
                format!("{prefix}{time:x}-{:x}", services.0.names_made.fetch_add(1, Relaxed))
            }
            BackendKind::Remote(connection) => {
                let link = &connection.link.0;
                format!("{prefix}{time:x}-{:x}-{:x}", link.node, link.last_number.fetch_add(1, Relaxed))
            }
        }
    }

    fn authenticator(&self) -> &Authenticator {
        match &self.0 {
            BackendKind::Local(services) => &services.0.authenticator,
            BackendKind::Remote(connection) => &connection.link.0.authenticator,
        }
    }
}

/// A client's place on its node's [`Uplink`], for whoever drives its connection. Dropping it [closes](Self::close) it.
pub struct LinkedClient(Arc<RemoteConnection>);

impl Uplink {
    /// Tells the leader of a new connection. `waker` must be the one that its protocol is made with.
    pub fn open(&self, protocol: Protocol, peer: SocketAddr, waker: Waker, now: Time) -> LinkedClient {
        LinkedClient(RemoteConnection::open(self, Opening { protocol, peer }, waker, now))
    }
}

impl LinkedClient {
    /// How far its [`Output`](crate::Output) may be sent.
    pub fn committed(&self) -> Lsn {
        self.0.committed()
    }

    /// Wakes the connection once [`committed`](Self::committed) has reached `position`.
    pub fn wake_at(&self, position: Lsn) {
        self.0.wake_at(position);
    }

    /// Whether the leader has answered all that it has been asked. If not, a wake follows once it has.
    pub fn is_caught_up(&self) -> bool {
        let asked = self.0.barrier().0;
        let is_caught_up = self.is_cut_off() || asked <= self.committed();
        if !is_caught_up {
            self.wake_at(asked);
        }
        is_caught_up
    }

    /// Whether it has lost all that it had, for want of a leader. A wake announces that, and it has to be closed.
    pub fn is_cut_off(&self) -> bool {
        self.0.is_cut_off()
    }

    pub fn is_closed_by_operator(&self) -> bool {
        self.0.is_closed_by_operator()
    }

    pub fn memory(&self, now: Time) -> MemoryLevel {
        self.0.link.memory(now)
    }

    /// Sends the report that `make` returns, if an operator has asked for one.
    pub fn send_report(&self, make: impl FnOnce() -> ConnectionReport) {
        self.0.send_report(make);
    }

    /// Call it after its protocol has been [told](crate::ProtocolConnection::disconnected).
    pub fn close(&self) {
        self.0.tell(Request::Close);
    }
}

impl Drop for LinkedClient {
    fn drop(&mut self) {
        self.close();
    }
}
