//! A link on which the client receives: one member of a group, under the client's credit.

use std::collections::VecDeque;

use weir_core::{Consumer, Delivery, Departure, Outcome, Room, Ticket, Time};
use weir_session::Output;

use super::Transmitter;
use crate::codec::performative::{Attach, Flow};
use crate::context::Context;
use crate::window::{LinkFlow, Windows, left_of};

pub(crate) struct ConsumingLink {
    handle: u32,
    consumer: Consumer,
    presettled: bool,
    delivery_count: u32,
    credit: u32,
    drain: bool,
    /// The client waits for a flow frame: at once after `echo`, and when the credit is gone after `drain`.
    owes_echo: bool,
    owes_drained: bool,
    /// Taken from the queue, and held up because earlier messages needed more frames than the window had.
    waiting: VecDeque<Delivery>,
}

impl ConsumingLink {
    pub(super) fn new(consumer: Consumer, attach: &Attach<'_>) -> Self {
        Self {
            handle: attach.handle,
            consumer,
            presettled: attach.is_presettled(),
            delivery_count: 0,
            credit: 0,
            drain: false,
            owes_echo: false,
            owes_drained: false,
            waiting: VecDeque::new(),
        }
    }

    pub(crate) fn flow(&mut self, flow: &Flow) {
        if let Some(credit) = flow.link_credit {
            self.credit = left_of(credit, flow.delivery_count.unwrap_or(0), self.delivery_count);
        }
        (self.drain, self.owes_drained) = (flow.drain, flow.drain);
        self.owes_echo |= flow.echo;
    }

    pub(crate) fn settle(&mut self, ticket: Ticket, outcome: Outcome) {
        self.consumer.settle(ticket, outcome);
    }

    pub(crate) fn is_queue_deleted(&self) -> bool {
        self.consumer.is_deleted()
    }

    pub(crate) fn stale_at(&self, last_heard: Time) -> Option<Time> {
        self.consumer.stale_at(last_heard)
    }

    pub(crate) fn poll(
        &mut self,
        context: &Context,
        transmitter: &mut Transmitter,
        windows: &mut Windows,
        now: Time,
        out: &mut Output,
    ) {
        self.send_waiting(context, transmitter, windows, out);
        // Anything still waiting means that credit or window is used up, so no room is offered.
        let room = Room { messages: self.credit.min(windows.sendable()) as usize, bytes: out.room() };
        let mut deliveries = Vec::new();
        self.consumer.poll(now, room, &mut deliveries);
        if !deliveries.is_empty() {
            self.waiting.extend(deliveries);
            self.send_waiting(context, transmitter, windows, out);
        }
        let credit = self.credit;
        self.report(transmitter, windows, out);
        if self.credit < credit {
            // The core would otherwise go on setting messages aside for the credit that was drained.
            self.consumer.poll(now, Room { messages: 0, bytes: 0 }, &mut Vec::new());
        }
    }

    fn send_waiting(
        &mut self,
        context: &Context,
        transmitter: &mut Transmitter,
        windows: &mut Windows,
        out: &mut Output,
    ) {
        let mut scratch = Vec::new();
        while self.credit > 0 && windows.sendable() > 0 {
            let Some(delivery) = self.waiting.pop_front() else { break };
            self.credit -= 1;
            self.delivery_count = self.delivery_count.wrapping_add(1);
            let ticket = (!self.presettled).then(|| delivery.ticket());
            scratch.clear();
            let rest = crate::message::encode(&delivery, &context.readers, &mut scratch);
            transmitter.send(self.handle, ticket, (&scratch, rest), windows, out);
        }
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
        }
    }

    fn report(&mut self, transmitter: &Transmitter, windows: &mut Windows, out: &mut Output) {
        // Behind a closed window the core was offered no room, so it cannot tell what is left.
        let has_no_more = self.credit == 0 || (windows.sendable() > 0 && self.consumer.is_exhausted());
        let drained = self.owes_drained && has_no_more && !transmitter.is_sending_on(self.handle);
        if drained {
            self.delivery_count = self.delivery_count.wrapping_add(self.credit);
            (self.credit, self.owes_drained) = (0, false);
        }
        if drained || self.owes_echo {
            self.owes_echo = false;
            let Self { handle, delivery_count, credit, drain, .. } = *self;
            windows.write_flow(Some(LinkFlow { handle, delivery_count, credit, drain }), out);
        }
    }

    pub(super) fn close(self, now: Time, departure: Departure) {
        self.consumer.close(now, departure);
    }
}
