use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(crate) use fe2o3_amqp_types::definitions::{Error, Handle, Role};
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
pub(crate) use fe2o3_amqp_types::messaging::*;
pub(crate) use fe2o3_amqp_types::performatives::*;
pub(crate) use serde_amqp::Value;
use weir_core::{Engine, MemoryDisk, Settings, Workers};
use weir_exchanges::Exchanges;
use weir_gateway::{BrokerServices, ConnectionStatus, Output, ProtocolConnection};
use weir_model::{MessageView, PropertyFormat, Time, ViewReaders};

pub(crate) const QUEUE: &str = "$queue/q";
pub(crate) const LIMIT: usize = 100_000;
pub(crate) type Frames = Vec<(Performative, Vec<u8>)>;

/// One connection to a broker of its own.
pub(crate) struct Client {
    pub engine: Engine,
    pub exchanges: Exchanges,
    pub workers: Workers,
    pub session: Box<dyn ProtocolConnection>,
    pub out: Output,
    pub now: Time,
    pub status: ConnectionStatus,
    pub largest_frame: usize,
    pub heartbeats: usize,
}

impl Client {
    /// MQTT messages read as whatever `reader` makes of them.
    pub(crate) fn connected(reader: fn(&weir_model::Message) -> MessageView) -> Self {
        Self::connected_with(Settings::default(), reader)
    }

    pub(crate) fn connected_with(mut settings: Settings, reader: fn(&weir_model::Message) -> MessageView) -> Self {
        let now = Time::from_ms(1_000_000);
        settings.limits.message_bytes = LIMIT as u64;
        settings.defaults.consumer_timeout = Duration::from_secs(45);
        settings.defaults.retry = weir_core::RetryPolicy::IMMEDIATE;
        settings.virtual_host("other");
        let (engine, workers) = Engine::open(Arc::new(MemoryDisk::default()), settings, now).unwrap();
        let readers = ViewReaders::default()
            .with(PropertyFormat::Mqtt, reader)
            .with(PropertyFormat::Amqp10, weir_amqp10::read_view);
        let backend = BrokerServices::open(&engine, readers, Default::default(), now).unwrap();
        let exchanges = backend.exchanges().clone();
        let session = weir_amqp10::accept(&backend, ([127, 0, 0, 1], 1).into(), Waker::noop().clone(), now);
        let (out, status) = (Output::default(), ConnectionStatus::Closing);
        Self { engine, exchanges, workers, session, out, now, status, largest_frame: 0, heartbeats: 0 }
    }

    pub(crate) fn open() -> Self {
        Self::connected(|_| MessageView::default()).opened(131_072, None, 1000)
    }

    /// With a session, and a publishing link to [`QUEUE`] on handle 0.
    pub(crate) fn opened(mut self, frame_bytes: u32, idle_ms: Option<u32>, window: u32) -> Self {
        self.say_open("localhost", frame_bytes, idle_ms);
        self.begin(0, window);
        self.send(attach(0, Role::Sender, QUEUE), &[]);
        use Performative::*;
        assert!(matches!(self.frames()[..], [(Open(_), _), (Begin(_), _), (Attach(_), _), (Flow(_), _)]));
        self
    }

    pub(crate) fn say_open(&mut self, hostname: &str, frame_bytes: u32, idle_ms: Option<u32>) {
        self.feed(b"AMQP\0\x01\0\0");
        assert_eq!(self.out.take_ready(self.engine.committed()), b"AMQP\0\x01\0\0");
        let idle = idle_ms.map_or(Value::Null, Value::Uint);
        self.send_fields(0, 0x10, vec!["test".into(), hostname.into(), Value::Uint(frame_bytes), Value::Null, idle]);
    }

    pub(crate) fn begin(&mut self, channel: u16, window: u32) {
        self.send_fields(
            channel,
            0x11,
            vec![Value::Null, Value::Uint(u32::MAX), Value::Uint(window), Value::Uint(1000)],
        );
    }

