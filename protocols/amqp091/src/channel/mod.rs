//! Channels: opening and closing them, and the limits that a connection's channels share.

mod basic_message;
mod confirms;
mod consume;
mod deaths;
mod declare;
mod deliver;
mod message_head;
mod publish;
mod reply_to;
mod state;
mod tags;

use std::collections::{BTreeMap, BTreeSet};

use weir_gateway::{ACK_TIMED_OUT, ChannelReport, Output, RoundRobin, max_unfinished_bytes};
use weir_model::{LeaveReason, Time};

pub use self::basic_message::{BasicMessage, StoredBasicMessage};
use self::state::{Channel, PendingRequest};
use crate::context::ConnectionContext;
use crate::wire::MethodId;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::frame::{ContentHeader, Frame, FrameKind};
use crate::wire::method::{self, CHANNEL_CLOSE, CHANNEL_CLOSE_OK, CHANNEL_OPEN, CONSUME, ChannelMethod, GET, PUBLISH};
use crate::wire::reply::{self, Reply};

/// However small the largest message is, unfinished and uncommitted ones may add up to this much.
const MIN_PENDING_LIMIT_BYTES: u64 = 64 << 20;
/// Messages up to this size skip the check of the total, since the channel limit bounds their memory.
const SMALL_MESSAGE_BYTES: u64 = 8 << 10;

#[derive(Default)]
pub(crate) struct Channels {
    open: BTreeMap<u16, Box<Channel>>,
    turns: RoundRobin<u16>,
    /// Those that Weir closes once the confirms so far have arrived. No frame is handled until then.
    failing: BTreeMap<u16, Exception>,
    /// Those that Weir has closed. Their frames are discarded until the client answers.
    closing: BTreeSet<u16>,
    /// No other frame is handled until this is answered.
    request: Option<PendingRequest>,
}

impl Channels {
    /// Whether a frame has to wait. Any method but a publish or a settlement waits for the confirms so far, since it
    /// could observe those publishes, or close the channel that they are for.
    pub(crate) fn must_wait(&mut self, frame: Frame<'_>, cx: &mut ConnectionContext, out: &mut Output) -> bool {
        if self.request.is_some() || !self.failing.is_empty() {
            return true;
        } else if frame.kind != FrameKind::Method || method::id(frame.payload).is_ok_and(method::is_batched) {
            return false;
        }
        self.flush(cx, out);
        cx.publisher.awaits_confirms()
    }

    pub(crate) fn awaits_answers(&self, cx: &ConnectionContext) -> bool {
        self.request.is_some() || cx.publisher.awaits_confirms()
    }

    /// Handles a method or content frame. An error ends the connection; one that ends a channel is dealt with here.
    pub(crate) fn handle(&mut self, frame: Frame<'_>, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
        let id = if frame.kind == FrameKind::Method { method::id(frame.payload)? } else { PUBLISH };
        if method::follows_settlements(id) {
            self.open.values_mut().for_each(|channel| channel.consumers.send_settlements(cx.now));
        }
        self.dispatch(frame, id, cx, out).or_else(|fault| self.fail_channel(frame.channel, id, fault, cx, out))?;
        if self.request.is_some() { self.answer(cx, out) } else { Ok(()) }
    }

    /// Writes the confirms that have arrived, and then the answer to the waiting request if that has.
    pub(crate) fn answer(&mut self, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
        self.write_confirms(cx, out);
        // A commit's returns come before its answer.
        if cx.publisher.awaits_confirms() {
            return Ok(());
        }
        let Some(request @ PendingRequest { channel: number, id, .. }) = self.request.take() else { return Ok(()) };
        match self.open.get_mut(&number).map_or(Ok(None), |channel| channel.answer(request, cx, out)) {
            Ok(unanswered) => self.request = unanswered,
            Err(fault) => self.fail_channel(number, id, fault, cx, out)?,
        }
        Ok(())
    }

