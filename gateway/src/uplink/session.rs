//! An MQTT session that is kept on the leader, as its client's node sees it.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use weir_model::{AckToken, Delivery, DeliveryOrigin, DeliveryReceipt, LeaveReason, Outcome, Time};
use weir_topics::{DropReason, MessageRun, OwnedTopicDelivery, Qos, SubscriberOverflow, TopicDelivery, weight};

use super::connection::{Arrival, ConnectionState, RemoteConnection};
use super::consumer::{note_delivery, note_settlement};
use super::credit::{CreditWindow, MAX_AHEAD_MESSAGES};
use super::events::FrameMessages;
use super::topic_inbox::TopicInbox;
use crate::output::CommitBarrier;
use crate::session_sink::{SessionSink, UnackedSharedDelivery};
use crate::session_terms::{SessionEnd, SessionRecord, StoredSubscription};
use crate::wire::{
    Answer, Detachment, Notice, Request, SessionClaim, SessionEvent, SessionOpened, SessionRequest, Settlement,
    WireTopicDelivery,
};

/// How many messages of a session queue wait here beyond the client's window, which is often only 20.
const AHEAD_OF_WINDOW: usize = 256;

/// What has arrived for a session.
#[derive(Default)]
pub(super) struct SessionInbox {
    pub topics: TopicInbox,
    /// What has come under credit, in order.
    credited: VecDeque<CreditedMessage>,
    window: CreditWindow,
    /// Of its session queue, if it is persistent.
    origin: Option<Arc<DeliveryOrigin>>,
    id_assigned: bool,
    /// The QoS 2 ids that are in use. Unlike the claim's, they include the requests that have no answer yet.
    unreleased: BTreeSet<u16>,
    queue_subscriptions: Vec<StoredSubscription>,
    /// The missed messages that the client has yet to be told of.
    gap: u64,
    has_backlog: bool,
    has_overflowed: bool,
    pub has_lost_topics: bool,
    is_wanted: bool,
    pub end: Option<SessionEnd>,
}

enum CreditedMessage {
    FromMemory(OwnedTopicDelivery),
    FromSessionQueue(Delivery, u64),
}

pub(crate) struct RemoteSession {
    pub connection: Arc<RemoteConnection>,
    pub record: SessionRecord,
    pub is_persistent: bool,
    settlements: Vec<Settlement>,
    last_seen: DeliveryReceipt,
}

impl RemoteSession {
    /// Asks for the session. Call [`complete`](Self::complete) once that has been answered.
    pub(crate) fn connect(
        connection: &Arc<RemoteConnection>,
        record: SessionRecord,
        resumes: bool,
        tells_gaps: bool,
    ) -> (Self, Arrival) {
        connection.lock().session = Some(Box::default());
        let arrival = connection.ask(Request::Session(SessionRequest::Connect {
            record: record.clone().into(),
            resumes,
            tells_gaps,
        }));
        let (connection, last_seen) = (connection.clone(), DeliveryReceipt::default());
        (Self { connection, record, is_persistent: false, settlements: Vec::new(), last_seen }, arrival)
    }

    pub(crate) fn complete(&mut self) {
        (self.is_persistent, self.record.id_assigned) = self.with_inbox(|it| (it.origin.is_some(), it.id_assigned));
    }

    fn with_inbox<T: Default>(&self, act: impl FnOnce(&mut SessionInbox) -> T) -> T {
        self.connection.lock().session.as_deref_mut().map(act).unwrap_or_default()
    }

    pub(crate) fn take_queue_subscriptions(&self) -> Vec<StoredSubscription> {
        self.with_inbox(|inbox| mem::take(&mut inbox.queue_subscriptions))
    }

    pub(crate) fn take_lost_topics(&self) -> bool {
        self.with_inbox(|inbox| mem::take(&mut inbox.has_lost_topics))
    }

    /// Whether another connection waits for the client id. It fails once this one no longer has it.
    pub(crate) fn is_wanted(&self) -> Result<bool, SessionEnd> {
        let (is_wanted, end) = self.with_inbox(|inbox| (inbox.is_wanted, inbox.end));
        end.map_or(Ok(is_wanted), Err)
    }

    pub(crate) fn untold_gap(&self) -> u64 {
        self.with_inbox(|inbox| inbox.gap)
    }

    pub(crate) fn note_gap_told(&self, missed: u64) {
        self.with_inbox(|inbox| inbox.gap -= missed);
    }

    /// How many publishes await their release, and whether `id` is among them.
    pub(crate) fn unreleased(&self, id: u16) -> (usize, bool) {
        self.with_inbox(|inbox| (inbox.unreleased.len(), inbox.unreleased.contains(&id)))
    }

    pub(crate) fn note_progress(&self, unacknowledged_shared: usize) {
        self.with_inbox(|inbox| {
            inbox.topics.note_moved();
            inbox.topics.note_unacknowledged(unacknowledged_shared);
        });
    }

