//! One connection: its phases and timers, and the dispatch of frames to channels.

use std::time::Duration;

use weir_gateway::{
    CLOSED_BY_OPERATOR, ClientIdentity, ConnectionReport, ConnectionStatus, DeferredInput, Output, ProtocolConnection,
    RightsChange,
};
use weir_model::{LeaveReason, Time};

use crate::channel::Channels;
use crate::context::ConnectionContext;
use crate::handshake::{self, HandshakeStep, OLDER_HEADER, PROTOCOL_HEADER};
use crate::login;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::frame::{self, Frame, FrameKind};
use crate::wire::method::{self, CONNECTION_CLOSE, CONNECTION_CLOSE_OK, GET};
use crate::wire::reply::{self, Reply};
use crate::wire::request::ConnectionMethod;

/// How long a client has to answer `connection.close`, or to hang up after its own.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ConnectionPhase {
    ProtocolHeader,
    Handshake(HandshakeStep),
    Open,
    /// One side has sent `connection.close`. Reading on keeps a TCP reset from discarding the reason, and some
    /// clients take it for an error if the broker hangs up first.
    Closing {
        until: Time,
    },
    Closed,
}

pub(crate) struct Connection {
    phase: ConnectionPhase,
    context: ConnectionContext,
    channels: Channels,
    /// The whole frames that have come since a request or a login that is not answered yet.
    deferred: DeferredInput,
    /// When the client connected, or when its login was last found waiting.
    handshake_began: Time,
    last_heard: Time,
    last_heartbeat: Time,
    /// Whether the driver was last told to stop reading.
    blocked: bool,
    /// The first of the deferred frames waits because the publishes before it fanned out widely.
    was_paused: bool,
}

impl Connection {
    pub(crate) fn new(context: ConnectionContext) -> Self {
        let now = context.now;
        Self {
            phase: ConnectionPhase::ProtocolHeader,
            context,
            channels: Channels::default(),
            deferred: DeferredInput::default(),
            handshake_began: now,
            last_heard: now,
            last_heartbeat: now,
            blocked: false,
            was_paused: false,
        }
    }

    fn handle_protocol_header(&mut self, input: &mut &[u8], out: &mut Output) {
        let headers = [PROTOCOL_HEADER, OLDER_HEADER];
        if let Some(rest) = headers.into_iter().find_map(|header| input.strip_prefix(header)) {
            *input = rest;
            handshake::write_start(&self.context.peer, out);
            self.phase = ConnectionPhase::Handshake(HandshakeStep::StartOk);
        } else if !headers.iter().any(|header| header.starts_with(input)) {
            out.buffer().extend(PROTOCOL_HEADER);
            self.log_closing("the protocol header is not AMQP 0.9.1's or 1.0's");
            self.phase = ConnectionPhase::Closed;
        }
    }

    fn take_frames(&mut self, input: &mut &[u8], out: &mut Output) {
        while !matches!(self.phase, ConnectionPhase::ProtocolHeader | ConnectionPhase::Closed) {
            let whole = *input;
            match Frame::take(input, self.context.tuning.frame_max) {
                Ok(None) => break,
                Ok(Some(frame)) if self.must_wait(frame, out) => {
                    self.deferred.push(&whole[..whole.len() - input.len()]);
                }
                Ok(Some(frame)) => {
                    if let Err(fault) = self.handle(frame, out) {
                        self.fail(&fault, out);
                    }
                    self.finish_login(out);
                }
                // The framing is lost, so the client's `close-ok` could not be recognised.
                Err(fault) => self.abort(&fault, out),
            }
        }
        self.channels.flush(&mut self.context, out);
    }

    /// Whether a frame has to wait for the answers to earlier ones.
    fn must_wait(&mut self, frame: Frame<'_>, out: &mut Output) -> bool {
        if !self.deferred.is_empty() {
            return true;
        }
        self.was_paused = self.context.publisher.must_pause();
        self.was_paused || self.context.is_logging_in() || self.channels.must_wait(frame, &mut self.context, out)
    }

