//! An AMQP 0.9.1 message outside any channel, for the management API and for an import.

use bytes::Bytes;
use strum::VariantArray;
use weir_gateway::Publisher;
use weir_model::{Content, Delivery, HeaderValue, Limits, PropertyFormat, QuotedText, Time, ViewReaders};

use super::deliver;
use super::message_head::MessageHead;
use crate::convert;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::frame::FrameMax;
use crate::wire::properties::{Properties, Property, StoredProperties};
use crate::wire::{MAX_SHORT_BYTES, method, put_short};

/// A message whose properties have the names of the specification, such as `content_type`.
pub struct BasicMessage {
    pub exchange: String,
    pub routing_key: String,
    pub properties: Vec<(String, HeaderValue)>,
    pub body: Bytes,
}

/// A message that has been checked, and is in the form in which it is stored.
pub struct StoredBasicMessage {
    head: MessageHead,
    body: Bytes,
}

impl BasicMessage {
    /// As a client would get it.
    pub fn of(delivery: &Delivery, readers: &ViewReaders) -> Self {
        let message = delivery.message();
        let (stored, body) = match message.format() {
            PropertyFormat::Amqp091 => (message.properties().to_vec(), message.share(message.body())),
            _ => deliver::converted(delivery, readers, FrameMax::OFFERED),
        };
        let mut sent = Vec::new();
        deliver::put_route(&mut sent, StoredProperties::open(&stored), delivery);
        deliver::put_properties(&mut sent, StoredProperties::open(&stored), delivery, FrameMax::OFFERED);
        let (sent, text) = (StoredProperties::open(&sent), |bytes| String::from_utf8_lossy(bytes).into_owned());
        let all = sent.parse();
        let named = Property::VARIANTS.iter().filter_map(|&property| {
            let value = match (property, all.get(property)?) {
                (Property::Headers, _) => HeaderValue::Map(convert::read_table(all.headers())),
                (Property::DeliveryMode | Property::Priority | Property::Timestamp, bytes) => {
                    HeaderValue::Integer(bytes.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)))
                }
                (_, bytes) => HeaderValue::from_bytes(bytes),
            };
            Some((property.to_string(), value))
        });
        Self { exchange: text(sent.exchange()), routing_key: text(sent.routing_key), properties: named.collect(), body }
    }

    /// `user` is what the `user_id` must be, if it is checked.
    pub fn encode(self, user: Option<&str>, limits: &Limits) -> Result<StoredBasicMessage, Exception> {
        let values = self.properties.iter().filter(|(_, value)| *value != HeaderValue::Null);
        let values = values.map(|(name, value)| encode_property(name, value)).collect::<Result<Vec<_>>>()?;
        let (mut properties, mut encoded) = (Properties::default(), Vec::new());
        values.iter().for_each(|(property, bytes)| properties.set(*property, bytes));
        properties.put(&mut encoded);
        StoredBasicMessage::new([&self.exchange, &self.routing_key], &encoded, self.body, user, limits)
    }
}

fn encode_property(name: &str, value: &HeaderValue) -> Result<(Property, Vec<u8>)> {
    let refuse = |reason| ReplyCode::PreconditionFailed.because(format_args!("{} {reason}", QuotedText::from(name)));
    let property = name.parse().map_err(|_| refuse("is no property of a message"))?;
    let number = value.to_text().and_then(|text| text.parse::<u64>().ok());
    let bytes = match (property, value) {
        (Property::Headers, HeaderValue::Map(entries)) => {
            let mut table = Vec::new();
            convert::put_table(&mut table, entries);
            Some(table)
        }
        (Property::Headers, _) => (*value == HeaderValue::List(Vec::new())).then(Vec::new),
        (Property::DeliveryMode | Property::Priority, _) => number.and_then(|it| Some(vec![it.try_into().ok()?])),
        (Property::Timestamp, _) => number.map(|seconds| seconds.to_be_bytes().into()),
        _ => value.to_bytes().map(Vec::from).filter(|bytes| bytes.len() <= MAX_SHORT_BYTES),
    };
    Ok((property, bytes.ok_or_else(|| refuse("has the wrong type, or is too large"))?))
}

impl StoredBasicMessage {
    /// `route` is the exchange and the routing key. `properties` are as a content header has them, from their flags on.
    pub fn new(
        route: [&str; 2],
        properties: &[u8],
        body: Bytes,
        user: Option<&str>,
        limits: &Limits,
    ) -> Result<Self, Exception> {
        if route.iter().any(|text| text.len() > MAX_SHORT_BYTES) {
            return Err(ReplyCode::PreconditionFailed.because("the exchange or the routing key is over 255 bytes"));
        } else if properties.len() > FrameMax::OFFERED.property_bytes() {
            return Err(ReplyCode::PreconditionFailed.because("the properties do not fit in one frame"));
        }
        let (mut encoded, mut head) = (Vec::new(), MessageHead::default());
        route.iter().for_each(|text| put_short(&mut encoded, text.as_bytes()));
        head.begin(&method::Publish { route: &encoded, mandatory: false, immediate: false });
        head.take_properties(properties, None, || user.map(str::as_bytes), limits)?;
        Ok(Self { head, body })
    }

    /// Adds it to a batch, to be routed as a client's would be.
    pub fn publish(&self, publisher: &mut Publisher<()>, now: Time) {
        self.head.send_alone(&self.body, publisher, now);
    }

    /// For storing it in a queue without routing it. Consumers see its own exchange and routing key.
    pub fn content(&self) -> Content<'_> {
        self.head.content(&self.body)
    }
}
