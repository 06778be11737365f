//! A connected client: handles its packets, writes its deliveries, and runs its timers.

mod aliases;
mod context;
mod gap;
mod generated_id;
mod inbound;
mod job;
mod lag;
mod outbound;
mod parked;
mod queue_subscription;
mod reauthentication;
mod session;
mod session_queue;
mod subscribe;
mod takeover;
mod window;
mod writer;

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use weir_gateway::{
    ACK_TIMED_OUT, ConnectedSession, ConnectionStatus, NO_LEADER, Output, PendingAnswer, RightsChange, SessionEnd,
};
use weir_model::{LeaveReason, MemoryLevel, Refusal, Time, is_command_address};

use self::aliases::InboundAliases;
pub(crate) use self::aliases::{MAX_ALIASES, OutboundAliases};
pub(crate) use self::context::{ConnectionContext, PeerKind};
use self::gap::tell_gap_in_connack;
pub(crate) use self::inbound::{InboundPublishes, has_come_back};
pub(crate) use self::lag::LagLog;
use self::outbound::OutboundDeliveries;
use self::parked::{BATCH_BYTES, ParkedItem, ParkedPackets};
use self::queue_subscription::UnackedJob;
pub(crate) use self::reauthentication::{Reauthentication, put_method, token_in};
pub(crate) use self::session::MqttSession;
use self::subscribe::{SubscribeHandler, SubscribeSteps};
pub(crate) use self::takeover::{ClientIdRequest, MAX_TAKEOVER_WAIT};
pub(crate) use self::window::{FIRST_SESSION_QUEUE_ID, session_queue_id};
use crate::codec::properties::{SESSION_EXPIRY, TOPIC_ALIAS};
use crate::codec::{FixedHeader, Packet, PacketKind, Properties, ProtocolError, Publish, Qos, ReasonCode};
use crate::context::MAX_CONTROL_PACKET_BYTES;

pub(crate) const ANOTHER_USERS_SESSION: ProtocolError =
    ProtocolError::new(ReasonCode::NOT_AUTHORIZED, "the client id has another user's session");
pub(crate) const NO_LEADER_FOR_CONNECT: ProtocolError = ProtocolError::new(ReasonCode::SERVER_UNAVAILABLE, NO_LEADER);
const NO_ROOM_FOR_SESSION: ProtocolError =
    ProtocolError::new(ReasonCode::QUOTA_EXCEEDED, "there is no room for another persistent session");

/// Why a client's connection ends.
#[derive(Clone, Copy)]
pub(crate) enum CloseReason {
    /// It sent DISCONNECT, and reported no error.
    Left,
    /// Its socket closed, or its DISCONNECT reported an error.
    Lost,
    Fault(ProtocolError),
    /// It cannot have its session, which CONNACK is to say.
    Refused(ProtocolError),
}

impl From<SessionEnd> for CloseReason {
    fn from(end: SessionEnd) -> Self {
        Self::Fault(match end {
            SessionEnd::TakenOver => {
                ProtocolError::new(ReasonCode::TAKEN_OVER, "another connection has this client id")
            }
            SessionEnd::Deleted => {
                ProtocolError::new(ReasonCode::ADMINISTRATIVE_ACTION, "an operator deleted the session")
            }
        })
    }
}

impl From<ProtocolError> for CloseReason {
    fn from(fault: ProtocolError) -> Self {
        Self::Fault(fault)
    }
}

/// A CONNECT that waits for the gateway's answer: whether the session is an earlier one.
pub(crate) struct PendingConnack {
    pub session_present: PendingAnswer<bool>,
    /// The properties of its CONNACK.
    pub properties: Vec<u8>,
}

pub(crate) struct ClientHandler {
    /// Until the CONNACK is sent, every packet is parked.
    connecting: Option<Box<PendingConnack>>,
    pub reauthentication: Option<Box<Reauthentication>>,
    subscribe_steps: SubscribeSteps,
    pub cx: ConnectionContext,
    pub session: ConnectedSession,
    /// Deliveries from queues that an earlier connection left in flight, oldest first.
    pub unacked_jobs: VecDeque<UnackedJob>,
    /// Allocated at the first publish: it is half of a connection's memory, and many clients never publish.
    inbound: Option<Box<InboundPublishes>>,
    outbound: OutboundDeliveries,
    lag_log: LagLog,
    aliases: InboundAliases,
    parked: ParkedPackets,
    last_heard: Time,
    listening: bool,
    /// The latest connection that waits for the client id.
    successor: Option<ClientIdRequest>,
}

