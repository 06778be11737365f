//! A connected client's end of its persistent session's queue, which all its QoS 1 and 2 messages come through.
//!
//! The session queue is also the record of what is in flight: a packet id follows from an offset, DUP from the delivery
//! count, and PUBREC is a mark. So a reconnect and a restart resume in the same way.

use std::collections::VecDeque;

use weir_gateway::{ClientSession, OwnedTopicDelivery, is_reassignable};
use weir_model::{Delivery, DeliveryCredit, Offset, Outcome};

use super::context::PeerKind;
use super::window::{DeliverySource, session_queue_id};
use super::writer::DeliveryWriter;
use crate::bridge_properties::dedup_id_of;
use crate::codec::{PacketId, PacketKind, Qos, ReasonCode};

#[derive(Default)]
pub(crate) struct SessionQueueSender {
    /// Deliveries behind one that cannot go yet. The output has no room for earlier messages at QoS 0, or its packet id
    /// is still in use, by a message that came a whole range of ids earlier.
    waiting: VecDeque<Delivery>,
    /// The PUBRELs to send once their marks are in the log. The client may forget an id after PUBREL, so from then on
    /// its PUBLISH must never be sent again.
    pub releases: Vec<PacketId>,
}

impl SessionQueueSender {
    /// Writes as many deliveries as there is room for.
    pub(super) fn deliver(&mut self, session: &mut ClientSession, writer: &mut DeliveryWriter<'_>) {
        session.save_acknowledged_gap(writer.now);
        let room_bytes = session.room_in_flight();
        let Some(consumer) = session.session_queue() else { return };
        let (was_waiting, mut deliveries) = (!self.waiting.is_empty(), Vec::new());
        let credit = writer.topic_credit();
        let messages = if was_waiting || room_bytes == 0 { 0 } else { credit.messages };
        consumer.poll(writer.now, DeliveryCredit { messages, bytes: credit.bytes.min(room_bytes) }, &mut deliveries);
        let barrier = consumer.barrier();
        for id in self.releases.drain(..) {
            writer.out.hold_until(barrier);
            writer.cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, writer.out);
        }
        self.waiting.extend(deliveries);
        let mut place = self.waiting.front().and_then(|_| session.first_place(writer.now));
        while let Some(next) = self.waiting.front()
            && writer.window.topic_room(Qos::AtLeastOnce) > 0
            && writer.window.has_room_for(session_queue_id(next.offset()))
        {
            let (owned, offset) = (OwnedTopicDelivery::from_session_queue(next), next.offset());
            let is_earlier = |place: Option<Offset>| place.is_some_and(|place| place <= offset);
            if is_earlier(place) && owned.as_delivery().attributes.replay_start.is_none() {
                session.poll_topics_before(offset, writer.now, |it| writer.send_from_memory(it));
                place = session.first_place(writer.now);
                if is_earlier(place) {
                    break;
                }
            }
            if owned.as_delivery().attributes.qos == Qos::ExactlyOnce || writer.cx.peer_kind == PeerKind::WeirBridge {
                // The end of the packet id's previous use, and the start of this one, must both be durable. And a
                // bridge knows a repeat only among its last few thousand messages.
                writer.out.hold_until(barrier);
            }
            send(next, &owned, session, writer);
            self.waiting.pop_front();
        }
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
            if was_waiting {
                writer.cx.gateway.waker().wake_by_ref();
            }
        }
    }
}

fn send(delivery: &Delivery, owned: &OwnedTopicDelivery, session: &mut ClientSession, writer: &mut DeliveryWriter<'_>) {
    let (offer, id, ack_token) = (owned.as_delivery(), session_queue_id(delivery.offset()), delivery.ack_token());
    let is_wanted = session.is_to_be_sent(delivery, offer, writer.now);
    // A client may discard a repeat unseen, so the news of a gap waits for a new message.
    let (is_repeat, gap) = (delivery.is_redelivery(), session.untold_gap());
    let mut untold = if is_repeat { 0 } else { gap };
    let dedup_id = (writer.cx.peer_kind == PeerKind::WeirBridge).then(|| dedup_id_of(delivery));
    if delivery.is_marked() {
        session.note_sent(delivery);
        // Its PUBREC came over an earlier connection.
        writer.window.insert(id, PacketKind::PubComp, DeliverySource::SessionQueue(ack_token, None));
        writer.cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, writer.out);
    } else if is_wanted && writer.send_topic_delivery(offer, (is_repeat, dedup_id), &mut untold, |_| id) {
        if !is_repeat {
            session.note_gap_told(gap - untold);
        }
        session.note_sent(delivery);
        let kept = is_reassignable(offer).then(|| owned.clone().into());
        writer.window.open_as(id, offer.attributes.qos, DeliverySource::SessionQueue(ack_token, kept));
    } else if let Some(consumer) = session.session_queue() {
        consumer.settle(ack_token, Outcome::Ack);
        writer.cx.gateway.waker().wake_by_ref();
    }
}
