//! Encodes a delivery: the publisher's sections, with what the broker adds spliced in.

use bytes::Bytes;
use weir_model::{Delivery, ORIGINAL_PREFIX, PropertyFormat, SizeCheck, Time, Value, ViewReaders};

use super::sections::{LeadingSections, Section};
use super::{annotations, from_view};
use crate::codec::{Writer, descriptor};

/// More than the header, the message id and the added properties take, apart from what the message itself holds.
pub(crate) const ADDED_BYTES: usize = 4096;
/// More than writing them as AMQP 1.0 can multiply the size of stored properties and deaths by.
pub(crate) const GROWTH: usize = 16;

/// Writes the start of the message to `start`, and returns the rest, which is shared with the queue.
pub(crate) fn encode(delivery: &Delivery, readers: &ViewReaders, now: Time, start: &mut Vec<u8>) -> Bytes {
    let message = delivery.message();
    if message.format() == PropertyFormat::Amqp10 {
        splice(&LeadingSections::stored(message.properties()), delivery, now, start);
        return message.share(message.body());
    }
    let view = readers.view(message);
    splice(&LeadingSections::stored(&from_view::properties(&view)), delivery, now, start);
    view.body
}

/// Keeps from a member what would exceed its link's `max-message-size`.
pub(crate) fn fits(limit: u64, readers: ViewReaders) -> SizeCheck {
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    Box::new(move |delivery| {
        let (size, body) = (delivery.message().size(), delivery.message().body().len());
        body + (size - body) * GROWTH + ADDED_BYTES <= limit || {
            let mut start = Vec::new();
            encode(delivery, &readers, delivery.stored_at(), &mut start).len() + start.len() <= limit
        }
    })
}

fn splice(head: &LeadingSections<'_>, delivery: &Delivery, now: Time, to: &mut Vec<u8>) {
    Writer::new(to).described(descriptor::HEADER).list(|fields| {
        let ttl = delivery.time_left(now).map(|left| left.as_millis().try_into().unwrap_or(u32::MAX));
        fields.item(head.header.durable).item(head.header.priority).or_null(ttl, Writer::uint);
        fields.bool(!delivery.is_redelivery()).uint(delivery.earlier_attempts());
    });
    annotations::write(&head.annotations, delivery, to);
    write_properties(&head.properties, delivery, to);
    if delivery.adds_properties() {
        write_application_properties(&head.application_properties, delivery, to);
    } else {
        to.extend_from_slice(head.application_properties.encoded);
    }
    to.extend_from_slice(head.rest);
}

fn write_properties(section: &Section<'_>, delivery: &Delivery, to: &mut Vec<u8>) {
    let mut given = section.items.clone().flatten();
    if given.next().is_some_and(|message_id| !message_id.is_null()) {
        return to.extend_from_slice(section.encoded);
    }
    delivery.with_message_id(|id| match id {
        None => to.extend_from_slice(section.encoded),
        Some(id) => {
            Writer::new(to).described(descriptor::PROPERTIES).list(|fields| {
                given.fold(fields.string(id), Writer::item);
            });
        }
    });
}

fn write_application_properties(section: &Section<'_>, delivery: &Delivery, to: &mut Vec<u8>) {
    let mut renamed = Vec::new();
    for (name, _) in section.items.clone().named() {
        if delivery.reserves(name) && !renamed.contains(&name) {
            renamed.push(name);
        }
    }
    // A map's keys are unique, so a renamed property takes the place of one that already had its new name.
    let displaced = |name: &str| name.strip_prefix(ORIGINAL_PREFIX).is_some_and(|bare| renamed.contains(&bare));
    Writer::new(to).described(descriptor::APPLICATION_PROPERTIES).map(|map| {
        for (key, value) in section.items.clone().entries() {
            match key.text() {
                Ok(Some(name)) if renamed.contains(&name) => map.string(&[ORIGINAL_PREFIX, name].concat()).item(value),
                Ok(Some(name)) if displaced(name) => continue,
                _ => map.item(key).item(value),
            };
        }
        delivery.added_properties(|name, value| {
            map.string(name);
            match value {
                Value::Text(text) => map.string(text),
                Value::Integer(number) => map.long(number),
                Value::Float(number) => map.double(number),
                Value::Bool(flag) => map.bool(flag),
                Value::Timestamp(time) => map.timestamp(time.as_ms()),
                Value::Other => map.null(),
            };
        });
    });
}
