//! AMQP 0.9.1 properties to and from the view that all protocols share. Neither direction fails.

use std::borrow::Cow;
use std::collections::HashMap;

use weir_model::{HeaderValue, Message, MessageView};

use crate::wire::properties::{Properties, Property, StoredProperties};
use crate::wire::table::{self, FieldTable, MAX_DEPTH, TableValue};
use crate::wire::{MAX_SHORT_BYTES, put_short};

const PERSISTENT: u8 = 2;
/// Where an id goes that a short string cannot hold. The names are RabbitMQ's.
const MESSAGE_ID_HEADER: &str = "x-message-id";
const CORRELATION_ID_HEADER: &str = "x-correlation-id";

/// Reads a message that was published over AMQP 0.9.1.
pub fn read_view(message: &Message) -> MessageView {
    let properties = StoredProperties::open(message.properties()).parse();
    let given = |property| properties.get(property).filter(|bytes| !bytes.is_empty());
    let text = |property| given(property).map(|bytes| String::from_utf8_lossy(bytes).into_owned());

    let mut view = MessageView::default();
    view.body = message.share(message.body());
    view.content_type = text(Property::ContentType);
    view.content_encoding = text(Property::ContentEncoding);
    view.reply_to = text(Property::ReplyTo);
    view.subject = text(Property::Type);
    view.priority = given(Property::Priority).map(|bytes| bytes[0]);
    view.created_at = given(Property::Timestamp)
        .and_then(|bytes| bytes.try_into().ok())
        .map(|seconds| table::time_from_seconds(u64::from_be_bytes(seconds)));
    view.time_to_live = message.time_to_live();
    view.headers = read_table(properties.headers());

    // A responder hands an oversize id back in the header that it came in.
    let mut id = |property, header: &str| {
        given(property).map(HeaderValue::from_id_bytes).or_else(|| {
            let at = view.headers.iter().position(|(name, field)| name == header && field.to_bytes().is_some())?;
            Some(view.headers.remove(at).1)
        })
    };
    view.message_id = id(Property::MessageId, MESSAGE_ID_HEADER);
    view.correlation_id = id(Property::CorrelationId, CORRELATION_ID_HEADER);
    view
}

/// Of entries with one name the last counts, as it does in clients.
pub(crate) fn read_table(table: FieldTable<'_>) -> Vec<(String, HeaderValue)> {
    let named = gather(table.entries().map(|entry| (String::from_utf8_lossy(entry.name), entry.item)));
    named.into_iter().filter_map(|(name, mut items)| Some((name.into_owned(), read_item(items.pop()?)))).collect()
}

pub(crate) fn read_item(item: TableValue<'_>) -> HeaderValue {
    match item {
        TableValue::Void => HeaderValue::Null,
        TableValue::Bool(flag) => HeaderValue::Bool(flag),
        TableValue::Integer(number) => HeaderValue::Integer(number),
        TableValue::Float(number) => HeaderValue::Float(number),
        TableValue::String(bytes) => HeaderValue::from_bytes(bytes),
        TableValue::Bytes(bytes) => HeaderValue::Binary(bytes.to_vec()),
        TableValue::Timestamp(time) => HeaderValue::Timestamp(time),
        TableValue::Array(array) => HeaderValue::List(array.items().map(read_item).collect()),
        TableValue::Table(table) => HeaderValue::Map(read_table(table)),
    }
}

