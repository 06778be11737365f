//! Members whose clients are connected to another node.
//!
//! That node may give back what its client turns out to have no room for. It also outlasts the leader, and tells the
//! next one what the member holds.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{
    AckToken, DeliveryReceipt, EventKind, FairnessKey, LeaveReason, Offset, OrderingId, SettleMode, Time,
};

use super::Group;
use super::redeliveries::Redelivery;
use crate::queue::{Event, Member, MemberNumber, QueueTxn};
use crate::state::{DeliveryAttempts, GroupChange};

/// What a member had from an earlier leader, as its node remembers it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberClaim {
    /// The queue's [id](crate::QueueRef::id).
    pub queue: u64,
    /// In the order of their receipts.
    pub held: VecDeque<HeldDelivery>,
    pub last_receipt: DeliveryReceipt,
    /// False if it stood by for a single active consumer.
    pub is_active: bool,
    pub joined_at: Time,
    /// A stream group was done with everything before this.
    pub read_below: Option<Offset>,
    /// What the member has acknowledged beyond that.
    pub read: VecDeque<Range<Offset>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldDelivery {
    pub ack_token: AckToken,
    /// Its `delivery-count`.
    pub count: u32,
    pub ordering_id: Option<OrderingId>,
    pub fairness_key: Option<FairnessKey>,
    pub extension: Option<Duration>,
}

/// What a command has done to a lease. A command may come over any connection, so the holder's node has to be told.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LeaseChange {
    Ended(DeliveryReceipt),
    Extended(DeliveryReceipt, Duration),
}

impl Member {
    /// A member that settles over its own connection holds each delivery until then, whatever becomes of the lease.
    pub(super) fn report_lease(&mut self, change: LeaseChange, txn: &mut QueueTxn<'_>) {
        if self.settings.is_remote
            && (self.settings.settling == SettleMode::ByCommand || matches!(change, LeaseChange::Extended(..)))
        {
            if self.lease_changes.is_empty() {
                self.notify(txn);
            }
            self.lease_changes.push(change);
        }
    }

    /// Whether it leaves because its queue stops too. A remote member's node stops alone.
    pub(crate) fn stops_with_broker(&self, leave_reason: LeaveReason) -> bool {
        leave_reason == LeaveReason::BrokerStopping && !self.settings.is_remote
    }
}

impl Group {
    /// Takes back deliveries that the client has not seen, as if they had never been made.
    pub(crate) fn take_back_unseen(&mut self, key: MemberNumber, unseen: Vec<AckToken>, txn: &mut QueueTxn<'_>) {
        if !self.is_private() {
            let returned = Event::in_group(EventKind::Returned, self.key).by(&self.members[key].client);
            txn.note(returned.because("its client never got it"), unseen.iter().map(|token| token.offset));
        }
        let mut uncounted = Vec::new();
        for AckToken { offset, receipt } in unseen {
            let member = &mut self.members[key];
            member.unanswered = member.unanswered.saturating_sub(1);
            if self.stream.is_some() {
                // The cursor may have gone back since, and will then come to it again.
                let is_passed = offset < self.dispatcher.cursor || self.dispatcher.already_read.contains(offset);
                if member.in_flight.remove(receipt, txn.now).is_some() && is_passed {
                    self.dispatcher.retry(offset, None, txn);
                }
            } else if self.members.current(offset, Some(receipt)).is_some() {
                self.members.end_lease_and(offset, txn, |_, _, _| {});
                let (stolen, priority) =
                    (self.stealer.stolen.contains(&offset), txn.contents.ledger.priority_of(offset));
                self.dispatcher.retries.insert(offset, Redelivery { stolen, priority, ..Redelivery::default() });
                uncounted.extend((!stolen).then_some(offset));
            }
        }
        if !uncounted.is_empty() {
            txn.change_group(self.key, GroupChange::Undeliver(uncounted));
        }
        self.members.enqueue(key);
    }

    /// A stream group is done with everything before this offset.
    pub(crate) fn read_below(&self, txn: &QueueTxn<'_>) -> Option<Offset> {
        self.stream.as_ref()?.read_below(&self.members, &self.dispatcher, txn)
    }

    /// Gives a member that has just joined what it claims. No member has been offered anything yet.
    pub(crate) fn grant(&mut self, key: MemberNumber, claim: &MemberClaim, txn: &mut QueueTxn<'_>) {
        txn.runtime.last_receipt = txn.runtime.last_receipt.max(claim.last_receipt);
        if claim.is_active && self.members[key].settings.single_active {
            self.members.iter_mut().for_each(|member| member.standby = member.settings.single_active);
            self.members[key].standby = false;
        }
        self.members[key].first_joined_at = Some(claim.joined_at);
        self.members[key].unanswered = claim.held.len();
        if self.stream.is_some() { self.grant_position(key, claim, txn) } else { self.grant_leases(key, claim, txn) }
    }

    fn grant_position(&mut self, key: MemberNumber, claim: &MemberClaim, txn: &mut QueueTxn<'_>) {
        let (dispatcher, ledger) = (&mut self.dispatcher, &txn.contents.ledger);
        let reached = claim.held.iter().map(|held| held.ack_token.offset.next()).max().unwrap_or_default();
        let reached = claim.read.iter().map(|range| range.end).fold(reached, Offset::max).min(ledger.next_offset);
        dispatcher.cursor = dispatcher.cursor.max(claim.read_below.unwrap_or_default().min(ledger.next_offset));
        claim.read.iter().for_each(|range| dispatcher.already_read.absorb(ledger.held.within(range.clone())));
        for held in &claim.held {
            dispatcher.already_read.insert(held.ack_token.offset);
            self.members[key].in_flight.push(held.ack_token, txn.now);
        }
        if !self.is_private() && reached > txn.progress(self.key).delivered_below {
            txn.change_group(self.key, GroupChange::AdvanceCursor(reached));
        }
    }

    fn grant_leases(&mut self, key: MemberNumber, claim: &MemberClaim, txn: &mut QueueTxn<'_>) {
        _ = self.dispatcher.refill(txn);
        let mut uncounted = Vec::new();
        for held in &claim.held {
            let AckToken { offset, receipt } = held.ack_token;
            let DeliveryAttempts { deliveries, not_before, .. } = txn.progress(self.key).attempts(offset);
            if not_before > txn.now && deliveries < held.count {
                self.members[key].note_deferred(receipt);
                self.members[key].report_lease(LeaseChange::Ended(receipt), txn);
                continue;
            }
            // Two members claim a message if a lease on it has expired. The later delivery stands.
            let is_granted = match self.members.current(offset, None) {
                Some(other) => other.receipt < receipt && self.members.end_lease(offset, txn).is_some(),
                None => {
                    self.dispatcher.withdraw(offset, txn)
                        && held.ordering_id.is_none_or(|it| self.dispatcher.keys.claim(it, offset))
                }
            };
            if !is_granted {
                self.members[key].report_lease(LeaseChange::Ended(receipt), txn);
                continue;
            }
            self.members.start_lease(key, held.ack_token, txn.now);
            self.members.keys_in_flight.add(offset, held.fairness_key);
            held.extension.into_iter().for_each(|length| self.members[key].in_flight.extend(receipt, length, txn.now));
            uncounted.extend((deliveries < held.count).then_some(offset));
        }
        if !uncounted.is_empty() {
            txn.change_group(self.key, GroupChange::Deliver(uncounted));
        }
    }
}
