//! A session whose connection outlasts the leader: what its node remembers, and how the next leader takes that up.

use std::sync::Arc;

use weir_core::MemberClaim;
use weir_model::Time;

use super::lifecycle::client_will;
use super::will::WillKey;
use super::{ClientSession, SessionStore};
use crate::connection::Gateway;
use crate::session_terms::{RetainHandling, SessionRecord};
use crate::wire::SessionClaim;

impl SessionStore {
    /// Gives a connection its session back, without a will being published. `stored` is the one that has its client id
    /// on disk. Also says whether it has kept all its subscriptions.
    pub(crate) fn resume(
        self: &Arc<Self>,
        gateway: &Gateway,
        claim: &SessionClaim,
        stored: Option<ClientSession>,
        now: Time,
    ) -> (ClientSession, bool) {
        let (mut session, is_whole) = match stored {
            Some(session) => session.resume_stored(gateway, claim, now),
            None => self.resume_clean(gateway, claim, now),
        };
        claim.unreleased.iter().for_each(|&id| _ = session.unreleased.entry(id).or_insert(false));
        (session, is_whole)
    }

    fn resume_clean(self: &Arc<Self>, gateway: &Gateway, claim: &SessionClaim, now: Time) -> (ClientSession, bool) {
        let record = SessionRecord { owner: gateway.principal().stored_name(), ..claim.record.clone() };
        let will_key = record.will.as_deref().map(|will| {
            let reclaimed = self.reclaim_will(WillKey(claim.will_key.unwrap_or(0)), &record.client_id, &will.topic);
            reclaimed.unwrap_or_else(|| self.wills.add(self.engine(), &client_will(&record, will.clone()), now))
        });
        let mut session =
            ClientSession { will_key, ..self.session(record, self.topics().subscriber(gateway.waker().clone())) };
        let mut is_whole = true;
        for (filter, &terms) in &claim.subscriptions {
            let subscribed = session.subscribe_to_topics(gateway, (filter, terms), RetainHandling::Never, now);
            is_whole &= subscribed.into_parts().0 == Ok(Ok(()));
        }
        session.subscriber.track_cursors();
        for (filter, cursor) in claim.replays.iter().filter(|_| is_whole) {
            let Some(&terms) = claim.subscriptions.get(filter) else { continue };
            session.subscriber.replay_retained(filter, terms, cursor.clone());
        }
        (session, is_whole)
    }
}

impl ClientSession {
    /// What its node is to remember of a connection that has just begun.
    pub(crate) fn claim(&self, tells_gaps: bool) -> SessionClaim {
        let queue = self.stored.as_ref().map_or(0, |stored| stored.session_queue.id());
        SessionClaim {
            record: self.record.clone(),
            is_persistent: self.is_persistent(),
            tells_gaps,
            unreleased: self.unreleased.keys().copied().collect(),
            received: Default::default(),
            member: MemberClaim { queue, ..MemberClaim::default() },
            missed: self.told_gap(),
            will_key: self.will_key.map(|key| key.0),
            subscriptions: Default::default(),
            replays: Default::default(),
            forwarded: Default::default(),
        }
    }

    /// Whether this is the stored session that `claim` was made for, and not a later one with its client id.
    pub(crate) fn is_claimed_by(&self, claim: &SessionClaim) -> bool {
        claim.is_persistent && self.stored.as_ref().is_some_and(|it| it.session_queue.id() == claim.member.queue)
    }

    fn resume_stored(mut self, gateway: &Gateway, claim: &SessionClaim, now: Time) -> (Self, bool) {
        self.record.left_at = None;
        self.save(now);
        self.subscriber.attach(gateway.waker().clone());
        self.open_reader(gateway, &claim.member, now);
        self.note_gap_told(claim.missed.saturating_sub(self.told_gap()));
        let is_whole = self.drop_denied_topics(gateway, now).is_none();
        (self, is_whole)
    }
}
