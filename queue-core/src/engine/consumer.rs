//! A connection's handle on one member of a group.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use serde::{Deserialize, Serialize};
use weir_model::{
    AckToken, Delivery, DeliveryCredit, DeliveryOrigin, DeliveryReceipt, GroupNumber, LeaveReason, Offset, Outcome,
    SettleMode, Time,
};

use super::EngineState;
use crate::queue::{
    ConsumerReport, Group, LeaseChange, MemberHandle, MemberNumber, MemberStatus, Queue, QueueTxn, effective_window,
    note_use,
};
use crate::storage::Lsn;

/// A member of a group. It buffers acks, so that a batch of them and the deliveries that follow take the queue's lock
/// once.
pub struct QueueConsumer {
    engine: Arc<EngineState>,
    queue: Arc<Queue>,
    handle: MemberHandle,
    buffered: BufferedRequests,
    status: MemberStatus,
    lease_changes: Vec<LeaseChange>,
    /// The time and reason with which the member leaves when this is dropped.
    leave_reason: (Time, LeaveReason),
}

/// What a consumer has been told since it last locked its queue.
#[derive(Default)]
struct BufferedRequests {
    answers: Vec<(AckToken, Outcome)>,
    marks: Vec<Offset>,
    excluded: Vec<Offset>,
    unseen: Vec<AckToken>,
    credit_is_prefetch: bool,
}

/// What was decided when a member joined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    /// The queue's [id](crate::QueueRef::id).
    pub queue: u64,
    pub group: GroupNumber,
    pub origin: Arc<DeliveryOrigin>,
    pub settling: SettleMode,
    lease_ms: Option<u64>,
    /// Where its stream group was, unless that was still seeking a time.
    start: Option<Offset>,
}

impl Membership {
    /// The options that the broker decided and a client library cannot work out: the lease in milliseconds, and the
    /// offset from which a stream is read.
    pub fn granted_options(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let lease = self.lease_ms.map(|ms| ("visibility-timeout", ms));
        lease.into_iter().chain(self.start.map(|start| ("stream-offset", start.0)))
    }
}

impl QueueConsumer {
    pub(crate) fn new(engine: Arc<EngineState>, queue: Arc<Queue>, handle: MemberHandle, now: Time) -> Self {
        let (buffered, status) = (BufferedRequests::default(), MemberStatus::default());
        Self {
            engine,
            queue,
            handle,
            buffered,
            status,
            lease_changes: Vec::new(),
            leave_reason: (now, LeaveReason::Lost),
        }
    }

    pub fn membership(&self) -> Membership {
        let MemberHandle { group, ref origin, ref settings, start, .. } = self.handle;
        let lease_ms = settings.lease.map(|lease| lease.as_millis() as u64);
        Membership {
            queue: self.queue.key.0,
            group,
            origin: origin.clone(),
            settling: settings.settling,
            lease_ms,
            start,
        }
    }

    /// Buffers the outcome of a delivery, which takes effect at the next call that locks the queue. Call it at most
    /// once for each delivery.
    ///
    /// The outcome may come after the lease has expired. It is ignored if the member settles by command.
    pub fn settle(&mut self, ack_token: AckToken, outcome: Outcome) {
        if self.handle.settings.settling != SettleMode::ByCommand && !self.handle.settings.settles_on_collection() {
            self.buffered.answers.push((ack_token, outcome));
        }
    }

    /// Marks a delivery as half done, as MQTT's PUBREC does. The mark is logged at the next call that locks the queue.
    /// The message stays unsettled, and [shows the mark](Delivery::is_marked) if it is delivered again.
    pub fn mark(&mut self, ack_token: AckToken) {
        self.buffered.marks.push(ack_token.offset);
    }

    /// Keeps a message from being offered to this member again, so that it waits for another. Call it before settling
    /// the delivery.
    pub fn exclude(&mut self, ack_token: AckToken) {
        self.buffered.excluded.push(ack_token.offset);
    }

