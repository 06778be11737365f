//! Links: one-way routes between a client and a queue or an exchange.

mod attach;
mod confirm;
mod consuming;
mod publishing;
mod responses;
mod terminus;
mod transfer_sender;

pub(crate) use attach::attach;
pub(crate) use confirm::write_confirms;
pub(crate) use consuming::ConsumingLink;
pub(crate) use publishing::PublishingLink;
pub(crate) use responses::ResponseLink;
pub(crate) use transfer_sender::TransferSender;
use weir_gateway::Output;
use weir_model::LeaveReason;

use crate::codec::error::Error;
use crate::codec::{descriptor, frame};
use crate::context::ConnectionContext;

pub(crate) enum Link {
    /// The client sends.
    Publishing(PublishingLink),
    /// The client receives.
    Consuming(Box<ConsumingLink>),
    /// The client receives from the management node.
    Responses(ResponseLink),
    /// The broker has detached it. What the client sent before it knew is dropped.
    Detached,
}

impl Link {
    pub(crate) fn close(self, cx: &mut ConnectionContext, leave_reason: LeaveReason) {
        let dynamic_node = match self {
            Self::Publishing(mut link) => {
                link.take_partial(cx);
                link.dynamic_node
            }
            Self::Consuming(link) => {
                link.consumer.close(cx.now, leave_reason);
                link.dynamic_node
            }
            Self::Responses(_) | Self::Detached => None,
        };
        dynamic_node.inspect(|queue| cx.gateway.delete_exclusive_queue(queue, cx.now));
    }
}

/// How a client leaves with a `detach`, an `end` or a `close`.
pub(crate) fn leave_reason(has_error: bool) -> LeaveReason {
    if has_error { LeaveReason::Lost } else { LeaveReason::Left }
}

pub(crate) fn write_detach(channel: u16, handle: u32, closed: bool, error: Option<&Error>, out: &mut Output) {
    frame::write(out, channel, descriptor::DETACH, |fields| {
        fields.uint(handle).bool(closed);
        error.inspect(|error| error.write(fields));
    });
}