    pub(crate) fn declare(&self, queue: &str, arguments: &[(&str, weir_model::Value<'_>)]) {
        let arguments = weir_model::QueueArguments::parse(arguments.iter().copied()).unwrap();
        self.engine.declare(&weir_model::QueueSource::parse(queue).unwrap(), Some(&arguments), self.now).unwrap();
    }

    /// How many messages wait in a queue, if it exists.
    pub(crate) fn waiting(&self, queue: &str) -> Option<u64> {
        self.engine.declare(&weir_model::QueueSource::parse(queue).unwrap(), None, self.now).ok().map(|it| it.messages)
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        assert_eq!(self.session.receive(bytes, self.now, &mut self.out), bytes.len());
    }

    pub(crate) fn send(&mut self, performative: impl serde::Serialize, payload: &[u8]) {
        self.feed(&frame(performative, payload));
    }

    pub(crate) fn send_on(&mut self, channel: u16, performative: impl serde::Serialize, payload: &[u8]) {
        self.feed(&framed(channel, &[&serde_amqp::to_vec(&performative).unwrap(), payload].concat()));
    }

    fn send_fields(&mut self, channel: u16, code: u8, fields: Vec<Value>) {
        self.feed(&framed(
            channel,
            &[&[0, 0x53, code], &serde_amqp::to_vec(&Value::List(fields)).unwrap()[..]].concat(),
        ));
    }

    /// Publishes encoded messages, and checks that they are accepted.
    pub(crate) fn publish(&mut self, messages: &[Vec<u8>]) {
        self.feed(&(0..).zip(messages).flat_map(|(id, message)| frame(transfer(id), message)).collect::<Vec<_>>());
        assert_eq!(self.outcomes(), [format!("0-{} accepted", messages.len() - 1)]);
    }

    /// Attaches a consumer on handle 1.
    pub(crate) fn consume(&mut self, address: &str, change: impl FnOnce(&mut Attach)) {
        let mut request = attach(1, Role::Receiver, address);
        change(&mut request);
        self.send(request, &[]);
        assert!(matches!(&self.frames()[..], [(Performative::Attach(reply), _)] if reply.source.is_some()));
    }

    pub(crate) fn dispose(&mut self, first: u32, last: u32, settled: bool, state: DeliveryState) {
        let (role, last, state) = (Role::Receiver, Some(last), Some(state));
        self.send(Disposition { role, first, last, settled, state, batchable: false }, &[]);
    }

    pub(crate) fn wait(&mut self, seconds: u64) -> Frames {
        self.now = self.now + Duration::from_secs(seconds);
        self.frames()
    }

    /// What the broker sends once it has nothing left to do.
    pub(crate) fn frames(&mut self) -> Frames {
        for _ in 0..3 {
            self.workers.run_until_idle(self.now).unwrap();
            self.status = self.session.poll(self.now, &mut self.out);
        }
        let bytes = self.out.take_ready(self.engine.committed());
        let (mut rest, mut frames) = (&bytes[..], Vec::new());
        while let Some(&size) = rest.first_chunk() {
            let frame = rest.split_off(..u32::from_be_bytes(size) as usize).unwrap();
            self.largest_frame = self.largest_frame.max(frame.len());
            if frame.len() == 8 {
                self.heartbeats += 1;
                continue;
            }
            let list_bytes = u32::from_be_bytes(frame[12..16].try_into().unwrap()) as usize;
            let (performative, payload) = frame[8..].split_at(8 + list_bytes);
            frames.push((serde_amqp::from_slice(performative).unwrap(), payload.to_vec()));
        }
        frames
    }

    pub(crate) fn messages(&mut self) -> Vec<Message<Body<Value>>> {
        self.frames().iter().map(|(_, payload)| decode(payload)).collect()
    }

    /// Each disposition, detach, end and close in a few words.
    pub(crate) fn outcomes(&mut self) -> Vec<String> {
        let condition = |error: Option<Error>| {
            let symbol = serde_amqp::to_vec(&error.unwrap().condition).unwrap();
            String::from_utf8(symbol[2..].to_vec()).unwrap()
        };
        let describe = |(performative, _)| match performative {
            Performative::Disposition(Disposition { first, last, state, settled: true, .. }) => Some(match state {
                Some(DeliveryState::Accepted(_)) => format!("{first}-{} accepted", last.unwrap()),
                Some(DeliveryState::Rejected(rejected)) => format!("{first} {}", condition(rejected.error)),
                Some(DeliveryState::Released(_)) => format!("{first} released"),
                other => panic!("{other:?}"),
            }),
            Performative::Detach(detach) => Some(format!("detach {}", condition(detach.error))),
            Performative::End(end) => Some(format!("end {}", condition(end.error))),
            Performative::Close(close) => Some(format!("close {}", condition(close.error))),
            _ => None,
        };
        self.frames().into_iter().filter_map(describe).collect()
    }
}

fn framed(channel: u16, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &[2, 0][..], &channel.to_be_bytes(), body].concat()
}

pub(crate) fn frame(performative: impl serde::Serialize, payload: &[u8]) -> Vec<u8> {
    framed(0, &[&serde_amqp::to_vec(&performative).unwrap(), payload].concat())
}

pub(crate) fn data(body: &[u8]) -> Vec<u8> {
    serde_amqp::to_vec(&Data(body.to_vec().into())).unwrap()
}

pub(crate) fn encode<B: SerializableBody>(message: Message<B>) -> Vec<u8> {
    serde_amqp::to_vec(&Serializable(message)).unwrap()
}

pub(crate) fn decode(payload: &[u8]) -> Message<Body<Value>> {
    serde_amqp::from_slice::<Deserializable<_>>(payload).unwrap().0
}

pub(crate) fn attach(handle: u32, role: Role, address: &str) -> Attach {
    Attach {
        name: format!("link-{handle}"),
        handle: Handle(handle),
        role,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: Some(Box::new(address.into())),
        target: Some(Box::new(Target::from(address).into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub(crate) fn transfer(id: u32) -> Transfer {
    Transfer {
        handle: Handle(0),
        delivery_id: Some(id),
        delivery_tag: Some(id.to_be_bytes().to_vec().into()),
        message_format: Some(0),
        settled: None,
        more: false,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted: false,
        batchable: false,
    }
}

/// Credit for handle 1, from a client that has seen `seen` deliveries.
pub(crate) fn credit(seen: u32, credit: u32) -> Flow {
    Flow {
        next_incoming_id: Some(0),
        incoming_window: 1000,
        next_outgoing_id: 0,
        outgoing_window: 1000,
        handle: Some(Handle(1)),
        delivery_count: Some(seen),
        link_credit: Some(credit),
        available: None,
        drain: false,
        echo: false,
        properties: None,
    }
}
