//! A client: it connects, subscribes, publishes and settles, and now and then misbehaves.

mod consuming;
mod publishing;
mod transactions;
mod wills;

use std::time::Duration;

use weir_model::Time;

use self::consuming::{CommitProgress, UnsettledDelivery};
use self::transactions::OpenTransaction;
use crate::oracle::OutputStamp;
use crate::protocol::Protocol;
use crate::rng::Odds;
use crate::scenario::ClientSpec;
use crate::socket::{SimSocket, StepContext};
use crate::wire::{self, ClientCodec, ConnectOptions, Event, Request};
use crate::workload::{Message, Resend, Subscription};
use crate::{Counter, run_record};

const RETRY_AFTER: Duration = Duration::from_millis(10);
/// A client that keeps being disconnected backs off. Time passes while a cluster is busy, so an MQTT 3 client that
/// resends to a full queue would otherwise keep it busy for ever.
const QUICK_RECONNECTS: u32 = 200;
const BACKOFF: Duration = Duration::from_millis(200);

pub(crate) struct SimClient {
    name: String,
    spec: ClientSpec,
    codec: Box<dyn ClientCodec>,
    /// Whether the broker has said that its persistent session exists.
    has_session: bool,
    /// The subscriptions of its persistent session. The client never repeats them, so that a lost one is detected.
    subscribed: Vec<Subscription>,
    connection: Option<ConnectionState>,
    unsettled: Vec<UnsettledDelivery>,
    progress: CommitProgress,
    /// The messages that it still expects a reply to.
    unconfirmed: Vec<Message>,
    /// The numbers of the jobs that it may yet cancel.
    cancellable: Vec<usize>,
    /// The client must get one more publish confirmed, to show that the broker accepts publishes after the faults.
    needs_final_publish: bool,
    /// The odds of connecting again, at each opportunity.
    returns: Odds,
    /// A client with a will leaves once the faults are over, and stays away.
    leaves_for_good: bool,
    /// The incarnation of the broker that may yet read a CONNECT from a connection that the client has given up.
    stray_connect: Option<usize>,
    idle_until: Time,
    /// How often the broker has closed its connection.
    disconnects: u32,
}

struct ConnectionState {
    socket: SimSocket,
    /// The oracle's tick when the connection opened, which serves as its id.
    opened: u64,
    input: Vec<u8>,
    read_bytes: usize,
    is_ready: bool,
    /// How many of its requests to subscribe are unanswered.
    subscribing: usize,
    transaction: OpenTransaction,
    /// The number of its will.
    will: Option<usize>,
    /// The client has sent DISCONNECT, and waits for the broker to close.
    is_disconnecting: bool,
    /// Whether the client awaits the confirm of its final publish.
    awaits_final_confirm: bool,
    /// The client has broken the protocol, so the broker may ignore whatever it sends from here on.
    has_broken_protocol: bool,
}

impl SimClient {
    pub(crate) fn new(index: usize, spec: ClientSpec) -> Self {
        let name = format!("{:?}_{index}", spec.protocol).to_lowercase();
        note!("{name} is {spec:?}");
        Self {
            codec: wire::new(index, &name, &spec),
            name,
            spec,
            has_session: false,
            subscribed: Vec::new(),
            connection: None,
            unsettled: Vec::new(),
            progress: CommitProgress::default(),
            unconfirmed: Vec::new(),
            cancellable: Vec::new(),
            needs_final_publish: false,
            returns: Odds(1),
            leaves_for_good: false,
            stray_connect: None,
            idle_until: Time::default(),
            disconnects: 0,
        }
    }

    pub(crate) fn socket(&mut self) -> Option<&mut SimSocket> {
        self.connection.as_mut().map(|connection| &mut connection.socket)
    }

    pub(crate) fn end_faults(&mut self) {
        self.leaves_for_good = self.spec.will_delay.is_some();
        self.needs_final_publish = !self.spec.routes.is_empty() && !self.leaves_for_good;
        (self.returns, self.idle_until) = (if self.leaves_for_good { Odds::NEVER } else { Odds(1) }, Time::default());
    }

    /// Ends any idle period, since the clock may have been set back.
    pub(crate) fn wake_up(&mut self) {
        self.idle_until = Time::default();
    }

