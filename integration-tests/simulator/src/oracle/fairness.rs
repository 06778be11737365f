//! The check that no fairness key starves.
//!
//! An engine numbers the receipts of a queue in the order of its decisions. So as long as clients have seen every
//! receipt since the engine started, the oracle knows each turn that it has given.

use std::collections::{BTreeMap, BTreeSet};

use super::Oracle;
use super::limits::JobDelivery;
use crate::workload::{MessageCopy, PLAIN_KEY, Subscription};
use crate::{Counter, run_record};

/// The low bits of a receipt count from the engine's start.
const RECEIPT_COUNTER: u64 = (1 << 20) - 1;
/// While one key waits, another may end its turn, and get one in this round and in the next.
const MOST_OLDER_JOBS: usize = 3;
/// A key whose line keeps running empty is new each time, and gets every other turn for up to two rounds.
const MOST_JOBS: usize = 10;

impl Oracle {
    pub(super) fn check_turns(&self) {
        let per_key = self.features.jobs.per_key;
        // A group goes on with the jobs in front of a block whose keys it cannot read.
        let may_miss_keys = [Counter::FailedOther, Counter::DamageOnRead].into_iter().any(run_record::has_counted);
        if per_key.rate_limit.is_some() || per_key.max_in_flight.is_some() || may_miss_keys {
            return;
        }
        let by_receipt = BTreeMap::from_iter(self.job_deliveries.iter().filter_map(|it| Some((it.receipt?, it))));
        for &first in by_receipt.keys().filter(|&receipt| receipt & RECEIPT_COUNTER == 1) {
            let mut seen = BTreeSet::new();
            let known = (first..).map_while(|receipt| by_receipt.get(&receipt).copied());
            // A stolen job takes no turn.
            let turns = Vec::from_iter(
                known.filter(|it| it.copy.subscription == Subscription::Workers && seen.insert(it.copy)),
            );
            self.plain_jobs().for_each(|job| self.check_wait(job, first, &turns));
        }
    }

    /// The deliveries of the plain key's jobs, if the first that a client saw was the first attempt.
    fn plain_jobs(&self) -> impl Iterator<Item = &JobDelivery> {
        self.job_deliveries.iter().filter(|JobDelivery { copy, stamp, is_first, .. }| {
            *copy == MessageCopy::new(copy.number, Subscription::Workers)
                && self.key_of(*copy) == Some(PLAIN_KEY)
                && *is_first
                && self.histories[copy].deliveries.iter().all(|other| stamp.tick <= other.tick)
        })
    }

    /// Goes through the `turns` that an engine gave from the receipt `first` on, while `job` was certainly waiting.
    fn check_wait(&self, job: &JobDelivery, first: u64, turns: &[&JobDelivery]) {
        let (offset, published) = (self.offset_of(job.copy), &self.messages[job.copy.number]);
        let before = turns.iter().take_while(|it| {
            Some(first) <= job.receipt && it.receipt < job.receipt && it.stamp.incarnation <= job.stamp.incarnation
        });
        let is_unknown =
            |it: &&&JobDelivery| self.offset_of(it.copy) < offset && !published.is_confirmed_before(it.connection);
        // For each other key, its jobs since the plain key's last turn, and the older ones among them.
        let mut served = BTreeMap::<_, (usize, usize)>::new();
        for turn in before.skip_while(is_unknown) {
            let key = self.key_of(turn.copy);
            if key == Some(PLAIN_KEY) {
                served.clear();
            } else if turn.is_first {
                let (all, older) = served.entry(key).or_default();
                (*all, *older) = (*all + 1, *older + usize::from(self.offset_of(turn.copy) < offset));
                let is_fair = *all <= MOST_JOBS && *older <= MOST_OLDER_JOBS;
                check!(KeysTakeTurns, is_fair, "{} waited for {all} jobs of the key {key:?}", job.copy);
            }
        }
        let mut later = turns.iter().skip_while(|it| it.copy != job.copy);
        if later.any(|it| it.is_first && self.key_of(it.copy) != Some(PLAIN_KEY) && self.offset_of(it.copy) < offset) {
            run_record::count(Counter::TookTurn);
        }
    }

    fn key_of(&self, copy: MessageCopy) -> Option<u64> {
        self.messages[copy.number].message.fairness_key
    }
}
