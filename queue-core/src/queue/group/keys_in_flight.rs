//! How many messages of each fairness key a group's members hold, under a lease or in an outbox.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use rustc_hash::FxHashMap;
use weir_model::{FairnessKey, Offset};

#[derive(Default)]
pub(crate) struct KeysInFlight(Option<Box<KeyCounts>>);

#[derive(Default)]
struct KeyCounts {
    keys: FxHashMap<Offset, FairnessKey>,
    counts: HashMap<FairnessKey, u32>,
    /// What has been removed since the last dispatch.
    freed: Vec<(Offset, FairnessKey)>,
}

impl KeysInFlight {
    pub(super) fn count(&self, key: FairnessKey) -> u32 {
        self.0.as_ref().and_then(|it| it.counts.get(&key)).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, offset: Offset, key: Option<FairnessKey>) {
        if let Some(key) = key
            && let KeyCounts { keys, counts, .. } = &mut **self.0.get_or_insert_default()
            && keys.insert(offset, key).is_none()
        {
            *counts.entry(key).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, offset: Offset) {
        if let Some(KeyCounts { keys, counts, freed }) = self.0.as_deref_mut()
            && let Some(key) = keys.remove(&offset)
            && let Entry::Occupied(mut count) = counts.entry(key)
        {
            freed.push((offset, key));
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// The key of a message whose lease has just ended. The message itself may be on disk.
    pub(super) fn key_of_ended(&self, offset: Offset) -> Option<FairnessKey> {
        self.0.as_ref()?.freed.last().filter(|&&(last, _)| last == offset).map(|&(_, key)| key)
    }

    pub(super) fn take_freed(&mut self) -> impl Iterator<Item = FairnessKey> {
        self.0.iter_mut().flat_map(|it| it.freed.drain(..)).map(|(_, key)| key)
    }
}
