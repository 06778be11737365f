//! A link on which the client sends: gathers transfers into messages, and hands them to the gateway.

use weir_gateway::{Output, Publish, Publisher, max_unfinished_bytes};
use weir_model::{Refusal, Time};

use super::confirm::write_accepted;
use crate::address::Address;
use crate::codec::Malformed;
use crate::codec::error::{Condition, Result};
use crate::codec::performative::{Attach, DeliveryState, Flow, Transfer};
use crate::context::{ConnectionContext, PublishToken};
use crate::management::{self, MAX_REQUEST_BYTES, PendingResponse};
use crate::message::{PublishedMessage, Request};
use crate::window::{LinkFlow, SessionWindows};

/// The messages that a client may send. It is renewed when half is used: the socket provides the back pressure.
const CREDIT: u32 = 1 << 16;
/// Room for the other sections, so that a body of the core's full limit gets through.
const SECTIONS_BYTES: usize = 64 << 10;

/// The limit on an encoded message.
pub(super) fn max_message_bytes(cx: &ConnectionContext) -> usize {
    usize::try_from(cx.gateway.limits().message_bytes).unwrap_or(usize::MAX).saturating_add(SECTIONS_BYTES)
}

pub(super) enum Target {
    Address(Address<'static>),
    /// The anonymous relay, where each message has its own address.
    Relay,
    Management,
}

pub(crate) struct PublishingLink {
    handle: u32,
    target: Target,
    pub(super) dynamic_node: Option<String>,
    settles_second: bool,
    delivery_count: u32,
    received_since_grant: u32,
    partial: Option<PartialMessage>,
}

/// A message whose last frame has not arrived.
pub(super) struct PartialMessage {
    token: PublishToken,
    format: u32,
    size: usize,
    /// Empty once `size` is over the limit.
    payload: Vec<u8>,
}

impl PublishingLink {
    pub(super) fn new(target: Target, dynamic_node: Option<String>, attach: &Attach<'_>) -> Self {
        Self {
            handle: attach.handle,
            target,
            dynamic_node,
            settles_second: attach.receiver_settles_second(),
            delivery_count: attach.initial_delivery_count,
            received_since_grant: 0,
            partial: None,
        }
    }

    pub(super) fn grant_credit(&mut self, windows: &mut SessionWindows, out: &mut Output) {
        self.received_since_grant = 0;
        let flow = LinkFlow { handle: self.handle, delivery_count: self.delivery_count, credit: CREDIT, drain: false };
        windows.write_flow(Some(flow), out);
    }

    pub(crate) fn flow(&mut self, flow: &Flow, windows: &mut SessionWindows, out: &mut Output) {
        // A sender may give credit up by advancing its count. Inside a message, clients differ on what it is.
        let count = flow.delivery_count.filter(|&count| count != self.delivery_count && self.partial.is_none());
        self.delivery_count = count.unwrap_or(self.delivery_count);
        if flow.echo || count.is_some() {
            self.grant_credit(windows, out);
        }
    }

    /// Returns the response, if the transfer completes a request to the management node.
    pub(crate) fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        cx: &mut ConnectionContext,
        windows: &mut SessionWindows,
        out: &mut Output,
    ) -> Result<Option<PendingResponse>> {
        if transfer.resume {
            return Err(Refusal::Unsupported("link recovery").into());
        }
        if transfer.state == DeliveryState::Transactional {
            return Err(Refusal::Unsupported("a transaction").into());
        }
        let mut partial = match self.take_partial(cx) {
            Some(partial) => partial,
            None => self.start(transfer, windows, out)?,
        };
        if transfer.delivery_id.is_some_and(|id| id != partial.token.delivery_id) {
            return Err(Condition::IllegalState.because("a delivery began before the last one on its link ended"));
        }
        partial.token.settled |= transfer.settled;
        partial.token.settles_second &= !transfer.receiver_settles_first;
        if transfer.aborted {
            return Ok(None);
        }
        if partial.size == 0 && !transfer.more {
            partial.size = transfer.payload.len();
            return self.finish(&partial, transfer.payload, cx, out);
        }
        partial.append(transfer.payload, cx)?;
        if !transfer.more {
            return self.finish(&partial, &partial.payload, cx, out);
        }
        cx.partial_bytes += partial.payload.len();
        self.partial = Some(partial);
        Ok(None)
    }

