//! An AMQP 1.0 client with one session. It publishes through the anonymous relay, on handle 0.

use std::mem;

use super::amqp10_types::{AmqpValue, FALSE, NULL, TRUE, binary, composite, described, map, string, symbol, uint};
use super::{ClientCodec, ConnectOptions, Delivery, Event, FieldReader, Properties, Publish, Request, Settlement};
use crate::workload::Subscription;

const OPEN: u8 = 0x10;
const BEGIN: u8 = 0x11;
const ATTACH: u8 = 0x12;
const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;
const DETACH: u8 = 0x16;
const CLOSE: u8 = 0x18;
const ACCEPTED: u8 = 0x24;
const REJECTED: u8 = 0x25;
const RELEASED: u8 = 0x26;
const SOURCE: u8 = 0x28;
const TARGET: u8 = 0x29;
const MESSAGE_HEADER: u8 = 0x70;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;

const HEADER: &[u8] = b"AMQP\0\x01\0\0";
/// The smallest frame size that the protocol allows, so that deliveries are split.
const FRAME_BYTES: u64 = 512;
/// More frames and deliveries than a run has. Prefetch is the limit.
const WINDOW: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Amqp10 {
    is_ready: bool,
    /// A link's handle and name are its index here, counted from 1.
    subscriptions: Vec<Subscription>,
    /// The broker's handle for each link.
    handles: Vec<(u64, Subscription)>,
    /// By delivery id.
    published: Vec<Request>,
    /// The id and payload so far of the delivery that is arriving.
    arriving: (Option<u64>, Vec<u8>),
}

impl Amqp10 {
    fn take_frame(&mut self, mut fields: FieldReader<'_>, events: &mut Vec<Event>) {
        let frame = AmqpValue::read(&mut fields);
        let number = |index| frame.field(index).number();
        match frame.code().unwrap() {
            FLOW if number(4).is_some() && !mem::replace(&mut self.is_ready, true) => {
                events.push(Event::Ready { has_session: false });
            }
            ATTACH if frame.field(0).text() != "0" => {
                let subscription = self.subscriptions[frame.field(0).text().parse::<usize>().unwrap() - 1];
                self.handles.push((number(1).unwrap(), subscription));
                let is_success = frame.field(5).code().is_some();
                events.push(Event::Replied { request: Request::Subscribe(subscription), is_success });
            }
            TRANSFER => {
                self.arriving.0 = self.arriving.0.or(number(1));
                self.arriving.1.extend(fields.0);
                if number(5) != Some(1) {
                    let &(_, subscription) =
                        self.handles.iter().find(|(handle, _)| Some(*handle) == number(0)).unwrap();
                    let (tag, payload) = mem::take(&mut self.arriving);
                    events.push(Event::Delivered(delivery(subscription, tag, FieldReader(&payload))));
                }
            }
            DISPOSITION => {
                let (first, is_success) = (number(1).unwrap(), frame.field(4).code() == Some(ACCEPTED));
                let replied = &self.published[first as usize..=number(2).unwrap_or(first) as usize];
                events.extend(replied.iter().map(|&request| Event::Replied { request, is_success }));
            }
            DETACH..=CLOSE => events.push(Event::Closed),
            _ => {}
        }
    }
}

fn delivery(subscription: Subscription, tag: Option<u64>, mut sections: FieldReader<'_>) -> Delivery {
    let (mut properties, mut body) = (Vec::new(), Vec::new());
    while !sections.0.is_empty() {
        let section = AmqpValue::read(&mut sections);
        match section.code().unwrap() {
            APPLICATION_PROPERTIES => {
                properties.extend(section.items().chunks(2).map(|it| (it[0].text(), it[1].text())))
            }
            DATA => body.extend(section.bytes()),
            _ => {}
        }
    }
    Delivery { properties, body, ..Delivery::new(subscription, tag) }
}

impl ClientCodec for Amqp10 {
    fn handshake(&mut self, _: ConnectOptions, out: &mut Vec<u8>) {
        *self = Self::default();
        out.extend(HEADER);
        frame(OPEN, &[&string("simulator"), NULL, &uint(FRAME_BYTES)], &[], out);
        frame(BEGIN, &[NULL, &uint(0), &uint(WINDOW), &uint(WINDOW)], &[], out);
        let (source, target) = (composite(SOURCE, &[]), composite(TARGET, &[]));
        frame(ATTACH, &[&string("0"), &uint(0), FALSE, NULL, NULL, &source, &target, NULL, NULL, &uint(0)], &[], out);
    }

    fn subscribe(&mut self, subscription: Subscription, options: Properties, out: &mut Vec<u8>) {
        self.subscriptions.push(subscription);
        let (name, handle) = (string(&self.subscriptions.len().to_string()), uint(self.subscriptions.len() as u64));
        let (source, target) = (composite(SOURCE, &[&string(&subscription.address())]), composite(TARGET, &[]));
        let options = map(&options, symbol);
        let fields = [&name, &handle, TRUE, NULL, NULL, &source, &target, NULL, NULL, NULL, NULL, NULL, NULL, &options];
        frame(ATTACH, &fields, &[], out);
        let (window, sent) = (uint(WINDOW), uint(self.published.len() as u64));
        frame(FLOW, &[&uint(0), &window, &sent, &window, &handle, &uint(0), &window], &[], out);
    }

    fn publish(&mut self, publish: Publish, out: &mut Vec<u8>) {
        let Publish { request, exchange, address, properties, body, time_to_live, .. } = publish;
        let to = exchange.map(|exchange| format!("/exchanges/{exchange}/")).unwrap_or_default() + &address;
        let header = time_to_live.map(|ttl| composite(MESSAGE_HEADER, &[NULL, NULL, &uint(ttl.as_millis() as u64)]));
        let sections = [
            header.unwrap_or_default(),
            composite(PROPERTIES, &[NULL, NULL, &string(&to)]),
            described(APPLICATION_PROPERTIES, &map(&properties, string)),
            described(DATA, &binary(&body)),
        ];
        let id = uint(self.published.len() as u64);
        frame(TRANSFER, &[&uint(0), &id, &binary(&id), &uint(0)], &sections.concat(), out);
        self.published.push(request);
    }

    fn settle(&mut self, tag: u64, settlement: Settlement, out: &mut Vec<u8>) {
        let outcome = match settlement {
            Settlement::Ack => ACCEPTED,
            Settlement::Nack => RELEASED,
            Settlement::Reject => REJECTED,
        };
        frame(DISPOSITION, &[TRUE, &uint(tag), NULL, TRUE, &composite(outcome, &[])], &[], out);
    }

    fn read(&mut self, input: &[u8], events: &mut Vec<Event>, _: &mut Vec<u8>) -> Option<usize> {
        if input.starts_with(HEADER) {
            return Some(HEADER.len());
        }
        let frame = input.get(..u32::from_be_bytes(*input.first_chunk()?) as usize)?;
        if frame.len() > 8 {
            self.take_frame(FieldReader(&frame[8..]), events);
        }
        Some(frame.len())
    }
}

fn frame(code: u8, fields: &[&[u8]], payload: &[u8], out: &mut Vec<u8>) {
    let performative = composite(code, fields);
    out.extend((8 + performative.len() as u32 + payload.len() as u32).to_be_bytes());
    out.extend([2, 0, 0, 0]);
    out.extend(performative);
    out.extend(payload);
}
