//! A consumer group: its members, and the objects that dispatch, settle and steal its messages.
//!
//! Each message that a classic group owes is in exactly one place: delayed, ready, behind its ordering key, postponed,
//! among the redeliveries or the unanswered, set aside as oversized, in a member's outbox, under a lease, or marked
//! dead.

mod byte_queue;
mod dispatcher;
mod fairness;
mod filter_matches;
mod in_flight;
mod key_counts;
mod keys;
mod keys_in_flight;
mod leaving;
mod limits;
pub(super) mod member;
mod members;
mod offer;
mod offset_queue;
mod pace;
mod postponed;
mod ready;
mod redeliveries;
pub(super) mod remote;
mod round_share;
pub(super) mod settings;
pub(super) mod settler;
mod stealer;
pub(super) mod stream;
mod turns;
mod unanswered;

use std::collections::BTreeSet;

use weir_model::{
    AckToken, Delivery, DeliveryCredit, EventKind, Filter, GroupNumber, JoinRequest, LeaveReason, Message, Mode,
    Offset, Outcome, Refusal, SettleMode, Time,
};

use self::dispatcher::Dispatcher;
use self::filter_matches::FilterMatches;
use self::keys_in_flight::KeysInFlight;
use self::members::{LeaseHolder, Members};
use self::remote::LeaseChange;
use self::settler::DeliverySettler;
use self::stealer::WorkStealer;
use self::stream::StreamPosition;
use super::unused::{Attendance, watch_the_disk};
use super::{Event, Member, MemberNumber, MemberStatus, MessageTotals, QueueTxn};
use crate::state::{GroupChange, GroupProgress, Ledger, QueueChange};
use crate::storage::{Lsn, OffsetSet};

/// The consumers that share a queue's messages. Each message goes to one of them.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) key: GroupNumber,
    pub(crate) members: Members,
    pub(super) dispatcher: Dispatcher,
    /// Set for a stream group, which has no leases, steals nothing and makes no dead letters.
    pub(super) stream: Option<StreamPosition>,
    /// Set for a stream group that has a filter, and is not private.
    pub(super) matches: Option<Box<FilterMatches>>,
    /// The queue's next offset when the group was created, or the broker started. For a stream group, its first.
    pub(super) known_from: Offset,
    stealer: WorkStealer,
    pub(super) attendance: Attendance,
    /// Messages that are marked dead, and whose move to the dead-letter queue has not begun.
    unsent_dead: BTreeSet<Offset>,
    pub(super) totals: MessageTotals,
    /// When a member last left, or the broker started. Zero for a new group that has had no member.
    pub(super) last_attended: Time,
}

impl Group {
    pub(crate) fn of(key: GroupNumber, progress: &GroupProgress, ledger: &Ledger) -> Self {
        let mut group = Self::new(key, (progress.mode == Mode::Stream).then(|| progress.id.filter.clone()), false);
        group.unsent_dead.extend(progress.dead.keys());
        let first_to_read = ledger.held.first().filter(|_| progress.mode == Mode::Stream);
        (group.dispatcher.paused, group.known_from) = (progress.paused, first_to_read.unwrap_or(ledger.next_offset));
        let has_matches = progress.mode == Mode::Stream && progress.id.filter.pattern().is_some();
        group.matches = has_matches.then(|| FilterMatches::new(ledger.next_offset).into());
        group
    }

    pub(crate) fn new(key: GroupNumber, stream_filter: Option<Filter>, private: bool) -> Self {
        let stream = stream_filter.is_some().then(|| StreamPosition::new(key, private));
        Self { key, stream, dispatcher: Dispatcher::new(key, stream_filter), ..Self::default() }
    }