    fn start(
        &mut self,
        transfer: &Transfer<'_>,
        windows: &mut SessionWindows,
        out: &mut Output,
    ) -> Result<PartialMessage> {
        let delivery_id = transfer.delivery_id.ok_or(Malformed("a delivery's first transfer has no id"))?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.received_since_grant += 1;
        if self.received_since_grant >= CREDIT / 2 {
            self.grant_credit(windows, out);
        }
        let Self { handle, settles_second, .. } = *self;
        let token = PublishToken { channel: windows.channel(), handle, delivery_id, settled: false, settles_second };
        Ok(PartialMessage { token, format: transfer.message_format, size: 0, payload: Vec::new() })
    }

    fn finish(
        &self,
        whole: &PartialMessage,
        payload: &[u8],
        cx: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<Option<PendingResponse>> {
        if !matches!(self.target, Target::Management) {
            self.publish(whole, payload, cx);
            return Ok(None);
        } else if whole.size > MAX_REQUEST_BYTES {
            return Err(Refusal::TooLarge { size: whole.size as u64, limit: MAX_REQUEST_BYTES as u64 }.into());
        }
        let request = Request::read(payload, cx.gateway.limits().nesting)?;
        if !whole.token.settled {
            write_accepted(whole.token, whole.token.delivery_id, out);
        }
        // The request could observe the publishes before it.
        cx.publisher.flush(cx.now);
        Ok(Some(management::handle(request, &cx.gateway, &cx.peer, cx.now)))
    }

    fn publish(&self, whole: &PartialMessage, payload: &[u8], cx: &mut ConnectionContext) {
        let message = if whole.size > max_message_bytes(cx) {
            Err(Refusal::TooLarge { size: whole.size as u64, limit: cx.gateway.limits().message_bytes })
        } else if whole.format != 0 {
            Err(Refusal::Unsupported("a message format other than 0"))
        } else {
            PublishedMessage::read(payload, cx.gateway.limits().nesting)
                .map_err(|Malformed(reason)| Refusal::Malformed(reason))
        };
        let result = message.and_then(|message| {
            cx.gateway.principal().check_user_id(|| message.user_id())?;
            match &self.target {
                Target::Address(address) => send(address, &message, whole.token, &mut cx.publisher, cx.now),
                _ => send(&Address::parse(message.to()?)?, &message, whole.token, &mut cx.publisher, cx.now),
            }
        });
        if let Err(refusal) = result {
            cx.publisher.refuse(refusal, whole.token);
        }
    }

    pub(super) fn take_partial(&mut self, cx: &mut ConnectionContext) -> Option<PartialMessage> {
        self.partial.take().inspect(|partial| cx.partial_bytes -= partial.payload.len())
    }
}

fn send(
    address: &Address<'_>,
    message: &PublishedMessage<'_>,
    token: PublishToken,
    publisher: &mut Publisher<PublishToken>,
    now: Time,
) -> Result<(), Refusal> {
    let PublishedMessage { content, annotations, application_properties, .. } = message;
    // RabbitMQ's delayed-message plug-in looks for its header among the annotations.
    let annotations = (!matches!(address, Address::Queue(_))).then_some(annotations);
    let delay = || annotations.into_iter().flat_map(|it| it.clone().core_values()).filter(|it| it.0 == "x-delay");
    let headers = || application_properties.clone().core_values().chain(delay());
    let (more_keys, subject) = (&message.copies()?, || message.subject());
    let address = match more_keys.is_empty() {
        true => address.for_gateway(subject),
        false => weir_gateway::Address::Exchange(address.route(subject)),
    };
    publisher.publish(&Publish { more_keys, ..Publish::new(address, *content) }, headers, token, now);
    Ok(())
}

impl PartialMessage {
    fn append(&mut self, part: &[u8], cx: &ConnectionContext) -> Result<()> {
        let limit = max_message_bytes(cx);
        let connection_limit = max_unfinished_bytes(limit as u64);
        self.size = self.size.saturating_add(part.len());
        if self.size > limit {
            self.payload = Vec::new();
        } else if (cx.partial_bytes + self.size) as u64 > connection_limit {
            let description = format!("unfinished messages are over the limit of {connection_limit} bytes");
            return Err(Condition::ResourceLimitExceeded.because(description));
        } else {
            self.payload.extend_from_slice(part);
        }
        Ok(())
    }
}
