//! Reads a stored AMQP 1.0 message into the neutral view.

use std::collections::HashSet;

use bytes::Bytes;
use uuid::Uuid;
use weir_model::{HeaderValue, Message, MessageView, UnixTime};

use super::sections::{LeadingSections, body_sections};
use crate::address::reply_to_view;
use crate::codec::descriptor::FOOTER;
use crate::codec::{DecodedValue, EncodedValue};

/// How many values of one message are converted. An array can state billions in a few bytes.
const MAX_VALUES: usize = 65_536;
/// RabbitMQ's name for a body that is left in AMQP 1.0's encoding.
const ENCODED_BODY_TYPE: &str = "message/vnd.rabbitmq.amqp";

/// Reads a message that was published over AMQP 1.0, for a consumer on another protocol.
pub fn read_view(message: &Message) -> MessageView {
    let head = LeadingSections::stored(message.properties());
    let mut converter = FieldConverter { values_left: MAX_VALUES };
    let mut given = head.properties.items.flatten();
    let [message_id, _user_id, _to, subject, reply_to, correlation_id, content_type, content_encoding, _, created] =
        std::array::from_fn(|_| given.next().unwrap_or_default());
    let text = |item: EncodedValue<'_>| item.text().ok().flatten().map(str::to_owned);

    let mut view = MessageView::default();
    view.message_id = converter.convert_id(message_id);
    view.correlation_id = converter.convert_id(correlation_id);
    (view.subject, view.reply_to) = (text(subject), text(reply_to).as_deref().map(reply_to_view));
    (view.content_type, view.content_encoding) = (text(content_type), text(content_encoding));
    (view.priority, view.time_to_live) = (head.header.priority(), head.header.time_to_live());
    if let Some(HeaderValue::Timestamp(time)) = converter.convert(created) {
        view.created_at = Some(time);
    }

    let annotations = head.annotations.items.named().filter(|(name, _)| name.starts_with("x-"));
    let mut seen = HashSet::new();
    let headers = head.application_properties.items.named().chain(annotations).filter(|(name, _)| seen.insert(*name));
    view.headers = headers.map_while(|(name, value)| Some((name.to_owned(), converter.convert(value)?))).collect();

    let is_bare = !head.rest.is_empty();
    view.body = message.share(message.body());
    if !is_bare {
        match joined(message.body()) {
            Some(body) => view.body = body,
            None => _ = view.content_type.get_or_insert_with(|| ENCODED_BODY_TYPE.to_owned()),
        }
    }
    view
}

/// Converts one validated value.
pub(crate) fn read_field(item: EncodedValue<'_>) -> HeaderValue {
    FieldConverter { values_left: MAX_VALUES }.convert(item).unwrap_or(HeaderValue::Null)
}

/// The bytes that the body sections hold, unless they hold structured values.
fn joined(sections: &[u8]) -> Option<Bytes> {
    let mut body = Vec::new();
    for section in body_sections(sections) {
        let (kind, value, _) = section.ok()?;
        match value.typed().ok()? {
            _ if kind == FOOTER => {}
            DecodedValue::Binary(bytes) => body.extend_from_slice(bytes),
            DecodedValue::Text(text) => body.extend_from_slice(text.as_bytes()),
            DecodedValue::Null => {}
            _ => return None,
        }
    }
    Some(body.into())
}

struct FieldConverter {
    values_left: usize,
}

impl FieldConverter {
    /// A UUID says what it is, so that it is one again when a responder hands it back.
    fn convert_id(&mut self, item: EncodedValue<'_>) -> Option<HeaderValue> {
        match item.typed() {
            Ok(DecodedValue::Null) => None,
            Ok(DecodedValue::Uuid(uuid)) => Some(HeaderValue::Text(Uuid::from_u128(uuid).urn().to_string())),
            _ => self.convert(item),
        }
    }

    /// None once [`MAX_VALUES`] have been converted. Validation has bounded the depth.
    fn convert(&mut self, item: EncodedValue<'_>) -> Option<HeaderValue> {
        self.values_left = self.values_left.checked_sub(1)?;
        Some(match item.typed().unwrap_or(DecodedValue::Null) {
            DecodedValue::Null => HeaderValue::Null,
            DecodedValue::Bool(flag) => HeaderValue::Bool(flag),
            DecodedValue::Unsigned(number) => {
                number.try_into().map_or_else(|_| HeaderValue::Text(number.to_string()), HeaderValue::Integer)
            }
            DecodedValue::Timestamp(ms @ 0..) => HeaderValue::Timestamp(UnixTime::from_ms(ms as u64)),
            DecodedValue::Signed(number) | DecodedValue::Timestamp(number) => HeaderValue::Integer(number),
            DecodedValue::Float(number) => HeaderValue::Float(number),
            DecodedValue::Char(char) => HeaderValue::Text(char.to_string()),
            DecodedValue::Uuid(uuid) => HeaderValue::Text(Uuid::from_u128(uuid).to_string()),
            DecodedValue::Decimal(bytes) | DecodedValue::Binary(bytes) => HeaderValue::Binary(bytes.to_vec()),
            DecodedValue::Text(text) => HeaderValue::Text(text.to_owned()),
            DecodedValue::List(items) | DecodedValue::Array(items) => {
                HeaderValue::List(items.flatten().map_while(|item| self.convert(item)).collect())
            }
            DecodedValue::Map(items) => {
                let entries = items.entries().map_while(|(key, value)| self.convert(key).zip(self.convert(value)));
                HeaderValue::Map(
                    entries.filter_map(|(key, value)| Some((key.to_text()?.into_owned(), value))).collect(),
                )
            }
            DecodedValue::Described(value) => self.convert(value)?,
        })
    }
}