/// Appends the property flags and properties for `view`, leaving out any header that would take them over `limit`.
pub(crate) fn put_properties(buffer: &mut Vec<u8>, view: &MessageView, limit: usize) {
    let text = |text: &Option<String>| text.clone().map(HeaderValue::Text);
    let strings = [
        (Property::CorrelationId, CORRELATION_ID_HEADER, view.correlation_id.clone()),
        (Property::MessageId, MESSAGE_ID_HEADER, view.message_id.clone()),
        (Property::ReplyTo, "x-reply-to", text(&view.reply_to)),
        (Property::ContentType, "x-content-type", text(&view.content_type)),
        (Property::ContentEncoding, "x-content-encoding", text(&view.content_encoding)),
        (Property::Type, "x-type", text(&view.subject)),
    ];
    let (mut short, mut moved) = (Vec::new(), Vec::new());
    for (property, header, field) in &strings {
        let Some(field) = field else { continue };
        match field.to_id_text().filter(|text| text.len() <= MAX_SHORT_BYTES) {
            Some(text) => short.push((*property, text)),
            None => moved.push((*header, field)),
        }
    }
    short.extend(view.time_to_live.map(|ttl| (Property::Expiration, ttl.as_millis().to_string().into())));
    let timestamp = view.created_at.map(|time| table::seconds(time).to_be_bytes());

    let mut properties = Properties::default();
    properties.set(Property::DeliveryMode, &[PERSISTENT]);
    short.iter().for_each(|(property, text)| properties.set(*property, text.as_bytes()));
    view.priority.iter().for_each(|priority| properties.set(Property::Priority, std::slice::from_ref(priority)));
    timestamp.iter().for_each(|seconds| properties.set(Property::Timestamp, seconds));

    let start = buffer.len();
    properties.put(buffer);
    if moved.is_empty() && view.headers.is_empty() {
        return;
    }
    let room = limit.saturating_sub(buffer.len() - start + size_of::<u32>());
    buffer.truncate(start);
    let headers = || moved.iter().copied().chain(named(&view.headers));
    properties.put_with_headers(buffer, |buffer| put_entries(buffer, headers(), room, 1));
}

/// Appends the entries of a table, whatever their size.
pub(crate) fn put_table(buffer: &mut Vec<u8>, entries: &[(String, HeaderValue)]) {
    put_entries(buffer, named(entries), usize::MAX, 1);
}

/// Appends the entries that fit in `room` bytes. A table cannot repeat a name, so repeats become one array.
fn put_entries<'a>(
    buffer: &mut Vec<u8>,
    entries: impl Iterator<Item = (&'a str, &'a HeaderValue)>,
    room: usize,
    depth: usize,
) {
    let start = buffer.len();
    for (name, fields) in gather(entries.map(|(name, field)| (name.into(), field))) {
        if name.len() > MAX_SHORT_BYTES {
            continue;
        }
        let before = buffer.len();
        put_short(buffer, name.as_bytes());
        match fields[..] {
            [field] => put_field(buffer, field, depth),
            _ => put_list(buffer, fields, depth),
        }
        if buffer.len() - start > room {
            buffer.truncate(before);
        }
    }
}

fn put_field(buffer: &mut Vec<u8>, field: &HeaderValue, depth: usize) {
    let item = match field {
        HeaderValue::Bool(flag) => TableValue::Bool(*flag),
        HeaderValue::Integer(number) => TableValue::Integer(*number),
        HeaderValue::Float(number) => TableValue::Float(*number),
        HeaderValue::Text(text) => TableValue::String(text.as_bytes()),
        HeaderValue::Binary(bytes) => TableValue::Bytes(bytes),
        HeaderValue::Timestamp(time) => TableValue::Timestamp(*time),
        HeaderValue::List(fields) => return put_list(buffer, fields, depth),
        HeaderValue::Map(entries) if depth < MAX_DEPTH => {
            return table::put_table(buffer, |buffer| put_entries(buffer, named(entries), usize::MAX, depth + 1));
        }
        HeaderValue::Null | HeaderValue::Map(_) => TableValue::Void,
    };
    item.put(buffer);
}

/// Nesting stops where Weir would refuse it, so that a consumer can publish what it was delivered.
fn put_list<'a>(buffer: &mut Vec<u8>, fields: impl IntoIterator<Item = &'a HeaderValue>, depth: usize) {
    if depth >= MAX_DEPTH {
        return TableValue::Void.put(buffer);
    }
    table::put_array(buffer, |buffer| fields.into_iter().for_each(|field| put_field(buffer, field, depth + 1)));
}

fn named(entries: &[(String, HeaderValue)]) -> impl Iterator<Item = (&str, &HeaderValue)> {
    entries.iter().map(|(name, field)| (name.as_str(), field))
}

/// Gathers the values of each name, in the order in which the names first appear.
fn gather<'a, T>(entries: impl Iterator<Item = (Cow<'a, str>, T)>) -> Vec<(Cow<'a, str>, Vec<T>)> {
    let mut gathered: Vec<(_, Vec<T>)> = Vec::new();
    let mut places = HashMap::new();
    for (name, value) in entries {
        let place = *places.entry(name.clone()).or_insert(gathered.len());
        match gathered.get_mut(place) {
            Some((_, values)) => values.push(value),
            None => gathered.push((name, vec![value])),
        }
    }
    gathered
}
