//! A connection: hands frames to its sessions, and keeps its timers.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use weir_gateway::{
    ACK_TIMED_OUT, CLOSED_BY_OPERATOR, ClientIdentity, ConnectionReport, ConnectionStatus, DeferredInput, Output,
    RemoteClient, RightsChange, RoundRobin,
};
use weir_model::{LeaveReason, Time};

use crate::codec::descriptor;
use crate::codec::error::{Condition, Error, Result};
use crate::codec::frame::{self, Frame, FrameLayer};
use crate::codec::performative::{Begin, Performative};
use crate::context::ConnectionContext;
use crate::handshake::{Handshake, IDLE_TIMEOUT, write_close};
use crate::link::{leave_reason, write_confirms};
use crate::session::Session;

pub(crate) struct Connection {
    phase: ConnectionPhase,
    context: ConnectionContext,
    /// What has had to wait for a login or another answer, and has yet to be handled.
    deferred: DeferredInput,
    /// Whether the first frame in `deferred` waits for the gateway.
    awaits_gateway: bool,
    sessions: BTreeMap<u16, Session>,
    /// Channels whose sessions the broker has ended. What the client sent before it knew is dropped.
    ended: BTreeSet<u16>,
    turns: RoundRobin<u16>,
    last_heard: Time,
    /// Whether the driver was told to stop reading, so that silence says nothing about the client.
    paused: bool,
    heartbeat: Option<Heartbeat>,
}

enum ConnectionPhase {
    Opening { handshake: Handshake, deadline: Time },
    Open,
    Closed,
}

struct Heartbeat {
    interval: Duration,
    due: Time,
}

impl Connection {
    pub(crate) fn new(context: ConnectionContext, peer: RemoteClient) -> Self {
        let now = context.now;
        let deadline = now + context.gateway.limits().handshake;
        let phase = ConnectionPhase::Opening { handshake: Handshake::new(peer), deadline };
        Self {
            phase,
            context,
            deferred: DeferredInput::default(),
            awaits_gateway: false,
            sessions: BTreeMap::new(),
            ended: BTreeSet::new(),
            turns: RoundRobin::default(),
            last_heard: now,
            paused: false,
            heartbeat: None,
        }
    }

    /// Whether input has to wait for a login or another answer.
    fn is_waiting(&self) -> bool {
        self.awaits_gateway
            || matches!(&self.phase, ConnectionPhase::Opening { handshake, .. } if handshake.is_logging_in())
    }

