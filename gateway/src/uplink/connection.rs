//! One client's connection as the link sees it: its unanswered requests, its claim, and what has arrived for it.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use weir_access::{Credentials, LoginCheck, LoginError, Principal, RemoteClient};
use weir_core::Lsn;
use weir_model::{Refusal, Time};

use super::Uplink;
use super::consumer::ConsumerInbox;
use super::session::SessionInbox;
use crate::output::CommitBarrier;
use crate::publish_terms::PublishResult;
use crate::report::ConnectionReport;
use crate::wire::{
    Answer, ConnectionClaim, ConnectionId, ConsumerId, Notice, Opening, Request, RightsUpdate, Upward, encode_item,
};

/// With this much unanswered, a client's publishes have to wait.
const WINDOW_BYTES: usize = 1 << 20;

pub(crate) struct RemoteConnection {
    pub link: Uplink,
    pub(super) id: ConnectionId,
    pub(super) waker: Waker,
    opened_at: Time,
    /// How many of its requests have been answered, and so have committed.
    pub(super) answered: AtomicU64,
    /// The node has given up on the leader, or the leader on the node.
    pub(super) is_cut_off: AtomicBool,
    pub(super) is_closed_by_operator: AtomicBool,
    pub(super) is_report_wanted: AtomicBool,
    pub(super) has_rights_update: AtomicBool,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
pub(super) struct ConnectionState {
    pub unanswered: VecDeque<Unanswered>,
    pub unanswered_bytes: usize,
    /// How many of the last of those this leader has not been sent.
    unsent: usize,
    requests: u64,
    /// The answer that output waits for.
    pub awaited: Option<u64>,
    /// Whether it is among the link's senders, and among those that the link watches.
    is_sender: bool,
    is_watched: bool,
    is_closed: bool,
    pub is_blocked: bool,
    pub claim: ConnectionClaim,
    pub consumers: BTreeMap<ConsumerId, Box<ConsumerInbox>>,
    pub last_consumer: ConsumerId,
    pub session: Option<Box<SessionInbox>>,
    pub rights_update: Option<Box<RightsUpdate>>,
    report: Option<Box<ConnectionReport>>,
}

pub(super) struct Unanswered {
    pub request: Request,
    /// Those of a batch whose first part has been answered.
    pub results: Vec<(u32, PublishResult)>,
    pub recipient: Option<Box<dyn FnOnce(Answer) + Send>>,
}

/// Where the answer to a request is put.
#[derive(Clone, Default)]
pub(crate) struct Arrival(Arc<(AtomicBool, Mutex<Option<Answer>>)>);

impl Arrival {
    pub(crate) fn is_complete(&self) -> bool {
        self.0.0.load(Acquire)
    }

    /// Takes an answer that [is complete](Self::is_complete).
    pub(crate) fn take(&self) -> Answer {
        self.0.1.lock().take().expect("an answer is taken once, after it has arrived")
    }

    pub(super) fn complete(&self, answer: Answer) {
        *self.0.1.lock() = Some(answer);
        self.0.0.store(true, Release);
    }
}

impl RemoteConnection {
    pub(crate) fn open(link: &Uplink, opening: Opening, waker: Waker, now: Time) -> Arc<Self> {
        let (answered, is_cut_off, is_closed_by_operator, is_report_wanted, has_rights_update, state) = <_>::default();
        let connection = Arc::new(Self {
            link: link.clone(),
            id: link.0.last_number.fetch_add(1, Relaxed),
            waker,
            opened_at: now,
            answered,
            is_cut_off,
            is_closed_by_operator,
            is_report_wanted,
            has_rights_update,
            state,
        });
        connection.tell(Request::Open(opening));
        connection
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ConnectionState> {
        self.state.lock()
    }

    /// Sends a request. The connection is woken when the answer has arrived.
    pub(crate) fn ask(self: &Arc<Self>, request: Request) -> Arrival {
        let arrival = Arrival::default();
        let awaited = arrival.clone();
        self.push(&mut self.lock(), request, Some(Box::new(move |answer| awaited.complete(answer))));
        arrival
    }

    /// Sends a request whose answer nobody needs.
    pub(crate) fn tell(self: &Arc<Self>, request: Request) {
        self.push(&mut self.lock(), request, None);
    }

    pub(super) fn push(
        self: &Arc<Self>,
        state: &mut ConnectionState,
        request: Request,
        recipient: Option<Box<dyn FnOnce(Answer) + Send>>,
    ) {
        if state.is_closed {
            return recipient.into_iter().for_each(|recipient| recipient(Answer::Refused(Refusal::Unavailable)));
        }
        state.is_closed = matches!(request, Request::Close);
        (state.requests, state.unsent) = (state.requests + 1, state.unsent + 1);
        state.unanswered_bytes += request.weight();
        state.unanswered.push_back(Unanswered { request, results: Vec::new(), recipient });
        self.send_soon(state);
    }

    /// Has the link take what is unsent.
    pub(super) fn send_soon(self: &Arc<Self>, state: &mut ConnectionState) {
        if !self.is_cut_off() && !mem::replace(&mut state.is_sender, true) {
            self.link.0.senders.lock().push(self.clone());
            self.link.0.worker.wake();
        }
    }

    /// Has the link [look at it](Self::tick) with the next heartbeat.
    pub(super) fn watch(self: &Arc<Self>, state: &mut ConnectionState) {
        if !mem::replace(&mut state.is_watched, true) {
            self.link.0.watched.lock().push(self.clone());
        }
    }

    pub(crate) fn log_in(self: &Arc<Self>, peer: &RemoteClient, credentials: Credentials<'_>) -> LoginCheck {
        let (login, complete) = LoginCheck::elsewhere();
        let [name, password] = [credentials.name, credentials.password].map(Bytes::copy_from_slice);
        let recipient = move |answer| match answer {
            Answer::LoggedIn(outcome) => complete(outcome.map(Principal::from)),
            _ => complete(Err(LoginError::NoLeader)),
        };
        self.push(&mut self.lock(), Request::LogIn { peer: peer.clone(), name, password }, Some(Box::new(recipient)));
        login
    }

    /// Commits once every request so far has. For a remote connection, a barrier counts requests.
    pub(crate) fn barrier(&self) -> CommitBarrier {
        CommitBarrier(Lsn(self.lock().requests))
    }

    pub(crate) fn committed(&self) -> Lsn {
        Lsn(self.answered.load(Acquire))
    }

    /// Wakes the connection once this many requests have committed.
    pub(crate) fn wake_at(&self, Lsn(requests): Lsn) {
        let mut state = self.lock();
        state.awaited = Some(state.awaited.map_or(requests, |earlier| earlier.min(requests)));
        if requests <= self.committed().0 {
            self.waker.wake_by_ref();
        }
    }

    /// Whether the client's publishes have to wait. A wake follows.
    pub(crate) fn is_blocked(&self) -> bool {
        let state = self.lock();
        state.is_blocked || state.is_window_full()
    }

    /// False once the leader has forgotten it.
    pub(super) fn is_open(&self) -> bool {
        let state = self.lock();
        !(state.is_closed && state.unanswered.is_empty())
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Acquire)
    }

