//! Finds the groups that a message or a command concerns, without looking at the others.
//!
//! Without filters every message concerns every group, so only a ledger that has had a filtered group has an index.
//! It is derived from the groups, and is not stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use weir_model::{GroupNumber, Mode, Offset};

use super::{FilterIndex, GroupChange, GroupProgress, Ledger, QueueChange};
use crate::storage::{OffsetSet, ReferenceCounts};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupIndex {
    /// By their ids as clients see them.
    by_id: BTreeMap<Box<str>, GroupNumber>,
    classic: FilterIndex,
    /// The groups that owe any message.
    owing: BTreeSet<GroupNumber>,
    /// How many groups owe each message.
    owed: ReferenceCounts,
    /// The stream groups, by their committed offsets.
    readers: BTreeSet<(Offset, GroupNumber)>,
}

impl GroupIndex {
    fn of(groups: &BTreeMap<GroupNumber, Box<GroupProgress>>) -> Self {
        let mut index = Self::default();
        groups.iter().for_each(|(&group, progress)| index.insert(group, progress));
        index
    }

    fn insert(&mut self, group: GroupNumber, progress: &GroupProgress) {
        self.by_id.insert(progress.id.to_string().into(), group);
        match progress.mode {
            Mode::Classic => self.classic.insert(&progress.id.filter, group),
            Mode::Stream => _ = self.readers.insert((progress.committed, group)),
        }
        self.owing.extend((!progress.owed.is_empty()).then_some(group));
        self.owed.increment(progress.owed.clone());
    }

    fn remove(&mut self, group: GroupNumber, progress: &GroupProgress) {
        self.by_id.remove(progress.id.to_string().as_str());
        self.classic.remove(&progress.id.filter, group);
        self.readers.remove(&(progress.committed, group));
        self.owing.remove(&group);
        self.owed.decrement(progress.owed.clone());
    }

    /// The group is about to stop owing `offsets`, some of which it may not owe.
    fn release(&mut self, group: GroupNumber, progress: &GroupProgress, offsets: &OffsetSet) {
        let released = offsets.shared_with(&progress.owed);
        if released.len() == progress.owed.len() {
            self.owing.remove(&group);
        }
        self.owed.decrement(released);
    }
}

/// The groups that a ledger's change or a client's command concerns.
impl Ledger {
    /// Builds the index, if any group has a filter.
    pub(super) fn index_groups(&mut self) {
        if self.index.is_none() && self.groups.values().any(|progress| progress.id.filter.pattern().is_some()) {
            self.index = Some(GroupIndex::of(&self.groups).into());
        }
    }

    pub(super) fn is_index_current(&self) -> bool {
        self.index.as_deref().is_none_or(|index| *index == GroupIndex::of(&self.groups))
    }

    /// Takes out of the index what `change` is about to take from a group.
    pub(super) fn index_before(&mut self, change: &QueueChange) {
        let Some(index) = &mut self.index else { return };
        let (group, change) = match change {
            QueueChange::Group { group, change } => (*group, Some(change)),
            QueueChange::DeleteGroup { group } => (*group, None),
            QueueChange::Delete => return self.index = None,
            _ => return,
        };
        let Some(progress) = self.groups.get(&group) else { return };
        match change {
            None | Some(GroupChange::Seek { .. }) => index.remove(group, progress),
            Some(GroupChange::Settle(offsets)) => index.release(group, progress, &offsets.iter().copied().collect()),
            Some(GroupChange::FilterBacklog { misses, .. }) => index.release(group, progress, misses),
            Some(GroupChange::Commit(to)) if index.readers.remove(&(progress.committed, group)) => {
                index.readers.insert((*to, group));
            }
            Some(_) => {}
        }
    }

    /// Adds a group that has been created, or has sought.
    pub(super) fn index_group(&mut self, group: GroupNumber) {
        if let Some((index, progress)) = self.index.as_mut().zip(self.groups.get(&group)) {
            index.insert(group, progress);
        }
    }

