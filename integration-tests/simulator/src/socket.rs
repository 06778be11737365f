//! One simulated socket: the bytes in transit in each direction, and the broker's session at its far end.

use std::collections::{BTreeMap, VecDeque};
use std::{iter, mem};

use weir_cluster::NodeId;
use weir_core::{Engine, Lsn};
use weir_gateway::{BROKER_STOPPING, ConnectionStatus, LinkedClient, NO_LEADER, Output, ProtocolConnection};
use weir_model::Time;

use crate::broker::{SimBroker, WakeSchedule};
use crate::node::SimNode;
use crate::oracle::{Moment, Oracle, OutputStamp};
use crate::protocol::Protocol;
use crate::rng::Rng;
use crate::scenario::{ClientBehavior, Features};
use crate::workload::MessageCopy;
use crate::{Counter, run_record};

/// The parts of the simulation that a socket or a client uses during one step.
pub(crate) struct StepContext<'a> {
    pub broker: Option<&'a SimBroker>,
    /// The running nodes of a cluster.
    pub nodes: &'a BTreeMap<NodeId, SimNode>,
    pub rng: &'a mut Rng,
    pub oracle: &'a mut Oracle,
    pub behavior: &'a ClientBehavior,
    pub features: Features,
    pub now: Time,
}

impl StepContext<'_> {
    /// How many of `len` bytes the network carries this time.
    pub(crate) fn carried(&mut self, len: usize) -> usize {
        if len > 0 && self.rng.chance(self.behavior.fragment) { 1 + self.rng.below(len) } else { len }
    }
}

/// What serves a socket.
enum SocketHost {
    Engine(Engine),
    Link { node: NodeId, client: LinkedClient, opened: Moment },
}

impl SocketHost {
    fn committed(&self) -> Lsn {
        match self {
            Self::Engine(engine) => engine.committed(),
            Self::Link { client, .. } => client.committed(),
        }
    }

    fn link(&self) -> Option<&LinkedClient> {
        if let Self::Link { client, .. } = self { Some(client) } else { None }
    }

    fn is_cut_off(&self) -> bool {
        self.link().is_some_and(LinkedClient::is_cut_off)
    }

    /// By the clock of its process, if that is running.
    fn now(&self, context: &StepContext<'_>) -> Option<Time> {
        match self {
            Self::Engine(_) => context.broker.map(|_| context.now),
            Self::Link { node, .. } => context.nodes.get(node)?.now,
        }
    }
}

pub(crate) struct SimSocket {
    host: SocketHost,
    /// Sent by the client, and yet to arrive.
    pub upstream: Vec<u8>,
    /// Sent by the broker, and yet to be read.
    pub downstream: Vec<u8>,
    /// The client's end is closed, which the broker sees once it has read the rest.
    pub is_hung_up: bool,
    session: Option<Box<dyn ProtocolConnection>>,
    schedule: WakeSchedule,
    wants_input: bool,
    /// All input has arrived, and the session has yet to handle some.
    is_finishing: bool,
    input: Vec<u8>,
    handled_bytes: usize,
    out: Output,
    sent_bytes: usize,
    /// The last log position at which this socket asked to be woken.
    watched: Lsn,
    /// Acks that the session has yet to handle, each with the position where it ends in the client's byte stream.
    acks: VecDeque<(usize, MessageCopy)>,
    /// Those that the session has handled, and the leader may not have yet.
    relayed_acks: Vec<MessageCopy>,
    /// The will that the last bytes from the client withdraw.
    withdrawn_will: Option<usize>,
    /// When the session wrote its output: for each turn, the position where its bytes end and its timestamp.
    stamps: VecDeque<(usize, OutputStamp)>,
}

