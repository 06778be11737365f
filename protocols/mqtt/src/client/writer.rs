//! Writing deliveries as PUBLISH packets.

use std::mem;

use weir_gateway::{DropReason, Output, TopicDelivery, is_reassignable};
use weir_model::{DeliveryCredit, Time};

use super::context::{ConnectionContext, PeerKind};
use super::gap::{MISSED_MESSAGES, put_missed};
use super::window::{DeliverySource, InFlightWindow};
use crate::bridge_properties::{self, DEDUP_ID};
use crate::codec::properties::{self, PropertyValue, TOPIC_ALIAS};
use crate::codec::{PacketId, Properties, Publish, Qos, legal_text};
use crate::content::{OutgoingContent, PropertyEdits};

/// A larger buffer for properties is not kept for the next message.
const SCRATCH_BYTES: usize = 1024;

/// What every source of deliveries writes through, during one poll.
pub(super) struct DeliveryWriter<'a> {
    pub cx: &'a mut ConnectionContext,
    pub window: &'a mut InFlightWindow,
    pub now: Time,
    pub out: &'a mut Output,
}

impl DeliveryWriter<'_> {
    /// The jobs that the window and the output have room for.
    pub(super) fn job_credit(&self, qos: Qos) -> DeliveryCredit {
        DeliveryCredit { messages: self.window.room(qos), bytes: self.out.room() }
    }

    /// Writes a message that did not come through a session queue, and says whether there was room.
    pub(super) fn send_unstored(&mut self, delivery: TopicDelivery<'_>) -> bool {
        let qos = delivery.attributes.qos;
        let has_room = self.out.room() > 0 && self.window.topic_room(qos) > 0;
        let source = || DeliverySource::Memory(is_reassignable(delivery).then(|| delivery.to_owned_delivery().into()));
        if has_room {
            self.send_topic_delivery(delivery, (false, None), &mut 0, |window| window.open(qos, source));
        }
        has_room
    }

    /// Writes a message on an ordinary topic under the id that `open` gives. One that is too large for the client is
    /// dropped, as MQTT requires, and so is one that its user may not see. Then false is returned.
    ///
    /// If the packet can say that the client has `missed` messages, it does, and sets that to 0.
    pub(super) fn send_topic_delivery(
        &mut self,
        delivery: TopicDelivery<'_>,
        (dup, dedup_id): (bool, Option<u64>),
        missed: &mut u64,
        open: impl FnOnce(&mut InFlightWindow) -> PacketId,
    ) -> bool {
        let TopicDelivery { message, attributes, .. } = delivery;
        if !self.cx.gateway.may_receive(delivery) {
            return false;
        }
        let outgoing = OutgoingContent::new(message, self.cx.gateway.readers());
        let topic = match outgoing {
            OutgoingContent::Native(_) => message.key().into(),
            OutgoingContent::Converted { .. } => legal_text(message.key()),
        };
        let mut scratch = mem::take(&mut self.cx.scratch);
        if self.cx.encoder.is_v5() {
            let edits = PropertyEdits { subscription_ids: attributes.ids(), time_left: delivery.time_left(self.now) };
            edits.apply(&mut scratch, outgoing.properties(), |name| name == MISSED_MESSAGES || name == DEDUP_ID);
            dedup_id.into_iter().for_each(|id| bridge_properties::put_number(&mut scratch, DEDUP_ID, id));
        }
        // One of this broker's own bridges may fetch the message back, and must know it then.
        if self.cx.peer_kind == PeerKind::WeirBridge
            && let Some(id) = self.cx.server.with_bridge_ids(|ids| ids.first().copied())
        {
            bridge_properties::put_hop(&mut scratch, id, &topic);
        }
        let without_gap = scratch.len();
        if *missed > 0 && self.cx.encoder.is_v5() {
            put_missed(&mut scratch, *missed);
        }
        let (properties, payload) = (Properties(&scratch), outgoing.payload());
        let mut publish =
            Publish { topic: &topic, qos: attributes.qos, id: 0, dup, retain: attributes.retain, properties, payload };
        if scratch.len() > without_gap {
            if self.cx.encoder.fits(&publish) {
                *missed = 0;
            } else {
                publish.properties = Properties(&scratch[..without_gap]);
            }
        }
        let fits = self.cx.encoder.fits(&publish);
        if fits {
            publish.id = open(self.window);
            self.send(publish, &outgoing);
        } else {
            self.cx.gateway.count_dropped(DropReason::TooLarge, 1);
        }
        if scratch.capacity() <= SCRATCH_BYTES {
            scratch.clear();
            self.cx.scratch = scratch;
        }
        fits
    }

    /// Writes a PUBLISH that fits, whose payload is that of `outgoing`.
    pub(super) fn send(&mut self, publish: Publish<'_>, outgoing: &OutgoingContent<'_>) {
        self.cx.sent.publishes += 1;
        let encoder = self.cx.reply();
        if let Some(proposal @ (alias, topic)) = self.cx.aliases.propose(publish.topic) {
            let mut properties = publish.properties.0.to_vec();
            properties::put(&mut properties, TOPIC_ALIAS, PropertyValue::Short(alias));
            let aliased = Publish { topic, properties: Properties(&properties), ..publish };
            if encoder.fits(&aliased) {
                self.cx.aliases.confirm(proposal);
                encoder.publish_head(self.out.buffer(), &aliased);
                return outgoing.put_payload(self.out);
            }
        }
        encoder.publish_head(self.out.buffer(), &publish);
        outgoing.put_payload(self.out);
    }
}
