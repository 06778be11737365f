//! The methods of AMQP 0.9.1 that both of the command line's clients send: the load generator and the import.

use bytes::BufMut;
use weir_amqp091::wire::frame::FrameMax;
use weir_amqp091::wire::method::{self, BASIC, CHANNEL_OPEN, CONNECTION, CONNECTION_CLOSE, QUEUE};
use weir_amqp091::wire::table::{FieldTable, TableValue, put_entry};
use weir_amqp091::wire::{MethodId, put_short, put_sized};

pub(crate) const START: MethodId = (CONNECTION, 10);
const START_OK: MethodId = (CONNECTION, 11);
pub(crate) const TUNE: MethodId = (CONNECTION, 30);
const TUNE_OK: MethodId = (CONNECTION, 31);
const OPEN: MethodId = (CONNECTION, 40);
pub(crate) const OPEN_OK: MethodId = (CONNECTION, 41);
pub(crate) const DECLARE: MethodId = (QUEUE, 10);
const QOS: MethodId = (BASIC, 10);
pub(crate) const CONSUME_OK: MethodId = (BASIC, 21);
pub(crate) const CANCEL: MethodId = (BASIC, 30);

pub(crate) const ONLY_CHANNEL: u16 = 1;

pub(crate) fn put_start_ok(buffer: &mut Vec<u8>, connection_name: &str, mechanism: &str, response: &str) {
    // Without these, a broker that refuses the login or deletes the queue does not say so.
    let mut capabilities = Vec::new();
    for name in ["authentication_failure_close", "consumer_cancel_notify"] {
        put_entry(&mut capabilities, name, TableValue::Bool(true));
    }
    method::put(buffer, 0, START_OK, |buffer| {
        put_sized(buffer, |table| {
            put_entry(table, "connection_name", TableValue::String(connection_name.as_bytes()));
            put_entry(table, "capabilities", TableValue::Table(FieldTable(&capabilities)));
        });
        put_short(buffer, mechanism.as_bytes());
        put_sized(buffer, |field| field.put_slice(response.as_bytes()));
        put_short(buffer, b"en_US");
    });
}

/// Answers `connection.tune`, without heartbeats, and opens a virtual host. Returns the limit on frames.
pub(crate) fn put_open(buffer: &mut Vec<u8>, offered_frame_max: u32, virtual_host: &str) -> FrameMax {
    let offered = Some(FrameMax(offered_frame_max)).filter(|_| offered_frame_max != 0);
    let frame_max = offered.unwrap_or(FrameMax::OFFERED).clamp(FrameMax::SMALLEST, FrameMax::OFFERED);
    method::put(buffer, 0, TUNE_OK, |buffer| {
        buffer.put_u16(ONLY_CHANNEL);
        buffer.put_u32(frame_max.0);
        buffer.put_u16(0);
    });
    method::put(buffer, 0, OPEN, |buffer| {
        put_short(buffer, virtual_host.as_bytes());
        buffer.put_slice(&[0; 2]);
    });
    frame_max
}

pub(crate) fn put_channel_open(buffer: &mut Vec<u8>) {
    method::put(buffer, ONLY_CHANNEL, CHANNEL_OPEN, |buffer| put_short(buffer, b""));
}

pub(crate) fn put_qos(buffer: &mut Vec<u8>, prefetch: u16) {
    method::put(buffer, ONLY_CHANNEL, QOS, |buffer| {
        buffer.put_u32(0);
        buffer.put_u16(prefetch);
        buffer.push(0);
    });
}

/// `queue.declare` and `basic.consume` differ only in the `fields` between the queue and the arguments.
pub(crate) fn put_queue_method(
    buffer: &mut Vec<u8>,
    id: MethodId,
    queue: &str,
    fields: &[u8],
    argument: Option<(&str, TableValue<'_>)>,
) {
    method::put(buffer, ONLY_CHANNEL, id, |buffer| {
        buffer.put_u16(0);
        put_short(buffer, queue.as_bytes());
        buffer.put_slice(fields);
        put_sized(buffer, |table| argument.into_iter().for_each(|(name, value)| put_entry(table, name, value)));
    });
}

pub(crate) fn put_close(buffer: &mut Vec<u8>) {
    method::put(buffer, 0, CONNECTION_CLOSE, |buffer| {
        buffer.put_u16(200);
        put_short(buffer, b"");
        buffer.put_u32(0);
    });
}
