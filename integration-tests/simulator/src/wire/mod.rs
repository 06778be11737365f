//! The client side of each protocol's codec. It shares no code with the broker's codecs.

mod amqp091;
mod amqp10;
mod amqp10_types;
mod mqtt;

use std::time::Duration;

use crate::protocol::Protocol;
use crate::scenario::ClientSpec;
use crate::workload::topology::Declaration;
use crate::workload::{MessageCopy, Subscription};

/// What a reply is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Publish(usize),
    Subscribe(Subscription),
    Ack(MessageCopy),
    /// A request that is allowed to have no effect, such as `$nack`.
    Hint,
    Commit(u64),
    /// Cancels the job with this number.
    Cancel(usize),
    /// Commits the transaction with this number.
    Transaction(usize),
    /// Declares the exchanges and binds their queues.
    Bind,
    Purge,
    /// Deletes the scratch queue. It was sent at this tick.
    Delete(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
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
    pub time_to_live: Option<Duration>,
    pub at_qos2: bool,
    pub is_retained: bool,
}

/// What an MQTT client says in CONNECT, besides what it always says.
#[derive(Default)]
pub(crate) struct ConnectOptions {
    pub discards_session: bool,
    pub will: Option<Will>,
}

pub(crate) struct Will {
    pub topic: String,
    pub body: Vec<u8>,
    pub delay: Duration,
}

pub(crate) enum Event {
    Ready {
        has_session: bool,
    },
    Replied {
        request: Request,
        is_success: bool,
    },
    Delivered(Delivery),
    /// An MQTT 5 session has missed this many messages.
    Gap(u64),
    Closed,
}

pub(crate) struct Delivery {
    pub subscription: Subscription,
    /// The tag to settle with. It is `None` at QoS 2, where the codec completes the handshake itself.
    pub tag: Option<u64>,
    /// MQTT's DUP.
    pub is_resent: bool,
    /// These three are known only over MQTT.
    pub topic: Option<String>,
    pub is_retained: bool,
    pub time_left: Option<Duration>,
    pub properties: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Delivery {
    fn new(subscription: Subscription, tag: Option<u64>) -> Self {
        let (properties, body) = (Vec::new(), Vec::new());
        Self { subscription, tag, is_resent: false, topic: None, is_retained: false, time_left: None, properties, body }
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn offset(&self) -> Option<u64> {
        self.property("offset").map(|offset| offset.parse().unwrap())
    }
}

/// One client's codec and protocol state. It outlives connections, and writes the client's bytes to `out`.
pub(crate) trait ClientCodec: Send {
    /// Begins a connection.
    fn handshake(&mut self, options: ConnectOptions, out: &mut Vec<u8>);

    /// Ends an MQTT connection in good order.
    fn disconnect(&mut self, _out: &mut Vec<u8>) {}

    fn subscribe(&mut self, subscription: Subscription, options: Properties, out: &mut Vec<u8>);

    fn publish(&mut self, publish: Publish, out: &mut Vec<u8>);

    fn settle(&mut self, tag: u64, settlement: Settlement, out: &mut Vec<u8>);

    /// Whether a request is pending whose refusal would close the channel, so that the broker discards what follows.
    fn has_pending_request(&self) -> bool {
        false
    }

    /// Sends declarations, if the protocol has any. The answer to the last is the reply to `request`.
    fn declare(&mut self, _request: Request, _declarations: Vec<Declaration>, _out: &mut Vec<u8>) {}

    /// Commits an AMQP 0.9.1 transaction under this number, or rolls it back if there is none.
    fn end_transaction(&mut self, _number: Option<usize>, _out: &mut Vec<u8>) {}

    /// Takes the first frame of `input` if it is whole, and returns its length.
    fn read(&mut self, input: &[u8], events: &mut Vec<Event>, out: &mut Vec<u8>) -> Option<usize>;
}

pub(crate) fn new(index: usize, name: &str, spec: &ClientSpec) -> Box<dyn ClientCodec> {
    match spec.protocol {
        Protocol::Mqtt3 | Protocol::Mqtt5 => Box::new(mqtt::Mqtt::new(index, name, spec)),
        Protocol::Amqp091 => Box::new(amqp091::Amqp091::new(spec.is_transactional)),
        Protocol::Amqp10 => Box::<amqp10::Amqp10>::default(),
    }
}

/// Reads big-endian fields, and panics if the broker's frame is too short for them.
struct FieldReader<'a>(&'a [u8]);

impl<'a> FieldReader<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("a frame is cut short")
    }

    fn number(&mut self, bytes: usize) -> u64 {
        self.take(bytes).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Reads bytes that follow a length of `width` bytes.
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
