//! The messages that a group is to offer again: highest priority first, and then lowest offset.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use weir_model::Offset;

use crate::queue::MemberNumber;

#[derive(Clone, Copy, Default)]
pub(crate) struct Redelivery {
    /// The message goes to a member other than this one, if any has room.
    pub last_holder: Option<MemberNumber>,
    /// A stolen message carries on as the same delivery.
    pub stolen: bool,
    pub priority: u8,
    /// It has been found to have no fairness key, which may have taken a read from disk.
    pub is_unkeyed: bool,
}

#[derive(Default)]
pub(crate) struct Redeliveries {
    all: BTreeMap<Offset, Redelivery>,
    /// Those with a priority above 0.
    raised: BTreeSet<(Reverse<u8>, Offset)>,
}

impl Redeliveries {
    pub(crate) fn insert(&mut self, offset: Offset, retry: Redelivery) {
        self.remove(offset);
        self.all.insert(offset, retry);
        if retry.priority > 0 {
            self.raised.insert((Reverse(retry.priority), offset));
        }
    }

    pub(crate) fn first(&self) -> Option<(Offset, Redelivery)> {
        let offset = self.raised.first().map(|&(_, offset)| offset).or_else(|| self.lowest())?;
        Some((offset, self.all[&offset]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn lowest(&self) -> Option<Offset> {
        self.all.keys().next().copied()
    }

    /// Returns whether it was here.
    pub(crate) fn remove(&mut self, offset: Offset) -> bool {
        self.all.remove(&offset).inspect(|retry| _ = self.raised.remove(&(Reverse(retry.priority), offset))).is_some()
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(Offset) -> bool) {
        self.all.retain(|&offset, _| is_wanted(offset));
        self.raised.retain(|&(_, offset)| is_wanted(offset));
    }
}
