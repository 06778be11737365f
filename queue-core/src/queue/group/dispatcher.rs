//! Decides which message a group offers next, and puts it in a member's outbox.

use std::time::Duration;

use weir_model::{EventKind, Filter, GroupNumber, Offset, Time};

use super::keys::OrderingKeys;
use super::limits::{DeliveryLimiter, KeyAvailability};
use super::members::Members;
use super::offer::UnassignedDelivery;
use super::postponed::{Postponed, Postponement};
use super::ready::ReadySet;
use super::redeliveries::{Redeliveries, Redelivery};
use super::unanswered::Unanswered;
use crate::queue::expiry::deliver_by;
use crate::queue::retention::{EXPIRY_GRAIN, outlived_max_age};
use crate::queue::txn::NotLoaded;
use crate::queue::{Event, MemberNumber, QueueTxn};
use crate::state::{DeliveryAttempts, FailureKind, GroupChange, Ledger};
use crate::storage::OffsetSet;

/// A key that has too many postponed messages is looked at again after this long.
const POSTPONED_RECHECK: Duration = Duration::from_millis(100);

/// The messages that a group has yet to deliver, and the order in which it offers them.
#[derive(Default)]
pub(crate) struct Dispatcher {
    key: GroupNumber,
    /// Set for a stream group, which reads from `cursor` and keeps no ready set.
    pub stream_filter: Option<Filter>,
    /// A stream group has yet to offer the messages from here on.
    pub cursor: Offset,
    /// A stream group passes over these, which its members had from an earlier leader.
    pub already_read: OffsetSet,
    /// A stream group's filter matches no message from here on, so it need not look at them.
    unmatched_from: Option<Offset>,
    ready: ReadySet,
    pub keys: OrderingKeys,
    pub(super) limiter: DeliveryLimiter,
    postponed: Postponed,
    /// How far the system clock had been set forward at the last tick.
    clock_stepped_forward: Duration,
    pub retries: Redeliveries,
    pub(super) unanswered: Unanswered,
    /// Messages that were too large for every member that had room.
    pub oversized: OffsetSet,
    pub paused: bool,
    /// Whether dispatch waits for a read from disk.
    pub loading: bool,
    /// Whether the group is the private cursor of a member that only watches, and so sees redriven messages too.
    pub has_watcher: bool,
}

impl Dispatcher {
    pub(crate) fn new(key: GroupNumber, stream_filter: Option<Filter>) -> Self {
        Self { key, stream_filter, limiter: DeliveryLimiter::new(key), ..Self::default() }
    }

    pub(super) fn note_watcher(&mut self) {
        (self.has_watcher, self.limiter.is_exempt) = (true, true);
    }

    /// Adds to the ready set what has been stored or filtered since the last call.
    pub(super) fn refill(&mut self, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        let filtered = self.filter_backlog(txn);
        if self.stream_filter.is_none() {
            self.ready.catch_up(txn.progress(self.key), &txn.contents.ledger);
        }
        filtered
    }

    /// The group's key, unless it is a stream group.
    pub(super) fn classic_key(&self) -> Option<GroupNumber> {
        self.stream_filter.is_none().then_some(self.key)
    }

    pub(crate) fn offer(&mut self, members: &mut Members, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        self.wake_keys(members, txn);
        if self.paused || members.is_empty() {
            return Ok(());
        }
        // While the keys of a backlog are being read, the next turn may belong to one that has not been found yet.
        let sorted = self.ready.sort(txn);
        if sorted.is_err() && self.ready.keyed.as_ref().is_some_and(|keyed| keyed.is_behind(txn)) {
            return sorted;
        }
        let offered = self.offer_while_room(members, txn);
        if let Some(keyed) = &self.ready.keyed {
            txn.tick_by(keyed.next_wake());
        }
        offered.and(sorted)
    }

    /// Gives turns again to the fairness keys that were at a limit and may have room now.
    fn wake_keys(&mut self, members: &mut Members, txn: &QueueTxn<'_>) {
        let freed = members.keys_in_flight.take_freed();
        let Some(keyed) = &mut self.ready.keyed else { return freed.for_each(drop) };
        freed.filter(|_| txn.effective.all.per_key.max_in_flight.is_some()).for_each(|key| keyed.wake(key));
        keyed.wake_rested(txn.now);
    }

    /// The queue's limits may have changed.
    pub(super) fn recheck_key_limits(&mut self) {
        self.ready.keyed.iter_mut().for_each(|keyed| keyed.wake_all());
    }

