//! Publisher confirms, and the return of unroutable messages.

use weir_gateway::{Confirm, Output, PublishResult};
use weir_model::{Message, Refusal};

use crate::context::PublishToken;
use crate::wire::exception::{ReplyCode, Result};
use crate::wire::frame::{self, FrameMax};
use crate::wire::method::{self, ACK, NACK};
use crate::wire::properties::StoredProperties;

/// Results come in the order of their publishes, so counting them gives the sequence numbers.
#[derive(Default)]
pub(super) struct PublisherConfirms {
    /// Whether the channel is in confirm mode. Publishes before that are not counted.
    pub is_enabled: bool,
    decided: u64,
    sent: u64,
    /// In any mode: the publishes that may yet close the channel are those after `passed`, up to `late`.
    late: u64,
    passed: u64,
}

impl PublisherConfirms {
    /// Takes the result of the oldest unanswered publish. Acks wait for [`send_acks`](Self::send_acks), to go as one.
    pub(super) fn take(&mut self, confirm: Confirm<PublishToken>, max: FrameMax, out: &mut Output) -> Result<()> {
        let PublishToken { channel, returned } = confirm.token;
        out.hold_until(confirm.barrier);
        match confirm.result {
            PublishResult::Misdirected(refusal) => return Err(refusal.into()),
            // Without a leader, the whole connection is about to close.
            PublishResult::Refused(Refusal::RejectPublish(_) | Refusal::Unavailable) if !self.is_enabled => {}
            // A `$cancel` that has lost its race is no mistake of the client's.
            PublishResult::Refused(Refusal::TooLate(_)) if !self.is_enabled => {}
            PublishResult::Refused(refusal) if !self.is_enabled => {
                return Err(ReplyCode::PreconditionFailed.because(refusal));
            }
            PublishResult::Refused(_) => {
                self.send_acks(channel, out);
                self.sent += 1;
                method::put_confirm(out.buffer(), channel, NACK, self.sent, false);
            }
            PublishResult::Unroutable => returned.iter().for_each(|message| send_back(message, channel, max, out)),
            PublishResult::Accepted | PublishResult::AcceptedAs(_) => {}
        }
        self.decided += u64::from(self.is_enabled);
        self.passed = self.late.min(self.passed + 1);
        Ok(())
    }

    /// Counts a publish whose result has yet to show whether it closes the channel.
    pub(super) fn expect_late_result(&mut self) {
        self.late += 1;
    }

    /// The number of the last such publish, if it has no result yet.
    pub(super) fn awaited(&self) -> Option<u64> {
        (self.passed < self.late).then_some(self.late)
    }

    pub(super) fn passed(&self) -> u64 {
        self.passed
    }

    pub(super) fn send_acks(&mut self, channel: u16, out: &mut Output) {
        if self.decided > self.sent {
            method::put_confirm(out.buffer(), channel, ACK, self.decided, self.decided - self.sent > 1);
            self.sent = self.decided;
        }
    }
}

fn send_back(message: &Message, channel: u16, max: FrameMax, out: &mut Output) {
    let (envelope, body) = (StoredProperties::open(message.properties()), message.body());
    method::put_no_route(out.buffer(), channel, envelope.route);
    frame::put_header(out.buffer(), channel, body.len(), |buffer| buffer.extend(envelope.properties));
    frame::put_body(out, channel, max, body, |part| message.share(part));
}
