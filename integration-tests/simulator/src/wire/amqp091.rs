//! An AMQP 0.9.1 client with one channel, in confirm mode or with transactions.

use std::collections::{BTreeMap, VecDeque};

use super::{
    ClientCodec, ConnectOptions, Delivery, Event, FieldReader, Properties, Publish, Request, Settlement, sized,
};
use crate::workload::Subscription;
use crate::workload::topology::Declaration;

type Method = (u16, u16);

const START_OK: Method = (10, 11);
const TUNE_OK: Method = (10, 31);
const OPEN: Method = (10, 40);
const CLOSE: Method = (10, 50);
const CHANNEL_OPEN: Method = (20, 10);
const CHANNEL_CLOSE: Method = (20, 40);
const EXCHANGE_DECLARE: Method = (40, 10);
const EXCHANGE_DECLARE_OK: Method = (40, 11);
const EXCHANGE_BIND: Method = (40, 30);
const EXCHANGE_BIND_OK: Method = (40, 31);
const QUEUE_DECLARE: Method = (50, 10);
const QUEUE_DECLARE_OK: Method = (50, 11);
const BIND: Method = (50, 20);
const BIND_OK: Method = (50, 21);
const PURGE: Method = (50, 30);
const PURGE_OK: Method = (50, 31);
const DELETE: Method = (50, 40);
const DELETE_OK: Method = (50, 41);
const CONSUME: Method = (60, 20);
const CONSUME_OK: Method = (60, 21);
const CANCEL: Method = (60, 30);
const PUBLISH: Method = (60, 40);
const DELIVER: Method = (60, 60);
const ACK: Method = (60, 80);
const REJECT: Method = (60, 90);
const NACK: Method = (60, 120);
const CONFIRM: Method = (85, 10);
const CONFIRM_OK: Method = (85, 11);
const TX_SELECT: Method = (90, 10);
const TX_SELECT_OK: Method = (90, 11);
const COMMIT: Method = (90, 20);
const COMMIT_OK: Method = (90, 21);
const ROLLBACK: Method = (90, 30);
const ROLLBACK_OK: Method = (90, 31);

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_BYTES: u32 = 4096;
const HAS_HEADERS: u16 = 0x2000;
const HAS_EXPIRATION: u16 = 0x0100;
const DURABLE: u8 = 2;
const NO_TABLE: &[u8] = &[0; 4];
const RESERVED: &[u8] = &[0; 2];

#[derive(Default)]
pub(super) struct Amqp091 {
    is_transactional: bool,
    /// A consumer's tag is its index here.
    subscriptions: Vec<Subscription>,
    /// One for each request that awaits its answer.
    calls: VecDeque<Option<Request>>,
    published: u64,
    unconfirmed: BTreeMap<u64, Request>,
    /// A delivery whose content is on its way, and the size of its body.
    arriving: Option<(Delivery, usize)>,
}

impl Amqp091 {
    pub(super) fn new(is_transactional: bool) -> Self {
        Self { is_transactional, ..Self::default() }
    }

    fn answer(&mut self, is_success: bool) -> Option<Event> {
        self.calls.pop_front().unwrap().map(|request| Event::Replied { request, is_success })
    }

