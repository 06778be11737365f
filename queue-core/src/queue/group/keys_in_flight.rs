//! How many messages of each fairness key a group's members hold, under a lease or in an outbox.

use rustc_hash::FxHashMap;
use weir_model::{FairnessKey, Offset};

use super::key_counts::KeyCounts;

#[derive(Default)]
pub(crate) struct KeysInFlight(Option<Box<HeldKeys>>);

#[derive(Default)]
struct HeldKeys {
    keys: FxHashMap<Offset, FairnessKey>,
    counts: KeyCounts,
    /// What has been removed since the last dispatch.
    freed: Vec<(Offset, FairnessKey)>,
}

impl KeysInFlight {
    pub(super) fn count(&self, key: FairnessKey) -> u32 {
        self.0.as_ref().map_or(0, |it| it.counts.of(key))
    }

    pub(super) fn add(&mut self, offset: Offset, key: Option<FairnessKey>) {
        if let Some(key) = key
            && let HeldKeys { keys, counts, .. } = &mut **self.0.get_or_insert_default()
            && keys.insert(offset, key).is_none()
        {
            counts.add(key);
        }
    }

    pub(super) fn remove(&mut self, offset: Offset) {
        if let Some(HeldKeys { keys, counts, freed }) = self.0.as_deref_mut()
            && let Some(key) = keys.remove(&offset)
        {
            freed.push((offset, key));
            counts.remove(key);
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
