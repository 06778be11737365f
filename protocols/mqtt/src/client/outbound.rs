//! A client's deliveries: from queues, ordinary topics and its session queue, which take turns at its window.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_gateway::{ClientSession, ConnectedSession, Consumer, DropReason, Output, SubscriberOverflow};
use weir_model::{LeaveReason, Outcome, Time};

use super::context::{ConnectionContext, PeerKind};
use super::queue_subscription::{QueueSubscription, UnackedJob};
use super::window::{DeliverySource, InFlightWindow};
use super::writer::DeliveryWriter;
use crate::codec::properties::REASON_STRING;
use crate::codec::{Ack, PacketId, PacketKind, ProtocolError, ReasonCode};

const TOO_FAR_BEHIND: ProtocolError =
    ProtocolError::new(ReasonCode::QUOTA_EXCEEDED, "the subscriber is too far behind");
const QUEUE_DELETED: ProtocolError =
    ProtocolError::new(ReasonCode::ADMINISTRATIVE_ACTION, "a queue that the client subscribes to was deleted");

#[derive(Default)]
pub(crate) struct OutboundDeliveries {
    window: InFlightWindow,
    /// The PUBRELs to send once their marks are in the log. The client may forget an id after PUBREL, so from then on
    /// its PUBLISH must never be sent again.
    releases: Vec<PacketId>,
    /// In order of id. Includes those that were ended and still hold deliveries.
    members: Vec<QueueSubscription>,
    next_member_id: u64,
    /// Who delivers first next time: a member's index, or the two after the last for ordinary topics and the session
    /// queue.
    turn: usize,
    /// Whether a delivery has been acknowledged since the last turn.
    was_answered: bool,
    /// What the last turn left unsent, if that filled the output.
    unsent_bytes: usize,
}

impl OutboundDeliveries {
    pub(crate) fn new(session: &ConnectedSession, cx: &ConnectionContext) -> Self {
        // An MQTT 3 client cannot say how much it can take.
        let topic_size = if cx.encoder.is_v5() { cx.receive_maximum } else { cx.server.settings.max_inflight.into() };
        Self { window: InFlightWindow::new(cx.receive_maximum, topic_size, session.is_persistent()), ..Self::default() }
    }

    /// Whether the client may have an acknowledgement or a command on its way.
    pub(crate) fn awaits_answers(&self) -> bool {
        !self.window.is_empty() || !self.members.is_empty()
    }

