//! The `$cancel`s of a batch.
//!
//! A cancel first takes the messages that its queue has already, so that they make room for the batch's. Once those are
//! stored, it takes the ones that were published before it.

use std::collections::BTreeMap;

use weir_model::{CancelTarget, Message, PublishReceipt, Refusal};

use super::places::Placement;
use crate::queue::{CancelCounts, CancelPlan, Groups, QueueTxn, cancel_messages};
use crate::storage::OffsetSet;

#[derive(Default)]
pub(super) struct BatchCancels(Vec<BatchedCancel>);

struct BatchedCancel {
    /// The index of its result.
    result: usize,
    target: CancelTarget,
    /// How many of the batch's messages come before it.
    earlier: usize,
    /// What it has done to the messages that the queue had.
    done: Option<Result<CancelCounts, Refusal>>,
}

impl BatchCancels {
    pub(super) fn add(&mut self, result: usize, target: CancelTarget, earlier: usize) {
        self.0.push(BatchedCancel { result, target, earlier, done: None });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails unless each cancel would be in time for a message of the queue or one of the batch's `messages`. Returns
    /// those of the queue.
    pub(super) fn check(
        &self,
        groups: &Groups,
        messages: &[Message],
        txn: &QueueTxn<'_>,
    ) -> Result<OffsetSet, Refusal> {
        let ids = messages
            .iter()
            .enumerate()
            .filter(|_| !self.is_empty())
            .filter_map(|(index, it)| Some((it.tags().cancel_id?, index)));
        let (first_with_id, mut freed) = (BTreeMap::from_iter(ids.rev()), OffsetSet::default());
        for &BatchedCancel { target, earlier, .. } in &self.0 {
            let plan = CancelPlan::new(groups, target, txn)?;
            if !matches!(target, CancelTarget::Id(id) if first_with_id.get(&id).is_some_and(|&index| index < earlier)) {
                plan.counts().receipt()?;
            }
            freed.absorb(plan.in_time);
        }
        Ok(freed)
    }

    /// Cancels among the messages that the queue has, unless that has been done.
    pub(super) fn begin(&mut self, groups: &mut Groups, txn: &mut QueueTxn<'_>) {
        for BatchedCancel { target, done, .. } in &mut self.0 {
            done.get_or_insert_with(|| cancel_messages(groups, *target, txn));
        }
    }

    /// Call it when the batch's messages are stored. Returns the index and the outcome of each result.
    pub(super) fn finish(
        self,
        placement: &Placement,
        groups: &mut Groups,
        txn: &mut QueueTxn<'_>,
    ) -> Vec<(usize, Result<PublishReceipt, Refusal>)> {
        let finish = |cancel: BatchedCancel| {
            let BatchedCancel { result, target, earlier, done } = cancel;
            let own = placement.first..placement.offset_after(earlier);
            let outcome = done.transpose().and_then(|counts| {
                let plan =
                    if own.is_empty() { CancelPlan::default() } else { CancelPlan::among(own, groups, target, txn) };
                (counts.unwrap_or_default() + plan.carry_out(groups, txn)).receipt()
            });
            (result, outcome)
        };
        self.0.into_iter().map(finish).collect()
    }
}
