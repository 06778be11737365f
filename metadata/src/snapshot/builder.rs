//! The state machine's transition: from the definitions in the log to the next snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use weir_core::{DefinitionChange, METADATA_TABLE};
use weir_exchanges::{TOPOLOGY_TABLE, TopologyEntry};
use weir_model::Message;

use super::Snapshot;
use crate::key::{Command, Key, Kind};
use crate::objects::{Binding, Exchange, Object, Queue};

#[derive(Default)]
pub struct SnapshotBuilder {
    snapshot: Snapshot,
    /// What each row of the table of exchanges stands for.
    topology_rows: HashMap<Arc<str>, Key>,
}

impl SnapshotBuilder {
    pub fn reads(table: &str) -> bool {
        matches!(table, METADATA_TABLE | TOPOLOGY_TABLE)
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Returns the key of the object that has changed, if one has.
    pub fn apply(&mut self, change: DefinitionChange) -> Option<Key> {
        let Command { key, text, .. } = match change {
            DefinitionChange::Queue { virtual_host, name, definition: Some(definition) } => {
                Queue::of(&virtual_host, name, &definition).put()
            }
            DefinitionChange::Queue { virtual_host, name, definition: None } => {
                Command::remove(Key::new(Kind::Queue, &virtual_host, name.as_str()))
            }
            DefinitionChange::Row { table, key, row } if table.as_str() == METADATA_TABLE => self.own_row(&key, row)?,
            DefinitionChange::Row { key, row, .. } => self.topology_row(key, row)?,
        };
        self.snapshot.set(&key, text).then_some(key)
    }

    fn own_row(&mut self, key: &str, row: Option<Message>) -> Option<Command> {
        let body = row.as_ref().map(Message::body);
        if self.snapshot.files.read_row(key, body) {
            return None;
        }
        let text = body.map(|body| String::from_utf8_lossy(body).into());
        Some(Command { key: Key::try_from(key.to_owned()).ok()?, text, place: None })
    }

    fn topology_row(&mut self, key: Arc<str>, row: Option<Message>) -> Option<Command> {
        let Some(row) = row else { return self.topology_rows.remove(&key).map(Command::remove) };
        let command = match TopologyEntry::read(&row)? {
            (virtual_host, TopologyEntry::Exchange { name, spec }) => Exchange { name, virtual_host, spec }.put(),
            (virtual_host, TopologyEntry::Binding(stored)) => Binding::of(&virtual_host, stored.binding()).put(),
        };
        self.topology_rows.insert(key, command.key.clone());
        Some(command)
    }
}
