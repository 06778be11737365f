//! Runs a node's end of the link: greets each leader, sends the connections' requests, and reads what comes back.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::Time;
use weir_topics::forwarding_window;

use super::connection::RemoteConnection;
use super::events::FrameMessages;
use super::state::LinkState;
use crate::wire::{
    ConnectionId, Downward, Frame, FrameStream, Hello, LinkEpoch, LinkTimeouts, NodeReport, PortEnd, Upward,
    decode_items, encode_item,
};

/// With this much that the leader has not taken, requests stay with their connections.
const MAX_UNACKNOWLEDGED_BYTES: usize = 8 << 20;
/// A frame ends once it has this much. The leader is told as soon as so much of its own has arrived.
const FRAME_BYTES: usize = 256 << 10;

pub(super) struct UplinkWorker {
    link: Arc<LinkState>,
    timeouts: LinkTimeouts,
    connections: BTreeMap<ConnectionId, Arc<RemoteConnection>>,
    senders: VecDeque<Arc<RemoteConnection>>,
    /// What the next leader is to be told of this node.
    hello: Hello,
    leader: u64,
    /// A connection on which the leader has yet to accept the node.
    greeting: Option<PortEnd>,
    stream: FrameStream,
    /// Empty between steps, and kept for its capacity.
    items: Vec<u8>,
    /// Whether this epoch's leader has been sent the claims.
    has_rejoined: bool,
    has_said_goodbye: bool,
    unacknowledged_bytes: usize,
    last_report: Option<NodeReport>,
    last_heard: Time,
    last_served: Time,
    next_heartbeat: Time,
}

impl UplinkWorker {
    pub(super) fn new(link: Arc<LinkState>, incarnation: u64, timeouts: LinkTimeouts, now: Time) -> Self {
        Self {
            link,
            timeouts,
            connections: BTreeMap::new(),
            senders: VecDeque::new(),
            hello: Hello {
                incarnation,
                was_welcomed: false,
                is_survivor: false,
                epoch: LinkEpoch::default(),
                received: 0,
                logged: 0,
            },
            leader: 0,
            greeting: None,
            stream: FrameStream::default(),
            items: Vec::new(),
            has_rejoined: false,
            has_said_goodbye: false,
            unacknowledged_bytes: 0,
            last_report: None,
            last_heard: now,
            last_served: now,
            next_heartbeat: now,
        }
    }

    fn port(&self) -> Option<&PortEnd> {
        self.greeting.as_ref().or(self.stream.port.as_ref())
    }

    fn disconnect(&mut self) {
        (self.greeting, self.stream.port) = (None, None);
    }

    fn greet(&mut self, leader: u64, port: PortEnd, now: Time) {
        self.disconnect();
        port.send(Frame::Hello(Hello { received: self.stream.received, ..self.hello }).encode(&[]));
        (self.leader, self.greeting, self.last_heard) = (leader, Some(port), now);
    }

    fn read(&mut self, now: Time, waker: &Waker) {
        let Some(port) = self.port() else { return };
        let (has_heard, is_closed) = (port.has_heard(waker), port.is_closed());
        while let Some(frame) = self.port().and_then(PortEnd::next_frame) {
            if let Err(error) = self.take_frame(&frame, now) {
                // What the rest of the frame said is lost, so the node's claims can no longer be right.
                tracing::error!(leader = self.leader, %error, "cannot read what the leader has sent");
                self.close_clients(now);
            }
        }
        if has_heard {
            self.last_heard = now;
            self.link.standing.lock().last_heard = Some((self.leader, now));
            if self.is_served() {
                self.last_served = now;
            }
        }
        if is_closed || now.since(self.last_heard) >= self.timeouts.silence {
            self.disconnect();
        }
    }

    fn is_served(&self) -> bool {
        self.has_rejoined && self.stream.port.is_some()
    }

    fn take_frame(&mut self, frame: &[u8], now: Time) -> postcard::Result<()> {
        let (frame, items) = Frame::decode(frame)?;
        match (frame, self.greeting.take()) {
            (Frame::Accepted { epoch, received }, Some(port)) if epoch >= self.hello.epoch => {
                if mem::replace(&mut self.hello.epoch, epoch) != epoch {
                    (self.stream, self.has_rejoined, self.has_said_goodbye) = (FrameStream::default(), false, false);
                }
                self.stream.resume(port, received);
            }
            (Frame::Refused, _) if self.has_said_goodbye => {
                let mut standing = self.link.standing.lock();
                standing.has_left = true;
                standing.leaver.iter().for_each(Waker::wake_by_ref);
            }
            (Frame::Refused, _) => {
                let clients = self.connections.len();
                tracing::warn!(clients, "closing this node's clients, since the leader has given up on them");
                self.close_clients(now);
            }
            (Frame::Ack { received, .. }, None) => self.stream.acknowledge(received),
            (Frame::Items | Frame::LoggedItems(_), None) => {
                self.stream.received += 1;
                self.unacknowledged_bytes += items.len();
                if let Frame::LoggedItems(number) = frame {
                    if number <= self.hello.logged {
                        return Ok(());
                    }
                    self.hello.logged = number;
                }
                self.take_items(items, now)?;
            }
            _ => self.disconnect(),
        }
        Ok(())
    }