impl ClientHandler {
    /// Without a `connack` it is sent no CONNACK.
    pub(crate) fn new(
        cx: ConnectionContext,
        session: ConnectedSession,
        connack: Option<PendingConnack>,
        now: Time,
    ) -> Self {
        if connack.is_none() {
            cx.server.counters.connected();
        }
        Self {
            connecting: connack.map(Box::new),
            reauthentication: None,
            subscribe_steps: SubscribeSteps::default(),
            inbound: None,
            outbound: OutboundDeliveries::new(&session, &cx),
            lag_log: LagLog::new(session.lag_gauge()),
            unacked_jobs: VecDeque::new(),
            cx,
            session,
            aliases: InboundAliases::default(),
            parked: ParkedPackets::default(),
            last_heard: now,
            listening: true,
            successor: None,
        }
    }

    /// Whether its CONNECT has yet to be accepted.
    pub(crate) fn is_connecting(&self) -> bool {
        self.connecting.is_some()
    }

    /// Handles the whole packets at the start of `input`, and returns how many bytes they took.
    pub(crate) fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> Result<usize, CloseReason> {
        self.take_answers(now, out)?;
        self.last_heard = now;
        let must_wait = !self.parked.is_empty() || self.awaits_answers() || self.is_blocked(now);
        let handled = self.take_packets(input, must_wait, now, out);
        self.flush(now, out)?;
        handled
    }

    pub(crate) fn poll(&mut self, now: Time, out: &mut Output) -> Result<ConnectionStatus, CloseReason> {
        self.take_answers(now, out)?;
        if !self.is_blocked(now) && !self.awaits_answers() && !self.parked.is_empty() {
            self.resume(now, out)?;
            // The next batch is left to a later poll, so that other connections get a turn.
            self.cx.gateway.waker().wake_by_ref();
        }
        // No delivery may come before the CONNACK or SUBACK that it follows from.
        if !self.awaits_answers() {
            self.outbound.deliver(&mut self.cx, &mut self.session, &mut self.unacked_jobs, now, out)?;
        }

        // Time in which the broker did not read the socket does not count against the keep-alive.
        if !self.listening {
            self.last_heard = now;
        }
        let owes_answers = self.outbound.awaits_answers() || self.successor.is_some();
        let reads_ahead = match self.cx.gateway.backend().memory(now) {
            // Many clients stop reading while a write blocks, so one that subscribes to itself would deadlock.
            MemoryLevel::Ample => owes_answers || out.room() == 0,
            memory => owes_answers && memory < MemoryLevel::Exhausted,
        };
        self.listening = self.parked.has_room(reads_ahead);
        let silent_at = self.cx.silence_limit.map(|silence_limit| self.last_heard + silence_limit);
        let consumer_timeout_at = self.outbound.consumer_timeout_at(self.last_heard);
        let is_due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        ProtocolError::new(ReasonCode::KEEP_ALIVE_TIMEOUT, "nothing arrived within the keep-alive time")
            .when(is_due(silent_at))?;
        let stale = "a lease expired and nothing arrived within consumer_timeout";
        ProtocolError::new(ReasonCode::ADMINISTRATIVE_ACTION, stale).when(is_due(consumer_timeout_at))?;
        let ack_deadline = self.outbound.ack_deadline();
        ProtocolError::new(ReasonCode::ADMINISTRATIVE_ACTION, ACK_TIMED_OUT).when(is_due(ack_deadline))?;

        let yields_at = self.successor.as_ref().map(|id_request| id_request.granted_at(self.last_heard));
        if is_due(yields_at) {
            return Err(SessionEnd::TakenOver.into());
        }

        let retry_at = Time::sooner(self.inbound.as_ref().and_then(|it| it.retry_at), self.session.retry_at());
        let log_at = self.lag_log.poll(self.cx.gateway.client(), now);
        let expires_at = self.cx.gateway.login_expires_at(now);
        let deadlines = [silent_at, consumer_timeout_at, ack_deadline, yields_at, retry_at, log_at, expires_at];
        let deadline = deadlines.into_iter().flatten().min();
        Ok(ConnectionStatus::Open { deadline, wants_input: self.listening })
    }

