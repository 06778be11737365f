//! Telling a publisher where a point in its batch falls among a queue's offsets.

use weir_model::Offset;

use crate::engine::{QueuePublisher, QueueRef};

type OffsetCallback = Box<dyn FnOnce(Offset) + Send + Sync>;

/// What has been asked of one queue's batch.
#[derive(Default)]
pub(super) struct OffsetRequests {
    /// Each with the number of the batch's messages that come before it, in order.
    callbacks: Vec<(usize, OffsetCallback)>,
    /// The indexes of the messages that the queue has refused, in order.
    refused: Vec<usize>,
}

impl OffsetRequests {
    pub(super) fn note_refused(&mut self, index: usize) {
        if !self.callbacks.is_empty() {
            self.refused.push(index);
        }
    }

    /// The batch's first message is about to be stored at `first`.
    pub(super) fn answer(self, first: Offset) {
        for (earlier, callback) in self.callbacks {
            let stored = earlier - self.refused.partition_point(|&index| index < earlier);
            callback(Offset(first.0 + stored as u64));
        }
    }
}

impl<T> QueuePublisher<T> {
    /// Whether the batch has any message for `queue`.
    pub fn has_messages_for(&self, queue: &QueueRef) -> bool {
        self.batch_of.get(&queue.0.key).is_some_and(|&batch| !self.batches[batch].messages.is_empty())
    }

    /// Has the flush call back with the offset that follows the batch's messages for `queue` so far. None of them may
    /// have a `dedup-id`.
    ///
    /// The call is made under the queue's lock, before any consumer can see the batch, so it must lock no queue.
    pub fn at_next_offset(&mut self, queue: &QueueRef, callback: impl FnOnce(Offset) + Send + Sync + 'static) {
        let batch = self.batch_of(&queue.0);
        let batch = &mut self.batches[batch];
        batch.offset_requests.callbacks.push((batch.messages.len(), Box::new(callback)));
    }
}
