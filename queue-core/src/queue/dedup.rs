//! Bounds the `dedup-id`s that a queue remembers.

use std::time::Duration;

use super::QueueTxn;
use crate::state::QueueChange;

/// An idle queue forgets its ids in batches. A publish checks their exact ages.
const FORGET_GRAIN: Duration = Duration::from_secs(10);

/// Forgets the ids that have left the window, and the oldest beyond the queue's limit.
pub(super) fn forget_old_ids(txn: &mut QueueTxn<'_>) {
    let (ids, settings) = (&txn.contents.ledger.recent_ids, &txn.effective.all);
    if ids.len() == 0 {
        return;
    }
    let aged = ids.count_stored_by(txn.now.before(settings.dedup_window));
    let early = (ids.len() - aged).saturating_sub(settings.dedup_max_ids as usize);
    txn.services.counters.ids_forgotten_early.increment(early as u64);
    if aged + early > 0 {
        txn.change(QueueChange::ForgetIds(aged + early));
    }
    txn.tick_by(
        txn.contents.ledger.recent_ids.oldest().map(|oldest| oldest + txn.effective.all.dedup_window + FORGET_GRAIN),
    );
}