    /// In place of settling it, gives back a delivery that a remote member's client has not seen.
    pub fn give_back(&mut self, ack_token: AckToken) {
        self.buffered.unseen.push(ack_token);
    }

    /// Gives back every delivery after the last one that has reached a remote member's node.
    pub fn give_back_after(&mut self, last: DeliveryReceipt, now: Time) {
        self.with_group_locked(now, false, |group, member, txn| {
            let unseen = group.members[member].in_flight.tokens().rev().take_while(|it| it.receipt > last).collect();
            group.take_back_unseen(member, unseen, txn);
        });
    }

    /// What has happened to a remote member's leases, as of the last poll.
    pub fn take_lease_changes(&mut self) -> Vec<LeaseChange> {
        mem::take(&mut self.lease_changes)
    }

    /// The offset before which its stream group is done with everything. It looks at every delivery in flight.
    pub fn read_below(&self, now: Time) -> Option<Offset> {
        self.engine.transact(&self.queue, now, |groups, txn| groups.get(self.handle.group)?.read_below(txn))
    }

    /// What must commit before the last poll's deliveries leave for another node, so that the next leader can grant the
    /// [claim](crate::MemberClaim) to them. An ordering key passes on with an ack, which must then commit too.
    pub fn prerequisite_of(&self, deliveries: &[Delivery]) -> Lsn {
        let has_keys = deliveries.iter().any(|delivery| delivery.message.ordering_key().is_some());
        if has_keys { self.status.lsn } else { self.status.last_decision }
    }

    /// From the next poll on, the member is sent all that it has credit for, however slowly it settles.
    pub fn take_credit_as_prefetch(&mut self) {
        self.buffered.credit_is_prefetch = true;
    }

    /// The record that must commit for the last poll's acks, marks and deliveries to be durable.
    pub fn lsn(&self) -> Lsn {
        self.status.lsn
    }

    /// Appends the deliveries that there is `room` for. They are committed, and their leases start now.
    ///
    /// What is left of `room.messages` stands as the member's credit until the next call. When nothing has changed
    /// this takes no lock, so call it freely.
    pub fn poll(&mut self, now: Time, room: DeliveryCredit, deliveries: &mut Vec<Delivery>) {
        self.leave_reason.0 = now;
        if self.needs_poll(room) {
            let is_use = self.handle.settings.fetches && room.messages > 0;
            self.with_group_locked(now, is_use, |group, member, txn| group.collect(member, room, deliveries, txn));
        }
    }

    /// Whether a [`poll`](Self::poll) with this much room would have anything to do.
    fn needs_poll(&self, room: DeliveryCredit) -> bool {
        effective_window(room.messages) != self.status.window
            || self.has_settlements()
            || self.buffered.credit_is_prefetch
            || self.handle.notifier.is_set()
    }

    /// Applies the settlements and marks that would otherwise wait for the next poll.
    pub fn apply_settlements(&mut self, now: Time) {
        if self.has_settlements() {
            // With no room for bytes, the member's credit stays as it is.
            self.poll(now, DeliveryCredit { messages: usize::MAX, bytes: 0 }, &mut Vec::new());
        }
    }

    /// How many messages wait in its queue for the group `default`.
    pub fn messages_ready(&self, now: Time) -> u64 {
        self.engine.transact(&self.queue, now, |groups, txn| groups.describe(txn).messages)
    }

    fn has_settlements(&self) -> bool {
        !self.buffered.answers.is_empty() || !self.buffered.marks.is_empty() || !self.buffered.unseen.is_empty()
    }

    /// Whether the last poll found nothing more ready or loading. If not, and credit is left, the waker is woken later.
    pub fn is_exhausted(&self) -> bool {
        self.status.exhausted
    }

    /// Stops new deliveries, because the client is leaving. Those in flight can still be settled, so keep polling until
    /// [`is_finished`](Self::is_finished). Any that are not settled do not count as failed.
    pub fn cancel(&mut self, now: Time) {
        self.stop_deliveries(true, now);
    }

