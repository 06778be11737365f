//! Finds a queue's messages by their cancel ids.
//!
//! It is not stored: an engine builds it from the tags of the blocks when it starts. It may list messages that have
//! gone, and drops those in batches.

use std::collections::BTreeSet;
use std::mem;
use std::ops::RangeInclusive;

use weir_model::{CancelId, Offset};

use crate::state::QueueContents;
use crate::storage::{Disk, OffsetSet, StorageResult};

/// A sorted list takes half the memory of a tree. Lists of this length are quick to sort, and few enough to search.
const RUN_ENTRIES: usize = 1 << 18;

type Entry = (CancelId, Offset);

#[derive(Default)]
pub(super) struct CancelIndex {
    runs: Vec<SortedRun>,
    recent: BTreeSet<Entry>,
    /// The tags of some block are damaged.
    pub is_incomplete: bool,
}

struct SortedRun {
    offsets: RangeInclusive<Offset>,
    entries: Vec<Entry>,
}

impl CancelIndex {
    /// None if no held message can have a cancel id. This blocks.
    pub(super) fn read(contents: &QueueContents, disk: &dyn Disk) -> StorageResult<Option<Self>> {
        let (held, end) = (&contents.ledger.held, contents.ledger.cancellable_below());
        if held.first().is_none_or(|first| first >= end) {
            return Ok(None);
        }
        let (mut index, mut entries, (blocks, tail)) = (Self::default(), Vec::new(), contents.store.snapshot());
        let in_tail = tail.iter().map(|(offset, stored)| (*offset, stored.message.tags())).collect();
        for tags in
            blocks.iter().filter(|block| block.first < end).map(|block| block.read_tags(disk)).chain([Ok(in_tail)])
        {
            let tags = match tags {
                // A damaged block does not keep a broker from starting.
                Err(error) if error.is_damage() => {
                    tracing::error!(queue = ?contents.name, %error, "cancel ids cannot be read");
                    index.is_incomplete = true;
                    continue;
                }
                tags => tags?,
            };
            let ids = tags.into_iter().filter_map(|(offset, tags)| Some((tags.cancel_id?, offset)));
            entries.extend(ids.filter(|&(_, offset)| held.contains(offset)));
            if entries.len() >= RUN_ENTRIES {
                index.add_run(mem::take(&mut entries));
            }
        }
        index.add_run(entries);
        Ok(Some(index))
    }

    /// `held` must have the new messages already.
    pub(super) fn add(&mut self, entries: Vec<Entry>, held: &OffsetSet) {
        self.recent.extend(entries);
        if self.recent.len() >= RUN_ENTRIES {
            let recent = mem::take(&mut self.recent);
            self.add_run(recent.into_iter().filter(|&(_, offset)| held.contains(offset)).collect());
            self.sweep(held);
        }
        self.sweep_if_sparse(held);
    }

    fn add_run(&mut self, mut entries: Vec<Entry>) {
        let offsets = entries.iter().map(|&(_, offset)| offset);
        if let Some((first, last)) = offsets.clone().min().zip(offsets.max()) {
            entries.sort_unstable();
            entries.shrink_to_fit();
            self.runs.push(SortedRun { offsets: first..=last, entries });
        }
    }

    /// The messages that have had this id, some of which may have gone.
    pub(super) fn offsets_of(&self, id: CancelId) -> impl Iterator<Item = Offset> {
        let in_runs = self.runs.iter().flat_map(move |SortedRun { entries, .. }| {
            entries[entries.partition_point(|entry| entry.0 < id)..].iter().take_while(move |entry| entry.0 == id)
        });
        in_runs.chain(self.recent.range((id, Offset(0))..=(id, Offset(u64::MAX)))).map(|&(_, offset)| offset)
    }

    pub(super) fn sweep_if_sparse(&mut self, held: &OffsetSet) {
        let entries = self.recent.len() + self.runs.iter().map(|run| run.entries.len()).sum::<usize>();
        if entries as u64 > 4 * held.len() {
            self.sweep(held);
        }
    }

    /// Leaves at most twice as many entries as there are messages `held`.
    fn sweep(&mut self, held: &OffsetSet) {
        self.recent.retain(|&(_, offset)| held.contains(offset));
        self.runs.retain_mut(|SortedRun { offsets, entries }| {
            let most = held.count_in(offsets.clone());
            if most > 0 && 2 * most < entries.len() as u64 {
                entries.retain(|&(_, offset)| held.contains(offset));
                entries.shrink_to_fit();
            }
            most > 0 && !entries.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_in_the_runs_and_among_the_recent_until_its_messages_are_swept() {
        let (ids, end) = (["a", "b", "c"].map(CancelId::of), RUN_ENTRIES as u64 + 2);
        let (mut index, held) = (CancelIndex::default(), OffsetSet::all_of(Offset(0)..Offset(end)));
        let entry =
            |offset: u64| (ids[usize::from(offset.is_multiple_of(1000)) + usize::from(offset == 0)], Offset(offset));
        index.add((0..end - 1).map(entry).collect(), &held);
        index.add(vec![(ids[2], Offset(end - 1))], &held);
        assert_eq!((index.runs.len(), index.recent.len()), (1, 1));
        assert!(index.offsets_of(ids[1]).eq((1000..end).step_by(1000).map(Offset)));
        assert!(index.offsets_of(ids[2]).eq([0, end - 1].map(Offset)));
        index.sweep_if_sparse(&OffsetSet::all_of(Offset(0)..Offset(3)));
        assert_eq!(ids.map(|id| index.offsets_of(id).count()), [2, 0, 1]);
    }
}
