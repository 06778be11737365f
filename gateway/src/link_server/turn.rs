//! What a connection works with during its turn.

use weir_model::Time;

use super::directory::LinkHost;
use super::outbox::{Durability, Outbox};
use crate::wire::{Answer, ConnectionId, Downward, Event, SessionEvent};

pub(super) struct Turn<'a> {
    pub host: &'a LinkHost,
    pub now: Time,
    pub id: ConnectionId,
    pub outbox: &'a mut Outbox,
    /// Deliveries stop when the outbox has this much. It is 0 for a node that has gone.
    pub outbox_limit: usize,
    /// How much may be forwarded to one subscriber ahead of what it has taken.
    pub forwarding_window: u64,
    /// Whether a delivery may have had to wait for the outbox.
    pub lacked_room: bool,
    /// When the connection needs its next turn at the latest.
    pub deadline: Option<Time>,
}

impl Turn<'_> {
    pub(super) fn send(&mut self, event: Event, durability: Durability) {
        self.outbox.push(&Downward::Connection(self.id, event), durability);
    }

    pub(super) fn send_to_session(&mut self, event: SessionEvent, durability: Durability) {
        self.send(Event::Session(event), durability);
    }

    /// Every answer is logged. So the next leader is sent exactly those requests that have had no effect.
    pub(super) fn answer(&mut self, answer: Answer) {
        self.send(Event::Answer(answer), Durability::Logged);
    }

    /// Whether the node can be sent more deliveries. If not, the connection gets a turn when it can.
    pub(super) fn has_room(&mut self) -> bool {
        let has_room = self.outbox.bytes() < self.outbox_limit;
        self.lacked_room |= !has_room;
        has_room
    }

    pub(super) fn wake_by(&mut self, deadline: Option<Time>) {
        self.deadline = Time::sooner(self.deadline, deadline);
    }
}
