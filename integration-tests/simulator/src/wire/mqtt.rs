//! An MQTT 3.1.1 or 5 client, with the client's half of a persistent session's state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{
    ClientCodec, ConnectOptions, Delivery, Event, FieldReader, Properties, Publish, Request, Settlement, sized,
};
use crate::protocol::Protocol;
use crate::scenario::ClientSpec;
use crate::workload::Subscription;
use crate::{Counter, run_record};

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const DISCONNECT: u8 = 0xE0;
const DUP: u8 = 0x08;
const RETAIN: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL_AT_QOS_1: u8 = 0x0C;
const FIRST_FAILURE: u8 = 0x80;

const MESSAGE_EXPIRY: u8 = 0x02;
const SUBSCRIPTION_ID: u8 = 0x0B;
const SESSION_EXPIRY: u8 = 0x11;
const WILL_DELAY: u8 = 0x18;
const RECEIVE_MAXIMUM: u8 = 0x21;
const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
const USER_PROPERTY: u8 = 0x26;
const MAXIMUM_PACKET_SIZE: u8 = 0x27;

const NEVER_EXPIRES: Duration = Duration::from_secs(u32::MAX as u64);
const SCRATCH_SESSION_EXPIRY: Duration = Duration::from_secs(5);
/// The subscription identifiers of two clients are this far apart.
const IDS_PER_CLIENT: usize = 20;

pub(super) struct Mqtt {
    id: String,
    is_v5: bool,
    /// None for a clean session.
    session_expiry: Option<Duration>,
    /// A subscription's identifier is its index here, counted from `first_subscription_id`.
    subscriptions: Vec<Subscription>,
    first_subscription_id: usize,
    /// Oldest first.
    in_flight: Vec<InFlightRequest>,
    /// The ids of deliveries at QoS 2 that await PUBREL.
    received: BTreeSet<u64>,
}

struct InFlightRequest {
    id: u16,
    request: Request,
    /// At QoS 2, the packet to send again after a reconnect.
    again: Option<Vec<u8>>,
}

#[derive(Default)]
struct ReceivedProperties {
    subscription_id: Option<usize>,
    time_left: Option<Duration>,
    user: Vec<(String, String)>,
}

impl ReceivedProperties {
    fn read(fields: &mut FieldReader<'_>, is_v5: bool) -> Self {
        let len = if is_v5 { length(&mut fields.0).unwrap() } else { 0 };
        let (mut rest, mut properties) = (FieldReader(fields.take(len)), Self::default());
        while !rest.0.is_empty() {
            match rest.take(1)[0] {
                MESSAGE_EXPIRY => properties.time_left = Some(Duration::from_secs(rest.number(4))),
                SUBSCRIPTION_ID => properties.subscription_id = length(&mut rest.0),
                USER_PROPERTY => properties.user.push((rest.text(2), rest.text(2))),
                RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM => _ = rest.take(2),
                MAXIMUM_PACKET_SIZE => _ = rest.take(4),
                other => panic!("nothing called for the property {other}"),
            }
        }
        properties
    }
}

impl Mqtt {
    pub(super) fn new(index: usize, id: &str, spec: &ClientSpec) -> Self {
        let session_expiry = if spec.has_scratch_session() { SCRATCH_SESSION_EXPIRY } else { NEVER_EXPIRES };
        Self {
            id: id.into(),
            is_v5: spec.protocol == Protocol::Mqtt5,
            session_expiry: spec.is_persistent.then_some(session_expiry),
            subscriptions: spec.subscriptions.clone(),
            first_subscription_id: 1 + index * IDS_PER_CLIENT,
            in_flight: Vec::new(),
            received: BTreeSet::new(),
        }
    }

    /// Returns the lowest free packet id, so that ids are reused as early as the protocol allows.
    fn free_id(&self) -> u16 {
        (1..).find(|&id| self.in_flight.iter().all(|pending| pending.id != id)).unwrap()
    }

