//! The nodes that have clients, and the logged frames that each has yet to acknowledge. A disk format.
//!
//! The entry `<node>` holds a node's incarnation as eight little-endian bytes, and `<node>/<number>` a frame's items.

use std::collections::BTreeMap;

use weir_core::{Engine, StorageError, Table};
use weir_model::{Content, Message, PropertyFormat, QueueName, Time};

pub(super) struct LinkTable(Table);

/// What an earlier leader has left of one node.
#[derive(Default)]
pub(super) struct StoredNode {
    pub incarnation: u64,
    pub frames: BTreeMap<u64, Message>,
}

impl LinkTable {
    pub(super) fn open(engine: &Engine, now: Time) -> Result<(Self, BTreeMap<u64, StoredNode>), StorageError> {
        let (table, entries) = engine.open_table(&QueueName::new("links").expect("a valid name"), now)?;
        let mut nodes = BTreeMap::<u64, StoredNode>::new();
        let read = entries.into_iter().try_for_each(|(entry, _)| {
            let (node, number) = entry.key().split_once('/').map_or((entry.key(), None), |(node, it)| (node, Some(it)));
            let stored = nodes.entry(node.parse().ok()?).or_default();
            match number {
                Some(number) => _ = stored.frames.insert(number.parse().ok()?, entry.clone()),
                None => stored.incarnation = u64::from_le_bytes(entry.body().try_into().ok()?),
            }
            Some(())
        });
        let damaged =
            || StorageError::Damaged { file: "the table of links".into(), what: "an entry is of no node".into() };
        read.map(|()| (Self(table), nodes)).ok_or_else(damaged)
    }

    pub(super) fn add_node(&self, node: u64, incarnation: u64, now: Time) {
        self.0.put([entry(&node.to_string(), &incarnation.to_le_bytes())], now);
    }

    pub(super) fn remove_node(&self, node: u64, frames: impl Iterator<Item = u64>, now: Time) {
        let names = Vec::from_iter(frames.map(|number| frame_name(node, number)).chain([node.to_string()]));
        self.0.remove(names.iter().map(String::as_str), now);
    }

    /// Adds a frame, and removes those that the node has had.
    pub(super) fn write_frames(
        &self,
        node: u64,
        added: Option<(u64, &[u8])>,
        removed: impl Iterator<Item = u64>,
        now: Time,
    ) {
        let added = Vec::from_iter(added.map(|(number, items)| entry(&frame_name(node, number), items)));
        let removed = Vec::from_iter(removed.map(|number| frame_name(node, number)));
        if !added.is_empty() || !removed.is_empty() {
            self.0.write(added, removed.iter().map(String::as_str), now);
        }
    }
}

fn frame_name(node: u64, number: u64) -> String {
    format!("{node}/{number}")
}

fn entry(name: &str, body: &[u8]) -> Message {
    Message::new(name, Content::new(PropertyFormat::Mqtt, &[], body))
}