    /// Handles the whole frames in `input`, and returns the rest.
    fn take<'a>(&mut self, mut input: &'a [u8], out: &mut Output) -> &'a [u8] {
        let result = self.read(&mut input, out);
        self.flush(out);
        if let Err(error) = result {
            self.fail(&error, out);
        }
        if matches!(self.phase, ConnectionPhase::Closed) { &[] } else { input }
    }

    fn take_deferred(&mut self, out: &mut Output) {
        let deferred = self.deferred.take();
        let rest = self.take(&deferred, out);
        self.deferred.push(rest);
    }

    /// Acts on a change to the users, or the expiry of a token.
    fn review_rights(&mut self, out: &mut Output) {
        match self.context.gateway.review_rights(self.context.now) {
            RightsChange::Changed => self.sessions.values_mut().for_each(|it| it.review_rights(&mut self.context, out)),
            RightsChange::Revoked(reason) if matches!(self.phase, ConnectionPhase::Open) => {
                self.fail(&Condition::UnauthorizedAccess.because(reason), out);
            }
            _ => {}
        }
    }

    fn read(&mut self, input: &mut &[u8], out: &mut Output) -> Result<()> {
        if let ConnectionPhase::Opening { handshake, .. } = &mut self.phase
            && let Some(terms) = handshake.advance(input, &mut self.context.gateway, out)?
        {
            self.context.open(terms.frame_bytes);
            self.heartbeat =
                terms.heartbeat_interval.map(|interval| Heartbeat { interval, due: self.context.now + interval });
            self.phase = ConnectionPhase::Open;
        }
        self.awaits_gateway = false;
        while matches!(self.phase, ConnectionPhase::Open) && !self.awaits_gateway {
            let from_frame = *input;
            let Some(frame) = Frame::take(input, FrameLayer::Amqp)? else { break };
            if self.context.publisher.must_pause() {
                // The client is not silent, so no time limit runs while its input waits.
                (*input, self.awaits_gateway, self.last_heard) = (from_frame, true, self.context.now);
            } else if !frame.body.is_empty()
                && !self.try_handle(frame.channel, &Performative::read(frame.body)?, out)?
            {
                (*input, self.awaits_gateway) = (from_frame, true);
            }
        }
        Ok(())
    }

    /// Returns false if the frame is to be handled again, once the gateway has answered.
    fn try_handle(&mut self, channel: u16, performative: &Performative<'_>, out: &mut Output) -> Result<bool> {
        // Anything else could observe the publishes so far, or take away the link that their confirms are for.
        if !matches!(performative, Performative::Transfer(_) | Performative::Disposition(_) | Performative::Flow(_)) {
            self.flush(out);
            if self.context.publisher.awaits_confirms() {
                return Ok(false);
            }
        }
        self.handle(channel, performative, out).map(|()| self.context.attaching.is_none())
    }

    fn handle(&mut self, channel: u16, performative: &Performative<'_>, out: &mut Output) -> Result<()> {
        match performative {
            Performative::Begin(begin) => self.begin(channel, begin, out),
            Performative::End { .. } if self.ended.remove(&channel) => Ok(()),
            &Performative::End { has_error } => self.end(channel, None, leave_reason(has_error), out),
            &Performative::Close { has_error } => {
                self.close(leave_reason(has_error));
                out.hold_until(self.context.gateway.caught_up());
                write_close(None, out);
                Ok(())
            }
            Performative::Open(_) | Performative::SaslInit { .. } => {
                Err(Condition::IllegalState.because("the connection is open already"))
            }
            _ => match self.sessions.get_mut(&channel).map(|it| it.handle(performative, &mut self.context, out)) {
                Some(Err(error)) if !error.is_fatal() => {
                    tracing::warn!(client = ?self.context.gateway.client(), channel, reason = %error, "ending an AMQP 1.0 session");
                    self.flush(out);
                    self.ended.insert(channel);
                    self.end(channel, Some(&error), LeaveReason::Lost, out)
                }
                Some(result) => result,
                None if self.ended.contains(&channel) => Ok(()),
                None => Err(no_session(channel)),
            },
        }
    }

    fn end(&mut self, channel: u16, error: Option<&Error>, leave_reason: LeaveReason, out: &mut Output) -> Result<()> {
        let session = self.sessions.remove(&channel).ok_or_else(|| no_session(channel))?;
        session.close(&mut self.context, leave_reason);
        out.hold_until(self.context.gateway.caught_up());
        frame::write(out, channel, descriptor::END, |fields| _ = error.inspect(|error| error.write(fields)));
        Ok(())
    }

    fn begin(&mut self, channel: u16, begin: &Begin, out: &mut Output) -> Result<()> {
        let most = self.context.gateway.limits().channels;
        if channel > most {
            return Err(Condition::Framing.because(format!("channel {channel} is over the limit of {most}")));
        }
        if self.sessions.contains_key(&channel) || self.ended.contains(&channel) {
            return Err(Condition::IllegalState.because(format!("channel {channel} has a session already")));
        }
        self.sessions.insert(channel, Session::begin(channel, begin, &self.context, out));
        Ok(())
    }

    /// Sends what has been published, and writes the confirms that have arrived.
    fn flush(&mut self, out: &mut Output) {
        self.context.publisher.flush(self.context.now);
        for (token, error) in write_confirms(self.context.publisher.confirms(), out) {
            if let Some(session) = self.sessions.get_mut(&token.channel) {
                session.detach_publisher(token.handle, &error, &mut self.context, out);
            }
        }
    }

    /// When a session uses up the output's room, the next poll starts after it.
    fn deliver(&mut self, out: &mut Output) {
        self.turns.serve(&mut self.sessions, |_, session| {
            let had_room = out.room() > 0;
            session.poll(&mut self.context, out);
            had_room && out.room() == 0
        });
    }

    /// Acts on the timers of an open connection, and returns the next deadline.
    fn run_timers(&mut self, out: &mut Output) -> Result<Time> {
        let now = self.context.now;
        let backpressure = self.context.publisher.backpressure(now);
        let is_full = self.is_waiting() && !self.deferred.has_room();
        let was_paused = mem::replace(&mut self.paused, backpressure.is_blocked || is_full);
        if was_paused {
            self.last_heard = now;
        }
        let consumer_timeout_at =
            self.sessions.values().filter_map(|session| session.consumer_timeout_at(self.last_heard)).min();
        if consumer_timeout_at.is_some_and(|time| time <= now) {
            let description = "consumer_timeout: a lease expired, and the client has gone silent";
            return Err(Condition::ResourceLimitExceeded.because(description));
        }
        let ack_deadline = self.sessions.values().filter_map(Session::ack_deadline).min();
        if ack_deadline.is_some_and(|time| time <= now) {
            return Err(Condition::PreconditionFailed.because(ACK_TIMED_OUT));
        }
        let idle_at = self.last_heard + IDLE_TIMEOUT;
        if idle_at <= now {
            return Err(Condition::ResourceLimitExceeded.because("the idle time-out expired"));
        }
        if let Some(heartbeat) = self.heartbeat.as_mut().filter(|heartbeat| heartbeat.due <= now) {
            heartbeat.due = now + heartbeat.interval;
            if out.is_empty() {
                out.buffer().extend_from_slice(&frame::EMPTY);
            }
        }
        let heartbeat_at = self.heartbeat.as_ref().map(|heartbeat| heartbeat.due);
        let others = [consumer_timeout_at, ack_deadline, heartbeat_at, backpressure.retry_at];
        Ok(others.into_iter().flatten().fold(idle_at, Time::min))
    }

    fn fail(&mut self, error: &Error, out: &mut Output) {
        tracing::warn!(client = ?self.context.gateway.client(), reason = %error, "closing an AMQP 1.0 connection");
        match &self.phase {
            ConnectionPhase::Opening { handshake, .. } => handshake.refuse(error, &self.context.gateway, out),
            ConnectionPhase::Open => write_close(Some(error), out),
            ConnectionPhase::Closed => {}
        }
        self.close(LeaveReason::Lost);
    }

    fn close(&mut self, leave_reason: LeaveReason) {
        (self.phase, self.awaits_gateway, self.context.attaching) = (ConnectionPhase::Closed, false, None);
        for session in mem::take(&mut self.sessions).into_values() {
            session.close(&mut self.context, leave_reason);
        }
        self.context.gateway.close(self.context.now);
    }
}