    fn handshake_ends(&self) -> Time {
        self.handshake_began + self.context.gateway.limits().handshake
    }

    fn finish_login(&mut self, out: &mut Output) {
        let logged_in = login::finish(self.phase == ConnectionPhase::Open, &mut self.context, out);
        match logged_in.and_then(|()| handshake::finish(&mut self.context, out)) {
            Ok(true) => self.phase = ConnectionPhase::Open,
            Ok(false) => {}
            Err(fault) => self.fail(&fault, out),
        }
    }

    /// Acts on a change to the users, or the expiry of a token.
    fn review_rights(&mut self, out: &mut Output) {
        match self.context.gateway.review_rights(self.context.now) {
            RightsChange::Unchanged => {}
            RightsChange::Changed => self.channels.review_rights(&mut self.context, out),
            RightsChange::Revoked(reason) if self.phase == ConnectionPhase::Open => {
                self.fail(&ReplyCode::ConnectionForced.because(reason), out);
            }
            RightsChange::Revoked(_) => {}
        }
    }

    /// Writes the answers that have arrived, and goes on with the frames that waited for them.
    fn resume(&mut self, out: &mut Output) {
        if let Err(fault) = self.channels.answer(&mut self.context, out) {
            self.fail(&fault, out);
        }
        self.finish_login(out);
        let may_go_on = !self.context.is_logging_in() && !self.channels.awaits_answers(&self.context);
        if !self.deferred.is_empty() && may_go_on && !self.context.publisher.must_pause() {
            let deferred = self.deferred.take();
            self.take_frames(&mut &deferred[..], out);
        }
    }

    /// Handles the deferred frames of a closing connection: its publishes and acks count, though it gets no replies.
    fn drain_deferred(&mut self) {
        let (deferred, unsent) = (self.deferred.take(), &mut Output::default());
        let mut rest = &deferred[..];
        while let Ok(Some(frame)) = Frame::take(&mut rest, self.context.tuning.frame_max) {
            let is_get = frame.kind == FrameKind::Method && method::id(frame.payload) == Ok(GET);
            // A request must follow the publishes before it.
            self.channels.flush(&mut self.context, unsent);
            if !is_get && self.handle(frame, unsent).is_err() {
                break;
            }
        }
        self.channels.flush(&mut self.context, unsent);
    }

    fn handle(&mut self, frame: Frame<'_>, out: &mut Output) -> Result<()> {
        match (self.phase, frame.kind, frame.channel) {
            (_, FrameKind::Heartbeat, 0) => Ok(()),
            (_, FrameKind::Method, 0) => {
                let id = method::id(frame.payload)?;
                match (self.phase, id) {
                    (_, CONNECTION_CLOSE) => {
                        let until = match self.phase {
                            ConnectionPhase::Closing { until } => until,
                            _ => self.context.now + CLOSE_TIMEOUT,
                        };
                        self.end(method::leave_reason(frame.payload), out);
                        out.hold_until(self.context.gateway.caught_up());
                        Reply::Ok.write(id, 0, out);
                        self.phase = ConnectionPhase::Closing { until };
                    }
                    (ConnectionPhase::Closing { .. }, CONNECTION_CLOSE_OK) => self.phase = ConnectionPhase::Closed,
                    (ConnectionPhase::Closing { .. }, _) => {}
                    _ => self.negotiate(frame.payload).map_err(|fault| fault.during(id))?,
                }
                Ok(())
            }
            (ConnectionPhase::Closing { .. }, ..) => Ok(()),
            (_, FrameKind::Heartbeat, _) => {
                Err(ReplyCode::UnexpectedFrame.because("a heartbeat on a channel other than 0"))
            }
            (_, _, 0) => Err(ReplyCode::UnexpectedFrame.because("content on channel 0")),
            (ConnectionPhase::Open, ..) => self.channels.handle(frame, &mut self.context, out),
            _ => Err(ReplyCode::ChannelError.because("a channel was used before connection.open")),
        }
    }

