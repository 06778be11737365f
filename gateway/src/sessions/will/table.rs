//! Wills on disk, other than those in the record of a persistent session.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use weir_core::{Engine, StorageError, Table};
use weir_model::{Content, Message, PropertyFormat, QueueName, Time};

use super::{ClientWill, ENTRY_BYTES};

/// How much of the disk's reserve wills may take each time that the disk is full. An operator often restarts the broker
/// then, and those in memory would be lost.
const RESERVE_BYTES: usize = 1 << 20;

/// Names a will in the table. Later wills have higher keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WillKey(pub u64);

pub(crate) struct WillTable {
    table: Table,
    next_key: AtomicU64,
    /// What has been added since the disk last had room.
    bytes_while_full: AtomicUsize,
    /// The entries that did not fit in [`RESERVE_BYTES`].
    unwritten: Mutex<BTreeMap<WillKey, Message>>,
}

impl WillTable {
    /// Returns the wills that the last run left. Their connections ended with it, so all of them are due.
    pub(crate) fn open(engine: &Engine, now: Time) -> Result<(Self, Vec<(WillKey, ClientWill)>), StorageError> {
        let (table, entries) = engine.open_table(&QueueName::new("mqtt-wills").expect("a valid name"), now)?;
        let read = |(entry, _): &(Message, Time)| {
            Some((WillKey(entry.key().parse().ok()?), postcard::from_bytes(entry.body()).ok()?))
        };
        let damaged =
            || StorageError::Damaged { file: "the table of MQTT wills".into(), what: "an entry is no will".into() };
        let wills: Vec<_> = entries.iter().map(read).collect::<Option<_>>().ok_or_else(damaged)?;
        let next_key = wills.iter().map(|(key, _)| key.0.saturating_add(1)).max().unwrap_or(0).into();
        Ok((Self { table, next_key, bytes_while_full: 0.into(), unwritten: Mutex::default() }, wills))
    }

    /// Adds the will of a clean session, at once or when the disk has room.
    ///
    /// CONNACK does not wait for the sync. What the client stores later, such as a retained "online", is behind the
    /// will in the log, so it cannot outlast a crash without it.
    pub(crate) fn add(&self, engine: &Engine, will: &ClientWill, now: Time) -> WillKey {
        let (key, entry) = self.new_entry(will);
        let bytes = entry.size() + ENTRY_BYTES;
        let has_room = if engine.has_disk_space() {
            self.bytes_while_full.store(0, Relaxed);
            true
        } else {
            self.bytes_while_full.fetch_add(bytes, Relaxed) + bytes <= RESERVE_BYTES
        };
        if has_room {
            self.table.put([entry], now);
        } else {
            self.unwritten.lock().insert(key, entry);
        }
        key
    }

    /// Adds a will that leaves the record of a persistent session. It frees as much of the disk as it takes.
    pub(super) fn move_in(&self, will: &ClientWill, now: Time) -> WillKey {
        let (key, entry) = self.new_entry(will);
        self.table.put([entry], now);
        key
    }

    pub(crate) fn remove(&self, key: WillKey, now: Time) {
        if self.unwritten.lock().remove(&key).is_none() {
            self.table.remove([&*key.0.to_string()], now);
        }
    }

    /// Writes the oldest entry that the disk had no room for, and says whether there was one.
    pub(crate) fn write_next(&self, now: Time) -> bool {
        // The lock is held over the write, or a removal could come first and leave the entry behind.
        let mut unwritten = self.unwritten.lock();
        unwritten.pop_first().map(|(_, entry)| self.table.put([entry], now)).is_some()
    }

    fn new_entry(&self, will: &ClientWill) -> (WillKey, Message) {
        let key = self.next_key.fetch_add(1, Relaxed);
        let body = postcard::to_stdvec(will).expect("a will is plain data");
        (WillKey(key), Message::new(&key.to_string(), Content::new(PropertyFormat::Mqtt, &[], &body)))
    }
}
