//! Holds a group, and each of its fairness keys, to the queue's `rate_limit` and `max_in_flight`.
//!
//! A delivery counts from when it is put in an outbox. Under a rate limit it leaves only once its use of the rate is
//! committed, so that no crash can forget it.

use std::time::Duration;

use weir_model::{FairnessKey, GroupNumber, Time};

use super::members::Members;
use crate::queue::QueueTxn;
use crate::settings::DeliveryLimits;
use crate::state::{GroupChange, LeakyBucket, RATE_SLACK, RateBuckets};
use crate::storage::Lsn;

/// Deliveries that wait for a stalled disk would all leave at once, so no more are added after this long.
const LONGEST_COMMIT: Duration = Duration::from_millis(100);
/// The buckets of keys that have been quiet are forgotten in batches.
const FORGET_GRAIN: Duration = Duration::from_secs(10);
/// Each bucket takes memory and a place in the checkpoint, so further keys wait while a group has this many.
const MAX_KEY_BUCKETS: usize = 1_000_000;

/// When a key's limits let it have another delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyAvailability {
    Now,
    At(Time),
    AfterSettlement,
}

#[derive(Default)]
pub(super) struct DeliveryLimiter {
    group: GroupNumber,
    /// A member that only watches is held to no limit.
    pub is_exempt: bool,
    /// The bucket of a private cursor, which is not in the ledger.
    private_bucket: LeakyBucket,
    /// How many more deliveries `max_in_flight` allows in this dispatch.
    places: usize,
    /// A use of the rate that had not committed when last seen, and when it was logged.
    uncommitted: Option<(Lsn, Time)>,
    next_forgetting: Time,
}

impl DeliveryLimiter {
    pub(super) fn new(group: GroupNumber) -> Self {
        Self { group, ..Self::default() }
    }

    /// Call it at the start of each dispatch.
    pub(super) fn count_places(&mut self, members: &Members, txn: &QueueTxn<'_>) {
        self.places = self.free_places(members, txn);
    }

    /// Whether the group may start another delivery. If only time is lacking, this asks for a tick.
    pub(super) fn has_room(&mut self, txn: &mut QueueTxn<'_>) -> bool {
        self.uncommitted.take_if(|&mut (lsn, _)| lsn <= txn.services.log.committed());
        let is_stalled = self.uncommitted.is_some_and(|(_, since)| txn.now.since(since) > LONGEST_COMMIT);
        let wait = if is_stalled { Some(txn.now + RATE_SLACK) } else { self.group_waits_until(txn) };
        if self.places > 0 && wait.is_some() {
            txn.tick_by(wait);
        }
        self.places > 0 && wait.is_none()
    }

    pub(super) fn room_of(&self, key: FairnessKey, members: &Members, txn: &QueueTxn<'_>) -> KeyAvailability {
        let DeliveryLimits { rate_limit, burst, max_in_flight } = txn.effective.all.per_key;
        if max_in_flight.is_some_and(|max| members.keys_in_flight.count(key) >= max) {
            return KeyAvailability::AfterSettlement;
        }
        let time = rate_limit.and_then(|rate| {
            let buckets = &self.buckets(txn)?.keys;
            let when_full = || (buckets.len() >= MAX_KEY_BUCKETS).then(|| txn.now + FORGET_GRAIN);
            buckets.get(&key).map(|bucket| bucket.has_room_at(rate, burst)).or_else(when_full)
        });
        time.filter(|&time| time > txn.now).map_or(KeyAvailability::Now, KeyAvailability::At)
    }

    /// Whether a limit keeps a message with this key waiting.
    pub(super) fn holds_back(&self, key: Option<FairnessKey>, members: &Members, txn: &QueueTxn<'_>) -> bool {
        self.free_places(members, txn) == 0
            || self.group_waits_until(txn).is_some()
            || key.is_some_and(|key| self.room_of(key, members, txn) != KeyAvailability::Now)
    }

    /// Counts a delivery. Returns the record that must commit before it leaves.
    pub(super) fn count_delivery(&mut self, key: Option<FairnessKey>, txn: &mut QueueTxn<'_>) -> Lsn {
        self.places = self.places.saturating_sub(1);
        let (limits, per_key) = (self.group_limits(txn), txn.effective.all.per_key);
        let group = limits.rate_limit.map(|rate| self.group_bucket(txn).with_delivery(rate, limits.burst, txn.now));
        let key = key.zip(per_key.rate_limit).map(|(key, rate)| {
            let bucket = self.buckets(txn).and_then(|buckets| buckets.keys.get(&key)).copied().unwrap_or_default();
            (key, bucket.with_delivery(rate, per_key.burst, txn.now))
        });
        if group.is_none() && key.is_none() {
            return Lsn::default();
        }
        if !txn.contents.ledger.groups.contains_key(&self.group) {
            self.private_bucket = group.unwrap_or_default();
            return Lsn::default();
        }
        txn.change_group(self.group, GroupChange::UseRate { group, key });
        self.uncommitted.get_or_insert((txn.contents.applied, txn.now));
        txn.contents.applied
    }

    /// Call it at each tick.
    pub(super) fn forget_quiet_keys(&mut self, txn: &mut QueueTxn<'_>) {
        let Some(buckets) = self.buckets(txn).map(|it| &it.keys).filter(|buckets| !buckets.is_empty()) else { return };
        if txn.now >= self.next_forgetting {
            let DeliveryLimits { rate_limit, burst, .. } = txn.effective.all.per_key;
            let time = txn.now.before(rate_limit.map_or(Duration::ZERO, |rate| LeakyBucket::lifetime(rate, burst)));
            if buckets.values().any(|bucket| bucket.filled_at < time) {
                txn.change_group(self.group, GroupChange::ForgetRates(time));
            }
            self.next_forgetting = txn.now + FORGET_GRAIN;
        }
        txn.tick_by(self.next_forgetting);
    }

    fn free_places(&self, members: &Members, txn: &QueueTxn<'_>) -> usize {
        let max = self.group_limits(txn).max_in_flight;
        max.map_or(usize::MAX, |max| (max as usize).saturating_sub(members.outstanding_count()))
    }

    fn group_waits_until(&self, txn: &QueueTxn<'_>) -> Option<Time> {
        let DeliveryLimits { rate_limit, burst, .. } = self.group_limits(txn);
        rate_limit.map(|rate| self.group_bucket(txn).has_room_at(rate, burst)).filter(|&time| time > txn.now)
    }

    fn group_limits(&self, txn: &QueueTxn<'_>) -> DeliveryLimits {
        if self.is_exempt { DeliveryLimits::NONE } else { txn.effective.all.per_group }
    }

    fn group_bucket(&self, txn: &QueueTxn<'_>) -> LeakyBucket {
        self.buckets(txn).map_or(self.private_bucket, |buckets| buckets.group)
    }

    fn buckets<'a>(&self, txn: &'a QueueTxn<'_>) -> Option<&'a RateBuckets> {
        txn.contents.ledger.groups.get(&self.group)?.rates.as_deref()
    }
}
