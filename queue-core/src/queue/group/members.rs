//! A group's members, their round-robin order, and the leases that they hold.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use rustc_hash::FxHashMap;
use weir_model::{AckToken, DeliveryReceipt, Offset, SettleMode, Time};

use super::in_flight::Turnaround;
use super::keys_in_flight::KeysInFlight;
use super::remote::LeaseChange;
use crate::queue::{Member, MemberNumber, QueueTxn};

#[derive(Default)]
pub(crate) struct Members {
    all: BTreeMap<MemberNumber, Member>,
    /// Every member with room, in round-robin order. One that has lost its room is dropped when it reaches the front.
    rotation: VecDeque<MemberNumber>,
    last_key: MemberNumber,
    /// Whether any member has had a priority. If not, the first with room will do.
    ranked: bool,
    /// Under a limit, the member that holds the fewest goes first. A hung one would otherwise come to hold all that the
    /// limit allows.
    pub(super) prefers_idle: bool,
    /// The one member that [is draining](Member::is_draining), if any.
    draining: Option<MemberNumber>,
    /// A single active consumer that gives way to one of a higher priority, and has yet to settle what it holds.
    handing_over: Option<MemberNumber>,
    /// The holder of each unsettled delivery. A stream group has no leases.
    pub leases: FxHashMap<Offset, LeaseHolder>,
    pub keys_in_flight: KeysInFlight,
}

#[derive(Clone, Copy)]
pub(crate) struct LeaseHolder {
    pub member: MemberNumber,
    pub receipt: DeliveryReceipt,
}

impl Members {
    pub(crate) fn add(&mut self, member: Member) -> MemberNumber {
        self.last_key.0 += 1;
        self.ranked |= member.settings.priority != 0;
        self.all.insert(self.last_key, member);
        self.last_key
    }

    pub(crate) fn remove(&mut self, key: MemberNumber) {
        self.all.remove(&key);
        // An emptied tree keeps its last node, which would be a third of an absent session's memory.
        if self.all.is_empty() {
            self.all.clear();
        }
        self.draining.take_if(|draining| *draining == key);
        self.rotation.retain(|&queued| queued != key);
    }

