//! An AMQP 0.9.1 connection that reads RabbitMQ's queues. It keeps each message's properties as they were sent.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::BufMut;
use data_encoding::BASE64;
use rustls::{ClientConnection, StreamOwned};
use weir_amqp091::PROTOCOL_HEADER;
use weir_amqp091::wire::frame::{ContentHeader, Frame, FrameKind, FrameMax};
use weir_amqp091::wire::method::{
    self, ACK, BASIC, CHANNEL_CLOSE, CONNECTION, CONNECTION_CLOSE, CONSUME, DELIVER, QUEUE,
};
use weir_amqp091::wire::table::TableValue;
use weir_amqp091::wire::{Malformed, MethodId, Reader, put_short};
use weir_api::{ImportedMessage, transport};

use super::source::SourceUrl;
use crate::amqp091_methods::{
    CANCEL, CONSUME_OK, DECLARE, ONLY_CHANNEL, OPEN_OK, START, TUNE, put_channel_open, put_close, put_open, put_qos,
    put_queue_method, put_start_ok,
};
use crate::client::SILENCE_TIMEOUT;
use crate::{ExitStatus, LoginOptions};

const CLOSE_OK: MethodId = (CONNECTION, 51);
const DECLARE_OK: MethodId = (QUEUE, 11);
const GET: MethodId = (BASIC, 70);
const GET_OK: MethodId = (BASIC, 71);
const GET_EMPTY: MethodId = (BASIC, 72);
const PASSIVE: u8 = 0b1;
const READ_BYTES: usize = 64 << 10;

/// RabbitMQ has closed the channel or the connection, with this text.
#[derive(Debug, thiserror::Error)]
#[error("RabbitMQ says: {text}")]
pub(super) struct Closed {
    text: String,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub(super) struct SourceConnection<'a> {
    url: &'a SourceUrl,
    /// The socket under `stream`, for its timeout.
    socket: TcpStream,
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    /// How much of `input` has been handled.
    taken: usize,
}

pub(super) struct QueueState {
    pub ready: u64,
    pub consumers: u64,
}

pub(super) struct SourceDelivery {
    pub tag: u64,
    pub redelivered: bool,
    pub message: ImportedMessage,
}

impl<'a> SourceConnection<'a> {
    /// A refused login fails outright. A virtual host that is refused gives [`Closed`].
    pub(super) fn open(url: &'a SourceUrl, virtual_host: &str, trust: &LoginOptions) -> Result<Self> {
        let socket =
            TcpStream::connect(format!("{}:{}", url.host, url.port)).map_err(|error| url.unreachable(error))?;
        socket.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> = Box::new(socket.try_clone()?);
        if url.has_tls() {
            let tls = ClientConnection::new(trust.connector()?.config().clone(), transport::server_name(&url.host)?)?;
            stream = Box::new(StreamOwned::new(tls, socket.try_clone()?));
        }
        socket.set_read_timeout(Some(SILENCE_TIMEOUT))?;
        let mut connection = Self { url, socket, stream, input: Vec::new(), taken: 0 };
        connection.request(START, |buffer| buffer.put_slice(PROTOCOL_HEADER))?;
        let response = format!("\0{}\0{}", url.login.0, url.login.1);
        let tune = connection.request(TUNE, |buffer| put_start_ok(buffer, "weir import", "PLAIN", &response));
        let tune =
            tune.map_err(|error| if error.is::<Closed>() { ExitStatus::Refused.because(error) } else { error })?;
        let frame_max = read(&tune, |fields| fields.u16().and_then(|_channel_max| fields.u32()))?;
        connection.request(OPEN_OK, |buffer| _ = put_open(buffer, frame_max, virtual_host))?;
        connection.send(put_channel_open).map(|()| connection)
    }

    pub(super) fn inspect(&mut self, queue: &str) -> Result<QueueState> {
        let answer = self.request(DECLARE_OK, |buffer| put_queue_method(buffer, DECLARE, queue, &[PASSIVE], None))?;
        read(&answer, |fields| {
            let (_name, ready, consumers) = (fields.short()?, fields.u32()?, fields.u32()?);
            Ok(QueueState { ready: ready.into(), consumers: consumers.into() })
        })
    }

    /// A stream is read from `offset`, or from its first message if that is later.
    pub(super) fn consume(&mut self, queue: &str, prefetch: u16, offset: Option<i64>) -> Result<()> {
        let start = offset.map(|offset| ("x-stream-offset", TableValue::Integer(offset)));
        let consume = |buffer: &mut Vec<u8>| {
            put_qos(buffer, prefetch);
            // No consumer tag, and no flags.
            put_queue_method(buffer, CONSUME, queue, &[0, 0], start);
        };
        self.request(CONSUME_OK, consume).map(drop)
    }

    /// Asks for one message. Take it with [`next_message`](Self::next_message).
    pub(super) fn get(&mut self, queue: &str) -> Result<()> {
        self.send(|buffer| {
            method::put(buffer, ONLY_CHANNEL, GET, |buffer| {
                buffer.put_u16(0);
                put_short(buffer, queue.as_bytes());
                buffer.push(0);
            });
        })
    }

