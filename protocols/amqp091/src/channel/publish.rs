//! A channel's publishes: put together from method, header and body frames, and sent on at once or at a commit.

use std::mem;

use weir_gateway::{Consumer, PendingAnswer, Publisher};
use weir_model::Refusal;

use super::confirms::PublisherConfirms;
use super::message_head::MessageHead;
use crate::context::{ConnectionContext, PublishToken};
use crate::wire::Malformed;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::frame::ContentHeader;
use crate::wire::method::Publish;

/// The frame that the channel's publisher must send next.
enum ExpectedFrame {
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

/// The messages that wait for `tx.commit`.
#[derive(Default)]
struct Transaction {
    messages: Vec<(MessageHead, Vec<u8>)>,
    bytes: usize,
}

pub(super) struct ChannelPublisher {
    channel: u16,
    awaiting: ExpectedFrame,
    head: MessageHead,
    transaction: Option<Transaction>,
    pub confirms: PublisherConfirms,
}

impl ChannelPublisher {
    pub(super) fn new(channel: u16) -> Self {
        let confirms = PublisherConfirms::default();
        Self { channel, awaiting: ExpectedFrame::Method, head: MessageHead::default(), transaction: None, confirms }
    }

    pub(super) fn select_confirms(&mut self) -> Result<()> {
        if self.is_transactional() {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode"));
        }
        self.confirms.is_enabled = true;
        Ok(())
    }

    pub(super) fn select_transactions(&mut self) -> Result<()> {
        if self.confirms.is_enabled {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_default();
        Ok(())
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.transaction.is_some()
    }

    pub(super) fn check_transactional(&self) -> Result<()> {
        let refusal = || ReplyCode::PreconditionFailed.because("channel is not transactional");
        self.is_transactional().then_some(()).ok_or_else(refusal)
    }

    /// Stores the transaction's messages together with the settlements of `consumers`, or else nothing.
    pub(super) fn commit<'c>(
        &mut self,
        consumers: impl Iterator<Item = &'c mut Consumer>,
        cx: &mut ConnectionContext,
    ) -> Result<PendingAnswer<()>> {
        let messages = self.transaction.as_mut().map(mem::take).unwrap_or_default().messages;
        let add = |publisher: &mut Publisher<PublishToken>| {
            messages.into_iter().try_for_each(|(head, body)| head.send(&body, self.channel, publisher, cx.now))
        };
        cx.publisher.commit(add, consumers, cx.now)
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        self.check_transactional().map(|()| self.transaction = Some(Transaction::default()))
    }

    /// The memory that the unfinished message, if there is one, and the uncommitted ones will take.
    pub(super) fn pending_bytes(&self) -> u64 {
        let unfinished =
            if let ExpectedFrame::Body { size, .. } = self.awaiting { self.head.bytes() + size } else { 0 };
        (unfinished + self.transaction.as_ref().map_or(0, |transaction| transaction.bytes)) as u64
    }

    pub(super) fn check_between_messages(&self) -> Result<()> {
        match self.awaiting {
            ExpectedFrame::Method => Ok(()),
            _ => Err(self.unexpected()),
        }
    }

    pub(super) fn begin(&mut self, publish: &Publish<'_>) -> Result<()> {
        if publish.immediate {
            return Err(Exception::unsupported("immediate=true"));
        }
        self.head.begin(publish);
        self.awaiting = ExpectedFrame::Header;
        Ok(())
    }

    pub(super) fn take_header(
        &mut self,
        header: ContentHeader<'_>,
        reply_queue: Option<&str>,
        cx: &mut ConnectionContext,
    ) -> Result<()> {
        let ExpectedFrame::Header = self.awaiting else { return Err(self.unexpected()) };
        let user = || (!cx.gateway.principal().may_impersonate()).then_some(&*cx.user);
        self.head.take_properties(header.properties, reply_queue, user, cx.gateway.limits())?;
        match (header.body_size, cx.gateway.limits().message_bytes) {
            (0, _) => return self.finish(&[], cx),
            (size, limit) if size > limit => {
                cx.publisher
                    .refuse(Refusal::TooLarge { size, limit }, PublishToken { channel: self.channel, returned: None });
                self.note_sent(cx);
                self.reset(ExpectedFrame::Discard { left: size });
            }
            (size, _) => self.awaiting = ExpectedFrame::Body { size: size as usize, received: Vec::new() },
        }
        Ok(())
    }

    pub(super) fn take_body(&mut self, part: &[u8], cx: &mut ConnectionContext) -> Result<()> {
        match &mut self.awaiting {
            ExpectedFrame::Body { size, received } if received.is_empty() && part.len() == *size => {
                self.finish(part, cx)?;
            }
            ExpectedFrame::Body { size, received } if received.len() + part.len() <= *size => {
                // It grows with what has arrived, since a size costs nothing to claim.
                if received.capacity() - received.len() < part.len() {
                    received.reserve_exact(received.len().max(part.len()).min(*size - received.len()));
                }
                received.extend_from_slice(part);
                if received.len() == *size {
                    let body = mem::take(received);
                    self.finish(&body, cx)?;
                }
            }
            ExpectedFrame::Discard { left } if part.len() as u64 <= *left => {
                *left -= part.len() as u64;
                if *left == 0 {
                    self.awaiting = ExpectedFrame::Method;
                }
            }
            ExpectedFrame::Body { .. } | ExpectedFrame::Discard { .. } => {
                return Err(Malformed("a body is longer than its header says").into());
            }
            ExpectedFrame::Method | ExpectedFrame::Header => return Err(self.unexpected()),
        }
        Ok(())
    }

    fn finish(&mut self, body: &[u8], cx: &mut ConnectionContext) -> Result<()> {
        match &mut self.transaction {
            None => {
                self.head.send(body, self.channel, &mut cx.publisher, cx.now)?;
                self.note_sent(cx);
            }
            Some(transaction) => {
                self.head.check_route(&mut cx.publisher)?;
                transaction.bytes += self.head.bytes() + body.len();
                transaction.messages.push((self.head.clone(), body.to_vec()));
            }
        }
        self.reset(ExpectedFrame::Method);
        Ok(())
    }

    fn note_sent(&mut self, cx: &ConnectionContext) {
        if cx.publisher.fails_late() {
            self.confirms.expect_late_result();
        }
    }

    fn reset(&mut self, awaiting: ExpectedFrame) {
        self.head.clear();
        self.awaiting = awaiting;
    }

    fn unexpected(&self) -> Exception {
        ReplyCode::UnexpectedFrame.because(match self.awaiting {
            ExpectedFrame::Method => "content without basic.publish",
            ExpectedFrame::Header => "expected a content header",
            ExpectedFrame::Body { .. } | ExpectedFrame::Discard { .. } => "expected a content body",
        })
    }
}
