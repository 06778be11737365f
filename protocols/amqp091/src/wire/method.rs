//! Methods. Those that come with every message are coded here, and the rest by `amq-protocol`.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{AMQPClass, gen_class, parse_class};
use bytes::BufMut;
use weir_core::Outcome;

use super::frame::{self, Kind};
use super::table::Table;
use super::{Malformed, MethodId, Reader, put_short};
use crate::fault::{Code, Fault};

const CONNECTION: u16 = 10;
const CHANNEL: u16 = 20;
const EXCHANGE: u16 = 40;
const QUEUE: u16 = 50;
pub(super) const BASIC: u16 = 60;
const CONFIRM: u16 = 85;
const TX: u16 = 90;

const START_OK: MethodId = (CONNECTION, 11);
const TUNE_OK: MethodId = (CONNECTION, 31);
const CONNECTION_OPEN: MethodId = (CONNECTION, 40);
pub(crate) const CONNECTION_CLOSE: MethodId = (CONNECTION, 50);
pub(crate) const CONNECTION_CLOSE_OK: MethodId = (CONNECTION, 51);
pub(crate) const CHANNEL_OPEN: MethodId = (CHANNEL, 10);
pub(crate) const CHANNEL_CLOSE: MethodId = (CHANNEL, 40);
pub(crate) const CHANNEL_CLOSE_OK: MethodId = (CHANNEL, 41);
pub(crate) const QUEUE_DECLARE: MethodId = (QUEUE, 10);
pub(crate) const QUEUE_PURGE: MethodId = (QUEUE, 30);
pub(crate) const QUEUE_DELETE: MethodId = (QUEUE, 40);
const QOS: MethodId = (BASIC, 10);
pub(crate) const CONSUME: MethodId = (BASIC, 20);
const CANCEL: MethodId = (BASIC, 30);
pub(crate) const PUBLISH: MethodId = (BASIC, 40);
const RETURN: MethodId = (BASIC, 50);
const DELIVER: MethodId = (BASIC, 60);
pub(crate) const ACK: MethodId = (BASIC, 80);
const REJECT: MethodId = (BASIC, 90);
pub(crate) const NACK: MethodId = (BASIC, 120);
const CONFIRM_SELECT: MethodId = (CONFIRM, 10);

#[derive(Debug)]
pub(crate) enum Method<'a> {
    Publish(Publish<'a>),
    /// `basic.ack`, `basic.nack` or `basic.reject`.
    Settle(Settle),
    /// Any other, with its table if it has one.
    Rare(AMQPClass, Table<'a>),
}

#[derive(Debug)]
pub(crate) struct Publish<'a> {
    pub exchange: &'a [u8],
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

pub(crate) fn id(payload: &[u8]) -> Result<MethodId, Malformed> {
    let mut reader = Reader(payload);
    Ok((reader.u16()?, reader.u16()?))
}

/// Whether the method neither has a reply of its own nor can observe the publishes before it.
pub(crate) fn is_batched(id: MethodId) -> bool {
    matches!(id, PUBLISH | ACK | NACK | REJECT)
}

impl<'a> Method<'a> {
    pub(crate) fn parse(payload: &'a [u8]) -> Result<Self, Fault> {
        let mut reader = Reader(payload);
        let method = match (reader.u16()?, reader.u16()?) {
            PUBLISH => Self::Publish(Publish::read(&mut reader)?),
            id @ (ACK | NACK | REJECT) => Self::Settle(Settle::read(id, &mut reader)?),
            id => {
                let table = screen(id, reader)?;
                let (rest, method) = parse_class(payload).map_err(|_| Malformed("a method's fields are malformed"))?;
                reader = Reader(rest);
                Self::Rare(method, table)
            }
        };
        reader.finish()?;
        Ok(method)
    }
}

impl<'a> Publish<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let _reserved = reader.u16()?;
        let ((exchange, _routing_key), route) = reader.spanning(|reader| Ok((reader.short()?, reader.short()?)))?;
        let bits = reader.u8()?;
        Ok(Self { exchange, route, mandatory: bits & 1 != 0, immediate: bits & 2 != 0 })
    }
}

