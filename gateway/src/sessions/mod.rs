//! What MQTT calls sessions: the state that belongs to a client id, and may outlast its connections.
//!
//! A persistent session has entries in one table, and a session queue: a hidden queue that all its QoS 1 and 2 messages
//! pass through. Which connection has a client id, and when a session expires, is up to the protocol.

mod bridge;
mod connected;
mod dedup;
mod delivery;
mod handover;
mod in_flight;
mod lifecycle;
mod publisher;
mod replay;
mod replay_state;
mod resume;
mod session_queue;
mod subscriptions;
mod table;
mod will;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use rustc_hash::FxHashMap;
use weir_core::{BacklogsReport, Engine, StorageError};
use weir_model::{Protocol, Time};
use weir_topics::{TopicSubscriber, Topics};

pub use self::bridge::{BRIDGE_PREFIX, BridgeRecord};
pub use self::connected::ConnectedSession;
use self::dedup::RecentDedupIds;
pub use self::handover::is_reassignable;
pub use self::publisher::{PublishingSession, SessionPublisher};
use self::replay::SessionQueueReader;
pub use self::subscriptions::is_queue_filter;
use self::table::{SessionTable, StoredSession};
use self::will::{DueWills, WillKey, WillTable};
use self::worker::EndedSessionQueues;
use crate::connection::Gateway;
use crate::services::BrokerServices;
use crate::session_terms::SessionRecord;

/// Operators know these sessions as MQTT's, and select their log lines with `weir_mqtt`.
const LOG_TARGET: &str = "weir_mqtt::sessions";

/// No event signals that a full disk has room again, so it is polled.
const DISK_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A broker's sessions.
pub struct SessionStore {
    backend: BrokerServices,
    /// The limit on persistent ones, connected or not.
    max_sessions: u64,
    table: SessionTable,
    wills: WillTable,
    due_wills: DueWills,
    ended_session_queues: EndedSessionQueues,
    expired: AtomicU64,
}

/// One client id's session.
pub struct ClientSession {
    pub record: SessionRecord,
    store: Arc<SessionStore>,
    /// None if the session ends with its first connection, and so is never on disk.
    stored: Option<Box<StoredSession>>,
    pub(crate) subscriber: TopicSubscriber,
    /// While a persistent session is connected.
    reader: Option<Box<SessionQueueReader>>,
    /// The ids of QoS 2 publishes that await their release, with whether each is on disk.
    unreleased: FxHashMap<u16, bool>,
    /// Set once a bridge has published in it.
    dedup_ids: Option<Box<RecentDedupIds>>,
    /// Where its will is on disk, if it has one and is not persistent.
    will_key: Option<WillKey>,
}

impl SessionStore {
    /// Reads the persistent sessions from disk, and returns them too. Call it once, before the engine's workers start.
    ///
    /// None of them outlasts its connection by more than `max_expiry_secs`, of which `u32::MAX` is for ever.
    pub fn open(
        backend: &BrokerServices,
        max_sessions: u64,
        max_expiry_secs: u32,
        now: Time,
    ) -> Result<(Arc<Self>, Vec<ClientSession>), StorageError> {
        let (table, recovered, ended_session_queues) = SessionTable::open(&backend.0.engine, now)?;
        let (wills, recovered_wills) = WillTable::open(&backend.0.engine, now)?;
        let store = Arc::new(Self {
            backend: backend.clone(),
            max_sessions,
            table,
            wills,
            due_wills: DueWills::new(recovered_wills),
            ended_session_queues: EndedSessionQueues::default(),
            expired: AtomicU64::default(),
        });
        let sessions = recovered.into_iter().map(|session| store.restore(session, max_expiry_secs, now)).collect();
        ended_session_queues.into_iter().for_each(|queue| store.ended_session_queues.push(queue));
        Ok((store, sessions))
    }

    /// How many persistent sessions have expired since the start.
    pub fn expired(&self) -> u64 {
        self.expired.load(Ordering::Relaxed)
    }

    /// Whether a new persistent session would be refused, and would not be once one other has ended. Never so if the
    /// operator has chosen refusals over losses.
    pub fn needs_eviction(&self) -> bool {
        let engine = self.engine();
        self.table.sessions() == self.max_sessions && engine.has_disk_space() && engine.backlogs_drop_oldest()
    }

    /// Describes the backlogs together, and names the `count` largest.
    pub fn backlogs(&self, count: usize, now: Time) -> BacklogsReport {
        self.engine().backlogs(count, now)
    }

    /// The rights that the user of a session has at present, without a connection. None if the user has been removed,
    /// or may no longer connect.
    fn gateway_of(&self, client_id: &str, owner: Option<&str>) -> Option<Gateway> {
        let mut gateway = Gateway::new(&self.backend, Protocol::Mqtt, label(client_id).into(), Waker::noop().clone());
        let principal = self.backend.principal_of(owner)?;
        let client_id =
            principal.user().and_then(|user| client_id.strip_suffix(&user_suffix(user))).unwrap_or(client_id);
        gateway.enter(&principal, "/", Some(client_id)).into_parts().0.ok().map(|()| gateway)
    }

    fn engine(&self) -> &Engine {
        &self.backend.0.engine
    }

    fn topics(&self) -> &Topics {
        self.backend.topics()
    }
}

/// A client id, shortened for the log.
pub fn label(client_id: &str) -> &str {
    &client_id[..client_id.floor_char_boundary(128)]
}

/// What follows the client id in the name of a user's session, if another user had a session with that id first.
pub fn user_suffix(user: &str) -> String {
    format!(" ({user})")
}
