//! What a publisher hears back: confirms and returns.

use weir_core::{Message, Refusal};
use weir_session::Output;

use crate::fault::{Code, Fault};
use crate::wire::frame::{self, FrameMax};
use crate::wire::method::{self, ACK, NACK};
use crate::wire::properties::Envelope;

/// Goes through the core with a publish, and comes back with its result.
pub(crate) struct Token {
    pub(super) channel: u16,
    /// A copy of a mandatory message that is unroutable, or may turn out to be.
    returnable: Option<Message>,
    /// False if it only keeps a return in its place, right behind the token of its publish.
    is_publish: bool,
}

impl Token {
    pub(super) fn publish(channel: u16, returnable: Option<Message>) -> Self {
        Self { channel, returnable, is_publish: true }
    }

    pub(super) fn unroutable(channel: u16, message: Message) -> Self {
        Self { channel, returnable: Some(message), is_publish: false }
    }
}

/// Sequence numbers in confirm mode. Results come in the order of their publishes, so counting them is enough.
#[derive(Default)]
struct Confirms {
    decided: u64,
    sent: u64,
}

pub(super) struct Answers {
    channel: u16,
    confirms: Option<Confirms>,
}

impl Answers {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, confirms: None }
    }

    pub(super) fn enable_confirms(&mut self) {
        self.confirms.get_or_insert_default();
    }

    pub(super) fn has_confirms(&self) -> bool {
        self.confirms.is_some()
    }

    /// Takes the result of the oldest unanswered publish. Acks wait for [`send_acks`](Self::send_acks), to go as one.
    pub(super) fn take(
        &mut self,
        token: Token,
        result: Result<(), Refusal>,
        frame_max: FrameMax,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let is_unroutable = match result {
            Ok(()) => !token.is_publish,
            Err(Refusal::Unroutable(_)) => true,
            Err(refusal) => return self.send_refusal(refusal, out),
        };
        if let Some(message) = token.returnable.filter(|_| is_unroutable) {
            self.send_back(&message, frame_max, out);
        }
        if let Some(confirms) = &mut self.confirms {
            confirms.decided += u64::from(token.is_publish);
        }
        Ok(())
    }

    pub(super) fn send_acks(&mut self, out: &mut Output) {
        if let Some(Confirms { decided, sent }) = &mut self.confirms
            && decided > sent
        {
            method::put_confirm(out.buffer(), self.channel, ACK, *decided, *decided - *sent > 1);
            *sent = *decided;
        }
    }

    fn send_refusal(&mut self, refusal: Refusal, out: &mut Output) -> Result<(), Fault> {
        self.send_acks(out);
        let confirms = self.confirms.as_mut().ok_or_else(|| Code::PreconditionFailed.because(refusal))?;
        confirms.decided += 1;
        confirms.sent = confirms.decided;
        method::put_confirm(out.buffer(), self.channel, NACK, confirms.sent, false);
        Ok(())
    }

    fn send_back(&self, message: &Message, frame_max: FrameMax, out: &mut Output) {
        let (envelope, body) = (Envelope::open(message.properties()), message.body());
        method::put_no_route(out.buffer(), self.channel, envelope.route);
        frame::put_header(out.buffer(), self.channel, body.len(), |buffer| buffer.extend(envelope.properties));
        frame::put_body(out, self.channel, frame_max, body, |part| message.share(part));
    }
}