    pub(crate) fn acknowledge(&mut self, ack_token: AckToken) {
        self.settlements.push(Settlement::Settle(ack_token, Outcome::Ack));
    }

    pub(crate) fn mark(&mut self, ack_token: AckToken) {
        self.settlements.push(Settlement::Mark(ack_token));
    }

    pub(crate) fn send_settlements(&mut self) -> CommitBarrier {
        if !self.settlements.is_empty() {
            self.connection.tell(Request::Session(SessionRequest::Settle(mem::take(&mut self.settlements))));
        }
        self.connection.barrier()
    }

    /// Offers what has come for a session that is not persistent.
    pub(crate) fn poll_topics(
        &self,
        now: Time,
        mut send: impl FnMut(TopicDelivery<'_>) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        let state = &mut *self.connection.lock();
        let ConnectionState { session: Some(inbox), claim, .. } = state else { return Ok(()) };
        if inbox.has_overflowed {
            return Err(SubscriberOverflow);
        } else if self.is_persistent {
            return Ok(());
        }
        let mut send = |offer: TopicDelivery<'_>| self.drop_if_expired(offer, now) || send(offer);
        let is_replaying = claim.session.as_ref().is_some_and(|claim| !claim.replays.is_empty());
        if is_replaying || !inbox.credited.is_empty() {
            inbox.topics.poll(true, &mut send);
            while inbox.topics.runs_before_replays == 0
                && let Some(CreditedMessage::FromMemory(owned)) = inbox.credited.front()
                && send(owned.as_delivery())
            {
                inbox.window.consumed.add(0, owned.message.size());
                inbox.credited.pop_front();
                inbox.topics.note_moved();
            }
        }
        inbox.topics.poll(is_replaying || !inbox.credited.is_empty(), &mut send);
        let has_new_credit = inbox.window.offer(MAX_AHEAD_MESSAGES, true);
        if (inbox.topics.has_much_progress() && inbox.topics.report_progress()) || has_new_credit {
            self.connection.send_soon(state);
        }
        if state.session.as_ref().is_some_and(|inbox| inbox.topics.has_unreported_progress()) {
            self.connection.watch(state);
        }
        Ok(())
    }

    /// Passes on what has come for a persistent session, as far as there is room.
    pub(crate) fn poll_session_queue(&mut self, now: Time, sink: &mut impl SessionSink) {
        let connection = self.connection.clone();
        let mut state = connection.lock();
        let Some(inbox) = state.session.as_deref_mut().filter(|_| self.is_persistent) else { return };
        while let Some(next) = inbox.credited.front() {
            match next {
                CreditedMessage::FromMemory(owned) => {
                    if !self.drop_if_expired(owned.as_delivery(), now) && !sink.send_from_memory(owned.as_delivery()) {
                        break;
                    }
                    inbox.window.consumed.add(0, owned.message.size());
                }
                CreditedMessage::FromSessionQueue(delivery, missed) => {
                    if sink.credit().bytes == 0 || !sink.has_room_for(delivery.offset()) {
                        break;
                    }
                    inbox.gap += missed;
                    inbox.window.consumed.add(1, delivery.message.size());
                    self.send_stored(delivery, &mut inbox.gap, now, sink);
                }
            }
            inbox.credited.pop_front();
        }
        if inbox.credited.is_empty() {
            inbox.credited.shrink_to(1);
        }
        if inbox.window.offer(sink.credit().messages.saturating_add(AHEAD_OF_WINDOW), true) {
            connection.send_soon(&mut state);
        }
        if state.session.as_ref().is_some_and(|inbox| inbox.topics.has_unreported_progress()) {
            connection.watch(&mut state);
        }
        drop(state);
        self.send_settlements();
    }

    fn send_stored(&mut self, delivery: &Delivery, gap: &mut u64, now: Time, sink: &mut impl SessionSink) {
        let (owned, is_repeat) = (OwnedTopicDelivery::from_session_queue(delivery), delivery.is_redelivery());
        self.last_seen = delivery.ack_token.receipt;
        // A client may discard a repeat unseen, so the news of a gap waits for a new message.
        let missed = if is_repeat { &mut 0 } else { gap };
        let has_expired = !is_repeat && self.drop_if_expired(owned.as_delivery(), now);
        // The leader sends only what has committed.
        if has_expired || !sink.send_from_session_queue((delivery, &owned), missed, CommitBarrier::default()) {
            self.acknowledge(delivery.ack_token);
        }
    }

    fn drop_if_expired(&self, offer: TopicDelivery<'_>, now: Time) -> bool {
        let has_expired = offer.time_left(now).is_some_and(|left| left.is_zero());
        self.connection.link.0.count_dropped(DropReason::Expired, has_expired.into());
        has_expired
    }

    pub(crate) fn detach(mut self, unacknowledged: Vec<UnackedSharedDelivery>, reason: LeaveReason, now: Time) {
        self.send_settlements();
        let state = &mut *self.connection.lock();
        let (untaken, missed) = state.session.take().map(|inbox| inbox.topics.close()).unwrap_or_default();
        self.connection.link.0.count_dropped(DropReason::Disconnected, missed);
        let shared = unacknowledged.into_iter().chain(untaken.into_iter().map(|owned| (owned, None)));
        let detachment = Detachment {
            reason,
            expiry_secs: self.record.expiry_secs,
            keeps_will: self.record.will.is_some(),
            last_seen: self.last_seen,
            shared: shared.map(|(owned, token)| (WireTopicDelivery::of(owned.as_delivery(), now), token)).collect(),
            received: state.claim.session.as_ref().map_or(0, |claim| claim.forwarded.messages),
        };
        self.connection.push(state, Request::Session(SessionRequest::Detach(detachment.into())), None);
    }
}

impl SessionInbox {
    pub(super) fn new(SessionOpened { claim, origin, gap, queue_subscriptions, .. }: &SessionOpened) -> Self {
        let (origin, queue_subscriptions) = (origin.clone(), queue_subscriptions.clone());
        let (id_assigned, unreleased) = (claim.record.id_assigned, claim.unreleased.iter().copied().collect());
        Self { origin, id_assigned, unreleased, queue_subscriptions, gap: *gap, ..Self::default() }
    }

