//! The `$cancel`s of a batch.
//!
//! A cancel first takes the messages that its queue has already, so that they make room for the batch's. Once those are
//! stored, it takes the ones that were published before it.

use std::collections::BTreeMap;

use weir_model::{CancelCommand, CancelOutcome, CancelTarget, Message, Refusal};

use super::places::Placement;
use crate::queue::{CancelPlan, Groups, QueueTxn, cancel_messages};
use crate::state::{CancelCounts, PastCancel, QueueChange};
use crate::storage::OffsetSet;

#[derive(Default)]
pub(super) struct BatchCancels {
    all: Vec<BatchedCancel>,
    /// What each has done to the messages that the queue had, once they have [begun](Self::begin).
    done: Vec<Result<CancelCounts, Refusal>>,
}

struct BatchedCancel {
    /// The index of its result.
    result: usize,
    command: CancelCommand,
    /// How many of the batch's messages come before it.
    earlier: usize,
}

impl BatchCancels {
    pub(super) fn add(&mut self, result: usize, command: CancelCommand, earlier: usize) {
        self.all.push(BatchedCancel { result, command, earlier });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Fails unless each cancel would be in time for a message of the queue or one of the batch's `messages`. Returns
    /// those of the queue.
    pub(super) fn check(
        &self,
        groups: &Groups,
        messages: &[Message],
        txn: &QueueTxn<'_>,
    ) -> Result<OffsetSet, Refusal> {
        let ids = messages.iter().enumerate().filter_map(|(index, it)| Some((it.tags().cancel_id?, index)));
        let (first_with_id, mut freed) = (BTreeMap::from_iter(ids.rev()), OffsetSet::default());
        for cancel in &self.all {
            if let Some(counts) = cancel.first_counts(txn) {
                counts.outcome()?;
                continue;
            }
            let (target, earlier) = (cancel.command.target, cancel.earlier);
            let plan = CancelPlan::new(groups, target, txn)?;
            if !matches!(target, CancelTarget::Id(id) if first_with_id.get(&id).is_some_and(|&index| index < earlier)) {
                plan.counts().outcome()?;
            }
            freed.absorb(plan.in_time);
        }
        Ok(freed)
    }

    /// Cancels among the messages that the queue has, unless that has been done.
    pub(super) fn begin(&mut self, groups: &mut Groups, txn: &mut QueueTxn<'_>) {
        for cancel in &self.all[self.done.len()..] {
            self.done.push(match cancel.first_counts(txn) {
                Some(_) => Ok(CancelCounts::default()),
                None => cancel_messages(groups, cancel.command.target, txn),
            });
        }
    }

    /// Call it when the batch's messages are stored. Returns the index and the outcome of each result.
    pub(super) fn finish(
        self,
        placement: &Placement,
        groups: &mut Groups,
        txn: &mut QueueTxn<'_>,
    ) -> Vec<(usize, Result<CancelOutcome, Refusal>)> {
        let cancels = self.all.into_iter().zip(self.done);
        cancels
            .map(|(cancel, done)| (cancel.result, done.and_then(|it| cancel.finish(it, placement, groups, txn))))
            .collect()
    }
}

impl BatchedCancel {
    /// What it found the first time, if it is a repeat.
    fn first_counts(&self, txn: &QueueTxn<'_>) -> Option<CancelCounts> {
        txn.contents.ledger.counts_of_past(self.command, txn.now.before(txn.effective.all.dedup_window))
    }

    fn finish(
        &self,
        mut counts: CancelCounts,
        placement: &Placement,
        groups: &mut Groups,
        txn: &mut QueueTxn<'_>,
    ) -> Result<CancelOutcome, Refusal> {
        if let Some(counts) = self.first_counts(txn) {
            return counts.outcome();
        }
        let own = placement.first..placement.offset_after(self.earlier);
        if !own.is_empty() {
            counts = counts + CancelPlan::among(own, groups, self.command.target, txn).carry_out(groups, txn);
        }
        // One that is too late is noted too. Its repeat would otherwise take a job that was published after it.
        if self.command.dedup_id.is_some() {
            txn.change(QueueChange::NoteCancel(PastCancel { command: self.command, at: txn.now, counts }));
        }
        counts.outcome()
    }
}
