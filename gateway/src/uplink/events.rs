//! What the leader's events and answers do to a connection.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rustc_hash::FxHashMap;
use weir_core::MemberClaim;
use weir_model::{Message, Time};

use super::connection::{ConnectionState, RemoteConnection, Unanswered};
use super::consumer::{note_lease_change, note_settlement};
use super::session::SessionInbox;
use crate::wire::{
    Answer, ConsumerClaim, Event, Joined, MemberRequest, Request, SessionEvent, SessionRequest, Settlement,
};

/// The messages on ordinary topics in the frame that is being read, by their numbers.
pub(super) type FrameMessages = FxHashMap<u32, Arc<[Message]>>;

impl RemoteConnection {
    /// Returns false once the leader has answered the connection's last request.
    pub(super) fn take_event(self: &Arc<Self>, event: Event, messages: &FrameMessages, now: Time) -> bool {
        let state = &mut *self.lock();
        match event {
            Event::Answer(answer) => return self.take_answer(state, answer),
            Event::Blocked(is_blocked) => state.is_blocked = is_blocked,
            Event::Deliveries(id, deliveries, status) => {
                if let Some((inbox, claim)) = state.consumers.get_mut(&id).zip(state.claim.consumers.get_mut(&id)) {
                    inbox.add(claim, deliveries, status, now);
                    match inbox.is_cancelled.then(|| inbox.give_back(id)).flatten() {
                        Some(request) => self.push(state, request, None),
                        None if inbox.untaken.is_empty() => {}
                        None => self.watch(state),
                    }
                }
            }
            Event::LeaseChanges(id, changes) => {
                if let Some(claim) = state.claim.consumers.get_mut(&id) {
                    changes.into_iter().for_each(|change| note_lease_change(&mut claim.member, change));
                }
                return true;
            }
            Event::QueueDeleted(id) => {
                state.claim.consumers.remove(&id);
                state.consumers.get_mut(&id).into_iter().for_each(|inbox| inbox.note_deleted());
            }
            Event::ExclusiveQueues(gained, gone) => {
                state.claim.exclusive_queues.extend(gained);
                gone.iter().for_each(|id| _ = state.claim.exclusive_queues.remove(id));
            }
            Event::Rights(mut update) => {
                for (id, refusal) in mem::take(&mut update.denied_consumers) {
                    state.consumers.get(&id).inspect(|inbox| _ = inbox.denial.set(refusal));
                }
                state.session.iter_mut().for_each(|inbox| inbox.has_lost_topics |= update.has_lost_topics);
                state.rights_update = Some(update);
                self.has_rights_update.store(true, Release);
            }
            Event::ClosedByOperator => self.is_closed_by_operator.store(true, Relaxed),
            Event::ReportWanted => self.is_report_wanted.store(true, Relaxed),
            Event::Session(event) => {
                let has_ended = matches!(event, SessionEvent::Ended(_));
                if let Some((inbox, claim)) = state.session.as_mut().zip(state.claim.session.as_mut()) {
                    inbox.add(claim, event, messages, now);
                }
                // This holds for a client that has left too, or the next leader would publish its will again.
                state.claim.session.take_if(|_| has_ended);
            }
        }
        self.waker.wake_by_ref();
        true
    }

    fn take_answer(&self, state: &mut ConnectionState, mut answer: Answer) -> bool {
        let was_full = state.is_window_full();
        let Some(Unanswered { request, results, .. }) = state.unanswered.front_mut() else { return true };
        if let Answer::Published(published) = &mut answer {
            if let Some(claim) = &mut state.claim.session {
                for &(id, is_unreleased) in &published.ids {
                    _ = if is_unreleased { claim.unreleased.insert(id) } else { claim.unreleased.remove(&id) };
                    state.session.iter_mut().for_each(|inbox| inbox.note_id(id, is_unreleased));
                }
            }
            results.append(&mut published.results);
            if let Request::Publish(batch) = request
                && (1..=batch.len()).contains(&published.left)
            {
                state.unanswered_bytes -= batch.split_to(batch.len() - published.left).len();
                self.waker.wake_by_ref();
                return true;
            }
            published.results = mem::take(results);
        }
        let Some(Unanswered { request, recipient, .. }) = state.unanswered.pop_front() else { return true };
        state.unanswered_bytes -= request.weight();
        if state.unanswered.is_empty() {
            state.unanswered.shrink_to(1);
        }
        let is_last = matches!(request, Request::Close);
        state.note_answer(request, &answer);
        let answered = self.answered.fetch_add(1, Release) + 1;
        let is_awaited = state.awaited.take_if(|awaited| *awaited <= answered).is_some();
        if recipient.map(|recipient| recipient(answer)).is_some() || is_awaited || was_full {
            self.waker.wake_by_ref();
        }
        !is_last
    }
}

impl ConnectionState {
    /// Brings the claim up to a request that has committed.
    fn note_answer(&mut self, request: Request, answer: &Answer) {
        let claim = &mut self.claim;
        match (request, answer) {
            (_, Answer::Refused(_) | Answer::NotEntered(_)) => {}
            (Request::Open(opening), _) => claim.opening = Some(opening),
            (Request::Enter(entry), _) => claim.entry = Some(entry),
            (Request::RenewLogin(login), _) => claim.entry.iter_mut().for_each(|entry| entry.login = login.clone()),
            (Request::Commit { settlements, .. }, _) => {
                for (id, ack_token, outcome) in settlements {
                    self.note_member_request(id, MemberRequest::Settle(vec![Settlement::Settle(ack_token, outcome)]));
                }
            }
            (Request::Subscribe(id, terms, _), Answer::Joined(joined)) => {
                let (queue, is_active, &Joined { read_below, joined_at, .. }) =
                    (joined.membership.queue, joined.report.is_active, &**joined);
                let member = MemberClaim { queue, read_below, is_active, joined_at, ..<_>::default() };
                let (terms, received) = (*terms, Default::default());
                let joined_claim =
                    ConsumerClaim { terms, member, credit_is_prefetch: false, is_leaving: None, received };
                claim.consumers.insert(id, joined_claim.into());
                self.consumers.get_mut(&id).into_iter().for_each(|inbox| inbox.note_joined(joined));
            }
            (Request::Member(id, request), _) => self.note_member_request(id, request),
            (Request::Session(SessionRequest::Connect { .. }), Answer::SessionOpened(opened)) => {
                claim.session = Some(opened.claim.clone().into());
                self.session.iter_mut().for_each(|inbox| **inbox = SessionInbox::new(opened));
            }
            (Request::Session(SessionRequest::Detach(_)), _) => claim.session = None,
            (Request::Session(request), _) => {
                if let Some(claim) = &mut claim.session {
                    SessionInbox::note_answer(self.session.as_deref_mut(), claim, request, answer);
                }
            }
            _ => {}
        }
    }

    fn note_member_request(&mut self, id: u64, request: MemberRequest) {
        let Some(claim) = self.claim.consumers.get_mut(&id) else { return };
        match request {
            MemberRequest::Settle(settlements) => {
                settlements.iter().for_each(|it| note_settlement(&mut claim.member, it))
            }
            MemberRequest::TakeCreditAsPrefetch => claim.credit_is_prefetch = true,
            MemberRequest::Cancel { is_leaving } => claim.is_leaving = claim.is_leaving.max(Some(is_leaving)),
            MemberRequest::Leave(..) => _ = self.claim.consumers.remove(&id),
        }
    }
}
