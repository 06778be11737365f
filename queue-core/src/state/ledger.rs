//! A queue's durable state: which messages it holds, and which each group still *owes*, that is, has yet to settle.
//!
//! Only [`Ledger::apply`] changes it, and checkpoints store it as it is.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use weir_model::{DeadLetterReason, GroupId, GroupNumber, Message, Mode, Offset, QueueArguments, Time};

use super::group_index::GroupIndex;
use super::recent_ids::RecentIds;
use super::{FailureNote, GapCounts, GroupChange, JobLedger, QueueChange, RateBuckets};
use crate::settings::{MessageRules, StoredSetting};
use crate::storage::{BlockItem, BodyReference, Deadlines, MessageEntry, MessageStore, OffsetSet};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub mode: Mode,
    /// What the queue was first declared with, if it ever was.
    pub arguments: Option<QueueArguments>,
    /// What an operator has set for it.
    pub settings: Vec<StoredSetting>,
    /// Set once they differ from what the arguments say. A checkpoint stores these after the queues.
    #[serde(skip)]
    pub rules: Option<MessageRules>,
    /// The queue does not outlast its broker, or in a cluster a stop of all nodes. A checkpoint stores this after the
    /// queues.
    #[serde(skip)]
    pub is_transient: bool,
    pub deleted: bool,
    pub next_offset: Offset,
    /// When the last message was stored.
    pub newest: Time,
    /// A stream holds a message until it is dropped, and a classic queue while it is unclaimed or some group owes it.
    pub held: OffsetSet,
    /// The messages that no group has settled yet.
    pub unclaimed: OffsetSet,
    /// The held messages whose priority is above 0.
    pub by_priority: BTreeMap<u8, OffsetSet>,
    /// The held messages whose delay is not over. One with an ordering key is not here, as it waits behind its key.
    pub delayed: OffsetSet,
    /// The held messages that not every group sees: those that were redriven, each to one group, and the `kept` ones.
    pub reserved: OffsetSet,
    /// The dead letters that wait here until they can be sent on. No group owes them, which is how
    /// [`find_kept`](Self::find_kept) tells them after a restart.
    #[serde(skip)]
    pub kept: OffsetSet,
    /// Only a session's backlog has a gap. A checkpoint stores it after the queues.
    #[serde(skip)]
    pub gap: GapCounts,
    /// A checkpoint stores these after the queues.
    #[serde(skip)]
    pub jobs: Option<Box<JobLedger>>,
    pub recent_ids: RecentIds,
    pub next_group: GroupNumber,
    /// Boxed, since a node of the tree has room for eleven and most queues have one.
    pub groups: BTreeMap<GroupNumber, Box<GroupProgress>>,
    #[serde(skip)]
    pub index: Option<Box<GroupIndex>>,
}

