//! A session from its first connection to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;
use weir_core::{BacklogReport, Lsn, MemberClaim};
use weir_model::{Refusal, Time};
use weir_topics::{Qos, TopicSubscriber};

use super::LOG_TARGET;
use super::replay::SessionQueueReader;
use super::table::{RecoveredSession, StoredSession};
use super::will::ClientWill;
use super::{ClientSession, SessionStore, is_queue_filter, label};
use crate::connection::Gateway;
use crate::pending::PendingAnswer;
use crate::session_terms::{SessionRecord, Will};

impl SessionStore {
    /// Gives a connection its session: the `earlier` one of its client id if it `resumes`, and otherwise a new one. The
    /// answer says whether it is the earlier one. If the answer is a refusal, the session is empty and has no will.
    ///
    /// Wills that are due are published here, so that no "offline" comes after the newcomer's "online".
    pub fn connect(
        self: &Arc<Self>,
        gateway: &Gateway,
        record: SessionRecord,
        earlier: Option<ClientSession>,
        resumes: bool,
        now: Time,
    ) -> (ClientSession, PendingAnswer<bool>) {
        let is_durable = earlier.is_some() || record.expiry_secs > 0;
        let (mut session, result) = match earlier {
            Some(mut session) if resumes => {
                // A will that was waiting for its delay is withdrawn.
                session.record = SessionRecord { id_assigned: session.record.id_assigned, ..record };
                session.save(now);
                session.subscriber.attach(gateway.waker().clone());
                (session, Ok(true))
            }
            earlier => {
                earlier.into_iter().for_each(|session| session.end(now));
                self.begin(gateway, record, now)
            }
        };
        let lsn = if is_durable { self.engine().appended() } else { Lsn::default() };
        if let Some(will) = &session.record.will {
            self.resolve_wills_on(&will.topic, now);
        }
        session.open_reader(gateway, &MemberClaim::default(), now);
        (session, PendingAnswer::new(result.map(|session_present| (session_present, lsn))))
    }

    /// A session that stores nothing and has no will, for a connection that is not to have its client id.
    pub fn throwaway_session(self: &Arc<Self>, gateway: &Gateway, record: SessionRecord) -> ClientSession {
        let record = SessionRecord { expiry_secs: 0, will: None, ..record };
        self.session(record, self.topics().subscriber(gateway.waker().clone()))
    }

    /// A new session, with the answer for [`connect`](Self::connect).
    fn begin(
        self: &Arc<Self>,
        gateway: &Gateway,
        record: SessionRecord,
        now: Time,
    ) -> (ClientSession, Result<bool, Refusal>) {
        if record.expiry_secs == 0 {
            // Only its will is stored, so that it is published after a crash.
            let will = record.will.as_deref().map(|will| client_will(&record, will.clone()));
            let will_key = will.map(|will| self.wills.add(self.engine(), &will, now));
            let session = self.session(record, self.topics().subscriber(gateway.waker().clone()));
            return (ClientSession { will_key, ..session }, Ok(false));
        }
        let create = || self.table.create(self.max_sessions, now).inspect(|it| self.table.save(it, &record, now));
        match self.engine().atomically(create) {
            Ok(stored) => {
                let mut session = self.persistent(record, stored);
                session.subscriber.attach(gateway.waker().clone());
                (session, Ok(false))
            }
            Err(reason) => {
                tracing::warn!(target: LOG_TARGET, client = ?gateway.client(), %reason, "persistent session refused");
                (self.throwaway_session(gateway, record), Err(reason))
            }
        }
    }

    /// Restores a session from the last run. If its client was connected then, its expiry counts from now.
    /// Its expiry interval is cut to `max_secs`.
    pub(super) fn restore(self: &Arc<Self>, recovered: RecoveredSession, max_secs: u32, now: Time) -> ClientSession {
        let mut session = self.persistent(recovered.record, recovered.stored);
        session.unreleased = recovered.unreleased.into_iter().map(|id| (id, true)).collect();
        session.dedup_ids = recovered.dedup_ids;
        if !session.record.is_bridge() {
            session.record.expiry_secs = session.record.expiry_secs.min(max_secs);
            let gateway = self.gateway_of(&session.record.client_id, session.record.owner.as_deref());
            gateway.iter().for_each(|gateway| session.restrict_all(gateway));
        }
        if session.record.left_at.is_none() {
            session.record.left_at = Some(now);
            session.save(now);
        }
        session
    }

