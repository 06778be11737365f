//! Makes the copies that one publish leaves in several queues share their payload.

use std::mem;

use weir_model::Message;

use crate::storage::DiskSpace;

/// Nothing commits while the log is held, so a fan-out ends its hold after this many queues if its payloads are small.
const MIN_QUEUES_PER_HOLD: usize = 256;
/// The next hold may write the payloads again. That may cost each queue this much, which is about what its record does.
const REPEATED_BYTES_PER_QUEUE: usize = 16;

/// The copies in a publisher's batch.
#[derive(Default)]
pub(super) struct FanOut {
    /// How many messages are not the first copy of their publish.
    pub further_copies: usize,
    /// The size of the shared messages, each counted once.
    shared_bytes: usize,
    last: PublishCopies,
    last_has_durable_copy: bool,
}

/// The copies of one publish so far.
#[derive(Default)]
enum PublishCopies {
    #[default]
    None,
    /// The index of its queue's batch, in which it is the last message. Most publishes have no other.
    One(usize),
    /// The latest copy as it was given, and as it is stored.
    Several { given: Message, shared: Message },
}

impl FanOut {
    /// The copies that follow are of another publish.
    pub(super) fn start_publish(&mut self) {
        (self.last, self.last_has_durable_copy) = (PublishCopies::None, false);
    }

    pub(super) fn is_first_copy(&self) -> bool {
        matches!(self.last, PublishCopies::None)
    }

    /// A copy of the last publish, if it has several.
    pub(super) fn shared(&self) -> Option<&Message> {
        if let PublishCopies::Several { shared, .. } = &self.last { Some(shared) } else { None }
    }

    pub(super) fn add_first(&mut self, batch: usize) {
        self.last = PublishCopies::One(batch);
    }

    /// Returns the form in which to store a further copy. `last_in` finds the first copy by its batch, to share it too.
    pub(super) fn add_further<'a>(
        &mut self,
        message: Message,
        last_in: impl FnOnce(usize) -> Option<&'a mut Message>,
    ) -> Message {
        self.further_copies += 1;
        if let PublishCopies::One(batch) = self.last
            && let Some(first) = last_in(batch)
        {
            let given = first.clone();
            *first = given.clone().into_shared();
            self.shared_bytes += first.size();
            self.last = PublishCopies::Several { given, shared: first.clone() };
        }
        match &mut self.last {
            PublishCopies::Several { given, shared } if message.has_payload_of(given) => {
                (*shared, *given) = (shared.sharing_as(&message), message);
                shared.clone()
            }
            _ => message,
        }
    }

    /// What a copy for a durable queue can take on the disk. The first pays for the payload.
    pub(super) fn disk_cost_of(&mut self, copy: &Message) -> u64 {
        let is_paid_for = mem::replace(&mut self.last_has_durable_copy, true) && copy.original().is_some();
        if is_paid_for { DiskSpace::cost_of_copy(copy) } else { DiskSpace::cost_of(copy.size()) }
    }

    /// How many queues' records go into one hold of the log.
    pub(super) fn queues_per_hold(&self) -> usize {
        MIN_QUEUES_PER_HOLD.max(self.shared_bytes / REPEATED_BYTES_PER_QUEUE)
    }
}