    fn negotiate(&mut self, payload: &[u8]) -> Result<()> {
        match (self.phase, ConnectionMethod::parse(payload)?) {
            (ConnectionPhase::Handshake(step), method) => {
                self.phase = ConnectionPhase::Handshake(step.advance(method, &mut self.context)?);
            }
            (_, ConnectionMethod::UpdateSecret(secret)) => {
                self.context.login = Some(login::update(secret, &self.context))
            }
            _ => return Err(ReplyCode::CommandInvalid.because("the connection is open already")),
        }
        Ok(())
    }

    /// Delivers and keeps time on an open connection, and returns the next deadline.
    fn serve(&mut self, out: &mut Output) -> Result<Option<Time>> {
        let now = self.context.now;
        // The client's silence means nothing while its bytes are left unread.
        if self.blocked {
            self.last_heard = now;
        }
        let backpressure = self.context.publisher.backpressure(now);
        self.blocked = backpressure.is_blocked || !self.deferred.has_room();

        let silence = self.context.tuning.heartbeat.map(|timeout| timeout * 2);
        let dead_at = silence.map(|silence| self.last_heard + silence);
        if dead_at.is_some_and(|at| at <= now) {
            return Err(ReplyCode::ConnectionForced.because("missed heartbeats"));
        }
        self.channels.deliver(&self.context, out);
        let ack_deadline = self.channels.enforce_ack_timeout(&mut self.context, out);
        let consumer_timeout_at = self.channels.consumer_timeout_at(self.last_heard);
        if consumer_timeout_at.is_some_and(|at| at <= now) {
            return Err(
                ReplyCode::ConnectionForced.because("consumer_timeout: a lease expired and the client is silent")
            );
        }
        let deadlines = [dead_at, ack_deadline, consumer_timeout_at, backpressure.retry_at, self.send_heartbeat(out)];
        Ok(deadlines.into_iter().flatten().min())
    }

    /// Sends a heartbeat if one is due, and returns when the next is.
    fn send_heartbeat(&mut self, out: &mut Output) -> Option<Time> {
        let interval = self.context.tuning.heartbeat? / 2;
        if self.last_heartbeat + interval <= self.context.now {
            self.last_heartbeat = self.context.now;
            if out.is_empty() {
                frame::put(out.buffer(), FrameKind::Heartbeat, 0, |_| {});
            }
        }
        Some(self.last_heartbeat + interval)
    }

    /// Sends `connection.close`, and waits for the answer.
    fn fail(&mut self, fault: &Exception, out: &mut Output) {
        self.abort(fault, out);
        self.phase = ConnectionPhase::Closing { until: self.context.now + CLOSE_TIMEOUT };
    }

    /// Sends `connection.close`, and does not wait.
    fn abort(&mut self, fault: &Exception, out: &mut Output) {
        if !matches!(self.phase, ConnectionPhase::Closing { .. }) {
            self.log_closing(fault);
        }
        self.send_close(fault, LeaveReason::Lost, out);
    }

    fn send_close(&mut self, fault: &Exception, leave_reason: LeaveReason, out: &mut Output) {
        let owed = matches!(self.phase, ConnectionPhase::Handshake(_) | ConnectionPhase::Open);
        self.end(leave_reason, out);
        if owed {
            reply::write_close(fault, 0, out);
        }
    }

    fn end(&mut self, leave_reason: LeaveReason, out: &mut Output) {
        self.channels.flush(&mut self.context, out);
        if self.phase == ConnectionPhase::Open {
            self.drain_deferred();
        }
        (self.context.login, self.context.entry, self.deferred) = (None, None, DeferredInput::default());
        self.channels.close_all(leave_reason, self.context.now);
        self.context.gateway.close(self.context.now);
        self.phase = ConnectionPhase::Closed;
    }