    /// As [`cancel`](Self::cancel), but the client has not said that it is leaving, so its deliveries can still fail.
    pub fn retire(&mut self, now: Time) {
        self.stop_deliveries(false, now);
    }

    fn stop_deliveries(&mut self, is_leaving: bool, now: Time) {
        self.with_group_locked(now, true, |group, member, txn| {
            if is_leaving {
                group.settler().begin_leaving(member, txn);
            }
            group.cancel(member);
            group.dispatch(txn);
        });
    }

    /// Whether the member is cancelled and has nothing in flight.
    pub fn is_finished(&self) -> bool {
        self.status.finished
    }

    /// Whether the queue has been deleted, which wakes the waker. The caller then tells the client and closes the
    /// consumer.
    pub fn is_deleted(&self) -> bool {
        self.queue.is_deleted()
    }

    /// How long the client may be silent before it is disconnected. This is None until the member lets a lease expire,
    /// which wakes the waker.
    pub fn consumer_timeout(&self) -> Option<Duration> {
        self.status.consumer_timeout
    }

    /// When `ack_timeout` ends the member, unless it settles its oldest delivery first.
    pub fn ack_deadline(&self) -> Option<Time> {
        self.status.ack_deadline
    }

    /// How the member stood at its last poll.
    pub fn report(&self) -> ConsumerReport {
        let MemberStatus { is_active, unsettled, .. } = self.status;
        let settings = &self.handle.settings;
        ConsumerReport {
            queue: self.queue.name.clone(),
            is_active,
            unsettled,
            acknowledges: settings.settling != SettleMode::OnSending,
            exclusive: settings.exclusive,
            prefetch: settings.requested_prefetch(),
            priority: settings.priority,
            ack_timeout: self.status.ack_timeout,
        }
    }

    /// Leaves the group, which takes back what the member holds. Dropping counts as being lost at the last poll.
    pub fn close(mut self, now: Time, leave_reason: LeaveReason) {
        self.leave_reason = (now, leave_reason);
    }

    /// Locks the queue, applies what is buffered, and runs `act`. `is_use` is set if the call keeps the queue from
    /// expiring, or may leave it without consumers.
    fn with_group_locked(
        &mut self,
        now: Time,
        is_use: bool,
        act: impl FnOnce(&mut Group, MemberNumber, &mut QueueTxn<'_>),
    ) {
        let MemberHandle { group, member, .. } = self.handle;
        let answers = self.buffered.answers.drain(..);
        self.status = self.engine.transact(&self.queue, now, |groups, txn| {
            let Some(group) = groups.get(group) else {
                return MemberStatus { exhausted: true, finished: true, ..MemberStatus::default() };
            };
            group.mark(mem::take(&mut self.buffered.marks), txn);
            mem::take(&mut self.buffered.excluded).into_iter().for_each(|offset| group.members[member].exclude(offset));
            if mem::take(&mut self.buffered.credit_is_prefetch) {
                group.members[member].settings.take_credit_as_prefetch();
            }
            group.answer(member, answers, txn);
            if !self.buffered.unseen.is_empty() {
                group.take_back_unseen(member, mem::take(&mut self.buffered.unseen), txn);
            }
            act(group, member, txn);
            self.lease_changes.append(&mut group.members[member].lease_changes);
            let status = group.status(member, txn);
            if is_use {
                note_use(groups, txn);
            }
            status
        });
    }
}

impl Drop for QueueConsumer {
    fn drop(&mut self) {
        // A panic may have left the queue half changed, and nothing more should be logged on top of that.
        if !thread::panicking() {
            let (now, leave_reason) = self.leave_reason;
            self.engine.transact(&self.queue, now, |groups, txn| {
                groups.leave(&self.handle, self.buffered.answers.drain(..), leave_reason, txn)
            });
        }
    }
}
