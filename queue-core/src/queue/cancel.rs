//! Cancelling: taking messages from every group in which they wait. A worker that has one keeps it.

use std::ops::{Add, Range};

use weir_model::{CancelOutcome, CancelTarget, EventKind, Mode, Offset, Refusal};

use super::{CancelImpact, Event, Group, Groups, QueueTxn};
use crate::state::{CancelCounts, CancelledMessage, QueueChange, REMEMBERED_CANCELS};
use crate::storage::OffsetSet;

/// What a cancel would do.
#[derive(Default)]
pub(crate) struct CancelPlan {
    /// No group has started these.
    pub in_time: OffsetSet,
    /// No member holds these, but a group has settled them or a delivery has got no answer.
    started: OffsetSet,
    /// A group is working on these, or is moving them to the dead letters.
    running: OffsetSet,
    /// The message has been cancelled before.
    is_repeat: bool,
}

impl CancelPlan {
    /// For the messages that the queue has so far.
    pub(crate) fn new(groups: &Groups, target: CancelTarget, txn: &QueueTxn<'_>) -> Result<Self, Refusal> {
        let ledger = &txn.contents.ledger;
        match target {
            _ if ledger.mode == Mode::Stream => Err(Refusal::Unsupported("cancelling in a stream")),
            CancelTarget::Offset(offset) if offset >= ledger.next_offset => {
                Err(Refusal::BadCommand(format!("no message has had the offset {offset} yet")))
            }
            CancelTarget::Offset(offset) if !ledger.held.contains(offset) => {
                Ok(Self { is_repeat: ledger.was_cancelled(offset, None), ..Self::default() })
            }
            CancelTarget::Id(_) if txn.runtime.cancel_index.as_ref().is_some_and(|index| index.is_incomplete) => {
                Err(Refusal::Conflict("the cancel ids of some of the queue's messages cannot be read".into()))
            }
            _ => Ok(Self::among(Offset(0)..ledger.next_offset, groups, target, txn)),
        }
    }

    pub(crate) fn among(range: Range<Offset>, groups: &Groups, target: CancelTarget, txn: &QueueTxn<'_>) -> Self {
        let ledger = &txn.contents.ledger;
        let offsets = match target {
            CancelTarget::Offset(offset) => vec![offset],
            CancelTarget::Id(id) => txn.runtime.cancel_index.iter().flat_map(|index| index.offsets_of(id)).collect(),
        };
        let is_target =
            |&offset: &Offset| range.contains(&offset) && ledger.held.contains(offset) && !ledger.kept.contains(offset);
        let mut plan = Self::default();
        for offset in offsets.into_iter().filter(is_target) {
            let is_settled = !ledger.unclaimed.contains(offset) && !ledger.reserved.contains(offset);
            if ledger.owing().any(|(&key, _)| is_running(&groups[key], offset, txn)) {
                plan.running.insert(offset);
            } else if is_settled || ledger.owing().any(|(_, progress)| progress.is_unanswered(offset)) {
                plan.started.insert(offset);
            } else {
                plan.in_time.insert(offset);
            }
        }
        plan
    }

    pub(crate) fn counts(&self) -> CancelCounts {
        let in_time = self.in_time.len() + u64::from(self.is_repeat);
        CancelCounts { in_time, started: self.started.len(), running: self.running.len() }
    }

    pub(crate) fn impact(&self) -> CancelImpact {
        let (started, running) = (self.started.len(), self.running.len());
        CancelImpact { destroyed: self.in_time.len() + started, started, running }
    }

    pub(crate) fn carry_out(self, groups: &mut Groups, txn: &mut QueueTxn<'_>) -> CancelCounts {
        let counts = self.counts();
        let Self { in_time, started: mut dropped, running, .. } = self;
        let mut noted = Vec::from_iter(
            in_time.iter().take(REMEMBERED_CANCELS).map(|offset| CancelledMessage { offset, only_in: None }),
        );
        for key in Vec::from_iter(txn.contents.ledger.owing().map(|(&key, _)| key)) {
            let (group, owed) = (&mut groups[key], &txn.progress(key).owed);
            let waiting: OffsetSet =
                running.iter().filter(|&it| owed.contains(it) && !is_running(group, it, txn)).collect();
            let lost = waiting.iter().chain(dropped.iter().filter(|&offset| owed.contains(offset)));
            noted.extend(
                lost.take(REMEMBERED_CANCELS - noted.len())
                    .map(|offset| CancelledMessage { offset, only_in: Some(key) }),
            );
            if !waiting.is_empty() {
                txn.note_set(Event::in_group(EventKind::Cancelled, key), &waiting);
                group.forget(&waiting, txn);
                group.settler().finish(waiting.iter().collect(), txn);
                group.dispatch(txn);
            }
        }
        dropped.absorb(in_time);
        txn.count_dropped(dropped.len(), "cancelled");
        groups.remove(dropped, Event::new(EventKind::Cancelled), txn);
        if !noted.is_empty() {
            txn.change(QueueChange::NoteCancelled(noted));
        }
        counts
    }
}

impl CancelCounts {
    /// Fails if no message is stopped in time.
    pub(crate) fn outcome(self) -> Result<CancelOutcome, Refusal> {
        let reason = match self {
            Self { in_time: count @ 1.., started, running } => {
                return Ok(CancelOutcome { count, too_late: started + running });
            }
            Self { running: 1.., .. } => "a worker has the message, and only the other groups lose it",
            Self { started: 1.., .. } => "a group has had the message, and only the others lose it",
            _ => "no such message is waiting",
        };
        Err(Refusal::TooLate(reason.into()))
    }
}

impl Add for CancelCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            in_time: self.in_time + other.in_time,
            started: self.started + other.started,
            running: self.running + other.running,
        }
    }
}

pub(crate) fn cancel_messages(
    groups: &mut Groups,
    target: CancelTarget,
    txn: &mut QueueTxn<'_>,
) -> Result<CancelCounts, Refusal> {
    Ok(CancelPlan::new(groups, target, txn)?.carry_out(groups, txn))
}

fn is_running(group: &Group, offset: Offset, txn: &QueueTxn<'_>) -> bool {
    group.members.leases.contains_key(&offset) || txn.progress(group.key).dead.contains_key(&offset)
}
