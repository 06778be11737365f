//! The leader's end of an MQTT session whose client is on a node.

use std::mem;

use weir_model::{LeaveReason, Refusal, Time};

use super::directory::{LinkHost, SessionLease};
use super::forwarder::Forwarder;
use super::outbox::Durability;
use super::turn::Turn;
use crate::connection::Gateway;
use crate::session_terms::{SessionEnd, SessionRecord};
use crate::sessions::{ClientSession, is_queue_filter};
use crate::wire::{Answer, Detachment, Notice, SessionClaim, SessionEvent, SessionOpened, SessionRequest, Settlement};

pub(super) struct ServedSession {
    /// None once the connection has lost its client id.
    lease: Option<Box<dyn SessionLease>>,
    /// What the client still publishes then counts, in a session of its own.
    throwaway: Option<Box<ClientSession>>,
    client_id: String,
    forwarder: Forwarder,
    has_told_wanted: bool,
}

impl ServedSession {
    /// Takes up a session that has just been granted.
    pub(super) fn open(
        lease: Box<dyn SessionLease>,
        gateway: &Gateway,
        (is_present, tells_gaps): (bool, bool),
        now: Time,
    ) -> Option<(Self, SessionOpened)> {
        let mut opened = None;
        _ = lease.with(&mut |session| {
            session.drop_denied_topics(gateway, now);
            if !session.is_persistent() {
                session.subscriber.track_cursors();
            }
            let gap = if tells_gaps { session.untold_gap() } else { 0 };
            session.note_gap_told(gap);
            let origin = session.session_queue().map(|consumer| consumer.membership().origin);
            let queue_subscriptions = session.stored_subscriptions().filter(|it| is_queue_filter(&it.filter));
            let (queue_subscriptions, claim) = (queue_subscriptions.cloned().collect(), session.claim(tells_gaps));
            opened = Some(SessionOpened { claim, is_present, origin, gap, queue_subscriptions });
        });
        opened.map(|opened| (Self::new(Some(lease), &opened.claim), opened))
    }

    /// Takes up a session that the connection had from an earlier leader. Also says whether it has kept all its
    /// subscriptions.
    pub(super) fn reclaim(claim: &SessionClaim, gateway: &Gateway, turn: &mut Turn<'_>) -> (Self, bool) {
        let (sessions, now, mut is_whole) = (&turn.host.sessions, turn.now, true);
        let lease = sessions.reclaim(&claim.record.client_id, gateway.waker(), &mut |stored| {
            if stored.as_ref().map_or(claim.is_persistent, |stored| !stored.is_claimed_by(claim)) {
                return Err(stored.map(Box::new));
            }
            let session;
            (session, is_whole) = sessions.store().resume(gateway, claim, stored, now);
            Ok(session)
        });
        let mut served = Self::new(lease, claim);
        if served.lease.is_none() {
            served.lose(SessionEnd::Deleted, gateway, turn);
        }
        (served, is_whole)
    }

    fn new(lease: Option<Box<dyn SessionLease>>, claim: &SessionClaim) -> Self {
        let (client_id, forwarder) = (claim.record.client_id.clone(), Forwarder::new(claim));
        Self { lease, throwaway: None, client_id, forwarder, has_told_wanted: false }
    }

    pub(super) fn client_id(&self) -> &str {
        &self.client_id
    }

    /// Runs `act` on the session, unless the connection has lost that.
    pub(super) fn with<T>(&mut self, act: impl FnOnce(&mut ClientSession, &mut Forwarder) -> T) -> Option<T> {
        let (mut act, mut result) = (Some(act), None);
        _ = self.lease.as_ref()?.with(&mut |session| result = act.take().map(|act| act(session, &mut self.forwarder)));
        result
    }

    /// Runs `act` on the session that the client's publishes belong to, and tells it whether that is still its own.
    pub(super) fn with_any<T>(
        &mut self,
        gateway: &Gateway,
        host: &LinkHost,
        mut act: impl FnMut(&mut ClientSession, bool) -> T,
    ) -> T {
        self.with(|session, _| act(session, true)).unwrap_or_else(|| act(self.throwaway(gateway, host), false))
    }

