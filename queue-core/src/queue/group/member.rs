//! One consumer in a group, as the queue sees it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use weir_model::{
    AckToken, Delivery, DeliveryOrigin, DeliveryReceipt, JoinRequest, Offset, SettleMode, SizeCheck, Time,
};

use super::in_flight::InFlight;
use super::leaving::Departure;
use super::pace::Pace;
use super::remote::LeaseChange;
use super::settings::MemberSettings;
use crate::queue::QueueTxn;
use crate::state::FailureKind;
use crate::storage::{Lsn, OffsetSet};

/// An outbox holds a connection's next write. It is kept small, since its messages take memory and no other member can
/// have them.
const OUTBOX_MESSAGES: usize = 512;
const OUTBOX_BYTES: usize = 512 << 10;
/// Beyond this many, a member may again be offered the oldest message that it excluded.
const MAX_EXCLUDED: u64 = 65_536;
/// A late command is looked up among these under the queue's lock, so they are few.
const MAX_TAKEN_BACK: usize = 256;
/// A member that does not collect its outbox in this time has a full socket, and others get the messages.
const COLLECT_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MemberNumber(pub(crate) u64);

/// What a retry is kept apart from, in case it is what brings its members down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Isolation {
    None,
    FromSuspects,
    Alone,
}

/// Tells a [`QueueConsumer`](crate::QueueConsumer), without the queue's lock, that it has a reason to poll.
pub(crate) struct PollSignal {
    is_set: AtomicBool,
    waker: Waker,
}

impl PollSignal {
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    fn set(&self, is_set: bool) {
        self.is_set.store(is_set, Ordering::Release);
    }
}

/// One consumer in a group, with its outbox and its unsettled deliveries.
pub(crate) struct Member {
    pub origin: Arc<DeliveryOrigin>,
    pub client: Box<str>,
    pub settings: MemberSettings,
    pub in_flight: InFlight,
    /// Deliveries that the client has not settled, including those whose leases have ended.
    pub unanswered: usize,
    /// Those of them that it has deferred by command. Settling one only frees its prefetch slot.
    deferred: BTreeSet<DeliveryReceipt>,
    pub pace: Pace,
    pub cancelled: bool,
    pub(super) departure: Departure,
    /// The member waits for the single active consumer to leave.
    pub standby: bool,
    /// Set if it joined under an earlier leader. Such members come back in any order.
    pub(super) first_joined_at: Option<Time>,
    /// The member has settled something, or the log has already warned that it does not.
    pub knows_how_to_settle: bool,
    /// It has settled or extended a delivery.
    pub has_answered: bool,
    /// When it first let a lease expire, if it has answered nothing since.
    pub overdue_since: Option<Time>,
    /// Its deliveries up to this one were held together through a silence in which a lease expired.
    pub suspect_through: DeliveryReceipt,
    /// The last suspect that it was assigned, and may still hold.
    pub suspect: Option<AckToken>,
    /// Whether the last delivery that it was assigned must run alone.
    is_reserved: bool,
    /// It is given nothing new, so that it becomes free for a suspect's last attempt.
    pub is_draining: bool,
    /// Its last steal was from a member that may only have been busy.
    pub has_risked_a_duplicate: bool,
    /// Its latest deliveries whose leases ended without it. A command about one shows that the member is alive.
    taken_back: VecDeque<AckToken>,
    /// The group's oversized messages that may fit this member.
    pub untried: OffsetSet,
    pub fits: Option<SizeCheck>,
    /// What the member has asked not to be offered again.
    pub excluded: OffsetSet,
    /// What the node of a remote member has yet to be told.
    pub lease_changes: Vec<LeaseChange>,
    /// Whether it is in the group's rotation.
    pub queued: bool,
    pub notifier: Arc<PollSignal>,
    /// Deliveries that are the member's once its connection collects them. They have no lease yet.
    outbox: VecDeque<(Delivery, Lsn)>,
    outbox_bytes: usize,
    collect_by: Time,
    /// No delivery in the outbox expires before this.
    outbox_expiry: Option<Time>,
    /// How many deliveries the connection last said it could take, those in the outbox included.
    window: usize,
}

/// A member holds no more than an outbox, so larger windows need not be told apart.
pub(crate) fn effective_window(window: usize) -> usize {
    window.min(OUTBOX_MESSAGES)
}

impl Member {
    pub(crate) fn new(subscription: JoinRequest<'_>, origin: DeliveryOrigin, settings: MemberSettings) -> Self {
        let mut pace = Pace::new();
        if settings.may_only_read {
            pace.set_allowance(settings.prefetch);
        }
        Self {
            origin: origin.into(),
            client: subscription.client.into(),
            settings,
            in_flight: InFlight::default(),
            unanswered: 0,
            deferred: BTreeSet::new(),
            pace,
            cancelled: false,
            departure: Departure::default(),
            standby: settings.single_active,
            first_joined_at: None,
            knows_how_to_settle: false,
            has_answered: false,
            overdue_since: None,
            suspect_through: DeliveryReceipt::default(),
            suspect: None,
            is_reserved: false,
            is_draining: false,
            has_risked_a_duplicate: false,
            taken_back: VecDeque::new(),
            untried: OffsetSet::default(),
            fits: subscription.fits,
            excluded: OffsetSet::default(),
            lease_changes: Vec::new(),
            queued: false,
            notifier: Arc::new(PollSignal { is_set: true.into(), waker: subscription.waker.clone() }),
            outbox: VecDeque::new(),
            outbox_bytes: 0,
            collect_by: Time::default(),
            outbox_expiry: None,
            window: 0,
        }
    }

