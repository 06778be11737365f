//! A link on which the client receives: one member of a group, under the client's credit.

use weir_gateway::{Consumer, Output};
use weir_model::DeliveryCredit;

use super::TransferSender;
use crate::codec::performative::{Attach, Flow};
use crate::context::ConnectionContext;
use crate::window::{LinkFlow, remaining_credit};

/// A first credit above this is taken for a library's default, and not for a prefetch that the program asked for.
const LARGEST_CHOSEN_CREDIT: u32 = 100;
/// Qpid Proton's default. Its handlers settle only after their whole buffer, so ten slow jobs would outlast a lease.
const PROTON_CREDIT: u32 = 10;
/// Of the link's name, which operators see.
const MAX_NAME_BYTES: usize = 100;

pub(crate) struct ConsumingLink {
    handle: u32,
    pub name: String,
    pub consumer: Consumer,
    presettled: bool,
    delivery_count: u32,
    credit: u32,
    has_had_credit: bool,
    drain: bool,
    /// The client waits for a flow frame: at once after `echo`, and when the credit is gone after `drain`.
    owes_echo: bool,
    owes_drained: bool,
    pub(super) dynamic_node: Option<String>,
}

impl ConsumingLink {
    pub(super) fn new(consumer: Consumer, dynamic_node: Option<String>, attach: &Attach<'_>) -> Self {
        Self {
            handle: attach.handle,
            name: attach.name[..attach.name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
            consumer,
            presettled: attach.is_presettled(),
            delivery_count: 0,
            credit: 0,
            has_had_credit: false,
            drain: false,
            owes_echo: false,
            owes_drained: false,
            dynamic_node,
        }
    }

    pub(crate) fn flow(&mut self, flow: &Flow) {
        if let Some(credit) = flow.link_credit {
            self.credit = remaining_credit(credit, flow.delivery_count.unwrap_or(0), self.delivery_count);
        }
        let is_first_credit = self.credit > 0 && !std::mem::replace(&mut self.has_had_credit, true);
        // A client that drains takes fewer messages than its credit to mean that there are no more.
        if flow.drain || (is_first_credit && self.credit <= LARGEST_CHOSEN_CREDIT && self.credit != PROTON_CREDIT) {
            self.consumer.take_credit_as_prefetch();
        }
        if flow.drain {
            self.consumer.ask_again();
        }
        (self.drain, self.owes_drained) = (flow.drain, flow.drain);
        self.owes_echo |= flow.echo;
    }

    pub(crate) fn poll(&mut self, cx: &ConnectionContext, sender: &mut TransferSender, out: &mut Output) {
        let (mut deliveries, mut scratch) = (Vec::new(), Vec::new());
        loop {
            // What the queue hands over is leased, or even settled, so take only what can be sent at once.
            let (credit, room, fits) = (self.credit as usize, out.room(), sender.room());
            let offer = DeliveryCredit { messages: credit.min(fits.messages), bytes: room.min(fits.bytes) };
            self.consumer.poll(cx.now, offer, &mut deliveries);
            let is_held_back = fits.messages < credit || fits.bytes < room;
            let is_last_round = deliveries.is_empty() || !is_held_back;
            for delivery in deliveries.drain(..) {
                self.credit -= 1;
                self.delivery_count = self.delivery_count.wrapping_add(1);
                let ack_token = (!self.presettled).then(|| delivery.ack_token());
                scratch.clear();
                let rest = crate::message::encode(&delivery, cx.gateway.readers(), cx.now, &mut scratch);
                sender.send(self.handle, ack_token, &scratch, rest, out);
            }
            if is_last_round {
                break;
            }
        }
        let credit = self.credit;
        self.report(sender, out);
        if self.credit < credit {
            // The queue would otherwise go on setting messages aside for the credit that was drained.
            self.consumer.poll(cx.now, DeliveryCredit { messages: 0, bytes: 0 }, &mut Vec::new());
        }
    }

    fn report(&mut self, sender: &mut TransferSender, out: &mut Output) {
        // Behind a closed window or a full output the queue was offered no room, so it cannot tell what is left.
        let has_no_more = self.credit == 0 || (sender.can_send(out) && self.consumer.is_exhausted());
        let drained = self.owes_drained && has_no_more && !sender.is_sending_on(self.handle);
        if drained {
            self.delivery_count = self.delivery_count.wrapping_add(self.credit);
            (self.credit, self.owes_drained) = (0, false);
        }
        if drained || self.owes_echo {
            self.owes_echo = false;
            let Self { handle, delivery_count, credit, drain, .. } = *self;
            sender.windows.write_flow(Some(LinkFlow { handle, delivery_count, credit, drain }), out);
        }
    }
}
