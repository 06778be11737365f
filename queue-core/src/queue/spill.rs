//! Tells a transient queue that has a backlog, which is spilled to disk, from one that keeps up.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Groups, QueueTxn};
use crate::state::QueueContents;

/// A queue that has held a message for this long is not keeping up.
const BEHIND_AFTER: Duration = Duration::from_secs(1);

/// Ends a transaction on a transient queue. The memory of its messages counts towards a spill, unless it keeps up.
pub(super) fn count_backlog(groups: &Groups, txn: &mut QueueTxn<'_>) {
    let has_backlog = has_backlog(groups, txn);
    let (queue, spill, QueueContents { ledger, store, .. }) = (txn.queue, &txn.services.spill, &*txn.contents);
    let (own, with_shared) = if has_backlog { (store.tail_bytes(), store.tail_bytes_with_shared()) } else { (0, 0) };
    queue.spill_bytes.store(with_shared, Relaxed);
    spill.backlog_resized(queue.tail_bytes.swap(own, Relaxed), own);
    if has_backlog {
        let new = ledger.held.iter_from(mem::replace(&mut txn.runtime.spill_counted_below, ledger.next_offset));
        spill.count_shared(new.filter_map(|offset| store.get(offset)?.message.original()));
    }
}

fn has_backlog(groups: &Groups, txn: &mut QueueTxn<'_>) -> bool {
    let (store, Some(oldest)) = (&txn.contents.store, txn.contents.ledger.held.first()) else { return false };
    let behind_at = store.get(oldest).map(|stored| stored.at + BEHIND_AFTER).filter(|&time| time > txn.now);
    let is_large = store.tail_bytes_with_shared() >= txn.services.spill.large_bytes();
    let keeps_up = behind_at.is_some() && !is_large && groups.has_members();
    // Nothing else may happen to a queue whose consumer hangs.
    txn.tick_by(behind_at.filter(|_| keeps_up));
    !keeps_up
}

/// Whether the queue's dead letters must wait, because they would add to backlogs that cannot be spilled in time.
/// Those that are in memory already add nothing when the disk has no room.
pub(super) fn holds_dead_letters(txn: &QueueTxn<'_>) -> bool {
    let (spill, contents) = (&txn.services.spill, &txn.contents);
    let has_spilled = || contents.ledger.held.first().is_some_and(|first| contents.store.block_of(first).is_some());
    let lacks_room = spill.is_behind() || (!txn.queue.is_logged && spill.is_full() && has_spilled());
    lacks_room && txn.effective.has_dead_letter_exchange()
}
