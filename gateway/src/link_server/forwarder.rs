//! Passes a session's messages on ordinary topics to its client's node.

use std::collections::VecDeque;
use std::mem;

use weir_model::{Delivery, DeliveryCredit, Offset, Time};
use weir_topics::{MessageRun, OwnedTopicDelivery, Qos, SubscriberOverflow, TopicDelivery};

use super::outbox::Durability;
use super::turn::Turn;
use crate::connection::Gateway;
use crate::output::CommitBarrier;
use crate::session_sink::{SessionSink, UnackedSharedDelivery};
use crate::sessions::ClientSession;
use crate::wire::{Amount, Credit, Progress, SessionClaim, SessionEvent, WireDelivery, WireTopicDelivery};

pub(super) struct Forwarder {
    /// For retained messages, and for all that a persistent session gets.
    pub credit: Credit,
    sent: Amount,
    tells_gaps: bool,
    /// The runs of a session that is not persistent, what its client has taken of them, and how much of that this
    /// leader's subscriber is done with or never had.
    forwarded: Amount,
    taken: Amount,
    released: Amount,
    /// The runs of shared subscriptions that another member would have to get, each with its first message's number.
    shared: VecDeque<(u64, MessageRun)>,
    finished: u64,
    has_backlog: bool,
    has_overflowed: bool,
}

impl Forwarder {
    pub(super) fn new(claim: &SessionClaim) -> Self {
        Self {
            credit: Credit::default(),
            sent: claim.received,
            tells_gaps: claim.tells_gaps,
            forwarded: claim.forwarded,
            taken: claim.forwarded,
            released: claim.forwarded,
            shared: VecDeque::new(),
            finished: 0,
            has_backlog: false,
            has_overflowed: false,
        }
    }

    pub(super) fn note_progress(&mut self, session: &ClientSession, progress: Progress, now: Time) {
        let done = progress.taken.within(self.forwarded).beyond(self.released);
        session.subscriber.release_forwarded(done.messages as usize, done.bytes as usize, now);
        self.released.add(done.messages as usize, done.bytes as usize);
        (self.taken, self.finished) = (progress.taken, progress.finished);
        while self.shared.pop_front_if(|(first, run)| *first + run.messages.len() as u64 <= self.finished).is_some() {}
    }

    pub(super) fn poll(&mut self, session: &mut ClientSession, gateway: &mut Gateway, turn: &mut Turn<'_>) {
        let now = turn.now;
        let polled = if session.is_persistent() {
            let sink = &mut NodeSink { has_room: turn.has_room(), forwarder: self, gateway, turn };
            let polled = session.poll_topics(now, |offer| sink.send_from_memory(offer));
            session.poll_session_queue(now, sink);
            turn.wake_by(session.retry_at());
            polled
        } else {
            self.forward_retained(session, gateway, turn);
            self.forward_runs(session, turn)
        };
        if polled.is_err() && !mem::replace(&mut self.has_overflowed, true) {
            turn.send_to_session(SessionEvent::Overflowed, Durability::Logged);
        }
    }

    fn forward_retained(&mut self, session: &mut ClientSession, gateway: &mut Gateway, turn: &mut Turn<'_>) {
        if session.subscriber.is_replaying() {
            let (now, sink) = (turn.now, &mut NodeSink { has_room: turn.has_room(), forwarder: self, gateway, turn });
            session.subscriber.forward_retained(now, |offer| sink.send_from_memory(offer));
        }
        for (filter, cursor) in session.subscriber.take_cursors() {
            turn.send_to_session(SessionEvent::Replay(filter.into(), cursor), Durability::Committed);
        }
    }

    fn forward_runs(&mut self, session: &mut ClientSession, turn: &mut Turn<'_>) -> Result<(), SubscriberOverflow> {
        let has_backlog = session.subscriber.forward_runs(turn.now, |run| {
            if self.forwarded.beyond(self.taken).bytes >= turn.forwarding_window || !turn.has_room() {
                return false;
            } else if run.attributes.is_shared() && run.attributes.qos > Qos::AtMostOnce {
                self.shared.push_back((self.forwarded.messages, run.clone()));
            }
            self.forwarded.add(run.messages.len(), run.bytes);
            turn.outbox.push_run(turn.id, run, turn.now.since(run.since));
            true
        })?;
        if mem::replace(&mut self.has_backlog, has_backlog) != has_backlog {
            turn.send_to_session(SessionEvent::Backlog(has_backlog), Durability::Logged);
        }
        Ok(())
    }

    /// The messages of shared subscriptions that are to go to other members. The node has had `received` of those that
    /// were forwarded, and answers for them itself. If that is not known, the client may have had any.
    pub(super) fn take_unfinished(&mut self, received: Option<u64>) -> Vec<UnackedSharedDelivery> {
        let start = received.unwrap_or(self.finished);
        let runs =
            self.shared.drain(..).filter(|(_, run)| received.is_some() || run.attributes.qos == Qos::AtLeastOnce);
        let unfinished = |(first, MessageRun { messages, attributes, since, .. }): (u64, MessageRun)| {
            let messages = messages.iter().skip(start.saturating_sub(first) as usize).cloned();
            Vec::from_iter(
                messages.map(|message| (OwnedTopicDelivery { message, attributes: attributes.clone(), since }, None)),
            )
        };
        runs.flat_map(unfinished).collect()
    }
}

/// What comes under the session's credit. Its node tells the next leader how far that has got, so none is logged.
struct NodeSink<'a, 't> {
    forwarder: &'a mut Forwarder,
    gateway: &'a mut Gateway,
    turn: &'a mut Turn<'t>,
    has_room: bool,
}

impl SessionSink for NodeSink<'_, '_> {
    fn credit(&self) -> DeliveryCredit {
        let left = self.forwarder.credit.limit.beyond(self.forwarder.sent);
        DeliveryCredit { messages: left.messages as usize, bytes: if self.has_room { left.bytes as usize } else { 0 } }
    }

    fn has_room_for(&self, _: Offset) -> bool {
        true
    }

    fn send_from_memory(&mut self, delivery: TopicDelivery<'_>) -> bool {
        let has_room = self.credit().bytes > 0;
        if has_room && self.gateway.may_receive(delivery) {
            self.forwarder.sent.add(0, delivery.message.size());
            let delivery = WireTopicDelivery::of(delivery, self.turn.now);
            self.turn.send_to_session(SessionEvent::FromMemory(delivery), Durability::Committed);
        }
        has_room
    }

    fn send_from_session_queue(
        &mut self,
        (delivery, owned): (&Delivery, &OwnedTopicDelivery),
        missed: &mut u64,
        _: CommitBarrier,
    ) -> bool {
        let is_allowed = delivery.is_marked() || self.gateway.may_receive(owned.as_delivery());
        if is_allowed {
            self.forwarder.sent.add(1, delivery.message.size());
            let missed = if self.forwarder.tells_gaps { mem::take(missed) } else { 0 };
            let delivery = WireDelivery::of(delivery.clone(), self.turn.now);
            self.turn.send_to_session(SessionEvent::FromSessionQueue(delivery, missed), Durability::Committed);
        }
        is_allowed
    }
}
