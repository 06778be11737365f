//! Channels: opening and closing them, and the limits that a connection's channels share.

mod consume;
mod declare;
mod deliver;
mod publish;
mod rota;
mod state;

use std::collections::BTreeSet;
use std::task::Waker;

use amq_protocol::protocol::{AMQPClass, channel};
use weir_core::{Departure, Engine, Publisher, Time};
use weir_session::Output;
use weir_view::Readers;

use self::publish::Token;
use self::rota::Rota;
use self::state::Channel;
use crate::fault::{Code, Fault};
use crate::handshake::Tuning;
use crate::wire::MethodId;
use crate::wire::frame::{ContentHeader, Frame, Kind};
use crate::wire::method::{
    self, CHANNEL_CLOSE, CHANNEL_CLOSE_OK, CHANNEL_OPEN, CONSUME, Method, PUBLISH, QUEUE_DECLARE, QUEUE_DELETE,
    QUEUE_PURGE,
};

const MAX_CONSUMERS: usize = 10_000;
/// A connection's unfinished messages may add up to this many of the largest size, and to no less than the floor.
const MAX_PARTIAL_MESSAGES: u64 = 4;
const PARTIAL_FLOOR_BYTES: u64 = 64 << 20;
/// The number of channels is bound enough for messages up to this size, so they skip the adding up.
const SMALL_MESSAGE_BYTES: u64 = 8 << 10;

/// What a channel needs of its connection.
pub(crate) struct Context {
    pub client: String,
    pub tuning: Tuning,
    pub publisher: Publisher<Token>,
    engine: Engine,
    readers: Readers,
    waker: Waker,
}

impl Context {
    pub(crate) fn new(engine: Engine, readers: Readers, client: String, waker: Waker) -> Self {
        let publisher = engine.publisher(waker.clone(), &client);
        Self { client, tuning: Tuning::INITIAL, publisher, engine, readers, waker }
    }
}

#[derive(Default)]
pub(crate) struct Channels {
    open: Rota<u16, Box<Channel>>,
    /// Those that Weir has closed. Their frames are discarded until the client answers.
    closing: BTreeSet<u16>,
}

impl Channels {
    /// Handles a method or content frame. An error ends the connection; one that ends a channel is dealt with here.
    pub(crate) fn handle(
        &mut self,
        frame: Frame<'_>,
        cx: &mut Context,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let id = if frame.kind == Kind::Method { method::id(frame.payload)? } else { PUBLISH };
        if !method::is_batched(id) {
            self.flush(cx, now, out);
        }
        if matches!(id, QUEUE_DECLARE | QUEUE_PURGE | QUEUE_DELETE) {
            // Its counts must reflect the settlements before it, and delivering is what applies them.
            self.deliver(cx, now, out);
        }
        match self.dispatch(frame, id, cx, now, out).map_err(|fault| fault.during(id)) {
            Err(fault) if fault.is_channel_level() => {
                self.flush(cx, now, out);
                self.fail(frame.channel, &fault, cx, now, out);
                Ok(())
            }
            result => result,
        }
    }

    fn dispatch(
        &mut self,
        frame: Frame<'_>,
        id: MethodId,
        cx: &mut Context,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        if id == CONSUME && self.open.values().map(|channel| channel.consumers.len()).sum::<usize>() >= MAX_CONSUMERS {
            return Err(Code::NotAllowed.because(format_args!("a connection may have {MAX_CONSUMERS} consumers")));
        }
        let Some(channel) = self.open.get_mut(frame.channel) else {
            return self.handle_unopened(frame, id, cx, out);
        };
        match (frame.kind, id) {
            (Kind::Header, _) => {
                channel.publishing.take_header(ContentHeader::parse(frame.payload)?, cx, now)?;
                if channel.publishing.awaited_bytes() > SMALL_MESSAGE_BYTES { self.check_partial(cx) } else { Ok(()) }
            }
            (Kind::Body, _) => channel.publishing.take_body(frame.payload, cx, now),
            (_, CHANNEL_OPEN) => Err(Code::ChannelError.because("second channel.open")),
            (_, CHANNEL_CLOSE) => {
                self.close(frame.channel, now);
                confirm_close(frame.channel, out);
                Ok(())
            }
            _ => channel.handle(Method::parse(frame.payload)?, cx, now, out),
        }
    }

