//! Links: one-way routes between a client and a queue or an exchange.

mod attach;
mod confirm;
mod consuming;
mod node;
mod publishing;
mod transmitter;

pub(crate) use attach::attach;
pub(crate) use confirm::{Confirm, Fate, write_confirms};
pub(crate) use consuming::ConsumingLink;
pub(crate) use publishing::PublishingLink;
pub(crate) use transmitter::Transmitter;
use weir_core::{Departure, Time};
use weir_session::Output;

use crate::codec::{descriptor, frame};
use crate::context::Context;
use crate::error::Error;

pub(crate) enum Link {
    /// The client sends.
    Publishing(PublishingLink),
    /// The client receives.
    Consuming(Box<ConsumingLink>),
    /// The broker has detached it. What the client sent before it knew is dropped.
    Detached,
}

impl Link {
    fn node(&self) -> Option<&node::Node> {
        match self {
            Self::Publishing(link) => link.node.as_ref(),
            Self::Consuming(link) => link.node.as_ref(),
            Self::Detached => None,
        }
    }

    pub(crate) fn close(self, context: &mut Context, now: Time, departure: Departure) {
        match self {
            Self::Publishing(link) => link.close(context, now),
            Self::Consuming(link) => link.close(context, now, departure),
            Self::Detached => {}
        }
    }
}

pub(crate) fn write_detach(channel: u16, handle: u32, closed: bool, error: Option<&Error>, out: &mut Output) {
    frame::write(out, channel, descriptor::DETACH, |fields| {
        fields.uint(handle).bool(closed);
        error.inspect(|error| error.write(fields));
    });
}
