//! A queue's durable state together with its messages.

use weir_model::{Offset, QueueName};

use super::{CheckpointInput, Ledger, QueueChange, QueueCheckpoint, QueueSpec, SharedBodies};
use crate::namespace::Namespace;
use crate::settings::{EffectiveSettings, QueueFacts, QueueOverrides, Settings};
use crate::storage::{Block, BlockItem, Lsn, MessageEntry, MessageStore, QueueNumber};

pub(crate) struct QueueContents {
    pub host: Namespace,
    pub name: QueueName,
    pub is_logged: bool,
    pub ledger: Ledger,
    pub store: MessageStore,
    /// The last record that this reflects. A reply about the queue waits until it is committed.
    pub applied: Lsn,
    /// The queue's spec and the record that created it, until the spec has been logged a second time.
    pub unrepeated_spec: Option<Box<(QueueSpec, Lsn)>>,
}

impl QueueContents {
    pub(crate) fn created(spec: QueueSpec, lsn: Lsn) -> Self {
        let unrepeated_spec = Some(Box::new((spec.clone(), lsn)));
        Self { is_logged: true, applied: lsn, unrepeated_spec, ..Self::unlogged(spec) }
    }

    /// A transient queue on a single node.
    pub(crate) fn unlogged(spec: QueueSpec) -> Self {
        let is_transient = !spec.is_durable();
        let QueueSpec { host, name, mode, first, arguments } = spec;
        let ledger = Ledger { mode, arguments, is_transient, next_offset: first, ..Ledger::default() };
        let store = MessageStore::new(Vec::new(), first);
        Self { host, name, is_logged: false, ledger, store, applied: Lsn::default(), unrepeated_spec: None }
    }

    pub(crate) fn restore(saved: QueueCheckpoint, bodies: &SharedBodies) -> Self {
        let QueueCheckpoint { key, host, name, applied, mut ledger, blocks } = saved;
        ledger.kept = ledger.find_kept();
        let mut store = MessageStore::new(blocks, ledger.next_offset);
        store.note_shared_saving(bodies.saving_of(key), &ledger.held);
        Self { host, name, is_logged: true, store, ledger, applied, unrepeated_spec: None }
    }

    pub(crate) fn settings_under(&self, settings: &Settings) -> EffectiveSettings {
        let own = QueueOverrides::from_list(&self.ledger.settings);
        settings.effective(self.facts(), own)
    }

    pub(crate) fn facts(&self) -> QueueFacts<'_> {
        let (mode, arguments) = (self.ledger.mode, self.ledger.arguments.as_ref());
        QueueFacts { host: &self.host, name: &self.name, mode, arguments }
    }

    /// What a checkpoint writes. It [seals](MessageStore::seal_tail) the tail.
    pub(crate) fn snapshot(&mut self, key: QueueNumber) -> CheckpointInput {
        CheckpointInput { saved: self.saved(key), tail: self.store.seal_tail() }
    }

    /// The queue without the messages that are in no block yet.
    pub(crate) fn saved(&self, key: QueueNumber) -> QueueCheckpoint {
        debug_assert!(self.ledger.is_index_current());
        let (host, name, ledger) = (self.host.clone(), self.name.clone(), self.ledger.clone());
        QueueCheckpoint { key, host, name, applied: self.applied, ledger, blocks: self.store.stored_blocks() }
    }

    /// Adopts the block index that a checkpoint built from an earlier snapshot of this queue.
    pub(crate) fn install(&mut self, saved: QueueCheckpoint, bodies: &SharedBodies) {
        let below = saved.ledger.next_offset;
        let stored_since = self.ledger.held.count_in(below..=self.ledger.next_offset);
        let released_since = self.ledger.held.len() - stored_since < saved.ledger.held.len();
        self.install_blocks(saved.blocks, &saved.ledger, true, released_since);
        self.store.note_shared_saving(bodies.saving_of(saved.key), &saved.ledger.held);
    }

    /// As [`MessageStore::install`], for blocks whose deadlines were worked out under the ledger `earlier`.
    pub(crate) fn install_blocks(&mut self, blocks: Vec<Block>, earlier: &Ledger, has_tail: bool, has_garbage: bool) {
        self.store.install(blocks, has_tail, has_garbage);
        if earlier.rules != self.ledger.rules {
            self.ledger.recheck_expiry(&mut self.store);
        }
    }

    /// A loader was asked for `request`, and has read only `loaded` of the `items` in the block at `place`. This makes
    /// those a block of their own in the index, and the held messages before and after them others.
    pub(crate) fn split_block(
        &mut self,
        request: Offset,
        place: (u64, u64),
        items: &[(Offset, BlockItem)],
        loaded: &[(Offset, MessageEntry)],
    ) {
        let Some(block) = self.store.block_of(request).filter(|block| block.place() == place) else { return };
        let is_loaded = |offset: Offset| loaded.binary_search_by_key(&offset, |(offset, _)| *offset).is_ok();
        let is_kept =
            |offset| block.offsets().contains(&offset) && (self.ledger.held.contains(offset) || is_loaded(offset));
        let items = items.iter().filter(|(offset, _)| is_kept(*offset));
        let items = Vec::from_iter(items.map(|(offset, item)| {
            // The block's own deadlines know better, if its messages have been looked at since they were written.
            (*offset, item, self.ledger.deadlines_of_item(*offset, item).no_sooner_than(block.deadlines))
        }));
        // A part also starts at the next message that is due, so that finding it does not read all those before.
        let next_due =
            [0, 1].map(|kind| items.iter().filter_map(|it| Some((it.2.0[kind]?, it.0))).min().map(|it| it.1));
        let parts = items.chunk_by(|earlier, later| match (is_loaded(earlier.0), is_loaded(later.0)) {
            (false, false) => !next_due.contains(&Some(later.0)),
            (earlier, later) => earlier == later,
        });
        let parts = parts.map(|items| {
            let mut part = Block { len: block.len, ..Block::starting(items[0].0, items[0].1, place.0, place.1) };
            items.iter().for_each(|&(offset, item, deadlines)| part.count(offset, item, deadlines));
            part
        });
        self.store.split(request, parts.collect());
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