    /// Makes the group `only_for` owe a new message, or else every classic group whose filter matches its key.
    pub(super) fn owe(&mut self, offset: Offset, key: &str, only_for: Option<GroupNumber>) {
        let Some(GroupIndex { classic, owing, owed, .. }) = self.index.as_deref_mut() else {
            let wants = |group: GroupNumber, progress: &GroupProgress| match only_for {
                Some(only) => group == only,
                None => progress.mode == Mode::Classic && progress.id.filter.matches(key),
            };
            let wanting = self.groups.iter_mut().filter(|(group, progress)| wants(**group, progress));
            return wanting.for_each(|(_, progress)| progress.owed.insert(offset));
        };
        let mut count = 0;
        let add = |group| {
            if let Some(progress) = self.groups.get_mut(&group) {
                owing.extend(progress.owed.is_empty().then_some(group));
                progress.owed.insert(offset);
                count += 1;
            }
        };
        match only_for {
            Some(_) => only_for.into_iter().for_each(add),
            None => classic.each_match(key, add),
        }
        owed.add(offset, count);
    }

    /// Takes dropped messages from the groups that owe them.
    pub(super) fn forget(&mut self, dropped: &OffsetSet) {
        let Some(GroupIndex { owing, owed, .. }) = self.index.as_deref_mut() else {
            return self.groups.values_mut().for_each(|progress| progress.forget(dropped));
        };
        owed.clear(dropped);
        owing.retain(|group| {
            self.groups.get_mut(group).is_some_and(|progress| {
                progress.forget(dropped);
                !progress.owed.is_empty()
            })
        });
    }

    pub(super) fn is_owed(&self, offset: Offset) -> bool {
        match &self.index {
            Some(index) => index.owed.get(offset) > 0,
            None => self.groups.values().any(|progress| progress.owed.contains(offset)),
        }
    }

    /// The groups that owe any message.
    pub(crate) fn owing(&self) -> impl Iterator<Item = (&GroupNumber, &GroupProgress)> {
        self.narrowed(|index| index.owing.iter()).filter(|(_, progress)| !progress.owed.is_empty())
    }

    /// The lowest offset that a stream group has committed.
    pub(super) fn slowest_reader(&self) -> Option<Offset> {
        let groups = self.narrowed(|index| index.readers.first().map(|(_, group)| group).into_iter());
        groups.filter(|(_, progress)| progress.mode == Mode::Stream).map(|(_, progress)| progress.committed).min()
    }

    /// The group whose id clients see as `shown`.
    pub(crate) fn find_shown(&self, shown: &str) -> Option<GroupNumber> {
        let mut groups = self.narrowed(|index| index.by_id.get(shown).into_iter());
        groups.find(|(_, progress)| progress.id.is(shown)).map(|(&group, _)| group)
    }

    /// The group whose id is `name`, or else the filtered groups of that name.
    pub(crate) fn named<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a GroupNumber, &'a GroupProgress)> + Clone {
        let exact = self.find_shown(name);
        let filtered = exact.is_none().then(move || {
            let candidates = self.narrowed(move |index| {
                let prefix = format!("{name}@");
                let ids = index.by_id.range::<str, _>((Included(prefix.as_str()), Unbounded));
                ids.take_while(move |(id, _)| id.starts_with(&prefix)).map(|(_, group)| group)
            });
            candidates.filter(move |(_, progress)| *progress.id.name == *name)
        });
        exact
            .and_then(|group| self.groups.get_key_value(&group))
            .map(unboxed)
            .into_iter()
            .chain(filtered.into_iter().flatten())
    }

    /// The groups that `pick` finds in the index, or all if there is none.
    fn narrowed<'a, I: Iterator<Item = &'a GroupNumber> + Clone>(
        &'a self,
        pick: impl FnOnce(&'a GroupIndex) -> I,
    ) -> impl Iterator<Item = (&'a GroupNumber, &'a GroupProgress)> + Clone {
        let picked = self.index.as_deref().map(pick).into_iter().flatten();
        let all = self.index.is_none().then(|| self.groups.iter()).into_iter().flatten();
        picked.filter_map(|group| self.groups.get_key_value(group)).chain(all).map(unboxed)
    }
}

fn unboxed<'a, T: AsRef<GroupProgress>>(
    (group, progress): (&'a GroupNumber, &'a T),
) -> (&'a GroupNumber, &'a GroupProgress) {
    (group, progress.as_ref())
}
