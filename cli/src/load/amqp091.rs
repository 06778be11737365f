//! The client's side of AMQP 0.9.1, for `weir bench`.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use bytes::{BufMut, Bytes};
use weir_amqp091::wire::frame::{self, ContentHeader, Frame, FrameKind, FrameMax};
use weir_amqp091::wire::method::{
    self, ACK, CHANNEL_CLOSE, CONFIRM, CONNECTION_CLOSE, CONSUME, DELIVER, NACK, PUBLISH, RETURN,
};
use weir_amqp091::wire::table::{TableValue, put_entry};
use weir_amqp091::wire::{Malformed, MethodId, Reader, put_short};
use weir_amqp091::{Exception, PROTOCOL_HEADER};
use weir_gateway::Output;

use super::{ClientError, ClientObserver, ClientRole, ClientSpec, LoadClient, Result};
use crate::amqp091_methods::{
    CANCEL, CONSUME_OK, DECLARE, ONLY_CHANNEL, OPEN_OK, START, TUNE, put_channel_open, put_close, put_open, put_qos,
    put_queue_method, put_start_ok,
};

const SELECT: MethodId = (CONFIRM, 10);
const SELECT_OK: MethodId = (CONFIRM, 11);

const DURABLE: u8 = 0b10;
const MANDATORY: u8 = 0b1;
const HAS_HEADERS: u16 = 0x2000;
const HAS_DELIVERY_MODE: u16 = 0x1000;
const PERSISTENT: u8 = 2;
const FAIRNESS_KEY: &str = "x-fairness-key";

#[derive(Default)]
struct Amqp091Client {
    spec: ClientSpec,
    /// The limit that was agreed.
    frame_max: Option<FrameMax>,
    /// The replies still awaited: a `confirm.select-ok`, or a `basic.consume-ok` for each queue.
    replies_due: usize,
    confirmed_through: u64,
    /// Confirms that came out of order, as RabbitMQ's do when there are several queues.
    confirmed_early: BTreeSet<u64>,
    /// The delivery that is arriving.
    tag: u64,
    body_size: u64,
    body: Vec<u8>,
    hasher: RandomState,
}

pub(super) fn connect(spec: ClientSpec, out: &mut Output) -> Box<dyn LoadClient> {
    out.buffer().put_slice(PROTOCOL_HEADER);
    let replies_due = if matches!(spec.role, ClientRole::Publisher) { 1 } else { spec.addresses.len() };
    Box::new(Amqp091Client { spec, replies_due, ..Amqp091Client::default() })
}

impl Amqp091Client {
    fn method(&mut self, payload: &[u8], buffer: &mut Vec<u8>, observer: &mut dyn ClientObserver) -> Result<()> {
        let mut reader = Reader(payload);
        match (reader.u16()?, reader.u16()?) {
            DELIVER => self.tag = reader.short().and_then(|_consumer_tag| reader.u64())?,
            ACK => observer.confirmed(self.count_confirmed(reader.u64()?, reader.bits::<1>()?[0])),
            START => self.log_in(reader.u16().and_then(|_version| reader.table()).and_then(|_| reader.long())?, buffer),
            TUNE => self.open(reader.u16().and_then(|_channel_max| reader.u32())?, buffer),
            OPEN_OK => self.set_up(buffer),
            SELECT_OK | CONSUME_OK => self.replies_due = self.replies_due.saturating_sub(1),
            NACK => return Err(ClientError::Refused("a publish got basic.nack".into())),
            CANCEL => return Err(ClientError::Refused("the consumer was cancelled".into())),
            CONNECTION_CLOSE | CHANNEL_CLOSE | RETURN => {
                let (code, text) = (reader.u16()?, String::from_utf8_lossy(reader.short()?));
                return Err(ClientError::Refused(format!("{code} {text}")));
            }
            _ => {}
        }
        Ok(())
    }

    fn log_in(&self, mechanisms: &[u8], buffer: &mut Vec<u8>) {
        let takes_certificate = mechanisms.split(|&byte| byte == b' ').any(|offered| offered == b"EXTERNAL");
        let (mechanism, response) = match &self.spec.login {
            Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
            None if takes_certificate => ("EXTERNAL", String::new()),
            None => ("PLAIN", "\0guest\0guest".into()),
        };
        put_start_ok(buffer, &self.spec.client_id, mechanism, &response);
    }

    fn open(&mut self, offered_frame_max: u32, buffer: &mut Vec<u8>) {
        self.frame_max = Some(put_open(buffer, offered_frame_max, self.spec.virtual_host.as_deref().unwrap_or("/")));
    }

