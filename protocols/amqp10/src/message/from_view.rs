//! Writes another protocol's message as AMQP 1.0 sections.

use std::collections::HashSet;
use std::hash::Hash;

use uuid::Uuid;
use weir_model::{HeaderValue, MessageView, option_name};

use crate::address::reply_from_view;
use crate::codec::{Writer, descriptor};

/// The stored properties that the message would have if it had been published with one data section.
pub(super) fn properties(view: &MessageView) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    let mut to = Writer::new(&mut bytes);
    to.described(descriptor::HEADER).list(|fields| {
        let ttl_ms = view.time_to_live.map(|ttl| ttl.as_millis().try_into().unwrap_or(u32::MAX));
        fields.bool(true).or_null(view.priority, Writer::ubyte).or_null(ttl_ms, Writer::uint);
    });

    // Application properties may not hold lists or maps. Annotations may, under ASCII names that start with `x-`.
    // RabbitMQ's clients look there for every header with such a name.
    let is_nested = |value: &HeaderValue| matches!(value, HeaderValue::List(_) | HeaderValue::Map(_));
    let simple = Vec::from_iter(view.headers.iter().filter(|(_, value)| !is_nested(value)));
    let is_annotation = |(name, value): &&(String, _)| name.is_ascii() && (is_nested(value) || name.starts_with("x-"));
    let mut named = view.headers.iter().filter(is_annotation).peekable();
    if named.peek().is_some() {
        let named = named.map(|(name, value)| (format!("x-{}", option_name(name)), value));
        to.described(descriptor::MESSAGE_ANNOTATIONS).map(|map| {
            for (name, value) in first_of_each_name(named) {
                write_field(map.symbol(&name), value);
            }
        });
    }
    to.described(descriptor::PROPERTIES).list(|fields| write_properties(fields, view));
    if !simple.is_empty() {
        write_map(to.described(descriptor::APPLICATION_PROPERTIES), simple);
    }
    to.described(descriptor::DATA).binary_prefix(view.body.len());
    bytes
}

fn write_properties(fields: &mut Writer<'_>, view: &MessageView) {
    write_id(fields, view.message_id.as_ref());
    fields.null().null(); // user-id, to
    let reply_to = view.reply_to.as_deref().map(reply_from_view);
    fields.or_null(view.subject.as_deref(), Writer::string).or_null(reply_to.as_deref(), Writer::string);
    write_id(fields, view.correlation_id.as_ref());
    for text in [&view.content_type, &view.content_encoding] {
        fields.or_null(text.as_deref().filter(|text| text.is_ascii()), Writer::symbol);
    }
    fields.null(); // absolute-expiry-time
    fields.or_null(view.created_at.map(|time| time.as_ms()), Writer::timestamp);
}

/// An id can only be an unsigned number, a UUID, binary or a string.
fn write_id(to: &mut Writer<'_>, id: Option<&HeaderValue>) {
    match id {
        Some(&HeaderValue::Integer(number @ 0..)) => to.ulong(number as u64),
        Some(HeaderValue::Binary(bytes)) => to.binary(bytes),
        Some(HeaderValue::Text(text)) if let Some(uuid) = uuid_in(text) => to.uuid(uuid.as_u128()),
        _ => to.or_null(id.and_then(HeaderValue::to_text).as_deref(), Writer::string),
    };
}

/// Only the spelling that a UUID is given on its way to the view counts, so that no other text is changed.
fn uuid_in(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok().filter(|uuid| uuid.urn().to_string() == text)
}

pub(crate) fn write_field(to: &mut Writer<'_>, field: &HeaderValue) {
    match field {
        HeaderValue::Null => to.null(),
        HeaderValue::Bool(flag) => to.bool(*flag),
        HeaderValue::Integer(number) => to.long(*number),
        HeaderValue::Float(number) => to.double(*number),
        HeaderValue::Text(text) => to.string(text),
        HeaderValue::Binary(bytes) => to.binary(bytes),
        HeaderValue::Timestamp(time) => to.timestamp(time.as_ms()),
        HeaderValue::List(fields) => to.list(|list| fields.iter().for_each(|field| write_field(list, field))),
        HeaderValue::Map(entries) => write_map(to, entries),
    };
}

fn write_map<'a, 'w, 'b>(
    to: &'w mut Writer<'b>,
    entries: impl IntoIterator<Item = &'a (String, HeaderValue)>,
) -> &'w mut Writer<'b> {
    to.map(|map| {
        for (name, value) in first_of_each_name(entries.into_iter().map(|(name, value)| (name, value))) {
            write_field(map.string(name), value);
        }
    })
}

/// MQTT may repeat a name, and a map may not.
fn first_of_each_name<N: Clone + Eq + Hash, V>(entries: impl Iterator<Item = (N, V)>) -> impl Iterator<Item = (N, V)> {
    let mut seen = HashSet::new();
    entries.filter(move |(name, _)| seen.insert(name.clone()))
}
