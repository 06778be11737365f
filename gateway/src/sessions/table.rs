//! Persistent sessions on disk: entries in one table, and a session queue each.
//!
//! A subscription, and the id of a QoS 2 publish, is an entry of its own, so that a change writes only itself.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use weir_core::{Engine, Lsn, QueueRef, StorageError, Table};
use weir_model::{Content, Message, Offset, PropertyFormat, QueueArguments, QueueName, QueueSource, Refusal, Time};
use weir_topics::{RetainedCursor, split_share};

use super::bridge::BridgeRecord;
use super::dedup::{self, RecentDedupIds};
use super::replay_state::{self, RetainedReplayState};
use crate::session_terms::{SessionRecord, StoredSubscription};

/// A disk format: add variants only at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum SessionTableEntry {
    Session { key: u64, record: SessionRecord },
    Subscription { key: u64, number: u64, subscription: StoredSubscription },
    Unreleased { key: u64, id: u16 },
    LeftShare { key: u64 },
    RetainedCursor { key: u64, number: u64, cursor: RetainedCursor },
    QueuedEnd { key: u64, end: Offset },
    Overtaken { key: u64, number: u64, topic: String, by: Offset },
    DedupIds { key: u64, number: u64, ids: Vec<u64> },
    Bridge { key: u64, record: BridgeRecord },
}

impl SessionTableEntry {
    pub(super) fn into_message(self) -> Message {
        let name = match self {
            Self::Session { key, .. } => key.to_string(),
            Self::Subscription { key, number, .. } => subscription_name(key, number),
            Self::Unreleased { key, id } => unreleased_name(key, id),
            Self::LeftShare { key } => left_share_name(key),
            Self::RetainedCursor { key, number, .. } => replay_state::cursor_name(key, number),
            Self::QueuedEnd { key, .. } => replay_state::queued_end_name(key),
            Self::Overtaken { key, number, .. } => replay_state::overtaken_name(key, number),
            Self::DedupIds { key, number, .. } => dedup::chunk_name(key, number),
            Self::Bridge { key, .. } => bridge_name(key),
        };
        let body = match &self {
            Self::Session { record: SessionRecord { owner: Some(owner), .. }, .. } => {
                postcard::to_stdvec(&(&self, owner))
            }
            _ => postcard::to_stdvec(&self),
        };
        Message::new(&name, Content::new(PropertyFormat::Mqtt, &[], &body.expect("an entry is plain data")))
    }

    fn of(message: &Message) -> postcard::Result<Self> {
        let (mut entry, rest) = postcard::take_from_bytes(message.body())?;
        if let Self::Session { record, .. } = &mut entry {
            record.owner = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose()?;
        }
        Ok(entry)
    }
}

fn subscription_name(key: u64, number: u64) -> String {
    format!("{key}/s{number}")
}

fn unreleased_name(key: u64, id: u16) -> String {
    format!("{key}/i{id}")
}

fn left_share_name(key: u64) -> String {
    format!("{key}/l")
}

fn bridge_name(key: u64) -> String {
    format!("{key}/b")
}

pub(crate) struct SessionTable {
    pub table: Table,
    pub session_queues: Engine,
    next_key: AtomicU64,
    sessions: AtomicU64,
}

/// What one persistent session has on disk.
pub(crate) struct StoredSession {
    /// Also its session queue's name.
    pub key: u64,
    pub session_queue: QueueRef,
    pub subscriptions: BTreeMap<String, (u64, StoredSubscription)>,
    next_number: u64,
    /// It has left a shared subscription, whose messages its session queue may still hold.
    has_left_share: bool,
    pub replays: RetainedReplayState,
    pub bridge: Option<Box<BridgeRecord>>,
}

pub(crate) struct RecoveredSession {
    pub record: SessionRecord,
    pub stored: StoredSession,
    pub unreleased: Vec<u16>,
    pub dedup_ids: Option<Box<RecentDedupIds>>,
}