fn no_session(channel: u16) -> Error {
    Condition::IllegalState.because(format!("channel {channel} has no session"))
}

impl weir_gateway::ProtocolConnection for Connection {
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize {
        (self.context.now, self.last_heard) = (now, now);
        self.review_rights(out);
        if !self.deferred.is_empty() {
            self.deferred.push(input);
            self.take_deferred(out);
            self.paused &= self.is_waiting();
            return input.len();
        }
        let rest = self.take(input, out);
        if self.is_waiting() {
            self.deferred.push(rest);
            return input.len();
        }
        input.len() - rest.len()
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus {
        self.context.now = now;
        // A login waits for its turn for as long as the client does.
        if let ConnectionPhase::Opening { handshake, deadline } = &mut self.phase
            && handshake.is_logging_in()
        {
            *deadline = now + self.context.gateway.limits().handshake;
        }
        if self.is_waiting() {
            self.take_deferred(out);
            self.paused = self.is_waiting() && !self.deferred.has_room();
        }
        self.review_rights(out);
        let deadline = match self.phase {
            ConnectionPhase::Closed => return ConnectionStatus::Closing,
            ConnectionPhase::Opening { deadline, .. } if now < deadline => Ok(deadline),
            ConnectionPhase::Opening { .. } => {
                Err(Condition::ResourceLimitExceeded.because("the handshake took too long"))
            }
            ConnectionPhase::Open => {
                self.flush(out);
                self.deliver(out);
                self.run_timers(out)
            }
        };
        match deadline {
            Ok(deadline) => {
                let deadline = Time::sooner(Some(deadline), self.context.gateway.login_expires_at(now));
                ConnectionStatus::Open { deadline, wants_input: !self.paused }
            }
            Err(error) => {
                self.fail(&error, out);
                ConnectionStatus::Closing
            }
        }
    }

    fn finish_input(&mut self, now: Time, out: &mut Output) -> Option<Time> {
        self.context.now = now;
        if self.is_waiting() {
            self.take_deferred(out);
        }
        self.flush(out);
        let (waits, limit) = (self.is_waiting() && !self.deferred.is_empty(), self.context.gateway.limits().handshake);
        let ConnectionPhase::Opening { deadline, .. } = self.phase else {
            return Some(self.last_heard + limit).filter(|&deadline| waits && now < deadline);
        };
        if waits && now >= deadline {
            self.fail(&Condition::ResourceLimitExceeded.because("the password was not checked in time"), out);
        }
        (waits && now < deadline).then_some(deadline)
    }

    fn shut_down(&mut self, reason: &'static str, now: Time, out: &mut Output) {
        self.context.now = now;
        if matches!(self.phase, ConnectionPhase::Open) {
            self.flush(out);
            write_close(Some(&Condition::Forced.because(reason)), out);
        }
        self.close(LeaveReason::BrokerStopping);
    }

    fn close_by_operator(&mut self, now: Time, out: &mut Output) {
        self.context.now = now;
        self.fail(&Condition::Forced.because(CLOSED_BY_OPERATOR), out);
    }

    fn unfinished_bytes(&self) -> usize {
        self.context.partial_bytes
    }

    fn identity(&self) -> Option<ClientIdentity<'_>> {
        matches!(self.phase, ConnectionPhase::Open).then(|| self.context.gateway.identity())
    }

    fn report(&self) -> ConnectionReport {
        ConnectionReport { channels: self.sessions.values().map(Session::report).collect(), ..<_>::default() }
    }

    fn disconnected(&mut self, now: Time) {
        self.context.now = now;
        self.close(LeaveReason::Lost);
    }
}