    /// Closes the channel for an error of that level, and passes any other on.
    fn fail_channel(
        &mut self,
        number: u16,
        id: MethodId,
        fault: Exception,
        cx: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<()> {
        if !fault.is_channel_level() {
            return Err(fault.during(id));
        }
        self.fail(number, fault.during(id), cx, out);
        Ok(())
    }

    /// Closes a channel after the confirms so far. They, and the settlements that wait for them, would be lost with it.
    fn fail(&mut self, number: u16, fault: Exception, cx: &mut ConnectionContext, out: &mut Output) {
        self.failing.entry(number).or_insert(fault);
        self.flush(cx, out);
    }

    fn dispatch(&mut self, frame: Frame<'_>, id: MethodId, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
        if matches!(id, CONSUME | GET) {
            let count = self.open.values().map(|channel| channel.consumers.len()).sum();
            let room = cx.gateway.check_room("consumers on a connection", count, cx.gateway.limits().consumers, cx.now);
            room.map_err(|refusal| ReplyCode::NotAllowed.because(refusal))?;
        }
        let Some(channel) = self.open.get_mut(&frame.channel) else {
            return self.handle_unopened(frame, id, cx, out);
        };
        match (frame.kind, id) {
            (FrameKind::Header, _) => {
                let header = ContentHeader::parse(frame.payload)?;
                let is_small = header.body_size.saturating_add(frame.payload.len() as u64) <= SMALL_MESSAGE_BYTES;
                channel.publishing.take_header(header, channel.consumers.reply_queue(), cx)?;
                if is_small && !channel.publishing.is_transactional() { Ok(()) } else { self.check_pending(cx) }
            }
            (FrameKind::Body, _) => channel.publishing.take_body(frame.payload, cx),
            (_, CHANNEL_OPEN) => Err(ReplyCode::ChannelError.because("second channel.open")),
            (_, CHANNEL_CLOSE) => {
                self.close(frame.channel, method::leave_reason(frame.payload), cx.now);
                out.hold_until(cx.gateway.caught_up());
                Reply::Ok.write(id, frame.channel, out);
                Ok(())
            }
            _ => {
                if let Some(request) = channel.handle(id, ChannelMethod::parse(frame.payload)?, cx)? {
                    self.request = Some(request);
                }
                Ok(())
            }
        }
    }

    fn handle_unopened(
        &mut self,
        frame: Frame<'_>,
        id: MethodId,
        cx: &ConnectionContext,
        out: &mut Output,
    ) -> Result<()> {
        let (number, most) = (frame.channel, cx.tuning.channel_max);
        match (id, self.closing.contains(&number)) {
            (CHANNEL_CLOSE_OK, _) => _ = self.closing.remove(&number),
            // Both sides closed at once, and each owes the other an answer.
            (CHANNEL_CLOSE, true) => Reply::Ok.write(id, number, out),
            (_, true) => {}
            (CHANNEL_OPEN, _) if number > most => {
                return Err(ReplyCode::NotAllowed.because(format_args!("channel {number} is over channel_max {most}")));
            }
            (CHANNEL_OPEN, _) => {
                self.open.insert(number, Box::new(Channel::new(number)));
                Reply::ChannelOpened.write(id, number, out);
            }
            _ => return Err(ReplyCode::ChannelError.because(format_args!("channel {number} is not open"))),
        }
        Ok(())
    }

    /// What the unfinished and uncommitted messages will come to.
    pub(crate) fn pending_bytes(&self) -> u64 {
        self.open.values().map(|channel| channel.publishing.pending_bytes()).sum()
    }

    fn check_pending(&self, cx: &ConnectionContext) -> Result<()> {
        let limit = max_unfinished_bytes(cx.gateway.limits().message_bytes).max(MIN_PENDING_LIMIT_BYTES);
        if self.pending_bytes() > limit {
            return Err(ReplyCode::ResourceError
                .because(format_args!("unfinished and uncommitted messages add up to over {limit} bytes")));
        }
        Ok(())
    }

    /// Sends what has been published since the last call, and writes the confirms that have arrived.
    pub(crate) fn flush(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        cx.publisher.flush(cx.now);
        self.write_confirms(cx, out);
    }

    fn write_confirms(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        if cx.publisher.awaits_confirms() {
            self.take_confirms(cx, out);
        }
        while !cx.publisher.awaits_confirms()
            && let Some((number, fault)) = self.failing.pop_first()
        {
            self.send_close(number, &fault, cx, out);
        }
    }

    fn take_confirms(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        // The refusals that no confirm can carry.
        let mut faults = Vec::new();
        for confirm in cx.publisher.confirms() {
            let number = confirm.token.channel;
            // A channel's later confirms would be counted wrongly.
            if faults.iter().all(|&(failed, _)| failed != number)
                && let Some(channel) = self.open.get_mut(&number)
                && let Err(fault) = channel.publishing.confirms.take(confirm, cx.tuning.frame_max, out)
            {
                faults.push((number, fault.during(PUBLISH)));
            }
        }
        for (&number, channel) in &mut self.open {
            channel.publishing.confirms.send_acks(number, out);
            channel.consumers.release_settlements(channel.publishing.confirms.passed());
        }
        faults.into_iter().for_each(|(number, fault)| self.send_close(number, &fault, cx, out));
    }

    /// Applies settlements, and writes deliveries while `out` has room.
    pub(crate) fn deliver(&mut self, cx: &ConnectionContext, out: &mut Output) {
        let mut deliveries = Vec::new();
        self.turns.serve(&mut self.open, |number, channel| {
            !self.failing.contains_key(&number) && channel.consumers.deliver(&mut deliveries, cx, out)
        });
    }

    /// Closes each channel that consumes what its user no longer may.
    pub(crate) fn review_rights(&mut self, cx: &mut ConnectionContext, out: &mut Output) {
        let denied = self.open.iter().filter_map(|(&number, it)| Some((number, it.consumers.check_rights(cx).err()?)));
        for (number, fault) in Vec::from_iter(denied) {
            self.fail(number, fault, cx, out);
        }
    }

    /// Closes each channel that has kept a delivery past the `ack_timeout`, and returns when the next may have.
    pub(crate) fn enforce_ack_timeout(&mut self, cx: &mut ConnectionContext, out: &mut Output) -> Option<Time> {
        loop {
            let sound = self.open.iter().filter(|(number, _)| !self.failing.contains_key(number));
            let deadlines = sound.filter_map(|(&number, it)| Some((it.consumers.ack_deadline()?, number)));
            let (deadline, number) = deadlines.min()?;
            if deadline > cx.now {
                return Some(deadline);
            }
            self.fail(number, ReplyCode::PreconditionFailed.because(ACK_TIMED_OUT), cx, out);
        }
    }

    pub(crate) fn report(&self) -> Vec<ChannelReport> {
        let report = |channel: &Channel| ChannelReport {
            has_confirms: channel.publishing.confirms.is_enabled,
            is_transactional: channel.publishing.is_transactional(),
            ..channel.consumers.report()
        };
        self.open.values().map(|channel| report(channel)).collect()
    }

    /// When `consumer_timeout` ends the connection, if nothing arrives until then.
    pub(crate) fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        self.open.values().filter_map(|channel| channel.consumers.consumer_timeout_at(last_heard)).min()
    }

    pub(crate) fn close_all(&mut self, leave_reason: LeaveReason, now: Time) {
        (self.request, self.failing) = Default::default();
        std::mem::take(&mut self.open).into_values().for_each(|channel| channel.consumers.close(leave_reason, now));
    }

    fn send_close(&mut self, number: u16, fault: &Exception, cx: &ConnectionContext, out: &mut Output) {
        if self.closing.insert(number) {
            tracing::warn!(client = ?cx.gateway.client(), channel = number, reason = %fault, "closing an AMQP 0.9.1 channel");
            self.close(number, LeaveReason::Lost, cx.now);
            reply::write_close(fault, number, out);
        }
    }

    fn close(&mut self, number: u16, leave_reason: LeaveReason, now: Time) {
        if let Some(channel) = self.open.remove(&number) {
            channel.consumers.close(leave_reason, now);
        }
    }
}
