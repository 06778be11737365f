//! How many bodies had several receivers, and the checks that each is stored once and that its space comes back.

use std::collections::BTreeSet;

use super::Oracle;
use crate::workload::{Message, Origin, Route, Subscription};
use crate::{Counter, run_record};

/// A shorter body could appear in a file by chance.
const MIN_FILLER_BYTES: usize = 8;

impl Oracle {
    pub(super) fn count_shared_bodies(&self) {
        for message in self.messages.iter().map(|published| &published.message) {
            let receivers = self.copies_of(message.number).map(|(copy, _)| copy.subscription);
            let (in_queues, sessions): (Vec<_>, Vec<_>) = receivers.partition(|it| it.queue().is_some());
            let queues = BTreeSet::from_iter(in_queues.iter().map(|it| it.queue()));
            let is_shared = queues.len() + sessions.len() > 1;
            let counts = [
                (Counter::SharedBody, is_shared),
                (Counter::LargeSharedBody, is_shared && message.filler_bytes > self.block_bytes),
                (Counter::SharedBySessions, sessions.len() > 1),
                (Counter::TransientCopy, in_queues.contains(&Subscription::TransientWorkers)),
            ];
            counts.into_iter().filter(|&(_, holds)| holds).for_each(|(counter, _)| run_record::count(counter));
        }
    }

    /// Checks what the operator has found in a queue that nobody consumes from.
    pub(crate) fn check_archive(&self, queue: &str, bodies: &[Vec<u8>]) {
        let numbers = Vec::from_iter(bodies.iter().map(|body| self.message_with(queue, body).number));
        for published in self.messages.iter().filter(|it| it.message.route == Route::Archive) {
            let number = published.message.number;
            let count = numbers.iter().filter(|&&found| found == number).count();
            check!(NothingLost, count > 0 || published.confirmed.is_none(), "#{number} is missing from {queue}");
            check!(ExactlyOnce, count <= 1, "{queue} has #{number} {count} times");
        }
    }

    /// Checks the segments once every queue is empty, but for the archives if they are `kept`. A segment that is at
    /// least half live may stay as it is.
    pub(crate) fn check_segments(&self, segments: &[(String, Vec<u8>)], archives_are_kept: bool) {
        let mut archived = BTreeSet::new();
        for (name, bytes) in segments {
            let mut garbage = 0;
            for message in (0..bytes.len()).filter_map(|start| self.message_starting(&bytes[start..])) {
                if message.route == Route::Archive && archives_are_kept {
                    run_record::count(Counter::KeptBody);
                    check!(StoredOnce, archived.insert(message.number), "the segments have #{} twice", message.number);
                } else if message.origin != Origin::Will && !message.route.is_retained() {
                    // Tables hold the others, and their blocks can be partly live.
                    garbage += message.filler_bytes;
                }
            }
            let size = bytes.len();
            check!(SpaceReturns, 2 * garbage <= size, "nobody needs {garbage} of the {size} bytes of {name}");
        }
    }

    /// The message whose body is at the start of `bytes`.
    fn message_starting(&self, bytes: &[u8]) -> Option<&Message> {
        let message = &self.messages.get(Message::number_in(bytes)?)?.message;
        let head = Message { filler_bytes: MIN_FILLER_BYTES, ..*message }.body();
        (message.filler_bytes >= MIN_FILLER_BYTES && bytes.starts_with(&head)).then_some(message)
    }
}
