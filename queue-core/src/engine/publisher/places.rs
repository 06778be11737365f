//! Telling a publisher where its messages, or a point in its batch, fall among a queue's offsets.

use std::mem;

use weir_model::{Offset, PublishReceipt};

use crate::engine::{QueuePublisher, QueueRef};
use crate::queue::{LeftOut, QueueTxn};

pub(super) type OffsetCallback = Box<dyn FnOnce(Offset) + Send + Sync>;

/// What a queue has done with the messages of one batch.
pub(super) struct Placement {
    /// The offset of the first that it stores.
    pub first: Offset,
    /// By their indexes in the batch, in order.
    pub left_out: Vec<(usize, LeftOut)>,
}

impl Placement {
    /// The offset that follows the first `count` of the batch's messages.
    pub(super) fn offset_after(&self, count: usize) -> Offset {
        Offset(self.first.0 + (count - self.left_out.partition_point(|&(index, _)| index < count)) as u64)
    }

    /// Call it once the batch is stored, since a message may repeat an earlier one of it.
    pub(super) fn receipt(&self, index: usize, txn: &QueueTxn<'_>) -> Option<PublishReceipt> {
        let queue = txn.queue.name.clone();
        match self.left_out.binary_search_by_key(&index, |&(index, _)| index).map(|at| &self.left_out[at].1) {
            Err(_) => Some(PublishReceipt::Stored { queue, offset: self.offset_after(index) }),
            Ok(&LeftOut::Repeat(id)) => {
                Some(PublishReceipt::Repeat { queue, offset: txn.contents.ledger.recent_ids.offset_of(id) })
            }
            Ok(LeftOut::Refused(_)) => None,
        }
    }
}

/// The receipts of one batch, by the indexes of their results.
#[derive(Default)]
pub(super) struct Receipts {
    /// In order.
    asked: Vec<usize>,
    /// A publish has one for each of its queues.
    given: Vec<(usize, PublishReceipt)>,
}

impl Receipts {
    pub(super) fn are_asked(&self) -> bool {
        !self.asked.is_empty()
    }

    pub(super) fn give(&mut self, result: usize, receipt: impl FnOnce() -> Option<PublishReceipt>) {
        // Most publishers ask for all or for none.
        if self.asked.get(result) == Some(&result) || self.asked.binary_search(&result).is_ok() {
            self.given.extend(receipt().map(|receipt| (result, receipt)));
        }
    }

    /// Those of the publishes that `is_accepted` and that went to one queue, in order.
    pub(super) fn finish(&mut self, is_accepted: impl Fn(usize) -> bool) -> Vec<(usize, PublishReceipt)> {
        let Self { mut given, .. } = mem::take(self);
        given.sort_by_key(|&(result, _)| result);
        let several = Vec::from_iter(given.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].0));
        given.retain(|(result, _)| is_accepted(*result) && several.binary_search(result).is_err());
        given
    }
}

impl<T> QueuePublisher<T> {
    /// Whether the batch has any message for `queue`.
    pub fn has_messages_for(&self, queue: &QueueRef) -> bool {
        self.batch_of.get(&queue.0.key).is_some_and(|&batch| !self.batches[batch].messages.is_empty())
    }

    /// Has the flush call back with the offset that follows the batch's messages for `queue` so far.
    ///
    /// The call is made under the queue's lock, before any consumer can see the batch, so it must lock no queue.
    pub fn at_next_offset(&mut self, queue: &QueueRef, callback: impl FnOnce(Offset) + Send + Sync + 'static) {
        let batch = self.batch_of(&queue.0);
        let batch = &mut self.batches[batch];
        batch.offset_requests.push((batch.messages.len(), Box::new(callback)));
    }

    /// Asks for the [receipt](Self::take_receipts) of the last publish.
    pub fn ask_for_receipt(&mut self) {
        self.receipts.asked.extend(self.results.len().checked_sub(1));
    }

    /// The receipts that were asked of the last flush, each with the index of its result, in order. A publish has one
    /// if it was accepted, and was a `$cancel` or went to exactly one queue. The backlogs of sessions do not count.
    pub fn take_receipts(&mut self) -> Vec<(usize, PublishReceipt)> {
        mem::take(&mut self.flushed_receipts)
    }
}
