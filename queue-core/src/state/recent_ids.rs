//! The `dedup-id`s that a queue has stored lately.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_model::{DedupId, Offset, Time};

/// The offset of a message whose id comes from a checkpoint that has none.
const UNKNOWN: Offset = Offset(u64::MAX);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "VecDeque<(DedupId, Time)>")]
pub(crate) struct RecentIds {
    oldest_first: VecDeque<(DedupId, Time)>,
    /// The offset of each id's message. A checkpoint stores these after the queues.
    #[serde(skip)]
    known: HashMap<DedupId, Offset>,
}

impl RecentIds {
    pub(crate) fn contains(&self, id: DedupId) -> bool {
        self.known.contains_key(&id)
    }

    pub(crate) fn offset_of(&self, id: DedupId) -> Option<Offset> {
        self.known.get(&id).copied().filter(|&offset| offset != UNKNOWN)
    }

    /// Oldest first.
    pub(super) fn offsets(&self) -> Vec<Offset> {
        self.oldest_first.iter().map(|&(id, _)| self.offset_of(id).unwrap_or(UNKNOWN)).collect()
    }

    pub(super) fn restore_offsets(&mut self, offsets: Vec<Offset>) {
        self.known.extend(self.oldest_first.iter().map(|&(id, _)| id).zip(offsets));
    }

    pub(crate) fn len(&self) -> usize {
        self.oldest_first.len()
    }

    pub(crate) fn oldest(&self) -> Option<Time> {
        self.oldest_first.front().map(|&(_, stored)| stored)
    }

    pub(crate) fn count_stored_by(&self, time: Time) -> usize {
        self.oldest_first.partition_point(|&(_, stored)| stored <= time)
    }

    pub(crate) fn add(&mut self, id: DedupId, offset: Offset, stored: Time) {
        if let Entry::Vacant(entry) = self.known.entry(id) {
            entry.insert(offset);
            self.oldest_first.push_back((id, stored));
        }
    }

    pub(crate) fn forget_oldest(&mut self, count: usize) {
        self.oldest_first.drain(..count).for_each(|(id, _)| _ = self.known.remove(&id));
        self.oldest_first.shrink_to(4 * self.len());
        self.known.shrink_to(4 * self.len());
    }
}

impl From<VecDeque<(DedupId, Time)>> for RecentIds {
    fn from(oldest_first: VecDeque<(DedupId, Time)>) -> Self {
        Self { known: oldest_first.iter().map(|&(id, _)| (id, UNKNOWN)).collect(), oldest_first }
    }
}