    fn offer_while_room(&mut self, members: &mut Members, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        members.prefers_idle = txn.effective.all.has_delivery_limits();
        self.limiter.count_places(members, txn);
        if !self.unanswered.is_empty() {
            self.offer_unanswered(members, txn)?;
        }
        self.offer_oversized(members, txn)?;
        while members.any_has_room()
            && let Some((offset, retry)) = self.next_ready(members, txn)?
            && self.limiter.has_room(txn)
        {
            let is_due = self.is_due(offset, retry, txn)?;
            match (self.retries.remove(offset), &self.stream_filter) {
                (true, _) => {}
                (false, Some(_)) => self.cursor = offset.next(),
                (false, None) => self.ready.take_first(offset, retry.priority),
            }
            if !is_due {
                continue;
            }
            let offer = UnassignedDelivery::new(offset, self.classic_key(), retry.stolen, txn)?;
            if offer.failures() > 0 && self.last_failure(offset, txn) != FailureKind::Nacked {
                self.add_unanswered(&offer, retry, members, txn);
                self.offer_unanswered(members, txn)?;
            } else if let Some(key) = members.pick(retry.last_holder, |member| offer.fits(member)) {
                self.assign(offer, key, members, txn);
            } else {
                self.oversized.insert(offset);
                members.iter_mut().filter(|member| offer.fits(member)).for_each(|member| member.untried.insert(offset));
            }
        }
        Ok(())
    }

    /// Puts a delivery in a member's outbox. Every delivery goes through here, so that the limits count it.
    pub(super) fn assign(
        &mut self,
        offer: UnassignedDelivery,
        key: MemberNumber,
        members: &mut Members,
        txn: &mut QueueTxn<'_>,
    ) {
        let counted = self.limiter.count_delivery(offer.fairness_key, txn);
        members.keys_in_flight.add(offer.offset(), offer.fairness_key);
        offer.assign(&mut members[key], counted, txn);
        members.enqueue(key);
    }

    /// If the fairness key of a message that was set aside is at a limit, puts the message back in the key's line.
    pub(super) fn leave_to_its_key(
        &mut self,
        offer: &UnassignedDelivery,
        retry: Redelivery,
        members: &Members,
        txn: &QueueTxn<'_>,
    ) -> bool {
        let limited = offer.fairness_key.filter(|&key| self.limiter.room_of(key, members, txn) != KeyAvailability::Now);
        limited.inspect(|&key| self.ready.give_back(key, offer.offset(), retry)).is_some()
    }

    /// The message to offer next: of those with the highest priority, retries first. A retry that has a fairness key
    /// waits for that key's turn.
    fn next_ready(
        &mut self,
        members: &Members,
        txn: &mut QueueTxn<'_>,
    ) -> Result<Option<(Offset, Redelivery)>, NotLoaded> {
        // A stream group does not keep messages alive, so retention may have dropped one that it has yet to offer.
        while let Some((gone, _)) = self.retries.first().filter(|&(it, _)| !txn.contents.ledger.held.contains(it)) {
            self.retries.remove(gone);
        }
        while self.stream_filter.is_none()
            && let Some((offset, retry)) = self.retries.first().filter(|(_, retry)| !retry.is_unkeyed)
            && txn.contents.ledger.keyed_below() > Offset(0)
        {
            let key = txn.fairness_key(offset)?;
            self.retries.remove(offset);
            match key {
                Some(key) => self.ready.give_back(key, offset, retry),
                None => self.retries.insert(offset, Redelivery { is_unkeyed: true, ..retry }),
            }
        }
        let retry = self.retries.first();
        let ready = match self.stream_filter {
            Some(_) if retry.is_none() => self.next_to_read(txn)?.map(|offset| (offset, Redelivery::default())),
            None if !self.postponed.is_full() => {
                let room_of = |key| match self.postponed.has_room_for(key) {
                    true => self.limiter.room_of(key, members, txn),
                    false => KeyAvailability::At(txn.now + POSTPONED_RECHECK),
                };
                self.ready.first(room_of, txn)
            }
            _ => None,
        };
        Ok(ready.filter(|(_, ready)| retry.is_none_or(|(_, retry)| ready.priority > retry.priority)).or(retry))
    }

