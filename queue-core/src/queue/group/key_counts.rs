//! How many messages of each fairness key are in some state.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use weir_model::FairnessKey;

/// A key without messages takes no memory.
#[derive(Default)]
pub(super) struct KeyCounts(HashMap<FairnessKey, u32>);

impl KeyCounts {
    pub(super) fn of(&self, key: FairnessKey) -> u32 {
        self.0.get(&key).copied().unwrap_or(0)
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, key: FairnessKey) {
        *self.0.entry(key).or_default() += 1;
    }

    pub(super) fn remove(&mut self, key: FairnessKey) {
        if let Entry::Occupied(mut count) = self.0.entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
