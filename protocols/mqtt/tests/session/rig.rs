//! A broker in memory, and clients that write their packets by hand.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::BytesMut;
use mqttbytes::v5;
use weir_access::Authenticator;
use weir_core::{Engine, MemoryDisk, Settings, Worker, WorkerProgress, Workers};
use weir_gateway::{BrokerServices, ConnectionStatus, Output, ProtocolConnection};
use weir_model::{Overflow, PropertyFormat, Time, ViewReaders};
use weir_mqtt::Server;
use weir_topics::{BACKLOG_BYTES, Topics};

const START: Time = Time::from_ms(1_000_000);

pub(crate) const EXPIRY: Duration = Duration::from_secs(100);
pub(crate) const ROOM_BYTES: usize = 8 * BACKLOG_BYTES;
pub(crate) const PING: &[u8] = b"\xC0\0";
pub(crate) const PONG: &[u8] = b"\xD0\0";

pub(crate) struct Rig {
    pub disk: Arc<MemoryDisk>,
    settings: (Settings, weir_mqtt::Settings),
    pub engine: Engine,
    workers: RefCell<(Workers, Box<dyn Worker>)>,
    pub topics: Topics,
    pub gate: Authenticator,
    pub server: Server,
    pub now: Cell<Time>,
}

impl Rig {
    pub(crate) fn new() -> Rc<Self> {
        Self::with(|_| ())
    }

    pub(crate) fn with(adjust: impl FnOnce(&mut Settings)) -> Rc<Self> {
        let mut settings = Settings::default();
        adjust(&mut settings);
        Self::start(MemoryDisk::default(), (settings, Default::default()), START)
    }

    pub(crate) fn with_mqtt(adjust: impl FnOnce(&mut weir_mqtt::Settings)) -> Rc<Self> {
        let mut settings = weir_mqtt::Settings::default();
        adjust(&mut settings);
        Self::start(MemoryDisk::default(), (Settings::default(), settings), START)
    }

    /// A broker whose backlogs each hold this many messages.
    pub(crate) fn with_backlogs_of(max_messages: u64, overflow: Overflow) -> Rc<Self> {
        Self::with(|settings| {
            settings.session_queues.retention.max_messages = Some(max_messages);
            settings.session_queues.overflow = overflow;
        })
    }

    /// A new broker on what this one has synced.
    pub(crate) fn after_power_loss(&self) -> Rc<Self> {
        Self::start(self.disk.after_power_loss(|| false), self.settings.clone(), self.now.get())
    }

    fn start(disk: MemoryDisk, settings: (Settings, weir_mqtt::Settings), now: Time) -> Rc<Self> {
        let disk = Arc::new(disk);
        let (engine, workers) = Engine::open(disk.clone(), settings.0.clone(), now).unwrap();
        let (gate, readers) =
            (Authenticator::default(), ViewReaders::default().with(PropertyFormat::Mqtt, weir_mqtt::read_view));
        let backend = BrokerServices::open(&engine, readers, gate.clone(), now).unwrap();
        let (server, sessions) = Server::open(&backend, settings.1.clone(), now).unwrap();
        let topics = backend.topics().clone();
        Rc::new(Self {
            disk,
            settings,
            engine,
            workers: (workers, sessions).into(),
            topics,
            gate,
            server,
            now: now.into(),
        })
    }

    /// Lets the workers do all that is due.
    pub(crate) fn catch_up(&self) {
        let (core, sessions) = &mut *self.workers.borrow_mut();
        loop {
            core.run_until_idle(self.now.get()).unwrap();
            if sessions.step(self.now.get(), Waker::noop()).unwrap() != WorkerProgress::Busy {
                return;
            }
        }
    }

    /// Takes the disk's free space below its reserve, or gives it back, and lets the broker notice.
    pub(crate) fn set_disk_full(&self, is_full: bool) {
        self.disk.set_capacity(is_full.then(|| self.disk.used_bytes() + (64 << 20)));
        self.pass(Duration::from_secs(1));
        self.catch_up();
    }

    /// Leaves a subscriber [`ROOM_BYTES`] of memory, so that it is behind at [`BACKLOG_BYTES`].
    pub(crate) fn with_little_room(self: Rc<Self>) -> Rc<Self> {
        self.engine.set_memory_budget(100 << 20, || (60 << 20) - ROOM_BYTES as u64);
        self
    }

    pub(crate) fn pass(&self, duration: Duration) {
        self.now.set(self.now.get() + duration);
    }

