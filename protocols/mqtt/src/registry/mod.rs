//! The client or offline session that holds each client id.
//!
//! All that belongs to an id is under one lock, which its connection takes once per batch. So a newcomer can close the
//! old connection's client itself, and have the session at once, however stuck that connection is.

mod deadlines;
mod eviction;
mod expiry;
mod login_order;
mod ownership;
mod remote;

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use weir_gateway::{ClientSession, Output, SessionEnd};
use weir_model::{LeaveReason, Time};

use self::deadlines::SessionDeadlines;
pub(crate) use self::eviction::EVICTIONS;
pub(crate) use self::expiry::ExpiryWorker;
use self::login_order::LoginOrder;
pub(crate) use self::login_order::LoginQueuePlace;
use self::remote::RemoteHolder;
pub(crate) use self::remote::RemoteSessions;
use crate::client::{ClientHandler, MqttSession};
use crate::context::ServerContext;

pub(crate) struct ClientRegistry {
    pub server: Arc<ServerContext>,
    pub login_order: Arc<LoginOrder>,
    slots: Mutex<HashMap<Arc<str>, Arc<ClientIdSlot>>>,
    deadlines: SessionDeadlines,
    /// The offline sessions, by when their clients left.
    absences: Mutex<BTreeSet<(Time, String)>>,
    last_serial: AtomicU64,
}

pub(crate) struct ClientIdSlot {
    pub id: Arc<str>,
    /// None once the slot has been removed from the registry.
    holder: Mutex<Option<ClientIdHolder>>,
    /// An operator has ended its session.
    pub is_deleted: AtomicBool,
}

impl ClientIdSlot {
    /// Outside the registry, it is for a client whose id the leader has.
    pub(crate) fn new(id: Arc<str>, holder: ClientIdHolder) -> Arc<Self> {
        Arc::new(Self { id, holder: Mutex::new(Some(holder)), is_deleted: false.into() })
    }

    /// Why a connection no longer finds its client in this slot.
    pub(crate) fn end(&self) -> SessionEnd {
        if self.is_deleted.load(Ordering::Relaxed) { SessionEnd::Deleted } else { SessionEnd::TakenOver }
    }
}

#[derive(Default)]
pub(crate) enum ClientIdHolder {
    #[default]
    Nobody,
    /// With a number that tells its connection from the id's others.
    Connected(u64, Box<ClientHandler>),
    /// A client that is connected through a link.
    Remote(Box<RemoteHolder>),
    Offline(Box<MqttSession>),
}

impl ClientIdHolder {
    pub(crate) fn session(&self) -> Option<&ClientSession> {
        match self {
            Self::Nobody => None,
            Self::Connected(_, client) => client.session.local(),
            Self::Remote(remote) => Some(&remote.session),
            Self::Offline(session) => Some(&session.state),
        }
    }
}

impl ClientRegistry {
    pub(crate) fn new(server: ServerContext) -> Self {
        Self {
            server: server.into(),
            login_order: Arc::default(),
            slots: Mutex::default(),
            deadlines: SessionDeadlines::default(),
            absences: Mutex::default(),
            last_serial: AtomicU64::new(0),
        }
    }

    /// Keeps a session until its client comes back or its next deadline passes.
    pub(crate) fn set_offline(&self, session: MqttSession) -> ClientIdHolder {
        self.server.counters.offline.fetch_add(1, Ordering::Relaxed);
        self.absences.lock().insert(absence(&session.state));
        if let Some(deadline) = session.state.deadline() {
            self.deadlines.set(deadline, &session.state.record.client_id);
        }
        ClientIdHolder::Offline(session.into())
    }

    fn unlist_offline(&self, session: &ClientSession) {
        self.server.counters.offline.fetch_sub(1, Ordering::Relaxed);
        self.absences.lock().remove(&absence(session));
        if let Some(deadline) = session.deadline() {
            self.deadlines.clear(deadline, &session.record.client_id);
        }
    }

    /// Frees a client id, closing its client if that is connected. Returns the session, unless it has ended.
    pub(crate) fn take_session(&self, holder: &mut ClientIdHolder, now: Time) -> Option<MqttSession> {
        match mem::take(holder) {
            ClientIdHolder::Nobody => None,
            ClientIdHolder::Offline(session) => {
                self.unlist_offline(&session.state);
                Some(MqttSession { state: session.state.catch_up(now)?, ..*session })
            }
            ClientIdHolder::Remote(mut remote) => {
                remote.session.detach(Vec::new(), LeaveReason::Lost, now);
                remote.leave(&self.server, now).map(MqttSession::from)
            }
            ClientIdHolder::Connected(_, client) => {
                client.cx.gateway.waker().wake_by_ref();
                client.close(LeaveReason::Lost, now, &mut Output::default())
            }
        }
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.last_serial.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn slots(&self) -> Vec<Arc<ClientIdSlot>> {
        self.slots.lock().values().cloned().collect()
    }

    /// Runs `act` under the lock of `id`.
    pub(crate) fn with<T>(&self, id: &str, act: impl FnOnce(&Arc<ClientIdSlot>, &mut ClientIdHolder) -> T) -> T {
        let empty = |id: &Arc<str>| ClientIdSlot::new(id.clone(), ClientIdHolder::Nobody);
        loop {
            let slot = self.slots.lock().entry(id.into()).or_insert_with_key(empty).clone();
            let mut guard = slot.holder.lock();
            let Some(holder) = &mut *guard else { continue };
            let result = act(&slot, holder);
            self.remove_if_empty(&slot, &mut guard);
            return result;
        }
    }

    /// Asks something about whoever holds `id`. False if nobody does.
    pub(crate) fn inspect(&self, id: &str, ask: impl FnOnce(&ClientIdHolder) -> bool) -> bool {
        let slot = self.slots.lock().get(id).cloned();
        slot.and_then(|slot| self.with_slot(&slot, |holder| ask(holder))) == Some(true)
    }

    /// As [`with`](Self::with), without the look-up. None if the slot has been removed.
    pub(crate) fn with_slot<T>(&self, slot: &ClientIdSlot, act: impl FnOnce(&mut ClientIdHolder) -> T) -> Option<T> {
        let mut guard = slot.holder.lock();
        let result = guard.as_mut().map(act);
        self.remove_if_empty(slot, &mut guard);
        result
    }

    fn remove_if_empty(&self, slot: &ClientIdSlot, holder: &mut Option<ClientIdHolder>) {
        if holder.take_if(|holder| matches!(holder, ClientIdHolder::Nobody)).is_some() {
            self.slots.lock().remove(&slot.id);
        }
    }
}

fn absence(session: &ClientSession) -> (Time, String) {
    (session.record.left_at.unwrap_or_default(), session.record.client_id.clone())
}