impl Settle {
    fn read(id: MethodId, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (tag, bits) = (reader.u64()?, reader.u8()?);
        let (first, second) = (bits & 1 != 0, bits & 2 != 0);
        let refusal = |requeue| if requeue { Outcome::Nack } else { Outcome::Reject(None) };
        Ok(match id {
            ACK => Self { tag, multiple: first, outcome: Outcome::Ack },
            NACK => Self { tag, multiple: first, outcome: refusal(second) },
            _ => Self { tag, multiple: false, outcome: refusal(first) },
        })
    }
}

/// Lets through to `amq-protocol` only the methods that Weir has, and only with a checked table, which it returns.
fn screen(id: MethodId, mut reader: Reader<'_>) -> Result<Table<'_>, Fault> {
    match id {
        START_OK => {}
        QUEUE_DECLARE => {
            let (_reserved, _queue, _bits) = (reader.u16()?, reader.short()?, reader.u8()?);
        }
        CONSUME => {
            let (_reserved, _queue, tag, _bits) = (reader.u16()?, reader.short()?, reader.short()?, reader.u8()?);
            check_tag(tag)?;
        }
        CANCEL => return check_tag(reader.short()?).map(|()| Table::default()),
        // `amq-protocol` passes over this field.
        QOS if reader.u32()? != 0 => return Err(Fault::unsupported("a prefetch size")),
        TUNE_OK | CONNECTION_OPEN | CONNECTION_CLOSE | CONNECTION_CLOSE_OK | CHANNEL_OPEN | CHANNEL_CLOSE
        | CHANNEL_CLOSE_OK | QUEUE_PURGE | QUEUE_DELETE | QOS | CONFIRM_SELECT => return Ok(Table::default()),
        _ => return Err(unsupported(id)),
    }
    Ok(Table(reader.long()?).check()?)
}

/// The reply repeats the tag, and AMQP allows no NUL in it.
fn check_tag(tag: &[u8]) -> Result<(), Fault> {
    if tag.contains(&0) { Err(Code::SyntaxError.because("a consumer tag contains NUL")) } else { Ok(()) }
}

fn unsupported((class, method): MethodId) -> Fault {
    Fault::unsupported(match (class, method) {
        (CONNECTION, 70) => "connection.update-secret",
        (CHANNEL, 20) => "channel.flow",
        (EXCHANGE, _) => "the exchange class",
        (QUEUE, 20) => "queue.bind",
        (QUEUE, 50) => "queue.unbind",
        (BASIC, 70) => "basic.get",
        (BASIC, 100 | 110) => "basic.recover",
        (TX, _) => "the tx class",
        _ => return Fault::unsupported(format_args!("method {method} of class {class}")),
    })
}

/// Appends a frame with one of the rare methods, whose short strings must be free of NUL.
pub(crate) fn put(buffer: &mut Vec<u8>, channel: u16, method: &AMQPClass) {
    let encoded = gen_class(method)(WriteContext::from(Vec::new())).expect("a reply has only checked strings");
    frame::put(buffer, Kind::Method, channel, |buffer| buffer.put_slice(&encoded.write));
}

/// Appends a publisher's [`ACK`] or [`NACK`].
pub(crate) fn put_confirm(buffer: &mut Vec<u8>, channel: u16, id: MethodId, sequence: u64, multiple: bool) {
    put_fields(buffer, channel, id, |buffer| {
        buffer.put_u64(sequence);
        buffer.push(multiple.into());
    });
}

pub(crate) fn put_deliver(buffer: &mut Vec<u8>, channel: u16, consumer: &str, tag: u64, again: bool, route: &[u8]) {
    put_fields(buffer, channel, DELIVER, |buffer| {
        put_short(buffer, consumer.as_bytes());
        buffer.put_u64(tag);
        buffer.push(again.into());
        buffer.put_slice(route);
    });
}

/// Appends the `basic.return` of a message that reached no queue.
pub(crate) fn put_no_route(buffer: &mut Vec<u8>, channel: u16, route: &[u8]) {
    put_fields(buffer, channel, RETURN, |buffer| {
        buffer.put_u16(312);
        put_short(buffer, b"NO_ROUTE");
        buffer.put_slice(route);
    });
}

fn put_fields(buffer: &mut Vec<u8>, channel: u16, (class, method): MethodId, write: impl FnOnce(&mut Vec<u8>)) {
    frame::put(buffer, Kind::Method, channel, |buffer| {
        buffer.put_u16(class);
        buffer.put_u16(method);
        write(buffer);
    });
}
