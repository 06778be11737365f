//! The messages of a tail that a checkpoint is writing.

use std::sync::Arc;

use weir_model::{Offset, Time};

use super::{BlockEntries, MessageEntry};

/// The queue and the checkpoint read one list. Copying it, or freeing it, under the queue's lock would touch every
/// message, and so stall the queue's clients for milliseconds at each checkpoint.
pub(super) struct SealedMessages {
    /// Never empty.
    entries: Arc<BlockEntries>,
    is_released: Vec<bool>,
}

impl SealedMessages {
    pub(super) fn of(entries: &Arc<BlockEntries>) -> Option<Self> {
        (!entries.is_empty()).then(|| Self { entries: entries.clone(), is_released: vec![false; entries.len()] })
    }

    pub(super) fn first(&self) -> Offset {
        self.entries[0].0
    }

    pub(super) fn last(&self) -> Offset {
        self.entries[self.entries.len() - 1].0
    }

    /// Whether the checkpoint has let go of them, as it does when it fails.
    pub(super) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.entries) == 1
    }

    pub(super) fn get(&self, offset: Offset) -> Option<&MessageEntry> {
        self.index_of(offset).map(|index| &self.entries[index].1)
    }

    /// The message stays in memory with the others.
    pub(super) fn release(&mut self, offset: Offset) -> Option<&MessageEntry> {
        let index = self.index_of(offset)?;
        self.is_released[index] = true;
        Some(&self.entries[index].1)
    }

    /// The first of them that was stored at `time` or later.
    pub(super) fn first_at(&self, time: Time) -> Option<Offset> {
        self.entries.get(self.entries.partition_point(|(_, stored)| stored.at < time)).map(|(offset, _)| *offset)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Offset, &MessageEntry)> {
        let held = self.entries.iter().zip(&self.is_released).filter(|(_, is_released)| !**is_released);
        held.map(|((offset, stored), _)| (*offset, stored))
    }

    fn index_of(&self, offset: Offset) -> Option<usize> {
        index_of(&self.entries, offset).filter(|&index| !self.is_released[index])
    }
}

/// Where `offset` is among `entries`. They seldom have gaps, and then the offset gives the index.
pub(super) fn index_of(entries: &[(Offset, MessageEntry)], offset: Offset) -> Option<usize> {
    let guess = offset.0.checked_sub(entries.first()?.0.0)? as usize;
    if entries.get(guess).is_some_and(|entry| entry.0 == offset) {
        return Some(guess);
    }
    entries.binary_search_by_key(&offset, |entry| entry.0).ok()
}
