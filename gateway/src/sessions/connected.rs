//! The session of a connected client, whether it is kept in this process or on the leader.

use weir_model::{AckToken, JoinRequest, LeaveReason, Time};
use weir_topics::{LagGauge, SubscribeError, SubscriberOverflow, SubscriptionTerms, TopicDelivery};

use self::SessionSide::{Local, Remote};
use super::{ClientSession, PublishingSession, SessionPublisher, is_queue_filter};
use crate::connection::{Gateway, GatewaySide};
use crate::consumer::Consumer;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::session_sink::{SessionSink, UnackedSharedDelivery};
use crate::session_terms::{RetainHandling, SessionEnd, SessionRecord, StoredSubscription};
use crate::uplink::RemoteSession;
use crate::wire::{Answer, Request, SessionRequest};

/// [`ClientSession`] describes the methods that it has too.
pub struct ConnectedSession(SessionSide);

#[expect(clippy::large_enum_variant, reason = "a box would cost a single node an allocation for each client")]
enum SessionSide {
    Local(ClientSession),
    Remote(RemoteSession),
}

impl From<ClientSession> for ConnectedSession {
    fn from(session: ClientSession) -> Self {
        Self(Local(session))
    }
}

impl ConnectedSession {
    /// Asks the leader for a client id and its session. The answer says whether that is an earlier one.
    ///
    /// # Panics
    ///
    /// Unless the gateway is one of a [`LinkedClient`](crate::LinkedClient).
    pub fn ask_leader(
        gateway: &Gateway,
        record: SessionRecord,
        resumes: bool,
        tells_gaps: bool,
    ) -> (Self, PendingAnswer<bool>) {
        let GatewaySide::Remote(remote) = &gateway.side else { panic!("only a linked client has a leader to ask") };
        let (session, arrival) = RemoteSession::connect(&remote.connection, record, resumes, tells_gaps);
        let read = |answer| if let Answer::SessionOpened(opened) = answer { Some(opened.is_present) } else { None };
        (Self(Remote(session)), PendingAnswer::awaiting(arrival, read))
    }

    /// Call it when the client has been given its session, before any delivery.
    pub fn begin(&mut self) {
        if let Remote(remote) = &mut self.0 {
            remote.complete();
        }
    }

    /// None if it is kept on the leader.
    pub fn local(&self) -> Option<&ClientSession> {
        if let Local(local) = &self.0 { Some(local) } else { None }
    }

    pub fn record(&mut self) -> &mut SessionRecord {
        match &mut self.0 {
            Local(local) => &mut local.record,
            Remote(remote) => &mut remote.record,
        }
    }

    pub fn is_persistent(&self) -> bool {
        match &self.0 {
            Local(local) => local.is_persistent(),
            Remote(remote) => remote.is_persistent,
        }
    }

    /// Whether the leader has another connection waiting for the client id. It fails once this one has lost the id.
    pub fn is_wanted(&self) -> Result<bool, SessionEnd> {
        if let Remote(remote) = &self.0 { remote.is_wanted() } else { Ok(false) }
    }

    pub fn lag_gauge(&self) -> Option<LagGauge> {
        self.local()?.lag_gauge()
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.local()?.retry_at()
    }

    pub fn untold_gap(&self) -> u64 {
        match &self.0 {
            Local(local) => local.untold_gap(),
            Remote(remote) => remote.untold_gap(),
        }
    }

    pub fn note_gap_told(&mut self, missed: u64) {
        match &mut self.0 {
            Local(local) => local.note_gap_told(missed),
            Remote(remote) => remote.note_gap_told(missed),
        }
    }

    /// It has yet to acknowledge `unacked_shared` [reassignable](super::is_reassignable) messages from memory.
    pub fn note_progress(&self, unacked_shared: usize, now: Time) {
        match &self.0 {
            Local(local) => local.note_progress(now),
            Remote(remote) => remote.note_progress(unacked_shared),
        }
    }

    pub fn acknowledge(&mut self, ack_token: AckToken) {
        match &mut self.0 {
            Local(local) => local.acknowledge(ack_token),
            Remote(remote) => remote.acknowledge(ack_token),
        }
    }

    /// As [`Consumer::mark`], for a delivery from the session queue.
    pub fn mark(&mut self, ack_token: AckToken) {
        match &mut self.0 {
            Local(local) => local.session_queue().into_iter().for_each(|consumer| consumer.mark(ack_token)),
            Remote(remote) => remote.mark(ack_token),
        }
    }

    /// Sends the marks and acknowledgements so far. The barrier commits once they are durable.
    pub fn send_settlements(&mut self, now: Time) -> CommitBarrier {
        match &mut self.0 {
            Local(local) => local.session_queue().map_or_else(CommitBarrier::default, |consumer| {
                consumer.send_settlements(now);
                consumer.barrier()
            }),
            Remote(remote) => remote.send_settlements(),
        }
    }

