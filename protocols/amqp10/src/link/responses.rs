//! A link on which the client receives the responses of the management node.

use std::collections::VecDeque;

use bytes::Bytes;
use weir_gateway::Output;

use super::TransferSender;
use crate::codec::performative::Flow;
use crate::management::PendingResponse;
use crate::window::{LinkFlow, remaining_credit};

pub(crate) struct ResponseLink {
    handle: u32,
    delivery_count: u32,
    credit: u32,
    /// Set while the client waits for a flow frame, and true if it asked to drain.
    owed_flow: Option<bool>,
}

impl ResponseLink {
    pub(super) fn new(handle: u32) -> Self {
        Self { handle, delivery_count: 0, credit: 0, owed_flow: None }
    }

    pub(crate) fn flow(&mut self, flow: &Flow) {
        if let Some(credit) = flow.link_credit {
            self.credit = remaining_credit(credit, flow.delivery_count.unwrap_or(0), self.delivery_count);
        }
        self.owed_flow = (flow.drain || flow.echo).then_some(flow.drain);
    }

    /// Sends the `responses` that are ready, settled and in order.
    pub(crate) fn poll(
        &mut self,
        responses: &mut VecDeque<PendingResponse>,
        sender: &mut TransferSender,
        out: &mut Output,
    ) {
        while self.credit > 0
            && sender.can_send(out)
            && let Some(response) = responses.pop_front_if(|response| response.is_ready())
        {
            let message = response.finish(out);
            (self.credit, self.delivery_count) = (self.credit - 1, self.delivery_count.wrapping_add(1));
            sender.send(self.handle, None, &message, Bytes::new(), out);
        }
        if let Some(drain) = self.owed_flow.take_if(|_| self.credit == 0 || responses.is_empty()) {
            if drain {
                (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(self.credit), 0);
            }
            let Self { handle, delivery_count, credit, .. } = *self;
            sender.windows.write_flow(Some(LinkFlow { handle, delivery_count, credit, drain }), out);
        }
    }
}