    fn properties(&self, fixed: &[u8], user: &Properties) -> Vec<u8> {
        let user =
            user.iter().flat_map(|(name, value)| [vec![USER_PROPERTY], sized(2, name), sized(2, value)].concat());
        if self.is_v5 { with_length(&fixed.iter().copied().chain(user).collect::<Vec<_>>()) } else { Vec::new() }
    }

    fn take_delivery(&mut self, flags: u8, mut fields: FieldReader<'_>, out: &mut Vec<u8>) -> Option<Delivery> {
        let (topic, id, at_qos2) = (fields.text(2), fields.number(2), flags & 0x04 != 0);
        let ReceivedProperties { subscription_id, time_left, user } = ReceivedProperties::read(&mut fields, self.is_v5);
        let place = subscription_id.and_then(|id| id.checked_sub(self.first_subscription_id));
        let subscription = if self.is_v5 { place } else { Some(0) }.and_then(|place| self.subscriptions.get(place));
        check!(NothingInvented, subscription.is_some(), "{} got the subscription id {subscription_id:?}", self.id);
        if at_qos2 {
            out.extend(ack(PUBREC, id));
        }
        (!at_qos2 || self.received.insert(id)).then(|| Delivery {
            subscription: *subscription.unwrap(),
            tag: (!at_qos2).then_some(id),
            is_resent: flags & DUP != 0,
            topic: Some(topic),
            is_retained: flags & RETAIN != 0,
            time_left,
            properties: user,
            body: fields.0.to_vec(),
        })
    }

    fn take_reply(&mut self, kind: u8, mut fields: FieldReader<'_>, out: &mut Vec<u8>) -> Option<Event> {
        let id = fields.number(2);
        let index = self.in_flight.iter().position(|pending| u64::from(pending.id) == id).expect("a reply to nothing");
        let code = if kind == SUBACK { fields.0.last() } else { fields.0.first() };
        let (request, is_success) = (self.in_flight[index].request, code.is_none_or(|&code| code < FIRST_FAILURE));
        if kind == PUBREC && is_success {
            out.extend(self.in_flight[index].again.insert(ack(PUBREL, id)).iter());
        } else {
            self.in_flight.remove(index);
        }
        (kind != PUBCOMP).then_some(Event::Replied { request, is_success })
    }
}

impl ClientCodec for Mqtt {
    fn handshake(&mut self, ConnectOptions { discards_session, will }: ConnectOptions, out: &mut Vec<u8>) {
        self.in_flight.retain(|pending| pending.again.is_some());
        let version = if self.is_v5 { 5 } else { 4 };
        let mut flags = if self.session_expiry.is_none() || discards_session { CLEAN_START } else { 0 };
        let properties = self.properties(&seconds(SESSION_EXPIRY, self.session_expiry), &Vec::new());
        let mut payload = sized(2, &self.id);
        if let Some(will) = will {
            flags |= WILL_AT_QOS_1;
            payload.extend(self.properties(&seconds(WILL_DELAY, Some(will.delay)), &Vec::new()));
            payload.extend([sized(2, will.topic), sized(2, will.body)].concat());
        }
        out.extend(packet(CONNECT, &[b"\0\x04MQTT", &[version, flags, 0, 0], &properties, &payload]));
    }

    fn disconnect(&mut self, out: &mut Vec<u8>) {
        out.extend(packet(DISCONNECT, &[]));
    }

    fn subscribe(&mut self, subscription: Subscription, options: Properties, out: &mut Vec<u8>) {
        let (id, place) = (self.free_id(), self.subscriptions.iter().position(|&it| it == subscription).unwrap());
        let share = subscription.queue().filter(|_| !self.is_v5).map(|_| format!("$share/{}/", subscription.group()));
        let filter = share.unwrap_or_default() + &subscription.address();
        let subscription_id = [vec![SUBSCRIPTION_ID], variable_integer(self.first_subscription_id + place)].concat();
        let properties = self.properties(&subscription_id, &options);
        out.extend(packet(SUBSCRIBE, &[&id.to_be_bytes(), &properties, &sized(2, filter), &[subscription.qos()]]));
        self.in_flight.push(InFlightRequest { id, request: Request::Subscribe(subscription), again: None });
    }

