//! A channel's publishes: from method, header and body frames to the core, and back as confirms and returns.

use std::{iter, mem};

use weir_core::{Content, Format, Message, Quoted, Refusal, Time, is_queue_address};
use weir_session::Output;

use super::Context;
use super::declare::RESERVED_PREFIX;
use crate::fault::{Code, Fault};
use crate::wire::Malformed;
use crate::wire::frame::{self, ContentHeader, FrameMax};
use crate::wire::method::{self, ACK, NACK, Publish};
use crate::wire::properties::{Envelope, Properties};

/// A channel keeps a buffer up to this size from one message to the next.
const KEPT_ENVELOPE_BYTES: usize = 1024;

/// Goes through the core with a publish, and comes back with its result.
pub(crate) struct Token {
    pub(super) channel: u16,
    /// A copy of a mandatory message that may turn out to be unroutable.
    returnable: Option<Message>,
}

/// The frame that the channel's publisher must send next.
enum Awaiting {
    Method,
    Header,
    /// `received` stays unallocated for a body that comes in one frame.
    Body {
        size: usize,
        received: Vec<u8>,
    },
    /// The rest of a message that has been refused.
    Discard {
        left: u64,
    },
}

/// Sequence numbers in confirm mode. Results come in the order of their publishes, so counting them is enough.
#[derive(Default)]
struct Confirms {
    decided: u64,
    sent: u64,
}

pub(super) struct Publishing {
    channel: u16,
    awaiting: Awaiting,
    /// The current message's [`Envelope`], as far as it has arrived.
    envelope: Vec<u8>,
    mandatory: bool,
    confirms: Option<Confirms>,
}

impl Publishing {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, awaiting: Awaiting::Method, envelope: Vec::new(), mandatory: false, confirms: None }
    }

    pub(super) fn enable_confirms(&mut self) {
        self.confirms.get_or_insert_default();
    }

    /// The memory that the unfinished message, if there is one, will take.
    pub(super) fn awaited_bytes(&self) -> u64 {
        match self.awaiting {
            Awaiting::Body { size, .. } => (self.envelope.len() + size) as u64,
            _ => 0,
        }
    }

    pub(super) fn check_between_messages(&self) -> Result<(), Fault> {
        match self.awaiting {
            Awaiting::Method => Ok(()),
            _ => Err(self.unexpected()),
        }
    }

    pub(super) fn begin(&mut self, publish: &Publish<'_>) -> Result<(), Fault> {
        if publish.immediate {
            return Err(Fault::unsupported("immediate=true"));
        }
        if !publish.exchange.is_empty() {
            let name = Quoted::from(&*String::from_utf8_lossy(publish.exchange));
            return Err(if publish.exchange.starts_with(RESERVED_PREFIX.as_bytes()) {
                Fault::unsupported(format_args!("exchange {name}"))
            } else {
                Code::NotFound.because(format_args!("no exchange {name}"))
            });
        }
        self.envelope.extend_from_slice(publish.route);
        self.mandatory = publish.mandatory;
        self.awaiting = Awaiting::Header;
        Ok(())
    }

    pub(super) fn take_header(&mut self, header: ContentHeader<'_>, cx: &mut Context, now: Time) -> Result<(), Fault> {
        let Awaiting::Header = self.awaiting else { return Err(self.unexpected()) };
        Properties::parse(header.properties)?.headers().check()?;
        let (size, limit) = (header.body_size, cx.engine.max_message_bytes());
        if size > limit {
            self.refuse(Refusal::TooLarge { size, limit }, cx);
            self.reset(Awaiting::Discard { left: size });
            return Ok(());
        }
        self.envelope.extend_from_slice(header.properties);
        match size {
            0 => self.finish(&[], cx, now),
            _ => self.awaiting = Awaiting::Body { size: size as usize, received: Vec::new() },
        }
        Ok(())
    }

    pub(super) fn take_body(&mut self, part: &[u8], cx: &mut Context, now: Time) -> Result<(), Fault> {
        match &mut self.awaiting {
            Awaiting::Body { size, received } if received.is_empty() && part.len() == *size => {
                self.finish(part, cx, now);
            }
            Awaiting::Body { size, received } if received.len() + part.len() <= *size => {
                received.reserve_exact(*size - received.len());
                received.extend_from_slice(part);
                if received.len() == *size {
                    let body = mem::take(received);
                    self.finish(&body, cx, now);
                }
            }
            Awaiting::Discard { left } if part.len() as u64 <= *left => {
                *left -= part.len() as u64;
                if *left == 0 {
                    self.awaiting = Awaiting::Method;
                }
            }
            Awaiting::Body { .. } | Awaiting::Discard { .. } => {
                return Err(Malformed("a body is longer than its header says").into());
            }
            Awaiting::Method | Awaiting::Header => return Err(self.unexpected()),
        }
        Ok(())
    }

    fn finish(&mut self, body: &[u8], cx: &mut Context, now: Time) {
        let envelope = Envelope::open(&self.envelope);
        match str::from_utf8(envelope.routing_key) {
            Ok(address) => {
                let content = Content::new(Format::Amqp091, &self.envelope, body);
                let returnable = (self.mandatory && !is_queue_address(address)).then(|| Message::new("", content));
                let headers = iter::once(envelope).flat_map(|envelope| envelope.parse().headers().values());
                cx.publisher.push(address, content, headers, Token { channel: self.channel, returnable }, now);
            }
            Err(_) => {
                let address = Quoted::from(&*String::from_utf8_lossy(envelope.routing_key));
                self.refuse(Refusal::BadAddress { address, reason: "it is not UTF-8" }, cx);
            }
        }
        self.reset(Awaiting::Method);
    }

    fn refuse(&self, refusal: Refusal, cx: &mut Context) {
        refusal.report_publish(&cx.client);
        cx.publisher.push_result(Err(refusal), Token { channel: self.channel, returnable: None });
    }

    fn reset(&mut self, awaiting: Awaiting) {
        self.envelope.clear();
        self.envelope.shrink_to(KEPT_ENVELOPE_BYTES);
        self.awaiting = awaiting;
    }

    fn unexpected(&self) -> Fault {
        Code::UnexpectedFrame.because(match self.awaiting {
            Awaiting::Method => "content without basic.publish",
            Awaiting::Header => "expected a content header",
            Awaiting::Body { .. } | Awaiting::Discard { .. } => "expected a content body",
        })
    }

    /// Takes the result of the oldest unanswered publish. Acks wait for [`send_acks`](Self::send_acks), to go as one.
    pub(super) fn answer(
        &mut self,
        token: Token,
        result: Result<(), Refusal>,
        frame_max: FrameMax,
        out: &mut Output,
    ) -> Result<(), Fault> {
        match (result, token.returnable) {
            (Err(Refusal::Unroutable(_)), Some(message)) => self.send_back(&message, frame_max, out),
            (Ok(()) | Err(Refusal::Unroutable(_)), _) => {}
            (Err(refusal), _) => return self.send_refusal(refusal, out),
        }
        if let Some(confirms) = &mut self.confirms {
            confirms.decided += 1;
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
