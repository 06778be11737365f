//! Carries out a connection's requests, by the same calls that a protocol makes on a single node.

use bytes::Bytes;
use weir_access::{Credentials, LoginError};
use weir_model::{AckToken, Outcome, Protocol, Refusal, Time};

use super::{ServedConnection, Wait};
use crate::link_server::consumer::ServedConsumer;
use crate::link_server::directory::SessionGrant;
use crate::link_server::outbox::Durability;
use crate::link_server::publisher::ServedPublisher;
use crate::link_server::session::{ServedSession, no_session};
use crate::link_server::turn::Turn;
use crate::operation::VirtualHostError;
use crate::session_terms::{SessionRecord, StoredSubscription};
use crate::wire::{
    Amount, Answer, ConsumerId, Entry, Event, JoinTerms, MemberRequest, Request, SessionRequest, WirePublish,
};

impl ServedConnection {
    /// Answers a request, or returns what is left of it, which has to wait.
    pub(super) fn execute_request(&mut self, request: Request, turn: &mut Turn<'_>) -> Option<Request> {
        let now = turn.now;
        let answer = match request {
            Request::Open(_) => Ok(Answer::Done),
            Request::LogIn { ref peer, ref name, ref password } => {
                let login = match self.wait.take() {
                    Some(Wait::Login(login)) => login,
                    _ => self.gateway.backend().log_in(peer, Credentials { name, password }),
                };
                match login.check(self.gateway.waker()) {
                    Some(outcome) => Ok(Answer::LoggedIn(outcome.map(|principal| principal.summary()))),
                    // A client that has left is not worth a password's hash.
                    None if self.is_closing() => Ok(Answer::LoggedIn(Err(LoginError::NoLeader))),
                    None => {
                        self.wait = Some(Wait::Login(login));
                        return Some(request);
                    }
                }
            }
            Request::Enter(entry) => Ok(self.enter(&entry, turn).map_or_else(Answer::NotEntered, |()| Answer::Done)),
            Request::RenewLogin(login) => {
                let renewed = turn.host.services.0.authenticator.resume(&login).ok_or_else(user_removed);
                renewed.and_then(|renewed| self.gateway.renew_login(&renewed)).map(|()| Answer::Done)
            }
            Request::Operate(operation) => {
                let performed = self.gateway.local().perform(operation, now);
                self.tell_exclusive_queues(turn);
                performed.map(|(result, _)| Answer::Operated(result))
            }
            Request::OpenTarget(encoded) => self.open_target(&encoded, now),
            Request::Publish(batch) => return self.publish(batch, turn).map(Request::Publish),
            Request::Commit { publishes, settlements } => self.commit(&publishes, settlements, now),
            Request::Subscribe(id, terms, stored) => self.subscribe(id, &terms, stored.as_deref(), now),
            Request::Member(id, request) => {
                self.change_member(id, request, now);
                Ok(Answer::Done)
            }
            Request::Session(SessionRequest::Connect { mut record, resumes, tells_gaps }) => {
                let Some(answer) = self.connect(&mut record, resumes, tells_gaps, turn) else {
                    return Some(Request::Session(SessionRequest::Connect { record, resumes, tells_gaps }));
                };
                answer
            }
            Request::Session(SessionRequest::Detach(detachment)) => {
                self.session
                    .take()
                    .into_iter()
                    .zip([detachment])
                    .for_each(|(session, it)| session.detach(Some(*it), now));
                Ok(Answer::Done)
            }
            Request::Session(request) => {
                self.session.as_mut().map(|session| session.execute(request, &self.gateway, now)).ok_or_else(no_session)
            }
            Request::Close => {
                self.close(now);
                Ok(Answer::Done)
            }
        };
        turn.answer(answer.unwrap_or_else(Answer::Refused));
        None
    }

    pub(super) fn enter(&mut self, entry: &Entry, turn: &Turn<'_>) -> Result<(), VirtualHostError> {
        let principal = turn.host.services.0.authenticator.resume(&entry.login);
        let principal = principal.ok_or_else(|| VirtualHostError::Denied(user_removed()))?;
        self.gateway.rename_client(entry.client.as_str().into());
        self.gateway.enter(&principal, &entry.virtual_host, entry.client_id.as_deref()).into_parts().0?;
        (self.has_entered, self.publisher) = (true, None);
        // An MQTT client is known once it has its session.
        if self.gateway.protocol != Protocol::Mqtt {
            self.identify();
        }
        Ok(())
    }

    pub(super) fn tell_exclusive_queues(&self, turn: &mut Turn<'_>) {
        let (gained, gone) = self.gateway.local().exclusive_queues.lock().take_changes();
        if !gained.is_empty() || !gone.is_empty() {
            turn.send(Event::ExclusiveQueues(gained, gone), Durability::Logged);
        }
    }