    /// Whether a message may go out now. If not, it has been postponed, queued behind its ordering key, or left to
    /// expire.
    fn is_due(&mut self, offset: Offset, retry: Redelivery, txn: &mut QueueTxn<'_>) -> Result<bool, NotLoaded> {
        txn.fetch(offset).ok_or(NotLoaded)?;
        let stored = txn.contents.store.get(offset).ok_or(NotLoaded)?;
        // The message has expired, and the timer is about to drop it.
        if deliver_by(offset, stored, txn).is_some_and(|expiry| expiry < txn.now) {
            return Ok(false);
        }
        if self.stream_filter.is_some() {
            return Ok(true);
        }
        let DeliveryAttempts { not_before: mut due, deliveries, .. } = txn.progress(self.key).attempts(offset);
        if let Some(key) = stored.message.ordering_id() {
            if !self.keys.claim(key, offset) {
                return Ok(false);
            }
            // A delay that has ended stays so, even if the clock is set back.
            if deliveries == 0 {
                due = due.max(txn.delay_end(offset, &stored.message).unwrap_or_default());
            }
        }
        // The message outlived `max_age` while in flight, so it is held back until the timer has dropped it.
        if deliveries > 0 && outlived_max_age(stored.at, txn) {
            due = due.max(txn.now + 2 * EXPIRY_GRAIN);
        }
        if due > txn.now {
            let fairness_key = stored.message.tags().fairness_key;
            self.postpone(offset, due, Postponement { last_holder: retry.last_holder, fairness_key }, txn);
        }
        Ok(due <= txn.now)
    }

    pub(super) fn postpone(&mut self, offset: Offset, due: Time, postponement: Postponement, txn: &mut QueueTxn<'_>) {
        self.postponed.insert(due, offset, postponement);
        txn.tick_by(due);
    }

    fn offer_oversized(&mut self, members: &mut Members, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        if self.oversized.is_empty() {
            return Ok(());
        }
        for key in members.keys() {
            while members[key].room() > 0
                && let Some(offset) = members[key].untried.first()
            {
                if self.oversized.contains(offset) && txn.contents.ledger.held.contains(offset) {
                    let offer = UnassignedDelivery::new(offset, self.classic_key(), false, txn)?;
                    let retry =
                        Redelivery { priority: txn.contents.ledger.priority_of(offset), ..Redelivery::default() };
                    if offer.fits(&members[key]) {
                        if !self.limiter.has_room(txn) {
                            return Ok(());
                        }
                        self.oversized.remove(offset);
                        if !self.leave_to_its_key(&offer, retry, members, txn) {
                            self.assign(offer, key, members, txn);
                        }
                    }
                }
                members[key].untried.remove(offset);
            }
        }
        Ok(())
    }

    /// Runs the filter over the messages that are older than the group, once, as far as they are in memory.
    /// Newer ones are filtered as they are stored.
    fn filter_backlog(&mut self, txn: &mut QueueTxn<'_>) -> Result<(), NotLoaded> {
        let Some(progress) = txn.contents.ledger.groups.get(&self.key) else { return Ok(()) };
        let unfiltered = progress.unfiltered.clone();
        if unfiltered.is_empty() {
            return Ok(());
        }
        let (mut misses, mut on_disk) = (OffsetSet::default(), None);
        for offset in progress.owed.iter_from(unfiltered.start).take_while(|&offset| offset < unfiltered.end) {
            let Some(stored) = txn.contents.store.get(offset) else {
                on_disk = Some(offset);
                break;
            };
            if !progress.id.filter.matches(stored.message.key()) {
                misses.insert(offset);
            }
        }
        let below = on_disk.unwrap_or(unfiltered.end);
        if below > unfiltered.start {
            txn.note_set(Event::in_group(EventKind::Filtered, self.key), &misses);
            txn.change_group(self.key, GroupChange::FilterBacklog { below, misses });
        }
        on_disk.map_or(Ok(()), |offset| Err(txn.load(offset)))
    }

    /// Moves the cursor to the next message that matches the filter, so that no message is examined twice.
    fn next_to_read(&mut self, txn: &mut QueueTxn<'_>) -> Result<Option<Offset>, NotLoaded> {
        let Some(filter) = &self.stream_filter else { return Ok(None) };
        self.cursor = self.position(&txn.contents.ledger);
        while let Some(offset) = txn.contents.ledger.held.first_from(self.cursor) {
            self.cursor = offset;
            let ledger = &txn.contents.ledger;
            if !self.already_read.remove(offset)
                && (!ledger.reserved.contains(offset) || (self.has_watcher && !ledger.kept.contains(offset)))
                && (filter.pattern().is_none() || filter.matches(txn.fetch(offset).ok_or(NotLoaded)?.message.key()))
            {
                return Ok(Some(offset));
            }
            self.cursor = offset.next();
        }
        self.unmatched_from = filter.pattern().and(Some(self.cursor));
        Ok(None)
    }

    /// The cursor, or the end of the queue if the filter matches nothing in between.
    pub(super) fn position(&self, ledger: &Ledger) -> Offset {
        if self.unmatched_from.is_some_and(|from| from <= self.cursor) { ledger.next_offset } else { self.cursor }
    }

