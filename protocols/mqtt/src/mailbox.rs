//! A connected client's end of its persistent session's mailbox, which all its QoS 1 and 2 messages come through.
//!
//! The mailbox is also the record of what is in flight: a packet id follows from an offset, DUP from the delivery
//! count, and PUBREC is a mark. So a reconnect and a restart resume in the same way.

use std::collections::VecDeque;
use std::task::Waker;

use weir_core::{
    Consumer, ConsumerOptions, Delivery, Feedback, Naming, Outcome, QueueRef, Room, Subscription, Ticket, Time,
};
use weir_session::Output;
use weir_topics::Parcel;

use crate::Shared;
use crate::codec::{Kind, PacketId, Qos, Reason};
use crate::link::Link;
use crate::outlet::may_change_hands;
use crate::replay::Replay;
use crate::store::{Locker, source_of};
use crate::window::{Cargo, Window, mail_id};

/// The mailbox's one consumer. Its group is named, so that it does not expire.
pub(crate) fn read(shared: &Shared, mailbox: &QueueRef, waker: &Waker, now: Time) -> Consumer {
    let (source, options) = (source_of(mailbox), ConsumerOptions::default());
    let mut subscription = Subscription::new(source, options, Feedback::Settlement, waker.clone(), "a session");
    subscription.naming = Naming::Share("session");
    shared.store.mailboxes.subscribe(subscription, now).expect("nothing stands in the way of a mailbox's reader").0
}

pub(crate) struct Mailbox {
    pub consumer: Consumer,
    pub replay: Replay,
    /// Deliveries behind one whose packet id is still in use, by a message that came a whole range of ids earlier.
    waiting: VecDeque<Delivery>,
    /// The PUBRELs to send once their marks are in the log.
    releases: Vec<PacketId>,
}

impl Mailbox {
    pub(crate) fn open(link: &Link, queue: &QueueRef, now: Time) -> Self {
        let consumer = read(&link.shared, queue, &link.waker, now);
        Self { consumer, replay: Replay::new(link, queue), waiting: VecDeque::new(), releases: Vec::new() }
    }

    /// Takes a PUBREC. The client may forget the id after PUBREL, so from then on PUBLISH must never be sent again.
    pub(crate) fn release(&mut self, id: PacketId, ticket: Ticket) {
        self.consumer.mark(ticket);
        self.releases.push(id);
    }

    /// Writes as many deliveries as `window` and `out` have room for.
    pub(crate) fn deliver(
        &mut self,
        link: &mut Link,
        locker: &mut Locker,
        window: &mut Window,
        now: Time,
        out: &mut Output,
    ) {
        let was_waiting = !self.waiting.is_empty();
        let room = Room { messages: if was_waiting { 0 } else { window.room(Qos::AtLeastOnce) }, bytes: out.room() };
        let mut deliveries = Vec::new();
        self.consumer.poll(now, room, &mut deliveries);
        for id in self.releases.drain(..) {
            out.hold_until(self.consumer.lsn());
            link.ack(Kind::PubRel, id, Reason::SUCCESS, out);
        }
        self.waiting.extend(deliveries);
        while let Some(delivery) = self.waiting.pop_front_if(|next| window.has_room_for(mail_id(next.offset()))) {
            self.send(&delivery, link, locker, window, now, out);
        }
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
            if was_waiting {
                link.waker.wake_by_ref();
            }
        }
    }

    fn send(
        &mut self,
        delivery: &Delivery,
        link: &mut Link,
        locker: &mut Locker,
        window: &mut Window,
        now: Time,
        out: &mut Output,
    ) {
        let (parcel, id, ticket) = (Parcel::from_mail(delivery), mail_id(delivery.offset()), delivery.ticket());
        let offer = parcel.offer();
        if offer.tag.qos == Qos::ExactlyOnce {
            // The id's last use must be over for good, and this one on record.
            out.hold_until(self.consumer.lsn());
        }
        let is_wanted = self.replay.admits(link, locker, delivery, offer, now);
        if delivery.is_marked() {
            window.open_released(id, Cargo::Mail(ticket, None));
            link.ack(Kind::PubRel, id, Reason::SUCCESS, out);
        } else if is_wanted && link.send_offer(offer, delivery.is_redelivery(), || id, now, out) {
            window.open_as(
                id,
                offer.tag.qos,
                Cargo::Mail(ticket, may_change_hands(offer).then(|| parcel.clone().into())),
            );
        } else {
            self.consumer.settle(ticket, Outcome::Ack);
            link.waker.wake_by_ref();
        }
    }
}
