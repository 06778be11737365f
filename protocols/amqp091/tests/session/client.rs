//! A client that frames by hand, and reads what comes back with `amq-protocol`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
pub(crate) use amq_protocol::protocol::{
    AMQPClass, BasicProperties, basic, channel, confirm, connection, exchange, queue, tx,
};
use amq_protocol::protocol::{gen_class, parse_class};
pub(crate) use amq_protocol::types::{AMQPValue, FieldTable};
use weir_core::{Engine, MemoryDisk, Settings, Workers};
use weir_gateway::{BrokerServices, ConnectionStatus, Output, ProtocolConnection};
use weir_model::{PropertyFormat, Time, ViewReaders};

/// `method!(Basic, basic::Ack { delivery_tag: 1 })`, with the other fields at their defaults.
macro_rules! method {
    ($class:ident, $module:ident::$name:ident { $($field:ident $(: $value:expr)?),* }) => {{
        #[allow(clippy::needless_update)]
        let fields = $module::$name { $($field $(: $value)?,)* ..Default::default() };
        AMQPClass::$class($module::AMQPMethod::$name(fields))
    }};
}
pub(crate) use method;

pub(crate) const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";

pub(crate) struct Broker {
    pub engine: Engine,
    workers: RefCell<Workers>,
    backend: BrokerServices,
    pub now: Cell<Time>,
}

impl Broker {
    pub(crate) fn new() -> Self {
        Self::with(Settings::default(), ViewReaders::default())
    }

    pub(crate) fn with(settings: Settings, readers: ViewReaders) -> Self {
        let now = Time::from_ms(1_000_000);
        let (engine, workers) = Engine::open(Arc::new(MemoryDisk::default()), settings, now).unwrap();
        let readers = readers.with(PropertyFormat::Amqp091, weir_amqp091::read_view);
        Self {
            backend: BrokerServices::open(&engine, readers, Default::default(), now).unwrap(),
            engine,
            workers: workers.into(),
            now: now.into(),
        }
    }

    pub(crate) fn work(&self) {
        self.workers.borrow_mut().run_until_idle(self.now.get()).unwrap();
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.now.set(self.now.get() + Duration::from_secs(seconds));
        self.work();
    }

    pub(crate) fn accept(&self) -> Client<'_> {
        let session =
            weir_amqp091::accept(&self.backend, ([127, 0, 0, 1], 1).into(), Waker::noop().clone(), self.now.get());
        Client { broker: self, session, out: Output::default(), unread: Vec::new(), frame_max: 131_072 }
    }

    /// A client with channel 1 open.
    pub(crate) fn connect(&self) -> Client<'_> {
        self.connect_tuned(131_072, 0)
    }

    pub(crate) fn connect_tuned(&self, frame_max: u32, heartbeat: u16) -> Client<'_> {
        self.connect_to("/", frame_max, heartbeat)
    }

    pub(crate) fn connect_to(&self, virtual_host: &str, frame_max: u32, heartbeat: u16) -> Client<'_> {
        let mut client = self.accept();
        client.frame_max = frame_max as usize;
        client.feed(&[PROTOCOL_HEADER, &handshake("PLAIN", frame_max, heartbeat, virtual_host)].concat());
        assert_eq!(client.methods().last(), Some(&method!(Connection, connection::OpenOk {})));
        client.open(1);
        client
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Method(u16, AMQPClass),
    Content(Box<Received>),
    Heartbeat,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Received {
    pub method: AMQPClass,
    pub raw_properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Received {
    pub(crate) fn deliver(&self) -> &basic::Deliver {
        let AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver)) = &self.method else { panic!("{self:?}") };
        deliver
    }

    pub(crate) fn properties(&self) -> BasicProperties {
        parse_properties(&self.raw_properties[..]).unwrap().1
    }

    pub(crate) fn header(&self, name: &str) -> Option<AMQPValue> {
        self.properties().headers().as_ref()?.inner().get(name).cloned()
    }
}

pub(crate) struct Client<'a> {
    broker: &'a Broker,
    pub session: Box<dyn ProtocolConnection>,
    pub out: Output,
    unread: Vec<u8>,
    frame_max: usize,
}