    #[inline]
    pub fn poll_topics(
        &mut self,
        now: Time,
        send: impl FnMut(TopicDelivery<'_>) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        match &mut self.0 {
            Local(local) => local.poll_topics(now, send),
            Remote(remote) => remote.poll_topics(now, send),
        }
    }

    /// Sends the acknowledgements so far, and passes on as much of a persistent session's queue as there is room for.
    pub fn poll_session_queue(&mut self, now: Time, sink: &mut impl SessionSink) {
        match &mut self.0 {
            Local(local) => local.poll_session_queue(now, sink),
            Remote(remote) => remote.poll_session_queue(now, sink),
        }
    }

    /// A resumed session's subscriptions to queues, for the protocol to join again. Ask once.
    pub fn stored_queue_subscriptions(&mut self) -> Vec<StoredSubscription> {
        match &self.0 {
            Local(local) => local.stored_subscriptions().filter(|it| is_queue_filter(&it.filter)).cloned().collect(),
            Remote(remote) => remote.take_queue_subscriptions(),
        }
    }

    pub fn subscribe_to_topics(
        &mut self,
        gateway: &Gateway,
        (filter, terms): (&str, SubscriptionTerms),
        replay: RetainHandling,
        now: Time,
    ) -> PendingAnswer<Result<(), SubscribeError>> {
        match &mut self.0 {
            Local(local) => local.subscribe_to_topics(gateway, (filter, terms), replay, now),
            Remote(remote) => {
                let read = |answer| if let Answer::Subscribed(result) = answer { Some(result.map(drop)) } else { None };
                let request = SessionRequest::Subscribe(filter.into(), terms, replay);
                PendingAnswer::awaiting(remote.connection.ask(Request::Session(request)), read)
            }
        }
    }

    pub fn subscribe_to_queue(
        &mut self,
        gateway: &Gateway,
        (filter, terms): (&str, SubscriptionTerms),
        options: &[u8],
        subscription: JoinRequest<'_>,
        now: Time,
    ) -> PendingAnswer<Consumer> {
        match &mut self.0 {
            Local(local) => local.subscribe_to_queue(gateway, (filter, terms), options, subscription, now),
            Remote(remote) => {
                let stored = StoredSubscription { filter: filter.into(), terms, options: options.into() };
                Consumer::join_remotely(&remote.connection, subscription, Some(stored))
            }
        }
    }

    pub fn unsubscribe(&mut self, filter: &str, now: Time) -> PendingAnswer<bool> {
        match &mut self.0 {
            Local(local) => local.unsubscribe(filter, now),
            Remote(remote) => {
                let read = |answer| if let Answer::Unsubscribed(existed) = answer { Some(existed) } else { None };
                let request = SessionRequest::Unsubscribe(filter.into());
                PendingAnswer::awaiting(remote.connection.ask(Request::Session(request)), read)
            }
        }
    }

    pub fn forget_subscription(&mut self, filter: &str, now: Time) -> CommitBarrier {
        match &mut self.0 {
            Local(local) => local.forget_subscription(filter, now),
            Remote(remote) => {
                remote.connection.tell(Request::Session(SessionRequest::Forget(filter.into())));
                remote.connection.barrier()
            }
        }
    }

    pub fn drop_denied_topics(&mut self, gateway: &Gateway, now: Time) -> Option<CommitBarrier> {
        match &mut self.0 {
            Local(local) => local.drop_denied_topics(gateway, now),
            Remote(remote) => remote.take_lost_topics().then(CommitBarrier::default),
        }
    }

    /// Its connection has gone. Returns a session of this process, [detached](ClientSession::detach).
    pub fn detach(
        self,
        unacknowledged: Vec<UnackedSharedDelivery>,
        reason: LeaveReason,
        now: Time,
    ) -> Option<ClientSession> {
        match self.0 {
            Local(mut local) => {
                local.detach(unacknowledged, reason, now);
                return Some(local);
            }
            Remote(remote) => remote.detach(unacknowledged, reason, now),
        }
        None
    }
}

impl PublishingSession for ConnectedSession {
    fn publisher<T>(&self, gateway: &Gateway) -> SessionPublisher<T> {
        match &self.0 {
            Local(local) => local.publisher(gateway),
            Remote(_) => SessionPublisher::new(gateway.publisher()),
        }
    }

    fn unreleased(&self, id: u16) -> (usize, bool) {
        match &self.0 {
            Local(local) => local.unreleased(id),
            Remote(remote) => remote.unreleased(id),
        }
    }

    fn as_local(&mut self) -> Option<&mut ClientSession> {
        if let Local(local) = &mut self.0 { Some(local) } else { None }
    }
}
