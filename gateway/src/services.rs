//! All that lies behind the gateways of one broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_access::{Authenticator, Credentials, LoginCheck, Principal, RemoteClient};
use weir_core::{Engine, StorageError};
use weir_exchanges::Exchanges;
use weir_model::{Limits, MemoryLevel, Time, ViewReaders};
use weir_topics::Topics;

use crate::link::AnswerLink;

/// A broker's queues, exchanges, topics and users. Clones share them.
#[derive(Clone)]
pub struct BrokerServices(pub(crate) Arc<SharedServices>);

pub(crate) struct SharedServices {
    /// In the virtual host `/`.
    pub engine: Engine,
    pub topics: Topics,
    pub exchanges: Exchanges,
    pub readers: ViewReaders,
    pub authenticator: Authenticator,
    pub link: Box<dyn AnswerLink>,
    names_made: AtomicU64,
}

impl BrokerServices {
    /// Reads the retained messages, exchanges and bindings from disk. Call it once, before the engine's workers start.
    pub fn open(
        engine: &Engine,
        readers: ViewReaders,
        authenticator: Authenticator,
        link: impl AnswerLink + 'static,
        now: Time,
    ) -> Result<Self, StorageError> {
        let topics = Topics::open(engine, now)?;
        let exchanges = Exchanges::open(engine, topics.clone(), readers.clone(), now)?;
        let (engine, link, names_made) = (engine.clone(), Box::new(link), AtomicU64::default());
        Ok(Self(Arc::new(SharedServices { engine, topics, exchanges, readers, authenticator, link, names_made })))
    }

    pub fn limits(&self) -> &Limits {
        self.0.engine.limits()
    }

    pub fn memory(&self, now: Time) -> MemoryLevel {
        self.0.engine.memory(now)
    }

    pub fn readers(&self) -> &ViewReaders {
        &self.0.readers
    }

    /// For the operator's view of them.
    pub fn topics(&self) -> &Topics {
        &self.0.topics
    }

    /// For the operator's view of them.
    pub fn exchanges(&self) -> &Exchanges {
        &self.0.exchanges
    }

    /// Never blocks.
    pub fn log_in(&self, peer: &RemoteClient, credentials: Credentials<'_>) -> LoginCheck {
        self.0.authenticator.log_in(peer, credentials)
    }

    pub fn admits_anonymous(&self) -> bool {
        self.principal_of(None).is_some()
    }

    /// Whether the client could log in with its certificate alone.
    pub fn admits_certificate(&self, peer: &RemoteClient) -> bool {
        self.0.authenticator.admits_certificate(peer)
    }

    /// The user with this [stored name](Principal::stored_name), unless that has been removed.
    pub fn principal_of(&self, stored_name: Option<&str>) -> Option<Principal> {
        self.0.authenticator.principal_of(stored_name)
    }

    /// A name for a queue. The time keeps it apart from the names of earlier runs, which clients may still reply to.
    pub fn unique_name(&self, prefix: &str, now: Time) -> String {
        format!("{prefix}{:x}-{:x}", now.as_ms(), self.0.names_made.fetch_add(1, Ordering::Relaxed))
    }
}
