//! The messages that a group is to offer again: highest priority first, and then lowest offset.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::member::MemberKey;
use crate::Offset;

#[derive(Clone, Copy, Default)]
pub(super) struct Retry {
    /// It goes to another member if one has room.
    pub last_holder: Option<MemberKey>,
    /// A stolen message carries on as the same delivery.
    pub stolen: bool,
    pub priority: u8,
}

#[derive(Default)]
pub(super) struct Retries {
    all: BTreeMap<Offset, Retry>,
    /// Those with a priority above 0.
    raised: BTreeSet<(Reverse<u8>, Offset)>,
}

impl Retries {
    pub(super) fn insert(&mut self, offset: Offset, retry: Retry) {
        self.remove(offset);
        self.all.insert(offset, retry);
        if retry.priority > 0 {
            self.raised.insert((Reverse(retry.priority), offset));
        }
    }

    pub(super) fn first(&self) -> Option<(Offset, Retry)> {
        let offset = self.raised.first().map(|&(_, offset)| offset).or_else(|| self.lowest())?;
        Some((offset, self.all[&offset]))
    }

    pub(super) fn lowest(&self) -> Option<Offset> {
        self.all.keys().next().copied()
    }

    /// Returns whether it was here.
    pub(super) fn remove(&mut self, offset: Offset) -> bool {
        self.all.remove(&offset).inspect(|retry| _ = self.raised.remove(&(Reverse(retry.priority), offset))).is_some()
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(Offset) -> bool) {
        self.all.retain(|&offset, _| is_wanted(offset));
        self.raised.retain(|&(_, offset)| is_wanted(offset));
    }
}
