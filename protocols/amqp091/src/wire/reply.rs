//! The methods that the broker sends now and then.

use bytes::BufMut;
use weir_gateway::Output;

use super::exception::Exception;
use super::method::{self, BASIC, CHANNEL_CLOSE, CONNECTION, CONNECTION_CLOSE, EXCHANGE, put_count};
use super::request::Tune;
use super::table::FieldTable;
use super::{MethodId, put_short, put_sized, shorten};

/// The fields of the `-ok` method that answers a request.
pub(crate) enum Reply {
    /// Most have no fields.
    Ok,
    ConnectionOpened,
    ChannelOpened,
    Flowing,
    AccessTicket,
    QueueDeclared {
        name: String,
        messages: u64,
        consumers: u64,
    },
    MessageCount(u64),
    ConsumerTag(String),
}

impl Reply {
    /// A reply has the number after that of its request, except for `exchange.unbind-ok`.
    pub(crate) fn write(&self, request: MethodId, channel: u16, out: &mut Output) {
        let id = if request == (EXCHANGE, 40) { (EXCHANGE, 51) } else { (request.0, request.1 + 1) };
        method::put(out.buffer(), channel, id, |buffer| match self {
            Self::Ok => {}
            // These two have only a reserved string, short or long.
            Self::ConnectionOpened => put_short(buffer, b""),
            Self::ChannelOpened => put_sized(buffer, |_| {}),
            Self::AccessTicket => buffer.put_u16(1),
            Self::Flowing => buffer.push(true.into()),
            Self::QueueDeclared { name, messages, consumers } => {
                put_short(buffer, name.as_bytes());
                put_count(buffer, *messages);
                put_count(buffer, *consumers);
            }
            Self::MessageCount(messages) => put_count(buffer, *messages),
            Self::ConsumerTag(tag) => put_short(buffer, tag.as_bytes()),
        });
    }
}

pub(crate) fn write_start(properties: FieldTable<'_>, mechanisms: &str, out: &mut Output) {
    method::put(out.buffer(), 0, (CONNECTION, 10), |buffer| {
        buffer.extend([0, 9]);
        for field in [properties.0, mechanisms.as_bytes(), b"en_US"] {
            put_sized(buffer, |buffer| buffer.put_slice(field));
        }
    });
}

pub(crate) fn write_tune(tune: Tune, out: &mut Output) {
    method::put(out.buffer(), 0, (CONNECTION, 30), |buffer| {
        buffer.put_u16(tune.channel_max);
        buffer.put_u32(tune.frame_max);
        buffer.put_u16(tune.heartbeat_seconds);
    });
}

/// Writes `connection.blocked` with its reason, or without one `connection.unblocked`.
pub(crate) fn write_blocked(reason: Option<&str>, out: &mut Output) {
    match reason {
        Some(reason) => method::put(out.buffer(), 0, (CONNECTION, 60), |buffer| put_short(buffer, reason.as_bytes())),
        None => method::put(out.buffer(), 0, (CONNECTION, 61), |_| {}),
    }
}

/// Closes a channel, or on channel 0 the connection.
pub(crate) fn write_close(fault: &Exception, channel: u16, out: &mut Output) {
    method::put(out.buffer(), channel, if channel == 0 { CONNECTION_CLOSE } else { CHANNEL_CLOSE }, |buffer| {
        buffer.put_u16(fault.code as u16);
        put_short(buffer, shorten(&fault.to_string()).as_bytes());
        buffer.put_u16(fault.method.0);
        buffer.put_u16(fault.method.1);
    });
}

/// Writes a `basic.cancel` with `no-wait` set.
pub(crate) fn write_cancel(consumer_tag: &str, channel: u16, out: &mut Output) {
    method::put(out.buffer(), channel, (BASIC, 30), |buffer| {
        put_short(buffer, consumer_tag.as_bytes());
        buffer.push(true.into());
    });
}

pub(crate) fn write_get_empty(channel: u16, out: &mut Output) {
    method::put(out.buffer(), channel, (BASIC, 72), |buffer| put_short(buffer, b""));
}
