//! Tables whose entries no longer fit together, because some of the records that changed them are lost.

use std::collections::{BTreeMap, HashMap, HashSet};

use weir_model::{Message, Offset};

use super::queue::QueueRepair;
use super::state::RepairState;
use super::{MessageMap, messages_in_log};
use crate::namespace::Namespace;
use crate::state::{DamagedLog, QueueChange};
use crate::storage::{OffsetSet, StorageResult};

/// Here the entry `7` is the session that has the session queue `7`, and those named `7/...` belong to it.
const SESSIONS: &str = "mqtt-sessions";

/// Each key's latest entry, with the client id if it is a session.
type TableEntries = HashMap<String, (Offset, Option<String>)>;

pub(super) fn reconcile(state: &mut RepairState, log: &DamagedLog<'_>) -> StorageResult<()> {
    let is_table = |repair: &QueueRepair| repair.checkpoint.host.as_str() == Namespace::TABLES;
    let tables = state.queues.iter().filter(|(_, repair)| is_table(repair));
    let mut in_log =
        messages_in_log(log, tables.map(|(&key, repair)| (key, &repair.checkpoint.ledger.held)).collect())?;
    let (mut sessions, mut is_whole) = (None, state.is_exact());
    for (&key, table) in state.queues.iter_mut().filter(|(_, repair)| is_table(repair)) {
        let entries = keep_latest(table, in_log.remove(&key).unwrap_or_default(), log)?;
        if table.checkpoint.name.as_str() == SESSIONS {
            is_whole &= table.lost.is_empty();
            sessions = Some((key, entries));
        }
    }

    let session_queues =
        state.queues.values_mut().filter(|repair| repair.checkpoint.host.as_str() == Namespace::SESSION_QUEUES);
    let session_queues = session_queues
        .map(|session_queue| (session_queue.checkpoint.name.as_str().to_owned(), session_queue))
        .collect();
    let (table, entries) = sessions.unzip();
    let orphans = match_sessions(&entries.unwrap_or_default(), session_queues, is_whole);
    if let Some(table) = table.filter(|_| !is_whole).and_then(|key| state.queues.get_mut(&key)) {
        table.lose(&orphans);
    }
    Ok(())
}

/// Drops the entries that a later one replaces.
fn keep_latest(table: &mut QueueRepair, in_log: MessageMap, log: &DamagedLog<'_>) -> StorageResult<TableEntries> {
    let (mut entries, mut replaced) = (TableEntries::new(), table.checkpoint.ledger.held.clone());
    let blocks = table.checkpoint.blocks.iter().map(|block| block.read_messages(log.disk));
    for part in blocks.chain([Ok(Vec::from_iter(in_log))]) {
        for (offset, stored) in part?.into_iter().filter(|(offset, _)| replaced.contains(*offset)) {
            let (key, entry) = (stored.message.key(), (offset, client_id(&stored.message)));
            if entries.get(key).is_none_or(|other| *other < entry) {
                entries.insert(key.to_owned(), entry);
            }
        }
    }
    entries.values().for_each(|&(offset, _)| _ = replaced.remove(offset));
    table.apply(&QueueChange::Drop(replaced));
    Ok(entries)
}

/// A session's entry starts with its kind, which is 0, its number and its client id.
fn client_id(entry: &Message) -> Option<String> {
    let (kind, _, id): (u32, u64, String) = postcard::from_bytes(entry.body()).ok()?;
    (kind == 0).then_some(id)
}

/// Returns the entries that belong to no session. A session needs its session queue, and must be its client's latest.
fn match_sessions(
    entries: &TableEntries,
    mut session_queues: BTreeMap<String, &mut QueueRepair>,
    is_whole: bool,
) -> OffsetSet {
    let mut sessions = Vec::from_iter(entries.iter().filter(|(key, _)| session_queues.contains_key(*key)));
    sessions.sort_by_key(|(_, (offset, _))| *offset);
    let by_client = sessions.into_iter().map(|(key, (_, client_id))| (client_id.as_ref().ok_or(key), key));
    let by_client: HashMap<_, _> = by_client.collect();
    let sessions: HashSet<&str> = by_client.into_values().map(String::as_str).collect();
    for (name, session_queue) in &mut session_queues {
        session_queue.client_id = entries.get(name).and_then(|(_, client_id)| client_id.clone());
        // The broker would take the session queue's session to have ended, and delete the messages.
        if !is_whole && !sessions.contains(name.as_str()) && !session_queue.checkpoint.ledger.held.is_empty() {
            session_queue.abandon();
        }
    }
    let is_orphan = |key: &str| !sessions.contains(key.split_once('/').map_or(key, |(session, _)| session));
    entries.iter().filter(|(key, _)| is_orphan(key)).map(|(_, (offset, _))| *offset).collect()
}