impl SimSocket {
    /// Connects to the broker, or to some node of the cluster. Fails if nothing accepts.
    pub(crate) fn open(protocol: Protocol, context: &mut StepContext<'_>) -> Option<Self> {
        let schedule = WakeSchedule::woken();
        let (host, session) = if context.oracle.is_cluster {
            let accepting = context.nodes.iter().filter(|(_, it)| it.is_accepting && it.uplink.is_served());
            let nodes = Vec::from_iter(accepting.filter_map(|(&id, node)| Some((id, node.now?))));
            let (node, now) = (!nodes.is_empty()).then(|| context.rng.pick(&nodes))?;
            let (client, session) = context.nodes[&node].accept(protocol, schedule.waker(), now);
            note!("node {node} accepts a connection");
            (SocketHost::Link { node, client, opened: context.oracle.stamp(context.now).decided_since }, session)
        } else {
            let broker = context.broker?;
            (SocketHost::Engine(broker.engine.clone()), broker.accept(protocol, schedule.waker(), context.now))
        };
        Some(Self {
            host,
            upstream: Vec::new(),
            downstream: Vec::new(),
            is_hung_up: false,
            session: Some(session),
            schedule,
            wants_input: true,
            is_finishing: false,
            input: Vec::new(),
            handled_bytes: 0,
            out: Output::default(),
            sent_bytes: 0,
            watched: Lsn::default(),
            acks: VecDeque::new(),
            relayed_acks: Vec::new(),
            withdrawn_will: None,
            stamps: VecDeque::new(),
        })
    }

    /// None for a single node.
    pub(crate) fn node(&self) -> Option<NodeId> {
        if let SocketHost::Link { node, .. } = self.host { Some(node) } else { None }
    }

    /// Records that the bytes just sent ack `copy`. Such an ack gets no reply.
    pub(crate) fn note_ack(&mut self, copy: MessageCopy) {
        self.acks.push_back((self.handled_bytes + self.input.len() + self.upstream.len(), copy));
    }

    /// Records that the bytes just sent are a DISCONNECT, which withdraws this will. It gets no reply either.
    pub(crate) fn note_disconnect(&mut self, will: usize) {
        self.withdrawn_will = Some(will);
    }

    /// Returns when the session wrote the byte before `position`. Positions must not decrease between calls.
    pub(crate) fn stamp_at(&mut self, position: usize) -> OutputStamp {
        while self.stamps.pop_front_if(|(end, _)| *end < position).is_some() {}
        self.stamps[0].1
    }

    /// Whether the broker still reads from it.
    pub(crate) fn is_served(&self) -> bool {
        self.session.is_some()
    }

    /// Whether the broker has closed its end.
    pub(crate) fn is_closed(&self) -> bool {
        self.session.is_none() && self.out.is_empty() && self.withdrawn_will.is_none()
    }

    /// Loses some of what the client has sent.
    pub(crate) fn drop_some_input(&mut self, rng: &mut Rng) {
        self.upstream.truncate(rng.below(self.upstream.len() + 1));
    }

    pub(crate) fn is_due(&mut self, context: &StepContext<'_>) -> bool {
        let Some(now) = self.host.now(context).filter(|_| !self.is_closed()) else { return false };
        let can_read = self.wants_input && !self.is_finishing && (self.is_hung_up || !self.upstream.is_empty());
        let has_room = self.is_hung_up || self.downstream.len() < context.behavior.socket_bytes;
        let can_send = has_room && self.out.awaited().is_some_and(|lsn| lsn <= self.host.committed());
        can_send || self.schedule.is_due(now) || (self.session.is_some() && can_read)
    }

    /// Runs one read, poll and write, as the real broker's connection task does.
    pub(crate) fn turn(&mut self, context: &mut StepContext<'_>) {
        let now = self.host.now(context).expect("it is due");
        self.schedule.reset();
        if self.host.is_cut_off() && self.session.is_some() {
            run_record::count(Counter::CutOff);
            self.shut_down(context);
        }
        let is_last = self.wants_input && self.is_hung_up && self.upstream.is_empty();
        self.is_finishing = is_last && self.finish_input(now);
        if self.wants_input {
            let arriving = context.carried(self.upstream.len());
            self.receive(arriving, now);
        }
        match self.session.as_mut().filter(|_| !is_last).map(|session| session.poll(now, &mut self.out)) {
            Some(ConnectionStatus::Open { deadline, wants_input }) => {
                (self.schedule.deadline, self.wants_input) = (deadline, wants_input);
                self.report_acks(context.oracle);
            }
            _ if self.is_finishing => {}
            _ => {
                self.disconnect(now);
                self.report_disconnect(context.oracle);
            }
        }
        self.stamp(context);
        self.send(context);
    }

    pub(crate) fn shut_down(&mut self, context: &mut StepContext<'_>) {
        let Some(now) = self.host.now(context) else { return };
        self.receive(self.upstream.len(), now);
        self.finish_input(now);
        let Some(session) = &mut self.session else { return };
        let was_open = session.identity().is_some();
        session.shut_down(if self.host.is_cut_off() { NO_LEADER } else { BROKER_STOPPING }, now, &mut self.out);
        self.withdrawn_will = None;
        self.disconnect(now);
        if self.host.link().is_some() {
            context.oracle.connection_shut_down();
        } else if was_open {
            self.report_acks(context.oracle);
        }
        self.stamp(context);
        self.schedule.waker().wake();
    }