    fn take_method(&mut self, mut fields: FieldReader<'_>, events: &mut Vec<Event>) {
        match method_id(&mut fields) {
            CONFIRM_OK | TX_SELECT_OK => events.push(Event::Ready { has_session: false }),
            CLOSE | CANCEL => events.push(Event::Closed),
            CHANNEL_CLOSE => {
                let (_code, _text) = (fields.number(2), fields.sized(1));
                if method_id(&mut fields) == COMMIT {
                    events.extend(self.answer(false));
                }
                events.push(Event::Closed);
            }
            EXCHANGE_DECLARE_OK | EXCHANGE_BIND_OK | QUEUE_DECLARE_OK | BIND_OK | PURGE_OK | DELETE_OK | CONSUME_OK
            | COMMIT_OK | ROLLBACK_OK => events.extend(self.answer(true)),
            method @ (ACK | NACK) => {
                let (last, is_multiple) = (fields.number(8), fields.number(1) & 1 == 1);
                let replied = self.unconfirmed.extract_if(if is_multiple { 0 } else { last }..=last, |_, _| true);
                events.extend(replied.map(|(_, request)| Event::Replied { request, is_success: method == ACK }));
            }
            DELIVER => {
                let (subscription, tag) =
                    (self.subscriptions[usize::from(fields.sized(1)[0] - b'0')], Some(fields.number(8)));
                self.arriving = Some((Delivery::new(subscription, tag), usize::MAX));
            }
            _ => {}
        }
    }

    fn take_header(&mut self, mut fields: FieldReader<'_>) {
        let (delivery, size) = self.arriving.as_mut().unwrap();
        fields.take(4);
        *size = fields.number(8) as usize;
        let flags = fields.number(2) as u16;
        // The content type and encoding come before the headers.
        (0..(flags >> 14).count_ones()).for_each(|_| _ = fields.sized(1));
        let mut headers = FieldReader(fields.sized(4));
        while !headers.0.is_empty() {
            let name = headers.text(1);
            match headers.take(1)[0] {
                b'S' => delivery.properties.push((name, headers.text(4))),
                b'l' => delivery.properties.push((name, headers.number(8).to_string())),
                // The history of a dead letter.
                b'A' => _ = headers.sized(4),
                other => panic!("nobody set a header of the type {other}"),
            }
        }
    }
}

impl ClientCodec for Amqp091 {
    fn handshake(&mut self, _: ConnectOptions, out: &mut Vec<u8>) {
        *self = Self::new(self.is_transactional);
        out.extend(b"AMQP\0\0\x09\x01");
        let capabilities = sized(4, [sized(1, "consumer_cancel_notify"), b"t\x01".to_vec()].concat());
        let about = sized(4, [&sized(1, "capabilities"), &b"F"[..], &capabilities].concat());
        method(START_OK, &[&about, &sized(1, "PLAIN"), &sized(4, "\0guest\0guest"), &sized(1, "en_US")], out);
        method(TUNE_OK, &[&[0, 1], &FRAME_BYTES.to_be_bytes(), &[0, 0]], out);
        method(OPEN, &[&sized(1, "/"), RESERVED], out);
        method(CHANNEL_OPEN, &[&[0]], out);
        if self.is_transactional { method(TX_SELECT, &[], out) } else { method(CONFIRM, &[&[0]], out) }
    }

    fn subscribe(&mut self, subscription: Subscription, options: Properties, out: &mut Vec<u8>) {
        let tag = sized(1, self.subscriptions.len().to_string());
        method(CONSUME, &[RESERVED, &sized(1, subscription.address()), &tag, &[0], &table(&options)], out);
        self.subscriptions.push(subscription);
        self.calls.push_back(Some(Request::Subscribe(subscription)));
    }

    fn publish(&mut self, publish: Publish, out: &mut Vec<u8>) {
        let Publish { request, exchange, address, properties, body, time_to_live, .. } = publish;
        method(PUBLISH, &[RESERVED, &sized(1, exchange.unwrap_or_default()), &sized(1, address), &[0]], out);
        let size = (body.len() as u64).to_be_bytes();
        let flags = HAS_HEADERS | if time_to_live.is_some() { HAS_EXPIRATION } else { 0 };
        let expiration = time_to_live.map_or(Vec::new(), |ttl| sized(1, ttl.as_millis().to_string()));
        frame(HEADER_FRAME, 1, &[&[0, 60, 0, 0], &size, &flags.to_be_bytes(), &table(&properties), &expiration], out);
        body.chunks(FRAME_BYTES as usize - 8).for_each(|part| frame(BODY_FRAME, 1, &[part], out));
        self.published += 1;
        self.unconfirmed.insert(self.published, request);
    }

