//! What goes out over a bridge. A message stays in its backlog or queue until the other broker has confirmed it.

mod packet;
mod refused;
mod sources;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use rustc_hash::FxHashMap;
use weir_gateway::{DropReason, Output};
use weir_model::{Outcome, Time};

use self::packet::Unsendable;
use self::refused::RefusedQueue;
pub(super) use self::sources::join_queues;
use self::sources::{HeldMessage, MessageSources};
use super::incoming::UNSUBSCRIBE_ID;
use super::link::LinkEnd;
use super::remote::{LinkContext, describe, is_final};
use super::status::BridgeReport;
use crate::client::{FIRST_SESSION_QUEUE_ID, session_queue_id};
use crate::codec::{Ack, PacketId, PacketKind, Qos, ReasonCode};

/// How long to wait after the other broker has had no room.
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Outgoing {
    sources: MessageSources,
    /// In the order in which they are to be sent.
    waiting: VecDeque<HeldMessage>,
    in_flight: FxHashMap<PacketId, HeldMessage>,
    /// They go again first, once all that were sent with them have been answered.
    to_retry: Vec<HeldMessage>,
    retry_at: Time,
    /// It starts again from 1 after a refusal, so that a full broker is not sent the whole window each time.
    window: usize,
    /// The PUBRELs to send once their marks are in the log.
    releases: Vec<PacketId>,
    last_job_id: PacketId,
    refused_queue: RefusedQueue,
    has_progressed: bool,
    is_held_up: bool,
}

impl Outgoing {
    pub(super) fn new(context: &LinkContext, now: Time) -> Result<Self, String> {
        Ok(Self {
            sources: MessageSources::open(context, now)?,
            waiting: VecDeque::new(),
            in_flight: FxHashMap::default(),
            to_retry: Vec::new(),
            retry_at: now,
            window: context.remote.window,
            releases: Vec::new(),
            last_job_id: UNSUBSCRIBE_ID,
            refused_queue: RefusedQueue::new(context),
            has_progressed: false,
            is_held_up: false,
        })
    }

    /// Whether the other broker has confirmed any message over this connection.
    pub(super) fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    pub(super) fn has_sent_backlog(&self, context: &LinkContext, now: Time) -> bool {
        let sent = self.in_flight.values().filter(|message| message.is_from_backlog()).count();
        context.session.backlog(now).is_none_or(|backlog| backlog.messages <= sent as u64)
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Writes what there is room for, and returns when to poll next.
    pub(super) fn poll(
        &mut self,
        context: &mut LinkContext,
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<Option<Time>, LinkEnd> {
        if self.in_flight.is_empty() && self.retry_at <= now {
            mem::take(&mut self.to_retry).into_iter().rev().for_each(|message| self.waiting.push_front(message));
        }
        let room_bytes = if self.waiting.is_empty() && self.to_retry.is_empty() { out.room() } else { 0 };
        let barrier = self.sources.poll(context, room_bytes, &mut self.waiting, now).map_err(LinkEnd::Failed)?;
        // A broker forgets an id after PUBREL, and a Weir knows a repeat only among its last few thousand messages. So
        // what has been settled here must not be sent again after a crash.
        let has_qos_2 = context.settings.outgoing.iter().any(|route| route.qos == 2);
        if (has_qos_2 || context.remote.is_weir) && !(self.waiting.is_empty() && self.releases.is_empty()) {
            out.hold_until(barrier);
        }
        self.releases.drain(..).for_each(|id| context.cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, out));
        let had_waiting = !self.waiting.is_empty();
        while self.to_retry.is_empty()
            && self.in_flight.len() < self.window
            && let Some(id) = self.free_id()
            && let Some(message) = self.waiting.pop_front()
        {
            self.send(context, (id, message), report, now, out);
        }
        if had_waiting && self.waiting.is_empty() {
            context.cx.gateway.waker().wake_by_ref();
        }
        let retry_at = (!self.to_retry.is_empty() && self.in_flight.is_empty()).then_some(self.retry_at);
        Ok(Time::sooner(retry_at, context.session.retry_at()))
    }

    /// The id for the next message, unless there is none or its id is still in use. That of a message in the backlog
    /// follows from its offset, so that a QoS 2 handshake resumes after a crash.
    fn free_id(&mut self) -> Option<PacketId> {
        let next = self.waiting.front()?;
        if next.is_from_backlog() {
            return Some(session_queue_id(next.delivery.offset())).filter(|id| !self.in_flight.contains_key(id));
        }
        let ids = (self.last_job_id + 1..FIRST_SESSION_QUEUE_ID).chain(UNSUBSCRIBE_ID + 1..self.last_job_id);
        self.last_job_id = ids.into_iter().find(|id| !self.in_flight.contains_key(id))?;
        Some(self.last_job_id)
    }

    fn send(
        &mut self,
        context: &mut LinkContext,
        (id, message): (PacketId, HeldMessage),
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) {
        if message.delivery.is_marked() {
            // Its PUBREC came over an earlier connection.
            context.cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, out);
            self.in_flight.insert(id, message);
            return;
        }
        match packet::write(context, &message, id, now, out) {
            Ok(Qos::AtMostOnce) => self.finish(context, &message, report),
            Ok(_) => _ = self.in_flight.insert(id, message),
            Err(Unsendable::Looped) if message.is_from_backlog() => {
                context.cx.gateway.count_dropped(DropReason::Looped, 1);
                self.sources.settle(context, &message, Outcome::Ack);
            }
            Err(fault) => self.set_aside(context, message, fault.to_string(), report, now),
        }
    }

