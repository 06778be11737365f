//! A connected client's end of its persistent session's queue, which all its QoS 1 and 2 messages come through.
//!
//! The session queue is also the record of what is in flight: a packet id follows from an offset, DUP from the delivery
//! count, and PUBREC is a mark. So a reconnect and a restart resume in the same way.

use weir_gateway::{CommitBarrier, OwnedTopicDelivery, SessionSink, TopicDelivery, is_reassignable};
use weir_model::{Delivery, DeliveryCredit, Offset};

use super::context::PeerKind;
use super::window::{DeliverySource, session_queue_id};
use super::writer::DeliveryWriter;
use crate::bridge_properties::dedup_id_of;
use crate::codec::{PacketKind, Qos, ReasonCode};

impl SessionSink for DeliveryWriter<'_> {
    fn credit(&self) -> DeliveryCredit {
        DeliveryCredit { messages: self.window.topic_room(Qos::AtLeastOnce), bytes: self.out.room() }
    }

    /// Its packet id may still be in use, by a message that came a whole range of ids earlier.
    fn has_room_for(&self, offset: Offset) -> bool {
        self.window.topic_room(Qos::AtLeastOnce) > 0 && self.window.has_room_for(session_queue_id(offset))
    }

    fn send_from_memory(&mut self, delivery: TopicDelivery<'_>) -> bool {
        self.send_unstored(delivery)
    }

    fn send_from_session_queue(
        &mut self,
        (delivery, owned): (&Delivery, &OwnedTopicDelivery),
        missed: &mut u64,
        barrier: CommitBarrier,
    ) -> bool {
        let (offer, id, ack_token) = (owned.as_delivery(), session_queue_id(delivery.offset()), delivery.ack_token());
        let is_for_bridge = self.cx.peer_kind == PeerKind::WeirBridge;
        if offer.attributes.qos == Qos::ExactlyOnce || is_for_bridge {
            // The end of the packet id's previous use, and the start of this one, must both be durable. And a bridge
            // knows a repeat only among its last few thousand messages.
            self.out.hold_until(barrier);
        }
        if delivery.is_marked() {
            // Its PUBREC came over an earlier connection.
            self.window.insert(id, PacketKind::PubComp, DeliverySource::SessionQueue(ack_token, None));
            self.cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, self.out);
            return true;
        }
        let dedup_id = is_for_bridge.then(|| dedup_id_of(delivery));
        let is_sent = self.send_topic_delivery(offer, (delivery.is_redelivery(), dedup_id), missed, |_| id);
        if is_sent {
            let kept = is_reassignable(offer).then(|| owned.clone().into());
            self.window.open_as(id, offer.attributes.qos, DeliverySource::SessionQueue(ack_token, kept));
        }
        is_sent
    }
}
