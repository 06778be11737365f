//! How a delivery ends: by an ack, a nack, a reject or a deferral, on time or late, or by losing its lease.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashSet;
use weir_model::{
    AckToken, DeadLetterOrigin, DeadLetterReason, DeliveryReceipt, EventKind, GroupNumber, Offset, Outcome,
    XDeathReason, delay_end,
};

use super::dispatcher::Dispatcher;
use super::members::Members;
use super::postponed::Postponement;
use super::settings::MemberSettings;
use crate::queue::retention::EXPIRY_GRAIN;
use crate::queue::spill::holds_dead_letters;
use crate::queue::unused::watch_the_disk;
use crate::queue::{DeadLetterMove, Event, MemberNumber, MessageTotals, NewDeadLetter, QueueTxn};
use crate::state::{FailureKind, FailureNote, GroupChange, PendingDeadLetter};
use crate::storage::SpacePurpose;

/// A client's reason travels in a dead letter's headers, which must stay small.
const MAX_REASON_BYTES: usize = 256;

/// Acknowledged offsets, gathered so that a batch of them is one record.
pub(crate) type Acks = Vec<Offset>;

/// The parts of a classic group that change when a delivery ends.
pub(crate) struct DeliverySettler<'a> {
    pub(super) key: GroupNumber,
    pub(super) members: &'a mut Members,
    pub(super) dispatcher: &'a mut Dispatcher,
    pub(super) stolen: &'a mut FxHashSet<Offset>,
    pub(super) unsent_dead: &'a mut BTreeSet<Offset>,
    pub(super) totals: &'a mut MessageTotals,
}

