//! The messages that a classic group may offer and has not yet, in the order in which it will.

use std::collections::BTreeMap;

use weir_model::{FairnessKey, Offset};

use super::fairness::KeyedMessages;
use super::limits::KeyAvailability;
use super::redeliveries::Redelivery;
use crate::queue::QueueTxn;
use crate::queue::txn::NotLoaded;
use crate::state::{GroupProgress, Ledger};
use crate::storage::OffsetSet;

#[derive(Default)]
pub(super) struct ReadySet {
    /// The messages without a fairness key. Every priority that is in use has an entry, which is only 0 in most queues.
    by_priority: BTreeMap<u8, OffsetSet>,
    /// The others, once there have been any.
    pub keyed: Option<Box<KeyedMessages>>,
    /// The messages from this offset on have not been added yet.
    taken_below: Offset,
}

impl ReadySet {
    /// Adds what has been stored or filtered since the last call, except what is still delayed.
    pub(super) fn catch_up(&mut self, progress: &GroupProgress, ledger: &Ledger) {
        let end = if progress.unfiltered.is_empty() { ledger.next_offset } else { progress.unfiltered.start };
        if end > self.taken_below {
            let mut new = progress.owed.within(self.taken_below..end);
            new.subtract(&ledger.delayed);
            progress.dead.range(self.taken_below..end).for_each(|(&offset, _)| _ = new.remove(offset));
            self.taken_below = end;
            self.add(new, ledger);
        }
    }

    /// Adds the messages whose delays have ended.
    pub(super) fn add_elapsed(&mut self, elapsed: &OffsetSet, progress: &GroupProgress, ledger: &Ledger) {
        self.add(elapsed.within(Offset(0)..self.taken_below).shared_with(&progress.owed), ledger);
    }

    /// Adds a message whose ordering key has become free. Such messages have no priority.
    pub(super) fn unblocked(&mut self, offset: Offset, key: Option<FairnessKey>) {
        match key {
            Some(key) => self.give_back(key, offset, Redelivery::default()),
            None => self.by_priority.entry(0).or_default().insert(offset),
        }
    }

    /// Has a message wait for its key's turn, ahead of the key's new messages.
    pub(super) fn give_back(&mut self, key: FairnessKey, offset: Offset, retry: Redelivery) {
        self.by_priority.entry(retry.priority).or_default();
        self.keyed.get_or_insert_default().give_back(key, offset, retry);
    }

    /// Looks up the fairness keys of what has been added. A message cannot be offered before that.
    pub(super) fn sort(&mut self, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        self.keyed.as_mut().map_or(Ok(()), |keyed| keyed.sort(&mut self.by_priority, txn))
    }

    /// The next to offer. It passes over the keys that have no room.
    pub(super) fn first(
        &mut self,
        room_of: impl Fn(FairnessKey) -> KeyAvailability,
        txn: &QueueTxn<'_>,
    ) -> Option<(Offset, Redelivery)> {
        self.by_priority.iter().rev().find_map(|(&priority, unkeyed)| {
            let (offset, retry) = match &mut self.keyed {
                Some(keyed) => {
                    keyed.first(priority, unkeyed.first(), &room_of).inspect(|it| keyed.observe(it.0, txn))?
                }
                None => (unkeyed.first()?, Redelivery::default()),
            };
            Some((offset, Redelivery { priority, ..retry }))
        })
    }

    /// Takes what [`first`](Self::first) has just returned.
    pub(super) fn take_first(&mut self, offset: Offset, priority: u8) {
        self.by_priority.get_mut(&priority).into_iter().for_each(|unkeyed| _ = unkeyed.remove(offset));
        self.keyed.iter_mut().for_each(|keyed| keyed.take_first(offset, priority));
    }

    /// Returns whether it was here.
    pub(crate) fn remove(&mut self, offset: Offset) -> bool {
        self.sets().any(|set| set.remove(offset))
    }

    /// Removes `offsets` from this set, and reduces `offsets` to those that have already been offered.
    pub(super) fn retain_offered(&mut self, offsets: &mut OffsetSet) {
        *offsets = offsets.within(Offset(0)..self.taken_below);
        for set in self.sets() {
            let unoffered = offsets.shared_with(set);
            set.subtract(&unoffered);
            offsets.subtract(&unoffered);
        }
        self.keyed.iter_mut().for_each(|keyed| keyed.compact_if_sparse());
    }

    fn sets(&mut self) -> impl Iterator<Item = &mut OffsetSet> {
        let keyed = self.keyed.as_deref_mut().map(|keyed| [&mut keyed.unsorted, &mut keyed.waiting]);
        self.by_priority.values_mut().chain(keyed.into_iter().flatten())
    }

    fn add(&mut self, mut offsets: OffsetSet, ledger: &Ledger) {
        // A message without a key must not overtake an unsorted one, which may have the same ordering key.
        let has_unsorted = self.keyed.as_ref().is_some_and(|keyed| !keyed.unsorted.is_empty());
        if has_unsorted || offsets.first().is_some_and(|first| first < ledger.keyed_below()) {
            return self.keyed.get_or_insert_default().unsorted.absorb(offsets);
        }
        for (&priority, level) in &ledger.by_priority {
            let raised = offsets.shared_with(level);
            offsets.subtract(&raised);
            self.by_priority.entry(priority).or_default().absorb(raised);
        }
        self.by_priority.entry(0).or_default().absorb(offsets);
    }
}