    /// Call it with the first message of each stored batch that is for this group.
    pub(crate) fn note_match(&mut self, offset: Offset) {
        if self.unmatched_from.take().is_some_and(|from| from <= self.cursor) {
            self.cursor = offset;
        }
    }

    pub(super) fn retry(&mut self, offset: Offset, last_holder: Option<MemberNumber>, txn: &QueueTxn<'_>) {
        let priority = txn.contents.ledger.priority_of(offset);
        self.retries.insert(offset, Redelivery { last_holder, priority, ..Redelivery::default() });
    }

    pub(super) fn empty_outbox(&mut self, members: &mut Members, key: MemberNumber) {
        let window = members[key].window();
        // A window of 0 takes everything back, and the second pass restores the window.
        for window in [0, window] {
            members[key].set_window(window);
            self.fit_outbox(members, key);
        }
    }

    /// Takes back what no longer fits a member's outbox, and puts the member in the rotation if it has room.
    pub(super) fn fit_outbox(&mut self, members: &mut Members, key: MemberNumber) {
        while let Some(delivery) = members[key].take_surplus() {
            let retry = Redelivery { stolen: delivery.stolen, priority: delivery.priority, ..Redelivery::default() };
            self.retries.insert(delivery.offset(), retry);
            members.keys_in_flight.remove(delivery.offset());
        }
        members.enqueue(key);
    }

    pub(super) fn tick(&mut self, txn: &mut QueueTxn<'_>) {
        self.retry_postponed(txn);
        self.limiter.forget_quiet_keys(txn);
        self.ready.keyed.iter_mut().for_each(|keyed| keyed.compact_if_sparse());
    }

    /// Offers again at once those of `offsets` that are postponed.
    pub(crate) fn end_postponements(&mut self, offsets: &OffsetSet, txn: &QueueTxn<'_>) {
        self.postponed.extract(offsets).into_iter().for_each(|(offset, it)| self.retry(offset, it.last_holder, txn));
    }

    /// Offers again the postponed messages that are due.
    fn retry_postponed(&mut self, txn: &QueueTxn<'_>) {
        // If the system clock was set forward, any of them may be due. Those that are not get postponed again.
        let stepped_forward = txn.services.clock.stepped_forward();
        let has_stepped = std::mem::replace(&mut self.clock_stepped_forward, stepped_forward) != stepped_forward;
        while let Some((offset, postponement)) = self.postponed.pop_if(|due| has_stepped || due <= txn.now) {
            self.retry(offset, postponement.last_holder, txn);
        }
    }

    pub(super) fn next_postponed(&self) -> Option<Time> {
        self.postponed.next_due()
    }

    pub(crate) fn end_delays(&mut self, due: &OffsetSet, ledger: &Ledger) {
        if self.stream_filter.is_none() {
            self.ready.add_elapsed(due, &ledger.groups[&self.key], ledger);
        }
    }

    /// Unblocks the next message with the ordering key of `offset` for which `is_owed` holds.
    pub(super) fn release_key(&mut self, offset: Offset, is_owed: impl Fn(Offset) -> bool) {
        self.keys.release(offset, is_owed).inspect(|&(next, key)| self.ready.unblocked(next, key));
    }

    /// Removes one message, and returns whether it was waiting here.
    pub(crate) fn withdraw(&mut self, offset: Offset, txn: &QueueTxn<'_>) -> bool {
        let due = txn.progress(self.key).attempts(offset).not_before;
        self.retries.remove(offset)
            || self.unanswered.remove(offset)
            || self.postponed.remove(due, offset).is_some()
            || self.oversized.remove(offset)
            || self.ready.remove(offset)
    }

    /// Removes messages that the queue is about to drop, and returns those that members may hold.
    pub(crate) fn forget(&mut self, dropped: &OffsetSet, txn: &QueueTxn<'_>) -> OffsetSet {
        let owed = &txn.progress(self.key).owed;
        let mut offered = dropped.shared_with(owed);
        offered.subtract(&txn.contents.ledger.delayed);
        self.ready.retain_offered(&mut offered);
        for head in self.keys.heads_among(dropped) {
            self.release_key(head, |offset| owed.contains(offset) && !dropped.contains(offset));
        }
        if !offered.is_empty() {
            self.oversized.subtract(&offered);
            self.retries.retain(|offset| !offered.contains(offset));
            self.unanswered.retain(|offset| !offered.contains(offset));
            self.postponed.extract(&offered);
        }
        offered
    }
}