    fn open_target(&mut self, encoded: &[u8], now: Time) -> Result<Answer, Refusal> {
        let target: WirePublish<'_> =
            postcard::from_bytes(encoded).map_err(|_| Refusal::Malformed("it has no address"))?;
        let opened = self.gateway.open_target(target.publish().address, target.headers.iter().copied(), now);
        opened.into_parts().0.map(|()| Answer::Done)
    }

    /// Returns the part of the batch that has to wait.
    fn publish(&mut self, batch: Bytes, turn: &mut Turn<'_>) -> Option<Bytes> {
        let (Self { gateway, publisher, session, .. }, now) = (self, turn.now);
        if publisher.as_mut().is_some_and(|publisher| publisher.must_pause()) {
            return Some(batch);
        }
        let mut publish = |mut session: Option<&mut _>, has_own_session| {
            let publisher =
                publisher.get_or_insert_with(|| ServedPublisher::new(gateway, session.as_deref_mut()).into());
            publisher.publish(&batch, session, has_own_session, now)
        };
        let published = match session {
            Some(served) => served.with_any(gateway, turn.host, |session, is_own| publish(Some(session), is_own)),
            None => publish(None, false),
        };
        let rest = batch.slice(batch.len() - published.left..);
        turn.answer(Answer::Published(published));
        Some(rest).filter(|rest| !rest.is_empty())
    }

    fn commit(
        &mut self,
        batch: &[u8],
        settlements: Vec<(ConsumerId, AckToken, Outcome)>,
        now: Time,
    ) -> Result<Answer, Refusal> {
        for (id, ack_token, outcome) in settlements {
            if let Some(served) = self.consumers.get_mut(&id) {
                served.consumer.settle_on_commit(ack_token, outcome);
            }
        }
        let publisher = self.publisher.get_or_insert_with(|| ServedPublisher::new(&self.gateway, None).into());
        publisher
            .commit(batch, self.consumers.values_mut().map(|served| &mut served.consumer), now)
            .map(Answer::Published)
    }

    fn subscribe(
        &mut self,
        id: ConsumerId,
        terms: &JoinTerms,
        stored: Option<&StoredSubscription>,
        now: Time,
    ) -> Result<Answer, Refusal> {
        let gateway = &self.gateway;
        let request = terms.request(gateway.waker().clone(), gateway.client());
        let joined = match stored {
            None => gateway.subscribe(request, now),
            Some(StoredSubscription { filter, terms, options }) => {
                let session = self.session.as_mut().ok_or_else(no_session)?;
                let joined =
                    session.with(|it, _| it.subscribe_to_queue(gateway, (filter, *terms), options, request, now));
                joined.ok_or_else(no_session)?
            }
        };
        let served = ServedConsumer::new(joined.into_parts().0?, terms.fetches, Amount::default(), now);
        let joined = served.joined(now);
        self.consumers.insert(id, served.into());
        Ok(Answer::Joined(joined.into()))
    }

    /// A consumer whose queue has been deleted may be unknown by now.
    pub(super) fn change_member(&mut self, id: ConsumerId, request: MemberRequest, now: Time) {
        let Some(served) = self.consumers.get_mut(&id) else { return };
        match request {
            MemberRequest::Settle(settlements) => served.settle(settlements, now),
            MemberRequest::TakeCreditAsPrefetch => served.consumer.take_credit_as_prefetch(),
            MemberRequest::Cancel { is_leaving: true } => served.consumer.cancel(now),
            MemberRequest::Cancel { is_leaving: false } => served.consumer.retire(now),
            MemberRequest::Leave(reason, last_seen) => {
                served.consumer.retire(now);
                served.consumer.member().give_back_after(last_seen, now);
                self.consumers.remove(&id).into_iter().for_each(|served| served.consumer.close(now, reason));
            }
        }
    }

    /// None while an earlier connection has the client id.
    fn connect(
        &mut self,
        record: &mut SessionRecord,
        resumes: bool,
        tells_gaps: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Result<Answer, Refusal>> {
        if !self.has_entered || self.session.is_some() {
            return Some(Err(Refusal::Denied("the connection may not have a session".into())));
        }
        let asked_at = if let Some(Wait::ClientId(since)) = self.wait.take() { since } else { turn.now };
        record.owner = self.gateway.principal().stored_name();
        match turn.host.sessions.connect(&self.gateway, record, resumes, asked_at, turn.now) {
            SessionGrant::Granted(lease, is_present) => {
                let opened = ServedSession::open(lease, &self.gateway, (is_present, tells_gaps), turn.now);
                Some(opened.ok_or_else(no_session).map(|(session, opened)| {
                    (self.session, self.publisher) = (Some(session.into()), None);
                    self.identify();
                    Answer::SessionOpened(opened.into())
                }))
            }
            SessionGrant::NotYet(deadline) => {
                self.wait = Some(Wait::ClientId(asked_at));
                turn.wake_by(Some(deadline));
                None
            }
            SessionGrant::Refused(refusal) => Some(Err(refusal)),
        }
    }
}

fn user_removed() -> Refusal {
    Refusal::Denied("the user was removed or disabled".into())
}