    /// None if no message begins within `patience`, or a `basic.get` finds none.
    pub(super) fn next_message(&mut self, patience: Duration) -> Result<Option<SourceDelivery>> {
        let (tag, redelivered, [exchange, routing_key]) = loop {
            match self.next_method(patience)? {
                None | Some((GET_EMPTY, _)) => return Ok(None),
                Some((id @ (DELIVER | GET_OK), fields)) => break read(&fields, |fields| read_delivery(id, fields))?,
                Some(_) => {}
            }
        };
        let header = self.next_content()?;
        let (ContentHeader { body_size, properties }, mut body) = (ContentHeader::parse(&header)?, Vec::new());
        while (body.len() as u64) < body_size {
            body.extend(self.next_content()?);
        }
        let (properties, body) = (BASE64.encode(properties), BASE64.encode(&body));
        let message = ImportedMessage { exchange, routing_key, properties, body };
        Ok(Some(SourceDelivery { tag, redelivered, message }))
    }

    /// Acknowledges all messages up to this one.
    pub(super) fn ack(&mut self, tag: u64) -> Result<()> {
        self.send(|buffer| method::put_confirm(buffer, ONLY_CHANNEL, ACK, tag, true))
    }

    /// Waits until RabbitMQ has handled the acks. What has not been acknowledged goes back.
    pub(super) fn close(mut self) -> Result<()> {
        self.request(CLOSE_OK, put_close).map(drop)
    }

    fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let mut buffer = Vec::new();
        write(&mut buffer);
        self.stream.write_all(&buffer).and_then(|()| self.stream.flush()).map_err(|error| self.url.unreachable(error))
    }

    /// Returns the fields of the `expected` answer, and passes over whatever comes before it.
    fn request(&mut self, expected: MethodId, write: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u8>> {
        self.send(write)?;
        loop {
            let (id, fields) =
                self.next_method(SILENCE_TIMEOUT)?.ok_or_else(|| self.url.unreachable("it does not answer"))?;
            if id == expected {
                return Ok(fields);
            }
        }
    }

    fn next_method(&mut self, patience: Duration) -> Result<Option<(MethodId, Vec<u8>)>> {
        while let Some((kind, mut payload)) = self.next_frame(patience)? {
            if kind != FrameKind::Method {
                continue;
            }
            let id = read(&payload, |fields| method::id(fields.0))?;
            let fields = payload.split_off(size_of::<MethodId>());
            match id {
                CONNECTION_CLOSE | CHANNEL_CLOSE => {
                    bail!(Closed { text: read(&fields, |fields| fields.u16().and_then(|_code| text(fields)))? })
                }
                CANCEL => bail!(Closed { text: "the queue has been deleted".into() }),
                _ => return Ok(Some((id, fields))),
            }
        }
        Ok(None)
    }

    fn next_content(&mut self) -> Result<Vec<u8>> {
        loop {
            match self.next_frame(SILENCE_TIMEOUT)? {
                Some((FrameKind::Heartbeat, _)) => {}
                Some((FrameKind::Header | FrameKind::Body, payload)) => return Ok(payload),
                _ => return Err(self.url.unreachable("it has stopped in the middle of a message")),
            }
        }
    }

    fn next_frame(&mut self, patience: Duration) -> Result<Option<(FrameKind, Vec<u8>)>> {
        loop {
            let mut rest = &self.input[self.taken..];
            let frame = Frame::take(&mut rest, FrameMax::OFFERED);
            if let Some(frame) = frame.map_err(|_| self.url.unreachable("the answer is not AMQP 0.9.1"))? {
                self.taken = self.input.len() - rest.len();
                return Ok(Some((frame.kind, frame.payload.to_vec())));
            }
            self.input.drain(..std::mem::take(&mut self.taken));
            self.socket.set_read_timeout(Some(patience))?;
            let mut part = [0; READ_BYTES];
            match self.stream.read(&mut part) {
                Ok(0) => return Err(self.url.unreachable("it has closed the connection")),
                Ok(count) => self.input.extend_from_slice(&part[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.url.unreachable(error)),
            }
        }
    }
}

fn read<'a, T>(fields: &'a [u8], read: impl FnOnce(&mut Reader<'a>) -> Result<T, Malformed>) -> Result<T> {
    read(&mut Reader(fields)).map_err(|Malformed(reason)| anyhow!("RabbitMQ has sent what it should not: {reason}"))
}

fn text(fields: &mut Reader<'_>) -> Result<String, Malformed> {
    Ok(String::from_utf8_lossy(fields.short()?).into_owned())
}

/// The delivery tag, the exchange and the routing key.
fn read_delivery(id: MethodId, fields: &mut Reader<'_>) -> Result<(u64, bool, [String; 2]), Malformed> {
    if id == DELIVER {
        let _consumer_tag = fields.short()?;
    }
    let (tag, [redelivered]) = (fields.u64()?, fields.bits()?);
    Ok((tag, redelivered, [text(fields)?, text(fields)?]))
}
