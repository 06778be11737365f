//! The leader's end of one node's link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::task::Waker;

use weir_core::{Engine, Lsn};
use weir_model::Time;

use super::outbox::{Durability, Outbox};
use super::schedule::ConnectionKey;
use super::table::{LinkTable, StoredNode};
use crate::wire::{
    ConnectionId, Downward, Frame, FrameStream, Hello, LeaderReport, LinkEpoch, LinkTimeouts, NodeReport, PortEnd,
};

/// With this much on its way to a node, deliveries wait.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// With this much of a node's requests waiting, its frames are not acknowledged, which stops it.
const MAX_INPUT_BYTES: usize = 16 << 20;
/// A node is told as soon as so much of its frames has arrived.
const ACKNOWLEDGE_BYTES: usize = 256 << 10;

pub(super) struct ServedNode {
    pub id: u64,
    pub incarnation: u64,
    pub stream: FrameStream,
    pub outbox: Outbox,
    pub connections: BTreeMap<ConnectionId, ConnectionKey>,
    /// Those whose deliveries wait for room in the outbox.
    pub waiting_for_room: BTreeSet<ConnectionKey>,
    pub input_bytes: usize,
    pub report: NodeReport,
    pub has_rejoined: bool,
    /// Until it has said hello to this leader, the frames that an earlier one has logged for it.
    unsent: Option<StoredNode>,
    /// The numbers of its frames in the table, the last one given, and the last that the node has had.
    logged: VecDeque<u64>,
    last_logged: u64,
    pub received_logged: u64,
    told: Option<LeaderReport>,
    acknowledged: u64,
    unacknowledged_bytes: usize,
    /// When it counts as gone, unless it is heard from.
    pub deadline: Time,
}

impl ServedNode {
    pub(super) fn new(id: u64, stored: StoredNode, deadline: Time) -> Self {
        Self {
            id,
            incarnation: stored.incarnation,
            stream: FrameStream::default(),
            outbox: Outbox::default(),
            connections: BTreeMap::new(),
            waiting_for_room: BTreeSet::new(),
            input_bytes: 0,
            report: NodeReport::default(),
            has_rejoined: false,
            logged: stored.frames.keys().copied().collect(),
            last_logged: stored.frames.keys().next_back().copied().unwrap_or(0),
            unsent: Some(stored),
            received_logged: 0,
            told: None,
            acknowledged: 0,
            unacknowledged_bytes: 0,
            deadline,
        }
    }

    /// Continues on a new connection. On the first, the node is sent what earlier leaders have not got through to it.
    pub(super) fn accept(&mut self, port: PortEnd, hello: Hello, epoch: LinkEpoch) {
        port.send(Frame::Accepted { epoch, received: self.stream.received }.encode(&[]));
        self.stream.resume(port, if hello.epoch == epoch { hello.received } else { 0 });
        let Some(stored) = self.unsent.take() else { return };
        (self.last_logged, self.received_logged) = (self.last_logged.max(hello.logged), hello.logged);
        for (number, items) in stored.frames.into_iter().filter(|&(number, _)| number > hello.logged) {
            self.outbox.hold(Frame::LoggedItems(number).encode(items.body()), Lsn::default());
        }
        self.outbox.push(&Downward::Welcome, Durability::Committed);
    }

    /// Notes whether anything has arrived, and whether the connection has ended. Returns the frames that have come.
    pub(super) fn read(&mut self, timeouts: &LinkTimeouts, now: Time, waker: &Waker) -> Vec<bytes::Bytes> {
        let Some(port) = &self.stream.port else { return Vec::new() };
        let (has_heard, is_closed) = (port.has_heard(waker), port.is_closed());
        let frames = Vec::from_iter(std::iter::from_fn(|| port.next_frame()));
        self.unacknowledged_bytes += frames.iter().map(|frame| frame.len()).sum::<usize>();
        if has_heard {
            self.deadline = now + timeouts.silence;
        }
        if is_closed {
            (self.stream.port, self.deadline) = (None, self.deadline.min(now + timeouts.reconnect));
        }
        frames
    }

    /// The size at which its outbox is full.
    pub(super) fn outbox_limit(&self) -> usize {
        MAX_BACKLOG_BYTES.saturating_sub(self.stream.unacknowledged_bytes())
    }

    pub(super) fn tell(&mut self, report: &LeaderReport) {
        if self.unsent.is_none() && self.told.as_ref() != Some(report) {
            self.outbox.push(&Downward::Report(self.told.insert(report.clone()).clone()), Durability::Prompt);
        }
    }

    /// Logs the frame that has been written for it, and forgets those that it has had. Call it in the commit that holds
    /// the changes which the frame tells of.
    pub(super) fn end_frame(&mut self, table: &LinkTable, engine: &Engine, now: Time) {
        let items = self.outbox.take_logged();
        let number = (!items.is_empty()).then_some(self.last_logged + 1);
        let received = self.logged.partition_point(|&number| number <= self.received_logged);
        table.write_frames(self.id, number.map(|number| (number, &items[..])), self.logged.drain(..received), now);
        self.logged.extend(number);
        self.last_logged = number.unwrap_or(self.last_logged);
        self.outbox.seal(number.map_or(Frame::Items, Frame::LoggedItems), engine.appended());
    }

    /// Sends what has committed, and an acknowledgement if it `is_beat` or one is due. Returns what the rest waits for.
    pub(super) fn write(&mut self, committed: Lsn, is_beat: bool) -> Option<Lsn> {
        let has_room = self.input_bytes < MAX_INPUT_BYTES;
        if has_room {
            self.acknowledged = self.stream.received;
        }
        if is_beat || (has_room && self.unacknowledged_bytes >= ACKNOWLEDGE_BYTES) {
            self.unacknowledged_bytes = 0;
            self.stream.send_control(Frame::Ack { received: self.acknowledged, logged: 0 });
        }
        self.outbox.release(committed, &mut self.stream)
    }

    pub(super) fn remove_from(&mut self, table: &LinkTable, now: Time) {
        table.remove_node(self.id, mem::take(&mut self.logged).into_iter(), now);
    }
}
