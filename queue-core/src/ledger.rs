//! A queue's durable state: which messages it holds, and what each group still owes.
//!
//! Only [`Ledger::apply`] changes it, and checkpoints store it as it is.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::dedup::RecentIds;
use crate::notes::Cause;
use crate::offset_set::OffsetSet;
use crate::record::{Change, GroupChange, GroupKey};
use crate::storage::deadlines::Deadlines;
use crate::storage::store::Stored;
use crate::subscription::GroupId;
use crate::{Message, Mode, Offset, QueueArguments, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub mode: Mode,
    /// What the queue was first declared with, if it ever was.
    pub arguments: Option<QueueArguments>,
    pub deleted: bool,
    pub next_offset: Offset,
    /// When the last message was stored.
    pub newest: Time,
    /// A stream holds a message until it is dropped, and a classic queue while it is unclaimed or some group owes it.
    pub held: OffsetSet,
    /// The messages that no group has settled yet.
    pub unclaimed: OffsetSet,
    /// The held messages by priority, in a queue that has priorities.
    pub by_priority: BTreeMap<u8, OffsetSet>,
    /// The held messages whose delay is not over. One with an ordering key is not here: it waits in its key's lane.
    pub delayed: OffsetSet,
    pub recent_ids: RecentIds,
    pub next_group: GroupKey,
    pub groups: BTreeMap<GroupKey, Progress>,
}

/// One group's durable state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub id: GroupId,
    pub named: bool,
    pub mode: Mode,
    pub idle_since: Option<Time>,
    /// Where a stream group resumes. Such a group owes nothing.
    pub committed: Offset,
    pub owed: OffsetSet,
    /// Messages older than the group whose keys it has yet to look at. It owes them all until it has.
    pub unsifted: Range<Offset>,
    /// Nothing from here on has been delivered.
    pub delivered_below: Offset,
    /// The owed messages that have been delivered. Retries go out first, and only so many may be postponed.
    pub pending: FxHashMap<Offset, Attempts>,
    pub condemned: BTreeMap<Offset, Verdict>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempts {
    pub deliveries: u32,
    pub failures: u32,
    pub releases: u32,
    pub marked: bool,
    pub not_before: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub cause: Cause,
    /// Whether `<name>.dlq` takes the message if no exchange does.
    pub has_dlq: bool,
}

impl Ledger {
    /// Applies a change, and calls `release` for each message that groups no longer need held.
    pub(crate) fn apply(&mut self, change: &Change, mut release: impl FnMut(Offset)) {
        match change {
            Change::Store { first, at, messages } => {
                (self.next_offset, self.newest) = (*first, *at);
                messages.iter().for_each(|message| self.store(message));
            }
            Change::CreateGroup { group, id, named, mode } => {
                self.next_group = GroupKey(group.0 + 1);
                self.groups.insert(*group, self.new_progress(id, *named, *mode));
            }
            Change::DeleteGroup { group } => {
                if let Some(progress) = self.groups.remove(group) {
                    self.release_unwanted(progress.owed.iter(), &mut release);
                }
            }
            Change::Declare(arguments) => self.arguments = Some(arguments.clone()),
            Change::Ripen(offsets) => self.delayed.subtract(offsets),
            Change::ForgetIds(count) => self.recent_ids.forget_oldest(*count),
            Change::BecomeStream => {
                self.mode = Mode::Stream;
                (self.arguments, self.by_priority) = Default::default();
            }
            Change::Drop(offsets) => {
                self.held.subtract(offsets);
                self.unclaimed.subtract(offsets);
                self.delayed.subtract(offsets);
                self.by_priority.values_mut().for_each(|level| level.subtract(offsets));
                self.groups.values_mut().for_each(|progress| progress.forget(offsets));
            }
            Change::Delete => {
                self.deleted = true;
                self.groups.clear();
            }
            Change::Group { group, change } => {
                let Some(progress) = self.groups.get_mut(group) else { return };
                progress.apply(change);
                match change {
                    GroupChange::Settle(offsets) => {
                        offsets.iter().for_each(|&offset| _ = self.unclaimed.remove(offset));
                        self.release_unwanted(offsets.iter().copied(), &mut release);
                    }
                    GroupChange::Sift { misses, .. } => self.release_unwanted(misses.iter(), &mut release),
                    _ => {}
                }
            }
        }
    }

    /// When a message's time to live, or the queue's, runs out. A stream goes by its retention alone.
    pub(crate) fn expiry_of(&self, stored: &Stored) -> Option<Time> {
        let ttls =
            stored.message.time_to_live().into_iter().chain(self.arguments.as_ref().and_then(|it| it.message_ttl));
        ttls.min().filter(|_| self.mode == Mode::Classic).map(|ttl| stored.at + ttl)
    }

    /// When a message's delay is over, if it is not yet.
    pub(crate) fn ripening_of(&self, offset: Offset, stored: &Stored) -> Option<Time> {
        stored.message.not_before().filter(|_| self.delayed.contains(offset))
    }

    pub(crate) fn deadlines_of(&self, offset: Offset, stored: &Stored) -> Deadlines {
        Deadlines([self.expiry_of(stored), self.ripening_of(offset, stored)])
    }

    pub(crate) fn find(&self, id: &GroupId) -> Option<GroupKey> {
        self.groups.iter().find(|(_, progress)| progress.id == *id).map(|(&key, _)| key)
    }

