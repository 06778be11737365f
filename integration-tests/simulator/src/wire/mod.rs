//! The clients' side of each protocol, in bytes. It shares no code with the broker's codecs.

mod amqp091;
mod amqp10;
mod amqp10_types;
mod mqtt;

use crate::plan::Role;
use crate::workload::{Feed, Item};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Mqtt3,
    Mqtt5,
    Amqp091,
    Amqp10,
}

impl Protocol {
    pub(crate) const ALL: [Self; 5] = [Self::Mqtt3, Self::Mqtt5, Self::Mqtt5, Self::Amqp091, Self::Amqp10];

    pub(crate) fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt3 | Self::Mqtt5)
    }
}

/// What a reply is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Publish(usize),
    Subscribe(Feed),
    Ack(Item),
    /// A command that may rightly do nothing.
    Hint,
    Commit(u64),
    /// Declares the exchange and binds its queues.
    Bind,
    Purge,
    /// Deletes the scratch queue. It was sent at this tick.
    Delete(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Ack,
    Nack,
    Reject,
}

pub(crate) type Properties = Vec<(&'static str, String)>;

pub(crate) struct Publish {
    pub request: Request,
    /// None for the default exchange, and over MQTT.
    pub exchange: Option<&'static str>,
    pub address: String,
    pub properties: Properties,
    pub body: Vec<u8>,
    pub at_qos2: bool,
}

pub(crate) enum Event {
    Ready { has_session: bool },
    Replied { request: Request, is_success: bool },
    Delivered(Delivery),
    Closed,
}

pub(crate) struct Delivery {
    pub feed: Feed,
    /// What an answer names. None at QoS 2, whose handshake the wire sees through.
    pub tag: Option<u64>,
    /// MQTT's DUP.
    pub is_resent: bool,
    pub properties: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Delivery {
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn offset(&self) -> Option<u64> {
        self.property("offset").map(|offset| offset.parse().unwrap())
    }
}

/// It lasts as long as its client, and writes to `out`.
pub(crate) trait Wire: Send {
    /// Begins a connection.
    fn greet(&mut self, out: &mut Vec<u8>);

    fn subscribe(&mut self, feed: Feed, options: Properties, out: &mut Vec<u8>);

    fn publish(&mut self, publish: Publish, out: &mut Vec<u8>);

    fn answer(&mut self, tag: u64, answer: Answer, out: &mut Vec<u8>);

    /// Whether it has asked for something whose refusal would have the broker discard all that follows.
    fn risks_its_channel(&self) -> bool {
        false
    }

    /// Sends a request about queues or exchanges, if the protocol has any.
    fn manage(&mut self, _request: Request, _out: &mut Vec<u8>) {}

    /// Takes the first frame of `input` if it is whole, and returns its length.
    fn read(&mut self, input: &[u8], events: &mut Vec<Event>, out: &mut Vec<u8>) -> Option<usize>;
}

pub(crate) fn new(name: &str, role: &Role) -> Box<dyn Wire> {
    match role.protocol {
        Protocol::Mqtt3 | Protocol::Mqtt5 => Box::new(mqtt::Mqtt::new(name, role)),
        Protocol::Amqp091 => Box::<amqp091::Amqp091>::default(),
        Protocol::Amqp10 => Box::<amqp10::Amqp10>::default(),
    }
}

/// Reads big-endian fields, and panics if the broker's frame is too short for them.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("a frame is cut short")
    }

    fn number(&mut self, bytes: usize) -> u64 {
        self.take(bytes).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Bytes behind a length of `width` bytes.
    fn sized(&mut self, width: usize) -> &'a [u8] {
        let len = self.number(width);
        self.take(len as usize)
    }

    fn text(&mut self, width: usize) -> String {
        String::from_utf8(self.sized(width).to_vec()).unwrap()
    }
}

/// Puts a length of `width` bytes in front.
fn sized(width: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u64).to_be_bytes()[8 - width..], bytes].concat()
}
