//! The packets that another broker sends to a bridge. Any reason code is taken, since brokers use them freely.

use super::properties::{AllowedProperties, TOPIC_ALIAS};
use super::wire::{self, Reader};
use super::{
    Ack, FixedHeader, Packet, PacketId, PacketKind, Properties, ProtocolError, Publish, Qos, ReasonCode, Version,
};

#[derive(Debug, PartialEq, Eq)]
pub enum ServerPacket<'a> {
    /// An MQTT 3 broker's code is its own, which is below 0x80.
    ConnAck {
        session_present: bool,
        reason: ReasonCode,
        properties: Properties<'a>,
    },
    Publish(Publish<'a>),
    /// A PUBACK, PUBREC, PUBREL or PUBCOMP, or the SUBACK or UNSUBACK for one filter.
    Ack(PacketKind, Ack<'a>),
    PingResp,
    Disconnect(ReasonCode, Properties<'a>),
}

impl<'a> ServerPacket<'a> {
    pub fn decode(header: FixedHeader, body: &'a [u8], version: Version) -> Result<Self, ProtocolError> {
        let reader = &mut Reader(body);
        let reason = |reader: &mut Reader<'_>| ReasonCode(reader.u8().unwrap_or(0));
        let properties = |reader: &mut Reader<'a>| match reader.is_empty() {
            true => Ok(Properties::default()),
            false => Properties::read(reader, version, AllowedProperties::ANY),
        };
        Ok(match header.kind {
            PacketKind::ConnAck => {
                let (flags, reason) = (reader.u8()?, ReasonCode(reader.u8()?));
                Self::ConnAck { session_present: flags & 1 != 0, reason, properties: properties(reader)? }
            }
            PacketKind::Publish => match Packet::decode(header, body, version)? {
                Packet::Publish(publish) if !publish.properties.has(TOPIC_ALIAS) => Self::Publish(publish),
                _ => return Err(ProtocolError::protocol("a bridge takes no topic alias")),
            },
            PacketKind::PubAck | PacketKind::PubRec | PacketKind::PubRel | PacketKind::PubComp => {
                let (id, reason) = (reader.packet_id()?, reason(reader));
                Self::Ack(header.kind, Ack { id, reason, properties: properties(reader)? })
            }
            PacketKind::SubAck | PacketKind::UnsubAck => {
                let (id, properties) = (reader.packet_id()?, properties(reader)?);
                Self::Ack(header.kind, Ack { id, reason: reason(reader), properties })
            }
            PacketKind::PingResp => Self::PingResp,
            PacketKind::Disconnect => Self::Disconnect(reason(reader), properties(reader)?),
            _ => return Err(ProtocolError::protocol("a broker does not send this packet to a bridge")),
        })
    }
}

impl FixedHeader {
    /// The QoS and id of the PUBLISH at the start of `input`, for one that cannot be decoded or is too large to be read
    /// whole. None until they are there.
    pub(crate) fn publish_id(self, input: &[u8]) -> Result<Option<(Qos, PacketId)>, ProtocolError> {
        let qos = wire::qos(self.flags >> 1).ok_or(ProtocolError::malformed("the QoS is 3"))?;
        let mut reader = Reader(&input[self.header_len..input.len().min(self.packet_len)]);
        let id = reader.binary().and_then(|_topic| if qos == Qos::AtMostOnce { Ok(0) } else { reader.u16() });
        match id {
            Err(_) if input.len() < self.packet_len => Ok(None),
            id => id.map(|id| Some((qos, id))),
        }
    }
}
