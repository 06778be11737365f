//! A message's properties and payload: as they are stored, and as they cross to and from other protocols.

use std::time::Duration;

use bytes::Bytes;
use weir_gateway::Output;
use weir_model::{
    Content, HeaderValue, Message, MessageView, ORIGINAL_PREFIX, PropertyFormat, ReplyAddress, ViewReaders,
};

use crate::codec::properties::{
    self, CONTENT_TYPE, CORRELATION_DATA, MESSAGE_EXPIRY, PropertyValue, RESPONSE_TOPIC, SUBSCRIPTION_ID, USER_PROPERTY,
};
use crate::codec::{MAX_FIELD_BYTES, Properties, Publish, is_legal, is_legal_topic_name};

/// Another protocol's headers stop being converted once they take this much, since text can be far longer.
pub(crate) const MAX_CONVERTED_BYTES: usize = 1 << 20;

/// The stored form, which is a disk format: the properties are a PUBLISH packet's, as MQTT 5 encodes them, without the
/// length before them. They never have a topic alias or a subscription identifier. MQTT 3 stores none.
pub(crate) fn content_of<'a>(publish: &Publish<'a>) -> Content<'a> {
    let mut content = Content::new(PropertyFormat::Mqtt, publish.properties.0, publish.payload);
    content.time_to_live = time_to_live(publish.properties);
    content
}

/// An interval of 0 is no expiry, as in Mosquitto.
fn time_to_live(properties: Properties<'_>) -> Option<Duration> {
    properties.number(MESSAGE_EXPIRY).filter(|&secs| secs > 0).map(|secs| Duration::from_secs(secs as u64))
}

fn expiry_interval(time_left: Duration) -> PropertyValue<'static> {
    PropertyValue::Long(time_left.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX))
}

/// How a message's properties change on their way to one subscriber.
#[derive(Clone, Copy)]
pub(crate) struct PropertyEdits<'a> {
    pub subscription_ids: &'a [u32],
    /// It takes the place of the publisher's expiry interval. A dead letter has none.
    pub time_left: Option<Duration>,
}

impl PropertyEdits<'_> {
    /// Appends `original` as it is to be sent, with a prefix on each user property whose name `is_reserved`.
    pub(crate) fn apply(self, buffer: &mut Vec<u8>, original: Properties<'_>, is_reserved: impl Fn(&str) -> bool) {
        let stays = |(id, datum)| match datum {
            PropertyValue::Pair(name, value) => !is_reserved(name) && is_legal(value),
            _ => id != MESSAGE_EXPIRY,
        };
        if original.iter().all(stays) {
            buffer.extend_from_slice(original.0);
        } else {
            for (id, datum) in original.iter().filter(|(id, _)| *id != MESSAGE_EXPIRY) {
                match datum {
                    PropertyValue::Pair(name, value) if is_reserved(name) => {
                        properties::put(buffer, id, PropertyValue::Pair(&[ORIGINAL_PREFIX, name].concat(), value));
                    }
                    _ => properties::put(buffer, id, datum),
                }
            }
        }
        if let Some(time_left) = self.time_left {
            properties::put(buffer, MESSAGE_EXPIRY, expiry_interval(time_left));
        }
        for &id in self.subscription_ids {
            properties::put(buffer, SUBSCRIPTION_ID, PropertyValue::Varint(id as usize));
        }
    }
}

/// Reads a message that was published over MQTT.
pub fn read_view(message: &Message) -> MessageView {
    let mut view = MessageView::default();
    view.body = message.share(message.body());
    view.time_to_live = time_to_live(Properties(message.properties()));
    for property in Properties(message.properties()).iter() {
        match property {
            (CONTENT_TYPE, PropertyValue::Text(text)) => view.content_type = Some(text.to_owned()),
            (RESPONSE_TOPIC, PropertyValue::Text(topic)) => view.reply_to = Some(ReplyAddress::address_of_topic(topic)),
            (CORRELATION_DATA, PropertyValue::Binary(bytes)) => {
                view.correlation_id = Some(HeaderValue::from_bytes(bytes))
            }
            (_, PropertyValue::Pair(name, value)) => {
                view.headers.push((name.to_owned(), HeaderValue::Text(value.to_owned())))
            }
            _ => {}
        }
    }
    view
}

/// Any message, in MQTT's terms.
pub(crate) enum OutgoingContent<'a> {
    Native(&'a Message),
    Converted { properties: Vec<u8>, payload: Bytes },
}

impl<'a> OutgoingContent<'a> {
    pub(crate) fn new(message: &'a Message, readers: &ViewReaders) -> Self {
        if message.format() == PropertyFormat::Mqtt {
            return Self::Native(message);
        }
        let view = readers.view(message);
        Self::Converted { properties: properties_of(&view), payload: view.body }
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        match self {
            Self::Native(message) => Properties(message.properties()),
            Self::Converted { properties, .. } => Properties(properties),
        }
    }