    /// Whether a CONNECT, SUBSCRIBE or UNSUBSCRIBE waits for the gateway.
    fn awaits_answers(&self) -> bool {
        self.is_connecting() || !self.subscribe_steps.is_empty()
    }

    /// Writes the answers that have arrived.
    pub(crate) fn take_answers(&mut self, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        self.answer_connect(now, out)?;
        self.flush(now, out)?;
        if self.session.is_wanted()? && self.successor.is_none() {
            self.successor = Some(ClientIdRequest { serial: 0, made_at: now, waker: Waker::noop().clone() });
        }
        self.subscriptions(now, out).take_answers()?;
        self.reauthentication.as_mut().map_or(Ok(()), |it| it.finish(&mut self.cx, out))?;
        Ok(self.review_rights(now, out)?)
    }

    /// Writes CONNACK, if the client has just been given its session.
    fn answer_connect(&mut self, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        let Some(answer) = self.connecting.as_mut().and_then(|it| it.session_present.peek()) else { return Ok(()) };
        if let Err(refusal) = answer {
            self.parked = ParkedPackets::default();
            return Err(CloseReason::Refused(match refusal {
                Refusal::Denied(_) => ANOTHER_USERS_SESSION,
                Refusal::Unavailable => NO_LEADER_FOR_CONNECT,
                _ => NO_ROOM_FOR_SESSION,
            }));
        }
        let Some(PendingConnack { session_present, mut properties }) = self.connecting.take().map(|it| *it) else {
            return Ok(());
        };
        let session_present = session_present.finish(out) == Ok(true);
        self.session.begin();
        self.outbound = OutboundDeliveries::new(&self.session, &self.cx);
        tell_gap_in_connack(&mut self.session, self.cx.encoder, &mut properties);
        self.cx.reply().accept(out.buffer(), session_present, &properties);
        self.cx.server.counters.connected();
        Ok(self.subscriptions(now, out).rejoin()?)
    }

    /// Handles what is parked, unless a wide fan-out makes the client pause. Says whether any is left.
    pub(crate) fn resume_until_paused(&mut self, now: Time, out: &mut Output) -> Result<bool, CloseReason> {
        while !self.parked.is_empty() && !self.must_pause() {
            self.resume(now, out)?;
        }
        Ok(!self.parked.is_empty())
    }

    /// Acts on a change to the users, or the expiry of a token. MQTT has no way to end one subscription, so the
    /// connection ends instead.
    fn review_rights(&mut self, now: Time, out: &mut Output) -> Result<(), ProtocolError> {
        match self.cx.gateway.review_rights(now) {
            RightsChange::Unchanged => Ok(()),
            RightsChange::Changed => {
                let has_lost_topics = self.subscriptions(now, out).drop_denied_topics();
                ProtocolError::new(ReasonCode::NOT_AUTHORIZED, "a subscription is no longer allowed")
                    .when(has_lost_topics || !self.outbound.members_are_allowed(&self.cx))
            }
            RightsChange::Revoked(reason) => Err(ProtocolError::new(ReasonCode::NOT_AUTHORIZED, reason)),
        }
    }

    /// Closes the client once its input is drained, and then wakes `id_request`. False if a later request waits.
    pub(crate) fn yield_to(&mut self, id_request: &ClientIdRequest) -> bool {
        if self.successor.as_ref().is_none_or(|known| known.serial < id_request.serial) {
            self.successor.replace(id_request.clone()).into_iter().for_each(|earlier| earlier.waker.wake());
            self.cx.gateway.waker().wake_by_ref();
        }
        self.successor.as_ref().is_some_and(|known| known.serial == id_request.serial)
    }