impl Client<'_> {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
        let used = self.session.receive(&self.unread, self.broker.now.get(), &mut self.out);
        self.unread.drain(..used);
        self.poll();
    }

    pub(crate) fn poll(&mut self) -> ConnectionStatus {
        self.session.poll(self.broker.now.get(), &mut self.out)
    }

    pub(crate) fn send(&mut self, channel: u16, method: AMQPClass) {
        self.feed(&method_frame(channel, method));
    }

    /// Lets the broker finish its work, and returns all that it sent.
    pub(crate) fn events(&mut self) -> Vec<Event> {
        let mut bytes = Vec::new();
        loop {
            self.broker.work();
            self.poll();
            if self.out.is_empty() {
                return parse_events(&bytes, self.frame_max);
            }
            bytes.extend(self.out.take_ready(self.broker.engine.committed()));
        }
    }

    pub(crate) fn methods(&mut self) -> Vec<AMQPClass> {
        let method = |event| match event {
            Event::Method(_, method) => method,
            Event::Content(received) => received.method,
            Event::Heartbeat => panic!("a heartbeat"),
        };
        self.events().into_iter().map(method).collect()
    }

    pub(crate) fn deliveries(&mut self) -> Vec<Received> {
        let content = |event| match event {
            Event::Content(received) => Some(*received),
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_))) => None,
            other => panic!("{other:?}"),
        };
        self.events().into_iter().filter_map(content).collect()
    }

    pub(crate) fn bodies(&mut self) -> Vec<String> {
        self.deliveries().into_iter().map(|received| String::from_utf8(received.body).unwrap()).collect()
    }

    /// The channel that was closed, or 0 for the connection, and the code.
    pub(crate) fn closed(&mut self) -> (u16, u16) {
        match self.events().pop() {
            Some(Event::Method(0, AMQPClass::Connection(connection::AMQPMethod::Close(close)))) => {
                (0, close.reply_code)
            }
            Some(Event::Method(on, AMQPClass::Channel(channel::AMQPMethod::Close(close)))) => (on, close.reply_code),
            other => panic!("not closed: {other:?}"),
        }
    }

    pub(crate) fn call(&mut self, method: AMQPClass) -> AMQPClass {
        self.send(1, method);
        let [reply] = self.methods().try_into().unwrap();
        reply
    }

    pub(crate) fn open(&mut self, channel: u16) {
        self.send(channel, method!(Channel, channel::Open {}));
        assert_eq!(self.events(), [Event::Method(channel, method!(Channel, channel::OpenOk {}))]);
    }

    pub(crate) fn confirm(&mut self) {
        assert_eq!(self.call(method!(Confirm, confirm::Select {})), method!(Confirm, confirm::SelectOk {}));
    }

    pub(crate) fn qos(&mut self, prefetch_count: u16, global: bool) {
        assert_eq!(self.call(method!(Basic, basic::Qos { prefetch_count, global })), method!(Basic, basic::QosOk {}));
    }

    /// Returns the counts of messages and consumers.
    pub(crate) fn declare(&mut self, name: &str) -> (u32, u32) {
        match self.call(method!(Queue, queue::Declare { queue: name.into(), durable: true })) {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok)) => (ok.message_count, ok.consumer_count),
            other => panic!("{other:?}"),
        }
    }

    /// Returns the name of the queue that `request` declares.
    pub(crate) fn declare_as(&mut self, request: AMQPClass) -> String {
        match self.call(request) {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok)) => ok.queue.to_string(),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn declare_with(&mut self, name: &str, arguments: &[(&str, AMQPValue)]) {
        self.declare_as(method!(Queue, queue::Declare { queue: name.into(), arguments: table(arguments) }));
    }

    pub(crate) fn declare_exchange(&mut self, name: &str, kind: &str) {
        let request = method!(Exchange, exchange::Declare { exchange: name.into(), kind: kind.into() });
        assert_eq!(self.call(request), method!(Exchange, exchange::DeclareOk {}));
    }

    pub(crate) fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        let (queue, exchange, routing_key) = (queue.into(), exchange.into(), key.into());
        assert_eq!(
            self.call(method!(Queue, queue::Bind { queue, exchange, routing_key })),
            method!(Queue, queue::BindOk {})
        );
    }

    pub(crate) fn get(&mut self, queue: &str) -> Option<Received> {
        self.send(1, method!(Basic, basic::Get { queue: queue.into() }));
        match <[_; 1]>::try_from(self.events()).unwrap() {
            [Event::Content(received)] => Some(*received),
            [Event::Method(1, AMQPClass::Basic(basic::AMQPMethod::GetEmpty(_)))] => None,
            other => panic!("{other:?}"),
        }
    }

    /// Fetches all that is waiting, and leaves it unsettled.
    pub(crate) fn drain(&mut self, queue: &str) -> Vec<String> {
        std::iter::from_fn(|| self.get(queue)).map(|received| String::from_utf8(received.body).unwrap()).collect()
    }

    /// Sends `bytes`, and returns the code that channel 1 is closed with. It is open again afterwards.
    pub(crate) fn refused(&mut self, bytes: &[u8]) -> u16 {
        self.feed(bytes);
        let (channel, code) = self.closed();
        assert_eq!(channel, 1, "the connection was closed with {code}");
        self.send(1, method!(Channel, channel::CloseOk {}));
        self.open(1);
        code
    }

    pub(crate) fn refused_call(&mut self, method: AMQPClass) -> u16 {
        self.refused(&method_frame(1, method))
    }

    pub(crate) fn disconnect(mut self) {
        self.session.disconnected(self.broker.now.get());
    }

    /// The consumer's tag is its address.
    pub(crate) fn consume(&mut self, address: &str, options: &[(&str, AMQPValue)]) {
        let (queue, consumer_tag) = (address.into(), address.into());
        self.send(1, method!(Basic, basic::Consume { queue, consumer_tag, arguments: table(options) }));
    }

    pub(crate) fn publish(&mut self, address: &str, bodies: &[&str]) {
        self.feed(&bodies.iter().flat_map(|body| message(address, NO_PROPERTIES, body.as_bytes())).collect::<Vec<_>>());
    }

    pub(crate) fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        self.send(1, method!(Basic, basic::Ack { delivery_tag, multiple }));
    }
}

