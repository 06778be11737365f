//! Runs of messages, and the line in which they wait for one subscriber.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_model::{Message, Offset, Time};

use crate::delivery::DeliveryAttributes;
use crate::subscription::Qos;

/// Messages in a row from one publisher to the same subscribers, who share them for one reference count each.
#[derive(Clone)]
pub struct MessageRun {
    pub messages: Arc<[Message]>,
    /// The sum of their [weights](weight).
    pub bytes: usize,
    pub attributes: DeliveryAttributes,
    pub since: Time,
}

/// A run, and its place among all that one subscriber gets.
pub(crate) struct WaitingRun {
    pub run: MessageRun,
    /// How many runs came before it on this connection.
    pub serial: u64,
    /// It comes after the session queue's messages below this offset, and before the rest.
    pub place: Offset,
}

/// What a message costs in memory, with the most that its bookkeeping can take.
pub fn weight(message: &Message) -> usize {
    message.size() + size_of::<Message>() + size_of::<WaitingRun>()
}

/// The runs that a subscriber has yet to collect, oldest first.
#[derive(Default)]
pub(crate) struct WaitingRuns {
    /// Those at QoS 1 and 2 that dropping has passed over, so that it need not again. They are older than the `rest`.
    spared: VecDeque<WaitingRun>,
    rest: VecDeque<WaitingRun>,
    bytes: usize,
    next_serial: u64,
}

impl WaitingRuns {
    pub(crate) fn is_empty(&self) -> bool {
        self.spared.is_empty() && self.rest.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.next_serial
    }

    pub(crate) fn push(&mut self, run: MessageRun, place: Offset) {
        self.bytes += run.bytes;
        self.rest.push_back(WaitingRun { run, serial: self.next_serial, place });
        self.next_serial += 1;
    }

    /// Moves the oldest runs to the end of `collected`, until they amount to `max_bytes`.
    pub(crate) fn move_into(&mut self, collected: &mut VecDeque<WaitingRun>, max_bytes: usize) {
        if self.bytes <= max_bytes && self.spared.is_empty() && collected.is_empty() {
            (*collected, self.bytes) = (std::mem::take(&mut self.rest), 0);
            return;
        }
        let left_bytes = self.bytes.saturating_sub(max_bytes);
        while self.bytes > left_bytes
            && let Some(oldest) = self.spared.pop_front().or_else(|| self.rest.pop_front())
        {
            self.bytes -= oldest.run.bytes;
            collected.push_back(oldest);
        }
        if self.spared.is_empty() {
            self.spared = VecDeque::new();
        }
    }

    /// Removes the oldest run at QoS 0.
    pub(crate) fn drop_oldest(&mut self) -> Option<MessageRun> {
        while let Some(oldest) = self.rest.pop_front() {
            if oldest.run.attributes.qos == Qos::AtMostOnce {
                self.bytes -= oldest.run.bytes;
                if self.rest.len() < self.rest.capacity() / 4 {
                    self.rest.shrink_to(2 * self.rest.len());
                }
                return Some(oldest.run);
            }
            self.spared.push_back(oldest);
        }
        None
    }
}
