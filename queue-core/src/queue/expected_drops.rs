//! What other settings would take from a queue at once.

use std::time::Duration;

use weir_model::{Mode, Offset, Overflow, Time};

use super::limit::{QueueLimit, measure_load};
use super::{Groups, QueueTxn};
use crate::settings::EffectiveSettings;

/// The oldest messages go, so each bound is a length or an end of the queue's front.
#[derive(Default)]
pub(crate) struct DropEstimate {
    /// For the limits on length and size. A limit on size counts messages on disk by their average.
    pub by_size: u64,
    /// What was stored before this is too old.
    pub stored_before: Option<Time>,
    /// The dead letters that would no longer be kept until they have a route.
    pub kept: u64,
}

impl DropEstimate {
    /// Only the bounds that differ from those in effect count.
    pub(crate) fn of(new: &EffectiveSettings, groups: &Groups, txn: &mut QueueTxn<'_>) -> Self {
        let held = txn.contents.ledger.held.len();
        let expires = new.all.expires.filter(|_| new.all.expires != txn.effective.all.expires);
        if held == 0 || (expires.is_some() && !groups.has_members()) {
            // An unused queue will go, even if its time is not up yet.
            return Self { by_size: held, ..Self::default() };
        }
        let current = Vec::from_iter(QueueLimit::all_of(txn));
        let ttl = new.all.message_ttl.filter(|_| txn.contents.ledger.mode == Mode::Classic);
        let (mut by_size, mut age) = (0, ttl.filter(|_| ttl != txn.effective.all.message_ttl));
        for limit in QueueLimit::all_under(new, txn).filter(|limit| !current.contains(limit)) {
            age = age.into_iter().chain(limit.limits.max_age).min();
            let excess = limit.excess(measure_load(groups, limit, txn).0);
            if let Some(excess) = excess.filter(|_| limit.overflow == Overflow::DropOldest) {
                let (held, store) = (&txn.contents.ledger.held, &txn.contents.store);
                let by_bytes = held.within(Offset(0)..store.end_of_about(excess.bytes, Offset(0), held)).len();
                by_size = by_size.max(excess.messages).max(by_bytes);
            }
        }
        let stops_keeping = txn.effective.keeps_dead_letters() && !new.keeps_dead_letters();
        let kept = if stops_keeping { txn.contents.ledger.kept.len() } else { 0 };
        Self { by_size, kept, stored_before: age.map(|age| txn.now.before(age) + Duration::from_millis(1)) }
    }
}
