//! The fixed header, and the packets that a client sends after CONNECT.

use weir_gateway::{RetainHandling, split_share};
use weir_model::Filter;

use super::properties::{AllowedProperties, SUBSCRIPTION_ID, TOPIC_ALIAS};
use super::wire::{self, Reader};
use super::{PacketId, Properties, ProtocolError, Qos, ReasonCode, Version};

const DUP: u8 = 0b1000;
const RETAIN: u8 = 0b0001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Connect = 1,
    ConnAck,
    Publish,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    PingReq,
    PingResp,
    Disconnect,
    Auth,
}

impl PacketKind {
    fn from_first_byte(byte: u8) -> Option<Self> {
        use PacketKind::*;
        #[rustfmt::skip]
        const ALL: [PacketKind; 15] = [
            Connect, ConnAck, Publish, PubAck, PubRec, PubRel, PubComp, Subscribe, SubAck, Unsubscribe, UnsubAck,
            PingReq, PingResp, Disconnect, Auth,
        ];
        ALL.get(usize::from(byte >> 4).checked_sub(1)?).copied()
    }

    /// The flags that every packet of this kind has. PUBLISH adds its own.
    pub(super) fn flags(self) -> u8 {
        if matches!(self, Self::PubRel | Self::Subscribe | Self::Unsubscribe) { 0b0010 } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedHeader {
    pub kind: PacketKind,
    pub(super) flags: u8,
    pub(super) header_len: usize,
    /// The whole packet's, this header included.
    pub packet_len: usize,
}

impl FixedHeader {
    /// The header at the start of `input`, once all of it is there.
    pub fn peek(input: &[u8]) -> Result<Option<Self>, ProtocolError> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        let kind = PacketKind::from_first_byte(first).ok_or(ProtocolError::malformed("the packet type is 0"))?;
        let header =
            |(len, width)| Self { kind, flags: first & 0xF, header_len: 1 + width, packet_len: 1 + width + len };
        Ok(wire::varint(rest)?.map(header))
    }

    /// What follows this header in `input`, once all of it is there.
    pub fn body(self, input: &[u8]) -> Option<&[u8]> {
        input.get(self.header_len..self.packet_len)
    }

    pub(crate) fn check_flags(self, version: Version) -> Result<(), ProtocolError> {
        // MQTT 3.1 calls these bits unused, and not reserved.
        ProtocolError::malformed("the fixed header's reserved flags are wrong")
            .unless(self.kind == PacketKind::Publish || version == Version::V31 || self.flags == self.kind.flags())
    }
}

/// All of `input` but a last packet that is unfinished.
pub(crate) fn whole_packets(input: &[u8]) -> &[u8] {
    let mut end = 0;
    loop {
        match FixedHeader::peek(&input[end..]) {
            Ok(Some(header)) if end + header.packet_len <= input.len() => end += header.packet_len,
            Ok(_) => return &input[..end],
            Err(_) => return input,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    /// A PUBACK, PUBREC or PUBCOMP, which all answer a delivery.
    Ack(PacketKind, Ack<'a>),
    PubRel(Ack<'a>),
    Subscribe(Subscribe<'a>),
    Unsubscribe(Unsubscribe<'a>),
    PingReq,
    Disconnect(ReasonCode, Properties<'a>),
    Auth(ReasonCode, Properties<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    pub topic: &'a str,
    pub qos: Qos,
    /// Zero at QoS 0, which has none.
    pub id: PacketId,
    pub dup: bool,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    pub id: PacketId,
    pub reason: ReasonCode,
    pub properties: Properties<'a>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub id: PacketId,
    pub properties: Properties<'a>,
    pub requests: Vec<TopicFilterRequest<'a>>,
}

/// One filter in a SUBSCRIBE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicFilterRequest<'a> {
    /// As the client wrote it.
    pub filter: &'a str,
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub id: PacketId,
    pub filters: Vec<&'a str>,
}

impl<'a> Packet<'a> {
    pub fn decode(header: FixedHeader, body: &'a [u8], version: Version) -> Result<Self, ProtocolError> {
        header.check_flags(version)?;
        let mut body = Reader(body);
        let reader = &mut body;
        let packet = match header.kind {
            PacketKind::Publish => return publish(body, header.flags, version).map(Self::Publish),
            PacketKind::PubAck | PacketKind::PubRec => Self::Ack(header.kind, ack(reader, version, PUBLISH_REASONS)?),
            PacketKind::PubComp => Self::Ack(header.kind, ack(reader, version, RELEASE_REASONS)?),
            PacketKind::PubRel => Self::PubRel(ack(reader, version, RELEASE_REASONS)?),
            PacketKind::Subscribe => Self::Subscribe(subscribe(reader, version)?),
            PacketKind::Unsubscribe => Self::Unsubscribe(unsubscribe(reader, version)?),
            PacketKind::PingReq => Self::PingReq,
            PacketKind::Disconnect => {
                let (reason, properties) = outcome(reader, version, DISCONNECT_REASONS, AllowedProperties::DISCONNECT)?;
                Self::Disconnect(reason, properties)
            }
            PacketKind::Auth => {
                ProtocolError::malformed("MQTT 3 has no AUTH").unless(version == Version::V5)?;
                let (reason, properties) = outcome(reader, version, AUTH_REASONS, AllowedProperties::AUTH)?;
                Self::Auth(reason, properties)
            }
            PacketKind::Connect => return Err(ProtocolError::protocol("a second CONNECT")),
            PacketKind::ConnAck | PacketKind::SubAck | PacketKind::UnsubAck | PacketKind::PingResp => {
                return Err(ProtocolError::protocol("only a server sends this packet"));
            }
        };
        body.finish().map(|()| packet)
    }
}

const PUBLISH_REASONS: &[u8] = &[0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99];
const RELEASE_REASONS: &[u8] = &[0x00, 0x92];
const AUTH_REASONS: &[u8] = &[0x00, 0x18, 0x19];
const DISCONNECT_REASONS: &[u8] = &[
    0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x87, 0x89, 0x8B, 0x8D, 0x8E, 0x8F, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98,
    0x99, 0x9A, 0x9B, 0x9C, 0x9D, 0x9E, 0x9F, 0xA0, 0xA1, 0xA2,
];

fn publish(mut reader: Reader<'_>, flags: u8, version: Version) -> Result<Publish<'_>, ProtocolError> {
    let qos = wire::qos(flags >> 1).ok_or(ProtocolError::malformed("the QoS is 3"))?;
    ProtocolError::malformed("DUP is set at QoS 0").when(qos == Qos::AtMostOnce && flags & DUP != 0)?;
    let topic = reader.text()?;
    let id = if qos == Qos::AtMostOnce { 0 } else { reader.packet_id()? };
    let properties = Properties::read(&mut reader, version, AllowedProperties::PUBLISH)?;
    ProtocolError::protocol("the topic is empty").when(topic.is_empty() && !properties.has(TOPIC_ALIAS))?;
    ProtocolError::protocol("a client's PUBLISH has a subscription identifier")
        .when(properties.has(SUBSCRIPTION_ID))?;
    Ok(Publish { topic, qos, id, dup: flags & DUP != 0, retain: flags & RETAIN != 0, properties, payload: reader.0 })
}

fn ack<'a>(reader: &mut Reader<'a>, version: Version, reasons: &[u8]) -> Result<Ack<'a>, ProtocolError> {
    let id = reader.packet_id()?;
    let (reason, properties) = outcome(reader, version, reasons, AllowedProperties::ACK)?;
    Ok(Ack { id, reason, properties })
}

/// A reason code and properties at the end of a packet, which may stop before either.
fn outcome<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    reasons: &[u8],
    allowed: AllowedProperties,
) -> Result<(ReasonCode, Properties<'a>), ProtocolError> {
    if version != Version::V5 || reader.is_empty() {
        return Ok((ReasonCode::SUCCESS, Properties::default()));
    }
    let code = reader.u8()?;
    ProtocolError::malformed("the reason code does not belong in this packet").unless(reasons.contains(&code))?;
    let properties =
        if reader.is_empty() { Properties::default() } else { Properties::read(reader, version, allowed)? };
    Ok((ReasonCode(code), properties))
}

fn subscribe<'a>(reader: &mut Reader<'a>, version: Version) -> Result<Subscribe<'a>, ProtocolError> {
    Ok(Subscribe {
        id: reader.packet_id()?,
        properties: Properties::read(reader, version, AllowedProperties::SUBSCRIBE)?,
        requests: one_or_more(reader, |reader| request(reader, version))?,
    })
}

fn unsubscribe<'a>(reader: &mut Reader<'a>, version: Version) -> Result<Unsubscribe<'a>, ProtocolError> {
    let id = reader.packet_id()?;
    Properties::read(reader, version, AllowedProperties::UNSUBSCRIBE)?;
    Ok(Unsubscribe { id, filters: one_or_more(reader, filter)? })
}

fn one_or_more<'a, T>(
    reader: &mut Reader<'a>,
    read: impl Fn(&mut Reader<'a>) -> Result<T, ProtocolError>,
) -> Result<Vec<T>, ProtocolError> {
    ProtocolError::protocol("the packet has no topic filter").when(reader.is_empty())?;
    std::iter::from_fn(|| (!reader.is_empty()).then(|| read(reader))).collect()
}

fn filter<'a>(reader: &mut Reader<'a>) -> Result<&'a str, ProtocolError> {
    let filter = reader.text()?;
    Filter::check(filter).map(|()| filter).map_err(ProtocolError::malformed)
}