    /// Ends the connection after its process has died. Some of what that had sent may still arrive.
    pub(crate) fn abort(&mut self, context: &mut StepContext<'_>) {
        self.send(context);
        self.withdrawn_will = None;
        // The session releases its shared state. None of those changes reach the disk any more.
        self.disconnect(self.host.now(context).unwrap_or(context.now));
        self.out = Output::default();
        if context.rng.coin_flip() {
            self.downstream.truncate(context.rng.below(self.downstream.len() + 1));
        }
    }

    fn receive(&mut self, arriving: usize, now: Time) {
        let Some(session) = self.session.as_mut().filter(|_| arriving > 0) else { return };
        self.input.extend(self.upstream.drain(..arriving));
        let handled = session.receive(&self.input, now, &mut self.out);
        self.input.drain(..handled);
        self.handled_bytes += handled;
    }

    /// Returns whether some of what the client has sent still waits.
    fn finish_input(&mut self, now: Time) -> bool {
        let Some(session) = &mut self.session else { return false };
        self.schedule.deadline = session.finish_input(now, &mut self.out);
        self.schedule.deadline.is_some() || !self.host.link().is_none_or(LinkedClient::is_caught_up)
    }

    fn report_acks(&mut self, oracle: &mut Oracle) {
        let handled = iter::from_fn(|| self.acks.pop_front_if(|(end, _)| *end <= self.handled_bytes));
        match &self.host {
            SocketHost::Engine(engine) => handled.for_each(|(_, copy)| oracle.ack_handled(copy, engine.appended())),
            SocketHost::Link { client, .. } => {
                self.relayed_acks.extend(handled.map(|(_, copy)| copy));
                if !self.relayed_acks.is_empty() && client.is_caught_up() {
                    self.relayed_acks.drain(..).for_each(|copy| oracle.ack_committed(copy));
                }
            }
        }
    }

    fn report_disconnect(&mut self, oracle: &mut Oracle) {
        let Some(will) = self.withdrawn_will else { return };
        match &self.host {
            SocketHost::Engine(engine) => oracle.disconnect_handled(will, engine.appended()),
            SocketHost::Link { client, .. } if client.is_cut_off() => {}
            SocketHost::Link { client, .. } if client.is_caught_up() => oracle.disconnect_handled(will, Lsn::default()),
            SocketHost::Link { .. } => return,
        }
        self.withdrawn_will = None;
    }

    fn disconnect(&mut self, now: Time) {
        self.session.take().into_iter().for_each(|mut session| session.disconnected(now));
        self.host.link().inspect(|client| client.close());
    }

    fn stamp(&mut self, context: &mut StepContext<'_>) {
        let mut stamp = context.oracle.stamp(context.now);
        if let SocketHost::Link { client, opened, .. } = &self.host {
            (stamp.decided_since, stamp.is_cut_off) = (*opened, client.is_cut_off());
        }
        self.stamps.push_back((self.sent_bytes + self.out.len(), stamp));
    }

    fn send(&mut self, context: &StepContext<'_>) {
        if self.is_hung_up {
            self.downstream.clear();
        }
        let (before, was_full) = (self.downstream.len(), self.out.room() == 0);
        for chunk in self.out.ready(self.host.committed()) {
            let room = context.behavior.socket_bytes.saturating_sub(self.downstream.len());
            self.downstream.extend_from_slice(&chunk[..chunk.len().min(room)]);
        }
        let sent = &self.downstream[before..];
        run_record::trace(sent);
        self.sent_bytes += sent.len();
        self.out.advance(sent.len());
        if was_full && self.out.room() > 0 {
            self.schedule.waker().wake();
        }
        let Some(awaited) = self.out.awaited().filter(|&lsn| lsn > self.host.committed()) else { return };
        match &self.host {
            _ if self.host.is_cut_off() && self.session.is_none() => self.out = Output::default(),
            _ if mem::replace(&mut self.watched, awaited) == awaited => {}
            SocketHost::Link { client, .. } => client.wake_at(awaited),
            SocketHost::Engine(engine) => engine.wake_at(awaited, &self.schedule.waker()),
        }
    }
}
