//! A delivery as frames.

use bytes::Bytes;
use weir_gateway::Output;
use weir_model::{DeathRecord, Delivery, ORIGINAL_PREFIX, PropertyFormat, QUEUE_PREFIX, SizeCheck, ViewReaders};

use super::deaths;
use crate::context::ConnectionContext;
use crate::convert;
use crate::wire::frame::{self, FrameMax};
use crate::wire::method::{self, DeliveryMethod};
use crate::wire::properties::{Property, StoredProperties};
use crate::wire::table::{self, FieldTable, TableValue};
use crate::wire::{MAX_SHORT_BYTES, put_short, shorten};

const DELIVERY_COUNT: &str = "x-delivery-count";

/// Withholds a message whose properties exceed the consumer's frame size, since its client would
/// drop the connection at each attempt. A converted message is made to fit.
pub(super) fn fits(frame_max: FrameMax) -> Option<SizeCheck> {
    let fits = move |delivery: &Delivery| {
        let message = delivery.message();
        message.format() != PropertyFormat::Amqp091
            || StoredProperties::open(message.properties()).properties.len() <= frame_max.property_bytes()
    };
    (frame_max < FrameMax::OFFERED).then(|| Box::new(fits) as SizeCheck)
}

pub(super) fn write(
    delivery: &Delivery,
    channel: u16,
    delivery_method: DeliveryMethod<'_>,
    tag: u64,
    cx: &ConnectionContext,
    out: &mut Output,
) {
    let (message, frame_max) = (delivery.message(), cx.tuning.frame_max);
    let put_head = |buffer: &mut Vec<u8>, envelope: StoredProperties<'_>, body_size| {
        let put_route = |buffer: &mut Vec<u8>| put_route(buffer, envelope, delivery);
        method::put_delivery(buffer, channel, delivery_method, (tag, delivery.is_redelivery()), put_route);
        frame::put_header(buffer, channel, body_size, |buffer| put_properties(buffer, envelope, delivery, frame_max));
    };
    if message.format() == PropertyFormat::Amqp091 {
        put_head(out.buffer(), StoredProperties::open(message.properties()), message.body().len());
        frame::put_body(out, channel, frame_max, message.body(), |part| message.share(part));
    } else {
        let (envelope, body) = converted(delivery, cx.gateway.readers(), frame_max);
        put_head(out.buffer(), StoredProperties::open(&envelope), body.len());
        frame::put_body(out, channel, frame_max, &body, |part| body.slice_ref(part));
    }
}

/// The [`StoredProperties`] and the body of a message from another protocol.
pub(super) fn converted(delivery: &Delivery, readers: &ViewReaders, frame_max: FrameMax) -> (Vec<u8>, Bytes) {
    let (view, mut envelope) = (readers.view(delivery.message()), default_route(delivery));
    convert::put_properties(&mut envelope, &view, frame_max.property_bytes());
    (envelope, view.body)
}

pub(super) fn put_route(buffer: &mut Vec<u8>, envelope: StoredProperties<'_>, delivery: &Delivery) {
    match delivery.message().route() {
        Some(route) => {
            [route.exchange, route.routing_key].iter().for_each(|it| put_short(buffer, shorten(it).as_bytes()))
        }
        None => buffer.extend_from_slice(envelope.route),
    }
}

/// The exchange and routing key by which an AMQP 0.9.1 client would have published the message.
fn default_route(delivery: &Delivery) -> Vec<u8> {
    let message = delivery.message();
    let prefix = if message.is_plain() { "" } else { QUEUE_PREFIX };
    let mut address = [prefix, delivery.queue().as_str()].concat();
    if !message.key().is_empty() && address.len() + 1 + message.key().len() <= MAX_SHORT_BYTES {
        address.extend(["/", message.key()]);
    }
    let mut route = vec![0];
    put_short(&mut route, shorten(&address).as_bytes());
    route
}

/// The broker's additions give way if the frame has no room for them, the oldest deaths first: the client settles by
/// delivery tag anyway.
pub(super) fn put_properties(
    buffer: &mut Vec<u8>,
    envelope: StoredProperties<'_>,
    delivery: &Delivery,
    frame_max: FrameMax,
) {
    let deaths = delivery.message().deaths();
    if !delivery.adds_properties() && deaths.is_empty() && quorum_count(delivery).is_none() {
        return buffer.extend_from_slice(envelope.properties);
    }
    let (start, mut published) = (buffer.len(), envelope.parse());
    if delivery.message().time_to_live().is_none() {
        published.remove(Property::Expiration);
    }
    for listed in (deaths.len().min(1)..=deaths.len()).rev() {
        delivery.with_message_id(|id| {
            let mut properties = published;
            if let Some(id) = id.filter(|id| id.len() <= MAX_SHORT_BYTES)
                && properties.get(Property::MessageId).is_none_or(<[u8]>::is_empty)
            {
                properties.set(Property::MessageId, id.as_bytes());
            }
            properties.put_with_headers(buffer, |buffer| {
                put_headers(buffer, published.headers(), delivery, &deaths);
                deaths::put_headers(buffer, &deaths, listed);
            });
        });
        if buffer.len() - start <= frame_max.property_bytes() {
            return;
        }
        buffer.truncate(start);
    }
    published.put(buffer);
}

fn put_headers(buffer: &mut Vec<u8>, published: FieldTable<'_>, delivery: &Delivery, deaths: &[DeathRecord]) {
    let reserved = |name: &[u8]| str::from_utf8(name).is_ok_and(|name| delivery.reserves(name));
    let mut renamed: Vec<&[u8]> = published.entries().map(|entry| entry.name).filter(|name| reserved(name)).collect();
    renamed.sort_unstable();
    let count = quorum_count(delivery);
    let is_replaced = |name: &[u8]| {
        (!deaths.is_empty() && deaths::replace(name)) || (count.is_some() && name == DELIVERY_COUNT.as_bytes())
    };
    for entry in published.entries().filter(|entry| !is_replaced(entry.name)) {
        let original_of = entry.name.strip_prefix(ORIGINAL_PREFIX.as_bytes());
        if reserved(entry.name) {
            put_short(buffer, &[ORIGINAL_PREFIX.as_bytes(), entry.name].concat());
        } else if original_of.is_some_and(|name| renamed.binary_search(&name).is_ok()) {
            // A forwarded message has this from its last delivery, and a table cannot repeat a name.
            continue;
        } else {
            put_short(buffer, entry.name);
        }
        buffer.extend_from_slice(entry.encoded);
    }
    delivery.added_properties(|name, value| table::put_entry(buffer, name, value.into()));
    if let Some(count) = count {
        table::put_entry(buffer, DELIVERY_COUNT, TableValue::Integer(count.into()));
    }
}

/// A quorum queue tells how often a message has come back, once it has.
fn quorum_count(delivery: &Delivery) -> Option<u32> {
    Some(delivery.earlier_attempts()).filter(|&count| count > 0 && delivery.origin.quorum)
}
