//! Retries the messages whose last delivery got no answer, in such a way that they fail only by their own fault.
//!
//! They avoid members that may be hung, and get more [isolation](Isolation) as they near the delivery limit.

use std::collections::BTreeMap;

use weir_model::Offset;

use super::dispatcher::Dispatcher;
use super::member::Isolation;
use super::members::Members;
use super::offer::UnassignedDelivery;
use super::redeliveries::{Redeliveries, Redelivery};
use crate::queue::txn::NotLoaded;
use crate::queue::{Member, MemberNumber, QueueTxn};
use crate::state::FailureKind;

/// Retries that are due, and wait for the right member. Those that ask more of it do not hold up the others.
#[derive(Default)]
pub(super) struct Unanswered(BTreeMap<Isolation, WaitingRetries>);

#[derive(Default)]
struct WaitingRetries {
    all: Redeliveries,
    /// Kept in memory while it waits. Reading it at each dispatch could evict the next message for ever.
    first_offer: Option<UnassignedDelivery>,
}

impl Unanswered {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether it was here.
    pub(super) fn remove(&mut self, offset: Offset) -> bool {
        self.0.values_mut().any(|waiting| waiting.all.remove(offset))
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(Offset) -> bool) {
        self.0.values_mut().for_each(|waiting| waiting.all.retain(&is_wanted));
    }
}

impl Dispatcher {
    pub(super) fn last_failure(&self, offset: Offset, txn: &QueueTxn<'_>) -> FailureKind {
        let note = self.classic_key().and_then(|key| txn.progress(key).failure_notes.get(&offset));
        note.map_or(FailureKind::Nacked, |note| note.kind)
    }

    pub(super) fn add_unanswered(
        &mut self,
        offer: &UnassignedDelivery,
        retry: Redelivery,
        members: &Members,
        txn: &QueueTxn<'_>,
    ) {
        let kind = self.last_failure(offer.offset(), txn);
        let isolation = members.values().map(|member| member.isolation(kind, offer.failures())).max();
        self.unanswered.0.entry(isolation.unwrap_or(Isolation::None)).or_default().all.insert(offer.offset(), retry);
    }

    pub(super) fn offer_unanswered(&mut self, members: &mut Members, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        let mut lines = std::mem::take(&mut self.unanswered.0);
        let was_draining = members.set_draining(None);
        let offered = lines.values_mut().rev().try_for_each(|waiting| {
            self.offer_in_order(waiting, members, txn)?;
            if let Some(offer) = &waiting.first_offer {
                members.drain_one_for(offer, self.last_failure(offer.offset(), txn), was_draining);
            }
            Ok(())
        });
        lines.retain(|_, waiting| !waiting.all.is_empty());
        self.unanswered.0 = lines;
        offered
    }

    /// Offers them until one has to wait.
    fn offer_in_order(
        &mut self,
        waiting: &mut WaitingRetries,
        members: &mut Members,
        txn: &mut QueueTxn<'_>,
    ) -> Result<(), NotLoaded> {
        let mut waited = waiting.first_offer.take();
        while let Some((offset, retry)) = waiting.all.first() {
            let offer = match waited.take_if(|offer| offer.offset() == offset) {
                Some(offer) => offer.with_new_receipt(txn),
                None => UnassignedDelivery::new(offset, self.classic_key(), retry.stolen, txn)?,
            };
            let (kind, failures) = (self.last_failure(offset, txn), offer.failures());
            let suits = members.suited_to(&offer);
            let can_take = move |member: &Member| suits(member) && member.can_give(member.isolation(kind, failures));

            if self.leave_to_its_key(&offer, retry, members, txn) {
                // It comes back here when its key has room.
            } else if self.limiter.has_room(txn)
                && let Some(key) = members.pick(retry.last_holder, can_take)
            {
                let (ack_token, isolation) = (offer.ack_token(), members[key].isolation(kind, failures));
                self.assign(offer, key, members, txn);
                members[key].isolate(ack_token, isolation);
            } else if members.any_has_room() && !members.values().any(|member| offer.fits(member)) {
                self.oversized.insert(offset);
            } else {
                waiting.first_offer = Some(offer);
                break;
            }
            waiting.all.remove(offset);
        }
        Ok(())
    }
}

impl Members {
    /// Tells the members that may have a retry. One that seems hung may only if no other can.
    fn suited_to<'a>(&self, offer: &'a UnassignedDelivery) -> impl Fn(&Member) -> bool + Copy + use<'a> {
        let has_choice = self.values().any(|member| member.is_responsive() && offer.fits(member));
        move |member| (member.overdue_since.is_none() || !has_choice) && offer.fits(member)
    }

    /// Under load no member is ever idle. One at a time is made so for a last attempt, and the others keep working.
    fn drain_one_for(&mut self, offer: &UnassignedDelivery, kind: FailureKind, was_draining: Option<MemberNumber>) {
        let suits = self.suited_to(offer);
        let can_drain = |member: &Member| {
            // An extended lease may last for hours.
            member.isolation(kind, offer.failures()) == Isolation::Alone
                && !member.in_flight.has_extension()
                && suits(member)
        };
        let able = self.with_room().filter(|(_, member)| can_drain(member));
        let least = able.min_by_key(|&(key, member)| (member.in_flight.len(), Some(key) != was_draining));
        if let Some((key, _)) = least
            && !self.values().any(|member| member.is_draining || member.runs_one_alone())
        {
            self.set_draining(Some(key));
        }
    }
}
