//! A connected session's messages on ordinary topics: from memory, and from a persistent session's queue.

use std::cell::LazyCell;
use std::task::Waker;

use weir_core::{MemberClaim, QueueConsumer, QueueRef};
use weir_model::{AckSupport, ConsumerOptions, GroupNaming, JoinRequest, LeaveReason, Outcome, Time};
use weir_topics::{DropReason, LagGauge};

use super::handover::HandoverSource;
use super::table::source_of;
use super::{ClientSession, SessionStore, label};
use crate::consumer::Consumer;
use crate::session_sink::UnackedSharedDelivery;

impl SessionStore {
    /// A session queue's one consumer. Its group is named, so that it does not expire.
    pub(super) fn join_session_queue(&self, session_queue: &QueueRef, waker: &Waker, now: Time) -> QueueConsumer {
        self.join_session_queue_as(session_queue, waker, None, now)
    }

    /// A reader on another node has a `claim`, which is empty unless it has read from an earlier leader.
    pub(super) fn join_session_queue_as(
        &self,
        session_queue: &QueueRef,
        waker: &Waker,
        claim: Option<&MemberClaim>,
        now: Time,
    ) -> QueueConsumer {
        let (source, options) = (source_of(session_queue), ConsumerOptions::default());
        let mut request = JoinRequest::new(source, options, AckSupport::Settlement, waker.clone(), "a session");
        (request.naming, request.is_remote) = (GroupNaming::Share("session"), claim.is_some());
        let joined = match claim.filter(|claim| claim.queue == session_queue.id() && claim.last_receipt.0 > 0) {
            Some(claim) => self.table.session_queues.rejoin(request, claim, now),
            None => self.table.session_queues.subscribe(request, now).map(|(consumer, _)| consumer),
        };
        joined.expect("nothing stands in the way of a session queue's reader")
    }
}

impl ClientSession {
    /// The consumer of a connected persistent session's queue. Read its deliveries with
    /// [`weir_topics::OwnedTopicDelivery::from_session_queue`], and ask whether each [is still to be
    /// sent](Self::is_to_be_sent).
    pub fn session_queue(&mut self) -> Option<&mut Consumer> {
        self.reader.as_mut().map(|reader| &mut reader.consumer)
    }

    /// How far its connection is behind on messages in memory. None without a connection.
    pub fn lag_gauge(&self) -> Option<LagGauge> {
        self.subscriber.lag_gauge()
    }

    /// The client is reading, although it may have no room for another message yet.
    pub fn note_progress(&self, now: Time) {
        self.subscriber.note_progress(now);
    }

    /// Its connection has gone. What it had of shared subscriptions goes to their other members.
    pub fn detach(&mut self, unacknowledged: Vec<UnackedSharedDelivery>, leave_reason: LeaveReason, now: Time) {
        self.save_acknowledged_gap(now);
        let unsent = self.subscriber.detach().into_iter().map(|owned| (owned, None));
        let mut router = LazyCell::new(|| self.store.handover_router(label(&self.record.client_id), Waker::noop()));
        let mut dropped = 0;
        for (owned, ack_token) in unacknowledged.into_iter().chain(unsent) {
            let mut hand_over = |source| router.hand_over(owned.as_delivery(), source, now);
            match ack_token.zip(self.reader.as_mut()) {
                None => dropped += usize::from(!hand_over(HandoverSource::Memory)),
                // When the broker stops, the other members are leaving too.
                Some((ack_token, reader)) => {
                    if leave_reason != LeaveReason::BrokerStopping && hand_over(HandoverSource::SessionQueue) {
                        reader.consumer.settle(ack_token, Outcome::Ack);
                    }
                }
            }
        }
        self.store.topics().count_dropped(DropReason::Disconnected, dropped);
        self.reader.take().into_iter().for_each(|reader| reader.consumer.close(now, leave_reason));
    }
}
