//! The messages of a group that wait for a backoff, a deferral or a delay to end.

use std::collections::BTreeMap;

use weir_model::{FairnessKey, Offset, Time};

use super::key_counts::KeyCounts;
use crate::queue::MemberNumber;
use crate::storage::OffsetSet;

/// Each takes memory, so a group with this many offers no new messages.
const MAX_POSTPONED: usize = 200_000;

#[derive(Default)]
pub(super) struct Postponed {
    by_time: BTreeMap<(Time, Offset), Postponement>,
    by_key: KeyCounts,
}

#[derive(Clone, Copy)]
pub(super) struct Postponement {
    pub last_holder: Option<MemberNumber>,
    pub fairness_key: Option<FairnessKey>,
}

impl Postponed {
    pub(super) fn is_full(&self) -> bool {
        self.by_time.len() >= MAX_POSTPONED
    }

    /// A key may have as many as there is room left, so that keys whose jobs all fail leave some to the others.
    pub(super) fn has_room_for(&self, key: FairnessKey) -> bool {
        let count = self.by_key.of(key) as usize;
        count == 0 || count + self.by_time.len() < MAX_POSTPONED
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.by_time.keys().next().map(|&(due, _)| due)
    }

    pub(super) fn insert(&mut self, due: Time, offset: Offset, postponement: Postponement) {
        self.remove(due, offset);
        self.by_time.insert((due, offset), postponement);
        postponement.fairness_key.into_iter().for_each(|key| self.by_key.add(key));
    }

    pub(super) fn remove(&mut self, due: Time, offset: Offset) -> Option<Postponement> {
        let removed = self.by_time.remove(&(due, offset))?;
        removed.fairness_key.into_iter().for_each(|key| self.by_key.remove(key));
        Some(removed)
    }

    /// Removes the first, if it `is_due`.
    pub(super) fn pop_if(&mut self, is_due: impl Fn(Time) -> bool) -> Option<(Offset, Postponement)> {
        let &(due, offset) = self.by_time.keys().next().filter(|&&(due, _)| is_due(due))?;
        Some((offset, self.remove(due, offset)?))
    }

    /// It goes through all that are postponed.
    pub(super) fn extract(&mut self, offsets: &OffsetSet) -> Vec<(Offset, Postponement)> {
        let found = Vec::from_iter(self.by_time.keys().copied().filter(|&(_, offset)| offsets.contains(offset)));
        found.into_iter().filter_map(|(due, offset)| Some((offset, self.remove(due, offset)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_whose_jobs_are_all_postponed_leave_room_for_another() {
        let (mut postponed, mut offsets) = (Postponed::default(), (0..).map(Offset));
        let counts = ["a", "b", "c"].map(FairnessKey::of).map(|key| {
            let postponement = Postponement { last_holder: None, fairness_key: Some(key) };
            while postponed.has_room_for(key) {
                postponed.insert(Time::default(), offsets.next().unwrap(), postponement);
            }
            postponed.by_key.of(key)
        });
        assert_eq!((counts, postponed.is_full()), ([100_000, 50_000, 25_000], false));
        while postponed.pop_if(|_| true).is_some() {}
        assert!(postponed.by_key.is_empty());
    }
}
