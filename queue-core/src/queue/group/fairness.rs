//! The ready messages of a group whose queue has had fairness keys.
//!
//! None of this is stored. After a restart the group finds the keys in the tags of the blocks.

use std::collections::{BTreeMap, BTreeSet};

use weir_model::{FairnessKey, Offset, Time};

use super::limits::KeyAvailability;
use super::redeliveries::Redelivery;
use super::round_share::RoundShare;
use super::turns::Turns;
use crate::queue::QueueTxn;
use crate::queue::txn::NotLoaded;
use crate::storage::{OffsetSet, TagsRequest};

/// Each key's line takes memory, so later messages stay unsorted while a group has this many.
const MAX_KEYS: usize = 250_000;
/// The lines may keep this many entries of messages that have gone, and as many more as there are messages waiting.
const SPARE_ENTRIES: u64 = 4096;

#[derive(Default)]
pub(super) struct KeyedMessages {
    /// The ready messages whose keys have not been looked at.
    pub unsorted: OffsetSet,
    /// The end of those that have been.
    sorted_below: Offset,
    /// The messages in the lines.
    pub waiting: OffsetSet,
    by_priority: BTreeMap<u8, Turns>,
    /// The keys that are parked for their rate limit, by when they have room again.
    resting: BTreeSet<(Time, FairnessKey)>,
    share: RoundShare,
}

impl KeyedMessages {
    /// Puts each unsorted message in its key's line, or among the `unkeyed` of its priority.
    pub(super) fn sort(
        &mut self,
        unkeyed: &mut BTreeMap<u8, OffsetSet>,
        txn: &mut QueueTxn<'_>,
    ) -> Result<(), NotLoaded> {
        while let Some(offset) = self.unsorted.first()
            && self.by_priority.values().map(Turns::key_count).sum::<usize>() < MAX_KEYS
        {
            let (key, priority) = (txn.fairness_key(offset)?, txn.contents.ledger.priority_of(offset));
            self.unsorted.remove(offset);
            self.sorted_below = self.sorted_below.max(offset.next());
            let unkeyed = unkeyed.entry(priority).or_default();
            match key {
                Some(key) => self.turns_for(offset, priority).push(key, offset),
                None => unkeyed.insert(offset),
            }
        }
        Ok(())
    }

    /// Whether keys may be waiting of which the group will soon know. Those behind a block that cannot be read do not
    /// count, so that the messages in front of it go out.
    pub(super) fn is_behind(&self, txn: &QueueTxn<'_>) -> bool {
        self.unsorted.first_from(self.sorted_below).is_some()
            && self
                .unsorted
                .first()
                .is_some_and(|next| txn.contents.store.tags_request(next) != Some(TagsRequest::Failed))
    }

    pub(super) fn give_back(&mut self, key: FairnessKey, offset: Offset, retry: Redelivery) {
        self.turns_for(offset, retry.priority).give_back(key, offset, retry);
    }

    fn turns_for(&mut self, offset: Offset, priority: u8) -> &mut Turns {
        self.waiting.insert(offset);
        self.by_priority.entry(priority).or_default()
    }

    /// The next message of one priority. `unkeyed` is the first of those that have no key.
    pub(super) fn first(
        &mut self,
        priority: u8,
        unkeyed: Option<Offset>,
        room_of: impl Fn(FairnessKey) -> KeyAvailability,
    ) -> Option<(Offset, Redelivery)> {
        let has_room = |key| {
            let room = room_of(key);
            if let KeyAvailability::At(time) = room {
                self.resting.insert((time, key));
            }
            room == KeyAvailability::Now
        };
        self.by_priority.entry(priority).or_default().first(unkeyed, &self.waiting, self.share.messages(), has_room)
    }

    /// Call it with what [`first`](Self::first) has returned, before that is read.
    pub(super) fn observe(&mut self, offset: Offset, txn: &QueueTxn<'_>) {
        self.share.observe(offset, txn);
    }

    pub(super) fn take_first(&mut self, offset: Offset, priority: u8) {
        self.waiting.remove(offset);
        self.by_priority.get_mut(&priority).into_iter().for_each(Turns::take_first);
    }

    pub(super) fn wake(&mut self, key: FairnessKey) {
        self.by_priority.values_mut().for_each(|turns| turns.wake(key));
    }

    /// Wakes the keys whose rate limit has room again.
    pub(super) fn wake_rested(&mut self, now: Time) {
        while let Some(&(_, key)) = self.resting.first().filter(|&&(time, _)| time <= now) {
            self.resting.pop_first();
            self.wake(key);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.resting.first().map(|&(time, _)| time)
    }

    pub(super) fn wake_all(&mut self) {
        self.resting.clear();
        self.by_priority.values_mut().for_each(Turns::wake_all);
    }

    /// Frees the memory of messages that are not `waiting` any more, if they are many.
    pub(super) fn compact_if_sparse(&mut self) {
        if self.waiting.is_empty() {
            (self.by_priority, self.resting) = Default::default();
        } else if self.by_priority.values().map(Turns::entries).sum::<u64>() > 2 * self.waiting.len() + SPARE_ENTRIES {
            self.by_priority.values_mut().for_each(|turns| turns.compact(&self.waiting));
        }
    }
}