    pub(super) fn get(&self, key: MemberNumber) -> Option<&Member> {
        self.all.get(&key)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn keys(&self) -> Vec<MemberNumber> {
        self.all.keys().copied().collect()
    }

    fn iter(&self) -> impl Iterator<Item = (MemberNumber, &Member)> {
        self.all.iter().map(|(&key, member)| (key, member))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Member> {
        self.all.values()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.all.values_mut()
    }

    /// Puts a member at the back of the rotation, if it has room and is not in it. Call this whenever it may have
    /// gained room.
    pub(super) fn enqueue(&mut self, key: MemberNumber) {
        let member = &mut self[key];
        if !member.queued && member.room() > 0 {
            member.queued = true;
            self.rotation.push_back(key);
        }
    }

    /// If the queue has a single active consumer and none is active, activates the oldest of the highest priority. In a
    /// quorum queue that one also takes over from one of a lower priority, once that holds nothing.
    pub(super) fn activate_one(&mut self) {
        let candidates = || self.iter().filter(|(_, member)| member.settings.single_active && member.is_consuming());
        let rank = |it: &Member| (Reverse(it.settings.priority), it.first_joined_at.is_none(), it.first_joined_at);
        let Some((key, best)) = candidates().min_by_key(|(_, member)| rank(member)) else {
            return;
        };
        let active = candidates().find(|(_, member)| !member.standby);
        if let Some((active_key, active)) = active {
            if !(active.origin.quorum && best.settings.priority > active.settings.priority) {
                return;
            }
            (self[active_key].standby, self.handing_over) = (true, Some(active_key));
        }
        if self.handing_over.is_none_or(|earlier| earlier == key || self.get(earlier).is_none_or(Member::is_idle)) {
            (self[key].standby, self.handing_over) = (false, None);
            self.enqueue(key);
        }
    }

    pub(super) fn finish_handover(&mut self) {
        if self.handing_over.is_some() {
            self.activate_one();
        }
    }

    pub(super) fn with_room(&self) -> impl Iterator<Item = (MemberNumber, &Member)> {
        self.rotation.iter().map(|&key| (key, &self[key])).filter(|(_, member)| member.room() > 0)
    }

    /// Returns the member that was draining until now.
    pub(super) fn set_draining(&mut self, key: Option<MemberNumber>) -> Option<MemberNumber> {
        let earlier = std::mem::replace(&mut self.draining, key);
        if let Some(earlier) = earlier {
            self[earlier].is_draining = false;
            self.enqueue(earlier);
        }
        key.into_iter().for_each(|key| self[key].is_draining = true);
        earlier
    }

    pub(super) fn any_has_room(&mut self) -> bool {
        while let Some(&key) = self.rotation.front() {
            if self[key].room() > 0 {
                return true;
            }
            self.dequeue(0);
        }
        false
    }

    /// Takes out of the rotation the next member that has room and `accepts`. It picks `avoided` only if no other will
    /// do.
    pub(super) fn pick(
        &mut self,
        avoided: Option<MemberNumber>,
        accepts: impl Fn(&Member) -> bool,
    ) -> Option<MemberNumber> {
        let mut able =
            self.rotation.iter().enumerate().filter(|&(_, &key)| self[key].room() > 0 && accepts(&self[key]));
        if self.ranked || self.prefers_idle {
            let held = |key: MemberNumber| self.prefers_idle.then(|| self[key].outstanding_count());
            let (index, _) =
                able.min_by_key(|&(_, &key)| (Some(key) == avoided, Reverse(self[key].settings.priority), held(key)))?;
            return self.dequeue(index);
        }
        let first = able.next()?;
        let (index, _) = if Some(*first.1) == avoided { able.next().unwrap_or(first) } else { first };
        self.dequeue(index)
    }

    /// Renews the current delivery's lease. A late request would disturb the new holder, and is ignored.
    pub(crate) fn extend(
        &mut self,
        offset: Offset,
        receipt: Option<DeliveryReceipt>,
        length: Option<Duration>,
        txn: &mut QueueTxn<'_>,
    ) {
        let Some(holder) = self.current(offset, receipt) else { return };
        self.note_activity(holder, txn);
        let member = &mut self[holder.member];
        // A plain consumer's lease has no end, and extending it must not give it one.
        let length = member.settings.lease.map_or(Duration::MAX, |usual| length.unwrap_or(usual));
        member.in_flight.extend(holder.receipt, length, txn.now);
        member.report_lease(LeaseChange::Extended(holder.receipt, length), txn);
        txn.tick_by(txn.now + length);
    }

    /// Who holds the message, unless `receipt` is of another delivery.
    pub(super) fn current(&self, offset: Offset, receipt: Option<DeliveryReceipt>) -> Option<LeaseHolder> {
        self.leases.get(&offset).filter(|holder| receipt.is_none_or(|receipt| receipt == holder.receipt)).copied()
    }

    /// A command does not name its sender. The lease that it is about does, even if that has just expired or been
    /// stolen.
    pub(crate) fn note_command(&mut self, offset: Offset, receipt: Option<DeliveryReceipt>, txn: &mut QueueTxn<'_>) {
        if let Some(holder) = self.current(offset, receipt).or_else(|| self.former_holder(offset, receipt)) {
            self.note_activity(holder, txn);
        }
    }

    fn former_holder(&mut self, offset: Offset, receipt: Option<DeliveryReceipt>) -> Option<LeaseHolder> {
        let mut all = self.all.iter_mut();
        all.find_map(|(&key, member)| Some(LeaseHolder { member: key, receipt: member.claim_late(offset, receipt)? }))
    }

    /// The member is alive and working through its deliveries, so the leases behind `receipt` restart.
    pub(super) fn note_activity(&mut self, LeaseHolder { member, receipt }: LeaseHolder, txn: &mut QueueTxn<'_>) {
        let member = &mut self[member];
        member.in_flight.restart_behind(receipt, txn.now);
        if !member.in_flight.is_empty() {
            member.pace.note_answer(txn.now);
        }
        if member.overdue_since.take().is_some() {
            if !member.in_flight.contains(receipt) && !member.settings.may_only_read {
                member.pace.note_late_answer();
            }
            member.notify(txn);
        }
        member.knows_how_to_settle = true;
        member.has_answered = true;
    }

    /// Ends the lease on a message, and returns the member that held it.
    pub(super) fn end_lease(&mut self, offset: Offset, txn: &mut QueueTxn<'_>) -> Option<MemberNumber> {
        self.end_lease_and(offset, txn, |member, receipt, _| member.note_taken_back(AckToken { offset, receipt }))
    }

    /// Ends a lease that its member has settled in time.
    pub(super) fn end_settled_lease(&mut self, offset: Offset, txn: &mut QueueTxn<'_>) {
        self.end_lease_and(offset, txn, |member, _, turnaround| {
            member.pace.note_settled(turnaround, member.settings.prefetch, member.settings.lease);
        });
    }

    pub(super) fn end_stolen_lease(&mut self, offset: Offset, txn: &mut QueueTxn<'_>) {
        self.end_lease_and(offset, txn, |member, receipt, _| {
            member.note_taken_back(AckToken { offset, receipt });
            if !member.settings.may_only_read && !member.only_reads() {
                member.pace.set_allowance(1);
            }
        });
    }

    pub(super) fn end_lease_and(
        &mut self,
        offset: Offset,
        txn: &mut QueueTxn<'_>,
        note: impl FnOnce(&mut Member, DeliveryReceipt, Turnaround),
    ) -> Option<MemberNumber> {
        let holder = self.leases.remove(&offset)?;
        self.keys_in_flight.remove(offset);
        let member = &mut self[holder.member];
        if let Some(turnaround) = member.in_flight.remove(holder.receipt, txn.now) {
            note(member, holder.receipt, turnaround);
        }
        member.report_lease(LeaseChange::Ended(holder.receipt), txn);
        if member.cancelled && member.in_flight.is_empty() {
            member.notify(txn);
        }
        self.enqueue(holder.member);
        Some(holder.member)
    }

    /// A member has been silent for a whole lease. If it is hung, it must not be sent much that others could do. If it
    /// only reads, and no other member wants the messages, it must be sent them although it settles none.
    pub(super) fn note_silence(&mut self, key: MemberNumber, txn: &QueueTxn<'_>) {
        let is_reader = self[key].only_reads() && !self.values().any(|it| it.is_responsive() && it.has_answered);
        let has_stand_in = self.values().any(Member::is_responsive);
        let member = &mut self[key];
        if is_reader {
            member.pace.set_allowance(txn.effective.all.default_prefetch.into());
        } else if has_stand_in {
            member.pace.set_allowance(1);
        }
        if let Some(newest) = member.in_flight.newest().filter(|_| member.in_flight.len() > 1) {
            member.suspect_through = newest;
        }
    }

    pub(super) fn note_expired_lease(&mut self, key: MemberNumber, txn: &mut QueueTxn<'_>) {
        let member = &mut self[key];
        if member.overdue_since.is_none() {
            member.overdue_since = Some(txn.now);
            member.notify(txn);
        }
        if member.settings.settling == SettleMode::ByCommand && !member.knows_how_to_settle {
            member.knows_how_to_settle = true;
            tracing::warn!(
                client = ?member.client,
                queue = ?txn.queue.name,
                group = ?member.origin.group_id,
                "this consumer's messages time out because it settles none: publish to $queue/<name>/$ack with each \
                 one's message-id and group-id, or subscribe with the user property ack-mode=auto",
            );
        }
    }

    pub(super) fn unassign(&mut self, is_unwanted: impl Fn(Offset) -> bool) {
        for member in self.all.values_mut() {
            member.unassign(|offset| is_unwanted(offset).then(|| self.keys_in_flight.remove(offset)).is_some());
        }
        self.keys().into_iter().for_each(|key| self.enqueue(key));
    }

    /// How many deliveries are unsettled or in an outbox.
    pub(super) fn outstanding_count(&self) -> usize {
        self.values().map(Member::outstanding_count).sum()
    }

    /// A command is about to defer a delivery.
    pub(crate) fn note_deferral(&mut self, offset: Offset, receipt: Option<DeliveryReceipt>) {
        if let Some(holder) = self.current(offset, receipt) {
            self[holder.member].note_deferred(holder.receipt);
        }
    }

    pub(crate) fn active_members(&self) -> u64 {
        self.values().filter(|member| member.is_consuming()).count() as u64
    }

    pub(crate) fn pending_count(&self) -> u64 {
        self.values().map(|member| member.in_flight.len() as u64).sum()
    }

    /// Starts the lease of a delivery that the member's connection has collected.
    pub(super) fn start_lease(&mut self, member: MemberNumber, ack_token: AckToken, now: Time) {
        let holder = &mut self[member];
        holder.in_flight.push(ack_token, now);
        holder.pace.note_sent(holder.in_flight.len(), now);
        self.leases.insert(ack_token.offset, LeaseHolder { member, receipt: ack_token.receipt });
    }

    fn dequeue(&mut self, index: usize) -> Option<MemberNumber> {
        let key = self.rotation.remove(index)?;
        self[key].queued = false;
        Some(key)
    }
}

/// A key is valid from [`Members::add`] until its consumer closes.
impl Index<MemberNumber> for Members {
    type Output = Member;

    fn index(&self, key: MemberNumber) -> &Member {
        &self.all[&key]
    }
}

impl IndexMut<MemberNumber> for Members {
    fn index_mut(&mut self, key: MemberNumber) -> &mut Member {
        self.all.get_mut(&key).expect("a member stays until its consumer closes")
    }
}