    /// A broker answers a channel's methods in order, so none has to wait for the one before.
    fn set_up(&self, buffer: &mut Vec<u8>) {
        let ClientSpec { role, addresses, queue_type, .. } = &self.spec;
        put_channel_open(buffer);
        for queue in addresses.iter() {
            put_queue_method(buffer, DECLARE, queue, &[DURABLE], argument("x-queue-type", queue_type));
        }
        let ClientRole::Consumer { group, prefetch } = role else {
            return method::put(buffer, ONLY_CHANNEL, SELECT, |buffer| buffer.push(0));
        };
        put_qos(buffer, *prefetch);
        for queue in addresses.iter() {
            // No consumer tag, and no flags.
            put_queue_method(buffer, CONSUME, queue, &[0, 0], argument("x-consumer-group", group));
        }
    }

    /// Counts the publishes that a `basic.ack` confirms for the first time.
    fn count_confirmed(&mut self, sequence: u64, multiple: bool) -> u64 {
        let before = self.confirmed_through + self.confirmed_early.len() as u64;
        if multiple || sequence <= self.confirmed_through + 1 {
            self.confirmed_through = self.confirmed_through.max(sequence);
        } else {
            self.confirmed_early.insert(sequence);
        }
        while let Some(early) = self.confirmed_early.first().copied().filter(|&it| it <= self.confirmed_through + 1) {
            self.confirmed_early.remove(&early);
            self.confirmed_through = self.confirmed_through.max(early);
        }
        self.confirmed_through + self.confirmed_early.len() as u64 - before
    }

    fn take_body(&mut self, part: &[u8], buffer: &mut Vec<u8>, observer: &mut dyn ClientObserver) -> Result<()> {
        self.body.put_slice(part);
        if self.body.len() as u64 >= self.body_size {
            observer.delivered(&self.body)?;
            self.body.clear();
            method::put_confirm(buffer, ONLY_CHANNEL, ACK, self.tag, false);
        }
        Ok(())
    }
}

impl LoadClient for Amqp091Client {
    fn take_frame(&mut self, input: &mut &[u8], out: &mut Output, observer: &mut dyn ClientObserver) -> Result<bool> {
        let Some(Frame { kind, payload, .. }) = Frame::take(input, FrameMax::OFFERED)? else { return Ok(false) };
        match kind {
            FrameKind::Method => self.method(payload, out.buffer(), observer)?,
            FrameKind::Header => {
                self.body_size = ContentHeader::parse(payload)?.body_size;
                self.take_body(&[], out.buffer(), observer)?;
            }
            FrameKind::Body => self.take_body(payload, out.buffer(), observer)?,
            FrameKind::Heartbeat => {}
        }
        Ok(true)
    }

    fn is_ready(&self) -> bool {
        self.replies_due == 0
    }

    fn try_publish(&mut self, address: usize, body: &[u8], out: &mut Output) -> bool {
        method::put(out.buffer(), ONLY_CHANNEL, PUBLISH, |buffer| {
            buffer.put_u16(0);
            put_short(buffer, b"");
            put_short(buffer, self.spec.addresses[address].as_bytes());
            buffer.push(MANDATORY);
        });
        // Each body has a stamp of its own.
        let key =
            self.spec.fairness_keys.map(|keys| self.hasher.hash_one(&body[..body.len().min(32)]) % u64::from(keys));
        frame::put_header(out.buffer(), ONLY_CHANNEL, body.len(), |buffer| put_properties(buffer, key));
        frame::put_body(out, ONLY_CHANNEL, self.frame_max.unwrap_or(FrameMax::OFFERED), body, Bytes::copy_from_slice);
        true
    }

    fn ping(&self, out: &mut Output) {
        frame::put(out.buffer(), FrameKind::Heartbeat, 0, |_| {});
    }

    fn disconnect(&self, out: &mut Output) {
        put_close(out.buffer());
    }
}

fn put_properties(buffer: &mut Vec<u8>, fairness_key: Option<u64>) {
    buffer.put_u16(HAS_DELIVERY_MODE | fairness_key.map_or(0, |_| HAS_HEADERS));
    if let Some(key) = fairness_key {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(key).as_bytes();
        // The name has its length in one byte, and the value its type in one and its length in four.
        buffer.put_u32((FAIRNESS_KEY.len() + digits.len() + 6) as u32);
        put_entry(buffer, FAIRNESS_KEY, TableValue::String(digits));
    }
    buffer.push(PERSISTENT);
}

fn argument<'a>(name: &'a str, text: &'a Option<String>) -> Option<(&'a str, TableValue<'a>)> {
    text.as_ref().map(|text| (name, TableValue::String(text.as_bytes())))
}

impl From<Exception> for ClientError {
    fn from(fault: Exception) -> Self {
        Self::Unexpected(fault.to_string())
    }
}

impl From<Malformed> for ClientError {
    fn from(Malformed(reason): Malformed) -> Self {
        Self::Unexpected(reason.to_owned())
    }
}
