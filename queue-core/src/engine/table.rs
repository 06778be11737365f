//! Durable maps for state that belongs to no queue, such as sessions, retained messages and exchanges.
//!
//! A table is a hidden queue that holds the latest message for each key. So an entry is written to the log and to one
//! segment, and not again at every checkpoint.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_model::{Message, Offset, QueueName, Time};

use super::EngineState;
use crate::namespace::Namespace;
use crate::queue::Queue;
use crate::state::{QueueChange, TableContents};
use crate::storage::{Lsn, OffsetSet, StorageResult};

/// Maps a message's [key](Message::key) to the message. It cannot be read while it is open: its owner keeps what
/// it needs in memory. Writes are never refused, so ask [`Engine::has_disk_space`](crate::Engine::has_disk_space)
/// before one that a client can repeat.
pub struct Table {
    engine: Arc<EngineState>,
    queue: Arc<Queue>,
    offsets: Mutex<HashMap<Box<str>, Offset>>,
}

/// A table's messages with the time that each was written, oldest first.
type Entries = Vec<(Message, Time)>;

impl Table {
    /// Reads the table from disk.
    pub(super) fn open(engine: &Arc<EngineState>, name: &QueueName, now: Time) -> StorageResult<(Self, Entries)> {
        let queue = engine.catalog.ensure(&Namespace::new(Namespace::TABLES), name, now);
        let _segments_stay = engine.files.segment_gate.read();
        let stored =
            engine.transact(&queue, now, |_, txn| TableContents::of(txn.contents)).read(&*engine.files.disk)?;
        let offsets = HashMap::from_iter(stored.iter().map(|(offset, stored)| (stored.message.key().into(), *offset)));
        let entries = stored.into_iter().map(|(_, stored)| (stored.message.detached(), stored.at)).collect();
        Ok((Self { engine: engine.clone(), queue, offsets: offsets.into() }, entries))
    }

    /// Sets entries, in place of those with the same keys.
    pub fn put(&self, entries: impl IntoIterator<Item = Message>, now: Time) -> Lsn {
        self.write(entries.into_iter().collect(), [], now)
    }

    pub fn remove<'a>(&self, keys: impl IntoIterator<Item = &'a str>, now: Time) -> Lsn {
        self.write(Vec::new(), keys, now)
    }

    /// Removes some entries and sets others, in one commit.
    pub fn write<'a>(&self, entries: Vec<Message>, removed: impl IntoIterator<Item = &'a str>, now: Time) -> Lsn {
        let mut offsets = self.offsets.lock();
        let mut obsolete: OffsetSet = removed.into_iter().filter_map(|key| offsets.remove(key)).collect();
        let _together = self.engine.services.log.hold();
        self.engine.transact(&self.queue, now, |_, txn| {
            for (offset, entry) in (txn.contents.ledger.next_offset.0..).map(Offset).zip(&entries) {
                if let Some(replaced) = offsets.insert(entry.key().into(), offset) {
                    obsolete.insert(replaced);
                }
            }
            if !entries.is_empty() {
                txn.store(entries);
            }
            if !obsolete.is_empty() {
                txn.change(QueueChange::Drop(obsolete));
            }
            txn.contents.applied
        })
    }
}