    pub(crate) fn unfinished(&self) -> Option<String> {
        if self.leaves_for_good {
            return self.connection.is_some().then(|| format!("{} cannot disconnect", self.name));
        }
        let is_ready = self.connection.as_ref().is_some_and(|connection| connection.is_ready);
        let is_subscribing = self.connection.as_ref().is_some_and(|connection| connection.subscribing > 0);
        let is_waiting = self.needs_final_publish || !self.unconfirmed.is_empty();
        let problems =
            [(!is_ready, "cannot connect"), (is_subscribing, "cannot subscribe"), (is_waiting, "cannot publish")];
        problems.into_iter().find(|(holds, _)| *holds).map(|(_, problem)| format!("{} {problem}", self.name))
    }

    /// The client id and the protocol of a session that lasts for the whole run, and its subscription to topics.
    pub(crate) fn lasting_session(&self) -> Option<(&str, Protocol, Subscription)> {
        let subscription = self.spec.subscriptions.iter().find(|subscription| subscription.queue().is_none())?;
        self.has_session.then_some((&self.name, self.spec.protocol, *subscription))
    }

    /// Returns whether the client did anything. A connection that it gives up is added to `abandoned`.
    pub(crate) fn act(&mut self, context: &mut StepContext<'_>, abandoned: &mut Vec<SimSocket>) -> bool {
        if context.now < self.idle_until {
            return false;
        }
        if self.connection.is_none() {
            return context.rng.chance(self.returns) && self.connect(context);
        }
        if self.connection().is_disconnecting {
            return self.await_close(context, abandoned);
        }
        if context.rng.chance(context.behavior.stall) {
            self.idle_until = context.now + Duration::from_millis(context.rng.in_range(100..=15_000));
            run_record::count(Counter::Stalled);
            note!("{} stalls", self.name);
            return true;
        }
        let (cuts, vanishes) = (context.rng.chance(context.behavior.cut), context.rng.chance(context.behavior.vanish));
        if cuts || vanishes {
            run_record::count(if vanishes { Counter::Vanished } else { Counter::Cut });
            note!("{} {}", self.name, if vanishes { "vanishes" } else { "is cut off" });
            self.connection().socket.drop_some_input(context.rng);
            abandoned.push(self.leave(!vanishes, context));
            return true;
        }
        if self.wants_to_leave(context) {
            if !self.disconnect(context) {
                note!("{} closes its connection", self.name);
                abandoned.push(self.leave(true, context));
            }
            return true;
        }
        let Some(has_read) = self.read(context) else {
            note!("{} is disconnected", self.name);
            abandoned.push(self.leave(true, context));
            self.disconnects += 1;
            self.idle_until = context.now + if self.disconnects < QUICK_RECONNECTS { RETRY_AFTER } else { BACKOFF };
            return true;
        };
        let has_sent = self.connection().is_ready
            && (self.settle(context)
                | self.commit(context)
                | self.publish(context)
                | self.cancel(context)
                | self.end_transaction(context));
        has_read || has_sent
    }

    fn wants_to_leave(&mut self, context: &mut StepContext<'_>) -> bool {
        let is_set_up = self.connection().is_ready && self.connection().subscribing == 0;
        let Some(returns) = self.spec.returns.filter(|_| is_set_up && context.rng.chance(context.behavior.leave))
        else {
            return self.leaves_for_good;
        };
        self.returns = returns;
        true
    }

    fn connection(&mut self) -> &mut ConnectionState {
        self.connection.as_mut().expect("the client is connected")
    }

    fn send(&mut self, write: impl FnOnce(&mut dyn ClientCodec, &mut Vec<u8>)) {
        write(&mut *self.codec, &mut self.connection.as_mut().expect("the client is connected").socket.upstream);
    }