    /// The prefetch slots in use. An AMQP client counts a delivery until it settles it, so the broker does too.
    pub(crate) fn slots_used(&self) -> usize {
        if self.settings.settling == SettleMode::ByProtocol { self.unanswered } else { self.in_flight.len() }
    }

    /// How many more deliveries its outbox may be given.
    pub(crate) fn room(&self) -> usize {
        let is_closed = self.outbox_bytes >= OUTBOX_BYTES || self.is_draining || self.runs_one_alone();
        if is_closed { 0 } else { self.capacity().saturating_sub(self.outbox.len()) }
    }

    fn capacity(&self) -> usize {
        let mut free_slots = self.settings.prefetch.saturating_sub(self.slots_used());
        if self.settings.paced {
            free_slots = free_slots.min(self.pace.allowance().saturating_sub(self.in_flight.len()));
        }
        if self.cancelled || self.standby { 0 } else { self.window.min(free_slots) }
    }

    pub(crate) fn exclude(&mut self, offset: Offset) {
        if let Some(oldest) = self.excluded.first().filter(|_| self.excluded.len() >= MAX_EXCLUDED) {
            self.excluded.remove(oldest);
        }
        self.excluded.insert(offset);
    }

    /// Other members answer over their own connections, which says who they are.
    pub(super) fn note_taken_back(&mut self, ack_token: AckToken) {
        if self.settings.settling == SettleMode::ByCommand {
            if self.taken_back.len() == MAX_TAKEN_BACK {
                self.taken_back.pop_front();
            }
            self.taken_back.push_back(ack_token);
        }
    }

    /// The receipt of the delivery that a late command is about, if that was this member's.
    pub(super) fn claim_late(&mut self, offset: Offset, receipt: Option<DeliveryReceipt>) -> Option<DeliveryReceipt> {
        let is_meant = |it: &AckToken| it.offset == offset && receipt.is_none_or(|receipt| receipt == it.receipt);
        Some(self.taken_back.remove(self.taken_back.iter().position(is_meant)?)?.receipt)
    }

    pub(super) fn note_deferred(&mut self, receipt: DeliveryReceipt) {
        if self.settings.settling == SettleMode::ByProtocol {
            self.deferred.insert(receipt);
        }
    }

    /// Whether the delivery that it is settling has been deferred.
    pub(super) fn take_deferred(&mut self, receipt: DeliveryReceipt) -> bool {
        self.deferred.remove(&receipt)
    }

    pub(crate) fn is_consuming(&self) -> bool {
        !self.cancelled && self.settings.is_consumer()
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.slots_used() == 0 && !self.has_outbox()
    }

