//! Which connection has each client id.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use weir_core::Time;

use crate::inbound::StoredWill;

#[derive(Default)]
pub(crate) struct Registry {
    clients: Mutex<HashMap<Arc<str>, Arc<Presence>>>,
    assigned: AtomicU64,
}

/// A connection, as the one that takes over its client id needs it.
pub(crate) struct Presence {
    pub id: Arc<str>,
    waker: Waker,
    taken_over: AtomicBool,
    will: Mutex<Option<StoredWill>>,
}

impl Registry {
    /// A client that connects again with this id as its own stays in the group `default`, by the prefix rule.
    pub(crate) fn assign_id(&self, now: Time) -> String {
        format!("default-{:x}-{}", now.unix_ms(), self.assigned.fetch_add(1, Ordering::Relaxed))
    }

    /// Claims `id`, and returns the will of the connection that had it. The newcomer publishes that, so that an
    /// "offline" cannot come after its own "online".
    pub(crate) fn join(&self, id: &str, waker: Waker, will: Option<StoredWill>) -> (Arc<Presence>, Option<StoredWill>) {
        let presence = Arc::new(Presence { id: id.into(), waker, taken_over: false.into(), will: will.into() });
        let previous = self.clients.lock().insert(presence.id.clone(), presence.clone());
        (presence, previous.and_then(|previous| previous.evict()))
    }

    pub(crate) fn leave(&self, presence: &Arc<Presence>) {
        let mut clients = self.clients.lock();
        if clients.get(&presence.id).is_some_and(|current| Arc::ptr_eq(current, presence)) {
            clients.remove(&presence.id);
        }
    }
}

impl Presence {
    pub(crate) fn is_taken_over(&self) -> bool {
        self.taken_over.load(Ordering::Acquire)
    }

    pub(crate) fn take_will(&self) -> Option<StoredWill> {
        self.will.lock().take()
    }

    fn evict(&self) -> Option<StoredWill> {
        let will = self.take_will();
        self.taken_over.store(true, Ordering::Release);
        self.waker.wake_by_ref();
        will
    }
}
