//! Retries the messages whose last delivery got no answer, in such a way that they fail only by their own fault.
//!
//! They avoid members that may be hung. A suspect also goes to a member that holds nothing else.

use weir_model::Offset;

use super::dispatcher::Dispatcher;
use super::members::Members;
use super::offer::UnassignedDelivery;
use crate::queue::txn::NotLoaded;
use crate::queue::{Member, QueueTxn};
use crate::state::FailureKind;

impl Dispatcher {
    pub(super) fn last_failure(&self, offset: Offset, txn: &QueueTxn<'_>) -> FailureKind {
        let note = self.classic_key().and_then(|key| txn.progress(key).failure_notes.get(&offset));
        note.map_or(FailureKind::Nacked, |note| note.kind)
    }

    /// Offers them in order, until one has to wait. Other messages go on meanwhile.
    pub(super) fn offer_unanswered(&mut self, members: &mut Members, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        let was_draining = members.set_draining(None);
        let mut waited = self.waiting_offer.take();
        while let Some((offset, retry)) = self.unanswered.first() {
            let offer = match waited.take_if(|offer| offer.offset() == offset) {
                Some(offer) => offer.with_new_receipt(txn),
                None => UnassignedDelivery::new(offset, self.classic_key(), retry.stolen, txn)?,
            };
            let is_suspect = self.last_failure(offset, txn) == FailureKind::Suspect;
            let needs_all_of = |member: &Member| is_suspect && member.isolates(offer.failures());
            let has_choice = members.values().any(|member| member.is_responsive() && offer.fits(member));
            let suits = |member: &Member| (member.overdue_since.is_none() || !has_choice) && offer.fits(member);
            let can_take = |member: &Member| suits(member) && (!needs_all_of(member) || member.is_idle());

            if let Some(key) = members.pick(retry.last_holder, can_take) {
                let is_alone = needs_all_of(&members[key]);
                offer.assign(&mut members[key], txn);
                members[key].was_given_a_suspect = is_alone;
                members.enqueue(key);
            } else if members.any_has_room() && !members.values().any(|member| offer.fits(member)) {
                self.oversized.insert(offset);
            } else {
                // Under load no member is ever idle. One at a time is made so, and the others keep working.
                if !members.values().any(Member::holds_a_suspect) {
                    let busy = members.with_room().filter(|(_, member)| suits(member));
                    let least = busy.min_by_key(|&(key, member)| (member.in_flight.len(), Some(key) != was_draining));
                    members.set_draining(least.map(|(key, _)| key));
                }
                self.waiting_offer = Some(offer);
                break;
            }
            self.unanswered.remove(offset);
        }
        Ok(())
    }
}
