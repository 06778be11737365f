//! One queue during a repair: its ledger, and what is known to be wrong with it.
//!
//! After a gap in the log, a record may refer to messages and groups that the ledger does not have. Such a record is
//! reduced to what the ledger can apply. In case of doubt a message is kept.

use std::collections::BTreeSet;
use std::{mem, slice};

use weir_model::{GroupNumber, Message, Mode, Offset, QueueName, Time};

use super::{DamagedQueueKind, LOST_AND_FOUND, OffsetRanges, QueueDamage};
use crate::namespace::Namespace;
use crate::state::{GroupChange, Ledger, LogGap, QueueChange, QueueCheckpoint, QueueSpec, UNCOUNTED};
use crate::storage::{Lsn, MessageStore, OffsetSet, QueueNumber};

/// The log since a checkpoint has no room for more messages. Only a forged offset leaves a wider hole.
const WIDEST_HOLE: u64 = 1 << 24;

/// One queue's salvaged state, and what it has lost.
pub(super) struct QueueRepair {
    /// The queue's new checkpoint, which lists only the blocks that can be read.
    pub checkpoint: QueueCheckpoint,
    /// The record that created the queue is lost, and with it the name, type and arguments.
    pub is_nameless: bool,
    is_abandoned: bool,
    /// What intact records have stored.
    pub in_log: OffsetSet,
    /// What intact records have dropped, if no checkpoint says which messages the queue holds.
    pub gone: OffsetSet,
    /// Held, as far as the ledger knows, but in a damaged block or a lost record.
    pub unreadable: OffsetSet,
    pub lost: OffsetSet,
    pub rescued: OffsetSet,
    pub files: BTreeSet<String>,
    pub client_id: Option<String>,
    /// The latest gap that may have had records of this queue.
    gap_file: Option<String>,
    /// Where the last intact record of messages left `next_offset`.
    stored_below: Offset,
    /// How many messages gaps may have stored since.
    unseen: u64,
    /// How many lost records were certainly this queue's.
    pub explained: u64,
    pub maybe_repeated: OffsetSet,
    lost_groups: BTreeSet<GroupNumber>,
    /// What the other groups have settled since a gap.
    settled: OffsetSet,
}

impl QueueRepair {
    pub(super) fn restored(checkpoint: QueueCheckpoint) -> Self {
        Self {
            stored_below: checkpoint.ledger.next_offset,
            checkpoint,
            is_nameless: false,
            is_abandoned: false,
            in_log: OffsetSet::default(),
            gone: OffsetSet::default(),
            unreadable: OffsetSet::default(),
            lost: OffsetSet::default(),
            rescued: OffsetSet::default(),
            files: BTreeSet::new(),
            client_id: None,
            gap_file: None,
            unseen: 0,
            explained: 0,
            maybe_repeated: OffsetSet::default(),
            lost_groups: BTreeSet::new(),
            settled: OffsetSet::default(),
        }
    }

    pub(super) fn created(key: QueueNumber, QueueSpec { host, name, mode, first, arguments }: QueueSpec) -> Self {
        let ledger = Ledger { mode, arguments, next_offset: first, ..Ledger::default() };
        Self::restored(QueueCheckpoint { key, host, name, applied: Lsn::default(), ledger, blocks: Vec::new() })
    }

    pub(super) fn nameless(key: QueueNumber) -> Self {
        let (host, name) = lost_and_found_name(key);
        let spec = QueueSpec { host, name, mode: Mode::Classic, first: Offset(0), arguments: None };
        Self { is_nameless: true, ..Self::created(key, spec) }
    }

    /// Moves the queue to [`LOST_AND_FOUND`], where an operator can look at its messages.
    pub(super) fn abandon(&mut self) {
        (self.checkpoint.host, self.checkpoint.name) = lost_and_found_name(self.checkpoint.key);
        let ledger = &mut self.checkpoint.ledger;
        ledger.groups.clear();
        (ledger.unclaimed, self.is_abandoned) = (ledger.held.clone(), true);
    }

    pub(super) fn pass(&mut self, gap: &LogGap) {
        if self.checkpoint.applied.next() < gap.records.end {
            self.gap_file = Some(gap.file.clone());
            self.unseen = self.unseen.saturating_add(gap.most_messages);
            self.maybe_repeated = self.checkpoint.ledger.held.clone();
        }
    }