    fn take_items(&mut self, items: &[u8], now: Time) -> postcard::Result<()> {
        let mut messages = FrameMessages::default();
        for item in decode_items(items) {
            match item? {
                Downward::Welcome => self.rejoin(now),
                Downward::Report(report) => {
                    self.link.leader_memory.store(report.memory as u64, Relaxed);
                    *self.link.rules.write() = report.rules.into();
                }
                Downward::Messages(number, run) => _ = messages.insert(number, run),
                Downward::Connection(id, event) => {
                    if self.connections.get(&id).is_some_and(|it| !it.take_event(event, &messages, now)) {
                        self.connections.remove(&id);
                    }
                }
            }
        }
        Ok(())
    }

    /// Sends every claim at once, since the leader serves nobody until it has them.
    fn rejoin(&mut self, now: Time) {
        (self.hello.was_welcomed, self.hello.is_survivor, self.has_rejoined, self.last_report) =
            (true, true, true, None);
        let mut items = Vec::new();
        for connection in self.connections.values() {
            connection.put_claim(&mut items, now);
            if items.len() >= FRAME_BYTES {
                self.stream.send(Frame::Items.encode(&mem::take(&mut items)));
            }
        }
        self.put_report(&mut items, now);
        encode_item(&Upward::Rejoined, &mut items);
        self.stream.send(Frame::Items.encode(&items));
    }

    /// The node begins again as a new incarnation, of which the leader knows nothing.
    fn close_clients(&mut self, now: Time) {
        self.take_senders();
        self.senders.clear();
        mem::take(&mut self.connections).into_values().for_each(|connection| connection.cut_off());
        let Hello { incarnation, is_survivor, .. } = self.hello;
        *self = Self::new(self.link.clone(), incarnation.wrapping_add(1), self.timeouts, now);
        self.hello.is_survivor = is_survivor;
    }

    fn take_senders(&mut self) {
        for sender in mem::take(&mut *self.link.senders.lock()).into_iter().filter(|it| it.is_open()) {
            self.connections.entry(sender.id).or_insert_with(|| sender.clone());
            self.senders.push_back(sender);
        }
    }

    fn write(&mut self, is_leaving: bool) {
        let items = &mut self.items;
        while self.stream.unacknowledged_bytes() < MAX_UNACKNOWLEDGED_BYTES
            && let Some(sender) = self.senders.pop_front()
        {
            sender.put_unsent(items);
            if items.len() >= FRAME_BYTES {
                self.stream.send(Frame::Items.encode_and_clear(items));
            }
        }
        if is_leaving && self.connections.is_empty() && !mem::replace(&mut self.has_said_goodbye, true) {
            encode_item(&Upward::Goodbye, items);
        }
        if !items.is_empty() {
            self.stream.send(Frame::Items.encode_and_clear(items));
        }
    }

    fn put_report(&mut self, items: &mut Vec<u8>, now: Time) {
        let report = NodeReport {
            forwarding_window: forwarding_window(self.link.memory.usage(now)).next_power_of_two() as u64,
            dropped: mem::take(&mut self.link.dropped.lock()),
            traffic: self.link.traffic.get().map(|take| take()).unwrap_or_default(),
        };
        if self.last_report.as_ref() != Some(&report) {
            encode_item(&Upward::Report(report.clone()), items);
            self.last_report = Some(report.without_counts());
        }
    }

    fn beat(&mut self, now: Time) {
        self.next_heartbeat = now + self.timeouts.heartbeat;
        let watched = mem::take(&mut *self.link.watched.lock());
        watched.iter().for_each(|connection| connection.tick(now));
        let mut items = Vec::new();
        if self.is_served() {
            self.put_report(&mut items, now);
        }
        if !items.is_empty() {
            self.stream.send(Frame::Items.encode(&items));
        }
    }
}

impl Worker for UplinkWorker {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        self.link.worker.register(waker);
        let (new_port, is_leaving) = {
            let mut standing = self.link.standing.lock();
            (standing.new_port.take().filter(|_| !standing.has_left), standing.leaver.is_some())
        };
        self.read(now, waker);
        if let Some((leader, port)) = new_port {
            self.greet(leader, port, now);
            self.read(now, waker);
        }
        let is_beat = now >= self.next_heartbeat;
        if is_beat {
            self.beat(now);
        }
        self.take_senders();
        if self.connections.is_empty() && !self.is_served() {
            self.last_served = now;
        } else if now.since(self.last_served) >= self.timeouts.give_up {
            let clients = self.connections.len();
            tracing::warn!(clients, "closing this node's clients, since no leader serves them");
            self.close_clients(now);
        }
        if self.is_served() {
            self.write(is_leaving);
        }
        if is_beat || self.unacknowledged_bytes >= FRAME_BYTES {
            self.unacknowledged_bytes = 0;
            self.stream.send_control(Frame::Ack { received: self.stream.received, logged: self.hello.logged });
        }
        let mut standing = self.link.standing.lock();
        (standing.is_served, standing.clients) = (self.is_served(), self.connections.len());
        Ok(WorkerProgress::Idle { until: Some(self.next_heartbeat) })
    }
}