    fn connect(&mut self, context: &mut StepContext<'_>) -> bool {
        let Some(socket) = SimSocket::open(self.spec.protocol, context) else { return false };
        note!("{} connects", self.name);
        self.returns = Odds(1);
        self.connection = Some(ConnectionState {
            socket,
            opened: context.oracle.tick(),
            input: Vec::new(),
            read_bytes: 0,
            is_ready: false,
            subscribing: 0,
            transaction: OpenTransaction::default(),
            will: None,
            is_disconnecting: false,
            awaits_final_confirm: false,
            has_broken_protocol: false,
        });
        let discards_session = self.spec.has_scratch_session() && context.rng.chance(context.behavior.discard_session);
        if discards_session {
            run_record::count(Counter::DiscardedSession);
        }
        let options = ConnectOptions { discards_session, will: self.new_will(context) };
        self.send(|codec, out| codec.handshake(options, out));
        true
    }

    fn leave(&mut self, hangs_up: bool, context: &StepContext<'_>) -> SimSocket {
        self.unsettled.retain(UnsettledDelivery::outlives_connection);
        self.unconfirmed.retain(|message| message.resend != Resend::Never);
        self.progress.forget_commit();
        let ConnectionState { mut socket, is_ready, .. } = self.connection.take().expect("the client is connected");
        if !is_ready && !socket.is_closed() {
            self.stray_connect = Some(context.oracle.incarnation());
        }
        socket.is_hung_up = hangs_up;
        socket
    }

    /// Returns whether anything arrived, or `None` if the connection has ended.
    fn read(&mut self, context: &mut StepContext<'_>) -> Option<bool> {
        let ConnectionState { socket, input, .. } = self.connection();
        if socket.downstream.is_empty() {
            return (!socket.is_closed()).then_some(false);
        }
        input.extend(socket.downstream.drain(..context.carried(socket.downstream.len())));
        let mut events = Vec::new();
        loop {
            let ConnectionState { socket, input, read_bytes, .. } = self.connection.as_mut()?;
            let Some(len) = self.codec.read(input, &mut events, &mut socket.upstream) else { return Some(true) };
            input.drain(..len);
            *read_bytes += len;
            let stamp = socket.stamp_at(*read_bytes);
            if stamp.has_outlasted_leader() {
                run_record::count(Counter::OutlastedLeader);
            }
            for event in events.drain(..) {
                match event {
                    Event::Ready { has_session } => self.begin(has_session, context),
                    Event::Replied { request, is_success } => self.take_reply(request, is_success, stamp, context)?,
                    Event::Delivered(delivery) => self.take_delivery(delivery, stamp, context),
                    Event::Gap(missed) => context.oracle.gap_told(&self.name, missed),
                    Event::Closed => return None,
                }
            }
        }
    }

    fn begin(&mut self, has_session: bool, context: &mut StepContext<'_>) {
        check!(NothingLost, has_session || !self.has_session, "the session of {} is gone", self.name);
        self.has_session = self.spec.is_persistent && !self.spec.has_scratch_session();
        self.connection().is_ready = true;
        if let Some(will) = self.connection().will {
            context.oracle.will_accepted(will, self.spec.is_persistent);
        }
        for subscription in self.spec.subscriptions.clone() {
            if !self.subscribed.contains(&subscription) {
                self.subscribe(subscription, context);
            }
        }
        self.resume_publishing(context);
    }

    /// Returns `None` if the client should drop the connection.
    fn take_reply(
        &mut self,
        request: Request,
        is_success: bool,
        stamp: OutputStamp,
        context: &mut StepContext<'_>,
    ) -> Option<()> {
        let result = if is_success { "confirmed" } else { "refused" };
        match request {
            Request::Publish(number) => note!("{} hears that #{number} is {result}", self.name),
            Request::Ack(copy) => note!("{} hears that its $ack of {copy} is {result}", self.name),
            _ => note!("{} hears that {request:?} is {result}", self.name),
        }
        context.oracle.replied(request, is_success, stamp);
        match request {
            Request::Publish(number) => self.published(number, is_success, context),
            Request::Subscribe(_) if !is_success => return None,
            Request::Subscribe(subscription) => {
                self.connection().subscribing -= 1;
                self.subscribed.extend((self.spec.is_persistent && !self.spec.resubscribes()).then_some(subscription));
            }
            Request::Transaction(number) => {
                for number in context.oracle.published_in(number) {
                    self.published(number, is_success, context);
                }
            }
            _ => {}
        }
        Some(())
    }
}