    fn persistent(self: &Arc<Self>, record: SessionRecord, stored: StoredSession) -> ClientSession {
        stored.session_queue.set_client_id(&record.client_id);
        // A bridge carries every message through an outage, however it was published.
        let from_qos = if record.is_bridge() { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        let mut subscriber = self.topics().persistent_subscriber(stored.session_queue.clone(), from_qos);
        for (number, subscription) in stored.subscriptions.values().filter(|(_, it)| !is_queue_filter(&it.filter)) {
            if let Err(reason) = subscriber.subscribe(&subscription.filter, subscription.terms) {
                let client = label(&record.client_id);
                tracing::error!(target: LOG_TARGET, ?client, ?reason, "a stored subscription is not in effect");
            } else if let Some(cursor) = stored.replays.cursors.get(number) {
                subscriber.replay_retained(&subscription.filter, subscription.terms, cursor.clone());
            }
        }
        ClientSession { stored: Some(stored.into()), ..self.session(record, subscriber) }
    }

    pub(super) fn session(self: &Arc<Self>, record: SessionRecord, subscriber: TopicSubscriber) -> ClientSession {
        let (store, unreleased) = (self.clone(), FxHashMap::default());
        ClientSession {
            record,
            store,
            stored: None,
            subscriber,
            reader: None,
            unreleased,
            dedup_ids: None,
            will_key: None,
        }
    }
}

impl ClientSession {
    /// Whether it is on disk, and so can outlast its connection.
    pub fn is_persistent(&self) -> bool {
        self.stored.is_some()
    }

    /// What waits in a persistent session's queue.
    pub fn backlog(&self, now: Time) -> Option<BacklogReport> {
        Some(self.store.engine().backlog(&self.stored.as_ref()?.session_queue, now))
    }

    /// Its connection has gone, and it has been [detached](Self::detach). Returns it unless that ends it.
    pub fn leave(mut self, now: Time) -> Option<Self> {
        self.record.left_at = Some(now);
        if self.deadline().is_none_or(|deadline| deadline > now) {
            self.save(now);
        }
        self.catch_up(now)
    }

    /// Does what is due by `now` for a session without a connection. Returns it unless it has ended.
    pub fn catch_up(mut self, now: Time) -> Option<Self> {
        if self.ends_at().is_some_and(|end| end <= now) {
            self.store.expired.fetch_add((self.record.expiry_secs > 0).into(), Relaxed);
            self.end(now);
            return None;
        }
        if self.will_at().is_some_and(|due| due <= now) {
            self.store.clone().engine().atomically(|| {
                self.publish_will(now);
                self.save(now);
            });
        }
        Some(self)
    }

    /// Ends a session that has no connection. A will's delay ends with it.
    pub fn end(mut self, now: Time) {
        let Some(stored) = self.stored.take() else { return self.publish_will(now) };
        let store = self.store.clone();
        store.engine().atomically(|| {
            let has_shared = stored.has_shared();
            // Unsubscribe first, so that neither its own will nor a shared subscription's message is routed to it.
            stored.subscriptions().for_each(|subscription| _ = self.subscriber.unsubscribe(&subscription.filter));
            self.publish_will(now);
            let session_queue =
                store.table.remove(*stored, self.unreleased.keys().copied(), self.dedup_ids.is_some(), now);
            if has_shared {
                store.ended_session_queues.push(session_queue);
            } else {
                store.delete_session_queue(&session_queue, now);
            }
        });
    }

    /// When a session without a connection next has to [catch up](Self::catch_up).
    pub fn deadline(&self) -> Option<Time> {
        Time::sooner(self.ends_at(), self.will_at())
    }

    /// None while it is connected, or if it never expires.
    pub fn ends_at(&self) -> Option<Time> {
        let SessionRecord { left_at, expiry_secs, .. } = self.record;
        left_at.filter(|_| expiry_secs < u32::MAX).map(|left_at| left_at + Duration::from_secs(expiry_secs.into()))
    }

    fn will_at(&self) -> Option<Time> {
        Some(self.record.left_at? + self.record.will.as_ref()?.delay)
    }

    /// Publishes its will unless that was withdrawn, or has it wait for room on the disk.
    fn publish_will(&mut self, now: Time) {
        let (store, key) = (&self.store, self.will_key.take());
        let remove_from_disk = || key.into_iter().for_each(|key| store.wills.remove(key, now));
        let Some(will) = self.record.will.take() else { return remove_from_disk() };
        let will = client_will(&self.record, *will);
        store.engine().atomically(|| match store.publish_will(&will, Some(&self.subscriber), will.will.mode(), now) {
            Some(left_out) => store.defer_will(key, will, left_out, now),
            None => remove_from_disk(),
        });
    }

    pub(super) fn open_reader(&mut self, gateway: &Gateway, claim: &MemberClaim, now: Time) {
        let open = |it: &StoredSession| SessionQueueReader::open(&self.store, gateway, &it.session_queue, claim, now);
        self.reader = self.stored.as_deref().map(open).map(Box::new);
    }

    pub(super) fn save(&self, now: Time) {
        if let Some(stored) = &self.stored {
            self.store.table.save(stored, &self.record, now);
        }
    }
}

pub(super) fn client_will(record: &SessionRecord, will: Will) -> ClientWill {
    ClientWill { client_id: record.client_id.clone(), user: record.owner.clone(), will }
}
