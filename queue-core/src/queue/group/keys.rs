//! Ordering keys: in a group, one message per key is out at a time, and the rest wait behind it in order.
//!
//! None of this is stored. After a restart the group goes through what it owes from the start, and so finds the same.

use std::collections::hash_map::Entry;
use std::iter;

use foldhash::HashMap;
use rustc_hash::FxHashMap;
use weir_model::{FairnessKey, Offset, OrderingId};

use super::offset_queue::OffsetQueue;
use crate::storage::OffsetSet;

#[derive(Default)]
pub(crate) struct OrderingKeys {
    /// What waits behind each key's head. Only keys with an unsettled message are here.
    backlogs: HashMap<OrderingId, OffsetQueue>,
    /// For each key, the one message that may be delivered.
    heads: FxHashMap<Offset, OrderingId>,
}

impl OrderingKeys {
    /// Whether the message is the first of its key. If not, it is queued behind the others.
    pub(crate) fn claim(&mut self, key: OrderingId, offset: Offset) -> bool {
        if self.is_head(offset) {
            return true;
        }
        match self.backlogs.entry(key) {
            Entry::Occupied(mut backlog) => {
                backlog.get_mut().push(offset);
                false
            }
            Entry::Vacant(backlog) => {
                backlog.insert(OffsetQueue::after(offset));
                self.heads.insert(offset, key);
                true
            }
        }
    }

    pub(super) fn is_head(&self, offset: Offset) -> bool {
        self.heads.contains_key(&offset)
    }

    pub(crate) fn head_of(&self, key: OrderingId) -> Option<Offset> {
        self.backlogs.get(&key).map(OffsetQueue::last_popped)
    }

    /// It goes through the smaller of the two sets.
    pub(super) fn heads_among(&self, offsets: &OffsetSet) -> Vec<Offset> {
        if offsets.len() < self.heads.len() as u64 {
            return offsets.iter().filter(|&offset| self.is_head(offset)).collect();
        }
        self.heads.keys().copied().filter(|&offset| offsets.contains(offset)).collect()
    }

    /// The group is done with a message. Returns the next of its key that `is_owed`, which may now be delivered.
    pub(crate) fn release(
        &mut self,
        offset: Offset,
        is_owed: impl Fn(Offset) -> bool,
    ) -> Option<(Offset, Option<FairnessKey>)> {
        let key = self.heads.remove(&offset)?;
        let backlog = self.backlogs.get_mut(&key)?;
        let next = iter::from_fn(|| backlog.pop()).find(|&next| is_owed(next));
        match next {
            Some(next) => _ = self.heads.insert(next, key),
            None => _ = self.backlogs.remove(&key),
        }
        next.map(|next| (next, key.fairness_key))
    }
}
