//! The PUBLISH that a delivery from a queue becomes.

use std::sync::Arc;

use weir_gateway::{ConsumePermit, SubscriptionTerms};
use weir_model::{Delivery, SizeCheck, Time, Value};

use super::context::ConnectionContext;
use crate::bridge_properties::{self, DEDUP_ID, put_for_bridge};
use crate::codec::encode::PacketEncoder;
use crate::codec::properties::{self, PropertyValue, USER_PROPERTY};
use crate::codec::{Properties, Publish, legal_text};
use crate::content::{MAX_CONVERTED_BYTES, OutgoingContent, PropertyEdits};

/// More than the topic and the properties that the broker adds can take.
const MAX_ADDED_BYTES: usize = 16 << 10;
/// More than the factor by which anything stored beside a body grows in a PUBLISH. A float, as text, comes closest.
const MAX_GROWTH: usize = 64;

/// How one subscription's deliveries are written.
pub(crate) struct JobEncoder {
    pub terms: SubscriptionTerms,
    /// `$queue/<name>`.
    pub address: String,
    /// A filter without levels after the name would not match a topic with a key.
    pub shows_key: bool,
    /// A bridge passes a job on as it was published, and needs only to know a repeat.
    pub is_for_bridge: bool,
}

/// A delivery, as it is kept for sending again.
pub(crate) struct QueueDelivery {
    pub delivery: Delivery,
    pub job_encoder: Arc<JobEncoder>,
    pub permit: ConsumePermit,
}

/// Buffers that a batch of deliveries shares.
#[derive(Default)]
pub(super) struct PublishBuffers {
    topic: String,
    properties: Vec<u8>,
}

impl JobEncoder {
    pub(super) fn publish<'a>(
        &self,
        delivery: &Delivery,
        outgoing: &'a OutgoingContent<'_>,
        encoder: PacketEncoder,
        now: Time,
        scratch: &'a mut PublishBuffers,
    ) -> Publish<'a> {
        let PublishBuffers { topic, properties } = scratch;
        topic.clone_from(&self.address);
        let key = delivery.message().key();
        if self.shows_key && !key.is_empty() {
            topic.extend(["/", &legal_text(key)]);
        }
        properties.clear();
        if self.is_for_bridge {
            put_for_bridge(properties, delivery, outgoing.properties(), now);
            bridge_properties::put_number(properties, DEDUP_ID, bridge_properties::dedup_id_of(delivery));
        } else if encoder.is_v5() {
            let time_left = delivery.time_left(now);
            let edits = PropertyEdits { subscription_ids: self.terms.id.as_slice(), time_left };
            edits.apply(properties, outgoing.properties(), |name| delivery.reserves(name));
            put_added_properties(properties, delivery);
        }
        let (properties, payload) = (Properties(properties), outgoing.payload());
        Publish { topic, qos: self.terms.qos, id: 0, dup: false, retain: false, properties, payload }
    }
}

/// None if the client accepts the largest message that there can be.
pub(super) fn size_check(cx: &ConnectionContext, job_encoder: &Arc<JobEncoder>) -> Option<SizeCheck> {
    let (encoder, readers, job_encoder) = (cx.encoder, cx.gateway.readers().clone(), job_encoder.clone());
    let limit = encoder.max_packet_bytes;
    // A body, and properties that have at worst tripled by being renamed or made legal.
    let largest = cx.gateway.limits().message_bytes.saturating_mul(4).saturating_add(4 * MAX_CONVERTED_BYTES as u64);
    let fits = move |delivery: &Delivery| {
        let message = delivery.message();
        let body_len = message.body().len();
        body_len + (message.size() - body_len) * MAX_GROWTH + MAX_ADDED_BYTES <= limit || {
            let outgoing = OutgoingContent::new(message, &readers);
            let mut buffers = PublishBuffers::default();
            encoder.fits(&job_encoder.publish(delivery, &outgoing, encoder, delivery.stored_at(), &mut buffers))
        }
    };
    ((limit as u64) < largest).then(|| Box::new(fits) as SizeCheck)
}

fn put_added_properties(buffer: &mut Vec<u8>, delivery: &Delivery) {
    let mut digits = itoa::Buffer::new();
    delivery.added_properties(|name, value| match value {
        Value::Text(text) => properties::put(buffer, USER_PROPERTY, PropertyValue::Pair(name, text)),
        Value::Integer(number) => {
            properties::put(buffer, USER_PROPERTY, PropertyValue::Pair(name, digits.format(number)))
        }
        _ => {}
    });
}