impl SessionTable {
    /// Also returns the stored sessions, and the queues of ended ones that the last run had yet to drain.
    pub(crate) fn open(
        engine: &Engine,
        now: Time,
    ) -> Result<(Self, Vec<RecoveredSession>, Vec<QueueRef>), StorageError> {
        let (table, messages) = engine.open_table(&QueueName::new("mqtt-sessions").expect("a valid name"), now)?;
        let session_queues = engine.session_queues();
        let keyed = |session_queue: QueueRef| Some((session_queue.name().as_str().parse().ok()?, session_queue));
        let mut unclaimed: BTreeMap<u64, QueueRef> = session_queues.queues().into_iter().filter_map(keyed).collect();
        let next_key = unclaimed.last_key_value().map_or(0, |(key, _)| key + 1).into();

        let entries = messages.into_iter().map(|(message, _)| SessionTableEntry::of(&message).map_err(damaged));
        let mut entries: Vec<SessionTableEntry> = entries.collect::<Result<_, _>>()?;
        entries.sort_by_key(|entry| !matches!(entry, SessionTableEntry::Session { .. }));
        // A session is made and removed together with its session queue and its other entries.
        let mut sessions = BTreeMap::new();
        for entry in entries {
            match entry {
                SessionTableEntry::Session { key, record } => {
                    let session_queue = unclaimed.remove(&key).ok_or_else(|| damaged("a session has no queue"))?;
                    let stored = StoredSession::new(key, session_queue);
                    sessions.insert(key, RecoveredSession { record, stored, unreleased: Vec::new(), dedup_ids: None });
                }
                SessionTableEntry::Subscription { key, number, subscription } => {
                    let stored = &mut owner(&mut sessions, key)?.stored;
                    stored.next_number = stored.next_number.max(number + 1);
                    stored.subscriptions.insert(subscription.filter.clone(), (number, subscription));
                }
                SessionTableEntry::Unreleased { key, id } => owner(&mut sessions, key)?.unreleased.push(id),
                SessionTableEntry::LeftShare { key } => owner(&mut sessions, key)?.stored.has_left_share = true,
                SessionTableEntry::RetainedCursor { key, number, cursor } => {
                    owner(&mut sessions, key)?.stored.replays.cursors.insert(number, cursor);
                }
                SessionTableEntry::QueuedEnd { key, end } => {
                    owner(&mut sessions, key)?.stored.replays.queued_end = Some(end)
                }
                SessionTableEntry::Overtaken { key, number, topic, by } => {
                    owner(&mut sessions, key)?.stored.replays.overtaken.insert(topic, (number, by));
                }
                SessionTableEntry::DedupIds { key, number, ids } => {
                    owner(&mut sessions, key)?.dedup_ids.get_or_insert_default().restore(number, ids);
                }
                SessionTableEntry::Bridge { key, record } => {
                    owner(&mut sessions, key)?.stored.bridge = Some(record.into())
                }
            }
        }
        let store = Self { table, session_queues, next_key, sessions: (sessions.len() as u64).into() };
        Ok((store, sessions.into_values().collect(), unclaimed.into_values().collect()))
    }

    pub(crate) fn sessions(&self) -> u64 {
        self.sessions.load(Relaxed)
    }