    fn log_closing(&self, reason: impl std::fmt::Display) {
        tracing::warn!(client = ?self.context.gateway.client(), %reason, "closing an AMQP 0.9.1 connection");
    }
}

impl ProtocolConnection for Connection {
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize {
        (self.context.now, self.last_heard) = (now, now);
        self.review_rights(out);
        let mut rest = input;
        if self.phase == ConnectionPhase::ProtocolHeader {
            self.handle_protocol_header(&mut rest, out);
        }
        self.take_frames(&mut rest, out);
        if self.phase == ConnectionPhase::Closed { input.len() } else { input.len() - rest.len() }
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus {
        self.context.now = now;
        self.review_rights(out);
        // A login waits for its turn for as long as the client does.
        if self.context.is_logging_in() {
            self.handshake_began = now;
        }
        self.resume(out);
        let handshake_ends = self.handshake_ends();
        let wants_input = self.deferred.has_room();
        let wait = |until| ConnectionStatus::Open { deadline: Some(until), wants_input };
        match self.phase {
            ConnectionPhase::Open => match self.serve(out) {
                Ok(deadline) => {
                    let deadline = Time::sooner(deadline, self.context.gateway.login_expires_at(now));
                    return ConnectionStatus::Open { deadline, wants_input: !self.blocked };
                }
                Err(fault) => self.abort(&fault, out),
            },
            ConnectionPhase::ProtocolHeader | ConnectionPhase::Handshake(_) if now < handshake_ends => {
                return wait(handshake_ends);
            }
            ConnectionPhase::ProtocolHeader | ConnectionPhase::Handshake(_) => {
                self.abort(&ReplyCode::ConnectionForced.because("the handshake took too long"), out);
            }
            ConnectionPhase::Closing { until } if now < until => return wait(until),
            ConnectionPhase::Closing { .. } | ConnectionPhase::Closed => {}
        }
        ConnectionStatus::Closing
    }

    /// Frames behind a request or a new secret need not wait, and are handled when the connection ends.
    fn finish_input(&mut self, now: Time, out: &mut Output) -> Option<Time> {
        self.context.now = now;
        let waits = |it: &Self| matches!(it.phase, ConnectionPhase::Handshake(_)) && !it.deferred.is_empty();
        if !self.deferred.is_empty() && (waits(self) || self.was_paused) {
            self.resume(out);
        }
        if !self.deferred.is_empty() && self.was_paused {
            return Some(now + CLOSE_TIMEOUT);
        }
        if waits(self) && now >= self.handshake_ends() {
            self.abort(&ReplyCode::ConnectionForced.because("the password was not checked in time"), out);
        }
        waits(self).then(|| self.handshake_ends())
    }

    fn shut_down(&mut self, reason: &'static str, now: Time, out: &mut Output) {
        self.context.now = now;
        let fault = ReplyCode::ConnectionForced.because(reason);
        self.send_close(&fault, LeaveReason::BrokerStopping, out);
    }

    fn close_by_operator(&mut self, now: Time, out: &mut Output) {
        self.context.now = now;
        self.abort(&ReplyCode::ConnectionForced.because(CLOSED_BY_OPERATOR), out);
    }

    fn unfinished_bytes(&self) -> usize {
        self.channels.pending_bytes() as usize
    }

    fn set_slowed(&mut self, is_slowed: bool, out: &mut Output) {
        if self.phase == ConnectionPhase::Open && self.context.tuning.takes_blocked {
            reply::write_blocked(is_slowed.then_some("low on memory"), out);
        }
    }

    fn identity(&self) -> Option<ClientIdentity<'_>> {
        (self.phase == ConnectionPhase::Open).then(|| self.context.gateway.identity())
    }

    fn report(&self) -> ConnectionReport {
        ConnectionReport { client_properties: self.context.client_properties.clone(), channels: self.channels.report() }
    }

    fn disconnected(&mut self, now: Time) {
        self.context.now = now;
        self.end(LeaveReason::Lost, &mut Output::default());
    }
}