    /// Whether it has no lease, and none is about to start.
    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && !self.has_outbox()
    }

    pub(super) fn runs_one_alone(&self) -> bool {
        self.is_reserved && !self.is_idle()
    }

    fn holds_a_suspect(&self) -> bool {
        self.suspect.is_some_and(|AckToken { receipt, .. }| {
            self.in_flight.contains(receipt)
                || self.outbox.binary_search_by_key(&receipt, |(delivery, _)| delivery.ack_token.receipt).is_ok()
        })
    }

    /// Whether it is being served, and nothing suggests that it is hung.
    pub(super) fn is_responsive(&self) -> bool {
        self.is_consuming() && !self.standby && self.overdue_since.is_none()
    }

    /// Whether it seems to read its messages without ever settling them. Waiting for its answers would stop the group.
    pub(super) fn only_reads(&self) -> bool {
        self.overdue_since.is_some() && (self.settings.may_only_read || !self.has_answered)
    }

    /// What it must keep a message apart from, given how that failed last and how often it has.
    ///
    /// One lost worker fails all that it held, and isolating those would slow the whole pool. So a message is isolated
    /// only when that happens to it again, or a dead letter is at stake.
    pub(super) fn isolation(&self, kind: FailureKind, failures: u32) -> Isolation {
        if kind != FailureKind::Suspect || !self.settings.isolates || self.only_reads() {
            Isolation::None
        } else if self.settings.failure_limit.is_some_and(|limit| failures.saturating_add(1) >= limit) {
            Isolation::Alone
        } else if failures > 1 {
            Isolation::FromSuspects
        } else {
            Isolation::None
        }
    }

    pub(super) fn can_give(&self, isolation: Isolation) -> bool {
        match isolation {
            Isolation::None => true,
            Isolation::FromSuspects => !self.holds_a_suspect(),
            Isolation::Alone => self.is_idle(),
        }
    }

    /// Call it for the delivery that has just been assigned.
    pub(super) fn isolate(&mut self, ack_token: AckToken, isolation: Isolation) {
        if isolation != Isolation::None {
            (self.suspect, self.is_reserved) = (Some(ack_token), isolation == Isolation::Alone);
        }
    }

    /// Call it before the member is given anything, so that its pace takes account of a time without work.
    pub(super) fn note_idleness(&mut self, now: Time) {
        if self.in_flight.is_empty() && self.overdue_since.is_none() && !self.settings.may_only_read {
            self.pace.note_idle(now);
        }
    }

    pub(super) fn has_outbox(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub(crate) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn set_window(&mut self, window: usize) {
        self.window = effective_window(window);
    }

    pub(super) fn assign(&mut self, delivery: Delivery, visible_at: Lsn, expiry: Option<Time>, txn: &mut QueueTxn<'_>) {
        if !self.has_outbox() {
            self.note_idleness(txn.now);
            self.collect_by = txn.now + COLLECT_WITHIN;
            txn.tick_by(self.collect_by);
            self.notify_at(visible_at, txn);
            self.outbox_expiry = None;
        }
        self.is_reserved = false;
        self.outbox_expiry = Time::sooner(self.outbox_expiry, expiry);
        self.outbox_bytes += delivery.message.size();
        self.outbox.push_back((delivery, visible_at));
    }

    /// The next delivery in the outbox, if it is committed.
    pub(crate) fn collect(&mut self, committed: Lsn, now: Time) -> Option<Delivery> {
        let (delivery, _) = self.outbox.pop_front_if(|(_, visible_at)| *visible_at <= committed)?;
        self.outbox_bytes -= delivery.message.size();
        self.collect_by = now + COLLECT_WITHIN;
        Some(delivery)
    }

    /// Takes back the last delivery in the outbox, if the member no longer has room for it.
    pub(crate) fn take_surplus(&mut self) -> Option<Delivery> {
        let is_over = self.outbox.len() > self.capacity();
        let (delivery, _) = self.outbox.pop_back_if(|_| is_over)?;
        self.outbox_bytes -= delivery.message.size();
        Some(delivery)
    }

    /// The messages that are in flight or in the outbox.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = Offset> {
        self.in_flight.offsets().chain(self.outbox.iter().map(|(delivery, _)| delivery.offset()))
    }

    pub(super) fn outstanding_count(&self) -> usize {
        self.in_flight.len() + self.outbox.len()
    }

    pub(super) fn unassign(&mut self, mut is_unwanted: impl FnMut(Offset) -> bool) {
        self.outbox.retain(|(delivery, _)| !is_unwanted(delivery.offset()));
        self.outbox_bytes = self.outbox.iter().map(|(delivery, _)| delivery.message.size()).sum();
    }

    /// Whether a delivery may have expired in the outbox. One that has found its member in time can still wait for its
    /// fsync, or a time to live of 0 would let nothing through.
    pub(super) fn may_have_expired_delivery(&self, now: Time) -> bool {
        self.has_outbox() && self.outbox_expiry.is_some_and(|expiry| expiry + COLLECT_WITHIN < now)
    }

    pub(super) fn is_stalled(&self, now: Time) -> bool {
        self.has_outbox() && self.collect_by <= now
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        Time::sooner(self.has_outbox().then_some(self.collect_by), self.in_flight.expiry(self.settings.lease))
    }

    /// Wakes the member's connection, so that it polls.
    pub(crate) fn notify(&self, txn: &mut QueueTxn<'_>) {
        self.notify_at(Lsn::default(), txn);
    }

    fn notify_at(&self, lsn: Lsn, txn: &mut QueueTxn<'_>) {
        self.notifier.set(true);
        txn.wake(lsn, &self.notifier.waker);
    }

    /// Ends a poll. If deliveries are left and the connection has room, it is woken when they commit. If it has no
    /// room, the notifier stays set for its next poll.
    pub(crate) fn finish_poll(&self, has_room: bool, txn: &mut QueueTxn<'_>) {
        match self.outbox.front() {
            Some(&(_, visible_at)) if has_room => self.notify_at(visible_at, txn),
            next => self.notifier.set(next.is_some()),
        }
    }
}

/// The member's state when its consumer last held the lock.
#[derive(Clone, Copy, Default)]
pub(crate) struct MemberStatus {
    pub window: usize,
    pub exhausted: bool,
    pub finished: bool,
    /// How long its connection may be silent, if it has let a lease expire.
    pub consumer_timeout: Option<Duration>,
    pub is_active: bool,
    pub unsettled: usize,
    pub ack_timeout: Option<Duration>,
    /// When its oldest delivery reaches the `ack_timeout`.
    pub ack_deadline: Option<Time>,
    pub lsn: Lsn,
    /// The queue's last record, other than a publish, that a delivery may follow from.
    pub last_decision: Lsn,
}