    fn throwaway(&mut self, gateway: &Gateway, host: &LinkHost) -> &mut ClientSession {
        self.throwaway.get_or_insert_with(|| {
            let client_id = self.client_id.clone();
            let record =
                SessionRecord { client_id, id_assigned: false, expiry_secs: 0, left_at: None, will: None, owner: None };
            host.sessions.store().throwaway_session(gateway, record).into()
        })
    }

    /// Carries out any request but to connect or to detach.
    pub(super) fn execute(&mut self, request: SessionRequest, gateway: &Gateway, now: Time) -> Answer {
        let answer = self.with(|session, _| match request {
            SessionRequest::Subscribe(filter, terms, replay) => {
                let subscribed = session.subscribe_to_topics(gateway, (&filter, terms), replay, now).into_parts().0?;
                let cursor = session.subscriber.cursor_of(&filter).filter(|_| !session.is_persistent());
                Ok(Answer::Subscribed(subscribed.map(|()| cursor)))
            }
            SessionRequest::Unsubscribe(filter) => {
                session.unsubscribe(&filter, now).into_parts().0.map(Answer::Unsubscribed)
            }
            SessionRequest::Forget(filter) => {
                session.forget_subscription(&filter, now);
                Ok(Answer::Done)
            }
            SessionRequest::Settle(settlements) => {
                settle(session, settlements, now);
                Ok(Answer::Done)
            }
            SessionRequest::Connect { .. } | SessionRequest::Detach(_) => Err(no_session()),
        });
        answer.unwrap_or_else(|| Err(no_session())).unwrap_or_else(Answer::Refused)
    }

    pub(super) fn take_notice(&mut self, notice: Notice, now: Time) {
        match notice {
            Notice::SessionCredit(credit) => self.forwarder.credit = credit,
            Notice::Progress(progress) => _ = self.with(|session, it| it.note_progress(session, progress, now)),
            Notice::Credit(..) | Notice::Report(_) => {}
        }
    }

    pub(super) fn poll(&mut self, gateway: &mut Gateway, turn: &mut Turn<'_>) {
        match self.lease.as_mut().map(|lease| lease.poll(turn.now)) {
            Some(Ok(status)) => {
                turn.wake_by(status.deadline);
                if status.is_wanted && !mem::replace(&mut self.has_told_wanted, true) {
                    turn.send_to_session(SessionEvent::Wanted, Durability::Committed);
                }
                self.with(|session, forwarder| forwarder.poll(session, gateway, turn));
            }
            Some(Err(end)) => self.lose(end, gateway, turn),
            None => {}
        }
    }

    fn lose(&mut self, end: SessionEnd, gateway: &Gateway, turn: &mut Turn<'_>) {
        self.lease = None;
        let unfinished = self.forwarder.take_unfinished(None);
        self.throwaway(gateway, turn.host).detach(unfinished, LeaveReason::Lost, turn.now);
        turn.send_to_session(SessionEvent::Ended(end), Durability::Logged);
    }

    /// The client has gone. Without a `detachment`, so has its node.
    pub(super) fn detach(mut self, detachment: Option<Detachment>, now: Time) {
        self.with(|session, forwarder| {
            let Some(Detachment { reason, expiry_secs, keeps_will, last_seen, shared, received }) = detachment else {
                return session.detach(forwarder.take_unfinished(None), LeaveReason::Lost, now);
            };
            session.record.expiry_secs = expiry_secs;
            session.record.will.take_if(|_| !keeps_will);
            session.session_queue().into_iter().for_each(|consumer| consumer.member().give_back_after(last_seen, now));
            let shared = shared.into_iter().map(|(delivery, ack_token)| (delivery.into_delivery(now), ack_token));
            session.detach(shared.chain(forwarder.take_unfinished(Some(received))).collect(), reason, now);
        });
        self.lease.into_iter().for_each(|lease| lease.release(now));
    }
}

pub(super) fn no_session() -> Refusal {
    Refusal::Conflict("the connection has no session".into())
}

fn settle(session: &mut ClientSession, settlements: Vec<Settlement>, now: Time) {
    for settlement in settlements {
        match (settlement, session.session_queue()) {
            (Settlement::Settle(ack_token, _), _) => session.acknowledge(ack_token),
            (Settlement::Mark(ack_token), Some(consumer)) => consumer.mark(ack_token),
            _ => {}
        }
    }
    session.session_queue().into_iter().for_each(|consumer| consumer.send_settlements(now));
}
