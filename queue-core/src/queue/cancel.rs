//! Cancelling: taking messages from every group in which they wait. A worker that has one keeps it.

use weir_model::{CancelTarget, Mode, Offset, PublishReceipt, Refusal};

use super::{Group, Groups, QueueTxn};
use crate::state::{FailureKind, GroupProgress, QueueChange, REMEMBERED_CANCELS};
use crate::storage::OffsetSet;

/// What a cancel would do.
#[derive(Default)]
pub(crate) struct Cancellation {
    /// No group has started these.
    in_time: OffsetSet,
    /// No member holds these, but a group has settled them or a delivery has got no answer.
    started: OffsetSet,
    /// A group is working on these, or is moving them to the dead letters.
    running: OffsetSet,
    /// The message has been cancelled before.
    is_repeat: bool,
}

impl Cancellation {
    /// A cancel id stands only for the messages below `end`, which were published before the cancel.
    pub(crate) fn plan(
        groups: &Groups,
        target: CancelTarget,
        end: Offset,
        txn: &QueueTxn<'_>,
    ) -> Result<Self, Refusal> {
        let (ledger, index) = (&txn.contents.ledger, txn.runtime.cancel_index.as_deref());
        let mut offsets: OffsetSet = match target {
            _ if ledger.mode == Mode::Stream => return Err(Refusal::Unsupported("cancelling in a stream")),
            CancelTarget::Offset(offset) if offset >= end => {
                return Err(Refusal::BadCommand(format!("no message has had the offset {offset} yet")));
            }
            CancelTarget::Offset(offset) if !ledger.held.contains(offset) => {
                return Ok(Self { is_repeat: ledger.was_cancelled(offset), ..Self::default() });
            }
            CancelTarget::Offset(offset) => [offset].into_iter().collect(),
            CancelTarget::Id(_) if index.is_some_and(|index| index.is_incomplete) => {
                return Err(Refusal::Conflict("the cancel ids of some of the queue's messages cannot be read".into()));
            }
            CancelTarget::Id(id) => {
                let all = index.into_iter().flat_map(|index| index.offsets_of(id));
                all.filter(|&offset| offset < end && ledger.held.contains(offset)).collect()
            }
        };
        offsets.subtract(&ledger.kept);
        let mut plan = Self::default();
        for offset in offsets.iter() {
            if ledger.owing().any(|(&key, _)| is_running(&groups[key], offset, txn)) {
                plan.running.insert(offset);
            } else if ledger.owing().any(|(_, progress)| may_still_run(progress, offset))
                || !(ledger.unclaimed.contains(offset) || ledger.reserved.contains(offset))
            {
                plan.started.insert(offset);
            } else {
                plan.in_time.insert(offset);
            }
        }
        Ok(plan)
    }

    /// Fails if no message is stopped in time.
    pub(crate) fn receipt(&self) -> Result<PublishReceipt, Refusal> {
        let (count, too_late) =
            (self.in_time.len() + u64::from(self.is_repeat), self.started.len() + self.running.len());
        let reason = match count {
            1.. => return Ok(PublishReceipt::Cancelled { count, too_late }),
            _ if !self.running.is_empty() => "a worker has the message",
            _ if !self.started.is_empty() => "a worker has had the message",
            _ => "no such message is waiting",
        };
        Err(Refusal::TooLate(reason.into()))
    }

    fn carry_out(self, groups: &mut Groups, txn: &mut QueueTxn<'_>) {
        let Self { in_time, started: mut dropped, running, .. } = self;
        let owing = txn.contents.ledger.owing().map(|(&key, progress)| (key, running.shared_with(&progress.owed)));
        for (key, owed) in Vec::from_iter(owing.filter(|(_, owed)| !owed.is_empty())) {
            let group = &mut groups[key];
            let waiting: OffsetSet = owed.iter().filter(|&offset| !is_running(group, offset, txn)).collect();
            group.forget(&waiting, txn);
            group.settler().finish(waiting.iter().collect(), txn);
            group.dispatch(txn);
        }
        let remembered = Vec::from_iter(in_time.iter().take(REMEMBERED_CANCELS));
        dropped.absorb(in_time);
        txn.count_dropped(dropped.len(), "cancelled");
        groups.remove(dropped, txn);
        if !remembered.is_empty() {
            txn.change(QueueChange::NoteCancelled(remembered));
        }
    }
}

/// See [`Cancellation::plan`] for `end`.
pub(crate) fn cancel_messages(
    groups: &mut Groups,
    target: CancelTarget,
    end: Offset,
    txn: &mut QueueTxn<'_>,
) -> Result<PublishReceipt, Refusal> {
    let plan = Cancellation::plan(groups, target, end, txn)?;
    let receipt = plan.receipt();
    plan.carry_out(groups, txn);
    receipt
}

fn is_running(group: &Group, offset: Offset, txn: &QueueTxn<'_>) -> bool {
    group.members.leases.contains_key(&offset) || txn.progress(group.key).dead.contains_key(&offset)
}

/// Whether a delivery ended by a lost lease or connection. Its worker may not know that.
fn may_still_run(progress: &GroupProgress, offset: Offset) -> bool {
    let attempts = progress.attempts(offset);
    attempts.deliveries > attempts.failures
        || progress.failure_notes.get(&offset).is_some_and(|note| note.kind != FailureKind::Nacked)
}