    /// Makes room for a new session, unless there are `limit` already.
    pub(crate) fn create(&self, limit: u64, now: Time) -> Result<StoredSession, Refusal> {
        if !self.session_queues.has_disk_space() {
            return Err(Refusal::DiskFull);
        }
        if self.sessions.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).is_err() {
            return Err(Refusal::TooMany { what: "persistent sessions", limit: limit as usize });
        }
        let key = self.next_key.fetch_add(1, Relaxed);
        let source = QueueSource::parse(&key.to_string())?;
        let declared = self.session_queues.declare(&source, Some(&QueueArguments::default()), now);
        let session_queue = declared.and_then(|_| self.session_queues.queue(&source));
        session_queue.map(|it| StoredSession::new(key, it)).inspect_err(|_| _ = self.sessions.fetch_sub(1, Relaxed))
    }

    pub(crate) fn save(&self, stored: &StoredSession, record: &SessionRecord, now: Time) {
        self.table.put([SessionTableEntry::Session { key: stored.key, record: record.clone() }.into_message()], now);
    }

    /// Removes all of a session but its session queue, which is returned.
    pub(crate) fn remove(
        &self,
        stored: StoredSession,
        unreleased: impl Iterator<Item = u16>,
        has_dedup_ids: bool,
        now: Time,
    ) -> QueueRef {
        let StoredSession { key, session_queue, subscriptions, replays, .. } = stored;
        let mut names = vec![key.to_string(), left_share_name(key), bridge_name(key)];
        if has_dedup_ids {
            names.extend((0..dedup::CHUNKS as u64).map(|number| dedup::chunk_name(key, number)));
        }
        names.extend(replays.into_names(key));
        names.extend(subscriptions.values().map(|&(number, _)| subscription_name(key, number)));
        names.extend(unreleased.map(|id| unreleased_name(key, id)));
        self.table.remove(names.iter().map(String::as_str), now);
        self.sessions.fetch_sub(1, Relaxed);
        session_queue
    }

    /// Sets a subscription, in place of the one with its filter. Clients repeat theirs, which writes nothing.
    pub(crate) fn subscribe(&self, stored: &mut StoredSession, subscription: StoredSubscription, now: Time) -> Lsn {
        let number = match stored.subscriptions.get(&subscription.filter) {
            Some((_, same)) if *same == subscription => return Lsn::default(),
            Some(&(number, _)) => number,
            None => stored.next_number,
        };
        stored.next_number += 1;
        stored.subscriptions.insert(subscription.filter.clone(), (number, subscription.clone()));
        self.table.put([SessionTableEntry::Subscription { key: stored.key, number, subscription }.into_message()], now)
    }

    pub(crate) fn unsubscribe(&self, stored: &mut StoredSession, filter: &str, now: Time) -> Lsn {
        let Some((number, _)) = stored.subscriptions.remove(filter) else { return Lsn::default() };
        let key = stored.key;
        if is_share(filter) && !mem::replace(&mut stored.has_left_share, true) {
            self.table.put([SessionTableEntry::LeftShare { key }.into_message()], now);
        }
        stored.replays.cursors.remove(&number);
        self.table.remove([&*subscription_name(key, number), &*replay_state::cursor_name(key, number)], now)
    }

    pub(crate) fn await_release(&self, stored: &StoredSession, ids: impl Iterator<Item = u16>, now: Time) {
        self.table.put(ids.map(|id| SessionTableEntry::Unreleased { key: stored.key, id }.into_message()), now);
    }

    pub(crate) fn release(&self, stored: &StoredSession, ids: impl Iterator<Item = u16>, now: Time) -> Lsn {
        let names: Vec<_> = ids.map(|id| unreleased_name(stored.key, id)).collect();
        self.table.remove(names.iter().map(String::as_str), now)
    }
}

impl StoredSession {
    fn new(key: u64, session_queue: QueueRef) -> Self {
        let (subscriptions, replays) = (BTreeMap::new(), RetainedReplayState::default());
        Self { key, session_queue, subscriptions, next_number: 0, has_left_share: false, replays, bridge: None }
    }

    pub(crate) fn subscriptions(&self) -> impl Iterator<Item = &StoredSubscription> {
        self.subscriptions.values().map(|(_, subscription)| subscription)
    }

    /// Whether its session queue may hold messages of shared subscriptions.
    pub(crate) fn has_shared(&self) -> bool {
        self.has_left_share || self.subscriptions.keys().any(|filter| is_share(filter))
    }
}

fn is_share(filter: &str) -> bool {
    split_share(filter).0.is_some()
}

fn owner(sessions: &mut BTreeMap<u64, RecoveredSession>, key: u64) -> Result<&mut RecoveredSession, StorageError> {
    sessions.get_mut(&key).ok_or_else(|| damaged("an entry is of no session"))
}

fn damaged(what: impl ToString) -> StorageError {
    StorageError::Damaged { file: "the table of MQTT sessions".to_owned(), what: what.to_string() }
}

pub(crate) fn source_of(session_queue: &QueueRef) -> QueueSource {
    QueueSource::parse(session_queue.name().as_str()).expect("a queue's name is valid")
}
