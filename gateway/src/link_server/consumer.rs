//! The leader's end of a consumer whose client is on a node.

use std::time::Duration;

use weir_model::{DeliveryCredit, Offset, Time};

use super::outbox::Durability;
use super::turn::Turn;
use crate::consumer::Consumer;
use crate::wire::{Amount, ConsumerId, ConsumerStatus, Credit, Event, Joined, Settlement, WireDelivery};

/// How often a stream consumer's node is told its position, which takes a look at every delivery in flight.
const POSITION_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct ServedConsumer {
    pub consumer: Consumer,
    pub credit: Credit,
    sent: Amount,
    fetches: bool,
    told: Option<ConsumerStatus>,
    /// The last frame that has its deliveries and has had to wait. Later ones must not overtake it.
    last_frame: u64,
    /// A stream's position, and when that was read.
    position: Option<(Offset, Time)>,
}

impl ServedConsumer {
    /// Its node has had `received` from earlier leaders.
    pub(super) fn new(mut consumer: Consumer, fetches: bool, received: Amount, now: Time) -> Self {
        let position = consumer.member().read_below(now).map(|below| (below, now));
        Self { consumer, credit: Credit::default(), sent: received, fetches, told: None, last_frame: 0, position }
    }

    pub(super) fn joined(&self, joined_at: Time) -> Joined {
        let read_below = self.position.map(|(below, _)| below);
        Joined { membership: self.consumer.membership(), report: self.consumer.report(), joined_at, read_below }
    }

    pub(super) fn settle(&mut self, settlements: Vec<Settlement>, now: Time) {
        for settlement in settlements {
            match settlement {
                Settlement::Settle(ack_token, outcome) => self.consumer.settle(ack_token, outcome),
                Settlement::Mark(ack_token) => self.consumer.mark(ack_token),
                Settlement::Exclude(ack_token) => self.consumer.exclude(ack_token),
                Settlement::GiveBack(ack_token) => self.consumer.member().give_back(ack_token),
            }
        }
        self.consumer.send_settlements(now);
    }

    /// Sends the deliveries that it has credit for, and its status if that has changed.
    pub(super) fn poll(&mut self, id: ConsumerId, turn: &mut Turn<'_>) {
        let (now, left, mut deliveries) = (turn.now, self.credit.limit.beyond(self.sent), Vec::new());
        let bytes = if left.messages == 0 || turn.has_room() { left.bytes as usize } else { 0 };
        self.consumer.poll(now, DeliveryCredit { messages: left.messages as usize, bytes }, &mut deliveries);
        deliveries.iter().for_each(|delivery| self.sent.add(1, delivery.message.size()));

        let status = self.status(left.messages > 0 && bytes > 0, turn);
        if self.fetches && status.is_exhausted {
            // Its client is told that the queue is empty, and has not asked for whatever comes next.
            self.credit.limit.messages = self.sent.messages;
            self.consumer.poll(now, DeliveryCredit { messages: 0, bytes: 0 }, &mut Vec::new());
        }
        if !deliveries.is_empty() || self.told != Some(status) {
            let prerequisite = self.consumer.member().prerequisite_of(&deliveries);
            let is_prompt =
                turn.outbox.has_sent(self.last_frame) && prerequisite <= turn.host.services.0.engine.committed();
            if !is_prompt {
                self.last_frame = turn.outbox.open_frame();
            }
            let deliveries = deliveries.into_iter().map(|delivery| WireDelivery::of(delivery, now)).collect();
            let durability = if is_prompt { Durability::Prompt } else { Durability::Committed };
            turn.send(Event::Deliveries(id, deliveries, *self.told.insert(status)), durability);
        }
        let changes = self.consumer.member().take_lease_changes();
        if !changes.is_empty() {
            turn.send(Event::LeaseChanges(id, changes), Durability::Logged);
        }
    }

    fn status(&mut self, has_asked: bool, turn: &mut Turn<'_>) -> ConsumerStatus {
        let (now, round, member) = (turn.now, self.credit.round, self.consumer.member());
        if let Some((below, read_at)) =
            self.position.as_mut().filter(|(_, read_at)| *read_at + POSITION_INTERVAL <= now)
        {
            (*below, *read_at) = (member.read_below(now).unwrap_or(*below), now);
        }
        let (report, ack_deadline) = (member.report(), member.ack_deadline());
        turn.wake_by(ack_deadline.filter(|&deadline| now < deadline));
        let consumer_timeout = member.consumer_timeout();
        let was_exhausted = self.told.is_some_and(|told| told.round == round && told.is_exhausted);
        ConsumerStatus {
            round,
            is_exhausted: if has_asked { self.consumer.is_exhausted() } else { was_exhausted },
            is_finished: self.consumer.is_finished(),
            is_active: report.is_active,
            consumer_timeout,
            ack_timeout: report.ack_timeout,
            is_overdue: ack_deadline.is_some_and(|deadline| deadline <= now),
            messages_ready: match self.told {
                _ if self.fetches && has_asked => self.consumer.messages_ready(now),
                told => told.map_or(0, |told| told.messages_ready),
            },
            read_below: self.position.map(|(below, _)| below),
        }
    }
}