pub(crate) const NO_PROPERTIES: &[u8] = &[0, 0];

pub(crate) fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind], &channel.to_be_bytes()[..], &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

pub(crate) fn method_frame(channel: u16, method: AMQPClass) -> Vec<u8> {
    frame(1, channel, &gen_class(&method)(WriteContext::from(Vec::new())).unwrap().write)
}

pub(crate) fn header_frame(channel: u16, size: u64, properties: &[u8]) -> Vec<u8> {
    frame(2, channel, &[&[0, 60, 0, 0], &size.to_be_bytes()[..], properties].concat())
}

pub(crate) fn publish_frame(channel: u16, address: &str) -> Vec<u8> {
    method_frame(channel, method!(Basic, basic::Publish { routing_key: address.into() }))
}

pub(crate) fn content(properties: &[u8], body: &[u8]) -> Vec<u8> {
    let parts = body.chunks(131_064).flat_map(|part| frame(3, 1, part));
    header_frame(1, body.len() as u64, properties).into_iter().chain(parts).collect()
}

pub(crate) fn message(address: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    [publish_frame(1, address), content(properties, body)].concat()
}

/// A mandatory message.
pub(crate) fn routed(exchange: &str, key: &str, properties: &[u8], body: &str) -> Vec<u8> {
    let publish =
        method!(Basic, basic::Publish { exchange: exchange.into(), routing_key: key.into(), mandatory: true });
    [method_frame(1, publish), content(properties, body.as_bytes())].concat()
}

pub(crate) fn handshake(mechanism: &str, frame_max: u32, heartbeat: u16, vhost: &str) -> Vec<u8> {
    let methods = [
        method!(Connection, connection::StartOk { mechanism: mechanism.into(), response: "\0any\0thing".into() }),
        method!(Connection, connection::TuneOk { channel_max: 100, frame_max, heartbeat }),
        method!(Connection, connection::Open { virtual_host: vhost.into() }),
    ];
    methods.into_iter().flat_map(|method| method_frame(0, method)).collect()
}

pub(crate) fn encode(properties: &BasicProperties) -> Vec<u8> {
    gen_properties(properties)(WriteContext::from(Vec::new())).unwrap().write
}

pub(crate) fn with_headers(headers: &[(&str, AMQPValue)]) -> Vec<u8> {
    encode(&BasicProperties::default().with_headers(table(headers)))
}

pub(crate) fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    entries.iter().map(|(name, value)| ((*name).into(), value.clone())).collect::<BTreeMap<_, _>>().into()
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub(crate) fn parse_events(mut bytes: &[u8], frame_max: usize) -> Vec<Event> {
    let mut next = || {
        let (&[kind, high, low, size @ ..], rest) = bytes.split_first_chunk::<7>()?;
        let (payload, rest) = rest.split_at(u32::from_be_bytes(size) as usize);
        assert!(payload.len() + 8 <= frame_max, "a payload of {} bytes", payload.len());
        bytes = rest.strip_prefix(&[0xCE]).unwrap();
        Some((kind, u16::from_be_bytes([high, low]), payload))
    };
    let mut events = Vec::new();
    while let Some((kind, channel, payload)) = next() {
        events.push(match (kind, parse_class(payload)) {
            (8, _) => Event::Heartbeat,
            (1, Ok(([], method))) if method.has_content() => {
                let Some((2, _, header)) = next() else { panic!("no content header") };
                let mut body = Vec::new();
                while body.len() as u64 != u64::from_be_bytes(header[4..12].try_into().unwrap()) {
                    let Some((3, _, part)) = next() else { panic!("the body is cut short") };
                    body.extend(part);
                }
                Event::Content(Box::new(Received { method, raw_properties: header[12..].to_vec(), body }))
            }
            (1, Ok(([], method))) => Event::Method(channel, method),
            other => panic!("{other:?}"),
        });
    }
    events
}