    /// Handles all that the client sent, and returns its session if that outlives the connection.
    pub(crate) fn close(mut self, leave_reason: LeaveReason, now: Time, out: &mut Output) -> Option<MqttSession> {
        let was_accepted = !self.is_connecting();
        // No reply may come before CONNACK.
        let unsent = &mut Output::default();
        // A DISCONNECT may be among what is parked.
        let leave_reason = match self.resume_all(now, if was_accepted { out } else { unsent }) {
            Err(CloseReason::Left) if leave_reason == LeaveReason::Lost => LeaveReason::Left,
            _ => leave_reason,
        };
        self.report_traffic();
        let Self { cx, session, mut unacked_jobs, outbound, mut lag_log, successor, .. } = self;
        successor.into_iter().for_each(|id_request| id_request.waker.wake());
        let session = outbound.close(&cx, session, &mut unacked_jobs, leave_reason, now);
        lag_log.report_missed(cx.gateway.client());
        if was_accepted {
            cx.server.counters.disconnected();
        }
        Some(MqttSession { state: session?.leave(now)?, unacked_jobs })
    }

    /// Handles all that is parked, without waiting for subscribers or the disk.
    fn resume_all(&mut self, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        while !self.parked.is_empty() {
            self.resume(now, out)?;
        }
        Ok(())
    }

    pub(crate) fn report_traffic(&mut self) {
        self.cx.server.counters.received.add(mem::take(&mut self.cx.received));
        self.cx.server.counters.sent.add(mem::take(&mut self.cx.sent));
    }

    fn take_packets(
        &mut self,
        input: &[u8],
        mut must_wait: bool,
        now: Time,
        out: &mut Output,
    ) -> Result<usize, CloseReason> {
        let mut rest = input;
        while let Some((packet, bytes)) = self.next_packet(&mut rest)? {
            self.cx.received.packets += 1;
            self.cx.received.bytes += bytes.len() as u64;
            match packet {
                Packet::Publish(publish) => {
                    self.cx.received.publishes += 1;
                    self.take_publish(publish, bytes, must_wait, now)?;
                    must_wait |= self.must_pause();
                }
                Packet::Ack(..) | Packet::PingReq if !self.is_connecting() => self.handle(packet, now, out)?,
                _ if must_wait => self.parked.push_packet(bytes),
                _ => self.handle(packet, now, out)?,
            }
        }
        Ok(input.len() - rest.len())
    }

