//! How many connections may be open, and who gives way when there is no room.
//!
//! A newcomer takes the place of the oldest connection that is still in its handshake, so connections that never
//! finish one cannot lock others out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// File descriptors that no connection may take: for storage, the listeners and the runtime.
const RESERVED_FILES: usize = 64;
const MAX_HTTP_CONNECTIONS: usize = 1024;

pub(crate) struct Door {
    pub capacity: usize,
    places: Arc<Semaphore>,
    /// Oldest first, each with the way to evict it.
    on_trial: Mutex<BTreeMap<u64, Arc<Notify>>>,
    last_id: AtomicU64,
}

/// Held for as long as its connection is open.
pub(crate) struct Place {
    door: Arc<Door>,
    id: u64,
    eviction: Arc<Notify>,
    _permit: OwnedSemaphorePermit,
}

/// One for the messaging protocols and one for HTTP, so that an operator gets in however many clients there are.
/// It takes all the file descriptors that the process may have.
pub(crate) fn doors(max_connections: usize, files_per_client: usize) -> (Arc<Door>, Arc<Door>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    let for_http = (files / 16).min(MAX_HTTP_CONNECTIONS);
    (
        Door::new(max_connections.min(files.saturating_sub(RESERVED_FILES + for_http) / files_per_client)),
        Door::new(for_http),
    )
}

impl Door {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        let (capacity, (on_trial, last_id)) = (capacity.clamp(1, Semaphore::MAX_PERMITS), Default::default());
        Arc::new(Self { capacity, places: Semaphore::new(capacity).into(), on_trial, last_id })
    }

    /// Unless the door `may_fill`, a newcomer gets in only in place of another.
    pub(crate) async fn admit(self: &Arc<Self>, may_fill: bool) -> Option<Place> {
        let permit = match self.places.clone().try_acquire_owned() {
            Ok(permit) if may_fill => permit,
            _ => {
                self.on_trial.lock().pop_first()?.1.notify_one();
                self.places.clone().acquire_owned().await.ok()?
            }
        };
        let (id, eviction) = (self.last_id.fetch_add(1, Relaxed), Arc::<Notify>::default());
        self.on_trial.lock().insert(id, eviction.clone());
        Some(Place { door: self.clone(), id, eviction, _permit: permit })
    }
}

impl Place {
    /// The connection has shown that it means business, and will not be evicted.
    pub(crate) fn keep(&self) {
        self.door.on_trial.lock().remove(&self.id);
    }

    pub(crate) async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.keep();
    }
}
