//! Methods: their numbers, and the coding of those that come with every message.

use bytes::BufMut;
use weir_model::{LeaveReason, Outcome};

use super::frame::{self, FrameKind};
use super::request::Request;
use super::{Malformed, MethodId, Reader, put_short};
use crate::wire::exception::Exception;

pub const CONNECTION: u16 = 10;
pub(super) const CHANNEL: u16 = 20;
pub(super) const ACCESS: u16 = 30;
pub(super) const EXCHANGE: u16 = 40;
pub const QUEUE: u16 = 50;
pub const BASIC: u16 = 60;
pub const CONFIRM: u16 = 85;
pub(super) const TX: u16 = 90;

pub(crate) const CONNECTION_OPEN: MethodId = (CONNECTION, 40);
pub const CONNECTION_CLOSE: MethodId = (CONNECTION, 50);
pub(crate) const CONNECTION_CLOSE_OK: MethodId = (CONNECTION, 51);
pub(crate) const UPDATE_SECRET: MethodId = (CONNECTION, 70);
pub const CHANNEL_OPEN: MethodId = (CHANNEL, 10);
pub const CHANNEL_CLOSE: MethodId = (CHANNEL, 40);
pub(crate) const CHANNEL_CLOSE_OK: MethodId = (CHANNEL, 41);
pub const CONSUME: MethodId = (BASIC, 20);
pub const PUBLISH: MethodId = (BASIC, 40);
pub const RETURN: MethodId = (BASIC, 50);
pub const DELIVER: MethodId = (BASIC, 60);
pub(crate) const GET: MethodId = (BASIC, 70);
const GET_OK: MethodId = (BASIC, 71);
pub const ACK: MethodId = (BASIC, 80);
const REJECT: MethodId = (BASIC, 90);
pub const NACK: MethodId = (BASIC, 120);

/// What a client sends on an open channel.
#[derive(Debug)]
pub(crate) enum ChannelMethod<'a> {
    Publish(Publish<'a>),
    /// `basic.ack`, `basic.nack` or `basic.reject`.
    Settle(Settle),
    /// Any other, and whether the client asked to go without the reply.
    Request(Request<'a>, bool),
}

#[derive(Debug)]
pub(crate) struct Publish<'a> {
    /// The exchange and the routing key, as encoded.
    pub route: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

#[derive(Debug)]
pub(crate) struct Settle {
    pub tag: u64,
    pub multiple: bool,
    pub outcome: Outcome,
}

/// Why a client is sent a message.
#[derive(Clone, Copy)]
pub(crate) enum DeliveryMethod<'a> {
    Deliver { consumer_tag: &'a str },
    Get { remaining: u64 },
}

pub fn id(payload: &[u8]) -> Result<MethodId, Malformed> {
    let mut reader = Reader(payload);
    Ok((reader.u16()?, reader.u16()?))
}

/// How a client leaves with a `channel.close` or `connection.close`. Reply codes from 300 up report an error.
pub(crate) fn leave_reason(payload: &[u8]) -> LeaveReason {
    let mut reader = Reader(payload);
    let code = reader.u32().and_then(|_id| reader.u16());
    if code.is_ok_and(|code| code < 300) { LeaveReason::Left } else { LeaveReason::Lost }
}

/// Whether the method neither has a reply of its own nor can observe the publishes before it.
pub(crate) fn is_batched(id: MethodId) -> bool {
    matches!(id, PUBLISH | ACK | NACK | REJECT)
}

/// Whether the method can observe the settlements before it, or change where their dead letters go.
pub(crate) fn follows_settlements(id: MethodId) -> bool {
    matches!(id, (QUEUE | EXCHANGE, _) | GET)
}

impl<'a> ChannelMethod<'a> {
    pub(crate) fn parse(payload: &'a [u8]) -> Result<Self, Exception> {
        let mut reader = Reader(payload);
        let method = match (reader.u16()?, reader.u16()?) {
            PUBLISH => Self::Publish(Publish::read(&mut reader)?),
            id @ (ACK | NACK | REJECT) => Self::Settle(Settle::read(id, &mut reader)?),
            id => Request::read(id, &mut reader).map(|(request, no_wait)| Self::Request(request, no_wait))?,
        };
        reader.finish()?;
        Ok(method)
    }
}

impl<'a> Publish<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let _reserved = reader.u16()?;
        let ((_exchange, _routing_key), route) = reader.spanning(|reader| Ok((reader.short()?, reader.short()?)))?;
        let [mandatory, immediate] = reader.bits()?;
        Ok(Self { route, mandatory, immediate })
    }
}

impl Settle {
    fn read(id: MethodId, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (tag, [first, second]) = (reader.u64()?, reader.bits()?);
        let refusal = |requeue| if requeue { Outcome::Nack } else { Outcome::Reject(None) };
        Ok(match id {
            ACK => Self { tag, multiple: first, outcome: Outcome::Ack },
            NACK => Self { tag, multiple: first, outcome: refusal(second) },
            _ => Self { tag, multiple: false, outcome: refusal(first) },
        })
    }
}

/// Appends a publisher's [`ACK`] or [`NACK`].
pub fn put_confirm(buffer: &mut Vec<u8>, channel: u16, id: MethodId, sequence: u64, multiple: bool) {
    put(buffer, channel, id, |buffer| {
        buffer.put_u64(sequence);
        buffer.push(multiple.into());
    });
}

/// Appends `basic.deliver` or `basic.get-ok`, with the exchange and routing key that `put_route` appends.
pub(crate) fn put_delivery(
    buffer: &mut Vec<u8>,
    channel: u16,
    delivery_method: DeliveryMethod<'_>,
    (tag, redelivered): (u64, bool),
    put_route: impl FnOnce(&mut Vec<u8>),
) {
    let put_common = |buffer: &mut Vec<u8>| {
        buffer.put_u64(tag);
        buffer.push(redelivered.into());
        put_route(buffer);
    };
    match delivery_method {
        DeliveryMethod::Deliver { consumer_tag } => put(buffer, channel, DELIVER, |buffer| {
            put_short(buffer, consumer_tag.as_bytes());
            put_common(buffer);
        }),
        DeliveryMethod::Get { remaining } => put(buffer, channel, GET_OK, |buffer| {
            put_common(buffer);
            put_count(buffer, remaining);
        }),
    }
}

/// Appends the `basic.return` of a message that reached no queue.
pub(crate) fn put_no_route(buffer: &mut Vec<u8>, channel: u16, route: &[u8]) {
    put(buffer, channel, RETURN, |buffer| {
        buffer.put_u16(312);
        put_short(buffer, b"NO_ROUTE");
        buffer.put_slice(route);
    });
}

pub(super) fn put_count(buffer: &mut Vec<u8>, count: u64) {
    buffer.put_u32(count.try_into().unwrap_or(u32::MAX));
}

/// Appends a method frame whose fields are what `write` appends.
pub fn put(buffer: &mut Vec<u8>, channel: u16, (class, method): MethodId, write: impl FnOnce(&mut Vec<u8>)) {
    frame::put(buffer, FrameKind::Method, channel, |buffer| {
        buffer.put_u16(class);
        buffer.put_u16(method);
        write(buffer);
    });
}
