//! Tells an observer what the log says about the definitions of queues, and about the rows of some tables.
//!
//! A leader feeds it the records that it logs, and a follower those that it applies. So the observers on all nodes see
//! the same changes in the same order.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use weir_model::{Message, Mode, Offset, QueueArguments, QueueName};

use super::{LogRecord, QueueChange, QueueContents};
use crate::namespace::Namespace;
use crate::settings::{QueueOverrides, StoredSetting};
use crate::storage::{Block, BlockEntries, Disk, Lsn, OffsetSet, QueueNumber, StorageResult};

/// The table that has the users and policies. Every start fills it from the configuration file.
pub const METADATA_TABLE: &str = "metadata";
/// The key of a row there, which says that the table has more than a file would give it again.
pub const EDITED_ROW: &str = "edited";
/// The table that has the samples for the dashboard's charts.
pub const HISTORY_TABLE: &str = "history";
/// The table that has the operators who are signed in.
pub const LOGINS_TABLE: &str = "logins";

/// It is called under the core's locks, so it must only note what it is told.
pub trait DefinitionObserver: Send + Sync {
    /// Whether the rows of this [table](crate::Table) are wanted.
    fn watches(&self, table: &str) -> bool;

    /// These are all the definitions, in place of any earlier ones.
    fn replace(&self, all: Vec<DefinitionChange>);

    fn apply(&self, changes: Vec<DefinitionChange>);
}

/// None stands for a removal.
pub enum DefinitionChange {
    Queue { virtual_host: Box<str>, name: QueueName, definition: Option<QueueDefinition> },
    Row { table: QueueName, key: Arc<str>, row: Option<Message> },
}

/// What a durable queue is, apart from its messages and groups.
#[derive(Clone, Default)]
pub struct QueueDefinition {
    pub mode: Mode,
    pub arguments: Option<Arc<QueueArguments>>,
    settings: Vec<StoredSetting>,
}

impl QueueDefinition {
    /// Those that were set through the API.
    pub fn settings(&self) -> QueueOverrides {
        QueueOverrides::from_list(&self.settings)
    }
}

/// The entries of a table, taken under its lock so that they can be read without it.
pub(crate) struct TableContents(OffsetSet, Vec<Block>, BlockEntries);

impl TableContents {
    pub(crate) fn of(contents: &QueueContents) -> Self {
        let (blocks, tail) = contents.store.snapshot();
        Self(contents.ledger.held.clone(), blocks, tail)
    }

    /// Oldest first.
    pub(crate) fn read(self, disk: &dyn Disk) -> StorageResult<BlockEntries> {
        let (Self(held, blocks, tail), mut entries) = (self, Vec::new());
        for part in blocks.iter().map(|block| block.read_messages(disk)).chain([Ok(tail)]) {
            entries.extend(part?.into_iter().filter(|(offset, _)| held.contains(*offset)));
        }
        Ok(entries)
    }
}

pub(crate) struct DefinitionFeed {
    observer: Arc<dyn DefinitionObserver>,
    queues: FxHashMap<QueueNumber, TrackedQueue>,
    unsent: Vec<DefinitionChange>,
    has_sent: bool,
}

struct TrackedQueue {
    host: Namespace,
    name: QueueName,
    /// A queue's checkpoint may be newer than the first record that is fed.
    applied: Lsn,
    definition: QueueDefinition,
    rows: Option<Box<TableRows>>,
}

#[derive(Default)]
struct TableRows {
    keys: FxHashMap<Offset, Arc<str>>,
    latest: HashMap<Arc<str>, Offset>,
}

impl DefinitionFeed {
    /// [Add](Self::add) the queues that exist, and then [send](Self::send).
    pub(crate) fn new(observer: Arc<dyn DefinitionObserver>) -> Self {
        Self { observer, queues: FxHashMap::default(), unsent: Vec::new(), has_sent: false }
    }

    /// Reads the disk if the queue is a watched table.
    pub(crate) fn add(&mut self, key: QueueNumber, contents: &QueueContents, disk: &dyn Disk) -> StorageResult<()> {
        let (QueueContents { host, name, applied, .. }, ledger) = (contents, &contents.ledger);
        if ledger.is_transient {
            return Ok(());
        }
        let (arguments, settings) = (ledger.arguments.clone().map(Arc::new), ledger.settings.clone());
        self.track(key, (host, name), *applied, QueueDefinition { mode: ledger.mode, arguments, settings });
        if let Some(TrackedQueue { rows: Some(rows), .. }) = self.queues.get_mut(&key) {
            let entries = TableContents::of(contents).read(disk)?;
            self.unsent.extend(entries.iter().map(|(offset, stored)| rows.put(name, *offset, &stored.message)));
        }
        Ok(())
    }