    fn handle_unopened(&mut self, frame: Frame<'_>, id: MethodId, cx: &Context, out: &mut Output) -> Result<(), Fault> {
        let (number, most) = (frame.channel, cx.tuning.channel_max);
        match (id, self.closing.contains(&number)) {
            (CHANNEL_CLOSE_OK, _) => _ = self.closing.remove(&number),
            // Both sides closed at once, and each owes the other an answer.
            (CHANNEL_CLOSE, true) => confirm_close(number, out),
            (_, true) => {}
            (CHANNEL_OPEN, _) if number > most => {
                return Err(Code::NotAllowed.because(format_args!("channel {number} is over channel_max {most}")));
            }
            (CHANNEL_OPEN, _) => {
                self.open.insert(number, Box::new(Channel::new(number)));
                method::put(out.buffer(), number, &AMQPClass::Channel(channel::AMQPMethod::OpenOk(channel::OpenOk {})));
            }
            _ => return Err(Code::ChannelError.because(format_args!("channel {number} is not open"))),
        }
        Ok(())
    }

    fn check_partial(&self, cx: &Context) -> Result<(), Fault> {
        let limit = cx.engine.max_message_bytes().saturating_mul(MAX_PARTIAL_MESSAGES).max(PARTIAL_FLOOR_BYTES);
        if self.open.values().map(|channel| channel.publishing.awaited_bytes()).sum::<u64>() > limit {
            return Err(Code::ResourceError.because(format_args!("unfinished messages add up to over {limit} bytes")));
        }
        Ok(())
    }

    /// Stores what has been published since the last call, and answers it.
    pub(crate) fn flush(&mut self, cx: &mut Context, now: Time, out: &mut Output) {
        if cx.publisher.is_empty() {
            return;
        }
        let (lsn, results) = cx.publisher.flush(now);
        out.hold_until(lsn);
        let mut faults = Vec::new();
        for (token, result) in results {
            let number = token.channel;
            let Some(channel) = self.open.get_mut(number) else { continue };
            if let Err(fault) = channel.publishing.answer(token, result, cx.tuning.frame_max, out) {
                faults.push((number, fault.during(PUBLISH)));
            }
        }
        self.open.values_mut().for_each(|channel| channel.publishing.send_acks(out));
        for (number, fault) in faults {
            self.fail(number, &fault, cx, now, out);
        }
    }

    /// Applies settlements, and writes deliveries while `out` has room.
    pub(crate) fn deliver(&mut self, cx: &Context, now: Time, out: &mut Output) {
        let mut deliveries = Vec::new();
        self.open.in_turn(|channel| channel.consumers.deliver(&mut deliveries, cx, now, out));
    }

    /// When `consumer_timeout` ends the connection, if nothing arrives until then.
    pub(crate) fn stale_at(&self, last_heard: Time) -> Option<Time> {
        self.open.values().filter_map(|channel| channel.consumers.stale_at(last_heard)).min()
    }

    pub(crate) fn close_all(&mut self, departure: Departure, now: Time) {
        std::mem::take(&mut self.open).into_values().for_each(|channel| channel.consumers.close(departure, now));
    }

    fn fail(&mut self, number: u16, fault: &Fault, cx: &Context, now: Time, out: &mut Output) {
        if self.closing.insert(number) {
            tracing::warn!(client = ?cx.client, channel = number, reason = %fault, "closing an AMQP 0.9.1 channel");
            self.close(number, now);
            method::put(out.buffer(), number, &fault.channel_close());
        }
    }

    fn close(&mut self, number: u16, now: Time) {
        if let Some(channel) = self.open.remove(number) {
            channel.consumers.close(Departure::Left, now);
        }
    }
}

fn confirm_close(number: u16, out: &mut Output) {
    method::put(out.buffer(), number, &AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
}