    /// Takes the queue's next intact record.
    pub(super) fn take(&mut self, change: QueueChange, has_checkpoint: bool) {
        // Without a checkpoint, a missing file may well have been an obsolete one.
        let knows_holes = has_checkpoint || self.unseen < UNCOUNTED;
        if !has_checkpoint && let QueueChange::Drop(offsets) = &change {
            self.gone.absorb(offsets.clone());
        }
        match change {
            QueueChange::Store { first, at, messages } => {
                self.explained += u64::from(first > self.stored_below);
                self.presume_stored_below(first, knows_holes);
                (first.0..).take(messages.len()).for_each(|offset| self.in_log.insert(Offset(offset)));
                self.store(first, at, messages);
                (self.stored_below, self.unseen) = (self.checkpoint.ledger.next_offset, 0);
            }
            change if self.gap_file.is_none() => self.apply(&change),
            QueueChange::Drop(offsets) => {
                offsets.last().inspect(|last| self.presume_stored_below(last.next(), knows_holes));
                self.settled.subtract(&offsets);
                self.apply(&QueueChange::Drop(offsets));
            }
            // A nameless queue may be a stream, which keeps messages after they are settled.
            _ if self.is_nameless => {}
            // This record counts from the oldest id, which may be lost. The broker forgets old ids again by itself.
            QueueChange::ForgetIds(_) => {}
            QueueChange::CreateGroup { ref id, .. } => {
                self.checkpoint.ledger.find(id).inspect(|&group| self.apply(&QueueChange::DeleteGroup { group }));
                self.apply(&change);
            }
            QueueChange::Group { group, change } => self.take_for_group(group, change, knows_holes),
            change => self.apply(&change),
        }
    }

    fn take_for_group(&mut self, group: GroupNumber, mut change: GroupChange, knows_holes: bool) {
        let mentioned = Vec::from(offsets_in(&change));
        mentioned.iter().max().inspect(|last| self.presume_stored_below(last.next(), knows_holes));
        let ledger = &mut self.checkpoint.ledger;
        // The record that ended a delay may be lost.
        mentioned.iter().for_each(|&offset| _ = ledger.delayed.remove(offset));
        let Some(progress) = ledger.groups.get_mut(&group) else {
            self.lost_groups.insert(group);
            return;
        };
        let is_open = |offset: &Offset| progress.owed.contains(*offset) && !progress.dead.contains_key(offset);
        match &mut change {
            // This record may continue from one that is lost. The broker filters the backlog again.
            GroupChange::FilterBacklog { .. } => return,
            GroupChange::Settle(offsets) => {
                offsets.retain(|&offset| progress.owed.contains(offset));
                offsets.iter().filter(|&&it| !ledger.reserved.contains(it)).for_each(|&it| self.settled.insert(it));
            }
            GroupChange::Seek { to, .. } => {
                let mut passed = progress.owed.within(Offset(0)..*to);
                passed.subtract(&ledger.reserved);
                self.settled.absorb(passed);
            }
            GroupChange::Deliver(offsets) | GroupChange::Mark(offsets) => offsets.retain(is_open),
            _ if !mentioned.iter().all(is_open) => return,
            _ => {}
        }
        progress.delivered_below = mentioned.iter().map(|it| it.next()).fold(progress.delivered_below, Offset::max);
        self.apply(&QueueChange::Group { group, change });
    }

    /// A lost group may not have settled what the others did. Those messages are kept until the group is created again.
    pub(super) fn provide_for_lost_groups(&mut self, has_checkpoint: bool) {
        if !self.lost_groups.is_empty() || (!has_checkpoint && self.gap_file.is_some()) {
            let ledger = &mut self.checkpoint.ledger;
            ledger.held.absorb(self.settled.clone());
            ledger.unclaimed.absorb(mem::take(&mut self.settled));
            self.maybe_repeated = ledger.held.clone();
        }
    }

    /// Lost records stored what is missing below `end`. The ledger holds it for now, since later ones may settle it.
    fn presume_stored_below(&mut self, end: Offset, knows_holes: bool) {
        let ledger = &mut self.checkpoint.ledger;
        if end <= ledger.next_offset {
            return;
        }
        let start = mem::replace(&mut ledger.next_offset, end);
        // A nameless queue may have started anywhere.
        if knows_holes && !(self.is_nameless && self.in_log.is_empty()) {
            let hole = OffsetSet::all_of(start.max(Offset(end.0.saturating_sub(WIDEST_HOLE)))..end);
            let groups = ledger.groups.values_mut().filter(|progress| progress.mode == Mode::Classic);
            let sets = [&mut ledger.held, &mut ledger.unclaimed, &mut self.unreadable];
            groups.map(|progress| &mut progress.owed).chain(sets).for_each(|set| set.absorb(hole.clone()));
            self.files.extend(self.gap_file.clone());
        }
    }

    /// Holds messages, which need not be the newest.
    pub(super) fn store(&mut self, first: Offset, at: Time, messages: Vec<Message>) {
        let ledger = &self.checkpoint.ledger;
        let (next_offset, newest) = (ledger.next_offset, ledger.newest);
        let has_no_group = |message: &Message| message.only_for().is_some_and(|it| !ledger.groups.contains_key(&it));
        let strays = (first.0..).map(Offset).zip(&messages).filter(|(_, message)| has_no_group(message));
        let strays: OffsetSet = strays.map(|(offset, _)| offset).collect();
        self.apply(&QueueChange::Store { first, at, messages });

        let ledger = &mut self.checkpoint.ledger;
        (ledger.next_offset, ledger.newest) = (ledger.next_offset.max(next_offset), at.max(newest));
        ledger.reserved.subtract(&strays);
        ledger.unclaimed.absorb(strays);
    }

