//! The neutral form through which a message crosses from one protocol to another.
//!
//! Each protocol reads its own [`PropertyFormat`] into a [`MessageView`] and writes a `MessageView` in its own
//! protocol, so none knows another. Neither step can fail: what a protocol cannot express is turned into something it
//! can, or left out. A delivery on the publisher's own protocol does not come here.

mod reply;

use std::borrow::Cow;
use std::time::Duration;

use crate::{Message, PropertyFormat, UnixTime, Value};
use bytes::Bytes;
use data_encoding::HEXUPPER;
pub use reply::ReplyAddress;
use serde::{Deserialize, Serialize};

/// Marks a binary id that is written in hexadecimal, as the JMS mapping of AMQP does.
const BINARY_ID_PREFIX: &str = "ID:AMQP_BINARY:";

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct MessageView {
    pub body: Bytes,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    /// The publisher's own id for the message.
    pub message_id: Option<HeaderValue>,
    pub correlation_id: Option<HeaderValue>,
    /// As AMQP's default exchange takes it: a queue's plain name, a `$queue/` address or a [`ReplyAddress`].
    pub reply_to: Option<String>,
    /// AMQP 0.9.1's `type`, and AMQP 1.0's `subject`.
    pub subject: Option<String>,
    pub priority: Option<u8>,
    pub created_at: Option<UnixTime>,
    pub time_to_live: Option<Duration>,
    /// User properties, headers or application properties, in order. Only MQTT may repeat a name.
    pub headers: Vec<(String, HeaderValue)>,
}

/// A typed value in a header or an id. Bindings store these: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeaderValue {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Binary(Vec<u8>),
    Timestamp(UnixTime),
    List(Vec<HeaderValue>),
    Map(Vec<(String, HeaderValue)>),
}

impl HeaderValue {
    /// Text if the bytes are UTF-8, for protocols that do not tell the two apart.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Binary(bytes.to_vec()), |text| Self::Text(text.to_owned()))
    }

    /// As options and arguments are read.
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(text),
            Self::Binary(bytes) => str::from_utf8(bytes).map_or(Value::Other, Value::Text),
            &Self::Bool(flag) => Value::Bool(flag),
            &Self::Integer(number) => Value::Integer(number),
            &Self::Float(number) => Value::Float(number),
            &Self::Timestamp(time) => Value::Timestamp(time),
            Self::Null | Self::List(_) | Self::Map(_) => Value::Other,
        }
    }

    /// The value as text, for protocols that have no other type. Nested values, null and binary that is not UTF-8 give
    /// None.
    pub fn to_text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Text(text) => text.into(),
            Self::Binary(bytes) => str::from_utf8(bytes).ok()?.into(),
            Self::Bool(flag) => flag.to_string().into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Float(number) => number.to_string().into(),
            Self::Timestamp(time) => time.as_ms().to_string().into(),
            Self::Null | Self::List(_) | Self::Map(_) => return None,
        })
    }

    /// An id as text. Binary is written in hexadecimal, so that it is intact when a responder sends it back.
    pub fn to_id_text(&self) -> Option<Cow<'_, str>> {
        self.to_text().or_else(|| Some([BINARY_ID_PREFIX, &HEXUPPER.encode(&self.to_bytes()?)].concat().into()))
    }

    /// Undoes [`to_id_text`](Self::to_id_text), and leaves alone any id that it could not have written.
    pub fn from_id_bytes(bytes: &[u8]) -> Self {
        let spelled = bytes.strip_prefix(BINARY_ID_PREFIX.as_bytes()).and_then(|hex| HEXUPPER.decode(hex).ok());
        spelled.filter(|id| str::from_utf8(id).is_err()).map_or_else(|| Self::from_bytes(bytes), Self::Binary)
    }

    /// The value as bytes. Nested values and null give None.
    pub fn to_bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Binary(bytes) => Some(bytes.into()),
            Self::Text(text) => Some(text.as_bytes().into()),
            other => other.to_text().map(|text| text.into_owned().into_bytes().into()),
        }
    }
}

/// A protocol's way of reading messages in its own format.
pub type ViewReader = fn(&Message) -> MessageView;

/// Every protocol's [`ViewReader`]. The broker gathers them and hands them to each protocol.
#[derive(Clone, Debug, Default)]
pub struct ViewReaders(Vec<(PropertyFormat, ViewReader)>);

impl ViewReaders {
    pub fn with(mut self, format: PropertyFormat, reader: ViewReader) -> Self {
        self.0.push((format, reader));
        self
    }

    /// A message in a format that has no reader is just its body.
    pub fn view(&self, message: &Message) -> MessageView {
        let mut view = match self.0.iter().find(|(format, _)| *format == message.format()) {
            Some((_, read)) => read(message),
            None => MessageView { body: message.share(message.body()), ..MessageView::default() },
        };
        view.time_to_live.take_if(|_| message.is_dead_letter());
        view
    }
}
