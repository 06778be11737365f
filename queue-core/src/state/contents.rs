//! A queue's durable state together with its messages.

use weir_model::{Offset, QueueName};

use super::{CheckpointInput, Ledger, QueueChange, QueueCheckpoint, QueueSpec};
use crate::namespace::Namespace;
use crate::storage::{Lsn, MessageEntry, MessageStore, QueueNumber};

pub(crate) struct QueueContents {
    pub host: Namespace,
    pub name: QueueName,
    pub durable: bool,
    pub ledger: Ledger,
    pub store: MessageStore,
    /// The last record that this reflects. A reply about the queue waits until it is committed.
    pub applied: Lsn,
    /// The queue's spec and the record that created it, until the spec has been logged a second time.
    pub unrepeated_spec: Option<Box<(QueueSpec, Lsn)>>,
}

impl QueueContents {
    pub(crate) fn created(spec: QueueSpec, lsn: Lsn) -> Self {
        let durable = spec.is_durable();
        let unrepeated_spec = durable.then(|| Box::new((spec.clone(), lsn)));
        let QueueSpec { host, name, mode, first, arguments } = spec;
        let ledger = Ledger { mode, arguments, next_offset: first, ..Ledger::default() };
        Self { host, name, durable, ledger, store: MessageStore::new(Vec::new(), first), applied: lsn, unrepeated_spec }
    }

    pub(crate) fn restore(saved: QueueCheckpoint) -> Self {
        let QueueCheckpoint { host, name, applied, mut ledger, blocks, .. } = saved;
        ledger.kept = ledger.find_kept();
        ledger.index_groups();
        let store = MessageStore::new(blocks, ledger.next_offset);
        Self { host, name, durable: true, store, ledger, applied, unrepeated_spec: None }
    }

    pub(crate) fn snapshot(&self, key: QueueNumber) -> CheckpointInput {
        debug_assert!(self.ledger.is_index_current());
        let (blocks, tail) = self.store.snapshot();
        let (host, name, ledger) = (self.host.clone(), self.name.clone(), self.ledger.clone());
        CheckpointInput { saved: QueueCheckpoint { key, host, name, applied: self.applied, ledger, blocks }, tail }
    }

    /// Adopts the block index that a checkpoint built from an earlier snapshot of this queue.
    pub(crate) fn install(&mut self, saved: QueueCheckpoint) {
        let below = saved.ledger.next_offset;
        let stored_since = self.ledger.held.count_in(below..=self.ledger.next_offset);
        let released_since = self.ledger.held.len() - stored_since < saved.ledger.held.len();
        self.store.install(saved.blocks, below, released_since);
    }

    /// Applies a change. Live work, recovery and followers all go through here.
    pub(crate) fn apply(&mut self, change: QueueChange, lsn: Lsn) {
        self.applied = lsn;
        self.ledger.apply(&change, &mut self.store);
        if matches!(change, QueueChange::CreateGroup { .. }) {
            self.ledger.index_groups();
        }
        if let QueueChange::Store { first, at, messages } = change {
            for (offset, message) in (first.0..).map(Offset).zip(messages) {
                let stored = MessageEntry { message, at, lsn };
                let deadlines = self.ledger.deadlines_of(offset, &stored);
                self.store.push(offset, stored, deadlines);
            }
        }
    }
}
