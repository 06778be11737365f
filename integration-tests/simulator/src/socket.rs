//! One simulated socket: the bytes in transit in each direction, and the broker's session at its far end.

use std::collections::VecDeque;
use std::iter;

use weir_core::{Engine, Lsn};
use weir_gateway::{ConnectionStatus, Output, ProtocolConnection};
use weir_model::Time;

use crate::broker::{SimBroker, WakeSchedule};
use crate::oracle::{Oracle, OutputStamp};
use crate::protocol::Protocol;
use crate::rng::Rng;
use crate::run_record;
use crate::scenario::{ClientBehavior, Features};
use crate::workload::MessageCopy;

/// The parts of the simulation that a socket or a client uses during one step.
pub(crate) struct StepContext<'a> {
    pub broker: Option<&'a SimBroker>,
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

pub(crate) struct SimSocket {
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
    /// The will that the last bytes from the client withdraw.
    withdrawn_will: Option<usize>,
    /// When the session wrote its output: for each turn, the position where its bytes end and its timestamp.
    stamps: VecDeque<(usize, OutputStamp)>,
}

impl SimSocket {
    pub(crate) fn open(broker: &SimBroker, protocol: Protocol, now: Time) -> Self {
        let schedule = WakeSchedule::woken();
        Self {
            upstream: Vec::new(),
            downstream: Vec::new(),
            is_hung_up: false,
            session: Some(broker.accept(protocol, schedule.waker(), now)),
            schedule,
            wants_input: true,
            is_finishing: false,
            input: Vec::new(),
            handled_bytes: 0,
            out: Output::default(),
            sent_bytes: 0,
            watched: Lsn::default(),
            acks: VecDeque::new(),
            withdrawn_will: None,
            stamps: VecDeque::new(),
        }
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
        self.session.is_none() && self.out.is_empty()
    }

    /// Loses some of what the client has sent.
    pub(crate) fn drop_some_input(&mut self, rng: &mut Rng) {
        self.upstream.truncate(rng.below(self.upstream.len() + 1));
    }

    pub(crate) fn is_due(&mut self, engine: &Engine, behavior: &ClientBehavior, now: Time) -> bool {
        let can_read = self.wants_input && !self.is_finishing && (self.is_hung_up || !self.upstream.is_empty());
        let has_room = self.is_hung_up || self.downstream.len() < behavior.socket_bytes;
        let can_send = has_room && self.out.awaited().is_some_and(|lsn| lsn <= engine.committed());
        can_send || (self.session.is_some() && (can_read || self.schedule.is_due(now)))
    }

    /// Runs one read, poll and write, as the real broker's connection task does.
    pub(crate) fn turn(&mut self, engine: &Engine, context: &mut StepContext<'_>) {
        self.schedule.reset();
        let is_last = self.wants_input && self.is_hung_up && self.upstream.is_empty();
        self.is_finishing = is_last && self.finish_input(context.now);
        if self.is_finishing {
            self.stamp(context);
            return self.send(engine, context);
        }
        if self.wants_input {
            let arriving = context.carried(self.upstream.len());
            self.receive(arriving, context.now);
        }
        match self.session.as_mut().filter(|_| !is_last).map(|session| session.poll(context.now, &mut self.out)) {
            Some(ConnectionStatus::Open { deadline, wants_input }) => {
                (self.schedule.deadline, self.wants_input) = (deadline, wants_input);
                if !self.may_defer_input(context) {
                    self.report_acks(engine, context.oracle);
                }
            }
            _ => {
                self.disconnect(context.now);
                if let Some(will) = self.withdrawn_will.take() {
                    context.oracle.disconnect_handled(will, engine.appended());
                }
            }
        }
        self.stamp(context);
        self.send(engine, context);
    }

    pub(crate) fn shut_down(&mut self, engine: &Engine, context: &mut StepContext<'_>) {
        self.receive(self.upstream.len(), context.now);
        let deliver_answers = || {
            context.broker.is_some_and(|it| iter::from_fn(|| it.gateway_link.deliver_one().then_some(())).count() > 0)
        };
        while self.finish_input(context.now) && deliver_answers() {}
        let may_have_deferred = self.may_defer_input(context);
        let Some(session) = &mut self.session else { return };
        let was_open = session.identity().is_some();
        session.shut_down(context.now, &mut self.out);
        self.withdrawn_will = None;
        self.disconnect(context.now);
        if was_open && !may_have_deferred {
            self.report_acks(engine, context.oracle);
        }
        self.stamp(context);
    }

    /// Ends the connection after the broker has died. Some of what it had sent may still arrive.
    pub(crate) fn abort(&mut self, engine: &Engine, context: &mut StepContext<'_>) {
        self.send(engine, context);
        self.withdrawn_will = None;
        // The session releases its shared state. None of those changes reach the disk any more.
        self.disconnect(context.now);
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
        self.schedule.deadline = self.session.as_mut().and_then(|session| session.finish_input(now, &mut self.out));
        self.schedule.deadline.is_some()
    }

    /// Input may be deferred for as long as an answer is on its way. A session that has waited too long discards it.
    fn may_defer_input(&self, context: &StepContext<'_>) -> bool {
        context.broker.is_some_and(|broker| broker.gateway_link.has_answers_for(&self.schedule.waker()))
    }

    fn report_acks(&mut self, engine: &Engine, oracle: &mut Oracle) {
        while let Some((_, copy)) = self.acks.pop_front_if(|(end, _)| *end <= self.handled_bytes) {
            oracle.ack_handled(copy, engine.appended());
        }
    }

    fn disconnect(&mut self, now: Time) {
        self.session.take().into_iter().for_each(|mut session| session.disconnected(now));
    }

    fn stamp(&mut self, context: &mut StepContext<'_>) {
        self.stamps.push_back((self.sent_bytes + self.out.len(), context.oracle.stamp(context.now)));
    }

    fn send(&mut self, engine: &Engine, context: &StepContext<'_>) {
        if self.is_hung_up {
            self.downstream.clear();
        }
        let (before, was_full) = (self.downstream.len(), self.out.room() == 0);
        for chunk in self.out.ready(engine.committed()) {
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
        if let Some(awaited) = self.out.awaited().filter(|&lsn| lsn > engine.committed() && lsn != self.watched) {
            self.watched = awaited;
            engine.wake_at(awaited, &self.schedule.waker());
        }
    }
}