    pub(crate) fn is_closed_by_operator(&self) -> bool {
        self.is_closed_by_operator.load(Relaxed)
    }

    /// Sends the report that `make` returns, if an operator has asked for one.
    pub(crate) fn send_report(self: &Arc<Self>, make: impl FnOnce() -> ConnectionReport) {
        if self.is_report_wanted.load(Relaxed) && self.is_report_wanted.swap(false, Relaxed) {
            let (report, mut state) = (make(), self.lock());
            state.report = Some(report.into());
            self.send_soon(&mut state);
        }
    }

    pub(crate) fn take_rights_update(&self) -> Option<Box<RightsUpdate>> {
        let has_update = self.has_rights_update.load(Relaxed) && self.has_rights_update.swap(false, Acquire);
        has_update.then(|| self.lock().rights_update.take())?
    }

    /// Encodes the requests that are unsent, and then the notices, which may depend on them.
    pub(super) fn put_unsent(&self, items: &mut Vec<u8>) {
        let state = &mut *self.lock();
        state.is_sender = false;
        let unsent = state.unanswered.iter().skip(state.unanswered.len().saturating_sub(mem::take(&mut state.unsent)));
        unsent.for_each(|it| encode_item(&Upward::Request(self.id, Cow::Borrowed(&it.request)), items));
        let credits = state.consumers.iter_mut();
        let credits = credits.filter_map(|(&id, inbox)| Some(Notice::Credit(id, inbox.window.take_unsent()?)));
        let of_session = state.session.iter_mut().flat_map(|inbox| inbox.take_notices());
        let report = state.report.take().map(|report| Notice::Report(*report));
        credits.chain(of_session).chain(report).for_each(|it| encode_item(&Upward::Notice(self.id, it), items));
    }

    /// Encodes its claim for a new leader, and has all that the last one has not answered sent again.
    pub(super) fn put_claim(self: &Arc<Self>, items: &mut Vec<u8>, now: Time) {
        let state = &mut *self.lock();
        if state.claim.opening.is_some() {
            let age_ms = now.since(self.opened_at).as_millis() as u64;
            encode_item(&Upward::Claim(self.id, Cow::Borrowed(&state.claim).into(), age_ms), items);
        }
        (state.unsent, state.is_blocked) = (state.unanswered.len(), false);
        state.consumers.values_mut().for_each(|inbox| inbox.window.begin_round());
        if let Some((inbox, claim)) = state.session.as_mut().zip(state.claim.session.as_ref()) {
            inbox.begin_epoch(claim);
        }
        self.send_soon(state);
        self.waker.wake_by_ref();
    }

    /// Gives back what a client has left waiting for too long, and reports small progress.
    pub(super) fn tick(self: &Arc<Self>, now: Time) {
        let state = &mut *self.lock();
        state.is_watched = false;
        if state.session.as_mut().is_some_and(|inbox| inbox.topics.report_progress()) {
            self.send_soon(state);
        }
        let stalled = state.consumers.iter_mut().filter(|(_, inbox)| inbox.has_stalled(now));
        for request in Vec::from_iter(stalled.filter_map(|(&id, inbox)| inbox.give_back(id))) {
            self.push(state, request, None);
        }
        if state.consumers.values().any(|inbox| !inbox.untaken.is_empty()) {
            self.watch(state);
        }
    }

    /// Refuses every request that has no answer, and all later ones.
    pub(super) fn cut_off(&self) {
        let state = &mut *self.lock();
        (state.is_closed, state.unanswered_bytes, state.unsent, state.is_blocked) = (true, 0, 0, false);
        let recipients = mem::take(&mut state.unanswered).into_iter().filter_map(|it| it.recipient);
        recipients.for_each(|recipient| recipient(Answer::Refused(Refusal::Unavailable)));
        self.is_cut_off.store(true, Release);
        self.waker.wake_by_ref();
    }
}

impl ConnectionState {
    pub(super) fn is_window_full(&self) -> bool {
        self.unanswered_bytes >= WINDOW_BYTES
    }
}