impl DeliverySettler<'_> {
    /// Applies an outcome, with the reason that a command gives for it. One without a receipt is about the current delivery.
    pub(crate) fn settle(
        &mut self,
        offset: Offset,
        receipt: Option<DeliveryReceipt>,
        (outcome, reason): (Outcome, Option<String>),
        acks: &mut Acks,
        txn: &mut QueueTxn<'_>,
    ) {
        let Some(holder) = self.members.current(offset, receipt) else {
            return self.settle_late(offset, outcome, acks, txn);
        };
        if outcome != Outcome::Ack {
            self.explain(offset, holder.member, (&outcome, reason), txn);
        }
        let was_oldest = self.members[holder.member].in_flight.is_oldest(holder.receipt);
        self.members.end_settled_lease(offset, txn);
        if !matches!(outcome, Outcome::Ack | Outcome::Reject(_)) {
            txn.change_group(self.key, GroupChange::HandBack(offset));
        }
        match outcome {
            Outcome::Ack => acks.push(offset),
            Outcome::Nack => self.nack(offset, holder.member, was_oldest, txn),
            Outcome::Postpone(delay) => self.fail(offset, holder.member, FailureKind::Nacked, Some(delay), txn),
            Outcome::Release => {
                txn.change_group(self.key, GroupChange::Release(offset));
                self.nack(offset, holder.member, was_oldest, txn);
            }
            Outcome::Defer(delay) => {
                self.retry_after(delay, offset, holder.member, txn);
                txn.change_group(self.key, GroupChange::Undeliver(vec![offset]));
            }
            Outcome::Reject(reason) => {
                let reason = reason.map(shortened).or_else(|| self.note_on(offset, txn).reason);
                self.give_up(offset, holder.member, DeadLetterReason::Rejected(reason), txn);
            }
        }
    }

    fn nack(&mut self, offset: Offset, key: MemberNumber, was_oldest: bool, txn: &mut QueueTxn<'_>) {
        let failures = txn.progress(self.key).attempts(offset).failures;
        self.fail_unless_leaving(offset, key, FailureKind::Nacked, was_oldest, txn);
        if !was_oldest && txn.progress(self.key).attempts(offset).failures > failures {
            self.members[key].departure.note_overtaking_nack(offset, txn.now);
        }
    }

    /// Notes an answer that is no ack in the message's story. A nack's reason is also kept for the dead letter that the
    /// message may become.
    fn explain(
        &mut self,
        offset: Offset,
        member: MemberNumber,
        (outcome, reason): (&Outcome, Option<String>),
        txn: &mut QueueTxn<'_>,
    ) {
        let reason = reason.map(shortened);
        let (kind, said) = match outcome {
            Outcome::Ack => return,
            Outcome::Nack | Outcome::Postpone(_) | Outcome::Release => (EventKind::Nacked, reason.clone()),
            Outcome::Defer(_) => (EventKind::Deferred, reason.clone()),
            Outcome::Reject(own) => (EventKind::Rejected, own.clone().map(shortened).or_else(|| reason.clone())),
        };
        txn.note(Event::in_group(kind, self.key).by(&self.members[member].client).because(said.as_deref()), [offset]);
        if reason.is_some() {
            let note = FailureNote { kind: FailureKind::Nacked, reason };
            txn.change_group(self.key, GroupChange::NoteFailure(offset, note));
        }
    }

    fn note_on(&self, offset: Offset, txn: &QueueTxn<'_>) -> FailureNote {
        txn.progress(self.key).failure_notes.get(&offset).cloned().unwrap_or_default()
    }

    /// A late ack counts, since the work was done. Anything else would disturb the message's new holder.
    fn settle_late(&mut self, offset: Offset, outcome: Outcome, acks: &mut Acks, txn: &mut QueueTxn<'_>) {
        if outcome == Outcome::Ack && txn.progress(self.key).is_pending(offset) {
            acks.push(offset);
            if self.members.end_lease(offset, txn).is_none() && !self.dispatcher.withdraw(offset, txn) {
                self.members.unassign(|assigned| assigned == offset);
            }
        }
    }

    /// Records acks that a program chose to send, as opposed to a PUBACK or a delivery that needs no ack.
    pub(crate) fn record_workers_acks(&mut self, acks: Acks, txn: &mut QueueTxn<'_>) {
        if !acks.is_empty() && txn.progress(self.key).lacks_workers {
            txn.change_group(self.key, GroupChange::LacksWorkers(false));
        }
        self.record_acks(acks, txn);
    }

    pub(crate) fn record_acks(&mut self, acks: Acks, txn: &mut QueueTxn<'_>) {
        let owed = txn.progress(self.key).owed.len();
        txn.note(Event::in_group(EventKind::Acknowledged, self.key), acks.iter().copied());
        self.finish(acks, txn);
        // Both copies of a stolen message may have been acknowledged.
        let acknowledged = owed - txn.progress(self.key).owed.len();
        self.totals.acknowledged += acknowledged;
        txn.services.counters.acknowledged.increment(acknowledged);
    }

    /// The group is done with these messages.
    pub(crate) fn finish(&mut self, offsets: Vec<Offset>, txn: &mut QueueTxn<'_>) {
        if !offsets.is_empty() {
            offsets.iter().for_each(|&offset| self.release(offset, txn));
            txn.change_group(self.key, GroupChange::Settle(offsets));
            watch_the_disk(txn);
        }
    }

    /// The message will not be offered again, so the next of its key may be.
    fn release(&mut self, offset: Offset, txn: &QueueTxn<'_>) {
        self.stolen.remove(&offset);
        let is_owed = |next| txn.progress(self.key).owed.contains(next);
        self.dispatcher.release_key(offset, is_owed);
    }

    /// The message goes back after `delay`, or the queue's backoff, unless it has failed too often.
    pub(super) fn fail(
        &mut self,
        offset: Offset,
        member: MemberNumber,
        kind: FailureKind,
        delay: Option<Duration>,
        txn: &mut QueueTxn<'_>,
    ) {
        let MemberSettings { failure_limit, retry, isolates, .. } = self.members[member].settings;
        let failures = txn.progress(self.key).attempts(offset).failures.saturating_add(1);
        if failure_limit.is_some() || !retry.max_backoff.is_zero() {
            self.totals.failed += 1;
            txn.services.counters.failed.increment(1);
            let note = self.note_on(offset, txn);
            if failure_limit.is_some_and(|limit| failures >= limit) {
                let cause = note.reason.map_or(DeadLetterReason::MaxDeliveries, DeadLetterReason::MaxDeliveriesAfter);
                return self.give_up(offset, member, cause, txn);
            }
            txn.change_group(self.key, GroupChange::Fail(offset));
            if isolates && kind != note.kind {
                txn.change_group(self.key, GroupChange::NoteFailure(offset, FailureNote { kind, ..note }));
            }
        }
        let delay = delay.unwrap_or_else(|| retry.backoff(failures, offset.0 ^ txn.now.as_ms() << 24));
        self.retry_after(delay, offset, member, txn);
    }

    pub(super) fn retry_after(
        &mut self,
        delay: Duration,
        offset: Offset,
        member: MemberNumber,
        txn: &mut QueueTxn<'_>,
    ) {
        let Some(due) = delay_end(delay, txn.now) else { return self.dispatcher.retry(offset, Some(member), txn) };
        txn.change_group(self.key, GroupChange::Postpone(offset, due));
        let fairness_key = self.members.keys_in_flight.key_of_ended(offset);
        self.dispatcher.postpone(offset, due, Postponement { last_holder: Some(member), fairness_key }, txn);
    }

    fn give_up(&mut self, offset: Offset, member: MemberNumber, cause: DeadLetterReason, txn: &mut QueueTxn<'_>) {
        let member = &self.members[member];
        if member.settings.has_dlq || txn.effective.has_dead_letter_exchange() {
            return self.mark_dead(offset, PendingDeadLetter { cause, has_dlq: member.settings.has_dlq }, txn);
        }
        // A plain consumer's reject normally discards, so only the loss of a dead letter is worth a warning.
        if txn.queue.name.holds_dead_letters() {
            let (queue, client) = (&txn.queue.name, &member.client);
            tracing::warn!(?queue, %offset, ?client, ?cause, "discarded a dead letter that was rejected");
        }
        txn.note(Event::in_group(EventKind::Discarded, self.key).because(cause.reason()), [offset]);
        match cause {
            DeadLetterReason::Rejected(_) => txn.services.counters.discarded.increment(1),
            DeadLetterReason::MaxDeliveries | DeadLetterReason::MaxDeliveriesAfter(_) => {
                txn.report_dropped(1, "delivery-limit")
            }
        }
        self.finish(vec![offset], txn);
    }

    fn mark_dead(&mut self, offset: Offset, cause: PendingDeadLetter, txn: &mut QueueTxn<'_>) {
        txn.change_group(self.key, GroupChange::MarkDead(offset, cause));
        self.release(offset, txn);
        self.unsent_dead.insert(offset);
        self.totals.dead_lettered += 1;
    }

    /// Starts to move the messages that are marked dead, as far as they are in memory.
    pub(super) fn send_dead_letters(&mut self, txn: &mut QueueTxn<'_>) {
        while let Some(&offset) = self.unsent_dead.first() {
            // A dead letter takes memory and disk space until a checkpoint, and a whole backlog can be rejected.
            if txn.services.pressure.is_blocking()
                || !txn.services.space.allows(SpacePurpose::Move)
                || holds_dead_letters(txn)
            {
                return txn.tick_by(txn.now + EXPIRY_GRAIN);
            }
            let Some(message) = txn.fetch(offset).map(|stored| stored.message.clone()) else { return };
            self.unsent_dead.remove(&offset);
            let progress = txn.progress(self.key);
            let PendingDeadLetter { cause, has_dlq } = progress.dead[&offset].clone();
            let reason = match cause {
                DeadLetterReason::MaxDeliveries | DeadLetterReason::MaxDeliveriesAfter(_) => {
                    XDeathReason::DeliveryLimit
                }
                DeadLetterReason::Rejected(_) => XDeathReason::Rejected,
            };
            let letter = has_dlq.then(|| DeadLetterOrigin {
                queue: txn.queue.name.clone(),
                group: progress.id.to_string(),
                offset,
                cause,
                ordering_key: message.ordering_key().map(str::to_owned),
            });
            let dead = NewDeadLetter::new(message, reason, txn).stored_at(offset).given_up_by(self.key, letter);
            txn.send_dead_letter(DeadLetterMove::First(dead));
        }
    }

    pub(super) fn expire_leases(&mut self, key: MemberNumber, txn: &mut QueueTxn<'_>) {
        let timeout = self.members[key].settings.lease;
        while let Some((AckToken { offset, receipt }, start)) = self.members[key].in_flight.expired(timeout, txn.now) {
            self.members.note_expired_lease(key, txn);
            if self.members[key].pace.silent_since() <= start {
                self.members.note_silence(key, txn);
            }
            let member = &self.members[key];
            let kind = if receipt <= member.suspect_through { FailureKind::Suspect } else { FailureKind::TimedOut };
            let was_oldest = member.in_flight.is_oldest(receipt);
            txn.note(Event::in_group(EventKind::TimedOut, self.key).by(&member.client), [offset]);
            self.members.end_lease(offset, txn);
            self.fail_unless_leaving(offset, key, kind, was_oldest, txn);
        }
        // The allowance may have fallen below what the outbox holds.
        self.dispatcher.fit_outbox(self.members, key);
    }
}

fn shortened(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}