    /// Whether `group` is done with the message. Settled offsets are not remembered one by one, so one that the
    /// group's filter passed over and another group settled counts too.
    pub(crate) fn has_settled(&self, group: &Progress, offset: Offset) -> bool {
        group.condemned.contains_key(&offset)
            || (offset < group.delivered_below && !group.owed.contains(offset) && !self.unclaimed.contains(offset))
    }

    /// How many of these held messages were still to be worked on.
    pub(crate) fn count_wanted(&self, offsets: &OffsetSet) -> u64 {
        if self.mode == Mode::Classic {
            return offsets.len();
        }
        let mut unwanted = offsets.clone();
        self.groups.values().for_each(|progress| unwanted.subtract(&progress.owed));
        offsets.len() - unwanted.len()
    }

    fn store(&mut self, message: &Message) {
        let (offset, key) = (self.next_offset, message.key());
        if let Some(max) = self.arguments.as_ref().and_then(|it| it.max_priority) {
            // A priority must not let a message overtake another of its key.
            let priority = if message.ordering_key().is_some() { 0 } else { message.priority().min(max) };
            self.by_priority.entry(priority).or_default().insert(offset);
        }
        if message.has_notes() {
            if message.not_before().is_some() && message.ordering_key().is_none() {
                self.delayed.insert(offset);
            }
            message.dedup_id().inspect(|&id| self.recent_ids.add(id, self.newest));
        }
        self.next_offset = offset.next();
        self.held.insert(offset);
        self.unclaimed.insert(offset);
        for progress in self.groups.values_mut() {
            if progress.mode == Mode::Classic && progress.id.filter.matches(key) {
                progress.owed.insert(offset);
            }
        }
    }

    fn new_progress(&self, id: &GroupId, named: bool, mode: Mode) -> Progress {
        let owed = if mode == Mode::Classic { self.held.clone() } else { OffsetSet::default() };
        let first_to_sift = id.filter.pattern().and(owed.first());
        Progress {
            id: id.clone(),
            named,
            mode,
            idle_since: None,
            committed: Offset(0),
            owed,
            unsifted: first_to_sift.unwrap_or(self.next_offset)..self.next_offset,
            delivered_below: Offset(0),
            pending: FxHashMap::default(),
            condemned: BTreeMap::new(),
        }
    }

    fn release_unwanted(&mut self, offsets: impl Iterator<Item = Offset>, release: &mut impl FnMut(Offset)) {
        if self.mode == Mode::Stream {
            return;
        }
        for offset in offsets {
            let wanted =
                self.unclaimed.contains(offset) || self.groups.values().any(|group| group.owed.contains(offset));
            if !wanted && self.held.remove(offset) {
                self.by_priority.values_mut().any(|level| level.remove(offset));
                release(offset);
            }
        }
    }
}

impl Progress {
    /// Whether the message has been delivered and can still be settled.
    pub(crate) fn is_pending(&self, offset: Offset) -> bool {
        self.pending.contains_key(&offset)
    }

    pub(crate) fn attempts(&self, offset: Offset) -> Attempts {
        let known = if offset < self.delivered_below { self.pending.get(&offset) } else { None };
        known.copied().unwrap_or_default()
    }

    fn apply(&mut self, change: &GroupChange) {
        match change {
            GroupChange::Name => self.named = true,
            GroupChange::Idle(since) => self.idle_since = *since,
            GroupChange::Sift { below, misses } => {
                self.unsifted.start = *below;
                misses.iter().for_each(|offset| _ = self.owed.remove(offset));
            }
            GroupChange::Deliver(offsets) => {
                for &offset in offsets {
                    self.delivered_below = self.delivered_below.max(offset.next());
                    self.count(offset, |attempts| &mut attempts.deliveries);
                }
            }
            GroupChange::Settle(offsets) => {
                for &offset in offsets {
                    self.delivered_below = self.delivered_below.max(offset.next());
                    self.owed.remove(offset);
                    self.pending.remove(&offset);
                    self.condemned.remove(&offset);
                }
            }
            GroupChange::Mark(offsets) => {
                offsets.iter().for_each(|offset| _ = self.pending.get_mut(offset).map(|it| it.marked = true));
            }
            GroupChange::Postpone(offset, time) => self.pending.entry(*offset).or_default().not_before = *time,
            GroupChange::Reach(below) => self.delivered_below = *below,
            GroupChange::Commit(position) => self.committed = *position,
            GroupChange::Fail(offset) => self.count(*offset, |attempts| &mut attempts.failures),
            GroupChange::Release(offset) => self.count(*offset, |attempts| &mut attempts.releases),
            GroupChange::Condemn(offset, verdict) => {
                self.pending.remove(offset);
                self.condemned.insert(*offset, verdict.clone());
            }
        }
    }

    fn forget(&mut self, dropped: &OffsetSet) {
        for offset in dropped.iter().take_while(|&offset| offset < self.delivered_below) {
            if self.pending.is_empty() && self.condemned.is_empty() {
                break;
            }
            self.pending.remove(&offset);
            self.condemned.remove(&offset);
        }
        self.owed.subtract(dropped);
    }

    fn count(&mut self, offset: Offset, which: impl FnOnce(&mut Attempts) -> &mut u32) {
        let count = which(self.pending.entry(offset).or_default());
        *count = count.saturating_add(1);
    }
}
