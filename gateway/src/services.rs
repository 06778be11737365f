//! All that lies behind the gateways of one broker.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use weir_access::{Authenticator, Principal};
use weir_core::{Engine, StorageError};
use weir_exchanges::Exchanges;
use weir_model::{Limits, MemoryLevel, Time, ViewReaders};
use weir_topics::Topics;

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
    pub names_made: AtomicU64,
}

impl BrokerServices {
    /// Reads the retained messages, exchanges and bindings from disk. Call it once, before the engine's workers start.
    pub fn open(
        engine: &Engine,
        readers: ViewReaders,
        authenticator: Authenticator,
        now: Time,
    ) -> Result<Self, StorageError> {
        if !engine.logs_transient() {
            // The data may come from a cluster.
            engine.delete_transient_queues(now);
        }
        let topics = Topics::open(engine, now)?;
        let exchanges = Exchanges::open(engine, topics.clone(), readers.clone(), now)?;
        let (engine, names_made) = (engine.clone(), AtomicU64::default());
        Ok(Self(Arc::new(SharedServices { engine, topics, exchanges, readers, authenticator, names_made })))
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

    /// The user with this [stored name](Principal::stored_name), unless that has been removed.
    pub fn principal_of(&self, stored_name: Option<&str>) -> Option<Principal> {
        self.0.authenticator.principal_of(stored_name)
    }
}
