//! The packets that a server sends.

use bytes::BufMut;

use super::properties::{self, PropertyValue, REASON_STRING};
use super::wire::{put_binary, put_varint, varint_len};
use super::{MAX_PACKET_BYTES, PacketId, PacketKind, ProtocolError, Publish, Qos, ReasonCode, Version};

/// Writes packets in the form that one client asked for.
#[derive(Clone, Copy, Debug)]
pub struct PacketEncoder {
    pub version: Version,
    pub max_packet_bytes: usize,
    /// Request Problem Information: whether acknowledgements may have reason strings and user properties.
    pub explains: bool,
}

impl PacketEncoder {
    pub fn new(version: Version) -> Self {
        Self { version, max_packet_bytes: MAX_PACKET_BYTES, explains: true }
    }

    pub(crate) fn is_v5(self) -> bool {
        self.version == Version::V5
    }

    /// Whether the client accepts a CONNACK with these properties.
    pub(crate) fn fits_connack(self, properties: &[u8]) -> bool {
        self.fits_body(2 + self.properties_len(properties))
    }

    /// MQTT 3.1 has no Session Present flag.
    pub(crate) fn accept(self, buffer: &mut Vec<u8>, session_present: bool, properties: &[u8]) {
        let flags = u8::from(session_present && self.version != Version::V31);
        self.packet(buffer, PacketKind::ConnAck, &[flags, 0], properties, &[]);
    }

    /// A CONNACK that refuses, unless the version has no code for the fault.
    pub(crate) fn refuse(self, buffer: &mut Vec<u8>, fault: ProtocolError) {
        let code = match fault.reason {
            reason if self.is_v5() => reason.0,
            ReasonCode::UNSUPPORTED_VERSION => 1,
            ReasonCode::CLIENT_ID_INVALID => 2,
            ReasonCode::QUOTA_EXCEEDED | ReasonCode::SERVER_UNAVAILABLE => 3,
            ReasonCode::BAD_CREDENTIALS => 4,
            ReasonCode::NOT_AUTHORIZED => 5,
            _ => return,
        };
        self.explained(buffer, PacketKind::ConnAck, &[0, code], Some(fault.detail));
    }

    /// MQTT 3 has no DISCONNECT from the server.
    pub(crate) fn disconnect(self, buffer: &mut Vec<u8>, fault: ProtocolError) {
        if self.is_v5() {
            self.explained(buffer, PacketKind::Disconnect, &[fault.reason.0], Some(fault.detail));
        }
    }

    pub(crate) fn ping_response(self, buffer: &mut Vec<u8>) {
        put_header(buffer, PacketKind::PingResp, 0, 0);
    }

    /// PUBACK, PUBREC, PUBREL or PUBCOMP.
    pub fn ack(self, buffer: &mut Vec<u8>, kind: PacketKind, id: PacketId, reason: ReasonCode, why: Option<&str>) {
        let [high, low] = id.to_be_bytes();
        if reason == ReasonCode::SUCCESS || !self.is_v5() {
            buffer.extend_from_slice(&[(kind as u8) << 4 | kind.flags(), 2, high, low]);
        } else {
            self.explained(buffer, kind, &[high, low, reason.0], why.filter(|_| self.explains));
        }
    }

    /// A successful PUBACK or PUBREC, for a client that takes properties in one.
    pub(crate) fn ack_with(self, buffer: &mut Vec<u8>, kind: PacketKind, id: PacketId, properties: &[u8]) {
        let [high, low] = id.to_be_bytes();
        self.annotated(buffer, kind, &[high, low, ReasonCode::SUCCESS.0], properties, &[]);
    }

    pub(crate) fn suback(self, buffer: &mut Vec<u8>, id: PacketId, reasons: &[ReasonCode], properties: &[u8]) {
        let code = |reason: &ReasonCode| if self.is_v5() { reason.0 } else { reason.0.min(ReasonCode::UNSPECIFIED.0) };
        let codes: Vec<u8> = reasons.iter().map(code).collect();
        let properties = if self.explains { properties } else { &[] };
        self.annotated(buffer, PacketKind::SubAck, &id.to_be_bytes(), properties, &codes);
    }

    pub(crate) fn unsuback(self, buffer: &mut Vec<u8>, id: PacketId, reasons: &[ReasonCode]) {
        let codes: Vec<u8> = reasons.iter().filter(|_| self.is_v5()).map(|reason| reason.0).collect();
        self.packet(buffer, PacketKind::UnsubAck, &id.to_be_bytes(), &[], &codes);
    }

    /// Whether the client accepts a packet of this size.
    pub(crate) fn fits(self, publish: &Publish<'_>) -> bool {
        self.fits_body(self.publish_len(publish))
    }

    /// All of a PUBLISH that [fits](Self::fits) but its payload, which the caller may share and not copy.
    pub fn publish_head(self, buffer: &mut Vec<u8>, publish: &Publish<'_>) {
        let flags = u8::from(publish.dup) << 3 | (publish.qos as u8) << 1 | u8::from(publish.retain);
        put_header(buffer, PacketKind::Publish, flags, self.publish_len(publish));
        put_binary(buffer, publish.topic.as_bytes());
        if publish.qos != Qos::AtMostOnce {
            buffer.put_u16(publish.id);
        }
        self.put_properties(buffer, publish.properties.0);
    }

    fn publish_len(self, publish: &Publish<'_>) -> usize {
        let id_len = if publish.qos == Qos::AtMostOnce { 0 } else { 2 };
        2 + publish.topic.len() + id_len + self.properties_len(publish.properties.0) + publish.payload.len()
    }

    fn explained(self, buffer: &mut Vec<u8>, kind: PacketKind, head: &[u8], why: Option<&str>) {
        let mut properties = Vec::new();
        if let Some(why) = why {
            properties::put(&mut properties, REASON_STRING, PropertyValue::Text(why));
        }
        self.annotated(buffer, kind, head, &properties, &[]);
    }

    /// A packet with properties that are left out if they would make it too large for the client.
    fn annotated(self, buffer: &mut Vec<u8>, kind: PacketKind, head: &[u8], properties: &[u8], tail: &[u8]) {
        let fits = self.fits_body(head.len() + self.properties_len(properties) + tail.len());
        self.packet(buffer, kind, head, if fits { properties } else { &[] }, tail);
    }

    /// One that is too large for the client is discarded, as MQTT requires.
    pub fn packet(self, buffer: &mut Vec<u8>, kind: PacketKind, head: &[u8], properties: &[u8], tail: &[u8]) {
        let body_len = head.len() + self.properties_len(properties) + tail.len();
        if self.fits_body(body_len) {
            put_header(buffer, kind, kind.flags(), body_len);
            buffer.extend_from_slice(head);
            self.put_properties(buffer, properties);
            buffer.extend_from_slice(tail);
        }
    }

    fn fits_body(self, body_len: usize) -> bool {
        1 + varint_len(body_len) + body_len <= self.max_packet_bytes
    }

    fn properties_len(self, properties: &[u8]) -> usize {
        if self.is_v5() { varint_len(properties.len()) + properties.len() } else { 0 }
    }

    fn put_properties(self, buffer: &mut Vec<u8>, properties: &[u8]) {
        if self.is_v5() {
            put_varint(buffer, properties.len());
            buffer.extend_from_slice(properties);
        }
    }
}

pub fn put_header(buffer: &mut Vec<u8>, kind: PacketKind, flags: u8, body_len: usize) {
    buffer.push((kind as u8) << 4 | flags);
    put_varint(buffer, body_len);
}
