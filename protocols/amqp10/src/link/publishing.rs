//! A link on which the client sends: gathers transfers into messages, and hands them to the core.

use weir_core::{Refusal, Route, Time};
use weir_session::Output;

use super::Confirm;
use super::node::Node;
use crate::address::Address;
use crate::codec::Malformed;
use crate::codec::performative::{Attach, Flow, State, Transfer};
use crate::context::Context;
use crate::error::{Condition, Error};
use crate::message::Published;
use crate::window::{LinkFlow, Windows};

/// The messages that a client may send. It is renewed when half is used: the socket provides the back pressure.
const CREDIT: u32 = 1 << 16;
/// Room for the other sections, so that a body of the core's full limit gets through.
const SECTIONS_BYTES: usize = 64 << 10;
/// A connection's unfinished messages may add up to this many of the largest size.
const MAX_PARTIAL_MESSAGES: usize = 4;

/// The limit on an encoded message.
pub(super) fn max_message_bytes(context: &Context) -> usize {
    usize::try_from(context.engine.limits().message_bytes).unwrap_or(usize::MAX).saturating_add(SECTIONS_BYTES)
}

pub(crate) struct PublishingLink {
    handle: u32,
    /// None for the anonymous relay, where each message has its own.
    address: Option<Address<'static>>,
    pub(super) node: Option<Node>,
    settles_second: bool,
    delivery_count: u32,
    received_since_grant: u32,
    partial: Option<Partial>,
}

/// A message whose last frame has not arrived.
struct Partial {
    confirm: Confirm,
    format: u32,
    size: usize,
    /// Empty once `size` is over the limit.
    payload: Vec<u8>,
}

impl PublishingLink {
    pub(super) fn new(address: Option<Address<'_>>, attach: &Attach<'_>) -> Self {
        Self {
            handle: attach.handle,
            address: address.map(Address::into_owned),
            node: None,
            settles_second: attach.receiver_settles_second(),
            delivery_count: attach.initial_delivery_count,
            received_since_grant: 0,
            partial: None,
        }
    }

    pub(super) fn with_node(self, node: Option<Node>) -> Self {
        Self { node, ..self }
    }

    pub(super) fn grant_credit(&mut self, windows: &mut Windows, out: &mut Output) {
        self.received_since_grant = 0;
        let flow = LinkFlow { handle: self.handle, delivery_count: self.delivery_count, credit: CREDIT, drain: false };
        windows.write_flow(Some(flow), out);
    }

    pub(crate) fn flow(&mut self, flow: &Flow, windows: &mut Windows, out: &mut Output) {
        // A sender may give credit up by advancing its count. Inside a message, clients differ on what it is.
        let count = flow.delivery_count.filter(|&count| count != self.delivery_count && self.partial.is_none());
        self.delivery_count = count.unwrap_or(self.delivery_count);
        if flow.echo || count.is_some() {
            self.grant_credit(windows, out);
        }
    }

    pub(crate) fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        context: &mut Context,
        windows: &mut Windows,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Error> {
        if transfer.resume {
            return Err(Refusal::Unsupported("link recovery").into());
        }
        if transfer.state == State::Transactional {
            return Err(Refusal::Unsupported("a transaction").into());
        }
        let mut partial = match self.take_partial(context) {
            Some(partial) => partial,
            None => self.start(transfer, windows, out)?,
        };
        if transfer.delivery_id.is_some_and(|id| id != partial.confirm.delivery_id) {
            return Err(Condition::IllegalState.because("a delivery began before the last one on its link ended"));
        }
        partial.confirm.settled |= transfer.settled;
        partial.confirm.settles_second &= !transfer.receiver_settles_first;
        if transfer.aborted {
            return Ok(());
        }
        if partial.size == 0 && !transfer.more {
            partial.size = transfer.payload.len();
            self.publish(&partial, transfer.payload, context, now);
            return Ok(());
        }
        partial.append(transfer.payload, context)?;
        if transfer.more {
            context.partial_bytes += partial.payload.len();
            self.partial = Some(partial);
        } else {
            self.publish(&partial, &partial.payload, context, now);
        }
        Ok(())
    }