    fn settle(&mut self, tag: u64, settlement: Settlement, out: &mut Vec<u8>) {
        let requeue = u8::from(settlement == Settlement::Nack);
        method(if settlement == Settlement::Ack { ACK } else { REJECT }, &[&tag.to_be_bytes(), &[requeue]], out);
    }

    fn has_pending_request(&self) -> bool {
        !self.calls.is_empty()
    }

    fn declare(&mut self, request: Request, declarations: Vec<Declaration>, out: &mut Vec<u8>) {
        self.calls.extend(declarations[1..].iter().map(|_| None).chain([Some(request)]));
        declarations.into_iter().for_each(|declaration| declare(declaration, out));
    }

    fn end_transaction(&mut self, number: Option<usize>, out: &mut Vec<u8>) {
        method(if number.is_some() { COMMIT } else { ROLLBACK }, &[], out);
        self.calls.push_back(number.map(Request::Transaction));
    }

    fn read(&mut self, input: &[u8], events: &mut Vec<Event>, _: &mut Vec<u8>) -> Option<usize> {
        let &[kind, _, _, size @ ..] = input.first_chunk::<7>()?;
        let frame = input.get(..8 + u32::from_be_bytes(size) as usize)?;
        let payload = frame[7..].strip_suffix(&[0xCE]).expect("a frame has its end");
        match kind {
            METHOD_FRAME => self.take_method(FieldReader(payload), events),
            HEADER_FRAME => self.take_header(FieldReader(payload)),
            _ => self.arriving.as_mut().unwrap().0.body.extend(payload),
        }
        let whole = self.arriving.take_if(|(delivery, size)| delivery.body.len() == *size);
        events.extend(whole.map(|(delivery, _)| Event::Delivered(delivery)));
        Some(frame.len())
    }
}

fn method_id(fields: &mut FieldReader<'_>) -> Method {
    (fields.number(2) as u16, fields.number(2) as u16)
}

fn declare(declaration: Declaration, out: &mut Vec<u8>) {
    let short = |text: &str| sized(1, text);
    match declaration {
        Declaration::Exchange { name, kind } => {
            method(EXCHANGE_DECLARE, &[RESERVED, &short(name), &short(kind), &[DURABLE], NO_TABLE], out);
        }
        Declaration::Queue { name, is_durable, arguments } => {
            let flags = if is_durable { DURABLE } else { 0 };
            method(QUEUE_DECLARE, &[RESERVED, &short(&name), &[flags], &table(&arguments)], out);
        }
        Declaration::QueueBinding { queue, exchange, key } => {
            method(BIND, &[RESERVED, &short(queue), &short(exchange), &short(key), &[0], NO_TABLE], out);
        }
        Declaration::ExchangeBinding { destination, source } => {
            method(EXCHANGE_BIND, &[RESERVED, &short(destination), &short(source), &short(""), &[0], NO_TABLE], out);
        }
        Declaration::Purge(queue) => method(PURGE, &[RESERVED, &short(queue), &[0]], out),
        Declaration::Delete(queue) => method(DELETE, &[RESERVED, &short(queue), &[0]], out),
    }
}

fn frame(kind: u8, channel: u8, parts: &[&[u8]], out: &mut Vec<u8>) {
    out.extend([kind, 0, channel]);
    out.extend(sized(4, parts.concat()));
    out.push(0xCE);
}

fn method((class, id): Method, fields: &[&[u8]], out: &mut Vec<u8>) {
    frame(METHOD_FRAME, (class != OPEN.0).into(), &[&class.to_be_bytes(), &id.to_be_bytes(), &fields.concat()], out);
}

fn table(entries: &Properties) -> Vec<u8> {
    let entries = entries.iter().flat_map(|(name, value)| [sized(1, name), vec![b'S'], sized(4, value)]);
    sized(4, entries.collect::<Vec<_>>().concat())
}
