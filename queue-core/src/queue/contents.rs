//! A queue's durable state together with its messages.

use crate::ledger::Ledger;
use crate::record::Change;
use crate::storage::checkpoint::QueueImage;
use crate::storage::store::{Store, Stored};
use crate::{Lsn, Mode, Offset};

pub(crate) struct Contents {
    pub ledger: Ledger,
    pub store: Store,
    /// The last record that this reflects. A reply about the queue waits until it is committed.
    pub applied: Lsn,
}

impl Contents {
    pub(crate) fn empty(mode: Mode, first: Offset, created: Lsn) -> Self {
        let ledger = Ledger { mode, next_offset: first, ..Ledger::default() };
        Self { ledger, store: Store::new(Vec::new(), first), applied: created }
    }

    pub(crate) fn restore(image: QueueImage) -> Self {
        Self { store: Store::new(image.blocks, image.ledger.next_offset), ledger: image.ledger, applied: image.applied }
    }

    /// Takes on the index that a checkpoint made from an earlier copy of this.
    pub(crate) fn install(&mut self, image: QueueImage) {
        let below = image.ledger.next_offset;
        let stored_since = self.ledger.held.count_in(below..=self.ledger.next_offset);
        let released_since = self.ledger.held.len() - stored_since < image.ledger.held.len();
        self.store.install(image.blocks, below, released_since);
    }

    /// The one way in for a change, live and on recovery.
    pub(crate) fn apply(&mut self, change: Change, lsn: Lsn) {
        self.applied = lsn;
        self.ledger.apply(&change, |offset| self.store.release(offset));
        match change {
            Change::Store { at, messages, .. } => {
                messages.into_iter().for_each(|message| self.store.push(Stored { message, at, lsn }));
            }
            Change::Drop(offsets) => self.store.release_all(&offsets),
            _ => {}
        }
    }
}
