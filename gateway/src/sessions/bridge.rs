//! The session of one of this broker's own bridges. Its session queue is the bridge's backlog.

use serde::{Deserialize, Serialize};
use weir_model::Time;

use super::ClientSession;
use super::table::SessionTableEntry;
use crate::output::CommitBarrier;
use crate::session_terms::SessionRecord;

/// Such a session is named with this and the bridge's name. No client may have such an id.
pub const BRIDGE_PREFIX: &str = "$bridge/";

/// What a bridge remembers besides its backlog. A disk format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeRecord {
    /// Random, so that it tells the bridge from those of the same name on other brokers.
    pub id: u64,
    /// What it may be subscribed to at the other broker. None until it has connected.
    pub remote_filters: Option<Vec<String>>,
}

impl SessionRecord {
    pub fn is_bridge(&self) -> bool {
        self.client_id.starts_with(BRIDGE_PREFIX)
    }
}

impl ClientSession {
    pub fn bridge_record(&self) -> Option<&BridgeRecord> {
        self.stored.as_ref()?.bridge.as_deref()
    }

    pub fn save_bridge_record(&mut self, record: BridgeRecord, now: Time) -> CommitBarrier {
        let Some(stored) = self.stored.as_mut().filter(|it| it.bridge.as_deref() != Some(&record)) else {
            return CommitBarrier::default();
        };
        stored.bridge = Some(record.clone().into());
        let entry = SessionTableEntry::Bridge { key: stored.key, record };
        CommitBarrier(self.store.table.table.put([entry.into_message()], now))
    }
}