    fn publish(&mut self, publish: Publish, out: &mut Vec<u8>) {
        let (id, qos) = (self.free_id(), if publish.at_qos2 { 2 } else { 1 });
        let properties = self.properties(&seconds(MESSAGE_EXPIRY, publish.time_to_live), &publish.properties);
        let first = PUBLISH | qos << 1 | if publish.is_retained { RETAIN } else { 0 };
        let mut bytes = packet(first, &[&sized(2, &publish.address), &id.to_be_bytes(), &properties, &publish.body]);
        out.extend(&bytes);
        bytes[0] |= DUP;
        self.in_flight.push(InFlightRequest { id, request: publish.request, again: publish.at_qos2.then_some(bytes) });
    }

    fn settle(&mut self, tag: u64, settlement: Settlement, out: &mut Vec<u8>) {
        let code: &[u8] = if settlement == Settlement::Reject { &[FIRST_FAILURE] } else { &[] };
        out.extend(packet(PUBACK, &[&(tag as u16).to_be_bytes(), code]));
    }

    fn read(&mut self, input: &[u8], events: &mut Vec<Event>, out: &mut Vec<u8>) -> Option<usize> {
        let (&first, mut rest) = input.split_first()?;
        let len = length(&mut rest)?;
        let mut fields = FieldReader(rest.split_off(..len)?);
        match first {
            CONNACK if fields.0[1] == 0 => {
                for packet in self.in_flight.iter().flat_map(|pending| &pending.again) {
                    run_record::count(Counter::Resent);
                    out.extend(packet);
                }
                events.push(Event::Ready { has_session: fields.take(2)[0] == 1 });
                events.extend(gap(&ReceivedProperties::read(&mut fields, self.is_v5).user));
            }
            CONNACK | DISCONNECT => events.push(Event::Closed),
            PUBACK | PUBREC | PUBCOMP | SUBACK => events.extend(self.take_reply(first, fields, out)),
            PUBREL => {
                let id = fields.number(2);
                self.received.remove(&id);
                out.extend(ack(PUBCOMP, id));
            }
            _ if first & 0xF0 == PUBLISH => {
                let delivery = self.take_delivery(first, fields, out);
                events.extend(delivery.iter().flat_map(|delivery| gap(&delivery.properties)));
                events.extend(delivery.map(Event::Delivered));
            }
            _ => panic!("the packet {first:#x} was not called for"),
        }
        Some(input.len() - rest.len())
    }
}

fn gap(user_properties: &[(String, String)]) -> Option<Event> {
    let (_, missed) = user_properties.iter().find(|(name, _)| name == "missed-messages")?;
    Some(Event::Gap(missed.parse().unwrap()))
}

fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first], with_length(&parts.concat())].concat()
}

fn ack(kind: u8, id: u64) -> Vec<u8> {
    packet(kind, &[&(id as u16).to_be_bytes()])
}

/// A property that gives a number of seconds, or nothing.
fn seconds(property: u8, duration: Option<Duration>) -> Vec<u8> {
    duration.map_or(Vec::new(), |it| [&[property], &(it.as_secs() as u32).to_be_bytes()[..]].concat())
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&variable_integer(bytes.len()), bytes].concat()
}

fn variable_integer(mut number: usize) -> Vec<u8> {
    let mut digits = Vec::new();
    while number >= 0x80 {
        digits.push(number as u8 | 0x80);
        number >>= 7;
    }
    digits.push(number as u8);
    digits
}

fn length(bytes: &mut &[u8]) -> Option<usize> {
    let digit = usize::from(*bytes.split_off_first()?);
    Some(if digit < 0x80 { digit } else { digit & 0x7F | length(bytes)? << 7 })
}
