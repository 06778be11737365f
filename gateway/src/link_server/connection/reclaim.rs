//! Gives a connection back what it had from earlier leaders.

use weir_access::RightsChange;
use weir_model::Refusal;

use super::ServedConnection;
use crate::link_server::consumer::ServedConsumer;
use crate::link_server::outbox::Durability;
use crate::link_server::session::ServedSession;
use crate::link_server::turn::Turn;
use crate::wire::{ConnectionClaim, ConsumerClaim, ConsumerId, Event, MemberRequest, RightsUpdate};

impl ServedConnection {
    /// Its user's rights may have changed in between, so each is checked again.
    pub(in crate::link_server) fn reclaim(&mut self, claim: ConnectionClaim, turn: &mut Turn<'_>) {
        let Some(entry) = claim.entry else { return };
        self.told.is_revoked = self.enter(&entry, turn).is_err();
        let local = self.gateway.local();
        let mut gone = Vec::new();
        for (id, name) in claim.exclusive_queues {
            match local.engine.reclaim_queue(&name, id) {
                Some(queue) => local.exclusive_queues.lock().add(queue),
                None => gone.push(id),
            }
        }
        local.exclusive_queues.lock().take_changes();
        if !gone.is_empty() {
            turn.send(Event::ExclusiveQueues(Vec::new(), gone), Durability::Committed);
        }

        let mut denied_consumers = Vec::new();
        for (id, claim) in claim.consumers {
            match self.rejoin(id, &claim, turn) {
                Ok(()) => {}
                Err(refusal @ Refusal::Denied(_)) => denied_consumers.push((id, refusal)),
                Err(_) => turn.send(Event::QueueDeleted(id), Durability::Committed),
            }
        }
        let mut has_lost_topics = false;
        if let Some(claim) = claim.session {
            let (session, is_whole) = ServedSession::reclaim(&claim, &self.gateway, turn);
            (self.session, has_lost_topics) = (Some(session.into()), !is_whole);
            self.identify();
        }

        let login =
            Some(self.gateway.principal().summary()).filter(|login| !self.told.is_revoked && *login != entry.login);
        if self.told.is_revoked || login.is_some() || has_lost_topics || !denied_consumers.is_empty() {
            let change = if self.told.is_revoked { RightsChange::USER_REMOVED } else { RightsChange::Changed };
            let update = RightsUpdate { change, login, denied_consumers, has_lost_topics };
            turn.send(Event::Rights(update.into()), Durability::Logged);
        }
        self.schedule.waker.wake_by_ref();
    }

    fn rejoin(&mut self, id: ConsumerId, claim: &ConsumerClaim, turn: &Turn<'_>) -> Result<(), Refusal> {
        let (gateway, now) = (&self.gateway, turn.now);
        let consumer =
            gateway.rejoin(claim.terms.request(gateway.waker().clone(), gateway.client()), &claim.member, now)?;
        self.consumers.insert(id, ServedConsumer::new(consumer, claim.terms.fetches, claim.received, now).into());
        let as_prefetch = claim.credit_is_prefetch.then_some(MemberRequest::TakeCreditAsPrefetch);
        let cancel = claim.is_leaving.map(|is_leaving| MemberRequest::Cancel { is_leaving });
        as_prefetch.into_iter().chain(cancel).for_each(|request| self.change_member(id, request, now));
        Ok(())
    }
}