    pub(crate) fn payload(&self) -> &[u8] {
        match self {
            Self::Native(message) => message.body(),
            Self::Converted { payload, .. } => payload,
        }
    }

    pub(crate) fn put_payload(&self, out: &mut Output) {
        match self {
            Self::Native(message) => out.put_body(message.body(), |part| message.share(part)),
            Self::Converted { payload, .. } => out.put_body(payload, |_| payload.clone()),
        }
    }
}

fn properties_of(view: &MessageView) -> Vec<u8> {
    let mut buffer = Vec::new();
    let mut put = |id, datum: PropertyValue<'_>| {
        if buffer.len() < MAX_CONVERTED_BYTES {
            properties::put(&mut buffer, id, datum);
        }
    };
    if let Some(content_type) = &view.content_type {
        put(CONTENT_TYPE, PropertyValue::Text(content_type));
    }
    if let Some(id) =
        view.correlation_id.as_ref().and_then(HeaderValue::to_bytes).filter(|id| id.len() <= MAX_FIELD_BYTES)
    {
        put(CORRELATION_DATA, PropertyValue::Binary(&id));
    }
    match view.reply_to.as_deref().filter(|address| !address.is_empty()).map(ReplyAddress::topic_of_address).as_deref()
    {
        None => {}
        Some(topic) if is_legal_topic_name(topic) => put(RESPONSE_TOPIC, PropertyValue::Text(topic)),
        Some(address) => put(USER_PROPERTY, PropertyValue::Pair("reply-to", address)),
    }
    if let Some(ttl) = view.time_to_live {
        put(MESSAGE_EXPIRY, expiry_interval(ttl));
    }
    for (name, value) in &view.headers {
        if let Some(value) = value.to_text() {
            put(USER_PROPERTY, PropertyValue::Pair(name, &value));
        }
    }
    let without_mqtt_property = [
        ("message-id", view.message_id.as_ref().and_then(HeaderValue::to_id_text).map(Into::into)),
        ("content-encoding", view.content_encoding.clone()),
        ("subject", view.subject.clone()),
        ("priority", view.priority.map(|priority| priority.to_string())),
        ("timestamp", view.created_at.map(|time| time.as_ms().to_string())),
    ];
    for (name, value) in without_mqtt_property {
        if let Some(value) = value.filter(|_| view.headers.iter().all(|header| header.0 != name)) {
            put(USER_PROPERTY, PropertyValue::Pair(name, &value));
        }
    }
    buffer
}

/// Whether a topic is no address of a queue and no reply address.
pub(crate) fn is_ordinary_topic(topic: &str) -> bool {
    !topic.starts_with('$')
        || !(weir_model::is_queue_address(topic) || weir_model::ReplyAddress::parse(topic).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(view: &MessageView) -> MessageView {
        read_view(&Message::new("", Content::new(PropertyFormat::Mqtt, &properties_of(view), &view.body)))
    }

    fn text(name: &str, value: &str) -> (String, HeaderValue) {
        (name.to_owned(), HeaderValue::Text(value.to_owned()))
    }

    #[test]
    fn what_mqtt_can_say_survives_conversion() {
        let mut view = MessageView::default();
        view.body = "body".into();
        view.content_type = Some("text/plain".into());
        view.correlation_id = Some(HeaderValue::Binary(vec![0xFF, 0]));
        view.reply_to = Some("$queue/replies".into());
        view.time_to_live = Some(Duration::from_secs(60));
        view.headers = vec![text("a", "1"), text("a", "2")];
        assert_eq!(converted(&view), view);
    }

    #[test]
    fn what_mqtt_cannot_say_is_changed_or_left_out() {
        let mut view = MessageView::default();
        view.correlation_id = Some(HeaderValue::Binary(vec![0; MAX_FIELD_BYTES + 1]));
        view.reply_to = Some("$queue/replies/#".into());
        view.time_to_live = Some(Duration::from_millis(1500));
        view.headers = vec![
            text("nul\0", "two\nlines"),
            text("long", &"é".repeat(40_000)),
            ("nested".into(), HeaderValue::List(Vec::new())),
            ("number".into(), HeaderValue::Integer(-7)),
        ];
        let mut expected = MessageView::default();
        expected.time_to_live = Some(Duration::from_secs(2));
        expected.headers = vec![
            text("reply-to", "$queue/replies/#"),
            text("nul\u{FFFD}", "two\u{FFFD}lines"),
            text("long", &"é".repeat(32_767)),
            text("number", "-7"),
        ];
        assert_eq!(converted(&view), expected);
    }
}
