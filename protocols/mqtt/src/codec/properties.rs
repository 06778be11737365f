//! MQTT 5 properties, checked once and then read from the bytes that they came in.

use std::iter;

use bytes::BufMut;
use weir_model::Value;

use super::wire::{Reader, is_topic_name, legal_text, put_binary};
use super::{ProtocolError, Version};

pub(crate) const PAYLOAD_FORMAT: u8 = 0x01;
pub(crate) const MESSAGE_EXPIRY: u8 = 0x02;
pub(crate) const CONTENT_TYPE: u8 = 0x03;
pub(crate) const RESPONSE_TOPIC: u8 = 0x08;
pub(crate) const CORRELATION_DATA: u8 = 0x09;
pub(crate) const SUBSCRIPTION_ID: u8 = 0x0B;
pub(crate) const SESSION_EXPIRY: u8 = 0x11;
pub(crate) const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub(crate) const SERVER_KEEP_ALIVE: u8 = 0x13;
pub(crate) const AUTHENTICATION_METHOD: u8 = 0x15;
pub(crate) const AUTHENTICATION_DATA: u8 = 0x16;
pub(crate) const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub(crate) const WILL_DELAY: u8 = 0x18;
pub(crate) const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
const RESPONSE_INFORMATION: u8 = 0x1A;
pub(crate) const SERVER_REFERENCE: u8 = 0x1C;
pub const REASON_STRING: u8 = 0x1F;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub(crate) const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub(crate) const TOPIC_ALIAS: u8 = 0x23;
pub const USER_PROPERTY: u8 = 0x26;
pub(crate) const MAXIMUM_PACKET_SIZE: u8 = 0x27;
pub(crate) const MAXIMUM_QOS: u8 = 0x24;
pub(crate) const RETAIN_AVAILABLE: u8 = 0x25;
/// Maximum QoS, and whether it has retained messages, wildcards, subscription identifiers and shared subscriptions.
const SERVER_CAPABILITIES: [u8; 5] = [MAXIMUM_QOS, RETAIN_AVAILABLE, 0x28, 0x29, 0x2A];

/// The properties that may appear in some place. User properties may appear in all.
#[derive(Clone, Copy)]
pub(super) struct AllowedProperties(u64);

impl AllowedProperties {
    const MESSAGE: Self =
        Self::UNSUBSCRIBE.and(&[PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA]);
    pub(super) const UNSUBSCRIBE: Self = Self(1 << USER_PROPERTY);
    pub(super) const SUBSCRIBE: Self = Self::UNSUBSCRIBE.and(&[SUBSCRIPTION_ID]);
    pub(super) const PUBLISH: Self = Self::MESSAGE.and(&[TOPIC_ALIAS, SUBSCRIPTION_ID]);
    pub(super) const WILL: Self = Self::MESSAGE.and(&[WILL_DELAY]);
    pub(super) const ACK: Self = Self::UNSUBSCRIBE.and(&[REASON_STRING]);
    pub(super) const DISCONNECT: Self = Self::ACK.and(&[SESSION_EXPIRY, SERVER_REFERENCE]);
    pub(super) const AUTH: Self = Self::ACK.and(&[AUTHENTICATION_METHOD, AUTHENTICATION_DATA]);
    pub(super) const CONNECT: Self = Self::UNSUBSCRIBE
        .and(&[SESSION_EXPIRY, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE, TOPIC_ALIAS_MAXIMUM])
        .and(&[REQUEST_PROBLEM_INFORMATION, REQUEST_RESPONSE_INFORMATION, AUTHENTICATION_METHOD, AUTHENTICATION_DATA]);

    pub(super) const ANY: Self = Self(u64::MAX);

    const fn and(self, ids: &[u8]) -> Self {
        match ids {
            [] => self,
            [id, rest @ ..] => Self(self.0 | 1 << *id).and(rest),
        }
    }
}