    pub(crate) fn open(self: &Rc<Self>) -> Peer {
        self.open_with(|waker| self.server.accept(([127, 0, 0, 1], 1).into(), waker, self.now.get()))
    }

    pub(crate) fn open_with(self: &Rc<Self>, open: impl FnOnce(Waker) -> Box<dyn ProtocolConnection>) -> Peer {
        let woken = Arc::new(Woken::default());
        let session = open(woken.clone().into());
        Peer {
            rig: self.clone(),
            session,
            woken,
            input: Vec::new(),
            out: Output::default(),
            status: ConnectionStatus::Closing,
        }
    }

    pub(crate) fn connect(self: &Rc<Self>, connect: Vec<u8>) -> Peer {
        let mut peer = self.open();
        let connack = peer.greet(&connect).remove(0);
        assert_eq!((connack[0], connack[3]), (0x20, 0), "{connack:02x?}");
        peer
    }

    pub(crate) fn client(self: &Rc<Self>, id: &str) -> Peer {
        self.connect(connect(id, 0, &[]))
    }

    /// A client with a session that lasts for [`EXPIRY`], whether that was there before, and what follows CONNACK.
    pub(crate) fn resume(self: &Rc<Self>, id: &str) -> (Peer, bool, Vec<Vec<u8>>) {
        let mut peer = self.open();
        let mut packets = peer.greet(&resume(id, &[]));
        let connack = packets.remove(0);
        assert_eq!((connack[0], connack[3]), (0x20, 0), "{connack:02x?}");
        (peer, connack[2] == 1, packets)
    }

    /// A new persistent session with one subscription.
    pub(crate) fn lasting(self: &Rc<Self>, id: &str, filter: &str, qos: u8) -> Peer {
        let (mut peer, session_present, _) = self.resume(id);
        assert_eq!((session_present, peer.subscribe(filter, qos, &[("ack-mode", "auto")])), (false, qos));
        peer
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct Peer {
    rig: Rc<Rig>,
    pub session: Box<dyn ProtocolConnection>,
    woken: Arc<Woken>,
    input: Vec<u8>,
    pub out: Output,
    pub status: ConnectionStatus,
}

impl Peer {
    pub(crate) fn send(&mut self, bytes: &[u8]) {
        self.input.extend(bytes);
        let used = self.session.receive(&self.input, self.rig.now.get(), &mut self.out);
        self.input.drain(..used);
        self.status = self.session.poll(self.rig.now.get(), &mut self.out);
    }

    /// Polls only for as long as the session asks for that, as the broker does.
    pub(crate) fn follow_wakes(&mut self) {
        while self.woken.0.swap(false, Relaxed) {
            self.status = self.session.poll(self.rig.now.get(), &mut self.out);
        }
    }

    /// What may be sent without the disk doing anything more.
    pub(crate) fn ready(&mut self) -> Vec<u8> {
        self.out.take_ready(self.rig.engine.committed())
    }

    /// The packets that arrive once the broker has caught up.
    pub(crate) fn read(&mut self) -> Vec<Vec<u8>> {
        let mut bytes = Vec::new();
        for _ in 0..3 {
            self.rig.catch_up();
            self.status = self.session.poll(self.rig.now.get(), &mut self.out);
            bytes.extend(self.ready());
        }
        let mut rest = &bytes[..];
        let next = || rest.split_off(..mqttbytes::check(rest.iter(), usize::MAX).ok()?.frame_length());
        std::iter::from_fn(next).map(<[u8]>::to_vec).collect()
    }

    pub(crate) fn ask(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        self.send(bytes);
        self.read()
    }

    /// Sends a CONNECT, and waits if an earlier connection has its id.
    pub(crate) fn greet(&mut self, connect: &[u8]) -> Vec<Vec<u8>> {
        self.send(connect);
        if self.out.is_empty() {
            self.wait_for_deadline();
        }
        self.read()
    }

    /// Subscribes over MQTT 5, and returns SUBACK's code.
    pub(crate) fn subscribe(&mut self, filter: &str, options: u8, user: &[(&str, &str)]) -> u8 {
        *self.ask(&subscribe(filter, options, user))[0].last().unwrap()
    }

    pub(crate) fn deliveries(&mut self) -> Vec<v5::Publish> {
        self.read().iter().map(|packet| delivery(packet)).collect()
    }

    /// The code in the DISCONNECT that closes the connection.
    pub(crate) fn closed_with(&mut self) -> u8 {
        let last = self.read().pop().expect("a DISCONNECT");
        assert_eq!((last[0], self.status), (0xE0, ConnectionStatus::Closing));
        last[2]
    }

    pub(crate) fn wait_for_deadline(&self) {
        let ConnectionStatus::Open { deadline: Some(deadline), .. } = self.status else { panic!("no deadline is set") };
        self.rig.now.set(deadline);
    }

    pub(crate) fn wants_input(&self) -> bool {
        matches!(self.status, ConnectionStatus::Open { wants_input: true, .. })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.session.disconnected(self.rig.now.get());
    }
}

pub(crate) fn delivery(packet: &[u8]) -> v5::Publish {
    match v5::read(&mut BytesMut::from(packet), usize::MAX) {
        Ok(v5::Packet::Publish(publish)) => publish,
        other => panic!("not a delivery: {other:?}"),
    }
}

pub(crate) fn property<'a>(delivery: &'a v5::Publish, name: &str) -> Option<&'a str> {
    delivery.properties.as_ref()?.user_properties.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1)
}

pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    let mut digits: Vec<u8> =
        (0..4).map(|n| bytes.len() >> (7 * n)).take_while(|&rest| rest > 0).map(|rest| rest as u8 | 0x80).collect();
    let last = digits.pop().unwrap_or_default() & 0x7F;
    [&digits[..], &[last], bytes].concat()
}

pub(crate) fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first], sized(&parts.concat())].concat()
}

pub(crate) fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn user_properties(pairs: &[(&str, &str)]) -> Vec<u8> {
    sized(&pairs.iter().flat_map(|(name, value)| [vec![0x26], text(name), text(value)].concat()).collect::<Vec<_>>())
}

pub(crate) fn connect(id: &str, keep_alive: u8, properties: &[u8]) -> Vec<u8> {
    packet(0x10, &[b"\0\x04MQTT\x05\x02\0", &[keep_alive], &sized(properties), &text(id)])
}

/// A CONNECT without Clean Start, for a session that lasts for [`EXPIRY`].
pub(crate) fn resume(id: &str, properties: &[u8]) -> Vec<u8> {
    packet(0x10, &[b"\0\x04MQTT\x05\0\0\0", &sized(&[b"\x11\0\0\0\x64", properties].concat()), &text(id)])
}

pub(crate) fn connect_v3(id: &str) -> Vec<u8> {
    packet(0x10, &[b"\0\x04MQTT\x04\x02\0\0", &text(id)])
}

pub(crate) fn subscribe(filter: &str, options: u8, user: &[(&str, &str)]) -> Vec<u8> {
    packet(0x82, &[&[0, 1], &user_properties(user), &text(filter), &[options]])
}

pub(crate) fn publish(topic: &str, qos: u8, id: u8, user: &[(&str, &str)], payload: &[u8]) -> Vec<u8> {
    let id = if qos == 0 { &[][..] } else { &[0, id] };
    packet(0x30 | qos << 1, &[&text(topic), id, &user_properties(user), payload])
}

/// PUBACK, PUBREC, PUBREL or PUBCOMP by its first byte.
pub(crate) fn ack(first: u8, id: u16) -> Vec<u8> {
    packet(first, &[&id.to_be_bytes()])
}

/// The PUBACK or PUBREC of a message that a queue has stored.
pub(crate) fn stored_as(first: u8, id: u16, message_id: &str) -> Vec<u8> {
    packet(first, &[&id.to_be_bytes(), &[0], &user_properties(&[("message-id", message_id)])])
}

/// A PUBLISH by its first byte, with any id and properties.
pub(crate) fn publish_as(first: u8, topic: &str, id: u16, properties: &[u8], payload: &[u8]) -> Vec<u8> {
    let id = if first & 0b110 == 0 { &[][..] } else { &id.to_be_bytes() };
    packet(first, &[&text(topic), id, &sized(properties), payload])
}

/// The reason code in a PUBACK or PUBREC.
pub(crate) fn code_of(ack: &[u8]) -> u8 {
    let length_bytes = 1 + usize::from(ack[1] >= 0x80);
    ack.get(3 + length_bytes).copied().unwrap_or_default()
}

pub(crate) fn payloads(packets: &[Vec<u8>]) -> Vec<String> {
    packets.iter().map(|packet| String::from_utf8(delivery(packet).payload.into()).unwrap()).collect()
}