/// One group's durable state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupProgress {
    pub id: GroupId,
    pub named: bool,
    pub mode: Mode,
    pub paused: bool,
    pub idle_since: Option<Time>,
    /// Where a stream group resumes. Such a group owes nothing.
    pub committed: Offset,
    pub owed: OffsetSet,
    /// The messages older than the group that its filter has not examined. The group owes them all until it has.
    pub unfiltered: Range<Offset>,
    /// Nothing from here on has been delivered.
    pub delivered_below: Offset,
    /// The owed messages that have been delivered. It stays small: retries go out first, and postponements are capped.
    pub pending: FxHashMap<Offset, DeliveryAttempts>,
    pub dead: BTreeMap<Offset, PendingDeadLetter>,
    /// For those of the `pending` messages that have one. A checkpoint stores these apart from the ledger.
    #[serde(skip)]
    pub failure_notes: BTreeMap<Offset, FailureNote>,
    /// No member has acked by a command or an AMQP settlement, so all may have been only looking. A checkpoint stores
    /// this with the notes, and it is false for a group from a release that did not record it.
    #[serde(skip)]
    pub lacks_workers: bool,
    /// Set once the group has delivered under a rate limit. A checkpoint stores these after the queues.
    #[serde(skip)]
    pub rates: Option<Box<RateBuckets>>,
    /// The `pending` messages whose last delivery was answered. A checkpoint stores these with the rates.
    #[serde(skip)]
    pub handed_back: BTreeSet<Offset>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeliveryAttempts {
    pub deliveries: u32,
    pub failures: u32,
    pub releases: u32,
    pub marked: bool,
    pub not_before: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingDeadLetter {
    pub cause: DeadLetterReason,
    /// Whether `<name>.dlq` takes the message if no exchange does.
    pub has_dlq: bool,
}

impl Ledger {
    /// Applies a change, and releases from `store` the messages that are no longer held.
    pub(crate) fn apply(&mut self, change: &QueueChange, store: &mut MessageStore) {
        self.index_before(change);
        match change {
            QueueChange::Store { first, at, messages } => {
                (self.next_offset, self.newest) = (*first, *at);
                messages.iter().for_each(|message| self.store(message));
            }
            QueueChange::CreateGroup { group, id, named, mode } => {
                self.next_group = GroupNumber(group.0 + 1);
                self.groups.insert(*group, self.new_progress(id, *named, *mode).into());
                self.index_group(*group);
            }
            QueueChange::DeleteGroup { group } => {
                if let Some(progress) = self.groups.remove(group) {
                    self.release_unwanted(progress.owed, store);
                }
            }
            QueueChange::Declare(arguments) => self.arguments = Some(arguments.clone()),
            QueueChange::Configure(settings) => self.settings.clone_from(settings),
            QueueChange::Rules(rules) => {
                self.rules = Some(*rules);
                self.recheck_expiry(store);
            }
            QueueChange::Gap(counts) => self.gap = *counts,
            QueueChange::DelayElapsed(offsets) => self.delayed.subtract(offsets),
            QueueChange::MakeDue(offset) => self.make_due(*offset),
            QueueChange::NoteCancelled(offsets) => self.jobs.get_or_insert_default().note_cancelled(offsets),
            QueueChange::NoteCancel(cancel) => self.jobs.get_or_insert_default().note_cancel(*cancel),
            QueueChange::ForgetIds(count) => self.recent_ids.forget_oldest(*count),
            QueueChange::BecomeStream => {
                // A stream never forwards kept dead letters, so they become visible to its readers.
                self.reserved.subtract(&self.find_kept());
                (self.mode, self.kept) = (Mode::Stream, OffsetSet::default());
                (self.arguments, self.by_priority) = (None, BTreeMap::new());
            }
            QueueChange::Drop(offsets) => {
                self.release(offsets, store);
                self.forget(offsets);
            }
            QueueChange::Delete => {
                self.deleted = true;
                self.groups.clear();
            }
            QueueChange::Group { group, change } => {
                let Some(progress) = self.groups.get_mut(group) else { return };
                progress.apply(change);
                match change {
                    GroupChange::Settle(offsets) => offsets.iter().for_each(|&offset| self.claim(offset, store)),
                    GroupChange::FilterBacklog { misses, .. } => self.release_unwanted(misses.clone(), store),
                    GroupChange::Seek { to, settles } => self.seek(*group, *to, *settles, store),
                    _ => {}
                }
            }
        }
    }

    pub(crate) fn find_kept(&self) -> OffsetSet {
        let mut kept = if self.mode == Mode::Classic { self.reserved.clone() } else { OffsetSet::default() };
        self.groups.values().for_each(|progress| kept.subtract(&progress.owed));
        kept
    }

    /// When a message's time to live, or the queue's, runs out. A stream goes by its retention alone.
    pub(crate) fn expiry_of(&self, stored: &MessageEntry) -> Option<Time> {
        let ttls = stored.message.time_to_live().into_iter().chain(self.message_rules().ttl);
        let ttl = ttls.min().filter(|_| self.mode == Mode::Classic && !stored.message.is_kept())?;
        Some(stored.message.arrival(stored.at) + ttl)
    }

    pub(crate) fn message_rules(&self) -> MessageRules {
        let declared = |it: &QueueArguments| MessageRules { ttl: it.message_ttl, max_priority: it.max_priority };
        self.rules.or_else(|| self.arguments.as_ref().map(declared)).unwrap_or_default()
    }

    /// Makes the deadlines in `store` allow for a TTL that is newer than its messages.
    pub(crate) fn recheck_expiry(&self, store: &mut MessageStore) {
        self.later_ttl().into_iter().for_each(|ttl| store.expire_within(ttl));
    }

    /// The queue's TTL, if messages may have been stored under another.
    fn later_ttl(&self) -> Option<Duration> {
        self.rules?.ttl.filter(|_| self.mode == Mode::Classic)
    }

    pub(crate) fn priority_of(&self, offset: Offset) -> u8 {
        self.by_priority.iter().find(|(_, level)| level.contains(offset)).map_or(0, |(&priority, _)| priority)
    }

    pub(crate) fn deadlines_of(&self, offset: Offset, stored: &MessageEntry) -> Deadlines {
        let delay_end = stored.message.not_before().filter(|_| self.delayed.contains(offset));
        Deadlines([self.expiry_of(stored), delay_end])
    }

    /// As [`deadlines_of`](Self::deadlines_of), for a message whose body may not have been read.
    pub(crate) fn deadlines_of_item(&self, offset: Offset, item: &BlockItem<impl Borrow<MessageEntry>>) -> Deadlines {
        match *item {
            BlockItem::Message(ref stored) => self.deadlines_of(offset, stored.borrow()),
            BlockItem::Reference(BodyReference { deadlines: Deadlines([expiry, delay_end]), at, .. }) => {
                let expiry = Time::sooner(expiry, self.later_ttl().map(|ttl| at + ttl));
                Deadlines([expiry, delay_end.filter(|_| self.delayed.contains(offset))])
            }
        }
    }

    pub(crate) fn find(&self, id: &GroupId) -> Option<GroupNumber> {
        self.groups.iter().find(|(_, progress)| progress.id == *id).map(|(&key, _)| key)
    }

    /// Whether `group` is done with the message. Settled offsets are not remembered one by one, so one that the
    /// group's filter passed over and another group settled counts too.
    pub(crate) fn has_settled(&self, group: &GroupProgress, offset: Offset) -> bool {
        group.dead.contains_key(&offset)
            || (offset < group.delivered_below && !group.owed.contains(offset) && !self.unclaimed.contains(offset))
    }

    /// The messages that wait for a group although the queue has classic ones, because none of those is to get them.
    pub(crate) fn unwanted(&self) -> OffsetSet {
        let has_groups = self.mode == Mode::Classic && self.groups.values().any(|it| it.mode == Mode::Classic);
        let mut unwanted = if has_groups { self.unclaimed.clone() } else { OffsetSet::default() };
        self.owing().for_each(|(_, progress)| unwanted.subtract(&progress.owed));
        unwanted
    }

    /// How many of these held messages were still to be worked on.
    pub(crate) fn count_wanted(&self, offsets: &OffsetSet) -> u64 {
        if self.mode == Mode::Classic {
            return offsets.len();
        }
        let mut unwanted = offsets.clone();
        self.owing().for_each(|(_, progress)| unwanted.subtract(&progress.owed));
        if let Some(slowest) = self.slowest_reader() {
            unwanted = unwanted.within(Offset(0)..slowest);
        }
        offsets.len() - unwanted.len()
    }

    fn store(&mut self, message: &Message) {
        let (offset, key) = (self.next_offset, message.key());
        if message.has_notes() {
            let is_quorum = self.arguments.as_ref().is_some_and(|it| it.quorum);
            let priority = QueueArguments::priority_of(message, self.message_rules().max_priority, is_quorum);
            // A priority must not let a message overtake another of its key.
            if priority > 0 && message.ordering_key().is_none() {
                self.by_priority.entry(priority).or_default().insert(offset);
            }
            if message.not_before().is_some() && message.ordering_key().is_none() {
                self.delayed.insert(offset);
            }
            message.dedup_id().inspect(|&id| self.recent_ids.add(id, offset, self.newest));
        }
        self.note_tags(offset, message.tags());
        self.next_offset = offset.next();
        self.held.insert(offset);
        if message.is_kept() {
            self.reserved.insert(offset);
            return self.kept.insert(offset);
        }
        let only_for = message.has_notes().then(|| message.only_for()).flatten();
        if only_for.is_some() { &mut self.reserved } else { &mut self.unclaimed }.insert(offset);
        self.owe(offset, key, only_for);
    }

    fn new_progress(&self, id: &GroupId, named: bool, mode: Mode) -> GroupProgress {
        let owed = if mode == Mode::Classic { self.open_from(Offset(0)) } else { OffsetSet::default() };
        GroupProgress {
            id: id.clone(),
            named,
            mode,
            paused: false,
            idle_since: None,
            committed: Offset(0),
            unfiltered: backlog_to_filter(id, &owed, self.next_offset),
            owed,
            delivered_below: Offset(0),
            pending: FxHashMap::default(),
            dead: BTreeMap::new(),
            failure_notes: BTreeMap::new(),
            lacks_workers: false,
            rates: None,
            handed_back: BTreeSet::new(),
        }
    }

    /// The held messages from `first` on that any group may have.
    pub(crate) fn open_from(&self, first: Offset) -> OffsetSet {
        let mut open = self.held.within(first..self.next_offset);
        open.subtract(&self.reserved);
        open
    }

    fn seek(&mut self, group: GroupNumber, to: Offset, settles: bool, store: &mut MessageStore) {
        let mut owed = self.open_from(to);
        let Some(progress) = self.groups.get_mut(&group) else { return };
        let mut passed = progress.owed.within(Offset(0)..to);
        progress.dead.keys().for_each(|&offset| _ = passed.remove(offset));
        // A message that the group's filter has not examined may belong only to another group.
        let mut claimed = if settles { passed.clone() } else { OffsetSet::default() };
        claimed.subtract(&passed.within(progress.unfiltered.clone()));
        progress.forget(&passed);
        progress.unfiltered = backlog_to_filter(&progress.id, &owed, self.next_offset);
        owed.absorb(std::mem::take(&mut progress.owed));
        progress.owed = owed;
        self.index_group(group);
        self.unclaimed.subtract(&claimed);
        self.release_unwanted(passed, store);
    }

    /// A group has settled the message.
    fn claim(&mut self, offset: Offset, store: &mut MessageStore) {
        self.unclaimed.remove(offset);
        let is_wanted = self.mode == Mode::Stream || self.is_owed(offset);
        if !is_wanted && self.held.remove(offset) {
            self.by_priority.values_mut().any(|level| level.remove(offset));
            self.reserved.remove(offset);
            self.jobs.iter_mut().for_each(|jobs| _ = jobs.made_due.remove(offset));
            store.release(offset);
        }
    }

    /// Releases those of `offsets` that no group owes any more.
    fn release_unwanted(&mut self, mut offsets: OffsetSet, store: &mut MessageStore) {
        if self.mode == Mode::Classic {
            offsets.subtract(&self.unclaimed);
            self.owing().for_each(|(_, progress)| offsets.subtract(&progress.owed));
            self.release(&offsets.shared_with(&self.held), store);
        }
    }

    fn release(&mut self, offsets: &OffsetSet, store: &mut MessageStore) {
        let sets = [&mut self.held, &mut self.unclaimed, &mut self.delayed, &mut self.reserved, &mut self.kept];
        let made_due = self.jobs.as_mut().map(|jobs| &mut jobs.made_due);
        sets.into_iter().chain(self.by_priority.values_mut()).chain(made_due).for_each(|set| set.subtract(offsets));
        store.release_all(offsets);
    }
}

/// The range that a group's filter must look through, if the group has just come to owe `owed`.
fn backlog_to_filter(id: &GroupId, owed: &OffsetSet, end: Offset) -> Range<Offset> {
    id.filter.pattern().and(owed.first()).unwrap_or(end)..end
}

impl GroupProgress {
    /// Whether nothing shows that anyone means to come back for the group's messages.
    pub(crate) fn may_be_forgotten(&self) -> bool {
        self.lacks_workers && !self.named && !self.paused
    }

    /// Whether the message has been delivered and can still be settled.
    pub(crate) fn is_pending(&self, offset: Offset) -> bool {
        self.pending.contains_key(&offset)
    }

    /// Whether a worker may be running the message, even if it has lost its lease or its connection.
    pub(crate) fn is_unanswered(&self, offset: Offset) -> bool {
        self.attempts(offset).deliveries > 0 && !self.handed_back.contains(&offset)
    }

    pub(crate) fn attempts(&self, offset: Offset) -> DeliveryAttempts {
        let known = if offset < self.delivered_below { self.pending.get(&offset) } else { None };
        known.copied().unwrap_or_default()
    }

    fn apply(&mut self, change: &GroupChange) {
        match change {
            GroupChange::Name => self.named = true,
            GroupChange::Pause(paused) => self.paused = *paused,
            // [`Ledger::seek`] applies this, as it needs the whole ledger.
            GroupChange::Seek { .. } => {}
            GroupChange::Idle(since) => self.idle_since = *since,
            GroupChange::FilterBacklog { below, misses } => {
                self.unfiltered.start = *below;
                misses.iter().for_each(|offset| _ = self.owed.remove(offset));
            }
            GroupChange::Deliver(offsets) => {
                for &offset in offsets {
                    self.delivered_below = self.delivered_below.max(offset.next());
                    self.count(offset, |attempts| &mut attempts.deliveries);
                    self.handed_back.remove(&offset);
                }
            }
            GroupChange::Undeliver(offsets) => {
                for offset in offsets {
                    let Some(attempts) = self.pending.get_mut(offset) else { continue };
                    attempts.deliveries = attempts.deliveries.saturating_sub(1);
                    if *attempts == DeliveryAttempts::default() {
                        self.end_attempts(*offset);
                    }
                }
            }
            GroupChange::Settle(offsets) => {
                for &offset in offsets {
                    self.delivered_below = self.delivered_below.max(offset.next());
                    self.owed.remove(offset);
                    self.end_attempts(offset);
                    self.dead.remove(&offset);
                }
            }
            GroupChange::Mark(offsets) => {
                offsets.iter().for_each(|offset| _ = self.pending.get_mut(offset).map(|it| it.marked = true));
            }
            GroupChange::Postpone(offset, time) => self.pending.entry(*offset).or_default().not_before = *time,
            GroupChange::AdvanceCursor(below) => self.delivered_below = *below,
            GroupChange::Commit(position) => self.committed = *position,
            GroupChange::Fail(offset) => self.count(*offset, |attempts| &mut attempts.failures),
            GroupChange::Release(offset) => self.count(*offset, |attempts| &mut attempts.releases),
            GroupChange::MarkDead(offset, cause) => {
                self.end_attempts(*offset);
                self.dead.insert(*offset, cause.clone());
            }
            GroupChange::NoteFailure(offset, note) => _ = self.failure_notes.insert(*offset, note.clone()),
            GroupChange::Pardon(offset) => {
                self.pending.entry(*offset).and_modify(|it| it.failures = it.failures.saturating_sub(1));
            }
            GroupChange::LacksWorkers(lacks) => self.lacks_workers = *lacks,
            GroupChange::UseRate { group, key } => {
                let rates = self.rates.get_or_insert_default();
                rates.group = group.unwrap_or(rates.group);
                rates.keys.extend(*key);
            }
            GroupChange::HandBack(offset) => self.handed_back.extend(self.is_pending(*offset).then_some(offset)),
            GroupChange::ForgetRates(time) => {
                self.rates.iter_mut().for_each(|rates| rates.keys.retain(|_, bucket| bucket.filled_at >= *time));
            }
        }
    }

    fn end_attempts(&mut self, offset: Offset) {
        self.pending.remove(&offset);
        self.failure_notes.remove(&offset);
        self.handed_back.remove(&offset);
    }

    pub(super) fn forget(&mut self, dropped: &OffsetSet) {
        let delivered_below = self.delivered_below;
        for offset in dropped.iter().take_while(|&offset| offset < delivered_below) {
            if self.pending.is_empty() && self.dead.is_empty() {
                break;
            }
            self.end_attempts(offset);
            self.dead.remove(&offset);
        }
        self.owed.subtract(dropped);
    }

    fn count(&mut self, offset: Offset, which: impl FnOnce(&mut DeliveryAttempts) -> &mut u32) {
        let count = which(self.pending.entry(offset).or_default());
        *count = count.saturating_add(1);
    }
}