    fn start(&mut self, transfer: &Transfer<'_>, windows: &mut Windows, out: &mut Output) -> Result<Partial, Error> {
        let delivery_id = transfer.delivery_id.ok_or(Malformed("a delivery's first transfer has no id"))?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.received_since_grant += 1;
        if self.received_since_grant >= CREDIT / 2 {
            self.grant_credit(windows, out);
        }
        let Self { handle, settles_second, .. } = *self;
        let confirm = Confirm { channel: windows.channel(), handle, delivery_id, settled: false, settles_second };
        Ok(Partial { confirm, format: transfer.message_format, size: 0, payload: Vec::new() })
    }

    fn publish(&self, whole: &Partial, payload: &[u8], context: &mut Context, now: Time) {
        let message = if whole.size > max_message_bytes(context) {
            Err(Refusal::TooLarge { size: whole.size as u64, limit: context.engine.limits().message_bytes })
        } else if whole.format != 0 {
            Err(Refusal::Unsupported("a message format other than 0"))
        } else {
            Published::read(payload, context.engine.limits().nesting)
                .map_err(|Malformed(reason)| Refusal::Malformed(reason))
        };
        let result = message.and_then(|message| {
            context.rights.sign_as(|| message.user_id())?;
            match &self.address {
                Some(address) => send(address, message, whole.confirm, context, now),
                None => send(&Address::parse(message.to()?)?, message, whole.confirm, context, now),
            }
        });
        if let Err(refusal) = result {
            refusal.report_publish(&context.client);
            context.publisher.push_result(Err(refusal), whole.confirm);
        }
    }

    fn take_partial(&mut self, context: &mut Context) -> Option<Partial> {
        self.partial.take().inspect(|partial| context.partial_bytes -= partial.payload.len())
    }

    pub(super) fn close(mut self, context: &mut Context, now: Time) {
        self.take_partial(context);
        if let Some(node) = self.node {
            node.delete(context, now);
        }
    }
}

fn send(
    address: &Address<'_>,
    message: Published<'_>,
    confirm: Confirm,
    context: &mut Context,
    now: Time,
) -> Result<(), Refusal> {
    let Published { content, annotations, application_properties, .. } = message;
    let route = match address {
        Address::Exchange { exchange, routing_key } => Route { exchange, routing_key },
        Address::Queue(address) => {
            context.rights.publish_to_queue(address, application_properties.clone().core_values())?;
            context.publisher.push(address, content, application_properties.core_values(), confirm, now);
            return Ok(());
        }
    };
    context.rights.publish_along(route, &[])?;
    // RabbitMQ's delayed-message plug-in looks for its header among the annotations.
    let headers = application_properties.core_values().chain(annotations.core_values().filter(|it| it.0 == "x-delay"));
    let routed = context.router.options(route, headers, now).and_then(|options| {
        context.router.publish(route, &[], content.with_options(&options), &mut context.publisher, confirm, now)
    });
    match routed {
        Ok(true) => {}
        Ok(false) => context.publisher.refuse(Refusal::Unroutable(route.routing_key.into())),
        Err(error) => {
            error.clone().into_refusal().report_publish(&context.client);
            context.refused.push((confirm, error.into()));
        }
    }
    Ok(())
}

impl Partial {
    fn append(&mut self, part: &[u8], context: &Context) -> Result<(), Error> {
        let limit = max_message_bytes(context);
        let connection_limit = limit.saturating_mul(MAX_PARTIAL_MESSAGES);
        self.size = self.size.saturating_add(part.len());
        if self.size > limit {
            self.payload = Vec::new();
        } else if context.partial_bytes + self.size > connection_limit {
            let description = format!("unfinished messages are over the limit of {connection_limit} bytes");
            return Err(Condition::ResourceLimitExceeded.because(description));
        } else {
            self.payload.extend_from_slice(part);
        }
        Ok(())
    }
}