    pub(crate) fn members_are_allowed(&self, cx: &ConnectionContext) -> bool {
        self.members.iter().all(|member| cx.gateway.may_consume(member.consumer.permit()).is_ok())
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    /// A subscription replaces the one with the same filter.
    pub(crate) fn add_member(&mut self, cx: &ConnectionContext, mut member: QueueSubscription, now: Time) {
        member.filter.iter().for_each(|filter| _ = self.end_subscription(cx, filter).map(|old| old.retire(now)));
        cx.server.counters.queue_subscriptions.fetch_add(1, Relaxed);
        member.id = self.next_member_id;
        self.next_member_id += 1;
        self.members.push(member);
    }

    /// Says whether there was one with this filter.
    pub(crate) fn cancel_member(&mut self, cx: &ConnectionContext, filter: &str, now: Time) -> bool {
        self.end_subscription(cx, filter).map(|consumer| consumer.cancel(now)).is_some()
    }

    fn end_subscription(&mut self, cx: &ConnectionContext, filter: &str) -> Option<&mut Consumer> {
        let member = self.subscribed(filter)?;
        member.filter = None;
        cx.server.counters.queue_subscriptions.fetch_sub(1, Relaxed);
        Some(&mut member.consumer)
    }

    pub(crate) fn subscribed(&mut self, filter: &str) -> Option<&mut QueueSubscription> {
        self.members.iter_mut().find(|member| member.filter.as_deref() == Some(filter))
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP. A job that the client declines is dead-lettered, and any other message
    /// dropped.
    pub(crate) fn acknowledge(
        &mut self,
        cx: &mut ConnectionContext,
        session: &mut ConnectedSession,
        kind: PacketKind,
        ack: Ack<'_>,
        out: &mut Output,
    ) -> Result<(), ProtocolError> {
        if kind == PacketKind::PubRec && !ack.reason.is_failure() {
            return self.release(cx, session, ack.id, out);
        }
        let Some(source) = self.window.finish(ack.id, kind)? else { return Ok(()) };
        self.was_answered = true;
        if ack.reason.is_failure() && kind != PacketKind::PubComp && !matches!(source, DeliverySource::Job { .. }) {
            cx.gateway.count_dropped(DropReason::Declined, 1);
        }
        match source {
            DeliverySource::SessionQueue(ack_token, _) => session.acknowledge(ack_token),
            DeliverySource::Job { member: Some(id), ack_token, .. } => {
                if let Some(member) = position(&self.members, id).map(|index| &mut self.members[index]) {
                    member.in_flight -= 1;
                    member.consumer.settle(ack_token, outcome(ack));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Answers a PUBREC that accepts.
    fn release(
        &mut self,
        cx: &mut ConnectionContext,
        session: &mut ConnectedSession,
        id: PacketId,
        out: &mut Output,
    ) -> Result<(), ProtocolError> {
        let is_session_queue_id = self.window.is_session_queue_id(id);
        let source = self.window.receive(id)?;
        self.was_answered |= source.is_some();
        match source {
            Some(&DeliverySource::SessionQueue(ack_token, _)) => {
                session.mark(ack_token);
                self.releases.push(id);
            }
            Some(_) => cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, out),
            // Its PUBLISH may be about to be sent again, which after a PUBREL would be a second message.
            None if is_session_queue_id => {}
            None => cx.ack(PacketKind::PubRel, id, ReasonCode::PACKET_ID_NOT_FOUND, out),
        }
        Ok(())
    }

    /// Writes what there is room for, starting after whoever delivered last.
    pub(crate) fn deliver(
        &mut self,
        cx: &mut ConnectionContext,
        session: &mut ConnectedSession,
        unacked_jobs: &mut VecDeque<UnackedJob>,
        now: Time,
        out: &mut Output,
    ) -> Result<(), ProtocolError> {
        // A socket's buffers hold megabytes, so a client can read for long before there is room for a delivery.
        let was_answered = mem::take(&mut self.was_answered);
        if was_answered || out.len() < self.unsent_bytes {
            session.note_progress(self.window.reassignable(), now);
        }
        if !self.releases.is_empty() {
            out.hold_until(session.send_settlements(now));
            self.releases.drain(..).for_each(|id| cx.ack(PacketKind::PubRel, id, ReasonCode::SUCCESS, out));
        }
        let writer = &mut DeliveryWriter { cx, window: &mut self.window, now, out };
        // These go first. If any are left there is no room, so nothing new takes their ids.
        while let Some(job) = unacked_jobs.pop_front_if(|job| writer.window.has_room_for(job.id)) {
            let member = self.members.iter_mut().find(|member| member.filter.is_some() && member.filter == job.filter);
            job.resend(member, writer);
        }
        let members = self.members.len();
        for index in (self.turn..self.turn + members + 2).map(|turn| turn % (members + 2)) {
            let written = writer.out.len();
            match self.members.get_mut(index) {
                Some(member) => member.deliver(writer, session.is_persistent()),
                None if index == members => session
                    .poll_topics(now, |it| writer.send_unstored(it))
                    .map_err(|SubscriberOverflow| TOO_FAR_BEHIND)?,
                None => session.poll_session_queue(now, writer),
            }
            if writer.out.len() > written {
                self.turn = index + 1;
            }
        }
        // MQTT has no way for a server to end one subscription, so the connection ends with the queue. A resumed
        // session must not bring the queue back.
        let deleted = self.members.iter().filter(|member| member.filter.is_some() && member.consumer.is_deleted());
        let deleted = Vec::from_iter(deleted.flat_map(|member| &member.filter));
        if !deleted.is_empty() {
            deleted.into_iter().for_each(|filter| _ = session.forget_subscription(filter, now));
            out.hold_until(cx.gateway.barrier());
            return Err(QUEUE_DELETED);
        }
        for member in self.members.extract_if(.., |member| member.is_finished()) {
            member.consumer.close(now, LeaveReason::Left);
        }
        self.window.shrink_if_idle();
        self.unsent_bytes = if out.room() == 0 { out.len() } else { 0 };
        // The session queue's turn may have come second, and made room for retained messages or put an end to them.
        if was_answered && session.retry_at().is_some() {
            cx.gateway.waker().wake_by_ref();
        }
        Ok(())
    }

    /// When `consumer_timeout` ends the connection.
    pub(crate) fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        self.members.iter().filter_map(|member| member.consumer.consumer_timeout_at(last_heard)).min()
    }

    pub(crate) fn ack_deadline(&self) -> Option<Time> {
        self.members.iter().filter_map(|member| member.consumer.ack_deadline()).min()
    }

    /// Gives what the client has not acknowledged back to its groups, to its shared subscriptions and to its session.
    /// Returns that, unless the leader has it.
    pub(crate) fn close(
        self,
        cx: &ConnectionContext,
        session: ConnectedSession,
        unacked_jobs: &mut VecDeque<UnackedJob>,
        leave_reason: LeaveReason,
        now: Time,
    ) -> Option<ClientSession> {
        let Self { window, members, .. } = self;
        cx.gateway.count_dropped(DropReason::Disconnected, window.unconfirmed_and_unkept());
        let (mut shared, mut jobs) = (Vec::new(), Vec::new());
        for (id, source) in window.into_unfinished() {
            match source {
                DeliverySource::Memory(Some(owned)) => shared.push((*owned, None)),
                DeliverySource::SessionQueue(ack_token, Some(owned)) => shared.push((*owned, Some(ack_token))),
                DeliverySource::Job { member, kept: Some(job), .. } => {
                    jobs.push(UnackedJob { id, job, filter: member.and_then(|id| lasting_filter(&members, id)) });
                }
                _ => {}
            }
        }
        jobs.into_iter().rev().for_each(|job| unacked_jobs.push_front(job));
        UnackedJob::drop_copies(unacked_jobs);

        let subscriptions = members.iter().filter(|member| member.filter.is_some()).count();
        cx.server.counters.queue_subscriptions.fetch_sub(subscriptions as u64, Relaxed);
        // No job is to blame when the link to a bridge breaks, and counting failures would change their order.
        let members_reason =
            if cx.peer_kind == PeerKind::WeirBridge { LeaveReason::BrokerStopping } else { leave_reason };
        // The client id's next connection may begin as soon as the session is free, and must find these jobs ready.
        members.into_iter().for_each(|member| member.consumer.close(now, members_reason));
        session.detach(shared, leave_reason, now)
    }
}

fn position(members: &[QueueSubscription], id: u64) -> Option<usize> {
    members.binary_search_by_key(&id, |member| member.id).ok()
}

/// The subscription through which a resumed session is in this member's group again: its own, or one that replaced it.
fn lasting_filter(members: &[QueueSubscription], id: u64) -> Option<Arc<str>> {
    let member = &members[position(members, id)?];
    let mut same_group = members.iter().filter(|other| other.consumer.is_in_group_of(&member.consumer));
    member.filter.clone().or_else(|| same_group.find_map(|other| other.filter.clone()))
}

fn outcome(puback: Ack<'_>) -> Outcome {
    if puback.reason.is_failure() {
        Outcome::Reject(puback.properties.text(REASON_STRING).map(str::to_owned))
    } else {
        Outcome::Ack
    }
}