fn request<'a>(reader: &mut Reader<'a>, version: Version) -> Result<TopicFilterRequest<'a>, ProtocolError> {
    let (filter, options) = (filter(reader)?, reader.u8()?);
    let options = if version == Version::V31 { options & 0b11 } else { options };
    let reserved = if version == Version::V5 { 0b1100_0000 } else { 0b1111_1100 };
    ProtocolError::malformed("reserved subscription options are set").when(options & reserved != 0)?;
    let retain_handling = match options >> 4 {
        0 => RetainHandling::Always,
        1 => RetainHandling::IfNew,
        2 => RetainHandling::Never,
        _ => return Err(ProtocolError::protocol("Retain Handling is 3")),
    };
    let qos = wire::qos(options).ok_or(ProtocolError::protocol("the subscription's QoS is 3"))?;
    let no_local = options & 0b0100 != 0;
    let (share, address) = split_share(filter);
    ProtocolError::malformed("a shared subscription is not $share/<name>/<filter>")
        .when(share.is_some_and(|name| !wire::is_topic_name(name) || address.is_empty()))?;
    ProtocolError::protocol("a shared subscription has No Local").when(no_local && share.is_some())?;
    Ok(TopicFilterRequest { filter, qos, no_local, retain_as_published: options & 0b1000 != 0, retain_handling })
}