    /// Takes a PUBACK, a PUBREC or a PUBCOMP.
    pub(super) fn acknowledge(
        &mut self,
        context: &mut LinkContext,
        (kind, ack): (PacketKind, Ack<'_>),
        report: &mut BridgeReport,
        now: Time,
    ) {
        if kind == PacketKind::PubRec && !ack.reason.is_failure() {
            if let Some(message) = self.in_flight.get(&ack.id) {
                self.sources.mark(context, message);
                self.releases.push(ack.id);
            }
            return;
        }
        let Some(message) = self.in_flight.remove(&ack.id) else { return };
        if kind == PacketKind::PubComp || !ack.reason.is_failure() {
            self.finish(context, &message, report);
        } else if is_final(ack.reason) {
            self.set_aside(context, message, describe(ack.reason, ack.properties), report, now);
        } else {
            let problem =
                format!("the other broker refuses messages for now: {}", describe(ack.reason, ack.properties));
            self.retry_later(context, message, problem, report, now);
        }
    }

    fn finish(&mut self, context: &mut LinkContext, message: &HeldMessage, report: &mut BridgeReport) {
        self.sources.settle(context, message, Outcome::Ack);
        (self.has_progressed, self.is_held_up, report.sent) = (true, !self.to_retry.is_empty(), report.sent + 1);
        self.window = context.remote.window.min(self.window + 1);
    }

    fn retry_later(
        &mut self,
        context: &LinkContext,
        message: HeldMessage,
        problem: String,
        report: &mut BridgeReport,
        now: Time,
    ) {
        if self.to_retry.is_empty() {
            report.note_problem(&context.settings.name, problem);
        }
        (self.window, self.retry_at, self.is_held_up) = (1, now + RETRY_DELAY, true);
        self.to_retry.push(message);
    }

    /// Moves a message that can never be sent out of the way of the others.
    fn set_aside(
        &mut self,
        context: &mut LinkContext,
        message: HeldMessage,
        reason: String,
        report: &mut BridgeReport,
        now: Time,
    ) {
        match self.refused_queue.take(context, &message, reason, now) {
            Ok(outcome) => {
                self.sources.settle(context, &message, outcome);
                (report.refused, self.is_held_up) = (report.refused + 1, !self.to_retry.is_empty());
            }
            Err(refusal) => {
                self.retry_later(context, message, format!("cannot keep a refused message: {refusal}"), report, now)
            }
        }
    }

    pub(super) fn close(self, now: Time) {
        self.sources.close(now);
    }
}
