//! Limits the number of open connections.
//!
//! At the limit, a new connection evicts the oldest one that is still in its handshake. So connections that never
//! finish a handshake cannot lock others out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::config::Config;

/// File descriptors that no connection may take: for storage, the listeners and the runtime.
const RESERVED_FILES: usize = 64;
const MAX_HTTP_CONNECTIONS: usize = 1024;

pub(crate) struct ConnectionLimiter {
    pub capacity: usize,
    capacity_left: Arc<Semaphore>,
    /// The connections that may be evicted, oldest first.
    in_handshake: Mutex<BTreeMap<u64, Arc<Notify>>>,
    last_id: AtomicU64,
}

/// Held for as long as its connection is open.
pub(crate) struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    id: u64,
    eviction: Arc<Notify>,
    _permit: OwnedSemaphorePermit,
}

/// Returns one limiter for the messaging protocols and one for HTTP, so that an operator gets in however many clients
/// there are. It also raises the process's limit on open files to the maximum.
pub(crate) fn limiters(config: &Config) -> (Arc<ConnectionLimiter>, Arc<ConnectionLimiter>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    let for_http = (files / 16).min(MAX_HTTP_CONNECTIONS);
    let for_clients = config.max_connections.min(files.saturating_sub(RESERVED_FILES + for_http));
    (ConnectionLimiter::new(for_clients), ConnectionLimiter::new(for_http))
}

impl ConnectionLimiter {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        let capacity = capacity.clamp(1, Semaphore::MAX_PERMITS);
        let capacity_left = Arc::new(Semaphore::new(capacity));
        Arc::new(Self { capacity, capacity_left, in_handshake: Mutex::default(), last_id: 0.into() })
    }

    /// Without `may_fill`, a connection is admitted only by evicting another.
    pub(crate) async fn admit(self: &Arc<Self>, may_fill: bool) -> Option<ConnectionPermit> {
        let permit = match self.capacity_left.clone().try_acquire_owned() {
            Ok(permit) if may_fill => permit,
            _ => {
                self.in_handshake.lock().pop_first()?.1.notify_one();
                self.capacity_left.clone().acquire_owned().await.ok()?
            }
        };
        let (id, eviction) = (self.last_id.fetch_add(1, Relaxed), Arc::<Notify>::default());
        self.in_handshake.lock().insert(id, eviction.clone());
        Some(ConnectionPermit { limiter: self.clone(), id, eviction, _permit: permit })
    }
}

impl ConnectionPermit {
    /// The connection has finished its handshake, and can no longer be evicted.
    pub(crate) fn mark_established(&self) {
        self.limiter.in_handshake.lock().remove(&self.id);
    }

    pub(crate) async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.mark_established();
    }
}