    pub(super) fn note_id(&mut self, id: u16, is_in_use: bool) {
        _ = if is_in_use { self.unreleased.insert(id) } else { self.unreleased.remove(&id) };
    }

    pub(super) fn add(&mut self, claim: &mut SessionClaim, event: SessionEvent, frame: &FrameMessages, now: Time) {
        match event {
            SessionEvent::Run { messages, attributes, age_ms } => {
                let Some(messages) = frame.get(&messages).cloned() else { return };
                let (bytes, since) = (messages.iter().map(weight).sum(), now.before(Duration::from_millis(age_ms)));
                claim.forwarded.add(messages.len(), bytes);
                self.topics.push(MessageRun { messages, bytes, attributes, since });
            }
            SessionEvent::Backlog(has_backlog) => self.has_backlog = has_backlog,
            SessionEvent::Overflowed => self.has_overflowed = true,
            SessionEvent::FromMemory(delivery) => {
                let owned = delivery.into_delivery(now);
                claim.received.add(0, owned.message.size());
                self.credited.push_back(CreditedMessage::FromMemory(owned));
            }
            SessionEvent::FromSessionQueue(delivery, missed) => {
                let Some(delivery) = self.origin.clone().map(|origin| delivery.into_delivery(origin, now)) else {
                    return;
                };
                claim.received.add(1, delivery.message.size());
                claim.missed = claim.missed.saturating_add(missed);
                note_delivery(&mut claim.member, &delivery);
                self.credited.push_back(CreditedMessage::FromSessionQueue(delivery, missed));
            }
            SessionEvent::Replay(filter, Some(cursor)) => _ = claim.replays.insert(filter, cursor),
            SessionEvent::Replay(filter, None) => _ = claim.replays.remove(&filter),
            SessionEvent::Wanted => self.is_wanted = true,
            SessionEvent::Ended(end) => self.end = Some(end),
        }
    }

    /// `inbox` is None if the client has left since.
    pub(super) fn note_answer(
        inbox: Option<&mut Self>,
        claim: &mut SessionClaim,
        request: SessionRequest,
        answer: &Answer,
    ) {
        match (request, answer) {
            (SessionRequest::Subscribe(filter, terms, _), Answer::Subscribed(Ok(cursor))) if !claim.is_persistent => {
                if let Some(inbox) = inbox.filter(|it| claim.replays.is_empty() && it.credited.is_empty()) {
                    inbox.topics.runs_before_replays = inbox.topics.len();
                }
                claim.replays.extend(cursor.clone().map(|cursor| (filter.clone(), cursor)));
                claim.subscriptions.insert(filter, terms);
            }
            (SessionRequest::Unsubscribe(filter), _) => {
                claim.replays.remove(&filter);
                claim.subscriptions.remove(&filter);
            }
            (SessionRequest::Settle(settlements), _) => {
                settlements.iter().for_each(|settlement| note_settlement(&mut claim.member, settlement));
            }
            _ => {}
        }
    }

    /// What waited on the last leader is lost. If that may not be dropped, the client has to be told.
    pub(super) fn begin_epoch(&mut self, claim: &SessionClaim) {
        let may_lose = claim.subscriptions.values().all(|terms| terms.qos == Qos::AtMostOnce);
        self.has_overflowed |= mem::take(&mut self.has_backlog) && !may_lose;
        self.window.begin_round();
        self.topics.begin_epoch();
    }

    pub(super) fn take_notices(&mut self) -> impl Iterator<Item = Notice> + use<> {
        let credit = self.window.take_unsent().map(Notice::SessionCredit);
        credit.into_iter().chain(self.topics.take_unsent().map(Notice::Progress))
    }
}