/// A property's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyValue<'a> {
    Byte(u8),
    Short(u16),
    Long(u32),
    Varint(usize),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// A valid list of properties, without the length that precedes it in a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// Reads a length and that many bytes of properties. MQTT 3 has neither.
    pub(super) fn read(
        packet: &mut Reader<'a>,
        version: Version,
        allowed: AllowedProperties,
    ) -> Result<Self, ProtocolError> {
        if version != Version::V5 {
            return Ok(Self::default());
        }
        let len = packet.varint()?;
        let bytes = packet.take(len)?;
        let (mut reader, mut seen) = (Reader(bytes), 0u64);
        while !reader.is_empty() {
            let (id, datum) = read_one(&mut reader)?;
            ProtocolError::malformed("a property does not belong in this packet").when(allowed.0 & 1 << id == 0)?;
            ProtocolError::protocol("a property is repeated").when(seen & 1 << id != 0 && id != USER_PROPERTY)?;
            check_value(id, datum)?;
            seen |= 1 << id;
        }
        Ok(Self(bytes))
    }

    pub fn iter(self) -> impl Iterator<Item = (u8, PropertyValue<'a>)> {
        let mut reader = Reader(self.0);
        iter::from_fn(move || if reader.is_empty() { None } else { read_one(&mut reader).ok() })
    }

    pub(crate) fn get(self, wanted: u8) -> Option<PropertyValue<'a>> {
        self.iter().find_map(|(id, datum)| (id == wanted).then_some(datum))
    }

    pub(crate) fn has(self, id: u8) -> bool {
        self.get(id).is_some()
    }

    pub fn number(self, id: u8) -> Option<usize> {
        match self.get(id)? {
            PropertyValue::Byte(number) => Some(number.into()),
            PropertyValue::Short(number) => Some(number.into()),
            PropertyValue::Long(number) => Some(number as usize),
            PropertyValue::Varint(number) => Some(number),
            _ => None,
        }
    }

    pub fn text(self, id: u8) -> Option<&'a str> {
        if let PropertyValue::Text(text) = self.get(id)? { Some(text) } else { None }
    }

    /// A copy without the property `id`.
    pub(crate) fn without(self, id: u8) -> Vec<u8> {
        self.filtered(|found, _| found != id)
    }

    /// A copy with only the properties that are to `stay`.
    pub(crate) fn filtered(self, stay: impl Fn(u8, PropertyValue<'_>) -> bool) -> Vec<u8> {
        let (mut reader, mut kept) = (Reader(self.0), Vec::with_capacity(self.0.len()));
        while let (before, Ok((id, datum))) = (reader.0, read_one(&mut reader)) {
            if stay(id, datum) {
                kept.extend_from_slice(&before[..before.len() - reader.0.len()]);
            }
        }
        kept
    }

    /// The values of the user properties with this name.
    pub(crate) fn named(self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.iter().filter_map(move |(_, datum)| match datum {
            PropertyValue::Pair(name, value) if name == wanted => Some(value),
            _ => None,
        })
    }

    /// The user properties, as the core takes them.
    pub fn user(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.iter().filter_map(|(_, datum)| match datum {
            PropertyValue::Pair(name, value) => Some((name, Value::Text(value))),
            _ => None,
        })
    }
}

fn read_one<'a>(reader: &mut Reader<'a>) -> Result<(u8, PropertyValue<'a>), ProtocolError> {
    let id = reader.u8()?;
    let datum = match id {
        USER_PROPERTY => PropertyValue::Pair(reader.text()?, reader.prose()?),
        PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION => {
            PropertyValue::Byte(reader.u8()?)
        }
        RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS | SERVER_KEEP_ALIVE => PropertyValue::Short(reader.u16()?),
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => PropertyValue::Long(reader.u32()?),
        SUBSCRIPTION_ID => PropertyValue::Varint(reader.varint()?),
        CORRELATION_DATA | AUTHENTICATION_DATA => PropertyValue::Binary(reader.binary()?),
        CONTENT_TYPE | RESPONSE_TOPIC | AUTHENTICATION_METHOD | SERVER_REFERENCE => PropertyValue::Text(reader.text()?),
        REASON_STRING => PropertyValue::Text(reader.prose()?),
        ASSIGNED_CLIENT_ID | RESPONSE_INFORMATION => PropertyValue::Text(reader.text()?),
        _ if SERVER_CAPABILITIES.contains(&id) => PropertyValue::Byte(reader.u8()?),
        _ => return Err(ProtocolError::malformed("a property is unknown")),
    };
    Ok((id, datum))
}

fn check_value(id: u8, datum: PropertyValue<'_>) -> Result<(), ProtocolError> {
    Err(ProtocolError::protocol(match (id, datum) {
        (_, PropertyValue::Byte(2..)) => "a flag property is neither 0 nor 1",
        (RECEIVE_MAXIMUM, PropertyValue::Short(0)) => "Receive Maximum is 0",
        (MAXIMUM_PACKET_SIZE, PropertyValue::Long(0)) => "Maximum Packet Size is 0",
        (SUBSCRIPTION_ID, PropertyValue::Varint(0)) => "the subscription identifier is 0",
        (RESPONSE_TOPIC, PropertyValue::Text(topic)) if !is_topic_name(topic) => {
            "the response topic is not a topic name"
        }
        _ => return Ok(()),
    }))
}

/// Appends one property. Text is made legal; binary data must fit its field.
pub fn put(buffer: &mut Vec<u8>, id: u8, datum: PropertyValue<'_>) {
    buffer.push(id);
    match datum {
        PropertyValue::Byte(number) => buffer.push(number),
        PropertyValue::Short(number) => buffer.put_u16(number),
        PropertyValue::Long(number) => buffer.put_u32(number),
        PropertyValue::Varint(number) => super::wire::put_varint(buffer, number),
        PropertyValue::Binary(bytes) => put_binary(buffer, bytes),
        PropertyValue::Text(text) => put_binary(buffer, legal_text(text).as_bytes()),
        PropertyValue::Pair(name, value) => {
            put_binary(buffer, legal_text(name).as_bytes());
            put_binary(buffer, legal_text(value).as_bytes());
        }
    }
}