    pub(super) fn lose(&mut self, offsets: &OffsetSet) {
        let lost = offsets.shared_with(&self.checkpoint.ledger.held);
        if !lost.is_empty() {
            // Otherwise a publisher that resends the lost messages would have them skipped as duplicates.
            self.checkpoint.ledger.recent_ids = Default::default();
            self.apply(&QueueChange::Drop(lost.clone()));
            if self.checkpoint.host.as_str() == Namespace::SESSION_QUEUES {
                let gap = &mut self.checkpoint.ledger.gap;
                gap.missed = gap.missed.saturating_add(lost.len());
            }
            self.lost.absorb(lost);
        }
    }

    pub(super) fn apply(&mut self, change: &QueueChange) {
        // A survey keeps no messages in memory, so to this store they are all on disk.
        self.checkpoint.ledger.apply(change, &mut MessageStore::new(Vec::new(), Offset(u64::MAX)));
    }

    /// Every lost record is accounted for, so none did anything else.
    pub(super) fn mark_exact(&mut self) {
        (self.unseen, self.maybe_repeated) = (0, OffsetSet::default());
    }

    /// Moves past every offset and group key that `lost_records` may have used. It may have been deleted and made
    /// again, as a nameless queue that got as far as `floor`.
    pub(super) fn conclude(&mut self, lost_records: u64, floor: Offset) -> QueueDamage {
        let QueueCheckpoint { host, name, ledger, .. } = &mut self.checkpoint;
        let known_below = ledger.next_offset;
        if self.unseen > 0 {
            ledger.next_offset = Offset(self.stored_below.0.saturating_add(self.unseen)).max(known_below).max(floor);
        }
        if self.gap_file.is_some() {
            ledger.next_group.0 += lost_records;
            ledger.delayed = ledger.delayed.shared_with(&ledger.held);
            // A message that is rescued from a segment may have tags.
            let jobs = ledger.jobs.get_or_insert_default();
            (jobs.keyed_below, jobs.cancellable_below) = (known_below, known_below);
            jobs.made_due = jobs.made_due.shared_with(&ledger.held);
        }
        let (name, is_found) = (name.as_str().to_owned(), self.is_nameless || self.is_abandoned);
        QueueDamage {
            holder: match host.as_str() {
                Namespace::SESSION_QUEUES => DamagedQueueKind::Backlog { client_id: self.client_id.take() },
                Namespace::TABLES => DamagedQueueKind::Table { name },
                host => DamagedQueueKind::Queue { virtual_host: host.to_owned(), name },
            },
            files: mem::take(&mut self.files),
            lost: OffsetRanges(mem::take(&mut self.lost)),
            rescued: OffsetRanges(self.rescued.shared_with(&ledger.held)),
            maybe_lost: (known_below < ledger.next_offset).then(|| known_below..=Offset(ledger.next_offset.0 - 1)),
            maybe_repeated: OffsetRanges(self.maybe_repeated.shared_with(&ledger.held)),
            found: if is_found { ledger.held.len() } else { 0 },
            lost_groups: self.lost_groups.len() as u64,
        }
    }
}

fn lost_and_found_name(key: QueueNumber) -> (Namespace, QueueName) {
    (Namespace::new(LOST_AND_FOUND), QueueName::new(&format!("queue-{}", key.0)).expect("a valid name"))
}

/// The messages that a change shows to have been delivered or given up on.
fn offsets_in(change: &GroupChange) -> &[Offset] {
    use GroupChange::*;
    match change {
        Deliver(offsets) | Undeliver(offsets) | Settle(offsets) | Mark(offsets) => offsets,
        Fail(offset)
        | Pardon(offset)
        | Release(offset)
        | HandBack(offset)
        | MarkDead(offset, _)
        | Postpone(offset, _)
        | NoteFailure(offset, _) => slice::from_ref(offset),
        Name
        | LacksWorkers(_)
        | Idle(_)
        | FilterBacklog { .. }
        | AdvanceCursor(_)
        | Commit(_)
        | Pause(_)
        | UseRate { .. }
        | ForgetRates(_)
        | Seek { .. } => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_offset_after_a_gap_is_surveyed_in_bounded_time() {
        for (first, presumed) in [(1500, 1500), (1 << 50, WIDEST_HOLE)] {
            let mut repair = QueueRepair { is_nameless: false, ..QueueRepair::nameless(QueueNumber(1)) };
            repair.pass(&LogGap::unknown_from(Lsn(1)));
            repair.take(QueueChange::Store { first: Offset(first), at: Time::default(), messages: Vec::new() }, true);
            assert_eq!((repair.unreadable.len(), repair.unreadable.last()), (presumed, Some(Offset(first - 1))));
        }
    }
}