    /// Takes the first packet off `input` if it is whole, and returns it with its bytes.
    pub(crate) fn next_packet<'a>(
        &self,
        input: &mut &'a [u8],
    ) -> Result<Option<(Packet<'a>, &'a [u8])>, ProtocolError> {
        let Some(header) = FixedHeader::peek(input)? else { return Ok(None) };
        let is_publish = header.kind == PacketKind::Publish;
        let limit = if is_publish { self.cx.server.max_publish_bytes } else { MAX_CONTROL_PACKET_BYTES };
        ProtocolError::new(ReasonCode::PACKET_TOO_LARGE, "the packet is over the size limit")
            .when(header.packet_len > limit)?;
        let Some(body) = header.body(input) else { return Ok(None) };
        let packet = Packet::decode(header, body, self.cx.encoder.version)?;
        Ok(input.split_off(..header.packet_len).map(|bytes| (packet, bytes)))
    }

    fn take_publish(
        &mut self,
        publish: Publish<'_>,
        bytes: &[u8],
        must_wait: bool,
        now: Time,
    ) -> Result<(), ProtocolError> {
        let aliased = self.aliases.resolve(&publish)?;
        if must_wait && (self.is_connecting() || !is_command_address(aliased.as_deref().unwrap_or(publish.topic))) {
            match aliased {
                Some(topic) => self.parked.push(ParkedItem::Aliased(bytes.to_vec(), topic)),
                None => self.parked.push_packet(bytes),
            }
            return Ok(());
        }
        let is_early = must_wait && !self.parked.is_empty() && publish.qos != Qos::AtMostOnce;
        self.publish(publish, aliased.as_deref(), is_early, now)?;
        if is_early {
            self.parked.push(ParkedItem::EarlyReply);
        }
        Ok(())
    }

    fn publish(
        &mut self,
        publish: Publish<'_>,
        aliased: Option<&str>,
        is_early: bool,
        now: Time,
    ) -> Result<(), ProtocolError> {
        let (inbound, cx, session) = self.inbound();
        let Some(topic) = aliased else { return inbound.publish(cx, session, &publish, is_early, now) };
        let properties = publish.properties.without(TOPIC_ALIAS);
        inbound.publish(cx, session, &Publish { topic, properties: Properties(&properties), ..publish }, is_early, now)
    }

    /// Handles one batch of what is parked. Nothing that follows a DISCONNECT or a fault counts.
    fn resume(&mut self, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        let (mut handled, mut bytes) = (Ok(()), 0);
        while handled.is_ok()
            && bytes < BATCH_BYTES
            && (bytes == 0 || !self.must_pause())
            && let Some(item) = self.parked.pop()
        {
            bytes += item.weight();
            handled = self.resume_item(&item, now, out);
        }
        let flushed = self.flush(now, out).map_err(CloseReason::from);
        flushed.and(handled).inspect_err(|_| self.parked = ParkedPackets::default())
    }

    fn resume_item(&mut self, item: &ParkedItem, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        let (mut rest, aliased) = match item {
            ParkedItem::Packets(bytes) => (&bytes[..], None),
            ParkedItem::Aliased(bytes, topic) => (&bytes[..], Some(&**topic)),
            ParkedItem::EarlyReply => {
                self.inbound().0.reply_to_early();
                return Ok(());
            }
        };
        while let Some((packet, _)) = self.next_packet(&mut rest)? {
            match packet {
                Packet::Publish(publish) => self.publish(publish, aliased, false, now)?,
                _ => self.handle(packet, now, out)?,
            }
            if !rest.is_empty() && self.must_pause() {
                self.parked.put_back(rest);
                break;
            }
        }
        Ok(())
    }

    fn handle(&mut self, packet: Packet<'_>, now: Time, out: &mut Output) -> Result<(), CloseReason> {
        match packet {
            Packet::Publish(publish) => self.publish(publish, None, false, now)?,
            Packet::PubRel(ack) => {
                let (inbound, _, session) = self.inbound();
                inbound.release(session, ack.id);
            }
            Packet::Ack(kind, ack) => self.outbound.acknowledge(&mut self.cx, &mut self.session, kind, ack, out)?,
            Packet::Subscribe(subscribe) => {
                self.flush(now, out)?;
                self.subscriptions(now, out).subscribe(&subscribe)?;
            }
            Packet::Unsubscribe(unsubscribe) => {
                self.flush(now, out)?;
                self.subscriptions(now, out).unsubscribe(&unsubscribe)?;
            }
            Packet::PingReq => self.cx.reply().ping_response(out.buffer()),
            Packet::Auth(reason, properties) => {
                let unannounced = ProtocolError::protocol("AUTH without an authentication method");
                self.reauthentication.as_mut().ok_or(unannounced)?.start(&self.cx, reason, properties)?;
            }
            Packet::Disconnect(reason, properties) => {
                self.take_disconnect(reason, properties)?;
                return Err(if reason.is_failure() { CloseReason::Lost } else { CloseReason::Left });
            }
        }
        Ok(())
    }

    fn take_disconnect(&mut self, reason: ReasonCode, properties: Properties<'_>) -> Result<(), ProtocolError> {
        let record = self.session.record();
        if let Some(secs) = properties.number(SESSION_EXPIRY) {
            ProtocolError::protocol("DISCONNECT extends a session that CONNECT did not ask to keep")
                .when(secs > 0 && record.expiry_secs == 0)?;
            record.expiry_secs = self.cx.server.session_expiry_secs(secs as u32);
        }
        record.will.take_if(|_| reason == ReasonCode::SUCCESS);
        Ok(())
    }

    fn flush(&mut self, now: Time, out: &mut Output) -> Result<(), ProtocolError> {
        self.inbound.as_mut().map_or(Ok(()), |it| it.flush(&mut self.cx, &mut self.session, now, out))
    }

    fn must_pause(&mut self) -> bool {
        self.inbound.as_mut().is_some_and(|it| it.must_pause())
    }

    fn is_blocked(&mut self, now: Time) -> bool {
        self.inbound.as_mut().is_some_and(|it| it.is_blocked(now))
    }

    fn inbound(&mut self) -> (&mut InboundPublishes, &mut ConnectionContext, &mut ConnectedSession) {
        let Self { inbound, cx, session, .. } = self;
        (inbound.get_or_insert_with(|| InboundPublishes::new(cx, session).into()), cx, session)
    }

    fn subscriptions<'a>(&'a mut self, now: Time, out: &'a mut Output) -> SubscribeHandler<'a> {
        let Self { cx, session, outbound, subscribe_steps, .. } = self;
        SubscribeHandler { cx, session, outbound, waiting: subscribe_steps, now, out }
    }
}