    /// Whether a change to a queue of `host` can be one to a definition.
    pub(crate) fn may_want(host: &Namespace, change: &QueueChange) -> bool {
        use QueueChange::{BecomeStream, Configure, Declare, Delete};
        matches!(change, Declare(_) | Configure(_) | BecomeStream | Delete) || host.as_str() == Namespace::TABLES
    }

    pub(crate) fn take(&mut self, lsn: Lsn, record: &LogRecord) {
        match record {
            LogRecord::CreateQueue { queue, spec } if spec.is_durable() => {
                let (mode, arguments) = (spec.mode, spec.arguments.clone().map(Arc::new));
                let definition = QueueDefinition { mode, arguments, settings: Vec::new() };
                self.track(*queue, (&spec.host, &spec.name), lsn, definition);
            }
            LogRecord::Change { queue, change } => self.take_change(lsn, *queue, change),
            LogRecord::CreateQueue { .. } | LogRecord::Reminder { .. } => {}
        }
    }

    pub(crate) fn take_change(&mut self, lsn: Lsn, key: QueueNumber, change: &QueueChange) {
        let is_new = |queue: &&mut TrackedQueue| lsn > queue.applied || matches!(change, QueueChange::Delete);
        let Some(queue) = self.queues.get_mut(&key).filter(is_new) else { return };
        let (name, definition) = (&queue.name, &mut queue.definition);
        match (change, &mut queue.rows) {
            (QueueChange::Store { first, messages, .. }, Some(rows)) => {
                let stored = (first.0..).map(Offset).zip(messages);
                return self.unsent.extend(stored.map(|(offset, message)| rows.put(name, offset, message)));
            }
            (QueueChange::Drop(offsets), Some(rows)) => {
                return self.unsent.extend(offsets.iter().filter_map(|offset| rows.remove(name, offset)));
            }
            (QueueChange::Delete, None) => {
                return self.unsent.extend(self.queues.remove(&key).map(|queue| queue.change(None)));
            }
            (QueueChange::Declare(arguments), None) => definition.arguments = Some(arguments.clone().into()),
            (QueueChange::Configure(settings), None) => definition.settings.clone_from(settings),
            (QueueChange::BecomeStream, None) => (definition.mode, definition.arguments) = (Mode::Stream, None),
            _ => return,
        }
        self.unsent.push(queue.change(Some(queue.definition.clone())));
    }

    /// Passes on what has been taken, as one change.
    pub(crate) fn send(&mut self) {
        let changes = std::mem::take(&mut self.unsent);
        if !std::mem::replace(&mut self.has_sent, true) {
            self.observer.replace(changes);
        } else if !changes.is_empty() {
            self.observer.apply(changes);
        }
    }

    fn track(&mut self, key: QueueNumber, place: (&Namespace, &QueueName), applied: Lsn, definition: QueueDefinition) {
        let (host, name) = (place.0.clone(), place.1.clone());
        let is_watched = host.as_str() == Namespace::TABLES && self.observer.watches(name.as_str());
        if is_watched || !host.is_internal() {
            let queue = TrackedQueue { host, name, applied, definition, rows: is_watched.then(Box::default) };
            self.unsent.extend((!is_watched).then(|| queue.change(Some(queue.definition.clone()))));
            self.queues.insert(key, queue);
        }
    }
}

impl TrackedQueue {
    fn change(&self, definition: Option<QueueDefinition>) -> DefinitionChange {
        DefinitionChange::Queue { virtual_host: self.host.as_str().into(), name: self.name.clone(), definition }
    }
}

impl TableRows {
    fn put(&mut self, table: &QueueName, offset: Offset, row: &Message) -> DefinitionChange {
        let key: Arc<str> = row.key().into();
        self.keys.insert(offset, key.clone());
        self.latest.insert(key.clone(), offset).inspect(|replaced| _ = self.keys.remove(replaced));
        DefinitionChange::Row { table: table.clone(), key, row: Some(row.clone()) }
    }

    /// Nothing changes if a later row has replaced this one.
    fn remove(&mut self, table: &QueueName, offset: Offset) -> Option<DefinitionChange> {
        let key = self.keys.remove(&offset)?;
        self.latest.remove(&key);
        Some(DefinitionChange::Row { table: table.clone(), key, row: None })
    }
}