    pub(crate) fn settler(&mut self) -> DeliverySettler<'_> {
        let Self { key, members, dispatcher, stealer, unsent_dead, totals, .. } = self;
        DeliverySettler { key: *key, members, dispatcher, stolen: &mut stealer.stolen, unsent_dead, totals }
    }

    pub(super) fn is_private(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.private)
    }

    /// A stream group is done with everything before this offset, which may not be committed yet.
    pub(crate) fn position(&self, txn: &QueueTxn<'_>) -> Offset {
        let acked = self.stream.as_ref().and_then(|it| it.acknowledged_below(&self.members, &self.dispatcher, txn));
        acked.unwrap_or(txn.progress(self.key).committed)
    }

    /// The messages that a stream group has yet to finish.
    pub(super) fn unread(&self, txn: &QueueTxn<'_>) -> OffsetSet {
        let unread = txn.contents.ledger.open_from(self.position(txn));
        self.matches.as_ref().map(|matches| matches.narrow(&unread)).unwrap_or(unread)
    }

    /// Brings what is known of a stream group's filter up to its position.
    pub(super) fn follow_position(&mut self, txn: &QueueTxn<'_>) {
        if let Some(mut matches) = self.matches.take() {
            matches.follow(self.position(txn), &txn.contents.ledger.held);
            self.matches = Some(matches);
        }
    }

    /// The messages that a seek would skip, and those that it would go back to.
    pub(super) fn passed_by_seek(&self, to: Offset, txn: &QueueTxn<'_>) -> (OffsetSet, OffsetSet) {
        let (progress, mut repeated) = (txn.progress(self.key), txn.contents.ledger.open_from(to));
        if self.stream.is_some() {
            return (self.unread(txn).within(Offset(0)..to), repeated.within(to..self.position(txn)));
        }
        let mut skipped = progress.owed.within(Offset(0)..to);
        progress.dead.keys().for_each(|&offset| _ = skipped.remove(offset));
        repeated.subtract(&progress.owed);
        (skipped, repeated)
    }

    /// Fills the members' outboxes. Call it after anything that may have freed a member or a message.
    pub(crate) fn dispatch(&mut self, txn: &mut QueueTxn<'_>) {
        self.settler().send_dead_letters(txn);
        let Self { members, dispatcher, stream, .. } = self;
        members.finish_handover();
        let refilled = dispatcher.refill(txn);
        let positioned = stream.as_mut().map_or(Ok(()), |stream| stream.prepare_to_read(members, dispatcher, txn));
        let loading = positioned.and_then(|()| dispatcher.offer(members, txn)).and(refilled).is_err();
        // A member that is draining its link waits to hear that nothing more is coming.
        if dispatcher.loading && !loading {
            members.values().filter(|member| member.room() > 0).for_each(|member| member.notify(txn));
        }
        dispatcher.loading = loading;
        let stolen = self.stealer.steal_from_hung(members, dispatcher, txn);
        self.count_stolen(stolen, txn);
    }

    fn count_stolen(&mut self, stolen: u64, txn: &QueueTxn<'_>) {
        if stolen > 0 {
            self.totals.stolen += stolen;
            txn.services.counters.stolen.increment(stolen);
        }
    }

    /// Applies the outcomes that came over a member's own connection. A stream has no retries, so there each is an ack.
    pub(crate) fn answer(
        &mut self,
        key: MemberNumber,
        answers: impl ExactSizeIterator<Item = (AckToken, Outcome)>,
        txn: &mut QueueTxn<'_>,
    ) {
        let member = &mut self.members[key];
        member.unanswered = member.unanswered.saturating_sub(answers.len());
        if self.stream.is_some() {
            self.totals.acknowledged += if member.settings.watches { 0 } else { answers.len() as u64 };
            let now = txn.now;
            let read =
                answers.filter_map(|(token, _)| member.in_flight.remove(token.receipt, now).map(|_| token.offset));
            let read = Vec::from_iter(read);
            self.note_acknowledged(read, txn);
        } else {
            let (mut settler, mut acks) = (self.settler(), Vec::with_capacity(answers.len()));
            for (AckToken { offset, receipt }, outcome) in answers {
                settler.members.note_activity(LeaseHolder { member: key, receipt }, txn);
                if !settler.members[key].take_deferred(receipt) {
                    settler.settle(offset, Some(receipt), (outcome, None), &mut acks, txn);
                }
            }
            if settler.members[key].settings.settling == SettleMode::ByProtocol {
                settler.record_workers_acks(acks, txn);
            } else {
                settler.record_acks(acks, txn);
            }
        }
        self.members.enqueue(key);
    }

    /// A private cursor is no group to an operator, so it has no part in a story.
    fn note_acknowledged(&self, offsets: impl IntoIterator<Item = Offset>, txn: &mut QueueTxn<'_>) {
        if !self.is_private() {
            txn.note(Event::in_group(EventKind::Acknowledged, self.key), offsets);
        }
    }

    /// Lets go of messages that the queue is about to drop. A stream group checks each message as it offers it.
    pub(super) fn forget(&mut self, dropped: &OffsetSet, txn: &mut QueueTxn<'_>) {
        self.unsent_dead.retain(|&offset| !dropped.contains(offset));
        self.stealer.stolen.retain(|&offset| !dropped.contains(offset));
        if self.stream.is_none()
            && let offered = self.dispatcher.forget(dropped, txn)
            && !offered.is_empty()
        {
            let leased: Vec<_> =
                self.members.leases.keys().copied().filter(|&offset| offered.contains(offset)).collect();
            leased.into_iter().for_each(|offset| _ = self.members.end_lease(offset, txn));
            self.members.unassign(|offset| offered.contains(offset));
        }
    }

    /// An exclusive consumer is its group's only one.
    pub(super) fn admit(&self, subscription: &JoinRequest<'_>, txn: &QueueTxn<'_>) -> Result<(), Refusal> {
        let mut consumers = self.members.values().filter(|member| member.is_consuming());
        if !subscription.fetches && consumers.any(|member| subscription.exclusive || member.settings.exclusive) {
            return Err(Refusal::InExclusiveUse(txn.queue.name.as_str().into()));
        }
        Ok(())
    }

    pub(crate) fn join(&mut self, mut member: Member, txn: &mut QueueTxn<'_>) -> MemberNumber {
        if !self.is_private() && txn.progress(self.key).idle_since.is_some() {
            txn.change_group(self.key, GroupChange::Idle(None));
        }
        if self.members.is_empty() {
            self.attendance.begin(txn.now);
        }
        member.untried = self.dispatcher.oversized.clone();
        if member.settings.watches {
            self.dispatcher.note_watcher();
        }
        let key = self.members.add(member);
        self.members.activate_one();
        key
    }

    /// The queue's settings have changed. A tick must follow.
    pub(crate) fn follow_settings(&mut self, txn: &mut QueueTxn<'_>) {
        for key in self.members.keys() {
            let member = &mut self.members[key];
            let was_single_active = member.settings.single_active;
            member.settings.follow_settings(txn);
            member.standby = member.settings.single_active && (member.standby || !was_single_active);
        }
        self.members.activate_one();
        self.dispatcher.recheck_key_limits();
        for key in self.members.keys() {
            self.dispatcher.fit_outbox(&mut self.members, key);
            self.members[key].notify(txn);
        }
        if let Some(due) = self.stream.as_mut().and_then(|stream| stream.next_commit.as_mut()) {
            *due = (*due).min(txn.now + txn.effective.all.auto_commit_interval);
        }
    }

    pub(crate) fn cancel(&mut self, key: MemberNumber) {
        self.members[key].cancelled = true;
        self.members.activate_one();
        self.dispatcher.fit_outbox(&mut self.members, key);
    }

    pub(crate) fn leave(&mut self, key: MemberNumber, leave_reason: LeaveReason, txn: &mut QueueTxn<'_>) {
        self.cancel(key);
        if let Some(stream) = &mut self.stream {
            stream.rewind_for(&mut self.members, &mut self.dispatcher, key, txn);
        } else {
            self.settler().take_back(key, leave_reason, txn);
        }
        let stops_with_broker = self.members[key].stops_with_broker(leave_reason);
        self.members.remove(key);
        // The time for which the broker is down does not count against a group that was in use.
        if !stops_with_broker {
            self.start_idling(txn);
        }
    }

    fn start_idling(&mut self, txn: &mut QueueTxn<'_>) {
        let Some(progress) = txn.contents.ledger.groups.get(&self.key) else { return };
        if self.members.is_empty() && !progress.named && progress.idle_since.is_none() {
            txn.change_group(self.key, GroupChange::Idle(Some(txn.now)));
            self.attendance.end(txn.now);
            watch_the_disk(txn);
        }
        txn.tick_by(self.expiry(txn));
    }

    /// When the group is to be deleted, if nobody named it and it has no members.
    pub(super) fn expiry(&self, txn: &QueueTxn<'_>) -> Option<Time> {
        let progress = txn.contents.ledger.groups.get(&self.key)?;
        // A message that is marked dead must reach the dead-letter queue first.
        let may_expire = !progress.named && progress.dead.is_empty();
        progress.idle_since.filter(|_| may_expire).map(|since| since + txn.effective.all.group_expiry)
    }

    /// Acts on all that has come due, and asks for the next tick.
    pub(super) fn tick(&mut self, txn: &mut QueueTxn<'_>) {
        for key in self.members.keys() {
            self.settler().expire_leases(key, txn);
            let member = &mut self.members[key];
            if member.is_stalled(txn.now) {
                member.set_window(0);
                member.notify(txn);
                self.dispatcher.fit_outbox(&mut self.members, key);
            }
        }
        self.dispatcher.tick(txn);
        self.dispatch(txn);
        let stolen = self.stealer.steal_from_stalled(&mut self.members, &mut self.dispatcher, txn);
        self.count_stolen(stolen, txn);
        if let Some(stream) = &mut self.stream {
            stream.commit_if_due(&self.members, &self.dispatcher, txn);
        }
        self.follow_position(txn);
        self.start_idling(txn);
        let next_commit = self.stream.as_ref().and_then(|stream| stream.next_commit);
        txn.tick_by(Time::sooner(next_commit, self.dispatcher.next_postponed()));
        for member in self.members.values() {
            txn.tick_by(Time::sooner(member.deadline(), stealer::next_check(member, txn)));
        }
    }

    pub(crate) fn mark(&self, offsets: Vec<Offset>, txn: &mut QueueTxn<'_>) {
        if !offsets.is_empty() && self.stream.is_none() {
            txn.change_group(self.key, GroupChange::Mark(offsets));
        }
    }

    /// Hands a member's connection as many deliveries from its outbox as it has room for.
    pub(crate) fn collect(
        &mut self,
        key: MemberNumber,
        room: DeliveryCredit,
        into: &mut Vec<Delivery>,
        txn: &mut QueueTxn<'_>,
    ) {
        let (committed, first) = (txn.services.log.committed(), into.len());
        if room.bytes > 0 || room.messages == 0 {
            self.members[key].set_window(room.messages);
        }
        self.members[key].note_idleness(txn.now);
        self.dispatcher.fit_outbox(&mut self.members, key);
        self.dispatch(txn);
        // What is taken back is checked again, and an expired message is then left for the timer to drop.
        while self.members[key].may_have_expired_delivery(txn.now) {
            self.dispatcher.empty_outbox(&mut self.members, key);
            self.dispatch(txn);
        }

        let (member, mut bytes) = (&mut self.members[key], 0);
        while bytes < room.bytes
            && let Some(delivery) = member.collect(committed, txn.now)
        {
            bytes += delivery.message.size();
            into.push(delivery);
        }
        let collected = &into[first..];
        if !collected.is_empty() {
            member.set_window(room.messages - collected.len());
            self.hand_over(key, collected, txn);
            self.members.enqueue(key);
            self.dispatch(txn);
        }
        self.members[key].finish_poll(room.bytes > 0, txn);
    }

    fn hand_over(&mut self, key: MemberNumber, deliveries: &[Delivery], txn: &mut QueueTxn<'_>) {
        if !self.dispatcher.has_watcher {
            txn.services.counters.delivered.increment(deliveries.len() as u64);
            self.totals.delivered += deliveries.len() as u64;
            self.totals.redelivered += deliveries.iter().filter(|delivery| delivery.count > 1).count() as u64;
        }
        if !self.is_private() {
            let delivered = Event::in_group(EventKind::Delivered, self.key).by(&self.members[key].client);
            txn.note(delivered, deliveries.iter().map(Delivery::offset));
        }
        if self.stream.is_some() {
            return self.hand_over_to_reader(key, deliveries, txn);
        }
        let member = &mut self.members[key];
        if member.settings.settles_on_collection() {
            deliveries.iter().for_each(|delivery| self.members.keys_in_flight.remove(delivery.offset()));
            return self.settler().record_acks(deliveries.iter().map(Delivery::offset).collect(), txn);
        }
        member.unanswered += deliveries.len();
        deliveries.iter().for_each(|delivery| self.members.start_lease(key, delivery.ack_token, txn.now));
        let member = &self.members[key];
        txn.tick_by(Time::sooner(member.deadline(), stealer::next_check(member, txn)));
        let counted = deliveries.iter().filter(|delivery| !delivery.stolen).map(Delivery::offset).collect();
        txn.change_group(self.key, GroupChange::Deliver(counted));
    }

    fn hand_over_to_reader(&mut self, key: MemberNumber, deliveries: &[Delivery], txn: &mut QueueTxn<'_>) {
        let member = &mut self.members[key];
        if member.settings.settles_on_collection() {
            self.totals.acknowledged += if member.settings.watches { 0 } else { deliveries.len() as u64 };
            self.note_acknowledged(deliveries.iter().map(Delivery::offset), txn);
        } else {
            member.unanswered += deliveries.len();
            deliveries.iter().for_each(|delivery| member.in_flight.push(delivery.ack_token, txn.now));
        }
        let reached = deliveries.iter().map(|delivery| delivery.offset().next()).max().unwrap_or_default();
        if !self.is_private() && reached > txn.progress(self.key).delivered_below {
            txn.change_group(self.key, GroupChange::AdvanceCursor(reached));
        }
    }

    pub(crate) fn status(&self, key: MemberNumber, txn: &QueueTxn<'_>) -> MemberStatus {
        let member = &self.members[key];
        let awaits_disk = self.dispatcher.loading && member.room() > 0;
        MemberStatus {
            window: member.window(),
            exhausted: !(member.has_outbox() || awaits_disk),
            finished: member.cancelled && member.holds_nothing(),
            consumer_timeout: member.overdue_since.and(member.settings.consumer_timeout),
            is_active: !member.standby,
            unsettled: member.in_flight.len(),
            ack_timeout: member.settings.ack_timeout,
            ack_deadline: member.settings.ack_timeout.and_then(|limit| Some(member.in_flight.oldest_sent()? + limit)),
            lsn: txn.contents.applied,
            last_decision: txn.runtime.last_decision,
        }
    }

    /// Whether a `rate_limit` or a `max_in_flight` keeps a message waiting.
    pub(super) fn is_limited(&self, message: &Message, txn: &QueueTxn<'_>) -> bool {
        let key = self.dispatcher.classic_key().and(message.tags().fairness_key);
        self.dispatcher.limiter.holds_back(key, &self.members, txn)
    }

    pub(crate) fn pause(&mut self, paused: bool, txn: &mut QueueTxn<'_>) -> Lsn {
        txn.change_group(self.key, GroupChange::Pause(paused));
        self.dispatcher.paused = paused;
        for key in self.members.keys() {
            self.dispatcher.empty_outbox(&mut self.members, key);
            // A member that is draining its link was waiting for that outbox.
            self.members[key].notify(txn);
        }
        self.dispatch(txn);
        txn.contents.applied
    }

    /// Takes back every delivery in flight, as a restart would, and continues from `to`. See [`GroupChange::Seek`] for
    /// `settles`.
    pub(crate) fn seek(&mut self, to: Offset, settles: bool, txn: &mut QueueTxn<'_>) -> Lsn {
        let (skipped, repeated) = self.passed_by_seek(to, txn);
        txn.note_set(
            Event::in_group(EventKind::Skipped, self.key).because(if settles { "seek" } else { "start" }),
            &skipped,
        );
        txn.note_set(Event::in_group(EventKind::Rewound, self.key), &repeated);
        let change = if self.stream.is_some() { GroupChange::Commit(to) } else { GroupChange::Seek { to, settles } };
        txn.change_and_count(QueueChange::Group { group: self.key, change }, "seek");
        let fresh = Self::of(self.key, txn.progress(self.key), &txn.contents.ledger);
        (self.dispatcher, self.stream, self.stealer) = (fresh.dispatcher, fresh.stream, fresh.stealer);
        self.dispatcher.cursor = to;
        self.members.leases.clear();
        self.members.keys_in_flight = KeysInFlight::default();
        self.members.set_draining(None);
        for member in self.members.iter_mut() {
            let taken_back = std::mem::take(&mut member.in_flight);
            taken_back.tokens().for_each(|it| member.report_lease(LeaseChange::Ended(it.receipt), txn));
            member.untried = OffsetSet::default();
            member.notify(txn);
        }
        self.members.unassign(|_| true);
        self.dispatch(txn);
        txn.contents.applied
    }
}
